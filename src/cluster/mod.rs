//! I/O with the API server: the client, and the watches that keep a snapshot current.

pub mod config;
pub mod feed;
pub mod reader;
mod transport;
