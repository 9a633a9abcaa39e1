//! Turns one set of credentials into clients.
//!
//! kube's stock client leaves Nagle's algorithm on, which delays the first request of each connection by 40 ms, and
//! it would run a credential plugin again for each new pool of connections.

use std::time::Duration;

use http::Uri;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::ConfigExt;
use kube::client::middleware::{AuthLayer, BaseUriLayer, ExtraHeadersLayer};
use kube::config::AuthInfo;
use kube::{Client, Config, Error};
use tokio::net::TcpStream;
use tower::timeout::Timeout;
use tower::util::{BoxCloneService, BoxCloneSyncService};
use tower::{BoxError, Layer, ServiceExt};

use super::error::{connect_error, from_kube};
use crate::model::snapshot::{ApiError, Server};

/// For TCP, a proxy and TLS together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Opens a stream to the API server, through a proxy or not.
type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// The name that every API server's certificate has, whichever address it is dialled at.
const API_SERVER_NAME: &str = "kubernetes.default.svc";

pub struct Transport {
    config: Config,
    connector: HttpsConnector<Dialer>,
    auth: Option<AuthLayer>,
    base: BaseUriLayer,
    impersonation: ExtraHeadersLayer,
}

impl Transport {
    /// This may run a credential plugin, so it can block.
    pub fn new(mut config: Config) -> Result<Self, Error> {
        // A program that uses the library may have chosen another provider, which then stays.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let auth = config.auth_layer()?;
        if auth.is_some() {
            // The plugin gave a token, so there is no need to run it again for a certificate.
            config.auth_info = AuthInfo {
                auth_provider: None,
                exec: None,
                ..config.auth_info
            };
        }
        Ok(Self {
            connector: config.rustls_https_connector_with_connector(dialer(&config)?)?,
            auth,
            base: config.base_uri_layer(),
            impersonation: config.extra_headers_layer()?,
            config,
        })
    }

    /// A client with its own pool of connections. It never retries: the gate bounds and paces each attempt.
    pub fn client(&self) -> Client {
        self.assemble(self.connector.clone(), &self.base)
    }

    /// As `client`. A request to a named server, and the credentials with it, is sent only once the
    /// kubeconfig's CA has verified that server, so a kubeconfig without a CA reaches none.
    pub fn client_of(&self, server: Server) -> Result<Client, ApiError> {
        let Server::At(address) = server else {
            return Ok(self.client());
        };
        if self.config.accept_invalid_certs || self.config.root_cert.is_none() {
            return Err(ApiError::Connect(
                "the kubeconfig has no CA to verify it with".into(),
            ));
        }
        let mut config = self.config.clone();
        config.cluster_url = format!("https://{address}")
            .parse()
            .map_err(|error| connect_error(&error))?;
        config.tls_server_name = Some(API_SERVER_NAME.into());
        let connector =
            dialer(&config).and_then(|dialer| config.rustls_https_connector_with_connector(dialer));
        Ok(self.assemble(
            connector.map_err(|error| from_kube(&error))?,
            &config.base_uri_layer(),
        ))
    }

    fn assemble(&self, connector: HttpsConnector<Dialer>, base: &BaseUriLayer) -> Client {
        let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(BoxCloneSyncService::new(Timeout::new(
                connector,
                CONNECT_TIMEOUT,
            )));
        let anonymous = BoxCloneService::new(
            base.layer(self.impersonation.layer(pool))
                .map_err(BoxError::from),
        );
        let service = match &self.auth {
            Some(auth) => BoxCloneService::new(auth.layer(anonymous)),
            None => anonymous,
        };
        Client::new(service, "default")
    }
}

fn dialer(config: &Config) -> Result<Dialer, Error> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let plain = Dialer::new(
        tcp.clone()
            .map_response(MaybeHttpsStream::Http)
            .map_err(BoxError::from),
    );
    let Some(url) = &config.proxy_url else {
        return Ok(plain);
    };
    let unsupported = || Error::ProxyProtocolUnsupported {
        proxy_url: url.clone().into(),
    };
    // The matcher is here only to take the credentials out of the URL.
    let proxy = Matcher::builder()
        .all(url.to_string())
        .build()
        .intercept(&config.cluster_url)
        .ok_or_else(unsupported)?;
    let to_proxy = match url.scheme_str() {
        Some("http") => plain,
        Some("https") => Dialer::new(config.rustls_https_connector_with_connector(tcp)?),
        Some("socks5" | "socks5h") => {
            let mut socks = SocksV5::new(proxy.uri().clone(), plain);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            return Ok(Dialer::new(
                socks.map_err(|error| BoxError::from(error.to_string())),
            ));
        }
        _ => return Err(unsupported()),
    };
    let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    Ok(Dialer::new(tunnel.map_err(BoxError::from)))
}
