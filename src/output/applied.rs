//! What `apply` or `delete` has done or would meet, as text and as JSON.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::Serialize;

use super::plan::{JsonObject, JsonPlan};
use super::{Style, text};
use crate::bundle::{ObjectId, Plan, StepId};
use crate::deploy::apply::preflight::Denial;
use crate::deploy::events::{Blocker, unready_webhooks};
use crate::deploy::executor::{ApplyStatus, Change, Outcome};
use crate::k8s::text::{counted, listed};
use crate::readiness::report::WebhookReport;

fn verb(plan: &Plan) -> &'static str {
    match plan.is_removal() {
        true => "deleted",
        false => "applied",
    }
}

/// Why each object is not applied, if it is not.
fn reasons(plan: &Plan, outcome: &Outcome) -> Vec<Option<String>> {
    let status = |step: StepId| plan.written_by(step).map(|id| &outcome.statuses[id.0]);
    let is_refused = |step: StepId| matches!(status(step), Some(ApplyStatus::Refused(_)));
    // For each step, the refused or waiting step that keeps it from being done.
    let mut obstacles: Vec<Option<StepId>> = vec![None; plan.graph.size()];
    for &step in &plan.order {
        let earlier = plan[step]
            .after
            .iter()
            .filter_map(|edge| obstacles[edge.from.0]);
        obstacles[step.0] = match status(step) {
            Some(ApplyStatus::Applied(_)) => None,
            _ if is_refused(step) || outcome.blockers.contains_key(&step) => Some(step),
            _ => earlier.max_by_key(|step| is_refused(*step)),
        };
    }
    let reason = |(id, status): (ObjectId, &ApplyStatus)| {
        let step = plan.step_of(id);
        Some(match (status, obstacles[step.0]) {
            (ApplyStatus::Applied(_), _) => return outcome.denied_afterwards.get(&id).cloned(),
            (ApplyStatus::Refused(why), _) => why.clone(),
            (_, Some(other)) if other == step => outcome.blockers.get(&step)?.summary(),
            (_, Some(other)) if is_refused(other) => {
                format!("it comes after {}, which was refused", plan.describe(other))
            }
            (_, Some(other)) => format!("it waits until {}", plan.describe(other)),
            (ApplyStatus::Pending, None) => "its turn had not come".into(),
            (ApplyStatus::Unknown, None) => "the API server had not answered".into(),
        })
    };
    (0..)
        .map(ObjectId)
        .zip(&outcome.statuses)
        .map(reason)
        .collect()
}

/// A line for each object that is not applied.
pub fn not_applied(plan: &Plan, outcome: &Outcome) -> String {
    let (mut lines, verb) = (String::new(), verb(plan));
    for ((id, object), reason) in plan.bundle.each().zip(reasons(plan, outcome)) {
        let state = match outcome.statuses[id.0] {
            ApplyStatus::Applied(_) => continue,
            ApplyStatus::Unknown => format!("may not be {verb}"),
            ApplyStatus::Pending | ApplyStatus::Refused(_) => format!("not {verb}"),
        };
        let _ = match reason.filter(|_| !is_error(plan, outcome, id)) {
            Some(reason) => writeln!(lines, "{} {state}: {reason}", object.kubectl_name()),
            None => writeln!(lines, "{} {state}", object.kubectl_name()),
        };
    }
    lines
}

/// Whether an object's reason is the API server's own error, which the last words give.
fn is_error(plan: &Plan, outcome: &Outcome, id: ObjectId) -> bool {
    let blocker = outcome.blockers.get(&plan.step_of(id));
    matches!(outcome.statuses[id.0], ApplyStatus::Refused(_))
        || blocker.is_some_and(|blocker| !matches!(blocker, Blocker::Webhooks(_)))
}

