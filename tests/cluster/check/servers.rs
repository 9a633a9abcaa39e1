//! Two webhook servers that others wrote. `OPA` and `KOPF` name their programs.

use std::fs::{self, File};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use super::support::*;
use crate::lab::*;

const POLICY: &str = r#"package system

main := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": object.union({"uid": input.request.uid}, decision),
}

default decision := {"allowed": true}

decision := {"allowed": false, "status": {"message": "not that name"}} if input.request.name == "truth"
"#;

const OPERATOR: &str = r#"import os
import kopf

@kopf.on.startup()
def configure(settings, **_):
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.admission.server = kopf.WebhookServer(
        addr=os.environ["ADDRESS"], port=int(os.environ["PORT"]),
        certfile=os.environ["CERT"], pkeyfile=os.environ["KEY"])

@kopf.on.login()
def login(**arguments):
    return kopf.login_with_kubeconfig(**arguments)

@kopf.on.validate("", "v1", "configmaps", id="admit")
def admit(name, **_):
    if name == "truth":
        raise kopf.AdmissionError("not that name")
"#;

fn program(variable: &str) -> Command {
    Command::new(
        std::env::var_os(variable)
            .unwrap_or_else(|| panic!("{variable} is not set: run scripts/test")),
    )
}

/// The paths of a good certificate and its key.
fn key_pair(rig: &Rig) -> (String, String) {
    let leaf = rig.leaf();
    (rig.file("tls.crt", leaf.pem), rig.file("tls.key", leaf.key))
}

/// Runs `server` as the rig's one pod, and tries the gate on it with the wrong CA and then the right one.
fn opens_only_with_the_right_ca(rig: &mut Rig, mut server: Command, path: &str) {
    let log = rig.file("log", "");
    let output = File::options().append(true).open(&log).unwrap();
    server
        .stdin(Stdio::null())
        .stdout(output.try_clone().unwrap())
        .stderr(output);
    let mut server = Process(server.spawn().unwrap());
    let listens = within(PATIENCE, || {
        server.0.try_wait().unwrap().is_some() || TcpStream::connect(rig.pods[0].address).is_ok()
    });
    assert!(
        listens && server.0.try_wait().unwrap().is_none(),
        "no server:\n{}",
        fs::read_to_string(log).unwrap()
    );

    rig.service()
        .hook(at_path(path).with(bundle(Cert::ca("other-ca").pem)))
        .until_refused("unknown authority");
    let mut gate = rig.wait().spawn();
    gate.shut_on("ca-mismatch");
    diagnose(
        rig,
        "ca-mismatch",
        &[
            "issued by \"CN=webhook-ca\"",
            "caBundle holds \"CN=other-ca\"",
        ],
    );
    assert!(gate.is_running());

    rig.hook(at_path(path));
    let outcome = gate.finish();
    outcome.assert_proof("called");
    assert!(
        rig.ask()
            .message()
            .contains("denied the request: not that name"),
        "{:?}",
        rig.ask()
    );

    // With reads alone, nothing but the server's answer to the gate's own review can open it.
    rig.wait()
        .account(&rig.reader(&[]))
        .run()
        .assert_proof("direct");
}

#[test]
fn opa() {
    let mut rig = Rig::new("opa");
    let (cert, key) = key_pair(rig.silent_pod(true));
    let mut opa = program("OPA");
    opa.args([
        "run",
        "--server",
        "--skip-version-check",
        "--addr",
        &rig.pods[0].address.to_string(),
    ]);
    opa.args([
        "--tls-cert-file",
        &cert,
        "--tls-private-key-file",
        &key,
        &rig.file("policy.rego", POLICY),
    ]);
    opens_only_with_the_right_ca(&mut rig, opa, "/");
}

#[test]
fn kopf() {
    let mut rig = Rig::new("kopf");
    let (cert, key) = key_pair(rig.silent_pod(true));
    let address = rig.pods[0].address;
    let mut kopf = program("KOPF");
    kopf.args([
        "run",
        "--standalone",
        "--namespace",
        &rig.name,
        &rig.file("handlers.py", OPERATOR),
    ]);
    kopf.envs([
        ("ADDRESS", address.ip().to_string()),
        ("PORT", address.port().to_string()),
    ]);
    kopf.envs([("CERT", cert), ("KEY", key)]);
    opens_only_with_the_right_ca(&mut rig, kopf, "/admit");
}
