//! The real binary against a real API server. `scripts/test` runs these.

#[path = "../lab/mod.rs"]
mod lab;

mod differential;
mod harness;
mod probes;
mod proof;
mod replays;
mod targets;
mod waiting;
