//! `completions`: a script for a shell.

use clap::CommandFactory;
use clap_complete::Shell;

use super::command::Cli;
use super::session::Finished;

pub fn run(shell: Shell) -> Finished {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "webhook-await", &mut script);
    // clap_complete spells a hyphen in the program's name in two ways for Bash, so no subcommand
    // would match.
    let script = String::from_utf8_lossy(&script);
    Finished::document(script.replace("webhook__subcmd__await", "webhook__await"))
}
