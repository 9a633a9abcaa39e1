//! What the cluster serves, and in which namespaces. Only the API groups that are needed are discovered, since one
//! broken APIService fails the discovery of all.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Lookup, Question};
use crate::k8s::admission::matching::lists;
use crate::k8s::kinds::is_built_in_group;
use crate::k8s::objects::{Crd, CrdSpec, GroupList, ResourceList, ServedResource};
use crate::k8s::permission::Permission;
use crate::k8s::request::{Operation, Resource};
use crate::k8s::sample::builtin::BUILTINS;
use crate::k8s::selector::{Labels, Selector};
use crate::k8s::snapshot::{ApiError, Filter, Item, Key, Query, Samples, Watched};
use crate::k8s::webhook::Rule;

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
        let list: &Arc<GroupList> = lookup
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
            .filter(|(verb, _)| served.verbs.iter().any(|allowed| allowed == verb))
            .map(|(_, op)| *op)
            .collect(),
    };
    Resource {
        subresource: subresource.into(),
        foreign_kind: served
            .version
            .clone()
            .map(|version| (served.group.clone().unwrap_or_default(), version)),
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

/// Whether kube-apiserver itself is known to serve a resource. An aggregated API may ignore `dryRun`
/// and store the object, and its admission says nothing of kube-apiserver's path.
pub fn is_local(resource: &Resource, lookup: &mut Lookup<'_>) -> bool {
    is_built_in_group(&resource.group) || samples(&crd_name(resource), lookup).is_some()
}

/// The permission to read a resource's CRD, if the gate lacks it.
pub fn unreadable_crd(resource: &Resource, lookup: &mut Lookup<'_>) -> Option<Permission> {
    if is_built_in_group(&resource.group) {
        return None;
    }
    let unread = lookup
        .one::<Samples>(&Query::Samples(crd_name(resource)))
        .err()?;
    Some(unread.refusal?.permission)
}

pub fn crd_name(resource: &Resource) -> String {
    format!("{}.{}", resource.plural, resource.group)
}

/// A CRD and objects made from its schemas. `None` if there is none that the gate can read.
pub fn samples<'a>(crd: &str, lookup: &mut Lookup<'a>) -> Option<&'a Arc<Samples>> {
    lookup.one(&Query::Samples(crd.into())).ok().flatten()
}

pub fn defined_by(crd: &Crd, version: &str) -> Resource {
    let CrdSpec {
        group,
        names,
        scope,
        versions,
        ..
    } = &crd.spec;
    Resource {
        listed_versions: versions
            .iter()
            .map(|version| version.name.clone())
            .collect(),
        ..Resource::new(
            group,
            version,
            &names.plural,
            &names.kind,
            scope == "Namespaced",
        )
    }
}

pub fn with_listed_versions(mut resource: Resource, lookup: &mut Lookup<'_>) -> Resource {
    if resource.listed_versions.is_empty()
        && let Some(samples) = samples(&crd_name(&resource), lookup)
    {
        resource.listed_versions = defined_by(&samples.crd, &resource.version).listed_versions;
    }
    resource
}

/// The namespace that an object goes to.
#[derive(Default)]
pub struct InNamespace {
    pub name: String,
    /// `None` where the gate may not read them.
    pub labels: Option<Arc<Labels>>,
}

pub fn namespaces<'a>(lookup: &mut Lookup<'a>) -> Option<&'a BTreeMap<Key, Item>> {
    lookup
        .items(&Query::cluster(Watched::Namespaces, Filter::All))
        .ok()
}

/// The labels of a namespace: `Some(None)` if it does not exist, `None` if the gate cannot tell.
pub fn namespace_labels<'a>(name: &str, lookup: &mut Lookup<'a>) -> Option<Option<&'a Labels>> {
    let item = namespaces(lookup)?.get(&(String::new(), name.into()));
    Some(
        item.and_then(|item| item.object.metadata())
            .map(|meta| &meta.labels),
    )
}

/// The first few namespaces that a selector admits, starting where the gate is likeliest to have permissions.
pub fn admitted(
    selector: &Selector,
    question: &Question,
    lookup: &mut Lookup<'_>,
) -> Vec<InNamespace> {
    const ENOUGH: usize = 4;
    let mut preferred = Vec::from_iter(question.options.policy.probe_namespace.as_deref());
    for name in [
        question.namespace(),
        &question.location.namespace,
        "default",
    ] {
        if !preferred.contains(&name) {
            preferred.push(name);
        }
    }
    let Some(all) = namespaces(lookup) else {
        preferred.retain(|name| selector.matches_name(name) != Some(false));
        let unlabelled = |name: &str| InNamespace {
            name: name.into(),
            labels: None,
        };
        return preferred.into_iter().map(unlabelled).collect();
    };
    let first = preferred
        .iter()
        .filter_map(|name| all.get(&(String::new(), (*name).into())));
    let others = |system: bool| {
        let preferred = &preferred;
        let is_wanted =
            move |name: &str| name.starts_with("kube-") == system && !preferred.contains(&name);
        all.iter()
            .filter(move |((_, name), _)| is_wanted(name))
            .map(|(_, item)| item)
    };
    first
        .chain(others(false))
        .chain(others(true))
        .filter_map(|item| item.object.metadata())
        .filter(|meta| meta.deletion_timestamp.is_none() && selector.matches(&meta.labels))
        .take(ENOUGH)
        .map(|meta| InNamespace {
            name: meta.name.clone(),
            labels: Some(meta.labels.clone().into()),
        })
        .collect()
}
