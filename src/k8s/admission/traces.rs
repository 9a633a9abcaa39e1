//! What a webhook's answer leaves in the API server's reply: its warnings, and the labels and
//! annotations that its patch adds.

use serde_json::Value;

use crate::k8s::Id;
use crate::k8s::observation::{Response, Traces};

/// `patched` is the object that was `sent`, after the answer's patch.
pub fn of_answer(warnings: &[String], sent: &Value, patched: &Value) -> Traces {
    let header = |text: &String| {
        let escaped = text.replace('\\', r"\\").replace('"', r#"\""#);
        Id::of(format!("299 - \"{escaped}\""))
    };
    let mut traces = &of_object(patched) - &of_object(sent);
    traces.extend(warnings.iter().map(header));
    traces
}

pub fn of_reply(response: &Response) -> Traces {
    let stored = response.object.as_ref();
    let mut traces = stored.map_or(Traces::new(), |stored| of_object(&stored.value()));
    traces.extend(response.warnings.iter().map(Id::of));
    traces
}

/// Other fields would not do, as the API server's defaults might have set them too.
fn of_object(object: &Value) -> Traces {
    let mut traces = Traces::new();
    for field in ["labels", "annotations"] {
        let pairs = object["metadata"][field].as_object().into_iter().flatten();
        traces.extend(pairs.map(|(key, value)| Id::of((field, key, value.as_str()))));
    }
    traces
}
