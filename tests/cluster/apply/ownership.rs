//! `apply` beside kubectl, and beside whatever else writes to the same objects.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::support::*;
use crate::lab::relay::Relay;
use crate::lab::*;

#[test]
fn it_takes_over_from_kubectl_and_hands_back() {
    for way in ["--server-side=false", "--server-side=true"] {
        let rig = Rig::new("takeover");
        let bundle = |values: Value| {
            let secret = object("v1", "Secret", "s", json!({"stringData": values}));
            let app = deployment("app", json!({"metadata": {"annotations": values}}));
            [settings("c", values), secret, app]
        };
        let assert_holds = |values: Value| {
            assert_eq!(
                rig.api.get(&rig.core("configmaps/c"))["data"],
                values,
                "{way}"
            );
            let app = rig.api.get(&rig.path("apps/v1", "deployments/app"));
            assert_eq!(
                app["spec"]["template"]["metadata"]["annotations"], values,
                "{way}"
            );
        };
        rig.kubectl_apply(&bundle(json!({"kept": "1", "dropped": "1"})), &[way])
            .assert_exit(0);
        let ours = json!({"kept": "2", "added": "2"});
        let applied = rig.apply(&bundle(ours.clone()), &[]).run();
        assert_eq!(results(applied.assert_exit(0)), ["configured"; 3]);
        assert_holds(ours);
        if way.ends_with("false") {
            let secret = rig.api.get(&rig.core("secrets/s"));
            assert_eq!(secret["data"], json!({"kept": b64("2"), "added": b64("2")}));
            let back = rig.kubectl_apply(&bundle(json!({"kept": "3"})), &[]);
            assert_eq!(back.assert_exit(0).stderr, "");
            assert_holds(json!({"kept": "3"}));
        }
        rig.apply(&bundle(json!({"last": "4"})), &[])
            .run()
            .assert_exit(0);
        assert_holds(json!({"last": "4"}));
    }
}

#[test]
fn an_object_that_moves_to_a_new_version_is_read_once_that_is_served() {
    let rig = Rig::new("moved");
    let bundle = |versions: &[&str], spec: Value| {
        let schema = json!({"type": "object", "additionalProperties": {"type": "string"}});
        let version = format!("{}/{}", rig.group, versions.last().unwrap());
        let widget = object(&version, "Widget", "w", json!({"spec": spec}));
        [rig.crd_object(&schema, versions), widget]
    };
    let old = bundle(&["v1"], json!({"changed": "1", "dropped": "1"}));
    eventually("kubectl has applied it", || {
        rig.kubectl_apply(&old, &[]).code == Some(0)
    });

    // The real API server lags too, but for only a few milliseconds.
    let (new_version, asked) = (format!("/apis/{}/v2", rig.group), AtomicUsize::new(0));
    let relay = Relay::answering(&rig.api, move |request| {
        (request.path.starts_with(&new_version) && asked.fetch_add(1, Ordering::Relaxed) < 4)
            .then(|| Reply::json(&json!({})).status(404))
    });
    rig.apply(&bundle(&["v1", "v2"], json!({"changed": "2"})), &[])
        .env("KUBECONFIG", kubeconfig(&relay.url, &admin_token()))
        .run()
        .assert_exit(0);
    let widget = rig.path(&format!("{}/v1", rig.group), "widgets/w");
    assert_eq!(rig.api.get(&widget)["spec"], json!({"changed": "2"}));
}

#[test]
fn kubectl_can_change_what_apply_created() {
    for way in ["--server-side=false", "--server-side=true"] {
        let rig = Rig::new("handback");
        rig.apply(&[settings("c", json!({"a": "1"}))], &[])
            .run()
            .assert_exit(0);
        rig.kubectl_apply(&[settings("c", json!({"a": "2"}))], &[way])
            .assert_exit(0);
        assert_eq!(rig.api.get(&rig.core("configmaps/c"))["data"]["a"], "2");
    }
}

#[test]
fn another_managers_field_is_a_conflict_until_it_is_forced() {
    let rig = Rig::new("conflict");
    let bundle = [settings("c", json!({"a": "ours"}))];
    rig.api.create(
        &rig.core("configmaps?fieldManager=other"),
        &settings("c", json!({"a": "theirs", "b": "theirs"})),
    );
    let refused = rig.apply(&bundle, &[]).run();
    assert!(
        refused.assert_exit(1).stdout.contains("--force-conflicts"),
        "{refused}"
    );
    rig.apply(&bundle, &["--force-conflicts", "--field-manager=ci & co"])
        .run()
        .assert_exit(0);
    let stored = rig.api.get(&rig.core("configmaps/c"));
    assert_eq!(stored["data"], json!({"a": "ours", "b": "theirs"}));
    assert!(
        stored["metadata"]["managedFields"]
            .to_string()
            .contains("\"ci & co\"")
    );
}

#[test]
fn an_injected_ca_outlives_the_placeholder_in_the_file() {
    let mut rig = Rig::new("injected");
    let bundle = [rig.mutating(json!({"clientConfig": {"caBundle": "Cg=="}}))];
    rig.kubectl_apply(&bundle, &[]).assert_exit(0);
    rig.mutating_hook(json!({}));
    for flags in [&[][..], &["--force-conflicts"]] {
        rig.apply(&bundle, flags).run().assert_exit(0);
        let stored = rig.api.get(&format!("{MUTATING}/{}", rig.name));
        assert_eq!(
            stored["webhooks"][0]["clientConfig"]["caBundle"],
            b64(&rig.ca.pem)
        );
    }
}

