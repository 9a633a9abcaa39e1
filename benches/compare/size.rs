//! What the gate costs on a healthy webhook, on many, in a big cluster and over a long wait.

use std::process::Command;
use std::time::Duration;

use crate::lab::*;
use crate::measure::{Cost, cost, heading, median, millis};

/// The gate stays shut for a second on a configuration that may be new.
fn let_it_age(rig: &Rig) {
    rig.until_called();
    std::thread::sleep(Duration::from_secs(3));
}

/// Runs the gate, and counts its requests.
fn gate(rig: &Rig, arguments: &[&str], code: i32) -> (Cost, usize) {
    let before = rig.admin().requests().len();
    let cost = cost(&rig.wait().args(arguments).command());
    assert_eq!(cost.code, Some(code), "{}", cost.stdout);
    (cost, rig.admin().requests().len() - before)
}

pub fn healthy() {
    let mut rig = Rig::new("healthy");
    let_it_age(rig.pod().pod().pod().service().hook(json!({})));
    let object = rig.file(
        "object.json",
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "x"}}).to_string(),
    );
    let mut kubectl = Command::new("kubectl");
    kubectl.env("KUBECONFIG", &rig.admin().kubeconfig).args([
        "create",
        "--dry-run=server",
        "-n",
        &rig.name,
        "-f",
        &object,
    ]);
    let runs: Vec<_> = (0..21)
        .map(|_| [cost(&rig.wait().command()), cost(&kubectl)])
        .collect();
    assert!(runs.iter().flatten().all(|run| run.code == Some(0)));
    heading("Command | Median of 21 | Peak memory");
    for (index, name) in ["webhook-await wait", "kubectl create --dry-run=server"]
        .iter()
        .enumerate()
    {
        let memory = runs
            .iter()
            .map(|run| run[index].mebibytes)
            .fold(0.0, f64::max);
        println!(
            "| `{name}` | {:.0} ms | {memory:.1} MiB |",
            median(runs.iter().map(|run| millis(run[index].wall)))
        );
    }
    slow();
}

fn slow() {
    let mut rig = Rig::new("slow");
    rig.pod_with(serve().answer(|request| {
        std::thread::sleep(Duration::from_millis(2500));
        request.allow()
    }));
    let_it_age(rig.service().hook(json!({"timeoutSeconds": 10})));
    let report = rig.wait().run();
    let elapsed = report.assert_proof("called").elapsed;
    println!("\nA webhook that takes 2.5 s to answer opens the gate after {elapsed:.1?}.");
}

pub fn scale() {
    heading(
        "Webhooks on 3 replicas | Median of 3 | CPU | Peak memory | API requests | Most connections to one pod",
    );
    let shapes = [(false, true), (true, true), (true, false)];
    let sizes = |(own_paths, keeps_alive)| [50, 500].map(|count| (count, own_paths, keeps_alive));
    for (count, own_paths, keeps_alive) in shapes.into_iter().flat_map(sizes) {
        let mut rig = Rig::new("scale");
        let server = || match keeps_alive {
            true => serve().keep_alive(),
            false => serve(),
        };
        rig.pod_with(server())
            .pod_with(server())
            .pod_with(server())
            .service();
        let entry = |n: usize| {
            // With paths of their own they share no probe. A dry run then calls only the first, so that the
            // connections are mostly the gate's.
            let own = at_path(&format!("/admit-{n}"))
                .with(json!({"objectSelector": {"matchLabels": {"hook": n.to_string()}}}));
            let policy =
                json!({"failurePolicy": if n.is_multiple_of(2) { "Fail" } else { "Ignore" }});
            rig.entry(&format!("hook-{n}"))
                .with(policy)
                .with(if own_paths && n > 0 { own } else { json!({}) })
        };
        let entries: Vec<Value> = (0..count).map(entry).collect();
        let_it_age(rig.hooks(VALIDATING, &entries));
        rig.traffic.lock().unwrap().peak_connections = 0;
        let runs: Vec<_> = (0..3).map(|_| gate(&rig, &[], 0)).collect();
        let (wall, cpu) = (
            median(runs.iter().map(|(run, _)| millis(run.wall))),
            median(runs.iter().map(|(run, _)| millis(run.cpu))),
        );
        let memory = runs
            .iter()
            .map(|(run, _)| run.mebibytes)
            .fold(0.0, f64::max);
        let requests = runs.iter().map(|(_, requests)| requests).max().unwrap();
        let (shape, connections) = match own_paths {
            true => (
                if keeps_alive {
                    "a path each"
                } else {
                    "a path each, and the server closes each connection"
                },
                rig.traffic.lock().unwrap().peak_connections.to_string(),
            ),
            false => ("alike, all called by each dry run", "-".into()),
        };
        println!(
            "| {count}, {shape} | {wall:.0} ms | {cpu:.0} ms | {memory:.1} MiB | {requests} | {connections} |"
        );
    }
}

