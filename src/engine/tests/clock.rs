//! When the gate opens, gives up and asks again.

use std::time::Duration;

use tokio::time::sleep;

use super::world::*;
use crate::readiness::evidence::Probe;
use crate::readiness::options::Policy;

pub fn millis(report: &Report) -> u64 {
    (report.elapsed_seconds * 1000.0).round() as u64
}

/// The report of a `wait` during which, after some seconds, something changes.
pub fn changed_after(
    seconds: u64,
    world: &World,
    options: Options,
    change: impl FnOnce(&World) -> &World,
) -> Report {
    paused(async {
        let asking = ask(&world.engine(), options);
        sleep(Duration::from_secs(seconds)).await;
        change(world);
        asking.await
    })
}

#[test]
fn a_healthy_webhook_takes_one_review_and_then_three_calls_side_by_side() {
    let world = World::new();
    assert_eq!(millis(&paused(world.wait(targets("vwc/a")))), 20);
    assert_eq!(world.state().probes.len(), 2 + 3);
}

#[test]
fn new_endpoints_are_given_time_to_reach_kube_proxy_unless_a_call_shows_it() {
    for (reply, proof, opens_at) in [
        (admitted(json!({})), "called", 5020),
        (forbidden(), "routed", 6510),
    ] {
        let world = World::new();
        let report = changed_after(
            5,
            world.endpoints("a", 0).calls(reply),
            requiring(Proof::Direct, targets("vwc/a")),
            |world| world.endpoints("a", 1),
        );
        assert_eq!((outcome(&report), millis(&report)), (proof, opens_at));
    }
}

#[test]
fn stable_for_starts_again_after_a_change_that_is_undone_at_once() {
    let options = || Options {
        policy: Policy {
            stable_for: Duration::from_secs(8),
            ..Policy::default()
        },
        ..targets("vwc/a")
    };
    let opens_at =
        |change: fn(&World) -> &World| millis(&changed_after(5, &World::new(), options(), change));
    assert_eq!(opens_at(|world| world), 8020);
    assert_eq!(
        opens_at(|world| world.endpoints("a", 1).endpoints("a", 2)),
        13_020
    );
    assert_eq!(
        opens_at(|world| world.webhook(json!({"rules": []})).webhook(json!({}))),
        14_010
    );
}

#[test]
fn evidence_is_shared_for_a_second_and_then_gathered_again() {
    paused(async {
        let (world, probes) = (World::new(), |world: &World| world.state().probes.len());
        let engine = world.engine();
        assert!(ask(&engine, targets("vwc/a")).await.ready);
        sleep(Duration::from_millis(900)).await;
        assert_eq!(
            (
                millis(&ask(&engine, targets("service/a")).await),
                probes(&world)
            ),
            (0, 5)
        );
        sleep(Duration::from_millis(200)).await;
        world.calls(call_failed("EOF"));
        assert_eq!(
            outcome(&ask(&engine, targets("vwc/a")).await),
            "api-server-error"
        );
    });
}

#[test]
fn a_listener_that_opens_is_noticed_within_100_ms() {
    let world = World::new();
    world
        .replicas(|_| Direct::Failed(Link::Refused))
        .calls(call_failed("connection refused"));
    let report = changed_after(5, &world, targets("vwc/a"), |world| {
        world.replicas(|_| allowed()).calls(admitted(json!({})))
    });
    assert!(
        report.ready && (5020..5100).contains(&millis(&report)),
        "{report}"
    );
}

#[test]
fn a_failure_after_a_success_takes_twelve_to_outweigh() {
    let (world, calls) = (World::new(), std::sync::atomic::AtomicUsize::new(0));
    world.state().call = Box::new(move |request, _| {
        match calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
            2 => call_failed("EOF"),
            _ => admitted(request.object()),
        }
    });
    assert!(paused(world.wait(targets("vwc/a"))).ready);
    assert_eq!(calls_at(&world).len(), 3 + 12);
}

pub fn calls_at(world: &World) -> Vec<tokio::time::Instant> {
    let probes = world.state().probes.clone().into_iter();
    probes
        .filter(|(probe, _)| matches!(probe, Probe::Call { .. }))
        .map(|(_, at)| at)
        .collect()
}

#[test]
fn retry_after_is_obeyed() {
    let world = World::new();
    world.calls(Ok(Response {
        code: 429,
        retry_after: Some(Duration::from_secs(7)),
        ..Response::default()
    }));
    assert_eq!(
        outcome(&paused(world.wait(targets("vwc/a")))),
        "cluster-unreachable"
    );
    let calls = calls_at(&world);
    assert_eq!(
        (calls.len(), (calls[3] - calls[0]).as_millis()),
        (3 + 2, 7010)
    );
}

#[test]
fn a_slow_backend_never_has_two_requests_from_the_gate_at_once() {
    let world = World::new();
    let at = |path: &str| {
        entry(
            "a",
            json!({"name": format!("{path}.example.com"), "clientConfig": {"service": {"path": path}}}),
        )
    };
    world.put(VWC, "a", json!({"webhooks": [at("x"), at("y"), at("z")]}));
    world.endpoints("a", 1).state().latency = Duration::from_millis(800);
    assert!(
        paused(world.wait(Options {
            policy: Policy {
                stable_for: Duration::from_secs(5),
                ..Policy::default()
            },
            ..targets("vwc/a")
        }))
        .ready
    );
    let starts: Vec<_> = world.state().probes.iter().map(|(_, at)| *at).collect();
    assert!(
        starts.len() > 6
            && starts
                .windows(2)
                .all(|pair| pair[1] - pair[0] >= Duration::from_millis(800))
    );
}

#[test]
fn the_last_known_cause_outlasts_a_change_at_the_deadline() {
    let world = World::new();
    world.endpoints("a", 0).state().latency = Duration::from_secs(2);
    let report = paused(async {
        let asking = ask(&world.engine(), targets("vwc/a"));
        sleep(Duration::from_millis(19_900)).await;
        world.endpoints("a", 1);
        asking.await
    });
    assert_eq!((outcome(&report), millis(&report)), ("no-pods", 20_000));
}

#[test]
fn a_failure_at_an_address_that_may_hide_api_servers_takes_forty_successes_to_outweigh() {
    let (one, two) = (["192.0.2.101"], ["192.0.2.101", "192.0.2.102"]);
    for (listed, wanted) in [(&[][..], 40), (&one[..], 3), (&two[..], 2 * 3)] {
        let world = World::new();
        world.api_servers(listed);
        world.calls(call_failed("context deadline exceeded"));
        let report = changed_after(5, &world, targets("service/a"), |world| {
            world.state().probes.clear();

            world.calls(admitted(json!({})))
        });
        assert_eq!(outcome(&report), "called");
        assert_eq!(calls_at(&world).len(), wanted, "{listed:?}");
    }
}
