//! Which API servers to ask. Each has its own caches and its own path to a webhook.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use url::Url;

use super::serving::slices_of;
use super::{Lookup, Refetch};
use crate::k8s::admission::endpoints::is_machine_local;
use crate::k8s::objects::{EndpointSlice, GroupList};
use crate::k8s::snapshot::{LabelsByName, Query, Server, Watched};
use crate::readiness::cause::Cause;
use crate::readiness::options::Location;
use crate::readiness::report::ServerCoverage;

/// More than any control plane has. The rest are left out.
const MOST_SERVERS: usize = 16;

/// Each API server's host holds one of these.
const IDENTITY_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases\
    ?labelSelector=apiserver.kubernetes.io%2Fidentity%3Dkube-apiserver";

#[derive(Clone, Debug, Default)]
pub struct Servers {
    pub coverage: ServerCoverage,
    /// The cluster is known to have one API server. The one address listed may be a balancer's.
    pub is_alone: bool,
    /// No two API servers advertise the same address, as far as the cluster shows.
    pub have_own_addresses: bool,
    /// The API servers that answer at their own address, if there are several.
    pub dialled: Vec<SocketAddr>,
    pub left_out: Vec<SocketAddr>,
}

impl Servers {
    pub fn to_ask(&self) -> Vec<Server> {
        match self.dialled.as_slice() {
            [] if self.is_alone => vec![Server::Only],
            [] => vec![Server::Any],
            dialled => dialled.iter().copied().map(Server::At).collect(),
        }
    }
}

pub fn resolve(location: &Location, lookup: &mut Lookup<'_>) -> Servers {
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
    if let (Some(address), 1) = (listed.first(), listed.len()) {
        let leases = identity_leases(lookup);
        let is_alone = leases == Some(1) && leads_to(location, *address);
        if is_alone {
            // Nothing waits for the answer: it leaves connections ready for the probes.
            lookup
                .queries
                .insert(Query::Server(Server::Only), Refetch::Never);
        }
        return Servers {
            coverage: ServerCoverage::Single,
            is_alone,
            have_own_addresses: leases == Some(1),
            ..Servers::default()
        };
    }
    let mut servers = Servers {
        have_own_addresses: listed.len() > 1 || identity_leases(lookup) == Some(1),
        ..Servers::default()
    };
    for (index, address) in listed.into_iter().enumerate() {
        let may_dial = index < MOST_SERVERS && !is_machine_local(address.ip());
        if may_dial
            && lookup
                .one::<GroupList>(&Query::Server(Server::At(address)))
                .is_ok()
        {
            servers.dialled.push(address);
            servers.coverage = ServerCoverage::Each;
        } else {
            servers.left_out.push(address);
        }
    }
    servers
}

/// Whether the gate's requests go to the listed address, and not to a balancer that knows of others.
fn leads_to(location: &Location, listed: SocketAddr) -> bool {
    let origin = |url: &str| Url::parse(url).map(|url| url.origin());
    location.in_pod || origin(&location.server) == origin(&format!("https://{listed}"))
}

fn identity_leases(lookup: &mut Lookup<'_>) -> Option<usize> {
    let leases = lookup.one::<LabelsByName>(&Query::Labels(IDENTITY_LEASES.into()));
    Some(leases.ok()??.0.len())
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
