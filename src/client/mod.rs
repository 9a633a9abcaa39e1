//! I/O with the API server: credentials, requests, and the watches that keep a snapshot current.

pub mod audit;
pub mod config;
pub mod decode;
pub mod error;
pub mod facts;
pub mod feed;
pub mod get;
pub mod reader;
pub mod session;
mod transport;
pub mod writer;
