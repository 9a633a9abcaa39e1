//! Exit statuses, and the signals that have one of their own.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::readiness::report::Outcome;

pub const READY: u8 = 0;
pub const NOT_READY: u8 = 1;
pub const BAD_USAGE: u8 = 2;
pub const UNKNOWN: u8 = 3;
pub const INTERRUPTED: u8 = 130;
pub const TERMINATED: u8 = 143;

pub fn status(outcome: Outcome) -> u8 {
    match outcome {
        Outcome::Ready => READY,
        Outcome::NotReady => NOT_READY,
        Outcome::Unknown => UNKNOWN,
    }
}

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// The exit status for the first signal that came. It replaces the subcommand's status.
    pub status: Option<u8>,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            status: None,
        })
    }

    /// Resolves at once if a signal has already come.
    pub async fn received(&mut self) {
        if self.status.is_none() {
            self.status = Some(tokio::select! {
                _ = self.interrupt.recv() => INTERRUPTED,
                _ = self.terminate.recv() => TERMINATED,
            });
        }
    }
}
