//! `run` with the real Helm 3, Helm 4, helmfile and kubectl, on a real API server.
//! The rig plays the pods.

#[path = "../lab/mod.rs"]
mod lab;

mod ahead;
mod example;
mod flags;
mod lifecycle;
mod process;
mod support;
