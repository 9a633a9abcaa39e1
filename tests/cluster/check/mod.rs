//! `check`: what it says of broken webhooks, and what it reads.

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
