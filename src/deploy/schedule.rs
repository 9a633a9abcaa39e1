//! Decides which steps start next. It does no I/O.
//!
//! The plan's edges are binding. Beyond them the file's order is kept as far as it costs no waiting,
//! since it often carries what no edge shows: a LimitRange ahead of the pods that it gives defaults,
//! or one custom resource ahead of another whose webhook looks it up.

use std::collections::{BTreeMap, VecDeque};

use crate::bundle::{Action, Object, Plan, Step, StepId};

/// How many objects are under way at once, besides those that wait.
const WINDOW: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Wait,
    /// Ask whether the object may go, and read what is there now.
    Prepare,
    Write,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Blocked,
    Ready,
    Running,
    Prepared,
    /// `overtook`: an earlier object was still under way when it was sent.
    Writing {
        overtook: bool,
    },
    Over,
}

struct Progress {
    state: State,
    /// Its place in the plan's order, if it has one.
    place: usize,
    unmet: usize,
    /// It waits, or follows what does, so that nothing waits for it in turn.
    is_slow: bool,
    /// It is to be sent only once every earlier object is done or slow.
    in_order: bool,
}

pub struct Schedule<'a> {
    plan: &'a Plan,
    followers: Vec<Vec<StepId>>,
    steps: Vec<Progress>,
    /// The objects that are neither over nor slow, by place.
    queue: BTreeMap<usize, StepId>,
    /// Tasks that start whatever the queue holds.
    due: VecDeque<(StepId, Task)>,
    /// How many steps are not over.
    open: usize,
}

