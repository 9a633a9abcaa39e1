//! Applies a bundle in its planned order, each object once its webhooks work.
//!
//! `survey` reads what the plan wants to know of the cluster. `schedule` decides what starts next,
//! and `Applier::run` carries that out with `waits` and `write`.

mod body;
pub mod outcome;
#[cfg(feature = "run")]
pub mod proxy;
pub mod refusal;
mod schedule;
pub mod secret;
pub mod survey;
mod takeover;
pub mod waits;
mod write;

use std::pin::pin;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

pub use self::body::{require_namespace, validate};
use self::outcome::{Fate, Hold, Outcome};
use self::schedule::{Schedule, Task};
use self::survey::Survey;
use self::write::{Attempt, Prepared};
use crate::bundle::{Plan, StepId};
use crate::client::reader::Reader;
use crate::client::writer::{FieldManager, Writer};
use crate::engine::Engine;
use crate::readiness::options::Options;

/// How long writes that are under way may take once the run is over, so that their fate is known.
const LAST_ANSWERS: Duration = Duration::from_millis(300);

pub struct Applier<'a> {
    pub plan: &'a Plan,
    pub survey: &'a Survey,
    /// The standard of readiness. Its targets are not used.
    pub policy: &'a Options,
    pub manager: &'a FieldManager,
    pub engine: Engine,
    pub reader: Reader,
    pub writer: Writer,
}

/// Something that has just changed in the outcome.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// An object has been applied or refused.
    Settled(StepId),
    /// A step is waiting, or what it waits for has changed.
    Held(StepId),
    /// A step that was held is over.
    Released(StepId),
    Warning(&'a str),
}

/// How a task tells of itself while it runs.
#[derive(Clone)]
struct Notes {
    step: StepId,
    sender: mpsc::UnboundedSender<(StepId, Message)>,
}

enum Message {
    Held(Hold),
    Warning(String),
    Waited { is_met: bool },
    Prepared(Box<Prepared>),
    Attempted(Attempt),
}

impl Notes {
    fn send(&self, message: Message) {
        let _ = self.sender.send((self.step, message));
    }

    fn hold(&self, hold: Hold) {
        self.send(Message::Held(hold));
    }

    fn warn(&self, warning: String) {
        self.send(Message::Warning(warning));
    }
}

/// What changes during a run.
struct Run<'a, F> {
    schedule: Schedule<'a>,
    outcome: Outcome,
    prepared: Vec<Option<Box<Prepared>>>,
    /// For each object, how often its write has been put off.
    retries: Vec<u32>,
    observe: F,
}

impl Applier<'_> {
    /// Runs until nothing more can be applied, or until `stop`.
    pub async fn run(
        &self,
        stop: impl Future<Output = ()>,
        observe: impl FnMut(Event, &Outcome),
    ) -> Outcome {
        let count = self.plan.objects.len();
        let mut run = Run {
            schedule: Schedule::new(self.plan),
            outcome: Outcome::new(count),
            prepared: (0..count).map(|_| None).collect(),
            retries: vec![0; count],
            observe,
        };
        let (sender, mut messages) = mpsc::unbounded_channel();
        let (mut tasks, mut stop) = (FuturesUnordered::new(), pin!(stop));
        loop {
            for (step, task) in run.schedule.start() {
                let sender = sender.clone();
                tasks.push(self.task(task, Notes { step, sender }, &mut run));
            }
            if run.schedule.is_over() {
                return run.outcome;
            }
            tokio::select! {
                biased;
                () = &mut stop => break,
                Some((step, message)) = messages.recv() => run.handle(step, message),
                Some(()) = tasks.next() => {}
            }
        }
        let limit = Instant::now() + LAST_ANSWERS;
        while run.outcome.fates.contains(&Fate::Sent)
            && let Ok(Some(())) = timeout_at(limit, tasks.next()).await
        {
            while let Ok((step, message)) = messages.try_recv() {
                run.handle(step, message);
            }
        }
        while let Ok((step, message)) = messages.try_recv() {
            run.handle(step, message);
        }
        run.outcome
    }

    /// Takes one step that writes nothing, for a caller whose writes come in an order of their own.
    #[cfg(feature = "run")]
    pub async fn wait_for(&self, step: StepId, held: impl Fn(Hold), warn: impl Fn(&str)) {
        let (sender, mut messages) = mpsc::unbounded_channel();
        let waiting = async move { self.wait(&Notes { step, sender }).await };
        let telling = async {
            while let Some((_, message)) = messages.recv().await {
                match message {
                    Message::Held(hold) => held(hold),
                    Message::Warning(warning) => warn(&warning),
                    _ => {}
                }
            }
        };
        tokio::join!(waiting, telling);
    }

    fn task<F>(&self, task: Task, notes: Notes, run: &mut Run<F>) -> LocalBoxFuture<'_, ()> {
        let step = notes.step;
        let retries = run.retries.get(step).copied().unwrap_or_default();
        let prepared = run.prepared.get_mut(step).and_then(Option::take);
        if task == Task::Write {
            run.outcome.fates[step] = Fate::Sent;
        }
        let work = async move {
            let message = match (task, prepared) {
                (Task::Wait, _) => Message::Waited {
                    is_met: self.wait(&notes).await,
                },
                (Task::Write, Some(prepared)) => {
                    Message::Attempted(self.write(*prepared, retries, &notes).await)
                }
                _ => Message::Prepared(Box::new(self.prepare(retries, &notes).await)),
            };
            notes.send(message);
        };
        work.boxed_local()
    }
}

impl<F: FnMut(Event, &Outcome)> Run<'_, F> {
    fn handle(&mut self, step: StepId, message: Message) {
        match message {
            Message::Held(hold) => self.hold(step, hold),
            Message::Warning(warning) => {
                (self.observe)(Event::Warning(&warning), &self.outcome);
                self.outcome.warnings.push(warning);
            }
            Message::Waited { is_met } => {
                self.schedule.done(step);
                if self.outcome.holds.remove(&step).is_some() && is_met {
                    (self.observe)(Event::Released(step), &self.outcome);
                }
            }
            Message::Prepared(prepared) => {
                self.prepared[step] = Some(prepared);
                self.schedule.prepared(step);
            }
            Message::Attempted(Attempt::Applied(change)) => {
                self.schedule.done(step);
                self.settle(step, Fate::Applied(change));
            }
            Message::Attempted(Attempt::Refused(why)) => {
                self.outcome.fates[step] = Fate::Pending;
                if self.schedule.refused(step) {
                    self.settle(step, Fate::Refused(why));
                }
            }
            Message::Attempted(Attempt::Later {
                hold,
                is_unanswered,
            }) => {
                self.outcome.fates[step] = match is_unanswered {
                    true => Fate::Unanswered,
                    false => Fate::Pending,
                };
                self.retries[step] = self.retries[step].saturating_add(1);
                self.schedule.again(step);
                self.hold(step, hold);
            }
        }
    }

    fn hold(&mut self, step: StepId, hold: Hold) {
        self.schedule.slow(step);
        // A state that has only just changed says less than the last known cause.
        let known = self.outcome.holds.get(&step);
        if hold.has_cause() || !known.is_some_and(Hold::has_cause) {
            self.outcome.holds.insert(step, hold);
            (self.observe)(Event::Held(step), &self.outcome);
        }
    }

    fn settle(&mut self, step: StepId, fate: Fate) {
        self.outcome.holds.remove(&step);
        self.outcome.settle(step, fate);
        (self.observe)(Event::Settled(step), &self.outcome);
    }
}
