//! The command line. Each subcommand has a file, which turns flags into a call of the library and
//! its result into text and an exit status.

mod apply;
mod args;
mod command;
mod completions;
mod console;
mod exit;
mod explain;
mod files;
mod job;
mod plan;
mod rbac;
#[cfg(feature = "run")]
mod run;
mod session;
mod wait;

use std::path::PathBuf;
use std::{env, io};

use clap::FromArgMatches;
use command::Cli;
use session::Session;

/// Runs the program and returns its exit status.
pub async fn run() -> io::Result<u8> {
    let mut session = Session::start()?;
    let program = PathBuf::from(env::args_os().next().unwrap_or_default());
    let program = program.file_name().unwrap_or_default().to_string_lossy();
    let matches =
        command::command(&program).get_matches_from(command::arguments(env::args_os().collect()));
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let finished = cli.command.run(&mut session).await;
    session.finish(finished).await
}
