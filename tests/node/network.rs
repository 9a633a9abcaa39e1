//! Faults that only a real pod network shows.

use serde_json::{Value, json};

use crate::site::Site;
use crate::tools::{BINARY, Helm, eventually, items, kubectl, on_node, run};

#[test]
fn a_firewall_before_the_pods_fails_the_install_and_names_the_port() {
    let site = Site::new("firewall");
    // No other test's pods use this port.
    let rule = "FORWARD -s 10.200.0.1 -p tcp --dport 9443 -j DROP";
    on_node(&format!("iptables -w -I {rule}")).ok();
    let mut webhook = site.webhook(0, false);
    webhook["port"] = json!(9443);
    webhook["readinessProbe"] = json!(true);
    site.deploy_webhook(Helm::V4, &webhook).ok();
    kubectl(&format!(
        "rollout status deployment policy -n {} --timeout 3m",
        site.system
    ))
    .ok();

    let mut app = site.app(true);
    app["gate"]["timeout"] = json!("20s");
    let install = site.deploy_app(Helm::V4, &app);
    let fix = install
        .stderr
        .split_once("fix:")
        .map(|(_, rest)| rest.to_owned());
    install.fails_with(&["api-server-blocked", "fix:"]);
    assert!(
        fix.as_ref().is_some_and(|fix| fix.contains("9443")),
        "{fix:?}"
    );
    site.create(json!({"owner": "test"}), "")
        .fails_with(&["failed calling webhook"]);

    on_node(&format!("iptables -w -D {rule}")).ok();
    Helm::V4
        .run(&format!("uninstall app -n {}", site.apps))
        .ok();
    site.deploy_app(Helm::V4, &site.app(true)).ok();
}

#[test]
fn check_finds_the_one_bad_replica_in_three_by_port_forward() {
    let site = Site::new("replica");
    let mut values = site.webhook(0, false);
    values["readinessProbe"] = json!(true);
    values["port"] = json!(7443);
    values["replicas"] = json!(2);
    site.deploy_webhook(Helm::V4, &values).ok();
    // The same server under another CA.
    values["replicas"] = json!(1);
    values["checkedNamespace"] = json!("none");
    Helm::V4
        .with(
            &format!("install stray examples/charts/webhook -n {}", site.system),
            &values,
        )
        .ok();
    for name in ["policy", "stray"] {
        kubectl(&format!(
            "rollout status deployment {name} -n {} --timeout 3m",
            site.system
        ))
        .ok();
    }
    // The gate, unlike the API server beside it, is refused the pods' port: only a port-forward can work.
    let group = 7443;
    run(
        "iptables",
        &format!("-w -I OUTPUT -p tcp --dport 7443 -m owner --gid-owner {group} -j REJECT"),
        "",
    )
    .ok();
    let gate = |line: &str| {
        run(
            "setpriv",
            &format!(
                "--regid {group} --clear-groups {BINARY} {line} {}",
                site.target()
            ),
            "",
        )
    };
    gate("wait --timeout 3m").ok();

    let selector = r#"{"spec":{"selector":{"app.kubernetes.io/instance":null}}}"#;
    kubectl(&format!(
        "patch service policy -n {} -p {selector}",
        site.system
    ))
    .ok();
    eventually("three endpoints", || {
        let slices = kubectl(&format!(
            "get endpointslices -n {} -l kubernetes.io/service-name=policy -o json",
            site.system
        ));
        items(&slices.json()["items"][0]["endpoints"]).len() == 3
    });

    let check = gate("check -o json");
    assert_eq!(check.code, Some(1), "{}{}", check.stdout, check.stderr);
    let report: Value = serde_json::from_str(&check.stdout).unwrap();
    let webhook = &report["webhooks"][0];
    assert_eq!(webhook["stage"], "tls", "{report}");
    assert_eq!(items(&webhook["endpoints"]).len(), 3, "{report}");
    let message = webhook["message"].as_str().unwrap();
    assert!(message.contains(&site.replicas("stray")[0]), "{report}");
    assert!(
        site.replicas("policy")
            .iter()
            .all(|pod| !message.contains(pod)),
        "{report}"
    );
}
