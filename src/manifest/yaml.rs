//! Reads YAML 1.1 as Kubernetes does, within limits.

use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Options, Spanned, from_multiple_with_options};

const DEEPEST: usize = 100;
/// Unoptimised, the parser needs more stack at that depth than a thread has by default.
const STACK: usize = 8 << 20;
/// The nodes that aliases may add.
const MOST_ALIASED_NODES: usize = 100_000;
/// In bytes, with aliases expanded.
const MOST_TEXT: usize = 16 << 20;

pub struct Fault {
    pub line: Option<u64>,
    pub reason: String,
}

/// Each document, with the line that it starts on.
pub fn documents(text: &str) -> Result<Vec<(u64, Value)>, Fault> {
    stacker::grow(STACK, || {
        // A first pass builds nothing, so that a text past a limit is refused before it costs memory.
        from_multiple_with_options::<IgnoredAny>(text, options(text.len())).map_err(explain)?;
        let documents = from_multiple_with_options::<Spanned<Value>>(text, options(text.len()))
            .map_err(explain)?;
        Ok(documents
            .into_iter()
            .map(|document| (document.referenced.line(), document.value))
            .collect())
    })
}

fn options(length: usize) -> Options {
    let mut options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: DEEPEST,
            max_total_scalar_bytes: MOST_TEXT,
            max_recorded_anchor_bytes: MOST_TEXT,
            max_recorded_anchor_events: MOST_ALIASED_NODES,
            // Without aliases a node takes at least a byte.
            max_nodes: length + MOST_ALIASED_NODES,
            // The text's size already bounds these.
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_buffered_comment_events: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        emit_comments: false,
        // A snippet could show a Secret.
        with_snippet: false,
    };
    options.alias_limits.max_total_replayed_events = MOST_ALIASED_NODES;
    options
}

fn explain(error: serde_saphyr::Error) -> Fault {
    let said = error.to_string();
    let reason = match said.to_lowercase() {
        lower if lower.contains("depth") || lower.contains("recursion limit") => {
            format!("it nests deeper than the limit of {DEEPEST} levels")
        }
        lower if lower.contains("budget") || lower.contains("limit exceeded") => {
            format!(
                "its aliases expand past the limit of {MOST_ALIASED_NODES} nodes or {} MiB",
                MOST_TEXT >> 20
            )
        }
        _ => said,
    };
    Fault {
        line: error.location().map(|at| at.line()),
        reason,
    }
}
