//! What an object's metadata says of its removal.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::bundle::objects::{Bundle, Object, ObjectId};
use crate::bundle::pods::{items, text};

const SYSTEM_NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

/// The annotations and labels that ask for an object to be kept, with one item of their value.
const KEEP: [(&str, &str); 5] = [
    ("helm.sh/resource-policy", "keep"),
    ("argocd.argoproj.io/sync-options", "Delete=false"),
    ("argocd.argoproj.io/sync-options", "Delete=confirm"),
    ("argocd.argoproj.io/sync-options", "Prune=false"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
];

/// The finalizers that the control plane runs.
const BUILT_IN_FINALIZERS: [&str; 8] = [
    "batch.kubernetes.io/job-tracking",
    "customresourcecleanup.apiextensions.k8s.io",
    "foregroundDeletion",
    "kubernetes",
    "kubernetes.io/pv-protection",
    "kubernetes.io/pvc-protection",
    "orphan",
    "service.kubernetes.io/load-balancer-cleanup",
];

#[derive(Clone, Default)]
pub struct Marks {
    pub kept: BTreeSet<ObjectId>,
    /// The objects that hold an operator's finalizer, or own something that does.
    pub finalized: BTreeSet<ObjectId>,
    /// The configurations and APIServices whose server is gone.
    pub dead: BTreeSet<ObjectId>,
}

impl Marks {
    pub fn in_files(bundle: &Bundle) -> Self {
        let mut marks = Self::default();
        for (id, object) in bundle.each() {
            let metadata = &object.manifest.raw.value()["metadata"];
            let is_system =
                object.resource.is_namespace() && SYSTEM_NAMESPACES.contains(&object.name());
            if is_system || asks_to_be_kept(metadata) {
                marks.keep(bundle, id);
            }
            let mut finalizers = items(&metadata["finalizers"]).iter().filter_map(text);
            marks
                .finalized
                .extend(finalizers.any(is_an_operators).then_some(id));
        }
        marks
    }

    /// Keeps an object, and the CRD and the namespace that it would go with.
    pub fn keep(&mut self, bundle: &Bundle, id: ObjectId) {
        let namespace = bundle.find("", "Namespace", "", bundle[id].scope());
        let containers = bundle[id].definition.into_iter().chain(namespace);
        self.kept.extend(containers.chain([id]));
    }

    /// The objects that are removed and may have a finalizer run.
    pub fn may_be_finalized_in(&self, bundle: &Bundle) -> Vec<ObjectId> {
        let removed = bundle.each().filter(|(id, _)| !self.kept.contains(id));
        removed
            .filter_map(|(id, object)| self.may_be_finalized(id, object).then_some(id))
            .collect()
    }

    /// A custom resource may get a finalizer at any time, and a claim's volume needs its driver.
    pub fn may_be_finalized(&self, id: ObjectId, object: &Object) -> bool {
        self.finalized.contains(&id) || object.is_custom() || object.is("", "PersistentVolumeClaim")
    }
}

pub fn asks_to_be_kept(metadata: &Value) -> bool {
    KEEP.iter().any(|(key, wanted)| {
        let values = ["annotations", "labels"].map(|map| text(&metadata[map][key]));
        let mut parts = values
            .into_iter()
            .flatten()
            .flat_map(|value| value.split(','));
        parts.any(|part| part.trim().eq_ignore_ascii_case(wanted))
    })
}

pub fn is_an_operators(finalizer: &str) -> bool {
    !BUILT_IN_FINALIZERS.contains(&finalizer)
}
