//! The requests that `apply` sends for an object.

use http::header::WARNING;
use kube::core::Request;
use kube::core::params::{Patch, PatchParams, PostParams};
use serde_json::Value;

use crate::bundle::Object;
use crate::client::writer::{Call, Reply};
use crate::k8s::request::Resource;
use crate::k8s::text::quoted;
use crate::k8s::to_yaml;

/// A request, or why none can be made of the object's name.
pub type Built = Result<Call, String>;

pub fn apply(object: &Object, body: &Value, manager: &str, force: bool, dry_run: bool) -> Built {
    let mut params = PatchParams::apply(manager).validation_strict();
    (params.force, params.dry_run) = (force, dry_run);
    let call = patch(object, &params, &Patch::Apply(&Value::Null))?;
    // The API server reads this body as YAML, which takes some characters in JSON for line breaks.
    Ok(call.map(|_| to_yaml::flow(body).into()))
}

pub fn merge(object: &Object, changes: &Value, manager: &str) -> Built {
    let params = PatchParams {
        field_manager: Some(manager.into()),
        ..PatchParams::default()
    };
    patch(object, &params, &Patch::Merge(changes))
}

/// A dry run of an update that changes nothing, which webhooks see all the same.
pub fn dry_run_touch(object: &Object) -> Built {
    patch(
        object,
        &PatchParams::default().dry_run(),
        &Patch::Merge(&serde_json::json!({})),
    )
}

/// With no manager, it is a dry run.
pub fn create(
    resource: &Resource,
    namespace: Option<&str>,
    body: &Value,
    manager: Option<&str>,
) -> Built {
    let params = PostParams {
        dry_run: manager.is_none(),
        field_manager: manager.map(String::from),
    };
    built(Request::new(resource.path(namespace)).create(&params, body.to_string().into()))
}

fn patch(object: &Object, params: &PatchParams, patch: &Patch<&Value>) -> Built {
    let collection = Request::new(object.resource.path(object.namespace.as_deref()));
    built(collection.patch(object.name(), params, patch))
}

fn built(request: Result<http::Request<Vec<u8>>, kube::core::request::Error>) -> Built {
    let request = request.map_err(|error| quoted(&error.to_string()))?;
    Ok(request.map(Into::into))
}

/// The stored object or the Status, or null for anything but JSON.
pub fn body(reply: &Reply) -> Value {
    serde_json::from_slice(reply.body()).unwrap_or_default()
}

/// The text of each header such as `299 - "it is \"old\""`.
pub fn warnings(reply: &Reply) -> impl Iterator<Item = String> {
    reply.headers().get_all(WARNING).iter().map(|header| {
        let header = String::from_utf8_lossy(header.as_bytes());
        let quoted = header.trim_start_matches("299 - ");
        serde_json::from_str(quoted).unwrap_or_else(|_| quoted.to_owned())
    })
}
