//! Plans a release from its record, and decides whether Helm's own order will do.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::hooks::{LaterHooks, blocks};
use super::record::{Record, Unread};
use crate::bundle::{Action, Object, ObjectId, Plan, Selection, StepId};
use crate::client::facts;
use crate::deploy::planning;
use crate::deploy::proxy::summary::Revision;
use crate::deploy::proxy::upstream::{Failure, Upstream};
use crate::deploy::send::WriteRequest;
use crate::k8s::request::{Operation, Resource};

pub struct Order {
    pub plan: Plan,
    pub hooks: LaterHooks,
    pub is_server_side: bool,
    /// By group, plural, namespace and name.
    by_address: HashMap<[String; 4], ObjectId>,
}

impl Order {
    /// `None` if Helm's requests are to go as they come. `announced`: the kinds that Helm was told of.
    pub async fn plan(
        upstream: &Upstream,
        revision: &Revision,
        record: Result<Record, Unread>,
        selection: &Selection,
        announced: &[Resource],
    ) -> Result<Option<Self>, Failure> {
        const WHAT: &str = "the release";
        let (log, reader) = (&upstream.log, &upstream.cluster.reader);
        let leave_to_helm = |why: &dyn std::fmt::Display| {
            log.warn(&format!(
                "Helm's own order stands for release {}: {why}",
                revision.name
            ));
            Ok(None)
        };
        let mut record = match record {
            Ok(record) if record.objects.iter().all(|object| object.name.is_some()) => record,
            Ok(_) => return leave_to_helm(&"an object of it has no name"),
            Err(unread) => return leave_to_helm(&unread),
        };
        let (hooks, mut objects) = (record.hooks.len(), record.objects);
        objects.append(&mut record.hooks);
        let mut facts = match facts::read(reader, &objects, &record.namespace).await {
            Ok(facts) => facts,
            Err(error) if upstream.observes => return leave_to_helm(&error),
            Err(_) => {
                let notes = |note| log.note(WHAT, note);
                let reading = planning::read_facts(reader, &objects, &record.namespace, &notes);
                upstream.hold(WHAT, reading).await?
            }
        };
        // The earlier hooks' webhooks are not in the cluster yet, and will be before the first object.
        facts.webhooks.retain(|old| {
            let mut newer = record.earlier_webhooks.iter();
            !newer.any(|new| (new.kind, &new.configuration) == (old.kind, &old.configuration))
        });
        (facts.webhooks).extend(record.earlier_webhooks.into_iter().map(Arc::new));
        let mut plan = match planning::plan(objects, facts, selection.clone()).await {
            Ok(plan) => plan,
            Err(error) => return leave_to_helm(&error),
        };
        plan.warnings.iter().for_each(|warning| log.warn(warning));
        for object in &mut plan.bundle.objects {
            place(object, announced);
        }
        let address = |(id, object): (ObjectId, &Object)| {
            let (group, plural) = (&*object.resource.group, &*object.resource.plural);
            (
                [group, plural, object.scope(), object.name()].map(String::from),
                id,
            )
        };
        let order = Self {
            hooks: LaterHooks::new(&plan, hooks),
            is_server_side: record.is_server_side,
            by_address: plan.bundle.each().map(address).collect(),
            plan,
        };
        match order.check_hooks(upstream, record.is_install) {
            Err(failure) if upstream.observes => {
                log.warn(&format!("would refuse the release: {failure}"))
            }
            checked => checked?,
        }
        for (step, objects) in order.holds() {
            log.plan_hold(objects, order.plan.describe(step));
        }
        Ok((order.is_needed() && !upstream.observes).then_some(order))
    }

    /// Whether anything may have to be waited for, as a custom resource may for its kind or its conversion.
    /// In a release of hooks alone, nothing tells the earlier from the later.
    fn is_needed(&self) -> bool {
        let plan = &self.plan;
        let waits = |step: &StepId| matches!(plan[*step].action, Action::Wait(_));
        self.hooks.first.0 > 0
            && (plan.order.iter().any(waits) || plan.bundle.objects.iter().any(Object::is_custom))
    }

    /// In an upgrade, the hook has run before.
    fn check_hooks(&self, upstream: &Upstream, is_install: bool) -> Result<(), Failure> {
        let plan = &self.plan;
        for (object, edge) in self.hooks.unseen(plan).into_iter().filter(|_| is_install) {
            let (Some(webhook), Some(hook)) =
                (plan.awaited_by(edge.from), self.hooks.needed_by(edge.from))
            else {
                continue;
            };
            let (webhook, hook) = (webhook.to_string(), plan[hook].to_string());
            if blocks(plan, edge, object) {
                let object = plan[object].to_string();
                return Err(Failure::AwaitsALaterHook {
                    webhook,
                    hook,
                    object,
                });
            }
            upstream.log.warn(&format!(
                "{webhook} cannot work until the hook {hook} has run, so the release's objects are shown to it afterwards"
            ));
        }
        Ok(())
    }

    /// The waits that an object follows directly, and that can end before the later hooks run.
    pub fn waits_of(&self, object: ObjectId) -> impl Iterator<Item = StepId> {
        let edges = self.plan[self.plan.step_of(object)].after.iter();
        let steps = edges
            .flat_map(|edge| self.plan.graph.flatten(*edge))
            .map(|edge| edge.from);
        steps.filter(|step| {
            matches!(self.plan[*step].action, Action::Wait(_))
                && self.hooks.needed_by(*step).is_none()
        })
    }

    fn holds(&self) -> BTreeMap<StepId, Vec<String>> {
        let mut holds: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (id, object) in self.plan.bundle.each() {
            for step in self.waits_of(id) {
                holds.entry(step).or_default().push(object.to_string());
            }
        }
        holds.values_mut().for_each(Vec::dedup);
        holds
    }

    /// The object or later hook that a create, an update or a read is of.
    pub fn find(&self, request: &WriteRequest) -> Option<ObjectId> {
        let resource = &request.resource;
        if request.operation == Operation::Delete || !resource.subresource.is_empty() {
            return None;
        }
        let namespace = request.namespace.as_deref().unwrap_or_default();
        let key = [&resource.group, &resource.plural, namespace, &request.name].map(String::from);
        self.by_address.get(&key).copied()
    }
}

/// Gives an object whose resource the plan had to guess the one that Helm was told of.
fn place(object: &mut Object, announced: &[Resource]) {
    let is_its_kind = |kind: &&Resource| {
        object.is(&kind.group, &kind.kind) && object.manifest.version == kind.version
    };
    if let Some(kind) = announced.iter().find(is_its_kind) {
        object.namespace.take_if(|_| !kind.namespaced);
        object.resource = Arc::new(kind.clone());
    }
}
