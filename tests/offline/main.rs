//! The binary, the library and the source, with no cluster. `cargo test` runs these.

mod cli;
mod compatibility;
