//! `apply` holds what a webhook would see until it works, and nothing else.

use super::support::*;
use crate::lab::*;

fn guarded() -> Value {
    settings("guarded", json!({}))
}

#[test]
fn objects_wait_for_their_kind_and_their_webhook_and_others_do_not() {
    let mut rig = Rig::new("follow");
    let widget = object(
        &format!("{}/v2", rig.group),
        "Widget",
        "w",
        json!({"spec": {}}),
    );
    let webhook = json!({"clientConfig": rig.client_config(), "conversionReviewVersions": ["v1"]});
    let crd = rig
        .crd_object(&json!({"type": "object"}), &["v1", "v2"])
        .with(json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}));
    let free = object("v1", "Secret", "free", json!({"stringData": {"a": "b"}}));
    let bundle = [vec![widget, crd, free], server()].concat();
    let mut apply = rig.apply(&bundle, &[]).spawn();
    apply.shut_on("pods-not-ready");
    eventually("the Secret is stored", || {
        rig.has(&rig.core("secrets/free"))
    });
    rig.start_pod(serve());
    assert_eq!(results(apply.finish().assert_exit(0)), ["created"; 6]);
    assert_eq!(
        results(rig.apply(&bundle, &[]).run().assert_exit(0)),
        ["unchanged"; 6]
    );
}

#[test]
fn a_workload_waits_for_an_injector_that_fails_open() {
    let mut rig = Rig::new("injector");
    let entry = json!({"failurePolicy": "Ignore", "rules": [rule("", "pods")], "objectSelector": {"matchLabels": {"app": "app"}}});
    let bundle = [
        vec![deployment("app", json!({})), rig.mutating(entry)],
        server(),
    ]
    .concat();
    let mut apply = rig.apply(&bundle, &[]).spawn();
    apply.shut_on("pods-not-ready");
    rig.start_pod(marking());
    apply.finish().assert_exit(0);
    let pod = || rig.api.get(&rig.core("pods?labelSelector=app%3Dapp"))["items"][0].clone();
    eventually("the workload has its pod", || !pod().is_null());
    assert_admitted(&pod());
}

#[test]
fn a_webhook_that_covers_everything_is_registered_once_its_server_is_up() {
    let mut rig = Rig::new("wildcard");
    let bundle = [
        vec![
            rig.mutating(json!({"rules": [rule("*", "*/*")]})),
            guarded(),
        ],
        server(),
    ]
    .concat();
    let mut apply = rig.apply(&bundle, &[]).spawn();
    apply.shut_on("has a ready endpoint: pod ");
    assert!(!rig.has(&format!("{MUTATING}/{}", rig.name)));
    rig.start_pod(marking());
    apply.finish().assert_exit(0);
    assert_admitted(&rig.api.get(&rig.core("configmaps/guarded")));
}

#[test]
fn old_pods_that_still_serve_do_not_release_an_upgrade() {
    let mut rig = Rig::new("upgrade");
    let entry = json!({"failurePolicy": "Ignore"});
    let first = [vec![rig.mutating(entry.clone())], server()].concat();
    // Nothing in the bundle needs the webhook. The next command does.
    let mut install = rig.apply(&first, &[]).spawn();
    install.shut_on("pods-not-ready");
    rig.start_pod(serve());
    install.finish().assert_exit(0);
    assert!(rig.called());

    rig.ca = Cert::ca("new");
    let mut second = [vec![guarded(), rig.mutating(entry)], server()].concat();
    second[3]["spec"]["template"]["metadata"]["annotations"] = json!({"ca": "new"});
    let mut apply = rig.apply(&second, &[]).spawn();
    apply.shut_on("waiting for Service");
    rig.start_pod(marking());
    let old = rig.core(&format!("pods/{}", rig.pods[0].name));
    eventually("the old pod is told to end", || {
        !rig.api.get(&old)["metadata"]["deletionTimestamp"].is_null()
    });
    rig.remove_pod(0);
    apply.finish().assert_exit(0);
    assert_admitted(&rig.api.get(&rig.core("configmaps/guarded")));
}

#[test]
fn a_leftover_that_blocks_the_servers_needs_is_replaced_first() {
    let exempt = json!({"objectSelector": {"matchLabels": {"checked": "yes"}}});
    for entry in [exempt, json!({"failurePolicy": "Ignore"})] {
        let mut rig = Rig::new("leftover");
        rig.mutating_hook(json!({}))
            .until_refused("failed calling webhook");
        rig.ca = Cert::ca("new");
        let guarded = guarded().with(json!({"metadata": {"labels": {"checked": "yes"}}}));
        let bundle = [server(), vec![guarded, rig.mutating(entry)]].concat();
        let apply = rig.apply(&bundle, &[]).spawn();
        rig.start_pod(marking());
        apply.finish().assert_exit(0);
        assert_admitted(&rig.api.get(&rig.core("configmaps/guarded")));
    }
}

