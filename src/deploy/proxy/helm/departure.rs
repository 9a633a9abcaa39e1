//! An uninstall, or the objects that a new revision drops.
//!
//! Helm's first DELETE of such an object is held while all of them are removed in the planned order.
//! Its hooks come before and after as they always do, and its own DELETEs then find nothing left.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::rc::Rc;

use futures::{StreamExt, stream};
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::record::Record;
use crate::bundle::objects::Bundle;
use crate::bundle::{ClusterFacts, Object};
use crate::client::get::{JSON, List, METADATA_ONLY};
use crate::client::reader::METADATA;
use crate::client::writer::{Call, Reply};
use crate::deploy::delete::{Allowances, Manner, Removal};
use crate::deploy::executor::{ApplyStatus, Outcome};
use crate::deploy::planning::{persistently, read_facts};
use crate::deploy::proxy::request::before_update;
use crate::deploy::proxy::summary::Revision;
use crate::deploy::proxy::upstream::{Failure, Upstream};
use crate::deploy::send::{Turn, WriteRequest};
use crate::k8s::objects::PartialObject;
use crate::k8s::request::{Manifest, Resource};
use crate::k8s::snapshot::ApiError;
use crate::k8s::text::url_encoded;

const WHAT: &str = "the removal";
const READS_AT_ONCE: usize = 16;

pub struct Departure {
    pub revision: Revision,
    /// Whether Helm may still delete objects for this revision.
    pub is_open: Cell<bool>,
    upstream: Rc<Upstream>,
    record: Record,
    /// The request that stored the record.
    stored: WriteRequest,
    cascades_others: bool,
    /// What Helm is going to delete, if that can be told.
    dropped: OnceCell<Option<(Vec<Object>, ClusterFacts)>>,
    /// `None` if Helm's own order will do.
    removal: OnceCell<Result<Option<Removal>, Failure>>,
    /// Whether something was left calling a removed Service.
    result: OnceCell<Result<bool, Failure>>,
    /// The objects that Helm was told are deleted, and that are kept.
    kept: RefCell<Vec<WriteRequest>>,
}

impl Departure {
    pub fn new(
        upstream: Rc<Upstream>,
        revision: Revision,
        record: Record,
        stored: WriteRequest,
        cascades_others: bool,
    ) -> Self {
        Self {
            revision,
            is_open: Cell::new(true),
            upstream,
            record,
            stored,
            cascades_others,
            dropped: OnceCell::new(),
            removal: OnceCell::new(),
            result: OnceCell::new(),
            kept: RefCell::default(),
        }
    }

    pub fn is_uninstall(&self) -> bool {
        self.revision.status == "uninstalling"
    }

    /// Refuses an uninstall before its record says that it has begun, unless a hook may yet remove the reason.
    /// Returns the kinds that an interrupted uninstall has removed, without which Helm would not go on.
    pub async fn begin(&self) -> Result<Vec<Resource>, Failure> {
        if !self.record.has_hook("pre-delete", |_| true) {
            self.removal().await?;
        }
        let objects = self
            .dropped()
            .await?
            .iter()
            .flat_map(|(objects, _)| objects);
        let unserved = objects.filter(|object| !object.is_served && object.definition.is_some());
        Ok(unserved
            .map(|object| Resource::clone(&object.resource))
            .collect())
    }

    /// Answers a DELETE. `None` if its object is none of those that the revision takes away.
    pub async fn delete(
        &self,
        call: &Call,
        request: &WriteRequest,
    ) -> Option<Result<Reply, Failure>> {
        let objects = match self.dropped().await {
            Ok(dropped) => &dropped.as_ref()?.0,
            Err(failure) => return Some(Err(failure)),
        };
        let object = objects.iter().find(|object| is_of(request, object))?;
        // Helm clears the way for a hook by deleting whatever has its name.
        let event = if self.is_uninstall() {
            "pre-delete"
        } else {
            "pre-"
        };
        let is_namesake = |hook: &Manifest| {
            hook.kind == object.manifest.kind && hook.name == object.manifest.name
        };
        let options: Value = serde_json::from_slice(call.body()).unwrap_or_default();
        let is_foreground = options["propagationPolicy"] == "Foreground";
        // With `--cascade=orphan` the servers' pods stay, and so nothing needs an order.
        if self.record.has_hook(event, is_namesake)
            || !is_foreground && options["propagationPolicy"] != "Background"
        {
            return None;
        }
        let removal = match self.remove(is_foreground).await {
            Ok(removal) => removal?,
            Err(failure) => return Some(Err(failure)),
        };
        if !removal.kept().any(|kept| is_of(request, kept)) {
            return Some(self.upstream.write(call, request, Turn::AtOnce).await);
        }
        self.upstream.log.warn(&format!("{object} is kept"));
        self.kept.borrow_mut().push(request.clone());
        Some(Ok(status(StatusCode::OK, json!({"status": "Success"}))))
    }

