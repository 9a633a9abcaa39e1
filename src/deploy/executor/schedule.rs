//! Decides which steps start next. It does no I/O, and is told the time.
//!
//! Beyond the plan's edges, the files' order is kept as far as it costs no waiting, since it often
//! carries what no edge shows: a LimitRange ahead of the pods that it gives defaults, or one custom
//! resource ahead of another whose webhook looks it up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::bundle::install::stalls::{self, Stall, gives_way};
use crate::bundle::objects::RBAC;
use crate::bundle::{
    Action, Basis, Condition, Edge, Object, ObjectId, Origin, Plan, Reason, StepId,
};

/// How many objects are under way at once, besides those that wait.
const WINDOW: usize = 16;
/// For how long after the last change a rejection may come from a cache that lags.
pub const SETTLING: Duration = Duration::from_secs(8);
/// Between the tries of a rejected write.
pub const RETRY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Blocked,
    Ready,
    Running {
        since: Instant,
    },
    /// Its last write, which began at this time, was rejected, and a later one may not be.
    Rejected {
        tried: Instant,
    },
    Over,
}

struct Progress {
    state: State,
    /// Its place in the plan's order.
    place: usize,
    /// How many of its edges are not met: of those that never give way, and of the others.
    unmet: [usize; 2],
    /// Whether it has been let past the edges that give way.
    is_released: bool,
    /// This step or one that it follows is waiting, so later objects may overtake it.
    is_waiting: bool,
    /// Whether its followers no longer wait for it.
    has_passed: bool,
    /// Whether `upcoming` has returned it.
    is_announced: bool,
}

pub struct Schedule<'a> {
    plan: &'a Plan,
    followers: Vec<Vec<(StepId, Edge)>>,
    steps: Vec<Progress>,
    /// The objects that are neither over nor waiting, by place.
    queue: BTreeMap<usize, StepId>,
    /// The waits and groups that can start.
    due: Vec<StepId>,
    running: BTreeSet<StepId>,
    rejected: BTreeSet<StepId>,
    open_objects: usize,
    has_refusal: bool,
    last_change: Option<Instant>,
}

