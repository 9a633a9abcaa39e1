//! One dead policy engine need not stop every deploy.

use super::terminal::*;
use crate::lab::*;

/// `hook` works. `audit`, in a mutating configuration, has lost its Service and fails open.
fn with_a_dead_engine() -> Rig {
    let mut rig = working("pipeline");
    let dead = calling(&rig, "audit", "engine").with(json!({"failurePolicy": "Ignore"}));
    rig.hooks(MUTATING, &[dead]);
    rig
}

#[test]
fn what_is_left_out_holds_nothing_and_is_listed() {
    let rig = with_a_dead_engine();
    let (terminal, name) = (Terminal::new(&rig), &rig.name);
    let audit = format!("audit.{}", rig.group);
    terminal
        .run("webhook-await check -f app.yaml")
        .assert_exit(1);
    for flags in [
        "--skip-fail-open".to_owned(),
        format!("--exclude {audit}"),
        format!("--exclude mwc/{name}"),
        format!("--exclude service/{name}/engine"),
    ] {
        let wait = format!("webhook-await wait -f app.yaml --timeout 60s {flags}");
        let report = terminal.run(&format!("{wait} -o json"));
        assert_eq!(
            report.assert_ready().each("name"),
            [format!("hook.{}", rig.group)]
        );
        let excluded = json!([{"kind": "mutating", "configuration": name, "name": audit}]);
        assert_eq!(report.report["excluded"], excluded);
        terminal
            .run(&wait)
            .assert_prints(&format!("left out: {audit}"));
    }
}

#[test]
fn leaving_out_one_webhook_does_not_excuse_another() {
    let mut rig = with_a_dead_engine();
    rig.pods[0].servers.clear();
    let terminal = Terminal::new(&rig);
    for flags in [
        "--skip-fail-open".into(),
        format!("--exclude mwc/{}", rig.name),
    ] {
        let report = terminal.run(&format!("webhook-await check -f app.yaml -o json {flags}"));
        report.assert_cause("connection-refused");
    }
}

#[test]
fn the_json_has_the_failure_policy_and_the_service() {
    let rig = with_a_dead_engine();
    let report = rig
        .gate(&["check", "-l", &format!("rig={}", rig.name)])
        .run();
    for (entry, policy, service) in [("hook", "Fail", "webhook"), ("audit", "Ignore", "engine")] {
        let entry = report.webhook(entry);
        assert_eq!(entry["failurePolicy"], policy);
        assert_eq!(
            entry["service"],
            json!({"namespace": rig.name, "name": service, "port": 443})
        );
    }
}
