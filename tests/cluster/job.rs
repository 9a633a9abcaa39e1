//! The generated gates: `job` beside the chart, each under its own RBAC, and `rbac` for users and groups.

use std::collections::BTreeSet;
use std::process::Command;

use crate::apply::support::{kubectl, offline, read_by_kubectl};
use crate::lab::*;

const IMAGE: &str = "--image=localhost/webhook-await:1";

fn chart(helm: &str, values: &Value) -> Vec<Value> {
    let helm = std::env::var_os(helm).expect("scripts/test sets HELM3 and HELM4");
    let values = json!({"fullnameOverride": "gate", "image": {"tag": "1"}}).with(values.clone());
    let mut command = Command::new(helm);
    command.args([
        "template",
        "release",
        "-n=ci",
        "--kube-version=1.34.0",
        "-f=-",
    ]);
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/helm-hook"));
    let rendered = Running::start(command, values.to_string().into()).finish();
    read_by_kubectl(&rendered.assert_exit(0).stdout)
}

fn job(flags: &str, input: &str) -> Finished {
    let mut arguments = vec!["job", "--name=gate", "-n=ci", IMAGE];
    arguments.extend(flags.split(' '));
    offline(&arguments, input)
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Option<&'a Value> {
    objects.iter().find(|object| object["kind"] == kind)
}

/// Every single thing that the roles allow.
fn allowed(objects: &[Value]) -> BTreeSet<String> {
    let each = |list: &Value| list.as_array().cloned().unwrap_or(vec![Value::Null]);
    let mut all = BTreeSet::new();
    for role in objects.iter().filter(|object| object["rules"].is_array()) {
        for rule in each(&role["rules"]) {
            let mut rows = vec![role["metadata"]["namespace"].to_string()];
            for field in [
                "verbs",
                "apiGroups",
                "resources",
                "resourceNames",
                "nonResourceURLs",
            ] {
                let longer = |row: &String| {
                    each(&rule[field])
                        .iter()
                        .map(|it| format!("{row} {it}"))
                        .collect::<Vec<_>>()
                };
                rows = rows.iter().flat_map(longer).collect();
            }
            all.extend(rows);
        }
    }
    all
}

/// Each kind with what tells Argo CD when to apply it.
fn timing(objects: &[Value]) -> BTreeSet<String> {
    let line = |object: &Value| {
        let annotations = &object["metadata"]["annotations"];
        let keys = ["sync-wave", "hook", "hook-delete-policy"];
        let values = keys.map(|key| annotations[format!("argocd.argoproj.io/{key}")].to_string());
        format!("{} {values:?}", object["kind"])
    };
    objects.iter().map(line).collect()
}

#[test]
fn a_job_agrees_with_the_chart() {
    let probe = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "p"}, "data": {"a": "on"}});
    let probing = json!({"resource": "issuers.cert-manager.io", "namespace": "x", "objects": [probe], "expect": "deny"});
    for (flags, values) in [
        (
            "service/hook --require=routed",
            json!({"mode": "job", "service": {"name": "hook"}, "require": "routed"}),
        ),
        (
            "vwc/a crd/b.example.com -l=app=x --as=argocd --wave=5 --timeout=90s --on-timeout=continue --probe-resource=pods,bs.example.com",
            json!({"mode": "argocd", "argocd": {"wave": 5}, "targets": ["vwc/a", "crd/b.example.com", "-l app=x"],
                "timeout": "90s", "onTimeout": "continue", "probe": {"resource": "pods,bs.example.com"}}),
        ),
        (
            "service/x/hook --as=argocd --service-port=8443 --metrics --require=called --probe=- --expect=deny \
             --probe-resource=issuers.cert-manager.io --probe-namespace=x --stable-for=1500ms --min-ready=2",
            json!({"mode": "argocd", "service": {"name": "hook", "namespace": "x", "port": 8443}, "require": "called",
                "rbac": {"metrics": true}, "probe": probing, "extraArgs": ["--stable-for=1500ms", "--min-ready=2"]}),
        ),
    ] {
        let ours = read_by_kubectl(&job(flags, &probe.to_string()).assert_exit(0).stdout);
        for helm in ["HELM3", "HELM4"] {
            let theirs = chart(helm, &values);
            let release =
                json!({"app.kubernetes.io/instance": null, "app.kubernetes.io/managed-by": null});
            let mut spec = of_kind(&theirs, "Job").unwrap()["spec"].clone();
            spec = spec.with(json!({"template": {"metadata": {"labels": release}}}));
            // The chart names its container and volume after itself.
            let spec: Value = spec
                .to_string()
                .replace("helm-hook", "webhook-await")
                .parse()
                .unwrap();
            assert_eq!(of_kind(&ours, "Job").unwrap()["spec"], spec, "{flags}");
            assert_eq!(allowed(&ours), allowed(&theirs), "{flags}");
            assert_eq!(timing(&ours), timing(&theirs), "{flags}");
            let probes = |objects: &[Value]| {
                let text = of_kind(objects, "ConfigMap")?["data"]["objects.yaml"].as_str()?;
                Some(read_by_kubectl(text))
            };
            assert_eq!(probes(&ours), probes(&theirs), "{flags}");
        }
    }
}

