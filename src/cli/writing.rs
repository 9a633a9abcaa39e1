//! What `apply` and `delete` share: the ends before any write, and the report after the last.

use std::cell::RefCell;

use tokio::time::Instant;

use super::args::{Format, Output};
use super::exit::{self, Signals};
use super::progress::EventWriter;
use super::session::{Finished, write_termination_log};
use crate::bundle::Plan;
use crate::bundle::objects::Bundle;
use crate::deploy::apply::{require_namespace, validate};
use crate::deploy::events::{Event, Note, Notes, unready_webhooks};
use crate::deploy::executor::{ApplyStatus, Outcome};
use crate::engine::until;
use crate::k8s::Error;
use crate::output::{Style, applied};
use crate::readiness::options::Options;
use crate::readiness::report;

/// An end before any write.
pub enum Failure {
    Input(Error),
    Unreachable(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Input(error)
    }
}

impl Failure {
    pub fn no_cluster() -> Self {
        Self::Unreachable("cluster-unreachable: no kubeconfig names a cluster".into())
    }

    /// `verb`: what was to be done to the objects.
    pub async fn finish(self, verb: &str, flags: &Output) -> Result<Finished, Error> {
        let why = match self {
            Self::Input(error) => return Err(error),
            Self::Unreachable(why) => format!("nothing was {verb}: {why}"),
        };
        write_termination_log(flags.termination_log.as_deref(), format!("error: {why}\n")).await;
        Ok(Finished::failed(exit::UNKNOWN, why))
    }
}

pub async fn signalled_or_late(signals: &mut Signals, deadline: Option<Instant>) {
    tokio::select! {
        () = signals.received() => {}
        () = until(deadline) => {}
    }
}

/// Refuses what kubectl would, before any write.
pub fn validate_all(bundle: &Bundle, options: &Options) -> Result<(), Error> {
    bundle.objects.iter().try_for_each(|object| {
        validate(object)?;
        (options.namespace.iter()).try_for_each(|given| require_namespace(object, given))
    })
}

/// Reads of the cluster that go on until they succeed, or until `stop`.
pub async fn read_cluster<T>(
    read: impl AsyncFnOnce(Notes<'_>) -> T,
    stop: impl Future<Output = ()>,
    events: &EventWriter<'_>,
) -> Result<T, Failure> {
    let last_error = RefCell::new("the API server has not answered".to_owned());
    let notes = |note| {
        if let Note::Held(blocker) = note {
            last_error.replace(blocker.summary());
            let what = "the cluster".into();
            events.write(Event::Held { what, blocker });
        }
    };
    tokio::select! {
        found = read(&notes) => Ok(found),
        () = stop => Err(Failure::Unreachable(format!("cluster-unreachable: {}", last_error.borrow()))),
    }
}

/// `unwritten`: the lines of progress that standard output has still to get.
pub async fn report(
    plan: &Plan,
    outcome: &Outcome,
    unwritten: String,
    flags: &Output,
    (started, style): (Instant, Style),
) -> Finished {
    let last_words = applied::last_words(plan, outcome, Style::default());
    write_termination_log(flags.termination_log.as_deref(), last_words).await;
    let text = match flags.output {
        Format::Json => applied::json(plan, outcome, started.elapsed().as_millis() as f64 / 1000.0),
        Format::Text if outcome.is_success() => unwritten,
        Format::Text => {
            let last_words = applied::last_words(plan, outcome, style);
            format!(
                "{unwritten}{}\n{last_words}",
                applied::not_applied(plan, outcome)
            )
        }
    };
    Finished::verdict(status(outcome), text)
}

fn status(outcome: &Outcome) -> u8 {
    let is_refused =
        (outcome.statuses.iter()).any(|status| matches!(status, ApplyStatus::Refused(_)));
    match unready_webhooks(outcome.blockers.values()).outcome() {
        _ if outcome.is_success() => exit::READY,
        report::Outcome::Unknown if !is_refused => exit::UNKNOWN,
        _ => exit::NOT_READY,
    }
}
