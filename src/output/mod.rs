//! Renders reports and progress. Everything here returns text; `cli` writes it.

pub mod applied;
pub mod audit;
mod causes;
pub mod events;
pub mod generate;
pub mod metrics;
pub mod plan;
pub mod progress;
pub mod removal;
#[cfg(feature = "run")]
pub mod run;
pub mod table;
pub mod text;
pub mod watch;

use anstyle::{AnsiColor, Style as Color};

use crate::k8s::text::listed;
use crate::readiness::report::WebhookReport;

/// How text is laid out for where it is going.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// The terminal's columns. Text for a log is not wrapped, so that a search finds a whole message.
    pub width: Option<usize>,
    pub color: bool,
}

const BOLD: Color = Color::new().bold();
const DIM: Color = Color::new().dimmed();
const RED: Color = AnsiColor::Red.on_default();
const GREEN: Color = AnsiColor::Green.on_default();
const YELLOW: Color = AnsiColor::Yellow.on_default();

impl Style {
    fn paint(self, color: Color, text: &str) -> String {
        if self.color {
            format!("{color}{text}{color:#}")
        } else {
            text.to_owned()
        }
    }

    /// One paragraph, with its later lines under the end of `lead`.
    fn paragraph(self, lead: &str, text: &str) -> String {
        let Some(width) = self.width else {
            return format!("{lead}{text}\n");
        };
        let indent = " ".repeat(textwrap::core::display_width(lead));
        let options = textwrap::Options::new(width)
            .initial_indent(lead)
            .subsequent_indent(&indent)
            .break_words(false);
        textwrap::fill(
            text,
            options.word_splitter(textwrap::WordSplitter::NoHyphenation),
        ) + "\n"
    }
}

/// The webhooks' labels, as prose.
pub fn who(webhooks: &[&WebhookReport]) -> String {
    let mut labels: Vec<String> = webhooks.iter().map(|webhook| webhook.label()).collect();
    labels.dedup();
    listed(labels)
}

/// Groups items by a key, in the order in which the keys first appear.
fn grouped<K: Ord + Clone, T>(items: impl IntoIterator<Item = (K, T)>) -> Vec<(K, Vec<T>)> {
    let mut places = std::collections::BTreeMap::new();
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    for (key, item) in items {
        let place = *places.entry(key.clone()).or_insert(groups.len());
        match groups.get_mut(place) {
            Some((_, members)) => members.push(item),
            None => groups.push((key, vec![item])),
        }
    }
    groups
}

/// Shortens text to a number of columns by dropping its middle: names differ at both ends.
fn shortened(text: &str, width: usize) -> String {
    let chars: Vec<char> = text.chars().collect();
    if chars.len() <= width {
        return text.to_owned();
    }
    let kept = width.saturating_sub(1);
    chars
        .iter()
        .take(kept.div_ceil(2))
        .chain(&['~'])
        .chain(chars.iter().skip(chars.len() - kept / 2))
        .collect()
}