#[test]
fn an_init_container_is_the_jobs_container() {
    let whole = job("service/hook -o=json --probe-resource=pods", "").report;
    let part = job(
        "service/hook -o=json --probe-resource=pods --as=init-container",
        "",
    )
    .report;
    let (pod, rbac) = whole["items"].as_array().unwrap().split_last().unwrap();
    assert_eq!(part["items"], json!(rbac));
    assert_eq!(
        part["podSpec"]["initContainers"],
        pod["spec"]["template"]["spec"]["containers"]
    );
    assert_eq!(part["podSpec"]["serviceAccountName"], "gate");
}

#[test]
fn a_changed_job_can_be_applied_over_the_last() {
    let rig = Rig::new("job");
    for timeout in ["1m", "2m", "2m"] {
        let printed = offline(
            &[
                "job",
                "service/webhook",
                IMAGE,
                "--require=routed",
                "-n",
                &rig.name,
                "--timeout",
                timeout,
            ],
            "",
        );
        kubectl(&["apply", "-f=-"], &printed.assert_exit(0).stdout).assert_exit(0);
    }
    let jobs = rig.api.get(&rig.path("batch/v1", "jobs"));
    assert_eq!(jobs["items"].as_array().unwrap().len(), 2);
}

#[test]
fn what_a_pod_cannot_do_is_refused() {
    for (flags, words) in [
        ("-f=-", "a pod cannot read these files"),
        ("service/a --require=called", "--probe-resource"),
        ("service/a --name=A", "not a valid name"),
        ("service/a --image=$(X)", "write it like"),
    ] {
        let refused = job(flags, "");
        assert!(refused.assert_exit(2).stderr.contains(words), "{refused}");
    }
}

#[test]
fn a_user_or_a_group_gets_the_grant_for_dry_runs_only() {
    for holder in ["--user", "--group"] {
        let rig = Rig::new("holder");
        let name = format!("oidc:\"Ann\\é\"@{}", rig.name);
        let probing = [
            "--probe-resource=configmaps",
            "--probe-namespace",
            &rig.name,
        ];
        let printed = rig
            .gate(&["rbac", "service/webhook", holder, &name])
            .args(&probing)
            .run();
        if !rig.cluster.has_policies() {
            assert!(printed.assert_exit(2).stderr.contains("--no-policy"));
            continue;
        }
        assert!(!printed.assert_exit(0).stdout.contains("ServiceAccount"));
        kubectl(&["apply", "-f=-"], &printed.stdout).assert_exit(0);
        let identity = match holder {
            "--user" => ["--as", &name, "--as-group", "others"],
            _ => ["--as", "someone", "--as-group", &name],
        };
        let create = |dry_run: &str| {
            let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "c-"}});
            let command = [
                "create",
                "-f=-",
                "-n",
                &rig.name,
                "--validate=false",
                dry_run,
            ];
            kubectl(&[&command[..], &identity].concat(), &object.to_string())
        };
        eventually("a real write is denied", || {
            create("--dry-run=none").stderr.contains("only dry runs")
        });
        create("--dry-run=server").assert_exit(0);
    }
}

