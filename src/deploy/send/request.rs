//! What a request would change.

use crate::bundle::Object;
use crate::client::writer::Reply;
use crate::deploy::wire;
use crate::k8s::request::{Manifest, Operation, Resource};
use crate::k8s::write::{Write, Written};

#[derive(Clone)]
pub struct WriteRequest {
    /// Its kind may be empty.
    pub resource: Resource,
    pub namespace: Option<String>,
    /// Empty for a whole collection, or where the API server is to generate it.
    pub name: String,
    pub operation: Operation,
    /// The object as it is to be, where that is known.
    pub object: Option<Manifest>,
    pub is_dry_run: bool,
}

impl WriteRequest {
    /// The write of one of a bundle's objects.
    pub fn of(object: &Object) -> Self {
        let manifest = Manifest {
            namespace: object.namespace.clone(),
            ..object.manifest.clone()
        };
        Self {
            resource: Resource::clone(&object.resource),
            namespace: object.namespace.clone(),
            name: object.name().into(),
            operation: Operation::Update,
            object: Some(manifest),
            is_dry_run: false,
        }
    }

    /// What the engine is asked about.
    pub fn question(&self) -> Write {
        match &self.object {
            Some(object) => Write::Object(object.clone()),
            None => Write::Request {
                resource: self.resource.clone(),
                operation: self.operation,
                namespace: self.namespace.clone(),
                name: self.name.clone(),
            },
        }
    }

    pub fn written(&self, reply: &Reply) -> Written {
        let mut stored = wire::metadata(reply.body());
        // A deleted object comes back with the version that it had before.
        if self.operation == Operation::Delete {
            stored.resource_version.clear();
        }
        Written {
            group: self.resource.group.clone(),
            plural: self.resource.plural.clone(),
            namespace: self.namespace.clone().unwrap_or_default(),
            // Only the answer tells a generated name.
            name: if self.name.is_empty() {
                stored.name
            } else {
                self.name.clone()
            },
            resource_version: stored.resource_version,
        }
    }
}
