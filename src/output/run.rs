//! What `run` says beside the command's own output.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::{Style, text};
use crate::deploy::events::{Blocker, unready_webhooks};
use crate::deploy::proxy::Summary;
use crate::k8s::text::printable;

/// Starts each line, to tell it from the command's.
pub const LEAD: &str = "webhook-await:";

/// The causes come last, so that the tail of a log has them.
pub fn last_words(summary: &Summary, has_failed: bool, style: Style) -> String {
    let mut words = String::new();
    words.extend(
        summary
            .error
            .iter()
            .map(|error| format!("{LEAD} error: {error}\n")),
    );
    for (object, removal) in &summary.ahead {
        let fate = match removal {
            Some(command) => format!("is in no release; to remove it: {command}"),
            None if has_failed => "belongs to the release".into(),
            None => continue,
        };
        let _ = writeln!(words, "{LEAD} {object} was sent ahead of Helm, and {fate}");
    }
    for hint in summary.hints.iter().filter(|_| has_failed) {
        let _ = writeln!(words, "{LEAD} hint: {hint}");
    }
    let mut said = BTreeSet::new();
    for (what, blocker) in &summary.blockers {
        if !matches!(blocker, Blocker::Webhooks(_)) && said.insert(blocker.summary()) {
            let _ = writeln!(
                words,
                "{LEAD} error: gave up holding {}: {}",
                printable(what),
                blocker.summary()
            );
        }
    }
    words + &text::causes(&unready_webhooks(summary.blockers.values()), style)
}
