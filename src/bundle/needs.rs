//! Edges from what a webhook cannot work without: its server, and whatever completes its registration.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::access::Access;
use super::graph::{Action, Graph, Reason, StepId, edges};
use super::hooks::{Gate, Source};
use super::objects::{Bundle, Object, registry};
use super::pods::Pods;
use super::uses::{CERT_MANAGER, members};
use crate::k8s::objects::{Annotations, Namespace, NetworkPolicy, Service};
use crate::k8s::selector::Labels;
use crate::k8s::target::Target;
use crate::k8s::webhook::Kind;

/// It names the installer, so it does not show that two objects belong together.
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

/// For each workload behind a webhook, the bundle's Services that lead to it.
pub type Servers = BTreeMap<StepId, Vec<StepId>>;

/// A namespace, a kind or the empty string, and a label's key and value.
type Labelled<'a> = (&'a str, &'a str, &'a str, &'a str);

struct Needs<'a> {
    bundle: &'a Bundle,
    access: &'a Access,
    /// Workloads by their pods' labels, and ConfigMaps and Secrets by their own.
    by_label: HashMap<Labelled<'a>, Vec<StepId>>,
    /// By namespace and kind.
    by_kind: HashMap<(&'a str, &'a str), Vec<StepId>>,
    /// The workloads that may write a kind of registration, by namespace, and by its name or else "".
    writers: HashMap<(&'a str, Kind, &'a str), Vec<StepId>>,
    /// The same in any namespace, where RBAC names the API group.
    registrars: HashMap<Kind, Vec<StepId>>,
    /// Jobs, by their namespace and each word of their commands.
    jobs: HashMap<(&'a str, &'a str), Vec<StepId>>,
    /// cert-manager's cainjector, if the bundle has it.
    injectors: Vec<StepId>,
    servers: Servers,
}

pub fn connect(bundle: &Bundle, gates: &[Gate], access: &Access, graph: &mut Graph) -> Servers {
    let mut needs = Needs::new(bundle, access);
    let mut registrations: HashMap<(&str, &str), BTreeSet<StepId>> = HashMap::new();
    for gate in gates {
        if let (Some(service), Some(registration)) = (gate.service(), gate.registration) {
            let callers = registrations.entry(service).or_default();
            callers.insert(registration);
        }
    }
    let mut completions = HashMap::new();
    for gate in gates {
        graph.follow(gate.step, gate.registration, Reason::Registers);
        let Some((namespace, name)) = gate.service() else {
            if let (Target::Named(kind, _), None) = (&gate.target, gate.registration)
                && gate.source == Source::Target
            {
                needs.unknown_server(gate.step, *kind, graph);
            }
            continue;
        };
        let server = needs.server(namespace, name, graph);
        graph.follow(gate.step, [server], Reason::Selects);
        if matches!(gate.target, Target::Service { .. }) {
            let callers = members_of(registrations.get(&(namespace, name)));
            let name = || format!("the registrations of Service {namespace}/{name}");
            let callers = graph.group(name, &callers);
            graph.follow(gate.step, callers, Reason::Registers);
        }
        match gate.registration {
            Some(registration) if gate.is_incomplete() || needs.is_injected(registration) => {
                let completers = completions
                    .entry((registration, namespace))
                    .or_insert_with(|| needs.completers(registration, namespace, graph));
                graph.follow(gate.step, completers.clone(), Reason::Completes);
            }
            None if gate.source == Source::Target => {
                for kind in Kind::ADMISSION {
                    let writers = needs.writers_of(namespace, kind, "", graph);
                    graph.follow(gate.step, writers, Reason::Completes);
                }
            }
            _ => {}
        }
    }
    needs.connect_servers(graph);
    needs.servers
}

fn members_of(set: Option<&BTreeSet<StepId>>) -> Vec<StepId> {
    set.into_iter().flatten().copied().collect()
}

