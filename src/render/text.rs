//! The text report: the outcome, then each warning, hint and cause once, however many webhooks share it.

use std::fmt;

use super::table::table;
use super::{BOLD, GREEN, RED, Style, YELLOW, grouped};
use crate::model::cause::Finding;
use crate::model::report::{Outcome, Proof, Report, WebhookReport};
use crate::model::text::{counted, listed};

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(render(self, false, Style::default()).trim_end())
    }
}

pub fn render(report: &Report, with_table: bool, style: Style) -> String {
    let mut text = String::new();
    if with_table {
        text += &(table(&report.webhooks, style).join("\n") + "\n\n");
    }
    text += &style.paragraph("", &headline(report, style));
    let webhooks = &report.webhooks;
    let warnings = webhooks.iter().flat_map(|w| {
        w.warnings
            .iter()
            .map(move |warning| (("warning: ", warning), w))
    });
    let hints = webhooks
        .iter()
        .filter_map(|w| Some((("hint: ", w.hint.as_ref()?), w)));
    for ((lead, note), sharing) in grouped(warnings.chain(hints)) {
        text += &style.paragraph(
            &style.paint(YELLOW, lead),
            &format!("{}: {note}", who(&sharing)),
        );
    }
    text + &causes(report, style)
}

/// The causes alone. They come last in a report, so that the tail of a log has them.
pub fn causes(report: &Report, style: Style) -> String {
    let failing = report.webhooks.iter().filter_map(|webhook| {
        let Finding {
            cause,
            message,
            fix,
            commands,
            ..
        } = webhook.display.finding.as_ref()?;
        Some(((cause, message, fix, commands), webhook))
    });
    let mut text = String::new();
    for ((cause, message, fix, commands), sharing) in grouped(failing) {
        text += "\n";
        text += &style.paragraph(
            &format!("{}: ", style.paint(RED, cause.name())),
            &who(&sharing),
        );
        text += &style.paragraph("  why: ", message);
        text += &style.paragraph("  see: ", &format!("webhook-await explain {cause}"));
        text += &style.paragraph(&format!("  {}", style.paint(BOLD, "fix: ")), fix);
        // Never wrapped, so that they can be pasted.
        text.extend(commands.iter().map(|command| format!("       {command}\n")));
    }
    text
}

pub fn who(webhooks: &[&WebhookReport]) -> String {
    let mut labels: Vec<String> = webhooks.iter().map(|webhook| webhook.label()).collect();
    labels.dedup();
    listed(labels)
}

pub fn headline(report: &Report, style: Style) -> String {
    let seconds = report.elapsed_seconds;
    let named: Vec<&WebhookReport> = report
        .webhooks
        .iter()
        .filter(|webhook| webhook.name.is_some())
        .collect();
    let total = counted(named.len(), "webhook");
    let failing = named.iter().filter(|webhook| !webhook.ready).count();
    let share = if failing == 0 {
        String::new()
    } else {
        format!(": {failing} of {total}")
    };
    match report.outcome() {
        Outcome::Ready => {
            let weakest = named
                .iter()
                .map(|webhook| webhook.proof)
                .filter(|proof| *proof != Proof::None)
                .min();
            let proof = weakest
                .map(|proof| format!(", proof: {}", proof.name()))
                .unwrap_or_default();
            format!(
                "{} after {seconds:.1}s: {total}{proof}",
                style.paint(GREEN, "ready")
            )
        }
        Outcome::NotReady => format!(
            "{} after {seconds:.1}s{share}",
            style.paint(RED, "not ready")
        ),
        Outcome::Unknown => format!(
            "{} after {seconds:.1}s{share}",
            style.paint(YELLOW, "could not find out")
        ),
    }
}
