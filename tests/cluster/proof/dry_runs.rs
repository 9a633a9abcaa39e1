//! A dry run that fails is a fault even where every weaker proof passes, and one that passes may prove nothing.

use super::support::*;
use crate::lab::*;

/// The direct probes and the Service proxy pass, so that only the dry run can hold the gate.
#[track_caller]
fn assert_only_the_dry_run_holds(rig: &Rig, cause: &str, words: &[&str]) {
    rig.wait()
        .account(&proxy_user(rig))
        .run()
        .assert_proof("routed");
    shut(|| rig.check(), cause, words);
}

#[test]
fn a_failed_call_that_names_the_webhook_is_a_fault() {
    let mut rig = working("named");
    let fails_real_calls = serve().answer(|request| match request.is_from_api_server() {
        true => Reply::new(500, "no user database"),
        false => request.allow(),
    });
    rig.listen(0, fails_real_calls)
        .until_refused("no user database");
    assert_only_the_dry_run_holds(&rig, "http-status", &["no user database"]);
    rig.listen(0, serve()).wait().run().assert_proof("called");
}

#[test]
fn a_patch_whose_result_will_not_decode_is_a_fault() {
    let annotating = |value| {
        patching(
            json!([{"op": "add", "path": "/metadata/annotations", "value": {"checked": value}}]),
        )
    };
    let mut rig = Rig::new("undecodable");
    rig.pod_with(annotating(json!(true)))
        .service()
        .mutating_hook(json!({}))
        .until_refused("cannot unmarshal");
    assert_only_the_dry_run_holds(&rig, "bad-response", &["cannot unmarshal"]);
    rig.listen(0, annotating(json!("true"))).until_called();
    rig.wait().run().assert_proof("called");
}

/// `failurePolicy: Ignore` does not cover it: the call went well.
#[test]
fn a_patch_that_does_not_apply_is_a_fault_even_if_the_webhook_fails_open() {
    let adding = |path| patching(json!([{"op": "add", "path": path, "value": {}}]));
    let mut rig = Rig::new("inapplicable");
    rig.pod_with(adding("/spec/deep/down"))
        .service()
        .mutating_hook(json!({"failurePolicy": "Ignore"}))
        .until_refused("Internal error");
    shut(|| rig.check(), "bad-response", &[]);
    rig.listen(0, adding("/data")).until_called();
    rig.wait().run().assert_proof("called");
}

#[test]
fn a_patch_that_grows_without_bound_is_a_fault_and_does_not_bring_the_gate_down() {
    let doubling = |times: usize| {
        let copies = (0..times)
            .map(|n| json!({"op": "copy", "from": "/pile", "path": format!("/pile/{n}")}));
        let first = json!({"op": "add", "path": "/pile", "value": {"straw": "x".repeat(1000)}});
        patching([first].into_iter().chain(copies).collect())
    };
    let mut rig = Rig::new("growing");
    rig.pod_with(doubling(14))
        .service()
        .mutating_hook(json!({}))
        .until_refused("Internal error");
    let reader = rig.reader(&[]);
    shut(|| rig.check().account(&reader), "bad-response", &[]);
    shut(|| rig.check(), "bad-response", &[]);
    rig.listen(0, doubling(3)).until_called();
    rig.wait().account(&reader).run().assert_proof("direct");
}

#[test]
fn an_admitted_dry_run_proves_nothing_once_a_mutation_has_taken_it_out_of_the_selector() {
    let selector =
        json!({"matchExpressions": [{"key": "audit", "operator": "NotIn", "values": ["waived"]}]});
    assert_mutation_spoils_the_proof(json!({"objectSelector": selector}));
}

#[test]
fn an_admitted_dry_run_proves_nothing_once_a_mutation_has_taken_it_out_of_a_condition() {
    let expression = "!has(object.metadata.labels) || !('audit' in object.metadata.labels)";
    assert_mutation_spoils_the_proof(
        json!({"matchConditions": [{"name": "unwaived", "expression": expression}]}),
    );
}

/// `entry` must skip an object with the label `audit: waived`, which a neighbour gives all but `truth`.
fn assert_mutation_spoils_the_proof(entry: Value) {
    let (mut rig, mut neighbour) = (working_with("waived", entry), Rig::new("waiver"));
    rig.wait().run().assert_proof("called");
    let waiving = serve().answer(
        |request| match request.object()["metadata"]["name"] == "truth" {
            true => request.respond(json!({"warnings": null})),
            false => request.patch(
                &json!([{"op": "add", "path": "/metadata/labels", "value": {"audit": "waived"}}]),
            ),
        },
    );
    neighbour
        .pod_with(waiving)
        .service()
        .mutating_hook(in_namespace_of(&rig));
    eventually("the neighbour is called", || {
        rig.called() && !neighbour.requests().is_empty()
    });
    rig.wait().run().assert_proof("routed");

    rig.reject(Rejection::NoRoute)
        .until_refused("no route to host");
    shut(|| rig.check(), "api-server-blocked", &["no route to host"]);
}

/// The API server converts the object to the version that the rule names.
#[test]
fn an_expectation_holds_for_a_probe_in_an_equivalent_version() {
    let (mut rig, (schema, example)) = (Rig::new("equivalent"), widget_spec());
    rig.crd(&schema, &example);
    rig.api.patch(
        &format!("{CRDS}/widgets.{}", rig.group),
        &rig.crd_object(&schema, &["v1", "v2"]),
    );
    let in_v2 = rule(&rig.group, "widgets").with(json!({"apiVersions": ["v2"]}));
    rig.pod()
        .service()
        .hook(json!({"rules": [in_v2]}))
        .until_called();
    let probe = rig.file("probe.json", rig.truth.body.as_ref().unwrap().to_string());
    let expect_deny = ["--probe", &probe, "--expect", "deny"];
    shut(|| rig.check().args(&expect_deny), "unexpected-answer", &[]);

    rig.listen(0, serve().answer(|request| request.deny("no green ones")));
    rig.wait().args(&expect_deny).run().assert_proof("called");
}
