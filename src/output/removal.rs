//! What `delete --dry-run` finds, as text and as JSON.

use std::fmt::Write;

use serde_json::{Value, json};

use super::applied::pretty;
use super::plan::{self, JsonObject, JsonPlan};
use crate::deploy::delete::{LiveObject, Removal};
use crate::k8s::request::api_version;

pub fn dry_run(removal: &Removal) -> String {
    let plan = &removal.plan;
    let mut text = plan::text(plan, true);
    for (id, contents) in removal.contents().iter().filter(|(_, all)| !all.is_empty()) {
        let _ = writeln!(text, "\nwith {} would go:", plan[*id]);
        text.extend(contents.iter().map(|live| format!("  {live}\n")));
    }
    for (id, why) in removal.refusals() {
        let _ = writeln!(text, "error: {}: {why}", plan[*id]);
    }
    text
}

pub fn dry_run_json(removal: &Removal) -> String {
    let plan = &removal.plan;
    let with = |id, field: &str, value: Value| {
        let mut object = json!(JsonObject::from(&plan[id]));
        object[field] = value;
        object
    };
    let content = |live: &LiveObject| {
        let resource = &live.resource;
        let api_version = api_version(&resource.group, &resource.version);
        json!({"apiVersion": api_version, "kind": resource.kind, "namespace": live.namespace, "name": live.name})
    };
    let contents = removal.contents().iter();
    let refusals = removal.refusals().iter();
    let mut report = json!(JsonPlan::new(plan, &plan.warnings));
    report["cascades"] = contents
        .map(|(id, all)| with(*id, "contents", all.iter().map(content).collect()))
        .collect();
    report["refusals"] = refusals
        .map(|(id, why)| with(*id, "message", json!(why)))
        .collect();
    pretty(&report)
}
