//! `examples/serving`, with the real Open Policy Agent on its pod's address.

use std::process::{Command, Stdio};

use base64::Engine;

use crate::lab::*;

pub fn rendered(rig: &Rig) -> String {
    let mut command = Command::new(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/examples/serving/render"
    ));
    command.env("NAMESPACE", &rig.name);
    let finished = Running::start(command, Vec::new()).finish();
    finished.assert_exit(0).stdout.clone()
}

/// Plays the scheduler and the kubelet.
pub fn start_server(rig: &mut Rig) -> Process {
    let pod = rig.adopt_pod();
    let name = &rig.pods[pod].name;
    let binding = json!({"metadata": {"name": name}, "target": {"kind": "Node", "name": "node"}});
    rig.api
        .create(&rig.core(&format!("pods/{name}/binding")), &binding);
    let secret = rig.api.get(&rig.core("secrets/webhook-certs"));
    let mounted = |key: &str| {
        let decoded =
            base64::engine::general_purpose::STANDARD.decode(secret["data"][key].as_str().unwrap());
        rig.file(key, decoded.unwrap())
    };
    let config = rig.api.get(&rig.core("configmaps/config-webhook"));
    let server = Command::new(std::env::var_os("OPA").expect("scripts/test sets OPA"))
        .args([
            "run",
            "--server",
            "--skip-version-check",
            "--addr",
            &rig.pods[pod].address.to_string(),
        ])
        .args([
            "--tls-cert-file",
            &mounted("tls.crt"),
            "--tls-private-key-file",
            &mounted("tls.key"),
        ])
        .arg(rig.file(
            "policy.rego",
            config["data"]["policy.rego"].as_str().unwrap(),
        ))
        .stderr(Stdio::null())
        .spawn();
    rig.set_ready(pod, true);
    Process(server.unwrap())
}
