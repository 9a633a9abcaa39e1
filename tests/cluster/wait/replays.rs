//! Installs that have gone wrong for real, step by step. The gate stays shut until the last step, and a real
//! create succeeds straight after it opens.

use std::time::Duration;

use crate::lab::*;

/// Longer than the second for which the gate holds after a configuration changes.
const A_WHILE: Duration = Duration::from_millis(1500);

#[track_caller]
fn assert_real_create_is_reviewed(rig: &Rig, collection: &str, name: &str) {
    let response = rig.api.send(
        "POST",
        collection,
        Some(&json!({"metadata": {"name": name}})),
    );
    assert!(
        response.ok()
            && response
                .warnings
                .iter()
                .any(|warning| warning.contains("answered")),
        "{response:?}"
    );
}

/// Knative applies an empty configuration, and its server writes the path, rules and caBundle once it runs.
#[test]
fn knative() {
    let mut rig = Rig::new("knative");
    let empty =
        json!({"rules": null, "clientConfig": {"caBundle": null, "service": {"path": null}}});
    rig.hook(empty).service();
    let mut gate = rig.wait().spawn();
    gate.shut_on("no-rules");
    assert!(
        rig.ask().ok() && !rig.called(),
        "with no rules, everything is admitted unchecked"
    );

    rig.silent_pod(false).settle();
    gate.stays_shut(A_WHILE / 3);
    rig.set_ready(0, true).settle();
    gate.stays_shut(A_WHILE / 3);
    let server = serve().answer(|request| match &*request.path {
        "/config-validation" => request.allow(),
        _ => Reply::new(400, "no controller registered"),
    });
    rig.listen(0, server);
    gate.stays_shut(A_WHILE);

    rig.hook(at_path("/config-validation").with(json!({"rules": [rule("", "configmaps/*")]})));
    let gate = gate.finish();
    assert_real_create_is_reviewed(&rig, &rig.core("configmaps"), "truth");
    gate.assert_proof("called");
}

/// The same, when an earlier install has left the configuration filled in.
#[test]
fn knative_reinstalled() {
    let mut rig = Rig::new("knative-again");
    rig.hook(json!({"rules": [rule("", "configmaps/*")]}));
    let mut gate = rig.wait().spawn();
    gate.shut_on("service-missing");
    rig.service();
    gate.shut_on("no-pods");
    rig.silent_pod(false);
    gate.shut_on("pods-not-ready");
    rig.until_refused("no endpoints available");
    rig.set_ready(0, true);
    gate.shut_on("connection-refused").stays_shut(A_WHILE);
    rig.until_refused("connection refused");
    rig.listen(0, serve());
    let gate = gate.finish();
    assert_real_create_is_reviewed(&rig, &rig.core("configmaps"), "truth");
    gate.assert_proof("called");
}

fn register_gatekeeper(rig: &mut Rig, ca_bundle: &str) {
    let exempting = json!({"namespaceSelector": {"matchLabels": null, "matchExpressions": [
        {"key": "admission.gatekeeper.sh/ignore", "operator": "DoesNotExist"},
        {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [rig.name]}]}});
    let entry = |name: &str, path: &str, policy: &str, rule: Value| {
        let fields = json!({"name": format!("{name}.gatekeeper.sh"), "failurePolicy": policy, "matchPolicy": "Exact",
            "admissionReviewVersions": ["v1", "v1beta1"], "rules": [rule.with(json!({"scope": "*"}))]});
        rig.entry(name)
            .with(exempting.clone())
            .with(at_path(path))
            .with(bundle(ca_bundle))
            .with(fields)
    };
    let mutation = entry("mutation", "/v1/mutate", "Ignore", rule("*", "*"));
    let validation = entry("validation", "/v1/admit", "Ignore", rule("*", "*"));
    let label = entry(
        "check-ignore-label",
        "/v1/admitlabel",
        "Fail",
        rule("", "namespaces"),
    );
    rig.hooks(MUTATING, &[mutation])
        .hooks(VALIDATING, &[validation, label]);
}

