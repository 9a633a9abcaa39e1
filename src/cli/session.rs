//! What every subcommand runs inside: the deadline, the signals, and output that cannot outlast them.

use std::fs::OpenOptions;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::console::Stream;
use super::exit::{self, Signals};
use crate::gate::until;
use crate::k8s::Error;
use crate::k8s::text::printable;

/// How long each output may take once the deadline has passed.
const FLUSH: Duration = Duration::from_millis(200);
/// The kubelet keeps no more of a termination log.
const TERMINATION_LOG_BYTES: usize = 4096;

pub struct Session {
    pub started: Instant,
    pub deadline: Option<Instant>,
    pub signals: Signals,
    pub out: Stream,
    pub err: Stream,
}

/// How a subcommand ended.
pub struct Finished {
    pub status: u8,
    /// For standard output.
    pub text: String,
    /// Why the subcommand has no result, for standard error and the JSON report.
    error: Option<String>,
}

impl Finished {
    pub fn document(text: String) -> Self {
        Self::verdict(exit::READY, text)
    }

    pub fn verdict(status: u8, text: String) -> Self {
        let error = None;
        Self {
            status,
            text,
            error,
        }
    }

    /// An end with no report of the subcommand's own. `-o json` gets an empty report with this `error`.
    pub fn failed(status: u8, error: impl ToString) -> Self {
        Self {
            error: Some(printable(&error.to_string())),
            ..Self::verdict(status, String::new())
        }
    }

    /// What goes to standard output. `empty_report` is `None` unless the output is JSON.
    pub(super) fn into_text(self, empty_report: Option<Value>) -> String {
        match empty_report {
            Some(mut report) if self.text.is_empty() && self.status != exit::BAD_USAGE => {
                report["error"] = self.error.into();
                format!("{report:#}\n")
            }
            _ => self.text,
        }
    }
}

impl Session {
    pub fn start() -> io::Result<Self> {
        Ok(Self {
            started: Instant::now(),
            deadline: None,
            signals: Signals::listen()?,
            out: Stream::new(io::stdout()),
            err: Stream::new(io::stderr()),
        })
    }

    /// Zero means no deadline.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.deadline = (!timeout.is_zero()).then(|| self.started + timeout);
    }

    /// Reads input on another thread, since standard input or a named pipe may never end.
    pub async fn read<T: Send + 'static>(
        &mut self,
        reading: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        tokio::select! {
            biased;
            Ok(read) = spawn_blocking(reading) => read,
            () = until(self.deadline.map(|deadline| deadline + FLUSH)) => {
                Err(Error::option("--timeout", "it passed while the input was still being read"))
            }
            () = self.signals.received() => {
                Err(Error::option("input", "a signal came while it was still being read"))
            }
        }
    }

    /// Writes the last words, and returns the exit status. `empty_report` is `None` unless the output is JSON.
    pub async fn finish(
        mut self,
        finished: Result<Finished, Error>,
        mut empty_report: Option<Value>,
    ) -> u8 {
        let mut finished = finished.unwrap_or_else(|error| match error {
            Error::System { .. } => Finished::failed(exit::UNKNOWN, error),
            _ => Finished::failed(exit::BAD_USAGE, error),
        });
        finished.status = self.signals.status.unwrap_or(finished.status);
        if let Some(report) = &mut empty_report {
            report["elapsedSeconds"] = (self.started.elapsed().as_millis() as f64 / 1000.0).into();
        }
        let (mut status, is_json) = (finished.status, empty_report.is_some());
        let error = finished.error.as_ref();
        let error = error.map(|error| format!("error: {error}\n"));
        // Progress first, so that on one terminal or in one log the report comes last.
        let _ = timeout(FLUSH, self.err.close(error.unwrap_or_default())).await;

        let unread = || Err(io::Error::from(ErrorKind::TimedOut));
        let written = tokio::select! {
            written = self.out.close(finished.into_text(empty_report)) => written,
            // A pager may take its time, but only until the deadline.
            () = until(self.deadline.map(|deadline| deadline.max(Instant::now() + FLUSH))) => unread(),
            () = async { self.signals.received().await; sleep(FLUSH).await } => unread(),
        };
        // A person may stop reading text, as with `head`. A program that asked for JSON needs all of it.
        if let Err(error) = written
            && (is_json || !matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::TimedOut))
        {
            let words = format!("error: cannot write to standard output: {error}\n");
            let _ = timeout(FLUSH, Stream::new(io::stderr()).close(words)).await;
            if status == exit::READY {
                status = exit::UNKNOWN;
            }
        }
        self.signals.status.unwrap_or(status)
    }
}

/// The kubelet makes the default file, so where it is missing this is not a pod. Opening a named
/// pipe blocks until someone reads it, so the write gives up after a moment.
pub async fn write_termination_log(named: Option<&Path>, mut text: String) {
    let create = named.is_some();
    let path = PathBuf::from(named.unwrap_or(Path::new("/dev/termination-log")));
    text.truncate(text.floor_char_boundary(TERMINATION_LOG_BYTES));
    let writing = spawn_blocking(move || {
        let mut options = OpenOptions::new();
        let mut file = options
            .write(true)
            .truncate(true)
            .create(create)
            .open(path)?;
        file.write_all(text.as_bytes())
    });
    let _ = timeout(FLUSH, writing).await;
}
