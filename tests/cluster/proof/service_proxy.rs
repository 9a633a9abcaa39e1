//! The pods answer the gate, and the API server's dial fails. The Service proxy alone must show that.

use super::support::*;
use crate::lab::*;

/// Both a dry run and the Service proxy find the fault, and both open once it is gone.
fn assert_held_until_mended(
    rig: &mut Rig,
    cause: &str,
    words: &[&str],
    mend: impl FnOnce(&mut Rig),
) {
    let account = proxy_user(rig);
    shut(|| rig.check().account(&account), cause, words);
    shut(|| rig.check(), cause, words);
    mend(rig);
    rig.until_called();
    rig.wait().account(&account).run().assert_proof("routed");
    rig.wait().run().assert_proof("called");
}

fn assert_rejection_is_a_firewall(rejection: Rejection, error: &str) {
    let mut rig = working("rejected");
    rig.reject(rejection).until_refused(error);
    let words = [error, "TCP 8443", "firewall"];
    assert_held_until_mended(&mut rig, "api-server-blocked", &words, |rig| {
        rig.faults.clear()
    });
}

#[test]
fn no_route_to_host_is_a_firewall() {
    assert_rejection_is_a_firewall(Rejection::NoRoute, "no route to host");
}

#[test]
fn an_unreachable_network_is_a_firewall() {
    assert_rejection_is_a_firewall(Rejection::NoNetwork, "network is unreachable");
}

#[test]
fn a_prohibited_dial_is_a_firewall() {
    assert_rejection_is_a_firewall(Rejection::Prohibited, "permission denied");
}

#[test]
fn a_connection_refused_to_the_api_server_alone_is_a_firewall() {
    assert_rejection_is_a_firewall(Rejection::Refused, "connection refused");
}

#[test]
fn lost_packets_are_a_firewall() {
    let mut rig = working_with("lost", impatient());
    rig.firewall().until_refused("failed calling webhook");
    let words = ["times out", "TCP 8443"];
    assert_held_until_mended(&mut rig, "api-server-blocked", &words, |rig| {
        rig.faults.clear()
    });
}

fn assert_hang_up_is_a_fault(hang_up: HangUp, error: &str) {
    let mut rig = working("hang-up");
    rig.listen(0, serve().hanging_up_on_api_servers(hang_up))
        .until_refused(error);
    assert_held_until_mended(&mut rig, "api-server-error", &[error], |rig| {
        rig.listen(0, serve());
    });
}

#[test]
fn a_reset_in_the_handshake_is_a_fault() {
    assert_hang_up_is_a_fault(HangUp::Reset, "connection reset");
}

#[test]
fn an_end_of_file_in_the_handshake_is_a_fault() {
    assert_hang_up_is_a_fault(HangUp::Close, "EOF");
}

#[test]
fn a_rejected_dial_holds_a_webhook_that_fails_open() {
    let mut rig = working_with("rejected-open", json!({"failurePolicy": "Ignore"}));
    rig.reject(Rejection::NoRoute);
    assert!(rig.ask().ok() && !rig.called());
    assert_held_until_mended(
        &mut rig,
        "api-server-blocked",
        &["no route to host"],
        |rig| {
            rig.faults.clear();
        },
    );
}

/// `NO_PROXY` covers the Service's name, which a call uses, and not the pod's address, which the Service proxy dials.
#[test]
fn a_call_overrides_a_service_proxy_that_hangs_and_the_gate_names_the_permission_for_it() {
    let mut rig = Rig::new("hanging-proxy");
    rig.pods_behind_proxy(NO_ANSWER).service_port = 443;
    rig.pod().service().hook(json!({})).until_called();
    let account = proxy_user(&rig);
    let words = ["HTTPS_PROXY", "dry run", "create", "configmaps"];
    shut(
        || rig.check().account(&account),
        "api-server-blocked",
        &words,
    );

    rig.grant(&account, &[may("create", "", "configmaps")]);
    rig.wait().account(&account).run().assert_proof("called");
}

#[test]
fn a_pods_own_401_is_an_answer_and_does_not_renew_the_credentials() {
    let mut rig = Rig::new("own-401");
    let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 401,
        "reason": "Unauthorized", "message": "Unauthorized"});
    rig.pod_with(serve().get(move |_| Reply::json(&status).status(401)))
        .service()
        .hook(json!({}))
        .until_called();

    let (account, runs) = (proxy_user(&rig), rig.file("runs", ""));
    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": account.token}});
    let exec = json!({"apiVersion": version, "interactiveMode": "Never", "command": "sh",
        "args": ["-c", r#"echo ran >>"$0"; echo "$1""#, runs, credential.to_string()]});
    let config: Value =
        serde_json::from_slice(&std::fs::read(&account.kubeconfig).unwrap()).unwrap();
    let config = config.with(json!({"users": [{"name": "lab", "user": {"exec": exec}}]}));
    rig.wait()
        .env("KUBECONFIG", rig.file("kubeconfig", config.to_string()))
        .args(&["--stable-for", "2s", "--require", "routed"])
        .run()
        .assert_proof("routed");
    assert_eq!(std::fs::read_to_string(runs).unwrap(), "ran\n");
}
