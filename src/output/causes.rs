//! The end of the text report: one block for each cause, however many webhooks share it.

use std::collections::BTreeSet;

use super::text::who;
use super::{BOLD, RED, Style, grouped};
use crate::readiness::cause::{Cause, Finding, FindingStatus};
use crate::readiness::report::{Report, WebhookReport};

/// How many lines of detail one block shows. The JSON has them all.
const MOST_DETAILS: usize = 8;
const INDENT: &str = "       ";

/// The order of the blocks.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    RootCause,
    Outage,
    /// It will heal once its root cause is mended.
    Consequence,
    Harmless,
}

fn urgency(webhook: &WebhookReport, finding: &Finding, blockers: &BTreeSet<&String>) -> Urgency {
    let blocks_another = webhook
        .name
        .as_ref()
        .is_some_and(|name| blockers.contains(name));
    match finding.cause {
        _ if finding.blocked_by.is_some() => Urgency::Consequence,
        Cause::SelfDeadlock | Cause::ClusterUnreachable | Cause::PermissionMissing => {
            Urgency::RootCause
        }
        _ if blocks_another && finding.status == FindingStatus::Fault => Urgency::RootCause,
        _ if finding.blocks_requests => Urgency::Outage,
        _ => Urgency::Harmless,
    }
}

/// They come last in a report, so that the tail of a log has them.
pub fn causes(report: &Report, style: Style) -> String {
    let failing = report
        .webhooks
        .iter()
        .filter_map(|webhook| Some((webhook, webhook.finding.as_ref()?)));
    let blockers = failing
        .clone()
        .filter_map(|(_, finding)| finding.blocked_by.as_ref())
        .collect();
    let mut blocks = grouped(failing.map(|(webhook, finding)| {
        (
            (finding.cause, &finding.message, &finding.fix),
            (webhook, finding),
        )
    }));
    blocks.sort_by_cached_key(|(_, members)| {
        members
            .iter()
            .map(|(webhook, finding)| urgency(webhook, finding, &blockers))
            .min()
    });

    // A second backup would overwrite the first with what the commands between them made of it.
    let mut printed = BTreeSet::new();
    // Commands are never wrapped, so that they can be pasted.
    let mut lines = |commands: Vec<&String>| -> String {
        commands
            .into_iter()
            .filter(|command| printed.insert((*command).clone()))
            .map(|command| format!("{INDENT}{command}\n"))
            .collect()
    };
    let mut text = String::new();
    for ((cause, message, fix), members) in blocks {
        let (webhooks, findings): (Vec<_>, Vec<&Finding>) = members.into_iter().unzip();
        text += "\n";
        text += &style.paragraph(
            &format!("{}: ", style.paint(RED, cause.name())),
            &who(&webhooks),
        );
        text += &style.paragraph("  why: ", message);
        let details = grouped(
            findings
                .iter()
                .flat_map(|finding| &finding.details)
                .map(|detail| (detail, ())),
        );
        for (detail, _) in details.iter().take(MOST_DETAILS) {
            text += &style.paragraph(INDENT, detail);
        }
        text += &style.paragraph("  see: ", &format!("webhook-await explain {cause}"));
        text += &style.paragraph(&format!("  {}", style.paint(BOLD, "fix: ")), fix);
        text += &lines(
            findings
                .iter()
                .flat_map(|finding| &finding.commands)
                .collect(),
        );

        let stop_gaps: Vec<_> = findings
            .iter()
            .filter_map(|finding| finding.stop_gap.as_ref())
            .collect();
        if let Some(first) = stop_gaps.first() {
            text += &style.paragraph("  stop-gap: ", &first.risk);
            text += &lines(stop_gaps.iter().flat_map(|own| &own.commands).collect());
            text.extend(
                stop_gaps
                    .iter()
                    .map(|own| format!("  undo: {}\n", own.undo)),
            );
        }
    }
    text
}
