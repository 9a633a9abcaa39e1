//! Sets the plan beside Helm's order. It does no I/O.
//!
//! Helm's order stands wherever no webhook is at stake: a Deployment still goes before the
//! Certificate that it mounts. Only an edge from a webhook, or one that keeps a webhook from
//! blocking its own needs, holds a write, and then all that comes before that edge counts.

use std::collections::HashSet;

use crate::bundle::{Action, Edge, Gate, Plan, Reason, StepId, Through};

pub struct Order {
    pub plan: Plan,
    /// The objects from here on are not in the release's manifest, and are never sent ahead: its later
    /// hooks, and any CRD that came before it.
    hooks_from: StepId,
    /// Each step's place in the plan's order.
    places: Vec<usize>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Before {
    /// The steps that are not done yet, in the order to take them.
    pub steps: Vec<StepId>,
    /// The edges that are given up, each with the hook that it would have waited for.
    pub unawaited: Vec<(Edge, StepId)>,
}

impl Order {
    pub fn new(plan: Plan, hooks: usize) -> Self {
        let mut places = vec![0; plan.steps.len()];
        for (place, step) in plan.order.iter().enumerate() {
            places[*step] = place;
        }
        Self {
            hooks_from: plan.objects.len().saturating_sub(hooks),
            places,
            plan,
        }
    }

    pub fn is_object(&self, step: StepId) -> bool {
        step < self.plan.objects.len()
    }

    pub fn is_hook(&self, step: StepId) -> bool {
        step >= self.hooks_from && self.is_object(step)
    }

    pub fn gate(&self, step: StepId) -> Option<&Gate> {
        match self.plan.steps[step].action {
            Action::Works(gate) => Some(&self.plan.gates[gate]),
            _ => None,
        }
    }

    /// What must be done before Helm's write of an object may go.
    pub fn before(&self, object: StepId, done: &[bool]) -> Before {
        let mut before = Before::default();
        for edge in self.binding_edges(object) {
            let mut steps = self.ancestry(edge.from, done);
            // A CRD is there already, and a server that may read every ConfigMap does not need one
            // that comes only after it.
            let is_awaited = |step: &&StepId| {
                let kind = || self.plan.objects[**step].manifest.kind.as_str();
                self.is_hook(**step) && !matches!(kind(), "ConfigMap" | "CustomResourceDefinition")
            };
            match steps.iter().find(is_awaited) {
                Some(hook) if !self.can_do_without_hooks(edge.from) => {
                    before.unawaited.push((edge, *hook));
                }
                _ => {
                    steps.retain(|step| !self.is_hook(*step));
                    before.steps.extend(steps);
                }
            }
        }
        before.steps.sort_by_key(|step| self.places[*step]);
        before.steps.dedup();
        before
    }

    /// What `before` will say of each object that is not a hook, if Helm writes them one by one.
    pub fn forecast(&self) -> Vec<Before> {
        let mut done = vec![false; self.plan.steps.len()];
        let mut all = Vec::new();
        for object in 0..self.hooks_from {
            let before = self.before(object, &done);
            for step in before.steps.iter().chain([&object]) {
                done[*step] = true;
            }
            all.push(before);
        }
        all
    }

    /// Whether the API server is sure to call this edge's webhook for the object, and to insist on it.
    pub fn blocks(&self, edge: Edge, object: StepId) -> bool {
        let Some(gate) = self.gate(edge.from) else {
            return false;
        };
        edge.reason == Reason::Intercepts(Through::Itself)
            && !gate.fails_open()
            && gate.registration.is_some_and(|step| step < object)
    }

    /// The edges that hold an object, with one for each webhook of a group.
    fn binding_edges(&self, object: StepId) -> Vec<Edge> {
        let mut edges = Vec::new();
        for edge in &self.plan.steps[object].after {
            let from = &self.plan.steps[edge.from];
            match (edge.reason, &from.action) {
                (reason, Action::All(_)) if reason.is_admission() => edges.extend(&from.after),
                (Reason::GoesAhead { .. }, _) | (_, Action::Works(_)) => edges.push(*edge),
                _ => {}
            }
        }
        edges
    }

    /// A step and what comes before it, less what is done. An object that Helm has written says
    /// nothing of those before it, so only a finished wait ends the walk.
    fn ancestry(&self, step: StepId, done: &[bool]) -> Vec<StepId> {
        let (mut found, mut seen, mut pending) = (Vec::new(), HashSet::new(), vec![step]);
        while let Some(step) = pending.pop() {
            if seen.insert(step) && (self.is_object(step) || !done[step]) {
                found.extend((!done[step]).then_some(step));
                pending.extend(self.plan.steps[step].after.iter().map(|edge| edge.from));
            }
        }
        found
    }

    /// Which workload writes a `caBundle` is a guess. Where the webhook fails closed, so that giving
    /// it up would end the install, it is waited for if anything but a hook could write it.
    fn can_do_without_hooks(&self, step: StepId) -> bool {
        if self.gate(step).is_none_or(Gate::fails_open) {
            return false;
        }
        let edges = self.plan.steps[step].after.iter();
        let completers = edges.filter(|edge| edge.reason == Reason::Completes);
        let mut pending: Vec<StepId> = completers.map(|edge| edge.from).collect();
        while let Some(step) = pending.pop() {
            if !self.is_object(step) {
                pending.extend(self.plan.steps[step].after.iter().map(|edge| edge.from));
            } else if !self.is_hook(step) {
                return true;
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
        let kind = |step: StepId| &*order.plan.objects[step].manifest.kind;
        let mut lines = Vec::new();
        for (object, before) in order.forecast().iter().enumerate() {
            let ahead = before.steps.iter().filter(|step| order.is_object(**step));
            let ahead: Vec<&str> = ahead.map(|step| kind(*step)).collect();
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
