//! Running other programs, and the parts of a bundle.

use std::process::Command;

use crate::lab::*;

/// The binary with no cluster and no variables.
pub fn offline(arguments: &[&str], input: &str) -> Finished {
    let mut command = Command::new(binary());
    command.env_clear().args(arguments);
    Running::start(command, input.into()).finish()
}

/// kubectl, as the lab's administrator.
pub fn kubectl(arguments: &[&str], input: &str) -> Finished {
    let mut command = Command::new("kubectl");
    command.args(arguments);
    Running::start(command, input.into()).finish()
}

/// The objects in some YAML, as kubectl reads them.
#[track_caller]
pub fn read_by_kubectl(yaml: &str) -> Vec<Value> {
    let read = kubectl(
        &[
            "patch",
            "--local",
            "--type=merge",
            "-p={}",
            "-o=json",
            "-f=-",
        ],
        yaml,
    );
    read.assert_exit(0);
    let stream = serde_json::Deserializer::from_str(&read.stdout);
    stream.into_iter().map(Result::unwrap).collect()
}

pub fn lines(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("{object}\n")).collect()
}

pub fn object(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}).with(fields)
}

pub fn settings(name: &str, data: Value) -> Value {
    object("v1", "ConfigMap", name, json!({"data": data}))
}

/// A Deployment whose pods have the label `app: NAME`.
pub fn deployment(name: &str, changes: Value) -> Value {
    let labels = json!({"app": name});
    let template = pod_template()
        .with(json!({"metadata": {"labels": labels}}))
        .with(changes);
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    object("apps/v1", "Deployment", name, json!({"spec": spec}))
}

/// The Service and the Deployment `webhook`, whose pod mounts the ConfigMap `own`.
pub fn server() -> Vec<Value> {
    let spec =
        json!({"selector": {"app": "webhook"}, "ports": [{"port": 443, "targetPort": POD_PORT}]});
    let volumes = json!({"spec": {"volumes": [{"name": "own", "configMap": {"name": "own"}}]}});
    vec![
        object("v1", "Service", "webhook", json!({"spec": spec})),
        deployment("webhook", volumes),
        settings("own", json!({})),
    ]
}

/// A webhook that marks what it admits, so that an object that got past it can be told.
pub fn marking() -> Serve {
    serve().answer(|request| {
        let marks = request.object()["metadata"]["annotations"]
            .clone()
            .with(json!({"admitted": "yes"}));
        let patch = json!([{"op": "add", "path": "/metadata/annotations", "value": marks}]);
        request.respond(json!({"patchType": "JSONPatch", "patch": b64(patch.to_string())}))
    })
}

/// A rig whose bundles the administrator applies. The rig's own accounts must never write.
pub trait Installing {
    fn apply(&self, objects: &[Value], flags: &[&str]) -> Gate<'_>;
    fn kubectl_apply(&self, objects: &[Value], flags: &[&str]) -> Finished;
    /// The MutatingWebhookConfiguration named like the rig, with changes to its one entry.
    fn mutating(&self, changes: Value) -> Value;
    fn has(&self, path: &str) -> bool;
    /// Plays the kubelet for the next pod that a controller makes.
    fn start_pod(&mut self, serve: Serve);
}

impl Installing for Rig {
    fn apply(&self, objects: &[Value], flags: &[&str]) -> Gate<'_> {
        self.gate(&["apply", "-f", "-", "--timeout=60s"])
            .args(flags)
            .env("KUBECONFIG", lab_dir().join("kubeconfig"))
            .stdin(lines(objects))
    }

    fn kubectl_apply(&self, objects: &[Value], flags: &[&str]) -> Finished {
        kubectl(
            &[&["apply", "-f=-", "-n", &self.name], flags].concat(),
            &lines(objects),
        )
    }

    fn mutating(&self, changes: Value) -> Value {
        let entries = json!({"webhooks": [self.entry("hook").with(changes)]});
        object(
            "admissionregistration.k8s.io/v1",
            "MutatingWebhookConfiguration",
            &self.name,
            entries,
        )
    }

    fn has(&self, path: &str) -> bool {
        self.api.send("GET", path, None).ok()
    }

    fn start_pod(&mut self, serve: Serve) {
        let pod = self.adopt_pod();
        self.listen(pod, serve).set_ready(pod, true);
    }
}

#[track_caller]
pub fn assert_admitted(object: &Value) {
    assert_eq!(
        object["metadata"]["annotations"]["admitted"], "yes",
        "{object}"
    );
}

/// The `result` of each object in a JSON report.
pub fn results(finished: &Finished) -> Vec<&str> {
    let objects = finished.report["objects"].as_array().into_iter().flatten();
    objects
        .filter_map(|object| object["result"].as_str())
        .collect()
}
