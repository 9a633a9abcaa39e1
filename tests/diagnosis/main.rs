//! What the real binary says of broken webhooks on a real API server, and what it reads. `scripts/test` runs these.

#[path = "../lab/mod.rs"]
mod lab;

mod certificates;
mod client;
mod kinds;
mod manifests;
mod network;
mod pods;
mod proxies;
mod servers;
mod support;
mod text;
mod whole_cluster;
