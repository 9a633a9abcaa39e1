//! Turns the user's objects, from `-f` and `--probe`, into subjects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::catalog::{self, Place, Undiscovered};
use super::select::Selected;
use super::{Entry, Lookup};
use crate::admission::matching::{Match, covers, equivalent_groups, reaches};
use crate::admission::workload::pod_of;
use crate::model::cause::{Cause, Finding};
use crate::model::objects::Crd;
use crate::model::options::{Location, Options};
use crate::model::selector::{Labels, NAMESPACE_NAME, Selector};
use crate::model::snapshot::Query;
use crate::model::subject::{
    Manifest, Operation, Origin, PROBE_NAME, Request, Resource, Subject, api_version,
};
use crate::model::webhook::{Kind, Rule, Webhook};
use crate::sample::builtin::BUILTINS;

/// What must be in place before the manifests of `-f` can be applied.
#[derive(Default)]
pub struct Needs {
    pub subjects: Vec<Arc<Subject>>,
    /// The CRDs and APIServices that may serve their kinds.
    pub providers: BTreeSet<(Kind, String)>,
    pub unserved: Vec<Finding>,
    /// The CRDs that the manifests bring.
    defined: Vec<Crd>,
}

pub fn needs(options: &Options, location: &Location, lookup: &mut Lookup<'_>) -> Needs {
    let of_kind = |kind: &'static str| {
        options
            .manifests
            .iter()
            .filter(move |manifest| manifest.kind == kind)
    };
    let defined: Vec<Crd> = of_kind("CustomResourceDefinition")
        .filter_map(|m| m.template.decode())
        .collect();
    let mut needs = Needs {
        defined,
        ..Needs::default()
    };
    let mut kinds = BTreeMap::new();
    let mut places: BTreeMap<&str, Place> = BTreeMap::new();
    let pods: Vec<Manifest> = options.manifests.iter().filter_map(pod_of).collect();
    for manifest in options.manifests.iter().chain(&pods) {
        let Manifest {
            group,
            version,
            kind,
            ..
        } = manifest;
        let resource = kinds
            .entry((group, version, kind))
            .or_insert_with(|| needs.resource(manifest, lookup));
        let Some(resource) = resource else { continue };
        let namespace = manifest
            .namespace
            .as_deref()
            .unwrap_or(options.namespace(location));
        let place = places.entry(namespace).or_insert_with(|| {
            // A namespace that the manifests bring along gains its labels before their objects arrive.
            let brought = of_kind("Namespace").filter(|own| own.name.as_deref() == Some(namespace));
            place(
                namespace,
                brought.flat_map(|own| own.labels.clone()).collect(),
                lookup,
            )
        });
        needs.subjects.push(Arc::new(subject(
            manifest,
            Origin::Manifest,
            resource,
            place,
        )));
    }
    needs
}

impl Needs {
    /// Whether `kubectl apply` of the manifests could make the API server call a webhook.
    pub fn intercepted_by(&self, webhook: &Webhook, lookup: &mut Lookup<'_>) -> bool {
        let rules = webhook
            .coverage()
            .map_or(&[][..], |coverage| &coverage.rules);
        self.subjects
            .iter()
            .filter(|subject| as_seen_by(subject, webhook).is_some())
            .any(|subject| {
                let covered = |resource: &Resource| {
                    rules.iter().any(|rule| {
                        [Operation::Create, Operation::Update]
                            .iter()
                            .any(|op| covers(rule, resource, *op))
                    })
                };
                // `matchPolicy: Equivalent` counts only through a version that is served.
                covered(&subject.resource)
                    || self
                        .equivalents(&subject.resource, lookup)
                        .map_or(true, |all| all.iter().any(covered))
            })
    }

    fn equivalents(
        &self,
        resource: &Resource,
        lookup: &mut Lookup<'_>,
    ) -> Result<Vec<Resource>, Undiscovered> {
        if let Some(crd) = self.defined.iter().find(|crd| {
            crd.spec.group == resource.group && crd.spec.names.plural == resource.plural
        }) {
            let served = crd.spec.versions.iter().filter(|version| version.served);
            return Ok(served
                .map(|version| Resource {
                    version: version.name.clone(),
                    ..resource.clone()
                })
                .collect());
        }
        let api_groups = equivalent_groups(resource)
            .into_iter()
            .map(String::from)
            .collect();
        let mut found = Vec::new();
        for (group, version) in catalog::versions(
            &Rule {
                api_groups,
                api_versions: vec!["*".into()],
                ..Rule::default()
            },
            lookup,
        )? {
            found.extend(
                catalog::resources(&group, &version, lookup)?
                    .into_iter()
                    .filter(|own| own.full_name() == resource.plural),
            );
        }
        Ok(found)
    }

