//! Makes up objects that should pass the API server's validation.

pub mod builtin;
pub mod conditions;
mod openapi;
mod pattern;
mod scalars;
pub mod schema;
