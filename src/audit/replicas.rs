//! Webhooks that one node's drain takes down, and with them writes that everyone makes.

use std::collections::BTreeSet;

use super::findings::Findings;
use super::inventory::{Inventory, Server};
use crate::bundle::Object;
use crate::bundle::objects::Bundle;
use crate::bundle::pods::text;
use crate::k8s::kinds::{is_built_in_group, is_cluster_scoped};
use crate::k8s::objects::Pod;
use crate::k8s::sample::builtin::BUILTINS;
use crate::k8s::text::listed;
use crate::k8s::webhook::Rule;

const SPREAD: &str =
    "spread the replicas with a topologySpreadConstraint on kubernetes.io/hostname";

pub fn single_replica(inventory: &Inventory, findings: &mut Findings) {
    for audited in inventory.fail_closed() {
        let (Some(coverage), Some(server)) = (audited.webhook.coverage(), audited.server) else {
            continue;
        };
        let resources: BTreeSet<&str> =
            coverage.rules.iter().flat_map(built_in_resources).collect();
        let (bundle, server) = (&inventory.bundle, &inventory.servers[server]);
        let workloads: Vec<&Object> = server.workloads.iter().map(|id| &bundle[*id]).collect();
        let (state, fix) = match (workloads.as_slice(), only_node(bundle, server)) {
            _ if resources.is_empty() => continue,
            ([only], _) if fewest_replicas(bundle, only) == Some(1) => (
                format!("{only} has one replica"),
                format!(
                    "run 2 or more replicas of {only} on different nodes, with a PodDisruptionBudget"
                ),
            ),
            (_, Some(node)) => (
                format!("every pod behind {server} is on node {node}"),
                SPREAD.into(),
            ),
            _ => continue,
        };
        let resources = listed(resources).replace('*', "any resource");
        let message =
            format!("it fails closed on {resources}, and {state}, so a drain stops those writes");
        findings.risk(audited, message, fix);
    }
}

fn built_in_resources(rule: &Rule) -> impl Iterator<Item = &str> {
    let plurals = rule
        .resources
        .iter()
        .filter_map(|name| name.split('/').next());
    plurals.filter(|plural| {
        rule.api_groups.iter().any(|group| match group.as_str() {
            "*" => {
                ["*", "secrets"].contains(plural)
                    || is_cluster_scoped(plural)
                    || BUILTINS
                        .iter()
                        .any(|builtin| builtin.resource.plural == *plural)
            }
            // No webhook sees these.
            "admissionregistration.k8s.io" => false,
            group => is_built_in_group(group),
        })
    })
}

/// `None` where the number depends on the nodes.
fn fewest_replicas(bundle: &Bundle, workload: &Object) -> Option<u64> {
    let autoscalers = bundle.of_kind("autoscaling", "HorizontalPodAutoscaler", workload.scope());
    let least = autoscalers.iter().filter_map(|id| {
        let spec = &bundle[*id].manifest.raw.value()["spec"];
        let target = &spec["scaleTargetRef"];
        let is_its = target["kind"] == *workload.manifest.kind && target["name"] == workload.name();
        is_its.then(|| spec["minReplicas"].as_u64().unwrap_or(1))
    });
    let pods = workload
        .pods
        .as_ref()
        .filter(|_| !workload.is("apps", "DaemonSet"))?;
    least.chain([pods.replicas]).max()
}

/// The node that has all of the server's pods: where they run, or else where their templates pin them.
fn only_node(bundle: &Bundle, server: &Server) -> Option<String> {
    let is_active = |id: &&_| {
        let object: &Object = &bundle[**id];
        (object.manifest.raw.decode::<Pod>()).is_some_and(|pod| pod.is_active())
    };
    let node = |id| {
        let object: &Object = &bundle[id];
        let spec = &object.pods.as_ref()?.pod.raw.value()["spec"];
        let pinned = &spec["nodeSelector"]["kubernetes.io/hostname"];
        text(&spec["nodeName"]).or(text(pinned)).map(String::from)
    };
    let mut nodes: BTreeSet<Option<String>> = server
        .pods
        .iter()
        .filter(is_active)
        .copied()
        .map(node)
        .collect();
    if nodes.is_empty() {
        nodes = server.workloads.iter().copied().map(node).collect();
    }
    nodes.pop_first().filter(|_| nodes.is_empty()).flatten()
}
