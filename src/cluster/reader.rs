//! Requests to the API server, each one bounded. There is no way to send DELETE, or a write that is not a dry run.

use std::io::{self, BufReader, Read};
use std::time::Duration;

use bytes::{Buf, Bytes};
use flate2::read::MultiGzDecoder;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, DATE, USER_AGENT};
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use kube::api::Portforwarder;
use kube::client::Body;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::error::{connect_error, decode_error, from_kube, status_error};
use super::session::Session;
use crate::model::objects::Status;
use crate::model::observation::{Reply, Response};
use crate::model::snapshot::{ApiError, Server};
use crate::model::text::quoted;
use crate::model::webhook::PodName;

const AGENT: &str = concat!("webhook-await/", env!("CARGO_PKG_VERSION"));
/// For the first byte of a read, and between its bytes.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// How much of an error's body is read.
const LARGEST_ERROR: usize = 256 << 10;

#[derive(Clone)]
pub struct Reader(Session);

/// A client with its own pool of connections.
#[derive(Clone)]
pub struct Connection {
    session: Session,
    client: Client,
}

/// A body as a stream, decompressed.
pub type Input = BufReader<Box<dyn Read>>;

impl Reader {
    pub fn new(session: Session) -> Self {
        Self(session)
    }

    pub async fn pooled(&self) -> Result<Connection, ApiError> {
        Ok(Connection {
            session: self.0.clone(),
            client: self.0.pooled().await?,
        })
    }

    pub async fn fresh(&self, server: Server) -> Result<Connection, ApiError> {
        Ok(Connection {
            session: self.0.clone(),
            client: self.0.fresh(server).await?,
        })
    }

    pub async fn port_forward(&self, pod: &PodName, port: u16) -> Result<Portforwarder, ApiError> {
        let pods = kube::Api::<Pod>::namespaced(self.0.pooled().await?, &pod.namespace);
        pods.portforward(&pod.name, &[port])
            .await
            .map_err(|error| from_kube(&error))
    }
}

/// A request that changes nothing.
pub enum Harmless<'a> {
    Get {
        path: &'a str,
        accept: &'a str,
        gzip: bool,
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
}

impl Connection {
    async fn send(
        &self,
        request: Harmless<'_>,
        patience: Duration,
    ) -> Result<http::Response<Body>, ApiError> {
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
        let request = match request {
            Harmless::Get { path, accept, gzip } => start(Method::GET, path)
                .header(ACCEPT, accept)
                .header(ACCEPT_ENCODING, if gzip { "gzip" } else { "identity" })
                .body(Body::empty()),
            Harmless::DryRunCreate { collection, object } => {
                dry_run(Method::POST, collection, "application/json")
                    .body(object.to_string().into_bytes().into())
            }
            Harmless::DryRunEmptyPatch { path } => {
                dry_run(Method::PATCH, path, "application/merge-patch+json")
                    .body(b"{}".to_vec().into())
            }
        };
        let sending = self
            .client
            .send(request.map_err(|error| connect_error(&error))?);
        let response = timeout(patience, sending)
            .await
            .map_err(|_| ApiError::TimedOut)?
            .map_err(|error| from_kube(&error))?;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.session.refused().await;
        }
        Ok(response)
    }

    /// Any answer, with as much of its body as an error needs.
    pub async fn reply(&self, request: Harmless<'_>, patience: Duration) -> Reply {
        Ok(summarize(self.send(request, patience).await?).await)
    }

    /// The body of a GET that succeeds.
    pub async fn open(&self, request: Harmless<'_>) -> Result<Opened, ApiError> {
        let response = self.send(request, READ_TIMEOUT).await?;
        if !response.status().is_success() {
            let Response {
                code, status, text, ..
            } = summarize(response).await;
            return Err(status_error(
                code,
                &status.map_or(text, |status| status.message),
            ));
        }
        let header = |name| {
            response
                .headers()
                .get(name)
                .and_then(|value| value.to_str().ok())
        };
        let date = header(DATE).and_then(|date| {
            jiff::fmt::rfc2822::DateTimeParser::new()
                .parse_timestamp(date)
                .ok()
        });
        Ok(Opened {
            date,
            gzipped: header(CONTENT_ENCODING) == Some("gzip"),
            body: response.into_body(),
        })
    }
}

async fn summarize(response: http::Response<Body>) -> Response {
    let audited = response.headers().contains_key("audit-id");
    let (code, mut body) = (
        response.status().as_u16(),
        Opened {
            date: None,
            gzipped: false,
            body: response.into_body(),
        },
    );
    let mut bytes = Vec::new();
    // What the Service proxy passes on may drip for ever.
    let _ = timeout(Duration::from_secs(2), async {
        while bytes.len() < LARGEST_ERROR
            && let Ok(Some(chunk)) = body.chunk(READ_TIMEOUT).await
        {
            bytes.extend(chunk);
        }
    })
    .await;
    if (200..300).contains(&code) {
        return Response {
            code,
            audited,
            ..Response::default()
        };
    }
    let status = serde_json::from_slice::<Status>(&bytes)
        .ok()
        .filter(|status| status.kind == "Status");
    Response {
        code,
        audited,
        text: if status.is_some() {
            String::new()
        } else {
            quoted(&String::from_utf8_lossy(&bytes))
        },
        status,
    }
}

pub struct Opened {
    /// The API server's clock.
    pub date: Option<Timestamp>,
    gzipped: bool,
    body: Body,
}

impl Opened {
    pub async fn chunk(&mut self, patience: Duration) -> Result<Option<Bytes>, ApiError> {
        while let Some(frame) = timeout(patience, self.body.frame())
            .await
            .map_err(|_| ApiError::TimedOut)?
        {
            if let Ok(bytes) = frame.map_err(|error| from_kube(&error))?.into_data() {
                return Ok(Some(bytes));
            }
        }
        Ok(None)
    }

    /// Feeds the body to a parser as it arrives, so that a list of a hundred megabytes is never held.
    pub async fn parse<T: Send + 'static>(
        mut self,
        parser: impl FnOnce(Input) -> io::Result<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        let (sender, chunks) = mpsc::channel(2);
        let gzipped = self.gzipped;
        let parsing = spawn_blocking(move || {
            let raw = Chunks {
                chunks,
                current: Bytes::new(),
            };
            parser(BufReader::with_capacity(
                32 << 10,
                if gzipped {
                    Box::new(MultiGzDecoder::new(raw))
                } else {
                    Box::new(raw)
                },
            ))
        });
        while let Some(chunk) = self.chunk(READ_TIMEOUT).await? {
            if sender.send(chunk).await.is_err() {
                break;
            }
        }
        drop(sender);
        parsing
            .await
            .map_err(|error| connect_error(&error))?
            .map_err(decode_error)
    }
}

struct Chunks {
    chunks: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(next) = self.chunks.blocking_recv() else {
                return Ok(0);
            };
            self.current = next;
        }
        (&mut self.current).reader().read(buffer)
    }
}
