//! The executor against a model of a cluster, on paused time.

mod world;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};

use self::world::World;
use super::*;
use crate::bundle::tests::*;

/// A webhook on everything that fails open, whose server may read everything, and then `more`.
fn lenient(more: &[Value]) -> World {
    let webhook = webhook("a", "*", "*", json!({"failurePolicy": "Ignore"}));
    World::new(&[may("a", "get", "*", "*"), webhook, more.to_vec()].concat())
}

fn elsewhere(object: Value) -> Value {
    with(object, json!({"metadata": {"namespace": "other"}}))
}

#[tokio::test(start_paused = true)]
async fn a_stalled_server_is_sent_the_nearest_objects_until_it_comes_up_and_never_a_workload() {
    let objects = [
        deployment("app", json!({})),
        elsewhere(core("ConfigMap", "far")),
        widget("near"),
        core("ConfigMap", "home"),
    ];
    let world = lenient(&objects).needs("Deployment a", "Widget near");
    let outcome = world.install().await;
    let [app, far, near, home] = [
        "Deployment app",
        "ConfigMap far",
        "Widget near",
        "ConfigMap home",
    ]
    .map(|name| world.id(name));
    assert!(outcome.is_complete());
    assert_eq!(
        [home, near].map(|id| world.stored_at(id).unwrap()),
        [16, 24]
    );
    assert_eq!(
        [home, near, far, app].map(|id| outcome.unseen.contains(&id)),
        [true, true, false, false]
    );
    assert!(
        [far, app]
            .iter()
            .all(|id| !world.state.borrow().seen_by[id].is_empty())
    );

    let world = lenient(&objects).needs("Deployment a", "Deployment app");
    assert!(!world.install().await.is_finished);
    assert_eq!(world.stored_at(app), None);
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_sent_early_does_not_put_off_what_can() {
    let mut world =
        lenient(&[widget("near"), core("ConfigMap", "hook")]).needs("Deployment a", "Widget near");
    let hook = world.id("ConfigMap hook");
    world.later_hook = Some(hook);
    let outcome = world.install().await;
    assert!(outcome.is_complete() && !outcome.unseen.contains(&hook));
    assert_eq!(world.stored_at(world.id("Widget near")), Some(16));
}

#[tokio::test(start_paused = true)]
async fn what_is_sent_depends_on_why_the_server_does_not_start() {
    let crashed = ServerState::Crashed {
        restarts: 0,
        why: String::new(),
    };
    for (trouble, expected) in [
        (ServerState::Other, [false, false]),
        (ServerState::Refused(String::new()), [true, false]),
        // It has not been restarted since the first was sent.
        (crashed, [true, false]),
        (ServerState::Running { is_ready: false }, [true, true]),
        (ServerState::Running { is_ready: true }, [false, false]),
    ] {
        let mut world = lenient(&[core("LimitRange", "l"), core("ConfigMap", "c")]);
        world.trouble = Some(trouble.clone());
        assert!(!world.install().await.is_complete());
        let stored =
            ["LimitRange l", "ConfigMap c"].map(|name| world.stored_at(world.id(name)).is_some());
        assert_eq!(stored, expected, "{trouble:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_denial_is_final_only_once_the_install_has_settled() {
    let world = lenient(&[widget("child"), core("ConfigMap", "parent")])
        .needs("Widget child", "ConfigMap parent");
    assert!(world.install().await.is_complete());

    let world = lenient(&[widget("w"), core("ConfigMap", "c")]).needs("Widget w", "Widget w");
    let started = Instant::now();
    let outcome = world.install().await;
    assert_eq!(
        outcome.statuses[world.id("Widget w").0],
        ApplyStatus::Refused("denied".into())
    );
    assert_eq!(
        (outcome.applied(), started.elapsed().as_secs()),
        (6, SETTLING.as_secs())
    );
}

#[tokio::test(start_paused = true)]
async fn a_guessed_policy_does_not_hold_back_what_it_is_denied_for() {
    let objects = [
        may("a", "get", "example.com", "*"),
        webhook("a", "*", "*", json!({})),
        vec![widget("w"), core("Secret", "later")],
    ];
    let world = World::new(&objects.concat()).needs("Widget w", "Secret later");
    assert!(world.install().await.is_complete());
}

#[test]
fn an_object_that_waits_only_for_its_place_is_upcoming_once() {
    let gadget = |name| object("example.com/v1", "Gadget", name, json!({}));
    let plan = try_plan(&[
        core("LimitRange", "l"),
        deployment("a", json!({})),
        crd("example.com", "Gadget"),
        gadget("after-its-crd"),
    ])
    .unwrap();
    let mut schedule = Schedule::new(&plan);
    assert_eq!(schedule.start(Instant::now()), [StepId(0), StepId(2)]);
    assert_eq!(schedule.upcoming(), [ObjectId(1)]);
    assert_eq!(schedule.upcoming(), []);
}

#[test]
fn a_workload_keeps_its_place_unless_what_is_ahead_waits() {
    let app = |name| deployment(name, json!({}));
    let plan = try_plan(&[
        core("LimitRange", "l"),
        app("a"),
        core("Secret", "s"),
        app("b"),
    ])
    .unwrap();
    let (mut schedule, now) = (Schedule::new(&plan), Instant::now());
    assert_eq!(schedule.start(now), [StepId(0), StepId(2)]);
    schedule.done(StepId(2), None);
    assert_eq!(schedule.start(now), []);
    schedule.waiting(StepId(0));
    assert_eq!(schedule.start(now), [StepId(1), StepId(3)]);
}

#[test]
fn with_nothing_pending_and_nothing_changed_a_rejection_is_final_and_takes_its_followers_with_it() {
    let plan = try_plan(&[core("Secret", "a"), server("a")]).unwrap();
    let mut schedule = Schedule::new(&plan);
    let [secret] = schedule.start(Instant::now())[..] else {
        panic!()
    };
    schedule.rejected(secret);
    assert_eq!(schedule.final_rejections(), [secret]);
    schedule.refused(secret);
    assert!(schedule.is_over());
}

fn random_world(random: &mut TestRng) -> World {
    const RULES: [(&str, &str); 4] = [
        ("*", "*"),
        ("", "pods"),
        ("", "configmaps"),
        ("example.com", "*"),
    ];
    let (mut objects, mut needs, mut plain) = (Vec::new(), Vec::new(), Vec::new());
    for name in (0..random.random_range(1..5)).map(|n| format!("o{n}")) {
        let (kind, object) = match random.random() {
            true => ("ConfigMap", core("ConfigMap", &name)),
            false => ("Widget", widget(&name)),
        };
        objects.push(if random.random() {
            elsewhere(object)
        } else {
            object
        });
        plain.push(format!("{kind} {name}"));
    }
    for name in (0..random.random_range(1..3)).map(|n| format!("s{n}")) {
        let (group, resource) = RULES[random.random_range(0..RULES.len())];
        let policy = if random.random() { "Fail" } else { "Ignore" };
        objects.extend(webhook(
            &name,
            group,
            resource,
            json!({"failurePolicy": policy}),
        ));
        if random.random_bool(0.7) {
            objects.extend(may(&name, "get", "*", "*"));
            needs.push((
                format!("Deployment {name}"),
                plain[random.random_range(0..plain.len())].clone(),
            ));
        }
    }
    // A child that no server needs looks its parent up.
    if let [parent, .., child] = &plain[..]
        && needs.iter().all(|(_, need)| need != child)
    {
        needs.push((child.clone(), parent.clone()));
    }
    for index in 0..objects.len() {
        objects.swap(index, random.random_range(0..=index));
    }
    needs
        .iter()
        .fold(World::new(&objects), |world, (object, need)| {
            world.needs(object, need)
        })
}

#[tokio::test(start_paused = true)]
async fn whenever_repeating_the_files_would_converge_so_does_an_install_and_nothing_slips_past_unnoticed()
 {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let (mut by_repeating, mut only_by_us) = (0, 0);
    for round in 0..400 {
        let world = random_world(&mut random);
        let converges = world.converges_by_repeating();
        let outcome = world.install().await;
        let plan = || world.plan.listing();
        assert!(
            outcome.is_complete() || !converges,
            "round {round}: {:?}\n{}",
            world.hidden_needs,
            plan()
        );
        by_repeating += usize::from(converges);
        only_by_us += usize::from(outcome.is_complete() && !converges);
        for (id, seen_by) in &world.state.borrow().seen_by {
            let is_seen = *seen_by == world.covering(&world.plan[*id].resource);
            assert!(
                is_seen || outcome.unseen.contains(id),
                "round {round}: {}\n{}",
                world.plan[*id],
                plan()
            );
        }
    }
    assert!(
        by_repeating > 150 && only_by_us > 30,
        "{by_repeating} {only_by_us}"
    );
}
