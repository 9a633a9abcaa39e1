//! Checks one signature, on a certificate or a handshake, with the algorithms that Go accepts.

use aws_lc_rs::signature::{self as lc, UnparsedPublicKey, VerificationAlgorithm};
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

impl Scheme {
    /// `None` for what Go refuses on a certificate, such as SHA-1, MD5 and Ed448.
    pub fn of_certificate(algorithm: &AlgorithmIdentifier<'_>) -> Option<Self> {
        Some(match algorithm.algorithm.to_id_string().as_str() {
            "1.2.840.113549.1.1.11" => Self::Pkcs1(Hash::Sha256),
            "1.2.840.113549.1.1.12" => Self::Pkcs1(Hash::Sha384),
            "1.2.840.113549.1.1.13" => Self::Pkcs1(Hash::Sha512),
            "1.2.840.10045.4.3.2" => Self::Ecdsa(Hash::Sha256),
            "1.2.840.10045.4.3.3" => Self::Ecdsa(Hash::Sha384),
            "1.2.840.10045.4.3.4" => Self::Ecdsa(Hash::Sha512),
            "1.3.101.112" => Self::Ed25519,
            _ => {
                let Ok(SignatureAlgorithm::RSASSA_PSS(pss)) =
                    SignatureAlgorithm::try_from(algorithm)
                else {
                    return None;
                };
                match (
                    pss.hash_algorithm_oid().to_id_string().as_str(),
                    pss.salt_length(),
                ) {
                    ("2.16.840.1.101.3.4.2.1", 32) => Self::Pss(Hash::Sha256),
                    ("2.16.840.1.101.3.4.2.2", 48) => Self::Pss(Hash::Sha384),
                    ("2.16.840.1.101.3.4.2.3", 64) => Self::Pss(Hash::Sha512),
                    _ => return None,
                }
            }
        })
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
        .and_then(|curve| curve.as_oid().ok())
        .map(|oid| oid.to_id_string());
    Ok(match (scheme, rsa_bits(key), curve.as_deref()) {
        (Pkcs1(Sha256), Some(1024..), _) => &lc::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY,
        (Pkcs1(Sha384), Some(2048..), _) => &lc::RSA_PKCS1_2048_8192_SHA384,
        (Pkcs1(Sha512), Some(1024..), _) => &lc::RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY,
        (Pss(Sha256), Some(2048..), _) => &lc::RSA_PSS_2048_8192_SHA256,
        (Pss(Sha384), Some(2048..), _) => &lc::RSA_PSS_2048_8192_SHA384,
        (Pss(Sha512), Some(2048..), _) => &lc::RSA_PSS_2048_8192_SHA512,
        (Pkcs1(_) | Pss(_), Some(bits), _) => {
            return Err(Failure::Unsupported(format!("a {bits}-bit RSA key")));
        }
        (Ecdsa(Sha256), _, Some("1.2.840.10045.3.1.7")) => &lc::ECDSA_P256_SHA256_ASN1,
        (Ecdsa(Sha384), _, Some("1.2.840.10045.3.1.7")) => &lc::ECDSA_P256_SHA384_ASN1,
        (Ecdsa(Sha512), _, Some("1.2.840.10045.3.1.7")) => &lc::ECDSA_P256_SHA512_ASN1,
        (Ecdsa(Sha256), _, Some("1.3.132.0.34")) => &lc::ECDSA_P384_SHA256_ASN1,
        (Ecdsa(Sha384), _, Some("1.3.132.0.34")) => &lc::ECDSA_P384_SHA384_ASN1,
        (Ecdsa(Sha512), _, Some("1.3.132.0.34")) => &lc::ECDSA_P384_SHA512_ASN1,
        (Ecdsa(Sha256), _, Some("1.3.132.0.35")) => &lc::ECDSA_P521_SHA256_ASN1,
        (Ecdsa(Sha384), _, Some("1.3.132.0.35")) => &lc::ECDSA_P521_SHA384_ASN1,
        (Ecdsa(Sha512), _, Some("1.3.132.0.35")) => &lc::ECDSA_P521_SHA512_ASN1,
        (Ecdsa(_), _, Some(curve)) => {
            return Err(Failure::Unsupported(format!("the elliptic curve {curve}")));
        }
        (Ed25519, ..) if key.algorithm.algorithm.to_id_string() == "1.3.101.112" => &lc::ED25519,
        _ => return Err(Failure::Mismatch),
    })
}
