//! Installs whose steps come in any order, with a gate that starts somewhere among them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::lab::seeded::{generate, seed};
use crate::lab::*;

const INSTALLS: usize = 200;
const AT_ONCE: usize = 6;
const PROOFS: &[&str] = &["called", "routed", "direct"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Gate,
    Service,
    /// If there are two, the first registers a `Flaw`.
    Configuration,
    /// The first listens with a stale certificate, if there are two.
    Listen(usize),
    Ready(usize),
    /// The install's `Trouble` lasts until this step.
    Mend,
}

/// What the gate's own calls to the pods do not show.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    LostPackets,
    Rejected(Rejection),
    /// It answers the gate, and gives the API server a 500.
    FailsRealCalls,
    /// Its patch applies, and the result is no ConfigMap.
    UndecodablePatch,
}

/// The troubles that each proof claims to see.
fn troubles(proof: &str, mutating: bool) -> Vec<Option<Trouble>> {
    let mut all = Vec::new();
    if proof != "direct" {
        let ways = [Rejection::NoRoute, Rejection::NoNetwork, Rejection::Refused];
        all.push(Trouble::LostPackets);
        all.extend(ways.map(Trouble::Rejected));
    }
    if proof == "called" {
        all.extend([Trouble::FailsRealCalls; 2]);
        all.extend([Trouble::UndecodablePatch; 3].iter().filter(|_| mutating));
    }
    let none = vec![None; all.len() / 2 + 1];
    all.into_iter().map(Some).chain(none).collect()
}

fn server(trouble: Option<Trouble>, is_mended: Arc<AtomicBool>) -> Serve {
    let patch = json!([{"op": "add", "path": "/metadata/annotations", "value": {"seen": true}}]);
    serve().answer(move |request| match trouble {
        _ if is_mended.load(Ordering::SeqCst) => request.allow(),
        Some(Trouble::FailsRealCalls) if request.is_from_api_server() => Reply::new(500, "down"),
        Some(Trouble::UndecodablePatch) => request.patch(&patch),
        _ => request.allow(),
    })
}

#[derive(Clone, Copy, Debug)]
enum Flaw {
    NoBundle,
    StaleBundle,
    NoWebhooks,
    FailingCondition,
}

const FLAWS: &[Flaw] = &[
    Flaw::NoBundle,
    Flaw::StaleBundle,
    Flaw::NoWebhooks,
    Flaw::FailingCondition,
];

#[derive(Clone, Debug)]
struct Install {
    replicas: usize,
    /// The strongest that the gate's account allows.
    proof: &'static str,
    mutating: bool,
    flaw: Flaw,
    trouble: Option<Trouble>,
    /// Each with the milliseconds to wait before it.
    steps: Vec<(Step, u64)>,
}

fn any_install() -> impl Strategy<Value = Install> {
    let account = (select(PROOFS), any::<bool>()).prop_flat_map(|(proof, mutating)| {
        (
            Just(proof),
            Just(mutating),
            select(troubles(proof, mutating)),
        )
    });
    (account, 1..=3_usize, any::<[bool; 2]>(), select(FLAWS)).prop_flat_map(
        |((proof, mutating, trouble), replicas, [is_flawed, stale_leaf], flaw)| {
            let mut steps = vec![Step::Gate, Step::Service, Step::Configuration];
            steps.extend((0..replicas).flat_map(|pod| [Step::Listen(pod), Step::Ready(pod)]));
            steps.extend(is_flawed.then_some(Step::Configuration));
            steps.extend(stale_leaf.then_some(Step::Listen(0)));
            steps.extend(trouble.map(|_| Step::Mend));
            let delays = vec(
                prop_oneof![3 => Just(0), 3 => 0..100_u64, 2 => 100..1000_u64],
                steps.len(),
            );
            (Just(steps).prop_shuffle(), delays).prop_map(move |(steps, delays)| Install {
                replicas,
                proof,
                mutating,
                flaw,
                trouble,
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
    match install.trouble {
        Some(Trouble::LostPackets) => _ = rig.firewall(),
        Some(Trouble::Rejected(how)) => _ = rig.reject(how),
        _ => {}
    }
    let is_mended = Arc::new(AtomicBool::new(false));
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
                let entry = rig.entry("hook");
                let failing =
                    json!([{"name": "owned", "expression": "object.metadata.labels.owner != ''"}]);
                let entries = match install.flaw {
                    _ if !comes_again => vec![entry],
                    Flaw::NoBundle => vec![entry.with(json!({"clientConfig": {"caBundle": null}}))],
                    Flaw::StaleBundle => vec![entry.with(bundle(&stale.pem))],
                    Flaw::NoWebhooks => Vec::new(),
                    Flaw::FailingCondition => vec![entry.with(json!({"matchConditions": failing}))],
                };
                let kind = if install.mutating {
                    MUTATING
                } else {
                    VALIDATING
                };
                rig.hooks(kind, &entries);
            }
            Step::Listen(pod) => {
                let leaf =
                    Draft::leaf(&[&rig.host]).signed_by(if comes_again { &stale } else { &rig.ca });
                rig.listen(pod, server(install.trouble, is_mended.clone()).cert(leaf));
            }
            Step::Ready(pod) => _ = rig.set_ready(pod, true),
            Step::Mend => {
                is_mended.store(true, Ordering::SeqCst);
                rig.faults.clear();
            }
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
    let troubled = installs.iter().filter(|install| install.trouble.is_some());
    println!(
        "{} had a trouble that only the API server meets",
        troubled.count()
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
