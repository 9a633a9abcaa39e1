//! The dry runs before an install's first write, and `--dry-run`.

use super::support::*;
use crate::lab::*;

/// A webhook that denies a ConfigMap whose value is `bad`, or that names a parent which it has not seen stored.
fn checking(name: &str) -> Rig {
    let mut rig = Rig::new(name);
    let has_parent = std::sync::atomic::AtomicBool::new(false);
    rig.pod_with(serve().answer(move |request| {
        use std::sync::atomic::Ordering::Relaxed;
        let (object, is_real) = (
            request.object(),
            request.review["request"]["dryRun"] != true,
        );
        has_parent.fetch_or(is_real && object["metadata"]["name"] == "parent", Relaxed);
        match object["data"]["a"].as_str() {
            Some("bad") => request.deny("a is bad"),
            Some("parent") if !has_parent.load(Relaxed) => request.deny("it is an orphan"),
            _ => request.allow(),
        }
    }));
    rig.service().hook(json!({})).until_called();
    rig
}

#[test]
fn a_denial_that_the_install_cannot_change_stops_it_before_any_write() {
    let rig = checking("preflight");
    let invalid = object("v1", "Service", "s", json!({"spec": {}}));
    for (bad, words) in [
        (settings("c", json!({"a": "bad"})), "a is bad"),
        (invalid, "spec.ports"),
    ] {
        let refused = rig.apply(&[settings("first", json!({})), bad], &[]).run();
        assert_eq!(results(refused.assert_exit(1)), ["not-applied", "refused"]);
        assert!(
            refused.stdout.contains(words) && !rig.has(&rig.core("configmaps/first")),
            "{refused}"
        );
    }
}

#[test]
fn a_dry_run_tells_which_denials_may_pass_and_those_do() {
    let rig = checking("orphan");
    let bundle = [
        settings("child", json!({"a": "parent"})),
        settings("parent", json!({})),
        settings("c", json!({"a": "bad"})),
    ];
    let dry = rig.apply(&bundle, &["--dry-run"]).run();
    let denials = dry.assert_exit(1).report["denials"]
        .as_array()
        .unwrap()
        .iter();
    let denials: Vec<Value> = denials
        .map(|denial| json!([denial["name"], denial["mayPass"]]))
        .collect();
    assert_eq!(denials, [json!(["child", true]), json!(["c", false])]);
    rig.apply(&bundle[..2], &["--dry-run"]).run().assert_exit(0);
    assert_eq!(
        results(rig.apply(&bundle[..2], &[]).run().assert_exit(0)),
        ["created"; 2]
    );
}
