//! An operator's bundle, and a stand-in for the operator.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::apply::support::*;
use crate::lab::*;

pub const FINALIZER: &str = "example.com/clean-up";

pub fn finalized(object: Value) -> Value {
    object.with(json!({"metadata": {"finalizers": [FINALIZER]}}))
}

/// A webhook that denies the deletion of whatever has the label `protected`.
pub fn protecting() -> Serve {
    serve().answer(|request| {
        let review = &request.review["request"];
        let is_protected = review["oldObject"]["metadata"]["labels"]["protected"].is_string();
        match review["operation"] == "DELETE" && is_protected {
            true => request.deny("it is protected"),
            false => request.allow(),
        }
    })
}

/// As `server`, with a pod that goes without a kubelet's word.
pub fn stopping_server() -> Vec<Value> {
    let mut objects = server();
    objects[1]["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 0.into();
    objects
}

pub trait Mentions {
    fn mentions(&self, words: &str) -> bool;

    #[track_caller]
    fn assert_mentions(&self, words: &str) -> &Self
    where
        Self: std::fmt::Display,
    {
        assert!(self.mentions(words), "wanted {words}: {self}");
        self
    }
}

impl Mentions for Finished {
    fn mentions(&self, words: &str) -> bool {
        self.stdout.contains(words)
    }
}

pub trait Removing {
    fn delete(&self, objects: &[Value], flags: &[&str]) -> Gate<'_>;
    fn widget(&self, name: &str) -> Value;
    fn widgets(&self) -> String;
    /// An entry that sees every write of ConfigMaps and Widgets in the rig's namespace.
    fn on_every_write(&self) -> Value;
    /// The CRD of Widgets, the server, and its configuration.
    fn operator(&self) -> Vec<Value>;
    /// Applies a bundle that has a server in it.
    fn install(&mut self, objects: &[Value]);
    /// Whether an object exists, and is not being deleted.
    fn is_whole(&self, path: &str) -> bool;
    /// While `work` runs and the Deployment `webhook` exists, runs the finalizers in the rig's namespace
    /// and calls `also`.
    fn operating<T>(&self, also: impl Fn() + Sync, work: impl FnOnce() -> T) -> T;
}

impl Removing for Rig {
    fn delete(&self, objects: &[Value], flags: &[&str]) -> Gate<'_> {
        self.gate(&["delete", "-f", "-", "--timeout=60s"])
            .args(flags)
            .env("KUBECONFIG", lab_dir().join("kubeconfig"))
            .stdin(lines(objects))
    }

    fn widget(&self, name: &str) -> Value {
        object(
            &format!("{}/v1", self.group),
            "Widget",
            name,
            json!({"spec": {}}),
        )
    }

    fn widgets(&self) -> String {
        self.path(&format!("{}/v1", self.group), "widgets")
    }

    fn on_every_write(&self) -> Value {
        let rules = [rule("", "configmaps"), rule(&self.group, "widgets")];
        json!({"rules": rules.map(|rule| rule.with(json!({"operations": ["*"]})))})
    }

    fn operator(&self) -> Vec<Value> {
        let crd = self.crd_object(&json!({"type": "object"}), &["v1"]);
        [
            vec![crd, self.mutating(self.on_every_write())],
            stopping_server(),
        ]
        .concat()
    }

    fn install(&mut self, objects: &[Value]) {
        let apply = self.apply(objects, &[]).spawn();
        self.start_pod(protecting());
        apply.finish().assert_exit(0);
        self.settle();
    }

    fn is_whole(&self, path: &str) -> bool {
        let response = self.api.send("GET", path, None);
        response.ok() && response.json()["metadata"]["deletionTimestamp"].is_null()
    }

    fn operating<T>(&self, also: impl Fn() + Sync, work: impl FnOnce() -> T) -> T {
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }
        let (api, is_over) = (&self.api, AtomicBool::new(false));
        let deployment = self.path("apps/v1", "deployments/webhook");
        let collections = [self.core("configmaps"), self.widgets()];
        let operate = || {
            for collection in &collections {
                let list = api.send("GET", collection, None);
                let items = if list.ok() {
                    list.json()["items"].take()
                } else {
                    json!([])
                };
                for metadata in items
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|item| &item["metadata"])
                {
                    if metadata["deletionTimestamp"].is_string()
                        && api.send("GET", &deployment, None).ok()
                    {
                        let path = format!("{collection}/{}", metadata["name"].as_str().unwrap());
                        api.send(
                            "PATCH",
                            &path,
                            Some(&json!({"metadata": {"finalizers": null}})),
                        );
                    }
                }
            }
            if api.send("GET", &deployment, None).ok() {
                also();
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    operate();
                    std::thread::sleep(Duration::from_millis(200));
                }
            });
            let _stop = Stop(&is_over);
            work()
        })
    }
}

/// Creates a ConfigMap with the operator's finalizer, which `owner`, a stored object, owns.
pub fn child_of(rig: &Rig, owner: &Value, name: &str) -> Value {
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"],
        "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]});
    let child =
        settings(name, json!({})).with(json!({"metadata": {"ownerReferences": [reference]}}));
    rig.api.create(&rig.core("configmaps"), &finalized(child))
}

/// The names of the ConfigMaps in the rig's namespace, and of all else that `operator` or its server makes.
pub fn remains(rig: &Rig) -> Vec<String> {
    let mut names = vec![
        format!("{CRDS}/widgets.{}", rig.group),
        format!("{MUTATING}/{}", rig.name),
        format!("{VALIDATING}/{}", rig.name),
    ];
    names.retain(|path| rig.has(path));
    for collection in [
        rig.core("configmaps"),
        rig.core("services"),
        rig.core("pods"),
        rig.path("apps/v1", "deployments"),
    ] {
        let list = rig.api.get(&collection);
        names.extend(
            list["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|item| item["metadata"]["name"].to_string()),
        );
    }
    names
}
