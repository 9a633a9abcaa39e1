//! What the probes have seen of each backend, whoever asked, and which of them are still out.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::k8s::Id;
use crate::k8s::observation::{Call, Direct, Observation, Observed, Reply, Scrape};
use crate::k8s::request::AdmissionRequest;
use crate::k8s::snapshot::{ApiError, Server};
use crate::readiness::resolve::{Backend, Exchange, Review};
use crate::readiness::timing::{LINGER, MOST_AT_ONCE};

/// How many replies to one request through the API server are remembered.
const HISTORY: usize = 64;
const SCRAPES: usize = 8;

/// One request about a backend.
#[derive(Clone)]
pub enum Probe {
    /// To the replica with this index.
    Direct {
        replica: usize,
        review: Arc<Review>,
    },
    /// `counted` reads the API server's counters before and after.
    Call {
        id: Id,
        request: Arc<AdmissionRequest>,
        counted: bool,
        via: Server,
        /// The advertised addresses of the API servers at which a counted call need not be made again.
        proved: Vec<String>,
    },
    Get(Get, Server),
    /// Reads the API server's counters.
    Scrape(Server),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Get {
    /// Through the Service proxy, over HTTPS.
    ServiceProxy,
    /// Through the Service proxy over plain HTTP, which needs only small packets.
    PlainServiceProxy,
    /// The API server answers it by itself, which tells a hanging webhook from a hanging API server.
    Version,
}

/// A queue has one round out at a time, so that a webhook with one worker keeps up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Queue {
    Replica(usize),
    Calls,
    Get(Get, Server),
    Scrape(Server),
}

impl Probe {
    pub fn queue(&self) -> Queue {
        match *self {
            Self::Direct { replica, .. } => Queue::Replica(replica),
            Self::Call { .. } => Queue::Calls,
            Self::Get(get, via) => Queue::Get(get, via),
            Self::Scrape(via) => Queue::Scrape(via),
        }
    }
}

/// Probes of one queue: reviews to be sent in turn, or copies of one call to be sent side by side.
#[derive(Clone)]
pub struct Round {
    pub backend: Arc<Backend>,
    pub queue: Queue,
    pub probes: Vec<Probe>,
}

/// Identifies a round. Its observations count only while it is still on record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub backend: Id,
    queue: Queue,
    serial: u64,
}

/// The latest observations of one probe.
pub struct Record<T> {
    /// Oldest first, and never empty.
    pub history: VecDeque<Observed<T>>,
    /// Probes that went side by side count once.
    pub runs: u32,
}

/// When a probe last ran.
#[derive(Clone, Copy)]
pub struct LastRun {
    pub started: Instant,
    pub finished: Instant,
    /// How many runs came before it.
    pub earlier: u32,
}

impl<T> Record<T> {
    pub fn last(&self) -> Option<&Observed<T>> {
        self.history.back()
    }

    fn last_run(&self) -> Option<LastRun> {
        let Observed {
            started, finished, ..
        } = *self.last()?;
        Some(LastRun {
            started,
            finished,
            earlier: self.runs.saturating_sub(1),
        })
    }

    fn add<K: Ord>(records: &mut BTreeMap<K, Self>, key: K, observed: Observed<T>, kept: usize) {
        let record = records.entry(key).or_insert(Self {
            history: VecDeque::new(),
            runs: 0,
        });
        if record
            .last()
            .is_none_or(|last| last.finished <= observed.started)
        {
            record.runs = record.runs.saturating_add(1);
        }
        record.history.push_back(observed);
        if record.history.len() > kept {
            record.history.pop_front();
        }
    }

    fn is_recent(&self, age: Duration, now: Instant) -> bool {
        self.last().is_some_and(|last| now < last.finished + age)
    }
}

struct Running {
    serial: u64,
    /// The first is out, since this time.
    probes: VecDeque<Probe>,
    since: Instant,
}

/// The evidence about one backend.
#[derive(Default)]
pub struct Ledger {
    /// By replica and review.
    direct: BTreeMap<(usize, Id), Record<Direct>>,
    /// By dry run, whether it was counted, and API server.
    calls: BTreeMap<(Id, bool, Server), Record<Call>>,
    gets: BTreeMap<(Get, Server), Record<Reply>>,
    scrapes: BTreeMap<Server, Record<Result<Scrape, ApiError>>>,
    running: BTreeMap<Queue, Running>,
    unneeded_since: Option<Instant>,
}

