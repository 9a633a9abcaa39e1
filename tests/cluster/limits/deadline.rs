//! The deadline holds whatever keeps the gate busy. The benchmark measures by how little it is missed.

use std::time::Duration;

use crate::lab::scenes::*;
use crate::lab::*;

/// For a debug build on a busy machine.
const MARGIN: Duration = Duration::from_secs(5);

#[track_caller]
fn assert_ended_at(seconds: u64, report: &Finished) {
    let deadline = Duration::from_secs(seconds);
    let Finished { code, elapsed, .. } = report;
    assert!(
        (deadline..deadline + MARGIN).contains(elapsed),
        "exit {code:?} after {elapsed:?}"
    );
}

#[test]
fn five_thousand_objects_and_41_configurations_under_churn() {
    let mut rig = Rig::new("churn");
    intercept(rig.silent_pod(true).service(), 0..40);
    churn(&rig, 0);
    let file = rig.file("all.yaml", manifests(&rig, 5000, 500));
    let mut gate = rig.gate(&["wait", "-f", &file, "--timeout", "15s"]).spawn();
    let mut writes = 0;
    while writes < 1000 && gate.is_running() {
        writes += 1;
        churn(&rig, writes);
        std::thread::sleep(Duration::from_millis(30));
    }
    let report = gate.finish();
    assert_ended_at(15, &report);
    report.assert_exit(1);
    assert_eq!(report.each("cause"), ["connection-refused"; 40]);
}

#[test]
fn a_termination_log_that_nobody_reads() {
    let mut rig = Rig::new("pipe");
    rig.silent_pod(true).service().hook(json!({}));
    let pipe = unread_pipe(&rig);
    let wait = || rig.wait().args(&["--termination-log", &pipe]);

    let report = wait().args(&["--timeout", "5s"]).run();
    assert_ended_at(5, report.assert_cause("connection-refused"));

    let _server = rig.server(rig.pods[0].address, serve());
    wait().args(&["--timeout", "0"]).run().assert_ready();
}
