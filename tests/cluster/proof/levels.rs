//! How strong the evidence is, and what may count as evidence.

use std::time::Duration;

use crate::lab::*;

fn may_dry_run() -> Value {
    may("create", "", "configmaps")
}

fn fail_open() -> Value {
    json!({"failurePolicy": "Ignore"})
}

#[test]
fn the_gate_takes_the_strongest_proof_that_its_permissions_allow() {
    let rig = working("levels");
    for (rules, proof) in [
        (vec![], "direct"),
        (vec![may_proxy()], "routed"),
        (vec![may_dry_run()], "called"),
    ] {
        let gate = rig.wait().account(&rig.reader(&rules)).run();
        gate.assert_proof(proof);
        assert_eq!(gate.each("hint").is_empty(), proof == "called", "{gate}");
    }
}

#[test]
fn require_refuses_a_weaker_proof() {
    let rig = working("require");
    let accounts = [
        rig.reader(&[]),
        rig.reader(&[may_proxy()]),
        rig.reader(&[may_dry_run()]),
    ];
    for (has, account) in accounts.iter().enumerate() {
        for (needs, proof) in ["direct", "routed", "called"].iter().enumerate() {
            let gate = rig
                .check()
                .args(&["--require", proof])
                .account(account)
                .run();
            if has >= needs {
                gate.assert_ready()
            } else {
                gate.assert_exit(3)
                    .assert_reports("unproven")
                    .assert_says("verbs")
            };
        }
    }
}

#[test]
fn a_firewall_is_seen_by_every_proof_but_direct() {
    let mut rig = working_with("firewall", json!({"timeoutSeconds": 2}));
    rig.firewall();
    assert!(!rig.called());
    rig.check()
        .account(&rig.reader(&[]))
        .run()
        .assert_proof("direct");
    let gates =
        [may_proxy(), may_dry_run()].map(|rule| rig.check().account(&rig.reader(&[rule])).spawn());
    let mut waiting = rig.wait().spawn();
    for gate in gates {
        gate.finish()
            .assert_cause("api-server-blocked")
            .assert_says(&POD_PORT.to_string());
    }
    waiting.shut_on("api-server-blocked");
    rig.faults.clear();
    waiting.finish().assert_proof("called");
}

#[test]
fn with_no_dialling_only_the_api_servers_call_counts() {
    let rig = working("no-dial");
    rig.wait()
        .args(&["--dial", "none"])
        .run()
        .assert_proof("called");
    rig.check()
        .args(&["--dial", "none"])
        .account(&rig.reader(&[]))
        .run()
        .assert_exit(3);
    assert!(
        rig.requests()
            .iter()
            .all(|request| is_api_server(request.peer.ip()))
    );
}

#[test]
fn a_fail_open_webhook_is_proved_by_metrics_and_not_by_an_accepted_dry_run() {
    let rig = working_with("fail-open", fail_open());
    rig.wait()
        .account(&rig.reader(&[may_dry_run()]))
        .run()
        .assert_proof("direct");
    let account = rig.reader(&[may_dry_run(), may_read_metrics()]);
    rig.wait().account(&account).run().assert_proof("called");
    assert!(
        account
            .requests()
            .iter()
            .any(|request| request.uri == "/metrics")
    );
}

#[test]
fn metrics_show_a_fail_open_webhook_failing() {
    let mut rig = Rig::new("fails-open");
    rig.behind_proxy("503 Service Unavailable")
        .pod()
        .service()
        .hook(fail_open());
    let mut gate = rig
        .wait()
        .account(&rig.reader(&[may_dry_run(), may_read_metrics()]))
        .spawn();
    gate.shut_on("api-server-").signal("TERM");
    let gate = gate.finish();
    assert_eq!(
        (gate.code, gate.each("stage")),
        (Some(143), vec!["api-server"]),
        "{gate}"
    );
    assert!(rig.ask().ok() && !rig.called());
}

#[test]
fn metrics_are_not_fetched_when_a_dry_run_is_proof_enough() {
    let rig = working("no-metrics");
    // The counters would show a new configuration load. Its age is known only to the second.
    std::thread::sleep(std::time::Duration::from_secs(2));
    rig.wait().run().assert_proof("called");
    assert!(
        rig.admin()
            .requests()
            .iter()
            .all(|request| request.uri != "/metrics")
    );
}

#[test]
fn a_denial_proves_a_fail_open_webhook() {
    let mut rig = Rig::new("denies");
    rig.pod_with(serve().answer(|request| request.deny("no")))
        .service()
        .hook(fail_open())
        .until_called();
    rig.wait()
        .account(&rig.reader(&[may_dry_run()]))
        .run()
        .assert_proof("called");
}

#[test]
fn the_api_server_is_asked_three_times() {
    let rig = working("thrice");
    rig.wait().run().assert_proof("called");
    assert!(
        rig.admin()
            .requests()
            .iter()
            .filter(|request| request.is_dry_run())
            .count()
            >= 3
    );
}

/// The API server cannot reach the target, while a namesake denies the probe or moves the counters that they share.
#[test]
fn a_webhook_of_the_same_name_proves_nothing() {
    for (collection, denies) in [(VALIDATING, true), (VALIDATING, false), (MUTATING, true)] {
        let (mut rig, mut other) = (Rig::new("namesake"), Rig::new("other"));
        other
            .pod_with(serve().answer(move |request| {
                if denies {
                    request.deny("no")
                } else {
                    request.allow()
                }
            }))
            .service();
        let namesake = rig
            .entry("hook")
            .with(json!({"clientConfig": other.client_config()}));
        other.hooks(collection, &[namesake]);
        rig.behind_proxy("503 Service Unavailable")
            .pod()
            .service()
            .hook(fail_open())
            .until_called();
        let account = rig.reader(&[may_dry_run(), may_read_metrics()]);
        let gate = rig
            .check()
            .args(&["--require", "called"])
            .account(&account)
            .run();
        assert!(
            gate.report["ready"] == false && gate.each("proof") != ["called"],
            "{gate}"
        );
        assert!(!rig.requests().iter().any(Request::is_from_api_server));
    }
}

