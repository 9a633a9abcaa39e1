//! With no `--require`, a missing permission does not lower the proof, but for `check` and installs.

use super::clock::{changed_after, millis};
use super::questions::config_map;
use super::world::*;
use crate::k8s::snapshot::Query;
use crate::readiness::report::Outcome;

fn for_install(mut options: Options) -> Options {
    options.policy.for_install = true;
    options
}

#[test]
fn wait_gives_up_on_a_missing_permission_and_names_the_rule_and_the_flag() {
    let fail_open = json!({"failurePolicy": "Ignore"});
    for (changes, reply, rule) in [
        (json!({}), forbidden(), "configmaps"),
        (fail_open, admitted(json!({})), "/metrics"),
    ] {
        let world = World::new();
        let report = paused(world.webhook(changes).calls(reply).wait(targets("vwc/a")));
        assert_eq!(report.outcome(), Outcome::Unknown, "{report}");
        assert!((5000..5200).contains(&millis(&report)), "{report}");
        let fix = report.webhooks[0].fix.as_ref().unwrap();
        assert!(
            fix.contains(rule) && fix.contains("--require routed"),
            "{fix}"
        );

        assert_eq!(outcome(&paused(world.check(targets("vwc/a")))), "routed");
        let accepting = requiring(Proof::Routed, targets("vwc/a"));
        assert_eq!(outcome(&paused(world.wait(accepting))), "routed");
    }
}

#[test]
fn a_permission_that_arrives_late_opens_the_gate() {
    let world = World::new();
    let report = changed_after(3, world.calls(forbidden()), targets("vwc/a"), |world| {
        world.calls(admitted(json!({})))
    });
    assert_eq!(outcome(&report), "called");
}

#[test]
fn a_fault_beside_a_missing_permission_is_waited_out() {
    let world = World::new();
    world
        .calls(forbidden())
        .put(VWC, "b", json!({"webhooks": [entry("b", json!({}))]}));
    let report = paused(world.wait(targets("vwc/a vwc/b")));
    assert_eq!(
        (report.outcome(), millis(&report)),
        (Outcome::NotReady, 20_000)
    );
}

#[test]
fn what_no_permission_would_prove_opens_on_the_best_proof_left() {
    let world = World::new();
    world.calls(forbidden()).webhook(on(&["DELETE"]));
    assert_eq!(outcome(&paused(world.wait(targets("vwc/a")))), "routed");

    // The object is invalid where it may be created, and would be so in the other namespace.
    world
        .webhook(json!({}))
        .put(Watched::Namespaces, "other", json!({}));
    world.state().call = Box::new(|request, _| match request.namespace.as_deref() {
        Some("ns") => status(422, "spec is required"),
        _ => forbidden(),
    });
    assert_eq!(outcome(&paused(world.wait(targets("vwc/a")))), "routed");
}

#[test]
fn the_permission_to_list_all_webhooks_is_asked_for_where_the_proof_needs_it() {
    let world = World::new();
    world.state().read_error = Box::new(|query| {
        matches!(query, Query::Watch { what: MWC, .. }).then(|| ApiError::Forbidden("gate".into()))
    });
    assert_eq!(outcome(&paused(world.wait(targets("vwc/a")))), "called");
    let report = paused(
        world
            .webhook(json!({"failurePolicy": "Ignore"}))
            .wait(targets("vwc/a")),
    );
    assert_eq!(report.outcome(), Outcome::Unknown);
    assert!(
        text(&report).contains("mutatingwebhookconfigurations"),
        "{report}"
    );
}

#[test]
fn an_install_is_never_held_for_want_of_a_permission() {
    let hindrances: [fn(&World); 4] = [
        |_| {},
        |world| _ = world.replicas(|_| Direct::Skipped(Skip::PortForwardForbidden)),
        |world| _ = world.replicas(|_| Direct::Failed(Link::Unreachable("it times out".into()))),
        |world| world.state().read_error = Box::new(|_| Some(ApiError::Forbidden("gate".into()))),
    ];
    for hinder in hindrances {
        for options in [config_map("x"), for_install(targets("vwc/a"))] {
            let world = World::new();
            hinder(world.calls(forbidden()).proxy(forbidden()));
            let report = paused(world.wait(options));
            let webhook = &report.webhooks[0];
            assert!(report.ready, "{report}");
            assert_eq!(webhook.proof == Proof::None, webhook.unchecked.is_some());
        }
    }
    let world = World::new();
    world
        .calls(forbidden())
        .replicas(|_| Direct::Failed(Link::Refused));
    assert!(!paused(world.wait(for_install(targets("vwc/a")))).ready);
}
