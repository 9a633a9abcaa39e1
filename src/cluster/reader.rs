//! Requests to the API server, each one bounded. There is no way to send DELETE, or a write that is not a dry run.

use std::error::Error;
use std::io::{self, BufReader, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use flate2::read::MultiGzDecoder;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, DATE, USER_AGENT};
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use jiff::Timestamp;
use kube::Client;
use kube::client::{AuthError, Body};
use serde_json::Value;
use tokio::sync::{Mutex, mpsc};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::config::Source;
use super::transport::Transport;
use crate::model::objects::Status;
use crate::model::observation::{Reply, Response};
use crate::model::snapshot::ApiError;
use crate::model::text::quoted;

const AGENT: &str = concat!("webhook-await/", env!("CARGO_PKG_VERSION"));
/// For the first byte of a read, and between its bytes.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// Credentials are loaded again after a 401, but not more often than this.
const RELOAD_AFTER: Duration = Duration::from_secs(1);
/// How much of an error's body is read.
const LARGEST_ERROR: usize = 256 << 10;

#[derive(Clone)]
pub struct Reader {
    source: Arc<Source>,
    session: Arc<Mutex<Option<Attempt>>>,
}

struct Attempt {
    at: Instant,
    session: Result<Arc<Session>, ApiError>,
    /// The API server has refused its credentials.
    refused: bool,
}

/// One set of credentials. An exec plugin runs once for it, however many connections there are.
struct Session {
    transport: Transport,
    pooled: Client,
}

/// A client with its own pool of connections.
#[derive(Clone)]
pub struct Connection {
    reader: Reader,
    pub client: Client,
}

/// A body as a stream, decompressed.
pub type Input = BufReader<Box<dyn Read>>;

impl Reader {
    pub fn new(source: Source) -> Self {
        Self {
            source: source.into(),
            session: Arc::default(),
        }
    }

    async fn session(&self) -> Result<Arc<Session>, ApiError> {
        let mut current = self.session.lock().await;
        if let Some(last) = current.as_ref().filter(|last| {
            (last.session.is_ok() && !last.refused) || last.at.elapsed() < RELOAD_AFTER
        }) {
            return last.session.clone();
        }
        let source = self.source.clone();
        // Off the gate's thread, since a plugin may hang.
        let opened = spawn_blocking(move || Session::open(&source).map(Arc::new)).await;
        let session = opened.unwrap_or_else(|error| Err(unreachable(&error)));
        *current = Some(Attempt {
            at: Instant::now(),
            session: session.clone(),
            refused: false,
        });
        session
    }

    pub async fn pooled(&self) -> Result<Connection, ApiError> {
        Ok(Connection {
            reader: self.clone(),
            client: self.session().await?.pooled.clone(),
        })
    }

    /// Behind a load balancer, a new connection may reach another API server.
    pub async fn fresh(&self) -> Result<Connection, ApiError> {
        Ok(Connection {
            reader: self.clone(),
            client: self.session().await?.transport.client(),
        })
    }
}

impl Session {
    fn open(source: &Source) -> Result<Self, ApiError> {
        let loaded = source.load().map_err(|error| unreachable(&error))?;
        let (mut config, _) =
            loaded.ok_or_else(|| ApiError::Unreachable("the kubeconfig is gone".into()))?;
        // kube would keep a token file's final newline, and would not read the file again after a 401.
        if let Some(path) = config.auth_info.token_file.take() {
            let token = std::fs::read_to_string(&path)
                .map_err(|error| ApiError::Unreachable(quoted(&format!("{path}: {error}"))))?;
            config.auth_info.token = Some(token.trim().into());
        }
        let transport = Transport::new(config).map_err(|error| failure(&error))?;
        Ok(Self {
            pooled: transport.client(),
            transport,
        })
    }
}

/// kube's own messages can hold a plugin's output or a proxy's password.
pub fn failure(error: &kube::Error) -> ApiError {
    let said = |text: String| ApiError::Unreachable(quoted(&text));
    let auth = causes(error).find_map(|cause| cause.downcast_ref::<AuthError>());
    match (error, auth) {
        (_, Some(AuthError::AuthExecRun { cmd, out })) => said(format!(
            "the credential plugin {cmd} failed ({})",
            out.status
        )),
        (_, Some(AuthError::AuthExecStart(error))) => {
            said(format!("the credential plugin does not start: {error}"))
        }
        (_, Some(_)) => {
            said("the kubeconfig's credentials are unusable, or its plugin's output is".into())
        }
        (kube::Error::ProxyProtocolUnsupported { .. }, _) => {
            said("the proxy's URL is not http, https or socks5".into())
        }
        (kube::Error::Api(status), _) => status_error(status.code, &status.message),
        _ => unreachable(error),
    }
}

pub fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| {
        match error
            .downcast_ref::<io::Error>()
            .and_then(io::Error::get_ref)
        {
            // An I/O error's `source` skips the error that it wraps.
            Some(inner) => Some(inner as &(dyn Error + 'static)),
            None => (*error).source(),
        }
    })
}

/// The innermost error, which is the one that says what happened.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    quoted(
        &causes(error)
            .last()
            .map(ToString::to_string)
            .unwrap_or_default(),
    )
}

fn unreachable(error: &(dyn Error + 'static)) -> ApiError {
    ApiError::Unreachable(root_cause(error))
}

fn status_error(code: u16, message: &str) -> ApiError {
    match code {
        403 => ApiError::Forbidden,
        404 => ApiError::NotFound,
        _ => ApiError::Status(code, quoted(message)),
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
            .send(request.map_err(|error| unreachable(&error))?);
        let response = timeout(patience, sending)
            .await
            .map_err(|_| ApiError::TimedOut)?
            .map_err(|error| failure(&error))?;
        if response.status() == StatusCode::UNAUTHORIZED
            && let Some(attempt) = self.reader.session.lock().await.as_mut()
        {
            attempt.refused = true;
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
            if let Ok(bytes) = frame.map_err(|error| failure(&error))?.into_data() {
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
            .map_err(|error| unreachable(&error))?
            .map_err(garbled)
    }
}

pub fn garbled(error: impl std::fmt::Display) -> ApiError {
    ApiError::Unreachable(quoted(&format!("its answer cannot be read: {error}")))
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
