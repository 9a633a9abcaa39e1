//! An API server that reaches pods through an HTTP CONNECT tunnel, as with k3s or konnectivity.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread;

use super::support::*;
use crate::lab::*;

/// The status that the far end gives instead of dialling, if any.
type Refusal = Arc<Mutex<Option<&'static str>>>;

/// Starts a tunnel that leads to `pod` and nowhere else, and returns the API server's flag for it.
fn start_tunnel(rig: &Rig, pod: SocketAddr, refusal: Refusal) -> String {
    let socket = lab_dir().join("tunnel");
    let listener = UnixListener::bind(&socket).unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten().take(10_000) {
            let refusal = *refusal.lock().unwrap();
            thread::spawn(move || connect(&client, pod, refusal));
        }
    });
    let connection =
        json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": socket}}});
    let config = json!({"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}]});
    format!(
        "--egress-selector-config-file={}",
        rig.file("egress.json", config.to_string())
    )
}

fn connect(mut client: &UnixStream, pod: SocketAddr, refusal: Option<&str>) -> io::Result<()> {
    let lines = BufReader::new(client).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let is_for_the_pod = head
        .first()
        .is_some_and(|line| line.starts_with(&format!("CONNECT {pod} ")));
    if let Some(status) = refusal.or((!is_for_the_pod).then_some("502 Bad Gateway")) {
        return write!(client, "HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n");
    }
    let server = TcpStream::connect(pod)?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut client = client;
            let _ = io::copy(&mut &server, &mut client);
            client.shutdown(Shutdown::Both)
        });
        let mut client = client;
        let _ = io::copy(&mut client, &mut &server);
        server.shutdown(Shutdown::Both)
    })
}

#[test]
fn a_dial_that_fails_at_the_far_end_is_a_firewall() {
    let refusal = Refusal::default();
    let mut rig = working("tunnel");
    let server = ApiServer::start(&[&start_tunnel(&rig, rig.pods[0].address, refusal.clone())]);
    rig.api = server.api.clone();
    let account = proxy_user(&rig);

    for (status, code) in [
        ("502 Bad Gateway", "code 502"),
        ("503 Service Unavailable", "code 503"),
    ] {
        *refusal.lock().unwrap() = Some(status);
        rig.until_refused(code).until_refused("proxy error from ");
        for account in [&account, rig.admin()] {
            let outcome = shut(
                || rig.check().account(account),
                "api-server-blocked",
                &[code, "TCP 8443", "firewall"],
            );
            assert!(!outcome.says("NO_PROXY"), "{outcome}");
        }
    }

    *refusal.lock().unwrap() = None;
    rig.until_called();
    rig.wait().account(&account).run().assert_proof("routed");
    rig.wait().run().assert_proof("called");
    // The rig outlives that server, and has yet to clean up.
    rig.api = rig.cluster.api.clone();
}
