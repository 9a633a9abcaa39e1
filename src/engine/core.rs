//! The engine's whole state, with no I/O and no clock: inputs go in, and effects come out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;

use super::ask::{Answer, AskId, Mode, OpenAsk};
use super::watches::{FeedChange, Watches};
use crate::k8s::Id;
use crate::k8s::observation::{Observation, Observed};
use crate::k8s::snapshot::{Query, Update};
use crate::k8s::write::Written;
use crate::readiness::evidence::{Evidence, Round, Ticket};
use crate::readiness::options::{Location, Options};
use crate::readiness::resolve::{Question, Refetch};
use crate::readiness::schedule;
use crate::readiness::timing::{FORGET, LINGER, ROUNDS_KEPT};

pub enum Input {
    Ask {
        id: AskId,
        options: Arc<Options>,
        mode: Mode,
        deadline: Option<Instant>,
    },
    /// Ends a question with its last known causes.
    Stop(AskId),
    /// Ends it with no answer.
    Cancel(AskId),
    Wrote(Written),
    /// From the feed with this serial.
    Update(Query, u64, Update),
    Observed(Ticket, Observed<Observation>),
}

pub enum Effect {
    Feed(FeedChange),
    Probe(Ticket, Round),
    Answer(AskId, Answer),
}

pub struct Step {
    pub effects: Vec<Effect>,
    /// When to step again if no input comes.
    pub wake: Option<Instant>,
}

pub struct Core {
    location: Arc<Location>,
    watches: Watches,
    evidence: Evidence,
    asks: BTreeMap<AskId, OpenAsk>,
    /// What has changed since the last step.
    updated: BTreeSet<Query>,
    observed: BTreeSet<Id>,
}

impl Core {
    pub fn new(location: Location) -> Self {
        Self {
            location: location.into(),
            watches: Watches::default(),
            evidence: Evidence::default(),
            asks: BTreeMap::new(),
            updated: BTreeSet::new(),
            observed: BTreeSet::new(),
        }
    }

    /// Only notes the input, so that a burst of them costs one `step`.
    pub fn handle(&mut self, input: Input, now: Instant) {
        match input {
            Input::Ask {
                id,
                options,
                mode,
                deadline,
            } => {
                let question = Question::new(options, self.location.clone(), mode != Mode::Wait);
                self.asks
                    .insert(id, OpenAsk::new(question, mode, deadline, now));
            }
            Input::Stop(id) => {
                if let Some(ask) = self.asks.get_mut(&id) {
                    ask.stop(now);
                }
            }
            Input::Cancel(id) => _ = self.asks.remove(&id),
            Input::Wrote(written) => self.updated.extend(self.watches.wrote(&written, now)),
            Input::Update(query, serial, update) => {
                if self.watches.update(&query, serial, update, now) {
                    self.updated.insert(query);
                }
            }
            Input::Observed(ticket, observed) => {
                self.evidence.record(ticket, observed);
                self.observed.insert(ticket.backend);
            }
        }
    }

    /// Whether a round's observations still count. One that does not can be ended.
    pub fn awaits(&self, ticket: Ticket) -> bool {
        self.evidence.awaits(ticket)
    }

    pub fn step(&mut self, now: Instant, wall_clock: Timestamp) -> Step {
        let mut effects = self.look(now, wall_clock);

        let mut needed = BTreeMap::new();
        for (query, refetch) in self.asks.values().flat_map(OpenAsk::queries) {
            let known = needed.entry(query).or_insert(*refetch);
            if *refetch == Refetch::Regularly {
                *known = *refetch;
            }
        }
        let interval = self.asks.values().filter_map(OpenAsk::interval).min();
        let for_watches = self.watches.follow(&needed, interval, now, |change| {
            effects.push(Effect::Feed(change))
        });

        self.evidence.keep(
            &self.asks.values().flat_map(OpenAsk::backends).collect(),
            interval.map_or(FORGET, |interval| FORGET.max(interval * ROUNDS_KEPT)),
            now,
        );
        let due = self.asks.values().flat_map(|ask| &ask.due);
        for round in schedule::rounds(due.clone().filter(|due| due.at <= now), &self.evidence) {
            effects.push(Effect::Probe(self.evidence.start(&round, now), round));
        }

        let for_probes = due.map(|due| due.at).filter(|at| *at > now);
        let for_asks = self.asks.values().map(|ask| ask.next_look);
        let for_evidence = (!self.evidence.is_empty()).then(|| now + LINGER);
        Step {
            effects,
            wake: for_probes
                .chain(for_asks)
                .chain(for_watches)
                .chain(for_evidence)
                .min(),
        }
    }

    /// Judges the questions that something has happened to, and no others.
    fn look(&mut self, now: Instant, wall_clock: Timestamp) -> Vec<Effect> {
        let (updated, observed) = (
            std::mem::take(&mut self.updated),
            std::mem::take(&mut self.observed),
        );
        let mut effects = Vec::new();
        self.asks.retain(|id, ask| {
            updated.iter().for_each(|query| ask.on_update(query, now));
            ask.on_observed(&observed, now);
            if now < ask.next_look {
                return true;
            }
            let answer = ask.look(&self.watches.snapshot, &self.evidence, now, wall_clock);
            let is_open = matches!(answer, Answer::Interim(_));
            effects.push(Effect::Answer(*id, answer));
            is_open
        });
        effects
    }
}
