//! One object: asks whether it may go, reads what is there, and sends it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use super::body::{self, LAST_APPLIED};
use super::outcome::{Change, Hold};
use super::refusal::{Refusal, classify};
use super::survey::{discover, explain, get, object_path};
use super::waits::pause;
use super::{Applier, Notes, secret, takeover};
use crate::bundle::{Object, Source, StepId};
use crate::client::writer::{Answer as Reply, FieldManager};
use crate::engine::{Answer, Mode};
use crate::k8s::request::{Resource, api_version};
use crate::k8s::snapshot::ApiError;
use crate::k8s::text::{printable, quoted, shell_word};
use crate::k8s::to_yaml;
use crate::k8s::webhook::{Kind, Webhook};
use crate::k8s::write::{Write, Written};
use crate::readiness::cause::FindingStatus;
use crate::readiness::report::{Report, WebhookReport};

/// Asks for an object without its content, which may be large.
const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1, application/json";
/// A question that is open for longer lets later objects go first.
const SLOW: Duration = Duration::from_secs(1);
/// How often a write is repeated for the API server to pick up a CRD's new schema: for about a second.
const RETRIES_FOR_A_SCHEMA: u32 = 8;

pub struct Prepared {
    resource: Arc<Resource>,
    namespace: Option<String>,
    path: String,
    /// The metadata of the object in the cluster. It is null if there is none, and `None` if it may not be read.
    live: Option<Value>,
}

pub enum Attempt {
    Applied(Change),
    Refused(String),
    Later {
        hold: Hold,
        /// The write may have been stored all the same.
        is_unanswered: bool,
    },
}

