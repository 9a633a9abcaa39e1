//! The exit status and the report when the cluster, the credentials or the process's means fail.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::site::{Ran, Site};

#[test]
fn no_cluster_is_exit_3_with_a_report() {
    let site = Site::new();
    for line in [
        "KUBECONFIG=absent wait svc/a -o json",
        "WEBHOOK_AWAIT_OUTPUT=json WEBHOOK_AWAIT_DIAL= wait svc/a --timeout 1s",
    ] {
        let ran = site.run(line);
        let report: Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!(
            (ran.code, &report["webhooks"][0]["cause"]),
            (Some(3), &json!("cluster-unreachable")),
            "{line}"
        );
    }
    assert_eq!(
        site.run("KUBECONFIG=absent wait svc/a --on-timeout continue")
            .code,
        Some(0)
    );
}

#[test]
fn no_token_is_printed() {
    let site = Site::new();
    site.write(
        "garbled",
        "current-context: c\ncontexts: [{name: c, context: {cluster: c, user: u}}]\nclusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]\n\
         users:\n- name: u\n  user: {token: s3cret, exec: s3cret}\n",
    );
    let mut runs = vec![
        site.run("wait svc/a --kubeconfig garbled"),
        site.run("wait svc/a -v --timeout 1s"),
    ];
    for script in ["echo s3cret; exit 1", "echo '{\"status\": \"s3cret\"}'"] {
        site.user(json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/sh", "args": ["-c", script]}}));
        runs.push(site.run("check svc/a -v"));
    }
    for Ran {
        code,
        stdout,
        stderr,
    } in runs
    {
        assert!(
            matches!(code, Some(2 | 3)) && !format!("{stdout}{stderr}").contains("s3cret"),
            "{code:?} {stdout}{stderr}"
        );
    }
}

#[test]
fn output_that_cannot_be_written_is_not_exit_0() {
    let site = Site::new();
    for line in [
        "KUBECONFIG=absent wait svc/a --on-timeout continue -o json",
        "KUBECONFIG=absent wait svc/a --on-timeout continue",
        "explain",
    ] {
        let full = std::fs::File::create("/dev/full").unwrap();
        let output = site.command(line).stdout(full).output().unwrap();
        assert_eq!(output.status.code(), Some(3), "{line}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write"));
    }
}

#[test]
fn json_has_a_report_when_a_signal_comes_before_the_input_has_ended() {
    let site = Site::new();
    for (command, verdict) in [("wait", "ready"), ("apply", "applied")] {
        let mut gate = site.command(&format!("{command} -f - -o json"));
        gate.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut gate = gate.stderr(Stdio::null()).spawn().unwrap();
        // More than a pipe holds, so this returns only once the gate is reading.
        let mut input = gate.stdin.take().unwrap();
        input.write_all(&vec![b'\n'; 2 << 20]).unwrap();
        let kill = format!("kill -TERM {}", gate.id());
        let killed = Command::new("sh").args(["-c", &kill]).status();
        assert!(killed.unwrap().success());
        let output = gate.wait_with_output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(output.status.code(), Some(143));
        assert_eq!(report[verdict], false, "{report}");
        assert!(report["error"].as_str().unwrap().contains("signal"));
    }
}

#[test]
fn too_few_file_descriptors_are_exit_3_with_a_report() {
    let site = Site::new();
    site.write("a.yaml", "{apiVersion: v1, kind: Pod, metadata: {name: a}}");
    for limit in 4..=12 {
        let line = format!("ulimit -n {limit}; exec \"$0\" wait -f a.yaml -o json --timeout 200ms");
        let output = Command::new("/bin/sh")
            .args(["-c", &line, env!("CARGO_BIN_EXE_webhook-await")])
            .current_dir(site.folder.path())
            .env("KUBECONFIG", "kubeconfig")
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(3), "{limit}: {output:?}");
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["ready"], false, "{limit}");
    }
}
