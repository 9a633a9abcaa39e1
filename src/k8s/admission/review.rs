//! Writes the review that the API server would send for a request.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::defaults;
use crate::k8s::request::{AdmissionRequest, Operation, api_version};
use crate::k8s::webhook::{Kind, ReviewVersion, Role, Webhook};

/// `uid` is a fresh UUID. It serves as the object's too, which some webhooks insist on.
pub fn write(webhook: &Webhook, request: &AdmissionRequest, uid: &str, now: Timestamp) -> Value {
    let version = webhook.review_version.unwrap_or(ReviewVersion::V1).name();
    let mut object = request.object();
    defaults::fill_in(&mut object);
    // The API server fills these in between the mutating and the validating webhooks.
    if webhook.kind != Kind::Mutating || request.operation != Operation::Create {
        object["metadata"]["uid"] = json!(uid);
        object["metadata"]["creationTimestamp"] = json!(format!("{now:.0}"));
    }
    if request.operation != Operation::Create {
        object["metadata"]["resourceVersion"] = json!("1");
    }
    if let Role::Conversion { group, storage, .. } = &webhook.role {
        let body = json!({"uid": uid, "desiredAPIVersion": api_version(group, storage), "objects": [object]});
        return json!({"apiVersion": format!("apiextensions.k8s.io/{version}"), "kind": "ConversionReview", "request": body});
    }
    let mut body = self::body(request, request.operation, object);
    body["uid"] = json!(uid);
    body["userInfo"] = json!({"username": "webhook-await", "groups": ["system:authenticated"]});
    json!({"apiVersion": format!("admission.k8s.io/{version}"), "kind": "AdmissionReview", "request": body})
}

/// The AdmissionRequest, less its `uid` and `userInfo`.
pub fn body(request: &AdmissionRequest, operation: Operation, object: Value) -> Value {
    let resource = &request.resource;
    let (kind_group, kind_version) = resource.kind_group_version();
    let kind = json!({"group": kind_group, "version": kind_version, "kind": resource.kind});
    let names =
        json!({"group": resource.group, "version": resource.version, "resource": resource.plural});
    let options =
        |kind: &str| json!({"apiVersion": "meta.k8s.io/v1", "kind": kind, "dryRun": ["All"]});
    let (new, old, options) = match operation {
        Operation::Create => (object, Value::Null, options("CreateOptions")),
        Operation::Update => (object.clone(), object, options("UpdateOptions")),
        Operation::Delete => (Value::Null, object, options("DeleteOptions")),
        Operation::Connect => (
            json!({"apiVersion": object["apiVersion"], "kind": object["kind"]}),
            Value::Null,
            Value::Null,
        ),
    };
    let mut body = json!({
        "kind": kind,
        "resource": names,
        "requestKind": kind,
        "requestResource": names,
        "name": request.name,
        "operation": operation.name(),
        "object": new,
        "oldObject": old,
        "dryRun": true,
        "options": options,
    });
    if let Some(namespace) = request
        .namespace
        .as_ref()
        .or(resource.is_namespace().then_some(&request.name))
    {
        body["namespace"] = json!(namespace);
    }
    if !resource.subresource.is_empty() {
        body["subResource"] = json!(resource.subresource);
        body["requestSubResource"] = json!(resource.subresource);
    }
    body
}
