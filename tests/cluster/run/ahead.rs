//! Releases that Helm's own order would break, and those that no order can mend.

use super::support::*;
use crate::lab::*;

with_each_helm!(
    a_configuration_goes_ahead_of_what_it_would_miss,
    a_release_that_helmfile_starts_is_ordered_too,
    a_changed_configuration_goes_ahead_in_an_upgrade,
    a_ca_that_a_hook_patches_in_is_not_waited_for,
    a_webhook_that_insists_before_its_hook_has_run_is_refused,
    a_later_hook_waits_for_a_webhook_that_fails_open,
    a_configuration_that_is_an_earlier_hook_counts,
    a_dead_bystander_holds_nothing,
    an_object_that_is_converted_waits_to_be_written_and_to_be_read,
    a_webhook_that_registers_itself_is_named,
);

/// Helm writes ConfigMaps before Deployments, and those before any configuration.
fn on_settings(release: &Release, guarded: &Value) -> Vec<Value> {
    let entry = json!({"rules": [rule("", "configmaps")], "failurePolicy": "Ignore"});
    [
        release.server(),
        vec![release.configuration(entry), guarded.clone()],
    ]
    .concat()
}

fn a_configuration_goes_ahead_of_what_it_would_miss(helm: &str) {
    let mut release = Release::new("ahead", helm);
    let objects = on_settings(&release, &settings("guarded"));
    let mut install = start(release.templates(&objects).upgrade(&[], &["--wait"]));
    install.shut_on("sending MutatingWebhookConfiguration");
    let ahead: Vec<Value> = objects[..1]
        .iter()
        .flat_map(|it| release.live(it))
        .collect();
    release.start_pod();
    install.finish().assert_exit(0);
    release.assert_admitted(&settings("guarded"));
    assert_eq!(release.history(), ["deployed"]);

    // The Service was written once, and is owned as if Helm had sent it.
    let service = release.live(&objects[0]).unwrap();
    assert_eq!(ahead, std::slice::from_ref(&service));
    let owner = &service["metadata"]["managedFields"][0];
    let operation = if helm == HELM3 { "Update" } else { "Apply" };
    assert!(
        owner["manager"] == "helm" && owner["operation"] == operation,
        "{owner}"
    );
    release
        .helm(&["upgrade", "r", &release.chart])
        .assert_exit(0);
    release.helm(&["uninstall", "r"]).assert_exit(0);
    release.assert_gone(&objects);
}

fn a_release_that_helmfile_starts_is_ordered_too(helm: &str) {
    let mut release = Release::new("helmfile", helm);
    release.templates(&on_settings(&release, &settings("guarded")));
    let entry = json!({"name": "r", "namespace": release.rig.name, "chart": release.chart});
    let state = format!("helmBinary: {}\nreleases:\n  - {entry}\n", release.helm);
    let file = release.rig.file("helmfile.yaml", state);
    let mut sync = start(run(&[], &[&tool("HELMFILE"), "sync", "--file", &file]));
    sync.shut_on("sending MutatingWebhookConfiguration");
    release.start_pod();
    sync.finish().assert_exit(0);
    release.assert_admitted(&settings("guarded"));
    assert_eq!(release.history(), ["deployed"]);
}

fn a_configuration_that_is_an_earlier_hook_counts(helm: &str) {
    let mut release = Release::new("earlier", helm);
    let mut objects = on_settings(&release, &settings("guarded"));
    let configuration = objects.len() - 2;
    objects[configuration]["metadata"]["annotations"] = json!({"helm.sh/hook": "pre-install"});
    let mut install = start(release.templates(&objects).upgrade(&[], &[]));
    install.shut_on("sending Deployment");
    release.start_pod();
    install.finish().assert_exit(0);
    release.assert_admitted(&settings("guarded"));
}

fn a_changed_configuration_goes_ahead_in_an_upgrade(helm: &str) {
    let mut release = Release::new("changed", helm);
    release.templates(&on_settings(&release, &settings("old")));
    release
        .helm(&["install", "r", &release.chart])
        .assert_exit(0);
    release.start_pod();

    release.rig.ca = Cert::ca("new");
    let objects = on_settings(&release, &settings("new"));
    let upgrade = start(release.templates(&objects).upgrade(&[], &[]));
    release.start_pod();
    upgrade.finish().assert_exit(0);
    release.assert_admitted(&settings("new"));
    assert_eq!(release.history(), ["superseded", "deployed"]);
}

/// A release without a webhook, whose chart then gains one.
fn gains_a_webhook(helm: &str) -> (Release, Vec<Value>) {
    let release = Release::new("gains", helm);
    release.templates(&[settings("old")]);
    release
        .helm(&["install", "r", &release.chart])
        .assert_exit(0);
    let objects = on_settings(&release, &settings("new"));
    release.templates(&objects);
    (release, objects)
}

#[test]
fn a_new_object_goes_ahead_in_a_server_side_upgrade() {
    let (mut release, _) = gains_a_webhook(HELM4);
    let upgrade = start(release.upgrade(&[], &[]));
    release.start_pod();
    upgrade.finish().assert_exit(0);
    release.assert_admitted(&settings("new"));
}

/// Returns the release, as it was.
fn assert_refused(helm: &str, flags: &[&str]) -> Release {
    let (release, objects) = gains_a_webhook(helm);
    let refused = start(release.upgrade(&[], flags)).finish();
    assert_says(refused.assert_exit(1), "use Helm 4 with --server-side=true");
    assert_eq!(release.history(), ["deployed"]);
    assert!(objects.iter().all(|object| release.live(object).is_none()));
    release
}

