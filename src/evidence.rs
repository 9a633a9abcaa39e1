//! What the probes have seen, kept only for as long as the state that it was seen in lasts.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use crate::model::Id;
use crate::model::observation::{Direct, Observation};
use crate::model::webhook::{Destination, Kind};
use crate::resolve::{Backend, Resolution, Routing};

/// After a configuration appears or changes what it matches: the API servers' caches lag, and its siblings may follow.
const SETTLE: Duration = Duration::from_secs(1);
/// After a Service's ready endpoints change. kube-proxy waits up to a second between writes, and a write takes time.
const REROUTE: Duration = Duration::from_millis(1500);
/// How many rounds of one request through the API server are remembered.
const ROUNDS: usize = 32;

/// One thing that is asked again and again about a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Probe {
    Direct {
        replica: usize,
        review: Id,
    },
    /// `counted` reads the API server's counters before and after.
    Call {
        subject: Id,
        counted: bool,
    },
    /// A GET through the Service proxy, over HTTPS.
    Route,
    /// The same over plain HTTP, which needs only small packets.
    PlainRoute,
    /// A GET that the API server answers by itself, to tell a hanging webhook from a hanging API server.
    Pulse,
}

/// Identifies one run of a probe. Its observation counts only while the run is still on record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub backend: Id,
    pub probe: Probe,
    serial: u64,
}

#[derive(Debug)]
pub struct Seen {
    pub observation: Observation,
    pub started: Instant,
    pub finished: Instant,
}

#[derive(Debug, Default)]
pub struct Record {
    /// Oldest first.
    pub seen: VecDeque<Seen>,
    pub runs: u32,
    /// How long after the last run a retry is due.
    pub pause: Duration,
    running: Option<(u64, Instant)>,
}

impl Record {
    pub fn last(&self) -> Option<&Seen> {
        self.seen.back()
    }

    pub fn running_since(&self) -> Option<Instant> {
        self.running.map(|(_, since)| since)
    }
}

/// The records of one backend in one state.
pub type Ledger = BTreeMap<Probe, Record>;

#[derive(Debug, Default)]
pub struct Evidence {
    ledgers: BTreeMap<Id, Ledger>,
    shapes: BTreeMap<(Kind, String), Id>,
    /// Until when the configurations are too new to trust.
    settles_at: Option<Instant>,
    /// For each Service port, where it leads, and until when its ClusterIP may still lead elsewhere.
    routes: BTreeMap<Id, (Id, Option<Instant>)>,
    serial: u64,
}

impl Evidence {
    pub fn ledger(&self, backend: Id) -> &Ledger {
        static EMPTY: Ledger = Ledger::new();
        self.ledgers.get(&backend).unwrap_or(&EMPTY)
    }

    pub fn is_settled(&self, now: Instant) -> bool {
        self.settles_at.is_none_or(|at| now >= at)
    }

    pub fn is_rerouted(&self, destination: &Destination, now: Instant) -> bool {
        self.routes
            .get(&Id::of(destination))
            .and_then(|(_, at)| *at)
            .is_none_or(|at| now >= at)
    }

    /// The moments at which `is_settled` or `is_rerouted` turns true.
    pub fn turning_points(&self) -> impl Iterator<Item = Instant> {
        self.routes
            .values()
            .filter_map(|(_, at)| *at)
            .chain(self.settles_at)
    }

    /// Forgets all that was learned about a state that has ended, even if the same state returns later.
    pub fn follow(&mut self, resolution: &Resolution, now: Instant) {
        self.ledgers
            .retain(|id, _| resolution.backends.iter().any(|backend| backend.id == *id));
        let mut shapes = BTreeMap::new();
        for registration in &resolution.registrations {
            let key = (registration.kind, registration.name.clone());
            if self
                .shapes
                .get(&key)
                .map_or(registration.young, |known| *known != registration.shape)
            {
                self.settles_at = Some(now + SETTLE);
            }
            shapes.insert(key, registration.shape);
        }
        self.shapes = shapes;
        let route = |backend: &Backend| {
            let (key, Routing { id, young }) =
                (Id::of(&backend.destination), backend.serving.routing?);
            let until = match self.routes.get(&key) {
                Some((known, until)) if *known == id => *until,
                known => (young || known.is_some()).then(|| now + REROUTE),
            };
            Some((key, (id, until)))
        };
        self.routes = resolution.backends.iter().filter_map(route).collect();
    }

    pub fn start(&mut self, backend: Id, probe: Probe, pause: Duration, now: Instant) -> Ticket {
        self.serial += 1;
        let record = self
            .ledgers
            .entry(backend)
            .or_default()
            .entry(probe)
            .or_default();
        (record.running, record.pause, record.runs) = (
            Some((self.serial, now)),
            pause,
            record.runs.saturating_add(1),
        );
        Ticket {
            backend,
            probe,
            serial: self.serial,
        }
    }

    pub fn awaits(&self, ticket: Ticket) -> bool {
        self.ledger(ticket.backend)
            .get(&ticket.probe)
            .and_then(|record| record.running)
            .is_some_and(|(serial, _)| serial == ticket.serial)
    }

    pub fn record(&mut self, ticket: Ticket, observation: Observation, finished: Instant) {
        let Some(ledger) = self.ledgers.get_mut(&ticket.backend) else {
            return;
        };
        let Some(record) = ledger.get_mut(&ticket.probe) else {
            return;
        };
        let Some((_, started)) = record
            .running
            .take_if(|(serial, _)| *serial == ticket.serial)
        else {
            return;
        };
        let was_healthy = record.last().and_then(|seen| is_healthy(&seen.observation));
        let turned = was_healthy
            .zip(is_healthy(&observation))
            .is_some_and(|(was, is)| was != is);
        let kept = if matches!(observation, Observation::Direct(_)) {
            1
        } else {
            ROUNDS
        };
        record
            .seen
            .drain(..(record.seen.len() + 1).saturating_sub(kept));
        record.seen.push_back(Seen {
            observation,
            started,
            finished,
        });
        // A replica that starts or stops answering is a change with no event: what the API server met before is past.
        if turned {
            ledger.retain(|probe, _| matches!(probe, Probe::Direct { .. }));
        }
    }
}

fn is_healthy(observation: &Observation) -> Option<bool> {
    let Observation::Direct(direct) = observation else {
        return None;
    };
    Some(matches!(
        direct,
        Direct::Verified {
            answer: None | Some(Ok(_)),
            ..
        }
    ))
}
