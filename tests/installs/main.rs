//! `plan`, `apply` and `job` against a real API server. `scripts/test` runs these.

#[path = "../lab/mod.rs"]
mod lab;