#[test]
fn a_client_side_upgrade_that_needs_the_same_is_refused_before_any_write() {
    assert_refused(HELM4, &["--server-side=false"]);
    let release = assert_refused(HELM3, &[]);

    // The reason for the refusal: Helm 3 fails at an object that appears after its first look.
    let early = json!({"metadata": {"annotations": {"helm.sh/hook": "pre-upgrade"}}});
    release.templates(&[settings("new"), settings("new").with(early)]);
    let alone = release.helm(&["upgrade", "r", &release.chart]);
    assert_says(
        alone.assert_exit(1),
        "no ConfigMap with the name \"new\" found",
    );
}

/// The lab runs no Job, so the install stays at this hook.
fn patched_by_a_hook(helm: &str, policy: &str) -> (Release, Vec<Value>) {
    let release = Release::new("hook", helm);
    let pod = pod_template().with(json!({"metadata": null, "spec": {"restartPolicy": "Never"}}));
    let job = json!({"metadata": {"annotations": {"helm.sh/hook": "post-install"}},
        "spec": {"template": pod}});
    let entry = json!({"failurePolicy": policy, "clientConfig": {"caBundle": null}});
    let own = [release.widget("w"), object("batch/v1", "Job", "patch", job)];
    let objects = release.bundle(entry, &own);
    release.templates(&objects);
    (release, objects)
}

fn a_ca_that_a_hook_patches_in_is_not_waited_for(helm: &str) {
    let (release, objects) = patched_by_a_hook(helm, "Ignore");
    let mut install = start(release.upgrade(&["--timeout=0"], &[]));
    install.shut_on("cannot work until the hook Job");
    eventually("Helm has come to its hook", || {
        objects.iter().all(|object| release.live(object).is_some())
    });
    install.signal("TERM");
    assert!(!install.finish().stderr.contains("holding"));
}

fn a_webhook_that_insists_before_its_hook_has_run_is_refused(helm: &str) {
    let (release, objects) = patched_by_a_hook(helm, "Fail");
    let refused = start(release.upgrade(&[], &[])).finish();
    assert_says(refused.assert_exit(1), "install without that object first");
    assert!(objects.iter().all(|object| release.live(object).is_none()));
    assert_eq!(release.history(), [""; 0]);
}

fn a_later_hook_waits_for_a_webhook_that_fails_open(helm: &str) {
    let mut release = Release::new("later", helm);
    let when = json!({"metadata": {"annotations": {"helm.sh/hook": "pre-install,post-install"}}});
    let hook = settings("hook").with(when);
    let mut install = start(
        release
            .templates(&on_settings(&release, &hook))
            .upgrade(&[], &[]),
    );
    install.shut_on("holding ConfigMap");
    release.start_pod();
    let installed = install.finish();
    assert!(
        !installed.assert_exit(0).stderr.contains("sending"),
        "{installed}"
    );
    release.assert_admitted(&hook);
}

fn a_dead_bystander_holds_nothing(helm: &str) {
    let mut release = Release::new("bystander", helm);
    release.rig.hook(json!({"failurePolicy": "Ignore"}));
    release.templates(&[settings("own")]);
    let installed = start(release.upgrade(&["--timeout=0"], &[])).finish();
    assert!(
        !installed.assert_exit(0).stderr.contains("holding"),
        "{installed}"
    );
}

fn a_webhook_that_registers_itself_is_named(helm: &str) {
    let mut release = Release::new("named", helm);
    let widget = release.widget("w");
    release.templates(&[release.server(), vec![release.crd(), widget.clone()]].concat());
    let mut install = start(release.upgrade(&["service/webhook"], &[]));
    install.shut_on("not-registered");
    release.start_pod();
    release.rig.own(MUTATING, &release.configuration(json!({})));
    install.finish().assert_exit(0);
    release.assert_admitted(&widget);
}

fn an_object_that_is_converted_waits_to_be_written_and_to_be_read(helm: &str) {
    let mut release = Release::new("converted", helm);
    let webhook =
        json!({"clientConfig": release.rig.client_config(), "conversionReviewVersions": ["v1"]});
    let spec = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let crd = release
        .crd()
        .with(release.rig.crd_object(&spec, &["v2", "v1"]));
    let crd =
        crd.with(json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}));
    release.rig.file("chart/crds/widgets.json", crd.to_string());
    let widget = release.widget("w");
    release.templates(&[release.server(), vec![widget.clone()]].concat());
    let mut install = start(release.upgrade(&[], &[]));
    install.shut_on("holding Widget");
    let pod = release.rig.adopt_pod();
    release.rig.listen(pod, serve()).set_ready(pod, true);
    assert_says(
        install.finish().assert_exit(0),
        "no longer waiting until crd/",
    );

    release.rig.pods[pod].servers.clear();
    let resized = widget.clone().with(json!({"spec": {"size": 2}}));
    release.templates(&[release.server(), vec![resized]].concat());
    let mut upgrade = start(release.upgrade(&[], &[]));
    upgrade.shut_on("holding ");
    release.rig.listen(pod, serve());
    upgrade.finish().assert_exit(0);
    assert_eq!(release.live(&widget).unwrap()["spec"]["size"], 2);
    release.rig.api.delete(&release.path(&widget));
    release.rig.api.delete(&release.path(&crd));
}
