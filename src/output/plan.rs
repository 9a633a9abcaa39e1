//! A plan in words, and as JSON.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Write;

use serde::Serialize;

use crate::bundle::{Action, Condition, Edge, Object, ObjectId, Plan, StepId};
use crate::k8s::request::api_version;
use crate::k8s::text::{counted, listed};

/// A step's edges, each once.
fn reasons(plan: &Plan, step: StepId) -> impl Iterator<Item = &Edge> {
    let mut seen = HashSet::new();
    plan[step]
        .after
        .iter()
        .filter(move |edge| seen.insert(edge.from))
}

/// Each step's place in an order, counted from 1.
fn numbers(plan: &Plan, order: &[StepId]) -> Vec<usize> {
    let mut numbers = vec![0; plan.graph.size()];
    for (index, step) in order.iter().enumerate() {
        numbers[step.0] = index + 1;
    }
    numbers
}

/// The waits and what each holds, or if `verbose` or for a removal, every step with its reasons.
pub fn text(plan: &Plan, verbose: bool) -> String {
    if plan.is_removal() {
        return every_step(plan);
    }
    let steps = if verbose {
        every_step(plan)
    } else {
        waits(plan)
    };
    let webhooks = plan.order.iter().filter_map(|step| plan.awaited_by(*step));
    let webhooks = counted(webhooks.count(), "webhook");
    let objects = counted(plan.bundle.objects.len(), "object");
    let gap = if steps.is_empty() { "" } else { "\n" };
    format!("{steps}{gap}{objects}, and {webhooks} to wait for\n")
}

fn every_step(plan: &Plan) -> String {
    // The wait for an object to be gone has the number of its deletion, and no line.
    let subject = |step: StepId| match plan[step].action {
        Action::Wait(Condition::Gone(object)) => plan.step_of(object),
        _ => step,
    };
    let mut shown = plan.order.clone();
    shown.retain(|step| subject(*step) == *step);
    let (numbers, width) = (numbers(plan, &shown), shown.len().to_string().len());
    let mut text = String::new();
    for step in shown {
        let verb = match plan[step].action {
            Action::Apply(_) => "apply",
            Action::Delete(_) => "delete",
            Action::Keep(_) => "keep",
            Action::Group(_) => "group",
            Action::Wait(_) => "wait",
        };
        let column = if plan.is_removal() { 6 } else { 5 };
        let (number, what) = (numbers[step.0], plan.describe(step));
        let _ = writeln!(text, "{number:width$}  {verb:column$}  {what}");
        for edge in reasons(plan, step) {
            let (number, what) = (numbers[subject(edge.from).0], plan.describe(edge.from));
            let _ = write!(text, "{:width$}           after {number}, {what}", "");
            let _ = match edge.reason.words() {
                (_, "") => writeln!(text),
                (_, why) => writeln!(text, ": {why}"),
            };
        }
    }
    text
}

/// Waits in a row that hold the same objects share one line about them.
fn waits(plan: &Plan) -> String {
    /// How many of the objects that a step holds are kept, which is more than are ever named.
    const KEPT: usize = 64;
    let mut held: Vec<BTreeSet<ObjectId>> = vec![BTreeSet::new(); plan.graph.size()];
    for &step in plan.order.iter().rev() {
        let passed_on = match plan[step].action {
            Action::Apply(object) => BTreeSet::from([object]),
            Action::Group(_) => std::mem::take(&mut held[step.0]),
            _ => continue,
        };
        for edge in &plan[step].after {
            let room = KEPT.saturating_sub(held[edge.from.0].len());
            held[edge.from.0].extend(passed_on.iter().take(room));
        }
    }
    let is_shown = |step: &&StepId| match plan[**step].action {
        Action::Wait(Condition::WebhookReady(_)) => true,
        Action::Wait(Condition::Established(_)) => false,
        Action::Wait(_) => !held[step.0].is_empty(),
        _ => false,
    };
    let shown: Vec<&StepId> = plan.order.iter().filter(is_shown).collect();
    let mut text = String::new();
    for alike in shown.chunk_by(|one, next| held[one.0] == held[next.0]) {
        for step in alike {
            let _ = writeln!(text, "wait until {}", plan.describe(**step));
        }
        let objects = &held[alike[0].0];
        let mut names = objects.iter().map(|id| plan[*id].to_string());
        let _ = match objects.len() {
            0 => writeln!(text, "  before the install ends"),
            KEPT.. => writeln!(
                text,
                "  before {} and many more",
                names.next().unwrap_or_default()
            ),
            _ => writeln!(text, "  before {}", listed(names)),
        };
    }
    text
}

