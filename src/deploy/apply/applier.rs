//! The server-side apply of one object, in earnest or as a dry run.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::body::{self, shapes};
use super::calls::{self, Built};
use super::conflicts::{self, Circumstances, Settlement};
use super::takeover;
use crate::bundle::install::stalls::servers;
use crate::bundle::{Object, ObjectId, Plan, StepId};
use crate::client::get::METADATA_ONLY;
use crate::client::writer::Reply;
use crate::deploy::clock::Clock;
use crate::deploy::cluster::Cluster;
use crate::deploy::events::{Blocker, Event, Note, Notes};
use crate::deploy::executor::{Actions, Change, Rejection};
use crate::deploy::secret;
use crate::deploy::send::{self, Transport, Turn, WriteRequest, WriteResult, send};
use crate::deploy::waits::{self, ServerState};
use crate::k8s::admission::refusal::Refusal;
use crate::k8s::request::api_version;
use crate::k8s::snapshot::ApiError;
use crate::k8s::text::{listed, printable, quoted};
use crate::readiness::timing::AFTER_FAILED_WRITE;

/// How long metadata that has been read stands in for a new read.
const FRESH: Duration = Duration::from_secs(5);

/// Whose write it is, as `managedFields` will record it.
pub struct FieldManager {
    pub name: String,
    /// Whether to take fields from other managers.
    pub force: bool,
}

pub struct Applier<'a> {
    pub plan: &'a Plan,
    pub cluster: &'a Cluster,
    pub manager: &'a FieldManager,
    /// The objects that were left as they are, though a webhook denied their update.
    pub(super) denied_unchanged: RefCell<BTreeSet<ObjectId>>,
    /// What has been read of each object ahead of its write, and when.
    read: RefCell<HashMap<ObjectId, (Instant, Live)>>,
    created: RefCell<BTreeSet<ObjectId>>,
}

/// What the cluster has under an object's name.
#[derive(Clone)]
pub enum Live {
    Absent,
    Metadata(Value),
    Unreadable,
}

/// How requests go out.
#[derive(Clone, Copy)]
pub enum Manner<'a> {
    Real(Turn, Notes<'a>),
    /// Once each, and within this time.
    DryRun(Duration),
}

impl Live {
    /// Null where there is none.
    pub fn metadata(&self) -> &Value {
        match self {
            Self::Metadata(metadata) => metadata,
            Self::Absent | Self::Unreadable => &Value::Null,
        }
    }
}

impl Actions for Applier<'_> {
    async fn write(&self, id: ObjectId, turn: Turn, notes: Notes<'_>) -> Result<Change, Rejection> {
        let (manner, mut tries) = (Manner::Real(turn, notes), 0);
        let (object, live) = loop {
            let why = match self.locate(id).await {
                Ok((object, live)) if self.take_over(&object, &live, manner).await => {
                    break (object, live);
                }
                Ok(_) => "it changed while its fields were being taken over".into(),
                Err(why) => why,
            };
            notes(Note::Held(Blocker::Other(why)));
            sleep(AFTER_FAILED_WRITE.pause(tries)).await;
            tries = tries.saturating_add(1);
        };
        let reply = match self.apply_any_shape(&object, &live, manner).await {
            // kubectl sends nothing for such an object, so no webhook can deny it an update.
            Err(rejection)
                if matches!(rejection.refusal, Refusal::Denied(_))
                    && body::is_as_last_applied(&object, live.metadata()) =>
            {
                self.denied_unchanged.borrow_mut().insert(id);
                return Ok(Change::Unchanged);
            }
            applied => applied?,
        };
        let stored = &calls::body(&reply)["metadata"];
        if is_being_deleted(stored) {
            notes(Note::warning(format!("{object}: it is being deleted")));
        }
        let change = match &live {
            _ if reply.status() == 201 => Change::Created,
            Live::Metadata(before) if is_unchanged(before, stored) => Change::Unchanged,
            Live::Metadata(_) | Live::Absent => Change::Configured,
            Live::Unreadable => Change::Applied,
        };
        if change == Change::Created {
            self.created.borrow_mut().insert(id);
        }
        for warning in calls::warnings(&reply).filter(|_| change != Change::Unchanged) {
            let warning = secret::hidden_in(&warning, Some(&object.manifest));
            notes(Note::warning(format!("{object}: {warning}")));
        }
        Ok(change)
    }

    /// The first write of a custom kind is slow: the engine reads its CRD, and the API server sets up its storage.
    async fn prepare(&self, id: ObjectId) {
        let object = &self.plan[id];
        if !object.is_custom() || object.has_guessed_resource() {
            return;
        }
        let read = async {
            if !object.is_served
                && let Ok((_, live)) = self.locate(id).await
            {
                self.remember(id, live);
            }
        };
        let mut reports = pin!(self.cluster.obstacles(WriteRequest::of(object).question()));
        tokio::join!(read, reports.next());
    }

    async fn wait(&self, step: StepId, holds_objects: bool, notes: Notes<'_>) -> bool {
        waits::wait(self.cluster, self.plan, step, holds_objects, notes).await
    }

    async fn server_state(&self, workload: ObjectId) -> ServerState {
        waits::server_state(&self.cluster.reader, &self.plan[workload]).await
    }
}

