//! `run -- helm uninstall`, and an upgrade that drops an operator.

use super::support::{Release, assert_says, start, with_each_helm};
use crate::apply::support::{Installing, settings};
use crate::delete::support::*;
use crate::lab::*;

with_each_helm!(
    an_uninstall_waits_for_finalizers_between_its_hooks,
    an_upgrade_drops_an_operator_in_order,
);

fn install(release: &mut Release, objects: &[Value]) {
    let install = start(release.templates(objects).upgrade(&[], &[]));
    release.rig.start_pod(protecting());
    install.finish().assert_exit(0);
}

fn an_uninstall_waits_for_finalizers_between_its_hooks(helm: &str) {
    let mut release = Release::new("uninstall", helm);
    let annotated = |name, key: &str, value: &str| {
        settings(name, json!({})).with(json!({"metadata": {"annotations": {key: value}}}))
    };
    let objects = vec![
        finalized(release.rig.widget("one")),
        annotated("before", "helm.sh/hook", "pre-delete"),
        annotated("after", "helm.sh/hook", "post-delete"),
        annotated("kept", "argocd.argoproj.io/sync-options", "Delete=false"),
    ];
    let objects = [release.rig.operator(), objects].concat();
    install(&mut release, &objects);
    let (rig, uninstall) = (&release.rig, |flags: &[&str]| {
        start(release.wrapped(&[], &[&["uninstall", "r"], flags].concat())).finish()
    });
    let before = remains(rig);
    uninstall(&["--dry-run"]).assert_exit(0);
    rig.api.create(&rig.widgets(), &rig.widget("theirs"));
    let refused = uninstall(&["--no-hooks"]);
    assert_says(
        refused.assert_exit(1),
        &format!("Widget {}/theirs", rig.name),
    );
    assert_eq!(remains(rig), before);
    rig.api.delete(&format!("{}/theirs", rig.widgets()));

    rig.operating(
        || {},
        || uninstall(&["--wait", "--keep-history", "--timeout=50s"]),
    )
    .assert_exit(0);
    assert_eq!(remains(rig), [r#""after""#, r#""before""#, r#""kept""#]);
    assert_eq!(release.history(), ["uninstalled"]);
    let was_seen = |name: &str| {
        rig.requests()
            .iter()
            .any(|call| call.review["request"]["name"] == name)
    };
    assert!(was_seen("before") && !was_seen("after"));
}

fn an_upgrade_drops_an_operator_in_order(helm: &str) {
    let mut release = Release::new("drops", helm);
    let (stays, configuration) = (
        settings("stays", json!({})),
        release.rig.mutating(release.rig.on_every_write()),
    );
    let objects = vec![
        configuration,
        finalized(settings("managed", json!({}))),
        stays.clone(),
    ];
    install(&mut release, &[stopping_server(), objects].concat());
    let upgrade = || start(release.templates(&[stays]).upgrade(&[], &[])).finish();
    release.rig.operating(|| {}, upgrade).assert_exit(0);
    // Nothing waits for the last objects to go, as under Helm alone.
    eventually("only what the new revision has is left", || {
        remains(&release.rig) == [r#""stays""#]
    });
    assert_eq!(release.history(), ["superseded", "deployed"]);
}
