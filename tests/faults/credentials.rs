//! Tokens change and permissions arrive late.

use std::fs;

use crate::lab::*;
use crate::support::*;

#[test]
fn a_rotated_token_is_read_again() {
    let mut rig = unready("token");
    let rules = [may("create", "", "configmaps")];
    let (old, new) = (rig.reader(&rules), rig.reader(&rules));
    let token_file = rig.file("token", format!("{}\n", old.token));
    let config: Value = serde_json::from_slice(&fs::read(&old.kubeconfig).unwrap()).unwrap();
    let config =
        config.with(json!({"users": [{"name": "lab", "user": {"tokenFile": token_file}}]}));
    let config = rig.file("kubeconfig", config.to_string());
    let mut gate = rig
        .wait()
        .args(&["--timeout", "2m"])
        .env("KUBECONFIG", config)
        .spawn();
    gate.shut_on("pods-not-ready");

    rig.api
        .delete(&rig.core(&format!("serviceaccounts/{}", old.name)));
    let revoked = rig.api.with_token(&old.token);
    eventually("the old token is refused", || {
        revoked.send("GET", &rig.core("services"), None).status == 401
    });
    rig.set_ready(0, true);
    gate.shut_on("(401)");
    fs::write(&token_file, format!("{}\n", new.token)).unwrap();
    gate.finish().assert_proof("called");
    assert!(new.requests().iter().any(AuditEvent::is_dry_run));
}

#[test]
fn without_a_good_token_or_permissions_the_gate_cannot_find_out() {
    let rig = working("refused");
    let stranger = rig
        .wait()
        .env("KUBECONFIG", kubeconfig(&rig.api.url, "not-a-token"))
        .until_deadline()
        .spawn();
    let powerless = rig
        .wait()
        .account(&rig.account(&[]))
        .until_deadline()
        .spawn();
    stranger
        .finish()
        .assert_exit(3)
        .assert_reports("cluster-unreachable")
        .assert_says("401")
        .assert_on_time();
    powerless
        .finish()
        .assert_exit(3)
        .assert_reports("permission-missing")
        .assert_on_time();
}

#[test]
fn rbac_may_arrive_late_and_in_parts() {
    let rig = working("late-rbac");
    let account = rig.account(&[]);
    let mut gate = rig
        .wait()
        .account(&account)
        .args(&["--require", "called"])
        .spawn();
    gate.shut_on("permission-missing");
    rig.grant(&account, &reads_and(&[]));
    gate.shut_on("unproven");
    rig.grant(&account, &[may("create", "", "configmaps")]);
    gate.finish().assert_proof("called");
}
