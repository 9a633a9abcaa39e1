//! The order in which a bundle's objects can be written, as a graph with a reason for each edge.
//!
//! It is a pure function, shared by everything that installs a bundle. Three passes add edges:
//! `uses` for what an object refers to, `needs` for what a webhook cannot work without, and
//! `intercepts` for what a webhook sees. `cycles` then lets each webhook's needs go ahead of it.

mod access;
mod cycles;
mod graph;
mod hooks;
mod intercepts;
mod needs;
mod objects;
mod pods;
pub mod show;
#[cfg(test)]
pub mod tests;
mod uses;
mod warnings;

use std::collections::HashMap;
use std::sync::Arc;

use self::graph::Graph;
pub use self::graph::{Action, Edge, Reason, Step, StepId, Through};
pub use self::hooks::{Gate, Source, is_placeholder};
use self::objects::Bundle;
pub use self::objects::{Object, registry};
use crate::k8s::Error;
pub use crate::k8s::kinds::is_built_in_group;
use crate::k8s::request::{Manifest, Resource};
use crate::k8s::selector::Labels;
use crate::k8s::target::Target;
use crate::k8s::webhook::Webhook;

/// What is known besides the objects. All but the namespace may be empty.
#[derive(Default)]
pub struct Context {
    /// The namespace of objects and targets that name none.
    pub namespace: String,
    /// Webhooks that register themselves, which no object shows.
    pub targets: Vec<Target>,
    /// What the cluster serves. Any other kind is taken from the bundle's CRDs, or guessed.
    pub resources: Vec<Resource>,
    /// The labels that namespaces have in the cluster.
    pub namespace_labels: HashMap<String, Labels>,
    /// The admission webhooks in the cluster. Those whose Service is in the bundle get a gate.
    pub webhooks: Vec<Arc<Webhook>>,
    /// Those of them that get a gate even so.
    pub bystanders: Vec<Arc<Webhook>>,
}

pub struct Plan {
    /// In the order of the files. Step `n` applies object `n`.
    pub objects: Vec<Object>,
    pub gates: Vec<Gate>,
    pub steps: Vec<Step>,
    /// Each step after those that it follows. It leaves out the waits that nothing follows.
    pub order: Vec<StepId>,
    /// For each object, whether some webhook cannot work without it.
    pub needed: Vec<bool>,
    pub warnings: Vec<String>,
}

pub fn plan(manifests: Vec<Manifest>, context: &Context) -> Result<Plan, Error> {
    let bundle = Bundle::new(manifests, context)?;
    let mut graph = Graph::new(bundle.objects.len());
    let gates = hooks::gates(&bundle, context, &mut graph)?;
    let access = access::Access::new(&bundle);
    uses::connect(&bundle, &gates, &access, &mut graph);
    let servers = needs::connect(&bundle, &gates, &access, &mut graph);
    intercepts::connect(&bundle, &gates, &servers, context, &mut graph);
    let resolved = cycles::resolve(&bundle, &gates, &servers, &mut graph);
    let mut warnings = warnings::misplaced_targets(&bundle, &gates);
    if let Ok(bypasses) = &resolved {
        warnings.extend(warnings::unchecked(&bundle, &gates, &graph, bypasses));
    }

    let count = bundle.objects.len();
    let mut needed = graph.ancestors(gates.iter().map(|gate| gate.step));
    needed.truncate(count);
    let named = gates.iter().filter(|gate| gate.source == Source::Target);
    let order = graph.order((0..count).chain(named.map(|gate| gate.step)));
    let plan = Plan {
        objects: bundle.objects,
        gates,
        steps: graph.steps,
        order,
        needed,
        warnings: [bundle.warnings, warnings].concat(),
    };
    match resolved {
        Err(cycle) => Err(show::refusal(&plan, &cycle)),
        Ok(_) => Ok(plan),
    }
}

impl Plan {
    /// For each step, the steps that follow it directly.
    pub fn followers(&self) -> Vec<Vec<StepId>> {
        let mut followers = vec![Vec::new(); self.steps.len()];
        for &step in &self.order {
            for edge in &self.steps[step].after {
                followers[edge.from].push(step);
            }
        }
        followers
    }
}
