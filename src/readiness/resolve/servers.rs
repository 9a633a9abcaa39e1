//! Which API servers to ask. Each has its own caches and its own path to a webhook.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use super::Lookup;
use super::serving::slices_of;
use crate::k8s::admission::endpoints::is_machine_local;
use crate::k8s::objects::{EndpointSlice, GroupList};
use crate::k8s::snapshot::{Query, Server, Watched};
use crate::readiness::cause::Cause;
use crate::readiness::report::ServerCoverage;

/// More than any control plane has. The rest are left out.
const MOST_SERVERS: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Servers {
    pub coverage: ServerCoverage,
    /// Those that answer at their own address, if there are several.
    pub dialled: Vec<SocketAddr>,
    pub left_out: Vec<SocketAddr>,
}

impl Servers {
    pub fn to_ask(&self) -> Vec<Server> {
        match self.dialled.as_slice() {
            [] => vec![Server::Any],
            dialled => dialled.iter().copied().map(Server::At).collect(),
        }
    }
}

pub fn resolve(lookup: &mut Lookup<'_>) -> Servers {
    let slices = lookup.list_in::<EndpointSlice>(
        "default",
        Watched::EndpointSlices,
        slices_of("kubernetes"),
    );
    let slices = match slices {
        Ok(slices) => slices,
        Err(unread) if unread.cause == Cause::PermissionMissing => {
            return Servers {
                coverage: ServerCoverage::Unlisted,
                ..Servers::default()
            };
        }
        Err(_) => return Servers::default(),
    };
    let listed: BTreeSet<SocketAddr> = slices.iter().flat_map(|slice| addresses(slice)).collect();
    if listed.len() == 1 {
        return Servers {
            coverage: ServerCoverage::Single,
            ..Servers::default()
        };
    }
    let mut servers = Servers::default();
    for (index, address) in listed.into_iter().enumerate() {
        let may_dial = index < MOST_SERVERS && !is_machine_local(address.ip());
        if may_dial && lookup.one::<GroupList>(&Query::Server(address)).is_ok() {
            servers.dialled.push(address);
            servers.coverage = ServerCoverage::Each;
        } else {
            servers.left_out.push(address);
        }
    }
    servers
}

fn addresses(slice: &EndpointSlice) -> impl Iterator<Item = SocketAddr> {
    let port = slice.ports.iter().find_map(|port| port.port);
    let ready = slice
        .endpoints
        .iter()
        .filter(|endpoint| endpoint.conditions.ready != Some(false));
    ready.filter_map(move |endpoint| {
        Some(SocketAddr::new(
            endpoint.addresses.first()?.parse().ok()?,
            port?,
        ))
    })
}
