//! Each operation and pair of versions is tried, but for those that the objects will not meet.

use super::clock::millis;
use super::world::*;
use crate::k8s::request::Operation;
use crate::k8s::snapshot::{LabelsByName, Query};
use crate::k8s::target::Target;
use crate::readiness::resolve::Variant;

fn broken() -> Direct {
    answered(Err(BadAnswer::Malformed("no".into())))
}

fn breaking_on(operations: &'static [Operation]) -> World {
    let world = World::new();
    world.webhook(on(&["*"])).state().direct = Box::new(|review, _| match review.request() {
        Some((_, request)) if operations.contains(&request.operation) => broken(),
        _ => allowed(),
    });
    world
}

fn files(objects: &[Value]) -> Options {
    let text: String = objects.iter().map(Value::to_string).collect();
    Options {
        targets: vec![Target::Manifests],
        manifests: crate::k8s::manifest::parse("file", text.as_bytes()).unwrap(),
        ..Options::default()
    }
}

fn settings(labels: Value) -> Options {
    files(&[
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings", "labels": labels}}),
    ])
}

fn store(world: &World, labels: Value) {
    let labels = serde_json::from_value(labels).unwrap();
    world.state().stored = LabelsByName([("settings".into(), labels)].into());
}

#[test]
fn a_call_waives_only_the_failures_of_its_own_operation() {
    use Operation::{Create, Delete, Update};
    let wait = |world: &World| paused(world.wait(targets("vwc/a")));
    let report = wait(&breaking_on(&[Delete]));
    assert_eq!(outcome(&report), "bad-response");
    assert!(text(&report).contains("that is for DELETE"), "{report}");
    assert_eq!(
        outcome(&wait(&breaking_on(&[Update, Delete]))),
        "bad-response"
    );

    // The no-op patch of a stored object goes through, unless there is none.
    let world = breaking_on(&[Update]);
    assert_eq!(outcome(&wait(&world)), "called");
    world.state().call = Box::new(|request, _| match request.operation {
        Create => admitted(request.object()),
        _ => Err(ApiError::NotFound),
    });
    assert_eq!(outcome(&wait(&world)), "bad-response");

    // It fails on every made-up review and passes a real call, so those reviews show nothing.
    assert_eq!(
        outcome(&wait(&breaking_on(&[Create, Update, Delete]))),
        "called"
    );
}

#[test]
fn a_quick_webhook_is_called_while_its_other_operations_are_tried() {
    // The three reviews take 30 ms in turn, and the calls 10.
    let report = paused(breaking_on(&[]).wait(targets("vwc/a")));
    assert_eq!((outcome(&report), millis(&report)), ("called", 30));
}

#[test]
fn an_operation_that_a_condition_leaves_out_is_not_tried() {
    for expression in ["request.operation != 'DELETE'", "object != null"] {
        let world = breaking_on(&[Operation::Delete]);
        world.webhook(merged(
            on(&["*"]),
            json!({"matchConditions": [{"expression": expression}]}),
        ));
        assert!(paused(world.check(targets("vwc/a"))).ready, "{expression}");
    }
}

#[test]
fn files_and_installs_need_only_the_operations_that_they_will_meet() {
    let world = breaking_on(&[Operation::Update, Operation::Delete]);
    world.calls(forbidden());
    assert!(paused(world.check(settings(json!({})))).ready);
    store(&world, json!({}));
    let report = paused(world.check(settings(json!({}))));
    assert!(text(&report).contains("that is for UPDATE"), "{report}");

    let mut install = targets("vwc/a");
    install.policy.for_install = true;
    assert!(paused(world.wait(install)).ready);
}

