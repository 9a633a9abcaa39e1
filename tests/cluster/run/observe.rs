//! `--observe` and `--report`.

use std::fs;

use super::support::*;
use crate::lab::*;

fn report(file: &str) -> Value {
    serde_json::from_str(&fs::read_to_string(file).unwrap()).unwrap()
}

#[test]
fn observing_holds_nothing_and_tells_what_would_have_been_held() {
    let mut release = Release::new("observe", HELM4);
    let entry = json!({"rules": [rule("", "configmaps")], "failurePolicy": "Ignore"});
    release.templates(&release.bundle(entry, &[settings("guarded")]));
    let file = release.rig.file("report.json", "");
    let observed = start(release.upgrade(&["--observe", "--report", &file], &[])).finish();
    assert_says(observed.assert_exit(0), "would have held ConfigMap");
    let (name, found) = (release.rig.name.clone(), report(&file));
    assert_eq!(found["observed"], true);
    assert_eq!(
        found["holds"][0]["objects"],
        json!([format!("ConfigMap {name}/guarded")])
    );
    let revision = json!({"namespace": name, "name": "r", "revision": 1, "status": "deployed"});
    assert_eq!(found["releases"], json!([revision]));
    assert!(
        release.live(&settings("guarded")).unwrap()["metadata"]["annotations"]["admitted"]
            .is_null()
    );

    // A failed call comes back as it does without `run`, and is held otherwise.
    release
        .rig
        .hook(json!({}))
        .until_refused("failed calling webhook");
    let create = ["kubectl", "-n", &name, "create", "configmap", "other"];
    let failed = start(run(&["--observe"], &create)).finish();
    assert_says(failed.assert_exit(1), "and sent it again: Internal error");
    start(run(&["--timeout=5s", "--report", &file], &create))
        .finish()
        .assert_exit(1);
    let found = report(&file);
    assert_eq!(
        (&found["exitStatus"], &found["webhooks"][0]["ready"]),
        (&json!(1), &json!(false))
    );
}

#[test]
fn a_report_that_cannot_be_written_is_no_success() {
    let refused = start(run(&["--report=/missing/report.json"], &["echo", "ran"])).finish();
    assert_eq!(refused.assert_exit(2).stdout, "");
    let full = start(run(&["--report=/dev/full"], &["true"])).finish();
    assert_says(full.assert_exit(3), "cannot write the report");
}
