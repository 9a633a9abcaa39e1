//! Several questions to one engine, and questions about writes.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::world::*;
use crate::k8s::request::{Operation, Origin, Resource};
use crate::k8s::target::Target;
use crate::k8s::write::{Write, Written};

pub fn writing(object: Value) -> Options {
    let manifest = crate::k8s::manifest::parse("file", object.to_string().as_bytes())
        .unwrap()
        .remove(0);
    Options::default().about(Write::Object(manifest))
}

pub fn config_map(name: &str) -> Options {
    writing(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}))
}

pub fn configuration_written(name: &str, version: u64) -> Written {
    Written {
        group: "admissionregistration.k8s.io".into(),
        plural: "validatingwebhookconfigurations".into(),
        namespace: String::new(),
        name: name.into(),
        resource_version: version.to_string(),
    }
}

#[test]
fn a_write_waits_only_for_the_webhooks_that_could_stop_it() {
    let world = World::new();
    world.endpoints("a", 0);
    let deployment = || {
        writing(
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "app"},
        "spec": {"template": {"metadata": {"labels": {"inject": "yes"}}}}}),
        )
    };
    let injector = |value| json!({"rules": [rule("", "pods")], "objectSelector": {"matchLabels": {"inject": value}}});
    let patch = || {
        let resource = Resource::new("", "v1", "pods", "", true);
        Options::default().about(Write::Request {
            resource,
            operation: Operation::Create,
            namespace: Some("ns".into()),
            name: "a".into(),
        })
    };
    for (changes, options, ready) in [
        (json!({}), config_map("x"), false),
        (json!({}), deployment(), true),
        (json!({"failurePolicy": "Ignore"}), config_map("x"), true),
        (
            json!({"matchConditions": [{"expression": "object.metadata.name == 'y'"}]}),
            config_map("x"),
            true,
        ),
        (
            json!({"matchConditions": [{"expression": "!request.dryRun"}]}),
            config_map("x"),
            false,
        ),
        (injector("yes"), deployment(), false),
        (injector("no"), deployment(), true),
        (injector("no"), patch(), false),
    ] {
        assert_eq!(
            paused(world.webhook(changes.clone()).wait(options)).ready,
            ready,
            "{changes}"
        );
    }
}

#[test]
fn many_writes_share_one_set_of_probes() {
    let world = World::new();
    paused(async {
        let engine = world.engine();
        let reports =
            futures::future::join_all((0..50).map(|n| ask(&engine, config_map(&format!("x{n}")))))
                .await;
        assert!(reports.iter().all(|report| outcome(report) == "called"));
    });
    assert_eq!(world.state().probes.len(), 5);
}

#[test]
fn a_write_is_its_own_probe_where_a_made_up_object_fails() {
    let world = World::new();
    world.calls(forbidden()).state().direct = Box::new(|review, _| match review.request() {
        Some((_, request)) if request.origin == Origin::Manifest => allowed(),
        _ => answered(Err(BadAnswer::Status(500, String::new()))),
    });
    assert_eq!(outcome(&paused(world.wait(config_map("x")))), "routed");
}

#[test]
fn watches_end_ten_seconds_after_their_last_question_and_at_once_with_the_engine() {
    let world = World::new();
    let feeds = || Arc::strong_count(&world.state().feeds) - 1;
    paused(async {
        let engine = world.engine();
        for n in 0..30 {
            world.put(
                VWC,
                &format!("c{n}"),
                json!({"webhooks": [entry("a", json!({}))]}),
            );
            assert!(ask(&engine, targets(&format!("vwc/c{n}"))).await.ready);
            world.delete(VWC, &format!("c{n}"));
            sleep(Duration::from_secs(1)).await;
        }
        assert!((1..25).contains(&feeds()), "{}", feeds());
        sleep(Duration::from_millis(10_100)).await;
        assert_eq!(feeds(), 0);
        assert!(ask(&engine, targets("vwc/a")).await.ready);
        drop(engine);
        sleep(LATENCY).await;
        assert_eq!(feeds(), 0);
    });
}

#[test]
fn many_services_share_their_watches() {
    let world = World::new();
    for name in (0..30).map(|n| format!("s{n}")) {
        world
            .backend(&name)
            .put(VWC, &name, json!({"webhooks": [entry(&name, json!({}))]}));
    }
    paused(async {
        let engine = world.engine();
        assert!(
            ask(
                &engine,
                Options {
                    targets: vec![Target::All],
                    ..Options::default()
                }
            )
            .await
            .ready
        );
        assert!(Arc::strong_count(&world.state().feeds) < 12);
    });
}

#[test]
fn what_is_left_out_is_listed_and_holds_nothing() {
    let world = World::new();
    world.put(
        VWC,
        "b",
        json!({"webhooks": [entry("b", json!({"failurePolicy": "Ignore"}))]}),
    );
    let all = || Options {
        targets: vec![Target::All],
        ..Options::default()
    };
    assert!(!paused(world.check(all())).ready);
    let by_target = ["vwc/b", "b.example.com", "service/b"].map(|word| Options {
        excluded: targets(word).targets,
        ..all()
    });
    for options in by_target.into_iter().chain([Options {
        skip_fail_open: true,
        ..all()
    }]) {
        let report = paused(world.check(options));
        assert_eq!(
            (report.ready, text(&report).as_str()),
            (true, "left out: b.example.com")
        );
    }
}

#[test]
fn a_slip_in_a_target_gets_the_name_that_was_meant() {
    let world = World::new();
    world.put(
        VWC,
        "policy-engine",
        json!({"webhooks": [entry("policy", json!({}))]}),
    );
    for (typed, meant) in [
        ("vwc/policy-engnie", "vwc/policy-engine"),
        ("mwc/policy-engine", "vwc/policy-engine"),
        ("service/other/policy", "service/ns/policy"),
        ("service/polcy", "service/ns/policy"),
        ("policy.exmaple.com", "policy.example.com"),
    ] {
        let report = paused(world.check(targets(typed)));
        assert!(
            text(&report).contains(&format!("did you mean {meant}?")),
            "{report}"
        );
    }
    assert!(!text(&paused(world.check(targets("vwc/unlike-any")))).contains("did you mean"));
}
