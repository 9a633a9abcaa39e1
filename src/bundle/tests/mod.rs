//! Small bundles, and the questions that tests ask of their plans.

mod guesses;
pub mod property;
mod tables;

use serde_json::{Value, json};

use super::{ClusterFacts, Installer, Plan, Selection, StepId, plan};
use crate::k8s::Error;
use crate::k8s::request::Manifest;

/// Long enough not to be a placeholder.
pub const CA: &str = "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tLS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0t";

pub fn with(mut value: Value, changes: Value) -> Value {
    json_patch::merge(&mut value, &changes);
    value
}

pub fn object(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    with(object, fields)
}

pub fn core(kind: &str, name: &str) -> Value {
    object("v1", kind, name, json!({}))
}

pub fn widget(name: &str) -> Value {
    object("example.com/v1", "Widget", name, json!({}))
}

pub fn crd(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let versions =
        json!([{"name": "v1", "served": true, "storage": true}, {"name": "v2", "served": true}]);
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
    let (api_version, name) = ("apiextensions.k8s.io/v1", format!("{plural}.{group}"));
    object(
        api_version,
        "CustomResourceDefinition",
        &name,
        json!({"spec": spec}),
    )
}

pub fn converted(crd: Value, server: &str) -> Value {
    let webhook = json!({"clientConfig": client(server)});
    with(crd, json!({"spec": {"conversion": {"webhook": webhook}}}))
}

pub fn deployment(name: &str, pod: Value) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
    object(
        "apps/v1",
        "Deployment",
        name,
        json!({"spec": {"template": template}}),
    )
}

pub fn job(name: &str, pod: Value) -> Value {
    object(
        "batch/v1",
        "Job",
        name,
        json!({"spec": {"template": {"spec": pod}}}),
    )
}

pub fn service(name: &str) -> Value {
    let spec = json!({"selector": {"app": name}, "ports": [{"port": 443}]});
    object("v1", "Service", name, json!({"spec": spec}))
}

/// A Deployment that runs as the account `name` and mounts the Secret `name`.
pub fn server(name: &str) -> Value {
    let volumes = json!([{"secret": {"secretName": name}}]);
    deployment(
        name,
        json!({"serviceAccountName": name, "volumes": volumes}),
    )
}

pub fn client(server: &str) -> Value {
    json!({"service": {"namespace": "ns", "name": server}, "caBundle": CA})
}

/// The configuration `name`, whose entry `hook` calls the Service `name`.
pub fn configuration(name: &str, group: &str, resource: &str, changes: Value) -> Value {
    let rule = json!({"apiGroups": [group], "apiVersions": ["*"], "resources": [resource], "operations": ["CREATE"]});
    let entry = json!({"name": "hook", "clientConfig": client(name), "rules": [rule]});
    let (api_version, fields) = (
        "admissionregistration.k8s.io/v1",
        json!({"webhooks": [with(entry, changes)]}),
    );
    object(api_version, "MutatingWebhookConfiguration", name, fields)
}

/// A configuration with its Service and Deployment.
pub fn webhook(name: &str, group: &str, resource: &str, changes: Value) -> Vec<Value> {
    vec![
        configuration(name, group, resource, changes),
        service(name),
        server(name),
    ]
}

/// A ClusterRole and its binding, both named like the account.
pub fn may(account: &str, verb: &str, group: &str, resource: &str) -> Vec<Value> {
    let api_version = "rbac.authorization.k8s.io/v1";
    let rules =
        json!({"rules": [{"verbs": [verb], "apiGroups": [group], "resources": [resource]}]});
    let binding = json!({"roleRef": {"kind": "ClusterRole", "name": account},
        "subjects": [{"kind": "ServiceAccount", "namespace": "ns", "name": account}]});
    vec![
        object(api_version, "ClusterRoleBinding", account, binding),
        object(api_version, "ClusterRole", account, rules),
    ]
}

pub fn certificate(name: &str, issuer: &str) -> Value {
    let spec = json!({"secretName": name, "issuerRef": {"name": issuer}});
    object(
        "cert-manager.io/v1",
        "Certificate",
        name,
        json!({"spec": spec}),
    )
}

pub fn manifests(objects: &[Value]) -> Vec<Manifest> {
    let lines: Vec<String> = objects.iter().map(Value::to_string).collect();
    crate::k8s::manifest::parse("f", lines.join("\n").as_bytes()).unwrap()
}

pub fn facts() -> ClusterFacts {
    ClusterFacts::offline("ns")
}

pub fn try_plan(objects: &[Value]) -> Result<Plan, Error> {
    plan(
        manifests(objects),
        &facts(),
        &Selection::default(),
        Installer::WebhookAwait,
    )
}

impl Plan {
    /// Each step with those that it follows, for a failed assertion.
    pub fn listing(&self) -> String {
        let line = |step: &StepId| {
            let edges = self[*step]
                .after
                .iter()
                .map(|edge| (edge.from.0, edge.reason));
            format!(
                "{} {} {:?}\n",
                step.0,
                self.describe(*step),
                Vec::from_iter(edges)
            )
        };
        self.order.iter().map(line).collect()
    }

    #[track_caller]
    fn step(&self, description: &str) -> StepId {
        let found = self
            .graph
            .ids()
            .find(|step| self.describe(*step) == description);
        found.unwrap_or_else(|| panic!("no {description} in\n{}", self.listing()))
    }

    /// Whether a path of edges leads from `first` to `then`.
    fn leads(&self, first: StepId, then: StepId) -> bool {
        self.graph.ancestors([then], |_| true)[first.0]
    }

    /// Asserts that each step must wait for the one before it.
    #[track_caller]
    fn orders(&self, chain: &[&str]) -> &Self {
        for pair in chain.windows(2) {
            let leads = self.leads(self.step(pair[0]), self.step(pair[1]));
            assert!(leads, "{pair:?} in\n{}", self.listing());
        }
        self
    }

    #[track_caller]
    fn frees(&self, then: &str, first: &str) -> &Self {
        let leads = self.leads(self.step(first), self.step(then));
        assert!(!leads, "{then} waits in\n{}", self.listing());
        self
    }
}
