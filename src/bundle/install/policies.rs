//! An object never overtakes an earlier one that configures a webhook which would see it.

use std::collections::HashMap;

use super::holds::is_exempt;
use crate::bundle::graph::{Action, Condition, Edge, StepId};
use crate::bundle::objects::ObjectId;
use crate::bundle::plan::Plan;
use crate::bundle::relations::interception::Interceptions;
use crate::bundle::relations::kind::{Reason, Signal};
use crate::bundle::relations::policies::PolicySet;

pub fn add(plan: &mut Plan, interceptions: &Interceptions, sets: &[PolicySet]) {
    for set in sets {
        let policies: HashMap<ObjectId, Option<Signal>> = set.policies.iter().copied().collect();
        let reader = set.reader.as_ref();
        let is_the_readers = |class: &Vec<_>| {
            reader.is_none_or(|reader| class.iter().any(|id| reader.webhooks.contains(id)))
        };
        let relevant: Vec<bool> = interceptions.classes.iter().map(is_the_readers).collect();
        // What stands for the policies so far, and those that have come since it was made.
        let (mut so_far, mut since): (Option<StepId>, Vec<ObjectId>) = (None, Vec::new());
        let mut follows_the_server = false;
        for (object, seen_by) in (0..).map(ObjectId).zip(&interceptions.seen_by) {
            if policies.contains_key(&object) {
                since.push(object);
                follows_the_server |=
                    reader.is_none_or(|reader| reader.workloads.first() < Some(&object));
                continue;
            }
            // In the server's own namespace, only a workload after both it and a policy is taken for the user's.
            let is_users = follows_the_server && plan[object].pods.is_some();
            let mut classes = seen_by.iter().filter(|(class, _)| relevant[*class]);
            let is_governed = interceptions.classes.is_empty()
                || classes.any(|(class, _)| {
                    is_users || !is_exempt(plan, object, &plan[interceptions.classes[*class][0]])
                });
            if !is_governed || plan.needed.contains(&object) {
                continue;
            }
            if !since.is_empty() {
                let taken = since
                    .drain(..)
                    .map(|policy| in_effect(plan, policy, policies[&policy]));
                let edges: Vec<Edge> = so_far.into_iter().chain(taken).map(Edge::part).collect();
                so_far = Some(match edges[..] {
                    [only] => only.from,
                    _ => plan.graph.group("the policies so far".into(), edges),
                });
            }
            if let Some(policies) = so_far {
                let edge = Edge::new(policies, Reason::Policy, set.basis);
                plan.graph.follow(plan.step_of(object), edge);
            }
        }
    }
}

/// The step after which a policy counts. Its status is awaited only once the webhooks that see it
/// work, even if the policy itself is sent ahead of them.
fn in_effect(plan: &mut Plan, policy: ObjectId, signal: Option<Signal>) -> StepId {
    let written = plan.step_of(policy);
    let Some(signal) = signal else {
        return written;
    };
    let holds = plan[written]
        .after
        .iter()
        .filter(|edge| edge.reason.is_admission());
    let after: Vec<Edge> = holds.copied().chain([Edge::part(written)]).collect();
    plan.graph
        .step(Action::Wait(Condition::InEffect(policy, signal)), &after)
}
