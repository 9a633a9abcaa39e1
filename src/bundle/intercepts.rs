//! Edges from the admission webhooks that would see an object, or the pods that it makes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::Context;
use super::graph::{Action, Edge, Graph, Reason, StepId, Through};
use super::hooks::Gate;
use super::needs::Servers;
use super::objects::{Bundle, Object, RBAC};
use super::pods::{Pods, items, text};
use crate::k8s::admission::matching::{Match, equivalent_groups, reaches_as};
use crate::k8s::request::{AdmissionRequest, Manifest, Operation, Origin, Resource};
use crate::k8s::selector::{Labels, NAMESPACE_NAME};
use crate::k8s::target::Target;
use crate::k8s::webhook::{Kind, Webhook};

/// A label that a webhook requires of a namespace.
type Label = (String, String);

/// Admission gates by the group and resource of their rules, and then by a label that they require,
/// so that an object is compared only with the webhooks that could match it.
#[derive(Default)]
struct Index(HashMap<(String, String), Candidates>);

#[derive(Default)]
struct Candidates {
    always: Vec<usize>,
    by_label: HashMap<Label, Vec<usize>>,
    /// Those of `by_label` that want a namespace's label other than its name.
    by_unknown_label: Vec<usize>,
}

struct Matcher<'a> {
    bundle: &'a Bundle,
    gates: &'a [Gate],
    context: &'a Context,
    index: Index,
    namespaces: HashMap<String, Option<Arc<Labels>>>,
}

pub fn connect(
    bundle: &Bundle,
    gates: &[Gate],
    servers: &Servers,
    context: &Context,
    graph: &mut Graph,
) {
    let mut matcher = Matcher {
        bundle,
        gates,
        context,
        index: Index::new(bundle, gates),
        namespaces: HashMap::new(),
    };
    let unknown: Vec<&Gate> = gates.iter().filter(|gate| gate.lacks_rules()).collect();
    let mut groups: HashMap<Vec<Edge>, StepId> = HashMap::new();
    for (step, object) in bundle.each() {
        let subject = matcher.subject(object, &object.manifest, object.resource.clone());
        let mut seen = BTreeMap::new();
        matcher.collect(&subject, Through::Itself, &mut seen);
        let pods = bundle.pods[step].as_deref();
        if let Some(pods) = pods {
            matcher.collect_pods(object, pods, servers.contains_key(&step), &mut seen);
        }
        let edge = |(from, through)| Edge {
            from,
            reason: Reason::Intercepts(through),
        };
        let mut after: Vec<Edge> = seen.into_iter().map(edge).collect();
        for gate in &unknown {
            if may_intercept(gate, object, &subject, pods) {
                after.push(Edge {
                    from: gate.step,
                    reason: Reason::MayIntercept,
                });
            }
        }
        if after.len() > 1 {
            let name = format!("{} webhooks", after.len());
            let group = groups
                .entry(after)
                .or_insert_with_key(|after| graph.add(Action::All(name), after.clone()));
            after = vec![Edge {
                from: *group,
                reason: Reason::Intercepts(Through::Itself),
            }];
        }
        graph.steps[step].after.extend(after);
    }
}

/// With no rules to go by, a webhook is taken to see all that its selectors admit, but for the
/// kinds that a server's start depends on in ways that no manifest shows.
fn may_intercept(
    gate: &Gate,
    object: &Object,
    subject: &AdmissionRequest,
    pods: Option<&Pods>,
) -> bool {
    if object.registers().is_some()
        || object.resource.is_namespace()
        || object.is("", "ServiceAccount")
        || [RBAC, "admissionregistration.k8s.io"].contains(&&*object.manifest.group)
    {
        return false;
    }
    let Some(coverage) = gate.webhook.as_ref().and_then(|it| it.coverage()) else {
        return match &gate.target {
            Target::Named(Kind::Conversion, name) => {
                *name == format!("{}.{}", object.resource.plural, object.resource.group)
            }
            Target::Named(Kind::ApiService, name) => {
                *name == format!("{}.{}", object.resource.version, object.resource.group)
            }
            _ => true,
        };
    };
    let selector = &coverage.namespace_selector;
    let by_namespace = match (&subject.namespace, &subject.namespace_labels) {
        (None, _) => true,
        (Some(_), Some(labels)) => selector.matches(labels),
        (Some(name), None) => selector.matches_name(name) != Some(false),
    };
    let selector = &coverage.object_selector;
    by_namespace
        && (selector.matches(&subject.labels)
            || pods.is_some_and(|pods| selector.matches(&pods.pod.labels)))
}

