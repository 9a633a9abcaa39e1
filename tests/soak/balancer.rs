//! Behind one address, one API server of three cannot reach the webhook. How often is the gate unlucky?

use std::collections::BTreeMap;

use proptest::collection::vec;

use crate::lab::balancer::{Balancer, address_of};
use crate::lab::seeded::{generate, seed};
use crate::lab::*;

const GATES: usize = 1000;
const AT_ONCE: usize = 25;
/// Time for the first run of calls, and for several more after a failure.
const TIMEOUT: &str = "6s";

#[test]
fn how_often_the_gate_opens() {
    let (sound, blind) = (ApiServer::start_on(0, &[]), ApiServer::start_on(1, &[]));
    let rig = working("three-servers");
    let fail_open = working_with("fail-open", json!({"failurePolicy": "Ignore"}));
    let servers = [address_of(&rig.api), sound.address, blind.address];
    let run_on = |rig: &Rig, turns: &[usize], timeout: &str| {
        let balancer = Balancer::start(turns.iter().map(|turn| servers[*turn]).collect());
        let config = kubeconfig(&balancer.url, &rig.admin().token);
        let gate = rig.wait().env("KUBECONFIG", config);
        gate.args(&["--timeout", timeout]).run()
    };
    let run = |turns: &[usize], timeout: &str| run_on(&rig, turns, timeout);
    run(&[0, 1, 2], "30s").assert_proof("called");
    // A call that fails at once leaves the gate the most tries to be unlucky in.
    let _cut = Fault::reject(&[blind.network], rig.pods[0].address, Rejection::NoRoute);
    run(&[0, 1], "30s").assert_proof("called");
    run(&[2], TIMEOUT).assert_cause("api-server-blocked");

    // Only the counters show these calls failing, and the blind server's first turn comes late.
    let late = [vec![0; 20], vec![1; 3], vec![2]].concat();
    run_on(&fail_open, &late, "60s").assert_proof("called");
    let _also_cut = Fault::reject(
        &[blind.network],
        fail_open.pods[0].address,
        Rejection::NoRoute,
    );
    run_on(&fail_open, &late, "30s").assert_exit(1);

    let random = generate(0, GATES, vec(0..servers.len(), 500));
    let ends = in_parallel(AT_ONCE, &random, |turns| match run(turns, TIMEOUT) {
        gate if gate.code == Some(0) => "opened".to_owned(),
        gate => gate.each("cause").join(","),
    });
    let mut counts = BTreeMap::<&str, usize>::new();
    for end in &ends {
        *counts.entry(end).or_default() += 1;
    }
    println!(
        "seed {}, --timeout {TIMEOUT}, {GATES} gates: {counts:?}",
        seed()
    );
    assert!(counts.get("opened") < Some(&2));
    // The rest ran out of time before they had met the blind server.
    assert!(counts["api-server-blocked"] >= GATES * 9 / 10);
}
