//! Puts into words what the API server's path showed: messages, fixes and warnings.

mod path;
mod warnings;

pub(super) use path::{failure, stronger_proof, unproven};
pub(super) use warnings::{path_warnings, warnings};
