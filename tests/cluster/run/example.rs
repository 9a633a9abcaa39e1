//! The example chart, with the real Open Policy Agent in its pod's place.

use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::support::*;
use crate::lab::*;

with_each_helm!(installs_only_under_run);

fn installs_only_under_run(helm: &str) {
    let mut release = Release::new("example", helm);
    release.chart = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/charts/bundle").into();
    let group = format!("--set=group={}", release.rig.group);
    let alone = release.helm(&["install", "r", &release.chart, &group]);
    assert_says(alone.assert_exit(1), "no matches for kind");

    let install = start(release.upgrade(&[], &[&group]));
    let pod = release.rig.adopt_pod();
    let rig = &mut release.rig;
    let secret = rig.api.get(&rig.core("secrets/r"));
    let file = |key: &str| {
        rig.file(
            key,
            STANDARD
                .decode(secret["data"][key].as_str().unwrap())
                .unwrap(),
        )
    };
    let mut opa = Command::new(tool("OPA"));
    opa.args([
        "run",
        "--server",
        "--skip-version-check",
        &file("policy.rego"),
    ]);
    opa.args(["--addr", &rig.pods[pod].address.to_string()]);
    opa.args([
        "--tls-cert-file",
        &file("tls.crt"),
        "--tls-private-key-file",
        &file("tls.key"),
    ]);
    let _server = Process(opa.stderr(Stdio::null()).spawn().unwrap());
    let name = &rig.pods[pod].name;
    let binding = json!({"metadata": {"name": name}, "target": {"name": "node"}});
    rig.api
        .create(&rig.core(&format!("pods/{name}/binding")), &binding);
    rig.set_ready(pod, true);
    install.finish().assert_exit(0);

    let path = release.path(&release.widget("r"));
    let grown = release
        .rig
        .api
        .send("PATCH", &path, Some(&json!({"spec": {"size": 11}})));
    assert!(grown.message().contains("size is above 10"), "{grown:?}");
    release.helm(&["uninstall", "r"]).assert_exit(0);
    release.assert_gone(&[release.crd()]);
}