impl<'a> Applier<'a> {
    pub fn new(plan: &'a Plan, cluster: &'a Cluster, manager: &'a FieldManager) -> Self {
        Self {
            plan,
            cluster,
            manager,
            denied_unchanged: RefCell::default(),
            read: RefCell::default(),
            created: RefCell::default(),
        }
    }

    /// Keeps what has been read of an object for its write.
    pub fn remember(&self, id: ObjectId, live: Live) {
        self.read.borrow_mut().insert(id, (Instant::now(), live));
    }

    /// The object, with the resource that the cluster really serves it as, and what is there now.
    pub async fn locate(&self, id: ObjectId) -> Result<(Cow<'a, Object>, Live), String> {
        let (mut object, reader) = (Cow::Borrowed(&self.plan[id]), &self.cluster.reader);
        if let Some((at, live)) = self.read.borrow_mut().remove(&id)
            && at.elapsed() < FRESH
        {
            return Ok((object, live));
        }
        // Until a CRD's new version is served, an object that is stored is not found in it.
        let is_changed = |crd| !object.is_served && !self.created.borrow().contains(&crd);
        if object.has_guessed_resource() || object.definition.is_some_and(is_changed) {
            let manifest = &self.plan[id].manifest;
            let (kind, version) = (
                &manifest.kind,
                api_version(&manifest.group, &manifest.version),
            );
            let served = reader.discover(&manifest.group, &manifest.version).await;
            let mut served = served.map_err(|error| error.to_string())?.into_iter();
            let resource = served.find(|resource| resource.kind == *kind);
            let resource = resource.ok_or_else(|| {
                printable(&format!(
                    "the cluster does not serve {kind} in {version} yet"
                ))
            })?;
            let namespace = (manifest.namespace.as_ref()).unwrap_or(&self.plan.bundle.namespace);
            object.to_mut().namespace = resource.namespaced.then(|| namespace.clone());
            object.to_mut().resource = resource.into();
        }
        let live = match reader.get::<Value>(&object.path(), METADATA_ONLY).await {
            Ok(live) => Live::Metadata(live["metadata"].clone()),
            Err(ApiError::NotFound) => Live::Absent,
            // The write will fail in the same way, or not, and its answer says more.
            Err(ApiError::Forbidden(_) | ApiError::Status(400 | 405 | 406 | 500, _)) => {
                Live::Unreadable
            }
            Err(error) => return Err(error.to_string()),
        };
        if object.resource.is_namespace() && is_being_deleted(live.metadata()) {
            return Err("it is being deleted, and can be created again once it is gone".into());
        }
        Ok((object, live))
    }

    /// Returns false if the object is no longer as it was read. Any other refusal is left to the
    /// apply, since the old content may be what a policy refuses, and the new may still pass.
    async fn take_over(&self, object: &Object, live: &Live, manner: Manner<'_>) -> bool {
        let (metadata, manager) = (live.metadata(), &self.manager.name);
        let Some(entries) = takeover::managed_fields(metadata, manager) else {
            return true;
        };
        let changes = json!({"metadata": {"managedFields": entries, "resourceVersion": metadata["resourceVersion"]}});
        let taken = self
            .send(object, calls::merge(object, &changes, manager), manner)
            .await;
        !taken.is_err_and(|rejection| {
            matches!(rejection.code, 404 | 409) && rejection.refusal == Refusal::Other
        })
    }

    /// An apply, or where that cannot express the object, what `kubectl apply` would send.
    async fn apply_any_shape(
        &self,
        object: &Object,
        live: &Live,
        manner: Manner<'_>,
    ) -> Result<Reply, Rejection> {
        let rejection = match self.apply(object, live, manner).await {
            Ok(reply) => return Ok(reply),
            Err(rejection) => rejection,
        };
        let (manager, mut body) = (&self.manager.name, body::desired(object));
        if let Some(removal) = shapes::leftovers(object, &body, &rejection) {
            self.send(object, calls::merge(object, &removal, manager), manner)
                .await?;
            return self.apply(object, live, manner).await;
        } else if !shapes::has_duplicate_keys(&rejection) {
            return Err(rejection);
        }
        body::record_last_applied(object, &mut body);
        let call = match (live, body::last_applied(object, live.metadata())) {
            (Live::Absent, _) => calls::create(
                &object.resource,
                object.namespace.as_deref(),
                &body,
                Some(manager),
            ),
            _ if body::is_as_last_applied(object, live.metadata()) => {
                calls::merge(object, &json!({}), manager)
            }
            (_, last) => calls::merge(
                object,
                &shapes::as_merge_patch(&body, &last.unwrap_or_default()),
                manager,
            ),
        };
        self.send(object, call, manner).await
    }

