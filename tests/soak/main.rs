//! Long runs against a real API server, outside CI. `scripts/soak` runs these, and they print their figures.

#[path = "../lab/mod.rs"]
mod lab;

// What the removals share with the short rounds of `tests/cluster`.
#[path = "../cluster/apply"]
#[allow(dead_code)]
mod apply {
    pub mod serving;
    pub mod support;
}
#[path = "../cluster/delete"]
#[allow(dead_code)]
mod delete {
    pub mod rounds;
    mod support;
}

mod balancer;
mod installs;
mod removals;
