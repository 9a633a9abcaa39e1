//! What the gate asks for as it comes: the proof `called`, every operation, and every pair of versions.

use super::support::*;
use crate::lab::scenes::with_descriptors;
use crate::lab::*;

#[test]
fn a_missing_permission_does_not_open_the_gate_behind_a_proxy() {
    let mut rig = Rig::new("default-proof");
    rig.behind_proxy("503 Service Unavailable")
        .pod()
        .service()
        .hook(json!({}))
        .until_refused("Service Unavailable");
    let account = rig.reader(&[may("get", "", "services/proxy")]);
    let wait = || rig.wait().account(&account).without("--require");
    let gate = wait().run();
    assert_eq!(gate.code, Some(3), "{gate}");
    gate.assert_says("configmaps")
        .assert_says("--require routed");
    rig.check().account(&account).run().assert_proof("routed");

    rig.grant(&account, &[may("create", "", "configmaps")]);
    wait().spawn().shut_on("api-server-proxy");
}

#[test]
fn a_webhook_that_breaks_on_a_delete_holds_all_but_what_deletes_nothing() {
    let mut rig = Rig::new("every-operation");
    let everything = rule("", "configmaps").with(json!({"operations": ["*"]}));
    rig.pod()
        .service()
        .hook(json!({"rules": [everything]}))
        .until_called();
    rig.wait().run().assert_proof("called");
    let kept = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kept"}});
    rig.api.create(&rig.core("configmaps"), &kept);

    let no_deletes =
        serve().answer(
            |request| match request.review["request"]["operation"].as_str() {
                Some("DELETE") => Reply::new(500, "nil object"),
                _ => request.allow(),
            },
        );
    rig.listen(0, no_deletes);
    let deleted = rig.api.send(
        "DELETE",
        &rig.core("configmaps/kept"),
        Some(&json!({"dryRun": ["All"]})),
    );
    assert!(deleted.message().contains("nil object"));
    shut(|| rig.check(), "http-status", &["that is for DELETE"]);
    let file = rig.file("kept.yaml", kept.to_string());
    rig.gate(&["wait", "-f", &file])
        .run()
        .assert_proof("called");
}

#[test]
fn a_manifest_that_drops_the_selected_label_still_meets_the_webhook() {
    let mut rig = Rig::new("old-labels");
    let named =
        |name: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
    let labelled = named("truth").with(json!({"metadata": {"labels": {"checked": "yes"}}}));
    rig.api.create(&rig.core("configmaps"), &labelled);
    rig.truth = Truth {
        method: "PUT",
        ..Truth::create(&rig.core("configmaps/truth?dryRun=All"), named("truth"))
    };
    let selector = json!({"objectSelector": {"matchLabels": {"checked": "yes"}}});
    rig.silent_pod(true)
        .service()
        .hook(selector)
        .until_refused("connection refused");

    let [stored, new] = ["truth", "new"].map(|name| rig.file(name, named(name).to_string()));
    shut(
        || rig.gate(&["check", "-f", &stored]),
        "connection-refused",
        &[],
    );
    rig.gate(&["check", "-f", &new]).run().assert_ready();
}

/// On a cluster of its own, as its CRDs would slow other tests.
#[test]
fn many_crds_take_one_watch_and_none_is_passed_over() {
    const KINDS: usize = 48;
    let cluster = Cluster::private(&[]);
    let mut rig = Rig::on(&cluster, "many-crds");
    rig.pod().service().hook(json!({})).until_called();
    let name = |n: usize| format!("kind{n}s.{}", rig.group);
    let mut objects = String::new();
    for n in 0..KINDS {
        let names = json!({"plural": format!("kind{n}s"), "kind": format!("Kind{n}")});
        let named = json!({"metadata": {"name": name(n)}, "spec": {"names": names}});
        let crd = rig.crd_object(&json!({"type": "object"}), &["v1", "v2"]);
        rig.api.create(CRDS, &crd.with(named));
        objects += &json!({"apiVersion": format!("{}/v1", rig.group), "kind": format!("Kind{n}"), "metadata": {"name": "a"}}).to_string();
    }
    let wait = rig.gate(&["wait", "-f", &rig.file("all.json", objects)]);
    Running::start(with_descriptors(40, &wait.command()), Vec::new())
        .finish()
        .assert_ready();

    // The record of who set the conversion is edited away.
    let path = format!("{CRDS}/{}", name(7));
    let record = rig.api.get(&path)["metadata"]["managedFields"].take();
    let webhook = json!({"clientConfig": rig.client_config(), "conversionReviewVersions": ["v1"]});
    rig.api.patch(
        &path,
        &json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}),
    );
    rig.api
        .patch(&path, &json!({"metadata": {"managedFields": record}}));
    let gate = rig.wait().run();
    assert_eq!(
        gate.assert_ready().each("kind"),
        ["validating", "conversion"]
    );
}
