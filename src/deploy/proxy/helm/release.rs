//! One revision under way.
//!
//! Helm cannot wait for an object while it writes a later one. So each of its writes is answered at
//! once, and kept for the executor to send in its turn. Only Helm's request for the last object is
//! held, until all of them are stored, and it carries any failure. Helm therefore deletes nothing,
//! runs no later hook and records no success before then.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::future::pending;
use std::rc::Rc;

use futures::future::join_all;
use http::Method;
use http::header::{CONTENT_TYPE, HeaderValue};
use serde_json::{Value, json};
use tokio::sync::{Notify, SetOnce, watch};
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;

use super::dropped;
use super::inbox::{Inbox, Slot};
use super::order::Order;
use super::record::is_hook;
use crate::bundle::{ObjectId, Origin, StepId};
use crate::client::writer::{Call, Reply};
use crate::deploy::apply::{Applier, FieldManager, show_afterwards, warnings};
use crate::deploy::events::{Note, Notes};
use crate::deploy::executor::{self, Actions, ApplyStatus, Change, Outcome, Rejection};
use crate::deploy::proxy::summary::Revision;
use crate::deploy::proxy::upstream::{Failure, Upstream};
use crate::deploy::send::{Turn, WriteRequest, WriteResult, explain, refusal};
use crate::deploy::waits::{self, ServerState};
use crate::deploy::{secret, wire};
use crate::k8s::admission::refusal::Refusal;
use crate::k8s::text::listed;

type Writes = Inbox<Rc<(Call, WriteRequest)>>;

pub struct Release {
    pub revision: Revision,
    pub order: Order,
    upstream: Rc<Upstream>,
    inbox: watch::Sender<Writes>,
    /// The resourceVersion of each object that Helm has found in the cluster.
    versions: RefCell<HashMap<ObjectId, String>>,
    /// The configurations that are sent after all else.
    sent_last: Vec<ObjectId>,
    /// For each step, whether some write of Helm's follows it.
    is_wanted: OnceCell<Vec<bool>>,
    /// The waits that have been seen through.
    waited: RefCell<HashSet<StepId>>,
    has_run_a_later_hook: Cell<bool>,
    cancelled: CancellationToken,
    /// The outcome is there for whoever verifies it.
    result: SetOnce<Result<Cell<Option<Outcome>>, Failure>>,
}

impl Release {
    pub fn start(upstream: Rc<Upstream>, revision: Revision, order: Order) -> Rc<Self> {
        let release = Rc::new(Self {
            revision,
            upstream,
            inbox: watch::Sender::new(Inbox::new(order.hooks.first.0, order.is_server_side)),
            versions: RefCell::default(),
            sent_last: order.hooks.blocking_configurations(&order.plan),
            is_wanted: OnceCell::new(),
            waited: RefCell::default(),
            has_run_a_later_hook: Cell::new(false),
            cancelled: CancellationToken::new(),
            result: SetOnce::new(),
            order,
        });
        let running = release.clone();
        spawn_local(async move {
            let outcome = running.execute().await;
            let _ = running
                .result
                .set(outcome.map(|outcome| Cell::new(Some(outcome))));
        });
        release
    }

    /// Answers Helm's read of an object. That may need an earlier write, which goes on meanwhile.
    pub async fn read(
        &self,
        id: ObjectId,
        call: &Call,
        request: &WriteRequest,
    ) -> Result<Reply, Failure> {
        let mut reply = self.upstream.read(call).await?;
        if !self.inbox.borrow().is_awaited(id) {
            return Ok(reply);
        }
        // An object may exist in a version that its CRD is only about to get.
        let definition = self.order.plan[id].definition;
        let may_exist = definition.is_some_and(|crd| self.versions.borrow().contains_key(&crd));
        match (!reply.status().is_success()).then(|| refusal(&reply)) {
            Some(Refusal::Busy) if !may_exist => {}
            Some(Refusal::Busy | Refusal::CallFailed(_)) => {
                reply = self.upstream.write(call, request, Turn::AtOnce).await?;
            }
            _ => {}
        }
        if reply.status().is_success() {
            let version = wire::metadata(reply.body()).resource_version;
            self.versions.borrow_mut().insert(id, version);
        }
        self.advance(|inbox| inbox.note_read(id)).await?;
        Ok(reply)
    }

