//! Property: the webhooks that `check -f` lists are those that the API server calls for that object.

use std::collections::BTreeSet;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::lab::seeded::{generate, seed};
use crate::lab::*;

const ROUNDS: u64 = 2;
const WEBHOOKS: usize = 60;
const OBJECTS: usize = 12;
const KEYS: &[&str] = &["tier", "example.com/team"];
const VALUES: &[&str] = &["a", "b", ""];
const NAMESPACES: usize = 3;

fn labels() -> impl Strategy<Value = Value> {
    btree_map(select(KEYS), select(VALUES), 0..=2).prop_map(|labels| json!(labels))
}

fn selector() -> impl Strategy<Value = Value> {
    let operator = select(&["In", "NotIn", "Exists", "DoesNotExist"][..]);
    let expression = (select(KEYS), operator, subsequence(VALUES, 1..=2)).prop_map(|(key, operator, values)| {
        json!({"key": key, "operator": operator, "values": operator.ends_with("In").then_some(values)})
    });
    prop_oneof![
        3 => Just(json!({})),
        1 => labels().prop_map(|labels| json!({"matchLabels": labels})),
        3 => vec(expression, 1..=2).prop_map(|all| json!({"matchExpressions": all})),
    ]
}

/// The wildcard, which has to stand alone, or some of `names`.
fn some_of(names: Vec<String>) -> impl Strategy<Value = Value> {
    let most = names.len() - 1;
    prop_oneof![
        Just(json!(["*"])),
        subsequence(names, 1..=most).prop_map(|names| json!(names))
    ]
}

fn any_rule(group: &str) -> impl Strategy<Value = Value> + use<> {
    let words = |text: &str| text.split(',').map(str::to_owned).collect::<Vec<_>>();
    let resources = prop_oneof![
        3 => some_of(words("configmaps,deployments,widgets,namespaces,priorityclasses,deployments/scale")),
        1 => select(&["*/*", "*/status", "widgets/*", "configmaps/*"][..]).prop_map(|pattern| json!([pattern])),
    ];
    let groups = some_of(words(&format!(",apps,scheduling.k8s.io,{group}")));
    let scope = select(&["*", "*", "Namespaced", "Cluster"][..]);
    (
        groups,
        some_of(words("v1,v2,v1beta1")),
        resources,
        some_of(words("CREATE,UPDATE,DELETE")),
        scope,
    )
        .prop_map(|(groups, versions, resources, operations, scope)| {
            json!({"apiGroups": groups, "apiVersions": versions, "resources": resources,
                "operations": operations, "scope": scope})
        })
}

/// Other tests share the cluster, so one of its selectors also asks for the label `case`.
fn any_webhook(rig: &Rig) -> impl Strategy<Value = Value> + use<> {
    let own = json!({"matchLabels": {"case": rig.name}});
    let policy = select(&["Exact", "Equivalent"][..]);
    (vec(any_rule(&rig.group), 1..=3), selector(), selector(), policy).prop_map(
        move |(rules, namespaces, objects, policy)| {
            let (namespaces, objects) = if rules.iter().all(|rule| rule["scope"] == "Namespaced") {
                (namespaces.with(own.clone()), objects)
            } else {
                (namespaces, objects.with(own.clone()))
            };
            json!({"rules": rules, "namespaceSelector": namespaces, "objectSelector": objects, "matchPolicy": policy})
        },
    )
}

/// An object of one of six kinds, and its collection.
fn object(rig: &Rig, kind: usize, name: &str, namespace: usize, labels: Value) -> (String, Value) {
    let deployment = json!({"spec": {"replicas": 0, "paused": true, "selector": {"matchLabels": {"app": "webhook"}},
        "template": pod_template()}});
    let (version, kind, plural, namespaced, rest) = match kind % 6 {
        0 => ("v1".into(), "ConfigMap", "configmaps", true, json!({})),
        1 => (
            "apps/v1".into(),
            "Deployment",
            "deployments",
            true,
            deployment,
        ),
        2 => (
            format!("{}/v1", rig.group),
            "Widget",
            "widgets",
            true,
            json!({"spec": "text"}),
        ),
        3 => (
            format!("{}/v2", rig.group),
            "Widget",
            "widgets",
            true,
            json!({"spec": "text"}),
        ),
        4 => ("v1".into(), "Namespace", "namespaces", false, json!({})),
        _ => (
            "scheduling.k8s.io/v1".into(),
            "PriorityClass",
            "priorityclasses",
            false,
            json!({"value": 1}),
        ),
    };
    let namespace = namespaced.then(|| format!("{}-{namespace}", rig.name));
    let scope = namespace
        .as_ref()
        .map(|name| format!("/namespaces/{name}"))
        .unwrap_or_default();
    let root = if version == "v1" { "api" } else { "apis" };
    let metadata = json!({"name": name, "namespace": namespace, "labels": labels.with(json!({"case": rig.name}))});
    let object = rest.with(json!({"apiVersion": version, "kind": kind, "metadata": metadata}));
    (format!("/{root}/{version}{scope}/{plural}"), object)
}

