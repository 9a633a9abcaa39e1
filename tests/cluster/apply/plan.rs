//! `plan` and `apply --dry-run`, which write nothing.

use super::support::*;
use crate::lab::*;

const FOR_ARGOCD: [&str; 4] = [
    "plan",
    "-f=-",
    "-o=argocd",
    "--image=localhost/webhook-await:1",
];

#[test]
fn a_dry_run_shows_the_clusters_webhooks_too_and_plan_sends_nothing() {
    let rig = working("dry");
    let input = lines(&[settings("c", json!({}))]);
    let waits = format!(
        "wait until vwc/{} hook.{} works\n  before ConfigMap",
        rig.name, rig.group
    );
    let planned = rig
        .gate(&["plan", "-f", "-", "-o", "text"])
        .without("--dial")
        .stdin(&*input)
        .run();
    assert!(!planned.assert_exit(0).stdout.contains(&waits), "{planned}");
    let dry = rig
        .gate(&["apply", "--dry-run", "-f", "-", "-o", "text"])
        .stdin(input)
        .run();
    assert!(dry.assert_exit(0).stdout.contains(&waits), "{dry}");
    assert!(!rig.has(&rig.core("configmaps/c")));
}

#[test]
fn kubectl_reads_the_same_values_from_the_argo_cd_output() {
    let texts = [
        "on",
        "Off",
        "y",
        "010",
        "0o17",
        "1e3",
        "1_000",
        "1:30",
        "0x1F",
        ".5",
        "~",
        "null",
        "",
        "2001-12-14",
        "=",
        "<<",
        "a: b",
        "a #b",
        "- a",
        " a",
        "a ",
        "a\nb",
        "a\nb\n",
        "a\nb\n\n",
        "\na",
        " a\nb",
        "a\n b",
        "a\n---\nb",
        "a\r\nb",
        "a\tb",
        "\u{85}",
        "\u{2028}",
        "\u{feff}",
        "é😀",
        "*a",
        "&a",
        "!a",
        "%a",
        "@a",
        "{a}",
        "inf",
        "NaN",
    ];
    let map: Value = texts.iter().map(|text| (*text, json!(text))).collect();
    let numbers = json!([
        0,
        -1,
        0.5,
        1e21,
        1.5e-9,
        9_007_199_254_740_993_i64,
        true,
        null,
        [],
        {}
    ]);
    let spec = json!({"map": map, "list": texts.as_slice(), "numbers": numbers});
    let input = lines(&[object(
        "example.com/v1",
        "Widget",
        "w",
        json!({"spec": spec}),
    )]);
    let once = offline(&FOR_ARGOCD, &input);
    assert_eq!(
        read_by_kubectl(&once.assert_exit(0).stdout)[0]["spec"],
        spec
    );
    assert_eq!(
        offline(&FOR_ARGOCD, &once.stdout).assert_exit(0).stdout,
        once.stdout
    );
}

#[test]
fn the_gates_account_in_the_argo_cd_output_is_enough_for_its_job() {
    let mut rig = Rig::new("argocd");
    argo_cd_gate(&mut rig, "60s").assert_proof("called");
}

#[test]
fn an_argo_cd_gate_stays_shut_behind_a_proxy() {
    let mut rig = Rig::new("argocd-proxied");
    let shut = argo_cd_gate(rig.behind_proxy("503 Service Unavailable"), "10s");
    assert!(shut.assert_exit(1).stdout.contains("api-server-"), "{shut}");
}

/// Runs the Job of `plan -o argocd` under its own account, with this timeout.
fn argo_cd_gate(rig: &mut Rig, timeout: &str) -> Finished {
    rig.pod().service();
    let input = lines(&[settings("c", json!({})), rig.mutating(json!({}))]);
    let flags = ["-n", &rig.name, "--timeout", timeout];
    let planned = offline(&[&FOR_ARGOCD[..], &flags].concat(), &input);
    let mut objects = read_by_kubectl(&planned.assert_exit(0).stdout);
    if !rig.cluster.has_policies() {
        objects.retain(|object| !object["kind"].to_string().contains("AdmissionPolicy"));
    }
    rig.kubectl_apply(&objects[1..2], &[]).assert_exit(0);
    kubectl(&["apply", "-f=-"], &lines(&objects[2..])).assert_exit(0);

    let pod = &objects.last().unwrap()["spec"]["template"]["spec"];
    let account = pod["serviceAccountName"].as_str().unwrap();
    let token = kubectl(&["create", "token", account, "-n", &rig.name], "");
    let credentials = kubeconfig(&rig.api.url, token.assert_exit(0).stdout.trim());
    let arguments: Vec<String> =
        serde_json::from_value(pod["containers"][0]["args"].clone()).unwrap();
    let gate = rig
        .gate(&[])
        .args(&arguments)
        .env("KUBECONFIG", credentials);
    gate.run()
}

/// Kubernetes 1.29 has no ValidatingAdmissionPolicy.
#[test]
fn argo_cd_gates_with_a_weaker_proof_get_no_create_and_no_policy() {
    let rig = Rig::new("argocd-weaker");
    let input = lines(&[settings("c", json!({})), rig.mutating(json!({}))]);
    for (proof, writes) in [("called", true), ("routed", false), ("direct", false)] {
        let flags = [&FOR_ARGOCD[..], &["-n", &rig.name, "--require", proof]].concat();
        let planned = offline(&flags, &input);
        let output = &planned.assert_exit(0).stdout;
        assert!(output.contains("kind: Job"), "{output}");
        for words in ["kind: ValidatingAdmissionPolicy", "create"] {
            assert_eq!(output.contains(words), writes, "{proof}: {output}");
        }
    }
}

#[test]
fn plan_refuses_bad_usage() {
    for (flags, words) in [
        (&["plan"][..], "--filename"),
        (&["plan", "-f=-", "-o=argocd"], "--image"),
        (&["plan", "-f=-", "-f=-"], "only once"),
        (&["plan", "-f=-", "-n=A"], "not a valid namespace"),
        (&["plan", "-f=-", "deploy/a"], "bad target"),
    ] {
        let refused = offline(flags, &lines(&[settings("c", json!({}))]));
        assert!(refused.assert_exit(2).stderr.contains(words), "{refused}");
    }
}

#[test]
fn the_report_of_an_apply_keeps_its_fields() {
    let rig = Rig::new("fields");
    let report = rig.apply(&[settings("c", json!({}))], &[]).run().report;
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": rig.name, "name": "c",
        "place": "standard input:1", "result": "created", "message": null});
    assert!(report["elapsedSeconds"].is_f64(), "{report}");
    for (field, value) in [
        ("applied", json!(true)),
        ("objects", json!([object])),
        ("webhooks", json!([])),
        ("waits", json!([])),
        ("warnings", json!([])),
    ] {
        assert_eq!(report[field], value, "{field}");
    }
}
