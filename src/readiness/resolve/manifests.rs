//! Turns the user's objects, from `-f`, a write or `--probe`, into requests.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::catalog::{self, InNamespace, Undiscovered};
use super::{Entry, Lookup, Question, could_not_read};
use crate::k8s::admission::matching::{
    Match, by_namespace, covers, equivalent_groups, may_cover, may_cover_as, reaches_as,
};
use crate::k8s::kinds::is_built_in_group;
use crate::k8s::request::{
    AdmissionRequest, Manifest, Operation, Origin, PROBE_NAME, RawObject, Resource, Trigger,
    api_version,
};
use crate::k8s::selector::{Labels, NAMESPACE_NAME, Selector};
use crate::k8s::snapshot::{ApiError, LabelsByName, Query};
use crate::k8s::webhook::{Kind, Rule, Webhook};
use crate::k8s::write::Write;
use crate::readiness::cause::{Cause, Finding};

/// What must be in place before some objects can be written.
#[derive(Default)]
pub struct Needs {
    /// By resource, so that a webhook's rules are looked at once for each.
    requests: Vec<(Arc<Resource>, Vec<Arc<AdmissionRequest>>)>,
    /// The requests whose object may be stored already.
    named: Vec<Arc<AdmissionRequest>>,
    /// The CRDs and APIServices that may serve their kinds.
    pub providers: BTreeSet<(Kind, String)>,
    pub unserved: Vec<Finding>,
}

impl Needs {
    pub fn of(question: &Question, lookup: &mut Lookup<'_>) -> Self {
        let mut needs = Self::default();
        // A namespace that the manifests bring along gains its labels before their objects arrive.
        let mut brought: HashMap<&str, Labels> = HashMap::new();
        for namespace in question
            .objects()
            .filter(|object| object.kind == "Namespace")
        {
            let name = namespace.name.as_deref().unwrap_or_default();
            brought
                .entry(name)
                .or_default()
                .extend(namespace.labels.clone());
        }
        let (mut kinds, mut namespaces) = (BTreeMap::new(), HashMap::new());
        for (position, manifest) in question.objects().enumerate() {
            let Manifest {
                group,
                version,
                kind,
                ..
            } = manifest;
            let index = kinds.entry((group, version, kind)).or_insert_with(|| {
                let resource = needs.resource(manifest, question, lookup)?;
                needs.requests.push((resource, Vec::new()));
                Some(needs.requests.len() - 1)
            });
            let Some(index) = index else { continue };
            let name = manifest
                .namespace
                .as_deref()
                .unwrap_or(question.namespace());
            let namespace = namespaces.entry(name).or_insert_with(|| {
                in_namespace(name, brought.remove(name).unwrap_or_default(), lookup)
            });
            let (resource, requests) = &mut needs.requests[*index];
            let request = Arc::new(request(manifest, Origin::Manifest, resource, namespace));
            // The rest are a workload's pods, or a write, which is its own test.
            if position < question.options.manifests.len() && manifest.name.is_some() {
                needs.named.push(request.clone());
            }
            requests.push(request);
        }
        if let Some(Write::Request {
            resource,
            operation,
            namespace,
            name,
        }) = &question.options.write
        {
            let labels = |name: &String| in_namespace(name, Labels::new(), lookup).labels;
            let request = AdmissionRequest {
                origin: Origin::Unseen,
                resource: resource.clone().into(),
                operation: *operation,
                name: name.clone(),
                labels: Labels::new(),
                namespace: namespace.clone(),
                namespace_labels: namespace.as_ref().and_then(labels),
                raw: RawObject::new(serde_json::json!({})),
                trigger: None,
            };
            needs.add_provider(resource);
            needs
                .requests
                .push((request.resource.clone(), vec![request.into()]));
        }
        needs
    }

