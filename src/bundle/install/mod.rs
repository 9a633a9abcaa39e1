//! The order of an install: each object after what it depends on, and after the webhooks that would see it.
//!
//! A webhook that sees what its own server needs would wait for itself. So `ranks` decides once
//! which server starts first, and `holds` lets each server's needs go ahead of the webhooks that
//! start no sooner. `policies` puts a policy before what it governs. All that is a guess, and
//! `stalls` says what to send when a server turns out to need more.

mod holds;
mod policies;
mod ranks;
pub mod stalls;
mod steps;

use self::ranks::Ranks;
use super::facts::{ClusterFacts, Selection};
use super::graph::{Edge, Strength};
use super::objects::Bundle;
use super::plan::Plan;
use super::relations::kind::{Basis, Reason};
use super::relations::{Relations, relate};
use super::webhooks::{KnownWebhook, Origin, WebhookId};
use crate::k8s::Error;
use crate::k8s::request::Manifest;
use crate::k8s::text::printable;

/// What will carry a plan out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Installer {
    /// This program, which can break a stall, and so guesses less.
    WebhookAwait,
    /// Argo CD cannot, so all that a server may read in its namespace goes ahead.
    ArgoCd,
}

/// This can take seconds for a large bundle, so it must not run on the thread that keeps the deadline.
pub fn plan(
    manifests: Vec<Manifest>,
    facts: &ClusterFacts,
    selection: &Selection,
    installer: Installer,
) -> Result<Plan, Error> {
    let Relations {
        bundle,
        rbac,
        webhooks,
        dependencies,
        interceptions,
        policies,
    } = relate(manifests, facts, selection)?;
    let mut plan = Plan::new(bundle, rbac, webhooks);
    plan.graph = steps::graph(
        &plan.bundle,
        plan.webhooks.len(),
        &dependencies,
        installer == Installer::ArgoCd,
    );
    let misplaced =
        (plan.webhooks.iter()).filter_map(|webhook| misplaced_target(&plan.bundle, webhook));
    plan.warnings.extend(misplaced);

    sort(&mut plan)?;
    let ranks = Ranks::of(&plan, &interceptions);
    plan.needed = ranks.needed(&plan);
    holds::add(
        &mut plan,
        &interceptions,
        &ranks,
        installer == Installer::WebhookAwait,
    );
    policies::add(&mut plan, &interceptions, &policies);
    sort(&mut plan)?;

    // An install ends by waiting for its own webhooks, whether or not anything follows them.
    let is_awaited = |id: &WebhookId| {
        plan[*id].origin != Origin::Foreign && !plan[*id].is_switched_off(&plan.bundle)
    };
    let awaited = (0..plan.webhooks.len()).map(WebhookId).filter(is_awaited);
    let objects = plan.bundle.each().map(|(id, _)| plan.step_of(id));
    let roots = objects.chain(awaited.map(|id| steps::of_webhook(&plan.bundle, id)));
    let is_wanted = plan.graph.ancestors(roots, |_| true);
    plan.order.retain(|step| is_wanted[step.0]);
    Ok(plan)
}

fn sort(plan: &mut Plan) -> Result<(), Error> {
    let sorted = plan.graph.sort(strength);
    let sorted = sorted.map_err(|cycle| plan.refusal(&cycle))?;
    for (step, edge) in sorted.dropped {
        let object = plan.written_by(step).filter(|_| edge.reason.is_admission());
        plan.unseen.extend(object);
    }
    plan.order = sorted.order;
    Ok(())
}

fn strength(edge: &Edge) -> Strength {
    match edge.reason {
        Reason::MayConvert | Reason::Policy | Reason::Called => Strength::Preference,
        Reason::Patched => Strength::WeakGuess,
        _ if edge.basis == Basis::Guessed && !edge.reason.is_admission() => Strength::Guess,
        Reason::Intercepts(_) | Reason::GoesAhead { .. } => Strength::Admission,
        _ => Strength::Firm,
    }
}

/// A target in the wrong namespace would hold its own server for ever.
fn misplaced_target(bundle: &Bundle, webhook: &KnownWebhook) -> Option<String> {
    let (_, name) = webhook.service()?;
    if webhook.origin != Origin::Target || !webhook.server.services.is_empty() {
        return None;
    }
    let mut objects = bundle.objects.iter();
    let namesake = objects.find(|object| object.is("", "Service") && object.name() == name)?;
    let meant = format!("service/{}/{name}", namesake.scope());
    Some(printable(&format!(
        "{webhook} is not in these files; did you mean {meant}?"
    )))
}
