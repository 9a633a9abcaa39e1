//! Sends one replica the request that the API server would, with no DNS for a Service and no proxy.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HOST, HeaderMap, LOCATION, RETRY_AFTER};
use reqwest::{Client, redirect};
use rustls::AlertDescription as Alert;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use url::Url;

use super::forward::Bridge;
use super::verifier::Verifier;
use crate::admission::review;
use crate::admission::{answer, endpoints};
use crate::cluster::error::{causes, root_cause};
use crate::cluster::reader::Reader;
use crate::model::observation::{Answer, BadAnswer, CertFault, Direct, Link, Skip};
use crate::model::text::quoted;
use crate::model::webhook::{Destination, Webhook};
use crate::pki::bundle::Trust;
use crate::resolve::{Replica, Review};

/// Go's client gives up on redirects, and client-go on `Retry-After`, after as many.
const MOST_REQUESTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// From the start of the connection.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_millis(2500);
/// After a handshake that is all there is to check, for the server to see it end in good order.
const LINGER: Duration = Duration::from_millis(50);

struct Exchange<'a> {
    reader: &'a Reader,
    replica: &'a Replica,
    trust: Arc<Trust>,
    webhook: &'a Webhook,
    /// `None` to check the handshake alone.
    review: Option<Value>,
    deadline: Instant,
}

struct Received {
    status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
    expires: Option<Timestamp>,
}

pub async fn probe(
    reader: &Reader,
    replica: &Replica,
    trust: Arc<Trust>,
    review: &Review,
) -> Direct {
    let (webhook, uid) = (&*review.webhook, uuid::Uuid::new_v4().to_string());
    let review = review
        .subject
        .as_ref()
        .map(|(_, subject)| review::write(webhook, subject, &uid, Timestamp::now()));
    let mut exchange = Exchange {
        reader,
        replica,
        trust,
        webhook,
        review,
        deadline: Instant::now() + webhook.timeout,
    };
    exchange.run().await.unwrap_or_else(|ended| ended)
}

fn skipped(why: &str) -> Direct {
    Direct::Skipped(Skip::Because(why.into()))
}

