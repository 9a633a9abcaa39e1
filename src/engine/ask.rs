//! One open question: its view of the cluster, its verdicts over time, and its end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::pace::Pace;
use crate::k8s::Id;
use crate::k8s::snapshot::{Query, Snapshot};
use crate::readiness::cause::{Cause, Finding, FindingStatus, Stage};
use crate::readiness::evidence::Evidence;
use crate::readiness::judge::{self, Opening, Verdict};
use crate::readiness::report::Report;
use crate::readiness::resolve::{Queries, Question, Refetch, Resolution, resolve};
use crate::readiness::schedule::{self, Due};
use crate::readiness::summary;
use crate::readiness::timing::{BUSY_TICK, DIAGNOSIS_GRACE, DIAGNOSIS_TIME, IDLE_TICK, LATE_RBAC};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AskId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Wait,
    /// Look once, and do not wait for anything to heal.
    Check,
    /// Never end, and repeat the probes at this interval.
    Watch(Duration),
}

#[derive(Clone, Debug)]
pub enum Answer {
    Interim(Report),
    Final(Report),
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Waiting,
    /// The answer is no, and what would make its cause more exact is still being read.
    Diagnosing {
        until: Instant,
    },
    Stopped,
}

pub struct OpenAsk {
    question: Question,
    mode: Mode,
    /// Only for `Mode::Watch`.
    pace: Option<Pace>,
    started: Instant,
    deadline: Option<Instant>,
    phase: Phase,
    /// `None` once the snapshot has changed under it.
    resolved_at: Option<Instant>,
    resolution: Resolution,
    diagnosis_queries: Queries,
    opening: Opening,
    /// Since when only a missing permission has kept the gate shut.
    forbidden_since: Option<Instant>,
    /// The last cause of each webhook that has not been ready since.
    last_causes: BTreeMap<Id, Verdict>,
    pub due: Vec<Due>,
    /// When to judge it again, if nothing happens before.
    pub next_look: Instant,
}

impl OpenAsk {
    pub fn new(question: Question, mode: Mode, deadline: Option<Instant>, now: Instant) -> Self {
        Self {
            question,
            mode,
            pace: match mode {
                Mode::Watch(interval) => Some(Pace::new(interval, now)),
                Mode::Wait | Mode::Check => None,
            },
            started: now,
            deadline,
            phase: Phase::Waiting,
            resolved_at: None,
            resolution: Resolution::default(),
            diagnosis_queries: Queries::new(),
            opening: Opening::default(),
            forbidden_since: None,
            last_causes: BTreeMap::new(),
            due: Vec::new(),
            next_look: now,
        }
    }

    pub fn queries(&self) -> impl Iterator<Item = (&Query, &Refetch)> {
        self.resolution
            .queries
            .iter()
            .chain(&self.diagnosis_queries)
    }

    pub fn backends(&self) -> impl Iterator<Item = Id> {
        self.resolution.backends.iter().map(|backend| backend.id)
    }

    pub fn on_update(&mut self, query: &Query, now: Instant) {
        if self.resolution.queries.contains_key(query) {
            self.resolved_at = None;
            self.on_news(now);
        } else if self.diagnosis_queries.contains_key(query) {
            self.on_news(now);
        }
    }

    /// What was due at these backends no longer holds, since a probe of each has been answered.
    pub fn on_observed(&mut self, backends: &BTreeSet<Id>, now: Instant) {
        if self.backends().any(|backend| backends.contains(&backend)) {
            self.due.retain(|due| !backends.contains(&due.backend.id));
            self.on_news(now);
        }
    }

    fn on_news(&mut self, now: Instant) {
        let at = self.pace.as_ref().map_or(now, |pace| pace.after_news(now));
        self.next_look = self.next_look.min(at);
    }

    pub fn interval(&self) -> Option<Duration> {
        self.pace.as_ref().map(|pace| pace.interval)
    }

