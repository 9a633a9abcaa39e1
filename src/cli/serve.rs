//! The port of `watch`: plain HTTP, and nothing but pages to GET.

use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use futures::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

const MOST_CONNECTIONS: usize = 64;
/// For a request and its answer. A client that says nothing must not keep its place.
const CONNECTION_TIME: Duration = Duration::from_secs(5);
/// As when the process is out of file descriptors.
const AFTER_A_FAILED_ACCEPT: Duration = Duration::from_millis(100);

/// The addresses to try in turn.
#[derive(Clone)]
pub struct Listen(pub Vec<SocketAddr>);

pub fn parse_listen(text: &str) -> Result<Listen, &'static str> {
    let addresses = match (text.strip_prefix(':'), text.strip_prefix("localhost:")) {
        // The first takes IPv4 too, and fails on a kernel without IPv6.
        (Some(port), _) => port.parse().ok().map(|port: u16| {
            vec![
                (Ipv6Addr::UNSPECIFIED, port).into(),
                (Ipv4Addr::UNSPECIFIED, port).into(),
            ]
        }),
        (_, Some(port)) => port
            .parse()
            .ok()
            .map(|port: u16| vec![(Ipv4Addr::LOCALHOST, port).into()]),
        _ => text.parse().ok().map(|address| vec![address]),
    };
    addresses
        .map(Listen)
        .ok_or("write IP:PORT, or :PORT for every address")
}

pub struct Page {
    pub status: StatusCode,
    pub content_type: &'static str,
    pub body: String,
}

impl Page {
    /// A page that says only its status.
    pub fn plain(status: StatusCode) -> Self {
        Self {
            status,
            content_type: "text/plain; charset=utf-8",
            body: format!("{}\n", status.canonical_reason().unwrap_or_default()),
        }
    }
}

/// Answers each GET with the page for its path, for as long as it is polled.
pub async fn serve(listener: TcpListener, page: impl Fn(&str) -> Page) {
    let respond = |request: Request<_>| {
        let page = match *request.method() {
            Method::GET | Method::HEAD => page(request.uri().path()),
            _ => Page::plain(StatusCode::METHOD_NOT_ALLOWED),
        };
        let mut response = Response::new(page.body);
        *response.status_mut() = page.status;
        (response.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(page.content_type));
        std::future::ready(Ok::<_, Infallible>(response))
    };
    let accepted = stream::repeat(()).then(|()| listener.accept());
    let answer = |accepted| async move {
        let Ok((socket, _)) = accepted else {
            return sleep(AFTER_A_FAILED_ACCEPT).await;
        };
        let mut builder = http1::Builder::new();
        builder.keep_alive(false).max_buf_size(16 << 10);
        let connection = builder.serve_connection(TokioIo::new(socket), service_fn(respond));
        let _ = timeout(CONNECTION_TIME, connection).await;
    };
    accepted.for_each_concurrent(MOST_CONNECTIONS, answer).await;
}
