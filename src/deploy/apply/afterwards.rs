//! Shows whatever went in unseen to the webhooks, in dry runs, once they work.

use std::cell::RefCell;
use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::applier::{Applier, Manner};
use super::{body, calls};
use crate::bundle::{Object, ObjectId};
use crate::client::writer::Reply;
use crate::deploy::events::Event;
use crate::deploy::executor::{ApplyStatus, Change, Outcome, RETRY, Rejection, SETTLING};
use crate::deploy::waits::pods_of;
use crate::k8s::admission::refusal::Refusal;
use crate::k8s::request::Resource;
use crate::k8s::text::{listed, quoted};
use crate::k8s::webhook::Kind;

const AT_ONCE: usize = 16;
/// The API server gives up on webhooks before this.
const DRY_RUN: Manner = Manner::DryRun(Duration::from_secs(35));
/// A create is answered with the object only if its name is free.
const OTHER_NAME: &str = "webhook-await-shown";

/// Each object leaves `outcome.unseen` once it has been shown.
pub async fn show_afterwards(
    applier: &Applier<'_>,
    outcome: &mut Outcome,
    observe: &dyn Fn(Event),
) {
    let unseen: Vec<(ObjectId, bool)> = (outcome.unseen.iter())
        .map(|id| {
            (
                *id,
                outcome.statuses[id.0] == ApplyStatus::Applied(Change::Created),
            )
        })
        .collect();
    let (outcome, settled_at) = (RefCell::new(outcome), Instant::now() + SETTLING);
    let show = async |(id, is_new): (ObjectId, bool)| {
        let shown = loop {
            match show(applier, id, is_new).await {
                // A webhook that has only just started may deny until its caches have filled.
                Err(rejection)
                    if Instant::now() < settled_at
                        || !matches!(rejection.refusal, Refusal::Denied(_)) =>
                {
                    sleep(RETRY).await;
                }
                shown => break shown,
            }
        };
        let mut outcome = outcome.borrow_mut();
        outcome.unseen.remove(&id);
        match shown {
            Err(denial) => _ = outcome.denied_afterwards.insert(id, denial.message),
            Ok(changes) if changes.is_empty() => {}
            Ok(changes) => {
                let (object, changes) = (&applier.plan[id], listed(changes));
                let warning = format!(
                    "{object} went in before a webhook worked, which would have changed {changes}"
                );
                outcome.warnings.push(warning.clone());
                observe(Event::Warning(warning));
            }
        }
    };
    stream::iter(unseen)
        .for_each_concurrent(AT_ONCE, show)
        .await;
}

/// The fields that mutating webhooks would have changed. The error is a denial, or a failure worth another try.
async fn show(applier: &Applier<'_>, id: ObjectId, is_new: bool) -> Result<Vec<String>, Rejection> {
    let located = applier.locate(id).await;
    let (object, live) = located.map_err(|why| Rejection::new(Refusal::Busy, why))?;
    if !is_new {
        return verdict(applier.apply(&object, &live, DRY_RUN).await).map(|_| Vec::new());
    }
    let reader = &applier.cluster.reader;
    let stored = async || reader.get_if_allowed(&object.path()).await.ok().flatten();
    let mut changes = show_as_new(
        applier,
        &object,
        &object.resource,
        body::desired(&object),
        stored,
    )
    .await?;
    let pods = pods_of(reader, &object).await.unwrap_or_default();
    if let Some(mut pod) = pods.into_iter().next().filter(|_| !object.is("", "Pod")) {
        let assigned = json!({"uid": null, "resourceVersion": null, "managedFields": null, "creationTimestamp": null});
        json_patch::merge(
            &mut pod,
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": assigned, "status": null}),
        );
        let resource = Resource::new("", "v1", "pods", "Pod", true);
        let in_pods = show_as_new(applier, &object, &resource, pod.clone(), async || {
            Some(pod.clone())
        })
        .await?;
        changes.extend(
            in_pods
                .into_iter()
                .map(|field| format!("{field} in its pods")),
        );
    }
    Ok(changes)
}