impl<'a> Needs<'a> {
    fn new(bundle: &'a Bundle, access: &'a Access) -> Self {
        let mut needs = Self {
            bundle,
            access,
            by_label: HashMap::new(),
            by_kind: HashMap::new(),
            writers: HashMap::new(),
            registrars: HashMap::new(),
            jobs: HashMap::new(),
            injectors: Vec::new(),
            servers: Servers::new(),
        };
        for (step, object) in bundle.each().filter(|(_, object)| !object.is_custom()) {
            let (namespace, kind) = (object.scope(), object.manifest.kind.as_str());
            let of_kind = needs.by_kind.entry((namespace, kind)).or_default();
            of_kind.push(step);
            if let Some(pods) = &bundle.pods[step] {
                needs.index_labels(step, namespace, "", &pods.pod.labels);
                needs.index_workload(step, object, pods);
            } else if matches!(kind, "ConfigMap" | "Secret") {
                needs.index_labels(step, namespace, kind, &object.manifest.labels);
            }
        }
        needs
    }

    fn index_labels(&mut self, step: StepId, scope: &'a str, kind: &'a str, labels: &'a Labels) {
        for (key, value) in labels {
            let found = self.by_label.entry((scope, kind, key, value)).or_default();
            found.push(step);
        }
    }

    fn index_workload(&mut self, step: StepId, object: &'a Object, pods: &'a Pods) {
        let (namespace, is_job) = (object.scope(), object.is("batch", "Job"));
        if is_job {
            for word in &pods.words {
                self.jobs.entry((namespace, word)).or_default().push(step);
            }
        }
        let rules = || self.access.rules(namespace, &pods.account);
        let (mut written, mut registered) = (BTreeSet::new(), BTreeSet::new());
        for (rule, kind) in rules().flat_map(|rule| Kind::ALL.map(|kind| (rule, kind))) {
            let (group, resource) = registry(kind);
            let may_write = rule.allows(&["create", "update", "patch"], group, resource);
            if may_write && (is_job || rule.names_group(group)) {
                registered.insert(kind);
                written.extend(rule.resource_names.iter().map(|name| (kind, name.as_str())));
                written.extend(rule.resource_names.is_empty().then_some((kind, "")));
            }
        }
        if !registered.is_empty() && rules().any(|rule| rule.names_group(CERT_MANAGER)) {
            let mut injects = Kind::ALL.iter();
            if injects.all(|kind| registered.contains(kind)) {
                self.injectors.push(step);
            }
        }
        for (kind, name) in written {
            let writers = self.writers.entry((namespace, kind, name)).or_default();
            writers.push(step);
        }
        for kind in registered {
            self.registrars.entry(kind).or_default().push(step);
        }
    }

    /// The step that stands for a Service and all that is behind it.
    fn server(&mut self, namespace: &str, name: &str, graph: &mut Graph) -> StepId {
        let group = Action::All(format!("the server behind Service {namespace}/{name}"));
        graph.shared(group, |_| {
            let service = self.bundle.find("", "Service", namespace, name);
            let workloads = match service {
                Some(service) => self.selected_by(service),
                // An upgrade may leave the Service out. Most are named like their workload.
                None => ["Deployment", "StatefulSet", "DaemonSet"]
                    .iter()
                    .filter_map(|kind| self.bundle.find("apps", kind, namespace, name))
                    .collect(),
            };
            for &workload in &workloads {
                self.servers.entry(workload).or_default().extend(service);
            }
            let mut parts = Vec::from_iter(service);
            parts.extend(workloads);
            parts.extend(self.bundle.find("", "Endpoints", namespace, name));
            for &slice in members(&self.by_kind, &(namespace, "EndpointSlice")) {
                let labels = &self.bundle.objects[slice].manifest.labels;
                let owner = labels.get("kubernetes.io/service-name");
                parts.extend(owner.is_some_and(|owner| owner == name).then_some(slice));
            }
            edges(&parts, Reason::Part)
        })
    }

    fn selected_by(&self, service: StepId) -> Vec<StepId> {
        let object = &self.bundle.objects[service];
        let Service { spec, .. } = object.manifest.raw.decode().unwrap_or_default();
        let labels = spec.selector.iter();
        let rarest = labels
            .map(|(key, value)| members(&self.by_label, &(object.scope(), "", key, value)))
            .min_by_key(|workloads| workloads.len());
        let mut workloads = rarest.unwrap_or_default().to_vec();
        workloads.retain(|workload| {
            let labels = self.bundle.pods[*workload].as_ref().map(|p| &p.pod.labels);
            let mut wanted = spec.selector.iter();
            wanted.all(|(key, value)| labels.and_then(|all| all.get(key)) == Some(value))
        });
        workloads
    }

