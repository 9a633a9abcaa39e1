//! What `watch` costs on 100 webhooks, and how soon it reports a break. It takes `WATCH_MINUTES`, or ten.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::lab::*;
use crate::measure::{heading, median};

const SERVICES: usize = 20;
const WEBHOOKS_EACH: usize = 5;
/// `--interval`'s default. Each quiet spell is a whole number of them.
const INTERVAL: Duration = Duration::from_secs(30);

/// The process's time on a core, and its resident mebibytes now and at most.
fn usage(watcher: &Watcher) -> (f64, f64, f64) {
    let read = |file| {
        std::fs::read_to_string(format!("/proc/{}/{file}", watcher.running.process.0.id())).unwrap()
    };
    let (stat, status) = (read("stat"), read("status"));
    let ticks = stat
        .rsplit(") ")
        .next()
        .unwrap()
        .split(' ')
        .skip(11)
        .take(2);
    let memory = |field| {
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<f64>()
            .unwrap()
            / 1024.0
    };
    let ticks: f64 = ticks.map(|count| count.parse::<f64>().unwrap()).sum();
    (ticks / 100.0, memory("VmRSS"), memory("VmHWM"))
}

fn register(rig: &mut Rig, changes: &Value) {
    let entry = |n| {
        rig.entry(&format!("hook-{n}"))
            .with(at_path(&format!("/admit-{n}")))
            .with(changes.clone())
    };
    let entries: Vec<Value> = (0..WEBHOOKS_EACH).map(entry).collect();
    rig.hooks(VALIDATING, &entries);
}

fn until_ready(watcher: &Watcher, count: usize) {
    eventually(&format!("{count} webhooks are ready"), || {
        let page = watcher.get("/metrics").1;
        let ready = page
            .lines()
            .filter(|line| line.starts_with("webhook_await_ready") && line.ends_with(" 1"));
        ready.count() == count
            && page.matches("\nwebhook_await_failing").count() == SERVICES * WEBHOOKS_EACH - count
    });
}

pub fn run() {
    let minutes = std::env::var("WATCH_MINUTES").map_or(10, |minutes| minutes.parse().unwrap());
    let cluster = Cluster::private(&[]);
    let mut rigs = in_parallel(4, &[(); SERVICES], |()| {
        let mut rig = Rig::on(&cluster, "watch");
        register(
            rig.pod_with(serve().keep_alive())
                .pod_with(serve().keep_alive())
                .service(),
            &json!({}),
        );
        rig.until_called();
        rig
    });
    let (all, account) = (SERVICES * WEBHOOKS_EACH, rigs[0].admin().clone());
    let watcher = Watcher::start(rigs[0].gate(&["watch"]));
    until_ready(&watcher, all);

    heading(&format!(
        "Minute, with {all} webhooks on {SERVICES} Services of 2 replicas | Memory | Share of a core when quiet | API requests a second when quiet"
    ));
    let (mut breaks, mut turns) = (Vec::new(), 0..);
    for minute in 1..=minutes {
        let until = Instant::now() + INTERVAL - Duration::from_secs(5);
        while Instant::now() < until {
            let turn = turns.next().unwrap();
            let rig = &mut rigs[turn % SERVICES];
            let set = |rig: &mut Rig, works: bool| match turn % 2 {
                0 if works => _ = rig.set_ready(0, true).set_ready(1, true),
                0 => _ = rig.set_ready(1, false),
                _ if works => register(rig, &json!({})),
                _ => register(rig, &bundle(Cert::ca("other").pem)),
            };
            // One write makes the break. The EndpointSlice controller may put off the second of two by a second.
            if turn % 2 == 0 {
                rig.set_ready(0, false);
                std::thread::sleep(Duration::from_millis(500));
                until_ready(&watcher, all);
            }
            breaks.push((format!("vwc/{}", rig.name), Timestamp::now()));
            set(rig, false);
            until_ready(&watcher, all - WEBHOOKS_EACH);
            set(rig, true);
            until_ready(&watcher, all);
            std::thread::sleep(Duration::from_secs(1));
        }
        std::thread::sleep(Duration::from_secs(5));
        let (requests, (cpu, ..)) = (account.requests().len(), usage(&watcher));
        for _ in 0..2 {
            std::thread::sleep(INTERVAL / 2);
            until_ready(&watcher, all);
        }
        let (later_cpu, memory, _) = usage(&watcher);
        let rate = |amount: f64| amount / INTERVAL.as_secs_f64();
        let requests = rate((account.requests().len() - requests) as f64);
        println!(
            "| {minute} | {memory:.1} MiB | {:.2}% | {requests:.2} |",
            100.0 * rate(later_cpu - cpu)
        );
    }
    let (.., peak) = usage(&watcher);
    let changes = watcher.terminate();
    let lag = |(target, broken_at): &(String, Timestamp)| {
        let failing = changes
            .iter()
            .filter(|change| change["event"] == "failing" && change["target"] == *target);
        let mut times = failing.map(|change| {
            change["time"]
                .as_str()
                .unwrap()
                .parse::<Timestamp>()
                .unwrap()
        });
        times
            .find(|time| time >= broken_at)
            .unwrap()
            .duration_since(*broken_at)
            .as_millis_f64()
    };
    let lags: Vec<f64> = breaks.iter().map(lag).collect();
    let longest = lags.iter().copied().fold(0.0, f64::max);
    println!(
        "\nPeak memory: {peak:.1} MiB. From the write that breaks a webhook to its line, over {} breaks: median {:.0} ms, longest {longest:.0} ms.",
        lags.len(),
        median(lags)
    );
}
