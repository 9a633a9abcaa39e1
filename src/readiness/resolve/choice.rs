//! Chooses the objects to show each webhook.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::catalog::{self, InNamespace};
use super::made_up::{labelled, made_up, skeleton, templates};
use super::manifests::{Needs, as_seen_by};
use super::resources::{self, Covered, FEW};
use super::variants::{self, Variant};
use super::{Lookup, Question};
use crate::k8s::Id;
use crate::k8s::admission::matching::{self, covers, may_cover_as};
use crate::k8s::admission::{cel, conditions};
use crate::k8s::permission::Permission;
use crate::k8s::request::{
    AdmissionRequest, Operation, Origin, RawObject, Resource, Trigger, is_sensitive,
};

use crate::k8s::sample::conditions::satisfying;
use crate::k8s::selector::Selector;
use crate::k8s::webhook::{Coverage, Role, Webhook};
use crate::readiness::cause::Finding;

#[derive(Clone, Default)]
pub struct Choice {
    /// What each replica is sent directly.
    pub reviewed: Vec<Arc<AdmissionRequest>>,
    /// What each replica is sent too: the other operations, or pairs of versions.
    pub variants: Vec<(Variant, Arc<AdmissionRequest>)>,
    /// The user's objects that it would see.
    pub given: Vec<Arc<AdmissionRequest>>,
    /// Made-up objects, the best first. Webhooks with the same coverage share the list.
    pub built: Arc<[Arc<AdmissionRequest>]>,
    /// Why nothing can reach it at present.
    pub idle: Option<&'static str>,
    /// The error that a `matchCondition` ends in for the object that is reviewed.
    pub unguarded: Option<String>,
    /// The permission to read a CRD, without which no dry run of its resource can be made.
    pub forbidden: Option<Permission>,
    pub(super) finding: Option<Finding>,
    pub(super) warning: Option<String>,
}

pub struct Chooser<'a> {
    question: &'a Question,
    probes: Vec<Arc<AdmissionRequest>>,
    needs: Needs,
    by_coverage: BTreeMap<Id, Choice>,
}

impl<'a> Chooser<'a> {
    pub fn new(question: &'a Question, probes: Vec<Arc<AdmissionRequest>>, needs: Needs) -> Self {
        Self {
            question,
            probes,
            needs,
            by_coverage: BTreeMap::new(),
        }
    }

    /// `is_for_objects` says that only `-f` or a write has selected the webhook.
    pub fn choose(
        &mut self,
        webhook: &Webhook,
        is_for_objects: bool,
        lookup: &mut Lookup<'_>,
    ) -> Choice {
        match &webhook.role {
            Role::Aggregated { group, version, .. } => {
                let resource = Resource::new(group, version, "", "", false).into();
                let request = AdmissionRequest {
                    trigger: Some(Trigger::Discover),
                    ..made_up(&resource, &skeleton(), None)
                };
                Choice {
                    built: [request.into()].into(),
                    ..Choice::default()
                }
            }
            Role::Conversion { .. } => self.conversion(webhook, is_for_objects, lookup),
            Role::Admission {
                coverage,
                side_effects,
                ..
            } => {
                let key = Id::of(coverage);
                let known = self.by_coverage.get(&key).cloned();
                let mut choice = known.unwrap_or_else(|| self.admission(webhook, coverage, lookup));
                self.by_coverage
                    .entry(key)
                    .or_insert_with(|| choice.clone());
                if *side_effects || webhook.review_version.is_none() {
                    let warning =
                        Some("it does not support dry runs, so it is sent no review".into());
                    return Choice {
                        idle: choice.idle,
                        finding: choice.finding,
                        warning,
                        ..Choice::default()
                    };
                }
                choice.variants.retain(|(variant, _)| match variant {
                    _ if self.question.options.policy.for_install => false,
                    _ if !is_for_objects => true,
                    // Which objects are stored is read only once that matters.
                    Variant::Operation(Operation::Update) => {
                        !self.question.has_failed_a_review
                            || self.needs.updates_reach(webhook, lookup)
                    }
                    _ => false,
                });
                choice
            }
        }
    }

