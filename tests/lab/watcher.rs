//! A running `watch`, and its port.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::gate::{Gate, Running};
use super::{eventually, patiently};

pub struct Watcher {
    pub running: Running,
    pub address: String,
}

/// The status and the body of a page over plain HTTP. The status is 0 if nothing listens.
pub fn get_page(address: &str, path: &str) -> (u16, String) {
    let Ok(mut socket) = TcpStream::connect(address) else {
        return (0, String::new());
    };
    let mut answer = String::new();
    socket
        .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
        .unwrap();
    socket.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (
        head.split(' ').nth(1).unwrap().parse().unwrap(),
        body.into(),
    )
}

impl Watcher {
    pub fn start(gate: Gate<'_>) -> Self {
        let running = gate.args(&["--listen", "127.0.0.1:0"]).spawn();
        eventually("it says where it listens", || {
            !running.progress().is_empty()
        });
        let line = running.progress().remove(0);
        let address = line.split('/').nth(2).unwrap_or_else(|| panic!("{line}"));
        Self {
            address: address.into(),
            running,
        }
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        get_page(&self.address, path)
    }

    /// Waits until one scrape has all of these lines, each less the prefix `webhook_await_`.
    #[track_caller]
    pub fn until_it_shows(&self, lines: &[&str]) {
        let mut page = String::new();
        let is_shown = patiently(|| {
            page = self.get("/metrics").1;
            lines
                .iter()
                .all(|line| page.contains(&format!("\nwebhook_await_{line}\n")))
        });
        assert!(is_shown, "it never showed {lines:?}:\n{page}");
    }

    /// Asserts that SIGTERM ends it with status 0, and returns the changes that it printed.
    #[track_caller]
    pub fn terminate(mut self) -> Vec<Value> {
        self.running.signal("TERM");
        let finished = self.running.finish();
        let lines = finished.assert_exit(0).stdout.lines();
        lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}
