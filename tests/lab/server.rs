//! Scriptable webhook servers that record what they get.

use std::collections::HashMap;
use std::io::{self, BufReader, Cursor, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, ServerConnection, StreamOwned, SupportedProtocolVersion};
use serde_json::json;

use super::cluster::Process;
use super::http::{Link, Reply, Request};
use super::network::is_api_server;
use super::pki::Cert;
use super::{NODE, eventually};

type Handler = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;
type Greeter = Arc<dyn Fn(&mut TcpStream) -> bool + Send + Sync>;

/// How a server behaves. By default it has a good certificate, allows and converts everything on any path,
/// and answers discovery as an aggregated API with no resources.
#[derive(Clone, Default)]
pub struct Serve {
    pub(super) cert: Option<Cert>,
    answer: Option<Handler>,
    get: Option<Handler>,
    greet: Option<Greeter>,
    plain: bool,
    keeps_alive: bool,
    only_worker: Option<Arc<Mutex<()>>>,
    version: Option<&'static SupportedProtocolVersion>,
    alpn: Vec<Vec<u8>>,
    client_certificate_required: Option<bool>,
    api_server_is_exempt: bool,
    openssl: Option<Vec<String>>,
}

/// How a connection ends that is dropped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HangUp {
    Reset,
    Close,
}

pub fn serve() -> Serve {
    Serve::default()
}

impl Serve {
    pub fn cert(self, cert: Cert) -> Self {
        Self {
            cert: Some(cert),
            ..self
        }
    }

    /// Serves request after request on a connection, as Go's server does.
    pub fn keep_alive(self) -> Self {
        Self {
            keeps_alive: true,
            ..self
        }
    }

    /// Serves one connection at a time.
    pub fn one_worker(self) -> Self {
        Self {
            only_worker: Some(Arc::default()),
            ..self
        }
    }

    /// Answers each POST.
    pub fn answer(self, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self {
            answer: Some(Arc::new(answer)),
            ..self
        }
    }

    /// Answers every other method.
    pub fn get(self, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self {
            get: Some(Arc::new(answer)),
            ..self
        }
    }

    /// Gets each new connection before TLS does, and returns whether to go on and serve it.
    pub fn greet(self, greet: impl Fn(&mut TcpStream) -> bool + Send + Sync + 'static) -> Self {
        Self {
            greet: Some(Arc::new(greet)),
            ..self
        }
    }

    /// Accepts connections and never says a byte.
    pub fn mute(self) -> Self {
        self.greet(|socket| {
            let _ = io::copy(socket, &mut io::sink());
            false
        })
    }

    /// Drops an API server's connection after its hello, and serves everyone else, as a mesh's sidecar may.
    pub fn hanging_up_on_api_servers(self, how: HangUp) -> Self {
        self.greet(move |socket| {
            if !socket
                .peer_addr()
                .is_ok_and(|peer| is_api_server(peer.ip()))
            {
                return true;
            }
            let _ = socket.read(&mut [0; 16 << 10]);
            let _ = match how {
                HangUp::Reset => socket2::SockRef::from(&*socket).set_linger(Some(Duration::ZERO)),
                HangUp::Close => socket
                    .shutdown(Shutdown::Write)
                    .and_then(|()| io::copy(socket, &mut io::sink()).map(drop)),
            };
            false
        })
    }

    /// Speaks HTTP without TLS.
    pub fn plain(self) -> Self {
        Self {
            plain: true,
            ..self
        }
    }

    pub fn only(self, version: &'static SupportedProtocolVersion) -> Self {
        Self {
            version: Some(version),
            ..self
        }
    }

    pub fn alpn(self, protocols: &[&str]) -> Self {
        Self {
            alpn: protocols
                .iter()
                .map(|protocol| protocol.as_bytes().to_vec())
                .collect(),
            ..self
        }
    }

    /// Asks for a client certificate, which nobody has.
    pub fn client_certificate(self, required: bool) -> Self {
        Self {
            client_certificate_required: Some(required),
            ..self
        }
    }

    /// Lets the API server in without the client certificate that it demands of everyone else.
    pub fn client_certificate_but_for_api_server(self) -> Self {
        Self {
            api_server_is_exempt: true,
            ..self.client_certificate(true)
        }
    }

