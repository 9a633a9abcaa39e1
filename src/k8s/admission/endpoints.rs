//! Which addresses the API server may dial for one port of a Service.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use crate::k8s::objects::{EndpointSlice, Service, ServicePort};
use crate::k8s::webhook::{Endpoint, PodName};

/// The Service port's name picks the slice's port. Of a dual-stack Service, only the first family is used.
pub fn behind(
    service: &Service,
    port: &ServicePort,
    slices: &[&EndpointSlice],
    namespace: &str,
) -> Vec<Endpoint> {
    let is_first_family =
        |slice: &EndpointSlice| service.spec.ip_families.first() == Some(&slice.address_type);
    let first = collect(
        slices
            .iter()
            .copied()
            .filter(|slice| is_first_family(slice)),
        port,
        namespace,
    );
    if first.is_empty() {
        collect(slices.iter().copied(), port, namespace)
    } else {
        first
    }
}

fn collect<'a>(
    slices: impl Iterator<Item = &'a EndpointSlice>,
    port: &ServicePort,
    namespace: &str,
) -> Vec<Endpoint> {
    let mut by_address: BTreeMap<SocketAddr, Endpoint> = BTreeMap::new();
    for slice in slices {
        let number = slice
            .ports
            .iter()
            .filter(|slice_port| slice_port.name.as_ref() == Some(&port.name))
            .find_map(|slice_port| slice_port.port);
        for endpoint in &slice.endpoints {
            let ip = endpoint
                .addresses
                .first()
                .and_then(|address| address.parse::<IpAddr>().ok());
            let Some(address) = ip.zip(number).map(SocketAddr::from) else {
                continue;
            };
            let pod = endpoint
                .target_ref
                .as_ref()
                .filter(|target| target.kind == "Pod")
                .map(|pod| PodName {
                    namespace: if pod.namespace.is_empty() {
                        namespace.into()
                    } else {
                        pod.namespace.clone()
                    },
                    name: pod.name.clone(),
                    uid: pod.uid.clone(),
                });
            // An address can be in two slices while it moves between them.
            if !by_address.get(&address).is_some_and(|known| known.ready) {
                by_address.insert(
                    address,
                    Endpoint {
                        pod,
                        address,
                        ready: endpoint.conditions.ready != Some(false),
                    },
                );
            }
        }
    }
    let mut endpoints: Vec<Endpoint> = by_address.into_values().collect();
    endpoints.sort();
    endpoints
}

/// Whether a slice says that the pod at this address is terminating.
pub fn is_terminating(slices: &[&EndpointSlice], address: IpAddr) -> bool {
    let endpoints = slices.iter().flat_map(|slice| &slice.endpoints);
    endpoints
        .filter(|endpoint| endpoint.conditions.terminating == Some(true))
        .any(|endpoint| endpoint.addresses.contains(&address.to_string()))
}

/// Whether an address means something else on the API server's machine than it does here.
pub fn is_machine_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => v4.is_loopback() || v4.is_link_local() || v4.is_unspecified(),
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unicast_link_local() || v6.is_unspecified(),
    }
}

/// Whether an address may be someone else's machine when seen from outside the cluster.
pub fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        // With carrier-grade NAT's 100.64.0.0/10, which several clouds use for pods.
        IpAddr::V4(v4) => v4.is_private() || matches!(v4.octets(), [100, 64..128, ..]),
        IpAddr::V6(v6) => v6.is_unique_local(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_the_addresses_not_to_dial() {
        for (address, local, private) in [
            ("127.0.0.53", true, false),
            ("::ffff:127.0.0.1", true, false),
            ("169.254.0.9", true, false),
            ("fe80::1", true, false),
            ("0.0.0.0", true, false),
            ("100.100.0.1", false, true),
            ("fd00::1", false, true),
            ("203.0.113.1", false, false),
        ] {
            let ip = address.parse().unwrap();
            assert_eq!(
                (is_machine_local(ip), is_private(ip)),
                (local, private),
                "{address}"
            );
        }
    }
}
