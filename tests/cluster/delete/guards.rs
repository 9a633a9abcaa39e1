//! Nothing is lost that was not asked for.

use super::support::*;
use crate::apply::support::*;
use crate::lab::*;

fn namespace(rig: &Rig) -> Value {
    object("v1", "Namespace", &rig.name, json!({}))
}

#[test]
fn others_objects_stop_a_removal_before_any_delete() {
    let mut rig = Rig::new("others");
    let bundle = [rig.operator(), vec![rig.widget("ours"), namespace(&rig)]].concat();
    rig.install(&bundle);
    let (before, team) = (remains(&rig), format!("{}-team", rig.name));
    rig.namespace(&team, json!({}));
    let elsewhere = rig
        .widgets()
        .replace(&format!("/{}/", rig.name), &format!("/{team}/"));
    rig.api.create(&elsewhere, &rig.widget("theirs"));
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claims = rig.core("persistentvolumeclaims");
    rig.api.create(
        &claims,
        &json!({"metadata": {"name": "data"}, "spec": spec}),
    );

    for flags in [&[][..], &["--dry-run"]] {
        rig.delete(&bundle, flags)
            .run()
            .assert_exit(1)
            .assert_mentions(&format!("Widget {team}/theirs"))
            .assert_mentions(&format!("PersistentVolumeClaim {}/data", rig.name));
    }
    let shown = rig
        .delete(&bundle, &["--dry-run", "--cascade-others"])
        .run();
    assert_eq!(
        shown.assert_exit(0).report["cascades"][0]["contents"][0]["name"],
        "theirs"
    );
    assert_eq!(remains(&rig), before);
    assert!(rig.is_whole(&format!("{}/ours", rig.widgets())));

    // A mark on an object that no file holds keeps its namespace, even so.
    let mark = json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}});
    rig.api.patch(&format!("{claims}/data"), &mark);
    let finished = rig.delete(&bundle, &["--cascade-others"]).run();
    assert_eq!(results(finished.assert_exit(0))[6..], ["kept", "deleted"]);
    assert!(rig.is_whole(&format!("{claims}/data")));
    assert_eq!(remains(&rig), [""; 0]);
}

#[test]
fn a_bad_file_or_a_forbidden_list_stops_a_removal_before_any_delete() {
    let rig = Rig::new("doubt");
    let mut bundle = vec![settings("plain", json!({})), namespace(&rig)];
    rig.apply(&bundle, &[]).run().assert_exit(0);
    let (rbac, name) = (
        "/apis/rbac.authorization.k8s.io/v1",
        json!({"name": rig.name}),
    );
    let rules = [may("*", "", "*")];
    rig.own(
        &format!("{rbac}/clusterroles"),
        &json!({"metadata": name, "rules": rules}),
    );
    let binding = json!({"metadata": name, "roleRef": {"kind": "ClusterRole", "name": rig.name},
        "subjects": [{"kind": "User", "name": rig.name}]});
    rig.own(&format!("{rbac}/clusterrolebindings"), &binding);
    eventually("the namespace is what stops it", || {
        let finished = rig.delete(&bundle, &["--as", &rig.name]).run();
        finished
            .assert_exit(1)
            .mentions("what it holds is not known: cannot list")
    });
    bundle.push(object("v1", "ConfigMop", "typo", json!({})));
    rig.delete(&bundle, &[]).run().assert_exit(2);
    assert!(rig.is_whole(&rig.core("configmaps/plain")));
}

#[test]
fn what_appears_during_a_removal_is_not_deleted() {
    let mut rig = Rig::new("meanwhile");
    let objects = vec![
        finalized(rig.widget("one")),
        settings("replaced", json!({})),
    ];
    let bundle = [rig.operator(), objects].concat();
    rig.install(&bundle);
    let (one, replaced) = (
        format!("{}/one", rig.widgets()),
        rig.core("configmaps/replaced"),
    );
    let removal = rig.delete(&bundle, &[]).spawn();
    eventually("the removal has begun", || !rig.is_whole(&one));
    rig.api.delete(&replaced);
    rig.api
        .create(&rig.core("configmaps"), &settings("replaced", json!({})));
    let finished = rig.operating(|| {}, || removal.finish());
    finished
        .assert_exit(1)
        .assert_mentions("another object has taken its name");
    assert!(rig.is_whole(&replaced) && rig.called());

    rig.api
        .create(&rig.widgets(), &finalized(rig.widget("one")));
    let removal = rig.delete(&bundle, &[]).spawn();
    eventually("the removal has begun", || !rig.is_whole(&one));
    rig.api.create(&rig.widgets(), &rig.widget("late"));
    let finished = rig.operating(|| {}, || removal.finish());
    finished
        .assert_exit(1)
        .assert_mentions(&format!("Widget {}/late", rig.name));
    assert!(rig.is_whole(&format!("{}/late", rig.widgets())));
}

#[test]
fn a_configuration_of_another_tool_is_named_and_stays() {
    let mut rig = Rig::new("left");
    rig.install(&stopping_server());
    let (path, before) = (format!("{VALIDATING}/{}", rig.name), remains(&rig));
    rig.hook(json!({}));
    rig.api.patch(
        &path,
        &json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "theirs"}}}),
    );
    let words = format!(
        "ValidatingWebhookConfiguration {} belongs to Helm",
        rig.name
    );
    rig.delete(&stopping_server(), &[])
        .run()
        .assert_exit(1)
        .assert_mentions(&words);
    assert_eq!(remains(&rig)[1..], before);

    // One that fails open blocks nothing, so the server goes.
    rig.hook(json!({"failurePolicy": "Ignore"}));
    rig.delete(&stopping_server(), &[])
        .run()
        .assert_exit(1)
        .assert_mentions(&words);
    assert_eq!(remains(&rig), [path]);
}
