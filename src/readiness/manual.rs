//! The manual's entry for each cause. `docs/causes.md` is the one source.

use super::cause::Cause;

const PAGE: &str = include_str!("../../docs/causes.md");
const HEADING: &str = "\n## ";

const _: () = assert!(
    has_every_cause(PAGE.as_bytes()),
    "docs/causes.md needs a heading for each cause, in the order of model/cause.rs"
);

const fn has_every_cause(mut page: &[u8]) -> bool {
    let mut causes = Cause::ALL;
    while let ([cause, later @ ..], [_, rest @ ..]) = (causes, page) {
        if let [b'\n', b'#', b'#', b' ', title @ ..] = page {
            if !is_first_line(cause.name().as_bytes(), title) {
                return false;
            }
            causes = later;
        }
        page = rest;
    }
    causes.is_empty()
}

const fn is_first_line(line: &[u8], text: &[u8]) -> bool {
    match (line, text) {
        ([], [b'\n' | b'\r', ..]) => true,
        ([a, line @ ..], [b, text @ ..]) => *a == *b && is_first_line(line, text),
        _ => false,
    }
}

/// In Markdown, starting with the cause's name.
pub fn entry(cause: Cause) -> &'static str {
    let mut entries = PAGE.split(HEADING);
    let found = entries.find(|entry| entry.lines().next() == Some(cause.name()));
    found.unwrap_or_default().trim_end()
}
