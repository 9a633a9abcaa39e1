//! The only loop: it gives the core its inputs and the time, and carries out its effects.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use jiff::Timestamp;
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use super::ask::{Answer, AskId, Mode};
use super::core::{Core, Effect, Input};
use super::watches::FeedChange;
use crate::client::feed;
use crate::client::reader::Reader;
use crate::engine::probe;
use crate::k8s::Sink;
use crate::k8s::observation::{Observation, Observed};
use crate::k8s::snapshot::{Query, Update};
use crate::k8s::write::Written;
use crate::readiness::evidence::{Round, Ticket};
use crate::readiness::options::{Location, Options};

/// Steps earn three times their cost in rest, which is taken once this much is owed. A flood of
/// events then gets a quarter of the thread, and each step takes in many of them.
const DEFERRED_REST: Duration = Duration::from_millis(50);
const LONGEST_REST: Duration = Duration::from_millis(100);

pub enum Command {
    Ask {
        id: AskId,
        options: Arc<Options>,
        mode: Mode,
        deadline: Option<std::time::Instant>,
        answers: watch::Sender<Answer>,
    },
    Stop(AskId),
    Cancel(AskId),
    Wrote(Written),
}

/// The outside world. Each future runs until it is done or dropped.
pub trait Io: Send + 'static {
    fn watch(&self, query: Query, updates: Sink<Update>) -> BoxFuture<'static, ()>;
    fn probe(
        &self,
        round: Round,
        observations: Sink<Observed<Observation>>,
    ) -> BoxFuture<'static, ()>;
}

impl Io for Reader {
    fn watch(&self, query: Query, updates: Sink<Update>) -> BoxFuture<'static, ()> {
        Box::pin(feed::run(self.clone(), query, updates))
    }

    fn probe(
        &self,
        round: Round,
        observations: Sink<Observed<Observation>>,
    ) -> BoxFuture<'static, ()> {
        Box::pin(probe::run(self.clone(), round, observations))
    }
}

struct Driver<I> {
    io: I,
    core: Core,
    news: mpsc::UnboundedSender<Input>,
    answers: BTreeMap<AskId, watch::Sender<Answer>>,
    /// Dropping this ends every feed and probe.
    tasks: JoinSet<()>,
    feeds: BTreeMap<Query, AbortHandle>,
    rounds: BTreeMap<Ticket, AbortHandle>,
}

/// Ends when every sender of commands is gone.
pub async fn run(io: impl Io, location: Location, mut commands: mpsc::UnboundedReceiver<Command>) {
    let (sender, mut news) = mpsc::unbounded_channel();
    let mut driver = Driver {
        io,
        core: Core::new(location),
        news: sender,
        answers: BTreeMap::new(),
        tasks: JoinSet::new(),
        feeds: BTreeMap::new(),
        rounds: BTreeMap::new(),
    };
    let (mut wake, mut rested_at) = (None, Instant::now());
    loop {
        tokio::select! {
            biased;
            command = commands.recv() => match command {
                Some(command) => driver.command(command),
                None => return,
            },
            Some(input) = news.recv() => driver.core.handle(input, now()),
            () = until(wake) => {}
        }
        while let Ok(command) = commands.try_recv() {
            driver.command(command);
        }
        for _ in 0..news.len() {
            if let Ok(input) = news.try_recv() {
                driver.core.handle(input, now());
            }
        }
        let began = Instant::now();
        wake = driver.step();
        let owed = rested_at.saturating_duration_since(began) + began.elapsed() * 3;
        let owed = owed.min(DEFERRED_REST + LONGEST_REST);
        rested_at = Instant::now() + owed;
        match owed.checked_sub(DEFERRED_REST) {
            Some(rest) => tokio::time::sleep(rest).await,
            None => tokio::task::consume_budget().await,
        }
    }
}

fn now() -> std::time::Instant {
    Instant::now().into_std()
}

/// Resolves at that time, or never if there is none.
pub async fn until(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

impl<I: Io> Driver<I> {
    fn command(&mut self, command: Command) {
        let input = match command {
            Command::Ask {
                id,
                options,
                mode,
                deadline,
                answers,
            } => {
                self.answers.insert(id, answers);
                Input::Ask {
                    id,
                    options,
                    mode,
                    deadline,
                }
            }
            Command::Stop(id) => Input::Stop(id),
            Command::Cancel(id) => {
                self.answers.remove(&id);
                Input::Cancel(id)
            }
            Command::Wrote(written) => Input::Wrote(written),
        };
        self.core.handle(input, now());
    }

    fn step(&mut self) -> Option<Instant> {
        let step = self.core.step(now(), Timestamp::now());
        step.effects
            .into_iter()
            .for_each(|effect| self.carry_out(effect));
        for (_, task) in self
            .rounds
            .extract_if(.., |ticket, _| !self.core.awaits(*ticket))
        {
            task.abort();
        }
        while self.tasks.try_join_next().is_some() {}
        step.wake.map(Instant::from_std)
    }

    fn carry_out(&mut self, effect: Effect) {
        let news = self.news.clone();
        match effect {
            Effect::Feed(FeedChange::Start(query, serial)) => {
                let watched = query.clone();
                let updates = Box::new(move |update| {
                    _ = news.send(Input::Update(watched.clone(), serial, update))
                });
                let task = self.tasks.spawn(self.io.watch(query.clone(), updates));
                self.feeds.insert(query, task).inspect(AbortHandle::abort);
            }
            Effect::Feed(FeedChange::Stop(query)) => {
                _ = self.feeds.remove(&query).inspect(AbortHandle::abort)
            }
            Effect::Probe(ticket, round) => {
                let observations =
                    Box::new(move |observed| _ = news.send(Input::Observed(ticket, observed)));
                self.rounds
                    .insert(ticket, self.tasks.spawn(self.io.probe(round, observations)));
            }
            Effect::Answer(id, answer) => {
                let is_final = matches!(answer, Answer::Final(_));
                if let Some(answers) = self.answers.get(&id) {
                    answers.send_replace(answer);
                }
                if is_final {
                    self.answers.remove(&id);
                }
            }
        }
    }
}
