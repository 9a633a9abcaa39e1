//! Puts what the probes saw into words: the message and the fix of every cause in the last three stages.

mod direct;
mod known;
mod path;
mod warnings;

use std::collections::BTreeSet;

pub(super) use direct::{alike, bad_answer, link, silence, unexpected};
pub(super) use path::{failure, stronger_proof, unproven};
use url::Url;
pub(super) use warnings::{path_warnings, warnings};

use super::Context;
use crate::k8s::text::listed;
use crate::k8s::webhook::Destination;
use crate::readiness::resolve::Replica;

/// Names the replicas with these indices.
fn who(context: &Context<'_>, indices: &[usize]) -> String {
    let replicas = &context.backend.serving.replicas;
    let names = listed(
        indices
            .iter()
            .filter_map(|index| replicas.get(*index))
            .map(Replica::name),
    );
    match (indices.len(), replicas.len()) {
        (1, 1) => names,
        (some, all) if some == all => format!("all {all} replicas"),
        (some, all) => format!("{names} ({some} of {all} replicas)"),
    }
}

/// The port that packets really go to. The API server's errors show the Service's port instead.
fn ports(context: &Context<'_>) -> String {
    let mut ports: BTreeSet<u16> = context
        .backend
        .serving
        .ready()
        .map(|own| own.address.port())
        .collect();
    match &context.backend.destination {
        Destination::Url(url) => ports.extend(
            Url::parse(url)
                .ok()
                .and_then(|url| url.port_or_known_default()),
        ),
        Destination::Service { port, .. } if ports.is_empty() => _ = ports.insert(*port),
        Destination::Service { .. } => {}
    }
    listed(ports.iter().map(u16::to_string))
}
