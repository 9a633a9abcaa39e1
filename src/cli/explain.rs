//! `explain`: the manual's entry for a cause, or for a rule of `audit`.

use clap::Args;

use super::session::Finished;
use crate::audit::RULES;
use crate::k8s::Error;
use crate::k8s::text::{closest, listed};
use crate::readiness::cause::Cause;
use crate::readiness::manual;

#[derive(Args)]
pub struct Explain {
    /// The cause or rule, as a report names it; with none, list them all
    pub cause: Option<String>,
}

pub fn run(flags: &Explain) -> Result<Finished, Error> {
    let Some(word) = &flags.cause else {
        let line = |name: &str, beside: &str| format!("{name:27} {beside}\n");
        let mut text = line("CAUSE", "STAGE");
        let causes = Cause::ALL.iter();
        text.extend(causes.map(|cause| line(cause.name(), cause.stage().name())));
        text += &format!("\n{}", line("RULE", "SEVERITY"));
        text.extend(RULES.map(|rule| line(rule.name, rule.severity.name())));
        return Ok(Finished::document(text));
    };
    let causes = Cause::ALL
        .iter()
        .map(|cause| (cause.name(), manual::entry(*cause)));
    let entries = causes.chain(RULES.map(|rule| (rule.name, rule.manual())));
    // A report's heading ends in a colon, which a double click may take along.
    let word = word.trim_end_matches(':');
    match closest(word, entries.map(|entry| (entry.0, entry))).as_slice() {
        [(name, entry)] if *name == word => Ok(Finished::document(plain(entry))),
        [] => {
            let reason = format!("there is no {word:?}; `explain` alone lists them");
            Err(Error::option("CAUSE", reason))
        }
        near => {
            let near = listed(near.iter().map(|(name, _)| name)).replace(" and ", " or ");
            let reason = format!("there is no {word:?}; did you mean {near}?");
            Err(Error::option("CAUSE", reason))
        }
    }
}

/// Markdown for a terminal: a fenced block is indented, and nothing is bold.
fn plain(markdown: &str) -> String {
    let (mut text, mut is_fenced) = (String::new(), false);
    for line in markdown.lines() {
        match line.starts_with("```") {
            true => is_fenced = !is_fenced,
            false if is_fenced => text += &format!("    {line}\n"),
            false => text += &(line.replace("**", "") + "\n"),
        }
    }
    text
}
