//! Whether ten times the work takes ten times the CPU.

use std::thread;
use std::time::Duration;

use crate::lab::scenes::{churn, intercept, manifests};
use crate::lab::*;
use crate::measure::{cost, heading, median, millis};

pub fn run() {
    heading("Work | CPU | CPU at ten times that | Ratio");
    let row = |name: &str, cpu: fn(usize) -> f64| {
        let [usual, tenfold] = [1, 10].map(cpu);
        println!(
            "| {name} | {usual:.0} ms | {tenfold:.0} ms | {:.1} |",
            tenfold / usual
        );
    };
    row("`-f`: 5,000 objects, always in 50 namespaces", |times| {
        file(5000 * times, 50, 1)
    });
    row("`-f`: 500 namespaces, always with 5,000 objects", |times| {
        file(5000, 500 * times, 1)
    });
    row("`-f`: 5,000 objects in 500 namespaces", |times| {
        file(5000 * times, 500 * times, 1)
    });
    row("`-f`: 2,000 objects and 10 configurations", |times| {
        file(2000 * times, 50, 10 * times)
    });
    row(
        "`-f` of 5,000 objects: 50 writes to another configuration",
        |times| {
            let target = |rig: &Rig| ["-f".into(), rig.file("all.yaml", manifests(rig, 5000, 500))];
            during(target, |rig| {
                (0..50 * times).for_each(|revision| churn(rig, revision))
            })
        },
    );
    row("`-l`: 30 configurations arrive", |times| {
        let target = |rig: &Rig| ["-l".into(), format!("rig={}", rig.name)];
        during(target, |rig| intercept(rig, 1..1 + 30 * times))
    });
}

/// The CPU of `check -f`, the median of three.
fn file(objects: usize, namespaces: usize, configurations: usize) -> f64 {
    let mut rig = Rig::new("growth");
    intercept(rig.pod().service(), 0..configurations);
    let file = rig.file("all.yaml", manifests(&rig, objects, namespaces));
    // The gate holds a configuration that may be new for a second.
    thread::sleep(Duration::from_secs(2));
    let command = rig.until_called().gate(&["check", "-f", &file]).command();
    median([(); 3].map(|()| {
        let run = cost(&command);
        assert_eq!(run.code, Some(0), "{}", run.stdout);
        millis(run.cpu)
    }))
}

/// The CPU of a `wait` that is shut while the events come, as fast as the API server takes them, and then opens.
fn during(target: fn(&Rig) -> [String; 2], events: impl FnOnce(&Rig)) -> f64 {
    let mut rig = Rig::new("events");
    intercept(rig.silent_pod(true).service(), 0..1);
    let command = rig
        .gate(&["wait", "--timeout", "4m"])
        .args(&target(&rig))
        .command();
    let run = thread::scope(|scope| {
        let waiting = scope.spawn(|| cost(&command));
        eventually("the gate watches the configurations", || {
            let is_it = |event: &AuditEvent| {
                event.verb == "watch" && event.resource.starts_with("validating")
            };
            rig.admin().requests().iter().any(is_it)
        });
        events(&rig);
        let _server = rig.server(rig.pods[0].address, serve());
        waiting.join().unwrap()
    });
    assert_eq!(run.code, Some(0), "{}", run.stdout);
    millis(run.cpu)
}
