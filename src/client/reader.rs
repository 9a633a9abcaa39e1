//! Requests to the API server that change nothing, each one bounded. The client is private, so there
//! is no way to send DELETE through this, or a write that is not a dry run.

use std::io::{self, BufReader, Read};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http::header::{
    ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, DATE, HeaderName, RETRY_AFTER,
    USER_AGENT, WARNING,
};
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use kube::api::Portforwarder;
use kube::client::Body;
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::error::{connect_error, decode_error, from_kube, status_error};
use super::session::Session;
use crate::k8s::objects::Status;
use crate::k8s::observation::{Reply, Response};
use crate::k8s::request::RawObject;
use crate::k8s::snapshot::{ApiError, Server};
use crate::k8s::text::quoted;
use crate::k8s::webhook::PodName;

const AGENT: &str = concat!("webhook-await/", env!("CARGO_PKG_VERSION"));
const PROCESS_START_TIME: HeaderName = HeaderName::from_static("process-start-time-unix");
/// Asks for a list without what its objects hold.
pub const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
/// For the first byte of a read, and between its bytes.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// For the body of a reply. What the Service proxy passes on may drip for ever.
const BODY_TIMEOUT: Duration = Duration::from_secs(2);
/// How much of a reply's body is read.
const LARGEST_REPLY: u64 = 256 << 10;
/// An object in etcd is at most 1.5 MiB by default.
pub const LARGEST_OBJECT: usize = 16 << 20;
/// A longer `Retry-After` is taken for a mistake.
const LONGEST_RETRY_AFTER: u64 = 60;
/// Each list in progress holds a connection and a thread.
const MOST_LISTS: usize = 24;

#[derive(Clone)]
pub struct Reader {
    session: Session,
    lists: Arc<Semaphore>,
}

/// A client with its own pool of connections.
pub struct Connection {
    session: Session,
    client: Client,
}

/// A body as a stream, decompressed.
pub type Input = BufReader<Box<dyn Read>>;

impl Reader {
    pub fn new(session: Session) -> Self {
        Self {
            session,
            lists: Semaphore::new(MOST_LISTS).into(),
        }
    }

    pub async fn pooled(&self) -> Result<Connection, ApiError> {
        Ok(Connection {
            session: self.session.clone(),
            client: self.session.pooled().await?,
        })
    }

    pub async fn for_probes(&self, server: Server) -> Result<Connection, ApiError> {
        Ok(Connection {
            session: self.session.clone(),
            client: self.session.for_probes(server).await?,
        })
    }

    /// To be held for as long as a list takes.
    pub async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        self.lists.acquire().await.ok()
    }

    pub async fn port_forward(&self, pod: &PodName, port: u16) -> Result<Portforwarder, ApiError> {
        let pods = kube::Api::<Pod>::namespaced(self.session.pooled().await?, &pod.namespace);
        pods.portforward(&pod.name, &[port])
            .await
            .map_err(|error| from_kube(&error))
    }
}

/// A request that changes nothing.
#[derive(Clone, Copy)]
pub enum Harmless<'a> {
    Get {
        path: &'a str,
        accept: &'a str,
        gzip: bool,
    },
    /// A GET that the API server passes on, so that a 401 may be someone else's.
    PassedOn {
        path: &'a str,
    },
    DryRunCreate {
        collection: &'a str,
        object: &'a Value,
    },
    DryRunEmptyPatch {
        path: &'a str,
    },
}

impl<'a> Harmless<'a> {
    pub fn get(path: &'a str) -> Self {
        Self::Get {
            path,
            accept: "application/json, */*",
            gzip: false,
        }
    }

    fn build(self) -> http::Result<Request<Body>> {
        let start = |method: Method, uri: &str| {
            Request::builder()
                .method(method)
                .uri(uri)
                .header(USER_AGENT, AGENT)
        };
        let dry_run = |method: Method, path: &str, media: &str| {
            start(
                method,
                &format!("{path}?dryRun=All&fieldManager=webhook-await"),
            )
            .header(CONTENT_TYPE, media)
        };
        match self {
            Self::Get { path, accept, gzip } => start(Method::GET, path)
                .header(ACCEPT, accept)
                .header(ACCEPT_ENCODING, if gzip { "gzip" } else { "identity" })
                .body(Body::empty()),
            Self::PassedOn { path } => Self::get(path).build(),
            Self::DryRunCreate { collection, object } => {
                dry_run(Method::POST, collection, "application/json")
                    .body(object.to_string().into_bytes().into())
            }
            Self::DryRunEmptyPatch { path } => {
                dry_run(Method::PATCH, path, "application/merge-patch+json")
                    .body(b"{}".to_vec().into())
            }
        }
    }
}

impl Connection {
    async fn send(
        &self,
        request: Harmless<'_>,
        patience: Duration,
    ) -> Result<http::Response<Body>, ApiError> {
        let sending = self
            .client
            .send(request.build().map_err(|error| connect_error(&error))?);
        let response = timeout(patience, sending)
            .await
            .map_err(|_| ApiError::TimedOut)?;
        let response = response.map_err(|error| from_kube(&error))?;
        if response.status() == StatusCode::UNAUTHORIZED
            && !matches!(request, Harmless::PassedOn { .. })
        {
            self.session.refused().await;
        }
        Ok(response)
    }

