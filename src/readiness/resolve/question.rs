//! One question to the engine, with what can be worked out of it once and for all.

use std::sync::Arc;

use crate::k8s::admission::workload::pod_of;
use crate::k8s::objects::Crd;
use crate::k8s::request::Manifest;
use crate::k8s::write::Write;
use crate::readiness::options::{Location, Options};

pub struct Question {
    pub options: Arc<Options>,
    pub location: Arc<Location>,
    /// Whether the user's objects serve as probes. Those of a write do so only once a webhook has
    /// failed on a made-up one, so that many writes can share the same evidence.
    pub probes_with_objects: bool,
    /// The CRDs among its objects.
    pub(super) crds: Vec<Crd>,
    /// The Pods that its workloads will create.
    pods: Vec<Manifest>,
}

impl Question {
    pub fn new(options: Arc<Options>, location: Arc<Location>) -> Self {
        let objects = given(&options).iter();
        let crds = objects
            .clone()
            .filter(|object| object.kind == "CustomResourceDefinition");
        Self {
            probes_with_objects: options.write.is_none(),
            crds: crds.filter_map(|crd| crd.raw.decode()).collect(),
            pods: objects.filter_map(pod_of).collect(),
            options,
            location,
        }
    }

    /// Everything that will go through admission because of `-f` or the write.
    pub(super) fn objects(&self) -> impl Iterator<Item = &Manifest> {
        given(&self.options).iter().chain(&self.pods)
    }

    /// The namespace of whatever names none.
    pub fn namespace(&self) -> &str {
        self.options.namespace(&self.location)
    }
}

fn given(options: &Options) -> &[Manifest] {
    match &options.write {
        Some(Write::Object(object)) => std::slice::from_ref(object),
        _ => &options.manifests,
    }
}
