//! Each object goes while what its going needs still stands.

use super::support::*;
use crate::apply::support::*;
use crate::lab::*;

#[test]
fn the_operator_outlasts_its_objects_and_all_that_they_own() {
    let mut rig = Rig::new("finalizers");
    let bundle = [rig.operator(), vec![finalized(rig.widget("one"))]].concat();
    rig.install(&bundle);
    let child = child_of(
        &rig,
        &rig.api.get(&format!("{}/one", rig.widgets())),
        "child",
    );
    child_of(&rig, &child, "grandchild");
    let first = rig.operating(|| {}, || rig.delete(&bundle, &[]).run());
    assert_eq!(results(first.assert_exit(0)), ["deleted"; 6]);
    assert_eq!(first.report["deleted"], true);
    assert_eq!(remains(&rig), [""; 0]);
    assert_eq!(
        results(rig.delete(&bundle, &[]).run().assert_exit(0)),
        ["absent"; 6]
    );
}

#[test]
fn a_configuration_goes_although_its_server_registers_it_again() {
    let mut rig = Rig::new("registers");
    let bundle = [stopping_server(), vec![settings("plain", json!({}))]].concat();
    rig.install(&bundle);
    let entry = rig.entry("hook").with(rig.on_every_write());
    let configuration = json!({"metadata": {"name": rig.name}, "webhooks": [entry]});
    let register = || drop(rig.api.send("POST", VALIDATING, Some(&configuration)));
    register();
    rig.until_called();
    rig.operating(register, || rig.delete(&bundle, &[]).run())
        .assert_exit(0);
    assert_eq!(remains(&rig), [""; 0]);
}

#[test]
fn a_dead_configuration_goes_first_and_no_finalizer_is_stripped() {
    let mut rig = Rig::new("dead");
    let bundle = [rig.operator(), vec![finalized(rig.widget("one"))]].concat();
    rig.install(&bundle);
    rig.api.delete(&rig.path("apps/v1", "deployments/webhook"));
    eventually("its pod is gone", || {
        rig.api.get(&rig.core("pods"))["items"] == json!([])
    });
    rig.delete(&bundle, &["--timeout=10s"])
        .run()
        .assert_exit(1)
        .assert_mentions(&format!(
            "Widget {}/one is gone: it holds the finalizer {FINALIZER}",
            rig.name
        ))
        .assert_mentions(&format!("Deployment {}/webhook (gone", rig.name));
    assert!(!rig.has(&format!("{MUTATING}/{}", rig.name)));
    let widget = format!("{}/one", rig.widgets());
    rig.api
        .patch(&widget, &json!({"metadata": {"finalizers": null}}));
    rig.delete(&bundle, &[]).run().assert_exit(0);
    assert_eq!(remains(&rig), [""; 0]);
}

#[test]
fn a_denial_is_final_even_for_what_the_server_itself_needs() {
    let mut rig = Rig::new("denied");
    let bundle = rig.operator();
    rig.install(&bundle);
    let before = remains(&rig);
    rig.api.patch(
        &rig.core("configmaps/own"),
        &json!({"metadata": {"labels": {"protected": "yes"}}}),
    );
    let finished = rig.delete(&bundle, &[]).run();
    finished.assert_exit(1).assert_mentions("it is protected");
    assert_eq!(remains(&rig), before);
    assert!(rig.called());
}

/// One that is left without its server breaks discovery, and with it the removal of every namespace.
#[test]
fn an_api_service_goes_with_its_server() {
    let mut rig = Rig::on(&Cluster::private(&[]), "aggregated");
    let mut bundle = stopping_server();
    let kubeconfig = kubeconfig(&rig.api.url, &admin_token());
    let apply = rig.apply(&bundle, &[]).env("KUBECONFIG", &kubeconfig);
    apply.run().assert_exit(0);
    rig.start_pod(serve());
    rig.api_service(json!({})).until_called();
    let path = format!("{API_SERVICES}/v1.{}", rig.group);
    let stored = rig.api.get(&path);
    let delete = |bundle: &[Value]| rig.delete(bundle, &[]).env("KUBECONFIG", &kubeconfig).run();

    bundle.push(object(
        "apiregistration.k8s.io/v1",
        "APIService",
        &format!("v1.{}", rig.group),
        json!({"spec": stored["spec"]}),
    ));
    assert_eq!(results(delete(&bundle).assert_exit(0)), ["deleted"; 4]);
    assert!(!rig.has(&path));
    assert_eq!(remains(&rig), [""; 0]);
}
