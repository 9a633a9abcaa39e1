//! What an install is made of: the order of a bundle, and the objects that put a gate into a cluster.

pub mod argocd;
mod arguments;
pub mod job;
pub mod rbac;
