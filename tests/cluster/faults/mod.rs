//! The verdict stays right, and the gate ends on time, whatever fails around it.
//!
//! With `--nocapture` the tests print how far past its deadline each gate ended.

mod answers;
mod api_server;
mod certificates;
mod churn;
mod credentials;
mod endpoints;
mod matching;
mod process;
mod routing;
mod schemas;
mod support;