fn assert_policy_came_first(rig: &Rig, gate: &str) {
    let name = format!("{gate}.{}.webhook-await", rig.name);
    let version = |path: String| {
        let version = rig.api.get(&path)["metadata"]["resourceVersion"].take();
        version.as_str().unwrap().parse::<u64>().unwrap()
    };
    let policy =
        format!("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/{name}");
    let grant = rig.path(
        "rbac.authorization.k8s.io/v1",
        &format!("rolebindings/{name}.dry-runs"),
    );
    assert!(version(policy) < version(grant));
}

/// Installs the gate `name` with the chart, `job` or `rbac`, and returns the arguments of its `wait`.
fn install(rig: &Rig, generator: &str, name: &str) -> Vec<String> {
    let (namespace, port) = (&rig.name, rig.service_port);
    let probing = format!(
        "service/webhook -n={namespace} --probe-resource=configmaps --probe-namespace={namespace}"
    );
    let has_policy = rig.cluster.has_policies();
    let generate = |line: String| {
        let line = format!(
            "{line} {probing} --service-port={port} --no-policy={}",
            !has_policy
        );
        let printed = offline(&Vec::from_iter(line.split(' ')), "");
        kubectl(&["apply", "-f=-"], &printed.assert_exit(0).stdout).assert_exit(0);
    };
    match generator {
        "rbac" => {
            generate(format!("rbac --service-account={name}"));
            return format!("wait {probing}")
                .split(' ')
                .map(String::from)
                .collect();
        }
        "job" => generate(format!("job --name={name} {IMAGE}")),
        helm => {
            let values = json!({"mode": "job", "fullnameOverride": name, "service": {"name": "webhook", "port": port},
                "probe": {"resource": "configmaps", "namespace": namespace}, "rbac": {"policy": has_policy}});
            let mut command = Command::new(std::env::var_os(helm).unwrap());
            command.args([
                "install",
                name,
                concat!(env!("CARGO_MANIFEST_DIR"), "/helm-hook"),
                "-n",
                namespace,
                "-f=-",
            ]);
            Running::start(command, values.to_string().into())
                .finish()
                .assert_exit(0);

            if has_policy {
                assert_policy_came_first(rig, name);
            }
        }
    }
    let jobs = rig.api.get(&rig.path("batch/v1", "jobs"));
    let pods = jobs["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|job| &job["spec"]["template"]["spec"]);
    let pod = pods
        .into_iter()
        .find(|pod| pod["serviceAccountName"] == name)
        .unwrap();
    serde_json::from_value(pod["containers"][0]["args"].clone()).unwrap()
}

#[test]
fn each_generated_gate_stays_shut_behind_a_proxy_and_opens_without_one() {
    let cases = [("Fail", "HELM3"), ("Ignore", "HELM4")]
        .map(|case| [(case, true), (case, false)])
        .concat();
    in_parallel(2, &cases, |&((policy, helm), is_proxied)| {
        let mut rig = Rig::new("generated");
        if is_proxied {
            rig.behind_proxy("503 Service Unavailable");
        }
        rig.pod().service();
        let gates = [(helm, "chart"), ("job", "job"), ("rbac", "rbac")]
            .map(|(generator, name)| (name, install(&rig, generator, name)));
        rig.hook(json!({"failurePolicy": policy}));
        for (name, arguments) in gates {
            let token = rig.api.create(
                &rig.core(&format!("serviceaccounts/{name}/token")),
                &json!({"spec": {}}),
            );
            let kubeconfig = kubeconfig(&rig.api.url, token["status"]["token"].as_str().unwrap());
            let mut gate = rig
                .gate(&[])
                .without("-n")
                .args(&arguments)
                .env("KUBECONFIG", kubeconfig)
                .spawn();
            match (is_proxied, policy) {
                (false, _) => _ = gate.finish().assert_proof("called"),
                (true, "Fail") => _ = gate.shut_on("api-server-proxy"),
                (true, _) => _ = gate.shut_on("api-server-error"),
            }
        }
    });
}
