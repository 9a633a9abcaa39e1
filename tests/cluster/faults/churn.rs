//! What the gate looks at changes under it, or is broken beside it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::support::*;
use crate::lab::*;

const STABLE_FOR: Duration = Duration::from_secs(6);
const HOLDING: &str = "has not yet done so";

/// A gate that has seen the webhook work, and waits out `STABLE_FOR`.
fn holding(gate: Gate<'_>) -> Running {
    let stable_for = format!("{}s", STABLE_FOR.as_secs());
    let mut gate = gate
        .args(&["-v", "--stable-for", &stable_for, "--timeout", "2m"])
        .spawn();
    gate.shut_on(HOLDING);
    gate
}

#[track_caller]
fn assert_started_again(gate: Running, mended: Instant, rig: &Rig) {
    let finished = gate.finish();
    finished.assert_proof("called");
    assert!(
        finished.ended - mended >= STABLE_FOR,
        "--stable-for did not start again: {finished}"
    );
    assert!(rig.called());
}

#[test]
fn a_configuration_that_is_made_again_is_judged_again() {
    let mut rig = working("configuration");
    let mut gate = holding(rig.wait());
    rig.api.delete(&format!("{VALIDATING}/{}", rig.name));
    gate.shut_on("not-registered");
    rig.hook(bundle(Cert::ca("other").pem));
    gate.shut_on("ca-mismatch");
    rig.api.delete(&format!("{VALIDATING}/{}", rig.name));
    let mended = Instant::now();
    assert_started_again(gate, mended, rig.hook(json!({})));
}

#[test]
fn a_service_that_is_made_again_is_judged_again() {
    let mut rig = working("service");
    let mut gate = holding(rig.wait());
    rig.api.delete(&rig.core("services/webhook"));
    gate.shut_on("service-missing");
    rig.service_with(
        json!({"ports": [{"name": "https", "port": 443, "targetPort": POD_PORT + 1}]}),
    );
    gate.shut_on("connection-refused");
    rig.api.delete(&rig.core("services/webhook"));
    gate.shut_on("service-missing");
    let mended = Instant::now();
    assert_started_again(gate, mended, rig.service());
}

#[test]
fn a_namespace_that_is_made_again_is_judged_again() {
    // The gate's account has to outlive the namespace.
    let (home, mut rig) = (Rig::new("home"), unready("namespace"));
    let mut gate = rig
        .wait()
        .account(home.admin())
        .args(&["--timeout", "3m"])
        .spawn();
    gate.shut_on("pods-not-ready");
    let namespace = format!("/api/v1/namespaces/{}", rig.name);
    rig.api.delete(&namespace);
    rig.remove_pod(0);
    gate.shut_on("service-missing");
    eventually("the namespace is gone", || {
        rig.api.send("GET", &namespace, None).status == 404
    });

    rig.namespace(&rig.name, json!({}));
    rig.silent_pod(true).service();
    gate.shut_on("connection-refused");
    rig.listen(1, serve());
    gate.finish().assert_proof("called");
    assert!(rig.called());
}

#[test]
fn flapping_endpoints_start_stable_for_again() {
    let mut rig = working("flap");
    let mut gate = holding(rig.wait());
    for _ in 0..2 {
        rig.set_ready(0, false);
        gate.shut_on("pods-not-ready");
        rig.set_ready(0, true);
        gate.shut_on(HOLDING);
    }
    // The last flap is as short as the controllers can make it.
    gate.stays_shut(Duration::from_secs(1));
    rig.set_ready(0, false).settle();
    let mended = Instant::now();
    assert_started_again(gate, mended, rig.set_ready(0, true));
}

#[test]
fn an_answer_under_the_old_ca_does_not_count_after_the_bundle_rotates() {
    let mut rig = Rig::new("rotate-bundle");
    let released = Arc::new(AtomicBool::new(false));
    let release = released.clone();
    let held = serve().answer(move |request| {
        within(PATIENCE, || released.load(Ordering::Relaxed));
        request.allow()
    });
    rig.pod_with(held)
        .service()
        .hook(json!({"timeoutSeconds": 30}));
    // It cannot ask the API server, so only its own bookkeeping keeps it shut.
    let mut gate = rig.wait().account(&rig.reader(&[])).spawn();
    eventually("the certificate has verified and the review is out", || {
        !rig.requests().is_empty()
    });

    rig.ca = Cert::ca("rotated");
    rig.hook(json!({"timeoutSeconds": 30}));
    gate.shut_on("ca-mismatch");
    release.store(true, Ordering::Relaxed);
    gate.stays_shut(A_WHILE);
    rig.listen(0, serve());
    gate.finish().assert_proof("direct");
}

#[test]
fn a_certificate_that_rotates_between_the_review_and_the_call_keeps_the_gate_shut() {
    let mut rig = Rig::new("rotate-leaf");
    rig.silent_pod(true).service().hook(json!({}));
    let rotated = Cert::ca("rotated");
    let next = serve().cert(Draft::leaf(&[&rig.host]).signed_by(&rotated));
    let server = Arc::new(OnceLock::<Server>::new());
    let handle = Arc::downgrade(&server);
    let only_once = serve().greet(move |_| {
        handle
            .upgrade()
            .inspect(|server| server.wait().set(next.clone()));
        true
    });
    server.get_or_init(|| rig.server(rig.pods[0].address, only_once));

    let mut gate = rig.wait().spawn();
    gate.shut_on("ca-mismatch").stays_shut(A_WHILE);
    assert!(!rig.called());
    rig.hook(bundle(&rotated.pem));
    gate.finish().assert_proof("called");
}

#[test]
fn broken_webhooks_and_api_services_of_others_do_not_hold_the_gate() {
    let [mut rig, mut other] = ["bystander", "broken"].map(Rig::for_api_service);
    rig.pod().service().hook(json!({})).until_called();
    other
        .silent_pod(true)
        .service()
        .hook(json!({}))
        .api_service(json!({}));
    eventually("the aggregated API is unavailable", || {
        other.ask().status == 503
    });
    other.check().run().assert_cause("connection-refused");
    rig.wait().run().assert_proof("called");
    let manifest =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}});
    let by_manifest = rig
        .gate(&[
            "wait",
            "-f",
            &rig.file("settings.json", manifest.to_string()),
        ])
        .run();
    assert_eq!(
        by_manifest.assert_proof("called").each("configuration"),
        [&rig.name]
    );

    // Now the other one's error comes first, and hides whether ours is called.
    let ours = json!({"namespaceSelector": rig.entry("hook")["namespaceSelector"]});
    other.mutating_hook(ours);
    rig.until_refused(&other.group);
    rig.wait()
        .run()
        .assert_proof("routed")
        .assert_says(&other.group);
}