impl Ledger {
    pub fn direct(&self, replica: usize, review: &Review) -> Option<&Observed<Direct>> {
        self.direct.get(&(replica, review.id))?.last()
    }

    pub fn calls(&self, id: Id, counted: bool, via: Server) -> Option<&Record<Call>> {
        self.calls.get(&(id, counted, via))
    }

    pub fn gets(&self, get: Get, via: Server) -> Option<&Record<Reply>> {
        self.gets.get(&(get, via))
    }

    pub fn last_get(&self, get: Get, via: Server) -> Option<&Observed<Reply>> {
        self.gets(get, via)?.last()
    }

    /// Oldest first.
    pub fn scrapes(
        &self,
        via: Server,
    ) -> impl Iterator<Item = &Observed<Result<Scrape, ApiError>>> {
        self.scrapes
            .get(&via)
            .into_iter()
            .flat_map(|record| &record.history)
    }

    pub fn last_run(&self, probe: &Probe) -> Option<LastRun> {
        match probe {
            Probe::Direct { replica, review } => {
                self.direct.get(&(*replica, review.id))?.last_run()
            }
            Probe::Call {
                id, counted, via, ..
            } => self.calls(*id, *counted, *via)?.last_run(),
            Probe::Get(get, via) => self.gets(*get, *via)?.last_run(),
            Probe::Scrape(via) => self.scrapes.get(via)?.last_run(),
        }
    }

    /// The probe of a queue that is out, and since when.
    pub fn out(&self, queue: Queue) -> Option<(&Probe, Instant)> {
        let running = self.running.get(&queue)?;
        Some((running.probes.front()?, running.since))
    }

    pub fn busy_queues(&self) -> impl Iterator<Item = Queue> {
        self.running.keys().copied()
    }

    /// The latest observation of each review at one replica.
    pub fn of_replica(&self, replica: usize) -> impl Iterator<Item = &Observed<Direct>> {
        let from = self.direct.range((replica, Id::default())..);
        from.take_while(move |((index, _), _)| *index == replica)
            .filter_map(|(_, record)| record.last())
    }

    /// The latest reply from an API server to a call or a proxied GET.
    pub fn last_reply(&self, via: Server) -> Option<(&Reply, Instant)> {
        let calls = self.calls.iter().filter(|((.., server), _)| *server == via);
        let calls = calls
            .filter_map(|(_, record)| record.last())
            .map(|last| (&last.seen.reply, last.finished));
        let proxied = self
            .last_get(Get::ServiceProxy, via)
            .map(|last| (&last.seen, last.finished));
        calls.chain(proxied).max_by_key(|(_, finished)| *finished)
    }

    /// Until when an API server has asked to be left alone, with `Retry-After`.
    pub fn throttled_until(&self, via: Server) -> Option<Instant> {
        let until = |reply: &Reply, finished: Instant| match reply {
            Ok(response) => Some(finished + response.retry_after?),
            Err(ApiError::Throttled(after)) => Some(finished + *after),
            Err(_) => None,
        };
        let records = self.calls.iter().filter(|((.., server), _)| *server == via);
        let calls = records.flat_map(|(_, record)| record.history.iter().rev().take(MOST_AT_ONCE));
        let proxied = self
            .last_get(Get::ServiceProxy, via)
            .and_then(|get| until(&get.seen, get.finished));
        calls
            .filter_map(|call| until(&call.seen.reply, call.finished))
            .chain(proxied)
            .max()
    }

    /// Whether the replicas have been reviewed, and each latest review passed within this time.
    pub fn answers_within(&self, limit: Duration) -> bool {
        let mut latest = self.direct.values().filter_map(Record::last);
        !self.direct.is_empty() && latest.all(|last| last.seen.is_healthy() && last.took() < limit)
    }

    /// How long one round of all reviews takes at a replica.
    pub fn round_time(&self, replica: usize) -> Duration {
        self.of_replica(replica).map(Observed::took).sum()
    }

