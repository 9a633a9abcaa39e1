//! The manual's entry for each cause. `docs/causes.md` is the one source.

use super::cause::Cause;

const PAGE: &str = include_str!("../../docs/causes.md");
const HEADING: &str = "\n## ";

/// The cause's entry in Markdown, starting with the cause's name.
pub fn entry(cause: Cause) -> &'static str {
    let mut entries = PAGE.split(HEADING);
    let found = entries.find(|entry| entry.lines().next() == Some(cause.name()));
    found.unwrap_or_default().trim_end()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_has_every_cause_in_order() {
        let entries = PAGE.split(HEADING).skip(1);
        let headings: Vec<_> = entries.filter_map(|entry| entry.lines().next()).collect();
        let names: Vec<_> = Cause::ALL.iter().map(|cause| cause.name()).collect();
        assert_eq!(headings, names);
    }
}
