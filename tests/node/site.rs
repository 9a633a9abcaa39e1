//! One test's corner of the cluster.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::tools::{Helm, Run, eventually, items, kubectl, pod_history, run, stream};

/// Two namespaces under the restricted Pod Security profile: one for the example webhook, whose release and Service
/// are named `policy`, and one for the objects that it checks.
pub struct Site {
    pub system: String,
    pub apps: String,
}

impl Site {
    pub fn new(name: &str) -> Self {
        let prefix = format!("{name}-{}", std::process::id());
        let site = Self {
            system: format!("{prefix}-system"),
            apps: format!("{prefix}-apps"),
        };
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let namespaces = [&site.system, &site.apps]
            .map(|name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}));
        run("kubectl", "create -f -", &stream(&namespaces)).ok();
        site
    }

    pub fn target(&self) -> String {
        format!("service/{}/policy", self.system)
    }

    /// Values for the example webhook, whose pods are Ready `delay` seconds before they listen.
    pub fn webhook(&self, delay: u32, gated: bool) -> Value {
        json!({
            "image": "localhost/opa:test",
            "command": ["/bin/busybox", "sh", "-c", format!("/bin/busybox sleep {delay}; exec /bin/opa \"$@\""), "-"],
            "readinessProbe": false,
            "checkedNamespace": self.apps,
            "gate": {"enabled": gated, "timeout": "3m"},
        })
    }

    /// Values for the example app.
    pub fn app(&self, gated: bool) -> Value {
        json!({"gate": {"enabled": gated, "timeout": "3m", "service": {"namespace": self.system}}})
    }

    pub fn deploy_webhook(&self, helm: Helm, values: &Value) -> Run {
        helm.with(
            &format!(
                "upgrade --install policy examples/charts/webhook -n {}",
                self.system
            ),
            values,
        )
    }

    pub fn deploy_app(&self, helm: Helm, values: &Value) -> Run {
        helm.with(
            &format!("upgrade --install app examples/charts/app -n {}", self.apps),
            values,
        )
    }

    /// Creates a ConfigMap that the webhook checks, and admits only if it has an owner.
    pub fn create(&self, data: Value, options: &str) -> Run {
        let metadata =
            json!({"generateName": "checked-", "labels": {"example.com/checked": "true"}});
        let object =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        run(
            "kubectl",
            &format!("create -n {} -f - {options}", self.apps),
            &object.to_string(),
        )
    }

    /// The webhook's own denial shows that the API server called it.
    #[track_caller]
    pub fn assert_enforcing(&self) {
        self.create(json!({}), "")
            .fails_with(&["data.owner is required"]);
    }

    /// The webhook's pods that are not on their way out.
    pub fn replicas(&self, release: &str) -> Vec<String> {
        let selector =
            format!("app.kubernetes.io/name=example-webhook,app.kubernetes.io/instance={release}");
        let pods = kubectl(&format!(
            "get pods -n {} -l {selector} -o json",
            self.system
        ))
        .json();
        let staying = items(&pods["items"])
            .iter()
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        staying
            .map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Asserts how many gates have run in a namespace and exited 0.
    #[track_caller]
    pub fn assert_gates_opened(&self, namespace: &str, count: usize) {
        let opened = || {
            let pods = pod_history(namespace).into_iter().filter(|pod| {
                pod["metadata"]["labels"]["app.kubernetes.io/name"] == "webhook-await"
                    && pod["status"]["phase"] == "Succeeded"
            });
            pods.map(|pod| pod["metadata"]["uid"].to_string())
                .collect::<BTreeSet<_>>()
        };
        // The API server writes its audit log after it has answered.
        eventually("the gates' pods", || opened().len() >= count);
        assert_eq!(opened().len(), count);
    }

    /// Every object that a gate in these namespaces made, as `Kind/name`.
    pub fn gate_objects(&self) -> Vec<String> {
        let kinds = "jobs,pods,configmaps,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,\
                     networkpolicies,validatingadmissionpolicies,validatingadmissionpolicybindings";
        let all = kubectl(&format!(
            "get {kinds} -A -l app.kubernetes.io/name=webhook-await -o json"
        ))
        .json();
        let own = items(&all["items"]).iter().filter(|object| {
            let place = format!(
                "{} {}",
                object["metadata"]["namespace"], object["metadata"]["name"]
            );
            place.contains(&self.system) || place.contains(&self.apps)
        });
        own.map(|object| {
            format!("{}/{}", object["kind"], object["metadata"]["name"]).replace('"', "")
        })
        .collect()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for namespace in [&self.system, &self.apps] {
                eprintln!(
                    "{}",
                    kubectl(&format!(
                        "get pods,jobs,endpointslices,events -n {namespace}"
                    ))
                    .stdout
                );
                let logs = format!(
                    "logs -n {namespace} -l app.kubernetes.io/name=webhook-await --tail 40"
                );
                eprintln!("{}", kubectl(&logs).stdout);
            }
        }
        // Deleting a namespace costs the API server far more than this does.
        let _ = kubectl(&format!(
            "delete deployments --all --wait=false -n {}",
            self.system
        ));
    }
}
