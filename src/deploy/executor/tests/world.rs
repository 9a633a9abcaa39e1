//! A model of a cluster, in which servers have needs and objects have parents that no manifest shows.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::bundle::tests::try_plan;
use crate::bundle::{Action, Condition, ObjectId, Plan, StepId};
use crate::deploy::events::{Blocker, Note, Notes};
use crate::deploy::executor::{self, Actions, Change, Outcome, Rejection};
use crate::deploy::send::Turn;
use crate::deploy::waits::ServerState;
use crate::k8s::admission::matching::may_cover_as;
use crate::k8s::admission::refusal::Refusal;
use crate::k8s::request::{Operation, Resource};

const POLL: Duration = Duration::from_millis(250);

pub struct World {
    pub plan: Plan,
    /// A server is ready once all of these are stored, and an object is denied until they are.
    pub hidden_needs: BTreeMap<ObjectId, Vec<ObjectId>>,
    /// What every server reports in place of running unready.
    pub trouble: Option<ServerState>,
    /// What cannot be sent early.
    pub later_hook: Option<ObjectId>,
    pub state: RefCell<State>,
}

#[derive(Default)]
pub struct State {
    /// In the order that they were stored, each with the seconds until then.
    pub stored: Vec<(ObjectId, u64)>,
    with_pods: BTreeSet<ObjectId>,
    /// For each stored object, the webhooks that have seen it.
    pub seen_by: BTreeMap<ObjectId, BTreeSet<usize>>,
    started: Option<Instant>,
}

enum Verdict {
    Admitted(BTreeSet<usize>),
    CallFailed(String),
}

impl World {
    pub fn new(objects: &[Value]) -> Self {
        Self {
            plan: try_plan(objects).unwrap(),
            hidden_needs: BTreeMap::new(),
            trouble: None,
            later_hook: None,
            state: RefCell::default(),
        }
    }

    /// An object by its description, less its namespace.
    pub fn id(&self, name: &str) -> ObjectId {
        let mut objects = self.plan.bundle.each();
        objects
            .find(|(_, object)| format!("{} {}", object.manifest.kind, object.name()) == name)
            .unwrap()
            .0
    }

    pub fn needs(mut self, object: &str, need: &str) -> Self {
        let (object, need) = (self.id(object), self.id(need));
        self.hidden_needs.entry(object).or_default().push(need);
        self
    }

    /// The seconds until an object was stored.
    pub fn stored_at(&self, id: ObjectId) -> Option<u64> {
        let state = self.state.borrow();
        state
            .stored
            .iter()
            .find(|(stored, _)| *stored == id)
            .map(|(_, at)| *at)
    }

    fn has_its_needs(&self, id: ObjectId) -> bool {
        self.hidden_needs
            .get(&id)
            .into_iter()
            .flatten()
            .all(|need| self.stored_at(*need).is_some())
    }

    fn is_ready(&self, workload: ObjectId) -> bool {
        self.state.borrow().with_pods.contains(&workload)
            && self.has_its_needs(workload)
            && self.trouble.is_none()
    }

    fn is_registered(&self, webhook: usize) -> bool {
        self.plan.webhooks[webhook]
            .registration
            .is_some_and(|id| self.stored_at(id).is_some())
    }

    fn works(&self, webhook: usize) -> bool {
        let server = &self.plan.webhooks[webhook].server;
        self.is_registered(webhook)
            && self.stored_at(server.services[0]).is_some()
            && self.is_ready(server.workloads[0])
    }

    /// The webhooks whose rules name a resource.
    pub fn covering(&self, resource: &Resource) -> BTreeSet<usize> {
        let covers = |index: &usize| {
            may_cover_as(
                self.plan.webhooks[*index].coverage().unwrap(),
                resource,
                Operation::Create,
            )
        };
        (0..self.plan.webhooks.len()).filter(covers).collect()
    }

