//! What defaulting and the built-in admission plugins add to an object before any webhook sees it.
//!
//! A webhook may count on these: it appends to `tolerations`, or follows a pointer without a check.
//! Only a review that the gate sends directly needs them, and it changes nothing that is set.

use serde_json::{Value, json};

const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub fn fill_in(object: &mut Value) {
    let rolling = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}});
    let job = json!({"backoffLimit": 6, "completions": 1, "parallelism": 1, "completionMode": "NonIndexed", "suspend": false, "manualSelector": false});
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    let (defaults, template) = match (api_version, object["kind"].as_str().unwrap_or_default()) {
        ("v1", "Pod") => return object.get_mut("spec").into_iter().for_each(pod),
        ("apps/v1", "Deployment") => (
            json!({"replicas": 1, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600, "strategy": rolling}),
            "/spec/template/spec",
        ),
        ("apps/v1", "StatefulSet") => (
            json!({"replicas": 1, "revisionHistoryLimit": 10, "podManagementPolicy": "OrderedReady",
                "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}}}),
            "/spec/template/spec",
        ),
        ("apps/v1", "DaemonSet") => (
            json!({"revisionHistoryLimit": 10,
                "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}),
            "/spec/template/spec",
        ),
        ("apps/v1", "ReplicaSet") | ("v1", "ReplicationController") => {
            (json!({"replicas": 1}), "/spec/template/spec")
        }
        ("batch/v1", "Job") => (job, "/spec/template/spec"),
        ("batch/v1", "CronJob") => (
            json!({"concurrencyPolicy": "Allow", "suspend": false, "successfulJobsHistoryLimit": 3, "failedJobsHistoryLimit": 1}),
            "/spec/jobTemplate/spec/template/spec",
        ),
        _ => return,
    };
    if let Some(spec) = object.get_mut("spec") {
        default(spec, defaults);
    }
    object
        .pointer_mut(template)
        .into_iter()
        .for_each(pod_template);
}

/// Sets the fields that are missing.
fn default(object: &mut Value, defaults: Value) {
    if let (Value::Object(fields), Value::Object(defaults)) = (object, defaults) {
        for (name, value) in defaults {
            let field = fields.entry(name).or_insert(Value::Null);
            if field.is_null() {
                *field = value;
            }
        }
    }
}

fn append(object: &mut Value, field: &str, item: Value) {
    default(object, json!({field: []}));
    if let Some(Value::Array(items)) = object.get_mut(field) {
        items.push(item);
    }
}

fn for_each_container(spec: &mut Value, change: impl Fn(&mut Value)) {
    for field in ["containers", "initContainers"] {
        spec.get_mut(field)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .for_each(&change);
    }
}

fn pod_template(spec: &mut Value) {
    default(
        spec,
        json!({"restartPolicy": "Always", "dnsPolicy": "ClusterFirst", "securityContext": {},
        "schedulerName": "default-scheduler", "terminationGracePeriodSeconds": 30}),
    );
    for_each_container(spec, |container| {
        default(
            container,
            json!({"imagePullPolicy": "IfNotPresent", "resources": {},
            "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File"}),
        );
    });
}

/// The plugins ServiceAccount, Priority and DefaultTolerationSeconds.
fn pod(spec: &mut Value) {
    pod_template(spec);
    default(
        spec,
        json!({"serviceAccountName": "default", "enableServiceLinks": true, "priority": 0, "preemptionPolicy": "PreemptLowerPriority"}),
    );
    default(spec, json!({"serviceAccount": spec["serviceAccountName"]}));
    for key in [
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/unreachable",
    ] {
        append(
            spec,
            "tolerations",
            json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}),
        );
    }
    if spec["automountServiceAccountToken"] != false {
        let name = "kube-api-access-probe";
        let token = json!({"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}});
        append(
            spec,
            "volumes",
            json!({"name": name, "projected": {"defaultMode": 420, "sources": [token]}}),
        );
        for_each_container(spec, |container| {
            append(
                container,
                "volumeMounts",
                json!({"name": name, "readOnly": true, "mountPath": TOKEN_PATH}),
            );
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_gets_what_the_plugins_add_and_keeps_its_own() {
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": {"serviceAccountName": "app", "containers": [{"name": "a"}]}});
        fill_in(&mut pod);
        let spec = &pod["spec"];
        assert_eq!(
            spec["tolerations"][1]["key"],
            "node.kubernetes.io/unreachable"
        );
        assert_eq!(
            spec["containers"][0]["volumeMounts"][0]["name"],
            spec["volumes"][0]["name"]
        );
        assert_eq!(
            (&spec["serviceAccountName"], &spec["serviceAccount"]),
            (&json!("app"), &json!("app"))
        );
    }

    #[test]
    fn a_malformed_object_is_left_alone() {
        for spec in [
            json!(7),
            json!({"containers": [1], "tolerations": "x", "template": []}),
        ] {
            for (api_version, kind) in [("v1", "Pod"), ("apps/v1", "Deployment")] {
                let mut object = json!({"apiVersion": api_version, "kind": kind, "spec": spec});
                fill_in(&mut object);
                assert_eq!(object["spec"]["tolerations"], spec["tolerations"]);
            }
        }
    }
}
