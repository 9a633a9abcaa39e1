//! The DELETE of one object, which always carries its UID.

use kube::core::Request;
use kube::core::params::{DeleteParams, Preconditions};

use super::inventory::LiveObject;
use crate::deploy::clock::Clock;
use crate::deploy::cluster::Cluster;
use crate::deploy::events::Notes;
use crate::deploy::executor::Rejection;
use crate::deploy::send::{self, Turn, WriteRequest, WriteResult, send};
use crate::k8s::admission::refusal::Refusal;
use crate::k8s::request::{Operation, Resource};
use crate::k8s::text::quoted;

/// Returns whether the object is gone already, or else is held by finalizers or a grace period.
pub async fn delete(
    cluster: &Cluster,
    live: &LiveObject,
    params: DeleteParams,
    notes: Notes<'_>,
) -> Result<bool, Rejection> {
    // The API server takes a DELETE's dry run from its body, and from nowhere else.
    let params = DeleteParams {
        preconditions: Some(Preconditions {
            uid: Some(live.uid.clone()),
            resource_version: None,
        }),
        ..params
    };
    let collection = Request::new(live.resource.path(live.namespace.as_deref()));
    let call = collection.delete(&live.name, &params);
    let call =
        call.map_err(|error| Rejection::new(Refusal::Invalid, quoted(&error.to_string())))?;
    let request = WriteRequest {
        resource: Resource::clone(&live.resource),
        namespace: live.namespace.clone(),
        name: live.name.clone(),
        operation: Operation::Delete,
        object: None,
        is_dry_run: params.dry_run,
    };
    let (call, clock) = (call.map(Into::into), Clock::new(None));
    let reply = match send(cluster, &call, &request, Turn::AtOnce, &clock, notes).await {
        WriteResult::Stored(reply) => {
            let answer: serde_json::Value =
                serde_json::from_slice(reply.body()).unwrap_or_default();
            return Ok(answer["kind"] == "Status" && answer["status"] == "Success");
        }
        WriteResult::Rejected(reply) => reply,
        WriteResult::NotStored(blocker) | WriteResult::Unknown(blocker) => {
            return Err(Rejection::new(Refusal::Unanswered, blocker.summary()));
        }
    };
    let (refusal, message) = (send::refusal(&reply), send::explain(&request, &reply));
    match (reply.status().as_u16(), refusal) {
        (_, denial @ Refusal::Denied(_)) => Err(Rejection::new(denial, message)),
        (404, _) => Ok(true),
        (409, _) if message.contains("UID") => {
            let why = "another object has taken its name since the removal was planned";
            Err(Rejection::new(Refusal::Conflict, why.into()))
        }
        (_, refusal) => Err(Rejection::new(refusal, message)),
    }
}