    pub fn stop(&mut self, now: Instant) {
        (self.phase, self.next_look) = (Phase::Stopped, now);
    }

    pub fn look(
        &mut self,
        snapshot: &Snapshot,
        evidence: &Evidence,
        now: Instant,
        wall_clock: Timestamp,
    ) -> Answer {
        self.keep_resolved(snapshot, now, wall_clock);
        let (question, resolution) = (&self.question, &self.resolution);
        let assessments = judge::assess(question, resolution, evidence, now);
        let mut verdicts = judge::verdicts(
            question,
            resolution,
            &assessments,
            (snapshot, evidence),
            (now, wall_clock),
        );
        let each = resolution.backends.iter().zip(&assessments);
        let mut due: Vec<Due> = each
            .flat_map(|(backend, assessment)| {
                schedule::timetable(backend, assessment, evidence.ledger(backend.id), now)
            })
            .collect();
        let is_conclusive = verdicts
            .all
            .iter()
            .all(|verdict| verdict.status() != Some(FindingStatus::Pending))
            && !self.is_unread()
            && (resolution.loading || !assessments.iter().any(|assessment| assessment.provisional));

        if !question.has_failed_a_review && verdicts.all.iter().any(fails_a_review) {
            self.question.has_failed_a_review = true;
            self.resolved_at = None;
            return self.look(snapshot, evidence, now, wall_clock);
        }
        if let Some(pace) = &mut self.pace {
            due.retain(|_| !resolution.loading);
            let look = pace.plan((resolution, &assessments), &mut verdicts.all, &mut due, now);
            self.next_look = verdicts.next_change.map_or(look, |at| at.min(look));
            (self.due, self.diagnosis_queries) = (due, verdicts.queries);
            return Answer::Interim(self.report(&verdicts.all, now));
        }
        self.remember(&verdicts.all);
        let stable_for = self.question.options.policy.stable_for;
        let stale_at = due
            .iter()
            .filter(|due| due.is_refresh)
            .map(|due| due.at)
            .min();
        if self
            .opening
            .decide(&mut verdicts.all, stable_for, stale_at, now)
        {
            return Answer::Final(self.report(&verdicts.all, now));
        }
        // A verdict that is only being confirmed is no reason for `check` to end.
        let is_conclusive = is_conclusive && self.opening.ready_since.is_none();
        let mut shut = verdicts
            .all
            .iter()
            .filter(|verdict| verdict.finding.is_some());
        let is_forbidden = shut.all(|verdict| verdict.lacks_only_permission) && !self.is_unread();
        self.forbidden_since = is_forbidden.then(|| self.forbidden_since.unwrap_or(now));
        let gives_up_at = self.forbidden_since.map(|since| since + LATE_RBAC);
        let is_no = (self.mode == Mode::Check && is_conclusive)
            || [self.deadline, gives_up_at]
                .into_iter()
                .flatten()
                .any(|at| now >= at);
        if self.advance(is_no, verdicts.diagnosing, now) {
            let last_words: Vec<Verdict> = verdicts
                .all
                .into_iter()
                .map(|verdict| self.last_word(verdict))
                .collect();
            return Answer::Final(self.report(&last_words, now));
        }

        due.retain(|due| {
            !self.resolution.loading && (!due.is_refresh || self.opening.ready_since.is_some())
        });
        let is_probing = due.iter().any(|due| due.at <= now);
        let tick = now + if is_probing { BUSY_TICK } else { IDLE_TICK };
        let opens_at = self.opening.ready_since.map(|since| since + stable_for);
        let ends_at = match self.phase {
            Phase::Diagnosing { until } => Some(until),
            _ => self.deadline,
        };
        let moments = [verdicts.next_change, opens_at, ends_at, gives_up_at]
            .into_iter()
            .flatten();
        self.next_look = moments.filter(|at| *at > now).fold(tick, Instant::min);
        (self.due, self.diagnosis_queries) = (due, verdicts.queries);
        Answer::Interim(self.report(&verdicts.all, now))
    }

