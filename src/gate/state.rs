//! The gate's mutable state, and one step of its reasoning. It is given the time, so tests can drive it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::evidence::Evidence;
use crate::judge::assess;
use crate::judge::verdict::verdict;
use crate::model::Id;
use crate::model::cause::{Cause, Finding, Stage, Standing};
use crate::model::duration::spoken;
use crate::model::options::{Location, Options};
use crate::model::report::WebhookReport;
use crate::model::snapshot::{Query, Snapshot, Update};
use crate::resolve::{Reads, Resolution, resolve};
use crate::schedule::{Backlog, FRESH, Launch, plan};

pub struct State<'a> {
    options: &'a Options,
    location: &'a Location,
    snapshot: Snapshot,
    /// Whether the snapshot has changed since it was resolved.
    outdated: bool,
    pub resolution: Resolution,
    pub evidence: Evidence,
    /// A diagnosis keeps what it has begun to watch, so that a flapping cause costs no more requests.
    diagnosis_reads: Reads,
    pub ready_since: Option<Instant>,
    /// The last cause of each webhook that has not been ready since.
    last_causes: BTreeMap<Id, WebhookReport>,
}

pub struct Step {
    pub webhooks: Vec<WebhookReport>,
    pub open: bool,
    /// Nothing that has been asked is still unanswered: one look is complete.
    pub conclusive: bool,
    pub diagnosing: bool,
    pub launches: Vec<Launch>,
    pub backlog: Backlog,
    pub wake: Option<Instant>,
}

impl<'a> State<'a> {
    pub fn new(options: &'a Options, location: &'a Location) -> Self {
        Self {
            options,
            location,
            snapshot: Snapshot::default(),
            outdated: true,
            resolution: Resolution::default(),
            evidence: Evidence::default(),
            diagnosis_reads: Reads::new(),
            ready_since: None,
            last_causes: BTreeMap::new(),
        }
    }

    pub fn update(&mut self, query: Query, update: Update, now: Instant) {
        // A change that is undone at once is still a change, so two updates of one query are never resolved as one.
        if self.outdated
            && matches!(update, Update::Applied(_) | Update::Deleted(_))
            && query.voids_evidence()
        {
            self.refresh(now);
        }
        self.outdated |= self.resolution.reads.contains_key(&query);
        self.snapshot.apply(query, update);
    }

    pub fn forget(&mut self, query: &Query) {
        self.snapshot.forget(query);
    }

    pub fn reads(&self) -> Reads {
        let mut reads = self.diagnosis_reads.clone();
        reads.extend(self.resolution.reads.clone());
        reads
    }

    fn refresh(&mut self, now: Instant) {
        let ids = |resolution: &Resolution| {
            resolution
                .backends
                .iter()
                .map(|backend| backend.id)
                .collect::<Vec<_>>()
        };
        let resolution = resolve(self.options, self.location, &self.snapshot);
        if ids(&resolution) != ids(&self.resolution) {
            self.ready_since = None;
        }
        self.evidence.follow(&resolution, now);
        (self.resolution, self.outdated) = (resolution, false);
    }

    pub fn step(&mut self, now: Instant, wall_clock: Timestamp) -> Step {
        if self.outdated {
            self.refresh(now);
        }
        let assessments = assess(
            &self.resolution,
            &self.evidence,
            self.options,
            self.location,
            now,
        );
        let verdict = verdict(
            &self.resolution,
            &assessments,
            &self.snapshot,
            self.options,
            wall_clock,
        );
        self.diagnosis_reads.extend(verdict.reads);
        let mut webhooks = verdict.webhooks;
        self.remember(&webhooks);

        let all_ready = !webhooks.is_empty() && webhooks.iter().all(|webhook| webhook.ready);
        let settled = self.evidence.is_settled(now);
        self.ready_since = (all_ready && settled).then(|| self.ready_since.unwrap_or(now));
        let plan = plan(
            &self.resolution,
            &assessments,
            &self.evidence,
            self.ready_since.is_some(),
            now,
        );
        let opens_at = self
            .ready_since
            .map(|since| since + self.options.stable_for);
        // The moment is fixed, so slow webhooks cannot make each other's evidence stale for ever.
        let open = opens_at
            .is_some_and(|at| now >= at && plan.oldest.is_none_or(|oldest| oldest + FRESH >= at));
        if all_ready && !open {
            let holding = self.holding(settled);
            webhooks
                .iter_mut()
                .for_each(|webhook| webhook.fail(&holding));
        }
        let conclusive = webhooks
            .iter()
            .all(|webhook| webhook.standing != Some(Standing::Pending))
            && self
                .resolution
                .gap
                .as_ref()
                .is_none_or(|gap| gap.standing != Standing::Pending)
            && (self.resolution.loading
                || !assessments.iter().any(|assessment| assessment.provisional));
        let wake = self
            .evidence
            .turning_points()
            .chain(plan.wake)
            .chain(opens_at)
            .filter(|at| *at > now)
            .min();
        Step {
            webhooks,
            open,
            conclusive,
            diagnosing: verdict.diagnosing,
            launches: plan.launches,
            backlog: plan.backlog,
            wake,
        }
    }

    fn holding(&self, settled: bool) -> Finding {
        let message = match self.options.stable_for {
            _ if !settled => "a configuration is less than a second old".into(),
            Duration::ZERO => "confirming that it still works".into(),
            stable_for => format!(
                "it works, but has not yet done so for {}",
                spoken(stable_for)
            ),
        };
        Finding::pending(Stage::ApiServer, message)
    }

    fn remember(&mut self, webhooks: &[WebhookReport]) {
        for webhook in webhooks {
            match webhook.standing {
                None => _ = self.last_causes.remove(&webhook.id()),
                Some(Standing::Pending) => {}
                Some(standing) => {
                    let known = self.last_causes.get(&webhook.id());
                    // Losing the API server does not undo what was seen.
                    let outweighed = standing == Standing::Unknown
                        && webhook.cause == Some(Cause::ClusterUnreachable)
                        && known.is_some_and(|k| k.standing == Some(Standing::Fault));
                    if !outweighed && known != Some(webhook) {
                        self.last_causes.insert(webhook.id(), webhook.clone());
                    }
                }
            }
        }
    }

    /// What to say when time is up: a webhook whose state has only just changed gets its last known cause.
    pub fn last_words(&self, mut webhooks: Vec<WebhookReport>) -> Vec<WebhookReport> {
        let unread = self
            .resolution
            .gap
            .as_ref()
            .is_some_and(|gap| gap.standing == Standing::Pending);
        for webhook in webhooks.iter_mut().filter(|w| {
            w.standing == Some(Standing::Pending) || w.cause == Some(Cause::ClusterUnreachable)
        }) {
            match self.last_causes.get(&webhook.id()) {
                Some(known) => webhook.clone_from(known),
                None if unread => webhook.fail(
                    &Finding::new(Cause::ClusterUnreachable, "the API server has not answered")
                        .unknown(),
                ),
                None => {}
            }
        }
        webhooks
    }
}
