//! Faults on the way to a pod: firewalls, a small MTU, and the API server's proxy.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use super::lab_dir;

/// The address of the network that tests and gates run on.
pub const NODE: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 200, 0, 2));

/// API servers call Services on this port through their HTTPS_PROXY, as on any but 443, 8443, 9443 and 10250.
pub const PROXIED_PORT: u16 = 4443;

pub fn is_api_server(address: IpAddr) -> bool {
    ["10.200.0.1", "10.200.1.1", "fd00:200::1", "fd00:200:1::1"]
        .iter()
        .any(|known| known.parse() == Ok(address))
}

/// How a dial is turned down at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rejection {
    /// `no route to host`
    NoRoute,
    /// `network is unreachable`
    NoNetwork,
    /// `permission denied`
    Prohibited,
    /// `connection refused`, on every port of the address.
    Refused,
}

/// A fault that lasts until it is dropped.
#[must_use = "the fault ends when this is dropped"]
pub struct Fault(Vec<(Option<u8>, String)>);

impl Fault {
    /// The API servers on these networks lose every packet to `to`, as behind a firewall.
    pub fn cut(networks: &[u8], to: SocketAddr) -> Self {
        Self::add(
            networks
                .iter()
                .map(|&network| (Some(network), rule(to, "lookup 100"))),
        )
    }

    /// The API servers on these networks cannot dial `to`, which must be IPv4, and learn so at once.
    pub fn reject(networks: &[u8], to: SocketAddr, how: Rejection) -> Self {
        assert!(to.is_ipv4(), "only IPv4 has the tables for this");
        let change = match how {
            Rejection::NoRoute => rule(to, "lookup 102"),
            Rejection::NoNetwork => rule(to, "unreachable"),
            Rejection::Prohibited => rule(to, "prohibit"),
            Rejection::Refused => format!("address VERB {}/32 dev lo", to.ip()),
        };
        Self::add(
            networks
                .iter()
                .map(|&network| (Some(network), change.clone())),
        )
    }

    /// The API servers on these networks lose packets above 576 bytes to `to`, which must be IPv4.
    pub fn small_mtu(networks: &[u8], to: SocketAddr) -> Self {
        assert!(to.is_ipv4(), "IPv6 has no MTU this small");
        Self::add(
            networks
                .iter()
                .map(|&network| (Some(network), rule(to, "lookup 101"))),
        )
    }

    /// Tests and gates lose every packet to `to`, which must be IPv4, as when a NetworkPolicy admits only the API server.
    pub fn cut_from_node(to: SocketAddr) -> Self {
        assert!(to.is_ipv4(), "the node cannot lose IPv6 packets");
        Self::add([(None, rule(to, "iif lo lookup 100"))].into_iter())
    }

    fn add(rules: impl Iterator<Item = (Option<u8>, String)>) -> Self {
        let rules: Vec<_> = rules.collect();
        for (network, rule) in &rules {
            assert!(ip(*network, &rule.replace("VERB", "add")), "ip {rule}");
        }
        Self(rules)
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        for (network, rule) in &self.0 {
            ip(*network, &rule.replace("VERB", "delete"));
        }
    }
}

fn rule(to: SocketAddr, action: &str) -> String {
    let family = if to.is_ipv4() { 4 } else { 6 };
    format!(
        "-{family} rule VERB priority 100 to {} ipproto tcp dport {} {action}",
        to.ip(),
        to.port()
    )
}

/// Runs `ip` on an API server network, or on the node.
pub fn ip(network: Option<u8>, arguments: &str) -> bool {
    let mut command = Command::new("nsenter");
    command.args(network.map(|network| format!("--net={}/net{network}", lab_dir().display())));
    command
        .arg("ip")
        .args(arguments.split(' '))
        .status()
        .unwrap()
        .success()
}

/// In place of a status: the proxy keeps the CONNECT waiting.
pub const NO_ANSWER: &str = "";

/// Makes the API servers' proxy answer a CONNECT to `host` with `status`, such as `503 Service Unavailable`.
pub fn refuse_at_proxy(host: &str, status: &str) {
    REFUSALS
        .lock()
        .unwrap()
        .insert(host.to_owned(), status.to_owned());
}

static REFUSALS: LazyLock<Mutex<HashMap<String, String>>> = LazyLock::new(|| {
    let listener =
        TcpListener::bind((NODE, 3128)).expect("only one process in a lab can run the proxy");
    std::thread::spawn(move || {
        listener
            .incoming()
            .flatten()
            .for_each(|client| drop(std::thread::spawn(move || refuse(&client))))
    });
    Mutex::default()
});

fn refuse(mut client: &TcpStream) -> std::io::Result<()> {
    client.set_read_timeout(Some(Duration::from_secs(5)))?;
    let head: Vec<_> = BufReader::new(client)
        .lines()
        .map_while(Result::ok)
        .take_while(|l| !l.is_empty())
        .collect();
    let host = head
        .first()
        .and_then(|line| line.split([' ', ':']).nth(1))
        .unwrap_or_default();
    let status = REFUSALS.lock().unwrap().get(host).cloned();
    let status = status.unwrap_or_else(|| {
        "502 The lab proxies Service ports but 443, 8443, 9443 and 10250".into()
    });
    if status == NO_ANSWER {
        client.set_read_timeout(Some(super::PATIENCE))?;
        return std::io::copy(&mut client, &mut std::io::sink()).map(drop);
    }
    client.write_all(format!("HTTP/1.1 {status}\r\n\r\n").as_bytes())
}
