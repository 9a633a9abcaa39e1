//! Reads what an audit needs of a cluster, as the manifests that would describe it. No Secret is among them.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::error::decode_error;
use super::get::{JSON, List};
use super::reader::Reader;
use crate::audit::{Input, called_service};
use crate::k8s::manifest;
use crate::k8s::objects::{Configuration, Service};
use crate::k8s::registration::Registration;
use crate::k8s::request::{Manifest, Resource};
use crate::k8s::selector::Selector;
use crate::k8s::snapshot::{ApiError, Watched};
use crate::k8s::text::{is_dns_label, url_encoded};
use crate::k8s::webhook::{Kind, Webhook};

const READS_AT_ONCE: usize = 8;
const IN_EACH_NAMESPACE: [Watched; 4] = [
    Watched::Services,
    Watched::Deployments,
    Watched::StatefulSets,
    Watched::DaemonSets,
];

#[derive(Debug, thiserror::Error)]
#[error("cannot list {}{}: {error}", what.names().1, namespace.as_ref().map(|name| format!(" in {name}")).unwrap_or_default())]
pub struct Unlisted {
    what: Watched,
    namespace: Option<String>,
    error: ApiError,
}

/// The admission webhooks, every namespace, and the Services, workloads and pods that serve those webhooks.
pub async fn read(reader: &Reader) -> Result<Input, Unlisted> {
    let (mutating, validating, mut manifests) = tokio::try_join!(
        webhooks(reader, Kind::Mutating),
        webhooks(reader, Kind::Validating),
        objects(reader, Watched::Namespaces, None, Selector::default()),
    )?;
    let registered = [mutating, validating].concat();
    let called = registered
        .iter()
        .filter_map(|webhook| called_service(webhook));
    let called: BTreeSet<(String, String)> = called
        .filter(|(namespace, _)| is_dns_label(namespace))
        .collect();
    let namespaces = called.iter().map(|(namespace, _)| namespace.as_str());
    let namespaces: BTreeSet<&str> = namespaces.chain(["kube-system"]).collect();
    let lists = namespaces.into_iter().flat_map(|namespace| {
        IN_EACH_NAMESPACE.map(|what| objects(reader, what, Some(namespace), Selector::default()))
    });
    manifests.extend(
        stream::iter(lists)
            .buffered(READS_AT_ONCE)
            .try_concat()
            .await?,
    );

    let services = manifests
        .iter()
        .filter(|manifest| manifest.kind == "Service");
    let services = services.filter_map(|manifest| manifest.raw.decode::<Service>());
    let lists = services.filter_map(|Service { metadata, spec }| {
        let (namespace, _) = called.get(&(metadata.namespace, metadata.name))?;
        let selector = Selector::exactly(&spec.selector);
        (!selector.is_empty()).then(|| objects(reader, Watched::Pods, Some(namespace), selector))
    });
    let pods = stream::iter(lists)
        .buffered(READS_AT_ONCE)
        .try_concat()
        .await?;
    manifests.extend(pods);
    Ok(Input {
        manifests,
        registered,
        ..Input::default()
    })
}

async fn list<T: serde::de::DeserializeOwned + Send + 'static>(
    reader: &Reader,
    what: Watched,
    namespace: Option<&str>,
    selector: Selector,
) -> Result<T, Unlisted> {
    let (group, plural) = what.names();
    let collection = Resource::new(group, "v1", plural, "", true).path(namespace);
    let path = format!(
        "{collection}?labelSelector={}",
        url_encoded(&selector.to_string())
    );
    reader.get(&path, JSON).await.map_err(|error| Unlisted {
        what,
        namespace: namespace.map(String::from),
        error,
    })
}

async fn webhooks(reader: &Reader, kind: Kind) -> Result<Vec<Arc<Webhook>>, Unlisted> {
    let what = Watched::Registrations(kind);
    let list: List<Configuration> = list(reader, what, None, Selector::default()).await?;
    let each = list.items.into_iter();
    Ok(each
        .flat_map(|configuration| Registration::admission(kind, configuration).webhooks)
        .collect())
}

async fn objects(
    reader: &Reader,
    what: Watched,
    namespace: Option<&str>,
    selector: Selector,
) -> Result<Vec<Manifest>, Unlisted> {
    let mut list: Value = list(reader, what, namespace, selector).await?;
    // These are most of an object, and no rule reads them.
    for item in list
        .get_mut("items")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        let noise = serde_json::json!({"metadata": {"managedFields": null}});
        json_patch::merge(item, &noise);
    }
    manifest::parse("the cluster", list.to_string().as_bytes()).map_err(|error| Unlisted {
        what,
        namespace: namespace.map(String::from),
        error: decode_error(error),
    })
}