#[test]
fn a_server_that_writes_its_own_rules_or_registration_is_waited_for() {
    for is_named in [false, true] {
        let mut rig = Rig::new("runtime");
        let place = Rig::new("governed");
        let guarded = guarded().with(json!({"metadata": {"namespace": place.name}}));
        let everywhere = json!({"namespaceSelector": {"matchLabels": null, "matchExpressions": [
            {"key": "kubernetes.io/metadata.name", "operator": "In", "values": [rig.name, place.name]}]}});
        let mut bundle = [vec![guarded], server()].concat();
        for object in &mut bundle[1..] {
            object["metadata"]["namespace"] = json!(rig.name);
        }
        if !is_named {
            let blank = json!({"rules": [], "clientConfig": {"caBundle": ""}});
            bundle.push(rig.mutating(everywhere.clone().with(blank)));
        }
        let target = format!("service/{}/webhook", rig.name);
        let targets: &[&str] = if is_named { &[&target] } else { &[] };
        let mut apply = rig.apply(&bundle, targets).without("-n").spawn();
        apply.shut_on(if is_named {
            "not-registered"
        } else {
            "no-rules"
        });
        rig.start_pod(marking());
        rig.mutating_hook(everywhere);
        apply.finish().assert_exit(0);
        assert_admitted(&rig.api.get(&place.core("configmaps/guarded")));
        // What the server wrote is neither wiped nor fought over.
        let again = rig.apply(&bundle, targets).without("-n").run();
        assert!(!again.assert_exit(0).stderr.contains("warning"), "{again}");
        assert!(rig.called());
    }
}

#[test]
fn someone_elses_webhook_holds_only_what_it_would_refuse() {
    let mut rig = Rig::new("foreign");
    rig.silent_pod(true).service().mutating_hook(json!({}));
    rig.until_refused("failed calling webhook");
    let mut apply = rig
        .apply(&[guarded(), deployment("app", json!({}))], &[])
        .spawn();
    apply.shut_on("connection-refused");
    eventually("the other object is applied", || {
        rig.has(&rig.path("apps/v1", "deployments/app"))
    });
    rig.listen(0, marking());
    apply.finish().assert_exit(0);
    assert_admitted(&rig.api.get(&rig.core("configmaps/guarded")));
}

#[test]
fn a_dead_bystander_that_fails_open_is_passed_with_a_warning() {
    let mut rig = Rig::new("bystander");
    rig.hook(json!({"failurePolicy": "Ignore"}));
    let applied = rig.apply(&[guarded()], &["-o", "text"]).run();
    assert_eq!(applied.assert_exit(0).stdout, "configmap/guarded created\n");
    assert!(
        applied.stderr.contains("fails open and is not waited for"),
        "{applied}"
    );
}

#[test]
fn someone_elses_fail_open_webhook_is_waited_for_while_its_server_comes_up_unless_it_is_left_out() {
    let mut rig = Rig::new("starting");
    rig.silent_pod(false)
        .service()
        .mutating_hook(json!({"failurePolicy": "Ignore"}));
    let mut apply = rig.apply(&[guarded()], &[]).spawn();
    apply.shut_on("pods-not-ready");
    for way_out in ["--skip-fail-open", "--exclude=service/webhook"] {
        rig.apply(&[settings("hurried", json!({}))], &[way_out])
            .run()
            .assert_exit(0);
    }
    apply.stays_shut(std::time::Duration::from_secs(6));
    rig.listen(0, marking()).set_ready(0, true);
    apply.finish().assert_exit(0);
    assert_admitted(&rig.api.get(&rig.core("configmaps/guarded")));
}

#[test]
fn a_kind_that_an_operator_defines_later_is_waited_for() {
    let mut rig = Rig::new("later");
    let widget = object(
        &format!("{}/v1", rig.group),
        "Widget",
        "w",
        json!({"spec": {}}),
    );
    let mut apply = rig.apply(&[widget], &[]).spawn();
    apply.shut_on("does not serve Widget");
    rig.crd(&json!({"type": "object"}), &json!({}));
    assert_eq!(results(apply.finish().assert_exit(0)), ["created"]);
}
