//! The loopback server: checks the token, then streams a read through or hands a write on to be held.

use std::cell::Cell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{
    AUTHORIZATION, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderValue,
    PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::{Request, Response, StatusCode, Uri, Version};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto;
use kube::client::Body;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::access::Listener;
use super::helm::Helm;
use super::upstream::{Failure, Upstream};
use crate::client::reader::LARGEST_OBJECT;
use crate::client::writer::Call;

const HANDSHAKE: Duration = Duration::from_secs(10);
/// `accept` fails while the process is out of files, until some connection ends.
const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

#[derive(Clone)]
struct OnThisThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for OnThisThread {
    fn execute(&self, future: F) {
        spawn_local(future);
    }
}

pub struct Server {
    upstream: Rc<Upstream>,
    pub helm: Helm,
    listener: Listener,
    /// Whether any request has come with the token.
    pub is_used: Cell<bool>,
}

impl Server {
    pub fn new(upstream: Rc<Upstream>, helm: Helm, listener: Listener) -> Self {
        Self {
            upstream,
            helm,
            listener,
            is_used: Cell::new(false),
        }
    }

    pub async fn serve(self: Rc<Self>) {
        loop {
            match self.listener.socket.accept().await {
                Ok((stream, _)) => _ = spawn_local(self.clone().serve_connection(stream)),
                Err(_) => sleep(AFTER_FAILED_ACCEPT).await,
            }
        }
    }

    async fn serve_connection(self: Rc<Self>, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let Ok(Ok(stream)) = timeout(HANDSHAKE, self.listener.tls.accept(stream)).await else {
            return;
        };
        let service = service_fn(move |request| {
            let server = self.clone();
            async move { Ok::<_, Infallible>(server.answer(request).await) }
        });
        let builder = auto::Builder::new(OnThisThread);
        let connection = builder.serve_connection_with_upgrades(TokioIo::new(stream), service);
        let _ = connection.await;
    }

    async fn answer(&self, mut request: Request<Incoming>) -> Response<Body> {
        if !self.listener.token.is_in(request.headers()) {
            let words = "this port serves only the command that was started with its token";
            return status(StatusCode::UNAUTHORIZED, words);
        }
        self.is_used.set(true);
        let upgraded = upgrade::on(&mut request);
        let (head, body) = request.into_parts();
        let mut call = match Limited::new(body, LARGEST_OBJECT).collect().await {
            Ok(body) => onward(Request::from_parts(head, body.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => {
                let limit = LARGEST_OBJECT >> 20;
                let words = format!("the request is larger than the limit of {limit} MiB");
                return status(StatusCode::PAYLOAD_TOO_LARGE, &words);
            }
            Err(_) => return status(StatusCode::BAD_REQUEST, "the request was cut short"),
        };
        let answered = match self.helm.answer(&mut call).await {
            Some(reply) => reply.map(|reply| reply.map(Body::from)),
            None => (self.upstream.stream(&call).await).map(|response| join(response, upgraded)),
        };
        answered.unwrap_or_else(|failure| match failure {
            Failure::Unreachable(_) => status(StatusCode::BAD_GATEWAY, &failure.to_string()),
            // No client repeats a request after this code, or takes it to say anything of the object.
            _ => status(StatusCode::FAILED_DEPENDENCY, &failure.to_string()),
        })
    }
}

/// Without the token, and without what concerns only the connection that it came on.
fn onward(mut call: Call) -> Call {
    let path = call.uri().path_and_query().cloned();
    *call.uri_mut() = path.map(Uri::from).unwrap_or_default();
    *call.version_mut() = Version::HTTP_11;
    call.extensions_mut().clear();
    let headers = call.headers_mut();
    let for_this_hop = [HOST, TE, TRANSFER_ENCODING, CONTENT_LENGTH];
    for name in [AUTHORIZATION, PROXY_AUTHORIZATION]
        .iter()
        .chain(&for_this_hop)
    {
        headers.remove(name);
    }
    if !headers.contains_key(UPGRADE) {
        headers.remove(CONNECTION);
    }
    call
}

/// Joins the two connections, if the API server has switched protocols.
fn join(mut response: Response<Body>, upgraded: OnUpgrade) -> Response<Body> {
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let onward = upgrade::on(&mut response);
        spawn_local(async move {
            if let Ok((command, server)) = tokio::try_join!(upgraded, onward) {
                let (mut command, mut server) = (TokioIo::new(command), TokioIo::new(server));
                let _ = tokio::io::copy_bidirectional(&mut command, &mut server).await;
            }
        });
    }
    response
}

/// A Status, whose message Helm and kubectl show as their error. It says whose it is.
fn status(code: StatusCode, words: &str) -> Response<Body> {
    let status = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code.as_u16(),
        "message": format!("webhook-await: {words}"),
    });
    let mut response = Response::new(Bytes::from(status.to_string()).into());
    *response.status_mut() = code;
    let media = HeaderValue::from_static("application/json");
    response.headers_mut().insert(CONTENT_TYPE, media);
    response
}
