//! A plan in words, and as JSON.

use std::collections::HashSet;
use std::fmt::Write;

use serde::Serialize;

use super::cycles::Cycle;
use super::{Action, Edge, Plan, Reason, StepId, Through};
use crate::k8s::Error;
use crate::k8s::request::api_version;
use crate::k8s::text::{counted, printable};

impl Plan {
    /// What has come about once the step is done.
    pub fn describe(&self, step: StepId) -> String {
        match &self.steps[step].action {
            Action::Apply => self.objects[step].to_string(),
            Action::Established(crd) => format!("{} is established", self.objects[*crd]),
            Action::PodsCreated(workload) => format!("{} has its pods", self.objects[*workload]),
            Action::Serving(service) => format!("{} has a ready endpoint", self.objects[*service]),
            Action::Works(gate) => format!("{} works", self.gates[*gate]),
            Action::All(name) => printable(name),
        }
    }

    /// A step's edges, each once.
    fn reasons(&self, step: StepId) -> impl Iterator<Item = &Edge> {
        let mut seen = HashSet::new();
        let after = self.steps[step].after.iter();
        after.filter(move |edge| seen.insert(edge.from))
    }

    /// Each step's place in the order, counted from 1.
    fn numbers(&self) -> Vec<usize> {
        let mut numbers = vec![0; self.steps.len()];
        for (index, step) in self.order.iter().enumerate() {
            numbers[*step] = index + 1;
        }
        numbers
    }
}

impl Reason {
    /// Its name in JSON, and what the earlier step is to the later one.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Part => ("part", ""),
            Self::LivesIn => ("namespace", "its namespace"),
            Self::Defines => ("definition", "defines its kind"),
            Self::Converts | Self::MayConvert => ("conversion", "converts its kind"),
            Self::Serves => ("api-service", "serves its kind"),
            Self::Intercepts(Through::Itself) => ("intercepted", "intercepts it"),
            Self::Intercepts(Through::Pods) => ("pods-intercepted", "intercepts its pods"),
            Self::Intercepts(Through::Startup) => ("pods-intercepted", "intercepts its start"),
            Self::MayIntercept => (
                "rules-unknown",
                "may intercept it, by rules not yet written",
            ),
            Self::Uses => ("reference", "it depends on this"),
            Self::RunsAs => ("account", "its pods run with this"),
            Self::Issues => ("issuer", "writes something that it uses"),
            Self::Reads => ("read", "it may read this through the API"),
            Self::Calls => ("address", "it is given an address that leads to this"),
            Self::Selects => ("server", "answers its calls"),
            Self::Registers => ("registration", "registers it"),
            Self::Completes => ("injector", "provides its caBundle, rules or registration"),
            Self::IsPatched => ("patched", "it may patch this"),
            Self::GoesAhead { .. } => (
                "goes-ahead",
                "a webhook needs this, so it goes ahead unchecked",
            ),
        }
    }
}

pub fn text(plan: &Plan) -> String {
    let numbers = plan.numbers();
    let width = plan.order.len().to_string().len();
    let (mut text, mut gates) = (String::new(), 0);
    for &step in &plan.order {
        let action = &plan.steps[step].action;
        gates += usize::from(matches!(action, Action::Works(_)));
        let verb = match action {
            Action::Apply => "apply",
            Action::All(_) => "group",
            _ => "wait ",
        };
        let (number, what) = (numbers[step], plan.describe(step));
        let _ = writeln!(text, "{number:width$}  {verb}  {what}");
        for edge in plan.reasons(step) {
            let (number, what) = (numbers[edge.from], plan.describe(edge.from));
            let _ = write!(text, "{:width$}           after {number}, {what}", "");
            let _ = match edge.reason.words() {
                (_, "") => writeln!(text),
                (_, why) => writeln!(text, ": {why}"),
            };
        }
    }
    let objects = counted(plan.objects.len(), "object");
    let gates = counted(gates, "webhook");
    text + &format!("\n{objects}, and {gates} to wait for\n")
}

#[derive(Serialize)]
struct JsonPlan<'a> {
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

impl<'a> From<&'a super::Object> for JsonObject<'a> {
    fn from(object: &'a super::Object) -> Self {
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

pub fn json(plan: &Plan) -> String {
    let numbers = plan.numbers();
    let mut steps = Vec::with_capacity(plan.order.len());
    for &step in &plan.order {
        let (action, object, gate) = match plan.steps[step].action {
            Action::Apply => ("apply", Some(step), None),
            Action::Established(crd) => ("established", Some(crd), None),
            Action::PodsCreated(workload) => ("pods-created", Some(workload), None),
            Action::Serving(service) => ("serving", Some(service), None),
            Action::Works(gate) => ("works", None, Some(&plan.gates[gate])),
            Action::All(_) => ("group", None, None),
        };
        let edge = |edge: &Edge| JsonEdge {
            id: numbers[edge.from],
            reason: edge.reason.words().0,
        };
        steps.push(JsonStep {
            id: numbers[step],
            action,
            description: plan.describe(step),
            object: object.map(|object| JsonObject::from(&plan.objects[object])),
            target: gate.map(|gate| gate.target.to_string()),
            webhook: gate.and_then(|gate| gate.entry()),
            after: plan.reasons(step).map(edge).collect(),
        });
    }
    let warnings = &plan.warnings;
    serde_json::to_string_pretty(&JsonPlan { steps, warnings }).unwrap_or_default() + "\n"
}

pub(super) fn refusal(plan: &Plan, cycle: &Cycle) -> Error {
    let mut reason = String::from("no order works, as these form a cycle: ");
    if let Some((first, _)) = cycle.first() {
        reason += &plan.describe(*first);
    }
    for (index, (_, edge)) in cycle.iter().enumerate() {
        let link = if index == 0 { "" } else { ", which" };
        let _ = write!(reason, "{link} comes after {}", plan.describe(edge.from));
        if let (_, why) = edge.reason.words()
            && !why.is_empty()
        {
            let _ = write!(reason, " ({why})");
        }
    }
    Error::option("-f", reason)
}
