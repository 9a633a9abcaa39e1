//! Every method watches the same installs, in which three things come right in turn. Lag runs from the last.

use std::thread;
use std::time::{Duration, Instant};

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::lab::{Rig, VALIDATING, bundle, json};
use crate::measure::{heading, median, millis};
use crate::methods::{Method, Outcome};
use crate::plot;

const INSTALLS: usize = 15;
/// Of those in which the configuration comes last.
const LATE_INSTALLS: usize = 7;
/// The methods that are compared step by step. `Method::ALL` starts with them.
const BESIDE_THE_FLOOR: [Method; 3] = [Method::Floor, Method::Gate, Method::DefaultGate];

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Ready,
    Listens,
    CaBundle,
    Configuration,
}

/// One install: its last step, and each method's lag in milliseconds, if it opened.
struct Install {
    last: Step,
    results: Vec<(Option<f64>, Outcome)>,
}

pub fn run() {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut installs = Vec::new();
    let mut steps = [Step::Ready, Step::Listens, Step::CaBundle];
    for _ in 0..INSTALLS {
        installs.push(install(steps, &Method::ALL, &mut random));
        steps.rotate_left(1);
    }
    by_method(&installs);
    let steps = [Step::Listens, Step::Ready, Step::Configuration];
    installs.extend((0..LATE_INSTALLS).map(|_| install(steps, &BESIDE_THE_FLOOR, &mut random)));
    println!();
    by_last_step(&installs);
}

fn install(steps: [Step; 3], methods: &[Method], random: &mut TestRng) -> Install {
    let mut rig = Rig::new("race");
    rig.silent_pod(false).service();
    if !steps.contains(&Step::Configuration) {
        rig.hook(bundle(""));
    }
    let prepare = |method: &Method| method.prepare(&rig, Duration::from_secs(20));
    let waiters: Vec<_> = methods.iter().map(prepare).collect();
    let results = thread::scope(|scope| {
        let mut running = Vec::new();
        for waiter in &waiters {
            let phase = random.random::<f64>();
            running.push(scope.spawn(move || waiter.wait(phase)));
        }
        let mut fixed = Instant::now();
        for step in steps {
            let certificate = crate::lab::serve().cert(rig.leaf());
            let configuration =
                json!({"metadata": {"name": rig.name}, "webhooks": [rig.entry("hook")]});
            thread::sleep(Duration::from_millis(random.random_range(800..2400)));
            fixed = Instant::now();
            match step {
                Step::Ready => _ = rig.set_ready(0, true),
                Step::Listens => _ = rig.listen(0, certificate),
                Step::CaBundle => _ = rig.hook(json!({})),
                Step::Configuration => _ = rig.own(VALIDATING, &configuration),
            }
        }
        let outcomes: Vec<Outcome> = running
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect();
        let lag = |at: Instant| millis(at - fixed) - millis(fixed - at);
        let each = outcomes.into_iter().zip(&waiters);
        each.map(|(outcome, waiter)| (outcome.opened.map(lag), waiter.counted(outcome)))
            .collect()
    });
    Install {
        last: steps[2],
        results,
    }
}

fn by_last_step(installs: &[Install]) {
    heading(
        "Last step | Installs | Floor | As an administrator | With generated RBAC | Too early or never",
    );
    for (step, name) in [
        (Step::Listens, "the server listens"),
        (Step::Ready, "the pod turns ready"),
        (Step::CaBundle, "the `caBundle` arrives"),
        (Step::Configuration, "the configuration arrives"),
    ] {
        let installs: Vec<_> = installs
            .iter()
            .filter(|install| install.last == step)
            .collect();
        let lags = |method: usize| {
            installs
                .iter()
                .map(move |install| install.results[method].0)
        };
        let [floor, gate, default] = [0, 1, 2].map(|method| median(lags(method).flatten()));
        let wrong = lags(1)
            .chain(lags(2))
            .filter(|lag| lag.is_none_or(|lag| lag < 0.0));
        let beside = |lag: f64| format!("{lag:.0} ms ({:.1}x)", lag / floor);
        println!(
            "| {name} | {} | {floor:.0} ms | {} | {} | {} |",
            installs.len(),
            beside(gate),
            beside(default),
            wrong.count()
        );
    }
}

fn by_method(installs: &[Install]) {
    heading(
        "Method | Too early | Never | Median lag | Worst lag | API requests | Peak memory | CPU",
    );
    let mut rows = Vec::new();
    for (index, method) in Method::ALL.iter().enumerate() {
        let results: Vec<_> = installs
            .iter()
            .map(|install| &install.results[index])
            .collect();
        let lags: Vec<f64> = results.iter().filter_map(|(lag, _)| *lag).collect();
        let late: Vec<f64> = lags.iter().copied().filter(|lag| *lag >= 0.0).collect();
        let (early, never) = (lags.len() - late.len(), INSTALLS - lags.len());
        let outcomes = || results.iter().map(|(_, outcome)| outcome);
        let requests = median(outcomes().map(|outcome| outcome.requests as f64));
        let memory = outcomes()
            .flat_map(|outcome| &outcome.costs)
            .map(|cost| cost.mebibytes)
            .reduce(f64::max);
        let cpu = median(
            outcomes().map(|outcome| outcome.costs.iter().map(|cost| millis(cost.cpu)).sum()),
        );
        let process = memory.map_or("- | -".into(), |memory| {
            format!("{memory:.1} MiB | {cpu:.0} ms")
        });
        let (middle, worst) = (
            median(late.iter().copied()),
            late.iter().copied().fold(f64::NAN, f64::max),
        );
        println!(
            "| {} | {early} of {INSTALLS} | {never} | {middle:.0} ms | {worst:.0} ms | {requests} | {process} |",
            method.name()
        );
        rows.push(plot::Row {
            name: method.name(),
            late,
            early,
            ours: matches!(method, Method::Gate | Method::DefaultGate),
        });
    }
    std::fs::write(
        concat!(env!("CARGO_MANIFEST_DIR"), "/docs/lag.svg"),
        plot::draw(&rows, INSTALLS),
    )
    .unwrap();
}
