//! Webhooks that answer badly, slowly or without end.

use std::io::{self, Write};
use std::thread::sleep;
use std::time::Duration;

use flate2::{Compression, write::GzEncoder};

use super::support::*;
use crate::lab::*;

const MIB: usize = 1 << 20;
const HEAD: &str = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: application/json\r\n";

fn drip(link: &mut dyn Link, start: &str) -> io::Result<()> {
    link.write_all(start.as_bytes())?;
    (0..1200).try_for_each(|_| {
        sleep(Duration::from_millis(100));
        link.write_all(b" ").and_then(|()| link.flush())
    })
}

#[test]
fn a_webhook_that_stalls_loops_or_resets_keeps_the_gate_shut_until_its_deadline() {
    let drips = |start: String| {
        serve().answer(move |_| {
            let start = start.clone();
            Reply::raw(move |link| drip(link, &start))
        })
    };
    let cases = [
        ("mute", serve().mute(), 5, "not-tls"),
        (
            "silent",
            serve().answer(|_| Reply::Silence),
            2,
            "slow-response",
        ),
        // The webhook's own timeout is longer than the gate's.
        (
            "silent-for-long",
            serve().answer(|_| Reply::Silence),
            30,
            "slow-response",
        ),
        (
            "drips-head",
            drips(format!("{HEAD}Padding:")),
            2,
            "slow-response",
        ),
        (
            "drips-body",
            drips(format!("{HEAD}\r\n")),
            30,
            "slow-response",
        ),
        (
            "loops",
            serve().answer(|_| Reply::new(307, "").header("Location", "/admit")),
            10,
            "bad-response",
        ),
        (
            "resets",
            serve().answer(|_| Reply::Reset),
            10,
            "bad-response",
        ),
    ];
    in_parallel(cases.len(), &cases, |(name, serve, timeout, cause)| {
        let mut rig = Rig::new(name);
        rig.pod_with(serve.clone())
            .service()
            .hook(json!({"timeoutSeconds": timeout}));
        rig.wait()
            .until_deadline()
            .run()
            .assert_cause(cause)
            .assert_on_time();
    });
}

fn endless(_: &Request) -> Reply {
    Reply::raw(|link| {
        link.write_all(format!("{HEAD}\r\n").as_bytes())?;
        (0..16 * 1024).try_for_each(|_| link.write_all(&[b' '; 64 << 10]))
    })
}

/// Half a MiB on the wire, and a thousand times that when inflated.
fn inflated() -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    let mut piece = || {
        encoder
            .write_all(&vec![b' '; MIB])
            .and_then(|()| encoder.flush())
            .unwrap();
        std::mem::take(encoder.get_mut())
    };
    let (first, next) = (piece(), piece());
    let body = [first, next.repeat(MIB / 2 / next.len())].concat();
    assert!(next.len() < MIB / 500 && body.len() < MIB);
    body
}

fn gzipped(body: Vec<u8>) -> Reply {
    Reply::new(200, body)
        .header("Content-Type", "application/json")
        .header("Content-Encoding", "gzip")
}

/// A right answer, padded to this size and compressed.
fn padded(size: usize) -> Serve {
    serve().answer(move |request| {
        let mut answer = request.answer().to_string().into_bytes();
        answer.resize(size, b' ');
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&answer).unwrap();
        gzipped(encoder.finish().unwrap())
    })
}

/// The account only reads, so that the API server, which has no such limit, is not sent the same answer.
fn answered_by(name: &str, serve: Serve, gate: impl Fn(&Rig) -> Gate<'_>) -> Finished {
    let mut rig = Rig::new(name);
    rig.pod_with(serve)
        .service()
        .hook(json!({"timeoutSeconds": 30}));
    within_64_mib(gate(&rig).account(&rig.reader(&[]))).finish()
}

#[test]
fn endless_and_inflated_answers_are_refused_within_64_mib() {
    let bomb = inflated();
    let cases = [
        ("endless", serve().answer(endless)),
        ("inflated", serve().answer(move |_| gzipped(bomb.clone()))),
    ];
    in_parallel(cases.len(), &cases, |(name, serve)| {
        let finished = answered_by(name, serve.clone(), |rig| rig.wait().until_deadline());
        finished
            .assert_cause("bad-response")
            .assert_says("limit of 1 MiB")
            .assert_on_time();
    });
}

#[test]
fn the_limit_is_1_mib_after_decompression() {
    answered_by("at-limit", padded(MIB), Rig::wait).assert_proof("direct");
    answered_by("past-limit", padded(MIB + 1), Rig::check)
        .assert_cause("bad-response")
        .assert_says("limit of 1 MiB");
}

#[test]
fn terminal_escapes_from_a_webhook_are_not_passed_on() {
    const MESSAGE: &str = "before\x1b[2J\x1b]0;title\x07\r\x08\u{9b}31m\u{202e}after";
    let assert_plain = |text: &str| {
        let harmful = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
        assert!(
            text.contains("before") && !text.contains(harmful),
            "{text:?}"
        );
    };
    let denial = json!({"allowed": false, "status": {"code": 500, "message": MESSAGE}});
    let cases = [
        (
            serve().answer(|_| Reply::new(500, MESSAGE)),
            "answer",
            "http-status",
        ),
        (
            serve().answer(move |request| request.respond(denial.clone())),
            "allow",
            "unexpected-answer",
        ),
    ];
    in_parallel(cases.len(), &cases, |(serve, expect, cause)| {
        let mut rig = Rig::new("escapes");
        rig.pod_with(serve.clone()).service().hook(json!({}));
        let probe = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "probe"}});
        let (probe, log) = (
            rig.file("probe.json", probe.to_string()),
            rig.file("termination-log", ""),
        );
        for format in ["text", "json"] {
            let arguments = [
                "--probe",
                &probe,
                "--expect",
                expect,
                "--termination-log",
                &log,
                "-o",
                format,
            ];
            let mut gate = rig.wait().args(&arguments).spawn();
            gate.shut_on(cause).signal("TERM");
            let finished = gate.finish();
            assert_plain(&finished.stdout);
            assert_plain(&finished.stderr);
            assert_plain(&std::fs::read_to_string(&log).unwrap());
            if format == "json" {
                assert_plain(finished.assert_reports(cause).each("message")[0]);
            }
        }
    });
}