    /// A target that names a registration does not say which Service it will call. It is taken to be
    /// one that leads to a workload that may register it, or failing that any with an HTTPS port.
    fn unknown_server(&mut self, gate: StepId, kind: Kind, graph: &mut Graph) {
        let bundle = self.bundle;
        let registrars = members(&self.registrars, &kind).to_vec();
        let services = || bundle.each().filter(|(_, object)| object.is("", "Service"));
        let may_register: HashSet<&StepId> = registrars.iter().collect();
        let leads_to_registrar = |(step, _): &(StepId, &Object)| {
            let workloads = self.selected_by(*step);
            workloads.iter().any(|step| may_register.contains(step))
        };
        let mut likely: Vec<_> = services().filter(leads_to_registrar).collect();
        if likely.is_empty() {
            likely = services().filter(|(_, it)| serves_https(it)).collect();
        }
        if likely.is_empty() {
            likely = services().collect();
        }
        for (_, service) in likely {
            let server = self.server(service.scope(), service.name(), graph);
            graph.follow(gate, [server], Reason::Completes);
        }
        graph.follow(gate, registrars, Reason::Completes);
    }

    fn annotations(&self, registration: StepId) -> Annotations {
        // Any object's metadata decodes as a Namespace's does.
        let template = &self.bundle.objects[registration].manifest.raw;
        let Namespace { metadata } = template.decode().unwrap_or_default();
        metadata.annotations
    }

    fn is_injected(&self, registration: StepId) -> bool {
        let notes = self.annotations(registration);
        notes.inject_from_certificate.is_some() || notes.inject_from_secret.is_some()
    }

    fn writers_of(&self, scope: &str, kind: Kind, name: &str, graph: &mut Graph) -> Option<StepId> {
        let what = format!("{} {name}", kind.object_kind());
        graph.group(
            || format!("the workloads in {scope} that may write {}", what.trim()),
            members(&self.writers, &(scope, kind, name)),
        )
    }

    /// What writes the `caBundle` or the rules that a registration lacks.
    fn completers(&self, registration: StepId, namespace: &str, graph: &mut Graph) -> Vec<StepId> {
        let object = &self.bundle.objects[registration];
        let notes = self.annotations(registration);
        let source = match (&notes.inject_from_certificate, &notes.inject_from_secret) {
            (Some(source), _) => Some((CERT_MANAGER, "Certificate", source)),
            (None, Some(source)) => Some(("", "Secret", source)),
            (None, None) => None,
        };
        if let Some((group, kind, source)) = source {
            let (namespace, name) = source.split_once('/').unwrap_or_default();
            let source = self.bundle.find(group, kind, namespace, name);
            let injectors = graph.group(|| "the CA injectors".into(), &self.injectors);
            return source.into_iter().chain(injectors).collect();
        }
        let Some(kind) = object.registers() else {
            return Vec::new();
        };
        if notes.inject_api_server_ca.is_some() || notes.inject_openshift.is_some() {
            return Vec::new();
        }
        let name = object.name();
        let mut named = members(&self.jobs, &(namespace, name)).to_vec();
        named.extend(members(&self.writers, &(namespace, kind, name)));
        for &writer in &named {
            graph.follow(writer, [registration], Reason::IsPatched);
        }
        let unnamed = members(&self.writers, &(namespace, kind, ""));
        if !unnamed.is_empty() {
            // A server that patches only as it starts must find the registration there.
            let all = format!("the {}s to complete from {namespace}", kind.object_kind());
            let all = graph.shared(Action::All(all), |_| Vec::new());
            if graph.steps[all].after.is_empty() {
                for &writer in unnamed {
                    graph.follow(writer, [all], Reason::IsPatched);
                }
            }
            graph.follow(all, [registration], Reason::Part);
            named.extend(self.writers_of(namespace, kind, "", graph));
        }
        if named.is_empty() {
            let jobs = members(&self.by_kind, &(namespace, "Job"));
            named.extend(graph.group(|| format!("the Jobs in {namespace}"), jobs));
        }
        named
    }

