//! One write to the API server: before it is sent, and once it is stored.

use super::request::{Manifest, Operation, Resource};

/// What the engine is asked about in "may this write go now?".
#[derive(Clone, Debug)]
pub enum Write {
    /// A create, replace or server-side apply of a whole object.
    Object(Manifest),
    /// A request whose object is not known, such as a patch, a delete or a write to a subresource.
    /// A selector on its labels is taken to match.
    Request {
        /// Its kind may be empty.
        resource: Resource,
        operation: Operation,
        namespace: Option<String>,
        name: String,
    },
}

/// An object that has just been stored or deleted.
#[derive(Clone, Debug, Default)]
pub struct Written {
    pub group: String,
    pub plural: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
    /// Empty if the response did not say, as that to a delete may not.
    pub resource_version: String,
}
