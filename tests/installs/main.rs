//! `plan`, `apply` and `job` against a real API server. `scripts/test` runs these.

mod job;
#[path = "../lab/mod.rs"]
mod lab;
mod support;
