//! Chooses the objects to show each webhook.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;

use super::catalog::{self, Place, Undiscovered};
use super::{Lookup, manifests};
use crate::admission::matching::{self, covers};
use crate::model::Id;
use crate::model::options::{Location, Options};
use crate::model::selector::{Labels, NAMESPACE_NAME, Selector};
use crate::model::snapshot::Query;
use crate::model::subject::{
    Operation, Origin, PROBE_NAME, Request, Resource, Subject, Template, is_sensitive,
};
use crate::model::webhook::{Coverage, Role, Rule, Webhook};
use crate::sample::builtin::BUILTINS;

/// How many discovered resources, patches and kinds of manifest to try for one webhook.
const FEW: usize = 3;

#[derive(Clone, Default)]
pub struct Choice {
    /// What each replica is sent directly.
    pub reviewed: Vec<Arc<Subject>>,
    /// The user's objects that it would see.
    pub given: Vec<Arc<Subject>>,
    /// Made-up objects, the best first. Webhooks with the same coverage share the list.
    pub built: Arc<[Arc<Subject>]>,
    pub idle: Option<&'static str>,
    pub warning: Option<String>,
}

pub struct Chooser<'a> {
    options: &'a Options,
    location: &'a Location,
    probes: Vec<Arc<Subject>>,
    manifests: Vec<Arc<Subject>>,
    by_coverage: BTreeMap<Id, Choice>,
}

impl<'a> Chooser<'a> {
    pub fn new(
        options: &'a Options,
        location: &'a Location,
        probes: Vec<Arc<Subject>>,
        mut manifests: Vec<Arc<Subject>>,
    ) -> Self {
        manifests.retain(|subject| !is_sensitive(&subject.resource.group, &subject.resource.kind));
        Self {
            options,
            location,
            probes,
            manifests,
            by_coverage: BTreeMap::new(),
        }
    }

    pub fn choose(&mut self, webhook: &Webhook, lookup: &mut Lookup<'_>) -> Choice {
        match &webhook.role {
            Role::Aggregated { group, version, .. } => {
                let resource = Resource::new(group, version, "", "", false).into();
                let subject = Subject {
                    request: Some(Request::Discover),
                    ..made_up(resource, skeleton(), None)
                };
                Choice {
                    built: [subject.into()].into(),
                    ..Choice::default()
                }
            }
            Role::Conversion {
                group,
                plural,
                kind,
                namespaced,
                storage,
                others,
            } => {
                let places =
                    catalog::admitted(&Selector::default(), self.options, self.location, lookup);
                let mut built = Vec::new();
                // Only a create in a version that is not stored makes the API server convert.
                for version in others.iter().take(FEW) {
                    let resource =
                        Arc::new(Resource::new(group, version, plural, kind, *namespaced));
                    let templates =
                        templates(&resource, lookup).unwrap_or_else(|| vec![skeleton()]);
                    built.extend(
                        templates
                            .into_iter()
                            .map(|own| Arc::new(made_up(resource.clone(), own, places.first()))),
                    );
                }
                let warning = others
                    .is_empty()
                    .then(|| format!("it serves only {storage}, so no request makes it convert"));
                let given = self.given(webhook);
                let reviewed = given.iter().chain(&built).take(1).cloned().collect();
                Choice {
                    reviewed,
                    given,
                    built: built.into(),
                    idle: None,
                    warning,
                }
            }
            Role::Admission {
                coverage,
                side_effects,
                ..
            } => {
                let key = Id::of(coverage);
                let choice = self
                    .by_coverage
                    .get(&key)
                    .cloned()
                    .unwrap_or_else(|| self.admission(webhook, coverage, lookup));
                self.by_coverage
                    .entry(key)
                    .or_insert_with(|| choice.clone());
                if *side_effects || webhook.review_version.is_none() {
                    let warning =
                        Some("it does not support dry runs, so it is sent no review".to_owned());
                    return Choice {
                        idle: choice.idle,
                        warning,
                        ..Choice::default()
                    };
                }
                choice
            }
        }
    }

    /// Every probe that it would see, and a manifest of each of a few kinds.
    fn given(&self, webhook: &Webhook) -> Vec<Arc<Subject>> {
        let seen = |subject: &Arc<Subject>| manifests::as_seen_by(subject, webhook);
        let mut kinds = BTreeSet::new();
        let varied = self
            .manifests
            .iter()
            .filter_map(seen)
            .filter(|subject| kinds.insert(Id::of(&subject.resource)));
        self.probes
            .iter()
            .filter_map(seen)
            .chain(varied.take(FEW))
            .collect()
    }

