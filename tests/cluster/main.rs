//! The real binary against a real API server, which these tests share. `make test` runs them.

#[path = "../lab/mod.rs"]
mod lab;

mod apply;
mod audit;
mod check;
mod compatibility;
mod delete;
mod differential;
mod faults;
mod fixes;
mod job;
mod kubectl;
mod lab_faults;
mod limits;
mod proof;
// CI runs the other modules with the image's binary, which has no `run`.
#[cfg(feature = "run")]
mod run;
mod wait;
mod watch;
