//! The Kubernetes objects that put a gate into a cluster.

pub mod rbac;