    fn connect_servers(&self, graph: &mut Graph) {
        let mut policies: HashMap<&str, Vec<(StepId, NetworkPolicy)>> = HashMap::new();
        for &step in self.servers.keys() {
            let Some(pods) = &self.bundle.pods[step] else {
                continue;
            };
            let namespace = self.bundle.objects[step].scope();
            for (kind, resource) in [("ConfigMap", "configmaps"), ("Secret", "secrets")] {
                self.connect_reads(step, pods, kind, resource, graph);
            }
            self.connect_siblings(step, pods, graph);
            let mut rules = self.access.rules(namespace, &pods.account);
            if rules.any(|rule| rule.names_group("*")) {
                let crds = members(&self.by_kind, &("", Kind::Conversion.object_kind()));
                let crds = graph.group(|| "the CRDs".into(), crds);
                graph.follow(step, crds, Reason::Reads);
            }
            let policies = policies.entry(namespace).or_insert_with(|| {
                let decode = |&policy: &StepId| {
                    let template = &self.bundle.objects[policy].manifest.raw;
                    Some((policy, template.decode()?))
                };
                let all = members(&self.by_kind, &(namespace, "NetworkPolicy"));
                all.iter().filter_map(decode).collect()
            });
            for (policy, NetworkPolicy { spec, .. }) in policies {
                if spec.pod_selector.matches(&pods.pod.labels) {
                    graph.follow(step, [*policy], Reason::Uses);
                }
            }
        }
    }

    /// A server may not start before a Service of its own namespace answers, whose address it is given.
    fn connect_siblings(&self, step: StepId, pods: &Pods, graph: &mut Graph) {
        let home = self.bundle.objects[step].scope();
        for host in &pods.hosts {
            let mut parts = host.split('.');
            let (name, namespace) = (parts.next().unwrap_or_default(), parts.next());
            let service = self.bundle.find("", "Service", home, name);
            if let Some(service) = service.filter(|_| namespace.is_none_or(|own| own == home)) {
                let workloads = self.selected_by(service);
                if !workloads.contains(&step) {
                    graph.follow(step, [service].into_iter().chain(workloads), Reason::Calls);
                }
            }
        }
    }

    /// A server may not start before it has read ConfigMaps or Secrets through the API. Any that it
    /// may read in its own namespace counts, unless its pods name some of them: then those count,
    /// and the ones that share a label with the workload.
    fn connect_reads(
        &self,
        step: StepId,
        pods: &Pods,
        kind: &str,
        resource: &str,
        graph: &mut Graph,
    ) {
        let object = &self.bundle.objects[step];
        let home = object.scope();
        let mut places = BTreeSet::new();
        for grant in self.access.grants(home, &pods.account) {
            let place = grant.namespace.as_deref().unwrap_or(home);
            for rule in grant.rules.iter() {
                if rule.allows(&["get", "list", "watch"], "", resource) {
                    let find = |name: &String| self.bundle.find("", kind, place, name);
                    let named = rule.resource_names.iter().filter_map(find);
                    graph.follow(step, named, Reason::Reads);
                    places.extend(rule.resource_names.is_empty().then_some(place));
                }
            }
        }
        for place in places {
            let find = |word: &String| self.bundle.find("", kind, place, word);
            let named: Vec<StepId> = pods.words.iter().filter_map(find).collect();
            if named.is_empty() && place == home {
                let all = members(&self.by_kind, &(home, kind));
                let all = graph.group(|| format!("the {kind}s in {home}"), all);
                graph.follow(step, all, Reason::Reads);
                continue;
            }
            graph.follow(step, named, Reason::Reads);
            let labels = object.manifest.labels.iter();
            for (key, value) in labels.filter(|(key, _)| *key != MANAGED_BY) {
                let alike = members(&self.by_label, &(place, kind, key, value));
                let name = || format!("the {kind}s in {place} labelled {key}={value}");
                let alike = graph.group(name, alike);
                graph.follow(step, alike, Reason::Reads);
            }
        }
    }
}

/// 443, 8443, 9443 and the like.
fn serves_https(service: &Object) -> bool {
    let Service { spec, .. } = service.manifest.raw.decode().unwrap_or_default();
    spec.ports.iter().any(|port| port.port % 1000 == 443)
}
