//! The objects that the gate sends: its own for any rule, or the user's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::lab::*;

/// The apiVersion and plural of each template, read from the source so that a new one is tested too.
fn built_in_kinds() -> Vec<(&'static str, &'static str)> {
    let pieces: Vec<_> = include_str!("../../../src/k8s/sample/builtin.rs")
        .split('"')
        .collect();
    let is_version = |text: &str| {
        text.rsplit('/')
            .next()
            .unwrap()
            .trim_end_matches(char::is_numeric)
            == "v"
    };
    let rows = pieces.windows(4).filter(|row| {
        row[0].trim_end().ends_with('(') && is_version(row[1]) && row[2].trim() == ","
    });
    rows.map(|row| (row[1], row[3])).collect()
}

/// The requests that the API server made on behalf of a gate.
fn gate_calls(rig: &Rig) -> Vec<Value> {
    let calls = rig
        .requests()
        .into_iter()
        .filter(Request::is_from_api_server)
        .map(|call| call.review["request"].clone());
    calls
        .filter(|call| call["userInfo"]["username"] != "admin")
        .collect()
}

fn on(operations: &[&str], resource: &str) -> Value {
    json!({"rules": [rule("", resource).with(json!({"operations": operations}))]})
}

#[test]
fn every_built_in_kind_reaches_a_validating_webhook() {
    let kinds = built_in_kinds();
    assert!(
        kinds.len() >= 31,
        "the table has moved or changed its shape: {kinds:?}"
    );
    let failures = in_parallel(6, &kinds, |&(api_version, plural)| {
        let mut rig = Rig::new("kind");
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let rule = rule(group, plural).with(json!({"apiVersions": [version], "scope": "*"}));
        rig.pod().service();
        let restricted =
            json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
        rig.api
            .patch(&format!("/api/v1/namespaces/{}", rig.name), &restricted);
        // The label keeps other tests' cluster-wide objects out.
        let selector = json!({"matchLabels": {"probe": rig.name}});
        let mut changes =
            json!({"rules": [rule], "matchPolicy": "Exact", "objectSelector": selector});
        if plural == "namespaces" {
            changes["namespaceSelector"] = Value::Null;
        }
        let gate = rig.hook(changes).wait().run();
        let arrived = gate_calls(&rig)
            .iter()
            .any(|call| call["resource"]["resource"] == plural);
        (gate.code != Some(0) || gate.each("proof") != ["called"] || !arrived)
            .then(|| format!("{plural}: {gate}"))
    });
    let failures: Vec<_> = failures.into_iter().flatten().collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn a_custom_resource_is_built_from_its_schema() {
    let mut rig = Rig::new("schema");
    let schema = json!({"type": "object", "required": ["size", "mode", "peers", "id"], "properties": {
        "size": {"type": "integer", "minimum": 3}, "mode": {"type": "string", "enum": ["fast", "safe"]},
        "id": {"type": "string", "pattern": "^w-[0-9]{3}$"},
        "peers": {"type": "array", "minItems": 1, "items": {"type": "string", "minLength": 2}}}});
    let rules = json!({"rules": [rule(&rig.group, "widgets")]});
    rig.pod()
        .service()
        .crd(
            &schema,
            &json!({"size": 3, "mode": "fast", "peers": ["aa"], "id": "w-001"}),
        )
        .hook(rules);
    rig.wait().run().assert_proof("called");
    assert!(
        gate_calls(&rig)
            .iter()
            .any(|call| call["kind"]["kind"] == "Widget")
    );
}

#[test]
fn the_probe_fits_the_selectors() {
    let mut rig = Rig::new("selectors");
    let elsewhere = format!("{}-tenant", rig.name);
    rig.namespace(&elsewhere, json!({"tier": "gold"}));
    let selectors = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": null, "rig": rig.name, "tier": "gold"}},
        "objectSelector": {"matchLabels": {"a": "b"}, "matchExpressions": [
            {"key": "c", "operator": "In", "values": ["d"]}, {"key": "e", "operator": "Exists"},
            {"key": "app.kubernetes.io/name", "operator": "DoesNotExist"}]}});
    rig.pod()
        .service()
        .hook(selectors)
        .wait()
        .run()
        .assert_proof("called");
    let calls = gate_calls(&rig);
    assert!(
        !calls.is_empty() && calls.iter().all(|call| call["namespace"] == elsewhere),
        "{calls:?}"
    );
}

