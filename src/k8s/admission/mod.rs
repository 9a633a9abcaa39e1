//! What kube-apiserver does when it calls a webhook, as pure functions. The tests hold them against
//! the real one.

pub mod answer;
pub mod call_error;
pub mod cel;
pub mod conditions;
mod defaults;
pub mod endpoints;
pub mod matching;
pub mod metrics;
pub mod pasted;
mod patch;
pub mod refusal;
pub mod reply;
pub mod review;
pub mod rollout;
pub mod traces;
pub mod workload;
