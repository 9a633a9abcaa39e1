//! `run` with the real Helm 3, Helm 4, helmfile and kubectl, on a real API server.
//! The rig plays the pods.

mod ahead;
mod example;
mod flags;
mod lifecycle;
mod process;
mod support;
