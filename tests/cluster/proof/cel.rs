//! `matchConditions` and `x-kubernetes-validations`, with the API server's CEL as the judge.

use super::support::*;
use crate::lab::*;

fn when(expression: &str) -> Value {
    json!({"matchConditions": [{"name": "only", "expression": expression}]})
}

#[test]
fn a_condition_that_errors_is_a_fault_until_it_is_guarded() {
    let mut rig = Rig::new("unguarded");
    rig.pod()
        .service()
        .hook(when("object.metadata.annotations['policy'] != 'off'"))
        .until_refused("no such key");
    let account = proxy_user(&rig);
    shut(|| rig.check(), "api-server-error", &["no such key", "has("]);
    shut(
        || rig.check().account(&account),
        "api-server-error",
        &["no such key"],
    );

    let guarded = "!has(object.metadata.annotations) || !('policy' in object.metadata.annotations)";
    rig.hook(when(guarded)).until_called();
    rig.wait().run().assert_proof("called");
    rig.wait().account(&account).run().assert_proof("routed");
}

#[test]
fn a_condition_that_errors_outside_the_metadata_is_a_fault() {
    let mut rig = Rig::new("unguarded-data");
    rig.pod()
        .service()
        .hook(when("size(object.data) > 0"))
        .until_refused("no such key");
    shut(|| rig.check(), "api-server-error", &["no such key"]);
    rig.hook(when("!has(object.data) || size(object.data) > 0"))
        .until_called();
    rig.wait().run().assert_proof("called");
}

/// The account may not read the counters, so only an object that is sure to match gives the proof.
#[test]
fn the_probe_is_made_to_meet_the_conditions() {
    let expressions = [
        "object.metadata.name.startsWith('team-')",
        "request.name.endsWith('-settings')",
        "has(object.metadata.labels) && 'scan' in object.metadata.labels",
        "has(object.metadata.annotations) && 'mode' in object.metadata.annotations && object.metadata.annotations['mode'] == 'strict'",
        "has(object.data) && has(object.data.engine) && object.data.engine == 'v8'",
        "request.operation == 'CREATE' && request.resource.resource == 'configmaps'",
    ];
    in_parallel(3, &expressions, |expression| {
        let mut rig = Rig::new("conditions");
        let account = rig.reader(&[may("create", "", "configmaps")]);
        rig.pod().service().hook(when(expression));
        let wait = rig.wait().account(&account).args(&["--require", "called"]);
        wait.run().assert_proof("called");
        assert!(
            rig.requests().iter().any(Request::is_from_api_server),
            "{expression}"
        );

        rig.reject(Rejection::NoRoute);
        shut(|| rig.check().account(&account), "api-server-blocked", &[]);
    });
}

#[test]
fn a_condition_that_the_gate_cannot_evaluate_gives_no_proof_by_admission() {
    let mut rig = working_with("who-asks", when("request.userInfo.username == 'admin'"));
    rig.wait().run().assert_proof("routed");
    rig.reject(Rejection::NoRoute)
        .until_refused("no route to host");
    shut(|| rig.check(), "api-server-blocked", &[]);
}

#[test]
fn manifests_wait_only_for_a_webhook_whose_conditions_they_meet() {
    let mut rig = working_with("by-name", when("object.metadata.name.startsWith('tr')"));
    rig.reject(Rejection::NoRoute)
        .until_refused("no route to host");
    let check = |name: &str| {
        let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
        rig.gate(&["check", "-f", &rig.file("app.json", manifest.to_string())])
    };
    shut(|| check("tracked"), "api-server-blocked", &[]);
    check("ignored").run().assert_ready();
}

/// A validating webhook runs after validation, so it is called only for an object that passes.
#[test]
fn a_custom_resource_is_built_to_pass_its_validation_rules() {
    let rules = [
        (
            "[has(self.git), has(self.oci), has(self.bucket)].filter(set, set).size() == 1",
            json!({"oci": "a"}),
        ),
        (
            "has(self.git) ? !has(self.oci) : has(self.oci)",
            json!({"git": "a"}),
        ),
        ("has(self.oci) || has(self.bucket)", json!({"oci": "a"})),
        (
            "has(self.bucket) && has(self.bucket.region)",
            json!({"bucket": {"region": "a"}}),
        ),
        (
            "has(self.git) && self.git.startsWith('ssh://')",
            json!({"git": "ssh://a"}),
        ),
    ];
    in_parallel(3, &rules, |(expression, example)| {
        let text = json!({"type": "string", "maxLength": 100});
        let bucket =
            json!({"type": "object", "required": ["region"], "properties": {"region": text}});
        let schema = json!({"type": "object", "properties": {"git": text, "oci": text, "bucket": bucket},
            "x-kubernetes-validations": [{"rule": expression}]});
        let mut rig = Rig::new("validations");
        let widgets = json!({"rules": [rule(&rig.group, "widgets")]});
        rig.crd(&schema, example)
            .pod()
            .service()
            .hook(widgets)
            .until_called();
        let gate = rig.wait().run();
        assert_eq!(
            gate.assert_ready().each("proof"),
            ["called"],
            "{expression}: {gate}"
        );

        rig.truth.body.as_mut().unwrap()["spec"] = json!({});
        rig.until_refused("failed rule");
    });
}
