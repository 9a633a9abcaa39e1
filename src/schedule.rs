//! Decides which of the wanted probes are due now, and when to look again.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use crate::evidence::{Evidence, Ledger, Probe, Record};
use crate::judge::{Assessment, Job, Wanted, When};
use crate::model::observation::{Direct, Link, Observation};
use crate::resolve::{Backend, Replica, Resolution};

/// Evidence older than this is gathered again before the gate opens on it.
pub const FRESH: Duration = Duration::from_secs(1);
/// The most direct probes that one replica has to serve at a time.
const CONNECTIONS_PER_REPLICA: usize = 8;

/// How soon a probe that did not pass is repeated. Some changes have no event, such as a listener that opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// A refused connection costs neither side anything.
    Knock,
    /// One of this many failing reviews of a replica.
    Review(u32),
    /// Twice more at once, as the API server's cache may only just lag; then as `Request`.
    Eager,
    /// It lands in the audit log, as one of this many requests that go together.
    Request(u32),
}

pub struct Launch {
    pub backend: usize,
    pub job: Job,
    pub pace: Pace,
    /// How often it has run before.
    pub runs: u32,
}

/// Direct probes that are due but must wait for a connection, by the index of their backend and of their replica.
pub type Backlog = BTreeMap<(usize, usize), VecDeque<Launch>>;

#[derive(Default)]
pub struct Plan {
    pub launches: Vec<Launch>,
    pub backlog: Backlog,
    /// When the next probe falls due.
    pub wake: Option<Instant>,
    /// When the oldest of the observations that the verdict rests on was made, plus any `round_time`.
    pub oldest: Option<Instant>,
}

/// `holding` says that every webhook looks ready, so that what passed must be kept fresh.
pub fn plan(
    resolution: &Resolution,
    assessments: &[Assessment],
    evidence: &Evidence,
    holding: bool,
    now: Instant,
) -> Plan {
    let mut plan = Plan::default();
    for (index, (backend, assessment)) in resolution.backends.iter().zip(assessments).enumerate() {
        let ledger = evidence.ledger(backend.id);
        let mut busy: BTreeMap<usize, usize> = BTreeMap::new();
        for (probe, _) in ledger
            .iter()
            .filter(|(_, record)| record.running_since().is_some())
        {
            if let Probe::Direct { replica, .. } = probe {
                *busy.entry(*replica).or_default() += 1;
            }
        }
        let retried = assessment
            .wanted
            .iter()
            .filter(|w| {
                matches!(
                    w,
                    Wanted {
                        job: Job::Direct { .. },
                        when: When::Retry
                    }
                )
            })
            .count();
        let (mut queue, round) = (Vec::new(), round_time(backend, ledger));
        for wanted in &assessment.wanted {
            let record = ledger.get(&wanted.job.probe());
            let finished = record.and_then(Record::last).map(|seen| seen.finished);
            let allowance = if matches!(wanted.job, Job::Direct { .. }) {
                round
            } else {
                Duration::ZERO
            };
            if wanted.when == When::Refresh {
                plan.oldest = plan
                    .oldest
                    .into_iter()
                    .chain(finished.map(|at| at + allowance))
                    .min();
            }
            let due = match (wanted.when, finished.zip(record)) {
                _ if resolution.loading
                    || record.is_some_and(|record| record.running_since().is_some()) =>
                {
                    continue;
                }
                (When::Now, _) | (_, None) => now,
                (When::At(at), _) => at,
                (When::Retry | When::RetrySoon, Some((finished, record))) => {
                    finished + record.pause
                }
                (When::Refresh, Some((finished, _))) if holding => finished + allowance + FRESH,
                (When::Refresh, _) => continue,
            };
            if due > now {
                plan.wake = Some(plan.wake.map_or(due, |wake| wake.min(due)));
            } else {
                queue.push((finished, wanted, record));
            }
        }
        // First attempts go first and then the longest idle, so that none is starved of connections.
        queue.sort_by_key(|(finished, ..)| *finished);
        for (_, wanted, record) in queue {
            let (pace, runs) = (
                pace(backend, wanted, record, retried),
                record.map_or(0, |record| record.runs),
            );
            let launch = Launch {
                backend: index,
                job: wanted.job.clone(),
                pace,
                runs,
            };
            if let Job::Direct { replica, .. } = wanted.job {
                let running = busy.entry(replica).or_default();
                if *running >= CONNECTIONS_PER_REPLICA {
                    plan.backlog
                        .entry((index, replica))
                        .or_default()
                        .push_back(launch);
                    continue;
                }
                *running += 1;
            }
            plan.launches.push(launch);
        }
    }
    // With a backlog, more falls due all the time. Planning for each would make the work quadratic.
    plan.wake = plan.wake.filter(|_| plan.backlog.is_empty());
    plan
}

/// How long the replicas take to answer all reviews, if those must take turns. Asking again would leave the first
/// answer just as old, so it does not count towards an answer's age.
fn round_time(backend: &Backend, ledger: &Ledger) -> Duration {
    if backend.reviews.len() <= CONNECTIONS_PER_REPLICA {
        return Duration::ZERO;
    }
    let direct = ledger
        .iter()
        .filter(|(probe, _)| matches!(probe, Probe::Direct { .. }));
    let total: Duration = direct
        .filter_map(|(_, record)| record.last())
        .map(|seen| seen.finished - seen.started)
        .sum();
    total.div_f64((CONNECTIONS_PER_REPLICA * backend.serving.replicas.len().max(1)) as f64)
}

fn pace(backend: &Backend, wanted: &Wanted, record: Option<&Record>, retried: usize) -> Pace {
    let count = |n: usize| u32::try_from(n.max(1)).unwrap_or(u32::MAX);
    let replicas = &backend.serving.replicas;
    let last = record.and_then(Record::last).map(|seen| &seen.observation);
    match &wanted.job {
        Job::Direct { replica, .. }
            if matches!(replicas.get(*replica), Some(Replica::Forwarded(_))) =>
        {
            Pace::Request(count(retried))
        }
        Job::Direct { .. } => match last {
            Some(Observation::Direct(Direct::Skipped(_))) => Pace::Request(1),
            None | Some(Observation::Direct(Direct::Failed(Link::Refused))) => Pace::Knock,
            _ => Pace::Review(count(retried / replicas.len().max(1))),
        },
        Job::Call { counted: true, .. } => Pace::Request(3),
        Job::Call { asks, .. } if wanted.when == When::RetrySoon || *asks > 1 => Pace::Eager,
        Job::PlainRoute => Pace::Request(3),
        Job::Call { .. } | Job::Route { .. } | Job::Pulse => Pace::Request(1),
    }
}