impl Applier<'_> {
    pub(super) async fn prepare(&self, retries: u32, notes: &Notes) -> Prepared {
        let object = &self.plan.objects[notes.step];
        let mut tries = retries;
        loop {
            if tries > 0 {
                sleep(pause(tries)).await;
            }
            self.admit(object, notes).await;
            match self.look_up(object).await {
                Ok(prepared) => return prepared,
                Err(why) => notes.hold(Hold::Words(why)),
            }
            tries = tries.saturating_add(1);
        }
    }

    /// Waits for the webhooks that are in the cluster by now, whoever put them there.
    async fn admit(&self, object: &Object, notes: &Notes) {
        let question = self.policy.about(Write::Object(object.manifest.clone()));
        let mut ask = self.engine.ask(question, Mode::Wait, None);
        let slow_at = Instant::now() + SLOW;
        let mut latest = Report::empty();
        loop {
            let answer = if Instant::now() < slow_at {
                timeout_at(slow_at, ask.next()).await.ok()
            } else {
                Some(ask.next().await)
            };
            match answer {
                Some(Answer::Final(_)) => return,
                Some(Answer::Interim(report)) => latest = report,
                None => {}
            }
            let any_unready = latest.webhooks.iter().any(|webhook| !webhook.ready);
            let mut report = latest.clone();
            report
                .webhooks
                .retain(|webhook| !webhook.ready && !self.excuses(notes.step, webhook));
            if any_unready && report.webhooks.is_empty() {
                return;
            }
            let hold = Hold::Webhooks(report);
            if hold.has_cause() || Instant::now() >= slow_at {
                notes.hold(hold);
            }
        }
    }

    /// Only webhooks that fail closed are asked about, so the write itself is a safe test. It is
    /// left to that where the gate cannot find out, and where a webhook may be waiting for this very object.
    fn excuses(&self, step: StepId, webhook: &WebhookReport) -> bool {
        if webhook.status() == Some(FindingStatus::Unknown) {
            return true;
        }
        let (Some(kind), Some(configuration)) = (webhook.kind, &webhook.configuration) else {
            return false;
        };
        let is_it = |other: &Webhook| other.kind == kind && other.configuration == *configuration;
        let mut own = self
            .plan
            .gates
            .iter()
            .filter(|gate| gate.source != Source::Bystander);
        self.plan.needed[step]
            && (own.any(|gate| gate.webhook.as_deref().is_some_and(is_it))
                || !self
                    .survey
                    .context
                    .webhooks
                    .iter()
                    .any(|other| is_it(other)))
    }

    async fn look_up(&self, object: &Object) -> Result<Prepared, String> {
        let manifest = &object.manifest;
        let mut resource = object.resource.clone();
        if !self.survey.serves(object) && !object.is_defined_here {
            let served = discover(&self.reader, &manifest.group, &manifest.version).await;
            let served = served.map_err(|error| explain(&error))?;
            let found = served.into_iter().find(|it| it.kind == manifest.kind);
            resource = Arc::new(found.ok_or_else(|| {
                let version = api_version(&manifest.group, &manifest.version);
                printable(&format!(
                    "the cluster does not serve {} in {version} yet",
                    manifest.kind
                ))
            })?);
        }
        let namespace = manifest
            .namespace
            .as_ref()
            .unwrap_or(&self.survey.context.namespace);
        let namespace = resource.namespaced.then(|| namespace.clone());
        let path = object_path(&resource, namespace.as_deref(), object.name());
        let live = match get::<Value>(&self.reader, &path, METADATA_ONLY).await {
            Ok(live) => Some(live["metadata"].clone()),
            Err(ApiError::NotFound) => Some(Value::Null),
            // The write will fail in the same way, or not, and its answer says more.
            Err(ApiError::Forbidden(_) | ApiError::Status(400 | 405 | 406 | 500, _)) => None,
            Err(error) => return Err(explain(&error)),
        };
        if resource.is_namespace() && live.as_ref().is_some_and(is_being_deleted) {
            return Err("it is being deleted, and can be created again once it is gone".into());
        }
        Ok(Prepared {
            resource,
            namespace,
            path,
            live,
        })
    }

    pub(super) async fn write(&self, prepared: Prepared, retries: u32, notes: &Notes) -> Attempt {
        let object = &self.plan.objects[notes.step];
        let reply = match self.send(&prepared, notes).await {
            Ok(Some(reply)) => reply,
            Ok(None) => return later("it changed while its fields were being taken over".into()),
            Err(error) => {
                return Attempt::Later {
                    hold: Hold::Words(explain(&error)),
                    is_unanswered: !matches!(
                        error,
                        ApiError::Credentials(_) | ApiError::OutOfDescriptors
                    ),
                };
            }
        };
        if !(200..300).contains(&reply.code) {
            if self.is_in_place(notes.step, &prepared, &reply).await {
                return Attempt::Applied(Change::Unchanged);
            }
            return self.failure(notes.step, &reply, retries);
        }
        self.engine
            .wrote(Written::new(&prepared.resource, &reply.body));
        for warning in &reply.warnings {
            notes.warn(format!("{object}: {}", secret::about(object, warning)));
        }
        let stored = &reply.body["metadata"];
        if is_being_deleted(stored) {
            notes.warn(format!("{object}: it is being deleted"));
        }
        Attempt::Applied(match &prepared.live {
            _ if reply.code == 201 => Change::Created,
            Some(live) if is_unchanged(live, stored) => Change::Unchanged,
            Some(_) => Change::Configured,
            None => Change::Applied,
        })
    }

    /// `None` if the object is no longer as it was read.
    async fn send(&self, prepared: &Prepared, notes: &Notes) -> Result<Option<Reply>, ApiError> {
        let object = &self.plan.objects[notes.step];
        let Prepared {
            path,
            namespace,
            live,
            ..
        } = prepared;
        let (live, manager) = (live.as_ref().unwrap_or(&Value::Null), &self.manager.name);
        if let Some(entries) = takeover::managed_fields(live, manager) {
            let version = live["resourceVersion"].as_str().unwrap_or_default();
            let reply = self
                .writer
                .set_managed_fields(path, version, entries)
                .await?;
            match reply.code {
                404 | 409 => return Ok(None),
                // The old content may be what a policy refuses, and the new may still pass.
                200..300 | 400 | 403 | 422 => {}
                _ => return Ok(Some(reply)),
            }
        }
        let mut desired = body::desired(object, namespace.as_deref());
        // The record would show a Secret's values to whoever may read its metadata.
        let keeps_a_record =
            !object.is("", "Secret") || live["annotations"].get(LAST_APPLIED).is_some();
        if keeps_a_record && !takeover::record_is_anothers(live, manager) {
            body::record_last_applied(&mut desired);
        }
        let desired = to_yaml::flow(&desired);
        let reply = self
            .writer
            .apply(path, desired.clone(), self.manager)
            .await?;
        let Some(kind) = object.registers() else {
            return Ok(Some(reply));
        };
        if !takeover::overrules(&reply.body, Kind::ADMISSION.contains(&kind)) {
            return Ok(Some(reply));
        }
        let conflicts = reply.body["message"].as_str().unwrap_or_default();
        let conflicts = conflicts.trim_start_matches("Apply failed with ");
        notes.warn(format!("{object}: overriding {}", quoted(conflicts)));
        let forcing = FieldManager {
            force: true,
            ..self.manager.clone()
        };
        self.writer.apply(path, desired, &forcing).await.map(Some)
    }

    /// Even a write that changes nothing goes to the webhooks. On a second run, one that covers its
    /// own needs and is not up yet would keep the rest of them out.
    async fn is_in_place(&self, step: StepId, prepared: &Prepared, reply: &Reply) -> bool {
        let message = reply.body["message"].as_str().unwrap_or_default();
        if !self.plan.needed[step]
            || !matches!(classify(reply.code, message), Refusal::CallFailed(_))
        {
            return false;
        }
        let desired = body::desired(&self.plan.objects[step], prepared.namespace.as_deref());
        let live = get(&self.reader, &prepared.path, "application/json").await;
        live.is_ok_and(|live| body::is_in_place(&desired, &live))
    }

    fn failure(&self, step: StepId, reply: &Reply, retries: u32) -> Attempt {
        let object = &self.plan.objects[step];
        let message = reply.body["message"].as_str().unwrap_or_default();
        let words = match message {
            "" => format!("the API server answered with status {}", reply.code),
            _ => secret::about(object, message),
        };
        match classify(reply.code, message) {
            Refusal::CallFailed(name) => {
                later(words + &self.way_out(step, name).unwrap_or_default())
            }
            Refusal::Passing => later(words),
            Refusal::UnknownField if object.is_defined_here && retries < RETRIES_FOR_A_SCHEMA => {
                later(words)
            }
            Refusal::Conflict => {
                Attempt::Refused(words + "; --force-conflicts takes these fields over")
            }
            Refusal::UnknownField | Refusal::Final => Attempt::Refused(words),
        }
    }

    /// A configuration from an earlier install can keep its own server out, and nothing here deletes.
    fn way_out(&self, step: StepId, name: &str) -> Option<String> {
        let mut known = self.survey.context.webhooks.iter();
        let blocker = known.find(|webhook| webhook.name == name)?;
        let mut own = self
            .plan
            .gates
            .iter()
            .filter(|gate| gate.source != Source::Bystander);
        let is_own = own.any(|gate| {
            gate.webhook
                .as_ref()
                .is_some_and(|it| it.destination == blocker.destination)
        });
        let kind = blocker.kind.object_kind().to_lowercase();
        let name = shell_word(&printable(&blocker.configuration));
        (is_own && self.plan.needed[step]).then(|| {
            format!("; that webhook needs this object, so if an earlier install left it behind: kubectl delete {kind} {name}")
        })
    }
}

fn later(why: String) -> Attempt {
    Attempt::Later {
        hold: Hold::Words(why),
        is_unanswered: false,
    }
}

fn is_being_deleted(metadata: &Value) -> bool {
    !metadata["deletionTimestamp"].is_null()
}

/// A controller may have written the status between the read and the write.
fn is_unchanged(before: &Value, after: &Value) -> bool {
    let is_same = |field: &str| before[field] == after[field];
    is_same("resourceVersion")
        || (after["generation"].is_number()
            && ["generation", "labels", "annotations"]
                .into_iter()
                .all(is_same))
}