#[test]
fn probe_resource_and_probe_namespace_choose_the_dry_run() {
    let mut rig = Rig::new("chosen");
    let elsewhere = format!("{}-tenant", rig.name);
    rig.namespace(&elsewhere, json!({}));
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": null, "rig": rig.name}});
    rig.pod()
        .service()
        .hook(json!({"rules": [rule("", "configmaps"), rule("batch", "jobs")], "namespaceSelector": selector}));
    rig.wait()
        .args(&[
            "--probe-resource",
            "jobs.batch",
            "--probe-namespace",
            &elsewhere,
        ])
        .run()
        .assert_proof("called");
    let calls = gate_calls(&rig);
    assert!(
        !calls.is_empty()
            && calls
                .iter()
                .all(|c| c["namespace"] == elsewhere && c["kind"]["kind"] == "Job"),
        "{calls:?}"
    );
}

#[test]
fn an_update_only_webhook_is_called_by_a_no_op_patch() {
    let mut rig = Rig::new("update");
    rig.pod().service().hook(on(&["UPDATE"], "configmaps"));
    rig.wait().run().assert_proof("routed");
    let before = rig.api.create(
        &rig.core("configmaps"),
        &json!({"metadata": {"name": "existing"}}),
    );
    rig.wait().run().assert_proof("called");
    assert_eq!(rig.api.get(&rig.core("configmaps/existing")), before);
    for request in rig
        .requests()
        .iter()
        .filter(|request| request.method == "POST")
    {
        let review = &request.review["request"];
        assert!(
            review["operation"] == "UPDATE"
                && review["object"].is_object()
                && review["oldObject"].is_object(),
            "{review}"
        );
    }
}

#[test]
fn a_delete_only_webhook_is_reviewed_directly_and_nothing_is_deleted() {
    let mut rig = Rig::new("delete");
    rig.api.create(
        &rig.core("configmaps"),
        &json!({"metadata": {"name": "existing"}}),
    );
    rig.pod().service().hook(on(&["DELETE"], "configmaps"));
    rig.wait().run().assert_proof("routed");
    rig.api.get(&rig.core("configmaps/existing"));
    let reviews: Vec<_> = rig
        .requests()
        .into_iter()
        .filter(|request| request.method == "POST")
        .collect();
    assert!(!reviews.is_empty());
    for review in reviews.iter().map(|request| &request.review["request"]) {
        assert!(
            review["operation"] == "DELETE"
                && review["object"].is_null()
                && review["oldObject"].is_object(),
            "{review}"
        );
    }
}

#[test]
fn secrets_and_rbac_objects_are_never_sent_to_the_api_server() {
    let mut rig = Rig::new("secrets");
    rig.api.create(
        &rig.core("secrets"),
        &json!({"metadata": {"name": "existing"}}),
    );
    let rules = [
        rule("", "secrets"),
        rule("", "serviceaccounts/token"),
        rule("rbac.authorization.k8s.io", "*"),
    ];
    rig.pod()
        .service()
        .hook(json!({"rules": rules}))
        .wait()
        .run()
        .assert_proof("routed");
    let sent = rig.admin().requests();
    assert!(
        !sent.is_empty() && !sent.iter().any(AuditEvent::is_dry_run),
        "{sent:#?}"
    );
}

#[test]
fn no_review_goes_to_a_server_whose_certificate_does_not_verify() {
    let mut rig = Rig::new("untrusted");
    rig.pod()
        .service()
        .hook(bundle(Cert::ca("other").pem))
        .check()
        .run()
        .assert_cause("ca-mismatch");
    assert!(rig.traffic.lock().unwrap().connections > 0);
    assert!(
        rig.requests()
            .iter()
            .all(|request| request.review.is_null())
    );
}

fn manifest(rig: &Rig, name: &str) -> String {
    rig.file(
        &format!("{name}.yaml"),
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n"),
    )
}