    fn admit(&self, resource: &Resource) -> Verdict {
        let registered = self
            .covering(resource)
            .into_iter()
            .filter(|index| self.is_registered(*index));
        let (working, dead): (BTreeSet<_>, BTreeSet<_>) =
            registered.partition(|index| self.works(*index));
        match dead
            .into_iter()
            .map(|index| &self.plan.webhooks[index])
            .find(|webhook| !webhook.fails_open())
        {
            Some(webhook) => Verdict::CallFailed(webhook.entry().unwrap().into()),
            None => Verdict::Admitted(working),
        }
    }

    fn run_controllers(&self) {
        let pods = Resource::new("", "v1", "pods", "Pod", true);
        for (id, _, _) in self.plan.bundle.workloads() {
            if self.stored_at(id).is_some() && matches!(self.admit(&pods), Verdict::Admitted(_)) {
                self.state.borrow_mut().with_pods.insert(id);
            }
        }
    }

    fn try_write(&self, id: ObjectId) -> Result<(), Refusal> {
        let seen_by = match self.admit(&self.plan[id].resource) {
            Verdict::CallFailed(name) => return Err(Refusal::CallFailed(Some(name))),
            Verdict::Admitted(seen_by) => seen_by,
        };
        if !seen_by.is_empty() && self.plan[id].pods.is_none() && !self.has_its_needs(id) {
            return Err(Refusal::Denied("hook".into()));
        }
        let mut state = self.state.borrow_mut();
        let at = state
            .started
            .map_or(0, |started| started.elapsed().as_secs());
        state.stored.push((id, at));
        state.seen_by.insert(id, seen_by);
        drop(state);
        self.run_controllers();
        Ok(())
    }

    /// Whether applying the files in order, again and again, ends with all stored and every webhook working.
    pub fn converges_by_repeating(&self) -> bool {
        for _ in 0..self.plan.bundle.objects.len() {
            for (id, _) in self
                .plan
                .bundle
                .each()
                .filter(|(id, _)| self.stored_at(*id).is_none())
            {
                let _ = self.try_write(id);
            }
        }
        let works = (0..self.plan.webhooks.len()).all(|index| self.works(index));
        works && self.state.take().stored.len() == self.plan.bundle.objects.len()
    }

    /// Runs the executor for at most four minutes.
    pub async fn install(&self) -> Outcome {
        self.state.replace(State {
            started: Some(Instant::now()),
            ..State::default()
        });
        let mut outcome = Outcome::new(&self.plan);
        executor::run(
            &self.plan,
            self,
            &mut outcome,
            sleep(Duration::from_secs(240)),
            &|_| {},
        )
        .await;
        outcome
    }
}

impl Actions for World {
    async fn write(&self, id: ObjectId, _: Turn, notes: Notes<'_>) -> Result<Change, Rejection> {
        loop {
            sleep(Duration::from_millis(5)).await;
            match self.try_write(id) {
                Ok(()) => return Ok(Change::Created),
                Err(Refusal::CallFailed(name)) => {
                    notes(Note::CallFailed(name.unwrap()));
                    notes(Note::Held(Blocker::Other("failed calling webhook".into())));
                    sleep(POLL).await;
                }
                Err(refusal) => return Err(Rejection::new(refusal, "denied".into())),
            }
        }
    }

    async fn wait(&self, step: StepId, _: bool, notes: Notes<'_>) -> bool {
        let is_met = || match self.plan[step].action {
            Action::Wait(Condition::WebhookReady(webhook)) => self.works(webhook.0),
            Action::Wait(Condition::PodsCreated(workload)) => {
                self.state.borrow().with_pods.contains(&workload)
            }
            Action::Wait(Condition::Serving(service)) => {
                self.is_ready(self.plan.bundle.workloads_behind(service)[0])
            }
            _ => true,
        };
        while !is_met() {
            notes(Note::Held(Blocker::Other("not yet".into())));
            sleep(POLL).await;
        }
        true
    }

    async fn server_state(&self, workload: ObjectId) -> ServerState {
        let is_ready = self.is_ready(workload);
        self.trouble
            .clone()
            .unwrap_or(ServerState::Running { is_ready })
    }

    fn can_send_early(&self, object: ObjectId) -> bool {
        self.later_hook != Some(object)
    }
}