impl Matcher<'_> {
    /// `None` if neither the bundle nor the cluster shows the namespace.
    fn namespace_labels(&mut self, name: &str) -> Option<Arc<Labels>> {
        if let Some(known) = self.namespaces.get(name) {
            return known.clone();
        }
        let mut labels = self.context.namespace_labels.get(name).cloned();
        if let Some(step) = self.bundle.find("", "Namespace", "", name) {
            let own = self.bundle.objects[step].manifest.labels.clone();
            labels.get_or_insert_default().extend(own);
        }
        let labels = labels.map(|mut labels| {
            labels.insert(NAMESPACE_NAME.into(), name.into());
            Arc::new(labels)
        });
        self.namespaces.insert(name.into(), labels.clone());
        labels
    }

    /// `manifest` is the object's own, or that of something made for it.
    fn subject(
        &mut self,
        object: &Object,
        manifest: &Manifest,
        kind: Arc<Resource>,
    ) -> AdmissionRequest {
        let namespace = object.namespace.clone();
        AdmissionRequest {
            origin: Origin::Manifest,
            resource: kind,
            operation: Operation::Create,
            name: object.name().into(),
            labels: manifest.labels.clone(),
            namespace_labels: namespace.as_ref().and_then(|it| self.namespace_labels(it)),
            namespace,
            raw: manifest.raw.clone(),
            trigger: None,
        }
    }

    fn collect(
        &self,
        subject: &AdmissionRequest,
        through: Through,
        seen: &mut BTreeMap<StepId, Through>,
    ) {
        for gate in self.index.candidates(subject) {
            let gate = &self.gates[gate];
            // Such a webhook cannot keep a pod from starting, and what it skips there is not the user's.
            let is_harmless = through == Through::Startup && gate.fails_open();
            if !is_harmless && gate.webhook.as_ref().is_some_and(|it| sees(it, subject)) {
                seen.insert(gate.step, through);
            }
        }
    }

    /// The requests that controllers make for a workload, in the order of `Through`.
    fn collect_pods(
        &mut self,
        object: &Object,
        pods: &Pods,
        is_server: bool,
        seen: &mut BTreeMap<StepId, Through>,
    ) {
        let mut requests = Vec::new();
        if object.is("apps", "Deployment") {
            requests.push(("apps", "replicasets", "ReplicaSet", Through::Pods));
        } else if object.is("batch", "CronJob") {
            requests.push(("batch", "jobs", "Job", Through::Pods));
        }
        if !object.is("", "Pod") {
            requests.push(("", "pods", "Pod", Through::Pods));
        }
        if is_server {
            let is_awaited = |(kind, name): &(&str, String)| {
                *kind == "Secret" && self.bundle.find("", kind, object.scope(), name).is_none()
            };
            if pods.references.iter().any(is_awaited) {
                requests.push(("", "secrets", "Secret", Through::Startup));
            }
            requests.extend([
                ("", "pods/binding", "Binding", Through::Startup),
                ("", "pods/status", "Pod", Through::Startup),
                (
                    "",
                    "serviceaccounts/token",
                    "TokenRequest",
                    Through::Startup,
                ),
                ("", "endpoints", "Endpoints", Through::Startup),
                (
                    "discovery.k8s.io",
                    "endpointslices",
                    "EndpointSlice",
                    Through::Startup,
                ),
            ]);
        }
        for (group, name, kind, through) in requests {
            let (plural, subresource) = name.split_once('/').unwrap_or((name, ""));
            let resource = Resource {
                subresource: subresource.into(),
                ..Resource::new(group, "v1", plural, kind, true)
            };
            let subject = self.subject(object, &pods.pod, Arc::new(resource));
            self.collect(&subject, through, seen);
        }
    }
}

