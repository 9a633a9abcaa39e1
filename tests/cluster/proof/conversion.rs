//! Conversions that fail where no create of the gate's own would show it.

use super::support::*;
use crate::lab::*;

/// Widgets in v1 and v2, with a conversion webhook that works.
fn converting(name: &str) -> Rig {
    let (mut rig, (schema, example)) = (Rig::new(name), widget_spec());
    rig.pod()
        .service()
        .conversion(&schema, &example, json!({}))
        .until_called();
    rig
}

/// Stores a Widget in v1, and makes `truth` a read of it in v2.
fn store(rig: &mut Rig, colour: &str) {
    let [v1, v2] = ["v1", "v2"].map(|version| format!("{}/{version}", rig.group));
    let widget = json!({"apiVersion": v1, "kind": "Widget", "metadata": {"name": "kept"}, "spec": {"colour": colour}});
    rig.api.create(&rig.path(&v1, "widgets"), &widget);
    rig.truth = Truth {
        method: "GET",
        path: rig.path(&v2, "widgets/kept"),
        body: None,
        success_is_proof: true,
    };
}

#[test]
fn one_stored_object_that_cannot_be_converted_is_a_fault() {
    let mut rig = converting("one-bad-object");
    store(&mut rig, "octarine");
    let choosy = serve().answer(
        |request| match request.review.to_string().contains("octarine") {
            true => request.respond(
                json!({"result": {"status": "Failure", "message": "v2 has no such colour"}}),
            ),
            false => request.allow(),
        },
    );
    rig.listen(0, choosy).until_refused("v2 has no such colour");
    shut(|| rig.check(), "bad-response", &["v2 has no such colour"]);
    rig.listen(0, serve()).until_called();
    rig.wait().run().assert_proof("called");
}

#[test]
fn a_stored_version_that_is_no_longer_served_still_needs_its_conversion() {
    let mut rig = converting("retired");
    store(&mut rig, "green");
    let mut versions = rig.crd_object(&widget_spec().0, &["v2", "v1"])["spec"]["versions"].take();
    versions[1]["served"] = json!(false);
    let crd = rig.api.patch(
        &format!("{CRDS}/widgets.{}", rig.group),
        &json!({"spec": {"versions": versions}}),
    );
    assert_eq!(crd["status"]["storedVersions"], json!(["v1", "v2"]));

    rig.listen(0, serve().answer(|_| Reply::new(404, "")))
        .until_refused("conversion webhook");
    let reader = rig.reader(&[]);
    shut(|| rig.check().account(&reader), "http-status", &[]);
    shut(|| rig.check(), "http-status", &[]);
    rig.listen(0, serve()).until_called();
    rig.wait().account(&reader).run().assert_proof("direct");
    rig.wait().run().assert_ready();
}

#[test]
fn a_conversion_that_fails_on_the_way_to_an_admission_webhook_holds_it() {
    let (mut converter, mut rig) = (converting("converter"), Rig::new("needs-conversion"));
    let in_v2 = rule(&converter.group, "widgets").with(json!({"apiVersions": ["v2"]}));
    let path = rig.path(&format!("{}/v2", converter.group), "widgets?dryRun=All");
    rig.truth = Truth::create(&path, converter.truth.body.clone().unwrap());
    rig.pod()
        .service()
        .hook(json!({"rules": [in_v2]}))
        .until_called();

    converter.pods[0].servers.clear();
    rig.until_refused("conversion webhook");
    shut(|| rig.check(), "api-server-error", &["conversion webhook"]);
    converter.listen(0, serve());
    rig.wait().run().assert_proof("called");
}

/// An upgrade's manifests hold the CRD again, and the one in the cluster converts meanwhile.
#[test]
fn manifests_that_repeat_a_crd_wait_for_its_conversion_webhook() {
    let mut rig = converting("repeated");
    let stored = rig.api.get(&format!("{CRDS}/widgets.{}", rig.group));
    let crd = stored.with(json!({"status": null, "metadata": {"managedFields": null, "resourceVersion": null, "uid": null}}));
    let file = rig.file(
        "upgrade.yaml",
        format!("{crd}\n---\n{}\n", rig.truth.body.as_ref().unwrap()),
    );
    rig.targets = vec!["-f".into(), file];
    rig.reject(Rejection::NoRoute)
        .until_refused("no route to host");
    shut(|| rig.check(), "api-server-blocked", &["no route to host"]);
    rig.faults.clear();
    rig.wait().run().assert_proof("called");
}

/// Knative Eventing ships such a CRD, and its server never writes that caBundle.
#[test]
fn a_converter_that_no_request_reaches_counts_only_if_it_is_named() {
    let mut rig = Rig::new("idle-converter");
    rig.pod().service().hook(json!({})).until_called();
    let client = json!({"service": {"name": "webhook", "namespace": rig.name, "path": "/convert"}});
    let webhook = json!({"clientConfig": client, "conversionReviewVersions": ["v1"]});
    let crd = rig.crd_object(&widget_spec().0, &["v1"]).with(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}));
    rig.own(CRDS, &crd);
    let widget = json!({"apiVersion": format!("{}/v1", rig.group), "kind": "Widget",
        "metadata": {"name": "a", "namespace": rig.name}, "spec": widget_spec().1});
    let file = rig.file("widget.json", widget.to_string());

    for targets in [
        vec![format!("service/{}/webhook", rig.name)],
        vec!["-f".into(), file],
    ] {
        rig.targets = targets;
        rig.wait().run().assert_ready();
    }
    rig.targets = vec![format!("crd/widgets.{}", rig.group)];
    shut(|| rig.check(), "ca-bundle-missing", &[]);
}
