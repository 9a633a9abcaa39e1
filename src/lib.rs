//! Blocks until a Kubernetes webhook works for the API server, and otherwise says why and what to do.
//!
//! ```no_run
//! # async fn install() -> Result<(), Box<dyn std::error::Error>> {
//! let gate = webhook_await::Gate::builder().target("service/cert-manager/cert-manager-webhook").build()?;
//! // `tokio::spawn(async move { gate.wait().await })` works too.
//! let report = gate.wait().await;
//! if !report.ready {
//!     return Err(report.to_string().into());
//! }
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![cfg_attr(
    not(test),
    warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

// Each module imports only from those above it; docs/architecture.md is the map.
mod model;

mod timing;

mod manifest;

mod pki;

mod admission;

mod sample;

mod resolve;

mod evidence;

mod judge;

mod schedule;

mod render;

mod install;

mod cluster;

mod probe;

mod engine;

mod gate;

mod apply;

/// The program's entry point. It is public only for `main`, and is no part of the library's interface.
#[doc(hidden)]
pub mod cli;

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;

pub use gate::{Builder, Gate};
pub use model::Error;
pub use model::cause::{Cause, Stage};
pub use model::options::{Dial, Expect};
pub use model::report::{EndpointReport, Outcome, Proof, Report, WebhookReport};
pub use model::webhook::Kind;
