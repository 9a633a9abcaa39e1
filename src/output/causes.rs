//! The end of the text report: one block for each cause, however many webhooks share it.

use std::collections::BTreeSet;

use super::{BOLD, DIM, RED, Style, grouped, who};
use crate::k8s::text::{listed, printable};
use crate::readiness::cause::{Cause, Finding, FindingStatus, StopGap};
use crate::readiness::report::{Report, WebhookReport};

/// How many lines of detail one block shows. The JSON has them all.
const MOST_DETAILS: usize = 8;
const INDENT: &str = "       ";

/// The order of the blocks.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    RootCause,
    Outage,
    /// The webhook will heal once its root cause is mended.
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

/// The blocks come last in a report, so that the tail of a log has them.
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
    let mut command_line = |command: &str| match printed.insert(command.to_owned()) {
        true => format!("{INDENT}{command}\n"),
        false => String::new(),
    };
    let mut text = String::new();
    for ((cause, message, fix), members) in blocks {
        let (webhooks, findings): (Vec<_>, Vec<&Finding>) = members.iter().copied().unzip();
        let heading = format!("{}: ", style.paint(RED, cause.name()));
        text += "\n";
        text += &style.paragraph(&heading, &who(&webhooks));
        text += &style.paragraph("  why: ", message);
        let details = members.iter().flat_map(|(webhook, finding)| {
            finding.details.iter().map(move |detail| (detail, *webhook))
        });
        for (detail, sharing) in grouped(details).into_iter().take(MOST_DETAILS) {
            text += &match sharing.len() < webhooks.len() {
                true => style.paragraph(INDENT, &format!("{}: {detail}", short_names(&sharing))),
                false => style.paragraph(INDENT, detail),
            };
        }
        text += &style.paragraph("  see: ", &format!("webhook-await explain {cause}"));
        text += &style.paragraph(&style.paint(BOLD, "  fix: "), &style.paint(BOLD, fix));
        let commands = findings.iter().flat_map(|finding| &finding.commands);
        text.extend(commands.map(|command| command_line(command)));

        let stop_gaps = joined(
            findings
                .iter()
                .filter_map(|finding| finding.stop_gap.as_deref()),
        );
        if !stop_gaps.is_empty() {
            let mut aside = style.paragraph("  stop-gap: ", StopGap::RISK);
            for StopGap { backup, patch, .. } in &stop_gaps {
                aside += &(command_line(&printable(backup)) + &command_line(&patch.to_string()));
            }
            aside.extend(
                stop_gaps
                    .iter()
                    .map(|stop_gap| format!("  undo: {}\n", stop_gap.undo)),
            );
            text += &format!("\n{}\n", style.paint(DIM, aside.trim_end()));
        }
    }
    text
}

/// The block's heading has the configurations, so a detail needs only the webhooks' names.
fn short_names(webhooks: &[&WebhookReport]) -> String {
    let names = webhooks
        .iter()
        .map(|webhook| webhook.name.as_ref().unwrap_or(&webhook.target));
    listed(names.collect::<BTreeSet<_>>())
}

/// One stop-gap for each configuration, however many of its webhooks are down.
fn joined<'a>(stop_gaps: impl Iterator<Item = &'a StopGap>) -> Vec<StopGap> {
    let join = |mut all: StopGap, next: StopGap| {
        all.patch.operations.extend(next.patch.operations);
        all.undo.operations.extend(next.undo.operations);
        all
    };
    let by_configuration =
        grouped(stop_gaps.map(|stop_gap| (&stop_gap.patch.start, stop_gap.clone())));
    by_configuration
        .into_iter()
        .filter_map(|(_, each)| each.into_iter().reduce(join))
        .collect()
}
