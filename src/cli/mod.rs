//! The command line. Each subcommand has a file, which turns flags into a call of the library and
//! its result into text and an exit status.

mod apply;
mod args;
mod audit;
mod command;
mod console;
mod delete;
mod exit;
mod explain;
mod files;
mod job;
mod plan;
mod progress;
mod rbac;
#[cfg(feature = "run")]
mod run;
mod selection;
mod serve;
mod session;
mod wait;
mod watch;
mod writing;

use std::io::Write;
use std::{env, io};

use anyhow::Context;
use clap::FromArgMatches;
use command::Cli;
use session::{Finished, Session};
use tokio::runtime::Runtime;

/// Runs the program and returns its exit status.
pub fn run() -> u8 {
    // As PID 1 a signal without a handler is ignored, so this comes before all else.
    let started = start();
    let matches = command::parse(env::args_os().collect());
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let empty_report = command::empty_report(&matches);
    match started {
        Ok((runtime, mut session)) => {
            let status = runtime.block_on(async {
                let finished = cli.command.run(&mut session).await;
                session.finish(finished, empty_report).await
            });
            // Dropping the runtime would wait for any blocking call that hangs, such as a credential plugin.
            runtime.shutdown_background();
            status
        }
        Err(error) => {
            let failed = Finished::failed(exit::UNKNOWN, format!("{error:#}"));
            let _ = writeln!(io::stderr(), "error: {error:#}");
            let _ = io::stdout().write_all(failed.into_text(empty_report).as_bytes());
            exit::UNKNOWN
        }
    }
}

fn start() -> anyhow::Result<(Runtime, Session)> {
    // Tokio panics if it cannot open the pipe for signals. With its poller, it takes this many descriptors.
    let spare: io::Result<Vec<_>> = (0..3).map(|_| io::pipe()).collect();
    drop(spare.context("cannot start")?);
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build().context("cannot start")?;
    let session = runtime.block_on(async { Session::start() });
    Ok((runtime, session.context("cannot listen for signals")?))
}
