//! Takes a plan's steps, side by side where they allow it, and recovers where the plan guessed wrong.
//!
//! A server that stalls is sent what it could need. A rejected write is tried again until the install
//! has settled. And an object that a server needs does not hold that server back when it is the
//! server's own webhook that blocks it.

mod outcome;
mod schedule;
mod stall;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::pin::pin;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

pub use self::outcome::{ApplyStatus, Change, Outcome, Rejection};
use self::schedule::Schedule;
pub use self::schedule::{RETRY, SETTLING};
use self::stall::StallClock;
use super::events::{Blocker, Event, Note, Notes};
use super::send::Turn;
use super::waits::{ServerState, removal_command};
use crate::bundle::{KnownWebhook, ObjectId, Origin, Plan, StepId};
use crate::engine::until;
use crate::k8s::admission::refusal::Refusal;

/// How long writes that are under way may take once the run is over, so that their result is known.
const LAST_ANSWERS: Duration = Duration::from_millis(300);
/// A write that is held for longer lets later objects go first, and servers are looked at this often.
const TICK: Duration = Duration::from_secs(1);
/// After this many failed calls, a webhook is no longer taken to be between two pods.
const FAILURES_BEFORE_A_HINT: u32 = 4;

/// All that the executor does to a cluster.
pub trait Actions {
    /// Returns once the API server has had its last word.
    async fn write(
        &self,
        object: ObjectId,
        turn: Turn,
        notes: Notes<'_>,
    ) -> Result<Change, Rejection>;
    /// Reads what the write of an object will need, while those ahead of it are written.
    async fn prepare(&self, _: ObjectId) {}
    /// Returns whether it came about, or else was given up for good reason.
    async fn wait(&self, step: StepId, holds_objects: bool, notes: Notes<'_>) -> bool;
    async fn server_state(&self, workload: ObjectId) -> ServerState;
    /// Whether an object can be sent early for a server that has stalled.
    fn can_send_early(&self, _: ObjectId) -> bool {
        true
    }
}

enum Message {
    Note(StepId, Note),
    Written(ObjectId, Result<Change, Rejection>),
    Waited(StepId, bool),
    Server(ObjectId, ServerState),
}

struct Run<'a> {
    plan: &'a Plan,
    schedule: Schedule<'a>,
    outcome: &'a mut Outcome,
    observe: &'a dyn Fn(Event),
    can_send_early: &'a dyn Fn(ObjectId) -> bool,
    /// The last words for each write that was rejected and may be tried again.
    rejections: HashMap<StepId, String>,
    failed_calls: HashMap<StepId, u32>,
    stall_clocks: BTreeMap<ObjectId, StallClock>,
    /// The servers whose state is being read.
    polled: BTreeSet<ObjectId>,
}

/// Runs until nothing more can be done, or until `stop`.
pub async fn run(
    plan: &Plan,
    actions: &impl Actions,
    outcome: &mut Outcome,
    stop: impl Future<Output = ()>,
    observe: &dyn Fn(Event),
) {
    let mut run = Run {
        plan,
        schedule: Schedule::new(plan),
        outcome,
        observe,
        can_send_early: &|object| actions.can_send_early(object),
        rejections: HashMap::new(),
        failed_calls: HashMap::new(),
        stall_clocks: BTreeMap::new(),
        polled: BTreeSet::new(),
    };
    let (sender, mut messages) = mpsc::unbounded_channel();
    let tell = |message| _ = sender.send(message);
    let take = async |step: StepId, holds_objects: bool| {
        let notes = |note| tell(Message::Note(step, note));
        tell(match plan.written_by(step) {
            Some(id) if plan.needed.contains(&id) => {
                Message::Written(id, actions.write(id, Turn::AtOnce, &notes).await)
            }
            Some(id) => Message::Written(id, actions.write(id, Turn::AfterWebhooks, &notes).await),
            None => Message::Waited(step, actions.wait(step, holds_objects, &notes).await),
        });
    };
    let poll = async |server| tell(Message::Server(server, actions.server_state(server).await));
    let (mut tasks, mut stop, mut tick) =
        (FuturesUnordered::new(), pin!(stop), Instant::now() + TICK);
    loop {
        for step in run.schedule.start(Instant::now()) {
            tasks.push(take(step, run.schedule.holds_anything(step)).boxed_local());
        }
        let upcoming = run.schedule.upcoming().into_iter();
        tasks.extend(upcoming.map(|id| actions.prepare(id).boxed_local()));
        let rejected = run.schedule.final_rejections();
        // What follows a rejected write only on a guess may be the very thing that it lacks.
        if run.schedule.drop_guessed_policies(&rejected) {
            continue;
        }
        run.refuse(rejected);
        if run.schedule.is_over() {
            run.outcome.is_finished = true;
            return;
        }
        tokio::select! {
            biased;
            () = &mut stop => break,
            Some(message) = messages.recv() => run.handle(message),
            Some(()) = tasks.next() => {}
            () = until(run.schedule.next_retry()) => {}
            () = until(Some(tick)) => {
                tick = Instant::now() + TICK;
                tasks.extend(run.on_tick().into_iter().map(|server| poll(server).boxed_local()));
            }
        }
    }
    let last_answers = async {
        while !messages.is_empty() || run.outcome.statuses.contains(&ApplyStatus::Unknown) {
            tokio::select! {
                biased;
                Some(message) = messages.recv() => run.handle(message),
                Some(()) = tasks.next() => {}
            }
        }
    };
    let _ = timeout(LAST_ANSWERS, last_answers).await;
    run.refuse(run.rejections.keys().copied().collect());
}

