//! The binary, the library and the source, with no cluster. `cargo test` runs these.

mod architecture;
mod cli;
mod compatibility;
mod source;
