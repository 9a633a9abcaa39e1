//! Certificate verification by the rules of Go's TLS client, which the API server uses.

pub mod bundle;
pub mod expiry;
pub mod fault;
mod names;
pub mod signature;
pub mod x509;
