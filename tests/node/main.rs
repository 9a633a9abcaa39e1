//! The image, the chart and the examples on a real node. `scripts/e2e` starts the node and runs these tests on its
//! control plane's network.

mod application;
mod argocd;
mod chart;
mod examples;
mod hooks;
mod image;
mod init_container;
mod lifecycle;
mod manual;
mod network;
mod parent;
mod rbac;
mod site;
mod tools;
