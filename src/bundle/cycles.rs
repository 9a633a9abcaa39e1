//! Breaks the cycles that an order can break, and finds one that none can.
//!
//! A webhook that intercepts what it needs would wait for itself. The need then goes ahead, unseen,
//! and the configuration follows it. Only edges that lie on a cycle are touched.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use super::graph::{Action, Edge, Graph, Reason, StepId, Through, edges};
use super::hooks::Gate;
use super::needs::Servers;
use super::objects::Bundle;
use crate::k8s::webhook::Kind;

/// Each step with the edge by which it follows the next. The last follows the first.
pub type Cycle = Vec<(StepId, Edge)>;

/// An object, and the edge from a gate that it is to go ahead of.
pub type Bypass = (StepId, Edge);

pub fn resolve(
    bundle: &Bundle,
    gates: &[Gate],
    servers: &Servers,
    graph: &mut Graph,
) -> Result<Vec<Bypass>, Cycle> {
    let mut bypasses = Vec::new();
    // Every round takes away an edge from a gate to an object, and none is ever added.
    loop {
        drop_in_knots(graph, |reason| reason == Reason::IsPatched);
        drop_in_knots(graph, Reason::is_guess);
        if let Some(knot) = graph.knots(is_firm).first() {
            return Err(cycle_in(graph, knot));
        }
        let knots = graph.knots(|_| true);
        if knots.is_empty() {
            return Ok(bypasses);
        }
        for knot in knots {
            let knot: BTreeSet<StepId> = knot.into_iter().collect();
            ungroup(graph, &knot);
            for (object, edge) in choose(bundle, gates, graph, &knot) {
                graph.steps[object].after.retain(|own| *own != edge);
                bypasses.push((object, edge));
                if let Action::Works(gate) = graph.steps[edge.from].action {
                    go_ahead(object, edge.reason, &gates[gate], bundle, servers, graph);
                }
            }
        }
    }
}

fn is_firm(edge: &Edge) -> bool {
    !edge.reason.is_admission()
}

/// Drops the edges of these kinds from the cycles in which no webhook's interception takes part.
fn drop_in_knots(graph: &mut Graph, droppable: impl Fn(Reason) -> bool) {
    for knot in graph.knots(is_firm) {
        let members: HashSet<StepId> = knot.iter().copied().collect();
        for step in knot {
            let after = &mut graph.steps[step].after;
            after.retain(|edge| !(droppable(edge.reason) && members.contains(&edge.from)));
        }
    }
}

/// Gives each object in the knot an edge of its own from each gate, so that one can be taken away.
fn ungroup(graph: &mut Graph, knot: &BTreeSet<StepId>) {
    for &step in knot {
        let mut after = Vec::new();
        for edge in &graph.steps[step].after {
            let from = &graph.steps[edge.from];
            if edge.reason.is_admission() && matches!(from.action, Action::All(_)) {
                after.extend(&from.after);
            } else {
                after.push(*edge);
            }
        }
        graph.steps[step].after = after;
    }
}

/// First each webhook's own needs go ahead of it. Where webhooks then still cover each other's
/// needs, one of them starts first: the one whose needs lose least by going unseen.
fn choose(bundle: &Bundle, gates: &[Gate], graph: &Graph, knot: &BTreeSet<StepId>) -> Vec<Bypass> {
    let is_gate = |step: &&StepId| matches!(graph.steps[**step].action, Action::Works(_));
    let (mut own, mut others) = (Vec::new(), Vec::new());
    for &gate in knot.iter().filter(is_gate) {
        let held = held_needs(graph, knot, gate);
        own.extend(held.iter().filter(|(_, edge)| edge.from == gate));
        if own.is_empty() && !held.is_empty() {
            others.push(held);
        }
    }
    if !own.is_empty() {
        return own;
    }
    let mutates = |edge: &Edge| match graph.steps[edge.from].action {
        Action::Works(gate) => gates[gate].webhook.as_ref().map(|it| it.kind),
        _ => None,
    } == Some(Kind::Mutating);
    let loss = |held: &Vec<Bypass>| {
        let is_custom = |step: StepId| bundle.objects[step].is_custom();
        let known = || held.iter().filter(|it| it.1.reason != Reason::MayIntercept);
        let custom = known().filter(|(step, _)| is_custom(*step)).count();
        let mutations = known().filter(|(_, edge)| mutates(edge)).count();
        (known().count().min(1), custom, mutations)
    };
    others.into_iter().min_by_key(loss).unwrap_or_default()
}

/// The needs of a gate that wait for a gate in the same knot.
fn held_needs(graph: &Graph, knot: &BTreeSet<StepId>, gate: StepId) -> Vec<Bypass> {
    let (mut held, mut seen, mut pending) = (Vec::new(), HashSet::from([gate]), vec![gate]);
    while let Some(step) = pending.pop() {
        for edge in &graph.steps[step].after {
            if !knot.contains(&edge.from) {
                continue;
            }
            if !is_firm(edge) {
                held.push((step, *edge));
            } else if seen.insert(edge.from) {
                pending.push(edge.from);
            }
        }
    }
    held
}

/// Puts the gate's configuration after an object, and after as much of its start as the webhook would block.
fn go_ahead(
    object: StepId,
    reason: Reason,
    gate: &Gate,
    bundle: &Bundle,
    servers: &Servers,
    graph: &mut Graph,
) {
    let (Reason::Intercepts(through), Some(configuration)) = (reason, gate.registration) else {
        return;
    };
    // The old configuration may be what blocks the object, and the new one cannot.
    if gate.fails_open() && gate.replaces_closed {
        return;
    }
    let mut ahead = vec![object];
    // A CronJob's pods come when they are due.
    if through != Through::Itself && !bundle.objects[object].is("batch", "CronJob") {
        let created = Action::PodsCreated(object);
        let created = graph.shared(created, |_| edges(&[object], Reason::Part));
        ahead = vec![created];
        if through == Through::Startup {
            for &service in servers.get(&object).into_iter().flatten() {
                let serving = Action::Serving(service);
                let serving = graph.shared(serving, |_| edges(&[service], Reason::Part));
                graph.follow(serving, [created], Reason::Part);
                ahead.push(serving);
            }
        }
    }
    let fails_open = gate.fails_open();
    graph.follow(configuration, ahead, Reason::GoesAhead { fails_open });
}

/// The shortest cycle through the knot's first step.
fn cycle_in(graph: &Graph, knot: &[StepId]) -> Cycle {
    let start = knot.iter().copied().min().unwrap_or_default();
    let mut reached_by: HashMap<StepId, (StepId, Edge)> = HashMap::new();
    let mut pending = VecDeque::from([start]);
    while let Some(step) = pending.pop_front() {
        for edge in graph.steps[step].after.iter().filter(|edge| is_firm(edge)) {
            reached_by.entry(edge.from).or_insert_with(|| {
                pending.push_back(edge.from);
                (step, *edge)
            });
        }
    }
    let (mut cycle, mut step) = (Cycle::new(), start);
    while let Some(link) = reached_by.get(&step) {
        cycle.push(*link);
        step = link.0;
        if step == start {
            break;
        }
    }
    cycle.reverse();
    cycle
}
