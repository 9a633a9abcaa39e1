//! Makes up objects that should pass the API server's validation.

pub mod builtin;
mod pattern;
pub mod schema;