    /// Answers Helm's write of an object or a hook.
    pub async fn write(
        &self,
        id: ObjectId,
        call: Call,
        mut request: WriteRequest,
    ) -> Result<Reply, Failure> {
        let (plan, upstream) = (&self.order.plan, &self.upstream);
        if id >= self.order.hooks.first && self.inbox.borrow().has_begun() {
            self.all_stored().await?;
            self.has_run_a_later_hook.set(true);
            for step in self.order.waits_of(id) {
                self.hold(&plan[id].to_string(), step, true).await?;
            }
        }
        // Before its first server-side apply of an object, Helm moves the field managers with such a patch.
        let media = call.headers().get(CONTENT_TYPE);
        if media.is_some_and(|media| media == "application/json-patch+json") {
            return upstream.write(&call, &request, Turn::AtOnce).await;
        }
        // An earlier hook may share a name with an object.
        if request.object.as_ref().is_some_and(is_hook) || !self.inbox.borrow().is_awaited(id) {
            let turn = if plan.needed.contains(&id) {
                Turn::AtOnce
            } else {
                Turn::AfterWebhooks
            };
            return upstream.write(&call, &request, turn).await;
        }
        // A patch does not show the labels that selectors will see, and the release does.
        request.object = request.object.or(WriteRequest::of(&plan[id]).object);
        self.advance(|inbox| inbox.receive(id, Rc::new((call, request))))
            .await?;

        let mut object = plan[id].manifest.raw.value();
        json_patch::merge(
            &mut object,
            &json!({"metadata": {"namespace": plan[id].namespace}}),
        );
        let mut reply = Reply::new(object.to_string().into());
        (reply.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok(reply)
    }

    /// Holds the request that completes the inbox.
    async fn advance(&self, change: impl FnOnce(&mut Writes)) -> Result<(), Failure> {
        self.inbox.send_modify(change);
        let is_last = self.inbox.borrow().is_complete();
        if is_last {
            self.all_stored().await
        } else {
            Ok(())
        }
    }

    /// Returns once every write that Helm has had an answer to is stored.
    pub async fn all_stored(&self) -> Result<(), Failure> {
        self.inbox.send_modify(Inbox::close);
        self.result
            .wait()
            .await
            .as_ref()
            .map(drop)
            .map_err(Failure::clone)
    }

    /// Returns once nothing more will be sent.
    pub async fn cancel(&self) {
        self.cancelled.cancel();
        self.result.wait().await;
    }

    async fn until(&self, condition: impl FnMut(&Writes) -> bool) {
        let _ = self.inbox.subscribe().wait_for(condition).await;
    }

    async fn execute(&self) -> Result<Outcome, Failure> {
        let plan = &self.order.plan;
        let mut outcome = Outcome::new(plan);
        let begun = self
            .cancelled
            .run_until_cancelled(self.until(Inbox::has_begun));
        if begun.await.is_some() {
            let stop = self.cancelled.cancelled();
            let observe = |event| self.upstream.log.tell(event);
            executor::run(plan, self, &mut outcome, stop, &observe).await;
        }
        if !outcome.is_complete() {
            return Err(self.failure(outcome));
        }
        for id in &self.sent_last {
            let slot = self.inbox.borrow().slot(*id).clone();
            if let Slot::Received(write) = slot {
                let reply = self
                    .upstream
                    .write(&write.0, &write.1, Turn::AtOnce)
                    .await?;
                if !reply.status().is_success() {
                    let (object, why) = (plan[*id].to_string(), explain(&write.1, &reply));
                    return Err(Failure::Refused { object, why });
                }
            }
        }
        Ok(outcome)
    }

    /// Tells the log what is missing and why, and returns the error for Helm.
    fn failure(&self, outcome: Outcome) -> Failure {
        let (plan, inbox) = (&self.order.plan, self.inbox.borrow());
        let mut summary = self.upstream.log.summary.borrow_mut();
        let (mut missing, mut refused) = (Vec::new(), None);
        for (id, object) in plan.bundle.each() {
            match (&outcome.statuses[id.0], inbox.slot(id)) {
                (ApplyStatus::Refused(why), _) => {
                    let (object, why) = (object.to_string(), why.clone());
                    summary.errors.push(format!("{object} is refused: {why}"));
                    refused.get_or_insert(Failure::Refused { object, why });
                }
                (ApplyStatus::Applied(_), _) if !self.sent_last.contains(&id) => {}
                (_, Slot::Received(_)) => missing.push(object.to_string()),
                _ => {}
            }
        }
        let blockers = || outcome.blockers.values();
        let cause = blockers()
            .find(|blocker| blocker.has_cause())
            .or(blockers().next());
        let what = if missing.is_empty() {
            "the release".into()
        } else {
            listed(&missing)
        };
        let failure = refused.unwrap_or_else(|| Failure::gave_up(&what, cause));
        summary.not_stored.extend(missing);
        for (step, blocker) in outcome.blockers {
            summary.blockers.insert(self.held_by(step), blocker);
        }
        failure
    }

    fn held_by(&self, step: StepId) -> String {
        match self.order.plan.written_by(step) {
            Some(_) => self.order.plan.describe(step),
            None => format!("the release until {}", self.order.plan.describe(step)),
        }
    }

    /// A wait outside the executor.
    async fn hold(&self, what: &str, step: StepId, holds_objects: bool) -> Result<bool, Failure> {
        let Upstream { cluster, log, .. } = &*self.upstream;
        let notes = |note| log.note(what, note);
        let waiting = waits::wait(cluster, &self.order.plan, step, holds_objects, &notes);
        self.upstream.hold(what, waiting).await
    }

    /// Waits for the release's own webhooks, and shows them what went in unseen. Returns whether they
    /// work and allow it. Helm has ended by now, so its record is as it would be without this.
    pub async fn verify(&self) -> bool {
        let Some(mut outcome) = self
            .result
            .get()
            .and_then(|result| result.as_ref().ok()?.take())
        else {
            return true;
        };
        let (Order { plan, hooks, .. }, log) = (&self.order, &self.upstream.log);
        let can_work =
            |step: StepId| self.has_run_a_later_hook.get() || hooks.needed_by(step).is_none();
        let is_installed = |step: &StepId| {
            let webhook = plan.awaited_by(*step).filter(|_| can_work(*step));
            webhook.is_some_and(|webhook| webhook.origin != Origin::Foreign)
                && !self.waited.borrow().contains(step)
        };
        let steps = plan.order.iter().copied().filter(is_installed);
        let waits = steps.map(async |step| self.hold(&self.held_by(step), step, false).await);
        if join_all(waits).await.iter().any(Result::is_err) {
            log.error("Helm has deployed the release, and a webhook of it does not work");
            return false;
        }
        let skipped = hooks
            .unseen(plan)
            .into_iter()
            .filter(|(_, edge)| can_work(edge.from));
        outcome.unseen.extend(skipped.map(|(object, _)| object));
        let is_changed =
            |id: &ObjectId| outcome.statuses[id.0] != ApplyStatus::Applied(Change::Unchanged);
        outcome.unseen.retain(is_changed);
        let manager = FieldManager {
            name: "helm".into(),
            force: true,
        };
        let (applier, observe) = (
            Applier::new(plan, &self.upstream.cluster, &manager),
            |event| log.tell(event),
        );
        (self
            .upstream
            .clock
            .within(show_afterwards(&applier, &mut outcome, &observe)))
        .await;
        for (id, why) in &outcome.denied_afterwards {
            let object = &plan[*id];
            log.error(&format!("{object} is stored, as it went in before its webhook worked, and that denies it: {why}"));
        }
        if !outcome.unseen.is_empty() {
            let unseen = listed(outcome.unseen.iter().map(|id| plan[*id].to_string()));
            log.error(&format!(
                "stored, and not shown to every webhook that may cover it: {unseen}"
            ));
        }
        outcome.is_success()
    }

    /// Ends the executor, which keeps the causes that it has been told.
    async fn give_up<T>(&self) -> T {
        self.cancelled.cancel();
        pending().await
    }

    /// Helm's replacement is meant to overwrite, and names only the version that it happened to read.
    async fn with_present_version(&self, call: &Call, request: &WriteRequest) -> Option<Call> {
        (call.method() == Method::PUT).then_some(())?;
        let mut object: Value = serde_json::from_slice(call.body()).ok()?;
        let live = self.upstream.read_object(call, request).await?;
        *object.pointer_mut("/metadata/resourceVersion")? =
            wire::metadata(live.body()).resource_version.into();
        Some(call.clone().map(|_| object.to_string().into()))
    }
}

impl Actions for Release {
    async fn write(&self, id: ObjectId, turn: Turn, notes: Notes<'_>) -> Result<Change, Rejection> {
        self.until(|inbox| !inbox.is_awaited(id)).await;
        let write = match self.inbox.borrow().slot(id) {
            Slot::Received(write) if !self.sent_last.contains(&id) => write.clone(),
            _ => return Ok(Change::Unchanged),
        };
        let (call, request) = &*write;
        let renewed = self.with_present_version(call, request).await;
        let reply = match self
            .upstream
            .send(renewed.as_ref().unwrap_or(call), request, turn, notes)
            .await
        {
            WriteResult::Stored(reply) => reply,
            WriteResult::Rejected(reply) => {
                return Err(Rejection::new(refusal(&reply), explain(request, &reply)));
            }
            WriteResult::NotStored(blocker) | WriteResult::Unknown(blocker) => {
                notes(Note::Held(blocker));
                return self.give_up().await;
            }
        };
        for warning in warnings(&reply) {
            let warning = secret::hidden_in(&warning, request.object.as_ref());
            notes(Note::warning(format!("{}: {warning}", self.order.plan[id])));
        }
        let version = wire::metadata(reply.body()).resource_version;
        Ok(match self.versions.borrow().get(&id) {
            _ if reply.status() == 201 => Change::Created,
            Some(before) if *before == version => Change::Unchanged,
            _ => Change::Configured,
        })
    }

