//! Checks one signature, on a certificate or a handshake, with the algorithms that Go accepts.

use aws_lc_rs::signature::{self as lc, UnparsedPublicKey, VerificationAlgorithm};
use x509_parser::oid_registry::{
    self as oid, OID_EC_P256, OID_NIST_EC_P384, OID_NIST_EC_P521, Oid,
};
use x509_parser::prelude::{AlgorithmIdentifier, SubjectPublicKeyInfo};
use x509_parser::public_key::PublicKey;
use x509_parser::signature_algorithm::SignatureAlgorithm;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    Sha256,
    Sha384,
    Sha512,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Pkcs1(Hash),
    Pss(Hash),
    Ecdsa(Hash),
    Ed25519,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Another key made it.
    Mismatch,
    /// Go may accept it, but the gate cannot check it.
    Unsupported(String),
}

static SCHEMES: [(Oid<'static>, Scheme); 7] = [
    (oid::OID_PKCS1_SHA256WITHRSA, Scheme::Pkcs1(Hash::Sha256)),
    (oid::OID_PKCS1_SHA384WITHRSA, Scheme::Pkcs1(Hash::Sha384)),
    (oid::OID_PKCS1_SHA512WITHRSA, Scheme::Pkcs1(Hash::Sha512)),
    (oid::OID_SIG_ECDSA_WITH_SHA256, Scheme::Ecdsa(Hash::Sha256)),
    (oid::OID_SIG_ECDSA_WITH_SHA384, Scheme::Ecdsa(Hash::Sha384)),
    (oid::OID_SIG_ECDSA_WITH_SHA512, Scheme::Ecdsa(Hash::Sha512)),
    (oid::OID_SIG_ED25519, Scheme::Ed25519),
];

/// Each with the only length of salt that Go accepts for it.
static PSS_HASHES: [(Oid<'static>, u32, Hash); 3] = [
    (oid::OID_NIST_HASH_SHA256, 32, Hash::Sha256),
    (oid::OID_NIST_HASH_SHA384, 48, Hash::Sha384),
    (oid::OID_NIST_HASH_SHA512, 64, Hash::Sha512),
];

impl Scheme {
    /// `None` for what Go refuses on a certificate, such as SHA-1, MD5 and Ed448.
    pub fn of_certificate(algorithm: &AlgorithmIdentifier<'_>) -> Option<Self> {
        let known = match SignatureAlgorithm::try_from(algorithm) {
            Ok(SignatureAlgorithm::RSASSA_PSS(pss)) => {
                let is_it = |(hash, salt, _): &&(Oid<'_>, u32, Hash)| {
                    hash == pss.hash_algorithm_oid() && *salt == pss.salt_length()
                };
                return PSS_HASHES
                    .iter()
                    .find(is_it)
                    .map(|(.., hash)| Self::Pss(*hash));
            }
            _ => SCHEMES.iter().find(|(oid, _)| *oid == algorithm.algorithm),
        };
        known.map(|(_, scheme)| *scheme)
    }
}

pub fn rsa_bits(key: &SubjectPublicKeyInfo<'_>) -> Option<usize> {
    let Ok(PublicKey::RSA(rsa)) = key.parsed() else {
        return None;
    };
    let mut bytes = rsa.modulus.iter().skip_while(|byte| **byte == 0);
    let first = bytes.next()?;
    Some(8 - first.leading_zeros() as usize + 8 * bytes.count())
}

pub fn verify(
    key: &SubjectPublicKeyInfo<'_>,
    scheme: Scheme,
    message: &[u8],
    signature: &[u8],
) -> Result<(), Failure> {
    let key = UnparsedPublicKey::new(algorithm(key, scheme)?, &key.subject_public_key.data);
    key.verify(message, signature)
        .map_err(|_| Failure::Mismatch)
}

fn algorithm(
    key: &SubjectPublicKeyInfo<'_>,
    scheme: Scheme,
) -> Result<&'static dyn VerificationAlgorithm, Failure> {
    use Hash::{Sha256, Sha384, Sha512};
    use Scheme::{Ecdsa, Ed25519, Pkcs1, Pss};

    let curve = key
        .algorithm
        .parameters
        .as_ref()
        .and_then(|curve| curve.as_oid().ok());
    Ok(match (scheme, rsa_bits(key), curve) {
        (Pkcs1(Sha256), Some(1024..), _) => &lc::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY,
        (Pkcs1(Sha384), Some(2048..), _) => &lc::RSA_PKCS1_2048_8192_SHA384,
        (Pkcs1(Sha512), Some(1024..), _) => &lc::RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY,
        (Pss(Sha256), Some(2048..), _) => &lc::RSA_PSS_2048_8192_SHA256,
        (Pss(Sha384), Some(2048..), _) => &lc::RSA_PSS_2048_8192_SHA384,
        (Pss(Sha512), Some(2048..), _) => &lc::RSA_PSS_2048_8192_SHA512,
        (Pkcs1(_) | Pss(_), Some(bits), _) => {
            return Err(Failure::Unsupported(format!("a {bits}-bit RSA key")));
        }
        (Ecdsa(Sha256), _, Some(curve)) if curve == OID_EC_P256 => &lc::ECDSA_P256_SHA256_ASN1,
        (Ecdsa(Sha384), _, Some(curve)) if curve == OID_EC_P256 => &lc::ECDSA_P256_SHA384_ASN1,
        (Ecdsa(Sha512), _, Some(curve)) if curve == OID_EC_P256 => &lc::ECDSA_P256_SHA512_ASN1,
        (Ecdsa(Sha256), _, Some(curve)) if curve == OID_NIST_EC_P384 => &lc::ECDSA_P384_SHA256_ASN1,
        (Ecdsa(Sha384), _, Some(curve)) if curve == OID_NIST_EC_P384 => &lc::ECDSA_P384_SHA384_ASN1,
        (Ecdsa(Sha512), _, Some(curve)) if curve == OID_NIST_EC_P384 => &lc::ECDSA_P384_SHA512_ASN1,
        (Ecdsa(Sha256), _, Some(curve)) if curve == OID_NIST_EC_P521 => &lc::ECDSA_P521_SHA256_ASN1,
        (Ecdsa(Sha384), _, Some(curve)) if curve == OID_NIST_EC_P521 => &lc::ECDSA_P521_SHA384_ASN1,
        (Ecdsa(Sha512), _, Some(curve)) if curve == OID_NIST_EC_P521 => &lc::ECDSA_P521_SHA512_ASN1,
        (Ecdsa(_), _, Some(curve)) => {
            return Err(Failure::Unsupported(format!("the elliptic curve {curve}")));
        }
        (Ed25519, ..) if key.algorithm.algorithm == oid::OID_SIG_ED25519 => &lc::ED25519,
        _ => return Err(Failure::Mismatch),
    })
}
