//! Edges from what an object refers to: its namespace, its kind, and what its pods mount or run as.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;
use serde_json::Value;

use super::access::Access;
use super::graph::{Action, Graph, Reason, StepId, edges};
use super::hooks::Gate;
use super::objects::{Bundle, Object, RBAC};
use super::pods::{Pods, items, text};
use crate::k8s::webhook::Role;

pub const CERT_MANAGER: &str = "cert-manager.io";

/// The fields by which a custom resource names the Secret that its controller writes.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Producer {
    secret_name: Option<String>,
    target: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WithSpec<T> {
    spec: T,
}

struct Uses<'a> {
    bundle: &'a Bundle,
    access: &'a Access,
    /// Custom resources, by the kind, namespace and name of the core object that they cause to be written.
    producers: HashMap<[String; 3], StepId>,
    /// Workloads, by the API group whose objects they act on.
    controllers: HashMap<&'a str, Vec<StepId>>,
    /// CRDs, by their group.
    definitions: HashMap<&'a str, Vec<StepId>>,
    /// Jobs, by their namespace and each word of their commands.
    jobs: HashMap<(&'a str, &'a str), Vec<StepId>>,
    /// Jobs that may create Secrets, by their namespace.
    generators: HashMap<&'a str, Vec<StepId>>,
}

pub fn connect(bundle: &Bundle, gates: &[Gate], access: &Access, graph: &mut Graph) {
    connect_kinds(bundle, gates, graph);
    for &(step, role) in &access.sources {
        // Two ClusterRoles may aggregate each other.
        let aggregates = bundle.objects[step].is(RBAC, "ClusterRole");
        let reason = if aggregates {
            Reason::Reads
        } else {
            Reason::Uses
        };
        graph.follow(step, [role], reason);
    }
    let uses = Uses::new(bundle, access);
    for (step, object) in bundle.each() {
        match &bundle.pods[step] {
            Some(pods) => uses.workload(step, object.scope(), pods, graph),
            None => uses.other(step, object, graph),
        }
    }
}

/// Each object follows its namespace, and whatever serves its kind.
fn connect_kinds(bundle: &Bundle, gates: &[Gate], graph: &mut Graph) {
    let (mut converters, mut servers) = (HashMap::new(), HashMap::new());
    for gate in gates {
        match gate.webhook.as_ref().map(|webhook| &webhook.role) {
            Some(Role::Conversion {
                group,
                kind,
                storage,
                ..
            }) => _ = converters.insert((group, kind), (gate.step, storage)),
            Some(Role::Aggregated { group, version, .. }) => {
                servers.insert((group, version), gate.step);
            }
            _ => {}
        }
    }
    for (step, object) in bundle.each() {
        let namespace = bundle.find("", "Namespace", "", object.scope());
        graph.follow(step, namespace, Reason::LivesIn);
        let manifest = &object.manifest;
        let (group, version, kind) = (&manifest.group, &manifest.version, &manifest.kind);
        if let Some(&crd) = bundle.definitions.get(&(group.clone(), kind.clone())) {
            let established =
                graph.shared(Action::Established(crd), |_| edges(&[crd], Reason::Part));
            graph.follow(step, [established], Reason::Defines);
        }
        if let Some(&(gate, storage)) = converters.get(&(group, kind)) {
            let reason = if storage == version {
                Reason::MayConvert
            } else {
                Reason::Converts
            };
            graph.follow(step, [gate], reason);
        }
        let server = servers.get(&(group, version)).copied();
        graph.follow(step, server, Reason::Serves);
    }
}