    fn resource(&mut self, manifest: &Manifest, lookup: &mut Lookup<'_>) -> Option<Arc<Resource>> {
        let Manifest {
            group,
            version,
            kind,
            ..
        } = manifest;
        if let Some(Crd { spec, .. }) = self
            .defined
            .iter()
            .find(|crd| crd.spec.group == *group && crd.spec.names.kind == *kind)
        {
            return Some(
                Resource::new(
                    group,
                    version,
                    &spec.names.plural,
                    kind,
                    spec.scope == "Namespaced",
                )
                .into(),
            );
        }
        match catalog::by_kind(group, version, kind, lookup) {
            Ok(Some(resource)) => {
                if group.contains('.') && !BUILTINS.iter().any(|own| own.resource.group == *group) {
                    self.providers
                        .insert((Kind::Conversion, format!("{}.{group}", resource.plural)));
                }
                return Some(resource);
            }
            Ok(None) => self.unserved.push(unserved(manifest)),
            Err(Undiscovered) => {
                let query = Query::Resources(group.clone(), version.clone());
                if let Some(error) = lookup.error(&query) {
                    self.providers
                        .insert((Kind::ApiService, format!("{version}.{group}")));
                    self.unserved.push(
                        error
                            .finding(&query.permission())
                            .and(format_args!("{} needs it", manifest.place)),
                    );
                }
            }
        }
        None
    }
}

fn unserved(manifest: &Manifest) -> Finding {
    let Manifest {
        group,
        version,
        kind,
        place,
        ..
    } = manifest;
    let message = format!(
        "the cluster does not serve {kind} in {} yet, which {place} uses",
        api_version(group, version)
    );
    Finding::new(Cause::CrdNotEstablished, message)
        .fix("install its CustomResourceDefinition, or correct apiVersion and kind")
}

fn place(namespace: &str, added: Labels, lookup: &mut Lookup<'_>) -> Place {
    let labels = catalog::namespace_labels(namespace, lookup).map(|existing| {
        let mut labels = existing.cloned().unwrap_or_default();
        labels.extend(
            added
                .into_iter()
                .chain([(NAMESPACE_NAME.to_owned(), namespace.to_owned())]),
        );
        Arc::new(labels)
    });
    (namespace.to_owned(), labels)
}

fn subject(
    manifest: &Manifest,
    origin: Origin,
    resource: &Arc<Resource>,
    (namespace, labels): &Place,
) -> Subject {
    Subject {
        origin,
        resource: resource.clone(),
        operation: Operation::Create,
        name: manifest.name.clone().unwrap_or_else(|| PROBE_NAME.into()),
        labels: manifest.labels.clone(),
        namespace: resource.namespaced.then(|| namespace.clone()),
        namespace_labels: labels.clone().filter(|_| resource.namespaced),
        template: manifest.template.clone(),
        request: Some(Request::Create),
    }
}

/// The object as a webhook would meet it on `kubectl apply`: as a create, or failing that as an update.
pub fn as_seen_by(subject: &Arc<Subject>, webhook: &Webhook) -> Option<Arc<Subject>> {
    if reaches(subject, webhook) != Match::No {
        return Some(subject.clone());
    }
    let update = Subject {
        operation: Operation::Update,
        request: None,
        ..Subject::clone(subject)
    };
    (reaches(&update, webhook) != Match::No).then(|| update.into())
}

#[derive(Default)]
pub struct Probes {
    pub subjects: Vec<Arc<Subject>>,
    /// A probe that no targeted webhook would see keeps the gate shut: it was given to prove something.
    pub unmatched: Vec<Entry>,
}

pub fn probes(
    options: &Options,
    location: &Location,
    targeted: &[Selected],
    lookup: &mut Lookup<'_>,
) -> Probes {
    let mut probes = Probes::default();
    for manifest in &options.probes {
        let Manifest {
            group,
            version,
            kind,
            ..
        } = manifest;
        let finding = match catalog::by_kind(group, version, kind, lookup) {
            Ok(Some(resource)) => match placed(manifest, &resource, options, location, targeted, lookup) {
                Some(subject) => {
                    probes.subjects.push(subject);
                    continue;
                }
                None => Finding::new(
                    Cause::Unproven,
                    format!("no targeted webhook intercepts the {kind} in {}", manifest.place),
                )
                .fix("give a --probe that the webhook's rules, namespaceSelector and objectSelector match"),
            },
            Ok(None) | Err(Undiscovered) => unserved(manifest),
        };
        let finding = Some(lookup.gap.clone().unwrap_or(finding));
        probes.unmatched.push(Entry {
            target: format!("--probe {}", manifest.place),
            finding,
            ..Entry::default()
        });
    }
    probes
}

/// A probe that names no namespace goes to one that a targeted webhook admits: charts often exempt their own.
fn placed(
    manifest: &Manifest,
    resource: &Arc<Resource>,
    options: &Options,
    location: &Location,
    targeted: &[Selected],
    lookup: &mut Lookup<'_>,
) -> Option<Arc<Subject>> {
    targeted.iter().find_map(|Selected { webhook, .. }| {
        let places = match &manifest.namespace {
            Some(namespace) => vec![place(namespace, Labels::new(), lookup)],
            None if !resource.namespaced => vec![Place::default()],
            None => {
                let selector = webhook
                    .coverage()
                    .map_or_else(Selector::default, |c| c.namespace_selector.clone());
                catalog::admitted(&selector, options, location, lookup)
            }
        };
        let mut subjects = places
            .iter()
            .map(|place| Arc::new(subject(manifest, Origin::Probe, resource, place)));
        subjects.find(|subject| as_seen_by(subject, webhook).is_some())
    })
}
