//! One question to the engine, with what can be worked out of it once and for all.

use std::sync::Arc;

use crate::k8s::admission::workload::pod_of;
use crate::k8s::objects::Crd;
use crate::k8s::request::Manifest;
use crate::k8s::write::Write;
use crate::readiness::options::{Location, Options};
use crate::readiness::report::Proof;

pub struct Question {
    pub options: Arc<Options>,
    pub location: Arc<Location>,
    /// The weakest proof that opens the gate. `None` asks for `called` wherever a dry run can reach the webhook.
    pub require: Option<Proof>,
    /// A webhook has failed on a review, so it is worth the cost of a closer look at the objects.
    pub has_failed_a_review: bool,
    /// The CRDs among its objects.
    pub(super) crds: Vec<Crd>,
    /// The Pods that its workloads will create.
    pods: Vec<Manifest>,
}

impl Question {
    /// `only_reports` says that the answer opens nothing, so that a weaker proof is named and accepted.
    pub fn new(options: Arc<Options>, location: Arc<Location>, only_reports: bool) -> Self {
        let takes_any_proof = only_reports || options.policy.for_install;
        let objects = given(&options).iter();
        let crds = objects
            .clone()
            .filter(|object| object.kind == "CustomResourceDefinition");
        Self {
            require: options
                .policy
                .require
                .or(takes_any_proof.then_some(Proof::Direct)),
            has_failed_a_review: false,
            crds: crds.filter_map(|crd| crd.raw.decode()).collect(),
            pods: objects.filter_map(pod_of).collect(),
            options,
            location,
        }
    }

    /// Whether the user's objects serve as probes. Those of a write do so only once a webhook has
    /// failed on a made-up one, so that many writes can share the same evidence.
    pub(super) fn probes_with_objects(&self) -> bool {
        self.options.write.is_none() || self.has_failed_a_review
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