impl<'a> Schedule<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let progress = |step: &Step| Progress {
            state: State::Blocked,
            place: usize::MAX,
            unmet: step.after.len(),
            is_slow: false,
            in_order: false,
        };
        let mut schedule = Self {
            plan,
            followers: plan.followers(),
            steps: plan.steps.iter().map(progress).collect(),
            queue: BTreeMap::new(),
            due: VecDeque::new(),
            open: plan.order.len(),
        };
        for (place, &step) in plan.order.iter().enumerate() {
            schedule.steps[step].place = place;
            if step < plan.objects.len() {
                schedule.queue.insert(place, step);
            }
        }
        for &step in &plan.order {
            if plan.steps[step].after.is_empty() {
                schedule.unblock(step);
            }
        }
        // Nothing is to queue behind an object whose webhook has not even been applied.
        for gate in &plan.gates {
            schedule.slow(gate.step);
        }
        schedule
    }

    pub fn is_over(&self) -> bool {
        self.open == 0
    }

    /// The tasks to start now.
    pub fn start(&mut self) -> Vec<(StepId, Task)> {
        let mut tasks = Vec::new();
        while let Some((step, task)) = self.due.pop_front() {
            if matches!(self.plan.steps[step].action, Action::All(_)) {
                self.done(step);
            } else {
                tasks.push((step, task));
            }
        }
        let mut ahead: Vec<&Object> = Vec::new();
        for &step in self.queue.values().take(WINDOW) {
            let (object, progress) = (&self.plan.objects[step], &mut self.steps[step]);
            let is_alike = |other: &&Object| other.resource == object.resource;
            let may_overtake =
                !progress.in_order && (is_inert(object) || ahead.iter().all(is_alike));
            let overtook = !ahead.is_empty();
            match progress.state {
                State::Ready => {
                    progress.state = State::Running;
                    tasks.push((step, Task::Prepare));
                }
                State::Prepared if may_overtake || !overtook => {
                    progress.state = State::Writing { overtook };
                    tasks.push((step, Task::Write));
                }
                _ => {}
            }
            ahead.push(object);
        }
        tasks
    }

    pub fn prepared(&mut self, step: StepId) {
        self.steps[step].state = State::Prepared;
        self.enqueue(step);
    }

    pub fn done(&mut self, step: StepId) {
        self.close(step);
        for follower in std::mem::take(&mut self.followers[step]) {
            self.steps[follower].unmet -= 1;
            if self.steps[follower].unmet == 0 && self.steps[follower].state == State::Blocked {
                self.unblock(follower);
            }
        }
    }

    /// The write is to be prepared and sent again.
    pub fn again(&mut self, step: StepId) {
        self.steps[step].state = State::Running;
        self.due.push_back((step, Task::Prepare));
    }

    /// Returns whether the refusal stands, and with it that nothing after the object starts. One
    /// that overtook another may be refused for the lack of it, and is sent once more in its turn.
    pub fn refused(&mut self, step: StepId) -> bool {
        if self.steps[step].state == (State::Writing { overtook: true }) {
            self.steps[step].in_order = true;
            self.again(step);
            return false;
        }
        let mut pending = vec![step];
        while let Some(step) = pending.pop() {
            if self.steps[step].state != State::Over {
                self.close(step);
                pending.extend(&self.followers[step]);
            }
        }
        self.abandon_needless_waits();
        true
    }

    /// The step is taking its time, so other objects are not to queue behind it or its followers.
    pub fn slow(&mut self, step: StepId) {
        let mut pending = vec![step];
        while let Some(step) = pending.pop() {
            if !std::mem::replace(&mut self.steps[step].is_slow, true) {
                self.queue.remove(&self.steps[step].place);
                pending.extend(&self.followers[step]);
            }
        }
    }

    /// Ends the waits that only objects which will never start would follow.
    fn abandon_needless_waits(&mut self) {
        for &step in self.plan.order.iter().rev() {
            let followers = &self.followers[step];
            let is_over = |step: &StepId| self.steps[*step].state == State::Over;
            if step >= self.plan.objects.len()
                && !followers.is_empty()
                && followers.iter().all(is_over)
            {
                self.close(step);
            }
        }
    }

    fn unblock(&mut self, step: StepId) {
        if step < self.plan.objects.len() {
            self.steps[step].state = State::Ready;
            self.enqueue(step);
        } else {
            self.steps[step].state = State::Running;
            self.due.push_back((step, Task::Wait));
        }
    }

    fn enqueue(&mut self, step: StepId) {
        self.steps[step].is_slow = false;
        self.queue.insert(self.steps[step].place, step);
    }

    fn close(&mut self, step: StepId) {
        if std::mem::replace(&mut self.steps[step].state, State::Over) != State::Over {
            self.queue.remove(&self.steps[step].place);
            self.open -= 1;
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
        group => matches!(group, "rbac.authorization.k8s.io" | "apiextensions.k8s.io"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::RngExt;
    use proptest::test_runner::{RngAlgorithm, TestRng};
    use serde_json::json;

    use super::*;
    use crate::bundle::tests::property::Model;
    use crate::bundle::tests::{core, deployment, try_plan, webhook, widget};

    /// Prepares all that it is told to, and returns the writes that then start.
    fn writes(schedule: &mut Schedule) -> Vec<StepId> {
        let mut writes = Vec::new();
        for _ in 0..2 {
            for (step, task) in schedule.start() {
                match task {
                    Task::Prepare => schedule.prepared(step),
                    Task::Write => writes.push(step),
                    Task::Wait => {}
                }
            }
        }
        writes
    }

    #[test]
    fn a_workload_keeps_its_place_unless_what_is_ahead_waits() {
        let app = |name| deployment(name, json!({}));
        let plan = try_plan(&[
            core("LimitRange", "l"),
            app("a"),
            core("Secret", "s"),
            app("b"),
        ])
        .unwrap();
        let mut schedule = Schedule::new(&plan);
        assert_eq!(writes(&mut schedule), [0, 2]);
        schedule.done(2);
        assert_eq!(writes(&mut schedule), [0; 0]);
        schedule.slow(0);
        assert_eq!(writes(&mut schedule), [1, 3]);
    }

    #[test]
    fn a_refusal_stands_once_the_object_has_gone_in_its_turn() {
        let plan = try_plan(&[widget("parent"), widget("child")]).unwrap();
        let mut schedule = Schedule::new(&plan);
        assert_eq!(writes(&mut schedule), [0, 1]);
        assert!(!schedule.refused(1));
        assert_eq!(writes(&mut schedule), [0; 0]);
        schedule.done(0);
        assert_eq!(writes(&mut schedule), [1]);
        assert!(schedule.refused(1) && schedule.is_over());
    }

    #[test]
    fn nothing_waits_for_a_webhook_whose_server_was_refused() {
        let objects = [
            vec![core("Secret", "a")],
            webhook("a", "example.com", "*", json!({})),
            vec![widget("w")],
        ];
        let plan = try_plan(&objects.concat()).unwrap();
        let mut schedule = Schedule::new(&plan);
        assert_eq!(writes(&mut schedule), [0, 2]);
        assert!(schedule.refused(0));
        schedule.done(2);
        assert_eq!(writes(&mut schedule), [1]);
        schedule.done(1);
        assert!(schedule.is_over());
    }

    #[test]
    fn however_tasks_end_no_step_starts_early_and_the_run_ends() {
        let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        for _ in 0..200 {
            let Ok(plan) = try_plan(&Model::random(&mut random).objects) else {
                continue;
            };
            let mut schedule = Schedule::new(&plan);
            let (mut running, mut done, mut refusals) = (Vec::new(), Vec::new(), 0);
            loop {
                for (step, task) in schedule.start() {
                    let is_group = |step: StepId| matches!(plan.steps[step].action, Action::All(_));
                    let mut after = plan.steps[step].after.iter();
                    assert!(after.all(|edge| done.contains(&edge.from) || is_group(edge.from)));
                    running.push((step, task));
                }
                if schedule.is_over() {
                    break;
                }
                assert!(!running.is_empty(), "it is stuck");
                let index = random.random_range(0..running.len());
                if random.random_bool(0.2) && running[index].1 != Task::Write {
                    schedule.slow(running[index].0);
                    continue;
                }
                match (running.swap_remove(index), random.random_range(0..20)) {
                    ((step, Task::Prepare), _) => schedule.prepared(step),
                    ((step, Task::Write), 0) => refusals += usize::from(schedule.refused(step)),
                    ((step, Task::Write), 1) => schedule.again(step),
                    ((step, _), _) => {
                        done.push(step);
                        schedule.done(step);
                    }
                }
            }
            assert!(refusals > 0 || (0..plan.objects.len()).all(|step| done.contains(&step)));
        }
    }
}
