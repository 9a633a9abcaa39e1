//! A configuration that has only just changed is given a second, unless it is seen to be loaded.

use super::clock::{changed_after, millis};
use super::world::*;
use crate::engine::Mode;
use crate::k8s::admission::traces;

/// Each dry run adds this much to the counter of the one webhook.
fn counting(answered: u64) -> World {
    let (world, count) = (
        World::new(),
        Count {
            answered,
            failed: 0,
        },
    );
    world.state().counters = Ok([((Kind::Validating, "a.example.com".into()), count)].into());
    world
}

fn denying() -> World {
    let world = World::new();
    let denied = || ReviewResponse::Denied {
        code: 403,
        message: "no".into(),
    };
    world.replicas(move |_| answered(Ok(denied())));
    world.calls(status(
        403,
        r#"admission webhook "a.example.com" denied the request: no"#,
    ));
    world
}

/// The replicas label each object `by=a`, and the API server's replies have this label.
fn labelling(stored: &'static str) -> World {
    let labelled = |value: &str| json!({"metadata": {"labels": {"by": value}}});
    let world = World::new();
    let left = traces::of_answer(&[], &json!({}), &labelled("a"));
    world.replicas(move |_| answered(Ok(ReviewResponse::Allowed(left.clone()))));
    world.calls(admitted(labelled(stored)));
    world
}

/// How long after the configuration appears the gate opens.
fn lag(world: &World) -> u64 {
    let appears = |world: &World| _ = world.webhook(json!({}));
    lag_after(world.delete(VWC, "a"), appears)
}

fn lag_after(world: &World, change: impl FnOnce(&World)) -> u64 {
    let report = changed_after(5, world, targets("service/a"), |world| {
        change(world);
        world
    });
    assert_eq!(outcome(&report), "called");
    millis(&report) - 5000
}

#[test]
fn counters_denials_or_traces_show_that_a_new_configuration_is_loaded() {
    assert_eq!(lag(&counting(1)), 40);
    assert_eq!(lag(&labelling("a")), 20);
    assert_eq!(lag(&denying()), 20);
    let filled = |world: &World| _ = world.webhook(json!({}));
    assert_eq!(
        lag_after(counting(1).webhook(json!({"rules": []})), filled),
        40
    );
}

#[test]
fn admission_alone_shows_nothing() {
    for world in [World::new(), counting(0), labelling("b")] {
        assert!((1010..1100).contains(&lag(&world)));
    }
}

#[test]
fn nothing_is_shown_by_what_another_could_have_caused() {
    for world in [counting(1), denying()] {
        let elsewhere =
            json!({"clientConfig": {"service": {"name": "b"}}, "rules": [rule("", "pods")]});
        world.put(
            VWC,
            "namesake",
            json!({"webhooks": [entry("a", elsewhere)]}),
        );
        assert!(lag(&world) > 1000);
    }
    let changes: [fn(&World); 2] = [
        |world| _ = world.webhook(json!({"rules": [rule("", "configmaps"), rule("", "pods")]})),
        |world| _ = world.delete(VWC, "a").webhook(json!({})),
    ];
    for change in changes {
        let world = counting(1);
        let then_ready = |world: &World| {
            change(world);
            world.endpoints("a", 2);
        };
        assert!(lag_after(world.endpoints("a", 0), then_ready) > 1000);
    }
}

#[test]
fn api_servers_that_are_only_sampled_get_their_second() {
    let world = counting(1);
    world.delete(Watched::EndpointSlices, "kubernetes");
    assert!(lag(&world) > 1000);
}

#[test]
fn check_waits_for_the_call_that_would_waive_a_doubt() {
    let world = World::new();
    world.replicas(|_| Direct::Failed(Link::Refused));
    let report = paused(async {
        let engine = world.engine();
        assert!(ask(&engine, targets("service/a")).await.ready);
        world.delete(VWC, "a").webhook(json!({}));
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        let check = engine.ask(targets("service/a"), Mode::Check, None);
        check.finish().await
    });
    assert_eq!(outcome(&report), "called");
    assert!(millis(&report) >= 1000);
}

#[test]
fn a_trace_that_another_configuration_could_have_left_shows_nothing() {
    let world = labelling("a");
    world.put(VWC, "b", json!({"webhooks": [entry("b", json!({}))]}));
    assert!(lag(&world) > 1000);
}

#[test]
fn the_counters_are_read_when_a_trace_does_not_turn_up() {
    let world = labelling("b");
    world.state().counters = counting(1).state().counters.clone();
    assert_eq!(lag(&world), 50);
}
