//! What will break: rules about webhooks that work today. No I/O.
//!
//! `inventory` holds the webhooks and their servers, from files or from a cluster. `requests` makes up
//! what the control plane sends. Each other file has the check of one or two rules.

mod certificates;
mod deadlocks;
mod findings;
mod inventory;
mod replicas;
mod requests;
mod system;
#[cfg(test)]
mod tests;
mod timeouts;

use serde::Serialize;

use self::findings::Findings;
use self::inventory::Inventory;
pub use self::inventory::{Input, called_service};
use crate::k8s::Error;
use crate::k8s::text::printable;

const MANUAL: &str = include_str!("../../docs/monitor.md");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Warning,
    Error,
}

pub struct Rule {
    /// It never changes.
    pub name: &'static str,
    pub severity: Severity,
    check: fn(&Inventory, &mut Findings),
}

#[rustfmt::skip]
pub const RULES: [Rule; 6] = [
    Rule { name: "blocks-own-pods", severity: Severity::Error, check: deadlocks::blocks_own_pods },
    Rule { name: "mutual-deadlock", severity: Severity::Error, check: deadlocks::mutual_deadlock },
    Rule { name: "blocks-system", severity: Severity::Error, check: system::blocks_system },
    Rule { name: "timeouts-add-up", severity: Severity::Warning, check: timeouts::add_up },
    Rule { name: "single-replica", severity: Severity::Warning, check: replicas::single_replica },
    Rule { name: "certificate-expiring", severity: Severity::Warning, check: certificates::expiring },
];

#[derive(Debug, Serialize)]
pub struct Risk {
    pub rule: &'static str,
    pub severity: Severity,
    /// The configuration, CRD or APIService, as a command line names it.
    pub target: String,
    pub webhook: String,
    pub message: String,
    pub fix: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Audit {
    /// How many webhooks were audited.
    pub audited: usize,
    pub risks: Vec<Risk>,
    /// What no rule could decide.
    pub notes: Vec<String>,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Warning => "warning",
            Self::Error => "error",
        }
    }
}

impl Rule {
    /// The rule's section of the manual in Markdown, starting with the rule's name.
    pub fn manual(&self) -> &'static str {
        let mut sections = MANUAL.split("\n## ").flat_map(|part| part.split("\n### "));
        let found = sections.find(|section| section.lines().next() == Some(self.name));
        found.unwrap_or_default().trim_end()
    }
}

pub fn audit(input: Input) -> Result<Audit, Error> {
    let inventory = Inventory::new(input)?;
    let mut audit = Audit {
        audited: inventory.selected().count(),
        risks: Vec::new(),
        notes: inventory.notes.iter().map(|note| printable(note)).collect(),
    };
    for rule in &RULES {
        let mut findings = Findings::default();
        (rule.check)(&inventory, &mut findings);
        let risks = findings.risks.into_iter().map(|finding| Risk {
            rule: rule.name,
            severity: rule.severity,
            target: printable(&finding.webhook.target()),
            webhook: printable(&finding.webhook.name),
            message: printable(&finding.message),
            fix: printable(&finding.fix),
        });
        audit.risks.extend(risks);
        let notes = findings.notes.iter();
        audit.notes.extend(notes.map(|note| printable(note)));
    }
    Ok(audit)
}
