//! Verifies a served chain by the rules of Go's `crypto/x509`.
//!
//! A stock Rust verifier differs in both directions: it refuses a self-signed CA as its own server, and it accepts a
//! root that has expired. Either would make the gate disagree with the API server.

use std::net::IpAddr;

use jiff::Timestamp;
use x509_parser::oid_registry::{self as oid, Oid};
use x509_parser::prelude::*;

use super::expiry::Expiry;
use super::fault::CertFault;
use super::names::{host_matches, in_domain, in_range, ip, is_constrainable, subtrees};
use super::signature::{self, Failure, Scheme};

use crate::k8s::text::quoted;

/// What a served certificate is checked against.
#[derive(Clone, Debug, PartialEq)]
pub enum Trust {
    /// Nothing: the API server does not verify it either.
    Anything,
    /// The API server's own roots, which the gate cannot see.
    SystemRoots,
    /// More than the gate reads.
    TooLarge,
    /// These certificates, in DER.
    Roots(Vec<Vec<u8>>),
}

impl Trust {
    /// When the last of its CAs expires.
    pub fn expiry(&self, now: Timestamp) -> Option<Expiry> {
        let Self::Roots(roots) = self else {
            return None;
        };
        let last = longest_lived_first(roots).into_iter().next()?;
        Some(Expiry::of(last.dates(), now))
    }
}

/// A CA that was renewed with its key is in a bundle twice, and the path through the later one outlasts the other.
fn longest_lived_first(roots: &[Vec<u8>]) -> Vec<Certificate<'_>> {
    let parsed = roots.iter().filter_map(|der| Certificate::parse(der).ok());
    let mut parsed: Vec<_> = parsed.collect();
    parsed.sort_by_key(|root| std::cmp::Reverse(root.dates().1));
    parsed
}

/// Go gives up after as many.
const SIGNATURE_CHECKS: usize = 100;

/// The extensions that Go understands, so that they may be critical.
const HANDLED: [Oid<'static>; 12] = [
    oid::OID_X509_EXT_SUBJECT_KEY_IDENTIFIER,
    oid::OID_X509_EXT_KEY_USAGE,
    oid::OID_X509_EXT_SUBJECT_ALT_NAME,
    oid::OID_X509_EXT_BASIC_CONSTRAINTS,
    oid::OID_X509_EXT_NAME_CONSTRAINTS,
    oid::OID_X509_EXT_CRL_DISTRIBUTION_POINTS,
    oid::OID_X509_EXT_CERTIFICATE_POLICIES,
    oid::OID_X509_EXT_POLICY_MAPPINGS,
    oid::OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER,
    oid::OID_X509_EXT_POLICY_CONSTRAINTS,
    oid::OID_X509_EXT_EXTENDED_KEY_USAGE,
    oid::OID_X509_EXT_INHIBIT_ANY_POLICY,
];

/// Go 1.23 and later refuse to parse a certificate that marks one of these critical.
const NEVER_CRITICAL: [Oid<'static>; 3] = [
    oid::OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER,
    oid::OID_X509_EXT_SUBJECT_KEY_IDENTIFIER,
    oid::OID_PKIX_AUTHORITY_INFO_ACCESS,
];

pub struct Certificate<'a> {
    der: &'a [u8],
    parsed: X509Certificate<'a>,
}

/// Returns when the certificates of the verified path expire.
pub fn verify(
    chain: &[&[u8]],
    trust: &Trust,
    host: &str,
    now: Timestamp,
) -> Result<Option<Expiry>, CertFault> {
    let roots = match trust {
        Trust::Anything => return Ok(None),
        Trust::SystemRoots => return Err(CertFault::NoBundle),
        Trust::TooLarge => return Err(CertFault::Unsupported("a caBundle over 1 MiB".into())),
        Trust::Roots(roots) => longest_lived_first(roots),
    };
    let served = chain
        .iter()
        .map(|der| Certificate::parse(der))
        .collect::<Result<Vec<_>, _>>();
    let served = served.map_err(|why| CertFault::Invalid(format!("a served certificate {why}")))?;
    served.iter().try_for_each(Certificate::check_parsable)?;
    let [leaf, intermediates @ ..] = served.as_slice() else {
        return Err(CertFault::Invalid("no certificate was served".into()));
    };
    leaf.check_alone(None, now)?;
    leaf.check_name(host)?;
    let mut path = vec![leaf];
    if !roots.iter().any(|root| root.der == leaf.der) {
        Search {
            roots: &roots,
            intermediates,
            now,
            checks_left: SIGNATURE_CHECKS,
        }
        .extend(&mut path)?;
    }
    check_path(&path)?;
    let each = path
        .iter()
        .map(|certificate| Expiry::of(certificate.dates(), now));
    Ok(each.reduce(Expiry::and))
}

