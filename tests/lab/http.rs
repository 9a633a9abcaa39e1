//! What a webhook server receives, and what it can send back.

use std::io::{self, BufRead, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::With;
use super::network::is_api_server;

#[derive(Clone, Debug)]
pub struct Request {
    pub at: Instant,
    pub peer: SocketAddr,
    pub method: String,
    pub path: String,
    pub query: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    /// The body: an AdmissionReview, a ConversionReview, or null.
    pub review: Value,
}

impl Request {
    pub(super) fn read(from: &mut impl BufRead, peer: SocketAddr) -> io::Result<Self> {
        let mut lines = from.by_ref().take(1 << 20).lines();
        let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        let [method, target, _] = first.split(' ').collect::<Vec<_>>()[..] else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let headers = lines.map_while(|line| {
            line.ok()?
                .split_once(':')
                .map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()))
        });
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let (method, path, query, headers) =
            (method.into(), path.into(), query.into(), headers.collect());
        let mut request = Self {
            at: Instant::now(),
            peer,
            method,
            path,
            query,
            headers,
            review: Value::Null,
        };
        let mut body = vec![
            0;
            request
                .header("content-length")
                .and_then(|length| length.parse().ok())
                .unwrap_or(0)
        ];
        from.read_exact(&mut body)?;
        request.review = serde_json::from_slice(&body).unwrap_or(Value::Null);
        Ok(request)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    /// Whether the API server itself made this call, rather than a gate, directly or through the Service proxy.
    pub fn is_from_api_server(&self) -> bool {
        is_api_server(self.peer.ip()) && self.header("x-forwarded-uri").is_none()
    }

    /// The object under review.
    pub fn object(&self) -> &Value {
        &self.review["request"]["object"]
    }

    /// The right answer, which allows or converts.
    pub fn answer(&self) -> Value {
        let request = &self.review["request"];
        let response = if self.review["kind"] == "ConversionReview" {
            let convert = |object: &Value| {
                object
                    .clone()
                    .with(json!({"apiVersion": request["desiredAPIVersion"]}))
            };
            let objects: Vec<_> = request["objects"]
                .as_array()
                .into_iter()
                .flatten()
                .map(convert)
                .collect();
            json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects})
        } else if request["name"]
            .as_str()
            .is_some_and(|name| name.starts_with("truth"))
        {
            // The API server passes on a warning only from an answer that it accepted. `Rig::called` looks for it.
            json!({"uid": request["uid"], "allowed": true, "warnings": ["answered"]})
        } else {
            json!({"uid": request["uid"], "allowed": true})
        };
        json!({"apiVersion": self.review["apiVersion"], "kind": self.review["kind"], "response": response})
    }

    pub fn allow(&self) -> Reply {
        Reply::json(&self.answer())
    }

    pub fn deny(&self, message: &str) -> Reply {
        self.respond(json!({"allowed": false, "status": {"code": 403, "message": message}}))
    }

    /// Allows it with this JSON Patch.
    pub fn patch(&self, operations: &Value) -> Reply {
        self.respond(json!({"patchType": "JSONPatch", "patch": super::b64(operations.to_string())}))
    }

    /// The right answer with a merge patch applied to its `response`.
    pub fn respond(&self, changes: Value) -> Reply {
        Reply::json(&self.answer().with(json!({"response": changes})))
    }
}

pub trait Link: Read + Write {}
impl<T: Read + Write> Link for T {}

type Script = Box<dyn FnOnce(&mut dyn Link) -> io::Result<()>>;

/// The connection closes after each reply, so the API server picks an endpoint afresh for every call.
pub enum Reply {
    Http {
        status: u16,
        headers: Vec<(String, String)>,
        body: Vec<u8>,
    },
    /// Writes whatever it likes, inside TLS. Writing fails once the client or the server has gone.
    Raw(Script),
    /// Says nothing until the client gives up.
    Silence,
    /// Sends a TCP reset.
    Reset,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self::Http {
            status,
            headers: Vec::new(),
            body: body.into(),
        }
    }

    pub fn json(body: &Value) -> Self {
        Self::new(200, body.to_string()).header("Content-Type", "application/json")
    }

    pub fn raw(script: impl FnOnce(&mut dyn Link) -> io::Result<()> + 'static) -> Self {
        Self::Raw(Box::new(script))
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        if let Self::Http { headers, .. } = &mut self {
            headers.push((name.to_owned(), value.to_owned()));
        }
        self
    }

    pub fn status(mut self, code: u16) -> Self {
        if let Self::Http { status, .. } = &mut self {
            *status = code;
        }
        self
    }

    pub(super) fn send(self, link: &mut dyn Link, socket: Option<&TcpStream>) -> io::Result<()> {
        match self {
            Self::Http {
                status,
                headers,
                body,
            } => {
                let closes = headers.iter().all(|(name, _)| name != "Connection");
                let close = if closes { "Connection: close\r\n" } else { "" };
                let headers: String = headers
                    .iter()
                    .map(|(name, value)| format!("{name}: {value}\r\n"))
                    .collect();
                let length = body.len();
                let head = format!(
                    "HTTP/1.1 {status} Lab\r\n{close}Content-Length: {length}\r\n{headers}\r\n"
                );
                link.write_all(&[head.as_bytes(), &body].concat())?;
            }
            Self::Raw(script) => script(link)?,
            Self::Silence => drop(io::copy(link, &mut io::sink())?),
            Self::Reset => {
                socket2::SockRef::from(socket.ok_or(io::ErrorKind::Unsupported)?)
                    .set_linger(Some(Duration::ZERO))?;
                return Err(io::ErrorKind::ConnectionReset.into());
            }
        }
        link.flush()
    }
}
