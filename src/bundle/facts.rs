//! What a plan knows besides the manifests.

use std::collections::HashMap;
use std::sync::Arc;

use crate::k8s::request::Resource;
use crate::k8s::selector::Labels;
use crate::k8s::target::Target;
use crate::k8s::webhook::Webhook;

/// What has been read from a cluster. All but the namespace may be empty.
#[derive(Clone, Default)]
pub struct ClusterFacts {
    /// The namespace of objects and targets that name none.
    pub namespace: String,
    /// What the cluster serves. Any other kind is taken from the bundle's CRDs, or guessed.
    pub resources: Vec<Resource>,
    pub namespace_labels: HashMap<String, Labels>,
    /// The admission webhooks that are registered.
    pub webhooks: Vec<Arc<Webhook>>,
    /// Whether the account may not list them.
    pub hides_webhooks: bool,
    /// The selectors of the Services that those call, by namespace and name.
    pub service_selectors: HashMap<(String, String), Labels>,
}

/// The user's changes to which webhooks count.
#[derive(Clone, Default)]
pub struct Selection {
    /// Webhooks that register themselves at run time.
    pub targets: Vec<Target>,
    pub excluded: Vec<Target>,
    pub skip_fail_open: bool,
}

impl ClusterFacts {
    /// With no cluster to ask. Selectors often exempt `kube-system`, which has no label but its name.
    pub fn offline(namespace: &str) -> Self {
        Self {
            namespace: namespace.into(),
            namespace_labels: HashMap::from([("kube-system".into(), Labels::new())]),
            ..Self::default()
        }
    }
}
