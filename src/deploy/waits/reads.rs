//! Reads of a workload, its pods and a Service's endpoints.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::status::{self, ServerState};
use crate::bundle::Object;
use crate::client::get::{JSON, List};
use crate::client::reader::Reader;
use crate::k8s::objects::{EndpointSlice, Pod, Service};
use crate::k8s::selector::{Labels, Selector};
use crate::k8s::snapshot::ApiError;
use crate::k8s::text::url_encoded;

/// What a wait still lacks, and where a change to that will show.
pub struct Reading {
    pub lack: Option<String>,
    /// A collection's path with a selector.
    pub selected: String,
    pub resource_version: String,
}

fn pods_path(namespace: &str, labels: &Labels) -> String {
    let selector = url_encoded(&Selector::exactly(labels).to_string());
    format!(
        "/api/v1/namespaces/{}/pods?labelSelector={selector}",
        url_encoded(namespace)
    )
}

/// Judges one object.
pub async fn object(
    reader: &Reader,
    object: &Object,
    lacks: impl Fn(&Value) -> Option<String>,
) -> Result<Reading, ApiError> {
    let mut resource = object.resource.as_ref().clone();
    if object.has_guessed_resource() {
        let served = reader.discover(&resource.group, &resource.version).await?;
        resource = served
            .into_iter()
            .find(|served| served.kind == resource.kind)
            .ok_or(ApiError::NotFound)?;
    }
    let namespace = object.namespace.as_deref().filter(|_| resource.namespaced);
    let live: Value = reader
        .get(&resource.object_path(namespace, object.name()), JSON)
        .await?;
    let name = url_encoded(&format!("metadata.name={}", object.name()));
    Ok(Reading {
        lack: lacks(&live),
        selected: format!("{}?fieldSelector={name}", resource.path(namespace)),
        resource_version: live["metadata"]["resourceVersion"]
            .as_str()
            .unwrap_or_default()
            .into(),
    })
}

/// Judges whether a Service of the bundle has its newest pod as a ready endpoint.
pub async fn endpoints(reader: &Reader, service: &Object) -> Result<Reading, ApiError> {
    let Service { spec, .. } = service.manifest.raw.decode().unwrap_or_default();
    let namespace = url_encoded(service.scope());
    let owner = url_encoded(&format!("kubernetes.io/service-name={}", service.name()));
    let selected = format!(
        "/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices?labelSelector={owner}"
    );
    let slices: List<EndpointSlice> = reader.get(&selected, JSON).await?;
    let pods: List<Pod> = reader
        .get(&pods_path(service.scope(), &spec.selector), JSON)
        .await?;
    Ok(Reading {
        lack: status::lacks_endpoint(&pods.items, &slices.items),
        resource_version: slices.metadata.resource_version,
        selected,
    })
}

/// The pods that have all the labels of a workload's template. There are none for any other object.
pub async fn pods_of<T: DeserializeOwned + Send + 'static>(
    reader: &Reader,
    workload: &Object,
) -> Result<Vec<T>, ApiError> {
    let Some(pods) = workload
        .pods
        .as_ref()
        .filter(|pods| !pods.pod.labels.is_empty())
    else {
        return Ok(Vec::new());
    };
    let list: List<T> = reader
        .get(&pods_path(workload.scope(), &pods.pod.labels), JSON)
        .await?;
    Ok(list.items)
}

pub async fn server_state(reader: &Reader, workload: &Object) -> ServerState {
    let path = workload.path();
    match tokio::try_join!(reader.get(&path, JSON), pods_of(reader, workload)) {
        Ok((live, pods)) => status::server_state(&live, &pods),
        Err(_) => ServerState::Other,
    }
}

/// Whether a pod is starting behind a Service of the cluster. What may not be read shows none.
pub async fn is_on_its_way(reader: &Reader, namespace: &str, name: &str) -> Result<bool, ApiError> {
    let path = format!(
        "/api/v1/namespaces/{}/services/{}",
        url_encoded(namespace),
        url_encoded(name)
    );
    let service: Option<Service> = reader.get_if_allowed(&path).await?;
    let Some(service) = service.filter(|service| !service.spec.selector.is_empty()) else {
        return Ok(false);
    };
    let pods: Option<List<Pod>> = reader
        .get_if_allowed(&pods_path(namespace, &service.spec.selector))
        .await?;
    Ok(pods.is_some_and(|pods| status::has_starting_pod(&pods.items, jiff::Timestamp::now())))
}
