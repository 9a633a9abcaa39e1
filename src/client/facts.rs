//! Reads what a plan wants to know of a cluster: its kinds, its namespaces' labels and its webhooks.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::get::List;
use super::reader::Reader;
use crate::bundle::ClusterFacts;
use crate::bundle::objects::registry;
use crate::bundle::webhooks::service_of;
use crate::k8s::objects::{Configuration, PartialObject, Service};
use crate::k8s::request::Manifest;
use crate::k8s::snapshot::ApiError;
use crate::k8s::text::url_encoded;
use crate::k8s::webhook::{Kind, Webhook};

const READS_AT_ONCE: usize = 8;

/// `namespace` is that of the objects that name none.
pub async fn read(
    reader: &Reader,
    manifests: &[Manifest],
    namespace: &str,
) -> Result<ClusterFacts, ApiError> {
    let versions = manifests
        .iter()
        .map(|manifest| (&*manifest.group, &*manifest.version));
    let resources = stream::iter(BTreeSet::from_iter(versions))
        .map(|(group, version)| reader.discover(group, version))
        .buffered(READS_AT_ONCE)
        .try_concat();
    let (resources, mutating, validating) = tokio::try_join!(
        resources,
        webhooks(reader, Kind::Mutating),
        webhooks(reader, Kind::Validating),
    )?;
    let mut facts = ClusterFacts {
        namespace: namespace.into(),
        resources,
        hides_webhooks: mutating.is_none() || validating.is_none(),
        webhooks: mutating.into_iter().chain(validating).flatten().collect(),
        ..ClusterFacts::default()
    };
    let registers = |manifest: &Manifest| {
        Kind::ADMISSION
            .iter()
            .any(|kind| manifest.kind == kind.object_kind())
    };
    if facts.webhooks.is_empty() && !manifests.iter().any(registers) {
        return Ok(facts);
    }
    let names = manifests
        .iter()
        .map(|manifest| manifest.namespace.as_deref().unwrap_or(namespace));
    let names = BTreeSet::from_iter(names);
    let called = facts
        .webhooks
        .iter()
        .filter_map(|webhook| service_of(webhook));
    let services = called.filter(|(namespace, _)| names.contains(namespace));
    let services = services.map(|(namespace, name)| {
        format!(
            "{}/services/{}",
            namespace_path(namespace),
            url_encoded(name)
        )
    });
    let (namespaces, services): (Vec<PartialObject>, Vec<Service>) = tokio::try_join!(
        each(
            reader,
            names.iter().map(|name| namespace_path(name)).collect()
        ),
        each(reader, services.collect()),
    )?;
    for PartialObject { metadata } in namespaces {
        facts
            .namespace_labels
            .insert(metadata.name, metadata.labels);
    }
    for Service { metadata, spec } in services {
        (facts.service_selectors).insert((metadata.namespace, metadata.name), spec.selector);
    }
    Ok(facts)
}

fn namespace_path(name: &str) -> String {
    format!("/api/v1/namespaces/{}", url_encoded(name))
}

/// The objects at these paths that exist and may be read.
async fn each<T>(reader: &Reader, paths: BTreeSet<String>) -> Result<Vec<T>, ApiError>
where
    T: serde::de::DeserializeOwned + Send + 'static,
{
    let reads = stream::iter(&paths).map(|path| reader.get_if_allowed(path));
    let found: Vec<Option<T>> = reads.buffered(READS_AT_ONCE).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

/// `None` if they may not be listed.
async fn webhooks(reader: &Reader, kind: Kind) -> Result<Option<Vec<Arc<Webhook>>>, ApiError> {
    let (group, plural) = registry(kind);
    let list: Option<List<Configuration>> = reader
        .get_if_allowed(&format!("/apis/{group}/v1/{plural}"))
        .await?;
    let entries = |configuration: Configuration| -> Vec<Arc<Webhook>> {
        let entries = configuration.webhooks.iter();
        entries
            .map(|entry| Webhook::admission(kind, &configuration, entry).into())
            .collect()
    };
    Ok(list.map(|list| list.items.into_iter().flat_map(entries).collect()))
}
