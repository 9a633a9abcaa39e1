//! How many calls make a proof, and how many of them go side by side.

use std::sync::Mutex;
use std::time::Duration;

use super::clock::{calls_at, millis};
use super::world::*;
use crate::k8s::snapshot::Query;
use crate::readiness::evidence::Probe;

/// One address is listed, and three API servers hold a lease.
fn behind_a_balancer() -> World {
    let world = World::new();
    world.state().leases = 3;
    world
}

#[test]
fn only_a_cluster_that_is_known_to_have_one_api_server_is_not_sampled() {
    let calls = |world: World| {
        let report = paused(world.wait(targets("vwc/a")));
        (outcome(&report), calls_at(&world).len(), millis(&report))
    };
    assert_eq!(calls(World::new()), ("called", 3, 20));
    assert_eq!(calls(behind_a_balancer()), ("called", 24, 50));
    let world = World::new();
    world.state().read_error = Box::new(|query| {
        matches!(query, Query::Labels(_)).then(|| ApiError::Forbidden("gate".into()))
    });
    assert_eq!(calls(world), ("called", 24, 50));
}

#[test]
fn one_blind_api_server_among_three_keeps_the_gate_shut() {
    for (seed, is_by_proxy) in (1..=20_u64).zip([false, true].into_iter().cycle()) {
        let state = Mutex::new(seed);
        let is_blind = move || {
            let mut state = state.lock().unwrap();
            *state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            (*state >> 33) % 3 == 0
        };
        let (world, error) = (behind_a_balancer(), "connect: no route to host");
        if is_by_proxy {
            world.calls(forbidden()).state().get = Box::new(move |_, _| match is_blind() {
                true => proxy_failed(error),
                false => Ok(Response::default()),
            });
        } else {
            world.state().call = Box::new(move |request, _| match is_blind() {
                true => call_failed(error),
                false => admitted(request.object()),
            });
        }
        let report = paused(world.wait(requiring(Proof::Routed, targets("vwc/a"))));
        assert_eq!(outcome(&report), "api-server-blocked", "seed {seed}");
        assert!(
            calls_at(&world).len() < 200,
            "it must pause after a failure"
        );
    }
}

#[test]
fn a_slow_webhook_opens_within_three_of_its_answers() {
    let counted = [(
        (Kind::Validating, "a.example.com".into()),
        Count {
            answered: 1,
            failed: 0,
        },
    )];
    for (changes, answers) in [
        (json!({}), 2),
        (on(&["CREATE", "UPDATE", "DELETE"]), 3),
        (json!({"failurePolicy": "Ignore"}), 3),
    ] {
        let world = World::new();
        world.state().counters = Ok(counted.clone().into());
        world.webhook(changes).state().latency = Duration::from_millis(2500);
        let report = paused(world.wait(targets("vwc/a")));
        assert_eq!(
            (outcome(&report), millis(&report)),
            ("called", answers * 2500)
        );
    }
}

#[test]
fn the_counters_are_read_for_each_sample_where_api_servers_may_share_an_address() {
    let (one, undialled) = (&["192.0.2.101"][..], &["127.0.0.1", "127.0.0.2"][..]);
    for (listed, leases, may_list, expected) in [
        (one, 0, true, 24),
        (one, 3, true, 24),
        (one, 1, false, 24),
        (&[], 1, true, 3),
        (undialled, 2, false, 3),
    ] {
        let (world, count) = (
            World::new(),
            Count {
                answered: 1,
                failed: 0,
            },
        );
        world
            .api_servers(listed)
            .webhook(json!({"failurePolicy": "Ignore"}))
            .state()
            .leases = leases;
        world.state().read_error = Box::new(move |query| {
            let is_refused = !may_list && matches!(query, Query::Labels(_));
            is_refused.then(|| ApiError::Forbidden("gate".into()))
        });
        world.state().counters = Ok([((Kind::Validating, "a.example.com".into()), count)].into());
        assert_eq!(outcome(&paused(world.wait(targets("vwc/a")))), "called");
        let scrapes = |(probe, _): &&(Probe, _)| matches!(probe, Probe::Call { counted: true, proved, .. } if proved.is_empty());
        assert_eq!(
            world.state().probes.iter().filter(scrapes).count(),
            expected
        );
        assert_eq!(calls_at(&world).len(), 1 + 24);
    }
}

#[test]
fn a_slow_webhook_is_sampled_ever_more_widely() {
    let world = behind_a_balancer();
    world.state().latency = Duration::from_millis(500);
    assert!(paused(world.wait(targets("vwc/a"))).ready);
    let calls = calls_at(&world);
    let widths: Vec<usize> = calls.chunk_by(|a, b| a == b).map(<[_]>::len).collect();
    assert_eq!(widths, [1, 2, 6, 8, 7]);
}

#[test]
fn a_webhook_that_turns_away_a_second_caller_is_then_called_in_turn() {
    let (world, busy_at) = (behind_a_balancer(), Mutex::new(None));
    world.state().call = Box::new(move |request, _| {
        let now = Some(tokio::time::Instant::now());
        match std::mem::replace(&mut *busy_at.lock().unwrap(), now) == now {
            true => call_failed("EOF"),
            false => admitted(request.object()),
        }
    });
    assert_eq!(outcome(&paused(world.wait(targets("vwc/a")))), "called");
}