    fn admission(&self, webhook: &Webhook, coverage: &Coverage, lookup: &mut Lookup<'_>) -> Choice {
        let places = catalog::admitted(
            &coverage.namespace_selector,
            self.options,
            self.location,
            lookup,
        );
        let (resources, all_discovered) = self.covered(coverage, lookup);
        let (mut creates, mut rest, mut unbuilt) = (Vec::new(), Vec::new(), Vec::new());
        for resource in resources
            .iter()
            .filter(|resource| !resource.namespaced || !places.is_empty())
        {
            let operations = resource.operations.iter().filter(|op| {
                coverage
                    .rules
                    .iter()
                    .any(|rule| covers(rule, resource, **op))
            });
            let selector = matching::own_selector(coverage, resource);
            let templates = templates(resource, lookup).unwrap_or_else(|| {
                unbuilt.push(resource.kind.clone());
                vec![skeleton()]
            });
            let harmless = !is_sensitive(&resource.group, &resource.kind)
                && catalog::is_local(resource, lookup);
            let labelled = |template: &Template, place| {
                labelled(
                    made_up(resource.clone(), template.clone(), place),
                    &selector,
                )
            };
            for operation in operations {
                let request = match (operation, resource.subresource.as_str()) {
                    (Operation::Create, "") if harmless => {
                        // A second namespace, in case the first is one where the gate may not create.
                        let spare = places
                            .get(1)
                            .filter(|_| creates.is_empty() && resource.namespaced);
                        creates.extend(
                            templates
                                .iter()
                                .filter_map(|template| labelled(template, places.first())),
                        );
                        creates.extend(
                            spare
                                .zip(templates.first())
                                .and_then(|(place, template)| labelled(template, Some(place))),
                        );
                        continue;
                    }
                    (Operation::Update, "" | "status" | "scale") if harmless => {
                        Some(Request::PatchAny(selector.to_string()))
                    }
                    _ => None,
                };
                let subject = templates
                    .first()
                    .and_then(|template| labelled(template, places.first()));
                rest.extend(subject.map(|subject| Subject {
                    operation: *operation,
                    request,
                    ..subject
                }));
            }
        }
        rest.sort_by_key(|subject| subject.request.is_none());
        let built: Arc<[Arc<Subject>]> = creates
            .into_iter()
            .chain(rest.into_iter().take(FEW))
            .map(Arc::new)
            .collect();

        let mut given = self.given(webhook);
        for subject in given
            .iter_mut()
            .filter(|subject| !catalog::is_local(&subject.resource, lookup))
        {
            Arc::make_mut(subject).request = None;
        }
        // An object in another version than the rules name would have to be converted first.
        let exact = |subject: &&Arc<Subject>| {
            coverage
                .rules
                .iter()
                .any(|rule| covers(rule, &subject.resource, subject.operation))
        };
        let mut reviewed: Vec<_> = given.iter().filter(exact).cloned().collect();
        reviewed.extend(built.first().filter(|_| reviewed.is_empty()).cloned());
        let idle = if !reviewed.is_empty() || !given.is_empty() || !all_discovered {
            None
        } else if coverage.rules.is_empty() {
            Some("it has no rules")
        } else if resources.is_empty() {
            Some("the cluster serves none of its resources")
        } else {
            catalog::namespaces(lookup).map(|_| "its selectors admit no namespace or object")
        };
        let warning = match built.first() {
            None if idle.is_none() && given.is_empty() => {
                Some("no object could be built for its rules; give one with --probe".into())
            }
            Some(first) if given.is_empty() && unbuilt.contains(&first.resource.kind) => {
                Some(format!(
                    "no valid {} could be built from its schema; give one with --probe",
                    first.resource.kind
                ))
            }
            _ => None,
        };
        Choice {
            reviewed,
            given,
            built,
            idle,
            warning,
        }
    }

