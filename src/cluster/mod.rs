//! I/O with the API server: credentials, requests, and the watches that keep a snapshot current.

pub mod config;
mod decode;
pub mod error;
pub mod feed;
pub mod reader;
pub mod session;
mod transport;
pub mod writer;
