//! Finds the served resources that a webhook's rules cover.

use std::collections::HashSet;
use std::sync::Arc;

use super::Lookup;
use super::catalog::{self, Undiscovered};
use crate::k8s::admission::matching::{covers, lists, may_cover_as};
use crate::k8s::kinds::is_built_in_group;
use crate::k8s::registration::Registration;
use crate::k8s::request::{Operation, Resource, is_sensitive};
use crate::k8s::sample::builtin::BUILTINS;
use crate::k8s::snapshot::{Filter, Query, Watched};
use crate::k8s::webhook::{Coverage, Kind, Rule};
use crate::readiness::cause::{Cause, Finding};
use crate::readiness::options::Options;

/// How many discovered resources, patches and kinds of manifest to try for one webhook.
pub const FEW: usize = 3;

#[derive(Default)]
pub struct Covered {
    /// The best first.
    pub resources: Vec<Arc<Resource>>,
    /// A resource in a version that the rules name and its CRD lists without serving it. Requests
    /// in the served versions are converted to that for the webhook.
    pub unserved: Option<Arc<Resource>>,
    /// Discovery has not answered for all of them.
    pub incomplete: bool,
    /// A CRD that the rules name exists, and is not established.
    pub finding: Option<Finding>,
}

fn covers_any_operation(rule: &Rule, resource: &Resource) -> bool {
    resource
        .operations
        .iter()
        .any(|operation| covers(rule, resource, *operation))
}

pub fn is_covered(coverage: &Coverage, resource: &Resource) -> bool {
    coverage
        .rules
        .iter()
        .any(|rule| covers_any_operation(rule, resource))
}

pub fn covered(coverage: &Coverage, options: &Options, lookup: &mut Lookup<'_>) -> Covered {
    let builtins = BUILTINS.iter().map(|builtin| builtin.resource.clone());
    let builtins: Vec<_> = builtins
        .filter(|resource| is_covered(coverage, resource))
        .collect();
    let mut searches = coverage.rules.clone();
    searches.retain(|rule| {
        !builtins
            .iter()
            .any(|resource| covers_any_operation(rule, resource))
    });
    for (group, plural) in &options.policy.probe_resources {
        let is_named = |resource: &Resource| resource.group == *group && resource.plural == *plural;
        let mut rules = coverage.rules.iter();
        if builtins.iter().any(|builtin| is_named(builtin))
            || !rules.any(|rule| lists(&rule.api_groups, group))
        {
            continue;
        }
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

    let mut covered = Covered::default();
    let (mut discovered, mut asked) = (Vec::<Resource>::new(), vec![Query::Groups]);
    for rule in &searches {
        let versions = catalog::versions(rule, lookup);
        covered.incomplete |= versions.is_err();
        for (group, version) in versions.unwrap_or_default() {
            let has_one = discovered
                .iter()
                .any(|resource| covers_any_operation(rule, resource));
            if has_one && discovered.len() >= FEW {
                break;
            }
            let served = catalog::resources(&group, &version, lookup);
            covered.incomplete |= served.is_err();
            for resource in served.unwrap_or_default() {
                let is_same = |known: &Resource| {
                    known.group == resource.group && known.full_name() == resource.full_name()
                };
                if covers_any_operation(rule, &resource)
                    && is_covered(coverage, &resource)
                    && !discovered.iter().any(is_same)
                {
                    discovered.push(resource);
                }
            }
            asked.push(Query::Resources(group, version));
        }
    }
    for rule in &coverage.rules {
        discovered.extend(covered.look_for_crds(rule, coverage, lookup));
    }
    if builtins.is_empty() && discovered.is_empty() && !searches.is_empty() {
        // Its CRDs may be on their way.
        asked.into_iter().for_each(|query| lookup.refetch(query));
    }
    discovered.sort_by_key(|resource| {
        (
            !options.prefers(resource),
            !resource.subresource.is_empty(),
            is_sensitive(&resource.group, &resource.kind),
        )
    });
    // Past the first few, a resource is kept only for an operation that none before it has.
    let (mut count, mut operations) = (0, HashSet::new());
    discovered.retain(|resource| {
        let known = operations.len();
        let is_covered = |operation: &Operation| may_cover_as(coverage, resource, *operation);
        operations.extend(resource.operations.iter().copied().filter(is_covered));
        count += 1;
        count <= FEW || operations.len() > known
    });
    // A webhook that names custom resources is mostly about them, and they are the less powerful to create.
    covered.resources = discovered
        .into_iter()
        .map(Arc::new)
        .chain(builtins)
        .collect();
    covered
        .resources
        .sort_by_key(|resource| (!options.prefers(resource), !resource.subresource.is_empty()));
    covered
}

impl Covered {
    /// Discovery lacks a CRD that is not established, and a version that is not served. Returns
    /// the resources that only the CRDs themselves show the rule to cover.
    fn look_for_crds(
        &mut self,
        rule: &Rule,
        coverage: &Coverage,
        lookup: &mut Lookup<'_>,
    ) -> Vec<Resource> {
        let mut found = Vec::new();
        for name in undiscovered_crds(rule, lookup).unwrap_or_default() {
            let Some(samples) = catalog::samples(&name, lookup) else {
                continue;
            };
            let crd = &samples.crd;
            let versions = crd
                .spec
                .versions
                .iter()
                .map(|version| (catalog::defined_by(crd, &version.name), version.served));
            let (named, others): (Vec<_>, Vec<_>) =
                versions.partition(|(resource, _)| covers_any_operation(rule, resource));
            let Some((resource, is_served)) = named.into_iter().max_by_key(|(_, served)| *served)
            else {
                continue;
            };
            if let Some(why) = crd.trouble() {
                let message =
                    format!("its rules name the CRD {name}, which is not established: {why}");
                self.finding = Some(Finding::new(Cause::CrdNotEstablished, message));
                lookup.refetch(Query::Samples(name));
            } else if is_served {
                found.push(resource);
            } else if coverage.equivalent
                && let Some((served, _)) = others.into_iter().find(|(_, served)| *served)
            {
                found.push(served);
                self.unserved.get_or_insert(resource.into());
            }
        }
        found
    }
}

/// The names of the CRDs that a rule may mean, and that discovery does not show in its versions.
fn undiscovered_crds(rule: &Rule, lookup: &mut Lookup<'_>) -> Result<Vec<String>, Undiscovered> {
    let mut names = Vec::new();
    for group in rule
        .api_groups
        .iter()
        .filter(|group| !is_built_in_group(group))
    {
        let in_group = Rule {
            api_groups: vec![group.clone()],
            ..rule.clone()
        };
        let mut served = Vec::new();
        for (group, version) in catalog::versions(&in_group, lookup)? {
            served.extend(catalog::resources(&group, &version, lookup)?);
        }
        for pattern in &rule.resources {
            match pattern.split('/').next().unwrap_or_default() {
                "*" if served.is_empty() => {
                    let all = Query::cluster(Watched::Registrations(Kind::Conversion), Filter::All);
                    let all = lookup.dated::<Registration>(&all).unwrap_or_default();
                    let is_in_group = |name: &&str| {
                        name.split_once('.')
                            .is_some_and(|(_, suffix)| suffix == group)
                    };
                    names.extend(
                        all.iter()
                            .map(|(crd, _)| crd.name())
                            .filter(is_in_group)
                            .map(String::from),
                    );
                }
                plural
                    if plural == "*" || served.iter().any(|resource| resource.plural == plural) => {
                }
                plural => names.push(format!("{plural}.{group}")),
            }
        }
    }
    names.dedup();
    Ok(names)
}
