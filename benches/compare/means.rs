//! Memory, descriptors and the deadline, at a usual size and at ten times that.

use std::thread::sleep;
use std::time::Duration;

use crate::lab::scenes::*;
use crate::lab::*;
use crate::measure::{cost, heading, millis};

const DEADLINE: Duration = Duration::from_secs(8);

pub fn run() {
    memory();
    println!();
    overshoot();
    println!();
    descriptors();
}

fn deployment(number: usize) -> Value {
    let variables: Vec<Value> = (0..12)
        .map(|n| json!({"name": format!("SETTING_{n}"), "value": format!("a value for {number}")}))
        .collect();
    let mut template = pod_template();
    template["spec"]["containers"][0]["env"] = json!(variables);
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": format!("app-{number}")},
        "spec": {"selector": {"matchLabels": {"app": "webhook"}}, "template": template}})
}

fn memory() {
    let mut rig = Rig::new("memory");
    let rules = json!({"rules": [rule("", "configmaps"), rule("apps", "deployments")]});
    rig.pod().service().hook(rules).until_called();
    heading("`check -f` | File | CPU | Peak memory | Over an idle gate's, in file sizes");
    let peak = |text: &str| {
        let run = cost(
            &rig.gate(&["check", "-f", &rig.file("all.yaml", text)])
                .command(),
        );
        assert_eq!(run.code, Some(0), "{}", run.stdout);
        run
    };
    let idle = peak(&deployment(0).to_string()).mebibytes;
    for times in [1, 10] {
        let count = 4000 * times;
        let items: Vec<Value> = (0..count).map(deployment).collect();
        let documents = serde_saphyr::to_string_multiple(&items).unwrap();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
        for (name, text) in [
            (
                format!(
                    "{} small objects in {} namespaces",
                    5000 * times,
                    500 * times
                ),
                manifests(&rig, 5000 * times, 500 * times),
            ),
            (format!("{count} Deployments, as YAML documents"), documents),
            (
                format!("{count} Deployments, as a YAML `List`"),
                serde_saphyr::to_string(&list).unwrap(),
            ),
            (
                format!("{count} Deployments, as a JSON `List`"),
                list.to_string(),
            ),
        ] {
            let (run, size) = (peak(&text), text.len() as f64 / f64::from(1 << 20));
            println!(
                "| {name} | {size:.1} MiB | {:.0} ms | {:.0} MiB | {:.1} |",
                millis(run.cpu),
                run.mebibytes,
                (run.mebibytes - idle) / size
            );
        }
    }
}

fn overshoot() {
    let mut rig = Rig::new("deadline");
    intercept(rig.silent_pod(true).service(), 0..40);
    churn(&rig, 0);
    heading(&format!(
        "`wait --timeout {DEADLINE:?}`, with 41 configurations | Exit status | Ends after the deadline by"
    ));
    let row = |name: &str, arguments: &[&str], writes: usize| {
        let timeout = format!("{DEADLINE:?}");
        let gate = rig
            .gate(&["wait", "--timeout", &timeout])
            .args(arguments)
            .spawn();
        let started = std::time::Instant::now();
        for write in 1..=writes {
            let due = DEADLINE.mul_f64(write as f64 / writes as f64);
            sleep(due.saturating_sub(started.elapsed()));
            churn(&rig, write);
        }
        let report = gate.finish();
        let late = millis(report.elapsed) - millis(DEADLINE);
        println!("| {name} | {} | {late:.0} ms |", report.code.unwrap());
    };
    for times in [1, 10] {
        let (objects, writes) = (5000 * times, 100 * times);
        let file = rig.file("all.yaml", manifests(&rig, objects, 500 * times));
        row(
            &format!("`-f` of {objects} objects, and {writes} writes to one configuration"),
            &["-f", &file],
            writes,
        );
    }
    let pipe = unread_pipe(&rig);
    row(
        "`--termination-log` is a pipe that nobody reads",
        &["service/webhook", "--termination-log", &pipe],
        0,
    );
}

fn descriptors() {
    heading(
        "`check --all` under `ulimit -n 256` | API servers | Time | Most descriptors seen open",
    );
    for (count, reconciler, servers) in [
        (20, "lease", "one"),
        (200, "lease", "one"),
        (200, "none", "sampled"),
    ] {
        let cluster = Cluster::private(&[&format!("--endpoint-reconciler-type={reconciler}")]);
        let rigs = many_services(&cluster, count);
        sleep(Duration::from_secs(2));
        let check = rigs[0].gate(&["check", "--all"]).command();
        let mut gate = Running::start(with_descriptors(256, &check), Vec::new());
        let (folder, mut most) = (format!("/proc/{}/fd", gate.process.0.id()), 0);
        // The gate's own deadline ends this loop.
        while gate.is_running() {
            most = most.max(std::fs::read_dir(&folder).map_or(0, Iterator::count));
            sleep(Duration::from_millis(2));
        }
        let report = gate.finish();
        assert_eq!(report.assert_ready().webhooks().len(), count);
        println!(
            "| {count} Services | {servers} | {:.0} ms | {most} |",
            millis(report.elapsed)
        );
    }
}