pub fn idle() {
    type Break = fn(&mut Rig) -> &mut Rig;
    let faults: [(&str, Break); 4] = [
        ("nothing listens", |r| {
            r.silent_pod(true)
                .silent_pod(true)
                .silent_pod(true)
                .service()
                .hook(json!({}))
        }),
        ("wrong CA", |r| {
            r.pod()
                .pod()
                .pod()
                .service()
                .hook(bundle(Cert::ca("other").pem))
        }),
        ("firewall", |r| {
            r.pod()
                .pod()
                .pod()
                .service()
                .hook(json!({"timeoutSeconds": 2}))
                .firewall()
        }),
        ("firewall, fails open", |r| {
            r.pod()
                .pod()
                .pod()
                .service()
                .hook(json!({"timeoutSeconds": 2, "failurePolicy": "Ignore"}))
                .firewall()
        }),
    ];
    heading("One minute on 3 replicas | Share of a core | API requests a second | Peak memory");
    let rows = in_parallel(faults.len(), &faults, |(name, fault)| {
        let (run, requests) = gate(fault(&mut Rig::new("idle")), &["--timeout", "1m"], 1);
        let seconds = run.wall.as_secs_f64();
        format!(
            "| {name} | {:.2}% | {:.2} | {:.1} MiB |",
            100.0 * run.cpu.as_secs_f64() / seconds,
            requests as f64 / seconds,
            run.mebibytes
        )
    });
    println!("{}", rows.join("\n"));
}

pub fn big() {
    let mut rig = Rig::new("big");
    let field = json!({"type": "string", "description": "What this field is for, at the length that real ones have. ".repeat(6)});
    let fields: serde_json::Map<_, _> = (0..500)
        .map(|n| (format!("field{n}"), field.clone()))
        .collect();
    let schema = json!({"type": "object", "properties": fields});
    let numbers = |count: usize| (0..count).collect::<Vec<_>>();
    in_parallel(2, &numbers(500), |n| {
        let (group, names) = (
            format!("group{}.example.com", n / 10),
            json!({"plural": format!("kind{n}s"), "kind": format!("Kind{n}")}),
        );
        let crd = json!({"metadata": {"name": format!("kind{n}s.{group}")}, "spec": {"group": group, "names": names}});
        rig.api
            .create(CRDS, &rig.crd_object(&schema, &["v1"]).with(crd));
    });
    in_parallel(4, &numbers(5000), |n| {
        let unrelated =
            json!({"metadata": {"name": format!("other-{n}"), "labels": {"app": "other"}}});
        rig.api
            .create(&rig.core("pods"), &pod_template().with(unrelated));
    });
    for n in 0..99 {
        let elsewhere = json!({"clientConfig": {"service": {"name": format!("other-{n}")}}, "rules": [rule("absent.example.com", "things")]});
        let entries: Vec<Value> = (0..3)
            .map(|hook| {
                rig.entry(&format!("other-{n}-{hook}"))
                    .with(elsewhere.clone())
            })
            .collect();
        rig.configuration(VALIDATING, &format!("other-{n}"), &entries);
    }
    let_it_age(rig.pod().pod().pod().service().hook(json!({})));
    heading(&format!(
        "500 CRDs of {} kB, 100 configurations, 5,000 pods | Median of 3 | CPU | Peak memory | API requests",
        schema.to_string().len() / 1000
    ));
    for target in ["service/webhook".to_owned(), format!("vwc/{}", rig.name)] {
        rig.targets = vec![target.clone()];
        let mut runs = [(); 3].map(|()| gate(&rig, &[], 0));
        runs.sort_by_key(|(run, _)| run.wall);
        let (run, requests) = &runs[1];
        let kind = target.split('/').next().unwrap();
        println!(
            "| `wait {kind}/NAME` | {:.0} ms | {:.0} ms | {:.1} MiB | {requests} |",
            millis(run.wall),
            millis(run.cpu),
            run.mebibytes
        );
    }
}
