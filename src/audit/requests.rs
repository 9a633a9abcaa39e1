//! The requests that the control plane sends, each as the user that sends it, and which webhooks they reach.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::inventory::{Audited, Inventory};
use crate::bundle::Object;
use crate::k8s::admission::cel::{self, Truth};
use crate::k8s::admission::matching::{Match, reaches};
use crate::k8s::admission::review;
use crate::k8s::request::{AdmissionRequest, Operation, Origin, RawObject, Resource};
use crate::k8s::selector::Labels;

pub const NODE: &str = "node-1";
const HASH: &str = "5d8f7c9b64";

#[derive(Clone, Copy)]
pub enum User {
    /// One of kube-controller-manager's, by the name of its ServiceAccount.
    Controller(&'static str),
    /// A component with a certificate of its own, by its name.
    Component(&'static str),
    Kubelet,
    /// A person or a pipeline.
    Someone,
}

impl User {
    fn info(self) -> Value {
        let (name, mut groups) = match self {
            Self::Controller(name) => (
                format!("system:serviceaccount:kube-system:{name}"),
                vec![
                    "system:serviceaccounts",
                    "system:serviceaccounts:kube-system",
                ],
            ),
            Self::Component(name) => (format!("system:{name}"), Vec::new()),
            Self::Kubelet => (format!("system:node:{NODE}"), vec!["system:nodes"]),
            Self::Someone => ("someone".into(), Vec::new()),
        };
        groups.push("system:authenticated");
        json!({"username": name, "groups": groups})
    }
}

#[derive(Clone)]
pub struct Request {
    pub admission: AdmissionRequest,
    user: User,
    /// Whether the namespace has no labels but those of `admission`.
    knows_namespace: bool,
    /// Whether the object is the real one, as opposed to one that has only some of its labels.
    pub knows_object: bool,
}

/// A resource at `v1`, which is its only version. `name` may end in a subresource.
pub fn resource(group: &str, name: &str, kind: &str, namespaced: bool) -> Resource {
    let (plural, subresource) = name.split_once('/').unwrap_or((name, ""));
    Resource {
        subresource: subresource.into(),
        listed_versions: vec!["v1".into()],
        ..Resource::new(group, "v1", plural, kind, namespaced)
    }
}

impl Request {
    /// `namespace` counts only for a resource that lives in one.
    pub fn new(
        inventory: &Inventory,
        (user, operation): (User, Operation),
        resource: Resource,
        namespace: &str,
        object: Value,
    ) -> Self {
        let (namespace_labels, knows_namespace) = inventory.namespace_labels(namespace);
        let metadata = &object["metadata"];
        Self {
            knows_namespace: knows_namespace || !resource.namespaced,
            knows_object: true,
            user,
            admission: AdmissionRequest {
                origin: Origin::Manifest,
                operation,
                name: metadata["name"].as_str().unwrap_or_default().into(),
                labels: serde_json::from_value(metadata["labels"].clone()).unwrap_or_default(),
                namespace: resource.namespaced.then(|| namespace.into()),
                namespace_labels: resource.namespaced.then(|| namespace_labels.into()),
                raw: RawObject::new(object),
                trigger: None,
                resource: Arc::new(resource),
            },
        }
    }

    /// Whether the webhook's outage would fail this request, if it fails closed.
    pub fn reaches(&self, audited: &Audited) -> Match {
        let Some(coverage) = audited.webhook.coverage() else {
            return Match::No;
        };
        let matched = reaches(&self.admission, &audited.unconditional);
        if matched == Match::No {
            return matched;
        }
        let namespace = self.admission.namespace.as_deref().unwrap_or_default();
        let reads_object = |expression: &String| !cel::paths(expression, "object").is_empty();
        let looks_at_object =
            !coverage.object_selector.is_empty() || coverage.conditions.iter().any(reads_object);
        // A label that is not at hand may exempt the request.
        let is_sure = (self.knows_object || !looks_at_object)
            && (self.knows_namespace
                || coverage
                    .namespace_selector
                    .matches_name(namespace)
                    .is_some());
        let most = if is_sure { Match::Yes } else { Match::Maybe };
        matched.min(most).min(self.passes_conditions(audited))
    }

    pub fn passes_conditions(&self, audited: &Audited) -> Match {
        let coverage = audited.webhook.coverage();
        let Some(coverage) = coverage.filter(|coverage| !coverage.conditions.is_empty()) else {
            return Match::Yes;
        };
        let mut review = review::write(
            &audited.webhook,
            &self.admission,
            HASH,
            Timestamp::UNIX_EPOCH,
        );
        let mut request = review["request"].take();
        let real =
            json!({"userInfo": self.user.info(), "dryRun": false, "options": {"dryRun": null}});
        json_patch::merge(&mut request, &real);
        let (object, old) = (request["object"].take(), request["oldObject"].take());
        let variables = [
            ("object", &object),
            ("oldObject", &old),
            ("request", &request),
        ];
        let each = |expression: &String| match cel::evaluate(expression, &variables) {
            Truth::True => Match::Yes,
            Truth::False => Match::No,
            // The API server refuses a request for which a condition of a fail-closed webhook ends in an error.
            Truth::NoSuchKey(_) if reads_only_labels(expression) => {
                (!audited.webhook.fails_open()).into()
            }
            Truth::NoSuchKey(_) | Truth::Unknown => Match::Maybe,
        };
        coverage
            .conditions
            .iter()
            .map(each)
            .min()
            .unwrap_or(Match::Yes)
    }

    /// Why `reaches` may say "maybe".
    pub fn doubt(&self) -> String {
        match &self.admission.namespace {
            _ if !self.knows_object => "its server's workload, which is not at hand".into(),
            Some(name) if !self.knows_namespace => format!(
                "its matchConditions or the labels of namespace {name}, which is not in the files"
            ),
            _ => "a matchCondition that only the API server can evaluate".into(),
        }
    }
}

fn reads_only_labels(expression: &str) -> bool {
    let is_label =
        |path: &Vec<&str>| matches!(path[..], ["metadata", "labels" | "annotations", ..]);
    cel::paths(expression, "object").iter().all(is_label)
        && cel::paths(expression, "request").is_empty()
        && cel::paths(expression, "oldObject").is_empty()
}

/// The requests without which one pod does not come to run.
pub struct PodStart {
    pub creation: Request,
    /// `None` for a pod that names its node. A Binding has none of its pod's labels.
    pub binding: Option<Request>,
}

impl PodStart {
    /// `None` for an object that makes no pods.
    pub fn of(inventory: &Inventory, workload: &Object) -> Option<Self> {
        let pod = &workload.pods.as_ref()?.pod;
        let mut object = pod.raw.value();
        json_patch::merge(&mut object, &json!({"metadata": {"labels": pod.labels}}));
        let controller = (&*workload.manifest.kind, workload.name());
        Some(Self::new(inventory, controller, workload.scope(), object))
    }

    /// A pod with these labels, of a workload with this kind and name.
    pub fn made_up(
        inventory: &Inventory,
        workload: (&str, &str),
        namespace: &str,
        labels: &Labels,
    ) -> Self {
        let spec = json!({"containers": [{"name": workload.1, "image": workload.1}]});
        let pod = json!({"metadata": {"labels": labels}, "spec": spec});
        Self::new(inventory, workload, namespace, pod)
    }

    fn new(
        inventory: &Inventory,
        (kind, name): (&str, &str),
        namespace: &str,
        mut pod: Value,
    ) -> Self {
        let (owner_kind, owner, label) = match kind {
            "Deployment" => ("ReplicaSet", format!("{name}-{HASH}"), "pod-template-hash"),
            _ => (kind, name.into(), "controller-revision-hash"),
        };
        if kind != "Pod" {
            let owner_reference = json!({"apiVersion": "apps/v1", "kind": owner_kind, "name": owner, "controller": true});
            let metadata = json!({"name": format!("{owner}-0"), "generateName": format!("{owner}-"),
                "labels": {label: HASH}, "ownerReferences": [owner_reference]});
            json_patch::merge(&mut pod, &json!({"metadata": metadata}));
        }
        let creator = match pod["metadata"]["ownerReferences"][0]["kind"].as_str() {
            Some("StatefulSet") => User::Controller("statefulset-controller"),
            Some("DaemonSet") => User::Controller("daemon-set-controller"),
            Some("ReplicationController") => User::Controller("replication-controller"),
            // A custom workload, such as an Argo Rollout, makes ReplicaSets.
            Some(_) => User::Controller("replicaset-controller"),
            None => User::Someone,
        };
        let create = |user, name, kind, object| {
            let resource = resource("", name, kind, true);
            Request::new(
                inventory,
                (user, Operation::Create),
                resource,
                namespace,
                object,
            )
        };
        // A running Pod has the node that the scheduler gave it.
        let is_scheduled =
            kind == "Pod" && pod["status"].is_object() || !pod["spec"]["nodeName"].is_string();
        let binding = json!({"metadata": {"name": pod["metadata"]["name"]}, "target": {"kind": "Node", "name": NODE}});
        let scheduler = User::Component("kube-scheduler");
        Self {
            binding: is_scheduled.then(|| create(scheduler, "pods/binding", "Binding", binding)),
            creation: create(creator, "pods", "Pod", pod),
        }
    }

    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        [&self.creation].into_iter().chain(&self.binding)
    }

    pub fn reaches(&self, audited: &Audited) -> Match {
        let each = self.requests().map(|request| request.reaches(audited));
        each.max().unwrap_or(Match::No)
    }
}
