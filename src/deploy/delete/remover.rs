//! The steps of a removal, as the executor takes them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use kube::core::params::DeleteParams;
use tokio::time::sleep;

use super::containers::objection;
use super::gone::{Awaited, Watcher};
use super::inventory::{LiveObject, uids};
use super::reads::{AT_ONCE, Reads};
use super::request::delete;
use super::survey::Survey;
use super::sweep::Sweeper;
use crate::bundle::removal::controllers;
use crate::bundle::{Action, Condition, ObjectId, Origin, Plan, StepId};
use crate::deploy::cluster::Cluster;
use crate::deploy::events::{Event, Note, Notes};
use crate::deploy::executor::{Actions, Change, Rejection};
use crate::deploy::planning::persistently;
use crate::deploy::send::Turn;
use crate::deploy::waits::{ServerState, removal_command};
use crate::k8s::admission::matching::may_cover_as;
use crate::k8s::admission::refusal::Refusal;
use crate::k8s::request::Operation;
use crate::k8s::text::listed;
use crate::k8s::webhook::Kind;
use crate::readiness::timing::SETTLE;

/// After this many failed calls, a webhook is no longer taken to be between two pods.
const FAILURES_BEFORE_A_HINT: u32 = 4;

#[derive(Clone, Copy)]
pub struct Manner {
    /// Whether an object outlasts what it owns, as with kubectl's `--cascade=foreground`.
    pub is_foreground: bool,
    /// Whether to see an object go even if no other waits for that.
    pub awaits_all: bool,
}

/// Whether the removal takes away a server, a controller or a kind, which must outlast what the objects own.
pub fn has_operator(plan: &Plan, survey: &Survey) -> bool {
    let finalized = survey.marks.may_be_finalized_in(&plan.bundle);
    plan.bundle
        .objects
        .iter()
        .any(|object| object.registers().is_some())
        || plan
            .webhooks
            .iter()
            .any(|known| known.origin != Origin::Foreign)
        || !controllers::all(plan, &finalized).is_empty()
}

pub struct Remover<'a> {
    cluster: &'a Cluster,
    plan: &'a Plan,
    survey: &'a Survey,
    cascades_others: bool,
    manner: Manner,
    has_operator: bool,
    watcher: Watcher<'a>,
    pub sweeper: Sweeper<'a>,
    /// The objects that the answer to their DELETE showed to be gone.
    vanished: RefCell<BTreeSet<ObjectId>>,
    /// The objects that are gone with all that they owned.
    pub gone: RefCell<BTreeSet<ObjectId>>,
}

impl Actions for Remover<'_> {
    async fn write(&self, id: ObjectId, _: Turn, notes: Notes<'_>) -> Result<Change, Rejection> {
        let live = match self.survey.live(id) {
            None => return Ok(Change::Absent),
            Some(_) if !self.survey.is_removed(id) => return Ok(Change::Kept),
            Some(live) if live.is_terminating() => return Ok(Change::Deleted),
            Some(live) => live,
        };
        let failures = Cell::new(0);
        let notes = &|note| {
            if let Note::CallFailed(webhook) = &note
                && failures.replace(failures.get() + 1) == FAILURES_BEFORE_A_HINT
            {
                self.way_out(webhook)
                    .into_iter()
                    .for_each(|hint| notes(Note::Event(Event::Hint(hint))));
            }
            notes(note);
        };
        if live.is_container() {
            self.check_contents(live, notes).await?;
        } else if self.plan[id].is_configuration() && !self.survey.marks.dead.contains(&id) {
            self.show_bypasses(notes).await?;
        }
        let params = match self.manner.is_foreground {
            true => DeleteParams::foreground(),
            false => DeleteParams::background(),
        };
        if delete(self.cluster, live, params, notes).await? {
            self.vanished.borrow_mut().insert(id);
        }
        Ok(Change::Deleted)
    }

    async fn wait(&self, step: StepId, holds_objects: bool, notes: Notes<'_>) -> bool {
        let Action::Wait(Condition::Gone(id)) = self.plan[step].action else {
            return true;
        };
        let (object, live) = (&self.plan[id], self.survey.live(id));
        let awaited = Awaited {
            controllers: &|| self.controllers_of(id),
            notes,
        };
        // An operator's finalizer may need the webhooks that it has set up for the object.
        if !object.is_custom() {
            self.sweeper.deleted(id);
        }
        let is_awaited = holds_objects || self.manner.awaits_all;
        if let Some(live) = live.filter(|_| is_awaited && !self.vanished.borrow().contains(&id)) {
            self.watcher.until_gone(live, &awaited).await;
        }
        if object.is_custom() {
            self.sweeper.deleted(id);
        }
        let family = self.survey.families.get(&id).cloned().unwrap_or_default();
        let family = &family & &self.survey.going;
        let may_own = object.is_custom() || object.pods.is_some();
        let with_orphans =
            may_own && self.survey.has_orphans && live.is_none_or(LiveObject::is_terminating);
        let has_children = family.len() > 1 || may_own && live.is_some();
        if is_awaited && self.has_operator && (has_children || with_orphans) {
            let scope = live.map_or(&object.namespace, |live| &live.namespace);
            self.watcher
                .until_collected(scope.as_deref(), family, with_orphans, &awaited)
                .await;
        }
        // An API server calls a webhook until its cache has caught up.
        let is_registration = object
            .registers()
            .is_some_and(|kind| kind != Kind::Conversion);
        if is_registration
            && holds_objects
            && live.is_some()
            && !self.survey.marks.dead.contains(&id)
        {
            sleep(SETTLE).await;
        }
        self.gone.borrow_mut().insert(id);
        true
    }

    async fn server_state(&self, _: ObjectId) -> ServerState {
        ServerState::Other
    }
}

