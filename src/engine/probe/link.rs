//! A verified connection to one replica, with no DNS for a Service and no proxy.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{ACCEPT, CONNECTION, CONTENT_TYPE, HOST, HeaderMap};
use reqwest::{Client, redirect};
use rustls::AlertDescription as Alert;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use url::Url;

use super::error::ProbeError;
use super::forward::Bridge;
use super::verifier::Verifier;
use crate::client::error::{causes, lacks_descriptors, root_cause};
use crate::client::reader::Reader;
use crate::k8s::admission::{answer, endpoints};
use crate::k8s::observation::{BadAnswer, CertFault, Link};
use crate::k8s::pki::bundle::Trust;
use crate::k8s::pki::expiry::Expiry;
use crate::k8s::webhook::Webhook;
use crate::readiness::resolve::Replica;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// From the start of the connection.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_millis(2500);
/// After a handshake that is all there is to check, for the server to see it end in good order.
const LINGER: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub enum Message<'a> {
    /// A GET whose answer is not waited for.
    Handshake,
    Get,
    Post(&'a Value),
}

pub struct Received {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

pub struct Connection {
    client: Client,
    verifier: Arc<Verifier>,
    bridge: Option<Bridge>,
    is_forwarded: bool,
    /// The address is an endpoint's, whose port is not the URL's.
    is_endpoint: bool,
    /// Stretches the time allowed for connecting.
    distance: u32,
}

impl Connection {
    /// Nothing is dialled before the first request.
    pub async fn open(
        reader: &Reader,
        replica: &Replica,
        trust: &Arc<Trust>,
        webhook: &Webhook,
        url: &Url,
    ) -> Result<Self, ProbeError> {
        let host = webhook.destination.host();
        let (addresses, bridge, distance) = match replica {
            Replica::Address(endpoint) if endpoints::is_machine_local(endpoint.address.ip()) => {
                return Err(ProbeError::skipped("an endpoint's address is local"));
            }
            Replica::Address(endpoint) => (vec![endpoint.address], None, 1),
            Replica::Url { inside, .. } => (look_up(&host, url, *inside).await?, None, 2),
            Replica::Forwarded(endpoint) => {
                let bridge = Bridge::open(reader, endpoint).await?;
                (vec![bridge.address], Some(bridge), 2)
            }
        };
        let verifier = Verifier::new(trust.clone(), host);
        let tls = verifier
            .client_config()
            .map_err(|error| ProbeError::skipped(&error.to_string()))?;
        let client = Client::builder()
            .tls_backend_preconfigured(tls)
            .resolve_to_addrs(url.host_str().unwrap_or_default(), &addresses)
            .no_proxy()
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never())
            .user_agent("webhook-await")
            .build()
            .map_err(|error| ProbeError::skipped(&root_cause(&error)))?;
        Ok(Self {
            client,
            verifier,
            is_forwarded: bridge.is_some(),
            bridge,
            is_endpoint: replica.endpoint().is_some(),
            distance,
        })
    }

    pub fn expires(&self) -> Option<Expiry> {
        self.verifier.notes().expires
    }

    /// A port-forward carries one connection, and reqwest would silently dial a second.
    pub fn is_reusable(&self, last: &Received) -> bool {
        !self.is_forwarded
            && last
                .headers
                .get(CONNECTION)
                .is_none_or(|value| value != "close")
    }

    pub async fn send(
        &mut self,
        url: &Url,
        message: Message<'_>,
        deadline: Instant,
    ) -> Result<Received, ProbeError> {
        match self.bridge.take() {
            Some(bridge) => bridge.serve(self.exchange(url, message, deadline)).await,
            None => self.exchange(url, message, deadline).await,
        }
    }

    async fn exchange(
        &self,
        url: &Url,
        message: Message<'_>,
        deadline: Instant,
    ) -> Result<Received, ProbeError> {
        let stalled = async {
            sleep(CONNECT_TIMEOUT * self.distance).await;
            if self.verifier.notes().connected {
                sleep((HANDSHAKE_TIMEOUT - CONNECT_TIMEOUT) * self.distance).await;
            }
            if self.verifier.notes().verified {
                std::future::pending().await
            }
        };
        let enough = async {
            self.verifier.verified.notified().await;
            sleep(LINGER).await;
        };
        let outcome = tokio::select! {
            outcome = timeout_at(deadline, self.read(url, message)) => outcome.ok(),
            () = stalled => None,
            () = enough, if matches!(message, Message::Handshake) => None,
        };
        let notes = self.verifier.notes().clone();
        if let Some(fault) = notes.fault {
            return Err(ProbeError::Link(match fault {
                CertFault::UnknownIssuer { .. } | CertFault::RegeneratedCa(_) => {
                    Link::Untrusted(fault, notes.chain)
                }
                fault => Link::Certificate(fault),
            }));
        }
        let malformed = |why: String| ProbeError::Answer(BadAnswer::Malformed(why));
        Err(match outcome {
            Some(Ok(received)) if received.body.len() <= answer::LARGEST => return Ok(received),
            Some(Ok(_)) => malformed(format!(
                "it is longer than the limit of {} MiB",
                answer::LARGEST >> 20
            )),
            None if notes.verified => ProbeError::Answer(BadAnswer::TimedOut),
            None if notes.connected => {
                ProbeError::Link(Link::Abandoned("does not answer the TLS handshake".into()))
            }
            None => ProbeError::Link(Link::Unreachable("it times out".into())),
            // TLS 1.3 refuses a missing client certificate only after the handshake seems to have succeeded.
            Some(Err(error))
                if notes.client_certificate_requested
                    && (tls_error(&error).is_some() || error.is_connect() || was_reset(&error)) =>
            {
                ProbeError::Link(Link::Certificate(CertFault::Unsupported(
                    "its demand for a client certificate".into(),
                )))
            }
            Some(Err(error)) if notes.verified => {
                malformed(format!("the exchange broke off: {}", root_cause(&error)))
            }
            Some(Err(error)) => ProbeError::Link(link_failure(&error, notes.connected)),
        })
    }

