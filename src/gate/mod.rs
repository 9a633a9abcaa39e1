//! The library's interface: one question, put to an engine of its own.

mod builder;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

pub use builder::Builder;
use tokio::time::Instant;

use crate::client::config::Source;
use crate::client::reader::Reader;
use crate::client::session::Session;
use crate::engine::{Answer, Engine};
pub(crate) use crate::engine::{Mode, until};
use crate::k8s::target::Target;
use crate::readiness::cause::{Cause, Finding};
use crate::readiness::judge::Verdict;
use crate::readiness::options::{Location, Options};
use crate::readiness::report::Report;
use crate::readiness::resolve::{Entry, Resolution};
use crate::readiness::summary;

/// Waits for webhooks to work. It needs a Tokio runtime, and stops all its work when its future is dropped.
#[derive(Clone, Debug)]
pub struct Gate {
    pub(crate) options: Arc<Options>,
    source: Source,
    /// `None` if nothing names a cluster.
    pub(crate) location: Option<Location>,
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

    /// A new engine, and the session that it reads through. `None` if nothing names a cluster.
    pub(crate) fn engine(&self) -> Option<(Engine, Session)> {
        let session = Session::new(self.source.clone());
        Some((
            Engine::start(Reader::new(session.clone()), self.location.clone()?),
            session,
        ))
    }

    /// `stop` ends the wait as the deadline does. `progress` sees the interim reports.
    pub(crate) async fn run(
        &self,
        mode: Mode,
        started: Instant,
        stop: impl Future<Output = ()>,
        mut progress: impl FnMut(&Report),
    ) -> Report {
        let since_the_start = |mut report: Report| {
            report.set_elapsed(started.elapsed());
            report
        };
        let Some((engine, _)) = self.engine() else {
            return since_the_start(self.without_a_cluster());
        };
        let mut ask = engine.ask(
            self.options.clone(),
            mode,
            self.options.timeout.map(|timeout| started + timeout),
        );
        let mut stop = pin!(stop);
        loop {
            tokio::select! {
                answer = ask.next() => match answer {
                    Answer::Interim(report) => progress(&since_the_start(report)),
                    Answer::Final(report) => return since_the_start(report),
                },
                () = &mut stop => {
                    ask.stop();
                    return since_the_start(ask.finish().await);
                }
            }
        }
    }

    pub(crate) fn without_a_cluster(&self) -> Report {
        let message = "no kubeconfig names a cluster, and this is not a pod with a service account";
        let fix =
            "pass --kubeconfig or set KUBECONFIG; in a pod, set automountServiceAccountToken: true";
        let finding = Some(
            Finding::new(Cause::ClusterUnreachable, message)
                .fix(fix)
                .unknown(),
        );
        let verdict = |target: &Target| {
            Verdict::new(Entry {
                target: target.to_string(),
                finding: finding.clone(),
                ..Entry::default()
            })
        };
        let verdicts: Vec<Verdict> = self.options.targets.iter().map(verdict).collect();
        summary::report(
            &verdicts,
            &Resolution::default(),
            &Location::default(),
            Duration::ZERO,
        )
    }
}