impl<'a> Remover<'a> {
    pub fn new(
        cluster: &'a Cluster,
        plan: &'a Plan,
        survey: &'a Survey,
        cascades_others: bool,
        manner: Manner,
        observe: &'a dyn Fn(Event),
    ) -> Self {
        Self {
            has_operator: has_operator(plan, survey),
            watcher: Watcher::new(cluster),
            sweeper: Sweeper::new(cluster, plan, survey, observe),
            manner,
            vanished: RefCell::default(),
            gone: RefCell::default(),
            cluster,
            plan,
            survey,
            cascades_others,
        }
    }

    /// Someone may have put an object in a CRD or a namespace since the removal was planned.
    async fn check_contents(
        &self,
        container: &LiveObject,
        notes: Notes<'_>,
    ) -> Result<(), Rejection> {
        let read = async || Reads::new(&self.cluster.reader).contents(container).await;
        let contents = persistently(read, notes).await;
        let mut going = self.survey.going.clone();
        going.extend(uids(contents.ownership().garbage(&going)));
        match objection(&contents, &going, self.cascades_others) {
            Some(why) => Err(Rejection::new(Refusal::Other, why)),
            None => Ok(()),
        }
    }

    /// Before a configuration goes, its webhooks have their say on what will go after it, in dry runs.
    async fn show_bypasses(&self, notes: Notes<'_>) -> Result<(), Rejection> {
        let bypasses: BTreeSet<ObjectId> = self
            .plan
            .bypasses
            .iter()
            .map(|bypass| bypass.object)
            .collect();
        let dismantled = self
            .plan
            .webhooks
            .iter()
            .filter(|known| known.origin != Origin::Foreign);
        let is_covered = |live: &&LiveObject| {
            let mut coverages = dismantled.clone().filter_map(|known| known.coverage());
            coverages.any(|coverage| may_cover_as(coverage, &live.resource, Operation::Delete))
        };
        let contents = self.survey.contents.values().flatten();
        let contents = contents.filter(|live| live.owners.is_empty());
        let objects = bypasses
            .iter()
            .filter_map(|id| self.survey.live(*id))
            .chain(contents);
        let show = async |live: &LiveObject| match delete(
            self.cluster,
            live,
            DeleteParams::background().dry_run(),
            notes,
        )
        .await
        {
            Err(mut denial) if matches!(denial.refusal, Refusal::Denied(_)) => {
                denial.message = format!(
                    "it stays, since {live} may not be deleted: {}",
                    denial.message
                );
                Err(denial)
            }
            _ => Ok(()),
        };
        stream::iter(objects.filter(is_covered))
            .map(show)
            .buffer_unordered(AT_ONCE)
            .try_collect()
            .await
    }

    /// For a webhook of the bundle that is down, and so can neither allow a deletion nor deny it.
    fn way_out(&self, name: &str) -> Option<String> {
        let mut webhooks = self
            .plan
            .webhooks
            .iter()
            .filter(|known| known.registration.is_some());
        let webhook = webhooks.find(|known| {
            known
                .webhook
                .as_ref()
                .is_some_and(|webhook| webhook.name == name)
        })?;
        let command = removal_command(webhook)?;
        Some(format!(
            "if the server of {webhook} will not come back, this lets the removal go on unchecked: {command}"
        ))
    }

    fn controllers_of(&self, id: ObjectId) -> String {
        let name = |id: ObjectId| match self.survey.live(id) {
            Some(_) => self.plan[id].to_string(),
            None => format!("{} (gone; apply it again)", self.plan[id]),
        };
        match controllers::likeliest(self.plan, id) {
            workloads if workloads.is_empty() => {
                "whose controller is no part of this removal".into()
            }
            workloads => format!(
                "which is for {} to run",
                listed(workloads.into_iter().map(name))
            ),
        }
    }
}
