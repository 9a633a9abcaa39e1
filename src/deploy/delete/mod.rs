//! `delete`: each object in its turn, and nothing that the files do not name or own.
//!
//! `survey` and `callers` read what is there and what would go with it, and may refuse before any
//! DELETE. `remover` gives the executor its steps, while `sweep` deletes what a server registers again.

mod callers;
mod containers;
mod gone;
mod inventory;
mod reads;
mod registrations;
mod remover;
mod request;
mod survey;
mod sweep;

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use futures::FutureExt;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use self::callers::Callers;
pub use self::inventory::LiveObject;
use self::reads::Reads;
pub use self::remover::Manner;
use self::remover::Remover;
use self::survey::Survey;
use super::cluster::Cluster;
use super::events::{Event, Notes};
use super::executor::{self, ApplyStatus, Change, Outcome};
use super::planning::persistently;
use crate::bundle::objects::Bundle;
use crate::bundle::{ClusterFacts, ObjectId, Origin, Plan, Selection, removal};
use crate::client::reader::Reader;
use crate::k8s::Error;
use crate::k8s::request::{Manifest, RawObject, Resource, api_version};

/// What the user allows a removal to do to others' objects.
#[derive(Clone, Copy, Default)]
pub struct Allowances {
    /// To destroy them with a CRD or a namespace.
    pub cascade_others: bool,
    /// To leave a fail-closed configuration calling a removed Service, since something may yet remove that.
    pub strand_callers: bool,
}

pub struct Removal {
    pub plan: Plan,
    survey: Survey,
    stranded: Vec<String>,
    allowances: Allowances,
}

impl Removal {
    /// Only reads, and tries for as long as it is awaited.
    pub async fn prepare(
        reader: &Reader,
        bundle: Bundle,
        mut facts: ClusterFacts,
        allowances: Allowances,
        notes: Notes<'_>,
    ) -> Result<Self, Error> {
        let read = async || {
            let reads = Reads::new(reader);
            let mut survey = Survey::take(&reads, &bundle, allowances.cascade_others).await?;
            let callers =
                Callers::find(&reads, &bundle, &mut survey, allowances.strand_callers).await?;
            Ok((survey, callers))
        };
        let (mut survey, mut callers) = persistently(read, notes).await;
        let mut manifests =
            Vec::from_iter(bundle.objects.into_iter().map(|object| object.manifest));
        for (id, live) in (0..).map(ObjectId).zip(&survey.objects) {
            let (Some(live), content) = (live, callers.contents.remove(&id)) else {
                continue;
            };
            if id.0 == manifests.len() {
                manifests.push(manifest_of(live));
            }
            if !facts.resources.contains(&live.resource) {
                facts.resources.push(Resource::clone(&live.resource));
            }
            // Webhooks go by what is stored, which may have been filled in at run time.
            let manifest = &mut manifests[id.0];
            manifest.labels.extend(live.labels.clone());
            manifest.raw = content.map_or(manifest.raw.clone(), RawObject::new);
        }
        facts
            .webhooks
            .extend(callers.webhooks.into_iter().map(Arc::new));
        let (marks, hides_webhooks) = (survey.marks.clone(), facts.hides_webhooks);
        let planning = move || removal::plan(manifests, &facts, &Selection::default(), Some(marks));
        let planned = spawn_blocking(planning).await;
        let mut plan = planned.map_err(|error| Error::option("-f", error.to_string()))??;
        plan.warnings.extend(bundle.warnings);
        plan.warnings.append(&mut survey.warnings);
        if hides_webhooks
            && plan
                .webhooks
                .iter()
                .any(|known| known.origin != Origin::Foreign)
        {
            let warning = "this account may not list the cluster's webhook configurations, so one that was registered at run time may be left behind";
            plan.warnings.push(warning.into());
        }
        Ok(Self {
            plan,
            survey,
            stranded: callers.stranded,
            allowances,
        })
    }

    /// Why nothing will be deleted, if that is so.
    pub fn refusals(&self) -> &BTreeMap<ObjectId, String> {
        &self.survey.refusals
    }

