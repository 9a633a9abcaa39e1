//! `check` with no target, on a cluster of its own.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use crate::lab::*;

#[test]
fn check_looks_at_every_webhook_in_the_cluster() {
    // One test, since a control plane is costly to start.
    let cluster = Cluster::private(&[]);
    an_empty_cluster_is_ready_with_a_warning(&cluster);
    a_shared_cause_is_printed_once(&cluster);
    hanging_webhooks_are_probed_side_by_side(&cluster);
}

fn an_empty_cluster_is_ready_with_a_warning(cluster: &Cluster) {
    Rig::on(cluster, "empty")
        .gate(&["check"])
        .run()
        .assert_ready()
        .assert_says("the cluster has no webhooks");
}

fn a_shared_cause_is_printed_once(cluster: &Cluster) {
    let [mut good, mut stale, mut left] =
        ["good", "stale", "left"].map(|name| Rig::on(cluster, name));
    good.pod().service().hook(json!({})).until_called();
    stale.pod().service().ca = Cert::ca("new-ca");
    let entries = ["a", "b", "c"].map(|name| stale.entry(name));
    stale.hooks(VALIDATING, &entries).mutating_hook(json!({}));
    left.api_service(json!({}));

    let outcome = good.gate(&["check"]).run();
    let mut causes = outcome.assert_exit(1).each("cause");
    causes.sort_unstable();
    assert_eq!(
        causes,
        [&["ca-mismatch"; 4][..], &["service-missing"]].concat(),
        "{outcome}"
    );
    assert_eq!(
        outcome.webhook(&format!("hook.{}", good.group))["proof"],
        "called",
        "{outcome}"
    );

    let text = good.gate(&["check", "-o", "text"]).run();
    let count = |words: &str| text.assert_exit(1).stdout.matches(words).count();
    assert_eq!(count("FAIL"), 5, "{text}");
    for once in [
        "ca-mismatch: ",
        "caBundle holds \"CN=new-ca\"",
        "see: webhook-await explain ca-mismatch",
        "service-missing: ",
    ] {
        assert_eq!(count(once), 1, "{once}: {text}");
    }
    assert_eq!(count("fix: "), 2, "{text}");
}

/// Each server holds its review until every one of them has one, and gives up before the gate would.
fn hanging_webhooks_are_probed_side_by_side(cluster: &Cluster) {
    const SERVERS: usize = 6;
    let meeting = Arc::new((Mutex::new([false; SERVERS]), Condvar::new()));
    let given_up = Arc::new(AtomicUsize::new(0));
    let start = |index: usize| {
        let (meeting, given_up) = (meeting.clone(), given_up.clone());
        let hold = move |request: &Request| {
            let (holding, signal) = &*meeting;
            let mut holding = holding.lock().unwrap();
            holding[index] = true;
            signal.notify_all();
            let wait = signal
                .wait_timeout_while(holding, Duration::from_secs(20), |all| all.contains(&false));
            given_up.fetch_add(wait.unwrap().1.timed_out().into(), Ordering::Relaxed);
            request.allow()
        };
        let mut rig = Rig::on(cluster, "hanging");
        rig.pod_with(serve().answer(hold))
            .service()
            .hook(json!({"timeoutSeconds": 30}));
        rig
    };
    let rigs: Vec<Rig> = (0..SERVERS).map(start).collect();
    // With reads alone, every review is the gate's own.
    let outcome = rigs[0].gate(&["check"]).account(&rigs[0].reader(&[])).run();
    assert_eq!(
        given_up.load(Ordering::Relaxed),
        0,
        "the reviews did not overlap: {outcome}"
    );
    assert_eq!(outcome.assert_proof("direct").webhooks().len(), SERVERS);
    assert_eq!(*meeting.0.lock().unwrap(), [true; SERVERS]);
}
