//! Standard output fails, and signals come.

use std::fs::{self, File};
use std::io::{self, Write};
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use super::support::*;
use crate::lab::relay::{Mode, Relay};
use crate::lab::*;

/// Runs a gate to its deadline with this as standard output and standard error. Returns its status and last words.
fn run_into(rig: &Rig, name: &str, sink: impl Fn() -> Stdio) -> (Option<i32>, String) {
    let log = rig.file(name, "");
    let mut command = rig
        .wait()
        .until_deadline()
        .args(&["--termination-log", &log])
        .command();
    let started = Instant::now();
    let mut gate = Process(command.stdout(sink()).stderr(sink()).spawn().unwrap());
    eventually("the gate ends", || gate.0.try_wait().unwrap().is_some());
    assert_exit_on_time(started.elapsed());
    (
        gate.0.wait().unwrap().code(),
        fs::read_to_string(log).unwrap(),
    )
}

#[test]
fn a_json_report_that_nobody_takes_is_not_exit_0() {
    let (good, bad) = (working("output"), unready("output"));
    let (_, broken) = io::pipe().unwrap();
    let (_unread, full) = io::pipe().unwrap();
    let mut filler = full.try_clone().unwrap();
    thread::spawn(move || filler.write_all(&vec![0; 4 << 20]));
    let cases = ["broken-pipe", "full-pipe", "full-disk"]
        .map(|name| [(name, true), (name, false)])
        .concat();
    in_parallel(cases.len(), &cases, |&(name, works)| {
        let sink = || match name {
            "broken-pipe" => broken.try_clone().unwrap().into(),
            "full-pipe" => full.try_clone().unwrap().into(),
            _ => File::options()
                .write(true)
                .open("/dev/full")
                .unwrap()
                .into(),
        };
        let (status, words) = run_into(if works { &good } else { &bad }, name, sink);
        assert_eq!(status, Some(if works { 3 } else { 1 }), "{name}: {words}");
        assert_eq!(words.contains("pods-not-ready"), !works, "{name}: {words}");
    });
}

#[test]
fn the_verdict_stands_when_standard_output_is_closed() {
    let mut rig = unready("closed");
    let closed = ["sh", "-c", r#"exec "$0" "$@" >&-"#];
    wrapped(&closed, rig.check()).finish().assert_exit(1);
    let mut gate = wrapped(&closed, rig.wait());
    gate.shut_on("pods-not-ready");
    rig.set_ready(0, true);
    gate.finish().assert_exit(0);
}

#[test]
fn a_signal_at_each_stage_ends_the_gate_with_the_last_cause() {
    let interrupt = |rig: &Rig, cause: &str| {
        // With no deadline, only the signal can end it.
        let gates = [("TERM", 143), ("INT", 130)]
            .map(|signal| (signal, rig.wait().args(&["--timeout", "0"]).spawn()));
        for ((signal, status), mut gate) in gates {
            gate.shut_on(cause).signal(signal);
            gate.finish().assert_exit(status).assert_reports(cause);
        }
    };
    let mut rig = Rig::new("signal");
    interrupt(&rig, "not-registered");
    interrupt(rig.hook(json!({"timeoutSeconds": 30})), "service-missing");
    interrupt(rig.silent_pod(true).service(), "connection-refused");
    interrupt(
        rig.listen(0, serve().answer(|_| Reply::Silence)),
        "slow-response",
    );
    interrupt(rig.listen(0, serve()).firewall(), "api-server-blocked");
}

#[test]
fn sigterm_ends_a_gate_whose_requests_hang() {
    let rig = working("signal-hung");
    let relay = Relay::start(&rig.api, Mode::HangProbes);
    let mut gate = rig
        .wait()
        .via(&relay.url, rig.admin())
        .args(&["--timeout", "0"])
        .spawn();
    gate.shut_on("cluster-unreachable").signal("TERM");
    gate.finish()
        .assert_exit(143)
        .assert_reports("cluster-unreachable");
}

#[test]
fn sigterm_while_it_starts_never_opens_or_crashes_the_gate() {
    let rig = unready("signal-early");
    for millis in [0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512] {
        let mut gate = rig.wait().args(&["--timeout", "0"]).spawn();
        thread::sleep(Duration::from_millis(millis));
        gate.signal("TERM");
        let finished = gate.finish();
        // Before `main` the signal itself kills it, which a shell reports as 143 too.
        assert!(
            finished.code == Some(143) || (finished.code.is_none() && finished.stderr.is_empty()),
            "{finished}"
        );
        assert!(
            finished.stdout.is_empty() || finished.report["ready"] == false,
            "{finished}"
        );
        if finished.stderr.contains("pods-not-ready") {
            finished.assert_reports("pods-not-ready");
        }
    }
}
