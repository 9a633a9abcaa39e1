//! Configurations that have outlived a Service, wholly or in part.

use super::terminal::*;
use crate::lab::*;

#[test]
fn a_leftover_configuration_is_backed_up_and_deleted() {
    let mut rig = Rig::new("leftover");
    let bystander = Bystander::beside(&rig);
    let entries = ["first", "second"].map(|name| calling(&rig, name, "uninstalled"));
    rig.hooks(MUTATING, &entries).until_refused("not found");
    let path = format!("{MUTATING}/{}", rig.name);
    let release =
        json!({"meta.helm.sh/release-name": "mesh", "meta.helm.sh/release-namespace": "tools"});
    let before = rig
        .api
        .patch(&path, &json!({"metadata": {"annotations": release}}));
    let terminal = Terminal::new(&rig);

    let report = terminal.diagnose("service-missing");
    report.assert_prints("belongs to Helm release mesh in namespace tools");
    terminal.paste(&report.commands("fix:"));

    terminal.until_applied();
    bystander.assert_in_place();
    assert_eq!(rig.api.send("GET", &path, None).status, 404);
    let [(backup, _)] = &terminal.backups()[..] else {
        panic!("wanted one backup: {report}");
    };
    terminal.paste(&[&format!("kubectl create -f {}", backup.display())]);
    assert_eq!(rig.api.get(&path)["webhooks"], before["webhooks"]);
}

/// A configuration whose middle entry works, and whose others call these Services.
fn half_broken(services: [&str; 2]) -> (Rig, Value) {
    let mut rig = Rig::new("half");
    let entries = [
        calling(&rig, "first", services[0]),
        rig.entry("policy").with(at_path("/policy")),
        calling(&rig, "last", services[1]),
    ];
    rig.pod().service().hooks(VALIDATING, &entries);
    rig.until_refused("not found");
    let before = configuration(&rig, VALIDATING, &rig.name)["webhooks"].clone();
    (rig, before)
}

#[test]
fn a_half_broken_configuration_loses_only_its_dead_entries() {
    let (rig, before) = half_broken(["uninstalled"; 2]);
    let terminal = Terminal::new(&rig);

    let report = terminal.diagnose("service-missing");
    assert!(!report.stdout.contains("kubectl delete"), "{report}");
    terminal.paste(&report.commands("fix:"));

    let applied = terminal.until_applied();
    assert!(
        applied.stderr.contains("answered") && admitted(&rig, "/policy"),
        "{applied}"
    );
    let after = configuration(&rig, VALIDATING, &rig.name);
    assert_eq!(after["webhooks"], json!([before[1]]));
    assert_eq!(terminal.backups()[0].1["webhooks"], before);
}

/// An error names one webhook, so two dead Services take two rounds.
#[test]
fn a_second_round_keeps_the_first_backup() {
    let (rig, before) = half_broken(["uninstalled", "removed"]);
    let terminal = Terminal::new(&rig);
    for entry in ["first", "last"] {
        let report = terminal.run(&format!("webhook-await check {entry}.{}", rig.group));
        terminal.paste(&report.assert_exit(1).commands("fix:"));
    }
    terminal.until_applied();
    let backups = terminal.backups();
    assert!(
        backups.iter().any(|(_, saved)| saved["webhooks"] == before),
        "{backups:?}"
    );
}

#[test]
fn a_patch_fails_whole_if_the_entries_have_moved_since_the_report() {
    let (mut rig, before) = half_broken(["uninstalled"; 2]);
    let terminal = Terminal::new(&rig);
    let report = terminal.diagnose("service-missing");
    let moved = [1, 0, 2].map(|index| before[index].clone());
    rig.hooks(VALIDATING, &moved);

    terminal
        .run(report.commands("fix:").last().unwrap())
        .assert_exit(1);

    assert_eq!(
        configuration(&rig, VALIDATING, &rig.name)["webhooks"],
        json!(moved)
    );
}

#[test]
fn a_service_of_that_name_in_another_namespace_and_the_application_are_named() {
    let (mut rig, other) = (Rig::new("misplaced"), Rig::new("elsewhere"));
    let service = json!({"metadata": {"name": rig.name}, "spec": {"ports": [{"port": 443}]}});
    other.api.create(&other.core("services"), &service);
    let entry = calling(&rig, "hook", &rig.name);
    rig.hooks(VALIDATING, &[entry]).until_refused("not found");
    let tracked =
        json!({"argocd.argoproj.io/tracking-id": "platform:/ValidatingWebhookConfiguration:/x"});
    let path = format!("{VALIDATING}/{}", rig.name);
    rig.api
        .patch(&path, &json!({"metadata": {"annotations": tracked}}));

    Terminal::new(&rig)
        .diagnose("service-missing")
        .assert_prints(&format!(
            "a Service of that name in namespace {}",
            other.name
        ))
        .assert_prints("belongs to Argo CD application platform");
}

#[test]
fn a_namespace_that_a_leftover_keeps_from_terminating_is_named_and_freed() {
    let on_deletes =
        json!({"rules": [rule("", "configmaps").with(json!({"operations": ["DELETE"]}))]});
    // The gate's account must outlast the namespace.
    let elsewhere = Rig::new("onlooker");
    for is_conversion in [false, true] {
        let mut rig = Rig::new("terminating");
        if is_conversion {
            // The object is stored as v1, and the namespace controller lists v2.
            let crd = rig.own(
                CRDS,
                &rig.crd_object(&json!({"type": "object"}), &["v1", "v2"]),
            );
            let version = format!("{}/v1", rig.group);
            let widget = json!({"apiVersion": version, "kind": "Widget", "metadata": {"name": "w"}, "spec": {}});
            let create = || {
                rig.api
                    .send("POST", &rig.path(&version, "widgets"), Some(&widget))
            };
            eventually("the kind is served", || create().ok());
            let webhook =
                json!({"clientConfig": rig.client_config(), "conversionReviewVersions": ["v1"]});
            rig.api.patch(
                &crd,
                &json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}),
            );
        } else {
            rig.api
                .create(&rig.core("configmaps"), &json!({"metadata": {"name": "c"}}));
            rig.hook(on_deletes.clone());
        }
        let namespace = format!("/api/v1/namespaces/{}", rig.name);
        rig.api.delete(&namespace);
        eventually("the namespace controller has failed", || {
            rig.api.get(&namespace)["status"]
                .to_string()
                .contains("webhook")
        });
        let terminal = Terminal::new(&elsewhere);
        let report = terminal.run(&format!("webhook-await check service/{}/webhook", rig.name));
        report.assert_prints(&format!("keeps namespace {} from finishing", rig.name));
        terminal.paste(&report.commands("fix:"));
        eventually("the namespace is gone", || {
            !rig.api.send("GET", &namespace, None).ok()
        });
    }
}
