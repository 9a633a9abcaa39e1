//! One release in a rig's namespace, and the parts of its chart.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::lab::*;

pub const HELM3: &str = "HELM3";
pub const HELM4: &str = "HELM4";
/// How the progress of a wait for a webhook begins.
pub const WAITING: &str = "waiting for Service";

/// Makes a test for each Helm of a function that takes one.
macro_rules! with_each_helm {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn helm3() {
                super::$name(crate::run::support::HELM3);
            }

            #[test]
            fn helm4() {
                super::$name(crate::run::support::HELM4);
            }
        }
    )*};
}
pub(crate) use with_each_helm;

pub fn tool(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run scripts/test"))
}

/// `run` as the lab's administrator.
pub fn run(flags: &[&str], command: &[&str]) -> Command {
    let mut run = Command::new(binary());
    run.args(["run", "--dial=direct", "--timeout=60s"]);
    run.args(flags).arg("--").args(command);
    run
}

pub fn start(command: Command) -> Running {
    Running::start(command, Vec::new())
}

#[track_caller]
pub fn assert_says(finished: &Finished, words: &str) {
    assert!(
        finished.stderr.contains(words),
        "wanted {words}: {finished}"
    );
}

/// The release `r`.
pub struct Release {
    pub rig: Rig,
    pub helm: String,
    pub chart: String,
}

impl Release {
    pub fn new(name: &str, helm: &str) -> Self {
        let rig = Rig::new(name);
        let about = json!({"apiVersion": "v2", "name": "chart", "version": "1.0.0"});
        let file = rig.file("chart/Chart.yaml", about.to_string());
        Self {
            chart: Path::new(&file).parent().unwrap().display().to_string(),
            helm: tool(helm),
            rig,
        }
    }

    pub fn templates(&self, objects: &[Value]) -> &Self {
        let documents = objects.iter().map(|object| format!("---\n{object}\n"));
        self.rig
            .file("chart/templates/all.yaml", documents.collect::<String>());
        self
    }

    /// Helm alone.
    pub fn helm(&self, arguments: &[&str]) -> Finished {
        let mut command = Command::new(&self.helm);
        command.args(["-n", &self.rig.name]).args(arguments);
        start(command).finish()
    }

    /// Helm under `run`.
    pub fn wrapped(&self, flags: &[&str], arguments: &[&str]) -> Command {
        run(
            flags,
            &[&[&self.helm, "-n", &self.rig.name], arguments].concat(),
        )
    }

    pub fn upgrade(&self, flags: &[&str], helms: &[&str]) -> Command {
        self.wrapped(
            flags,
            &[&["upgrade", "--install", "r", &self.chart], helms].concat(),
        )
    }

    /// The status of each revision.
    pub fn history(&self) -> Vec<String> {
        let history = self.helm(&["history", "r", "-o=json"]).report;
        let revisions = history.as_array().into_iter().flatten();
        revisions
            .map(|revision| revision["status"].as_str().unwrap().into())
            .collect()
    }

    /// A kubeconfig that reaches the lab's API server by another way.
    pub fn kubeconfig_via(&self, url: &str) -> String {
        let text = fs::read_to_string(lab_dir().join("kubeconfig")).unwrap();
        self.rig
            .file("kubeconfig", text.replace(&self.rig.api.url, url))
    }

    /// Plays the kubelet for the next pod of the webhook, and ends those before it.
    pub fn start_pod(&mut self) {
        let pod = self.rig.adopt_pod();
        self.rig.listen(pod, marking()).set_ready(pod, true);
        (0..pod).for_each(|old| self.end_pod(old));
    }

    /// Removes a pod once its controller has deleted it.
    pub fn end_pod(&mut self, pod: usize) {
        let path = self.rig.core(&format!("pods/{}", self.rig.pods[pod].name));
        eventually("the pod is told to end", || {
            let found = self.rig.api.send("GET", &path, None);
            !found.ok() || found.json()["metadata"]["deletionTimestamp"].is_string()
        });
        self.rig.remove_pod(pod);
    }

