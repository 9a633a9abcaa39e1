//! Webhooks whose outage takes the cluster's own machinery with it.

use std::collections::BTreeSet;

use serde_json::json;

use super::findings::{Findings, exempt};
use super::inventory::{Audited, Inventory, KUBE_NODE_LEASE, KUBE_SYSTEM};
use super::requests::{NODE, PodStart, Request, User, resource};
use crate::k8s::admission::matching::Match;
use crate::k8s::request::Operation::{Create, Update};
use crate::k8s::selector::{Labels, NAMESPACE_NAME};

const PODS: &str = "new pods in kube-system";
const NODES: &str = "nodes";
const NODE_LEASES: &str = "the leases of nodes";
const LEADER_LEASES: &str = "the leases of the control plane";

/// Each request, with what it stands for.
fn system_requests(inventory: &Inventory) -> Vec<(&'static str, Request)> {
    let made_up = ["Deployment", "DaemonSet"]
        .map(|kind| PodStart::made_up(inventory, (kind, "add-on"), KUBE_SYSTEM, &Labels::new()));
    // The pods of a webhook's server are the matter of the rules on deadlocks.
    let is_server = |id| {
        inventory
            .servers
            .iter()
            .any(|server| server.workloads.contains(&id))
    };
    let real = inventory.bundle.workloads().filter(|(id, workload, _)| {
        workload.scope() == KUBE_SYSTEM && workload.manifest.group == "apps" && !is_server(*id)
    });
    let real = real.filter_map(|(_, workload, _)| PodStart::of(inventory, workload));
    let mut requests = Vec::new();
    for start in made_up.into_iter().chain(real) {
        requests.extend(start.requests().map(|request| (PODS, request.clone())));
    }

    let labels = json!({"kubernetes.io/hostname": NODE, "kubernetes.io/os": "linux"});
    for (sender, name) in [
        ((User::Kubelet, Create), "nodes"),
        ((User::Kubelet, Update), "nodes/status"),
        ((User::Controller("node-controller"), Update), "nodes"),
    ] {
        let node = json!({"metadata": {"name": NODE, "labels": labels}, "spec": {}});
        let resource = resource("", name, "Node", false);
        requests.push((NODES, Request::new(inventory, sender, resource, "", node)));
    }

    let leader = |name| {
        (
            LEADER_LEASES,
            (User::Component(name), Update),
            KUBE_SYSTEM,
            name,
        )
    };
    for (what, sender, namespace, name) in [
        (NODE_LEASES, (User::Kubelet, Create), KUBE_NODE_LEASE, NODE),
        (NODE_LEASES, (User::Kubelet, Update), KUBE_NODE_LEASE, NODE),
        leader("kube-controller-manager"),
        leader("kube-scheduler"),
    ] {
        let lease = json!({"metadata": {"name": name}, "spec": {"holderIdentity": name}});
        let resource = resource("coordination.k8s.io", "leases", "Lease", true);
        requests.push((
            what,
            Request::new(inventory, sender, resource, namespace, lease),
        ));
    }
    requests
}

pub fn blocks_system(inventory: &Inventory, findings: &mut Findings) {
    let requests = system_requests(inventory);
    for audited in inventory.fail_closed() {
        let matches = requests
            .iter()
            .map(|(what, request)| (request.reaches(audited), *what, request));
        let matches: Vec<_> = matches.collect();
        let seen = matches
            .iter()
            .filter(|(matched, ..)| *matched == Match::Yes);
        let (mut names, seen): (Vec<&str>, Vec<&Request>) =
            seen.map(|(_, what, request)| (*what, *request)).unzip();
        names.dedup();
        if !seen.is_empty() {
            let message = format!(
                "it fails closed and sees {}, so while it is down the cluster cannot keep itself running",
                names.join(", and ")
            );
            findings.risk(audited, message, fix(audited, &seen));
        } else if let Some((_, what, request)) =
            matches.iter().find(|found| found.0 == Match::Maybe)
        {
            let note = format!("whether it blocks {what} depends on {}", request.doubt());
            findings.note(audited, &note);
        }
    }
}

fn fix(audited: &Audited, seen: &[&Request]) -> String {
    let places = seen
        .iter()
        .map(|request| request.admission.namespace.as_deref());
    let places: BTreeSet<Option<&str>> = places.collect();
    let namespaces: Vec<&str> = places.iter().flatten().copied().collect();
    let mut steps = Vec::new();
    if !namespaces.is_empty() {
        steps.push(exempt("namespaceSelector", NAMESPACE_NAME, &namespaces));
    }
    if places.contains(&None) {
        let rules = audited
            .webhook
            .coverage()
            .into_iter()
            .flat_map(|coverage| &coverage.rules);
        let mut resources = rules.flat_map(|rule| &rule.resources);
        let step = match resources.any(|name| name == "nodes" || name.starts_with("nodes/")) {
            true => "move its rule on nodes to a webhook with failurePolicy: Ignore",
            false => {
                r#"add {"name":"not-nodes","expression":"request.resource.resource != 'nodes'"} to its matchConditions, since no namespaceSelector applies to a node"#
            }
        };
        steps.push(step.into());
    }
    steps.join(", and ")
}
