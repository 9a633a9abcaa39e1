//! The waits before and after a command whose manifests are not known beforehand, such as kubectl.

use std::pin::pin;

use futures::StreamExt;
use futures::future::join_all;

use super::upstream::{Failure, Upstream};
use crate::bundle::{ClusterFacts, Selection, StepId};
use crate::deploy::events::{Blocker, Note};
use crate::deploy::{planning, waits};
use crate::k8s::target::Target;

pub async fn for_targets(upstream: &Upstream, targets: Vec<Target>) -> Result<(), Failure> {
    const WHAT: &str = "the command";
    if targets.is_empty() {
        return Ok(());
    }
    let Upstream { cluster, log, .. } = upstream;
    if upstream.observes {
        for target in targets {
            log.plan_hold(vec![WHAT.into()], format!("{target} works"));
        }
        return Ok(());
    }
    let mut reports = pin!(cluster.until_ready(cluster.options.for_targets(targets)));
    let waiting = async {
        while let Some(report) = reports.next().await {
            log.note(WHAT, Note::Held(Blocker::webhooks(report)));
        }
    };
    upstream.hold(WHAT, waiting).await
}

/// Waits for the webhooks that the command has registered, so that the next command finds them working.
pub async fn for_installed(upstream: &Upstream, selection: Selection) -> Result<(), Failure> {
    let installed = upstream.installed.take().into_values().collect();
    let selection = Selection {
        targets: Vec::new(),
        ..selection
    };
    // The API server has stored each of these, so none is malformed.
    let Ok(plan) = planning::plan(installed, ClusterFacts::default(), selection).await else {
        return Ok(());
    };
    let wait = async |step: StepId| {
        let what = format!("the command's end until {}", plan.describe(step));
        let notes = |note| upstream.log.note(&what, note);
        let waiting = waits::wait(&upstream.cluster, &plan, step, false, &notes);
        upstream.hold(&what, waiting).await.map(drop)
    };
    let steps = (plan.order.iter().copied()).filter(|step| plan.awaited_by(*step).is_some());
    join_all(steps.map(wait)).await.into_iter().collect()
}