#[test]
fn an_object_selector_sees_the_stored_object_too() {
    let selector = json!({"objectSelector": {"matchLabels": {"a": "1", "b": "2"}}});
    for (operations, stored, ready) in [
        (["*"], None, true),
        (["*"], Some(json!({"b": "3"})), true),
        (["*"], Some(json!({"a": "1", "b": "2"})), false),
        // The update leaves another's label in place, and adds the second.
        (["*"], Some(json!({"b": "2"})), false),
        (["CREATE"], Some(json!({"a": "1", "b": "2"})), true),
    ] {
        let world = World::new();
        world
            .endpoints("a", 0)
            .webhook(merged(on(&operations), selector.clone()));
        stored
            .iter()
            .for_each(|labels| store(&world, labels.clone()));
        let report = paused(world.check(settings(json!({"a": "1"}))));
        assert_eq!(report.ready, ready, "{operations:?} {stored:?}: {report}");
    }
    let world = World::new();
    world
        .endpoints("a", 0)
        .webhook(merged(on(&["*"]), selector));
    world.state().read_error = Box::new(|query| {
        matches!(query, Query::Labels(_)).then(|| ApiError::Forbidden("gate".into()))
    });
    assert!(!paused(world.check(settings(json!({})))).ready);
}

/// Served in three versions. Storage has moved from v1 to v2.
fn crd(kind: &str, conversion: Value) -> Value {
    let version = |name| json!({"name": name, "served": true, "storage": name == "v2", "schema": {"openAPIV3Schema": {"type": "object"}}});
    let names = json!({"kind": kind, "plural": format!("{}s", kind.to_lowercase())});
    json!({"spec": {"group": "example.com", "names": names, "versions": (["v1", "v2", "v3"].map(version)), "conversion": conversion},
        "status": {"storedVersions": ["v1", "v2"], "conditions": [{"type": "Established", "status": "True"}]}})
}

/// The CRD's own manifest says what the kind is.
fn with_its_crd(kind: &str, version: &str) -> [Value; 2] {
    let head = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "a"}});
    let object = json!({"apiVersion": format!("example.com/{version}"), "kind": kind, "metadata": {"name": "a"}});
    [merged(crd(kind, json!({})), head), object]
}

#[test]
fn every_stored_version_must_convert_to_every_served_one() {
    let world = World::new();
    let webhook = json!({"clientConfig": entry("a", json!({}))["clientConfig"], "conversionReviewVersions": ["v1"]});
    world.put(
        CRD,
        "widgets.example.com",
        crd("Widget", json!({"webhook": webhook})),
    );
    let all = || targets("crd/widgets.example.com");
    assert_eq!(outcome(&paused(world.wait(all()))), "called");

    world.state().direct = Box::new(|review, _| match &review.variant {
        Some(Variant::Conversion { from, to }) if from == "v1" && to == "v3" => broken(),
        _ => allowed(),
    });
    let report = paused(world.wait(all()));
    assert!(
        !report.ready && text(&report).contains("from v1 to v3"),
        "{report}"
    );
    for (version, ready) in [("v1", true), ("v2", true), ("v3", false)] {
        let report = paused(world.wait(files(&with_its_crd("Widget", version))));
        assert_eq!(report.ready, ready, "{version}: {report}");
    }
}

#[test]
fn many_custom_kinds_share_one_watch() {
    let (world, kinds) = (World::new(), (0..100).map(|n| format!("Kind{n}")));
    for kind in kinds.clone() {
        world.put(
            CRD,
            &format!("{}s.example.com", kind.to_lowercase()),
            crd(&kind, json!({})),
        );
    }
    let feeds = || std::sync::Arc::strong_count(&world.state().feeds);
    paused(async {
        let (engine, objects) = (
            world.engine(),
            kinds.clone().flat_map(|kind| with_its_crd(&kind, "v2")),
        );
        assert!(
            ask(&engine, files(&objects.collect::<Vec<_>>()))
                .await
                .ready
        );
        assert!(feeds() < 12, "{}", feeds());
    });
    // An install asks about each in turn.
    paused(async {
        let engine = world.engine();
        for kind in kinds {
            assert!(ask(&engine, files(&with_its_crd(&kind, "v2"))).await.ready);
        }
        assert!(feeds() < 12, "{}", feeds());
    });
}