/// Gatekeeper's webhooks catch everything outside its own namespace, so this needs a cluster of its own.
#[test]
fn gatekeeper() {
    let mut rig = Rig::on(&Cluster::private(&[]), "gatekeeper");
    // A namespace that does not exist draws a denial with code 500, as from the real server.
    let server = serve().answer(|request| match request.review["request"]["namespace"].as_str() {
        _ if request.review["request"]["kind"]["kind"] == "Namespace" => request.allow(),
        None | Some("" | "default" | "kube-public" | "kube-system" | "kube-node-lease" | "truth") => request.allow(),
        Some(_) => {
            request.respond(json!({"allowed": false, "status": {"code": 500, "message": "namespace not found"}}))
        }
    });
    rig.admin();
    rig.silent_pod(false)
        .silent_pod(false)
        .silent_pod(false)
        .service();
    let mut gate = rig.wait().spawn();
    gate.shut_on("not-registered");
    register_gatekeeper(&mut rig, "");
    rig.truth = Truth::create("/api/v1/namespaces?dryRun=All", json!({}));
    rig.until_refused("check-ignore-label.gatekeeper.sh");
    gate.stays_shut(A_WHILE);

    // The pods are Ready before the certificate reaches their volumes, and listen only once it has.
    rig.set_ready(0, true).set_ready(1, true).settle();
    gate.shut_on("connection-refused");
    rig.listen(0, server.clone()).listen(1, server.clone());
    gate.shut_on("ca-bundle-missing");
    rig.set_ready(2, true).settle();
    let ca = rig.ca.pem.clone();
    register_gatekeeper(&mut rig, &ca);
    gate.shut_on("connection-refused").stays_shut(A_WHILE);

    rig.listen(2, server);
    let gate = gate.finish();
    assert_real_create_is_reviewed(&rig, "/api/v1/namespaces", "truth");
    assert!(rig.works());
    gate.assert_proof("called");
    assert_eq!(gate.webhooks().len(), 3, "{gate}");
    for entry in gate.webhooks() {
        assert_eq!(entry["endpoints"].as_array().unwrap().len(), 3, "{gate}");
        assert!(
            !entry["warnings"]
                .to_string()
                .contains("namespace not found"),
            "{gate}"
        );
    }
}

fn deployed(name: &str) -> Rig {
    let mut rig = Rig::new(name);
    let old = rig.deployment(json!({})).adopt_pod();
    rig.listen(old, serve())
        .set_ready(old, true)
        .service()
        .hook(json!({}))
        .until_called();
    rig
}

/// Every probe of the old pod passes, yet requests are about to fail: the new pod has a new CA.
#[test]
fn upgrade() {
    let mut rig = deployed("upgrade");
    rig.roll_out("2");
    let mut gate = rig.wait().spawn();
    gate.shut_on("rollout-in-progress").stays_shut(A_WHILE);
    assert!(rig.works(), "the old pod still answers");

    rig.ca = Cert::ca("webhook-ca");
    let new = rig.adopt_pod();
    rig.listen(new, serve()).set_ready(new, true);
    let old = rig.core(&format!("pods/{}", rig.pods[0].name));
    eventually("the old pod terminates", || {
        rig.api.get(&old)["metadata"]["deletionTimestamp"].is_string()
    });
    rig.remove_pod(0).settle();
    gate.shut_on("ca-mismatch").stays_shut(A_WHILE);

    rig.hook(json!({}));
    let gate = gate.finish();
    assert_real_create_is_reviewed(&rig, &rig.core("configmaps"), "truth");
    gate.assert_proof("called");
}

#[test]
fn a_rollout_that_is_ignored_or_stuck_does_not_hold_the_gate() {
    let mut rig = deployed("stuck");
    let new = rig.roll_out("2").adopt_pod();
    rig.check().run().assert_cause("rollout-in-progress");
    rig.wait()
        .args(&["--ignore-rollout"])
        .run()
        .assert_proof("called");
    rig.set_waiting(new, "ImagePullBackOff");
    rig.wait()
        .run()
        .assert_proof("called")
        .assert_says("ImagePullBackOff");
}