    fn conversion(
        &self,
        webhook: &Webhook,
        is_for_objects: bool,
        lookup: &mut Lookup<'_>,
    ) -> Choice {
        let Role::Conversion {
            group,
            plural,
            kind,
            namespaced,
            storage,
            others,
            stored,
        } = &webhook.role
        else {
            return Choice::default();
        };
        let in_version =
            |version: &str| Arc::new(Resource::new(group, version, plural, kind, *namespaced));
        let for_install = self.question.options.policy.for_install;
        let is_met = |version: &&String| {
            !(is_for_objects || for_install) || self.needs.has(&in_version(version))
        };
        let namespaces = catalog::admitted(&Selector::default(), self.question, lookup);
        let forbidden = catalog::unreadable_crd(&in_version(storage), lookup);
        let mut objects = |version: &str| -> Option<Vec<AdmissionRequest>> {
            let resource = in_version(version);
            let templates = templates(&resource, lookup)?;
            Some(
                templates
                    .iter()
                    .map(|template| made_up(&resource, template, namespaces.first()))
                    .collect(),
            )
        };
        let bare = |version: &str| made_up(&in_version(version), &skeleton(), namespaces.first());

        // Only a create in a version that is not stored makes the API server convert.
        let (met, unmet): (Vec<_>, Vec<_>) = others.iter().partition(is_met);
        let mut built = Vec::new();
        for version in met.iter().chain(&unmet) {
            built.extend(objects(version).unwrap_or_else(|| vec![bare(version)]));
        }
        if let Some(old) = stored.first() {
            let object = objects(old).and_then(|all| all.into_iter().next());
            built.push(AdmissionRequest {
                trigger: None,
                ..object.unwrap_or_else(|| bare(old))
            });
        }
        let warning = built
            .is_empty()
            .then(|| format!("it serves only {storage}, so no request makes it convert"));
        let given = self.given(webhook);
        let reviewed = given
            .first()
            .cloned()
            .or(built.first().cloned().map(Arc::new));

        let mut read_in = met;
        read_in.extend(Some(storage).filter(|_| !stored.is_empty()).filter(is_met));
        built.extend(read_in.iter().map(|version| AdmissionRequest {
            trigger: Some(Trigger::List),
            ..made_up(&in_version(version), &skeleton(), None)
        }));
        let mut variants = Vec::new();
        for (from, to) in variants::conversions(&read_in, storage, stored) {
            let is_from = |request: &&Arc<AdmissionRequest>| request.resource.version == *from;
            if for_install || (to == storage && reviewed.iter().any(|request| is_from(&request))) {
                continue;
            }
            let object = given
                .iter()
                .find(is_from)
                .cloned()
                .or_else(|| Some(objects(from)?.into_iter().next()?.into()));
            variants.extend(object.map(|object| {
                (
                    Variant::Conversion {
                        from: from.clone(),
                        to: to.clone(),
                    },
                    object,
                )
            }));
        }
        Choice {
            reviewed: Vec::from_iter(reviewed),
            variants,
            given,
            built: built.into_iter().map(Arc::new).collect(),
            forbidden,
            warning,
            ..Choice::default()
        }
    }

    /// Every probe that it would see, and a manifest of each of a few kinds.
    fn given(&self, webhook: &Webhook) -> Vec<Arc<AdmissionRequest>> {
        let is_usable = |request: &Arc<AdmissionRequest>| {
            request.origin == Origin::Manifest
                && !is_sensitive(&request.resource.group, &request.resource.kind)
        };
        let mut given: Vec<_> = self
            .probes
            .iter()
            .filter_map(|probe| as_seen_by(probe, webhook))
            .collect();
        if self.question.probes_with_objects() {
            given.extend(self.needs.seen_by(webhook).filter(is_usable).take(FEW));
        }
        given
    }

    /// The namespaces that the selector admits, with any that a condition asks for by name among them.
    fn namespaces(&self, coverage: &Coverage, lookup: &mut Lookup<'_>) -> Vec<InNamespace> {
        let mut namespaces = catalog::admitted(&coverage.namespace_selector, self.question, lookup);
        let on_namespace = || {
            coverage
                .conditions
                .iter()
                .filter(|condition| condition.contains(".namespace"))
        };
        for name in on_namespace().flat_map(|expression| cel::strings(expression)) {
            let labels = catalog::namespace_labels(name, lookup).flatten();
            if let Some(labels) =
                labels.filter(|labels| coverage.namespace_selector.matches(labels))
            {
                namespaces.push(InNamespace {
                    name: name.into(),
                    labels: Some(labels.clone().into()),
                });
            }
        }
        let any_object = Arc::new(Resource::new("", "v1", "configmaps", "ConfigMap", true));
        namespaces.sort_by_cached_key(|namespace| {
            let request = made_up(&any_object, &skeleton(), Some(namespace));
            on_namespace().any(|condition| {
                conditions::truth(condition, &request, Operation::Create) == cel::Truth::False
            })
        });
        namespaces
    }

