//! Sits inside one TLS client: verifies the server by Go's rules, and notes how far the connection got.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    ClientSessionStore, ResolvesClientCert, Resumption, Tls12ClientSessionValue,
    Tls13ClientSessionValue,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, NamedGroup, SignatureScheme,
};
use tokio::sync::Notify;

use crate::k8s::observation::CertFault;
use crate::k8s::pki::bundle::Trust;
use crate::k8s::pki::expiry::Expiry;
use crate::k8s::pki::signature::{self, Failure, Hash, Scheme};
use crate::k8s::pki::x509::{self, Certificate};

/// What Go's client offers, less SHA-1.
const SCHEMES: [(SignatureScheme, Scheme); 10] = [
    (SignatureScheme::RSA_PSS_SHA256, Scheme::Pss(Hash::Sha256)),
    (
        SignatureScheme::ECDSA_NISTP256_SHA256,
        Scheme::Ecdsa(Hash::Sha256),
    ),
    (SignatureScheme::ED25519, Scheme::Ed25519),
    (SignatureScheme::RSA_PSS_SHA384, Scheme::Pss(Hash::Sha384)),
    (SignatureScheme::RSA_PSS_SHA512, Scheme::Pss(Hash::Sha512)),
    (
        SignatureScheme::RSA_PKCS1_SHA256,
        Scheme::Pkcs1(Hash::Sha256),
    ),
    (
        SignatureScheme::RSA_PKCS1_SHA384,
        Scheme::Pkcs1(Hash::Sha384),
    ),
    (
        SignatureScheme::RSA_PKCS1_SHA512,
        Scheme::Pkcs1(Hash::Sha512),
    ),
    (
        SignatureScheme::ECDSA_NISTP384_SHA384,
        Scheme::Ecdsa(Hash::Sha384),
    ),
    (
        SignatureScheme::ECDSA_NISTP521_SHA512,
        Scheme::Ecdsa(Hash::Sha512),
    ),
];

#[derive(Debug)]
pub struct Verifier {
    trust: Arc<Trust>,
    host: String,
    notes: Mutex<Notes>,
    /// Fires once the server has proved that it holds the certificate's key.
    pub verified: Notify,
}

#[derive(Clone, Debug, Default)]
pub struct Notes {
    pub connected: bool,
    pub fault: Option<CertFault>,
    /// What the server presented, if that was refused.
    pub chain: Vec<Vec<u8>>,
    pub expires: Option<Expiry>,
    pub verified: bool,
    pub client_certificate_requested: bool,
}

impl Verifier {
    pub fn new(trust: Arc<Trust>, host: String) -> Arc<Self> {
        Arc::new(Self {
            trust,
            host,
            notes: Mutex::default(),
            verified: Notify::new(),
        })
    }

    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn client_config(self: &Arc<Self>) -> Result<ClientConfig, Error> {
        // The first group's key is made before each handshake, and a post-quantum one takes milliseconds.
        let mut provider = rustls::crypto::aws_lc_rs::default_provider();
        provider
            .kx_groups
            .sort_by_key(|group| group.name() != NamedGroup::X25519);
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(self.clone())
            .with_client_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        config.resumption = Resumption::store(self.clone());
        Ok(config)
    }

    fn refuse(&self, fault: CertFault) -> Error {
        self.notes().fault = Some(fault);
        CertificateError::ApplicationVerificationFailure.into()
    }

    /// rustls's own helpers would parse the certificate more strictly than Go does.
    fn check_handshake(
        &self,
        message: &[u8],
        leaf: &[u8],
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let scheme = SCHEMES
            .iter()
            .find(|(offered, _)| *offered == signed.scheme)
            .map(|(_, scheme)| *scheme);
        let checked = match (Certificate::parse(leaf), scheme) {
            (Ok(leaf), Some(scheme)) => {
                signature::verify(leaf.public_key(), scheme, message, signed.signature())
            }
            _ => Err(Failure::Mismatch),
        };
        checked.map_err(|failure| match failure {
            Failure::Mismatch => self.refuse(CertFault::Invalid(
                "the server's key does not match its certificate".into(),
            )),
            Failure::Unsupported(what) => self.refuse(CertFault::Unsupported(what)),
        })?;
        self.notes().verified = true;
        self.verified.notify_one();
        Ok(HandshakeSignatureValid::assertion())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let chain: Vec<&[u8]> = [leaf].into_iter().chain(rest).map(AsRef::as_ref).collect();
        let expires =
            x509::verify(&chain, &self.trust, &self.host, Timestamp::now()).map_err(|fault| {
                self.notes().chain = chain.iter().map(|der| der.to_vec()).collect();
                self.refuse(fault)
            })?;
        self.notes().expires = expires;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.check_handshake(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.check_handshake(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        SCHEMES.iter().map(|(offered, _)| *offered).collect()
    }
}

impl ResolvesClientCert for Verifier {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.notes().client_certificate_requested = true;
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

/// No session is stored, so that every connection shows its certificate. But rustls consults it as it writes its first
/// message, which is the only sign through reqwest that the TCP connection was accepted.
impl ClientSessionStore for Verifier {
    fn take_tls13_ticket(&self, _: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        self.notes().connected = true;
        None
    }

    fn kx_hint(&self, _: &ServerName<'_>) -> Option<NamedGroup> {
        None
    }

    fn tls12_session(&self, _: &ServerName<'_>) -> Option<Tls12ClientSessionValue> {
        None
    }

    fn set_kx_hint(&self, _: ServerName<'static>, _: NamedGroup) {}
    fn set_tls12_session(&self, _: ServerName<'static>, _: Tls12ClientSessionValue) {}
    fn remove_tls12_session(&self, _: &ServerName<'static>) {}
    fn insert_tls13_ticket(&self, _: ServerName<'static>, _: Tls13ClientSessionValue) {}
}
