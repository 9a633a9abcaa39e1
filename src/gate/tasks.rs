//! The feeds and probes that are running. Dropping this ends them all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use super::state::State;
use crate::cluster::feed::Feed;
use crate::cluster::reader::Reader;
use crate::evidence::{Probe, Ticket};
use crate::model::observation::Observation;
use crate::model::snapshot::{Query, Update};
use crate::pace::Schedule;
use crate::probe;
use crate::resolve::Refetch;
use crate::schedule::{Backlog, Launch, Pace};

struct RunningFeed {
    serial: u64,
    refetch: Arc<AtomicBool>,
    task: AbortHandle,
}

pub struct Tasks {
    reader: Reader,
    serial: u64,
    feeds: BTreeMap<Query, RunningFeed>,
    feed_tasks: JoinSet<()>,
    sender: mpsc::Sender<(Query, u64, Update)>,
    updates: mpsc::Receiver<(Query, u64, Update)>,
    probes: BTreeMap<Ticket, AbortHandle>,
    backlog: Backlog,
    probe_tasks: JoinSet<(Ticket, Observation, Instant)>,
}

impl Tasks {
    pub fn new(reader: Reader) -> Self {
        let (sender, updates) = mpsc::channel(64);
        let (feed_tasks, probe_tasks) = (JoinSet::new(), JoinSet::new());
        Self {
            reader,
            serial: 0,
            feeds: BTreeMap::new(),
            feed_tasks,
            sender,
            updates,
            probes: BTreeMap::new(),
            backlog: Backlog::new(),
            probe_tasks,
        }
    }

    pub fn is_probing(&self) -> bool {
        !self.probes.is_empty()
    }

    /// Ends what the state no longer needs, and starts what it does.
    pub fn follow(
        &mut self,
        state: &mut State<'_>,
        launches: Vec<Launch>,
        backlog: Backlog,
        now: Instant,
    ) {
        let reads = state.reads();
        for (query, feed) in self
            .feeds
            .extract_if(.., |query, _| !reads.contains_key(query))
        {
            feed.task.abort();
            state.forget(&query);
        }
        while self.feed_tasks.try_join_next().is_some() {}
        for (query, refetch) in reads {
            let feed = self.feeds.entry(query).or_insert_with_key(|query| {
                self.serial += 1;
                let (serial, refetch) = (self.serial, Arc::<AtomicBool>::default());
                let feed = Feed {
                    reader: self.reader.clone(),
                    query: query.clone(),
                    serial,
                    refetch: refetch.clone(),
                    updates: self.sender.clone(),
                };
                RunningFeed {
                    serial,
                    refetch,
                    task: self.feed_tasks.spawn(feed.run()),
                }
            });
            feed.refetch
                .store(refetch == Refetch::Regularly, Ordering::Relaxed);
        }

        self.probes
            .extract_if(.., |ticket, _| !state.evidence.awaits(*ticket))
            .for_each(|(_, task)| task.abort());
        launches
            .into_iter()
            .for_each(|launch| self.launch(state, launch, now));
        self.backlog = backlog;
    }

    fn launch(
        &mut self,
        state: &mut State<'_>,
        Launch {
            backend,
            job,
            pace,
            runs,
        }: Launch,
        now: Instant,
    ) {
        let backend = &state.resolution.backends[backend];
        let ticket = state
            .evidence
            .start(backend.id, job.probe(), pause(pace, runs), now);
        let probing = probe::run(&self.reader, backend, job);
        self.probes.insert(
            ticket,
            self.probe_tasks
                .spawn(async move { (ticket, probing.await, Instant::now()) }),
        );
    }

    /// Gives the connection that a probe has finished with to the next in the backlog. Returns whether there was one.
    fn hand_over(&mut self, state: &mut State<'_>, finished: Ticket) -> bool {
        let Probe::Direct { replica, .. } = finished.probe else {
            return false;
        };
        let backend = state
            .resolution
            .backends
            .iter()
            .position(|backend| backend.id == finished.backend);
        let next =
            backend.and_then(|backend| self.backlog.get_mut(&(backend, replica))?.pop_front());
        next.map(|launch| self.launch(state, launch, Instant::now()))
            .is_some()
    }

    /// Waits for news that calls for a new step, and gives the state all that has arrived by then.
    pub async fn deliver(&mut self, state: &mut State<'_>) {
        let mut routine = true;
        while routine {
            let (mut update, mut observed) = tokio::select! {
                update = self.updates.recv() => (update, None),
                Some(observed) = self.probe_tasks.join_next() => (None, Some(observed)),
            };
            while let Some((query, serial, news)) =
                update.take().or_else(|| self.updates.try_recv().ok())
            {
                if self
                    .feeds
                    .get(&query)
                    .is_some_and(|feed| feed.serial == serial)
                {
                    state.update(query, news, Instant::now());
                    // It was planned for a state that may have ended.
                    self.backlog.clear();
                    routine = false;
                }
            }
            while let Some(joined) = observed.take().or_else(|| self.probe_tasks.try_join_next()) {
                if let Ok((ticket, observation, finished)) = joined {
                    self.probes.remove(&ticket);
                    state.evidence.record(ticket, observation, finished);
                    routine &= self.hand_over(state, ticket);
                }
            }
        }
    }
}

/// Direct probes slow down over a minute or two; requests to the API server over about twenty tries.
fn pause(pace: Pace, runs: u32) -> Duration {
    const REQUEST: Schedule = Schedule::new(1000, 1.08, 5000);
    match pace {
        Pace::Knock => Schedule::new(20, 1.01, 1000).pause(runs),
        Pace::Review(sharing) => {
            Schedule::new(50, 1.03, 1000).pause(runs) * sharing.div_ceil(2).min(30)
        }
        Pace::Eager if runs < 2 => Schedule::new(25, 6.0, 1000).pause(runs),
        Pace::Eager => REQUEST.pause(runs),
        Pace::Request(sharing) => REQUEST.pause(runs) * sharing.min(6),
    }
}
