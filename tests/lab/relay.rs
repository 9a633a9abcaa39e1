//! An HTTPS relay in front of an API server, for faults that it cannot be made to have on demand.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::balancer::address_of;
use super::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Pass,
    /// Every request gets 429.
    Throttle,
    /// Dry runs and the Service proxy get 429; reads pass.
    ThrottleProbes,
    /// Dry runs, the Service proxy and `/version` get no answer; lists and watches pass.
    HangProbes,
    /// Watches get 501, as from a proxy that cannot stream.
    RefuseWatches,
    /// Watches are broken off after a second or two.
    CutWatches,
    /// Watches start from a version that the API server has forgotten, so that it ends them with 410.
    /// The lab's first API server has been there from version 1, so this needs a later one.
    Expire,
}

type Interceptor = Box<dyn Fn(&Request) -> Option<Reply> + Send + Sync>;

struct State {
    interceptor: Interceptor,
    upstream: SocketAddr,
    mode: Mutex<Mode>,
    faults: AtomicUsize,
}

pub struct Relay {
    pub url: String,
    state: Arc<State>,
    _server: Server,
}

impl Relay {
    pub fn start(api: &Api, mode: Mode) -> Self {
        Self::with(api, mode, Box::new(|_| None))
    }

    /// Passes on every request that `answer` has no reply to.
    pub fn answering(
        api: &Api,
        answer: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static,
    ) -> Self {
        Self::with(api, Mode::Pass, Box::new(answer))
    }

    fn with(api: &Api, mode: Mode, interceptor: Interceptor) -> Self {
        let read = |name: &str| fs::read_to_string(lab_dir().join(name)).unwrap();
        let cert = Cert {
            name: "relay".into(),
            pem: read("api.crt"),
            key: read("api.key"),
            chain: String::new(),
        };
        let state = Arc::new(State {
            interceptor,
            upstream: address_of(api),
            mode: Mutex::new(mode),
            faults: AtomicUsize::new(0),
        });
        let shared = state.clone();
        let handle = move |request: &Request| handle(&shared, request.clone());
        let serve = serve().cert(cert).answer(handle.clone()).get(handle);
        let server = Server::start("127.0.0.1:0".parse().unwrap(), serve, Arc::default());
        Self {
            url: format!("https://{}", server.address),
            state,
            _server: server,
        }
    }

    pub fn set(&self, mode: Mode) {
        *self.state.mode.lock().unwrap() = mode;
    }

    /// How many requests have been answered here, throttled, refused, left hanging, cut or ended with 410.
    pub fn faults(&self) -> usize {
        self.state.faults.load(Ordering::Relaxed)
    }
}

fn handle(state: &Arc<State>, mut request: Request) -> Reply {
    let mode = *state.mode.lock().unwrap();
    let is_probe =
        request.method != "GET" || request.path.contains("/proxy") || request.path == "/version";
    let is_watch = request.query.contains("watch=true");
    let fault = match mode {
        _ if let Some(reply) = (state.interceptor)(&request) => reply,
        Mode::RefuseWatches if is_watch => Reply::json(&json!({})).status(501),
        Mode::Throttle => throttled(),
        Mode::ThrottleProbes if is_probe => throttled(),
        Mode::HangProbes if is_probe => Reply::Silence,
        _ => {
            if mode == Mode::Expire && is_watch {
                let kept = request
                    .query
                    .split('&')
                    .filter(|pair| !pair.starts_with("resourceVersion="));
                request.query = kept
                    .chain(["resourceVersion=2"])
                    .collect::<Vec<_>>()
                    .join("&");
            }
            let state = state.clone();
            return Reply::raw(move |link| forward(&state, &request, link));
        }
    };
    state.faults.fetch_add(1, Ordering::Relaxed);
    fault
}

fn throttled() -> Reply {
    let status = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 429,
        "reason": "TooManyRequests", "message": "too many requests"});
    Reply::json(&status).status(429).header("Retry-After", "1")
}

fn forward(state: &State, request: &Request, link: &mut dyn Link) -> io::Result<()> {
    let socket = TcpStream::connect(state.upstream)?;
    let cut =
        *state.mode.lock().unwrap() == Mode::CutWatches && request.query.contains("watch=true");
    let count = if cut {
        state.faults.fetch_add(1, Ordering::Relaxed)
    } else {
        0
    };
    let silence = if cut {
        Duration::from_millis(1100 + count as u64 * 137 % 900)
    } else {
        PATIENCE * 2
    };
    socket.set_read_timeout(Some(silence))?;
    let mut roots = RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_file(lab_dir().join("ca.crt")).unwrap())
        .unwrap();
    let config = ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ));
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots);
    let tls = ClientConnection::new(
        Arc::new(config.with_no_client_auth()),
        socket.peer_addr()?.ip().into(),
    );
    let mut upstream = StreamOwned::new(tls.unwrap(), socket);

    let Request {
        method,
        path,
        query,
        headers,
        review,
        ..
    } = request;
    let body = if review.is_null() {
        String::new()
    } else {
        review.to_string()
    };
    let headers = headers.iter().filter(|(name, _)| name != "content-length");
    let headers: String = headers
        .map(|(name, value)| format!("{name}: {value}\r\n"))
        .collect();
    let head = format!(
        "{method} {path}?{query} HTTP/1.1\r\nconnection: close\r\ncontent-length: {}",
        body.len()
    );
    upstream.write_all(format!("{head}\r\n{headers}\r\n{body}").as_bytes())?;
    let mut buffer = [0; 16 << 10];
    while let length @ 1.. = upstream.read(&mut buffer)? {
        if String::from_utf8_lossy(&buffer[..length]).contains(r#""code":410"#) {
            state.faults.fetch_add(1, Ordering::Relaxed);
        }
        link.write_all(&buffer[..length])?;
        link.flush()?;
    }
    Ok(())
}
