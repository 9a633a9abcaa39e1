//! What the gate says while it waits: a line for each change of cause, or a live view for a terminal.

use std::collections::BTreeMap;
use std::time::Duration;

use super::table::table;
use super::{DIM, Style, grouped, shortened, text};
use crate::k8s::Id;
use crate::k8s::duration::spoken;
use crate::readiness::cause::FindingStatus;
use crate::readiness::report::{Report, WebhookReport};

/// Remembers what has been said of each webhook.
pub struct ProgressPrinter {
    /// Whether to tell of the steps between causes too.
    verbose: bool,
    said: BTreeMap<Id, Id>,
    last_line: String,
}

impl ProgressPrinter {
    pub fn new(verbose: bool) -> Self {
        Self {
            verbose,
            said: BTreeMap::new(),
            last_line: String::new(),
        }
    }

    pub fn lines(&mut self, report: &Report) -> Vec<String> {
        let mut news = Vec::new();
        for webhook in report
            .webhooks
            .iter()
            .filter(|w| self.verbose || w.status() != Some(FindingStatus::Pending))
        {
            let words = match (webhook.status(), webhook.cause, &webhook.message) {
                (Some(FindingStatus::Pending), _, Some(message)) => message.clone(),
                (_, Some(cause), Some(message)) => format!("{cause}: {message}"),
                _ => format!("ready, proof: {}", webhook.proof.name()),
            };
            let gist = Id::of(without_noise(&words));
            let before = self.said.insert(webhook.id(), gist);
            if before != Some(gist) && (before.is_some() || !webhook.ready || self.verbose) {
                news.push((words, webhook));
            }
        }
        let mut lines = Vec::new();
        for (words, sharing) in grouped(news) {
            let line = format!("{}: {words}", text::who(&sharing));
            if line != self.last_line {
                lines.push(format!("[{:5.1}s] {line}", report.elapsed_seconds));
                self.last_line = line;
            }
        }
        lines
    }
}

/// An error quoted from elsewhere has ports and ids that differ from one try to the next. The gate's
/// own counts, as in "1 of 3", are news.
fn without_noise(words: &str) -> Vec<&str> {
    let is_count = |word: &str| word.trim_start_matches('(').parse::<u8>().is_ok();
    let is_noise = |word: &&str| word.contains(|c: char| c.is_ascii_digit()) && !is_count(word);
    words
        .split_whitespace()
        .filter(|word| !is_noise(word))
        .collect()
}

/// The table, cut to `height` lines that each fit the terminal, and the time left.
pub fn live(
    report: &Report,
    timeout: Option<Duration>,
    style: Style,
    height: usize,
) -> Vec<String> {
    let mut shown: Vec<WebhookReport> = report.webhooks.clone();
    let room = (height.saturating_sub(4) / 2).max(1);
    if table(&shown, style).len() + 2 > height {
        shown.sort_by_key(|webhook| webhook.ready);
        shown.truncate(room);
    }
    let elapsed = Duration::from_secs(report.elapsed_seconds as u64);
    let time = timeout.map_or_else(
        || format!("{} so far", spoken(elapsed)),
        |all| format!("{} left", spoken(all.saturating_sub(elapsed))),
    );
    let ready = report
        .webhooks
        .iter()
        .filter(|webhook| webhook.ready)
        .count();
    let footer = format!(
        "waiting: {ready} of {} ready, {time}",
        report.webhooks.len()
    );
    let mut lines = table(&shown, style);
    lines.push(style.paint(DIM, &shortened(&footer, style.width.unwrap_or(usize::MAX))));
    lines
}