/// Webhooks are called before the API server finds that a name is taken.
async fn show_as_new(
    applier: &Applier<'_>,
    object: &Object,
    resource: &Resource,
    mut sent: Value,
    stored: impl AsyncFn() -> Option<Value>,
) -> Result<Vec<String>, Rejection> {
    let create = async |body: &Value| {
        let call = calls::dry_run_create(resource, object.namespace.as_deref(), body);
        applier.send(object, call, DRY_RUN).await
    };
    verdict(create(&sent).await)?;
    let mut webhooks = applier
        .plan
        .webhooks
        .iter()
        .map(|known| known.webhook.as_ref());
    if !webhooks.any(|webhook| webhook.is_none_or(|webhook| webhook.kind == Kind::Mutating)) {
        return Ok(Vec::new());
    }
    sent["metadata"]["name"] = OTHER_NAME.into();
    let mut changes = Vec::new();
    if let Ok(reply) = create(&sent).await
        && let Some(stored) = stored().await
    {
        let admitted = calls::body(&reply);
        compare("", &admitted, &stored, &sent, &mut changes);
    }
    Ok(changes)
}

/// Keeps the errors that say something of a webhook, or that a second try could mend.
fn verdict(result: Result<Reply, Rejection>) -> Result<(), Rejection> {
    match result {
        Err(rejection)
            if matches!(
                rejection.refusal,
                Refusal::Denied(_) | Refusal::CallFailed(_) | Refusal::Unanswered
            ) =>
        {
            Err(rejection)
        }
        _ => Ok(()),
    }
}

/// Collects the fields that `admitted` adds to `stored`, or in which it differs from both that and what was `sent`.
/// What the API server generates is in both objects and was not sent, so it is never among them.
fn compare(path: &str, admitted: &Value, stored: &Value, sent: &Value, changes: &mut Vec<String>) {
    match admitted {
        _ if path == ".status"
            || path.starts_with(".metadata.")
                && !path.starts_with(".metadata.labels")
                && !path.starts_with(".metadata.annotations") => {}
        Value::Object(fields) => {
            for (key, value) in fields {
                compare(
                    &format!("{path}.{key}"),
                    value,
                    &stored[key],
                    &sent[key],
                    changes,
                );
            }
        }
        Value::Array(items)
            if stored
                .as_array()
                .is_some_and(|known| known.len() >= items.len()) =>
        {
            for (index, item) in items.iter().enumerate() {
                compare(
                    &format!("{path}[{index}]"),
                    item,
                    &stored[index],
                    &sent[index],
                    changes,
                );
            }
        }
        _ if admitted != stored && (stored.is_null() || stored == sent || admitted.is_array()) => {
            changes.push(quoted(path))
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_webhook_would_change_is_reported() {
        let sent = json!({"metadata": {"name": "b"}, "spec": {"image": "a", "containers": [{}]}});
        let stored = json!({"metadata": {"name": "a", "uid": "1"}, "spec": {"image": "a", "ip": "1", "containers": [{}]}});
        let changes = |patch: Value| {
            let mut admitted = json!({"metadata": {"name": "b", "uid": "2"}, "status": {"a": 1},
                "spec": {"image": "a", "ip": "2", "containers": [{}]}});
            json_patch::merge(&mut admitted, &patch);
            let mut changes = Vec::new();
            compare("", &admitted, &stored, &sent, &mut changes);
            changes
        };
        assert_eq!(changes(json!({})), [""; 0]);
        assert_eq!(
            changes(json!({"metadata": {"labels": {"a": "b"}}})),
            [".metadata.labels.a"]
        );
        assert_eq!(
            changes(json!({"spec": {"image": "mirror/a"}})),
            [".spec.image"]
        );
        assert_eq!(
            changes(json!({"spec": {"containers": [{}, {}]}})),
            [".spec.containers"]
        );
    }
}