    /// Any answer, with as much of its body as an error or a dry run's result needs.
    pub async fn reply(&self, request: Harmless<'_>, patience: Duration) -> Reply {
        let is_dry_run = matches!(
            request,
            Harmless::DryRunCreate { .. } | Harmless::DryRunEmptyPatch { .. }
        );
        let response = summarize(self.send(request, patience).await?, is_dry_run).await;
        if response.code == 401 && matches!(request, Harmless::PassedOn { .. }) {
            // If the API server accepts the same credentials here, that 401 was not its own.
            self.open(Harmless::get("/api")).await?;
        }
        Ok(response)
    }

    /// The body of a GET that succeeds.
    pub async fn open(&self, request: Harmless<'_>) -> Result<Opened, ApiError> {
        let response = self.send(request, READ_TIMEOUT).await?;
        if !response.status().is_success() {
            return Err(match summarize(response, false).await {
                Response {
                    code: 429,
                    retry_after,
                    ..
                } => ApiError::Throttled(retry_after.unwrap_or_default()),
                Response {
                    code, status, text, ..
                } => status_error(code, &status.map_or(text, |status| status.message)),
            });
        }
        Ok(Opened {
            date: header(&response, DATE)
                .and_then(|date| DateTimeParser::new().parse_timestamp(date).ok()),
            process_start_time: header(&response, PROCESS_START_TIME).map(String::from),
            gzipped: header(&response, CONTENT_ENCODING) == Some("gzip"),
            body: response.into_body(),
        })
    }
}

fn header(response: &http::Response<Body>, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

async fn summarize(response: http::Response<Body>, keep_object: bool) -> Response {
    let seconds = header(&response, RETRY_AFTER).and_then(|seconds| seconds.parse::<u64>().ok());
    let warnings = response.headers().get_all(WARNING).iter();
    let mut summary = Response {
        warnings: warnings
            .map(|warning| String::from_utf8_lossy(warning.as_bytes()).into())
            .collect(),
        code: response.status().as_u16(),
        audited: response.headers().contains_key("audit-id"),
        retry_after: seconds.map(|seconds| Duration::from_secs(seconds.min(LONGEST_RETRY_AFTER))),
        ..Response::default()
    };
    let mut bytes = Vec::new();
    let mut body =
        StreamReader::new(chunks(response.into_body(), BODY_TIMEOUT)).take(LARGEST_REPLY);
    let _ = timeout(BODY_TIMEOUT, body.read_to_end(&mut bytes)).await;
    if !(200..300).contains(&summary.code) {
        summary.status = serde_json::from_slice::<Status>(&bytes)
            .ok()
            .filter(|status| status.kind == "Status");
        if summary.status.is_none() {
            summary.text = quoted(&String::from_utf8_lossy(&bytes));
        }
    } else if keep_object {
        summary.object = serde_json::from_slice(&bytes).ok().map(RawObject::new);
    }
    summary
}

/// A body that fails if it is silent for too long.
fn chunks(body: Body, patience: Duration) -> BoxStream<'static, io::Result<Bytes>> {
    let next = move |mut data: http_body_util::BodyDataStream<Body>| async move {
        let chunk = timeout(patience, data.try_next())
            .await?
            .map_err(io::Error::other)?;
        Ok(chunk.map(|chunk| (chunk, data)))
    };
    stream::try_unfold(body.into_data_stream(), next).boxed()
}

fn read_error(error: io::Error) -> ApiError {
    match error.kind() {
        io::ErrorKind::TimedOut => ApiError::TimedOut,
        io::ErrorKind::Other => connect_error(&error),
        _ => decode_error(error),
    }
}

pub struct Opened {
    /// The API server's clock.
    pub date: Option<Timestamp>,
    /// Only `/metrics` has it, and not in every release.
    pub process_start_time: Option<String>,
    gzipped: bool,
    body: Body,
}

impl Opened {
    pub fn lines(self, patience: Duration) -> BoxStream<'static, Result<String, ApiError>> {
        let bytes = StreamReader::new(chunks(self.body, patience));
        FramedRead::new(bytes, LinesCodec::new_with_max_length(LARGEST_OBJECT))
            .map_err(decode_error)
            .boxed()
    }

    /// Feeds the body to a parser as it arrives, so that a list of a hundred megabytes is never held.
    pub async fn parse<T: Send + 'static>(
        self,
        parser: impl FnOnce(Input) -> io::Result<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        // Dropping this future ends the stream, and with it the parser's thread.
        let (_alive, dropped) = oneshot::channel::<()>();
        let body = chunks(self.body, READ_TIMEOUT).take_until(dropped);
        let raw = SyncIoBridge::new(StreamReader::new(body));
        let parsing = spawn_blocking(move || {
            let decompressed: Box<dyn Read> = if self.gzipped {
                Box::new(MultiGzDecoder::new(raw))
            } else {
                Box::new(raw)
            };
            parser(BufReader::with_capacity(32 << 10, decompressed))
        });
        parsing.await.map_err(decode_error)?.map_err(read_error)
    }
}
