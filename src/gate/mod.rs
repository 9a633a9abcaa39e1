//! The loop and its deadline: read, decide, probe, and again, until the gate opens or time is up.

mod builder;
#[cfg(test)]
mod simulation;
mod state;
mod tasks;

use std::pin::pin;
use std::time::{Duration, Instant};

pub use builder::Builder;
use jiff::Timestamp;
use state::State;
use tasks::Tasks;
use tokio::time::sleep_until;

use crate::cluster::config::Source;
use crate::cluster::reader::Reader;
use crate::judge::verdict;
use crate::model::cause::{Cause, Finding};
use crate::model::options::{Location, Options};
use crate::model::report::{Report, WebhookReport};
use crate::resolve::Entry;

/// How long `check` waits for its diagnosis, which begins only once the cause is known.
const DIAGNOSIS_TIME: Duration = Duration::from_secs(5);
/// How long a report may wait for its diagnosis once the deadline has passed.
const DIAGNOSIS_GRACE: Duration = Duration::from_millis(250);
/// How often to look at probes that are still out, since a long silence is a finding too.
const BUSY_TICK: Duration = Duration::from_millis(250);
const IDLE_TICK: Duration = Duration::from_secs(1);

/// Waits for webhooks to work. It needs a Tokio runtime, and stops all its work when its future is dropped.
#[derive(Clone, Debug)]
pub struct Gate {
    pub(crate) options: Options,
    source: Source,
    /// `None` if nothing names a cluster.
    location: Option<Location>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Wait,
    Check,
}

impl Gate {
    /// A builder with the command line's defaults.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Resolves once every targeted webhook works, or with the cause when the timeout has passed.
    pub async fn wait(&self) -> Report {
        self.run(Mode::Wait, Instant::now(), std::future::pending(), |_| {})
            .await
    }

    /// Looks once, and does not wait for anything to heal.
    pub async fn check(&self) -> Report {
        self.run(Mode::Check, Instant::now(), std::future::pending(), |_| {})
            .await
    }

    /// `stop` ends the wait as the deadline does. `progress` sees every interim report.
    pub(crate) async fn run(
        &self,
        mode: Mode,
        started: Instant,
        stop: impl Future<Output = ()>,
        mut progress: impl FnMut(&Report),
    ) -> Report {
        let report = |ready: bool, webhooks: Vec<WebhookReport>| Report {
            ready,
            elapsed_seconds: started.elapsed().as_millis() as f64 / 1000.0,
            webhooks,
        };
        let Some(location) = &self.location else {
            return report(false, self.without_a_cluster());
        };
        let deadline = self.options.timeout.map(|timeout| started + timeout);
        let mut state = State::new(&self.options, location);
        let mut tasks = Tasks::new(Reader::new(crate::cluster::session::Session::new(
            self.source.clone(),
        )));
        let (mut stop, mut stopped, mut over_since) = (pin!(stop), false, None);
        loop {
            let now = Instant::now();
            let step = state.step(now, Timestamp::now());
            if step.open {
                return report(true, step.webhooks);
            }
            let over = deadline.is_some_and(|deadline| now >= deadline)
                || (mode == Mode::Check && step.conclusive);
            over_since = over.then(|| over_since.unwrap_or(now));
            let grace = over_since.filter(|_| step.diagnosing).map(|since| {
                deadline
                    .into_iter()
                    .map(|deadline| deadline + DIAGNOSIS_GRACE)
                    .fold(since + DIAGNOSIS_TIME, Instant::min)
            });
            if stopped || (over && grace.is_none_or(|end| now >= end)) {
                return report(false, state.last_words(step.webhooks));
            }
            tasks.follow(&mut state, step.launches, step.backlog, now);
            progress(&report(false, step.webhooks));

            let tick = now
                + if tasks.is_probing() {
                    BUSY_TICK
                } else {
                    IDLE_TICK
                };
            let wake = [step.wake, deadline, grace]
                .into_iter()
                .flatten()
                .filter(|at| *at > now)
                .fold(tick, Instant::min);
            tokio::select! {
                () = tasks.deliver(&mut state) => {}
                () = sleep_until(wake.into()) => {}
                () = &mut stop => stopped = true,
            }
        }
    }

    fn without_a_cluster(&self) -> Vec<WebhookReport> {
        let finding = Finding::new(
            Cause::ClusterUnreachable,
            "no kubeconfig names a cluster, and this is not a pod with a service account",
        )
        .fix(
            "pass --kubeconfig or set KUBECONFIG; in a pod, set automountServiceAccountToken: true",
        )
        .unknown();
        let line = |target: &_| {
            let mut line = verdict::line(&Entry {
                target: ToString::to_string(target),
                ..Entry::default()
            });
            line.fail(&finding);
            line
        };
        self.options.targets.iter().map(line).collect()
    }
}

/// Resolves at the deadline, or never if there is none.
pub(crate) async fn until(deadline: Option<tokio::time::Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
