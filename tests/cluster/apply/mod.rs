//! `apply` and `plan`.

mod example;
mod failures;
mod ordering;
mod ownership;
mod plan;
mod preflight;
mod recovery;
pub mod serving;
pub mod support;
