//! The binary, the library and the source, with no cluster. `cargo test` runs these.

mod architecture;
mod audit;
mod cli;
mod compatibility;
mod failures;
mod generate;
mod limits;
mod site;
mod source;
