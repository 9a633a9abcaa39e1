//! The first release's JSON fields, and the exit statuses that need no cluster.

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use super::site::Site;

#[test]
fn the_report_keeps_its_fields_and_their_types() {
    let report = Site::new().exits(3, "check service/a -o json").json();
    assert_eq!(report["ready"], false);
    assert!(report["elapsedSeconds"].is_f64(), "{report}");
    let entry = &report["webhooks"][0];
    // A field with nothing to say is null, and not left out.
    for (field, value) in [
        ("kind", Value::Null),
        ("configuration", Value::Null),
        ("name", Value::Null),
        ("target", json!("service/a")),
        ("ready", json!(false)),
        ("proof", json!("none")),
        ("stage", json!("config")),
        ("cause", json!("cluster-unreachable")),
        ("hint", Value::Null),
        ("warnings", json!([])),
        ("endpoints", json!([])),
    ] {
        assert_eq!(entry.get(field), Some(&value), "{field}");
    }
    assert!(entry["message"].is_string() && entry["fix"].is_string());
}

#[test]
fn bad_usage_is_2_and_prints_no_report() {
    let ran = Site::new().exits(2, "wait deployment/a -o json");
    assert!(ran.stdout.is_empty() && !ran.stderr.is_empty(), "{ran:?}");
}

#[test]
fn sigint_is_130_and_sigterm_143_with_a_report() {
    for (signal, status) in [("INT", 130), ("TERM", 143)] {
        let (site, server) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
        site.kubeconfig(&format!("https://{}", server.local_addr().unwrap()));
        let mut command = site.command("KUBECONFIG=kubeconfig wait vwc/a -q -o json --timeout 60s");
        let gate = command.stdout(Stdio::piped()).spawn().unwrap();
        // It has its handlers by the time that it dials.
        let patience = Some(Duration::from_secs(60));
        socket2::SockRef::from(&server)
            .set_read_timeout(patience)
            .unwrap();
        let _connection = server.accept().unwrap();
        let kill = format!("kill -{signal} {}", gate.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
        let output = gate.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(status));
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["ready"], false);
    }
}

#[test]
fn the_plan_keeps_its_fields() {
    let site = Site::new();
    let rule =
        "{apiGroups: [''], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}";
    let entry =
        format!("{{name: a.example.com, clientConfig: {{url: 'https://a'}}, rules: [{rule}]}}");
    let head = "apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration";
    site.write(
        "webhook.yaml",
        &format!("{{{head}, metadata: {{name: v}}, webhooks: [{entry}]}}"),
    );
    let plan = site
        .exits(0, "plan -f webhook.yaml -f object.yaml -o json")
        .json();
    assert_eq!(plan["warnings"], json!([]));
    for (pointer, value) in [
        ("/1/id", json!(2)),
        ("/1/action", json!("works")),
        ("/1/target", json!("vwc/v")),
        ("/1/webhook", json!("a.example.com")),
        ("/2/action", json!("apply")),
        ("/2/description", json!("ConfigMap default/a")),
        (
            "/2/object",
            json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": "default", "name": "a", "place": "object.yaml:1"}),
        ),
        ("/2/after/0/id", json!(2)),
        ("/2/after/0/reason", json!("intercepted")),
    ] {
        assert_eq!(plan["steps"].pointer(pointer), Some(&value), "{pointer}");
    }
}
