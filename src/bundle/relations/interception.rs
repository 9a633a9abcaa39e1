//! Which admission webhooks would see an object, or what controllers make for it.
//!
//! Webhooks that match alike form one class, and objects that the same classes see share one list,
//! so a thousand webhooks on all pods cost no more than one.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::kind::Through;
use crate::bundle::facts::ClusterFacts;
use crate::bundle::objects::{Bundle, Object, ObjectId, RBAC};
use crate::bundle::pods::Pods;
use crate::bundle::rbac::{Rbac, RoleRule, WRITE};
use crate::bundle::webhooks::{KnownWebhook, WebhookId};
use crate::k8s::admission::matching::{Match, equivalent_groups, reaches_as};
use crate::k8s::admission::workload::claims_of;
use crate::k8s::request::{AdmissionRequest, Manifest, Operation, Origin, Resource};
use crate::k8s::selector::{Labels, NAMESPACE_NAME};
use crate::k8s::target::Target;
use crate::k8s::webhook::{Coverage, Kind, Webhook};

/// What the control plane writes between a pod's creation and its becoming an endpoint: the group,
/// resource and kind.
const STARTUP: [(&str, &str, &str); 5] = [
    ("", "pods/binding", "Binding"),
    ("", "pods/status", "Pod"),
    ("", "serviceaccounts/token", "TokenRequest"),
    ("", "endpoints", "Endpoints"),
    ("discovery.k8s.io", "endpointslices", "EndpointSlice"),
];

/// Indices into `Interceptions::classes`, each with the last request in which that class meets an object.
pub type SeenBy = Arc<[(usize, Through)]>;

pub struct Interceptions {
    pub classes: Vec<Vec<WebhookId>>,
    /// For each object.
    pub seen_by: Vec<SeenBy>,
}

/// A label's key and value.
type Label = (String, String);

/// The classes with a rule on one group and resource, by a label that they require of a namespace.
#[derive(Default)]
struct Candidates {
    always: Vec<usize>,
    by_label: HashMap<Label, Vec<usize>>,
    /// The classes of `by_label` that require a label other than the namespace's name.
    by_unknown_label: Vec<usize>,
}

struct Matcher<'a> {
    bundle: &'a Bundle,
    facts: &'a ClusterFacts,
    /// One webhook of each class.
    examples: Vec<&'a KnownWebhook>,
    /// By the group and resource of a rule, as it spells them.
    index: HashMap<(String, String), Candidates>,
    /// The plurals that rules name in each group, less those of kinds that are known.
    unclaimed_plurals: HashMap<&'a str, BTreeSet<&'a str>>,
}

impl Interceptions {
    /// Whether an object exists is not known, so a create and an update both count.
    pub fn of(
        bundle: &Bundle,
        rbac: &Rbac,
        webhooks: &[KnownWebhook],
        facts: &ClusterFacts,
    ) -> Self {
        let operations = |_| &[Operation::Create, Operation::Update][..];
        Self::for_operations(bundle, rbac, webhooks, facts, operations)
    }

