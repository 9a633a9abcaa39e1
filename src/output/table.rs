//! The table of webhooks by stage.

use super::{BOLD, DIM, GREEN, RED, Style, YELLOW, grouped, shortened};
use crate::k8s::webhook::Kind;
use crate::readiness::cause::Stage;
use crate::readiness::report::{Mark, Proof, WebhookReport};

/// Each stage's column is as wide as its heading or its longest mark.
const COLUMNS: [usize; 5] = [6, 9, 6, 6, 10];
const NARROWEST_NAME: usize = 12;
/// A webhook's name is at most this long. A selector may be far longer.
const WIDEST_NAME: usize = 256;

pub fn table(webhooks: &[WebhookReport], style: Style) -> Vec<String> {
    let mut rows: Vec<(String, Option<&WebhookReport>)> = Vec::new();
    let is_entry = |webhook: &WebhookReport| {
        webhook.name.is_some()
            && webhook
                .kind
                .is_some_and(|kind| Kind::ADMISSION.contains(&kind))
    };
    for ((kind, owner), members) in grouped(
        webhooks
            .iter()
            .map(|w| ((w.kind.filter(|_| is_entry(w)), &w.configuration), w)),
    ) {
        rows.extend(
            kind.zip(owner.as_ref())
                .map(|(kind, owner)| (format!("{}/{owner}", kind.short_name()), None)),
        );
        for webhook in members {
            let name = webhook.name.as_ref().filter(|_| kind.is_some());
            rows.push((
                name.map_or_else(|| webhook.label(), |name| format!("  {name}")),
                Some(webhook),
            ));
        }
    }
    let longest = rows
        .iter()
        .filter(|(_, webhook)| webhook.is_some())
        .map(|(name, _)| name.chars().count())
        .max();
    let room = style
        .width
        .unwrap_or(usize::MAX)
        .saturating_sub(COLUMNS.iter().map(|width| width + 1).sum::<usize>() + 1);
    let width = longest
        .unwrap_or_default()
        .min(room)
        .clamp(NARROWEST_NAME, WIDEST_NAME);

    let headings = Stage::ALL
        .iter()
        .zip(COLUMNS)
        .map(|(stage, width)| format!(" {:width$}", stage.name().to_uppercase()));
    let mut lines = vec![style.paint(
        BOLD,
        &format!("{:width$} {}", "WEBHOOK", headings.collect::<String>()),
    )];
    for (name, webhook) in rows {
        lines.push(match webhook {
            None => shortened(&name, style.width.unwrap_or(usize::MAX)),
            Some(webhook) => format!(
                "{:width$} {}",
                shortened(&name, width),
                cells(webhook, style)
            ),
        });
    }
    lines
}

fn cells(webhook: &WebhookReport, style: Style) -> String {
    let cell = |((stage, mark), width): ((Stage, Mark), usize)| {
        let (color, word) = match mark {
            Mark::Passed if stage == Stage::ApiServer => (GREEN, webhook.proof.name()),
            Mark::Untried
                if stage == Stage::ApiServer && webhook.ready && webhook.proof == Proof::Direct =>
            {
                (YELLOW, "direct")
            }
            Mark::Passed => (GREEN, "ok"),
            Mark::Failed => (RED, "FAIL"),
            Mark::Waived => (YELLOW, "waived"),
            Mark::Unknown => (YELLOW, "?"),
            Mark::Pending => (YELLOW, "..."),
            Mark::Untried => (DIM, "-"),
        };
        let padding = if stage == Stage::ApiServer {
            0
        } else {
            width.saturating_sub(word.len())
        };
        format!(" {}{:padding$}", style.paint(color, word), "")
    };
    Stage::ALL
        .into_iter()
        .zip(webhook.marks)
        .zip(COLUMNS)
        .map(cell)
        .collect()
}
