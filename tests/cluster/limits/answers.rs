//! A small patch can describe a huge object. It gets a refusal that names a limit, and the manual lists that limit.

use std::time::Duration;

use crate::lab::*;

fn add(value: Value) -> Value {
    json!({"op": "add", "path": "/x", "value": value})
}

fn copy(to: String) -> Value {
    json!({"op": "copy", "from": "/x", "path": to})
}

fn manual() -> String {
    let pages = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap();
    let texts = pages.filter_map(|page| std::fs::read_to_string(page.unwrap().path()).ok());
    let text = texts.collect::<String>().replace(',', "");
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The operations, and the limit that they pass.
fn patches() -> [(Vec<Value>, &'static str); 3] {
    let nested = (0..100).fold(json!([]), |inner, _| json!([inner]));
    let deeper = (0..10).map(|n| copy(format!("/x{}", "/0".repeat(100 << n))));
    let wider = (0..999).map(|n| copy(format!("/y{n}")));
    [
        (
            [add(nested)].into_iter().chain(deeper).collect(),
            "128 levels",
        ),
        (
            [add(json!(vec![0; 40_000]))]
                .into_iter()
                .chain(wider)
                .collect(),
            "50000 values",
        ),
        (vec![add(json!(0)); 4000], "1000 operations"),
    ]
}

#[test]
fn a_patch_that_nests_or_multiplies_by_copying_is_refused_by_the_deadline() {
    in_parallel(3, &patches(), |(operations, limit)| {
        let patch = json!({"patchType": "JSONPatch", "patch": b64(json!(operations).to_string())});
        let mut rig = Rig::new("patch");
        rig.pod_with(serve().answer(move |request| request.respond(patch.clone())));
        rig.service().mutating_hook(json!({}));
        // With no dry run, only the gate has to apply the patch.
        let gate = rig
            .wait()
            .account(&rig.reader(&[]))
            .args(&["--timeout", "8s"]);
        let report = gate.spawn().finish_within(Duration::from_secs(14));
        report
            .assert_cause("bad-response")
            .assert_says(&format!("limit of {limit}"));
    });
}

#[test]
fn the_manual_lists_the_limits_on_a_patch() {
    let manual = manual();
    for (_, limit) in patches() {
        assert!(manual.contains(limit), "no page of docs/ says {limit}");
    }
}