    /// For each resource, the first object that the webhook may see.
    pub fn seen_by<'a>(
        &'a self,
        webhook: &'a Webhook,
    ) -> impl Iterator<Item = Arc<AdmissionRequest>> + 'a {
        let covered = self
            .requests
            .iter()
            .filter(|(resource, _)| may_cover(webhook, resource));
        covered.filter_map(|(_, requests)| {
            requests
                .iter()
                .find_map(|request| as_seen_by(request, webhook))
        })
    }

    /// Whether writing the objects could make the API server call an admission webhook.
    pub fn intercepted_by(&self, webhook: &Webhook, lookup: &mut Lookup<'_>) -> bool {
        let rules = webhook
            .coverage()
            .map_or(&[][..], |coverage| &coverage.rules);
        self.seen_by(webhook).any(|request| {
            let covered = |resource: &Resource| {
                rules
                    .iter()
                    .any(|rule| covers(rule, resource, request.operation))
            };
            covered(&request.resource)
                || equivalents(&request.resource, lookup)
                    .map_or(true, |all| all.iter().any(covered))
        }) || (webhook
            .coverage()
            .is_some_and(|coverage| !coverage.object_selector.is_empty())
            && self.updates_reach(webhook, lookup))
    }

    /// Whether one of the objects may be stored already, so that the webhook would see its update. An
    /// `objectSelector` matches the old object or the new, and the new keeps the labels that others have set.
    pub fn updates_reach(&self, webhook: &Webhook, lookup: &mut Lookup<'_>) -> bool {
        let Some(coverage) = webhook.coverage() else {
            return false;
        };
        let is_covered = |request: &&Arc<AdmissionRequest>| {
            may_cover_as(coverage, &request.resource, Operation::Update)
                && by_namespace(coverage, request) != Match::No
        };
        self.named.iter().filter(is_covered).any(|request| {
            let is_selected = match stored_labels(request, lookup) {
                Ok(None) => false,
                Ok(Some(old)) => {
                    let merged = old
                        .clone()
                        .into_iter()
                        .chain(request.labels.clone())
                        .collect();
                    [old, &request.labels, &merged]
                        .iter()
                        .any(|labels| coverage.object_selector.matches(labels))
                }
                Err(Undiscovered) => true,
            };
            let whatever_its_labels = || AdmissionRequest {
                origin: Origin::Unseen,
                ..AdmissionRequest::clone(request)
            };
            is_selected
                && reaches_as(&whatever_its_labels(), Operation::Update, webhook) != Match::No
        })
    }

    /// Whether any of the objects is of this resource, in its version.
    pub fn has(&self, resource: &Resource) -> bool {
        let mut resources = self.requests.iter().map(|(resource, _)| resource);
        resources.any(|met| {
            (&met.group, &met.version, &met.plural)
                == (&resource.group, &resource.version, &resource.plural)
        })
    }

    fn add_provider(&mut self, resource: &Resource) {
        if !is_built_in_group(&resource.group) {
            self.providers
                .insert((Kind::Conversion, catalog::crd_name(resource)));
        }
    }

    fn resource(
        &mut self,
        manifest: &Manifest,
        question: &Question,
        lookup: &mut Lookup<'_>,
    ) -> Option<Arc<Resource>> {
        let Manifest {
            group,
            version,
            kind,
            place,
            ..
        } = manifest;
        let mut crds = question.crds.iter();
        let found = match crds.find(|crd| crd.spec.group == *group && crd.spec.names.kind == *kind)
        {
            Some(crd) => Ok(Some(catalog::defined_by(crd, version).into())),
            None => catalog::by_kind(group, version, kind, lookup),
        };
        match &found {
            // The CRD may be in the cluster already, with its conversion webhook, even if the
            // manifests bring it too.
            Ok(Some(resource)) => self.add_provider(resource),
            Ok(None) => self.unserved.push(unserved(manifest)),
            Err(Undiscovered) => {
                let query = Query::Resources(group.clone(), version.clone());
                let finding = could_not_read(lookup.error(&query)?, &query.permission());
                self.providers
                    .insert((Kind::ApiService, format!("{version}.{group}")));
                self.unserved
                    .push(finding.and(format_args!("{place} needs it")));
            }
        }
        found.ok().flatten()
    }
}

/// `None` if no such object is stored, or the answer is still to come. Secrets are never listed.
fn stored_labels<'a>(
    request: &AdmissionRequest,
    lookup: &mut Lookup<'a>,
) -> Result<Option<&'a Labels>, Undiscovered> {
    if request.resource.group.is_empty() && request.resource.plural == "secrets" {
        return Err(Undiscovered);
    }
    let query = Query::Labels(request.collection_path());
    match (lookup.one::<LabelsByName>(&query), lookup.error(&query)) {
        (Ok(Some(stored)), _) => Ok(stored.0.get(&request.name)),
        (_, None | Some(ApiError::NotFound)) => Ok(None),
        (_, Some(_)) => Err(Undiscovered),
    }
}

/// The resource in each version that `matchPolicy: Equivalent` goes through.
fn equivalents(
    resource: &Resource,
    lookup: &mut Lookup<'_>,
) -> Result<Vec<Resource>, Undiscovered> {
    let in_version = |(group, version)| Resource {
        group,
        version,
        ..resource.clone()
    };
    if !is_built_in_group(&resource.group) {
        let listed = catalog::with_listed_versions(resource.clone(), lookup).listed_versions;
        if listed.is_empty() {
            return Err(Undiscovered);
        }
        return Ok(listed
            .into_iter()
            .map(|version| in_version((resource.group.clone(), version)))
            .collect());
    }
    let any_version = Rule {
        api_groups: equivalent_groups(resource)
            .into_iter()
            .map(String::from)
            .collect(),
        api_versions: vec!["*".into()],
        ..Rule::default()
    };
    let mut found = Vec::new();
    for (group, version) in catalog::versions(&any_version, lookup)? {
        let served = catalog::resources(&group, &version, lookup)?;
        if served.iter().any(|served| served.plural == resource.plural) {
            found.push(in_version((group, version)));
        }
    }
    Ok(found)
}

