//! The whole engine on paused time, against a made-up cluster. Expected values are written out, so
//! that a changed constant fails a test.

mod causes;
mod clock;
mod commands;
mod default_proof;
mod doubt;
mod loading;
mod properties;
mod questions;
mod sampling;
mod variants;
mod watching;
mod world;
