//! The text of an audit: one block for each risk, however many webhooks share it.

use super::{BOLD, GREEN, RED, Style, YELLOW, grouped};
use crate::audit::{Audit, Severity};
use crate::k8s::text::{counted, listed};

pub fn text(audit: &Audit, style: Style) -> String {
    let mut text = String::new();
    for note in &audit.notes {
        text += &style.paragraph("note: ", note);
    }
    let keyed = audit.risks.iter().map(|risk| {
        let key = (risk.severity, risk.rule, &risk.message, &risk.fix);
        (key, format!("{} {}", risk.target, risk.webhook))
    });
    for ((severity, rule, message, fix), webhooks) in grouped(keyed) {
        let color = if severity == Severity::Error {
            RED
        } else {
            YELLOW
        };
        let heading = style.paint(color, &format!("{} {rule}", severity.name()));
        text += if text.is_empty() { "" } else { "\n" };
        text += &style.paragraph(&format!("{heading}: "), &listed(webhooks));
        text += &style.paragraph("  why: ", message);
        text += &style.paragraph("  see: ", &format!("webhook-await explain {rule}"));
        text += &style.paragraph(&format!("  {}", style.paint(BOLD, "fix: ")), fix);
    }
    let count = |severity: Severity| {
        let risks = audit.risks.iter().filter(|risk| risk.severity == severity);
        counted(risks.count(), severity.name())
    };
    let found = match audit.risks.is_empty() {
        true => style.paint(GREEN, "no risk"),
        false => format!(
            "{} and {}",
            count(Severity::Error),
            count(Severity::Warning)
        ),
    };
    text += if text.is_empty() { "" } else { "\n" };
    text + &format!("{found} in {}\n", counted(audit.audited, "webhook"))
}
