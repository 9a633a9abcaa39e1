//! The gate is never the cause of a failure: not at a webhook with one worker, nor at a busy API server.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::support::*;
use crate::lab::relay::Relay;
use crate::lab::*;

/// One pod behind four webhooks, each on a resource and a path of its own.
fn four_webhooks(name: &str) -> Rig {
    let mut rig = Rig::new(name);
    let entries = [
        "configmaps",
        "limitranges",
        "podtemplates",
        "persistentvolumeclaims",
    ]
    .map(|resource| {
        let changes = json!({"rules": [rule("", resource)]}).with(at_path(&format!("/{resource}")));
        rig.entry(resource).with(changes)
    });
    rig.pod()
        .service()
        .hooks(VALIDATING, &entries)
        .until_called();
    rig
}

#[test]
fn a_webhook_with_one_worker_is_asked_one_thing_at_a_time() {
    let mut rig = four_webhooks("one-worker");
    let (worker, turned_away) = (Mutex::new(()), Arc::new(AtomicUsize::new(0)));
    let count = turned_away.clone();
    let one_worker = serve().answer(move |request| {
        let Ok(_busy) = worker.try_lock() else {
            count.fetch_add(1, Ordering::Relaxed);
            return Reply::new(503, "the worker is busy");
        };
        std::thread::sleep(Duration::from_millis(300));
        request.allow()
    });
    rig.listen(0, one_worker);
    let gate = rig.wait().args(&["--stable-for", "2s"]).run();
    assert_eq!(gate.assert_proof("called").webhooks().len(), 4);
    assert_eq!(turned_away.load(Ordering::Relaxed), 0);
}

#[test]
fn the_reviews_of_one_round_share_a_connection() {
    let mut rig = four_webhooks("reuse");
    let reader = rig.reader(&[]);
    rig.listen(0, serve().keep_alive());
    let before = rig.requests().len();
    rig.check().account(&reader).run().assert_proof("direct");
    // Two operations for each webhook.
    let round = &rig.requests()[before..before + 8];
    assert!(round.iter().all(|request| request.peer == round[0].peer));
    let paths: BTreeSet<_> = round.iter().map(|request| &request.path).collect();
    assert_eq!(paths.len(), 4);
}

/// Its one worker stays with a connection until the client closes it.
#[test]
fn an_idle_connection_is_not_left_to_hold_the_only_worker() {
    let mut rig = four_webhooks("keep-alive");
    let reader = rig.reader(&[]);
    rig.listen(0, serve().keep_alive().one_worker());
    // The first gate goes on asking, and the second needs the worker between its rounds.
    let first = rig
        .wait()
        .account(&reader)
        .args(&["--stable-for", "15s", "-v"]);
    let mut first = first.spawn();
    first.shut_on("has not yet done so");
    let gate = rig.check().account(&reader).run();
    assert_eq!(gate.assert_proof("direct").webhooks().len(), 4);
}

/// The first request whose path holds `path` gets a 429, and the next of its kind must wait as told.
fn assert_retry_after_is_obeyed(
    rig: &Rig,
    account: &Account,
    method: &'static str,
    path: &'static str,
) {
    const PAUSE: Duration = Duration::from_secs(4);
    let times = Arc::<Mutex<Vec<Instant>>>::default();
    let seen = times.clone();
    let relay = Relay::answering(&rig.api, move |request| {
        if request.method != method || !request.path.contains(path) {
            return None;
        }
        let mut seen = seen.lock().unwrap();
        seen.push(request.at);
        let throttled = Reply::new(429, "Too many requests, please try again later.");
        (seen.len() == 1).then(|| throttled.header("Retry-After", &PAUSE.as_secs().to_string()))
    });
    let gate = rig
        .wait()
        .env("KUBECONFIG", kubeconfig(&relay.url, &account.token))
        .args(&["--require", "routed"])
        .run();
    gate.assert_ready();
    let times = times.lock().unwrap();
    assert!(times.len() > 1, "it was not asked again: {gate}");
    assert!(
        times[1] - times[0] >= PAUSE,
        "it came back after {:?}",
        times[1] - times[0]
    );
}

#[test]
fn a_throttled_dry_run_waits_for_retry_after() {
    let rig = working("throttled-dry-run");
    assert_retry_after_is_obeyed(&rig, rig.admin(), "POST", "/configmaps");
}

#[test]
fn a_throttled_service_proxy_waits_for_retry_after() {
    let rig = working("throttled-proxy");
    assert_retry_after_is_obeyed(&rig, &proxy_user(&rig), "GET", "/proxy");
}

#[test]
fn a_throttled_list_waits_for_retry_after() {
    let rig = working("throttled-list");
    assert_retry_after_is_obeyed(&rig, rig.admin(), "GET", "/validatingwebhookconfigurations");
}