#[test]
fn values_are_stored_as_written_and_a_secrets_only_in_its_data() {
    let rig = Rig::new("values");
    let data = json!({"odd": "a\u{85}b\u{2028}c\u{7f}😀", "large": "x".repeat(300_000)});
    let secret = object("v1", "Secret", "s", json!({"stringData": {"a": "hunter2"}}));
    rig.apply(&[settings("c", data.clone()), secret], &[])
        .run()
        .assert_exit(0);
    assert!(rig.api.get(&rig.core("configmaps/c"))["data"] == data);
    let secret = rig.api.get(&rig.core("secrets/s"));
    assert_eq!(secret["data"]["a"], b64("hunter2"));
    let metadata = secret["metadata"].to_string();
    assert!(
        !metadata.contains("hunter2") && !metadata.contains(&b64("hunter2")),
        "{metadata}"
    );
}

#[test]
fn an_account_that_may_only_write_its_objects_sends_nothing_but_their_patches() {
    let (rig, place) = (Rig::new("writer"), Rig::new("written"));
    let account = rig.account(&[may("get create patch", "", "configmaps")]);
    let bundle = [settings("a", json!({})), settings("b", json!({}))];
    place
        .apply(&bundle, &[])
        .account(&account)
        .run()
        .assert_exit(0);
    let writes = || {
        account
            .requests()
            .into_iter()
            .filter(|event| !event.is_harmless())
            .map(|event| event.verb)
            .collect::<Vec<_>>()
    };
    eventually("the audit log has both writes", || writes().len() >= 2);
    assert_eq!(writes(), ["patch", "patch"]);
    // A rig that is dropped asserts that its accounts wrote nothing.
    std::mem::forget(rig);
}

#[test]
fn what_another_manager_has_since_written_stays_until_the_files_change_it() {
    let rig = Rig::new("since");
    let secret = object(
        "v1",
        "Secret",
        "s",
        json!({"data": {"tls.crt": "", "password": b64("first")}}),
    );
    let bundle = |value| [settings("c", json!({"a.b": value})), secret.clone()];
    rig.apply(&bundle("file"), &[]).run().assert_exit(0);
    rig.api.patch(
        &rig.core("configmaps/c?fieldManager=tuner"),
        &json!({"data": {"a.b": "tuned"}}),
    );
    rig.api.patch(
        &rig.core("secrets/s?fieldManager=rotator"),
        &json!({"data": {"tls.crt": b64("real"), "password": b64("rotated")}}),
    );

    let again = rig.apply(&bundle("file"), &[]).run();
    assert_eq!(results(again.assert_exit(0)), ["unchanged"; 2]);
    assert!(
        again.stderr.contains("keeps what tuner wrote: .data.a.b")
            && !again.stderr.contains("warning"),
        "{again}"
    );
    assert_eq!(
        results(rig.apply(&bundle("new"), &[]).run().assert_exit(1))[0],
        "refused"
    );
    rig.apply(&bundle("new"), &["--force-conflicts"])
        .run()
        .assert_exit(0);
    assert_eq!(rig.api.get(&rig.core("configmaps/c"))["data"]["a.b"], "new");
    assert_eq!(
        rig.api.get(&rig.core("secrets/s"))["data"]["tls.crt"],
        b64("real")
    );
}

#[test]
fn a_crd_that_drops_its_conversion_takes_the_injected_ca_with_it() {
    let rig = Rig::new("unconverted");
    let plain = rig.crd_object(&json!({"type": "object"}), &["v1"]);
    let client = rig.client_config().with(json!({"caBundle": null}));
    let webhook = json!({"clientConfig": client, "conversionReviewVersions": ["v1"]});
    let converted = plain
        .clone()
        .with(json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}));
    let path = format!(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.{}",
        rig.group
    );
    rig.kubectl_apply(std::slice::from_ref(&converted), &[])
        .assert_exit(0);
    let injected = json!({"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": b64(&rig.ca.pem)}}}}});
    rig.api
        .patch(&format!("{path}?fieldManager=injector"), &injected);

    rig.apply(&[plain, settings("c", json!({}))], &[])
        .run()
        .assert_exit(0);
    assert_eq!(
        rig.api.get(&path)["spec"]["conversion"],
        json!({"strategy": "None"})
    );
    rig.apply(&[converted], &[]).run().assert_exit(0);
    rig.api.delete(&path);
}

#[test]
fn what_only_a_client_side_apply_can_express_goes_in_as_under_kubectl() {
    let rig = Rig::new("shapes");
    let twice = |value| json!({"spec": {"containers": [{"name": "c", "image": "i", "env": [{"name": "A", "value": "1"}, {"name": "A", "value": value}]}]}});
    let first = [
        deployment("recreated", json!({})),
        deployment("repeats", twice("2")),
    ];
    let second = [
        first[0]
            .clone()
            .with(json!({"spec": {"strategy": {"type": "Recreate"}}})),
        deployment("repeats", twice("3")),
    ];
    for (bundle, result) in [
        (&first, "created"),
        (&second, "configured"),
        (&second, "unchanged"),
    ] {
        assert_eq!(
            results(rig.apply(bundle, &[]).run().assert_exit(0)),
            [result; 2]
        );
    }
    let stored = rig.api.get(&rig.path("apps/v1", "deployments/repeats"));
    assert_eq!(
        stored["spec"]["template"]["spec"]["containers"][0]["env"][1]["value"],
        "3"
    );
}
