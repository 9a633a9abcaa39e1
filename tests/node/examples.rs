//! The examples that the other modules do not already install.

use std::path::Path;

use serde_json::json;

use crate::site::Site;
use crate::tools::{BINARY, Helm, documents, eventually, only, read, run, stream, workspace};

#[test]
fn the_operator_waits_between_its_two_applies() {
    let site = Site::new("operator");
    let webhook = Helm::V4.template(
        &format!("policy examples/charts/webhook -n {}", site.apps),
        &site.webhook(7, false),
    );
    std::fs::write(workspace().join("operator-webhook.yaml"), stream(&webhook)).unwrap();
    let objects = Helm::V4.template("app examples/charts/app", &site.app(false));
    std::fs::write(workspace().join("operator-objects.yaml"), stream(&objects)).unwrap();

    let operator = Path::new(BINARY).with_file_name("examples/operator");
    let line = format!(
        "{} service/policy operator-webhook.yaml operator-objects.yaml",
        site.apps
    );
    let output = run(operator, &line, "").ok();
    assert!(
        output.ends_with("applied ConfigMap/app-settings\n"),
        "{output}"
    );
    site.assert_enforcing();
}

#[test]
fn the_api_server_accepts_the_values_for_other_projects() {
    let files: Vec<_> = workspace()
        .join("examples/values")
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    assert!(!files.is_empty());
    for file in files {
        let values = documents(&std::fs::read_to_string(&file).unwrap()).remove(0);
        let namespace = values["service"]["namespace"].as_str().unwrap();
        let manifest =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
        run("kubectl", "apply -f -", &manifest.to_string()).ok();
        let objects = Helm::V4.template(&format!("gate helm-hook -n {namespace}"), &values);
        run("kubectl", "create --dry-run=server -f -", &stream(&objects)).ok();

        // The gate accepts the arguments too: status 1 is "not ready", where 2 would be bad usage.
        let args = only(&objects, "Job")["spec"]["template"]["spec"]["containers"][0]["args"]
            .as_array()
            .unwrap();
        let words: Vec<_> = args.iter().map(|word| word.as_str().unwrap()).collect();
        let wait = run(
            BINARY,
            &words.join(" ").replace("--timeout=4m", "--timeout=5s"),
            "",
        );
        assert_eq!(
            wait.code,
            Some(1),
            "{file:?}: {}{}",
            wait.stdout,
            wait.stderr
        );
    }
}

/// Flux is not installed, so its kinds are stand-ins without a schema: this checks each object's envelope, and that
/// its chart takes its values.
#[test]
fn the_api_server_accepts_the_flux_objects() {
    let objects = documents(&read("examples/flux.yaml"));
    for object in &objects {
        let (group, version) = object["apiVersion"]
            .as_str()
            .unwrap()
            .split_once('/')
            .unwrap();
        let plural = object["kind"].as_str().unwrap().to_lowercase() + "s";
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"plural": plural, "kind": object["kind"]},
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
            },
        });
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": object["metadata"]["namespace"]}});
        run("kubectl", "apply -f -", &stream([&crd, &namespace])).ok();
        eventually(&plural, || {
            run(
                "kubectl",
                "create --dry-run=server -f -",
                &object.to_string(),
            )
            .succeeded()
        });

        if let Some(chart) = object["spec"]["chart"]["spec"]["chart"].as_str() {
            let rendered = Helm::V3.template(
                &format!("flux {chart} -n default"),
                &object["spec"]["values"],
            );
            run(
                "kubectl",
                "create --dry-run=server -f -",
                &stream(&rendered),
            )
            .ok();
        }
    }
}