    /// Keeps from Helm's `--wait` the objects that will never go. Returns the answer to a read of one.
    pub fn conceal(&self, call: &mut Call) -> Option<Reply> {
        (call.method() == Method::GET).then_some(())?;
        let address = |request: &WriteRequest| {
            request
                .resource
                .object_path(request.namespace.as_deref(), &request.name)
        };
        for kept in self.kept.borrow().iter() {
            if before_update(call).is_some_and(|read| address(&read) == address(kept)) {
                return Some(status(
                    StatusCode::NOT_FOUND,
                    json!({"status": "Failure", "reason": "NotFound"}),
                ));
            } else if call.uri().path() == kept.resource.path(kept.namespace.as_deref()) {
                *call.uri_mut() = without(call, &kept.name).parse().ok()?;
            }
        }
        None
    }

    /// Runs once Helm has ended. Returns whether the removal, if there was one, left all in order.
    pub async fn conclude(&self) -> bool {
        let (Some(Ok(Some(removal))), Some(Ok(has_leftovers))) =
            (self.removal.get(), self.result.get())
        else {
            return !matches!(self.result.get(), Some(Err(_)));
        };
        if !has_leftovers {
            return true;
        }
        // A later hook may have removed them.
        let Upstream { cluster, log, .. } = &*self.upstream;
        let leftovers = self.upstream.hold(WHAT, removal.leftovers(cluster)).await;
        let leftovers = leftovers.unwrap_or_else(|failure| vec![failure.to_string()]);
        leftovers.iter().for_each(|why| log.error(why));
        leftovers.is_empty()
    }

    async fn dropped(&self) -> Result<&Option<(Vec<Object>, ClusterFacts)>, Failure> {
        let (reader, log) = (&self.upstream.cluster.reader, &self.upstream.log);
        let notes = |note| log.note(WHAT, note);
        let reading = async || {
            let manifests = match self.is_uninstall() {
                true => self.record.objects.clone(),
                false => {
                    persistently(async || self.replaced_record().await, &notes)
                        .await?
                        .objects
                }
            };
            let facts = read_facts(reader, &manifests, &self.record.namespace, &notes).await;
            let mut objects = Bundle::new(manifests, &facts).ok()?.objects;
            objects.retain(|object| {
                !object.name().is_empty() && (self.is_uninstall() || !self.is_in_revision(object))
            });
            Some((objects, facts))
        };
        self.dropped
            .get_or_try_init(|| self.upstream.hold(WHAT, reading()))
            .await
    }

    /// Some releases of Helm take no account of an object's group.
    fn is_in_revision(&self, object: &Object) -> bool {
        self.record.objects.iter().any(|new| {
            let namespace = new.namespace.as_ref().unwrap_or(&self.record.namespace);
            (&new.kind, &new.name) == (&object.manifest.kind, &object.manifest.name)
                && object.namespace.as_ref().is_none_or(|old| old == namespace)
        })
    }

    /// What Helm compares the new revision with: for an upgrade the last that is deployed, and otherwise the last.
    async fn replaced_record(&self) -> Result<Option<Record>, ApiError> {
        let (
            reader,
            Revision {
                name,
                revision,
                status,
                namespace,
            },
        ) = (&self.upstream.cluster.reader, &self.revision);
        let selector = url_encoded(&format!("owner=helm,name={name}"));
        let path = format!(
            "{}?labelSelector={selector}",
            self.stored.resource.path(Some(namespace))
        );
        let records: List<PartialObject> = reader.get(&path, METADATA).await?;
        let rank = |record: &PartialObject| {
            let labels = &record.metadata.labels;
            let is_deployed = status == "pending-upgrade" && labels.get("status")? == "deployed";
            let number: u64 = labels.get("version")?.parse().ok()?;
            (number < *revision).then(|| (is_deployed, number, record.metadata.name.clone()))
        };
        let Some((.., name)) = records.items.iter().filter_map(rank).max() else {
            return Ok(None);
        };
        let stored: Option<Value> = reader
            .get_if_allowed(&self.stored.resource.object_path(Some(namespace), &name))
            .await?;
        Ok(stored.and_then(|stored| {
            Record::read(&Call::new(stored.to_string().into()), &self.stored).ok()
        }))
    }

    async fn removal(&self) -> Result<Option<&Removal>, Failure> {
        let prepared = self.removal.get_or_init(|| self.prepare()).await;
        prepared
            .as_ref()
            .map(Option::as_ref)
            .map_err(Failure::clone)
    }

    async fn prepare(&self) -> Result<Option<Removal>, Failure> {
        let Some((objects, facts)) = self.dropped().await? else {
            return Ok(None);
        };
        let (reader, log) = (&self.upstream.cluster.reader, &self.upstream.log);
        let notes = |note| log.note(WHAT, note);
        let allowances = Allowances {
            cascade_others: self.cascades_others,
            strand_callers: self.is_uninstall() && self.record.has_hook("post-delete", |_| true),
        };
        let preparing = async {
            let owned = stream::iter(objects).map(async |object| {
                let is_owned = persistently(async || self.is_owned(object).await, &notes).await;
                is_owned.then(|| object.manifest.clone())
            });
            let manifests: Vec<_> = owned.buffered(READS_AT_ONCE).collect().await;
            let bundle = Bundle::new(manifests.into_iter().flatten().collect(), facts)?;
            Removal::prepare(reader, bundle, facts.clone(), allowances, &notes).await
        };
        let removal = match self.upstream.hold(WHAT, preparing).await? {
            Ok(removal) if removal.needs_no_order() => return Ok(None),
            Ok(removal) => removal,
            Err(error) => return Err(self.refusal([(WHAT.into(), error.to_string())])),
        };
        removal
            .plan
            .warnings
            .iter()
            .for_each(|warning| log.warn(warning));
        let refusals = removal.refusals().iter();
        match refusals.len() {
            0 => Ok(Some(removal)),
            _ => Err(self
                .refusal(refusals.map(|(id, why)| (removal.plan[*id].to_string(), why.clone())))),
        }
    }