fn unserved(
    Manifest {
        group,
        version,
        kind,
        place,
        ..
    }: &Manifest,
) -> Finding {
    let api_version = api_version(group, version);
    let message =
        format!("the cluster does not serve {kind} in {api_version} yet, which {place} uses");
    Finding::new(Cause::CrdNotEstablished, message)
        .fix("install its CustomResourceDefinition, or correct apiVersion and kind")
}

fn in_namespace(name: &str, added: Labels, lookup: &mut Lookup<'_>) -> InNamespace {
    let labels = catalog::namespace_labels(name, lookup).map(|existing| {
        let mut labels = existing.cloned().unwrap_or_default();
        labels.extend(added);
        labels.insert(NAMESPACE_NAME.into(), name.into());
        Arc::new(labels)
    });
    InNamespace {
        name: name.into(),
        labels,
    }
}

fn request(
    manifest: &Manifest,
    origin: Origin,
    resource: &Arc<Resource>,
    namespace: &InNamespace,
) -> AdmissionRequest {
    AdmissionRequest {
        origin,
        resource: resource.clone(),
        operation: Operation::Create,
        name: manifest.name.clone().unwrap_or_else(|| PROBE_NAME.into()),
        labels: manifest.labels.clone(),
        namespace: resource.namespaced.then(|| namespace.name.clone()),
        namespace_labels: namespace.labels.clone().filter(|_| resource.namespaced),
        raw: manifest.raw.clone(),
        trigger: Some(Trigger::Create),
    }
}

/// The object as a webhook would meet it on `kubectl apply`: as a create, or failing that as an update.
pub fn as_seen_by(
    request: &Arc<AdmissionRequest>,
    webhook: &Webhook,
) -> Option<Arc<AdmissionRequest>> {
    if reaches_as(request, request.operation, webhook) != Match::No {
        return Some(request.clone());
    }
    let as_update = request.origin != Origin::Unseen
        && reaches_as(request, Operation::Update, webhook) != Match::No;
    as_update.then(|| {
        Arc::new(AdmissionRequest {
            operation: Operation::Update,
            trigger: None,
            ..AdmissionRequest::clone(request)
        })
    })
}

#[derive(Default)]
pub struct Probes {
    pub requests: Vec<Arc<AdmissionRequest>>,
    /// A probe that no targeted webhook would see keeps the gate shut: it was given to prove something.
    pub unmatched: Vec<Entry>,
}

pub fn probes(question: &Question, targeted: &[Arc<Webhook>], lookup: &mut Lookup<'_>) -> Probes {
    let mut probes = Probes::default();
    for manifest in &question.options.probes {
        match probe(manifest, question, targeted, lookup) {
            Ok(request) => probes.requests.push(request),
            Err(finding) => probes.unmatched.push(Entry {
                target: format!("--probe {}", manifest.place),
                finding: Some(lookup.gap.clone().unwrap_or(finding)),
                ..Entry::default()
            }),
        }
    }
    probes
}

/// A probe that names no namespace goes to one that a targeted webhook admits: charts often exempt their own.
fn probe(
    manifest: &Manifest,
    question: &Question,
    targeted: &[Arc<Webhook>],
    lookup: &mut Lookup<'_>,
) -> Result<Arc<AdmissionRequest>, Finding> {
    let Manifest {
        group,
        version,
        kind,
        place,
        ..
    } = manifest;
    let Ok(Some(resource)) = catalog::by_kind(group, version, kind, lookup) else {
        return Err(unserved(manifest));
    };
    for webhook in targeted {
        let namespaces = match (&manifest.namespace, webhook.coverage()) {
            _ if !resource.namespaced => vec![InNamespace::default()],
            (Some(name), _) => vec![in_namespace(name, Labels::new(), lookup)],
            (None, Some(coverage)) => {
                catalog::admitted(&coverage.namespace_selector, question, lookup)
            }
            (None, None) => catalog::admitted(&Selector::default(), question, lookup),
        };
        for namespace in &namespaces {
            let request = Arc::new(request(manifest, Origin::Probe, &resource, namespace));
            if as_seen_by(&request, webhook).is_some() {
                return Ok(request);
            }
        }
    }
    let message = format!("no targeted webhook intercepts the {kind} in {place}");
    let fix = "give a --probe that the webhook's rules, namespaceSelector and objectSelector match";
    Err(Finding::new(Cause::Unproven, message).fix(fix))
}