impl Exchange<'_> {
    /// Every way out is an observation; `Err` only lets `?` end the exchange early.
    async fn run(&mut self) -> Result<Direct, Direct> {
        let mut url = match (&self.webhook.destination, self.replica) {
            (_, Replica::Url { url, .. }) => url.clone(),
            (Destination::Service { port, .. }, _) => Url::parse(&format!(
                "https://{}:{port}",
                self.webhook.destination.host()
            ))
            .map_err(|_| skipped("its name is not a host name"))?,
            (Destination::Url(_), _) => return Err(skipped("it has no Service")),
        };
        url.set_path(&self.webhook.url_path());
        url.set_query(Some(&format!(
            "timeout={}s",
            self.webhook.timeout.as_secs()
        )));
        let (mut posting, mut expires) = (true, None);
        let answered = |expires, answer: Result<Answer, BadAnswer>| {
            Ok(Direct::Verified {
                expires,
                answer: Some(answer),
            })
        };
        for attempt in 1..=MOST_REQUESTS {
            let received = self.request(&url, posting).await?;
            expires = received.expires;
            let header = |name| {
                received
                    .headers
                    .get(name)
                    .and_then(|value| value.to_str().ok())
            };
            match (
                received.status,
                header(LOCATION),
                header(RETRY_AFTER).and_then(|seconds| seconds.parse::<u16>().ok()),
            ) {
                (status @ (301..=303 | 307 | 308), Some(location), _) => {
                    let Some(next) = url
                        .join(location)
                        .ok()
                        .filter(|next| next.origin() == url.origin())
                    else {
                        let why = format!(
                            "it redirects to {}, where the gate does not follow",
                            quoted(location)
                        );
                        return answered(expires, Err(BadAnswer::Status(status, why)));
                    };
                    (url, posting) = (next, posting && status >= 307);
                }
                (429 | 500.., _, Some(seconds))
                    if attempt < MOST_REQUESTS
                        && Instant::now() + Duration::from_secs(seconds.into()) < self.deadline =>
                {
                    sleep(Duration::from_secs(seconds.into())).await;
                }
                (status, ..) => {
                    let content_type = received
                        .headers
                        .get(CONTENT_TYPE)
                        .map(|value| value.as_bytes())
                        .unwrap_or_default();
                    let sent = self.review.as_ref().unwrap_or(&Value::Null);
                    return answered(
                        expires,
                        answer::check(
                            self.webhook.kind,
                            sent,
                            status,
                            content_type,
                            &received.body,
                        ),
                    );
                }
            }
        }
        answered(
            expires,
            Err(BadAnswer::Malformed(format!(
                "it redirects {MOST_REQUESTS} times in a row"
            ))),
        )
    }

    /// One request, on a connection of its own.
    async fn request(&mut self, url: &Url, posting: bool) -> Result<Received, Direct> {
        match self.replica {
            Replica::Address(endpoint) if endpoints::is_machine_local(endpoint.address.ip()) => {
                Err(skipped("an endpoint's address is local"))
            }
            Replica::Address(endpoint) => self.send(&[endpoint.address], url, posting, 1).await,
            Replica::Url { inside, .. } => {
                self.send(&self.look_up(url, *inside).await?, url, posting, 2)
                    .await
            }
            Replica::Forwarded(endpoint) => {
                let opening = Instant::now();
                let bridge = Bridge::open(self.reader, endpoint).await?;
                // The detour is no part of the webhook's time. A handshake and a request take about as long again.
                self.deadline += opening.elapsed() * 2;
                let address = [bridge.address];
                bridge.serve(self.send(&address, url, posting, 2)).await
            }
        }
    }

    async fn look_up(&self, url: &Url, inside: bool) -> Result<Vec<SocketAddr>, Direct> {
        let place = (
            self.webhook.destination.host(),
            url.port_or_known_default().unwrap_or(443),
        );
        let found = timeout(HANDSHAKE_TIMEOUT, tokio::net::lookup_host(place))
            .await
            .ok()
            .and_then(Result::ok);
        let addresses: Vec<SocketAddr> = found
            .ok_or_else(|| {
                Direct::Failed(Link::Unreachable("its name does not resolve here".into()))
            })?
            .collect();
        if addresses
            .iter()
            .any(|address| endpoints::is_machine_local(address.ip()))
        {
            return Err(skipped("its URL is local to the API server's machine"));
        }
        if !inside
            && addresses
                .iter()
                .any(|address| endpoints::is_private(address.ip()))
        {
            return Err(skipped(
                "its URL has a private address, which only --dial direct dials from outside a pod",
            ));
        }
        Ok(addresses)
    }

    /// `distance` stretches the time allowed for connecting.
    async fn send(
        &self,
        addresses: &[SocketAddr],
        url: &Url,
        posting: bool,
        distance: u32,
    ) -> Result<Received, Direct> {
        let verifier = Verifier::new(self.trust.clone(), self.webhook.destination.host());
        let tls = verifier
            .client_config()
            .map_err(|error| skipped(&error.to_string()))?;
        let host = url.host_str().unwrap_or_default();
        let client = Client::builder()
            .tls_backend_preconfigured(tls)
            .resolve_to_addrs(host, addresses)
            .no_proxy()
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never())
            .user_agent("webhook-await")
            .build()
            .map_err(|error| skipped(&root_cause(&error)))?;
        let mut dialled = url.clone();
        let mut authority = url.authority().to_owned();
        if self.replica.endpoint().is_some() {
            // A port in the URL would beat the endpoint's, so the Service's port goes only in the header.
            authority = format!("{host}:{}", url.port_or_known_default().unwrap_or(443));
            let _ = dialled.set_port(None);
        }
        let request = match &self.review {
            Some(review) if posting => client
                .post(dialled)
                .header(CONTENT_TYPE, "application/json")
                .body(review.to_string()),
            _ => client.get(dialled),
        };
        let reading = async {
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
            Ok::<_, reqwest::Error>((response.status().as_u16(), response.headers().clone(), body))
        };
        let no_connection = || Link::Unreachable("it times out".into());
        let no_handshake = || Link::Abandoned("does not answer the TLS handshake".into());
        let stalled = async {
            sleep(CONNECT_TIMEOUT * distance).await;
            if verifier.notes().connected {
                sleep((HANDSHAKE_TIMEOUT - CONNECT_TIMEOUT) * distance).await;
            }
            if verifier.notes().verified {
                std::future::pending().await
            }
        };
        let enough = async {
            verifier.verified.notified().await;
            sleep(LINGER).await;
        };
        let outcome = tokio::select! {
            outcome = timeout_at(self.deadline, reading) => outcome.ok(),
            () = stalled => None,
            () = enough, if self.review.is_none() => None,
        };
        let notes = verifier.notes().clone();
        if let Some(fault) = notes.fault {
            return Err(Direct::Failed(Link::Certificate(fault)));
        }
        let verified = |answer: BadAnswer| Direct::Verified {
            expires: notes.expires,
            answer: self.review.as_ref().map(|_| Err(answer)),
        };
        Err(match outcome {
            Some(Ok((status, headers, body)))
                if self.review.is_some() && body.len() <= answer::LARGEST =>
            {
                return Ok(Received {
                    status,
                    headers,
                    body,
                    expires: notes.expires,
                });
            }
            Some(Ok(_)) => verified(BadAnswer::Malformed(format!(
                "it is longer than the limit of {} MiB",
                answer::LARGEST >> 20
            ))),
            None if notes.verified => verified(BadAnswer::TimedOut),
            None => Direct::Failed(if notes.connected {
                no_handshake()
            } else {
                no_connection()
            }),
            // TLS 1.3 refuses a missing client certificate only after the handshake seems to have succeeded.
            Some(Err(error))
                if notes.client_certificate_requested
                    && (tls_error(&error).is_some() || error.is_connect() || was_reset(&error)) =>
            {
                Direct::Failed(Link::Certificate(CertFault::Unsupported(
                    "its demand for a client certificate".into(),
                )))
            }
            Some(Err(error)) if notes.verified => verified(BadAnswer::Malformed(format!(
                "the exchange broke off: {}",
                root_cause(&error)
            ))),
            Some(Err(error)) => Direct::Failed(link_failure(&error, notes.connected)),
        })
    }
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
        None if connected => Link::Abandoned("closes it during the TLS handshake".into()),
        None if has_kind(error, io::ErrorKind::ConnectionRefused) => Link::Refused,
        None => Link::Unreachable(root_cause(error)),
    }
}
