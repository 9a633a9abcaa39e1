//! Why a certificate does not verify.

use jiff::Timestamp;

#[derive(Clone, Debug, PartialEq)]
pub enum CertFault {
    /// There is no `caBundle` to verify against.
    NoBundle,
    /// The API server may have what the gate lacks.
    Unsupported(String),
    UnknownIssuer {
        issuer: String,
        trusted: Vec<String>,
    },
    /// A CA in the bundle has the issuer's name and another key.
    RegeneratedCa(String),
    OutOfDate {
        /// `None` for the serving certificate.
        ca: Option<String>,
        not_before: Timestamp,
        not_after: Timestamp,
        expired: bool,
    },
    WrongName {
        served: Vec<String>,
        common_name: String,
    },
    Invalid(String),
}
