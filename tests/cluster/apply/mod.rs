//! `apply` and `plan`.

mod example;
mod failures;
mod ordering;
mod ownership;
mod plan;
pub mod support;