    pub fn path(&self, object: &Value) -> String {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        let rest = format!(
            "{}s/{}",
            kind.to_lowercase().replace("policy", "policie"),
            text(&object["metadata"]["name"])
        );
        match &*version {
            "v1" => self.rig.core(&rest),
            "admissionregistration.k8s.io/v1" | "apiextensions.k8s.io/v1" => {
                format!("/apis/{version}/{rest}")
            }
            _ => self.rig.path(&version, &rest),
        }
    }

    pub fn live(&self, object: &Value) -> Option<Value> {
        let found = self.rig.api.send("GET", &self.path(object), None);
        found.ok().then(|| found.json())
    }

    #[track_caller]
    pub fn assert_admitted(&self, object: &Value) {
        let live = self.live(object).unwrap();
        assert_eq!(live["metadata"]["annotations"]["admitted"], "yes", "{live}");
    }

    #[track_caller]
    pub fn assert_gone(&self, objects: &[Value]) {
        eventually("the release's objects are gone", || {
            objects.iter().all(|object| self.live(object).is_none())
        });
        assert_eq!(self.history(), [""; 0]);
    }

    pub fn crd(&self) -> Value {
        let spec = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        self.rig.crd_object(&spec, &["v1"])
    }

    pub fn widget(&self, name: &str) -> Value {
        let version = format!("{}/v1", self.rig.group);
        object(&version, "Widget", name, json!({"spec": {"size": 1}}))
    }

    /// A Service and a Deployment, whose pods are replaced when the rig's CA is.
    pub fn server(&self) -> Vec<Value> {
        let ports = json!([{"port": 443, "targetPort": POD_PORT}]);
        let service = json!({"spec": {"selector": {"app": "webhook"}, "ports": ports}});
        let checksum = json!({"metadata": {"annotations": {"ca": self.rig.ca.name}}});
        let spec = json!({"selector": {"matchLabels": {"app": "webhook"}},
            "template": pod_template().with(checksum)});
        vec![
            object("v1", "Service", "webhook", service),
            object("apps/v1", "Deployment", "webhook", json!({"spec": spec})),
        ]
    }

    /// A mutating webhook on Widgets, unless changed.
    pub fn configuration(&self, changes: Value) -> Value {
        let entry = self
            .rig
            .entry("hook")
            .with(json!({"rules": [rule(&self.rig.group, "*")]}));
        let (version, kind) = (
            "admissionregistration.k8s.io/v1",
            "MutatingWebhookConfiguration",
        );
        object(
            version,
            kind,
            &self.rig.name,
            json!({"webhooks": [entry.with(changes)]}),
        )
    }

    /// A CRD, a server, its configuration, and these objects.
    pub fn bundle(&self, changes: Value, objects: &[Value]) -> Vec<Value> {
        let own = [self.crd(), self.configuration(changes)];
        [&own[..], &self.server(), objects].concat()
    }

    /// The files that `run` has left in the folder that `temporary` gave it.
    pub fn leftovers(&self) -> usize {
        fs::read_dir(self.temporary()).unwrap().count()
    }

    pub fn temporary(&self) -> String {
        let folder = format!("{}-tmp", self.chart);
        fs::create_dir_all(&folder).unwrap();
        folder
    }
}

pub fn object(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}).with(fields)
}

pub fn settings(name: &str) -> Value {
    object("v1", "ConfigMap", name, json!({"data": {"a": "b"}}))
}

/// A webhook that marks what it admits, and denies what is named `denied`.
pub fn marking() -> Serve {
    serve().answer(|request| {
        let metadata = &request.object()["metadata"];
        if metadata["name"] == "denied" {
            return request.deny("it has that name");
        }
        let marks = metadata["annotations"]
            .clone()
            .with(json!({"admitted": "yes"}));
        let patch = json!([{"op": "add", "path": "/metadata/annotations", "value": marks}]);
        request.respond(json!({"patchType": "JSONPatch", "patch": b64(patch.to_string())}))
    })
}
