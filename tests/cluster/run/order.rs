//! Releases that Helm's own order would break, and those that no order can mend.

use super::support::*;
use crate::lab::*;

with_each_helm!(
    a_configuration_goes_ahead_of_what_it_would_miss,
    a_release_that_helmfile_starts_is_ordered_too,
    a_changed_configuration_goes_ahead_in_an_upgrade,
    a_ca_that_a_hook_patches_in_is_not_waited_for,
    an_upgrade_that_adds_a_webhook_is_cleaned_up_if_it_fails,
    a_constraint_follows_its_template_in_one_revision,
    a_webhook_that_insists_before_its_hook_has_run_is_refused,
    a_later_hook_waits_for_a_webhook_that_fails_open,
    a_configuration_that_is_an_earlier_hook_counts,
    a_dead_bystander_holds_nothing,
    an_object_that_is_converted_waits_to_be_written_and_to_be_read,
    a_webhook_that_registers_itself_is_named,
    a_placeholder_for_a_converters_ca_holds_only_its_objects,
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
    install.shut_on(WAITING);
    let ahead = release.live(&objects[0]);
    release.start_pod();
    install.finish().assert_exit(0);
    release.assert_admitted(&settings("guarded"));
    assert_eq!(release.history(), ["deployed"]);

    // The Service was written once, by Helm's own request.
    let service = release.live(&objects[0]).unwrap();
    assert_eq!(ahead.as_ref(), Some(&service));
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
    sync.shut_on(WAITING);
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
    install.shut_on(WAITING);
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

fn an_upgrade_that_adds_a_webhook_is_cleaned_up_if_it_fails(helm: &str) {
    let mut release = Release::new("gains", helm);
    release.templates(&[settings("old")]);
    release
        .helm(&["install", "r", &release.chart])
        .assert_exit(0);
    let objects = on_settings(&release, &settings("new"));
    release.templates(&objects);
    let failing = start(release.upgrade(&["--timeout=10s"], &["--cleanup-on-fail"]));
    let stuck = release.rig.adopt_pod();
    assert_says(failing.finish().assert_exit(1), "gave up holding ConfigMap");
    assert!(objects.iter().all(|object| release.live(object).is_none()));
    assert!(release.live(&settings("old")).is_some());
    release.end_pod(stuck);

    let upgrade = start(release.upgrade(&[], &[]));
    release.start_pod();
    upgrade.finish().assert_exit(0);
    release.assert_admitted(&settings("new"));
    assert_eq!(release.history(), ["superseded", "failed", "deployed"]);
}

/// The test makes the constraint's CRD, as Gatekeeper would.
fn a_constraint_follows_its_template_in_one_revision(helm: &str) {
    const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    let release = Release::new("constraint", helm);
    let crd = |group: &str, kind: &str, plural: &str| {
        let names = json!({"kind": kind, "plural": plural});
        release
            .crd()
            .with(json!({"metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": "Cluster", "names": names}}))
    };
    // Both Helms' tests share this one.
    let templates = "/apis/templates.gatekeeper.sh/v1/constrainttemplates";
    let shared = crd(
        "templates.gatekeeper.sh",
        "ConstraintTemplate",
        "constrainttemplates",
    );
    release.rig.api.send("POST", CRDS, Some(&shared));
    let is_there = |path: &str| release.rig.api.send("GET", path, None).ok();
    eventually("templates are served", || is_there(templates));

    let (kind, plural) = (
        format!("Needs{helm}"),
        format!("needs{}", helm.to_lowercase()),
    );
    let defines = json!({"spec": {"crd": {"spec": {"names": {"kind": kind}}}}});
    release.templates(&[
        object(
            "templates.gatekeeper.sh/v1",
            "ConstraintTemplate",
            &plural,
            defines,
        ),
        object(
            "constraints.gatekeeper.sh/v1",
            &kind,
            "one",
            json!({"spec": {}}),
        ),
    ]);
    // A release that failed before the kind was made can still be removed.
    start(release.upgrade(&["--timeout=5s"], &[]))
        .finish()
        .assert_exit(1);
    start(release.wrapped(&[], &["uninstall", "r"]))
        .finish()
        .assert_exit(0);

    let install = start(release.upgrade(&[], &[]));
    eventually("the template is stored", || {
        is_there(&format!("{templates}/{plural}"))
    });
    release
        .rig
        .own(CRDS, &crd("constraints.gatekeeper.sh", &kind, &plural));
    install.finish().assert_exit(0);
    assert!(is_there(&format!(
        "/apis/constraints.gatekeeper.sh/v1/{plural}/one"
    )));
    assert_eq!(release.history(), ["deployed"]);
}

