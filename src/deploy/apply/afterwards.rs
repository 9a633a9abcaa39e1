//! Shows whatever went in unseen to the webhooks, in dry runs, once they work.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::applier::{Applier, Manner};
use super::{body, calls};
use crate::bundle::webhooks::service_of;
use crate::bundle::{Object, ObjectId, Origin};
use crate::client::facts;
use crate::client::writer::Reply;
use crate::deploy::events::{Blocker, Event};
use crate::deploy::executor::{ApplyStatus, Change, Outcome, RETRY, Rejection, SETTLING};
use crate::deploy::waits::pods_of;
use crate::k8s::admission::matching::may_cover_as;
use crate::k8s::admission::refusal::Refusal;
use crate::k8s::request::{Operation, Resource};
use crate::k8s::text::{listed, quoted};
use crate::k8s::webhook::{Kind, Webhook};

const AT_ONCE: usize = 16;
/// The API server gives up on webhooks before this.
const DRY_RUN: Manner = Manner::DryRun(Duration::from_secs(35));
/// A create is answered with the object only if its name is free.
const OTHER_NAME: &str = "webhook-await-shown";

/// Why showing an object did not end in its admission.
enum Failure {
    /// One of the install's webhooks denies it, with these words.
    Denied(String),
    /// One of them could not be called, or the API server did not answer.
    Unanswered(String),
}

struct Showing<'a> {
    applier: &'a Applier<'a>,
    /// The webhooks as they are registered now, with any rules that their servers have written.
    registered: Vec<Arc<Webhook>>,
}

