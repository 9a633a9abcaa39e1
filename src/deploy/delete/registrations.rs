//! The configurations and APIServices in a cluster, and which of them go with a server. No I/O.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::inventory::{LiveObject, Uids};
use crate::bundle::objects::registry;
use crate::bundle::pods::{items, text};
use crate::bundle::webhooks::service_of;
use crate::k8s::objects::Configuration;
use crate::k8s::request::Resource;
use crate::k8s::text::{printable, quoted, shell_word};
use crate::k8s::webhook::{Kind, Webhook};

/// The labels and annotations by which a tool knows its objects.
const OWNERSHIP_MARKS: [(&str, &str); 7] = [
    ("meta.helm.sh/release-name", "Helm"),
    ("argocd.argoproj.io/tracking-id", "Argo CD"),
    ("argocd.argoproj.io/instance", "Argo CD"),
    ("kustomize.toolkit.fluxcd.io/name", "Flux"),
    ("helm.toolkit.fluxcd.io/name", "Flux"),
    ("kapp.k14s.io/app", "kapp"),
    (
        "kubectl.kubernetes.io/last-applied-configuration",
        "kubectl",
    ),
];

/// The tools that install objects, as field managers or in the label `app.kubernetes.io/managed-by`.
const INSTALLERS: [&str; 11] = [
    "argocd",
    "argocd-controller",
    "flux",
    "helm",
    "helm-controller",
    "kubectl",
    "kubectl-create",
    "kustomize-controller",
    "pulumi",
    "terraform",
    "webhook-await",
];

pub struct Registration {
    pub live: LiveObject,
    pub content: Value,
    pub webhooks: Vec<Webhook>,
}

pub fn resource(kind: Kind) -> Arc<Resource> {
    let (group, plural) = registry(kind);
    Resource::new(group, "v1", plural, kind.object_kind(), false).into()
}

impl Registration {
    /// `None` for one that calls nothing.
    pub fn new(kind: Kind, content: Value) -> Option<Self> {
        let webhooks = if kind == Kind::ApiService {
            Vec::from_iter(Webhook::aggregated(
                &Deserialize::deserialize(&content).ok()?,
            ))
        } else {
            let configuration = Configuration::deserialize(&content).ok()?;
            let entries = configuration.webhooks.iter();
            entries
                .map(|entry| Webhook::admission(kind, &configuration, entry))
                .collect()
        };
        let live = LiveObject::new(&resource(kind), &content["metadata"]);
        (!webhooks.is_empty()).then_some(Self {
            live,
            content,
            webhooks,
        })
    }

    /// The namespace and name of each Service that it calls.
    pub fn services(&self) -> impl Iterator<Item = (&str, &str)> {
        self.webhooks.iter().filter_map(service_of)
    }

    /// Why it cannot go with the Services that are removed, if it cannot. `going`: the objects that go.
    pub fn why_it_stays(
        &self,
        is_removed: impl Fn((&str, &str)) -> bool,
        going: &Uids,
    ) -> Option<String> {
        let calls_removed = |webhook| service_of(webhook).is_some_and(&is_removed);
        if self.live.asks_to_be_kept {
            Some("is marked to be kept".into())
        } else if !self.webhooks.iter().all(calls_removed) {
            Some("calls another server too".into())
        } else if let Some(owner) = self
            .live
            .owners
            .iter()
            .find(|owner| !going.contains(&owner.uid))
        {
            Some(printable(&format!(
                "belongs to {} {}",
                owner.kind, owner.name
            )))
        } else {
            Some(format!("belongs to {}", quoted(self.installer()?)))
        }
    }

    fn installer(&self) -> Option<&str> {
        let metadata = &self.content["metadata"];
        let has = |key: &str| {
            ["annotations", "labels"]
                .iter()
                .any(|map| !metadata[map][key].is_null())
        };
        // Helm creates a hook's object, and never removes it with the release.
        if has("helm.sh/hook") {
            return None;
        } else if let Some((_, tool)) = OWNERSHIP_MARKS.iter().find(|(key, _)| has(key)) {
            return Some(tool);
        }
        let managers = items(&metadata["managedFields"])
            .iter()
            .map(|entry| &entry["manager"]);
        let names = managers.chain([&metadata["labels"]["app.kubernetes.io/managed-by"]]);
        names
            .filter_map(text)
            .find(|name| INSTALLERS.contains(&&*name.to_lowercase()))
    }

    /// What to do about it, once it is known to be no longer wanted.
    pub fn remedy(&self, is_removed: impl Fn((&str, &str)) -> bool) -> String {
        let is_whole =
            (self.webhooks.iter()).all(|webhook| service_of(webhook).is_some_and(&is_removed));
        let (verb, kind) = (
            if is_whole { "delete" } else { "edit" },
            self.live.resource.kind.to_lowercase(),
        );
        format!(
            "kubectl {verb} {kind} {}",
            shell_word(&printable(&self.live.name))
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::bundle::tests::{client, configuration, with};

    #[test]
    fn a_configuration_goes_only_if_it_is_the_servers_alone() {
        let metadata = |metadata| json!({"metadata": metadata});
        let owner =
            |uid| metadata(json!({"ownerReferences": [{"kind": "K", "name": "n", "uid": uid}]}));
        let entries =
            json!({"webhooks": [{"clientConfig": client("a")}, {"clientConfig": client("b")}]});
        for (changes, expected) in [
            (json!({}), None),
            (owner("going"), None),
            (
                metadata(json!({"labels": {"app.kubernetes.io/managed-by": "kyverno"}})),
                None,
            ),
            (
                metadata(json!({"managedFields": [{"manager": "kubectl-edit"}]})),
                None,
            ),
            (owner("staying"), Some("belongs to K n")),
            (entries, Some("calls another server too")),
            (
                metadata(json!({"annotations": {"meta.helm.sh/release-name": "r"}})),
                Some("belongs to Helm"),
            ),
            (
                metadata(json!({"managedFields": [{"manager": "Terraform"}]})),
                Some("belongs to Terraform"),
            ),
            (
                metadata(json!({"annotations": {"helm.sh/resource-policy": "keep"}})),
                Some("is marked to be kept"),
            ),
        ] {
            let content = with(configuration("a", "", "pods", json!({})), changes.clone());
            let registration = Registration::new(Kind::Mutating, content).unwrap();
            let why =
                registration.why_it_stays(|(_, name)| name == "a", &Uids::from(["going".into()]));
            assert_eq!(why.as_deref(), expected, "{changes}");
        }
    }
}
