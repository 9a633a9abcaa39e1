//! What makes the API server call a rig's Service: configurations, CRDs and APIServices.

use serde_json::{Value, json};

use super::rig::{Rig, Truth};
use super::{With, b64, eventually};

pub const VALIDATING: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
pub const MUTATING: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";

/// CREATE and UPDATE of a namespaced resource, in any version.
pub fn rule(group: &str, resource: &str) -> Value {
    json!({"apiGroups": [group], "apiVersions": ["*"], "resources": [resource],
        "operations": ["CREATE", "UPDATE"], "scope": "Namespaced"})
}

/// The change to an entry that gives it this caBundle.
pub fn bundle(pem: impl AsRef<[u8]>) -> Value {
    json!({"clientConfig": {"caBundle": b64(pem)}})
}

/// The change to an entry that gives it this path.
pub fn at_path(path: &str) -> Value {
    json!({"clientConfig": {"service": {"path": path}}})
}

/// The change to an entry that makes it a URL webhook.
pub fn at_url(url: &str) -> Value {
    json!({"clientConfig": {"service": null, "url": url}})
}

impl Rig {
    pub fn client_config(&self) -> Value {
        let service = json!({"name": "webhook", "namespace": self.name, "port": self.service_port, "path": "/admit"});
        json!({"service": service, "caBundle": b64(&self.ca.pem)})
    }

    /// A good, fail-closed entry named `NAME.GROUP`, on ConfigMaps in this namespace.
    pub fn entry(&self, name: &str) -> Value {
        json!({"name": format!("{name}.{}", self.group), "clientConfig": self.client_config(),
            "rules": [rule("", "configmaps")], "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.name}}})
    }

    /// Registers a validating configuration with the one entry `hook`, with these changes.
    pub fn hook(&mut self, changes: Value) -> &mut Self {
        self.hooks(VALIDATING, &[self.entry("hook").with(changes)])
    }

    pub fn mutating_hook(&mut self, changes: Value) -> &mut Self {
        self.hooks(MUTATING, &[self.entry("hook").with(changes)])
    }

    /// Registers the configuration named like the rig in `VALIDATING` or `MUTATING`, or replaces its entries.
    pub fn hooks(&mut self, collection: &str, entries: &[Value]) -> &mut Self {
        self.configuration(collection, &self.name, entries);
        self
    }

    /// As `hooks`, under any name. It has the label `rig: NAME`.
    #[track_caller]
    pub fn configuration(&self, collection: &str, name: &str, entries: &[Value]) {
        let object =
            json!({"metadata": {"name": name, "labels": {"rig": self.name}}, "webhooks": entries});
        match self
            .api
            .send("PATCH", &format!("{collection}/{name}"), Some(&object))
        {
            response if response.status == 404 => drop(self.own(collection, &object)),
            response => assert!(response.ok(), "{response:?}"),
        }
    }

    /// The CRD `widgets.GROUP` with this schema for its required `spec`, served in these versions and stored in the first.
    pub fn crd_object(&self, spec: &Value, versions: &[&str]) -> Value {
        let schema = json!({"openAPIV3Schema": {"type": "object", "required": ["spec"], "properties": {"spec": spec}}});
        let version = |name: &&str| json!({"name": name, "served": true, "storage": *name == versions[0], "schema": schema});
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("widgets.{}", self.group)}, "spec": {"group": self.group,
            "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
            "versions": versions.iter().map(version).collect::<Vec<_>>()}})
    }

    /// Registers Widgets in v1, and makes `truth` a create of one with the `example` spec.
    pub fn crd(&mut self, spec: &Value, example: &Value) -> &mut Self {
        self.widgets(&self.crd_object(spec, &["v1"]), "v1", example)
    }

    /// Registers Widgets in v1 and v2 with a conversion webhook, and aims `truth` and `targets` at it.
    /// `changes` go to `conversion.webhook`, so `bundle` and `at_path` fit.
    pub fn conversion(&mut self, spec: &Value, example: &Value, changes: Value) -> &mut Self {
        let webhook =
            json!({"clientConfig": self.client_config(), "conversionReviewVersions": ["v1"]})
                .with(changes);
        let conversion =
            json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}});
        self.widgets(
            &self.crd_object(spec, &["v1", "v2"]).with(conversion),
            "v2",
            example,
        );
        self.truth.success_is_proof = true;
        self.targets = vec![format!("crd/widgets.{}", self.group)];
        self
    }

    fn widgets(&mut self, crd: &Value, version: &str, example: &Value) -> &mut Self {
        let path = self.own(CRDS, crd);
        let version = format!("{}/{version}", self.group);
        eventually("the CRD is served, or refused", || {
            self.api
                .send("GET", &format!("/apis/{version}"), None)
                .text
                .contains("widgets")
                || self.api.get(&path)["status"]
                    .to_string()
                    .contains("InvalidCABundle")
        });
        let widget = json!({"apiVersion": version, "kind": "Widget", "spec": example});
        self.truth = Truth::create(&self.path(&version, "widgets?dryRun=All"), widget);
        self
    }

    /// Registers the APIService `v1.GROUP` with changes to its spec, and aims `truth` and `targets` at it.
    /// It needs [`Rig::for_api_service`] or a private cluster.
    pub fn api_service(&mut self, changes: Value) -> &mut Self {
        let name = format!("v1.{}", self.group);
        let spec = json!({"group": self.group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1});
        let spec = spec
            .with(self.client_config())
            .with(json!({"service": {"path": null}}))
            .with(changes);
        self.own(
            API_SERVICES,
            &json!({"metadata": {"name": name}, "spec": spec}),
        );
        self.truth = Truth {
            method: "GET",
            path: format!("/apis/{}/v1", self.group),
            body: None,
            success_is_proof: true,
        };
        self.targets = vec![format!("apiservice/{name}")];
        self
    }
}
