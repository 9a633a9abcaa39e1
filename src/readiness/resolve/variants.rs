//! A webhook that answers one review may still break on another operation, or pair of versions.

use std::fmt;
use std::sync::Arc;

use crate::k8s::admission::cel::Truth;
use crate::k8s::admission::conditions::truth;
use crate::k8s::admission::matching::{Match, covers, reaches};
use crate::k8s::request::{AdmissionRequest, Operation, Trigger};
use crate::k8s::webhook::{Role, Webhook};

/// What sets a review apart from the first that its webhook is sent.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Variant {
    Operation(Operation),
    Conversion { from: String, to: String },
}

impl Variant {
    /// Whether the API server sends the webhook a review of this variant for a dry run of the request.
    pub fn is_caused_by(&self, request: &AdmissionRequest, webhook: &Webhook) -> bool {
        match (self, &webhook.role) {
            (Self::Operation(operation), _) => request.operation == *operation,
            // A new object is converted to the storage version, and back.
            (Self::Conversion { from, to }, Role::Conversion { storage, .. }) => {
                let version = &request.resource.version;
                request.trigger == Some(Trigger::Create)
                    && [(version, storage), (storage, version)].contains(&(from, to))
            }
            (Self::Conversion { .. }, _) => false,
        }
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operation(operation) => f.write_str(operation.name()),
            Self::Conversion { from, to } => write!(f, "the conversion from {from} to {to}"),
        }
    }
}

/// One request for each operation that the rules name and `reviewed` lacks. It has the same object where it can.
pub fn operations<'a>(
    webhook: &Webhook,
    reviewed: &'a [Arc<AdmissionRequest>],
    made_up: impl Iterator<Item = &'a Arc<AdmissionRequest>> + Clone,
) -> Vec<(Variant, Arc<AdmissionRequest>)> {
    let Some(coverage) = webhook.coverage() else {
        return Vec::new();
    };
    let is_sent = |request: &AdmissionRequest| {
        let mut conditions = coverage.conditions.iter();
        reaches(request, webhook) != Match::No
            && conditions
                .all(|condition| truth(condition, request, request.operation) != Truth::False)
    };
    let with_operation = |operation: Operation| {
        let is_named = |request: &&Arc<AdmissionRequest>| {
            let (resource, mut rules) = (&request.resource, coverage.rules.iter());
            resource.operations.contains(&operation)
                && rules.any(|rule| covers(rule, resource, operation))
        };
        let objects = reviewed.iter().chain(made_up.clone()).filter(is_named);
        let mut requests = objects.map(|request| AdmissionRequest {
            operation,
            trigger: None,
            ..AdmissionRequest::clone(request)
        });
        Some((
            Variant::Operation(operation),
            requests.find(is_sent)?.into(),
        ))
    };
    [
        Operation::Create,
        Operation::Update,
        Operation::Delete,
        Operation::Connect,
    ]
    .into_iter()
    .filter(|operation| {
        reviewed
            .iter()
            .all(|request| request.operation != *operation)
    })
    .filter_map(with_operation)
    .collect()
}

/// What reads and writes in the `served` versions take: to the storage version, and from every stored one.
pub fn conversions<'a>(
    served: &[&'a String],
    storage: &'a String,
    stored: &'a [String],
) -> Vec<(&'a String, &'a String)> {
    let mut pairs = Vec::new();
    for &version in served {
        pairs.extend([(version, storage), (storage, version)]);
        pairs.extend(stored.iter().map(|old| (old, version)));
    }
    pairs.retain(|(from, to)| from != to);
    pairs.sort();
    pairs.dedup();
    pairs
}
