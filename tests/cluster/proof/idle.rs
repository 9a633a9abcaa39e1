//! Webhooks that nothing calls yet, or that only seem so, and configurations that are still empty.

use super::support::*;
use crate::lab::*;

#[test]
fn an_idle_webhook_needs_the_api_servers_path_and_does_not_count_as_called() {
    let mut rig = Rig::new("opt-in");
    let opt_in = json!({"opted-in": rig.name});
    rig.pod()
        .service()
        .hook(json!({"namespaceSelector": {"matchLabels": opt_in}}))
        .reject(Rejection::NoRoute);
    assert!(rig.ask().ok() && !rig.called());
    shut(|| rig.check(), "api-server-blocked", &["TCP 8443"]);

    rig.faults.clear();
    rig.wait().run().assert_proof("routed").assert_says("idle");
    let require = ["--require", "called"];
    shut(|| rig.check().args(&require), "unproven", &[]);

    let namespace = format!("/api/v1/namespaces/{}", rig.name);
    rig.api
        .patch(&namespace, &json!({"metadata": {"labels": opt_in}}));
    rig.until_called()
        .wait()
        .args(&require)
        .run()
        .assert_proof("called");
}

/// A CRD is not established while one of its names is taken.
#[test]
fn a_rule_that_names_a_crd_waits_until_it_is_established() {
    let (mut rig, (schema, example)) = (Rig::new("unestablished"), widget_spec());
    let gadgets = json!({"rules": [rule(&rig.group, "gadgets")]});
    rig.crd(&schema, &example).pod().service().hook(gadgets);
    rig.wait().run().assert_ready().assert_says("idle");

    let names = json!({"kind": "Gadget", "plural": "gadgets", "singular": "widget"});
    let changes =
        json!({"metadata": {"name": format!("gadgets.{}", rig.group)}, "spec": {"names": names}});
    let crd = rig.own(CRDS, &rig.crd_object(&schema, &["v1"]).with(changes));
    until_condition(&rig, &crd, "NamesAccepted", "False");
    let mut gate = rig.wait().spawn();
    gate.shut_on("crd-not-established");
    shut(|| rig.check(), "crd-not-established", &["gadgets"]);

    rig.api
        .patch(&crd, &json!({"spec": {"names": {"singular": "gadget"}}}));
    gate.finish().assert_proof("called");
}

#[test]
fn a_rule_on_an_unserved_version_is_idle_only_if_it_must_match_exactly() {
    let (mut rig, (schema, example)) = (Rig::new("unserved"), widget_spec());
    let mut crd = rig.crd_object(&schema, &["v1", "v0"]);
    crd["spec"]["versions"][1]["served"] = json!(false);
    rig.crd(&schema, &example);
    rig.api
        .patch(&format!("{CRDS}/widgets.{}", rig.group), &crd);
    let in_v0 =
        json!({"rules": [rule(&rig.group, "widgets").with(json!({"apiVersions": ["v0"]}))]});
    rig.pod_with(serve().answer(|_| Reply::new(500, "v0 is gone")))
        .service()
        .hook(in_v0.clone())
        .until_refused("v0 is gone");
    let reader = rig.reader(&[]);
    shut(
        || rig.check().account(&reader),
        "http-status",
        &["v0 is gone"],
    );
    shut(|| rig.check(), "http-status", &["v0 is gone"]);

    rig.hook(in_v0.clone().with(json!({"matchPolicy": "Exact"})));
    eventually("the webhook is skipped", || rig.ask().ok());
    rig.wait().run().assert_ready().assert_says("idle");

    rig.listen(0, serve()).hook(in_v0).until_called();
    rig.wait().run().assert_proof("called");
}

#[test]
fn an_empty_configuration_holds_the_gate_until_it_is_filled() {
    let mut rig = Rig::new("unfilled");
    rig.targets = vec![format!("mwc/{}", rig.name)];
    rig.pod().service().hooks(MUTATING, &[]);
    shut(|| rig.check(), "no-rules", &["no webhooks"]);
    let mut gate = rig.wait().spawn();
    gate.shut_on("no-rules");
    rig.mutating_hook(json!({}));
    gate.finish().assert_proof("called");
    assert!(rig.called());
}

#[test]
fn an_empty_configuration_beside_a_working_one_is_a_warning() {
    let mut rig = working("half-empty");
    rig.targets = ["mwc", "vwc"]
        .map(|kind| format!("{kind}/{}", rig.name))
        .into();
    let gate = rig.hooks(MUTATING, &[]).wait().run();
    gate.assert_ready().assert_says("no webhooks");
    assert_eq!(gate.webhook("hook")["proof"], "called", "{gate}");
}
