//! The verdict stays right, and the gate ends on time, whatever fails around it.
//!
//! With `--nocapture` the tests print how far past its deadline each gate ended.

#[path = "../lab/mod.rs"]
mod lab;

mod answers;
mod api_server;
mod balancer;
mod certificates;
mod churn;
mod credentials;
mod endpoints;
mod matching;
mod process;
mod relay;
mod routing;
mod schemas;
mod seeded;
mod support;
