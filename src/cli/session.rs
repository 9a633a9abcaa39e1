//! What every subcommand runs inside: the deadline, the signals, and output that cannot outlast them.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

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
    /// The text is the whole point, so failing to write it is a failure. A verdict, in contrast,
    /// stands whether or not anyone reads it.
    pub is_document: bool,
}

impl Finished {
    pub fn document(text: String) -> Self {
        Self {
            status: exit::READY,
            text,
            is_document: true,
        }
    }

    pub fn verdict(status: u8, text: String) -> Self {
        Self {
            status,
            text,
            is_document: false,
        }
    }
}

impl Session {
    pub fn start() -> io::Result<Self> {
        Ok(Self {
            started: Instant::now(),
            deadline: None,
            // As PID 1 a signal without a handler is ignored, so this comes before all else.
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

    /// Writes the last words, and returns the exit status.
    pub async fn finish(self, finished: Result<Finished, Error>) -> io::Result<u8> {
        let Self {
            deadline,
            mut signals,
            out,
            err,
            ..
        } = self;
        let finished = finished.unwrap_or_else(|error| {
            err.write(format!("error: {}\n", printable(&error.to_string())));
            Finished::verdict(exit::BAD_USAGE, String::new())
        });
        // Progress first, so that on one terminal or in one log the report comes last.
        let _ = timeout(FLUSH, err.close()).await;
        out.write(finished.text);
        let written = tokio::select! {
            written = out.close() => written,
            // A pager may take its time, but only until the deadline.
            () = until(deadline.map(|deadline| deadline.max(Instant::now() + FLUSH))) => Ok(()),
            () = async { signals.received().await; sleep(FLUSH).await } => Ok(()),
        };
        match written {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            Err(error) if finished.is_document => return Err(error),
            Err(error) => {
                let err = Stream::new(io::stderr());
                err.write(format!("error: cannot write the report: {error}\n"));
                let _ = timeout(FLUSH, err.close()).await;
            }
            Ok(()) => {}
        }
        Ok(signals.status.unwrap_or(finished.status))
    }
}

/// The kubelet makes the default file, so where it is missing this is not a pod. Opening a named
/// pipe blocks until someone reads it, so this gives up after a moment.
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