#[test]
fn a_stalled_server_gets_what_it_lacks_and_a_denial_of_that_fails_the_run() {
    let mut release = Release::new("stalled", HELM3);
    let account = object("v1", "ServiceAccount", "webhook", json!({}));
    let reads =
        json!({"rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]});
    let rbac = "rbac.authorization.k8s.io";
    let binding = json!({"roleRef": {"apiGroup": rbac, "kind": "Role", "name": "webhook"},
        "subjects": [{"kind": "ServiceAccount", "name": "webhook", "namespace": release.rig.name}]});
    let mut objects = on_settings(&release, &settings("denied"));
    objects[1]["spec"]["template"]["spec"]["serviceAccountName"] = "webhook".into();
    objects.push(account);
    objects.push(object(&format!("{rbac}/v1"), "Role", "webhook", reads));
    objects.push(object(
        &format!("{rbac}/v1"),
        "RoleBinding",
        "webhook",
        binding,
    ));
    let mut install = start(release.templates(&objects).upgrade(&[], &[]));
    let pod = release.rig.adopt_pod();
    release.rig.set_waiting(pod, "CrashLoopBackOff");
    install.shut_on("has stalled");
    release.rig.listen(pod, marking()).set_ready(pod, true);
    assert_says(
        install.finish().assert_exit(1),
        "/denied is stored, as it went in before",
    );
    assert_eq!(release.history(), ["deployed"]);
}

#[test]
fn run_ends_only_once_the_releases_webhook_works() {
    let mut release = Release::new("end", HELM4);
    let mut install = start(
        release
            .templates(&release.bundle(json!({}), &[]))
            .upgrade(&[], &[]),
    );
    install.shut_on(WAITING);
    eventually("Helm is done", || release.history() == ["deployed"]);
    assert!(install.is_running());
    release.start_pod();
    install.finish().assert_exit(0);
}

#[test]
fn a_dropped_configuration_whose_path_is_gone_does_not_block_the_upgrade() {
    let mut release = Release::new("renamed", HELM3);
    let at_old_path = json!({"rules": [rule("", "configmaps")]}).with(at_path("/old"));
    let name = json!({"metadata": {"name": format!("{}-old", release.rig.name)}});
    let old = release.configuration(at_old_path).with(name);
    release.templates(&[release.server(), vec![old.clone()]].concat());
    release
        .helm(&["install", "r", &release.chart])
        .assert_exit(0);
    let pod = release.rig.adopt_pod();
    let server = serve().answer(|request| match &*request.path {
        "/old" => Reply::json(&json!({})).status(404),
        _ => request.respond(json!({})),
    });
    release.rig.listen(pod, server).set_ready(pod, true);
    release.templates(&on_settings(&release, &settings("new")));
    assert_says(
        start(release.upgrade(&[], &[])).finish().assert_exit(0),
        "ahead of Helm, as this revision drops it",
    );
    assert!(release.live(&old).is_none() && release.live(&settings("new")).is_some());
}

/// As in ingress-nginx's chart: Helm writes the guarded object before the configuration.
#[test]
fn a_configuration_that_awaits_a_hook_stays_behind_what_it_would_block() {
    let (release, mut objects) = patched_by_a_hook(HELM4, "Fail");
    objects[1]["webhooks"][0]["rules"] = json!([rule("", "configmaps")]);
    objects.push(settings("guarded"));
    let mut install = start(release.templates(&objects).upgrade(&["--timeout=0"], &[]));
    eventually("Helm has come to its hook", || {
        objects.iter().all(|object| release.live(object).is_some())
    });
    install.signal("TERM");
    assert_says(&install.finish(), "cannot work until the hook Job");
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
    assert!(!install.finish().stderr.contains(WAITING));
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
    install.shut_on(WAITING);
    release.start_pod();
    install.finish().assert_exit(0);
    release.assert_admitted(&hook);
}

fn a_dead_bystander_holds_nothing(helm: &str) {
    let mut release = Release::new("bystander", helm);
    release.rig.hook(json!({"failurePolicy": "Ignore"}));
    release.templates(&[settings("own")]);
    let installed = start(release.upgrade(&["--timeout=0"], &[])).finish();
    assert!(
        !installed.assert_exit(0).stderr.contains("waiting"),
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
    let crd = release.rig.crd_object(&spec, &["v2", "v1"]);
    let crd =
        crd.with(json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}));
    release.rig.file("chart/crds/widgets.json", crd.to_string());
    let widget = release.widget("w");
    release.templates(&[release.server(), vec![widget.clone()]].concat());
    let mut install = start(release.upgrade(&[], &[]));
    install.shut_on("s] waiting");
    let pod = release.rig.adopt_pod();
    release.rig.listen(pod, serve()).set_ready(pod, true);
    install.finish().assert_exit(0);

    release.rig.pods[pod].servers.clear();
    let resized = widget.clone().with(json!({"spec": {"size": 2}}));
    release.templates(&[release.server(), vec![resized]].concat());
    let mut upgrade = start(release.upgrade(&[], &[]));
    upgrade.shut_on("s] waiting");
    release.rig.listen(pod, serve());
    upgrade.finish().assert_exit(0);
    assert_eq!(release.live(&widget).unwrap()["spec"]["size"], 2);
    release.rig.api.delete(&release.path(&widget));
    release.rig.api.delete(&release.path(&crd));
}

/// From Kubernetes 1.31 such a CRD is not established, and what injects its CA comes with the release.
fn a_placeholder_for_a_converters_ca_holds_only_its_objects(helm: &str) {
    let mut release = Release::new("placeholder", helm);
    let conversion = |client_config: Value| {
        let webhook = json!({"clientConfig": client_config, "conversionReviewVersions": ["v1"]});
        json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}})
    };
    let spec = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let injected = release.rig.client_config();
    let crd = release
        .rig
        .crd_object(&spec, &["v2", "v1"])
        .with(conversion(
            injected.clone().with(json!({"caBundle": "Cg=="})),
        ));
    let widget = release.widget("w");
    release.templates(&[release.server(), vec![crd.clone(), widget.clone()]].concat());
    let install = start(release.upgrade(&[], &[]));
    let pod = release.rig.adopt_pod();
    release.rig.listen(pod, serve()).set_ready(pod, true);
    eventually("the CRD is stored", || release.live(&crd).is_some());
    release
        .rig
        .api
        .patch(&release.path(&crd), &conversion(injected));
    install.finish().assert_exit(0);
    assert_eq!(release.history(), ["deployed"]);
    assert_eq!(release.live(&widget).unwrap()["spec"]["size"], 1);
    release.rig.api.delete(&release.path(&widget));
    release.rig.api.delete(&release.path(&crd));
}
