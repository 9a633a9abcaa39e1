//! Sets the plan beside Helm's order. It does no I/O.
//!
//! Helm's order stands wherever no webhook is at stake: a Deployment still goes before the
//! Certificate that it mounts. Only an edge from a webhook, or one that keeps a webhook from
//! blocking its own needs, holds a write, and then all that comes before that edge counts.

use std::collections::HashSet;

use crate::bundle::{Action, Edge, KnownWebhook, ObjectId, Plan, Reason, StepId, Through};

pub struct Order {
    pub plan: Plan,
    /// The objects from here on are not in the release's manifest, and are never sent ahead: its later
    /// hooks, and any CRD that came before it.
    hooks_from: ObjectId,
    /// Each step's place in the plan's order.
    places: Vec<usize>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Before {
    /// The steps that are not done yet, in the order to take them.
    pub steps: Vec<StepId>,
    /// The edges that are given up, each with the hook that it would have waited for.
    pub unawaited: Vec<(Edge, ObjectId)>,
}

impl Order {
    pub fn new(plan: Plan, hooks: usize) -> Self {
        let mut places = vec![0; plan.graph.size()];
        for (place, step) in plan.order.iter().enumerate() {
            places[step.0] = place;
        }
        Self {
            hooks_from: ObjectId(plan.bundle.objects.len().saturating_sub(hooks)),
            places,
            plan,
        }
    }

    pub fn is_hook(&self, object: ObjectId) -> bool {
        object >= self.hooks_from
    }

    fn hook(&self, step: StepId) -> Option<ObjectId> {
        self.plan.written_by(step).filter(|id| self.is_hook(*id))
    }

    /// What must be done before Helm's write of an object may go.
    pub fn before(&self, object: ObjectId, done: &[bool]) -> Before {
        let mut before = Before::default();
        for edge in self.binding_edges(object) {
            let mut steps = self.ancestry(edge.from, done);
            // A CRD is there already, and a server that may read every ConfigMap does not need one
            // that comes only after it.
            let is_awaited = |id: &ObjectId| {
                !matches!(
                    &*self.plan[*id].manifest.kind,
                    "ConfigMap" | "CustomResourceDefinition"
                )
            };
            match steps
                .iter()
                .filter_map(|step| self.hook(*step))
                .find(is_awaited)
            {
                Some(hook) if !self.can_do_without_hooks(edge.from) => {
                    before.unawaited.push((edge, hook))
                }
                _ => {
                    steps.retain(|step| self.hook(*step).is_none());
                    before.steps.extend(steps);
                }
            }
        }
        before.steps.sort_by_key(|step| self.places[step.0]);
        before.steps.dedup();
        before
    }

    /// What `before` will say of each object that is not a hook, if Helm writes them one by one.
    pub fn forecast(&self) -> Vec<(ObjectId, Before)> {
        let mut done = vec![false; self.plan.graph.size()];
        let mut all = Vec::new();
        for object in (0..self.hooks_from.0).map(ObjectId) {
            let before = self.before(object, &done);
            for step in before.steps.iter().chain([&self.plan.step_of(object)]) {
                done[step.0] = true;
            }
            all.push((object, before));
        }
        all
    }

    /// Whether the API server is sure to call this edge's webhook for the object, and to insist on it.
    pub fn blocks(&self, edge: Edge, object: ObjectId) -> bool {
        self.plan.awaited_by(edge.from).is_some_and(|webhook| {
            edge.reason == Reason::Intercepts(Through::Itself)
                && !webhook.fails_open()
                && webhook
                    .registration
                    .is_some_and(|registration| registration < object)
        })
    }

    /// The edges that hold an object, with one for each webhook of a group.
    fn binding_edges(&self, object: ObjectId) -> Vec<Edge> {
        let edges = self.plan[self.plan.step_of(object)].after.iter();
        let binds = |edge: &Edge| {
            matches!(edge.reason, Reason::GoesAhead { .. })
                || self.plan.awaited_by(edge.from).is_some()
        };
        edges
            .flat_map(|edge| self.plan.graph.flatten(*edge))
            .filter(binds)
            .collect()
    }

