//! A question that never ends: what it costs while nothing changes, and how soon it sees a change.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::world::*;
use crate::engine::{Answer, Ask, Mode};
use crate::readiness::evidence::Probe;

const INTERVAL: Duration = Duration::from_secs(30);

fn watch(world: &World) -> Ask {
    world
        .engine()
        .ask(targets("vwc/a"), Mode::Watch(INTERVAL), None)
}

/// Each outcome in so many seconds, with the millisecond at which it began.
async fn outcomes(ask: &mut Ask, seconds: u64) -> Vec<(&'static str, u128)> {
    let (started, mut seen) = (Instant::now(), Vec::new());
    while let Ok(answer) = timeout_at(started + Duration::from_secs(seconds), ask.next()).await {
        let Answer::Interim(report) = answer else {
            panic!("it ended");
        };
        seen.push((outcome(&report), started.elapsed().as_millis()));
    }
    seen.dedup_by_key(|(outcome, _)| *outcome);
    seen
}

/// The requests through the API server since this was last asked.
fn requests(world: &World) -> usize {
    let probes = std::mem::take(&mut world.state().probes).into_iter();
    probes
        .filter(|(probe, _)| !matches!(probe, Probe::Direct { .. }))
        .count()
}

#[test]
fn a_working_webhook_costs_one_dry_run_in_each_interval_and_stays_ready() {
    let world = World::new();
    paused(async {
        let mut ask = watch(&world);
        outcomes(&mut ask, 5).await;
        requests(&world);
        let seen = outcomes(&mut ask, 3000).await;
        assert!(matches!(seen[..], [("called", _)]), "{seen:?}");
        assert_eq!(requests(&world), 100);
    });
}

#[test]
fn what_comes_to_nothing_slows_down_to_the_interval() {
    let world = World::new();
    world.calls(forbidden());
    paused(async {
        let mut ask = watch(&world);
        outcomes(&mut ask, 125).await;
        requests(&world);
        let seen = outcomes(&mut ask, 300).await;
        assert!(matches!(seen[..], [("routed", _)]), "{seen:?}");
        assert_eq!(requests(&world), 2 * 10);
    });
}

#[test]
fn a_change_is_seen_at_once_if_a_watch_shows_it_and_else_within_the_interval() {
    let world = World::new();
    paused(async {
        let mut ask = watch(&world);
        outcomes(&mut ask, 5).await;
        world.endpoints("a", 0);
        let seen = outcomes(&mut ask, 5).await;
        assert!(matches!(seen.last(), Some(("no-pods", ..500))), "{seen:?}");
        world.endpoints("a", 1);
        let seen = outcomes(&mut ask, 5).await;
        assert!(matches!(seen.last(), Some(("called", ..1000))), "{seen:?}");
        world.replicas(|_| Direct::Failed(Link::NotTls("HTTP".into())));
        let seen = outcomes(&mut ask, 60).await;
        assert!(
            matches!(seen.last(), Some(("not-tls", ..30_000))),
            "{seen:?}"
        );
    });
}

#[test]
fn a_verdict_does_not_outlive_its_evidence() {
    let world = World::new();
    paused(async {
        let mut ask = watch(&world);
        outcomes(&mut ask, 5).await;
        world.state().latency = Duration::from_secs(600);
        let seen = outcomes(&mut ask, 60).await;
        assert!(
            matches!(seen.last(), Some((outcome, ..42_000)) if *outcome != "called"),
            "{seen:?}"
        );
    });
}
