//! The verdicts that `watch` holds from one report to the next, and each change of them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use crate::k8s::pki::expiry::Expiry;
use crate::k8s::target::Target;
use crate::k8s::text::printable;
use crate::k8s::webhook::Webhook;
use crate::readiness::cause::{Cause, FindingStatus};
use crate::readiness::report::{Proof, Report, WebhookReport};

/// `webhook` is empty for a target that matches none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Name {
    pub target: String,
    pub webhook: String,
}

#[derive(Default)]
pub struct Tracked {
    /// False while the evidence is being gathered anew.
    pub is_ready: bool,
    /// The last verdict: `Some(None)` for ready. It stands until the next is sure.
    pub cause: Option<Option<Cause>>,
    pub expiry: Option<Expiry>,
    pub webhook: Option<Arc<Webhook>>,
}

#[derive(Default)]
pub struct Tracker {
    pub webhooks: BTreeMap<Name, Tracked>,
    /// Whether some or all of the cluster cannot be read. `None` until that is known.
    pub is_blind: Option<bool>,
}

#[derive(Debug, Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Change {
    Ready {
        #[serde(flatten)]
        name: Name,
        proof: Proof,
    },
    Failing {
        #[serde(flatten)]
        name: Name,
        cause: Cause,
        message: String,
        fix: String,
    },
    Removed(Name),
    Blind {
        message: String,
    },
    Watching,
}

impl Name {
    fn of(line: &WebhookReport) -> Self {
        Self {
            target: match line.kind.zip(line.configuration.as_ref()) {
                Some((kind, configuration)) => format!("{}/{configuration}", kind.short_name()),
                None => line.target.clone(),
            },
            webhook: line.name.clone().unwrap_or_default(),
        }
    }
}

impl Tracker {
    pub fn update(&mut self, report: &Report) -> Vec<Change> {
        let lines = &report.webhooks;
        let has = |line: &WebhookReport, status| line.status() == Some(status);
        let is_lost = |line: &WebhookReport| line.cause == Some(Cause::ClusterUnreachable);
        let is_unread = |line: &WebhookReport| {
            line.name.is_none() && (has(line, FindingStatus::Pending) || is_lost(line))
        };
        let is_partial = lines.iter().any(is_unread);
        let blinding = lines.iter().find(|line| {
            is_lost(line) || (line.name.is_none() && has(line, FindingStatus::Unknown))
        });
        let mut changes = match blinding {
            None if is_partial => Vec::new(),
            _ => self.set_blind(blinding.map(|line| line.message.clone().unwrap_or_default())),
        };

        let mut earlier = std::mem::take(&mut self.webhooks);
        // A cluster with no webhook is not failing, and one that cannot be read is told of above.
        let is_about_all =
            |line: &WebhookReport| line.name.is_none() && line.target == Target::All.to_string();
        for line in lines
            .iter()
            .filter(|line| !is_about_all(line) && !is_unread(line))
        {
            let name = Name::of(line);
            let mut tracked = earlier.remove(&name).unwrap_or_default();
            (tracked.is_ready, tracked.webhook) = (line.ready, line.webhook.clone());
            if !has(line, FindingStatus::Pending) {
                tracked.expiry = line.expiry;
                if tracked.cause.replace(line.cause) != Some(line.cause) && !is_lost(line) {
                    changes.push(Change::of(name.clone(), line));
                }
            }
            self.webhooks.insert(name, tracked);
        }
        for (name, mut tracked) in earlier {
            if is_partial {
                tracked.is_ready = false;
                self.webhooks.insert(name, tracked);
            } else if !name.webhook.is_empty() {
                changes.push(Change::Removed(name));
            }
        }
        changes
    }

    /// The API server does not answer, so no verdict stands.
    pub fn lose_the_cluster(&mut self, why: &str) -> Vec<Change> {
        for tracked in self.webhooks.values_mut() {
            (tracked.is_ready, tracked.cause) = (false, Some(Some(Cause::ClusterUnreachable)));
        }
        self.set_blind(Some(printable(why)))
    }

    fn set_blind(&mut self, why: Option<String>) -> Vec<Change> {
        if self.is_blind.replace(why.is_some()) == Some(why.is_some()) {
            return Vec::new();
        }
        vec![why.map_or(Change::Watching, |message| Change::Blind { message })]
    }
}

impl Change {
    fn of(name: Name, line: &WebhookReport) -> Self {
        match line.cause {
            None => Self::Ready {
                name,
                proof: line.proof,
            },
            Some(cause) => Self::Failing {
                name,
                cause,
                message: line.message.clone().unwrap_or_default(),
                fix: line.fix.clone().unwrap_or_default(),
            },
        }
    }

    pub fn text_line(&self, now: Timestamp) -> String {
        format!("{now:.3} {self}\n")
    }

    pub fn json_line(&self, now: Timestamp) -> String {
        let mut object = serde_json::json!(self);
        object["time"] = format!("{now:.3}").into();
        format!("{object}\n")
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{} {}", self.target, self.webhook).trim_end())
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ready { name, proof } => write!(f, "ready {name}: proof: {}", proof.name()),
            Self::Failing {
                name,
                cause,
                message,
                fix,
            } => write!(f, "failing {name}: {cause}: {message}; fix: {fix}"),
            Self::Removed(name) => write!(f, "removed {name}"),
            Self::Blind { message } => write!(f, "blind: {message}"),
            Self::Watching => f.write_str("watching"),
        }
    }
}