    /// A wait that holds no write of Helm's is left for `verify`.
    async fn wait(&self, step: StepId, holds_objects: bool, notes: Notes<'_>) -> bool {
        let (plan, Upstream { cluster, clock, .. }) = (&self.order.plan, &*self.upstream);
        if !holds_objects || self.order.hooks.needed_by(step).is_some() {
            return false;
        }
        let needless = async {
            self.until(Inbox::is_complete).await;
            let is_wanted = self.is_wanted.get_or_init(|| {
                let (objects, inbox) = (plan.bundle.each().map(|(id, _)| id), self.inbox.borrow());
                let written = objects.filter(|id| matches!(inbox.slot(*id), Slot::Received(_)));
                plan.graph
                    .ancestors(written.map(|id| plan.step_of(id)), |_| true)
            });
            if is_wanted[step.0] {
                pending().await
            }
        };
        let (webhook, has_lost_its_path) = (plan.awaited_by(step), Notify::new());
        let notes = &|note| {
            if let (Note::Held(blocker), Some(webhook)) = (&note, webhook)
                && dropped::has_lost_its_path(webhook, blocker)
            {
                has_lost_its_path.notify_one();
            }
            notes(note);
        };
        let deleted = async {
            has_lost_its_path.notified().await;
            dropped::delete(&self.upstream, &self.revision, webhook?).await
        };
        tokio::select! {
            biased;
            () = needless => false,
            Some(()) = deleted => false,
            is_met = clock.within(waits::wait(cluster, plan, step, true, notes)) => match is_met {
                Some(is_met) => {
                    self.waited.borrow_mut().insert(step);
                    is_met
                }
                None => self.give_up().await,
            },
        }
    }

    async fn server_state(&self, workload: ObjectId) -> ServerState {
        waits::server_state(&self.upstream.cluster.reader, &self.order.plan[workload]).await
    }

    /// Helm sends a later hook only once every object is stored.
    fn can_send_early(&self, object: ObjectId) -> bool {
        object < self.order.hooks.first
    }
}
