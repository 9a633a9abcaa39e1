//! `audit -f -`, as a chart's CI runs it.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

/// As `helm template -n policy` writes it, with `FAILURE_POLICY` and `RESOURCE` to fill in.
const CHART: &str = "
apiVersion: v1
kind: Service
metadata: {name: server}
spec: {selector: {app: server}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: server}
spec: {template: {metadata: {labels: {app: server}}}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: policy}
webhooks:
  - name: check.example.com
    failurePolicy: FAILURE_POLICY
    clientConfig: {service: {name: server, namespace: policy}}
    rules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [RESOURCE]}]
";

fn audit(failure_policy: &str, resource: &str, arguments: &[&str]) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_webhook-await"));
    command.env_clear().env("KUBECONFIG", "/absent");
    command.args(["audit", "-f", "-"]).args(arguments);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let chart = CHART
        .replace("FAILURE_POLICY", failure_policy)
        .replace("RESOURCE", resource);
    child
        .stdin
        .take()
        .unwrap()
        .write_all(chart.as_bytes())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
    )
}

#[test]
fn the_exit_status_follows_the_severity() {
    for (failure_policy, resource, arguments, status) in [
        ("Fail", "pods", &[][..], 1),
        ("Fail", "pods", &["--exclude", "vwc/policy"], 0),
        ("Fail", "pods", &["vwc/polcy"], 2),
        ("Fail", "configmaps", &[], 0),
        ("Fail", "configmaps", &["--fail-on", "warning"], 1),
        ("Ignore", "pods", &["--fail-on", "warning"], 0),
    ] {
        let (code, text) = audit(failure_policy, resource, arguments);
        assert_eq!(code, status, "{resource} {arguments:?}: {text}");
    }
}

#[test]
fn the_reports_are_as_reviewed() {
    insta::assert_snapshot!("text", audit("Fail", "pods", &[]).1);
    let report: Value =
        serde_json::from_str(&audit("Fail", "configmaps", &["-o", "json"]).1).unwrap();
    insta::assert_snapshot!("json", format!("{report:#}"));
}
