//! A fail-closed webhook that is down: what it blocks, the stop-gap, and the order of the causes.

use super::terminal::*;
use crate::lab::*;

#[test]
fn the_stop_gap_lets_the_write_through_and_its_undo_restores_the_webhook() {
    let mut rig = Rig::new("dead");
    let bystander = Bystander::beside(&rig);
    let entries = [
        rig.entry("other")
            .with(json!({"rules": [rule("", "secrets")]})),
        rig.entry("hook")
            .with(json!({"rules": [rule("", "configmaps"), rule("", "pods")]})),
    ];
    rig.silent_pod(true).service().hooks(MUTATING, &entries);
    rig.until_refused("connection refused");
    let before = configuration(&rig, MUTATING, &rig.name)["webhooks"].clone();
    let terminal = Terminal::new(&rig);

    let report = terminal.diagnose("connection-refused");
    report.assert_prints("blocks new pods: CREATE and UPDATE on pods and configmaps");
    assert!(
        report.after("stop-gap:")[0].contains("admitted without"),
        "{report}"
    );
    terminal.paste(&report.commands("stop-gap:"));

    terminal.until_applied();
    bystander.assert_in_place();
    let mut opened = before.clone();
    opened[1]["failurePolicy"] = json!("Ignore");
    assert_eq!(configuration(&rig, MUTATING, &rig.name)["webhooks"], opened);
    assert_eq!(terminal.backups()[0].1["webhooks"], before);

    terminal.paste(&report.after("undo:"));
    assert_eq!(configuration(&rig, MUTATING, &rig.name)["webhooks"], before);
    rig.until_refused("connection refused");
}

#[test]
fn a_webhook_that_is_scaled_to_zero_is_scaled_up() {
    let mut rig = Rig::new("zero");
    rig.deployment(json!({"replicas": 0}))
        .service()
        .hook(json!({}));
    rig.until_refused("no endpoints");
    let terminal = Terminal::new(&rig);

    terminal.paste(&terminal.diagnose("no-pods").commands("fix:"));

    let pod = rig.adopt_pod();
    rig.listen(pod, serve()).set_ready(pod, true);
    assert!(terminal.until_applied().stderr.contains("answered"));
}

#[test]
fn the_command_for_a_pod_that_is_not_ready_describes_that_pod() {
    let mut rig = Rig::new("pull");
    rig.silent_pod(false).set_waiting(0, "ImagePullBackOff");
    rig.service().hook(json!({})).until_refused("no endpoints");
    let terminal = Terminal::new(&rig);

    let report = terminal.diagnose("pods-not-ready");

    let described = terminal.run(report.commands("fix:")[0]);
    described
        .assert_exit(0)
        .assert_prints("webhook-0")
        .assert_prints("ImagePullBackOff");
}

#[test]
fn an_evicted_pod_does_not_hide_the_webhook_that_refuses_its_replacement() {
    let mut rig = Rig::new("evicted");
    let pod = rig.deployment(json!({})).adopt_pod();
    rig.listen(pod, serve()).set_ready(pod, true);
    rig.service().hook(json!({})).until_called();
    let blocker = calling(&rig, "blocker", "uninstalled")
        .with(json!({"rules": [rule("", "pods").with(json!({"operations": ["CREATE"]}))]}));
    rig.hooks(MUTATING, &[blocker]);
    let trial = pod_template().with(json!({"metadata": {"name": "trial"}}));
    eventually("new pods are refused", || {
        !rig.api
            .send("POST", &rig.core("pods?dryRun=All"), Some(&trial))
            .ok()
    });
    rig.set_status(
        pod,
        false,
        json!({"phase": "Failed", "reason": "Evicted"}),
        json!({}),
    );
    rig.until_refused("no endpoints");
    eventually("the Deployment tells of the refusal", || {
        let deployment = rig.api.get(&rig.path("apps/v1", "deployments/webhook"));
        deployment["status"].to_string().contains("ReplicaFailure")
    });
    let terminal = Terminal::new(&rig);

    let blocker = format!("blocker.{}", rig.group);
    terminal
        .diagnose("no-pods")
        .assert_prints(&format!("mend the webhook {blocker} first"));

    let both = terminal.run(&format!("webhook-await check hook.{} {blocker}", rig.group));
    let [root, consequence] =
        ["\nservice-missing: ", "\nno-pods: "].map(|cause| both.stdout.find(cause));
    assert!(root.is_some() && root < consequence, "{both}");
    terminal.paste(&both.commands("fix:"));
    let replacement = rig.adopt_pod();
    rig.listen(replacement, serve())
        .set_ready(replacement, true);
    assert!(terminal.until_applied().stderr.contains("answered"));
}

#[test]
fn one_cause_is_one_block_and_its_see_line_explains_it() {
    let mut rig = Rig::new("shared");
    let entries: Vec<Value> = (0..6)
        .map(|n| {
            rig.entry(&format!("hook-{n}"))
                .with(at_path(&format!("/{n}")))
        })
        .collect();
    rig.silent_pod(true).service();
    rig.hooks(VALIDATING, &entries[..3])
        .hooks(MUTATING, &entries[3..]);
    rig.until_refused("connection refused");
    let terminal = Terminal::new(&rig);

    let report = terminal.run(&format!("webhook-await check service/{}", rig.host));

    report.assert_exit(1).assert_prints("6 of 6 webhooks");
    assert_eq!(report.after("why:").len(), 1, "{report}");
    assert_eq!(
        report.after("undo:").len(),
        2,
        "one for each configuration: {report}"
    );
    let [see] = report.after("see:")[..] else {
        panic!("wanted one see: line: {report}");
    };
    let entry = terminal.run(see);
    entry.assert_exit(0);
    assert!(entry.stdout.starts_with("connection-refused\n"), "{entry}");
    assert!(entry.stdout.split_whitespace().count() > 10, "{entry}");

    terminal.paste(&report.commands("stop-gap:"));
    terminal.until_applied();
    terminal.paste(&report.after("undo:"));
    for (collection, backup) in [VALIDATING, MUTATING].into_iter().zip(["vwc-", "mwc-"]) {
        let backups = terminal.backups();
        let is_its = |path: &std::path::Path| {
            path.file_name()
                .unwrap()
                .to_string_lossy()
                .starts_with(backup)
        };
        let (_, saved) = backups.iter().find(|(path, _)| is_its(path)).unwrap();
        let now = configuration(&rig, collection, &rig.name);
        assert_eq!(now["webhooks"], saved["webhooks"]);
        assert!(!now["webhooks"].to_string().contains("Ignore"));
    }
}
