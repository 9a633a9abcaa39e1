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
mod k8s;

mod readiness;

mod bundle;

mod audit;

mod client;

mod engine;

mod deploy;

mod output;

mod gate;

/// The program's entry point. It is public only for `main`, and is no part of the library's interface.
#[doc(hidden)]
pub mod cli;

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;

pub use gate::{Builder, Gate};
pub use k8s::Error;
pub use k8s::webhook::Kind;
pub use readiness::cause::{Cause, Stage};
pub use readiness::options::{Dial, Expect};
pub use readiness::report::{EndpointReport, Outcome, Proof, Report, WebhookReport};
