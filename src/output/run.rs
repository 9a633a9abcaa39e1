//! What `run` says beside the command's own output, and its report as JSON.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::applied::pretty;
use super::{Style, text};
use crate::deploy::events::{Blocker, unready_webhooks};
use crate::deploy::proxy::{Hold, Revision, Summary};
use crate::k8s::text::{listed, printable};
use crate::readiness::cause::Cause;
use crate::readiness::report::WebhookReport;

/// Starts each line, to tell it from the command's.
pub const LEAD: &str = "webhook-await:";

/// What `--observe` would have done.
pub fn observations(summary: &Summary) -> String {
    let mut lines = String::new();
    for Hold { objects, until } in &summary.holds {
        lines += &format!("{LEAD} would have held {} until {until}\n", listed(objects));
    }
    for (what, cause) in &summary.delays {
        lines += &format!("{LEAD} would have held {what} and sent it again: {cause}\n");
    }
    match lines.is_empty() {
        true => format!("{LEAD} would have changed nothing\n"),
        false => lines,
    }
}

/// Whether a report of webhooks can say more of a hold than one line does.
fn is_diagnosed(blocker: &Blocker) -> bool {
    (blocker.failing()).any(|webhook| webhook.cause != Some(Cause::ClusterUnreachable))
}

/// Each cause once, but for those that the report of webhooks gives.
fn errors(summary: &Summary) -> Vec<String> {
    let mut by_cause = BTreeMap::new();
    for (what, blocker) in summary
        .blockers
        .iter()
        .filter(|(_, blocker)| !is_diagnosed(blocker))
    {
        by_cause.entry(blocker.summary()).or_insert(printable(what));
    }
    let held = (by_cause.iter()).map(|(cause, what)| format!("gave up holding {what}: {cause}"));
    held.chain(summary.errors.iter().cloned()).collect()
}

/// The causes come last, so that the tail of a log has them.
pub fn last_words(summary: &Summary, has_failed: bool, style: Style) -> String {
    let mut lines = Vec::new();
    if !summary.not_stored.is_empty() {
        lines.push(format!(
            "not known to be stored: {}",
            listed(&summary.not_stored)
        ));
    }
    let hints = summary.hints.iter().filter(|_| has_failed);
    lines.extend(hints.map(|hint| format!("hint: {hint}")));
    lines.extend(
        errors(summary)
            .iter()
            .map(|error| format!("error: {error}")),
    );
    let words: String = lines
        .iter()
        .map(|line| format!("{LEAD} {line}\n"))
        .collect();
    let diagnosed = summary
        .blockers
        .values()
        .filter(|blocker| is_diagnosed(blocker));
    words + &text::causes(&unready_webhooks(diagnosed), style)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonReport<'a> {
    exit_status: u8,
    observed: bool,
    elapsed_seconds: f64,
    releases: &'a [Revision],
    holds: &'a [Hold],
    delays: Vec<JsonDelay<'a>>,
    not_stored: &'a [String],
    webhooks: Vec<WebhookReport>,
    errors: Vec<String>,
    warnings: &'a BTreeSet<String>,
    hints: Vec<&'a String>,
}

#[derive(Serialize)]
struct JsonDelay<'a> {
    what: &'a str,
    cause: &'a str,
}

pub fn json(summary: &Summary, exit_status: u8, observed: bool, elapsed_seconds: f64) -> String {
    let delays = summary.delays.iter();
    pretty(&JsonReport {
        exit_status,
        observed,
        elapsed_seconds,
        releases: &summary.revisions,
        holds: &summary.holds,
        delays: delays
            .map(|(what, cause)| JsonDelay { what, cause })
            .collect(),
        not_stored: &summary.not_stored,
        webhooks: unready_webhooks(summary.blockers.values()).webhooks,
        errors: errors(summary),
        warnings: &summary.warnings,
        hints: summary.hints.iter().filter(|_| exit_status != 0).collect(),
    })
}
