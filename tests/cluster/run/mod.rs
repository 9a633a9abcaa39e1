//! `run` with the real Helm 3, Helm 4, helmfile and kubectl, on a real API server.
//! The rig plays the pods.

mod differential;
mod example;
mod faults;
mod flags;
mod lifecycle;
mod observe;
mod order;
mod process;
mod support;
mod uninstall;
