//! The loopback server: checks the token, then streams a read through or hands a write on to be held.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{
    ACCEPT_ENCODING, AUTHORIZATION, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderValue,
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
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::access::{Door, Token};
use super::request::write_of;
use super::{Proxy, helm};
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

pub async fn serve(proxy: Rc<Proxy>, door: Door) {
    let door = Rc::new(door);
    loop {
        let Ok((stream, _)) = door.listener.accept().await else {
            sleep(AFTER_FAILED_ACCEPT).await;
            continue;
        };
        let (proxy, door) = (proxy.clone(), door.clone());
        spawn_local(async move {
            let _ = stream.set_nodelay(true);
            let Ok(Ok(stream)) = timeout(HANDSHAKE, door.tls.accept(stream)).await else {
                return;
            };
            let service = service_fn(move |request| {
                let (proxy, door) = (proxy.clone(), door.clone());
                async move { Ok::<_, Infallible>(answer(&proxy, &door.token, request).await) }
            });
            let server = auto::Builder::new(OnThisThread);
            let connection = server.serve_connection_with_upgrades(TokioIo::new(stream), service);
            let _ = connection.await;
        });
    }
}

async fn answer(proxy: &Proxy, token: &Token, mut request: Request<Incoming>) -> Response<Body> {
    if !token.is_in(request.headers()) {
        let words = "this port serves only the command that was started with its token";
        return failure(StatusCode::UNAUTHORIZED, words);
    }
    proxy.is_used.set(true);
    let upgraded = upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    let mut call = match Limited::new(body, LARGEST_OBJECT).collect().await {
        Ok(body) => onward(Request::from_parts(head, body.to_bytes())),
        Err(error) if error.is::<LengthLimitError>() => {
            let limit = LARGEST_OBJECT >> 20;
            let words = format!("the request is larger than the limit of {limit} MiB");
            return failure(StatusCode::PAYLOAD_TOO_LARGE, &words);
        }
        Err(_) => return failure(StatusCode::BAD_REQUEST, "the request was cut short"),
    };
    let (change, reading) = (write_of(&call), helm::Reading::of(proxy, &call));
    if change.is_some() || reading.is_some() {
        // The answer has to be read here.
        call.headers_mut().remove(ACCEPT_ENCODING);
    }
    let answered = match (change, reading) {
        (Some(change), _) => helm::write(proxy, &call, change).await,
        (None, Some(reading)) => reading.send(proxy, &call).await,
        (None, None) => return stream(proxy, call, upgraded).await,
    };
    match answered {
        Ok(reply) => reply.map(Body::from),
        // No client repeats a request after this code, or takes it to say anything of the object.
        Err(why) => failure(StatusCode::FAILED_DEPENDENCY, &why),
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

/// A read, a watch, or a connection such as `kubectl exec`.
async fn stream(proxy: &Proxy, call: Call, upgraded: OnUpgrade) -> Response<Body> {
    let mut response = match proxy.setup.cluster.writer.stream(call).await {
        Ok(response) => response,
        Err(error) => return failure(StatusCode::BAD_GATEWAY, &error.to_string()),
    };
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
fn failure(code: StatusCode, words: &str) -> Response<Body> {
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
