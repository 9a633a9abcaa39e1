//! Tokens change and permissions arrive late.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use super::support::*;
use crate::lab::*;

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

fn config_with(rig: &Rig, user: Value) -> Value {
    let config: Value =
        serde_json::from_slice(&fs::read(&rig.admin().kubeconfig).unwrap()).unwrap();
    config.with(json!({"users": [{"name": "lab", "user": user}]}))
}

/// `check`, with its kubeconfig on a pipe.
fn check_from_a_pipe(rig: &Rig, config: &Value) -> Finished {
    let gate = rig.check().args(&["--kubeconfig", "/dev/stdin"]);
    gate.stdin(config.to_string()).run()
}

#[test]
fn a_kubeconfig_from_a_pipe_outlasts_a_401() {
    let rig = working("pipe");
    let token_file = rig.file("token", "not-a-token");
    let config = config_with(&rig, json!({"tokenFile": token_file}));
    let gate = rig.wait().args(&["--kubeconfig", "/dev/stdin"]);
    let mut gate = gate.stdin(config.to_string()).spawn();
    gate.shut_on("(401)");
    fs::write(&token_file, &rig.admin().token).unwrap();
    gate.finish().assert_proof("called");
}

#[test]
fn a_change_of_context_does_not_move_a_running_gate() {
    let rig = working("moved");
    let path = rig.file(
        "kubeconfig",
        config_with(&rig, json!({"token": "not-a-token"})).to_string(),
    );
    let mut gate = rig.wait().env("KUBECONFIG", &path).spawn();
    gate.shut_on("(401)");
    let mut config = config_with(&rig, json!({"token": rig.admin().token}));
    config["current-context"] = json!("elsewhere");
    for (list, entry) in [
        (
            "contexts",
            json!({"name": "elsewhere", "context": {"cluster": "elsewhere"}}),
        ),
        (
            "clusters",
            json!({"name": "elsewhere", "cluster": {"server": "http://127.0.0.1:1"}}),
        ),
    ] {
        config[list].as_array_mut().unwrap().push(entry);
    }
    fs::write(&path, config.to_string()).unwrap();
    gate.finish().assert_proof("called");
}

/// An OIDC provider that takes each refresh token once. Returns its URL, and the refresh tokens that were spent.
fn rotating_provider(id_token: String) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let spent = Arc::<Mutex<Vec<String>>>::default();
    let (endpoint, log) = (format!("{url}/token"), spent.clone());
    thread::spawn(move || {
        for socket in listener.incoming().take(20).flatten() {
            let mut reader = BufReader::new(&socket);
            let head = reader
                .by_ref()
                .lines()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty());
            let length = head
                .filter_map(|line| {
                    line.to_lowercase()
                        .strip_prefix("content-length: ")?
                        .parse()
                        .ok()
                })
                .last();
            let mut form = String::new();
            reader
                .take(length.unwrap_or(0))
                .read_to_string(&mut form)
                .unwrap();
            let mut log = log.lock().unwrap();
            let (status, body) = match form
                .split('&')
                .find_map(|pair| pair.strip_prefix("refresh_token="))
            {
                None => (200, json!({"token_endpoint": endpoint})),
                Some(token) if token == format!("refresh-{}", log.len()) => {
                    log.push(token.into());
                    let next = format!("refresh-{}", log.len());
                    (
                        200,
                        json!({"access_token": "a", "id_token": id_token, "refresh_token": next}),
                    )
                }
                Some(_) => (400, json!({"error": "invalid_grant"})),
            };
            let head = "Connection: close\r\nContent-Type: application/json";
            write!(&socket, "HTTP/1.1 {status} Lab\r\n{head}\r\n\r\n{body}").unwrap();
        }
    });
    (url, spent)
}

#[test]
fn a_rotating_refresh_token_is_spent_only_if_the_next_can_be_saved() {
    let rig = working("oidc");
    // A service account's token is a JWT that the API server takes.
    let (issuer, spent) = rotating_provider(rig.admin().token.clone());
    let expired = format!("e30.{}.", b64(r#"{"exp":1000}"#));
    let provider = json!({"idp-issuer-url": issuer, "client-id": "on", "id-token": expired, "refresh-token": "refresh-0"});
    let config = config_with(
        &rig,
        json!({"auth-provider": {"name": "oidc", "config": provider}}),
    );

    check_from_a_pipe(&rig, &config)
        .assert_exit(3)
        .assert_says("could not be saved");
    assert!(spent.lock().unwrap().is_empty());

    let path = rig.file("kubeconfig", config.to_string());
    let lock = rig.file("kubeconfig.lock", "");
    let locked = rig.check().env("KUBECONFIG", &path).run();
    locked.assert_exit(3).assert_says("kubeconfig.lock");
    assert_eq!(fs::read_to_string(&path).unwrap(), config.to_string());
    assert!(spent.lock().unwrap().is_empty());
    fs::remove_file(&lock).unwrap();

    for _ in 0..2 {
        rig.wait()
            .env("KUBECONFIG", &path)
            .run()
            .assert_proof("called");
    }
    assert_eq!(*spent.lock().unwrap(), ["refresh-0"]);
    assert!(!fs::exists(lock).unwrap());
    let mut kubectl = Command::new("kubectl");
    kubectl.args([
        "config",
        "view",
        "--raw",
        "-o",
        "json",
        "--kubeconfig",
        &path,
    ]);
    let saved = Running::start(kubectl, Vec::new()).finish().report;
    assert_eq!(
        saved["users"][0]["user"]["auth-provider"]["config"],
        provider.with(json!({"id-token": rig.admin().token, "refresh-token": "refresh-1"}))
    );
}
