//! `watch` while a webhook breaks and mends, read by its port, by the real Prometheus and by the chart's alerts.

use std::process::{Command, Stdio};

use crate::lab::*;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/helm-hook");

#[test]
fn it_follows_a_webhook_that_comes_breaks_mends_and_goes() {
    let mut rig = Rig::new("watch");
    rig.pod().service();
    let selector = format!("rig={}", rig.name);
    let watcher = Watcher::start(rig.gate(&["watch", "-l", &selector, "--interval", "1s"]));
    let labels = format!(r#"target="vwc/{}",webhook="hook.{}""#, rig.name, rig.group);
    let (ready, not_ready) = (
        format!("ready{{{labels}}} 1"),
        format!("ready{{{labels}}} 0"),
    );
    let failing = |cause: &str| format!(r#"failing{{{labels},cause="{cause}"}} 1"#);

    rig.hook(json!({}));
    watcher.until_it_shows(&[
        &ready,
        "blind 0",
        &format!("certificate_overdue{{{labels}}} 0"),
    ]);
    rig.set_ready(0, false);
    watcher.until_it_shows(&[&not_ready, &failing("pods-not-ready")]);
    rig.set_ready(0, true);
    watcher.until_it_shows(&[&ready]);
    rig.firewall();
    watcher.until_it_shows(&[&not_ready, &failing("api-server-blocked")]);
    rig.faults.clear();
    watcher.until_it_shows(&[&ready]);
    rig.api.delete(&format!("{VALIDATING}/{}", rig.name));
    eventually("its series are gone", || {
        !watcher.get("/metrics").1.contains(&labels)
    });

    assert_eq!([watcher.get("/healthz").0, watcher.get("/").0], [200, 404]);
    let changes = watcher.terminate();
    let of_the_webhook = changes
        .iter()
        .filter(|change| change["webhook"] == format!("hook.{}", rig.group));
    let mut events: Vec<&str> = of_the_webhook
        .map(|change| change["event"].as_str().unwrap())
        .collect();
    events.dedup();
    assert_eq!(
        events,
        ["ready", "failing", "ready", "failing", "ready", "removed"]
    );
}

#[test]
fn it_is_blind_while_the_api_server_is_down() {
    let rig = working("watch-blind");
    let mut server = rig.cluster.api_server(&[]);
    let through = kubeconfig(&rig.cluster.through(&server).api.url, &rig.admin().token);
    let command = rig.gate(&["watch", "service/webhook", "--interval", "1s"]);
    let watcher = Watcher::start(command.env("KUBECONFIG", through));
    let ready = |value: u8| {
        format!(
            r#"ready{{target="vwc/{}",webhook="hook.{}"}} {value}"#,
            rig.name, rig.group
        )
    };
    watcher.until_it_shows(&[&ready(1), "blind 0"]);
    server.stop();
    watcher.until_it_shows(&[&ready(0), "blind 1"]);
    assert_eq!(watcher.get("/healthz").0, 200);
    server.restart();
    watcher.until_it_shows(&[&ready(1), "blind 0"]);
}

fn tool(variable: &str) -> Command {
    Command::new(std::env::var_os(variable).expect("run this with scripts/test"))
}

/// The chart's alerts, as a rule file.
fn alerts(rig: &Rig) -> String {
    let values = "mode=watch,require=direct,watch.prometheusRule.enabled=true";
    let mut helm = tool("HELM3");
    helm.args([
        "template",
        "w",
        CHART,
        "-n",
        "monitoring",
        "--set",
        values,
        "-s",
        "templates/alerts.yaml",
    ]);
    let rendered = helm.output().unwrap();
    assert!(rendered.status.success(), "{rendered:?}");
    let rule: Value = serde_saphyr::from_slice(&rendered.stdout).unwrap();
    rig.file("alerts.json", rule["spec"].to_string())
}

#[test]
fn promtool_fires_each_alert_only_when_it_should() {
    let rig = Rig::new("alerts");
    alerts(&rig);
    let tests = rig.file("tests.yaml", include_str!("watch/alerts.yaml"));
    let output = tool("PROMTOOL")
        .args(["test", "rules", &tests])
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}

#[test]
fn prometheus_scrapes_it() {
    let mut rig = Rig::new("scraped");
    rig.pod().service().hook(bundle(Cert::ca("other").pem));
    let watcher = Watcher::start(rig.gate(&["watch", "service/webhook"]));
    let target = json!({"targets": [watcher.address], "labels": {"namespace": "monitoring", "service": "w-helm-hook"}});
    let job = json!({"job_name": "w-helm-hook", "static_configs": [target]});
    let settings = json!({"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "rule_files": [alerts(&rig)], "scrape_configs": [job]});
    let settings = rig.file("prometheus.json", settings.to_string());
    let address = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string();
    let mut prometheus = tool("PROMETHEUS");
    prometheus.args(["--config.file", &settings, "--web.listen-address", &address]);
    prometheus.args(["--storage.tsdb.path", &format!("{settings}.data")]);
    let _running = Process(prometheus.stderr(Stdio::null()).spawn().unwrap());
    let has = |query: &str, words: &str| {
        get_page(&address, &format!("/api/v1/query?query={query}"))
            .1
            .contains(words)
    };
    eventually("Prometheus has the cause", || {
        has("webhook_await_failing", "ca-mismatch")
    });
    eventually("the alert is pending", || has("ALERTS", "WebhookFailing"));
}

/// No kubelet runs here, so the test runs the pod's arguments, as the pod's account.
#[test]
fn the_charts_pod_is_restricted_and_its_account_earns_the_proof() {
    let rig = working("watch-chart");
    let restricted =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    rig.api
        .patch(&format!("/api/v1/namespaces/{}", rig.name), &restricted);
    let helm = |arguments: &[&str]| {
        let output = tool("HELM3")
            .args(arguments)
            .args(["-n", &rig.name])
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    helm(&[
        "install",
        "w",
        CHART,
        "--set",
        "mode=watch,service.name=webhook,probe.resource=configmaps",
        &format!("--set=rbac.policy={}", rig.cluster.has_policies()),
    ]);
    let mut pod = Value::Null;
    eventually("Pod Security admits its pod", || {
        pod = rig
            .api
            .get(&rig.core("pods?labelSelector=webhook-await/gate"))["items"][0]
            .clone();
        !pod.is_null()
    });
    let token = rig
        .api
        .create(&rig.core("serviceaccounts/w-helm-hook/token"), &json!({}));
    let account = kubeconfig(&rig.api.url, token["status"]["token"].as_str().unwrap());
    let arguments = pod["spec"]["containers"][0]["args"]
        .as_array()
        .unwrap()
        .iter();
    let arguments: Vec<&str> = arguments.map(|word| word.as_str().unwrap()).collect();
    let command = rig.gate(&arguments).args(&["--require=called"]);
    let watcher = Watcher::start(command.env("KUBECONFIG", account));
    let ready = format!(
        r#"ready{{target="vwc/{}",webhook="hook.{}"}} 1"#,
        rig.name, rig.group
    );
    watcher.until_it_shows(&[&ready, "blind 0"]);
    helm(&["uninstall", "w"]);
}