    /// Applies without force first, so that the API server tells which fields are whose.
    pub async fn apply(
        &self,
        object: &Object,
        live: &Live,
        manner: Manner<'_>,
    ) -> Result<Reply, Rejection> {
        let (metadata, manager) = (live.metadata(), &self.manager.name);
        let (desired, last_applied) = (body::desired(object), body::last_applied(object, metadata));
        let mut body = desired.clone();
        if !takeover::record_is_anothers(metadata, manager) {
            body::record_last_applied(object, &mut body);
        }
        let is_dry_run = matches!(manner, Manner::DryRun(_));
        let call = calls::apply(object, &body, manager, false, is_dry_run);
        let mut rejection = match self.send(object, call, manner).await {
            Err(rejection) if rejection.refusal == Refusal::Conflict => rejection,
            settled => return settled,
        };
        let circumstances = Circumstances {
            desired: &body::recorded(object, desired),
            last_applied: last_applied.as_ref(),
            forces: self.manager.force,
            is_configuration: object.is_configuration(),
            is_written_by_its_server: self.is_written_by_a_server(object),
        };
        let (mut kept, mut overridden) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for conflict in conflicts::listed(&rejection.status) {
            // Only in a dry run are kubectl's fields still its own.
            if takeover::moves_from(metadata, &conflict.manager) {
                continue;
            }
            let (field, manager) = (quoted(&conflict.field), quoted(&conflict.manager));
            match conflicts::settle(&conflict, &circumstances) {
                Settlement::Refuse => {
                    rejection.message += "; --force-conflicts takes these fields over";
                    return Err(rejection);
                }
                Settlement::FilledIn => conflicts::remove(&mut body, &conflict.field),
                Settlement::Keep => {
                    conflicts::remove(&mut body, &conflict.field);
                    kept.entry(manager).or_default().push(field);
                }
                Settlement::Override => overridden.push(format!("{field} of {manager}")),
                Settlement::Force => {}
            }
        }
        if let Manner::Real(_, notes) = manner {
            for (manager, fields) in kept {
                let object = object.to_string();
                notes(Note::Event(Event::Kept {
                    object,
                    fields,
                    manager,
                }));
            }
            if !overridden.is_empty() {
                notes(Note::warning(format!(
                    "{object}: overriding {}",
                    listed(overridden)
                )));
            }
        }
        self.send(
            object,
            calls::apply(object, &body, manager, true, is_dry_run),
            manner,
        )
        .await
    }

    fn is_written_by_a_server(&self, object: &Object) -> bool {
        let mut servers = (self.plan.order.iter()).flat_map(|step| servers(self.plan, *step));
        servers.any(|server| self.plan.rbac.may_write(&self.plan[server], object))
    }

    pub async fn send(
        &self,
        object: &Object,
        call: Built,
        manner: Manner<'_>,
    ) -> Result<Reply, Rejection> {
        let request = WriteRequest::of(object);
        let call = call.map_err(|message| Rejection::new(Refusal::Invalid, message))?;
        let unanswered = |message| Rejection::new(Refusal::Unanswered, message);
        let reply = match manner {
            Manner::Real(turn, notes) => match send(
                self.cluster,
                &call,
                &request,
                turn,
                &Clock::new(None),
                notes,
            )
            .await
            {
                WriteResult::Stored(reply) | WriteResult::Rejected(reply) => reply,
                WriteResult::NotStored(blocker) | WriteResult::Unknown(blocker) => {
                    return Err(unanswered(blocker.summary()));
                }
            },
            Manner::DryRun(patience) => {
                let reply = timeout(patience, self.cluster.writer.exchange(&call)).await;
                reply
                    .unwrap_or(Err(ApiError::TimedOut))
                    .map_err(|error| unanswered(error.to_string()))?
            }
        };
        if reply.status().is_success() {
            return Ok(reply);
        }
        Err(Rejection {
            code: reply.status().as_u16(),
            status: calls::body(&reply),
            ..Rejection::new(send::refusal(&reply), send::explain(&request, &reply))
        })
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