pub fn not_before(der: &[u8]) -> Option<Timestamp> {
    Some(Certificate::parse(der).ok()?.dates().0)
}

struct Search<'a> {
    roots: &'a [Certificate<'a>],
    intermediates: &'a [Certificate<'a>],
    now: Timestamp,
    checks_left: usize,
}

impl<'a> Search<'a> {
    /// Extends `path` to a root, trying every candidate. Of several failures, it keeps the most telling.
    fn extend(&mut self, path: &mut Vec<&'a Certificate<'a>>) -> Result<(), CertFault> {
        let Some(&child) = path.last() else {
            return Ok(());
        };
        let issuer = child.parsed.issuer();
        let trusted = self.roots.iter().take(4).map(Certificate::name).collect();
        let mut failure = CertFault::UnknownIssuer {
            issuer: quoted(&issuer.to_string()),
            trusted,
        };
        let candidates = self
            .roots
            .iter()
            .map(|c| (c, true))
            .chain(self.intermediates.iter().map(|c| (c, false)));
        for (parent, is_root) in
            candidates.filter(|(parent, _)| parent.parsed.subject().as_raw() == issuer.as_raw())
        {
            if path.iter().any(|earlier| earlier.is_same_identity(parent)) {
                continue;
            }
            let Some(left) = self.checks_left.checked_sub(1) else {
                return Err(CertFault::Unsupported(format!(
                    "a chain that needs over {SIGNATURE_CHECKS} signature checks"
                )));
            };
            self.checks_left = left;
            let depth = path.len();
            let attempt = parent
                .check_as_parent(path, is_root, self.now)
                .and_then(|()| {
                    path.push(parent);
                    if is_root {
                        check_path(path)
                    } else {
                        self.extend(path)
                    }
                });
            match attempt {
                Ok(()) => return Ok(()),
                Err(fault) if weight(&fault) > weight(&failure) => failure = fault,
                Err(_) => {}
            }
            path.truncate(depth);
        }
        Err(failure)
    }
}

fn weight(fault: &CertFault) -> u8 {
    match fault {
        CertFault::UnknownIssuer { .. } => 0,
        CertFault::RegeneratedCa(_) => 1,
        // A path that could not be checked may be the one that the API server takes.
        CertFault::Unsupported(_) => 3,
        _ => 2,
    }
}