impl<'a> Uses<'a> {
    fn new(bundle: &'a Bundle, access: &'a Access) -> Self {
        let mut uses = Self {
            bundle,
            access,
            producers: HashMap::new(),
            controllers: HashMap::new(),
            definitions: HashMap::new(),
            jobs: HashMap::new(),
            generators: HashMap::new(),
        };
        for (step, object) in bundle.each().filter(|(_, object)| object.is_custom()) {
            if let Some(product) = product(object) {
                uses.producers.entry(product).or_insert(step);
            }
        }
        for ((group, _), crd) in &bundle.definitions {
            uses.definitions.entry(group).or_default().push(*crd);
        }
        uses.definitions.values_mut().for_each(|crds| crds.sort());
        for (step, object, pods) in bundle.workloads() {
            let namespace = object.scope();
            for group in access.controlled_groups(namespace, &pods.account) {
                uses.controllers.entry(group).or_default().push(step);
            }
            if object.is("batch", "Job") {
                for word in &pods.words {
                    uses.jobs.entry((namespace, word)).or_default().push(step);
                }
                let mut rules = access.rules(namespace, &pods.account);
                if rules.any(|rule| rule.allows(&["create"], "", "secrets")) {
                    uses.generators.entry(namespace).or_default().push(step);
                }
            }
        }
        uses
    }

    fn workload(&self, step: StepId, namespace: &str, pods: &Pods, graph: &mut Graph) {
        for (kind, name) in &pods.references {
            self.reference(step, kind, namespace, name, graph);
        }
        // A Secret that is named in an argument is read through the API.
        for word in pods.words.iter().filter(|_| !self.producers.is_empty()) {
            let producer = self
                .producers
                .get(&["Secret", namespace, word].map(String::from));
            graph.follow(step, producer.copied(), Reason::Issues);
        }
        for (group, kind, name) in &pods.classes {
            graph.follow(step, self.bundle.find(group, kind, "", name), Reason::Uses);
        }
        for (kind, name) in &pods.issuers {
            let issuer = self.issuer(CERT_MANAGER, kind, namespace, name);
            graph.follow(step, issuer, Reason::Issues);
        }
        let (account, name) = (&pods.account, format!("{namespace}/{}", pods.account));
        let own = self.bundle.find("", "ServiceAccount", namespace, account);
        graph.follow(step, own, Reason::RunsAs);
        if self.access.grants(namespace, account).next().is_none() {
            return;
        }
        let group = Action::All(format!("the RBAC of ServiceAccount {name}"));
        let rbac = graph.shared(group, |graph| {
            let grants = self.access.grants(namespace, account);
            let bindings: Vec<StepId> = grants.map(|grant| grant.binding).collect();
            let mut after = edges(&bindings, Reason::Part);
            // A controller exits, or never gets ready, while a kind that it watches is missing.
            let rules = self.access.rules(namespace, account);
            let groups: BTreeSet<&String> = rules.flat_map(|rule| &rule.api_groups).collect();
            for group in groups {
                let crds = members(&self.definitions, &group.as_str());
                let crds = graph.group(|| format!("the CRDs of {group}"), crds);
                after.extend(edges(crds.as_slice(), Reason::Reads));
            }
            after
        });
        graph.follow(step, [rbac], Reason::RunsAs);
    }

    /// Follows a core object if the bundle has it, and otherwise whatever would write it.
    fn reference(&self, step: StepId, kind: &str, namespace: &str, name: &str, graph: &mut Graph) {
        if let Some(used) = self.bundle.find("", kind, namespace, name) {
            return graph.follow(step, [used], Reason::Uses);
        }
        let produced = |scope: &str| self.producers.get(&[kind, scope, name].map(String::from));
        if let Some(&producer) = produced(namespace).or(produced("")) {
            let group = self.bundle.objects[producer].manifest.group.as_str();
            let controllers = members(&self.controllers, &group);
            let controllers = graph.group(|| format!("the controllers of {group}"), controllers);
            let reason = match group {
                CERT_MANAGER => Reason::Uses,
                _ => Reason::Issues,
            };
            graph.follow(step, [producer], reason);
            return graph.follow(step, controllers, Reason::Issues);
        }
        let jobs = match members(&self.jobs, &(namespace, name)) {
            [] if kind == "Secret" => graph.group(
                || format!("the Jobs that may create Secrets in {namespace}"),
                members(&self.generators, &namespace),
            ),
            jobs => graph.group(|| format!("the Jobs that name {namespace}/{name}"), jobs),
        };
        graph.follow(step, jobs, Reason::Issues);
    }