    async fn read(&self, url: &Url, message: Message<'_>) -> reqwest::Result<Received> {
        let mut dialled = url.clone();
        let mut authority = url.authority().to_owned();
        if self.is_endpoint {
            // A port in the URL would beat the endpoint's, so the Service's port goes only in the header.
            authority = format!(
                "{}:{}",
                url.host_str().unwrap_or_default(),
                url.port_or_known_default().unwrap_or(443)
            );
            let _ = dialled.set_port(None);
        }
        let request = match message {
            Message::Post(review) => self
                .client
                .post(dialled)
                .header(CONTENT_TYPE, "application/json")
                .body(review.to_string()),
            Message::Handshake | Message::Get => self.client.get(dialled),
        };
        let mut response = request
            .header(HOST, authority)
            .header(ACCEPT, "application/json, */*")
            .send()
            .await?;
        let mut body = Vec::new();
        while body.len() <= answer::LARGEST
            && let Some(chunk) = response.chunk().await?
        {
            body.extend(chunk);
        }
        Ok(Received {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body,
        })
    }
}

async fn look_up(host: &str, url: &Url, inside: bool) -> Result<Vec<SocketAddr>, ProbeError> {
    let looking = tokio::net::lookup_host((host, url.port_or_known_default().unwrap_or(443)));
    let looked_up = timeout(HANDSHAKE_TIMEOUT, looking).await;
    if matches!(&looked_up, Ok(Err(error)) if lacks_descriptors(error)) {
        return Err(ProbeError::Link(Link::OutOfDescriptors));
    }
    let Ok(Ok(found)) = looked_up else {
        return Err(ProbeError::Link(Link::Unreachable(
            "its name does not resolve here".into(),
        )));
    };
    let addresses: Vec<SocketAddr> = found.collect();
    if addresses
        .iter()
        .any(|address| endpoints::is_machine_local(address.ip()))
    {
        return Err(ProbeError::skipped(
            "its URL is local to the API server's machine",
        ));
    }
    if !inside
        && addresses
            .iter()
            .any(|address| endpoints::is_private(address.ip()))
    {
        return Err(ProbeError::skipped(
            "its URL has a private address, which only --dial direct dials from outside a pod",
        ));
    }
    Ok(addresses)
}

fn tls_error(error: &reqwest::Error) -> Option<&rustls::Error> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

fn has_kind(error: &reqwest::Error, kind: io::ErrorKind) -> bool {
    causes(error)
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|error| error.kind() == kind)
}

fn was_reset(error: &reqwest::Error) -> bool {
    has_kind(error, io::ErrorKind::ConnectionReset) || has_kind(error, io::ErrorKind::BrokenPipe)
}

fn link_failure(error: &reqwest::Error, connected: bool) -> Link {
    let lacking = |what: &str| Link::Certificate(CertFault::Unsupported(what.into()));
    match tls_error(error) {
        Some(rustls::Error::InvalidMessage(
            rustls::InvalidMessage::InvalidContentType
            | rustls::InvalidMessage::UnknownProtocolVersion,
        )) => Link::NotTls("does not speak TLS".into()),
        Some(
            rustls::Error::AlertReceived(Alert::ProtocolVersion)
            | rustls::Error::PeerIncompatible(
                rustls::PeerIncompatible::ServerDoesNotSupportTls12Or13,
            ),
        ) => Link::NotTls("speaks only TLS 1.1 or older".into()),
        Some(rustls::Error::AlertReceived(Alert::NoApplicationProtocol)) => {
            Link::NotTls("refuses HTTP/1.1, the only protocol that the API server offers".into())
        }
        Some(rustls::Error::AlertReceived(
            alert @ (Alert::InternalError | Alert::UnrecognisedName),
        )) => Link::Alert(format!("{alert:?}")),
        Some(rustls::Error::InvalidMessage(
            rustls::InvalidMessage::HandshakePayloadTooLarge
            | rustls::InvalidMessage::CertificatePayloadTooLarge,
        )) => lacking("a chain past the limit of 64 KiB"),
        Some(rustls::Error::AlertReceived(_)) => lacking("its ciphers or key exchange"),
        Some(other) => lacking(&format!("its handshake ({other})")),
        None if lacks_descriptors(error) => Link::OutOfDescriptors,
        None if connected => Link::Abandoned("closes it during the TLS handshake".into()),
        None if has_kind(error, io::ErrorKind::ConnectionRefused) => Link::Refused,
        None => Link::Unreachable(root_cause(error)),
    }
}