impl<'a> Schedule<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let progress = |step: StepId| {
            let yielding = plan[step]
                .after
                .iter()
                .filter(|edge| gives_way(edge))
                .count();
            Progress {
                state: State::Over,
                place: usize::MAX,
                unmet: [plan[step].after.len() - yielding, yielding],
                is_released: false,
                is_waiting: false,
                has_passed: false,
                is_announced: false,
            }
        };
        let mut schedule = Self {
            plan,
            followers: plan.graph.followers(),
            steps: plan.graph.ids().map(progress).collect(),
            queue: BTreeMap::new(),
            due: Vec::new(),
            running: BTreeSet::new(),
            rejected: BTreeSet::new(),
            open_objects: plan.bundle.objects.len(),
            has_refusal: false,
            last_change: None,
        };
        for (place, &step) in plan.order.iter().enumerate() {
            (schedule.steps[step.0].place, schedule.steps[step.0].state) = (place, State::Blocked);
            schedule
                .queue
                .extend(plan.written_by(step).map(|_| (place, step)));
            schedule.unblock_if_free(step);
        }
        // Nothing is to queue behind an object whose webhook has not even been applied.
        for &step in &plan.order {
            let is_foreign = plan
                .awaited_by(step)
                .is_some_and(|webhook| webhook.origin == Origin::Foreign);
            match plan[step].action {
                Action::Wait(Condition::Established(_)) => {}
                Action::Wait(_) if !is_foreign => schedule.waiting(step),
                _ => {}
            }
        }
        schedule
    }

    /// Once an object has been refused, the waits at the end would change nothing.
    pub fn is_over(&self) -> bool {
        self.open_objects == 0
            && (self.has_refusal || self.running.is_empty() && self.due.is_empty())
    }

    /// The writes and waits to start now.
    pub fn start(&mut self, now: Instant) -> Vec<StepId> {
        let retries = self
            .rejected
            .iter()
            .filter(|step| self.retry_at(**step).is_some_and(|at| at <= now));
        for step in retries.copied().collect::<Vec<_>>() {
            self.rejected.remove(&step);
            self.make_ready(step);
        }
        let mut started = Vec::new();
        while let Some(step) = self.due.pop() {
            match self.plan[step].action {
                _ if self.steps[step.0].state != State::Ready => {}
                Action::Group(_) => self.done(step, None),
                _ => started.push(step),
            }
        }
        let mut ahead: Vec<&Object> = Vec::new();
        for &step in self.queue.values().take(WINDOW) {
            let Some(object) = self.plan.written_by(step).map(|id| &self.plan[id]) else {
                continue;
            };
            let may_overtake =
                is_inert(object) || ahead.iter().all(|other| other.resource == object.resource);
            started
                .extend((self.steps[step.0].state == State::Ready && may_overtake).then_some(step));
            ahead.push(object);
        }
        for &step in &started {
            self.steps[step.0].state = State::Running { since: now };
            self.running.insert(step);
        }
        started
    }

    /// The objects that `start` has left only for the files' order. Each is returned once.
    pub fn upcoming(&mut self) -> Vec<ObjectId> {
        let next = self.queue.values().take(WINDOW).filter(|step| {
            let progress = &mut self.steps[step.0];
            progress.state == State::Ready && !std::mem::replace(&mut progress.is_announced, true)
        });
        next.filter_map(|step| self.plan.written_by(*step))
            .collect()
    }

    /// When `start` may next have something to do, though nothing has happened.
    pub fn next_retry(&self) -> Option<Instant> {
        self.rejected
            .iter()
            .filter_map(|step| self.retry_at(*step))
            .min()
    }

    /// A rejected write is tried again until one try has begun after the install settled.
    fn retry_at(&self, step: StepId) -> Option<Instant> {
        match self.steps[step.0].state {
            State::Rejected { tried } if tried < self.last_change? + SETTLING => {
                Some(tried + RETRY)
            }
            _ => None,
        }
    }

    /// The rejected writes that nothing is left to change the answer to.
    pub fn final_rejections(&self) -> Vec<StepId> {
        let is_settled = self.running.is_empty() && self.next_retry().is_none();
        self.rejected
            .iter()
            .copied()
            .filter(|_| is_settled)
            .collect()
    }

    /// `changed`: when the step changed something in the cluster, or saw something change.
    pub fn done(&mut self, step: StepId, changed: Option<Instant>) {
        self.last_change = self.last_change.max(changed);
        self.close(step);
        self.pass(step);
    }

    /// Lets a step's followers go on, whether or not it is done.
    pub fn pass(&mut self, step: StepId) {
        if std::mem::replace(&mut self.steps[step.0].has_passed, true) {
            return;
        }
        for index in 0..self.followers[step.0].len() {
            let (follower, edge) = self.followers[step.0][index];
            self.steps[follower.0].unmet[usize::from(gives_way(&edge))] -= 1;
            self.unblock_if_free(follower);
        }
    }

    /// The write was rejected for a reason that the rest of the install may remove.
    pub fn rejected(&mut self, step: StepId) {
        if let State::Running { since } = self.steps[step.0].state {
            self.steps[step.0].state = State::Rejected { tried: since };
            self.running.remove(&step);
            self.rejected.insert(step);
            self.waiting(step);
        }
    }

    /// Frees whatever follows these writes only on a guess that they are policies, and returns whether anything did.
    pub fn drop_guessed_policies(&mut self, writes: &[StepId]) -> bool {
        let is_guess = |(_, edge): &mut (StepId, Edge)| {
            edge.reason == Reason::Policy && edge.basis == Basis::Guessed
        };
        let mut sources = self.blocked_by(writes.iter().copied());
        sources.extend(writes.iter().filter(|step| !self.steps[step.0].has_passed));
        let mut freed = Vec::new();
        for source in sources {
            freed.extend(self.followers[source.0].extract_if(.., is_guess));
        }
        for (follower, edge) in &freed {
            self.steps[follower.0].unmet[usize::from(gives_way(edge))] -= 1;
            self.unblock_if_free(*follower);
        }
        !freed.is_empty()
    }

    /// The write is given up, and with it every step that still waits for it.
    pub fn refused(&mut self, step: StepId) {
        self.has_refusal = true;
        self.close(step);
        for follower in self.blocked_by([step]) {
            self.close(follower);
        }
    }

    /// The step is taking its time, so other objects are not to queue behind it or its followers.
    pub fn waiting(&mut self, step: StepId) {
        let mut pending = vec![step];
        while let Some(next) = pending.pop() {
            let progress = &mut self.steps[next.0];
            if (next == step || progress.state == State::Blocked)
                && !std::mem::replace(&mut progress.is_waiting, true)
            {
                self.queue.remove(&progress.place);
                pending.extend(self.followers[next.0].iter().map(|(follower, _)| *follower));
            }
        }
    }

    pub fn holds_anything(&self, step: StepId) -> bool {
        let mut followers = self.followers[step.0].iter();
        followers.any(|(follower, _)| self.steps[follower.0].state == State::Blocked)
    }

    /// The servers that running waits are for, where those hold something, each with its waits.
    pub fn awaited_servers(&self) -> BTreeMap<ObjectId, Vec<StepId>> {
        let mut servers: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &step in self
            .running
            .iter()
            .filter(|step| self.holds_anything(**step))
        {
            for server in stalls::servers(self.plan, step) {
                servers.entry(server).or_default().push(step);
            }
        }
        servers
    }

    /// Releases the nearest of the objects that wait for a stalled server and that it could need, and returns them.
    pub fn break_stall(
        &mut self,
        server: ObjectId,
        waits: &[StepId],
        stall: Stall,
        can_send_early: &dyn Fn(ObjectId) -> bool,
    ) -> Vec<ObjectId> {
        let held = self.blocked_by(waits.iter().copied()).into_iter();
        let held = held.filter(|step| !self.steps[step.0].is_released);
        let mut by_distance: BTreeMap<_, Vec<StepId>> = BTreeMap::new();
        for (step, object) in held.filter_map(|step| Some((step, self.plan.written_by(step)?))) {
            if can_send_early(object)
                && let Some(distance) = stalls::distance(self.plan, server, stall, object)
            {
                by_distance.entry(distance).or_default().push(step);
            }
        }
        // An object needs its namespace and its CRD, which may be held too.
        let mut pending = by_distance.into_values().next().unwrap_or_default();
        let mut released = BTreeSet::new();
        while let Some(step) = pending.pop() {
            let object = self.plan.written_by(step);
            let is_workload = object.is_some_and(|id| self.plan[id].pods.is_some());
            let progress = &mut self.steps[step.0];
            if progress.state == State::Blocked
                && !is_workload
                && !std::mem::replace(&mut progress.is_released, true)
            {
                released.extend(object.filter(|id| can_send_early(*id)));
                let needs = self.plan[step]
                    .after
                    .iter()
                    .filter(|edge| !edge.reason.is_hold());
                pending.extend(needs.map(|edge| edge.from));
                self.unblock_if_free(step);
            }
        }
        released.into_iter().collect()
    }

    /// The steps that cannot start before one of `roots` is done.
    fn blocked_by(&self, roots: impl IntoIterator<Item = StepId>) -> BTreeSet<StepId> {
        let (mut found, mut pending) = (BTreeSet::new(), Vec::from_iter(roots));
        while let Some(step) = pending.pop() {
            for (follower, edge) in self.followers[step.0]
                .iter()
                .filter(|_| !self.steps[step.0].has_passed)
            {
                let progress = &self.steps[follower.0];
                let is_held =
                    progress.state == State::Blocked && !(progress.is_released && gives_way(edge));
                pending.extend((is_held && found.insert(*follower)).then_some(*follower));
            }
        }
        found
    }

    fn unblock_if_free(&mut self, step: StepId) {
        let progress = &self.steps[step.0];
        if progress.state == State::Blocked
            && progress.unmet[0] == 0
            && (progress.unmet[1] == 0 || progress.is_released)
        {
            self.make_ready(step);
        }
    }

    fn make_ready(&mut self, step: StepId) {
        let progress = &mut self.steps[step.0];
        progress.state = State::Ready;
        if self.plan.written_by(step).is_some() {
            progress.is_waiting = false;
            self.queue.insert(progress.place, step);
        } else {
            self.due.push(step);
        }
    }

    fn close(&mut self, step: StepId) {
        if std::mem::replace(&mut self.steps[step.0].state, State::Over) != State::Over {
            self.queue.remove(&self.steps[step.0].place);
            self.running.remove(&step);
            self.rejected.remove(&step);
            self.open_objects -= usize::from(self.plan.written_by(step).is_some());
        }
    }
}

/// Whether storing it sets nothing in motion that an earlier object could have changed.
fn is_inert(object: &Object) -> bool {
    let kind = object.manifest.kind.as_str();
    match object.manifest.group.as_str() {
        "" => matches!(
            kind,
            "ConfigMap" | "Secret" | "ServiceAccount" | "Service" | "Namespace"
        ),
        group => matches!(group, RBAC | "apiextensions.k8s.io"),
    }
}
