//! What `run` adds to a Helm release that has no webhook.

use std::path::Path;
use std::process::Command;

use crate::lab::*;
use crate::measure::{cost, heading, median, millis};

const PAIRS: usize = 7;

pub fn run() {
    heading("Objects | Helm | Command | Alone | Under `run` | Added");
    for objects in [20, 200] {
        compare(objects);
    }
}

fn compare(objects: usize) {
    let chart = chart(objects);
    for variable in ["HELM3_VERSION", "HELM4_VERSION"] {
        let name = std::env::var(variable).expect("scripts/bench sets it");
        let helm = helm(&name);
        // For the install and the upgrade, the times alone and under `run`.
        let mut times: [[Vec<f64>; 2]; 2] = Default::default();
        // The first pair only fills Helm's caches. The two take turns at going first.
        for pair in 0..=PAIRS {
            for way in [pair % 2, 1 - pair % 2] {
                let rig = Rig::new("release");
                for (revision, times) in times.iter_mut().enumerate() {
                    let mut command = Command::new(if way == 0 { helm.clone() } else { binary() });
                    if way == 1 {
                        command.args(["run", "--", &helm]);
                    }
                    command.args(["upgrade", "--install", "r", &chart, "-n", &rig.name]);
                    let spent = cost(&command);
                    let expected = format!("REVISION: {}", revision + 1);
                    assert!(spent.code == Some(0) && spent.stdout.contains(&expected));
                    times[way].extend((pair > 0).then(|| millis(spent.wall)));
                }
            }
        }
        for (command, times) in ["install", "upgrade"].into_iter().zip(times) {
            let [alone, wrapped] = times.map(median);
            let added = wrapped - alone;
            println!(
                "| {objects} | {name} | {command} | {alone:.0} ms | {wrapped:.0} ms | {added:.0} ms |"
            );
        }
    }
}

/// From the cache of tools. The lab has no link out, so it must be there already.
fn helm(version: &str) -> String {
    let package = format!("kubernetes-helm={version}");
    let tools = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/tools");
    let found = Command::new(tools).arg(&package).output().unwrap();
    assert!(found.status.success(), "run scripts/tools {package} first");
    format!("{}/helm", String::from_utf8_lossy(&found.stdout).trim())
}

/// ConfigMaps, Secrets, ServiceAccounts and Deployments of no replicas, which all change at each revision.
fn chart(objects: usize) -> String {
    let rig = Rig::new("chart");
    let pods = json!({"replicas": 0, "selector": {"matchLabels": {"app": "webhook"}},
        "template": pod_template()});
    let kinds = [
        json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"key": "value"}}),
        json!({"apiVersion": "v1", "kind": "Secret", "stringData": {"key": "value"}}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount"}),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": pods}),
    ];
    let document = |number: usize| {
        let labels = json!({"revision": "r{{ .Release.Revision }}"});
        let metadata = json!({"metadata": {"name": format!("object-{number}"), "labels": labels}});
        format!(
            "---\n{}\n",
            kinds[number % kinds.len()].clone().with(metadata)
        )
    };
    rig.file(
        "templates/all.yaml",
        (0..objects).map(document).collect::<String>(),
    );
    let about = rig.file(
        "Chart.yaml",
        "{apiVersion: v2, name: plain, version: 1.0.0}",
    );
    Path::new(&about).parent().unwrap().display().to_string()
}
