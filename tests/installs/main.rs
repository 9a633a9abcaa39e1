//! `plan`, `apply` and `job` against a real API server. `scripts/test` runs these.

mod example;
mod failures;
mod job;
#[path = "../lab/mod.rs"]
mod lab;
mod ordering;
mod ownership;
mod plan;
mod support;
