//! Finds the workloads behind a Service's pods, and whether any of them is rolling out.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::Lookup;
use crate::k8s::admission::rollout::{self, Controller, Member, Rollout};
use crate::k8s::objects::{Pod, Service, Workload};
use crate::k8s::snapshot::{Filter, Watched};
use crate::k8s::text::listed;
use crate::k8s::webhook::Endpoint;
use crate::readiness::cause::{Cause, Finding};

#[derive(Default)]
pub struct Rollouts {
    pub moving: Option<Finding>,
    pub stuck: Vec<String>,
    pub forbidden: Option<Finding>,
}

pub fn examine(
    service: &Service,
    pods: &[&Arc<Pod>],
    endpoints: &[Endpoint],
    now: Timestamp,
    lookup: &mut Lookup<'_>,
) -> Rollouts {
    let mut rollouts = Rollouts::default();
    let mut by_workload: BTreeMap<_, Vec<&Pod>> = BTreeMap::new();
    for pod in pods {
        by_workload.entry(pod.workload()).or_default().push(pod);
    }
    let mut list = |what: Watched, filter: Filter| {
        let all = lookup.list_in::<Workload>(&service.metadata.namespace, what, filter);
        all.unwrap_or_else(|unread| {
            if unread.cause == Cause::PermissionMissing {
                rollouts.forbidden.get_or_insert(unread);
            }
            Vec::new()
        })
    };
    let is_ready_endpoint = |pod: &Pod| {
        let ready = endpoints.iter().filter(|endpoint| endpoint.ready);
        ready
            .filter_map(|endpoint| endpoint.pod.as_ref())
            .any(|target| target.name == pod.metadata.name)
    };
    for (workload, pods) in by_workload {
        let (controller, what, name) = match workload {
            Some(("Deployment", name)) => (Controller::Deployment, Watched::Deployments, name),
            Some(("StatefulSet", name)) => (Controller::StatefulSet, Watched::StatefulSets, name),
            Some(("DaemonSet", name)) => (Controller::DaemonSet, Watched::DaemonSets, name),
            _ => continue,
        };
        let sets = match controller {
            Controller::Deployment => list(
                Watched::ReplicaSets,
                Filter::Labels(service.spec.selector.clone()),
            ),
            _ => Vec::new(),
        };
        let set_of = |pod: &Pod| named(&sets, &pod.metadata.controller()?.name);
        // A ReplicaSet's name is cut short where its Deployment's is very long.
        let owner = pods
            .iter()
            .find_map(|pod| set_of(pod)?.metadata.controller());
        let name = owner.map_or(name, |owner| &owner.name);
        let Some(workload) = named(&list(what, Filter::All), name) else {
            continue;
        };
        let member = |pod| Member {
            pod,
            replica_set: set_of(pod),
            is_ready_endpoint: is_ready_endpoint(pod),
        };
        let members: Vec<Member<'_>> = pods.into_iter().map(member).collect();
        let how = match rollout::judge(controller, workload, &members, now) {
            Rollout::Still => continue,
            Rollout::Stuck(why) => {
                rollouts.stuck.push(format!(
                    "the rollout of {controller:?} {name} is stuck: {why}; the old pods serve"
                ));
                continue;
            }
            Rollout::Unobserved => "has a new spec that its controller has not seen yet".into(),
            Rollout::Moving(old) => format!(
                "is rolling out, and the old template still serves in {}",
                listed(old)
            ),
        };
        rollouts.moving = Some(Finding::new(
            Cause::RolloutInProgress,
            format!("{controller:?} {name} {how}"),
        ));
    }
    rollouts
}

fn named<'a>(workloads: &[&'a Arc<Workload>], name: &str) -> Option<&'a Workload> {
    workloads
        .iter()
        .find(|workload| workload.metadata.name == name)
        .map(|workload| &***workload)
}