    fn add(&mut self, probe: Probe, observed: Observed<Observation>) {
        let times = observed.of(());
        match (probe, observed.seen) {
            (Probe::Direct { replica, review }, Observation::Direct(seen)) => {
                let was_healthy = self
                    .direct(replica, &review)
                    .map(|last| last.seen.is_healthy());
                // A replica that starts or stops answering is a change with no event, so what the
                // API server met before is past.
                if was_healthy == Some(!seen.is_healthy())
                    && !matches!(review.exchange, Exchange::Get)
                {
                    self.calls.clear();
                    self.gets.clear();
                    self.running
                        .retain(|queue, _| matches!(queue, Queue::Replica(_)));
                }
                Record::add(&mut self.direct, (replica, review.id), times.of(seen), 1);
            }
            (
                Probe::Call {
                    id, counted, via, ..
                },
                Observation::Call(seen),
            ) => {
                Record::add(&mut self.calls, (id, counted, via), times.of(seen), HISTORY);
            }
            (Probe::Get(get, via), Observation::Get(seen)) => {
                Record::add(&mut self.gets, (get, via), times.of(seen), HISTORY);
            }
            (Probe::Scrape(via), Observation::Scrape(seen)) => {
                Record::add(&mut self.scrapes, via, times.of(seen), SCRAPES);
            }
            _ => debug_assert!(false, "an observation of another kind than its probe"),
        }
    }
}

#[derive(Default)]
pub struct Evidence {
    ledgers: BTreeMap<Id, Ledger>,
    empty: Ledger,
    serial: u64,
}

impl Evidence {
    pub fn ledger(&self, backend: Id) -> &Ledger {
        self.ledgers.get(&backend).unwrap_or(&self.empty)
    }

    pub fn start(&mut self, round: &Round, now: Instant) -> Ticket {
        self.serial += 1;
        let (backend, queue, serial) = (round.backend.id, round.queue, self.serial);
        let running = Running {
            serial,
            probes: round.probes.clone().into(),
            since: now,
        };
        self.ledgers
            .entry(backend)
            .or_default()
            .running
            .insert(queue, running);
        Ticket {
            backend,
            queue,
            serial,
        }
    }

    pub fn awaits(&self, ticket: Ticket) -> bool {
        let running = self.ledger(ticket.backend).running.get(&ticket.queue);
        running.is_some_and(|running| running.serial == ticket.serial)
    }

    /// Files what the round's next probe saw. A failed connection ends the round.
    pub fn record(&mut self, ticket: Ticket, observed: Observed<Observation>) {
        let Some(ledger) = self.ledgers.get_mut(&ticket.backend) else {
            return;
        };
        let Some(running) = ledger
            .running
            .get_mut(&ticket.queue)
            .filter(|running| running.serial == ticket.serial)
        else {
            return;
        };
        let Some(probe) = running.probes.pop_front() else {
            return;
        };
        running.since = observed.finished;
        if running.probes.is_empty() || observed.seen.ends_the_round() {
            ledger.running.remove(&ticket.queue);
        }
        ledger.add(probe, observed);
    }

    /// Gives up the probes of backends that no question needs, and forgets what is older than `age`.
    pub fn keep(&mut self, needed: &BTreeSet<Id>, age: Duration, now: Instant) {
        self.ledgers.retain(|id, ledger| {
            ledger.direct.retain(|_, record| record.is_recent(age, now));
            ledger.calls.retain(|_, record| record.is_recent(age, now));
            ledger.gets.retain(|_, record| record.is_recent(age, now));
            ledger
                .scrapes
                .retain(|_, record| record.is_recent(age, now));
            if needed.contains(id) {
                ledger.unneeded_since = None;
                return true;
            }
            ledger.running.clear();
            now < *ledger.unneeded_since.get_or_insert(now) + LINGER
        });
    }

    pub fn connections_out(&self) -> usize {
        let all = self.ledgers.values().flat_map(|ledger| &ledger.running);
        all.map(|(queue, running)| {
            if *queue == Queue::Calls {
                running.probes.len()
            } else {
                1
            }
        })
        .sum()
    }

    pub fn is_empty(&self) -> bool {
        self.ledgers.is_empty()
    }
}
