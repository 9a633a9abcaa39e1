//! The text report: the outcome, then each warning, hint and cause once, however many webhooks share it.

use std::fmt;

pub use super::causes::causes;
use super::table::table;
pub use super::who;
use super::{GREEN, RED, Style, YELLOW, grouped};
use crate::k8s::text::{counted, listed};
use crate::readiness::report::{ApiServers, Outcome, Proof, Report, ServerCoverage, WebhookReport};

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(render(self, false, Style::default()).trim_end())
    }
}

pub fn render(report: &Report, with_table: bool, style: Style) -> String {
    let mut text = String::new();
    if with_table && report.webhooks.iter().any(|webhook| webhook.name.is_some()) {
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
    if !report.excluded.is_empty() {
        let names: Vec<&str> = report
            .excluded
            .iter()
            .map(|excluded| excluded.name.as_str())
            .collect();
        text += &style.paragraph("left out: ", &names.join(", "));
    }
    let ApiServers {
        coverage,
        asked,
        left_out,
        ..
    } = &report.api_servers;
    let how = match coverage {
        ServerCoverage::Each => format!("each was asked at its own address: {}", listed(asked.iter().map(ToString::to_string))),
        ServerCoverage::Sampled if !left_out.is_empty() => format!("none of the {} can be dialled, so they were sampled through the usual address", left_out.len()),
        ServerCoverage::Unlisted => "they were sampled through the usual address; to ask each, let this account list and watch endpointslices in namespace default".into(),
        ServerCoverage::Sampled | ServerCoverage::Single => String::new(),
    };
    if !how.is_empty() {
        text += &style.paragraph("API servers: ", &how);
    }
    text + &causes(report, style)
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
