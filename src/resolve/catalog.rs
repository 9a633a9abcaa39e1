//! What the cluster serves, and in which namespaces. Only the API groups that are needed are discovered, since one
//! broken APIService fails the discovery of all.

use std::sync::Arc;

use super::Lookup;
use crate::admission::matching::lists;
use crate::model::objects::{GroupList, Namespace, ResourceList, ServedResource};
use crate::model::options::{Location, Options};
use crate::model::selector::{Labels, Selector};
use crate::model::snapshot::{ApiError, Filter, Query, Samples, Watched};
use crate::model::subject::{Operation, Resource};
use crate::model::webhook::Rule;
use crate::sample::builtin::BUILTINS;

/// Discovery has not answered, or cannot.
#[derive(Debug)]
pub struct Undiscovered;

/// The served group versions that a rule names, the preferred version of each group first.
pub fn versions(
    rule: &Rule,
    lookup: &mut Lookup<'_>,
) -> Result<Vec<(String, String)>, Undiscovered> {
    let mut found = vec![(String::new(), "v1".to_owned())];
    if rule.api_groups.iter().any(|group| !group.is_empty()) {
        let list: &GroupList = lookup
            .one(&Query::Groups)
            .ok()
            .flatten()
            .ok_or(Undiscovered)?;
        found.extend(list.groups.iter().flat_map(|g| {
            g.versions
                .iter()
                .map(|v| (g.name.clone(), v.version.clone()))
        }));
    }
    found.retain(|(group, version)| {
        lists(&rule.api_groups, group) && lists(&rule.api_versions, version)
    });
    Ok(found)
}

pub fn resources(
    group: &str,
    version: &str,
    lookup: &mut Lookup<'_>,
) -> Result<Vec<Resource>, Undiscovered> {
    let query = Query::Resources(group.into(), version.into());
    match lookup.one::<ResourceList>(&query) {
        Ok(list) => Ok(list
            .iter()
            .flat_map(|list| &list.resources)
            .map(|served| resource(group, version, served))
            .collect()),
        Err(_) if lookup.error(&query) == Some(&ApiError::NotFound) => Ok(Vec::new()),
        Err(_) => Err(Undiscovered),
    }
}

fn resource(group: &str, version: &str, served: &ServedResource) -> Resource {
    let (plural, subresource) = served.name.split_once('/').unwrap_or((&served.name, ""));
    let by_verb = [
        ("create", Operation::Create),
        ("update", Operation::Update),
        ("delete", Operation::Delete),
    ];
    let operations = match subresource {
        "exec" | "attach" | "portforward" | "proxy" => vec![Operation::Connect],
        _ => by_verb
            .iter()
            .filter(|(verb, _)| served.verbs.iter().any(|own| own == verb))
            .map(|(_, op)| *op)
            .collect(),
    };
    Resource {
        subresource: subresource.into(),
        foreign_kind: served
            .version
            .clone()
            .map(|own| (served.group.clone().unwrap_or_default(), own)),
        operations,
        ..Resource::new(group, version, plural, &served.kind, served.namespaced)
    }
}

/// `None` if the kind is not served, in which case discovery is repeated.
pub fn by_kind(
    group: &str,
    version: &str,
    kind: &str,
    lookup: &mut Lookup<'_>,
) -> Result<Option<Arc<Resource>>, Undiscovered> {
    let is_it = |r: &Resource| {
        r.group == group && r.version == version && r.kind == kind && r.subresource.is_empty()
    };
    if let Some(builtin) = BUILTINS.iter().find(|builtin| is_it(&builtin.resource)) {
        return Ok(Some(builtin.resource.clone()));
    }
    let found = resources(group, version, lookup)?.into_iter().find(is_it);
    if found.is_none() {
        lookup.refetch(Query::Resources(group.into(), version.into()));
    }
    Ok(found.map(Arc::new))
}

/// Whether kube-apiserver itself is known to serve a resource. An aggregated API may ignore `dryRun` and store the
/// object, and its admission says nothing of kube-apiserver's path.
pub fn is_local(resource: &Resource, lookup: &mut Lookup<'_>) -> bool {
    const BUILT_IN: &str = "admissionregistration apiextensions apiregistration certificates coordination discovery \
        events flowcontrol.apiserver networking node resource scheduling storage";
    let group = &resource.group;
    matches!(
        group.as_str(),
        "" | "apps" | "autoscaling" | "batch" | "policy"
    ) || group
        .strip_suffix(".k8s.io")
        .is_some_and(|name| BUILT_IN.split(' ').any(|own| own == name))
        || samples(resource, lookup).is_some()
}

/// Objects made from the schemas of a resource's CRD. `None` if it has none that the gate can read.
pub fn samples<'a>(resource: &Resource, lookup: &mut Lookup<'a>) -> Option<&'a Samples> {
    lookup
        .one(&Query::Samples(format!(
            "{}.{}",
            resource.plural, resource.group
        )))
        .ok()
        .flatten()
}

/// A namespace, with its labels if the gate may read them.
pub type Place = (String, Option<Arc<Labels>>);

pub fn namespaces<'a>(lookup: &mut Lookup<'a>) -> Option<Vec<&'a Namespace>> {
    lookup
        .list(&Query::cluster(Watched::Namespaces, Filter::All))
        .ok()
}

/// The labels of a namespace: `Some(None)` if it does not exist, `None` if the gate cannot tell.
pub fn namespace_labels<'a>(name: &str, lookup: &mut Lookup<'a>) -> Option<Option<&'a Labels>> {
    Some(
        namespaces(lookup)?
            .into_iter()
            .find(|ns| ns.metadata.name == name)
            .map(|ns| &ns.metadata.labels),
    )
}

/// The first few namespaces that a selector admits, starting where the gate is likeliest to have permissions.
pub fn admitted(
    selector: &Selector,
    options: &Options,
    location: &Location,
    lookup: &mut Lookup<'_>,
) -> Vec<Place> {
    const ENOUGH: usize = 4;
    let own = options.probe_namespace.iter().map(String::as_str);
    let mut preferred: Vec<&str> = own
        .chain([options.namespace(location), &location.namespace, "default"])
        .collect();
    let Some(mut all) = namespaces(lookup) else {
        preferred.dedup();
        preferred.retain(|name| selector.matches_name(name) != Some(false));
        return preferred
            .into_iter()
            .map(|name| (name.to_owned(), None))
            .collect();
    };
    all.retain(|ns| {
        ns.metadata.deletion_timestamp.is_none() && selector.matches(&ns.metadata.labels)
    });
    all.sort_by_key(|ns| {
        let name = ns.metadata.name.as_str();
        (
            preferred
                .iter()
                .position(|own| *own == name)
                .unwrap_or(usize::MAX),
            name.starts_with("kube-"),
        )
    });
    all.iter()
        .take(ENOUGH)
        .map(|ns| {
            (
                ns.metadata.name.clone(),
                Some(Arc::new(ns.metadata.labels.clone())),
            )
        })
        .collect()
}
