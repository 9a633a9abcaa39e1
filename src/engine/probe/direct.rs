//! Sends one replica the review that the API server would, following redirects and `Retry-After`
//! as that does.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::{CONTENT_TYPE, LOCATION, RETRY_AFTER};
use serde_json::Value;
use tokio::time::{Instant, sleep};
use url::Url;

use super::error::ProbeError;
use super::link::{Connection, Message, Received};
use crate::client::reader::Reader;
use crate::k8s::admission::{answer, review};
use crate::k8s::observation::{BadAnswer, Direct, ReviewResponse};
use crate::k8s::pki::bundle::Trust;
use crate::k8s::pki::expiry::Expiry;
use crate::k8s::request::api_version;
use crate::k8s::text::quoted;
use crate::k8s::webhook::{Destination, Webhook};
use crate::readiness::resolve::{Exchange, Replica, Review, Variant};

/// Go's client gives up on redirects, and client-go on `Retry-After`, after as many.
const MOST_REQUESTS: usize = 10;

struct Conversation<'a> {
    reader: &'a Reader,
    replica: &'a Replica,
    trust: &'a Arc<Trust>,
    webhook: &'a Webhook,
    connection: &'a mut Option<Connection>,
    deadline: Instant,
    expires: Option<Expiry>,
}

/// `connection` is the one that the previous review left open, if any.
pub async fn probe(
    reader: &Reader,
    replica: &Replica,
    trust: &Arc<Trust>,
    review: &Review,
    connection: &mut Option<Connection>,
) -> Direct {
    let webhook = &*review.webhook;
    let deadline = Instant::now() + webhook.timeout;
    let mut conversation = Conversation {
        reader,
        replica,
        trust,
        webhook,
        connection,
        deadline,
        expires: None,
    };
    let answer = match conversation.run(review).await {
        Err(ProbeError::Skipped(skip)) => return Direct::Skipped(skip),
        Err(ProbeError::Link(link)) => return Direct::Failed(link),
        _ if matches!(review.exchange, Exchange::Handshake) => None,
        Err(ProbeError::Answer(bad)) => Some(Err(bad)),
        Ok(answer) => Some(Ok(answer)),
    };
    Direct::Verified {
        expires: conversation.expires,
        answer,
    }
}

impl Conversation<'_> {
    async fn run(&mut self, review: &Review) -> Result<ReviewResponse, ProbeError> {
        let mut url = match (self.replica, &self.webhook.destination) {
            (Replica::Url { url, .. }, _) => url.clone(),
            (_, destination @ Destination::Service { port, .. }) => {
                Url::parse(&format!("https://{}:{port}", destination.host()))
                    .map_err(|_| ProbeError::skipped("its name is not a host name"))?
            }
            (_, Destination::Url(_)) => return Err(ProbeError::skipped("it has no Service")),
        };
        let message = match &review.exchange {
            Exchange::Handshake => Message::Handshake,
            Exchange::Get => Message::Get,
            Exchange::Review(_, request) => {
                url.set_path(&self.webhook.url_path());
                url.set_query(Some(&format!(
                    "timeout={}s",
                    self.webhook.timeout.as_secs()
                )));
                let uid = review_uid();
                let mut body = review::write(self.webhook, request, &uid, Timestamp::now());
                if let Some(Variant::Conversion { to, .. }) = &review.variant {
                    body["request"]["desiredAPIVersion"] =
                        api_version(&request.resource.group, to).into();
                }
                return self.review(url, &body).await;
            }
        };
        self.request(&url, message)
            .await
            .map(|_| ReviewResponse::Allowed(Default::default()))
    }

    async fn review(&mut self, mut url: Url, review: &Value) -> Result<ReviewResponse, ProbeError> {
        let mut message = Message::Post(review);
        for attempt in 1..=MOST_REQUESTS {
            let Received {
                status,
                headers,
                body,
            } = self.request(&url, message).await?;
            let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
            let pause = header(RETRY_AFTER).and_then(|seconds| seconds.parse::<u16>().ok());
            match (
                status,
                header(LOCATION),
                pause.map(|seconds| Duration::from_secs(seconds.into())),
            ) {
                (301..=303 | 307 | 308, Some(location), _) => {
                    let Some(next) = url
                        .join(location)
                        .ok()
                        .filter(|next| next.origin() == url.origin())
                    else {
                        let why = format!(
                            "it redirects to {}, where the gate does not follow",
                            quoted(location)
                        );
                        return Err(ProbeError::Answer(BadAnswer::Status(status, why)));
                    };
                    url = next;
                    if status < 307 {
                        message = Message::Get;
                    }
                }
                (429 | 500.., _, Some(pause))
                    if attempt < MOST_REQUESTS && Instant::now() + pause < self.deadline =>
                {
                    sleep(pause).await
                }
                _ => {
                    let content_type = headers
                        .get(CONTENT_TYPE)
                        .map_or(&[][..], |value| value.as_bytes());
                    return answer::check(self.webhook.kind, review, status, content_type, &body)
                        .map_err(ProbeError::Answer);
                }
            }
        }
        Err(ProbeError::Answer(BadAnswer::Malformed(format!(
            "it redirects {MOST_REQUESTS} times in a row"
        ))))
    }

    async fn request(&mut self, url: &Url, message: Message<'_>) -> Result<Received, ProbeError> {
        loop {
            let is_reused = self.connection.is_some();
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => {
                    let opening = Instant::now();
                    let connection =
                        Connection::open(self.reader, self.replica, self.trust, self.webhook, url)
                            .await?;
                    // A port-forward's detour is no part of the webhook's time. A handshake and a
                    // request take about as long again.
                    self.deadline += opening.elapsed() * 2;
                    connection
                }
            };
            let received = connection.send(url, message, self.deadline).await;
            self.expires = connection.expires();
            match received {
                Ok(received) => {
                    *self.connection = Some(connection).filter(|open| open.is_reusable(&received));
                    return Ok(received);
                }
                // The server may have closed an idle connection just as this request went out.
                Err(_) if is_reused && Instant::now() < self.deadline => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// In a static binary `Uuid::new_v4` opens a file, and panics if no descriptor is left.
fn review_uid() -> String {
    let mut bytes = [0; 16];
    // A webhook only has to echo it, so any value will do.
    _ = aws_lc_rs::rand::fill(&mut bytes);
    uuid::Builder::from_random_bytes(bytes)
        .into_uuid()
        .to_string()
}
