//! Changes a cluster in a planned order.
//!
//! Every write goes through `send`, and every wait through `waits`. `executor` takes a plan's steps,
//! and recovers where the plan guessed wrong. `apply`, `delete` and `proxy` say what the writes are:
//! those of files, or the requests of another command. All progress is told as `events`.

pub mod apply;
pub mod clock;
pub mod cluster;
pub mod delete;
pub mod events;
pub mod executor;
pub mod planning;
#[cfg(feature = "run")]
pub mod proxy;
pub mod secret;
pub mod send;
pub mod waits;
mod wire;
