//! Turns one set of credentials into clients.
//!
//! kube's stock client leaves Nagle's algorithm on, which delays the first request of each connection by 40 ms, and
//! it would run a credential plugin again for each new pool of connections.

pub(super) mod tls;

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};
use hyper_rustls::{
    FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream,
};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::Client;
use kube::client::Body;
use kube::client::middleware::BaseUriLayer;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tower::timeout::Timeout;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, ServiceExt};

use super::config::cluster::Cluster;
use super::config::user::Identity;
use super::error::{connect_error, credentials_error};
use crate::k8s::snapshot::{ApiError, Server};

/// For TCP, a proxy and TLS together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For TCP to an API server's own address, which from a laptop leads nowhere. It outlasts one lost SYN.
const NAMED_DIAL_TIMEOUT: Duration = Duration::from_millis(1500);

/// Opens a stream to the API server, through a proxy or not.
type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// The name that every API server's certificate has, whichever address it is dialled at.
const API_SERVER_NAME: &str = "kubernetes.default.svc";

pub struct Transport {
    cluster: Cluster,
    tls: ClientConfig,
    /// The credentials and the impersonation.
    headers: HeaderMap,
}

impl Transport {
    pub fn new(
        cluster: Cluster,
        identity: Option<&Identity>,
        headers: &[(String, &str)],
    ) -> Result<Self, ApiError> {
        // Plain HTTP verifies nothing, and must work on a system that has no roots.
        let insecure = cluster.insecure_skip_tls_verify
            || (!cluster.is_tls() && cluster.proxy().is_none_or(|url| !url.starts_with("https:")));
        let tls = tls::client_config(cluster.certificate_authority.as_deref(), insecure, identity)
            .map_err(credentials_error)?;
        let mut map = HeaderMap::new();
        for (name, value) in headers {
            let bad =
                || credentials_error(format!("the {name} header would hold a control character"));
            let mut value = HeaderValue::from_bytes(value.as_bytes()).map_err(|_| bad())?;
            value.set_sensitive(true);
            map.try_append(HeaderName::try_from(name).map_err(|_| bad())?, value)
                .map_err(credentials_error)?;
        }
        Ok(Self {
            cluster,
            tls,
            headers: map,
        })
    }

    /// A client with its own pool of connections. The client never retries: the gate bounds and paces each attempt.
    ///
    /// A request to a named server, and the credentials with it, is sent only once the kubeconfig's CA has
    /// verified that server, so a kubeconfig without a CA reaches none.
    pub fn client_of(&self, server: Server) -> Result<Client, ApiError> {
        let Server::At(address) = server else {
            return self.client(
                &self.cluster.server,
                self.cluster.tls_server_name.as_deref(),
                CONNECT_TIMEOUT,
            );
        };
        if self.cluster.certificate_authority.is_none() {
            return Err(ApiError::Connect(
                "the kubeconfig has no CA to verify it with".into(),
            ));
        }
        let url = format!("https://{address}")
            .parse()
            .map_err(|error| connect_error(&error))?;
        self.client(&url, Some(API_SERVER_NAME), NAMED_DIAL_TIMEOUT)
    }

    fn client(
        &self,
        url: &Uri,
        server_name: Option<&str>,
        dial_timeout: Duration,
    ) -> Result<Client, ApiError> {
        let connector = self.with_tls(self.dialer(url, dial_timeout)?, server_name)?;
        let headers = self.headers.clone();
        let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(BoxCloneSyncService::new(Timeout::new(
                connector,
                CONNECT_TIMEOUT,
            )))
            .map_request(move |mut request: Request<Body>| {
                request.headers_mut().extend(headers.clone());
                request
            });
        Ok(Client::new(
            BaseUriLayer::new(url.clone()).layer(pool),
            "default",
        ))
    }

    fn with_tls<C>(
        &self,
        inner: C,
        server_name: Option<&str>,
    ) -> Result<HttpsConnector<C>, ApiError> {
        let mut builder = HttpsConnectorBuilder::new()
            .with_tls_config(self.tls.clone())
            .https_or_http();
        if let Some(name) = server_name {
            let name = ServerName::try_from(name.to_owned())
                .map_err(|_| ApiError::Connect("tls-server-name is not a host's name".into()))?;
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        Ok(builder.enable_http1().wrap_connector(inner))
    }

    fn dialer(&self, server: &Uri, timeout: Duration) -> Result<Dialer, ApiError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(timeout));
        let plain = Dialer::new(
            tcp.clone()
                .map_response(MaybeHttpsStream::Http)
                .map_err(BoxError::from),
        );
        let Some(url) = self.cluster.proxy() else {
            return Ok(plain);
        };
        // The URL is not quoted, since it may hold a password.
        let unsupported =
            || ApiError::Connect("the proxy's URL is not http, https or socks5".into());
        // The matcher is here only to take the credentials out of the URL.
        let proxy = Matcher::builder()
            .all(url)
            .build()
            .intercept(server)
            .ok_or_else(unsupported)?;
        let to_proxy = match proxy.uri().scheme_str() {
            Some("http") => plain,
            Some("https") => Dialer::new(self.with_tls(tcp, None)?),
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
}
