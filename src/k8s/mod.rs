//! Kubernetes' objects, and the rules by which the API server and kubectl treat them. No I/O.

pub mod admission;
pub mod duration;
pub mod kinds;
pub mod manifest;
pub mod objects;
pub mod observation;
pub mod permission;
pub mod pki;
mod query;
pub mod registration;
pub mod request;
mod rule;
pub mod sample;
pub mod selector;
pub mod snapshot;
pub mod target;
pub mod text;
pub mod to_yaml;
pub mod webhook;
pub mod write;

use std::hash::{DefaultHasher, Hash, Hasher};

/// Where I/O sends what it sees.
pub type Sink<T> = Box<dyn Fn(T) + Send + Sync>;

/// A digest of the fields that something depends on. It changes when they do, and means nothing outside this process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(u64);

impl Id {
    pub fn of(fields: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        fields.hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// Input that the gate cannot work with. Nothing has been sent to the cluster.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A target is misspelt.
    #[error("bad target {target:?}: {reason}")]
    #[non_exhaustive]
    Target {
        /// The target as it was given.
        target: String,
        /// What is wrong with it.
        reason: String,
    },
    /// An option has a bad value, or contradicts another.
    #[error("{option}: {reason}")]
    #[non_exhaustive]
    Option {
        /// The option, by its command-line name.
        option: &'static str,
        /// What is wrong with it.
        reason: String,
    },
    /// A manifest, probe or kubeconfig cannot be read.
    #[error("{name}{}: {reason}", line.map(|line| format!(":{line}")).unwrap_or_default())]
    #[non_exhaustive]
    File {
        /// The name of the file.
        name: String,
        /// The line of the fault, counted from 1.
        line: Option<u64>,
        /// What is wrong with it.
        reason: String,
    },
    /// The input may be sound, but the process has run out of file descriptors.
    #[error("{reason}")]
    #[non_exhaustive]
    System {
        /// What could not be opened, and why.
        reason: String,
    },
}

/// Whether the error is `ENFILE` or `EMFILE`, which have these numbers on every Unix.
pub fn is_out_of_descriptors(error: &std::io::Error) -> bool {
    matches!(error.raw_os_error(), Some(23 | 24))
}

impl Error {
    pub(crate) fn option(option: &'static str, reason: impl Into<String>) -> Self {
        Self::Option {
            option,
            reason: reason.into(),
        }
    }

    pub(crate) fn io(name: &str, error: &std::io::Error) -> Self {
        let unreadable = Self::file(name, None, error);
        match is_out_of_descriptors(error) {
            true => Self::System {
                reason: unreadable.to_string(),
            },
            false => unreadable,
        }
    }

    pub(crate) fn file(name: &str, line: Option<u64>, reason: impl std::fmt::Display) -> Self {
        Self::File {
            name: text::printable(name),
            line,
            reason: text::quoted(&reason.to_string()),
        }
    }
}
