//! What these tests share beyond the lab.

use crate::lab::*;

/// The API server's caches may lag behind a test's set-up.
const LOOKS: usize = 4;

/// Asserts that the gate exits 1 with this cause and these words. It may look a few times, and must never open.
#[track_caller]
pub fn shut<'a>(gate: impl Fn() -> Gate<'a>, cause: &str, words: &[&str]) -> Finished {
    let is_complete = |outcome: &Finished| {
        outcome.each("cause").contains(&cause) && words.iter().all(|words| outcome.says(words))
    };
    let mut outcome = gate().run();
    for _ in 1..LOOKS {
        if outcome.code == Some(0) || is_complete(&outcome) {
            break;
        }
        eprintln!("looking again after: {outcome}");
        outcome = gate().run();
    }
    outcome.assert_cause(cause);
    for words in words {
        outcome.assert_says(words);
    }
    outcome
}

/// An account whose strongest proof is the Service proxy, as the chart's is by default.
pub fn proxy_user(rig: &Rig) -> Account {
    rig.reader(&[may_proxy()])
}

/// The change to an entry that makes a lost call end soon.
pub fn impatient() -> Value {
    json!({"timeoutSeconds": 2})
}

/// The change to an entry that aims it at the namespace of another rig.
pub fn in_namespace_of(rig: &Rig) -> Value {
    json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": rig.name}}})
}

/// Makes `truth` the create of a pod, and returns the change to an entry that intercepts it.
pub fn on_pods(rig: &mut Rig) -> Value {
    rig.truth = Truth::create(&rig.core("pods?dryRun=All"), pod_template());
    json!({"rules": [rule("", "pods").with(json!({"operations": ["CREATE"]}))]})
}

/// A server that answers every review with this JSON Patch.
pub fn patching(operations: Value) -> Serve {
    serve().answer(move |request| request.patch(&operations))
}

/// The schema of a Widget's spec, and a spec that fits it.
pub fn widget_spec() -> (Value, Value) {
    (
        json!({"type": "object", "properties": {"colour": {"type": "string"}}}),
        json!({"colour": "green"}),
    )
}

/// Takes up `count` pods of the rig's Deployment, and makes them ready with no server.
pub fn adopt_ready_pods(rig: &mut Rig, count: usize) {
    for _ in 0..count {
        let pod = rig.adopt_pod();
        rig.set_ready(pod, true);
    }
}

/// Waits until the object at `path` has a condition of this type and status.
#[track_caller]
pub fn until_condition(rig: &Rig, path: &str, kind: &str, status: &str) {
    eventually(&format!("{path} has {kind}={status}"), || {
        let object = rig.api.get(path);
        let mut conditions = object["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        conditions.any(|own| own["type"] == kind && own["status"] == status)
    });
}
