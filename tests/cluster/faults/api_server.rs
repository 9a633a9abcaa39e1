//! The API server is down, restarts, hangs, throttles or forgets.

use super::support::*;
use crate::lab::relay::{Mode, Relay};
use crate::lab::*;

/// One test, because an API server is costly to start.
#[test]
fn an_api_server_that_forgets_hangs_dies_and_restarts() {
    let mut server = ApiServer::start(&[]);
    watches_end_with_410(&server);
    outages(&mut server);
}

fn watches_end_with_410(server: &ApiServer) {
    let (mut rig, relay) = (unready("gone"), Relay::start(&server.api, Mode::Expire));
    let mut patient = rig.wait().via(&relay.url, rig.admin()).spawn();
    rig.wait()
        .via(&relay.url, rig.admin())
        .until_deadline()
        .run()
        .assert_cause("pods-not-ready")
        .assert_on_time();
    assert!(relay.faults() > 0, "the API server ended no watch with 410");
    assert!(patient.is_running());
    // Only listing again can show this.
    rig.set_ready(0, true);
    patient.finish().assert_proof("called");
}

fn outages(server: &mut ApiServer) {
    let url = server.api.url.clone();
    let (good, mut late) = (working("outage"), unready("outage"));
    let wait = |rig: &Rig| rig.wait().via(&url, rig.admin()).spawn();
    let wait_briefly = |rig: &Rig| rig.wait().via(&url, rig.admin()).until_deadline().spawn();

    let (mut survivor, mut hung_later) = (wait(&late), wait_briefly(&late));
    survivor.shut_on("pods-not-ready");
    hung_later.shut_on("pods-not-ready");
    server.signal("STOP");
    let hung_from_the_start = wait_briefly(&good);
    hung_later
        .finish()
        .assert_cause("pods-not-ready")
        .assert_on_time();
    hung_from_the_start
        .finish()
        .assert_exit(3)
        .assert_reports("cluster-unreachable")
        .assert_on_time();
    server.signal("CONT");
    survivor.stays_shut(A_WHILE).signal("TERM");
    survivor
        .finish()
        .assert_exit(143)
        .assert_reports("pods-not-ready");

    let wait_long = |rig: &Rig| {
        rig.wait()
            .via(&url, rig.admin())
            .args(&["--timeout", "5m"])
            .spawn()
    };
    let (mut restarted_under, mut lost_later) = (wait_long(&late), wait_briefly(&late));
    restarted_under.shut_on("pods-not-ready");
    lost_later.shut_on("pods-not-ready");
    server.stop();
    let (down_throughout, mut down_at_the_start) = (wait_briefly(&good), wait_long(&good));
    good.check()
        .via(&url, good.admin())
        .run()
        .assert_exit(3)
        .assert_reports("cluster-unreachable");
    down_at_the_start.shut_on("cluster-unreachable");
    // No watch is open to tell of this.
    late.set_ready(0, true).settle();
    lost_later
        .finish()
        .assert_cause("pods-not-ready")
        .assert_on_time();
    down_throughout
        .finish()
        .assert_exit(3)
        .assert_reports("cluster-unreachable")
        .assert_on_time();
    assert!(restarted_under.is_running() && down_at_the_start.is_running());

    server.restart();
    down_at_the_start.finish().assert_proof("called");
    restarted_under.finish().assert_proof("called");
}

#[test]
fn watches_that_are_refused_or_cut_do_not_hold_up_a_working_webhook() {
    in_parallel(2, &[Mode::RefuseWatches, Mode::CutWatches], |&mode| {
        let mut rig = unready("unwatched");
        let relay = Relay::start(&rig.api, mode);
        let mut gate = rig.wait().via(&relay.url, rig.admin()).spawn();
        gate.shut_on("pods-not-ready");
        eventually("every watch has failed several times", || {
            relay.faults() > 50
        });
        rig.set_ready(0, true);
        let finished = gate.finish();
        assert!(
            !finished
                .assert_proof("called")
                .stderr
                .contains("cluster-unreachable"),
            "{finished}"
        );
    });
}

#[test]
fn throttled_or_hanging_requests_are_no_fault_of_the_webhook_and_no_proof() {
    let rig = working("throttled");
    in_parallel(
        3,
        &[Mode::Throttle, Mode::ThrottleProbes, Mode::HangProbes],
        |&mode| {
            let relay = Relay::start(&rig.api, mode);
            let mut patient = rig.wait().via(&relay.url, rig.admin()).spawn();
            let brief = rig
                .wait()
                .via(&relay.url, rig.admin())
                .until_deadline()
                .run();
            brief
                .assert_exit(3)
                .assert_reports("cluster-unreachable")
                .assert_on_time();
            if mode != Mode::HangProbes {
                brief.assert_says("429");
            }
            patient.shut_on("cluster-unreachable");
            assert!(
                (2..400).contains(&relay.faults()),
                "two gates sent {} requests that failed",
                relay.faults()
            );
            relay.set(Mode::Pass);
            patient.finish().assert_proof("called");
        },
    );
}
