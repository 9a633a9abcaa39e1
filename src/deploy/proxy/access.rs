//! The command's way in: a loopback port, a certificate and a token that last for one run.

use std::ffi::OsStr;
use std::fs::{OpenOptions, Permissions};
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use http::HeaderMap;
use http::header::AUTHORIZATION;
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio_rustls::TlsAcceptor;

use super::child::Watchdog;

const NAME: &str = "webhook-await";

/// The command's side. Dropping it removes the kubeconfig.
pub struct Access {
    folder: TempDir,
    pub watchdog: Watchdog,
}

/// The server's side.
pub struct Listener {
    pub socket: TcpListener,
    pub tls: TlsAcceptor,
    pub token: Token,
}

pub struct Token(String);

impl Access {
    pub async fn open(context: Option<&str>, namespace: &str) -> io::Result<(Self, Listener)> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (tls, certificate) = identity().map_err(io::Error::other)?;
        let token = Token::new()?;
        let server = socket.local_addr()?;
        let context = context.unwrap_or(NAME);
        let config = kubeconfig(server, &certificate, &token, context, namespace);

        let folder = tempfile::Builder::new()
            .prefix("webhook-await-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let watchdog = Watchdog::start(folder.path())?;
        let access = Self { folder, watchdog };
        let mut options = OpenOptions::new();
        let options = options.write(true).create_new(true).mode(0o600);
        let mut file = options.open(access.kubeconfig())?;
        file.write_all(config.to_string().as_bytes())?;
        let listener = Listener { socket, tls, token };
        Ok((access, listener))
    }

    fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    pub fn command(&self, program: &OsStr) -> Command {
        let mut command = Command::new(program);
        command.env("KUBECONFIG", self.kubeconfig());
        // The context that it named, or a flag in its place, is the current one there.
        command.env_remove("HELM_KUBECONTEXT");
        // Discovery is cached by port, so each run would leave a folder in the user's own cache.
        command.env("KUBECACHEDIR", self.folder.path().join("cache"));
        command
    }
}

impl Token {
    fn new() -> io::Result<Self> {
        let mut bytes = [0; 32];
        aws_lc_rs::rand::fill(&mut bytes).map_err(io::Error::other)?;
        Ok(Self(URL_SAFE_NO_PAD.encode(bytes)))
    }

    pub fn is_in(&self, headers: &HeaderMap) -> bool {
        let header = headers.get(AUTHORIZATION).map(|value| value.as_bytes());
        let Some(given) = header.and_then(|value| value.strip_prefix(b"Bearer ")) else {
            return false;
        };
        aws_lc_rs::constant_time::verify_slices_are_equal(given, self.0.as_bytes()).is_ok()
    }
}

/// The server's TLS, and its certificate as PEM. The key never leaves memory.
fn identity() -> Result<(TlsAcceptor, String), tower::BoxError> {
    let generated = rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string()])?;
    let key = PrivatePkcs8KeyDer::from(generated.signing_key.serialize_der());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![generated.cert.der().clone()], key.into())?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok((Arc::new(config).into(), generated.cert.pem()))
}

/// It has one context, under the name of the user's, so a command that asks for another fails.
fn kubeconfig(
    server: SocketAddr,
    certificate: &str,
    token: &Token,
    context: &str,
    namespace: &str,
) -> Value {
    let cluster = json!({
        "server": format!("https://{server}"),
        "certificate-authority-data": STANDARD.encode(certificate),
    });
    let entry = json!({"cluster": NAME, "user": NAME, "namespace": namespace});
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": context,
        "clusters": [{"name": NAME, "cluster": cluster}],
        "users": [{"name": NAME, "user": {"token": token.0}}],
        "contexts": [{"name": context, "context": entry}],
    })
}