    pub fn for_operations(
        bundle: &Bundle,
        rbac: &Rbac,
        webhooks: &[KnownWebhook],
        facts: &ClusterFacts,
        operations: impl Fn(ObjectId) -> &'static [Operation],
    ) -> Self {
        let (mut classes, mut by_key) = (Vec::<Vec<WebhookId>>::new(), HashMap::new());
        for (id, webhook) in (0..).map(WebhookId).zip(webhooks) {
            if webhook.coverage().is_some() || webhook.lacks_rules() {
                let target = webhook.lacks_rules().then(|| webhook.target.to_string());
                let key = (webhook.coverage(), webhook.fails_open(), target);
                let class = *by_key.entry(key).or_insert(classes.len());
                classes.resize(by_key.len(), Vec::new());
                classes[class].push(id);
            }
        }
        let examples = classes.iter().map(|class| &webhooks[class[0].0]).collect();
        let matcher = Matcher::new(bundle, facts, examples);
        let without_rules =
            (0..classes.len()).filter(|class| matcher.examples[*class].lacks_rules());
        let without_rules: Vec<usize> = without_rules.collect();
        let servers: HashSet<&ObjectId> = webhooks
            .iter()
            .flat_map(|known| &known.server.workloads)
            .collect();
        let mut distinct: HashSet<SeenBy> = HashSet::new();
        let mut seen_by = Vec::with_capacity(bundle.objects.len());
        for (id, object) in bundle.each() {
            let mut requests = matcher.requests_for(object);
            let starts = servers.contains(&id) && operations(id).contains(&Operation::Create);
            if let Some(pods) = object.pods.as_deref().filter(|_| starts) {
                requests.extend(matcher.startup_requests(object, pods, rbac));
            }
            let mut seen = matcher.classes_seeing(&requests, operations(id));
            let unsure = without_rules
                .iter()
                .filter(|class| may_intercept(matcher.examples[**class], object, &requests[0].0));
            seen.extend(unsure.map(|class| (*class, Through::UnknownRules)));
            let seen: SeenBy = seen.into_iter().collect();
            distinct.insert(seen.clone());
            seen_by.extend(distinct.get(&seen).cloned());
        }
        Self { classes, seen_by }
    }
}

/// With no rules to go by, a webhook is taken to see all that its selectors admit, but for the
/// kinds that a server's start depends on in ways that no manifest shows.
fn may_intercept(webhook: &KnownWebhook, object: &Object, request: &AdmissionRequest) -> bool {
    let resource = &object.resource;
    if object.registers().is_some()
        || resource.is_namespace()
        || object.is("", "ServiceAccount")
        || [RBAC, "admissionregistration.k8s.io"].contains(&&*resource.group)
    {
        return false;
    }
    let Some(coverage) = webhook.coverage() else {
        return match &webhook.target {
            Target::Named(Kind::Conversion, name) => {
                *name == format!("{}.{}", resource.plural, resource.group)
            }
            Target::Named(Kind::ApiService, name) => {
                *name == format!("{}.{}", resource.version, resource.group)
            }
            _ => true,
        };
    };
    let selector = &coverage.namespace_selector;
    let by_namespace = match (&request.namespace, &request.namespace_labels) {
        (None, _) => true,
        (Some(_), Some(labels)) => selector.matches(labels),
        (Some(name), None) => selector.matches_name(name) != Some(false),
    };
    let pod_labels = object.pods.iter().map(|pods| &pods.pod.labels);
    let mut labels = pod_labels.chain([&request.labels]);
    by_namespace && labels.any(|labels| coverage.object_selector.matches(labels))
}

impl<'a> Matcher<'a> {
    fn new(bundle: &'a Bundle, facts: &'a ClusterFacts, examples: Vec<&'a KnownWebhook>) -> Self {
        let mut index: HashMap<_, Candidates> = HashMap::new();
        let mut unclaimed_plurals: HashMap<_, BTreeSet<_>> = HashMap::new();
        for (class, example) in examples.iter().enumerate() {
            let Some(coverage) = example.coverage() else {
                continue;
            };
            let label = coverage.namespace_selector.required_label();
            for (group, plural) in named_resources(coverage) {
                let candidates = index.entry((group.into(), plural.into())).or_default();
                candidates.add(class, label.clone());
                let is_defined =
                    |name: String| bundle.registration(Kind::Conversion, &name).is_some();
                if plural != "*" && !is_defined(format!("{plural}.{group}")) {
                    unclaimed_plurals.entry(group).or_default().insert(plural);
                }
            }
        }
        Self {
            bundle,
            facts,
            examples,
            index,
            unclaimed_plurals,
        }
    }

