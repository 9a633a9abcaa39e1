//! Seeded histories, in which the cluster changes while questions are open.

use std::time::Duration;

use proptest::prelude::*;
use tokio::time::sleep;

use super::questions::{config_map, configuration_written};
use super::world::*;
use crate::fuzzing::tests::seeded;

/// A change to the webhook behind one Service, and the milliseconds before it.
#[derive(Clone, Copy, Debug)]
enum Change {
    Endpoints(usize),
    Path(bool),
    Bundle(bool),
    Service(bool),
}

fn history() -> impl Strategy<Value = Vec<(u64, Change)>> {
    let change = prop_oneof![
        (0..3_usize).prop_map(Change::Endpoints),
        any::<bool>().prop_map(Change::Path),
        any::<bool>().prop_map(Change::Bundle),
        any::<bool>().prop_map(Change::Service),
    ];
    prop::collection::vec((prop_oneof![0..30_u64, 0..1500_u64], change), 0..6)
}

async fn play(world: World, name: &'static str, history: Vec<(u64, Change)>) {
    let register = |changes| {
        let resource = if name == "a" { "configmaps" } else { "pods" };
        let entry = merged(entry(name, json!({"rules": [rule("", resource)]})), changes);
        world.put(VWC, name, json!({"webhooks": [entry]}));
    };
    for (millis, change) in history {
        sleep(Duration::from_millis(millis)).await;
        match change {
            Change::Endpoints(ready) => _ = world.endpoints(name, ready),
            Change::Path(other) => {
                register(json!({"clientConfig": {"service": {"path": format!("/{other}")}}}))
            }
            Change::Bundle(good) => {
                register(json!({"clientConfig": {"caBundle": if good { &BUNDLE } else { "Cg==" }}}))
            }
            Change::Service(good) => {
                _ = world.put(
                    Watched::Services,
                    name,
                    json!({"spec": {"ports": [{"port": if good { 443 } else { 80 }}]}}),
                )
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    /// Not even by a millisecond, however B's webhook changes and whenever B is asked about.
    #[test]
    fn a_question_about_b_never_changes_the_answer_about_a(of_a in history(), of_b in history(), delay in 0..2000_u64, is_write: bool) {
        let answer = |with_b: bool| paused(async {
            let world = World::new();
            world.endpoints("a", 0).backend("b");
            let engine = world.engine();
            let asking = ask(&engine, if is_write { config_map("x") } else { targets("vwc/a") });
            tokio::spawn(play(world.clone(), "a", of_a.clone()));
            if with_b {
                tokio::spawn(play(world.clone(), "b", of_b.clone()));
                tokio::spawn(async move {
                    sleep(Duration::from_millis(delay)).await;
                    ask(&engine, targets("vwc/b")).await
                });
            }
            asking.await
        });
        prop_assert_eq!(answer(true), answer(false));
    }

    /// The write registers a webhook that is down, and the watch is late in telling of it.
    #[test]
    fn no_question_after_a_write_opens_on_the_snapshot_from_before_it(before in 0..12_000_u64, after in 0..50_u64, lag in 0..3000_u64, has_version: bool) {
        paused(async {
            let world = World::new();
            let engine = world.engine();
            assert!(ask(&engine, config_map("x")).await.ready);
            sleep(Duration::from_millis(before)).await;
            world.hold_back_events();
            let mut written = configuration_written("b", world.put(VWC, "b", json!({"webhooks": [entry("b", json!({}))]})));
            if !has_version {
                written.resource_version.clear();
            }
            engine.wrote(written);
            sleep(Duration::from_millis(after)).await;
            let asking = ask(&engine, config_map("x"));
            sleep(Duration::from_millis(lag)).await;
            world.release_events();
            assert_eq!(outcome(&asking.await), "service-missing");
        });
    }

    /// The gate opens in the end, on three calls and a review of each replica since the last change.
    #[test]
    fn no_history_opens_the_gate_on_stale_evidence(history in history()) {
        paused(async {
            let world = World::new();
            world.calls(call_failed("EOF"));
            let asking = ask(&world.engine(), targets("vwc/a"));
            play(world.clone(), "a", history).await;
            world.endpoints("a", 0).backend("a").webhook(json!({})).calls(admitted(json!({}))).state().probes.clear();
            assert!(asking.await.ready);
            let probes = world.state().probes.clone();
            let reviews = probes.iter().filter(|(probe, _)| matches!(probe, crate::readiness::evidence::Probe::Direct { .. })).count();
            assert!(reviews >= 2 && probes.len() - reviews >= 3);
        });
    }
}
