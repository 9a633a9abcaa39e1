//! The order of a removal: each object goes while all that its going needs still stands.
//!
//! `marks` reads what an object's metadata says of its removal, and `controllers` guesses who runs
//! finalizers. `edges` turns that and the relations into a graph. A webhook that sees its own server
//! go would wait for itself, so such an object becomes a bypass, which is shown to it in a dry run.

pub mod controllers;
mod edges;
pub mod marks;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use self::marks::Marks;
use super::facts::{ClusterFacts, Selection};
use super::graph::{Action, Condition, Edge, Strength};
use super::plan::{Bypass, Plan};
use super::relations::interception::Interceptions;
use super::relations::kind::{Basis, Precedence, Reason};
use super::relations::{Relations, relate};
use crate::k8s::Error;
use crate::k8s::request::{Manifest, Operation};

/// `live`: what the cluster shows of the objects. Without it, the files are all that is known.
pub fn plan(
    manifests: Vec<Manifest>,
    facts: &ClusterFacts,
    selection: &Selection,
    live: Option<Marks>,
) -> Result<Plan, Error> {
    let Relations {
        bundle,
        rbac,
        webhooks,
        dependencies,
        ..
    } = relate(manifests, facts, selection)?;
    let marks = live.unwrap_or_else(|| Marks::in_files(&bundle));
    let operations = |id| match marks.may_be_finalized(id, &bundle[id]) {
        true => &[Operation::Delete, Operation::Update][..],
        false => &[Operation::Delete][..],
    };
    let interceptions = Interceptions::for_operations(&bundle, &rbac, &webhooks, facts, operations);
    let mut plan = Plan::new(bundle, rbac, webhooks);
    let (graph, class_steps) = edges::graph(&plan, &marks, &dependencies, &interceptions);
    plan.graph = graph;
    let sorted = plan.graph.sort(strength);
    let sorted = sorted.map_err(|cycle| plan.refusal(&cycle))?;
    let webhook_of: HashMap<_, _> = class_steps.into_iter().collect();
    for (step, edge) in sorted.dropped {
        if let (Some(&webhook), &Action::Wait(Condition::Gone(object))) =
            (webhook_of.get(&step), &plan[edge.from].action)
        {
            let basis = Basis::Derived;
            plan.bypasses.push(Bypass {
                object,
                webhook,
                basis,
            });
        }
    }
    plan.order = sorted.order;
    drop_idle_groups(&mut plan);
    Ok(plan)
}

fn strength(edge: &Edge) -> Strength {
    let Reason::Removal(precedence) = edge.reason else {
        return Strength::Firm;
    };
    match (precedence, edge.basis) {
        (Precedence::Content | Precedence::Instance | Precedence::Caller, _) => Strength::Firm,
        (Precedence::Earlier | Precedence::Finalized, Basis::Guessed) => Strength::Preference,
        (Precedence::UserOfFinalized, _) => Strength::Preference,
        (Precedence::Seen, Basis::Guessed | Basis::Derived) => Strength::WeakGuess,
        (Precedence::User, _) => Strength::Guess,
        _ => Strength::Admission,
    }
}

/// Leaves out the groups that hold nothing, or that nothing holds.
fn drop_idle_groups(plan: &mut Plan) {
    let is_group = |plan: &Plan, step| matches!(plan.graph[step].action, Action::Group(_));
    let mut is_empty = vec![false; plan.graph.size()];
    for index in 0..plan.order.len() {
        let step = plan.order[index];
        plan.graph.retain_edges(step, |edge| !is_empty[edge.from.0]);
        is_empty[step.0] = is_group(plan, step) && plan[step].after.is_empty();
    }
    let roots = plan.graph.ids().filter(|step| !is_group(plan, *step));
    let is_wanted = plan.graph.ancestors(roots, |_| true);
    plan.order.retain(|step| is_wanted[step.0]);
}
