//! Manifests and kubeconfigs, put to both kubectl and the gate.
//!
//! With `--nocapture`, each test prints its counts.

/// The reader's own source, since the library does not export what it reads.
#[allow(dead_code)]
#[path = "../../../src/k8s/manifest"]
mod reader {
    pub mod fault;
    pub mod json;
    pub mod objects;
    pub mod stream;
    pub mod yaml;
}

mod editors;
mod forms;
mod generated;
mod kubeconfigs;
mod manifests;
mod pod;
mod site;
