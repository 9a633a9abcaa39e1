//! Long runs against a real API server, outside CI. `scripts/soak` runs these, and they print their figures.

#[path = "../lab/mod.rs"]
mod lab;

mod balancer;
mod installs;