    /// `None` if neither the bundle nor the cluster shows the namespace.
    fn namespace_labels(&self, name: &str) -> Option<Arc<Labels>> {
        let mut labels = self.facts.namespace_labels.get(name).cloned();
        if let Some(id) = self.bundle.find("", "Namespace", "", name) {
            let added = self.bundle[id].manifest.labels.clone();
            labels.get_or_insert_default().extend(added);
        }
        labels.as_mut()?.insert(NAMESPACE_NAME.into(), name.into());
        labels.map(Arc::new)
    }

    /// `manifest` is the object's own, or that of something made for it.
    fn request(
        &self,
        object: &Object,
        manifest: &Manifest,
        resource: Resource,
    ) -> AdmissionRequest {
        let namespace = (object.namespace.as_ref()).unwrap_or(&self.facts.namespace);
        let labels = self.namespace_labels(namespace);
        AdmissionRequest::create(
            manifest,
            Origin::Manifest,
            Arc::new(resource),
            namespace,
            labels,
        )
    }

    /// The object's own write comes first.
    fn requests_for(&self, object: &Object) -> Vec<(AdmissionRequest, Through)> {
        let as_resource = |resource| {
            (
                self.request(object, &object.manifest, resource),
                Through::Itself,
            )
        };
        let mut requests: Vec<_> = self
            .possible_resources(object)
            .into_iter()
            .map(as_resource)
            .collect();
        let Some(pods) = &object.pods else {
            return requests;
        };
        let made = [
            (
                object.is("apps", "Deployment"),
                ("apps", "replicasets", "ReplicaSet"),
            ),
            (object.is("batch", "CronJob"), ("batch", "jobs", "Job")),
            (!object.is("", "Pod"), ("", "pods", "Pod")),
        ];
        for (_, resource) in made.into_iter().filter(|(is_made, _)| *is_made) {
            requests.push((
                self.request(object, &pods.pod, built_in(resource)),
                Through::Pods,
            ));
        }
        for claim in claims_of(&object.manifest, &pods.pod) {
            let resource = built_in(("", "persistentvolumeclaims", "PersistentVolumeClaim"));
            requests.push((self.request(object, &claim, resource), Through::Pods));
        }
        requests
    }

    /// One resource, unless its plural and scope are guesses: then every one that it could be.
    fn possible_resources(&self, object: &Object) -> Vec<Resource> {
        let mut resources = vec![Resource::clone(&object.resource)];
        if !object.has_guessed_resource() {
            return resources;
        }
        let unclaimed = |group| self.unclaimed_plurals.get(group).into_iter().flatten();
        let singular = object.manifest.kind.to_lowercase();
        let stem = singular.trim_end_matches(['y', 'e', 'x', 's']);
        let in_any_group = unclaimed("*").filter(|plural| plural.starts_with(stem));
        let plurals = unclaimed(&object.manifest.group).chain(in_any_group);
        resources.extend(plurals.map(|plural| Resource {
            plural: (*plural).into(),
            ..Resource::clone(&object.resource)
        }));
        for mut resource in resources.clone() {
            resource.namespaced = !resource.namespaced;
            resources.push(resource);
        }
        resources
    }

    /// What the control plane writes as a server starts, and what the server itself may write.
    fn startup_requests(
        &self,
        server: &Object,
        pods: &Pods,
        rbac: &Rbac,
    ) -> Vec<(AdmissionRequest, Through)> {
        let mut resources = BTreeSet::from(STARTUP);
        let is_awaited = |(kind, name): &(&str, String)| {
            *kind == "Secret" && self.bundle.find("", kind, server.scope(), name).is_none()
        };
        if pods.references.iter().any(is_awaited) {
            resources.insert(("", "secrets", "Secret"));
        }
        for rule in rbac.rules(server) {
            for (group, plural) in rule
                .named()
                .filter(|(group, plural)| *group != "*" && *plural != "*")
            {
                if is_written_at_start(rule, group, plural) {
                    resources.insert((group, plural, ""));
                }
            }
        }
        let request = |resource| {
            (
                self.request(server, &pods.pod, built_in(resource)),
                Through::Startup,
            )
        };
        let mut requests: Vec<_> = resources.into_iter().map(request).collect();
        // The labels of what the server writes are not known.
        for (request, _) in requests
            .iter_mut()
            .filter(|(request, _)| request.resource.kind.is_empty())
        {
            request.origin = Origin::Unseen;
        }
        requests
    }

