//! Servers that cannot come back once all their pods are lost, because a webhook that is then down
//! must admit the new ones.

use std::collections::BTreeSet;

use serde_json::json;

use super::findings::{Findings, exempt};
use super::inventory::{Audited, Inventory, Server};
use super::requests::{PodStart, Request, User, resource};
use crate::bundle::graph::components;
use crate::k8s::admission::matching::Match;
use crate::k8s::request::Operation;
use crate::k8s::selector::NAMESPACE_NAME;
use crate::k8s::text::listed;

/// One for each of the server's workloads. With none at hand, the Service's selector is all that is known.
fn starts(inventory: &Inventory, server: &Server) -> Vec<PodStart> {
    if server.workloads.is_empty() {
        let workload = ("Deployment", server.service.as_str());
        let mut start = PodStart::made_up(inventory, workload, &server.namespace, &server.selector);
        start.creation.knows_object = false;
        return vec![start];
    }
    let workloads = server.workloads.iter().map(|id| &inventory.bundle[*id]);
    workloads
        .filter_map(|workload| PodStart::of(inventory, workload))
        .collect()
}

pub fn blocks_own_pods(inventory: &Inventory, findings: &mut Findings) {
    for (index, server) in inventory.servers.iter().enumerate() {
        let served = inventory.fail_closed();
        let served: Vec<&Audited> = served
            .filter(|audited| audited.server == Some(index))
            .collect();
        let starts = starts(inventory, server);
        // One workload that can start brings the server back.
        let of_start = |start: &PodStart| served.iter().map(|audited| start.reaches(audited)).max();
        let blocked = starts.iter().filter_map(of_start).min();
        for audited in served {
            let Some(start) = starts.iter().max_by_key(|start| start.reaches(audited)) else {
                continue;
            };
            match blocked.min(Some(start.reaches(audited))) {
                Some(Match::Yes) => {
                    let message = format!(
                        "it fails closed and sees the {} of its own pods, those behind {server}, so once they are all lost none can replace them",
                        step(start, audited)
                    );
                    findings.risk(audited, message, fix(audited, server, start));
                }
                Some(Match::Maybe) => {
                    let doubt = start.creation.doubt();
                    let note = format!("whether it blocks its own pods depends on {doubt}");
                    findings.note(audited, &note);
                }
                _ => note_readiness(inventory, audited, server, start, findings),
            }
        }
    }
}

/// A pod that runs is called only once its status and an EndpointSlice say so.
fn note_readiness(
    inventory: &Inventory,
    audited: &Audited,
    server: &Server,
    start: &PodStart,
    findings: &mut Findings,
) {
    let update = |user, resource, object| {
        let sender = (user, Operation::Update);
        Request::new(inventory, sender, resource, &server.namespace, object)
    };
    let service = (inventory.bundle).find("", "Service", &server.namespace, &server.service);
    let labels = service.map(|id| &inventory.bundle[id].manifest.labels);
    let slice = json!({"metadata": {"name": server.service, "labels": labels}});
    let requests = [
        update(
            User::Kubelet,
            resource("", "pods/status", "Pod", true),
            start.creation.admission.object(),
        ),
        update(
            User::Controller("endpointslice-controller"),
            resource("discovery.k8s.io", "endpointslices", "EndpointSlice", true),
            slice,
        ),
    ];
    let seen = requests
        .iter()
        .filter(|request| request.reaches(audited) == Match::Yes);
    let names = listed(seen.map(|request| request.admission.resource.full_name()));
    if !names.is_empty() {
        let note = format!(
            "it fails closed and sees the {names} of {server}, so new pods may start and never be called; {}",
            exempt("namespaceSelector", NAMESPACE_NAME, &[&server.namespace])
        );
        findings.note(audited, &note);
    }
}

/// A webhook of one server that must admit a pod of another.
struct Need<'a> {
    webhook: &'a Audited,
    /// The webhook's server.
    server: usize,
}

pub fn mutual_deadlock(inventory: &Inventory, findings: &mut Findings) {
    let servers = &inventory.servers;
    let needs_of = |start: PodStart| {
        let needs = inventory.fail_closed().filter_map(|webhook| {
            let server = webhook.server?;
            (start.reaches(webhook) == Match::Yes).then_some(Need { webhook, server })
        });
        (needs.collect::<Vec<_>>(), start)
    };
    // For each server, for each of its workloads.
    let needs: Vec<Vec<(Vec<Need>, PodStart)>> = servers
        .iter()
        .map(|server| {
            starts(inventory, server)
                .into_iter()
                .map(needs_of)
                .collect()
        })
        .collect();

    let mut stuck: BTreeSet<usize> = (0..servers.len()).collect();
    while let Some(&free) = stuck.iter().find(|server| {
        let mut workloads = needs[**server].iter();
        workloads.any(|(needs, _)| needs.iter().all(|need| !stuck.contains(&need.server)))
    }) {
        stuck.remove(&free);
    }
    let links = stuck.iter().flat_map(|&server| {
        let each = needs[server].iter();
        each.flat_map(move |(needs, start)| needs.iter().map(move |need| (server, need, start)))
    });
    let pairs = links.clone().map(|(server, need, _)| (server, need.server));
    let component = components(servers.len(), pairs);

    let mut reported = BTreeSet::new();
    for (server, need, start) in links {
        if server == need.server
            || component[server] != component[need.server]
            || !reported.insert((need.webhook.to_string(), server))
        {
            continue;
        }
        let cycle = stuck
            .iter()
            .filter(|other| component[**other] == component[server]);
        let message = format!(
            "it fails closed and sees the {} of the pods behind {}, and its own pods need that server in turn, so {} cannot come back if they are lost together",
            step(start, need.webhook),
            servers[server],
            listed(cycle.map(|member| servers[*member].to_string())),
        );
        findings.risk(
            need.webhook,
            message,
            fix(need.webhook, &servers[server], start),
        );
    }
}

fn step(start: &PodStart, audited: &Audited) -> &'static str {
    match start.creation.reaches(audited) {
        Match::Yes => "creation",
        _ => "binding",
    }
}

/// Whoever may create a pod may label it, so a namespace is the safer exemption. It is too large a
/// one where it holds everyone's pods, or all that the webhook covers.
fn fix(audited: &Audited, server: &Server, start: &PodStart) -> String {
    let namespace = server.namespace.as_str();
    let covered = (audited.webhook.coverage())
        .and_then(|coverage| coverage.namespace_selector.required_label());
    let is_too_large =
        namespace == "default" || covered == Some((NAMESPACE_NAME.into(), namespace.into()));
    let telling = ["app.kubernetes.io/name", "app"].iter();
    let mut telling = telling.filter_map(|key| server.selector.get_key_value(*key));
    let label = telling.next().or(server.selector.first_key_value());
    let Some((key, value)) = label.filter(|_| is_too_large) else {
        return exempt("namespaceSelector", NAMESPACE_NAME, &[namespace]);
    };
    let sees = |request: &Request| request.reaches(audited) != Match::No;
    let mut steps = Vec::new();
    if sees(&start.creation) {
        steps.push(exempt("objectSelector", key, &[value]));
    }
    if start.binding.as_ref().is_some_and(sees) {
        steps.push(
            "leave pods/binding out of its rules, since a Binding has none of its pod's labels"
                .into(),
        );
    }
    steps.join(", and ")
}
