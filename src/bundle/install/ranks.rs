//! The order in which servers start, and the first server that needs each object.
//!
//! Webhooks that share a registration or a workload start together, as one unit. A unit starts
//! after those that see its needs. Where units see each other's, the one that loses least by going
//! unseen starts first.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use petgraph::unionfind::UnionFind;

use super::steps::of_webhook;
use crate::bundle::graph::{Edge, StepId, components};
use crate::bundle::objects::ObjectId;
use crate::bundle::plan::Plan;
use crate::bundle::relations::interception::Interceptions;
use crate::bundle::webhooks::WebhookId;
use crate::k8s::webhook::Kind;

/// The rank of an object that no webhook needs.
const LAST: usize = usize::MAX;

pub struct Ranks {
    webhooks: Vec<usize>,
    steps: Vec<usize>,
}

/// Whether an edge leads to something that its step cannot do without.
pub fn is_need(edge: &Edge) -> bool {
    !edge.reason.is_hold()
}

impl Ranks {
    /// `plan` must be sorted, and have no holds yet.
    pub fn of(plan: &Plan, interceptions: &Interceptions) -> Self {
        let mut units = units(plan);
        let component = components_with_admission(plan, interceptions, &units);
        let mut needs_custom = vec![false; plan.graph.size()];
        for &step in &plan.order {
            let mut needs = plan[step].after.iter().filter(|edge| is_need(edge));
            let is_custom = plan.written_by(step).is_some_and(|id| plan[id].is_custom());
            needs_custom[step.0] = is_custom || needs.any(|edge| needs_custom[edge.from.0]);
        }
        let step = |id: &WebhookId| of_webhook(&plan.bundle, *id);
        units.sort_by_cached_key(|unit| {
            let mut webhooks = unit.iter().filter_map(|id| plan[*id].webhook.as_ref());
            (
                component[step(&unit[0]).0],
                // A custom resource is the likeliest to be checked by a webhook that was written for it.
                unit.iter().any(|id| needs_custom[step(id).0]),
                unit.iter().all(|id| plan[*id].lacks_rules()),
                !webhooks.any(|webhook| webhook.kind == Kind::Mutating),
            )
        });
        let mut ranks = Self {
            webhooks: vec![0; plan.webhooks.len()],
            steps: vec![LAST; plan.graph.size()],
        };
        for (rank, unit) in units.iter().enumerate() {
            unit.iter().for_each(|id| ranks.webhooks[id.0] = rank);
            let mut pending: Vec<StepId> = unit.iter().map(step).collect();
            while let Some(step) = pending.pop() {
                if ranks.steps[step.0] == LAST {
                    ranks.steps[step.0] = rank;
                    let needs = plan[step].after.iter().filter(|edge| is_need(edge));
                    pending.extend(needs.map(|edge| edge.from));
                }
            }
        }
        ranks
    }

    pub fn of_webhook(&self, webhook: WebhookId) -> usize {
        self.webhooks[webhook.0]
    }

    pub fn of_step(&self, step: StepId) -> usize {
        self.steps[step.0]
    }

    pub fn needed(&self, plan: &Plan) -> BTreeSet<ObjectId> {
        let objects = plan.bundle.each().map(|(id, _)| id);
        objects
            .filter(|id| self.of_step(plan.step_of(*id)) != LAST)
            .collect()
    }
}

/// In the order of the files.
fn units(plan: &Plan) -> Vec<Vec<WebhookId>> {
    let (mut sets, mut first_with) = (UnionFind::new(plan.webhooks.len()), HashMap::new());
    for (index, webhook) in plan.webhooks.iter().enumerate() {
        for object in webhook.registration.iter().chain(&webhook.server.workloads) {
            sets.union(index, *first_with.entry(object).or_insert(index));
        }
    }
    let mut units: BTreeMap<usize, Vec<WebhookId>> = BTreeMap::new();
    for (index, set) in sets.into_labeling().into_iter().enumerate() {
        units.entry(set).or_default().push(WebhookId(index));
    }
    let mut units: Vec<_> = units.into_values().collect();
    units.sort();
    units
}

/// The strongly connected component of each step, if every object waited for every webhook that sees it.
fn components_with_admission(
    plan: &Plan,
    interceptions: &Interceptions,
    units: &[Vec<WebhookId>],
) -> Vec<usize> {
    let (steps, step) = (plan.graph.size(), |id: &WebhookId| {
        of_webhook(&plan.bundle, *id).0
    });
    let roots = (0..plan.webhooks.len()).map(|index| of_webhook(&plan.bundle, WebhookId(index)));
    let is_needed = plan.graph.ancestors(roots, is_need);
    let mut links = Vec::new();
    for id in plan.graph.ids().filter(|id| is_needed[id.0]) {
        links.extend(plan[id].after.iter().map(|edge| (id.0, edge.from.0)));
        if let Some(object) = plan.written_by(id) {
            let classes = interceptions.seen_by[object.0].iter();
            links.extend(classes.map(|(class, _)| (id.0, steps + class)));
        }
    }
    for (class, members) in interceptions.classes.iter().enumerate() {
        links.extend(members.iter().map(|id| (steps + class, step(id))));
    }
    for unit in units {
        let ring = unit.iter().zip(unit.iter().cycle().skip(1));
        links.extend(ring.map(|(one, next)| (step(one), step(next))));
    }
    components(steps + interceptions.classes.len(), links.into_iter())
}
