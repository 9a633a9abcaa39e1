//! A long-lived engine that keeps the watches and the evidence, and answers many questions: "are
//! these targets ready?" and "may this write go now?" (`Options::about`).
//!
//! ```text
//! let report = engine.ask(options.about(Write::Object(manifest)), Mode::Wait, deadline).finish().await;
//! if report.ready {
//!     let stored = /* send the write */;
//!     engine.wrote(Written::new(&resource, &stored));
//! }
//! ```

mod ask;
mod core;
mod driver;
mod pace;
mod probe;
#[cfg(test)]
mod tests;
mod watches;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use self::ask::AskId;
pub use self::ask::{Answer, Mode};
pub use self::driver::until;
use self::driver::{Command, Io};
use crate::client::reader::Reader;
use crate::k8s::write::Written;
use crate::readiness::options::{Location, Options};
use crate::readiness::report::Report;

/// A handle. The engine stops all its work when the last handle and the last `Ask` are dropped.
#[derive(Clone)]
pub struct Engine {
    commands: mpsc::UnboundedSender<Command>,
    asked: Arc<AtomicU64>,
}

/// An open question. Dropping it cancels it.
pub struct Ask {
    id: AskId,
    commands: mpsc::UnboundedSender<Command>,
    answers: watch::Receiver<Answer>,
}

impl Engine {
    /// Spawns it on the current Tokio runtime. It sends nothing until it is asked something.
    pub fn start(reader: Reader, location: Location) -> Self {
        Self::start_on(reader, location)
    }

    fn start_on(io: impl Io, location: Location) -> Self {
        let (commands, received) = mpsc::unbounded_channel();
        tokio::spawn(driver::run(io, location, received));
        Self {
            commands,
            asked: Arc::default(),
        }
    }

    /// The deadline is this one, whatever `options.timeout` says.
    pub fn ask(
        &self,
        options: impl Into<Arc<Options>>,
        mode: Mode,
        deadline: Option<Instant>,
    ) -> Ask {
        let id = AskId(self.asked.fetch_add(1, Ordering::Relaxed));
        let (sender, answers) = watch::channel(Answer::Interim(Report::empty()));
        let deadline = deadline.map(Instant::into_std);
        let _ = self.commands.send(Command::Ask {
            id,
            options: options.into(),
            mode,
            deadline,
            answers: sender,
        });
        Ask {
            id,
            commands: self.commands.clone(),
            answers,
        }
    }

    /// No question opens from now on until the engine's watches show this write.
    pub fn wrote(&self, written: Written) {
        let _ = self.commands.send(Command::Wrote(written));
    }
}

impl Ask {
    /// The latest report that has not been seen yet. It is safe to cancel.
    pub async fn next(&mut self) -> Answer {
        let is_over = self.answers.changed().await.is_err();
        match self.answers.borrow_and_update().clone() {
            Answer::Interim(report) if is_over => Answer::Final(report),
            answer => answer,
        }
    }

    /// Ends the wait as the deadline does: the next answer is final, with the last known causes.
    pub fn stop(&self) {
        let _ = self.commands.send(Command::Stop(self.id));
    }

    pub async fn finish(mut self) -> Report {
        loop {
            if let Answer::Final(report) = self.next().await {
                return report;
            }
        }
    }
}

impl Drop for Ask {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::Cancel(self.id));
    }
}
