//! Every method watches the same installs, in which three things come right in turn. Lag runs from the last.

use std::thread;
use std::time::{Duration, Instant};

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::lab::{Rig, bundle, json};
use crate::measure::{heading, median, millis};
use crate::methods::{Method, Outcome};
use crate::plot;

const INSTALLS: usize = 21;

pub fn run() {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut results: Vec<Vec<(Option<f64>, Outcome)>> =
        Method::ALL.iter().map(|_| Vec::new()).collect();
    for install in 0..INSTALLS {
        let mut rig = Rig::new("race");
        rig.silent_pod(false).service().hook(bundle(""));
        let waiters = Method::ALL.map(|method| {
            (
                method.prepare(&rig, Duration::from_secs(20)),
                random.random::<f64>(),
            )
        });
        let (fixed, outcomes) = thread::scope(|scope| {
            let running = waiters
                .each_ref()
                .map(|(waiter, phase)| scope.spawn(|| waiter.wait(*phase)));
            let mut fixed = Instant::now();
            for step in (install..install + 3).map(|step| step % 3) {
                let certificate = crate::lab::serve().cert(rig.leaf());
                thread::sleep(Duration::from_millis(random.random_range(800..2400)));
                fixed = Instant::now();
                match step {
                    0 => rig.set_ready(0, true),
                    1 => rig.listen(0, certificate),
                    _ => rig.hook(json!({})),
                };
            }
            (fixed, running.map(|thread| thread.join().unwrap()))
        });
        for ((outcome, (waiter, _)), results) in
            outcomes.into_iter().zip(&waiters).zip(&mut results)
        {
            let lag = outcome.opened.map(|at| {
                if at >= fixed {
                    millis(at - fixed)
                } else {
                    -millis(fixed - at)
                }
            });
            results.push((lag, waiter.counted(outcome)));
        }
    }

    heading(
        "Method | Too early | Never | Median lag | Worst lag | API requests | Peak memory | CPU",
    );
    let mut rows = Vec::new();
    for (method, results) in Method::ALL.iter().zip(&results) {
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
            ours: *method == Method::Gate,
        });
    }
    std::fs::write(
        concat!(env!("CARGO_MANIFEST_DIR"), "/docs/lag.svg"),
        plot::draw(&rows, INSTALLS),
    )
    .unwrap();
}