    /// A step and what comes before it, less what is done. An object that Helm has written says
    /// nothing of those before it, so only a finished wait ends the walk.
    fn ancestry(&self, step: StepId, done: &[bool]) -> Vec<StepId> {
        let (mut found, mut seen, mut pending) = (Vec::new(), HashSet::new(), vec![step]);
        while let Some(step) = pending.pop() {
            if seen.insert(step) && (self.plan.written_by(step).is_some() || !done[step.0]) {
                found.extend((!done[step.0]).then_some(step));
                pending.extend(self.plan[step].after.iter().map(|edge| edge.from));
            }
        }
        found
    }

    /// Which workload writes a `caBundle` is a guess. Where the webhook fails closed, so that giving
    /// it up would end the install, it is waited for if anything but a hook could write it.
    fn can_do_without_hooks(&self, step: StepId) -> bool {
        if self
            .plan
            .awaited_by(step)
            .is_none_or(KnownWebhook::fails_open)
        {
            return false;
        }
        let completers = self.plan[step]
            .after
            .iter()
            .filter(|edge| edge.reason == Reason::Completes);
        let mut pending: Vec<StepId> = completers.map(|edge| edge.from).collect();
        while let Some(step) = pending.pop() {
            match self.plan[step].action {
                Action::Apply(object) if !self.is_hook(object) => return true,
                Action::Apply(_) => {}
                _ => pending.extend(self.plan[step].after.iter().map(|edge| edge.from)),
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::bundle::tests::{
        certificate, configuration, core, deployment, job, may, object, server, service, try_plan,
        widget,
    };

    /// For each object that waits, the objects that go ahead of it and the hooks that it does not wait for.
    fn forecast(objects: &[Value], hooks: usize) -> Vec<String> {
        let order = Order::new(try_plan(objects).unwrap(), hooks);
        let kind = |id: ObjectId| &*order.plan[id].manifest.kind;
        let mut lines = Vec::new();
        for (object, before) in order.forecast() {
            let ahead = before
                .steps
                .iter()
                .filter_map(|step| order.plan.written_by(*step));
            let ahead: Vec<&str> = ahead.map(kind).collect();
            if !before.steps.is_empty() {
                lines.push(format!("{} after {ahead:?}", kind(object)));
            }
            for (edge, hook) in &before.unawaited {
                let verb = if order.blocks(*edge, object) {
                    "blocked by"
                } else {
                    "before"
                };
                lines.push(format!("{} {verb} {}", kind(object), kind(*hook)));
            }
        }
        lines
    }

    fn issuer() -> Value {
        object("cert-manager.io/v1", "Issuer", "own", json!({}))
    }

    #[test]
    fn with_no_webhook_helms_order_stands() {
        let objects = [server("a"), certificate("a", "own"), issuer()];
        assert_eq!(forecast(&objects, 0), [""; 0]);
    }

    #[test]
    fn only_what_the_webhook_needs_goes_ahead() {
        let objects = [
            service("a"),
            server("a"),
            configuration("a", "example.com", "*", json!({})),
            certificate("a", "own"),
            widget("w"),
            core("Endpoints", "other"),
            issuer(),
        ];
        assert_eq!(forecast(&objects, 0), [r#"Widget after ["Issuer"]"#]);
    }

    #[test]
    fn a_ca_that_only_a_hook_patches_in_is_not_waited_for() {
        let release = |policy: &str, pod: Value| {
            let entry = json!({"failurePolicy": policy, "clientConfig": {"caBundle": null}});
            let mut objects = may("a", "patch", "admissionregistration.k8s.io", "*");
            objects.extend([
                service("a"),
                deployment("a", pod),
                configuration("a", "example.com", "*", entry),
                widget("w"),
                job("patch", json!({"serviceAccountName": "a"})),
            ]);
            forecast(&objects, 1)
        };
        assert_eq!(release("Ignore", json!({})), ["Widget before Job"]);
        assert_eq!(release("Fail", json!({})), ["Widget blocked by Job"]);
        let patches_too = json!({"serviceAccountName": "a"});
        assert_eq!(release("Fail", patches_too), ["Widget after []"]);
    }
}
