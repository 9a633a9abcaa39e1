//! What a webhook cannot work without: its registration, its server, and what that server reads or calls.

use std::collections::{BTreeSet, HashMap};

use super::kind::{Basis, Reason};
use super::store::Dependencies;
use crate::bundle::objects::{Bundle, Object, ObjectId, registry};
use crate::bundle::pods::{Pods, words};
use crate::bundle::rbac::{READ, Rbac};
use crate::bundle::webhooks::{KnownWebhook, WebhookId};
use crate::k8s::objects::NetworkPolicy;
use crate::k8s::target::Target;
use crate::k8s::webhook::Kind;

pub fn relate(
    bundle: &Bundle,
    rbac: &Rbac,
    webhooks: &[KnownWebhook],
    relations: &mut Dependencies,
) {
    let mut registrations: HashMap<_, BTreeSet<ObjectId>> = HashMap::new();
    for webhook in webhooks {
        let callers = registrations.entry(webhook.service()).or_default();
        callers.extend(webhook.registration);
    }
    for (id, webhook) in (0..).map(WebhookId).zip(webhooks) {
        relations.add(
            id,
            webhook.registration,
            Reason::Registration,
            Basis::Declared,
        );
        let server = &webhook.server;
        let parts = server.services.iter().chain(&server.workloads).copied();
        let Some((namespace, name)) = webhook.service() else {
            relations.add(id, parts, Reason::Completes, Basis::Guessed);
            continue;
        };
        let mut parts: Vec<ObjectId> = parts.collect();
        parts.extend(endpoints(bundle, namespace, name));
        let group = || format!("the server behind Service {namespace}/{name}");
        let server = relations.group(group, &parts);
        relations.add(id, server, Reason::Server, Basis::Derived);
        if matches!(webhook.target, Target::Service { .. }) {
            let callers = registrations.get(&webhook.service()).into_iter().flatten();
            let group = || format!("the registrations of Service {namespace}/{name}");
            let callers = relations.group(group, &Vec::from_iter(callers.copied()));
            relations.add(id, callers, Reason::Registration, Basis::Derived);
        }
    }
    let workloads = webhooks
        .iter()
        .flat_map(|webhook| &webhook.server.workloads);
    let mut found: BTreeSet<ObjectId> = workloads.copied().collect();
    let mut pending = Vec::from_iter(found.clone());
    let mut network_policies = HashMap::new();
    while let Some(id) = pending.pop() {
        let (object, Some(pods)) = (&bundle[id], &bundle[id].pods) else {
            continue;
        };
        relate_reads(bundle, rbac, id, pods, relations);
        let policies = network_policies
            .entry(object.scope())
            .or_insert_with(|| network_policies_in(bundle, object.scope()));
        let selecting = (policies.iter())
            .filter(|(_, policy)| policy.spec.pod_selector.matches(&pods.pod.labels))
            .map(|(policy, _)| *policy);
        relations.add(id, selecting, Reason::Reference, Basis::Derived);
        for service in addressed_services(bundle, object, pods) {
            let workloads = bundle.workloads_behind(service);
            if !workloads.contains(&id) {
                pending.extend(workloads.iter().filter(|called| found.insert(**called)));
                let called = workloads.into_iter().chain([service]);
                relations.add(id, called, Reason::Address, Basis::Guessed);
            }
        }
    }
}

/// The Endpoints and EndpointSlices that the bundle gives a Service with no selector.
fn endpoints(bundle: &Bundle, namespace: &str, name: &str) -> Vec<ObjectId> {
    let mut slices = bundle
        .of_kind("discovery.k8s.io", "EndpointSlice", namespace)
        .to_vec();
    slices.retain(|slice| {
        let owner = bundle[*slice]
            .manifest
            .labels
            .get("kubernetes.io/service-name");
        owner.is_some_and(|owner| owner == name)
    });
    slices.extend(bundle.find("", "Endpoints", namespace, name));
    slices
}

fn network_policies_in(bundle: &Bundle, namespace: &str) -> Vec<(ObjectId, NetworkPolicy)> {
    let policies = bundle.of_kind("networking.k8s.io", "NetworkPolicy", namespace);
    let decode = |id: &ObjectId| Some((*id, bundle[*id].manifest.raw.decode()?));
    policies.iter().filter_map(decode).collect()
}

/// The Services that are named, as `NAME` or `NAME.NAMESPACE...`, in a workload's commands and
/// variables or in its ConfigMaps.
fn addressed_services(bundle: &Bundle, workload: &Object, pods: &Pods) -> BTreeSet<ObjectId> {
    let service = |host: &str| {
        let mut labels = host.split('.');
        let (name, namespace) = (labels.next()?, labels.next());
        bundle.find("", "Service", namespace.unwrap_or(workload.scope()), name)
    };
    let mut services: BTreeSet<_> = pods.words.iter().filter_map(|word| service(word)).collect();
    for (kind, name) in pods
        .references
        .iter()
        .filter(|(kind, _)| *kind == "ConfigMap")
    {
        if let Some(settings) = bundle.find("", kind, workload.scope(), name) {
            let settings = bundle[settings].manifest.raw.value();
            let values = settings["data"]
                .as_object()
                .into_iter()
                .flat_map(|data| data.values());
            services.extend(
                values
                    .filter_map(|value| value.as_str())
                    .flat_map(words)
                    .filter_map(service),
            );
        }
    }
    services
}

/// A server may not start before it has read something through the API.
fn relate_reads(
    bundle: &Bundle,
    rbac: &Rbac,
    id: ObjectId,
    pods: &Pods,
    relations: &mut Dependencies,
) {
    let home = bundle[id].scope();
    for (kind, plural) in [("ConfigMap", "configmaps"), ("Secret", "secrets")] {
        let (mut named, mut reads_all) = (BTreeSet::new(), false);
        for grant in rbac.grants(&bundle[id]) {
            let namespace = grant.namespace.as_deref().unwrap_or(home);
            let find = |name: &String| bundle.find("", kind, namespace, name);
            for rule in grant
                .rules
                .iter()
                .filter(|rule| rule.allows(READ, "", plural))
            {
                named.extend(rule.resource_names.iter().filter_map(find));
                if rule.resource_names.is_empty() {
                    named.extend(pods.words.iter().filter_map(find));
                    reads_all |= namespace == home;
                }
            }
        }
        relations.add(id, named, Reason::Read, Basis::Guessed);
        if reads_all {
            let all = bundle.of_kind("", kind, home);
            let all = relations.group(|| format!("the {kind}s in {home}"), all);
            relations.add(id, all, Reason::Readable, Basis::Guessed);
        }
    }
    if rbac.rules(&bundle[id]).any(|rule| rule.names_group("*")) {
        let (group, kind) = (registry(Kind::Conversion).0, Kind::Conversion.object_kind());
        let crds = relations.group(|| "the CRDs".into(), bundle.of_kind(group, kind, ""));
        relations.add(id, crds, Reason::Read, Basis::Guessed);
    }
}
