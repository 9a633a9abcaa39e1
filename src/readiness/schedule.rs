//! Decides when each wanted probe is due, and which of the due ones may start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::k8s::Id;
use crate::k8s::observation::{Direct, Link};

use crate::readiness::evidence::{Evidence, Get, LastRun, Ledger, Probe, Queue, Round};
use crate::readiness::judge::{Assessment, Wanted, When};
use crate::readiness::resolve::{Backend, Replica};
use crate::readiness::timing::{
    AFTER_BAD_REVIEW, AFTER_CACHE_LAG, AFTER_REFUSAL, AFTER_REQUEST, FRESH, QUICK,
};

/// Each holds a descriptor or, by port-forward, four.
const MOST_CONNECTIONS: usize = 32;

pub struct Due {
    pub backend: Arc<Backend>,
    probe: Probe,
    /// How many to send side by side.
    copies: usize,
    pub at: Instant,
    last_finished: Option<Instant>,
    /// When the attempt ended that it only repeats. `None` if it is to go at once.
    pub repeats: Option<Instant>,
    /// The probe passed, so it is repeated only when the gate is about to open.
    pub is_refresh: bool,
}

/// When each wanted probe of one backend falls due. A probe that passed does so when it goes stale.
pub fn timetable(
    backend: &Arc<Backend>,
    assessment: &Assessment,
    ledger: &Ledger,
    now: Instant,
) -> Vec<Due> {
    let is_direct_retry = |wanted: &&Wanted| {
        wanted.when == When::Retry && matches!(wanted.probe, Probe::Direct { .. })
    };
    let retried = assessment.wanted.iter().filter(is_direct_retry).count();
    let replicas = 0..backend.serving.replicas.len();
    let round_times: Vec<Duration> = replicas.map(|replica| ledger.round_time(replica)).collect();
    let due = |Wanted { probe, when }: &Wanted| {
        let last = ledger.last_run(probe);
        let at = match (*when, last, probe) {
            (When::Now | When::SideBySide(_), ..) | (_, None, _) => now,
            (When::InTurn { after, earlier }, ..) => after + AFTER_REQUEST.pause(earlier),
            // The other reviews and then the calls follow a review, each about as slow as it is. Asking
            // again would leave its answer just as old.
            (When::Refresh, Some(last), Probe::Direct { replica, .. }) => {
                last.finished
                    + FRESH
                    + (round_times[*replica] * 3).saturating_sub(last.finished - last.started)
            }
            (When::Refresh, Some(last), _) => last.finished + FRESH,
            (When::RetrySoon, Some(last), _) if last.earlier < 2 => {
                last.finished + AFTER_CACHE_LAG.pause(last.earlier)
            }
            (When::Retry | When::RetrySoon, Some(last), _) => {
                last.finished + pause(backend, probe, last, ledger, retried)
            }
        };
        let throttled_until = match probe {
            Probe::Call { via, .. } | Probe::Get(_, via) => ledger.throttled_until(*via),
            Probe::Direct { .. } | Probe::Scrape(_) => None,
        };
        Due {
            backend: backend.clone(),
            probe: probe.clone(),
            copies: if let When::SideBySide(copies) = when {
                *copies
            } else {
                1
            },
            at: throttled_until.map_or(at, |until| at.max(until)),
            last_finished: last.map(|last| last.finished),
            repeats: match *when {
                When::Now | When::SideBySide(_) => None,
                When::InTurn { after, .. } => Some(after),
                _ => last.map(|last| last.finished),
            },
            is_refresh: *when == When::Refresh,
        }
    };
    assessment.wanted.iter().map(due).collect()
}

/// How long after a failure a probe is repeated. Some changes have no event, such as a listener that
/// opens. The more reviews fail, the longer each waits, so that the load stays about the same.
fn pause(
    backend: &Backend,
    probe: &Probe,
    last: LastRun,
    ledger: &Ledger,
    retried: usize,
) -> Duration {
    let times = |count: usize, most: u32| u32::try_from(count).unwrap_or(most).clamp(1, most);
    let request = || AFTER_REQUEST.pause(last.earlier);
    let replicas = &backend.serving.replicas;
    match probe {
        Probe::Direct { replica, review } => match (
            &replicas[*replica],
            ledger.direct(*replica, review).map(|last| &last.seen),
        ) {
            (Replica::Forwarded(_), _) => request() * times(retried, 6),
            (_, Some(Direct::Skipped(_))) => request(),
            (_, Some(Direct::Failed(Link::Refused))) => AFTER_REFUSAL.pause(last.earlier),
            _ => {
                AFTER_BAD_REVIEW.pause(last.earlier)
                    * times((retried / replicas.len()).div_ceil(2), 30)
            }
        },
        Probe::Call { counted: true, .. } | Probe::Get(Get::PlainServiceProxy, _) => request() * 3,
        Probe::Call { .. } | Probe::Get(..) | Probe::Scrape(_) => request(),
    }
}

/// The rounds to start now, of all questions' due probes.
pub fn rounds<'a>(due: impl Iterator<Item = &'a Due>, evidence: &Evidence) -> Vec<Round> {
    let mut due: Vec<&Due> = due.collect();
    // First attempts go first and then the longest idle, so that none is starved.
    due.sort_by_key(|due| due.last_finished);
    let mut room = MOST_CONNECTIONS.saturating_sub(evidence.connections_out());
    let mut rounds: BTreeMap<(Id, Queue), Round> = BTreeMap::new();
    let mut backends: BTreeMap<Id, Claims> = BTreeMap::new();
    let mut reviews = BTreeSet::new();
    for Due {
        backend,
        probe,
        copies,
        ..
    } in due
    {
        let (ledger, queue) = (evidence.ledger(backend.id), probe.queue());
        if ledger.out(queue).is_some() {
            continue;
        }
        if let Probe::Direct { replica, review } = probe
            && !reviews.insert((backend.id, *replica, review.id))
        {
            continue;
        }

        if let Some(round) = rounds.get_mut(&(backend.id, queue)) {
            if matches!(queue, Queue::Replica(_)) {
                round.probes.push(probe.clone());
            }
            continue;
        }
        let claims = backends
            .entry(backend.id)
            .or_insert_with(|| Claims::of(ledger));
        if claims.claim(queue, ledger) && room > 0 {
            let copies = room.min(*copies);
            room -= copies;
            rounds.insert(
                (backend.id, queue),
                Round {
                    backend: backend.clone(),
                    queue,
                    probes: vec![probe.clone(); copies],
                },
            );
        }
    }
    rounds.into_values().collect()
}

/// Who occupies a backend's handlers, or is next in line for them. The API server's call may land
/// on any replica, so it runs beside a direct review only if the backend is quick.
#[derive(Default)]
struct Claims {
    by_call: bool,
    by_review: bool,
}

impl Claims {
    fn of(ledger: &Ledger) -> Self {
        let mut claims = Self::default();
        ledger
            .busy_queues()
            .for_each(|queue| _ = claims.claim(queue, ledger));
        claims
    }

    /// Returns whether the queue may start now.
    fn claim(&mut self, queue: Queue, ledger: &Ledger) -> bool {
        let connects = |replica| {
            ledger
                .of_replica(replica)
                .all(|last| matches!(last.seen, Direct::Verified { .. }))
        };
        match queue {
            Queue::Calls => {
                self.by_call = true;
                !self.by_review || ledger.answers_within(QUICK)
            }
            Queue::Replica(replica) if connects(replica) => {
                self.by_review = true;
                !self.by_call
            }
            Queue::Replica(_) | Queue::Get(..) | Queue::Scrape(_) => true,
        }
    }
}
