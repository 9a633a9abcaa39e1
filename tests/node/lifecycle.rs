//! What surrounds the gate's pod while it runs, and what is left afterwards.

use serde_json::{Value, json};

use crate::site::Site;
use crate::tools::{Helm, eventually, items, kubectl};

/// The gate's pod in a namespace, once there is one.
fn await_pod(namespace: &str) -> Value {
    let line = format!("get pods -n {namespace} -l app.kubernetes.io/name=webhook-await -o json");
    let pod = || kubectl(&line).json()["items"][0].clone();
    eventually("the gate's pod", || pod().is_object());
    pod()
}

/// Whether a selector of `matchLabels` picks the object.
fn selects(selector: &Value, object: &Value) -> bool {
    let labels = selector["matchLabels"].as_object().unwrap();
    labels
        .iter()
        .all(|(key, value)| &object["metadata"]["labels"][key] == value)
}

/// The node's network plugin enforces no NetworkPolicy, so this shows only that they are in time and pick the pods.
#[test]
fn the_network_policies_exist_while_a_pre_install_gate_runs() {
    let site = Site::new("policies");
    let mut app = site.app(true);
    app["gate"]["networkPolicy"] =
        json!({"enabled": true, "webhookPodLabels": {"app.kubernetes.io/instance": "policy"}});
    let policies = |namespace: &str| {
        kubectl(&format!("get networkpolicies -n {namespace} -o json")).json()["items"].clone()
    };

    std::thread::scope(|scope| {
        let install = scope.spawn(|| site.deploy_app(Helm::V4, &app));
        let gate = await_pod(&site.apps);
        let [out, into] =
            [&site.apps, &site.system].map(|namespace| policies(namespace)[0]["spec"].clone());
        site.deploy_webhook(Helm::V4, &site.webhook(0, false)).ok();
        install.join().unwrap().ok();

        let webhook =
            kubectl(&format!("get pods -n {} -o json", site.system)).json()["items"][0].clone();
        assert!(selects(&out["podSelector"], &gate) && !selects(&out["podSelector"], &webhook));
        assert_eq!(out["egress"], json!([{}]));
        assert!(selects(&into["podSelector"], &webhook));
        let from = &into["ingress"][0]["from"][0];
        let namespace = kubectl(&format!("get namespace {} -o json", site.apps)).json();
        assert!(
            selects(&from["podSelector"], &gate) && selects(&from["namespaceSelector"], &namespace)
        );
    });
    assert_eq!(
        [policies(&site.apps), policies(&site.system)],
        [json!([]), json!([])]
    );
}

/// Every test's gate runs under that level. This shows that the level is in force, and would stop a laxer pod.
#[test]
fn the_restricted_level_admits_the_gate_and_no_laxer_pod() {
    let site = Site::new("restricted");
    site.deploy_webhook(Helm::V4, &site.webhook(0, true)).ok();

    let values = json!({"mode": "job", "require": "routed", "targets": [site.target()], "securityContext": {"allowPrivilegeEscalation": true}});
    Helm::V4
        .with(&format!("install lax helm-hook -n {}", site.apps), &values)
        .ok();
    let events = format!(
        "get events -n {} --field-selector reason=FailedCreate -o json",
        site.apps
    );
    eventually("the pod to be refused", || {
        items(&kubectl(&events).json()["items"])
            .iter()
            .any(|event| {
                event["message"]
                    .as_str()
                    .unwrap()
                    .contains(r#"violates PodSecurity "restricted"#)
            })
    });
    Helm::V4
        .run(&format!("uninstall lax -n {}", site.apps))
        .ok();
}

#[test]
fn the_gate_runs_at_the_chosen_events_and_no_others() {
    let site = Site::new("events");
    let mut app = site.app(true);
    app["gate"]["timeout"] = json!("10s");
    app["gate"]["hook"] = json!({"events": ["pre-rollback"]});
    // There is no webhook, so whatever runs the gate fails.
    site.deploy_app(Helm::V3, &app).ok();
    site.deploy_app(Helm::V3, &app).ok();
    Helm::V3
        .run(&format!("rollback app 1 -n {}", site.apps))
        .fails_with(&["not-registered"]);
}
