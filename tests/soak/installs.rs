//! Installs whose steps come in any order, with a gate that starts somewhere among them.

use std::thread;
use std::time::{Duration, Instant};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::lab::*;
use crate::seeded::{generate, seed};

const INSTALLS: usize = 200;
const AT_ONCE: usize = 6;
const PROOFS: &[&str] = &["called", "routed", "direct"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Gate,
    Service,
    /// The first registers it with no caBundle or a stale one, and the second injects the right one.
    Configuration,
    /// The first listens with a stale certificate, if there are two.
    Listen(usize),
    Ready(usize),
    /// The API server's packets are lost until this step.
    OpenFirewall,
}

#[derive(Clone, Debug)]
struct Install {
    replicas: usize,
    /// The strongest that the gate's account allows.
    proof: &'static str,
    mutating: bool,
    stale_bundle: bool,
    /// Each with the milliseconds to wait before it.
    steps: Vec<(Step, u64)>,
}

fn any_install() -> impl Strategy<Value = Install> {
    (
        1..=3_usize,
        select(PROOFS),
        any::<[bool; 4]>(),
        prop::bool::weighted(0.2),
    )
        .prop_flat_map(
            |(replicas, proof, [mutating, injected, stale_bundle, stale_leaf], firewall)| {
                let mut steps = vec![Step::Gate, Step::Service, Step::Configuration];
                steps.extend((0..replicas).flat_map(|pod| [Step::Listen(pod), Step::Ready(pod)]));
                steps.extend(injected.then_some(Step::Configuration));
                steps.extend(stale_leaf.then_some(Step::Listen(0)));
                // The proof `direct` does not claim to see a firewall.
                steps.extend((firewall && proof != "direct").then_some(Step::OpenFirewall));
                let delays = vec(
                    prop_oneof![3 => Just(0), 3 => 0..100_u64, 2 => 100..1000_u64],
                    steps.len(),
                );
                (Just(steps).prop_shuffle(), delays).prop_map(move |(steps, delays)| Install {
                    replicas,
                    proof,
                    mutating,
                    stale_bundle,
                    steps: steps.into_iter().zip(delays).collect(),
                })
            },
        )
}

struct Outcome {
    gate: Finished,
    /// Of a real create, sent as soon as the gate ended.
    create: Response,
    /// From the end of the last step.
    lag: Duration,
}

fn perform(install: &Install) -> Outcome {
    let mut rig = Rig::new("install");
    let account = match install.proof {
        "called" => rig.reader(&[may("create", "", "configmaps"), may_proxy()]),
        "routed" => rig.reader(&[may_proxy()]),
        _ => rig.reader(&[]),
    };
    (0..install.replicas).for_each(|_| _ = rig.new_pod(json!({})));
    if install
        .steps
        .iter()
        .any(|(step, _)| *step == Step::OpenFirewall)
    {
        rig.firewall();
    }
    let (stale, mut watcher) = (Cert::ca("stale"), None);
    for (index, &(step, delay)) in install.steps.iter().enumerate() {
        thread::sleep(Duration::from_millis(delay));
        let comes_again = install.steps[index + 1..]
            .iter()
            .any(|(later, _)| *later == step);
        match step {
            Step::Gate => {
                let gate = rig
                    .wait()
                    .account(&account)
                    .args(&["--min-ready", &install.replicas.to_string()])
                    .spawn();
                let (api, configmaps) = (rig.api.clone(), rig.core("configmaps"));
                let create = move || {
                    api.send(
                        "POST",
                        &configmaps,
                        Some(&json!({"metadata": {"name": "truth"}})),
                    )
                };
                watcher = Some(thread::spawn(move || (gate.finish(), create())));
            }
            Step::Service => _ = rig.service_with(json!({})),
            Step::Configuration => {
                let changes = match (comes_again, install.stale_bundle) {
                    (true, true) => bundle(&stale.pem),
                    (true, false) => json!({"clientConfig": {"caBundle": null}}),
                    (false, _) => json!({}),
                };
                let entry = rig.entry("hook").with(changes);
                rig.hooks(
                    if install.mutating {
                        MUTATING
                    } else {
                        VALIDATING
                    },
                    &[entry],
                );
            }
            Step::Listen(pod) => {
                let leaf =
                    Draft::leaf(&[&rig.host]).signed_by(if comes_again { &stale } else { &rig.ca });
                rig.listen(pod, serve().cert(leaf));
            }
            Step::Ready(pod) => _ = rig.set_ready(pod, true),
            Step::OpenFirewall => rig.faults.clear(),
        }
    }
    let installed = Instant::now();
    let (gate, create) = watcher.unwrap().join().unwrap();
    Outcome {
        lag: gate.ended.saturating_duration_since(installed),
        gate,
        create,
    }
}

#[test]
fn the_create_straight_after_the_gate_opens_never_fails() {
    let installs = generate(0, INSTALLS, any_install());
    let outcomes = in_parallel(AT_ONCE, &installs, perform);
    let (mut shut, mut failed) = (0, 0);
    for (install, Outcome { gate, create, .. }) in installs.iter().zip(&outcomes) {
        // The warning shows that the webhook was called, and not skipped for being unknown yet.
        let admitted = create.ok()
            && create
                .warnings
                .iter()
                .any(|warning| warning.contains("answered"));
        match (gate.code, admitted) {
            (Some(0), true) => continue,
            (Some(0), false) => failed += 1,
            _ => shut += 1,
        }
        println!("{install:?}\n{gate}\n{create:?}\n");
    }
    println!(
        "seed {}: {INSTALLS} installs, {shut} gates did not open, {failed} creates failed",
        seed()
    );
    for proof in PROOFS {
        let earned = outcomes
            .iter()
            .filter(|outcome| outcome.gate.each("proof") == [*proof])
            .count();
        let allowed = installs
            .iter()
            .filter(|install| install.proof == *proof)
            .count();
        println!("proof {proof}: {earned} gates, of {allowed} whose account allows no more");
    }
    let mut lags: Vec<_> = outcomes.iter().map(|outcome| outcome.lag).collect();
    lags.sort();
    let [median, high, longest] =
        [INSTALLS / 2, INSTALLS * 95 / 100, INSTALLS - 1].map(|rank| lags[rank]);
    println!(
        "from the last step to the open gate: median {median:.2?}, 95% {high:.2?}, longest {longest:.2?}"
    );
    assert_eq!((shut, failed), (0, 0));
}
