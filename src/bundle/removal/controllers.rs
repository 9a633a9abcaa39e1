//! Which workloads may run finalizers. One that is wrongly kept costs time, and one that is wrongly
//! removed wedges the cluster, so only RBAC that names others rules a workload out.

use std::collections::BTreeSet;

use crate::bundle::objects::{Object, ObjectId, RBAC};
use crate::bundle::plan::Plan;
use crate::bundle::rbac::WRITE;
use crate::bundle::webhooks::Origin;
use crate::k8s::admission::matching::lists;

/// The workloads that keep running.
fn long_lived(plan: &Plan) -> impl Iterator<Item = ObjectId> {
    let workloads = plan.bundle.workloads();
    workloads.filter_map(|(id, object, _)| (object.manifest.group != "batch").then_some(id))
}

/// Every workload that some of these objects, or a webhook, may need.
pub fn all(plan: &Plan, finalized: &[ObjectId]) -> Vec<ObjectId> {
    let writes = |id: &ObjectId| {
        let mut rules = plan.rbac.rules(&plan[*id]);
        rules.any(|rule| WRITE.iter().any(|verb| lists(&rule.verbs, verb)))
    };
    let writers: Vec<ObjectId> = long_lived(plan).filter(writes).collect();
    let has_writer = |id: &ObjectId| {
        (writers.iter()).any(|writer| plan.rbac.may_write(&plan[*writer], &plan[*id]))
    };
    let is_explained = finalized.iter().all(has_writer);
    // An operator's database or cache has no permissions, and lives beside it.
    let homes: BTreeSet<&str> = writers.iter().map(|id| plan[*id].scope()).collect();
    // An application has no permissions to give, no kind to define and no webhook.
    let may_have_operator = !plan
        .webhooks
        .iter()
        .all(|known| known.origin == Origin::Foreign)
        || (plan.bundle.objects.iter())
            .any(|object| object.manifest.group == RBAC || object.registers().is_some());
    let may_be_needed = |id: &ObjectId| {
        let has_account = plan[*id].pods.iter().any(|pods| pods.account != "default");
        !finalized.is_empty()
            && (may_have_operator || has_account)
            && (!is_explained || homes.contains(plan[*id].scope()))
    };
    let servers = plan
        .webhooks
        .iter()
        .flat_map(|known| &known.server.workloads);
    let all = long_lived(plan)
        .filter(may_be_needed)
        .chain(servers.copied());
    Vec::from_iter(BTreeSet::from_iter(all))
}

/// Those of `candidates` that may write an object, or if RBAC names none, all of them.
pub fn of_object(plan: &Plan, candidates: &[ObjectId], object: ObjectId) -> Vec<ObjectId> {
    narrowed(plan, candidates, |workload| {
        plan.rbac.may_write(workload, &plan[object])
    })
}

/// Those of `candidates` whose RBAC names a CRD's group, or if none does, all of them.
pub fn of_crd(plan: &Plan, candidates: &[ObjectId], crd: ObjectId) -> Vec<ObjectId> {
    let (_plural, group) = plan[crd].name().split_once('.').unwrap_or_default();
    narrowed(plan, candidates, |workload| {
        (plan.rbac.rules(workload)).any(|rule| lists(&rule.api_groups, group))
    })
}

/// The workloads that are the likeliest to run an object's finalizers.
pub fn likeliest(plan: &Plan, object: ObjectId) -> Vec<ObjectId> {
    let others = Vec::from_iter(long_lived(plan).filter(|id| *id != object));
    of_object(plan, &others, object)
}

fn narrowed(plan: &Plan, candidates: &[ObjectId], fits: impl Fn(&Object) -> bool) -> Vec<ObjectId> {
    let mut fitting = candidates.to_vec();
    fitting.retain(|id| fits(&plan[*id]));
    match fitting.is_empty() {
        true => candidates.to_vec(),
        false => fitting,
    }
}
