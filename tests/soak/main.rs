//! Long runs against a real API server, outside CI. `scripts/soak` runs these, and they print their figures.

#[path = "../lab/mod.rs"]
mod lab;

#[path = "../faults/balancer.rs"]
mod balancer;
#[path = "../faults/seeded.rs"]
mod seeded;

mod installs;
mod two_api_servers;
