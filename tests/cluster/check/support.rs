//! What these tests share beyond the lab.

use crate::lab::*;

/// The API server's caches may lag behind a test's set-up.
const LOOKS: usize = 5;

/// Runs `look` until its outcome is `complete`, a few times at most, and returns the last. Each must exit 1.
#[track_caller]
pub fn shut_until(look: impl Fn() -> Finished, complete: impl Fn(&Finished) -> bool) -> Finished {
    let mut outcome = look();
    for _ in 1..LOOKS {
        if complete(outcome.assert_exit(1)) {
            break;
        }
        eprintln!("looking again after: {outcome}");
        outcome = look();
    }
    outcome.assert_exit(1);
    outcome
}

/// Asserts that `check` names this cause in these words.
#[track_caller]
pub fn diagnose(rig: &Rig, cause: &str, words: &[&str]) -> Finished {
    let outcome = shut_until(
        || rig.check().run(),
        |outcome| {
            outcome.each("cause").contains(&cause) && words.iter().all(|words| outcome.says(words))
        },
    );
    outcome.assert_cause(cause);
    for words in words {
        outcome.assert_says(words);
    }
    outcome
}

/// Asserts that these words are on neither standard output nor standard error.
#[track_caller]
pub fn assert_silent_on(outcome: &Finished, words: &str) {
    assert!(
        !outcome.stdout.contains(words) && !outcome.stderr.contains(words),
        "unwanted words {words}: {outcome}"
    );
}

/// The schema of a Widget's spec, and a spec that fits it.
pub fn widget_spec() -> (Value, Value) {
    (
        json!({"type": "object", "required": ["size"], "properties": {"size": {"type": "integer"}}}),
        json!({"size": 1}),
    )
}

/// Registers Widgets with a conversion webhook.
pub fn convert_widgets(rig: &mut Rig, changes: Value) -> &mut Rig {
    let (schema, example) = widget_spec();
    rig.conversion(&schema, &example, changes)
}

/// Waits until the object at `path` has a condition with these fields.
#[track_caller]
pub fn until_condition(rig: &Rig, path: &str, wanted: Value) {
    eventually(&format!("{path} has the condition {wanted}"), || {
        let conditions = rig.api.get(path)["status"]["conditions"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        conditions
            .iter()
            .any(|condition| condition.clone().with(wanted.clone()) == *condition)
    });
}

pub fn admin_config(rig: &Rig) -> Value {
    serde_json::from_slice(&std::fs::read(&rig.admin().kubeconfig).unwrap()).unwrap()
}