    fn issuer(&self, group: &str, kind: &str, namespace: &str, name: &str) -> Option<StepId> {
        let find = |scope| self.bundle.find(group, kind, scope, name);
        find(namespace).or(find(""))
    }

    fn other(&self, step: StepId, object: &Object, graph: &mut Graph) {
        let (bundle, namespace) = (self.bundle, object.scope());
        let value = || object.manifest.raw.value();
        let find = |group, kind, scope, name: &Value| bundle.find(group, kind, scope, text(name)?);
        match (&*object.manifest.group, &*object.manifest.kind) {
            (CERT_MANAGER, "Certificate") => {
                let issuer = &value()["spec"]["issuerRef"];
                let group = text(&issuer["group"]).unwrap_or(CERT_MANAGER);
                let kind = text(&issuer["kind"]).unwrap_or("Issuer");
                let name = text(&issuer["name"]).unwrap_or_default();
                let issuer = self.issuer(group, kind, namespace, name);
                graph.follow(step, issuer, Reason::Uses);
            }
            (CERT_MANAGER, "Issuer" | "ClusterIssuer") => {
                if let Some(name) = text(&value()["spec"]["ca"]["secretName"]) {
                    // A ClusterIssuer's Secrets are in cert-manager's own namespace.
                    let controller = members(&self.controllers, &CERT_MANAGER).first();
                    let home = controller.map_or("cert-manager", |id| bundle.objects[*id].scope());
                    let namespace = object.namespace.as_deref().unwrap_or(home);
                    self.reference(step, "Secret", namespace, name, graph);
                }
            }
            ("", "ServiceAccount") => {
                for secret in items(&value()["imagePullSecrets"]) {
                    // The Secret may be this account's own token.
                    let secret = find("", "Secret", namespace, &secret["name"]);
                    graph.follow(step, secret, Reason::Reads);
                }
            }
            // The token controller deletes such a Secret if its account is missing.
            ("", "Secret") => {
                let name =
                    &value()["metadata"]["annotations"]["kubernetes.io/service-account.name"];
                let account = find("", "ServiceAccount", namespace, name);
                graph.follow(step, account, Reason::Uses);
            }
            ("", "PersistentVolumeClaim") => {
                let spec = &value()["spec"];
                let class = &spec["storageClassName"];
                let class = find("storage.k8s.io", "StorageClass", "", class);
                let volume = find("", "PersistentVolume", "", &spec["volumeName"]);
                graph.follow(step, class.into_iter().chain(volume), Reason::Uses);
            }
            ("autoscaling", "HorizontalPodAutoscaler") => {
                let target = &value()["spec"]["scaleTargetRef"];
                let kind = text(&target["kind"]).unwrap_or_default();
                let name = text(&target["name"]).unwrap_or_default();
                let target = bundle.find("apps", kind, namespace, name);
                graph.follow(step, target, Reason::Uses);
            }
            _ => {}
        }
    }
}

/// The kind, namespace and name of what a Certificate, SealedSecret, ExternalSecret or trust Bundle becomes.
fn product(object: &Object) -> Option<[String; 3]> {
    let kind = &object.manifest.kind;
    if object.is("trust.cert-manager.io", "Bundle") {
        return Some(["ConfigMap", "", object.name()].map(String::from));
    }
    if !kind.ends_with("Certificate") && !kind.ends_with("Secret") {
        return None;
    }
    let WithSpec::<Producer> { spec } = object.manifest.raw.decode()?;
    let name = spec.secret_name.as_deref().or(text(&spec.target["name"]));
    Some(["Secret", object.scope(), name.unwrap_or(object.name())].map(String::from))
}

pub fn members<'a, K: Eq + std::hash::Hash>(
    index: &'a HashMap<K, Vec<StepId>>,
    key: &K,
) -> &'a [StepId] {
    index.get(key).map_or(&[], Vec::as_slice)
}
