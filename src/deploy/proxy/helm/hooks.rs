//! The waits of a plan that only a hook can end, which Helm runs after every object. It does no I/O.

use crate::bundle::{Action, Edge, KnownWebhook, ObjectId, Plan, Reason, StepId, Through};

pub struct LaterHooks {
    /// The hooks are the plan's last objects, from this one on.
    pub first: ObjectId,
    /// For each step, a hook that it cannot do without.
    needed_by: Vec<Option<ObjectId>>,
}

impl LaterHooks {
    pub fn new(plan: &Plan, count: usize) -> Self {
        let first = ObjectId(plan.bundle.objects.len().saturating_sub(count));
        let mut hooks = Self {
            first,
            needed_by: vec![None; plan.graph.size()],
        };
        for &step in &plan.order {
            // That a server reads a ConfigMap which comes only after it is a wrong guess.
            let hook = plan
                .written_by(step)
                .filter(|id| *id >= first && !plan[*id].is("", "ConfigMap"));
            let mut needs = plan[step]
                .after
                .iter()
                .filter(|edge| !edge.reason.is_hold());
            let needed = hook.or_else(|| needs.find_map(|edge| hooks.needed_by(edge.from)));
            hooks.needed_by[step.0] = needed.filter(|_| !hooks.has_another_completer(plan, step));
        }
        hooks
    }

    pub fn needed_by(&self, step: StepId) -> Option<ObjectId> {
        self.needed_by[step.0]
    }

    /// Each object that is written though a webhook which would see it cannot work yet, with that webhook's edge.
    pub fn unseen(&self, plan: &Plan) -> Vec<(ObjectId, Edge)> {
        let mut unseen = Vec::new();
        for object in (0..self.first.0).map(ObjectId) {
            let edges = plan[plan.step_of(object)].after.iter();
            let edges = edges.flat_map(|edge| plan.graph.flatten(*edge));
            let skipped = edges
                .filter(|edge| edge.reason.is_admission() && self.needed_by(edge.from).is_some());
            unseen.extend(skipped.map(|edge| (object, edge)));
        }
        unseen
    }

    /// The configurations that would block every write from their own until a hook has run.
    pub fn blocking_configurations(&self, plan: &Plan) -> Vec<ObjectId> {
        let waits = plan
            .order
            .iter()
            .filter(|step| self.needed_by(**step).is_some());
        let webhooks = waits.filter_map(|step| plan.awaited_by(*step));
        let mut found: Vec<ObjectId> = (webhooks.filter(|webhook| !webhook.fails_open()))
            .filter_map(|webhook| webhook.registration)
            .filter(|id| *id < self.first && plan[*id].is_configuration())
            .collect();
        found.sort();
        found.dedup();
        found
    }

    /// Which workload writes a `caBundle` is a guess. Where the webhook fails closed, so that giving
    /// it up could end the install, it is waited for if anything but a hook could write it.
    fn has_another_completer(&self, plan: &Plan, step: StepId) -> bool {
        if plan.awaited_by(step).is_none_or(KnownWebhook::fails_open) {
            return false;
        }
        let completers = plan[step]
            .after
            .iter()
            .filter(|edge| edge.reason == Reason::Completes);
        let mut pending: Vec<StepId> = completers.map(|edge| edge.from).collect();
        while let Some(step) = pending.pop() {
            match plan[step].action {
                Action::Apply(object) if object < self.first => return true,
                Action::Apply(_) => {}
                _ => pending.extend(plan[step].after.iter().map(|edge| edge.from)),
            }
        }
        false
    }
}

/// Whether, in Helm's own order, the API server is sure to call an edge's webhook for the object, and to insist on it.
pub fn blocks(plan: &Plan, edge: Edge, object: ObjectId) -> bool {
    plan.awaited_by(edge.from).is_some_and(|webhook| {
        edge.reason == Reason::Intercepts(Through::Itself)
            && !webhook.fails_open()
            && (webhook.registration).is_some_and(|registration| registration < object)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::bundle::tests::{configuration, deployment, job, may, service, try_plan, widget};

    /// Whether each unseen object is blocked, and how many configurations go last.
    fn release(policy: &str, server_pod: Value, widget_comes_first: bool) -> (Vec<bool>, usize) {
        let entry = json!({"failurePolicy": policy, "clientConfig": {"caBundle": null}});
        let mut objects = may("a", "patch", "admissionregistration.k8s.io", "*");
        objects.extend([service("a"), deployment("a", server_pod)]);
        objects.push(configuration("a", "example.com", "*", entry));
        objects.insert(objects.len() - usize::from(widget_comes_first), widget("w"));
        objects.push(job("patch", json!({"serviceAccountName": "a"})));
        let plan = try_plan(&objects).unwrap();
        let hooks = LaterHooks::new(&plan, 1);
        let unseen = hooks.unseen(&plan).into_iter();
        let blocked = unseen.map(|(object, edge)| blocks(&plan, edge, object));
        (
            blocked.collect(),
            hooks.blocking_configurations(&plan).len(),
        )
    }

    #[test]
    fn a_ca_that_only_a_hook_patches_in_is_not_waited_for() {
        assert_eq!(release("Ignore", json!({}), false), (vec![false], 0));
        assert_eq!(release("Fail", json!({}), false), (vec![true], 1));
        assert_eq!(release("Fail", json!({}), true), (vec![false], 1));
        let patches_too = json!({"serviceAccountName": "a"});
        assert_eq!(release("Fail", patches_too, false), (vec![], 0));
    }
}
