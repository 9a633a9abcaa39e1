//! A gate as a Job, an Argo CD hook or an initContainer, with its RBAC. The chart renders the same.

use serde_json::{Value, json};

use super::arguments::{PROBES_FILE, PROBES_FOLDER, arguments};
use super::rbac::{Grant, is_policy, short_digest};
use crate::k8s::to_yaml;
use crate::readiness::options::Options;

pub const WAVE: &str = "argocd.argoproj.io/sync-wave";
pub const HOOK: &str = "argocd.argoproj.io/hook";
/// A Job's name must fit a label, with room for a suffix.
pub const LONGEST_NAME: usize = 54;
const CONTAINER: &str = "webhook-await";

/// A pod that waits.
pub struct Waiter<'a> {
    pub options: &'a Options,
    /// `--on-timeout continue`.
    pub continues: bool,
    pub image: &'a str,
    /// The name of the Job, and of the ConfigMap that holds the probes.
    pub name: &'a str,
    pub namespace: &'a str,
    pub account: &'a str,
}

impl Waiter<'_> {
    /// A Job with all that it needs. A Job cannot be changed, so a digest in its name makes each change a new one.
    pub fn as_job(&self, grant: &Grant) -> Vec<Value> {
        let mut objects = self.support(grant);
        let mut job = self.job();
        let suffix = short_digest(&json!([objects, job]).to_string());
        job["metadata"]["name"] = json!(format!("{}-{suffix}", self.name));
        objects.push(job);
        objects
    }

    /// A Sync hook in `wave`, with what it needs in the waves before.
    pub fn as_hook(&self, grant: &Grant, wave: i64) -> Vec<Value> {
        let mut objects = self.support(grant);
        for object in &mut objects {
            set_wave(object, wave - if is_policy(object) { 2 } else { 1 });
        }
        objects.push(self.hook(wave));
        objects
    }

    /// The RBAC, and the ConfigMap of probes.
    pub fn support(&self, grant: &Grant) -> Vec<Value> {
        let mut objects = grant.objects();
        if !self.options.probes.is_empty() {
            let probes = self.options.probes.iter();
            let documents = to_yaml::documents(probes.map(|probe| probe.raw.value()));
            objects.push(json!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": self.name, "namespace": self.namespace},
                "data": {PROBES_FILE: documents},
            }));
        }
        objects
    }

    pub fn hook(&self, wave: i64) -> Value {
        let mut job = self.job();
        job["metadata"]["annotations"] = json!({
            HOOK: "Sync",
            "argocd.argoproj.io/hook-delete-policy": "BeforeHookCreation,HookSucceeded",
        });
        set_wave(&mut job, wave);
        job
    }

    /// What to add to the spec of a pod that is to wait. `list` is `containers` or `initContainers`.
    pub fn pod_fields(&self, list: &str) -> Value {
        let mut container = self.container();
        let mut fields = json!({"serviceAccountName": self.account});
        if !self.options.probes.is_empty() {
            let name = format!("{CONTAINER}-probes");
            container["volumeMounts"] =
                json!([{"name": name, "mountPath": PROBES_FOLDER, "readOnly": true}]);
            fields["volumes"] = json!([{"name": name, "configMap": {"name": self.name}}]);
        }
        fields[list] = json!([container]);
        fields
    }

    fn job(&self) -> Value {
        let mut pod = self.pod_fields("containers");
        pod["restartPolicy"] = json!("Never");
        pod["automountServiceAccountToken"] = json!(true);
        pod["enableServiceLinks"] = json!(false);
        pod["nodeSelector"] = json!({"kubernetes.io/os": "linux"});
        let labels = json!({"app.kubernetes.io/name": "webhook-await"});
        // A mesh's sidecar would keep the Job from ending.
        let mut metadata =
            json!({"labels": labels, "annotations": {"linkerd.io/inject": "disabled"}});
        metadata["labels"]["sidecar.istio.io/inject"] = json!("false");
        let disrupted = json!([{"type": "DisruptionTarget", "status": "True"}]);
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": self.name, "namespace": self.namespace, "labels": labels},
            "spec": {
                // The gate retries, and keeps its own deadline: activeDeadlineSeconds would delete its log.
                "backoffLimit": 0,
                "podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": disrupted}]},
                "template": {"metadata": metadata, "spec": pod},
            },
        })
    }

    fn container(&self) -> Value {
        json!({
            "name": CONTAINER,
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "args": arguments(self.options, self.namespace, self.continues),
            "env": [{"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "256Mi"}},
            // No runAsUser: the image's user is numeric, and OpenShift assigns its own.
            "securityContext": {
                "runAsNonRoot": true,
                "readOnlyRootFilesystem": true,
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        })
    }
}

pub fn set_wave(object: &mut Value, wave: i64) {
    let annotations = json!({"metadata": {"annotations": {WAVE: wave.to_string()}}});
    json_patch::merge(object, &annotations);
}
