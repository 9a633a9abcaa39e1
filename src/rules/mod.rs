//! What the API server and kubectl do, as pure functions. The tests hold them against the real ones.

pub mod answer;
pub mod bundle;
pub mod endpoints;
pub mod manifest;
pub mod matching;
pub mod metrics;
pub mod reply;
pub mod rollout;
pub mod signature;
pub mod x509;
mod yaml;
