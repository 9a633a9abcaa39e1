//! `apply` beside kubectl, and `plan` as a bundle grows.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use crate::lab::*;
use crate::measure::{Cost, cost, heading, median, millis};

const RUNS: usize = 7;

pub fn run() {
    without_a_webhook();
    after_a_webhook();
    many_crds();
    planning();
    mutual_webhooks();
}

fn object(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}).with(fields)
}

fn settings(number: usize) -> Value {
    object(
        "v1",
        "ConfigMap",
        &format!("c{number}"),
        json!({"data": {"a": "b"}}),
    )
}

fn deployment(name: &str) -> Value {
    let template = pod_template().with(json!({"metadata": {"labels": {"app": name}}}));
    let spec =
        json!({"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template});
    object("apps/v1", "Deployment", name, json!({"spec": spec}))
}

/// One of a mix of objects that no webhook sees.
pub fn plain(number: usize) -> Value {
    match number % 5 {
        0 => deployment(&format!("d{number}")),
        1 => object("v1", "ServiceAccount", &format!("a{number}"), json!({})),
        2 => object(
            "v1",
            "Secret",
            &format!("s{number}"),
            json!({"stringData": {"a": "b"}}),
        ),
        _ => settings(number),
    }
}

pub fn file(rig: &Rig, objects: impl IntoIterator<Item = Value>) -> String {
    let documents = objects.into_iter().map(|object| format!("---\n{object}\n"));
    rig.file("bundle.yaml", documents.collect::<String>())
}

pub fn apply(rig: &Rig, file: &str, is_ours: bool) -> Cost {
    let mut command = Command::new(if is_ours { binary() } else { "kubectl".into() });
    command.args(["apply", "-f", file, "-n", &rig.name]);
    cost(command.arg(if is_ours {
        "--dial=direct"
    } else {
        "--server-side"
    }))
}

pub fn row(name: &str, figures: &[f64]) {
    let worst = figures.iter().copied().fold(f64::NAN, f64::max);
    println!(
        "| {name} | {:.0} ms | {worst:.0} ms |",
        median(figures.iter().copied())
    );
}

/// The tools take turns, each time in a new namespace.
fn without_a_webhook() {
    let mut times = [Vec::new(), Vec::new()];
    for run in 0..2 * RUNS {
        let rig = Rig::new("plain");
        let cost = apply(&rig, &file(&rig, (0..500).map(plain)), run % 2 == 0);
        assert_eq!(cost.code, Some(0));
        times[run % 2].push(millis(cost.wall));
    }
    heading("500 objects, no webhook | Median | Worst");
    row("`webhook-await apply`", &times[0]);
    row("`kubectl apply --server-side`", &times[1]);
}

/// The webhook starts to listen at moments spread evenly over a second.
fn after_a_webhook() {
    let mut lags = [Vec::new(), Vec::new()];
    for run in 0..2 * RUNS {
        let mut rig = Rig::new("held");
        rig.silent_pod(true).service().hook(json!({}));
        rig.until_refused("failed calling webhook");
        let entries = json!({"webhooks": [rig.entry("hook")]});
        let api_version = "admissionregistration.k8s.io/v1";
        let configuration = object(
            api_version,
            "ValidatingWebhookConfiguration",
            &rig.name,
            entries,
        );
        let file = file(
            &rig,
            [configuration].into_iter().chain((0..20).map(settings)),
        );
        let install = || {
            let mut tries = (0..60).map(|tried| {
                thread::sleep(Duration::from_secs(u64::from(tried > 0)));
                apply(&rig, &file, run % 2 == 0)
            });
            tries.find(|cost| cost.code == Some(0)).unwrap().ended
        };
        let lag = thread::scope(|scope| {
            let installing = scope.spawn(install);
            thread::sleep(Duration::from_millis(3000 + (run / 2 * 1000 / RUNS) as u64));
            let _server = rig.server(rig.pods[0].address, serve());
            let works = Instant::now();
            installing.join().unwrap() - works
        });
        lags[run % 2].push(millis(lag));
    }
    println!();
    heading("From a webhook's working to the last of its 20 objects | Median | Worst");
    row("`webhook-await apply`", &lags[0]);
    row("kubectl, retried each second", &lags[1]);
}

/// Of every hundred objects, four are a webhook in a namespace of its own, and the rest are intercepted by it.
fn planning() {
    let rig = Rig::new("plan");
    let each = |number: usize| {
        let namespace = format!("n{}", number / 100);
        let object = match number % 100 {
            0 => return object("v1", "Namespace", &namespace, json!({})),
            1 => {
                let entry = rig.entry("hook").with(json!({
                    "clientConfig": {"service": {"namespace": namespace}},
                    "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}));
                let (api_version, kind) = (
                    "admissionregistration.k8s.io/v1",
                    "ValidatingWebhookConfiguration",
                );
                return object(api_version, kind, &namespace, json!({"webhooks": [entry]}));
            }
            2 => object(
                "v1",
                "Service",
                "webhook",
                json!({"spec": {"selector": {"app": "webhook"}}}),
            ),
            3 => deployment("webhook"),
            _ => settings(number),
        };
        object.with(json!({"metadata": {"namespace": namespace}}))
    };
    println!();
    heading("`plan`: objects | Webhooks | Time | Peak memory");
    for count in [12_500, 25_000, 50_000] {
        let mut command = Command::new(binary());
        command.args(["plan", "-f", &file(&rig, (0..count).map(each))]);
        let costs: Vec<Cost> = (0..3).map(|_| cost(&command)).collect();
        let webhooks = count / 100;
        assert!(
            costs[0]
                .stdout
                .ends_with(&format!("{webhooks} webhooks to wait for\n"))
        );
        let time = median(costs.iter().map(|cost| millis(cost.cpu)));
        println!(
            "| {count} | {webhooks} | {time:.0} ms of CPU | {:.0} MiB |",
            costs[0].mebibytes
        );
    }
}

/// Each server's pods are covered by every webhook, so the plan must start them one after another.
fn mutual_webhooks() {
    let rig = Rig::new("mutual");
    let webhook = |number: usize| {
        let name = format!("w{number}");
        let entry = json!({"clientConfig": {"service": {"name": name}}, "namespaceSelector": null, "rules": [rule("", "pods")]});
        let entries = json!({"webhooks": [rig.entry("hook").with(entry)]});
        [
            object(
                "admissionregistration.k8s.io/v1",
                "ValidatingWebhookConfiguration",
                &name,
                entries,
            ),
            object(
                "v1",
                "Service",
                &name,
                json!({"spec": {"selector": {"app": name}}}),
            ),
            deployment(&name).with(json!({"spec": {"replicas": 1}})),
        ]
    };
    println!();
    heading("`plan`: webhooks that all cover pods | Time | Peak memory");
    for count in [400, 4000] {
        let mut command = Command::new(binary());
        command.args([
            "plan",
            "-n",
            &rig.name,
            "-f",
            &file(&rig, (0..count).flat_map(webhook)),
        ]);
        let costs: Vec<Cost> = (0..3).map(|_| cost(&command)).collect();
        assert!(
            costs[0]
                .stdout
                .ends_with(&format!("{count} webhooks to wait for\n"))
        );
        let time = median(costs.iter().map(|cost| millis(cost.cpu)));
        println!(
            "| {count} | {time:.0} ms of CPU | {:.0} MiB |",
            costs[0].mebibytes
        );
    }
}

/// One webhook covers them all.
fn wait_on_many_kinds(rig: &mut Rig, objects: impl Iterator<Item = Value>) {
    let rules = json!({"rules": [rule("", "configmaps"), rule("*", "widgets")]});
    rig.pod().service().hook(rules).until_called();
    let wait = rig.gate(&["wait", "-f", &file(rig, objects)]).command();
    let report = Running::start(scenes::with_descriptors(256, &wait), Vec::new()).finish();
    assert_eq!(report.assert_ready().webhooks()[0]["proof"], "called");
    let elapsed = report.elapsed;
    println!("\n`wait -f` on those 300 kinds, under `ulimit -n 256`, opens after {elapsed:.1?}.");
}

/// Each tool gets a cluster of its own, as every CRD slows the next. kubectl needs two commands and a wait between them.
fn many_crds() {
    println!();
    heading("300 CRDs with one object each | Time | API requests");
    for is_ours in [true, false] {
        let cluster = Cluster::private(&[]);
        let mut rig = Rig::on(&cluster, "kinds");
        let crd = |number: usize| {
            let schema = json!({"openAPIV3Schema": {"type": "object"}});
            let spec = json!({"group": format!("g{number}.example.com"), "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]});
            object(
                "apiextensions.k8s.io/v1",
                "CustomResourceDefinition",
                &format!("widgets.g{number}.example.com"),
                json!({"spec": spec}),
            )
        };
        let widget = |number| {
            object(
                &format!("g{number}.example.com/v1"),
                "Widget",
                "w",
                json!({}),
            )
        };
        let run = |program: &str, arguments: &[&str]| {
            let mut command = Command::new(program);
            let cost = cost(
                command
                    .args(arguments)
                    .args(["-n", &rig.name])
                    .env("KUBECONFIG", &rig.admin().kubeconfig),
            );
            assert_eq!(cost.code, Some(0), "{}", cost.stdout);
            cost.wall
        };
        let time = if is_ours {
            run(
                &binary(),
                &[
                    "apply",
                    "-f",
                    &file(&rig, (0..300).map(crd).chain((0..300).map(widget))),
                ],
            )
        } else {
            let crds = file(&rig, (0..300).map(crd));
            run("kubectl", &["apply", "--server-side", "-f", &crds])
                + run(
                    "kubectl",
                    &[
                        "wait",
                        "--for=condition=Established",
                        "crd/widgets.g299.example.com",
                    ],
                )
                + run(
                    "kubectl",
                    &[
                        "apply",
                        "--server-side",
                        "-f",
                        &file(&rig, (0..300).map(widget)),
                    ],
                )
        };
        let name = if is_ours {
            "`webhook-await apply`"
        } else {
            "`kubectl apply --server-side`, twice"
        };
        let requests = rig.admin().requests().len();
        println!("| {name} | {:.1} s | {requests} |", time.as_secs_f64());
        if !is_ours {
            wait_on_many_kinds(&mut rig, (0..300).map(widget));
        }
        // A rig that is dropped asserts that its accounts wrote nothing.
        std::mem::forget(rig);
    }
}
