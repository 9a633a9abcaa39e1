//! One release under way: each of Helm's writes waits for the steps that must come before it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use http::HeaderMap;
use tokio::sync::Mutex;

use super::ahead::{self, Sender, Sent};
use super::kinds;
use super::order::Order;
use super::record::{Method, Record, is_hook};
use crate::bundle::{Object, ObjectId, StepId};
use crate::client::writer::{Call, Reply};
use crate::deploy::events::Event;
use crate::deploy::proxy::Proxy;
use crate::deploy::proxy::request::parameter;
use crate::deploy::send::{Turn, WriteRequest};
use crate::deploy::{planning, waits};
use crate::k8s::request::Operation;
use crate::k8s::text::printable;

pub struct Release {
    pub order: Order,
    pub sender: Sender,
    /// By group, plural, namespace and name.
    by_address: HashMap<[String; 4], ObjectId>,
    /// A step is locked while it is under way. Its holder locks only steps that come before it.
    steps: Vec<Mutex<State>>,
    done: RefCell<Vec<bool>>,
    /// The furthest object that Helm has come to. `None` while its earlier hooks run.
    reached: Cell<Option<ObjectId>>,
}

enum State {
    Open,
    Done,
    /// Sent ahead, and Helm has not asked for it yet.
    Ahead(Box<Sent>),
    Failed(String),
}

impl Release {
    /// The error is a refusal, with its reason and the way out. `headers` are those of Helm's requests.
    pub async fn plan(proxy: &Proxy, record: Record, headers: &HeaderMap) -> Result<Self, String> {
        let Record {
            namespace,
            is_install,
            method,
            mut objects,
            hooks,
            earlier_webhooks,
            ..
        } = record;
        let mut extras = hooks.len();
        objects.extend(hooks);
        for crd in &proxy.releases.borrow().converted {
            if kinds::must_convert(crd, &objects) {
                objects.push(crd.clone());
                extras += 1;
            }
        }
        const WHAT: &str = "the release";
        let notes = |note| proxy.journal.note(WHAT, note);
        let reading =
            planning::read_facts(&proxy.setup.cluster.reader, &objects, &namespace, &notes);
        let mut facts =
            (proxy.clock.within(reading).await).ok_or_else(|| proxy.journal.give_up(WHAT))?;
        proxy.journal.released(WHAT);
        let mut selection = proxy.setup.selection.clone();
        if !proxy.setup.command.is_helm {
            selection.targets.clear();
        }
        // They are not in the cluster yet, and will be before the first object.
        let known = &mut facts.webhooks;
        known.retain(|old| {
            let mut newer = earlier_webhooks.iter();
            !newer.any(|new| (new.kind, &new.configuration) == (old.kind, &old.configuration))
        });
        known.extend(earlier_webhooks.into_iter().map(Arc::new));
        let plan = planning::plan(objects, facts, selection)
            .await
            .map_err(|error| printable(&error.to_string()))?;
        for warning in plan.warnings.iter().chain(&plan.guessed_bypasses(|_| true)) {
            proxy.journal.warn(warning);
        }
        let address = |(step, object): (ObjectId, &Object)| {
            let (group, plural) = (&*object.resource.group, &*object.resource.plural);
            let key = [group, plural, object.scope(), object.name()].map(String::from);
            (key, step)
        };
        let release = Self {
            sender: Sender::new(method, headers, proxy.setup.command.forces_conflicts),
            by_address: plan.bundle.each().map(address).collect(),
            steps: plan.graph.ids().map(|_| Mutex::new(State::Open)).collect(),
            done: RefCell::new(vec![false; plan.graph.size()]),
            reached: Cell::new(None),
            order: Order::new(plan, extras),
        };
        release.check(proxy, is_install).await?;
        Ok(release)
    }

    /// Refuses an order that Helm would not survive.
    async fn check(&self, proxy: &Proxy, is_install: bool) -> Result<(), String> {
        let plan = &self.order.plan;
        let mut is_update = (!is_install).then_some(true);
        for (step, before) in self.order.forecast() {
            let object = &plan[step];
            for (edge, hook) in before.unawaited.into_iter().filter(|_| is_install) {
                let (Some(gate), hook) = (plan.awaited_by(edge.from), &plan[hook]) else {
                    continue;
                };
                let why = format!("{gate} cannot work until the hook {hook} has run");
                if self.order.blocks(edge, step) {
                    return Err(format!(
                        "{why}, and Helm runs that only once the webhook has admitted {object}; \
                         install without that object first, then upgrade with it"
                    ));
                }
                let words = format!("{why}, so the release's own objects go in without it");
                proxy.journal.warn(&words);
            }
            if self.sender.method == Method::ServerSide {
                continue;
            }
            for need in before
                .steps
                .iter()
                .filter_map(|step| Some(&plan[plan.written_by(*step)?]))
            {
                if is_update.is_none() {
                    is_update = Some(self.adopts_any(proxy).await?);
                }
                if is_update == Some(true) && self.sender.read(proxy, need).await?.is_none() {
                    return Err(format!(
                        "{need} must be created before {object} for a webhook's sake. Without \
                         server-side apply, Helm fails at an object created ahead of it in an \
                         upgrade, or in an install that adopts an object; use Helm 4 with \
                         --server-side=true, or leave {object} out first and then upgrade with it"
                    ));
                }
            }
        }
        Ok(())
    }