    /// What goes with each CRD and namespace, besides the objects of the files.
    pub fn contents(&self) -> &BTreeMap<ObjectId, Vec<LiveObject>> {
        &self.survey.contents
    }

    #[cfg(feature = "run")]
    pub fn kept(&self) -> impl Iterator<Item = &crate::bundle::Object> {
        self.survey.marks.kept.iter().map(|id| &self.plan[*id])
    }

    /// Whether the objects can be deleted in any order, and none is to be spared.
    #[cfg(feature = "run")]
    pub fn needs_no_order(&self) -> bool {
        let mut objects = self.plan.bundle.objects.iter();
        self.survey.marks.kept.is_empty()
            && !objects.any(|object| object.resource.is_namespace())
            && !remover::has_operator(&self.plan, &self.survey)
    }

    /// What is still left calling the removed Services, some time after `run`.
    #[cfg(feature = "run")]
    pub async fn leftovers(&self, cluster: &Cluster) -> Vec<String> {
        let sweeper = sweep::Sweeper::new(cluster, &self.plan, &self.survey, &|_| {});
        (self.plan.bundle.each()).for_each(|(id, _)| sweeper.deleted(id));
        let swept = persistently(async || sweeper.sweep().await, &|_| {}).await;
        [swept.left, self.stranded.clone()].concat()
    }

    /// Runs until all is gone, or nothing more can go, or until `stop`.
    pub async fn run(
        &self,
        cluster: &Cluster,
        manner: Manner,
        stop: impl Future<Output = ()>,
        observe: &dyn Fn(Event),
    ) -> Outcome {
        let (plan, survey, stop) = (&self.plan, &self.survey, pin!(stop.shared()));
        let mut outcome = Outcome::new(plan);
        for (id, status) in (0..).map(ObjectId).zip(&mut outcome.statuses) {
            match (survey.refusals.get(&id), survey.live(id)) {
                (Some(why), _) => *status = ApplyStatus::Refused(why.clone()),
                (None, None) => *status = ApplyStatus::Applied(Change::Absent),
                _ if !survey.is_removed(id) => *status = ApplyStatus::Applied(Change::Kept),
                _ => {}
            }
        }
        if !survey.refusals.is_empty() {
            return outcome;
        }
        let remover = Remover::new(
            cluster,
            plan,
            survey,
            self.allowances.cascade_others,
            manner,
            observe,
        );
        tokio::select! {
            () = executor::run(plan, &remover, &mut outcome, stop.clone(), observe) => {}
            () = remover.sweeper.keep_sweeping() => {}
        }
        for (id, status) in (0..).map(ObjectId).zip(&mut outcome.statuses) {
            if *status == ApplyStatus::Applied(Change::Deleted)
                && !remover.gone.borrow().contains(&id)
            {
                *status = ApplyStatus::Applied(Change::Terminating);
            }
        }
        let last_sweep = persistently(async || remover.sweeper.sweep().await, &|_| {});
        outcome.errors = tokio::select! {
            biased;
            swept = last_sweep => swept.left,
            () = stop.clone() => Vec::from_iter(
                outcome.is_complete().then(|| "what is left calling the removed Services has not been seen".into())
            ),
        };
        if outcome.is_complete() {
            outcome.errors.extend(self.stranded.iter().cloned());
        }
        outcome
    }
}

/// For an object that no file holds.
fn manifest_of(live: &LiveObject) -> Manifest {
    let Resource {
        group,
        version,
        kind,
        ..
    } = Resource::clone(&live.resource);
    let metadata = json!({"name": live.name, "namespace": live.namespace});
    let raw: Value =
        json!({"apiVersion": api_version(&group, &version), "kind": kind, "metadata": metadata});
    Manifest {
        place: "the cluster".into(),
        name: Some(live.name.clone()),
        namespace: live.namespace.clone(),
        labels: live.labels.clone(),
        raw: RawObject::new(raw),
        group,
        version,
        kind,
    }
}
