//! `explain`: the manual's entry for a cause.

use clap::Args;

use super::session::Finished;
use crate::k8s::Error;
use crate::k8s::text::{closest, listed};
use crate::readiness::cause::Cause;
use crate::readiness::manual;

#[derive(Args)]
pub struct Explain {
    /// The cause, as a report names it; with none, list them all
    pub cause: Option<String>,
}

pub fn run(flags: &Explain) -> Result<Finished, Error> {
    let causes = || Cause::ALL.iter().map(|cause| (cause.name(), *cause));
    let Some(word) = &flags.cause else {
        let lines = causes().map(|(name, cause)| format!("{name:27} {}\n", cause.stage().name()));
        let heading = format!("{:27} STAGE\n", "CAUSE");
        return Ok(Finished::document(heading + &lines.collect::<String>()));
    };
    // A report's heading ends in a colon, which a double click may take along.
    let word = word.trim_end_matches(':');
    match closest(word, causes()).as_slice() {
        [cause] if cause.name() == word => Ok(Finished::document(plain(manual::entry(*cause)))),
        [] => {
            let reason = format!("there is no {word:?}; `explain` alone lists them");
            Err(Error::option("CAUSE", reason))
        }
        near => {
            let near = listed(near.iter().map(|cause| cause.name())).replace(" and ", " or ");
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
