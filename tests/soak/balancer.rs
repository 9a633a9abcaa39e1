//! Behind one address, one API server of three cannot reach the webhook. How often is the gate unlucky?

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::collection::vec;

use crate::lab::balancer::{Balancer, address_of};
use crate::lab::seeded::{generate, seed};
use crate::lab::*;

const GATES: usize = 1000;
const AT_ONCE: usize = 25;
/// How long a gate that has met the blind server goes on trying. Its first two retries fall within this.
const RETRYING: Duration = Duration::from_secs(1);

#[test]
fn how_often_the_gate_opens() {
    let (sound, blind) = (ApiServer::start_on(0, &[]), ApiServer::start_on(1, &[]));
    let rig = working("three-servers");
    let fail_open = working_with("fail-open", json!({"failurePolicy": "Ignore"}));
    let servers = [address_of(&rig.api), sound.address, blind.address];
    let start = |rig: &Rig, turns: &[usize]| {
        let balancer = Balancer::start(turns.iter().map(|turn| servers[*turn]).collect());
        let config = kubeconfig(&balancer.url, &rig.admin().token);
        (rig.wait().env("KUBECONFIG", config).spawn(), balancer)
    };
    let proves = |rig: &Rig, turns: &[usize]| {
        let (gate, _balancer) = start(rig, turns);
        gate.finish().assert_proof("called");
    };
    // No deadline decides, so that a busy machine cannot pass for a careful gate.
    let end = |rig: &Rig, turns: &[usize], failure: &str| {
        let (mut gate, _balancer) = start(rig, turns);
        let has_failed = |gate: &Running| gate.progress().iter().any(|line| line.contains(failure));
        within(PATIENCE, || has_failed(&gate) || !gate.is_running());
        if within(RETRYING, || !gate.is_running()) && gate.process.0.wait().unwrap().success() {
            "opened"
        } else if has_failed(&gate) {
            "shut"
        } else {
            "undecided"
        }
    };
    // The blind server's first turn comes after the gate has read the cluster, and made a few calls.
    let late = [vec![0; 20], vec![1; 3], vec![2]].concat();
    proves(&rig, &[0, 1, 2]);
    proves(&fail_open, &late);

    // A call that fails at once leaves the gate the most tries to be unlucky in.
    let cut = |rig: &Rig| Fault::reject(&[blind.network], rig.pods[0].address, Rejection::NoRoute);
    let _cuts = [cut(&rig), cut(&fail_open)];
    proves(&rig, &[0, 1]);
    assert_eq!(end(&fail_open, &late, ": api-server-"), "shut");

    let random = generate(0, GATES, vec(0..servers.len(), 500));
    let mut counts = BTreeMap::<&str, usize>::new();
    for end in in_parallel(AT_ONCE, &random, |turns| {
        end(&rig, turns, "no route to host")
    }) {
        *counts.entry(end).or_default() += 1;
    }
    println!("seed {}, {GATES} gates: {counts:?}", seed());
    assert!(counts["shut"] >= GATES - 1);
}
