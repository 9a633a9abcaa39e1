//! Where a plan may not be what its user meant.

use std::collections::{BTreeMap, BTreeSet};

use super::cycles::Bypass;
use super::graph::{Action, Graph, Reason, StepId};
use super::hooks::{Gate, Source};
use super::objects::Bundle;
use crate::k8s::text::{listed, printable};

/// A target in the wrong namespace would hold its own server for ever.
pub fn misplaced_targets(bundle: &Bundle, gates: &[Gate]) -> Vec<String> {
    let misplaced = |gate: &Gate| {
        let (namespace, name) = gate.service()?;
        let mut objects = bundle.objects.iter();
        let own = objects.find(|it| it.is("", "Service") && it.name() == name)?;
        let is_missing = bundle.find("", "Service", namespace, name).is_none();
        let meant = format!("service/{}/{name}", own.scope());
        is_missing.then(|| {
            printable(&format!(
                "{gate} is not in these files; did you mean {meant}?"
            ))
        })
    };
    let targets = gates.iter().filter(|gate| gate.source == Source::Target);
    targets.filter_map(misplaced).collect()
}

/// The objects that skip a webhook only on a guess that it needs them.
pub fn unchecked(
    bundle: &Bundle,
    gates: &[Gate],
    graph: &Graph,
    bypasses: &[Bypass],
) -> Vec<String> {
    let is_doubtful = |reason| {
        matches!(
            reason,
            Reason::Reads | Reason::Calls | Reason::GoesAhead { .. }
        )
    };
    let surely_needed =
        graph.ancestors_by(gates.iter().map(|gate| gate.step), |it| !is_doubtful(it));
    let mut by_gate: BTreeMap<usize, BTreeSet<StepId>> = BTreeMap::new();
    for (object, edge) in bypasses.iter().filter(|it| !surely_needed[it.0]) {
        if let (Action::Works(gate), Reason::Intercepts(_)) =
            (&graph.steps[edge.from].action, edge.reason)
        {
            by_gate.entry(*gate).or_default().insert(*object);
        }
    }
    let warning = |(gate, objects): (usize, BTreeSet<StepId>)| {
        let names = listed(objects.iter().map(|step| bundle.objects[*step].to_string()));
        format!(
            "{} will not see {names}, which a webhook's server may need in order to start",
            gates[gate]
        )
    };
    by_gate.into_iter().map(warning).collect()
}
