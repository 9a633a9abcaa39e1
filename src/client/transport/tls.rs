//! TLS towards the API server, by Go's rules for certificates.
//!
//! rustls alone would refuse two things that kubectl takes: a server's own certificate pinned as the CA, and a
//! client certificate of X.509 version 1.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use x509_parser::parse_x509_certificate;

use crate::client::config::user::Identity;
use crate::k8s::observation::CertFault;
use crate::k8s::pki::bundle::{self, Trust};
use crate::k8s::pki::x509;
use crate::k8s::text::listed;

/// `authority` is in PEM. Without it the system's roots are trusted.
pub fn client_config(
    authority: Option<&[u8]>,
    insecure: bool,
    identity: Option<&Identity>,
) -> Result<ClientConfig, String> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let verifier: Arc<dyn ServerCertVerifier> = match authority {
        Some(pem) => {
            let trust = bundle::read(Some(&STANDARD.encode(pem)))
                .map_err(|problem| format!("the certificate authority {problem}"))?;
            Arc::new(Verifier { trust, algorithms })
        }
        None if insecure => Arc::new(Verifier {
            trust: Trust::Anything,
            algorithms,
        }),
        None => Arc::new(
            rustls_platform_verifier::Verifier::new(provider.clone()).map_err(|error| {
                format!("no certificate authority is set, and the system has none: {error}")
            })?,
        ),
    };
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    Ok(match identity {
        Some(identity) => {
            let key = certified_key(identity, &provider)?;
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
        }
        None => builder.with_no_client_auth(),
    })
}

fn certified_key(
    identity: &Identity,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, &'static str> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&identity.certificate)
        .map_while(Result::ok)
        .collect();
    let Some(Ok((_, leaf))) = chain.first().map(|der| parse_x509_certificate(der)) else {
        return Err("the client certificate is not a certificate in PEM");
    };
    let key = PrivateKeyDer::from_pem_slice(&identity.key)
        .map_err(|_| "the client key is not an unencrypted private key in PEM")?;
    let key = provider
        .key_provider
        .load_private_key(key)
        .map_err(|_| "the client key is not RSA of 2048 bits or more, ECDSA or Ed25519")?;
    if key
        .public_key()
        .is_some_and(|public| *public != *leaf.public_key().raw)
    {
        return Err("the client key is not the client certificate's");
    }
    Ok(CertifiedKey::new(chain, key))
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let chain: Vec<&[u8]> = [leaf].into_iter().chain(rest).map(AsRef::as_ref).collect();
        match x509::verify(&chain, &self.trust, &name.to_str(), Timestamp::now()) {
            Ok(_) => Ok(ServerCertVerified::assertion()),
            Err(fault) => Err(Error::Other(rustls::OtherError(Arc::new(Untrusted(
                explain(fault, name),
            ))))),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.trust == Trust::Anything {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls12_signature(message, leaf, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.trust == Trust::Anything {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls13_signature(message, leaf, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("its certificate is not trusted: {0}")]
struct Untrusted(String);

fn explain(fault: CertFault, name: &ServerName<'_>) -> String {
    match fault {
        CertFault::NoBundle => "no certificate authority is set".into(),
        CertFault::UnknownIssuer { issuer, .. } => {
            format!("its issuer, {issuer}, is not the kubeconfig's CA")
        }
        CertFault::RegeneratedCa(ca) => {
            format!("the kubeconfig's CA, {ca}, has another key than its issuer")
        }
        CertFault::OutOfDate {
            ca,
            not_before,
            not_after,
            ..
        } => {
            let subject = ca.unwrap_or_else(|| "it".into());
            format!("{subject} is valid only from {not_before} to {not_after}")
        }
        CertFault::WrongName { served, .. } if served.is_empty() => "it names no host".into(),
        CertFault::WrongName { served, .. } => {
            format!("it is for {}, not {}", listed(served), name.to_str())
        }
        CertFault::Unsupported(why) | CertFault::Invalid(why) => why,
    }
}
