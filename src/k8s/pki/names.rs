//! Compares the names in certificates with hosts and with name constraints, as Go does.

use std::net::IpAddr;

use x509_parser::prelude::{GeneralName, NameConstraints};

pub fn subtrees<'a>(
    constraints: &'a NameConstraints<'a>,
) -> impl Iterator<Item = &'a GeneralName<'a>> {
    constraints
        .permitted_subtrees
        .iter()
        .chain(&constraints.excluded_subtrees)
        .flatten()
        .map(|subtree| &subtree.base)
}

pub fn is_constrainable(name: &GeneralName<'_>) -> bool {
    matches!(
        name,
        GeneralName::DNSName(_)
            | GeneralName::IPAddress(_)
            | GeneralName::URI(_)
            | GeneralName::RFC822Name(_)
    )
}

pub fn ip(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
        .map(|address| address.to_canonical())
}

/// A wildcard stands only as the whole first label, and covers one label.
pub fn host_matches(pattern: &str, host: &str) -> bool {
    let host = host.strip_suffix('.').unwrap_or(host);
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, rest))) => domain.eq_ignore_ascii_case(rest),
        _ => pattern.eq_ignore_ascii_case(host),
    }
}

/// A leading dot admits subdomains only.
pub fn in_domain(name: &str, domain: &str) -> bool {
    let (name, domain) = (name.to_ascii_lowercase(), domain.to_ascii_lowercase());
    let rest = name.strip_suffix(&domain);
    rest.is_some_and(|rest| {
        domain.is_empty() || domain.starts_with('.') || rest.is_empty() || rest.ends_with('.')
    })
}

/// A range is an address followed by its mask.
pub fn in_range(address: &[u8], range: &[u8]) -> bool {
    let (base, mask) = range.split_at(range.len() / 2);
    base.len() == address.len()
        && address
            .iter()
            .zip(base)
            .zip(mask)
            .all(|((a, b), mask)| a & mask == b & mask)
}
