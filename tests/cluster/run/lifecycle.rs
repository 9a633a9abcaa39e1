//! A release from its install to its removal, and the ways in which it can fail.

use super::support::*;
use crate::lab::*;

with_each_helm!(
    installs_upgrades_with_a_new_ca_rolls_back_and_uninstalls,
    a_webhook_that_never_works_fails_helm_and_atomic_cleans_up,
    atomic_rolls_a_failed_upgrade_back,
    ctrl_c_lets_helm_record_the_failure,
    a_denial_is_final,
);

fn atomic(helm: &str) -> &'static str {
    match helm {
        HELM3 => "--atomic",
        _ => "--rollback-on-failure",
    }
}

fn installed(name: &str, helm: &str) -> Release {
    let mut release = Release::new(name, helm);
    let first = release.widget("first");
    release.templates(&release.bundle(json!({}), std::slice::from_ref(&first)));
    let mut install = start(release.upgrade(&[], &[]));
    install.shut_on(WAITING);
    assert_eq!(release.live(&first), None);
    release.start_pod();
    install.finish().assert_exit(0);
    release.assert_admitted(&first);
    assert_eq!(release.history(), ["deployed"]);
    release
}

fn installs_upgrades_with_a_new_ca_rolls_back_and_uninstalls(helm: &str) {
    let mut release = installed("life", helm);
    let manifest = release.helm(&["get", "manifest", "r"]).stdout;
    assert_eq!(manifest.matches("# Source:").count(), 5, "{manifest}");
    release
        .helm(&["upgrade", "r", &release.chart])
        .assert_exit(0);
    release.helm(&["rollback", "r", "1"]).assert_exit(0);

    let old_ca = std::mem::replace(&mut release.rig.ca, Cert::ca("new"));
    let (first, second) = (release.widget("first"), release.widget("second"));
    let resized = first.clone().with(json!({"spec": {"size": 2}}));
    let objects = release.bundle(json!({}), &[resized, second.clone()]);
    let mut upgrade = start(release.templates(&objects).upgrade(&[], &[]));
    upgrade.shut_on(WAITING);
    release.start_pod();
    upgrade.finish().assert_exit(0);
    release.assert_admitted(&second);
    assert_eq!(release.live(&first).unwrap()["spec"]["size"], 2);

    release.rig.ca = old_ca;
    let mut rollback = start(release.wrapped(&[], &["rollback", "r", "1"]));
    rollback.shut_on(WAITING);
    release.start_pod();
    rollback.finish().assert_exit(0);
    assert_eq!(release.live(&first).unwrap()["spec"]["size"], 1);
    assert_eq!((release.live(&second), release.history().len()), (None, 5));

    release.helm(&["uninstall", "r"]).assert_exit(0);
    release.assert_gone(&objects);
}

fn a_webhook_that_never_works_fails_helm_and_atomic_cleans_up(helm: &str) {
    let mut release = Release::new("never", helm);
    let secret = object("v1", "Secret", "s", json!({"stringData": {"a": "hunter2"}}));
    let objects = release.bundle(json!({}), &[release.widget("w"), secret]);
    release.templates(&objects);
    let install = start(release.upgrade(&["--timeout=15s"], &[atomic(helm)]));
    let pod = release.rig.adopt_pod();
    release.rig.set_waiting(pod, "ImagePullBackOff");
    let failed = install.finish();
    failed.assert_exit(1);
    let (_, helms) = failed.stderr.split_once("Error: ").unwrap();
    let (helms, ours) = helms.split_once("  why: ").unwrap();
    assert!(
        helms.contains("webhook-await: gave up holding Widget"),
        "{failed}"
    );
    assert!(
        helms.contains("ImagePullBackOff") && ours.contains("  fix: "),
        "{failed}"
    );
    assert!(!failed.to_string().contains("hunter2"));
    release.assert_gone(&objects);
}

fn atomic_rolls_a_failed_upgrade_back(helm: &str) {
    let mut release = installed("atomic", helm);
    let old_ca = std::mem::replace(&mut release.rig.ca, Cert::ca("new"));
    let second = release.widget("second");
    release.templates(&release.bundle(json!({}), &[release.widget("first"), second.clone()]));
    let upgrade = start(release.upgrade(&["--timeout=10s"], &[atomic(helm)]));
    let stuck = release.rig.adopt_pod();
    release.end_pod(stuck);
    let failed = upgrade.finish();
    assert_says(failed.assert_exit(1), "has been rolled back");
    assert_eq!(release.history(), ["superseded", "failed", "deployed"]);
    assert_eq!(release.live(&second), None);
    let configuration = release.live(&release.configuration(json!({}))).unwrap();
    let bundle = &configuration["webhooks"][0]["clientConfig"]["caBundle"];
    assert_eq!(*bundle, b64(old_ca.pem));
}

fn ctrl_c_lets_helm_record_the_failure(helm: &str) {
    let release = Release::new("ctrl-c", helm);
    let widget = release.widget("w");
    let fails_open = json!({"failurePolicy": "Ignore"});
    let objects = release.bundle(fails_open, std::slice::from_ref(&widget));
    let mut command = release.templates(&objects).upgrade(&[], &[]);
    command.env("TMPDIR", release.temporary());
    let mut install = start(command);
    install.shut_on(WAITING);
    assert_eq!(release.leftovers(), 1);
    install.signal("INT");
    let interrupted = install.finish();
    assert!(
        interrupted
            .assert_exit(1)
            .stdout
            .contains("has been cancelled"),
        "{interrupted}"
    );
    assert_eq!((release.leftovers(), release.live(&widget)), (0, None));
    assert_eq!(release.history(), ["failed"]);
    release.helm(&["uninstall", "r"]).assert_exit(0);
    release.assert_gone(&objects);
}

fn a_denial_is_final(helm: &str) {
    let mut release = Release::new("denial", helm);
    release.templates(&release.bundle(json!({}), &[release.widget("denied")]));
    let install = start(release.upgrade(&[], &[]));
    release.start_pod();
    let failed = install.finish();
    assert_says(
        failed.assert_exit(1),
        "denied the request: it has that name",
    );
    assert!(!failed.stderr.contains("gave up"), "{failed}");
}