/// How far the install came, and why no further. The causes come last, so that the tail of a log has them.
pub fn last_words(plan: &Plan, outcome: &Outcome, style: Style) -> String {
    let count = |change| {
        let statuses = outcome.statuses.iter();
        statuses
            .filter(|status| **status == ApplyStatus::Applied(change))
            .count()
    };
    let (verb, kept) = (verb(plan), count(Change::Kept));
    let total = counted(outcome.statuses.len() - kept, "object");
    if outcome.is_success() {
        return format!("{verb} {total}\n");
    }
    let done = outcome.applied() - kept - count(Change::Terminating);
    let mut words = format!("{verb} {done} of {total}; it is safe to run this again\n");
    for (step, blocker) in
        waits(plan, outcome).filter(|(_, blocker)| blocker.failing().next().is_none())
    {
        let _ = writeln!(
            words,
            "error: gave up waiting until {}: {}",
            plan.describe(step),
            blocker.summary()
        );
    }
    let mut errors: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for ((id, object), reason) in plan.bundle.each().zip(reasons(plan, outcome)) {
        if let Some(why) = reason.filter(|_| is_error(plan, outcome, id)) {
            errors.entry(why).or_default().push(object.to_string());
        }
    }
    for (why, objects) in errors {
        let _ = writeln!(words, "error: {}: {why}", listed(objects));
    }
    for (id, why) in &outcome.denied_afterwards {
        let _ = writeln!(
            words,
            "error: {} is stored, as it went in before its webhook worked, and that denies it: {why}",
            plan[*id]
        );
    }
    if !outcome.unseen.is_empty() {
        let unseen = listed(outcome.unseen.iter().map(|id| plan[*id].to_string()));
        let _ = writeln!(
            words,
            "stored, and not shown to every webhook that may cover it: {unseen}"
        );
    }
    words.extend(outcome.errors.iter().map(|why| format!("error: {why}\n")));
    words += &text::causes(&unready_webhooks(outcome.blockers.values()), style);
    words.extend(outcome.hints.iter().map(|hint| format!("hint: {hint}\n")));
    words
}

fn waits<'a>(plan: &'a Plan, outcome: &'a Outcome) -> impl Iterator<Item = (StepId, &'a Blocker)> {
    let blockers = outcome
        .blockers
        .iter()
        .map(|(step, blocker)| (*step, blocker));
    blockers.filter(|(step, _)| plan.written_by(*step).is_none())
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonOutcome<'a> {
    /// `applied` or `deleted`.
    #[serde(flatten)]
    success: BTreeMap<&'static str, bool>,
    elapsed_seconds: f64,
    objects: Vec<JsonResult<'a>>,
    webhooks: Vec<WebhookReport>,
    waits: Vec<String>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    errors: &'a [String],
    warnings: Vec<&'a String>,
    hints: Vec<&'a String>,
}

#[derive(Serialize)]
struct JsonResult<'a> {
    #[serde(flatten)]
    object: JsonObject<'a>,
    result: &'static str,
    message: Option<String>,
    /// Whether it is stored, and a webhook denied it when it was shown afterwards.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    denied: bool,
}

pub fn json(plan: &Plan, outcome: &Outcome, elapsed_seconds: f64) -> String {
    let each = plan.bundle.each().zip(reasons(plan, outcome));
    let objects = each.map(|((id, object), message)| JsonResult {
        object: JsonObject::from(object),
        result: match &outcome.statuses[id.0] {
            ApplyStatus::Pending if plan.is_removal() => "not-deleted",
            status => status.word(),
        },
        denied: outcome.denied_afterwards.contains_key(&id),
        message,
    });
    let waits = waits(plan, outcome)
        .map(|(step, blocker)| format!("{}: {}", plan.describe(step), blocker.summary()));
    pretty(&JsonOutcome {
        success: BTreeMap::from([(verb(plan), outcome.is_success())]),
        errors: &outcome.errors,
        elapsed_seconds,
        objects: objects.collect(),
        webhooks: unready_webhooks(outcome.blockers.values()).webhooks,
        waits: waits.collect(),
        warnings: plan.warnings.iter().chain(&outcome.warnings).collect(),
        hints: outcome.hints.iter().collect(),
    })
}

pub fn denials(plan: &Plan, denials: &[Denial]) -> String {
    let line = |denial: &Denial| {
        let (object, why) = (&plan[denial.object], &denial.message);
        match denial.may_pass {
            true => {
                format!("{object} is refused now, and may pass once the install has run: {why}\n")
            }
            false => format!("error: {object} is refused: {why}\n"),
        }
    };
    denials.iter().map(line).collect()
}

pub fn dry_run_json(plan: &Plan, warnings: &[String], denials: &[Denial]) -> String {
    #[derive(Serialize)]
    struct DryRun<'a> {
        #[serde(flatten)]
        plan: JsonPlan<'a>,
        denials: Vec<JsonDenial<'a>>,
    }
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct JsonDenial<'a> {
        #[serde(flatten)]
        object: JsonObject<'a>,
        message: &'a str,
        may_pass: bool,
    }
    let denials = denials.iter().map(|denial| JsonDenial {
        object: JsonObject::from(&plan[denial.object]),
        message: &denial.message,
        may_pass: denial.may_pass,
    });
    pretty(&DryRun {
        plan: JsonPlan::new(plan, warnings),
        denials: denials.collect(),
    })
}

pub fn pretty(report: &impl Serialize) -> String {
    serde_json::to_string_pretty(report).unwrap_or_default() + "\n"
}
