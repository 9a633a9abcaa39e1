//! Big inputs and clusters. The benchmark measures the same ones.

use std::process::Command;

use super::*;

/// Namespaces, and ConfigMaps spread over them, as YAML documents. The namespaces have the label `rig: NAME`.
pub fn manifests(rig: &Rig, objects: usize, namespaces: usize) -> String {
    let name = &rig.name;
    let namespace = |n| {
        format!(
            "---\napiVersion: v1\nkind: Namespace\nmetadata:\n  name: {name}-{n}\n  labels:\n    rig: {name}\n"
        )
    };
    let object = |n| {
        let place = format!("  name: map-{n}\n  namespace: {name}-{}", n % namespaces);
        format!(
            "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n{place}\ndata:\n  key: a value of an ordinary length\n"
        )
    };
    (0..namespaces)
        .map(namespace)
        .chain((0..objects).map(object))
        .collect()
}

/// Registers a configuration for each number, which calls the rig's Service for the objects of `manifests`.
pub fn intercept(rig: &Rig, numbers: std::ops::Range<usize>) {
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": null, "rig": rig.name}});
    for n in numbers {
        let entry = rig
            .entry(&format!("hook-{n}"))
            .with(json!({"namespaceSelector": selector}));
        rig.configuration(VALIDATING, &format!("{}-{n}", rig.name), &[entry]);
    }
}

/// Writes a configuration that intercepts nothing. Each `revision` changes its rules.
pub fn churn(rig: &Rig, revision: usize) {
    let rules = json!({"rules": [rule("absent.example.com", &format!("things{revision}"))]});
    let entry = rig.entry("unrelated").with(rules);
    rig.configuration(VALIDATING, &format!("{}-unrelated", rig.name), &[entry]);
}

/// Working webhooks, each with a namespace, a Service, a pod and a configuration of its own.
pub fn many_services(cluster: &Cluster, count: usize) -> Vec<Rig> {
    let rigs = in_parallel(4, &vec![(); count], |()| {
        let mut rig = Rig::on(cluster, "many");
        rig.pod().service().hook(json!({}));
        rig
    });
    in_parallel(4, &rigs, |rig| _ = rig.until_called());
    rigs
}

/// The same command, with at most this many descriptors.
pub fn with_descriptors(most: usize, command: &Command) -> Command {
    let mut shell = Command::new("/bin/sh");
    let variables = command
        .get_envs()
        .filter_map(|(name, value)| Some((name, value?)));
    shell
        .args(["-c", &format!(r#"ulimit -n {most} && exec "$0" "$@""#)])
        .arg(command.get_program())
        .args(command.get_args())
        .env_clear()
        .envs(variables);
    shell
}

/// A named pipe that nobody has open.
pub fn unread_pipe(rig: &Rig) -> String {
    let path = rig.file("pipe", "");
    std::fs::remove_file(&path).unwrap();
    assert!(
        Command::new("mkfifo")
            .arg(&path)
            .status()
            .unwrap()
            .success()
    );
    path
}