    /// An object that no longer has the release's marks is left to Helm, which may spare it.
    async fn is_owned(&self, object: &Object) -> Result<bool, ApiError> {
        let reader = &self.upstream.cluster.reader;
        match reader.get(&object.path(), METADATA_ONLY).await {
            Ok(PartialObject { metadata }) => {
                let marks = (
                    metadata.annotations.helm_release,
                    metadata.annotations.helm_namespace,
                );
                Ok(marks
                    == (
                        Some(self.record.name.clone()),
                        Some(self.record.namespace.clone()),
                    ))
            }
            Err(ApiError::NotFound | ApiError::Forbidden(_) | ApiError::Status(500.., _)) => {
                Ok(true)
            }
            Err(error) => Err(error),
        }
    }

    async fn remove(&self, is_foreground: bool) -> Result<Option<&Removal>, Failure> {
        let removing = async || {
            let Some(removal) = self.removal().await? else {
                return Ok(false);
            };
            let Upstream {
                cluster,
                clock,
                log,
                ..
            } = &*self.upstream;
            // Whether to wait for the last objects is for Helm's `--wait` to say.
            let manner = Manner {
                is_foreground,
                awaits_all: false,
            };
            let stop = async { _ = clock.within(pending::<()>()).await };
            let outcome = removal
                .run(cluster, manner, stop, &|event| log.tell(event))
                .await;
            match outcome.is_complete() {
                true => Ok(!outcome.errors.is_empty()),
                false => Err(self.failure(removal, outcome)),
            }
        };
        self.result.get_or_init(removing).await.clone()?;
        self.removal().await
    }

    /// Tells the log why the removal stopped, and returns the error for Helm.
    fn failure(&self, removal: &Removal, outcome: Outcome) -> Failure {
        let (plan, log) = (&removal.plan, &self.upstream.log);
        let mut refusals = Vec::new();
        for ((_, object), status) in plan.bundle.each().zip(outcome.statuses) {
            if let ApplyStatus::Refused(why) = status {
                refusals.push((object.to_string(), why));
            }
        }
        outcome.errors.iter().for_each(|why| log.error(why));
        let failure = match refusals.is_empty() {
            true => Failure::gave_up(WHAT, outcome.blockers.values().next()),
            false => self.refusal(refusals),
        };
        for (step, blocker) in outcome.blockers {
            let link = if plan.written_by(step).is_some() {
                "of"
            } else {
                "until"
            };
            let what = format!("{WHAT} {link} {}", plan.describe(step));
            log.summary.borrow_mut().blockers.insert(what, blocker);
        }
        failure
    }

    /// Helm does not print the errors of its DELETEs, so the log gets each.
    fn refusal(&self, refusals: impl IntoIterator<Item = (String, String)>) -> Failure {
        let refused = |(object, why)| Failure::Refused {
            object: format!("the deletion of {object}"),
            why,
        };
        let failures = Vec::from_iter(refusals.into_iter().map(refused));
        failures
            .iter()
            .for_each(|failure| self.upstream.log.error(&failure.to_string()));
        failures
            .into_iter()
            .next()
            .unwrap_or_else(|| Failure::gave_up(WHAT, None))
    }
}

fn is_of(request: &WriteRequest, object: &Object) -> bool {
    let (asked, resource) = (&request.resource, &object.resource);
    request.name == object.name()
        && request.namespace == object.namespace
        && (&asked.group, &asked.plural) == (&resource.group, &resource.plural)
}

/// The path and query of a list or a watch that leaves out one name.
fn without(call: &Call, name: &str) -> String {
    let query = url::form_urlencoded::parse(call.uri().query().unwrap_or_default().as_bytes());
    let (selectors, others): (Vec<_>, Vec<_>) = query.partition(|(key, _)| key == "fieldSelector");
    let mut terms = Vec::from_iter(selectors.into_iter().map(|(_, terms)| terms.into_owned()));
    terms.push(format!("metadata.name!={name}"));
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    query
        .extend_pairs(others)
        .append_pair("fieldSelector", &terms.join(","));
    format!("{}?{}", call.uri().path(), query.finish())
}

fn status(code: StatusCode, mut fields: Value) -> Reply {
    json_patch::merge(
        &mut fields,
        &json!({"apiVersion": "v1", "kind": "Status", "code": code.as_u16()}),
    );
    let mut reply = Reply::new(fields.to_string().into());
    *reply.status_mut() = code;
    (reply.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
    reply
}