#[test]
fn expect_deny_waits_until_the_policy_is_loaded_on_every_replica() {
    let mut rig = Rig::new("policy");
    let loaded = Arc::new(AtomicBool::new(false));
    let policy = |loaded: Arc<AtomicBool>| {
        serve().answer(move |request| {
            match request.object()["metadata"]["name"] == "bad" && loaded.load(Ordering::SeqCst) {
                true => request.deny("bad name"),
                false => request.allow(),
            }
        })
    };
    rig.pod_with(policy(Arc::new(true.into())))
        .pod_with(policy(loaded.clone()))
        .service()
        .hook(json!({}))
        .until_called();
    let mut gate = rig
        .wait()
        .args(&["--probe", &manifest(&rig, "bad"), "--expect", "deny"])
        .spawn();
    gate.shut_on("unexpected-answer");
    loaded.store(true, Ordering::SeqCst);
    gate.finish().assert_proof("called");

    let check = |name, expect| {
        rig.check()
            .args(&["--probe", &manifest(&rig, name), "--expect", expect])
            .run()
    };
    check("bad", "answer").assert_proof("called");
    check("bad", "allow")
        .assert_cause("unexpected-answer")
        .assert_says("bad name");
    check("good", "allow").assert_proof("called");
    check("good", "deny").assert_cause("unexpected-answer");
}

#[test]
fn a_probe_that_no_targeted_webhook_matches_keeps_the_gate_shut() {
    let mut rig = Rig::new("unmatched");
    rig.pod()
        .service()
        .hook(json!({"rules": [rule("", "services")]}));
    let gate = rig
        .check()
        .args(&["--probe", &manifest(&rig, "other")])
        .run();
    gate.assert_exit(1).assert_says("ConfigMap");
}

#[test]
fn a_real_object_gets_past_a_server_that_fails_on_made_up_ones() {
    let mut rig = Rig::new("picky");
    let picky = |request: &Request| {
        if request.object()["metadata"]["name"] == "real" {
            request.allow()
        } else {
            Reply::new(500, "")
        }
    };
    rig.pod_with(serve().answer(picky))
        .service()
        .hook(json!({}))
        .until_refused("failed calling webhook");
    rig.check().run().assert_cause("http-status");
    rig.wait()
        .args(&["--probe", &manifest(&rig, "real")])
        .run()
        .assert_proof("called");
}

#[test]
fn expect_is_about_the_probe_and_not_about_what_a_sibling_is_sent() {
    for (expect, denied) in [("deny", "ConfigMap"), ("allow", "Service")] {
        let mut rig = Rig::new("expect-sibling");
        let policy = serve().answer(move |q| {
            if q.object()["kind"] == denied {
                q.deny("no")
            } else {
                q.allow()
            }
        });
        let entries = [
            rig.entry("policy"),
            rig.entry("sibling").with(on(&["CREATE"], "services")),
        ];
        rig.pod_with(policy).service().hooks(VALIDATING, &entries);
        rig.check()
            .args(&["--probe", &manifest(&rig, "probe"), "--expect", expect])
            .run()
            .assert_proof("called");
    }
}

#[test]
fn the_probe_resource_goes_before_those_of_other_webhooks() {
    let mut rig = Rig::new("preferred");
    let entries = [
        rig.entry("first").with(on(&["CREATE"], "services")),
        rig.entry("second"),
    ];
    rig.pod()
        .service()
        .hooks(VALIDATING, &entries)
        .until_called();
    rig.check()
        .args(&["--probe-resource", "configmaps"])
        .run()
        .assert_proof("called");
    assert!(
        rig.admin()
            .requests()
            .iter()
            .all(|event| !event.is_dry_run() || event.resource == "configmaps")
    );
}

/// Whether an aggregated API honours `dryRun` is up to it.
#[test]
fn nothing_is_written_to_an_aggregated_api() {
    let mut provider = Rig::for_api_service("provider");
    let version = format!("{}/v1", provider.group);
    let things = json!({"name": "things", "kind": "Thing", "namespaced": true, "verbs": ["create", "list", "update"]});
    let discovery =
        json!({"kind": "APIResourceList", "groupVersion": version, "resources": [things]});
    provider
        .pod_with(serve().get(move |_| Reply::json(&discovery)))
        .service()
        .api_service(json!({}))
        .until_called();
    let mut rig = Rig::on(&provider.cluster, "aggregated");
    rig.pod()
        .service()
        .hook(json!({"rules": [rule(&provider.group, "things")]}));
    let thing = json!({"apiVersion": version, "kind": "Thing", "metadata": {"name": "mine"}});
    let file = rig.file("thing.json", thing.to_string());
    for gate in [
        rig.wait(),
        rig.wait().args(&["--probe", &file]),
        rig.gate(&["wait", "-f", &file]),
    ] {
        assert_eq!(
            gate.run()
                .assert_ready()
                .webhook(&format!("hook.{}", rig.group))["proof"],
            "routed"
        );
    }
    assert!(
        provider
            .requests()
            .iter()
            .all(|request| request.method == "GET")
    );
}