    fn admission(&self, webhook: &Webhook, coverage: &Coverage, lookup: &mut Lookup<'_>) -> Choice {
        let namespaces = self.namespaces(coverage, lookup);
        let Covered {
            resources,
            unserved,
            incomplete,
            finding,
        } = resources::covered(coverage, &self.question.options, lookup);
        let (creates, rest) = build(&resources, coverage, &namespaces, lookup);
        let built: Vec<_> = creates
            .iter()
            .chain(rest.iter().take(FEW))
            .cloned()
            .collect();
        let mut given = self.given(webhook);
        for request in &mut given {
            if !catalog::is_local(&request.resource, lookup) {
                Arc::make_mut(request).trigger = None;
            }
        }
        // An object in another version than the rules name would have to be converted first.
        let is_exact = |request: &&Arc<AdmissionRequest>| {
            coverage
                .rules
                .iter()
                .any(|rule| covers(rule, &request.resource, request.operation))
        };
        let mut reviewed: Vec<_> = given.iter().filter(is_exact).cloned().collect();
        if reviewed.is_empty() {
            let (converted, more) = build(unserved.as_slice(), coverage, &namespaces, lookup);
            reviewed.extend(
                built
                    .iter()
                    .chain(&converted)
                    .chain(&more)
                    .find(is_exact)
                    .cloned(),
            );
        }
        let variants = variants::operations(webhook, &reviewed, creates.iter().chain(&rest));
        let forbidden = resources
            .iter()
            .find_map(|resource| catalog::unreadable_crd(resource, lookup));
        let unguarded = reviewed
            .first()
            .and_then(|request| conditions::unguarded(&coverage.conditions, request));
        let unguarded = unguarded.map(|(expression, key)| {
            format!("expression '{expression}' results in error: no such key: {key}")
        });
        let idle = if !reviewed.is_empty() || !given.is_empty() || incomplete {
            None
        } else if coverage.rules.is_empty() {
            Some("it has no rules")
        } else if resources.is_empty() {
            Some("the cluster serves none of its resources")
        } else {
            catalog::namespaces(lookup).map(|_| "its selectors admit no namespace or object")
        };
        let warning = match built.first() {
            _ if !given.is_empty() || idle.is_some() => None,
            None => Some("no object could be built for its rules; give one with --probe".into()),
            Some(first) if templates(&first.resource, lookup).is_none() => {
                let kind = &first.resource.kind;
                Some(format!(
                    "no valid {kind} could be built from its schema; give one with --probe"
                ))
            }
            Some(_) => None,
        };
        Choice {
            reviewed,
            variants,
            forbidden,
            given,
            built: built.into(),
            idle,
            unguarded,
            finding,
            warning,
        }
    }
}

/// Made-up objects that the rules and selectors match: the dry-run creates, and the rest.
fn build(
    resources: &[Arc<Resource>],
    coverage: &Coverage,
    namespaces: &[InNamespace],
    lookup: &mut Lookup<'_>,
) -> (Vec<Arc<AdmissionRequest>>, Vec<Arc<AdmissionRequest>>) {
    let (mut creates, mut rest) = (Vec::new(), Vec::new());
    for resource in resources
        .iter()
        .filter(|resource| !resource.namespaced || !namespaces.is_empty())
    {
        let selector = matching::label_selector(coverage, resource);
        let templates = templates(resource, lookup).unwrap_or_else(|| vec![skeleton()]);
        let harmless =
            !is_sensitive(&resource.group, &resource.kind) && catalog::is_local(resource, lookup);
        let matching = |template: &RawObject, namespace| {
            Some(satisfying(
                &coverage.conditions,
                labelled(made_up(resource, template, namespace), &selector)?,
            ))
        };
        let first_in = |namespace| {
            templates
                .first()
                .and_then(|template| matching(template, namespace))
        };
        for operation in resource
            .operations
            .iter()
            .filter(|operation| may_cover_as(coverage, resource, **operation))
        {
            let trigger = match (operation, resource.subresource.as_str()) {
                (Operation::Create, "") if harmless => {
                    let is_first = creates.is_empty();
                    creates.extend(
                        templates
                            .iter()
                            .filter_map(|template| matching(template, namespaces.first())),
                    );
                    // A second namespace, in case the first is one where the gate may not create.
                    if is_first && resource.namespaced && namespaces.len() > 1 {
                        creates.extend(first_in(namespaces.get(1)));
                    }
                    continue;
                }
                (Operation::Update, "" | "status" | "scale") if harmless => {
                    Some(Trigger::PatchAny(selector.to_string()))
                }
                _ => None,
            };
            rest.extend(
                first_in(namespaces.first()).map(|created| AdmissionRequest {
                    operation: *operation,
                    trigger,
                    ..created
                }),
            );
        }
    }
    rest.sort_by_key(|request| request.trigger.is_none());
    let shared = |requests: Vec<AdmissionRequest>| requests.into_iter().map(Arc::new).collect();
    (shared(creates), shared(rest))
}