    /// The served resources that the rules cover, the best first, and whether discovery answered for all of them.
    fn covered(&self, coverage: &Coverage, lookup: &mut Lookup<'_>) -> (Vec<Arc<Resource>>, bool) {
        let by = |rule: &Rule, resource: &Resource| {
            resource
                .operations
                .iter()
                .any(|op| covers(rule, resource, *op))
        };
        let by_any = |resource: &Resource| coverage.rules.iter().any(|rule| by(rule, resource));
        let builtins = BUILTINS.iter().map(|builtin| builtin.resource.clone());
        let mut found: Vec<Arc<Resource>> = builtins.filter(|resource| by_any(resource)).collect();

        let mut searches: Vec<Rule> = coverage
            .rules
            .iter()
            .filter(|rule| !found.iter().any(|r| by(rule, r)))
            .cloned()
            .collect();
        let is_preferred = |resource: &Resource| self.options.prefers(resource);
        if let Some((group, plural)) = self
            .options
            .probe_resource
            .as_ref()
            .filter(|_| !found.iter().any(|r| is_preferred(r)))
            && coverage
                .rules
                .iter()
                .any(|rule| matching::lists(&rule.api_groups, group))
        {
            let any = || vec!["*".to_owned()];
            let (api_groups, resources) = (vec![group.clone()], vec![plural.clone()]);
            searches.insert(
                0,
                Rule {
                    api_groups,
                    resources,
                    api_versions: any(),
                    operations: any(),
                    scope: "*".into(),
                },
            );
        }
        let (mut discovered, mut complete, mut asked) =
            (Vec::<Resource>::new(), true, vec![Query::Groups]);
        for rule in &searches {
            let versions =
                catalog::versions(rule, lookup).inspect_err(|Undiscovered| complete = false);
            for (group, version) in versions.unwrap_or_default() {
                if discovered.len() >= FEW {
                    break;
                }
                let served = catalog::resources(&group, &version, lookup)
                    .inspect_err(|Undiscovered| complete = false);
                for resource in served
                    .unwrap_or_default()
                    .into_iter()
                    .filter(|r| by(rule, r) && by_any(r))
                {
                    if !discovered.iter().any(|known| {
                        (&known.group, known.full_name()) == (&resource.group, resource.full_name())
                    }) {
                        discovered.push(resource);
                    }
                }
                asked.push(Query::Resources(group, version));
            }
        }
        if found.is_empty() && discovered.is_empty() && !searches.is_empty() {
            // Its CRDs may be on their way.
            asked.into_iter().for_each(|query| lookup.refetch(query));
        }
        discovered.sort_by_key(|r| {
            (
                !is_preferred(r),
                !r.subresource.is_empty(),
                is_sensitive(&r.group, &r.kind),
            )
        });
        // A webhook that names custom resources is mostly about them, and they are the less powerful to create.
        found.splice(0..0, discovered.into_iter().take(FEW).map(Arc::new));
        found.sort_by_key(|r| (!is_preferred(r), !r.subresource.is_empty()));
        (found, complete)
    }
}

/// `None` if the resource has a schema that no object could be built for.
fn templates(resource: &Resource, lookup: &mut Lookup<'_>) -> Option<Vec<Template>> {
    let same_kind = |own: &Resource| {
        (&own.group, &own.version, &own.kind)
            == (&resource.group, &resource.version, &resource.kind)
    };
    if let Some(builtin) = BUILTINS.iter().find(|builtin| same_kind(&builtin.resource)) {
        return Some(vec![builtin.template.clone()]);
    }
    let is_custom = resource.group.contains('.')
        && resource.foreign_kind.is_none()
        && !is_sensitive(&resource.group, &resource.kind);

    match is_custom
        .then(|| catalog::samples(resource, lookup))
        .flatten()
        .and_then(|all| all.0.get(&resource.version))
    {
        Some(samples) => Some(samples.clone()).filter(|samples| !samples.is_empty()),
        None => Some(vec![skeleton()]),
    }
}

fn skeleton() -> Template {
    Template::new(json!({}))
}

fn made_up(resource: Arc<Resource>, template: Template, place: Option<&Place>) -> Subject {
    let place = place.filter(|_| resource.namespaced);
    Subject {
        origin: Origin::Built,
        operation: Operation::Create,
        name: template
            .value()
            .pointer("/metadata/name")
            .and_then(|name| name.as_str())
            .unwrap_or(PROBE_NAME)
            .into(),
        labels: Labels::new(),
        namespace: place.map(|(name, _)| name.clone()),
        namespace_labels: place.and_then(|(_, labels)| labels.clone()),
        request: Some(Request::Create),
        resource,
        template,
    }
}

/// Gives a subject labels that the selector matches. A selector on a Namespace may dictate its name.
fn labelled(mut subject: Subject, selector: &Selector) -> Option<Subject> {
    subject.labels = selector.satisfied(subject.effective_labels())?;
    if let Some(name) = subject
        .labels
        .get(NAMESPACE_NAME)
        .filter(|_| subject.resource.is_namespace())
    {
        subject.name.clone_from(name);
    }
    Some(subject)
}