    fn keep_resolved(&mut self, snapshot: &Snapshot, now: Instant, wall_clock: Timestamp) {
        // A rollout can become stuck by the clock alone.
        let mut findings = self
            .resolution
            .backends
            .iter()
            .filter_map(|backend| backend.serving.finding.as_ref());
        let follows_the_clock = findings.any(|finding| finding.cause == Cause::RolloutInProgress);
        if self
            .resolved_at
            .is_some_and(|at| !follows_the_clock || now < at + IDLE_TICK)
        {
            return;
        }
        let revisions = |resolution: &Resolution| -> Vec<(Id, Id)> {
            resolution
                .backends
                .iter()
                .map(|backend| (backend.id, backend.revision))
                .collect()
        };
        let resolution = resolve(&self.question, snapshot, wall_clock);
        if revisions(&resolution) != revisions(&self.resolution) {
            self.opening = Opening::default();
        }
        (self.resolution, self.resolved_at) = (resolution, Some(now));
    }

    fn is_unread(&self) -> bool {
        self.resolution
            .gap
            .as_ref()
            .is_some_and(|gap| gap.status == FindingStatus::Pending)
    }

    /// Moves on to the next phase, and returns whether the question is over.
    fn advance(&mut self, is_no: bool, diagnosing: bool, now: Instant) -> bool {
        match self.phase {
            Phase::Stopped => return true,
            _ if !is_no => self.phase = Phase::Waiting,
            _ if !diagnosing => return true,
            Phase::Diagnosing { .. } => {}
            Phase::Waiting => {
                let until = now + DIAGNOSIS_TIME;
                let until = self
                    .deadline
                    .map_or(until, |deadline| until.min(deadline + DIAGNOSIS_GRACE));
                self.phase = Phase::Diagnosing { until };
            }
        }
        matches!(self.phase, Phase::Diagnosing { until } if now >= until)
    }

    fn remember(&mut self, verdicts: &[Verdict]) {
        let mut earlier = std::mem::take(&mut self.last_causes);
        for verdict in verdicts.iter().filter(|verdict| verdict.finding.is_some()) {
            let id = verdict.entry.id();
            let kept = match earlier.remove(&id) {
                known if verdict.status() == Some(FindingStatus::Pending) => known,
                // Losing the API server does not undo what was seen.
                Some(known)
                    if has_lost_the_cluster(verdict)
                        && known.status() == Some(FindingStatus::Fault) =>
                {
                    Some(known)
                }
                _ => Some(verdict.clone()),
            };
            self.last_causes.extend(kept.map(|kept| (id, kept)));
        }
    }

    /// When time is up, a webhook whose state has only just changed gets its last known cause.
    fn last_word(&self, mut verdict: Verdict) -> Verdict {
        if verdict.status() == Some(FindingStatus::Pending) || has_lost_the_cluster(&verdict) {
            if let Some(known) = self.last_causes.get(&verdict.entry.id()) {
                return known.clone();
            }
            if self.is_unread() {
                verdict.finding = Some(
                    Finding::new(Cause::ClusterUnreachable, "the API server has not answered")
                        .unknown(),
                );
            }
        }
        verdict
    }

    fn report(&self, verdicts: &[Verdict], now: Instant) -> Report {
        summary::report(
            verdicts,
            &self.resolution,
            &self.question.location,
            now - self.started,
        )
    }
}

fn has_lost_the_cluster(verdict: &Verdict) -> bool {
    verdict
        .finding
        .as_ref()
        .is_some_and(|finding| finding.cause == Cause::ClusterUnreachable)
}

fn fails_a_review(verdict: &Verdict) -> bool {
    verdict.finding.as_ref().is_some_and(|finding| {
        finding.stage == Stage::Review && finding.status == FindingStatus::Fault
    })
}
