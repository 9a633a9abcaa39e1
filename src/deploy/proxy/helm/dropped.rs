//! A webhook configuration that an upgrade drops, and whose path the new server lacks.
//!
//! Helm deletes it only after every write. Alone, Helm gets those writes past the old server. Once
//! they have waited for the new one, the configuration would block them, so it has to go first.

use http::{Method, Request};
use serde_json::{Value, json};

use crate::bundle::objects::registry;
use crate::bundle::{KnownWebhook, Origin};
use crate::client::get::METADATA_ONLY;
use crate::deploy::events::Blocker;
use crate::deploy::proxy::request::write_of;
use crate::deploy::proxy::summary::Revision;
use crate::deploy::proxy::upstream::Upstream;
use crate::deploy::send::Turn;
use crate::k8s::text::url_encoded;
use crate::readiness::cause::Cause;

/// Whether the release brings the webhook's server and not its configuration, and that server fails at its path.
pub fn has_lost_its_path(webhook: &KnownWebhook, blocker: &Blocker) -> bool {
    webhook.origin == Origin::Cluster
        && !webhook.fails_open()
        && (blocker.failing()).any(|failing| failing.cause == Some(Cause::HttpStatus))
}

/// Deletes the configuration if Helm is going to.
pub async fn delete(upstream: &Upstream, release: &Revision, known: &KnownWebhook) -> Option<()> {
    let webhook = known.webhook.as_ref()?;
    let ((group, plural), name) = (registry(webhook.kind), url_encoded(&webhook.configuration));
    let path = format!("/apis/{group}/v1/{plural}/{name}");
    let live: Value = upstream
        .cluster
        .reader
        .get(&path, METADATA_ONLY)
        .await
        .ok()?;
    let (annotations, uid) = (&live["metadata"]["annotations"], &live["metadata"]["uid"]);
    let is_helms_to_delete = annotations["meta.helm.sh/release-name"] == *release.name
        && annotations["meta.helm.sh/release-namespace"] == *release.namespace
        && annotations["helm.sh/resource-policy"] != "keep";
    is_helms_to_delete.then_some(())?;
    let options = json!({"preconditions": {"uid": uid}}).to_string();
    let call = Request::builder().method(Method::DELETE).uri(path);
    let call = call.body(options.into()).ok()?;
    let why = "this revision drops it, and its server no longer serves its path";
    (upstream.log).warn(&format!("deleting {known} ahead of Helm, as {why}"));
    let reply = upstream.write(&call, &write_of(&call)?, Turn::AtOnce).await;
    reply.ok()?.status().is_success().then_some(())
}
