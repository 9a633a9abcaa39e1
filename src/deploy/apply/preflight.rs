//! Dry runs ahead of an install, so that a bad value does not leave it half applied.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};

use super::applier::{Applier, Live, Manner};
use super::body::{self, shapes};
use super::{calls, takeover};
use crate::bundle::objects::RBAC;
use crate::bundle::pods::words;
use crate::bundle::{
    Action, Condition, KnownWebhook, Object, ObjectId, Origin, Plan, Reason, StepId,
};
use crate::deploy::executor::Rejection;
use crate::k8s::admission::refusal::Refusal;

const AT_ONCE: usize = 16;
/// A dry run that takes longer is probably waiting for a webhook that is down, and so would the rest.
const PATIENCE: Duration = Duration::from_secs(3);
/// For `--dry-run`, which is asked for nothing else. The API server gives up on webhooks before this.
const FULL_PATIENCE: Duration = Duration::from_secs(35);

pub struct Denial {
    pub object: ObjectId,
    pub message: String,
    /// Whether something else that the install writes could change the answer.
    pub may_pass: bool,
    /// Whether the account may not write the object, so that nothing has judged it.
    pub is_forbidden: bool,
}

/// What an install will do to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Creates,
    Changes,
}

pub type Effects = BTreeMap<ObjectId, Effect>;

/// The denials that the install is sure to meet.
pub async fn before_writing(applier: &Applier<'_>) -> Vec<Denial> {
    let mut denials = dry_run(applier, false).await;
    denials.retain(|denial| !denial.may_pass);
    denials
}

/// Every denial that the cluster gives today.
pub async fn every_denial(applier: &Applier<'_>) -> Vec<Denial> {
    dry_run(applier, true).await
}

async fn dry_run(applier: &Applier<'_>, of_everything: bool) -> Vec<Denial> {
    let plan = applier.plan;
    let read = async |(id, object): (ObjectId, &Object)| match object.is_served {
        true => applier.locate(id).await.ok().map(|(_, live)| live),
        false => None,
    };
    let lives: Vec<Option<Live>> = stream::iter(plan.bundle.each())
        .map(read)
        .buffered(AT_ONCE)
        .collect()
        .await;
    let (mut effects, mut candidates) = (Effects::new(), Vec::new());
    for ((id, object), live) in plan.bundle.each().zip(&lives) {
        let Some(live) = live else {
            effects.insert(id, Effect::Creates);
            continue;
        };
        applier.remember(id, live.clone());
        let is_as_last_applied = body::is_as_last_applied(object, live.metadata());
        match live {
            Live::Absent => _ = effects.insert(id, Effect::Creates),
            _ if !is_as_last_applied => _ = effects.insert(id, Effect::Changes),
            _ => continue,
        }
        candidates.push((id, live));
    }
    // One write cannot leave an install half applied.
    if effects.len() < 2 && !of_everything {
        return Vec::new();
    }
    candidates.retain(|(id, _)| {
        let namespace = plan.bundle.find("", "Namespace", "", plan[*id].scope());
        namespace.is_none_or(|namespace| effects.get(&namespace) != Some(&Effect::Creates))
    });

    let patience = if of_everything {
        FULL_PATIENCE
    } else {
        PATIENCE
    };
    let is_hanging = Cell::new(false);
    let judge = async |(id, live): (ObjectId, &Live)| {
        let result = match is_hanging.get() {
            true => return None,
            false => {
                applier
                    .apply(&plan[id], live, Manner::DryRun(patience))
                    .await
            }
        };
        if result
            .as_ref()
            .is_err_and(|rejection| rejection.refusal == Refusal::Unanswered)
        {
            is_hanging.set(!of_everything);
        }
        // An object with no record of its last apply shows by its managers' times whether this one changes it.
        let managers = result.map(|reply| calls::body(&reply)["metadata"]["managedFields"].take());
        let has_record = body::last_applied(&plan[id], live.metadata()).is_some();
        Some((
            id,
            managers.map(|now| {
                !has_record && !now.is_null() && now == live.metadata()["managedFields"]
            }),
        ))
    };
    let results: Vec<_> = stream::iter(candidates)
        .map(judge)
        .buffered(AT_ONCE)
        .collect()
        .await;
    let mut rejections = Vec::new();
    for (id, result) in results.into_iter().flatten() {
        match result {
            Ok(true) => _ = effects.remove(&id),
            Ok(false) => {}
            Err(rejection) => rejections.push((id, rejection)),
        }
    }
    let denial = |(object, rejection): (ObjectId, Rejection)| {
        let metadata = lives[object.0].as_ref()?.metadata();
        // The real write first takes kubectl's fields over, or clears what an apply leaves, and a dry run cannot.
        let is_an_artefact = rejection.refusal == Refusal::Invalid
            && (takeover::managed_fields(metadata, &applier.manager.name).is_some()
                || shapes::leftovers(&plan[object], &body::desired(&plan[object]), &rejection)
                    .is_some()
                || rejection.message.ends_with("does not support dry run"));
        let is_no_verdict = shapes::has_duplicate_keys(&rejection)
            || matches!(
                rejection.refusal,
                Refusal::CallFailed(_) | Refusal::Busy | Refusal::Unanswered
            );
        (!is_no_verdict).then(|| Denial {
            may_pass: is_an_artefact || may_pass(plan, &effects, object, &rejection),
            is_forbidden: rejection.refusal == Refusal::Forbidden,
            message: rejection.message,
            object,
        })
    };
    rejections.into_iter().filter_map(denial).collect()
}