/// Each object leaves `outcome.unseen` once it has been shown.
pub async fn show_afterwards(
    applier: &Applier<'_>,
    outcome: &mut Outcome,
    observe: &dyn Fn(Event),
) {
    let plan = applier.plan;
    let doubted = applier.denied_unchanged.take();
    let unseen: Vec<(ObjectId, ApplyStatus)> = (outcome.unseen.union(&doubted))
        .map(|id| (*id, outcome.statuses[id.0].clone()))
        .collect();
    if unseen.is_empty() {
        return;
    }
    let facts = facts::read(&applier.cluster.reader, &[], &plan.bundle.namespace).await;
    let showing = Showing {
        applier,
        registered: facts.map(|facts| facts.webhooks).unwrap_or_default(),
    };
    let (outcome, settled_at) = (RefCell::new(outcome), Instant::now() + SETTLING);
    let show = async |(id, status): (ObjectId, ApplyStatus)| {
        let step = plan.step_of(id);
        let shown = loop {
            match showing.show(id, &status).await {
                // A webhook that has only just started may deny until its caches have filled.
                Err(Failure::Denied(_)) if Instant::now() < settled_at => {}
                Err(Failure::Denied(message)) => break Err(message),
                Err(Failure::Unanswered(why)) => {
                    let (what, blocker) = (format!("showing {}", plan[id]), Blocker::Other(why));
                    outcome.borrow_mut().blockers.insert(step, blocker.clone());
                    observe(Event::Held { what, blocker });
                }
                Ok(changes) => break Ok(changes),
            }
            sleep(RETRY).await;
        };
        let mut outcome = outcome.borrow_mut();
        outcome.unseen.remove(&id);
        outcome.blockers.remove(&step);
        match shown {
            Err(message) => _ = outcome.denied_afterwards.insert(id, message),
            Ok(changes) if changes.is_empty() => {}
            Ok(changes) => {
                let (object, changes) = (&plan[id], listed(changes));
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

impl Showing<'_> {
    /// Returns the fields that mutating webhooks would have changed in an object that this install created.
    async fn show(&self, id: ObjectId, status: &ApplyStatus) -> Result<Vec<String>, Failure> {
        let (object, _) = self.applier.locate(id).await.map_err(Failure::Unanswered)?;
        let is_new = *status == ApplyStatus::Applied(Change::Created);
        let is_changed = !is_new && *status != ApplyStatus::Applied(Change::Unchanged);
        let body = body::desired(&object);
        // Webhooks are called before the API server finds that a name is taken.
        let as_create = self.denial(self.create(&object, &object.resource, &body).await)?;
        if let Some((webhook, message)) = &as_create
            // An operator may deny a second custom resource for no fault but the stored one.
            && (!self.sees_updates(webhook, &object.resource) || is_new && !object.is_custom())
        {
            return Err(Failure::Denied(message.clone()));
        }
        if as_create.is_some() || is_changed {
            let as_update = self
                .applier
                .send(&object, calls::dry_run_touch(&object), DRY_RUN)
                .await;
            if let Some((_, message)) = self.denial(as_update)? {
                return Err(Failure::Denied(message));
            }
        }
        let mut changes = Vec::new();
        let reader = &self.applier.cluster.reader;
        if is_new
            && self.mutates()
            && let Ok(Some(stored)) = reader.get_if_allowed(&object.path()).await
        {
            changes = self
                .mutations(&object, &object.resource, body, &stored)
                .await;
        }
        let pods = pods_of(reader, &object).await.unwrap_or_default();
        if let Some(pod) = pods
            .into_iter()
            .next()
            .and_then(|pod| as_submitted(&object, pod))
        {
            let resource = Resource::new("", "v1", "pods", "Pod", true);
            if let Some((_, message)) = self.denial(self.create(&object, &resource, &pod).await)? {
                return Err(Failure::Denied(message));
            } else if is_new && self.mutates() {
                let in_pods = self.mutations(&object, &resource, pod.clone(), &pod).await;
                changes.extend(
                    in_pods
                        .into_iter()
                        .map(|field| format!("{field} in its pods")),
                );
            }
        }
        Ok(changes)
    }

    async fn create(
        &self,
        object: &Object,
        resource: &Resource,
        body: &Value,
    ) -> Result<Reply, Rejection> {
        let call = calls::create(resource, object.namespace.as_deref(), body, None);
        self.applier.send(object, call, DRY_RUN).await
    }

    async fn mutations(
        &self,
        object: &Object,
        resource: &Resource,
        mut sent: Value,
        stored: &Value,
    ) -> Vec<String> {
        sent["metadata"]["name"] = OTHER_NAME.into();
        let mut changes = Vec::new();
        if let Ok(reply) = self.create(object, resource, &sent).await {
            compare("", &calls::body(&reply), stored, &sent, &mut changes);
        }
        changes
    }

    /// The name and the words of the webhook that denied a dry run. Only the install's own count,
    /// as any other saw the real write or was left out.
    fn denial(
        &self,
        result: Result<Reply, Rejection>,
    ) -> Result<Option<(String, String)>, Failure> {
        let Err(Rejection {
            refusal, message, ..
        }) = result
        else {
            return Ok(None);
        };
        match refusal {
            Refusal::Denied(name) if self.is_the_installs(&name) => Ok(Some((name, message))),
            Refusal::CallFailed(Some(name)) if self.is_the_installs(&name) => {
                Err(Failure::Unanswered(message))
            }
            Refusal::Unanswered => Err(Failure::Unanswered(message)),
            _ => Ok(None),
        }
    }

    fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Webhook> {
        let planned = self
            .applier
            .plan
            .webhooks
            .iter()
            .filter_map(|known| known.webhook.as_ref());
        self.registered
            .iter()
            .chain(planned)
            .map(|webhook| &**webhook)
            .filter(move |webhook| webhook.name == name)
    }

    fn is_the_installs(&self, name: &str) -> bool {
        let webhook = self.named(name).next();
        let mut known = self
            .applier
            .plan
            .webhooks
            .iter()
            .filter(|known| known.origin != Origin::Foreign);
        known.any(|known| match (&known.webhook, known.service()) {
            (Some(planned), _) if !known.lacks_rules() => planned.name == name,
            // Its server may have registered any entry that calls it.
            (_, Some(service)) => {
                webhook.is_none_or(|webhook| service_of(webhook) == Some(service))
            }
            (_, None) => true,
        })
    }

    fn sees_updates(&self, name: &str, resource: &Resource) -> bool {
        let coverage = self.named(name).next().and_then(Webhook::coverage);
        coverage.is_some_and(|coverage| may_cover_as(coverage, resource, Operation::Update))
    }

    fn mutates(&self) -> bool {
        let mut webhooks = self
            .applier
            .plan
            .webhooks
            .iter()
            .map(|known| known.webhook.as_ref());
        webhooks.any(|webhook| webhook.is_none_or(|webhook| webhook.kind == Kind::Mutating))
    }
}

/// A running pod of a workload, without what was filled in after its admission. `None` for a Pod's own.
fn as_submitted(workload: &Object, mut pod: Value) -> Option<Value> {
    let template = workload
        .pods
        .as_ref()
        .filter(|_| !workload.is("", "Pod"))?
        .pod
        .raw
        .value();
    let metadata = json!({"uid": null, "resourceVersion": null, "managedFields": null, "creationTimestamp": null});
    let spec = json!({"nodeName": template["spec"]["nodeName"], "ephemeralContainers": null});
    json_patch::merge(
        &mut pod,
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": null}),
    );
    Some(pod)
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
