//! Makes up objects that should pass the API server's validation.

pub mod builtin;
pub mod conditions;
mod pattern;
pub mod schema;