/// As cert-manager's are.
#[test]
fn namesakes_on_one_service_are_proved_together() {
    let mut rig = working("twins");
    let gate = rig.mutating_hook(json!({})).wait().run();
    gate.assert_proof("called");
    assert_eq!(gate.webhooks().len(), 2, "{gate}");
}

#[test]
fn another_webhooks_error_hides_the_outcome_and_is_named() {
    let mut rig = working("hidden");
    let broken = rig
        .entry("stranger")
        .with(json!({"clientConfig": {"service": {"name": "gone"}}}));
    rig.hooks(MUTATING, &[broken]).until_refused("stranger");
    rig.wait()
        .run()
        .assert_proof("routed")
        .assert_says("stranger");

    rig.check()
        .args(&["--require", "called"])
        .run()
        .assert_reports("unproven")
        .assert_says("stranger");
    let mut gate = rig.wait().args(&["--require", "called"]).spawn();
    gate.shut_on("unproven").stays_shut(Duration::from_secs(1));
    rig.api.delete(&format!("{MUTATING}/{}", rig.name));
    gate.finish().assert_proof("called");
}

#[test]
fn a_dry_run_that_a_match_condition_skips_proves_nothing() {
    let mut rig = Rig::new("skipped");
    let conditions = json!({"matchConditions": [{"name": "real", "expression": "request.userInfo.username == 'admin'"}]});
    rig.pod().service().hook(conditions).until_called();
    let kept = rig.api.get(&format!("{VALIDATING}/{}", rig.name))["webhooks"][0]["matchConditions"]
        .is_array();
    assert!(kept, "the API server has dropped the field");
    let gate = rig
        .wait()
        .account(&rig.reader(&[may_dry_run(), may_read_metrics()]))
        .run();
    gate.assert_proof(if kept { "direct" } else { "called" });
}

#[test]
fn one_called_webhook_does_not_excuse_a_siblings_wrong_path() {
    let mut rig = Rig::new("sibling");
    rig.pod_with(serve().answer(|request| {
        if request.path == "/admit" {
            request.allow()
        } else {
            Reply::new(404, "")
        }
    }));
    let lost = rig
        .entry("lost")
        .with(at_path("/lost"))
        .with(json!({"rules": [rule("", "services")]}));
    let entries = [rig.entry("good"), lost];
    let gate = rig
        .service()
        .hooks(VALIDATING, &entries)
        .until_called()
        .check()
        .run();
    gate.assert_cause("http-status");
    assert_eq!(gate.webhook("lost")["cause"], "http-status", "{gate}");
}

#[test]
fn a_call_that_reached_one_replica_does_not_excuse_another() {
    let mut rig = Rig::new("replicas");
    let stale = Draft::leaf(&[&rig.host]).signed_by(&Cert::ca("webhook-ca"));
    rig.pod()
        .pod_with(serve().cert(stale))
        .pod()
        .service()
        .hook(json!({}))
        .until_called();
    rig.check()
        .run()
        .assert_cause("ca-mismatch")
        .assert_says("webhook-1");
    rig.listen(1, serve().answer(|_| Reply::new(500, "cache not synced")));
    rig.check()
        .run()
        .assert_cause("http-status")
        .assert_says("webhook-1");
    rig.pods[1].servers.clear();
    rig.check()
        .run()
        .assert_cause("connection-refused")
        .assert_says("webhook-1");
}

#[test]
fn a_failure_that_has_passed_does_not_hold_a_webhook_with_match_conditions() {
    let conditions =
        json!({"timeoutSeconds": 1, "matchConditions": [{"name": "always", "expression": "true"}]});
    let mut rig = working_with("healed", conditions);
    let account = rig.reader(&[may_dry_run()]);
    let mut gate = rig.firewall().wait().account(&account).spawn();
    gate.shut_on("api-server-blocked");
    rig.faults.clear();
    gate.finish().assert_proof("called");
}

#[test]
fn another_webhook_that_slows_every_request_does_not_restart_stable_for() {
    let mut rig = working("slowed");
    let mut other = Rig::new("dead");
    other.pod_with(serve().mute()).service();
    let slow =
        json!({"timeoutSeconds": 4, "namespaceSelector": rig.entry("hook")["namespaceSelector"]});
    other.hook(slow.with(fail_open()));
    rig.targets.push("--stable-for=6s".into());
    rig.wait().run().assert_proof("called");
}

#[test]
fn without_a_real_call_new_endpoints_are_given_time_to_reach_kube_proxy() {
    let mut rig = Rig::new("reroute");
    rig.silent_pod(false)
        .listen(0, serve())
        .service()
        .hook(json!({}));
    let mut gate = rig.wait().account(&rig.reader(&[may_proxy()])).spawn();
    gate.shut_on("pods-not-ready")
        .stays_shut(Duration::from_secs(1));
    let changed = std::time::Instant::now();
    rig.set_ready(0, true);
    assert!(gate.finish().assert_proof("routed").ended - changed >= Duration::from_millis(1500));
}
