//! The ways in which a request to a replica can fail.

use crate::k8s::observation::{BadAnswer, Link, Skip};

/// Why a request brought no answer.
pub enum ProbeError {
    Skipped(Skip),
    Link(Link),
    /// After a verified handshake.
    Answer(BadAnswer),
}

impl ProbeError {
    pub fn skipped(why: &str) -> Self {
        Self::Skipped(Skip::Because(why.into()))
    }
}