/// The webhooks that the API server calls when the object is created and then updated.
fn called(rig: &Rig, collection: &str, object: &Value) -> BTreeSet<String> {
    let name = object["metadata"]["name"].as_str().unwrap();
    rig.api
        .create(&format!("{collection}?fieldManager=property"), object);
    let change = json!({"metadata": {"annotations": {"changed": "yes"}}});
    rig.api.patch(
        &format!("{collection}/{name}?fieldManager=property"),
        &change,
    );
    // The field manager tells these two requests from those of controllers.
    let ours =
        |review: &Value| review["name"] == name && review["options"]["fieldManager"] == "property";
    let requests = rig
        .requests()
        .into_iter()
        .filter(|request| ours(&request.review["request"]));
    requests
        .map(|request| request.path[1..].to_owned())
        .collect()
}

#[test]
fn the_gate_lists_the_webhooks_that_the_api_server_calls() {
    let mut rig = Rig::new("matching");
    rig.pod().service();
    rig.own(
        CRDS,
        &rig.crd_object(&json!({"type": "string"}), &["v1", "v2"]),
    );
    for version in ["v1", "v2"] {
        let widgets = rig.path(&format!("{}/{version}", rig.group), "widgets");
        eventually("widgets are served", || {
            rig.api.send("GET", &widgets, None).ok()
        });
    }
    for (index, labels) in generate(0, NAMESPACES, labels()).into_iter().enumerate() {
        rig.namespace(
            &format!("{}-{index}", rig.name),
            labels.with(json!({"case": rig.name})),
        );
    }
    let (mut calls, mut disagreements) = (0, Vec::new());
    for round in 0..ROUNDS {
        let entry = |(index, webhook): (usize, Value)| {
            let entry = rig
                .entry(&format!("r{round}-{index}"))
                .with(json!({"namespaceSelector": null}));
            let path = format!("/{}", entry["name"].as_str().unwrap());
            entry
                .with(webhook)
                .with(at_path(&path))
                .with(json!({"timeoutSeconds": 30}))
        };
        let mut entries: Vec<_> = generate(100 + round, WEBHOOKS, any_webhook(&rig))
            .into_iter()
            .enumerate()
            .map(entry)
            .collect();
        // This one shows when the round's configuration is in force.
        let marker = format!("/round-{round}");
        entries.push(rig.entry("marker").with(at_path(&marker)));
        rig.hooks(VALIDATING, &entries);
        eventually("the configuration is in force", || {
            rig.ask().ok() && rig.requests().iter().any(|request| request.path == marker)
        });

        for (index, (namespace, labels)) in
            generate(200 + round, OBJECTS, (0..NAMESPACES, labels()))
                .iter()
                .enumerate()
        {
            let name = format!("{}-object-{round}-{index}", rig.name);
            let (collection, object) = object(&rig, index, &name, *namespace, labels.clone());
            let finished = rig
                .gate(&["check", "-f", "-"])
                .stdin(object.to_string())
                .run();
            let listed = finished
                .webhooks()
                .iter()
                .filter(|entry| entry["kind"] == "validating");
            let listed: BTreeSet<_> = listed
                .map(|entry| entry["name"].as_str().unwrap().to_owned())
                .collect();
            assert!(!finished.report.is_null(), "{finished}");
            rig.traffic
                .lock()
                .unwrap()
                .requests
                .retain(|request| request.review["request"]["dryRun"] != true);
            let called = called(&rig, &collection, &object);
            calls += called.len();
            for name in listed.symmetric_difference(&called) {
                let entry = entries
                    .iter()
                    .find(|entry| entry["name"] == **name)
                    .cloned()
                    .unwrap_or_default();
                let what = if called.contains(name) {
                    "called but not listed"
                } else {
                    "listed but not called"
                };
                let entry = entry.with(json!({"clientConfig": null}));
                disagreements.push(format!(
                    "{what}: {entry}\n  for {} in {collection}",
                    object["metadata"]
                ));
            }
        }
    }
    let pairs = ROUNDS as usize * WEBHOOKS * OBJECTS;
    println!(
        "matching: {pairs} pairs of webhook and object, {calls} called, {} disagreements",
        disagreements.len()
    );
    disagreements.truncate(5);
    assert!(
        disagreements.is_empty(),
        "seed {}:\n{}",
        seed(),
        disagreements.join("\n")
    );
    assert!(
        (pairs / 20..pairs / 2).contains(&calls),
        "the generated cases are too one-sided to test much"
    );
}
