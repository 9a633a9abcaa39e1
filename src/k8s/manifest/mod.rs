//! From the bytes of a user's file to Kubernetes objects, as kubectl reads them.
//!
//! `stream` cuts the text into documents, `yaml` turns each into JSON text, and `objects` takes Lists apart.
//! Only then is a tree built, for one object at a time. Those modules use nothing else in this crate, so that
//! `tests/cluster/kubectl` can compile them and compare what they read with what kubectl reads.

mod fault;
mod json;
mod objects;
mod parse;
mod stream;
pub mod yaml;

pub use fault::Fault;
pub use parse::{LARGEST, parse, too_large};