    /// An install that finds one of its objects there already, or a CRD that `run` is about to apply,
    /// proceeds as an upgrade does.
    async fn adopts_any(&self, proxy: &Proxy) -> Result<bool, String> {
        for (step, object) in self.order.plan.bundle.each() {
            if self.order.is_hook(step) {
                break;
            }
            let is_undefined = object.definition.is_some() && !object.is_served;
            if is_undefined || self.sender.read(proxy, object).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The step that a request carries out, if it is one of this release's.
    pub fn find(&self, change: &WriteRequest) -> Option<ObjectId> {
        let resource = &change.resource;
        if change.operation == Operation::Delete || !resource.subresource.is_empty() {
            return None;
        }
        let namespace = change.namespace.as_deref().unwrap_or_default();
        let key = [&resource.group, &resource.plural, namespace, &change.name].map(String::from);
        let step = *self.by_address.get(&key)?;
        // A hook may run before the objects as well as after them, or share a name with one.
        let is_its_turn = match self.order.is_hook(step) {
            true => self.reached.get().is_some(),
            false => !change.object.as_ref().is_some_and(is_hook),
        };
        is_its_turn.then_some(step)
    }

    pub async fn write(
        &self,
        proxy: &Proxy,
        step: ObjectId,
        call: &Call,
        mut change: WriteRequest,
    ) -> Result<Reply, String> {
        let object = &self.order.plan[step];
        self.reach(step);
        if parameter(call, "force").is_some_and(|force| force == "true") {
            self.sender.force.set(true);
        }
        let mut state = self.steps[self.order.plan.step_of(step).0].lock().await;
        let mut call = call.clone();
        proxy.journal.no_longer_ahead(object);
        if let State::Ahead(sent) = std::mem::replace(&mut *state, State::Open) {
            if sent.answers(&call, &change) {
                *state = State::Done;
                return Ok(sent.reply);
            }
            call = ahead::as_update(call, object)?;
        }
        // A patch does not show the labels that selectors will see, and the release does.
        change.object.get_or_insert_with(|| ahead::placed(object));
        let sent = match self.prepare(proxy, step).await {
            Ok(()) => proxy.deliver(&call, &change, self.turn(step)).await,
            Err(why) => Err(why),
        };
        *state = match &sent {
            Ok(reply) if reply.status().is_success() => self.finish(self.order.plan.step_of(step)),
            // Helm repeats a write after a conflict, or when it is told to slow down.
            Ok(reply) if matches!(reply.status().as_u16(), 409 | 429) => State::Open,
            Ok(_) => State::Failed(format!("it comes after {object}, which was refused")),
            Err(why) => State::Failed(why.clone()),
        };
        sent
    }

    fn reach(&self, step: ObjectId) {
        self.reached.set(self.reached.get().max(Some(step)));
    }

    fn turn(&self, step: ObjectId) -> Turn {
        match self.order.plan.needed.contains(&step) {
            true => Turn::AtOnce,
            false => Turn::AfterWebhooks,
        }
    }

    fn finish(&self, step: StepId) -> State {
        self.done.borrow_mut()[step.0] = true;
        State::Done
    }

    /// Takes every step that must come before an object.
    pub async fn prepare(&self, proxy: &Proxy, object: ObjectId) -> Result<(), String> {
        self.reach(object);
        let before = self.order.before(object, &self.done.borrow());
        let held = self.order.plan[object].to_string();
        for step in before.steps {
            let mut state = self.steps[step.0].lock().await;
            if matches!(*state, State::Open) {
                let taken = match self.order.plan.written_by(step) {
                    Some(need) => self.send_ahead(proxy, need, &held).await,
                    None => self.wait(proxy, step, &held).await,
                };
                *state = taken.unwrap_or_else(State::Failed);
            }
            if let State::Failed(why) = &*state {
                return Err(why.clone());
            }
        }
        Ok(())
    }

    async fn send_ahead(&self, proxy: &Proxy, step: ObjectId, held: &str) -> Result<State, String> {
        if proxy.clock.is_spent() {
            return Err(proxy.journal.give_up(held));
        }
        let object = &self.order.plan[step];
        let is_passed = Some(step) < self.reached.get();
        let Some(call) = self.sender.call(proxy, object, is_passed).await? else {
            return Ok(self.finish(self.order.plan.step_of(step)));
        };
        if !is_passed {
            let (object, of) = (object.to_string(), held.into());
            proxy.journal.tell(Event::SendingAhead { object, of });
        }
        let sent = ahead::send(proxy, object, call, self.turn(step)).await?;
        self.finish(self.order.plan.step_of(step));
        Ok(State::Ahead(Box::new(sent)))
    }

    async fn wait(&self, proxy: &Proxy, step: StepId, held: &str) -> Result<State, String> {
        let (plan, journal) = (&self.order.plan, &proxy.journal);
        let what = match plan.awaited_by(step) {
            Some(_) => held.to_owned(),
            None => format!("{held} until {}", plan.describe(step)),
        };
        let notes = |note| journal.note(&what, note);
        let waiting = waits::wait(&proxy.setup.cluster, plan, step, true, &notes);
        let is_met = (proxy.clock.within(waiting).await).ok_or_else(|| journal.give_up(&what))?;
        if journal.released(&what) && is_met {
            journal.tell(Event::met(plan, step));
        }
        Ok(self.finish(step))
    }
}