impl Run<'_> {
    fn handle(&mut self, message: Message) {
        match message {
            Message::Note(step, Note::Held(blocker)) => self.held(step, blocker),
            Message::Note(step, Note::CallFailed(webhook)) => self.call_failed(step, &webhook),
            Message::Note(step, Note::InDoubt(is_in_doubt)) => {
                let status = if is_in_doubt {
                    ApplyStatus::Unknown
                } else {
                    ApplyStatus::Pending
                };
                if let Some(id) = self.plan.written_by(step) {
                    self.outcome.statuses[id.0] = status;
                }
            }
            Message::Note(_, Note::Event(event)) => self.tell(event),
            Message::Written(id, Ok(change)) => self.applied(id, change),
            Message::Written(id, Err(rejection)) => self.rejected(id, rejection),
            Message::Waited(step, is_met) => {
                let was_held = self
                    .outcome
                    .blockers
                    .remove(&step)
                    .is_some_and(|blocker| blocker.has_cause());
                self.schedule.done(step, was_held.then(Instant::now));
                let service = |step| self.plan.awaited_by(step).and_then(KnownWebhook::service);
                let mut held = self.outcome.blockers.keys();
                let is_last =
                    service(step).is_none() || held.all(|other| service(*other) != service(step));
                if was_held && is_met && is_last {
                    self.tell(Event::met(self.plan, step));
                }
            }
            Message::Server(server, state) => self.server_is(server, &state),
        }
    }

    fn tell(&mut self, event: Event) {
        match &event {
            Event::Warning(warning) if self.outcome.warnings.contains(warning) => return,
            Event::Warning(warning) => self.outcome.warnings.push(warning.clone()),
            Event::Hint(hint) if !self.outcome.hints.insert(hint.clone()) => return,
            _ => {}
        }
        (self.observe)(event);
    }

    fn held(&mut self, step: StepId, blocker: Blocker) {
        if blocker.has_cause() {
            self.schedule.waiting(step);
        }
        if blocker.replaces(self.outcome.blockers.get(&step)) {
            self.outcome.blockers.insert(step, blocker.clone());
            let what = self.plan.describe(step);
            self.tell(Event::Held { what, blocker });
        }
    }

    /// Returns the servers to look at.
    fn on_tick(&mut self) -> Vec<ObjectId> {
        for step in self.outcome.blockers.keys() {
            self.schedule.waiting(*step);
        }
        let servers = self.schedule.awaited_servers().into_keys();
        servers
            .filter(|server| self.polled.insert(*server))
            .collect()
    }

    fn server_is(&mut self, server: ObjectId, state: &ServerState) {
        self.polled.remove(&server);
        let mut awaited = self.schedule.awaited_servers();
        let mut waits = awaited.remove(&server).unwrap_or_default();
        let is_silent = (waits
            .iter()
            .filter_map(|step| self.outcome.blockers.get(step)))
        .any(stall::is_silent);
        if waits.is_empty() {
            return;
        }
        let clock = self.stall_clocks.entry(server).or_default();
        let Some((stall, why)) = clock.observe(state, is_silent, Instant::now()) else {
            return;
        };
        // Two servers may each be waiting for what the other holds.
        awaited.retain(|other, _| {
            self.stall_clocks
                .get(other)
                .is_some_and(|clock| clock.has_stalled)
        });
        waits.extend(awaited.into_values().flatten());
        let released = self
            .schedule
            .break_stall(server, &waits, stall, self.can_send_early);
        if !released.is_empty() {
            let sent = released
                .iter()
                .map(|id| self.plan[*id].to_string())
                .collect();
            self.outcome.unseen.extend(
                released
                    .into_iter()
                    .filter(|id| !self.plan[*id].is_configuration()),
            );
            let server = self.plan[server].to_string();
            self.tell(Event::Stalled { server, why, sent });
        }
    }

    /// The webhook of this name, if the bundle brings its server and some server needs the object.
    fn blocks_its_own_server(&self, step: StepId, name: &str) -> Option<&KnownWebhook> {
        self.plan
            .written_by(step)
            .filter(|id| self.plan.needed.contains(id))?;
        let mut webhooks = self
            .plan
            .webhooks
            .iter()
            .filter(|known| !known.server.workloads.is_empty());
        webhooks.find(|known| {
            known
                .webhook
                .as_ref()
                .is_some_and(|webhook| webhook.name == name)
        })
    }

    fn call_failed(&mut self, step: StepId, name: &str) {
        let Some(webhook) = self.blocks_its_own_server(step, name) else {
            return;
        };
        let is_leftover = webhook.origin == Origin::Cluster || webhook.replaces_fail_closed;
        let command = removal_command(webhook).filter(|_| is_leftover);
        let hint = command.map(|command| format!("{webhook} blocks what its own server needs; if an earlier install left it behind: {command}"));
        self.schedule.pass(step);
        let failures = self.failed_calls.entry(step).or_default();
        *failures += 1;
        if let Some(hint) = hint.filter(|_| *failures >= FAILURES_BEFORE_A_HINT) {
            self.tell(Event::Hint(hint));
        }
    }

    fn applied(&mut self, id: ObjectId, change: Change) {
        let step = self.plan.step_of(id);
        self.rejections.remove(&step);
        self.outcome.blockers.remove(&step);
        self.outcome.statuses[id.0] = ApplyStatus::Applied(change);
        self.outcome.unseen.extend(self.plan.unseen.get(&id));
        self.schedule
            .done(step, change.is_change().then(Instant::now));
        let (name, result) = (
            self.plan[id].kubectl_name(),
            self.outcome.statuses[id.0].word(),
        );
        self.tell(Event::Applied { name, result });
        // Pods run before they can be shown to the webhook, which no later denial undoes.
        if change.is_change() && self.plan[id].pods.is_some() {
            for warning in self.plan.guessed_bypasses(|object| object == id) {
                self.tell(Event::Warning(warning));
            }
        }
    }

    fn rejected(&mut self, id: ObjectId, rejection: Rejection) {
        let step = self.plan.step_of(id);
        self.outcome.blockers.remove(&step);
        self.rejections.insert(step, rejection.message);
        match &rejection.refusal {
            Refusal::Invalid | Refusal::Conflict => {
                self.schedule.drop_guessed_policies(&[step]);
                return self.refuse(vec![step]);
            }
            // The server that is being replaced may deny what only the new one accepts.
            Refusal::Denied(name) if self.blocks_its_own_server(step, name).is_some() => {
                self.schedule.pass(step)
            }
            _ => {}
        }
        self.schedule.rejected(step);
    }

    fn refuse(&mut self, steps: Vec<StepId>) {
        for step in steps {
            self.schedule.refused(step);
            let Some((id, why)) = self
                .plan
                .written_by(step)
                .zip(self.rejections.remove(&step))
            else {
                continue;
            };
            // An earlier try may have been stored, whatever became of this one.
            if self.outcome.statuses[id.0] == ApplyStatus::Unknown {
                self.outcome
                    .blockers
                    .insert(step, Blocker::Other(why.clone()));
            } else {
                self.outcome.statuses[id.0] = ApplyStatus::Refused(why.clone());
            }
            let object = self.plan[id].to_string();
            self.tell(Event::Refused { object, why });
        }
    }
}
