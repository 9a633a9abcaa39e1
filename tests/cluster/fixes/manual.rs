//! The commands in docs/walkthroughs.md, run as they stand.

use std::process::Command;

use super::terminal::*;
use crate::lab::*;

const PAGE: &str = include_str!("../../../docs/walkthroughs.md");

/// The fenced blocks of one language under a heading. There must be just `N`, so that none goes untried.
#[track_caller]
fn blocks<const N: usize>(heading: &str, language: &str) -> [&'static str; N] {
    let (_, rest) = PAGE.split_once(&format!("\n## {heading}\n")).unwrap();
    let section = rest.split("\n## ").next().unwrap();
    let fence = format!("```{language}\n");
    let blocks = section.split(&fence).skip(1);
    let blocks = blocks.map(|block| block.split("```").next().unwrap());
    blocks.collect::<Vec<_>>().try_into().unwrap()
}

/// Starts a block in the terminal's folder. It stops at the first line that fails.
fn start(terminal: &Terminal, block: &str) -> Running {
    let (folder, path) = (&terminal.folder, std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell
        .args(["-euc", block])
        .current_dir(folder)
        .env("PATH", format!("{}/bin:{path}", folder.display()));
    Running::start(shell, Vec::new())
}

#[test]
fn on_call_goes_from_the_error_to_a_mended_cluster() {
    let [diagnose, mend, deploy] = blocks("On call", "sh");
    let [excerpt] = blocks("On call", "text");
    let rig = Rig::new("manual");
    let bystander = Bystander::beside(&rig);
    let gone = json!({"namespace": "mesh-system", "name": "injector"});
    let entry = json!({"name": "inject.mesh.example.com", "clientConfig": {"service": gone}});
    let release = json!({"meta.helm.sh/release-name": "mesh", "meta.helm.sh/release-namespace": "mesh-system"});
    let leftover = json!({"metadata": {"name": "mesh", "annotations": release},
        "webhooks": [rig.entry("inject").with(entry)]});
    rig.own(MUTATING, &leftover);
    rig.until_refused("not found");
    let terminal = Terminal::new(&rig);

    let report = start(&terminal, diagnose).finish();
    report.assert_exit(1);
    for line in excerpt.lines() {
        report.assert_prints(&format!("\n{line}\n"));
    }
    assert_eq!(report.commands("fix:"), Vec::from_iter(mend.lines()));

    start(&terminal, mend).finish().assert_exit(0);
    assert_eq!(terminal.backups()[0].1["metadata"]["name"], "mesh");

    // The API server takes a moment to see the deletion, which a reader would not beat.
    rig.until_called();
    start(&terminal, deploy).finish().assert_exit(0);
    bystander.assert_in_place();
}

#[test]
fn a_pipeline_waits_for_its_webhooks_and_leaves_out_a_dead_one() {
    let [wait, exclude, skip, _] = blocks("In a pipeline", "sh");
    let mut rig = Rig::new("manual");
    rig.silent_pod(true).service().hook(json!({}));
    rig.until_refused("connection refused");
    let terminal = Terminal::new(&rig);

    let mut step = start(&terminal, wait);
    step.shut_on("connection-refused");
    rig.listen(0, serve());
    step.finish().assert_exit(0);
    assert!(admitted(&rig, "/admit"));

    let audit = json!({"name": "audit.example.com", "failurePolicy": "Ignore"});
    let dead = calling(&rig, "audit", "engine").with(audit);
    rig.hooks(MUTATING, &[dead]);
    let held = terminal.run("webhook-await check -f app.yaml");
    held.assert_exit(1).assert_prints("service-missing: ");
    for block in [exclude, skip] {
        rig.api.delete(&rig.core("configmaps/truth-app"));
        start(&terminal, block)
            .finish()
            .assert_exit(0)
            .assert_prints("left out: audit.example.com")
            .assert_prints("configmap/truth-app created");
    }
}

#[test]
fn a_pipeline_applies_a_webhook_together_with_its_object() {
    let [_, _, _, apply] = blocks("In a pipeline", "sh");
    let mut rig = Rig::new("manual");
    let terminal = Terminal::new(&rig);
    // `apply` makes real writes, which the audit forbids the rig's own accounts.
    let as_administrator = format!(
        "#!/bin/sh\nWEBHOOK_AWAIT_DIAL=direct exec '{}' \"$@\"\n",
        binary()
    );
    rig.file("bin/webhook-await", as_administrator);
    let object = |api_version: &str, kind: &str, name: &str, fields: Value| {
        let metadata = json!({"name": name, "namespace": rig.name});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}).with(fields)
    };
    let labels = json!({"app": "webhook"});
    let service = json!({"selector": labels, "ports": [{"port": 443, "targetPort": POD_PORT}]});
    let workload = json!({"selector": {"matchLabels": labels}, "template": pod_template()});
    let bundle = [
        object(
            "admissionregistration.k8s.io/v1",
            "ValidatingWebhookConfiguration",
            &rig.name,
            json!({"webhooks": [rig.entry("hook")]}),
        ),
        object("v1", "ConfigMap", "truth-app", json!({})),
        object("v1", "Service", "webhook", json!({"spec": service})),
        object(
            "apps/v1",
            "Deployment",
            "webhook",
            json!({"spec": workload}),
        ),
    ];
    let list = json!({"apiVersion": "v1", "kind": "List", "items": bundle});
    rig.file("operator.yaml", list.to_string());

    let mut step = start(&terminal, apply);
    step.shut_on("pods-not-ready");
    let pod = rig.adopt_pod();
    rig.listen(pod, serve()).set_ready(pod, true);
    let applied = step.finish();
    rig.api.delete(&format!("{VALIDATING}/{}", rig.name));

    applied
        .assert_exit(0)
        .assert_prints("configmap/truth-app created");
    assert!(admitted(&rig, "/admit"));
}
