//! Manifests and kubeconfigs, put to both kubectl and the gate. `scripts/test` runs these.

#[path = "../lab/mod.rs"]
mod lab;
