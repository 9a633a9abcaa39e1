//! When a question that goes on after it is ready is probed, and when it is judged.
//!
//! What has passed is repeated in rounds, one each interval, so that many backends cost one burst of
//! work. What has not is repeated ever more slowly, until it too falls in with the rounds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::k8s::Id;
use crate::readiness::cause::{Finding, FindingStatus, Stage};
use crate::readiness::judge::{Assessment, Verdict};
use crate::readiness::resolve::Resolution;
use crate::readiness::schedule::Due;
use crate::readiness::timing::IDLE_TICK;

/// News that comes sooner than this after a look waits for more.
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);
/// How long a round may take before the evidence that it would replace is stale.
const ROUND_TIME: Duration = Duration::from_secs(15);

pub struct Pace {
    pub interval: Duration,
    started: Instant,
    last_look: Option<Instant>,
    /// By backend: a digest of its webhooks' causes, and since when they have had those.
    causes: BTreeMap<Id, (Id, Instant)>,
}

impl Pace {
    pub fn new(interval: Duration, now: Instant) -> Self {
        Self {
            interval,
            started: now,
            last_look: None,
            causes: BTreeMap::new(),
        }
    }

    /// When to judge news that has just come.
    pub fn after_news(&self, now: Instant) -> Instant {
        self.last_look
            .map_or(now, |last| now.max(last + BETWEEN_LOOKS))
    }

    fn round_after(&self, time: Instant) -> Instant {
        let elapsed = time.saturating_duration_since(self.started);
        let into_round = elapsed.as_nanos() % self.interval.as_nanos().max(1);
        time + self.interval - Duration::from_nanos_u128(into_round)
    }

    /// Puts off the probes that are repeats, and takes back the verdicts that are not sure. Returns
    /// when to look again if there is no news.
    pub fn plan(
        &mut self,
        (resolution, assessments): (&Resolution, &[Assessment]),
        verdicts: &mut [Verdict],
        due: &mut [Due],
        now: Instant,
    ) -> Instant {
        self.last_look = Some(now);
        let backend_of = |verdict: &Verdict| Some(verdict.entry.position?.backend);
        for verdict in verdicts.iter_mut() {
            let is_provisional = backend_of(verdict).is_some_and(|at| assessments[at].provisional);
            let finding = verdict.finding.as_mut();
            if let Some(finding) = finding.filter(|_| is_provisional && !resolution.loading) {
                finding.status = FindingStatus::Pending;
            }
        }
        self.note_causes(resolution, verdicts, now);

        let mut stale = BTreeSet::new();
        for due in due.iter_mut() {
            let Some(last) = due.repeats else { continue };
            let since = self
                .causes
                .get(&due.backend.id)
                .map_or(now, |known| known.1);
            let round = self.round_after(last);
            due.at = due.at.max(match due.is_refresh {
                true => round,
                false => round.min(last + last.saturating_duration_since(since) / 2),
            });
            stale.extend((due.is_refresh && now >= due.at + ROUND_TIME).then_some(due.backend.id));
        }
        for verdict in verdicts.iter_mut() {
            if backend_of(verdict).is_some_and(|at| stale.contains(&resolution.backends[at].id)) {
                let late = || Finding::pending(Stage::ApiServer, "its latest probe is still out");
                verdict.finding.get_or_insert_with(late);
            }
        }
        // A probe that is out may be hanging, which is a finding too.
        let looks = due.iter().map(|due| due.at.max(now) + IDLE_TICK);
        looks.fold(now + self.interval, Instant::min)
    }

    fn note_causes(&mut self, resolution: &Resolution, verdicts: &[Verdict], now: Instant) {
        let mut causes: BTreeMap<Id, Vec<_>> = BTreeMap::new();
        for verdict in verdicts {
            if let Some(position) = verdict.entry.position {
                let cause = verdict.finding.as_ref().map(|finding| finding.cause);
                let of_backend = causes.entry(resolution.backends[position.backend].id);
                of_backend
                    .or_default()
                    .push((cause, verdict.status() == Some(FindingStatus::Pending)));
            }
        }
        let earlier = std::mem::take(&mut self.causes);
        for (backend, causes) in causes {
            let (digest, is_pending) = (Id::of(&causes), causes.iter().any(|cause| cause.1));
            let kept = earlier
                .get(&backend)
                .filter(|known| is_pending || known.0 == digest);
            self.causes
                .insert(backend, kept.copied().unwrap_or((digest, now)));
        }
    }
}
