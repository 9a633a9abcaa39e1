//! Weighs the evidence: what it shows about each webhook, and which probes would show more.

mod attempt;
mod call_result;
mod calls;
mod denials;
mod diagnose;
mod direct;
mod explain;
mod known;
mod loading;
mod permissions;
mod readiness;
mod replica_findings;
mod service_proxy;
mod tally;
mod verdict;

use std::time::Instant;

use calls::{CallStatus, Calls};
use denials::Denials;
use direct::DirectResults;
use loading::Loading;
pub use readiness::{Opening, verdicts};
use service_proxy::ServiceProxy;
pub use verdict::Verdict;

use crate::k8s::snapshot::{ApiError, Server};
use crate::readiness::evidence::{Evidence, Get, Ledger, Probe, Queue};
use crate::readiness::options::Options;

use crate::readiness::resolve::{Backend, Question, Resolution};
use crate::readiness::timing::{SAMPLES, SLOW, SUCCESSES};

/// What the probes of one backend have shown so far.
#[derive(Default)]
pub struct Assessment {
    direct: DirectResults,
    /// One for each API server that answers.
    paths: Vec<Path>,
    /// The API servers that answered at first, and no longer do.
    lost: Vec<Server>,
    /// The replicas were tried again since the API server's call went through. If the gate is shut
    /// out, that call may only mean that one of them has just started.
    rechecked: bool,
    pub wanted: Vec<Wanted>,
    /// A first answer is still out that could change a finding.
    pub provisional: bool,
}

/// One API server's way to the backend.
struct Path {
    via: Server,
    calls: Calls,
    proxy: ServiceProxy,
    /// When the API server last answered a request by itself.
    answered_at: Option<Instant>,
}

#[derive(Clone)]
pub struct Wanted {
    pub probe: Probe,
    pub when: When,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Now,
    /// Now, this many times side by side.
    SideBySide(usize),
    /// The probe has not passed. Try again after a pause, or at once if it has never run.
    Retry,
    /// The same, where only a lagging cache would explain the failure.
    RetrySoon,
    /// The dry run came to nothing, like several others that take turns: the last of them ended `after`
    /// this many `earlier` runs.
    InTurn {
        after: Instant,
        earlier: u32,
    },
    /// The probe passed, and the verdict rests on it: repeat it if it is old when the gate would open.
    Refresh,
}

/// Everything that the judgement of one backend reads.
#[derive(Clone, Copy)]
struct BackendView<'a> {
    question: &'a Question,
    options: &'a Options,
    resolution: &'a Resolution,
    backend: &'a Backend,
    ledger: &'a Ledger,
    now: Instant,
}

/// One assessment for each backend.
pub fn assess(
    question: &Question,
    resolution: &Resolution,
    evidence: &Evidence,
    now: Instant,
) -> Vec<Assessment> {
    let denials = Denials::gather(&question.options, resolution, evidence);
    let each = |backend: &Backend| {
        BackendView::new(question, resolution, backend, evidence, now).assess(&denials)
    };
    resolution
        .backends
        .iter()
        .map(|backend| each(backend))
        .collect()
}

impl<'a> BackendView<'a> {
    fn new(
        question: &'a Question,
        resolution: &'a Resolution,
        backend: &'a Backend,
        evidence: &'a Evidence,
        now: Instant,
    ) -> Self {
        Self {
            question,
            options: &question.options,
            resolution,
            backend,
            ledger: evidence.ledger(backend.id),
            now,
        }
    }

    /// Whether a success may say nothing of the API server that the next request meets. A question about
    /// one write does not sample: the write is sent again if it meets a bad one.
    fn is_sampling(&self, via: Server) -> bool {
        via == Server::Any && self.options.write.is_none()
    }

    /// How many successes in a row make a proof, if nothing has failed.
    fn successes(&self, via: Server) -> usize {
        if self.is_sampling(via) {
            SAMPLES
        } else {
            SUCCESSES
        }
    }

    fn assess(&self, denials: &Denials) -> Assessment {
        if !self.backend.serving.can_be_probed() || self.backend.webhooks.is_empty() {
            return Assessment::default();
        }
        let direct = direct::results(self, denials);
        let mut wanted = Vec::new();
        let (lost, mut answering): (Vec<_>, Vec<_>) = self
            .resolution
            .servers
            .to_ask()
            .into_iter()
            .partition(|via| self.is_lost(*via));
        for via in &lost {
            // In case it comes back.
            self.path(*via, &direct, &mut wanted);
        }
        wanted.retain(|wanted: &Wanted| wanted.when != When::Refresh);
        if answering.is_empty() {
            answering.push(Server::Any);
        }
        let paths: Vec<Path> = answering
            .into_iter()
            .map(|via| self.path(via, &direct, &mut wanted))
            .collect();

        let called_at = paths.iter().filter_map(|path| path.calls.called_at).max();
        let failing = paths
            .iter()
            .filter(|path| path.calls.has_failed() || path.proxy.failure().is_some());
        let failed_at = failing
            .filter_map(|path| Some(self.ledger.last_reply(path.via)?.1))
            .max();
        wanted.extend(direct.wanted(self, called_at, failed_at));
        let rechecked = direct.is_rechecked(self, called_at);
        let is_out = |path: &Path| {
            let is_to_come = path.calls.status == CallStatus::Loading && direct.allows_calls();
            is_to_come
                || path.proxy.is_asking()
                || (path.calls.is_asking() && !path.proxy.times_out())
        };
        let provisional = !direct.complete || !rechecked || paths.iter().any(is_out);
        Assessment {
            direct,
            paths,
            lost,
            rechecked,
            wanted,
            provisional,
        }
    }

    /// An API server stays listed for a while after it has died.
    fn is_lost(&self, via: Server) -> bool {
        matches!(via, Server::At(_))
            && matches!(
                self.ledger.last_reply(via),
                Some((Err(ApiError::Connect(_)), _))
            )
    }

    fn path(&self, via: Server, direct: &DirectResults, wanted: &mut Vec<Wanted>) -> Path {
        let mut path = Path {
            via,
            calls: Calls::default(),
            proxy: ServiceProxy::default(),
            answered_at: None,
        };
        let since = match loading::judge(self, via, direct) {
            Loading::Done(since) => since,
            Loading::Unseen(mut probes) => {
                wanted.append(&mut probes);
                path.calls.status = CallStatus::Loading;
                return path;
            }
        };
        if !direct.allows_calls() {
            return path;
        }
        path.calls = calls::judge(self, via, direct, since);
        path.proxy = service_proxy::judge(self, via, direct, &path.calls);
        wanted.append(&mut path.calls.wanted);
        wanted.append(&mut path.proxy.wanted);

        let version = self.ledger.last_get(Get::Version, via);
        path.answered_at = version
            .filter(|last| last.seen.is_ok())
            .map(|last| last.finished);
        let proxied_since = self
            .ledger
            .out(Queue::Get(Get::ServiceProxy, via))
            .map(|(_, since)| since);
        let out_since = [path.calls.out_since, proxied_since].into_iter().flatten();
        let slow_since = out_since.filter(|since| self.now >= *since + SLOW).max();
        if path.answered_at < slow_since {
            let when = if version.map(|last| last.started) < slow_since {
                When::Now
            } else {
                When::Retry
            };
            wanted.push(Wanted {
                probe: Probe::Get(Get::Version, via),
                when,
            });
        }
        path
    }
}
