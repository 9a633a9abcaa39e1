//! An Application of the real Argo CD, which `scripts/argocd` runs, and the Git repository behind it.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::tools::{documents, eventually, items, kubectl, read, run, workspace};

pub struct Application {
    name: String,
    repository: PathBuf,
}

/// The end of one sync.
#[must_use]
pub struct Outcome(Value);

impl Application {
    /// `examples/argocd.yaml`, named for the namespace that it syncs to, on a copy of the charts and examples.
    pub fn new(namespace: &str) -> Self {
        let repository = workspace().join(namespace);
        let folder = repository.display();
        run("git", &format!("init -q -b main {folder}"), "").ok();
        run("cp", &format!("-r helm-hook examples {folder}"), "").ok();
        let mut object = documents(&read("examples/argocd.yaml")).remove(0);
        object["metadata"]["name"] = json!(namespace);
        object["spec"]["destination"]["namespace"] = json!(namespace);
        object["spec"]["source"]["repoURL"] = json!(format!("file://{folder}"));
        let application = Self {
            name: namespace.to_owned(),
            repository,
        };
        application.commit();
        run("kubectl", "create -f -", &object.to_string()).ok();
        application
    }

    /// Syncs the example's chart with these values, as the release `policy`.
    pub fn sync_chart(&self, values: &Value) -> Outcome {
        self.write("examples/charts/waves/site.json", &values.to_string());
        self.sync(json!({"helm": {"releaseName": "policy", "valueFiles": ["site.json"]}}))
    }

    /// Syncs a folder that holds these manifests.
    pub fn sync_manifests(&self, yaml: &str) -> Outcome {
        self.write("bundle/all.yaml", yaml);
        self.sync(json!({"path": "bundle"}))
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.repository.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    fn commit(&self) -> String {
        let git = |line: &str| {
            run(
                "git",
                &format!("-C {} {line}", self.repository.display()),
                "",
            )
            .ok()
        };
        git("add -A");
        git("-c user.name=test -c user.email=test@example.com commit -q --allow-empty -m change");
        git("rev-parse HEAD").trim().to_owned()
    }

    /// Commits, and syncs that commit once. The operation has no `retry`, so Argo CD makes none.
    fn sync(&self, source: Value) -> Outcome {
        let revision = self.commit();
        let sync = json!({"revision": revision, "prune": true});
        let patch = json!({"spec": {"source": source}, "operation": {"sync": sync}});
        let object = format!("application {} -n argocd", self.name);
        kubectl(&format!("patch {object} --type merge -p {patch}")).ok();
        let mut state = Value::Null;
        eventually("the sync to end", || {
            state =
                kubectl(&format!("get {object} -o json")).json()["status"]["operationState"].take();
            state["operation"]["sync"]["revision"] == revision && state["finishedAt"].is_string()
        });
        assert!(state["retryCount"].is_null(), "{state:#}");
        Outcome(state)
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        let object = format!("application {} -n argocd", self.name);
        if std::thread::panicking() {
            eprintln!("{}", kubectl(&format!("get {object} -o yaml")).stdout);
        }
        let _ = kubectl(&format!("delete {object} --wait=false"));
    }
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) {
        assert_eq!(self.0["phase"], "Succeeded", "{}", self.0["message"]);
    }

    /// Asserts failure, with each of these in the messages of the resources that failed. The operation's own message
    /// says only that a task did.
    #[track_caller]
    pub fn fails_with(self, wanted: &[&str]) {
        assert_eq!(self.0["phase"], "Failed", "{}", self.0["message"]);
        let messages: String = items(&self.0["syncResult"]["resources"])
            .iter()
            .filter(|resource| resource["hookPhase"] == "Failed")
            .filter_map(|resource| resource["message"].as_str())
            .collect();
        for words in wanted {
            assert!(messages.contains(words), "no {words:?} in: {messages}");
        }
    }
}