/// Whether the object exists is not known, so a create and an update both count, and so does "maybe".
fn sees(webhook: &Webhook, subject: &AdmissionRequest) -> bool {
    [Operation::Create, Operation::Update]
        .into_iter()
        .any(|operation| reaches_as(subject, operation, webhook) != Match::No)
}

impl Index {
    fn new(bundle: &Bundle, gates: &[Gate]) -> Self {
        let mut index = Self::default();
        let mut required = HashMap::new();
        for (number, gate) in gates.iter().enumerate() {
            let Some(webhook) = &gate.webhook else {
                continue;
            };
            let Some(coverage) = webhook.coverage() else {
                continue;
            };
            let label = gate.registration.and_then(|step| {
                let labels = required
                    .entry(step)
                    .or_insert_with(|| required_labels(&bundle.objects[step]));
                labels.get(&webhook.name).cloned()
            });
            let mut keys = BTreeSet::new();
            for rule in &coverage.rules {
                for resource in &rule.resources {
                    let plural = resource.split('/').next().unwrap_or_default();
                    let key = |group: &String| (group.clone(), plural.to_owned());
                    keys.extend(rule.api_groups.iter().map(key));
                }
            }
            for key in keys {
                let candidates = index.0.entry(key).or_default();
                match &label {
                    Some(label) => {
                        let with_label = candidates.by_label.entry(label.clone()).or_default();
                        with_label.push(number);
                        if label.0 != NAMESPACE_NAME {
                            candidates.by_unknown_label.push(number);
                        }
                    }
                    None => candidates.always.push(number),
                }
            }
        }
        index
    }

    fn candidates(&self, subject: &AdmissionRequest) -> BTreeSet<usize> {
        let mut found = BTreeSet::new();
        let mut groups = equivalent_groups(&subject.resource);
        groups.push("*");
        for group in groups {
            for plural in [subject.resource.plural.as_str(), "*"] {
                if let Some(candidates) = self.0.get(&(group.into(), plural.into())) {
                    candidates.collect(subject, &mut found);
                }
            }
        }
        found
    }
}

impl Candidates {
    fn collect(&self, subject: &AdmissionRequest, found: &mut BTreeSet<usize>) {
        found.extend(&self.always);
        let labels = match (&subject.namespace, &subject.namespace_labels) {
            (Some(_), Some(labels)) => Labels::clone(labels),
            (Some(name), None) => {
                found.extend(&self.by_unknown_label);
                Labels::from([(NAMESPACE_NAME.into(), name.clone())])
            }
            (None, _) if subject.resource.is_namespace() => subject.effective_labels(),
            // A namespaceSelector does not narrow what lives in no namespace.
            (None, _) => return found.extend(self.by_label.values().flatten()),
        };
        for label in labels {
            found.extend(self.by_label.get(&label).into_iter().flatten());
        }
    }
}

/// For each entry of a configuration, one label that its `namespaceSelector` requires.
fn required_labels(configuration: &Object) -> HashMap<String, Label> {
    let value = configuration.manifest.raw.value();
    let mut required = HashMap::new();
    for entry in items(&value["webhooks"]) {
        let labels = entry["namespaceSelector"]["matchLabels"].as_object();
        if let Some((key, value)) = labels.and_then(|labels| labels.iter().next())
            && let (Some(name), Some(value)) = (text(&entry["name"]), value.as_str())
        {
            required.insert(name.into(), (key.clone(), value.into()));
        }
    }
    required
}