    /// Leaves TLS to `openssl s_server` with these flags, for keys and ciphers that rustls lacks.
    /// It serves one connection at a time, and cannot tell who the peer is.
    pub fn openssl(self, flags: &[&str]) -> Self {
        Self {
            openssl: Some(flags.iter().map(ToString::to_string).collect()),
            ..self
        }
    }

    fn tls(&self, peer: SocketAddr) -> Arc<ServerConfig> {
        let cert = self
            .cert
            .as_ref()
            .expect("a TLS server needs a certificate");
        let provider = Arc::new(aws_lc_rs::default_provider());
        let chain = format!("{}{}", cert.pem, cert.chain);
        let chain = CertificateDer::pem_slice_iter(chain.as_bytes())
            .map(Result::unwrap)
            .collect();
        let key = PrivateKeyDer::from_pem_slice(cert.key.as_bytes()).unwrap();
        let key = CertifiedKey::new(chain, provider.key_provider.load_private_key(key).unwrap());
        let versions = self
            .version
            .map_or(rustls::ALL_VERSIONS.to_vec(), |version| vec![version]);
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)
            .unwrap();
        let exempt = self.api_server_is_exempt && is_api_server(peer.ip());
        let builder = match self.client_certificate_required.filter(|_| !exempt) {
            None => builder.with_no_client_auth(),
            Some(required) => {
                let mut roots = rustls::RootCertStore::empty();
                roots
                    .add(
                        CertificateDer::from_pem_slice(Cert::ca("clients").pem.as_bytes()).unwrap(),
                    )
                    .unwrap();
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
                let verifier = if required {
                    verifier
                } else {
                    verifier.allow_unauthenticated()
                };
                builder.with_client_cert_verifier(verifier.build().unwrap())
            }
        };
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
        config.alpn_protocols = self.alpn.clone();
        config.send_tls13_tickets = 0;
        Arc::new(config)
    }

    fn reply(&self, request: &Request) -> Reply {
        match (request.method == "POST", &self.answer, &self.get) {
            (true, Some(handler), _) | (false, _, Some(handler)) => handler(request),
            (true, None, _) => request.allow(),
            (false, _, None) => match request.path.strip_prefix("/apis/") {
                Some(version) => Reply::json(
                    &json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": version, "resources": []}),
                ),
                None => Reply::new(404, "not a review"),
            },
        }
    }
}

/// What servers have seen.
#[derive(Default)]
pub struct Traffic {
    pub requests: Vec<Request>,
    pub connections: usize,
    /// The most connections that one server had open at once.
    pub peak_connections: usize,
}

struct Shared {
    serve: Mutex<Serve>,
    traffic: Arc<Mutex<Traffic>>,
    open: Mutex<HashMap<SocketAddr, TcpStream>>,
}

/// A running server. Dropping it closes its port and its connections.
pub struct Server {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    listener: Option<(TcpListener, JoinHandle<()>)>,
    openssl: Option<(Process, tempfile::NamedTempFile)>,
}

impl Server {
    pub fn start(address: SocketAddr, serve: Serve, traffic: Arc<Mutex<Traffic>>) -> Self {
        let shared = Arc::new(Shared {
            serve: Mutex::new(serve.clone()),
            traffic,
            open: Mutex::default(),
        });
        if let Some(flags) = &serve.openssl {
            let openssl = Some(start_openssl(
                address,
                serve.cert.as_ref().unwrap(),
                flags,
                shared.clone(),
            ));
            return Self {
                address,
                shared,
                listener: None,
                openssl,
            };
        }
        let listener = TcpListener::bind(address)
            .unwrap_or_else(|error| panic!("listen on {address}: {error}"));
        socket2::SockRef::from(&listener).listen(1024).unwrap();
        let (incoming, state, address) = (
            listener.try_clone().unwrap(),
            shared.clone(),
            listener.local_addr().unwrap(),
        );
        let accept = thread::spawn(move || {
            while let Ok((socket, peer)) = incoming.accept() {
                state.opened(&socket, peer);
                let state = state.clone();
                thread::spawn(move || {
                    let _ = state.converse(socket, peer);
                    state.open.lock().unwrap().remove(&peer);
                });
            }
        });
        Self {
            address,
            shared,
            listener: Some((listener, accept)),
            openssl: None,
        }
    }