fn check_path(path: &[&Certificate<'_>]) -> Result<(), CertFault> {
    for certificate in path {
        for extension in certificate.extensions() {
            match extension {
                ParsedExtension::ExtendedKeyUsage(usage) if !usage.any && !usage.server_auth => {
                    return Err(certificate.invalid("has an extended key usage without serverAuth"));
                }
                ParsedExtension::PolicyConstraints(policy)
                    if policy.require_explicit_policy.is_some() =>
                {
                    return Err(CertFault::Unsupported("policy constraints".into()));
                }
                _ => {}
            }
        }
    }
    Ok(())
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Result<Self, &'static str> {
        match X509Certificate::from_der(der) {
            Ok(([], parsed)) if parsed.extensions_map().is_ok() => Ok(Self { der, parsed }),
            Ok(([], _)) => Err("repeats an extension"),
            _ => Err("cannot be parsed"),
        }
    }

    pub fn public_key(&self) -> &SubjectPublicKeyInfo<'_> {
        self.parsed.public_key()
    }

    /// Go never takes such a certificate for a parent, though it may be a renewal with other bytes.
    fn is_same_identity(&self, other: &Self) -> bool {
        self.parsed.subject().as_raw() == other.parsed.subject().as_raw()
            && self.public_key().raw == other.public_key().raw
            && self.alternative_names() == other.alternative_names()
    }

    fn name(&self) -> String {
        quoted(&self.parsed.subject().to_string())
    }

    fn invalid(&self, why: &str) -> CertFault {
        CertFault::Invalid(format!("the certificate \"{}\" {why}", self.name()))
    }

    fn extensions(&self) -> impl Iterator<Item = &ParsedExtension<'_>> {
        self.parsed
            .extensions()
            .iter()
            .map(X509Extension::parsed_extension)
    }

    fn dates(&self) -> (Timestamp, Timestamp) {
        // The year 9999, which means "never", ends just past the range of a timestamp.
        let time = |time: ASN1Time| {
            let seconds = time.timestamp();
            Timestamp::from_second(seconds).unwrap_or(if seconds < 0 {
                Timestamp::MIN
            } else {
                Timestamp::MAX
            })
        };
        (
            time(self.parsed.validity().not_before),
            time(self.parsed.validity().not_after),
        )
    }

    fn alternative_names(&self) -> &[GeneralName<'_>] {
        let names = self.extensions().find_map(|extension| match extension {
            ParsedExtension::SubjectAlternativeName(names) => Some(names.general_names.as_slice()),
            _ => None,
        });
        names.unwrap_or_default()
    }

    /// What Go demands of a root, and of every certificate that it is sent, used or not.
    fn check_parsable(&self) -> Result<(), CertFault> {
        if signature::rsa_bits(self.public_key()).is_some_and(|bits| bits > 8192) {
            return Err(self.invalid("has an RSA key over 8192 bits"));
        }
        let mut critical = self
            .parsed
            .extensions()
            .iter()
            .filter(|extension| extension.critical);
        if critical.any(|extension| NEVER_CRITICAL.contains(&extension.oid)) {
            return Err(CertFault::Unsupported(
                "a critical key identifier or authority information, which newer Kubernetes refuses".into(),
            ));
        }
        if self
            .parsed
            .raw_serial()
            .first()
            .is_some_and(|byte| byte & 0x80 != 0)
        {
            return Err(CertFault::Unsupported(
                "a negative serial number, which Kubernetes refuses from 1.32".into(),
            ));
        }
        Ok(())
    }

    fn check_alone(&self, ca: Option<String>, now: Timestamp) -> Result<(), CertFault> {
        for extension in self.parsed.extensions() {
            let oid = &extension.oid;
            match (HANDLED.contains(oid), extension.parsed_extension()) {
                (false, _) if extension.critical => {
                    return Err(
                        self.invalid(&format!("has the unhandled critical extension {oid}"))
                    );
                }
                (true, ParsedExtension::NameConstraints(constraints))
                    if extension.critical
                        && subtrees(constraints).any(|name| !is_constrainable(name)) =>
                {
                    return Err(self.invalid(
                        "has a critical name constraint of a type that Go does not handle",
                    ));
                }
                (true, ParsedExtension::ParseError { .. }) => {
                    return Err(CertFault::Unsupported(format!(
                        "an extension {oid} that it cannot parse"
                    )));
                }
                _ => {}
            }
        }
        let (not_before, not_after) = self.dates();
        if now < not_before || now > not_after {
            return Err(CertFault::OutOfDate {
                ca,
                not_before,
                not_after,
                expired: now > not_after,
            });
        }
        Ok(())
    }

    fn check_name(&self, host: &str) -> Result<(), CertFault> {
        let address = host.parse::<IpAddr>().ok();
        let mut served = Vec::new();
        for name in self.alternative_names() {
            match name {
                GeneralName::DNSName(pattern)
                    if address.is_none() && host_matches(pattern, host) =>
                {
                    return Ok(());
                }
                GeneralName::DNSName(pattern) => served.push(quoted(pattern)),
                GeneralName::IPAddress(bytes) if address.is_some() && ip(bytes) == address => {
                    return Ok(());
                }
                GeneralName::IPAddress(bytes) => {
                    served.extend(ip(bytes).map(|address| address.to_string()))
                }
                _ => {}
            }
        }
        let common_name = self
            .parsed
            .subject()
            .iter_common_name()
            .find_map(|name| name.as_str().ok());
        Err(CertFault::WrongName {
            served,
            common_name: quoted(common_name.unwrap_or_default()),
        })
    }

    /// Whether this certificate signed the last of `path` and was allowed to. Roots get no special trust.
    fn check_as_parent(
        &self,
        path: &[&Certificate<'_>],
        is_root: bool,
        now: Timestamp,
    ) -> Result<(), CertFault> {
        let Some(child) = path.last() else {
            return Ok(());
        };
        let scheme =
            Scheme::of_certificate(&child.parsed.signature_algorithm).ok_or_else(|| {
                child.invalid("is signed with an algorithm that Go refuses, such as SHA-1")
            })?;
        let (message, value) = (
            child.parsed.tbs_certificate.as_ref(),
            &child.parsed.signature_value.data,
        );
        signature::verify(self.public_key(), scheme, message, value).map_err(|failure| {
            match failure {
                Failure::Mismatch if is_root => CertFault::RegeneratedCa(self.name()),
                Failure::Mismatch => {
                    self.invalid("was served as an issuer but did not sign the one before it")
                }
                Failure::Unsupported(what) => CertFault::Unsupported(what),
            }
        })?;
        let mut is_ca = is_root && self.parsed.version() != X509Version::V3;
        for extension in self.extensions() {
            match extension {
                ParsedExtension::BasicConstraints(basic) => {
                    is_ca = basic.ca;
                    if basic
                        .path_len_constraint
                        .is_some_and(|most| path.len() - 1 > most as usize)
                    {
                        return Err(self.invalid("allows fewer intermediates than the chain has"));
                    }
                }
                ParsedExtension::KeyUsage(usage) if usage.flags != 0 && !usage.key_cert_sign() => {
                    return Err(self.invalid("signed another but its key usage lacks keyCertSign"));
                }
                ParsedExtension::NameConstraints(constraints) => {
                    let mut names = path.iter().flat_map(|below| below.alternative_names());
                    names.try_for_each(|name| self.check_constraints(constraints, name))?;
                }
                _ => {}
            }
        }
        if !is_ca {
            return Err(self.invalid("signed another but is not a CA"));
        }
        self.check_parsable()?;
        self.check_alone(Some(self.name()), now)
    }

    fn check_constraints(
        &self,
        constraints: &NameConstraints<'_>,
        name: &GeneralName<'_>,
    ) -> Result<(), CertFault> {
        // For each subtree of this name's type, whether the name lies in it.
        let within = |subtrees: &Option<Vec<GeneralSubtree<'_>>>| {
            let each =
                subtrees
                    .iter()
                    .flatten()
                    .filter_map(|subtree| match (&subtree.base, name) {
                        (GeneralName::DNSName(domain), GeneralName::DNSName(name)) => {
                            Some(Ok(in_domain(name, domain)))
                        }
                        (GeneralName::IPAddress(range), GeneralName::IPAddress(address)) => {
                            Some(Ok(in_range(address, range)))
                        }
                        (GeneralName::URI(_), GeneralName::URI(_))
                        | (GeneralName::RFC822Name(_), GeneralName::RFC822Name(_)) => {
                            Some(Err(CertFault::Unsupported(
                                "name constraints on URIs or mail addresses".into(),
                            )))
                        }
                        _ => None,
                    });
            each.collect::<Result<Vec<bool>, CertFault>>()
        };
        let (permitted, excluded) = (
            within(&constraints.permitted_subtrees)?,
            within(&constraints.excluded_subtrees)?,
        );
        if excluded.contains(&true) || !(permitted.is_empty() || permitted.contains(&true)) {
            return Err(self.invalid(&format!(
                "has name constraints that rule out {}",
                quoted(&name.to_string())
            )));
        }
        Ok(())
    }
}
