//! From the bytes of a user's file to Kubernetes objects, as kubectl reads them.

mod parse;
pub mod yaml;

pub use parse::{LARGEST, parse};
