//! Makes up the objects of a resource, as requests.

use std::sync::Arc;

use serde_json::json;

use super::Lookup;
use super::catalog::{self, InNamespace};
use crate::k8s::kinds::is_built_in_group;
use crate::k8s::request::{
    AdmissionRequest, Operation, Origin, PROBE_NAME, RawObject, Resource, Trigger, is_sensitive,
};
use crate::k8s::sample::builtin::BUILTINS;
use crate::k8s::selector::{Labels, NAMESPACE_NAME, Selector};

/// `None` if the resource has a schema that no object could be built for.
pub fn templates(resource: &Resource, lookup: &mut Lookup<'_>) -> Option<Vec<RawObject>> {
    let Resource {
        group,
        version,
        kind,
        ..
    } = resource;
    let is_same_kind =
        |known: &Resource| (&known.group, &known.version, &known.kind) == (group, version, kind);
    if let Some(builtin) = BUILTINS
        .iter()
        .find(|builtin| is_same_kind(&builtin.resource))
    {
        return Some(vec![builtin.raw.clone()]);
    }
    let is_custom =
        !is_built_in_group(group) && resource.foreign_kind.is_none() && !is_sensitive(group, kind);
    if is_custom
        && let Some(samples) = catalog::samples(&catalog::crd_name(resource), lookup)
        && let Some(samples) = samples.by_version.get(version)
    {
        return Some(samples.clone()).filter(|samples| !samples.is_empty());
    }
    Some(vec![skeleton()])
}

pub fn skeleton() -> RawObject {
    RawObject::new(json!({}))
}

pub fn made_up(
    resource: &Arc<Resource>,
    template: &RawObject,
    namespace: Option<&InNamespace>,
) -> AdmissionRequest {
    let namespace = namespace.filter(|_| resource.namespaced);
    AdmissionRequest {
        origin: Origin::Built,
        operation: Operation::Create,
        // A CRD's name is dictated by its spec.
        name: match resource.kind.as_str() {
            "CustomResourceDefinition" => template.value()["metadata"]["name"]
                .as_str()
                .unwrap_or(PROBE_NAME)
                .into(),
            _ => PROBE_NAME.into(),
        },
        labels: Labels::new(),
        namespace: namespace.map(|namespace| namespace.name.clone()),
        namespace_labels: namespace.and_then(|namespace| namespace.labels.clone()),
        trigger: Some(Trigger::Create),
        resource: resource.clone(),
        raw: template.clone(),
    }
}

/// Gives a request labels that the selector matches. A selector on a Namespace may dictate its name.
pub fn labelled(mut request: AdmissionRequest, selector: &Selector) -> Option<AdmissionRequest> {
    request.labels = selector.satisfied(request.effective_labels())?;
    if request.resource.is_namespace()
        && let Some(name) = request.labels.get(NAMESPACE_NAME)
    {
        request.name.clone_from(name);
    }
    Some(request)
}
