//! The examples that the other modules do not already install.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use crate::site::Site;
use crate::tools::{
    BINARY, Helm, documents, eventually, kubectl, only, read, run, stream, workspace,
};

/// Does what Argo CD does with sync waves, short of waiting for the webhook's Deployment to be healthy.
#[test]
fn the_argo_cd_example_succeeds_wave_by_wave() {
    let site = Site::new("waves");
    let mut webhook = site.webhook(7, false);
    webhook["checkedNamespace"] = json!(site.system);
    let path = documents(&read("examples/argocd.yaml"))[0]["spec"]["source"]["path"]
        .as_str()
        .unwrap()
        .to_owned();
    let objects = Helm::V3.template(
        &format!("policy {path} -n {}", site.system),
        &json!({"webhook": webhook}),
    );
    let mut waves = BTreeMap::<i32, Vec<&Value>>::new();
    for object in &objects {
        let wave = object["metadata"]["annotations"]["argocd.argoproj.io/sync-wave"]
            .as_str()
            .unwrap_or("0");
        waves.entry(wave.parse().unwrap()).or_default().push(object);
    }
    assert_eq!(waves.keys().collect::<Vec<_>>(), [&0, &1, &2]);

    for wave in waves.into_values() {
        run(
            "kubectl",
            &format!("apply -n {} -f -", site.system),
            &stream(wave.clone()),
        )
        .ok();
        for hook in wave
            .iter()
            .filter(|object| object["metadata"]["annotations"]["argocd.argoproj.io/hook"] == "Sync")
        {
            run(
                "kubectl",
                "wait --for condition=Complete --timeout 3m -f -",
                &hook.to_string(),
            )
            .ok();
        }
    }
    kubectl(&format!(
        "patch configmap policy-settings -n {} -p {{\"data\":null}}",
        site.system
    ))
    .fails_with(&["data.owner is required"]);
}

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

/// Argo CD and Flux are not installed, so their kinds are stand-ins without a schema: this checks each object's
/// envelope, and that its chart takes its values.
#[test]
fn the_api_server_accepts_the_gitops_objects() {
    let objects = [
        documents(&read("examples/argocd.yaml")),
        documents(&read("examples/flux.yaml")),
    ]
    .concat();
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
