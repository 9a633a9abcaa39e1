//! `run -- helm uninstall`, and an upgrade that drops an operator.

use std::process::Command;

use super::support::{Release, assert_says, start, with_each_helm};
use crate::apply::support::{Installing, settings};
use crate::delete::support::*;
use crate::lab::*;

with_each_helm!(
    an_uninstall_waits_for_finalizers_between_its_hooks,
    an_upgrade_drops_an_operator_in_order,
    a_rollback_drops_an_operator_in_order,
    a_foreground_uninstall_leaves_nothing,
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

/// A server whose webhook sees every write, an object with its finalizer, and then `more`.
fn operator_and(release: &Release, more: &[Value]) -> Vec<Value> {
    let configuration = release.rig.mutating(release.rig.on_every_write());
    let managed = finalized(settings("managed", json!({})));
    [&stopping_server()[..], &[configuration, managed], more].concat()
}

/// Nothing waits for the last objects to go, as under Helm alone.
fn assert_leaves(release: &Release, command: Command, names: &[&str]) {
    let finished = release.rig.operating(|| {}, || start(command).finish());
    finished.assert_exit(0);
    eventually("the operator and its objects are gone", || {
        remains(&release.rig) == names
    });
}

fn an_upgrade_drops_an_operator_in_order(helm: &str) {
    let mut release = Release::new("drops", helm);
    let stays = [settings("stays", json!({}))];
    let objects = operator_and(&release, &stays);
    install(&mut release, &objects);
    let upgrade = release.templates(&stays).upgrade(&[], &[]);
    assert_leaves(&release, upgrade, &[r#""stays""#]);
    assert_eq!(release.history(), ["superseded", "deployed"]);
}

fn a_rollback_drops_an_operator_in_order(helm: &str) {
    let mut release = Release::new("rolls-back", helm);
    let stays = [settings("stays", json!({}))];
    let first = release.templates(&stays).upgrade(&[], &[]);
    start(first).finish().assert_exit(0);
    let objects = operator_and(&release, &stays);
    install(&mut release, &objects);
    let rollback = release.wrapped(&[], &["rollback", "r", "1"]);
    assert_leaves(&release, rollback, &[r#""stays""#]);
    assert_eq!(release.history(), ["superseded", "superseded", "deployed"]);
}

fn a_foreground_uninstall_leaves_nothing(helm: &str) {
    let mut release = Release::new("foreground", helm);
    let objects = operator_and(&release, &[]);
    install(&mut release, &objects);
    let uninstall = release.wrapped(&[], &["uninstall", "r", "--cascade=foreground"]);
    assert_leaves(&release, uninstall, &[]);
}