#[derive(Serialize)]
pub struct JsonPlan<'a> {
    steps: Vec<JsonStep<'a>>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct JsonStep<'a> {
    id: usize,
    action: &'static str,
    description: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    object: Option<JsonObject<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    webhook: Option<&'a str>,
    after: Vec<JsonEdge>,
}

#[derive(Serialize)]
struct JsonEdge {
    id: usize,
    reason: &'static str,
    basis: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JsonObject<'a> {
    api_version: String,
    kind: &'a str,
    namespace: Option<&'a str>,
    name: Option<&'a str>,
    place: &'a str,
}

impl<'a> From<&'a Object> for JsonObject<'a> {
    fn from(object: &'a Object) -> Self {
        let manifest = &object.manifest;
        Self {
            api_version: api_version(&manifest.group, &manifest.version),
            kind: &manifest.kind,
            namespace: object.namespace.as_deref(),
            name: manifest.name.as_deref(),
            place: &manifest.place,
        }
    }
}

impl<'a> JsonPlan<'a> {
    pub fn new(plan: &'a Plan, warnings: &'a [String]) -> Self {
        let numbers = numbers(plan, &plan.order);
        let edge = |edge: &Edge| JsonEdge {
            id: numbers[edge.from.0],
            reason: edge.reason.words().0,
            basis: edge.basis.name(),
        };
        let step = |&step: &StepId| {
            let (action, object) = match plan[step].action {
                Action::Apply(object) => ("apply", Some(object)),
                Action::Delete(object) => ("delete", Some(object)),
                Action::Keep(object) => ("keep", Some(object)),
                Action::Wait(Condition::Gone(object)) => ("gone", Some(object)),
                Action::Group(_) => ("group", None),
                Action::Wait(Condition::WebhookReady(_)) => ("works", None),
                Action::Wait(Condition::Established(crd)) => ("established", Some(crd)),
                Action::Wait(Condition::PodsCreated(workload)) => ("pods-created", Some(workload)),
                Action::Wait(Condition::Serving(service)) => ("serving", Some(service)),
                Action::Wait(Condition::InEffect(policy, _)) => ("in-effect", Some(policy)),
            };
            let webhook = plan.awaited_by(step);
            JsonStep {
                id: numbers[step.0],
                action,
                description: plan.describe(step),
                object: object.map(|id| JsonObject::from(&plan[id])),
                target: webhook.map(|webhook| webhook.target.to_string()),
                webhook: webhook.and_then(|webhook| webhook.entry()),
                after: reasons(plan, step).map(edge).collect(),
            }
        };
        Self {
            steps: plan.order.iter().map(step).collect(),
            warnings,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::bundle::tests::{try_plan, webhook, widget};

    #[test]
    fn text_and_json_give_each_reason_and_no_control_character() {
        let objects = [
            vec![widget("w\x1b[2J")],
            webhook("a", "example.com", "*", json!({})),
        ];
        let plan = try_plan(&objects.concat()).unwrap();
        assert_eq!(
            text(&plan, false),
            "wait until mwc/a hook works\n  before Widget ns/w\\u{1b}[2J\n\n4 objects, and 1 webhook to wait for\n"
        );
        let steps = text(&plan, true);
        let last = "6  apply  Widget ns/w\\u{1b}[2J\n            after 5, mwc/a hook works: intercepts it\n";
        assert!(steps.contains(last), "{steps}");
        let json = json!(JsonPlan::new(&plan, &[]));
        assert_eq!(json["steps"][4]["target"], "mwc/a");
        assert_eq!(
            json["steps"][5]["after"],
            json!([{"id": 5, "reason": "intercepted", "basis": "derived"}])
        );
    }
}