    /// Changes how it treats new connections, without closing its port.
    pub fn set(&self, serve: Serve) {
        *self.shared.serve.lock().unwrap() = serve;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((listener, accept)) = self.listener.take() {
            let _ = socket2::SockRef::from(&listener).shutdown(Shutdown::Both);
            let _ = accept.join();
        }
        for socket in self.shared.open.lock().unwrap().values() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Shared {
    fn opened(&self, socket: &TcpStream, peer: SocketAddr) {
        let mut open = self.open.lock().unwrap();
        open.insert(peer, socket.try_clone().unwrap());
        let mut traffic = self.traffic.lock().unwrap();
        traffic.connections += 1;
        traffic.peak_connections = traffic.peak_connections.max(open.len());
    }

    fn converse(&self, mut socket: TcpStream, peer: SocketAddr) -> io::Result<()> {
        let serve = self.serve.lock().unwrap().clone();
        let _busy = serve.only_worker.as_ref().map(|worker| worker.lock());
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(120)))?;
        socket.set_write_timeout(Some(Duration::from_secs(120)))?;
        if serve
            .greet
            .as_ref()
            .is_some_and(|greet| !greet(&mut socket))
        {
            return Ok(());
        }
        if serve.plain {
            return self
                .exchange(&serve, &mut &socket, &socket, peer)
                .or_else(|_| {
                    // As Go's server does when it gets a TLS handshake.
                    socket.write_all(b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n")
                });
        }
        let mut tls = StreamOwned::new(ServerConnection::new(serve.tls(peer)).unwrap(), &socket);
        let outcome = self.exchange(&serve, &mut tls, &socket, peer);
        if outcome
            .as_ref()
            .is_err_and(|error| error.kind() == io::ErrorKind::InvalidData)
        {
            // Closing with bytes unread would send a reset, which can overtake the TLS alert.
            socket.shutdown(Shutdown::Write)?;
            io::copy(&mut &socket, &mut io::sink())?;
        }
        outcome?;
        tls.conn.send_close_notify();
        tls.flush()
    }

    fn exchange(
        &self,
        serve: &Serve,
        link: &mut dyn Link,
        socket: &TcpStream,
        peer: SocketAddr,
    ) -> io::Result<()> {
        loop {
            let request = Request::read(&mut BufReader::new(&mut *link), peer)?;
            self.traffic.lock().unwrap().requests.push(request.clone());
            let reply = serve.reply(&request);
            if !serve.keeps_alive {
                return reply.send(link, Some(socket));
            }
            reply
                .header("Connection", "keep-alive")
                .send(link, Some(socket))?;
        }
    }
}

fn start_openssl(
    address: SocketAddr,
    cert: &Cert,
    flags: &[String],
    state: Arc<Shared>,
) -> (Process, tempfile::NamedTempFile) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{}{}", cert.key, cert.pem)).unwrap();
    let mut command = Command::new("openssl");
    command.args([
        "s_server",
        "-quiet",
        "-cipher",
        "DEFAULT:@SECLEVEL=0",
        "-accept",
        &address.to_string(),
        "-cert",
    ]);
    command
        .arg(file.path())
        .args(flags)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut process = Process(command.spawn().unwrap());
    let (mut input, mut output) = (
        process.0.stdin.take().unwrap(),
        BufReader::new(process.0.stdout.take().unwrap()),
    );
    thread::spawn(move || -> io::Result<()> {
        while let Ok(request) = Request::read(&mut output, (NODE, 0).into()) {
            state.traffic.lock().unwrap().requests.push(request.clone());
            let (serve, mut bytes) = (state.serve.lock().unwrap().clone(), Cursor::new(Vec::new()));
            serve.reply(&request).send(&mut bytes, None)?;
            input.write_all(bytes.get_ref())?;
        }
        Ok(())
    });
    eventually("openssl s_server listens", || {
        TcpStream::connect(address).is_ok()
    });
    (process, file)
}