/// Whether anything else that the install writes could change the answer to an object.
pub fn may_pass(plan: &Plan, effects: &Effects, id: ObjectId, rejection: &Rejection) -> bool {
    let object = &plan[id];
    let mut others = effects
        .iter()
        .filter(|(other, _)| **other != id)
        .map(|(other, effect)| (&plan[*other], *effect));
    let denier = match &rejection.refusal {
        Refusal::Conflict => return false,
        Refusal::Forbidden => return others.any(|(other, _)| other.manifest.group == RBAC),
        Refusal::Denied(name) => Some(name),
        _ => None,
    };
    let judges = judges(plan, id, denier);
    if (effects.keys()).any(|other| *other != id && judges[plan.step_of(*other).0]) {
        return true;
    } else if rejection.refusal == Refusal::Invalid {
        return false;
    }
    let Some(denier) = denier else {
        return others.next().is_some();
    };
    let mut webhooks = plan.webhooks.iter();
    let denier = webhooks.find(|known| {
        known
            .webhook
            .as_ref()
            .is_some_and(|webhook| webhook.name == *denier)
    });
    let text = format!("{} {}", object.manifest.raw.value(), rejection.message);
    others.any(|(other, effect)| {
        let is_named =
            other.name() != object.name() && words(&text).any(|word| word == other.name());
        let may_replace_it =
            other.is_configuration() && denier.is_none_or(|known| known.origin == Origin::Bundle);
        // Plain data is judged on its content.
        is_named
            || may_replace_it
            || !is_plain_data(object) && may_look_up(plan, denier, other, effect)
    })
}

/// Whether a webhook's verdict could depend on an object that the denied one does not name.
fn may_look_up(
    plan: &Plan,
    webhook: Option<&KnownWebhook>,
    other: &Object,
    effect: Effect,
) -> bool {
    let servers = webhook.map_or(&[][..], |webhook| &webhook.server.workloads);
    if !servers.is_empty() {
        return servers
            .iter()
            .any(|server| plan.rbac.may_read(&plan[*server], other));
    }
    // Of plain data, only its own settings count.
    let home = webhook
        .and_then(KnownWebhook::service)
        .map(|(namespace, _)| namespace);
    !is_plain_data(other)
        || effect == Effect::Changes && home.is_none_or(|home| home == other.scope())
}

/// For each step, whether it bears on how an object is judged: its namespace, its CRD, its policies,
/// and the webhooks that see it with all that those need.
fn judges(plan: &Plan, id: ObjectId, denier: Option<&String>) -> Vec<bool> {
    let edges = plan[plan.step_of(id)].after.iter();
    let edges = edges.filter(|edge| {
        !matches!(
            edge.reason,
            Reason::Reference | Reason::Account | Reason::Read
        )
    });
    // An object that goes ahead of a webhook has no edge from it.
    let is_passed = |step: &StepId| {
        let webhook = plan.awaited_by(*step).map(|known| known.webhook.as_ref());
        matches!(plan[*step].action, Action::Wait(Condition::WebhookReady(_)))
            && plan.unseen.contains(&id)
            && denier
                .zip(webhook.flatten())
                .is_none_or(|(name, webhook)| webhook.name == *name)
    };
    let roots = edges
        .map(|edge| edge.from)
        .chain(plan.order.iter().copied().filter(is_passed));
    plan.graph.ancestors(roots, |_| true)
}

fn is_plain_data(object: &Object) -> bool {
    object.is("", "ConfigMap") || object.is("", "Secret")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::bundle::tests::*;

    #[test]
    fn a_denial_stops_an_install_only_if_nothing_in_it_could_change_the_answer() {
        let scaler = with(widget("scaler"), json!({"spec": {"target": "app"}}));
        let objects = [
            webhook("a", "*", "*", json!({})),
            vec![
                core("ConfigMap", "bad"),
                core("ConfigMap", "other"),
                scaler,
                deployment("app", json!({})),
            ],
        ];
        let plan =
            try_plan(&[objects.concat(), may("a", "get", "example.com", "*")].concat()).unwrap();
        let [server, bad, other, scaler, app] = [2, 3, 4, 5, 6].map(ObjectId);
        let denied = || Refusal::Denied("hook".into());
        for (object, refusal, (written, effect), expected) in [
            (bad, denied(), (other, Effect::Creates), false),
            (bad, denied(), (app, Effect::Creates), false),
            (bad, denied(), (server, Effect::Changes), true),
            (scaler, denied(), (other, Effect::Creates), false),
            (scaler, denied(), (app, Effect::Changes), true),
            (app, denied(), (scaler, Effect::Creates), true),
            (app, denied(), (scaler, Effect::Changes), true),
            (app, denied(), (other, Effect::Changes), false),
            (bad, denied(), (ObjectId(0), Effect::Changes), true),
            (bad, Refusal::Invalid, (other, Effect::Creates), false),
            (app, Refusal::Invalid, (server, Effect::Changes), true),
            (bad, Refusal::Conflict, (server, Effect::Changes), false),
            (bad, Refusal::Other, (app, Effect::Changes), true),
        ] {
            let effects = Effects::from([(object, Effect::Changes), (written, effect)]);
            let rejection = Rejection::new(refusal.clone(), "no".into());
            let row = format!("{} {refusal:?} {} {effect:?}", plan[object], plan[written]);
            assert_eq!(
                may_pass(&plan, &effects, object, &rejection),
                expected,
                "{row}"
            );
        }
    }
}