    fn classes_seeing(
        &self,
        requests: &[(AdmissionRequest, Through)],
        operations: &[Operation],
    ) -> BTreeMap<usize, Through> {
        let mut seen = BTreeMap::new();
        for (request, through) in requests {
            for class in self.candidates(request) {
                let example = self.examples[class];
                // Such a webhook cannot keep a pod from starting, and what it skips there is not the user's.
                let is_harmless = *through == Through::Startup && example.fails_open();
                let sees = |webhook: &Webhook| sees(webhook, request, operations);
                if !is_harmless
                    && seen.get(&class) != Some(through)
                    && example.webhook.as_deref().is_some_and(sees)
                {
                    seen.insert(class, *through);
                }
            }
        }
        seen
    }

    fn candidates(&self, request: &AdmissionRequest) -> Vec<usize> {
        let mut found = Vec::new();
        for group in equivalent_groups(&request.resource)
            .into_iter()
            .chain(["*"])
        {
            for plural in [request.resource.plural.as_str(), "*"] {
                if let Some(candidates) = self.index.get(&(group.into(), plural.into())) {
                    candidates.collect(request, &mut found);
                }
            }
        }
        found
    }
}

/// Whether a rule suggests that a server writes a resource before it answers: to take a lock, or to
/// store its certificate or its defaults. Scaffolding grants every verb on an operator's own kinds,
/// so of those only a right to create and not to delete says anything.
fn is_written_at_start(rule: &RoleRule, group: &str, plural: &str) -> bool {
    match plural {
        "leases" | "configmaps" | "secrets" | "services" | "endpoints" | "events" => {
            rule.allows(WRITE, group, plural)
        }
        _ => rule.allows(&["create"], group, plural) && !rule.allows(&["delete"], group, plural),
    }
}

fn built_in((group, name, kind): (&str, &str, &str)) -> Resource {
    let (plural, subresource) = name.split_once('/').unwrap_or((name, ""));
    Resource {
        subresource: subresource.into(),
        ..Resource::new(group, "v1", plural, kind, true)
    }
}

/// The groups and plurals in a webhook's rules.
fn named_resources(coverage: &Coverage) -> BTreeSet<(&str, &str)> {
    let mut named = BTreeSet::new();
    for rule in &coverage.rules {
        for resource in &rule.resources {
            let plural = resource.split('/').next().unwrap_or_default();
            named.extend(rule.api_groups.iter().map(|group| (group.as_str(), plural)));
        }
    }
    named
}

/// "Maybe" counts.
fn sees(webhook: &Webhook, request: &AdmissionRequest, operations: &[Operation]) -> bool {
    (operations.iter()).any(|operation| reaches_as(request, *operation, webhook) != Match::No)
}

impl Candidates {
    fn add(&mut self, class: usize, required: Option<Label>) {
        let Some(label) = required else {
            return self.always.push(class);
        };
        self.by_unknown_label
            .extend((label.0 != NAMESPACE_NAME).then_some(class));
        self.by_label.entry(label).or_default().push(class);
    }

    fn collect(&self, request: &AdmissionRequest, found: &mut Vec<usize>) {
        found.extend(&self.always);
        let labels = match (&request.namespace, &request.namespace_labels) {
            (Some(_), Some(labels)) => Labels::clone(labels),
            (Some(name), None) => {
                found.extend(&self.by_unknown_label);
                Labels::from([(NAMESPACE_NAME.into(), name.clone())])
            }
            (None, _) if request.resource.is_namespace() => request.effective_labels(),
            // A namespaceSelector does not narrow what lives in no namespace.
            (None, _) => return found.extend(self.by_label.values().flatten()),
        };
        for label in labels {
            found.extend(self.by_label.get(&label).into_iter().flatten());
        }
    }
}
