//! The gate as a Helm hook, around a webhook that starts late.

use serde_json::json;

use crate::site::Site;
use crate::tools::{Helm, Run, eventually, kubectl};

#[derive(Clone, Copy, PartialEq)]
enum Gate {
    None,
    /// A post-install Job that exits at once.
    Hollow,
    PostInstall,
    PreInstall,
}

/// Installs the webhook and at once the app. Rounds differ in the webhook's delay, and in whether its pod admits to it.
fn race(site: &Site, helm: Helm, gate: Gate, round: u32) -> Run {
    let mut webhook = site.webhook(
        6 + round % 3,
        matches!(gate, Gate::PostInstall | Gate::Hollow),
    );
    if gate == Gate::Hollow {
        webhook["gate"]["extraArgs"] = json!(["--help"]);
    }
    webhook["readinessProbe"] = json!(round % 2 == 1);
    site.deploy_webhook(helm, &webhook).ok();
    site.deploy_app(helm, &site.app(gate == Gate::PreInstall))
}

fn win(name: &str, helm: Helm, gate: Gate, rounds: u32) {
    // A round is mostly the webhook's delay, so two go at once.
    std::thread::scope(|scope| {
        for first in 0..2 {
            scope.spawn(move || {
                for round in (first..rounds).step_by(2) {
                    let site = Site::new(&format!("{name}-{round}"));
                    race(&site, helm, gate, round).ok();
                    site.assert_enforcing();
                }
            });
        }
    });
}

/// A busy machine can be slow enough to win a round by luck, so this plays until one is lost.
fn lose(name: &str, gate: Gate) {
    let mut rounds = (0..10).map(|round| {
        race(
            &Site::new(&format!("{name}-{round}")),
            Helm::V4,
            gate,
            round,
        )
    });
    let lost = rounds
        .find(|install| !install.succeeded())
        .expect("a round that fails");
    lost.fails_with(&["failed calling webhook"]);
}

#[test]
fn without_a_gate_the_install_fails() {
    lose("ungated", Gate::None);
}

/// Otherwise the time that any Job takes could explain the wins.
#[test]
fn with_a_job_that_does_not_wait_the_install_fails() {
    lose("hollow", Gate::Hollow);
}

#[test]
fn a_post_install_gate_wins_ten_of_ten() {
    win("post", Helm::V4, Gate::PostInstall, 10);
}

#[test]
fn a_pre_install_gate_wins_ten_of_ten() {
    win("pre", Helm::V4, Gate::PreInstall, 10);
}

#[test]
fn both_gates_win_on_helm_3() {
    win("post-v3", Helm::V3, Gate::PostInstall, 1);
    win("pre-v3", Helm::V3, Gate::PreInstall, 1);
}

#[test]
fn an_upgrade_with_a_new_ca_waits_for_the_new_pods() {
    let site = Site::new("upgrade");
    let values = |delay, regenerate: bool| {
        let mut values = site.webhook(delay, true);
        values["replicas"] = json!(2);
        values["readinessProbe"] = json!(true);
        values["regenerateCA"] = json!(regenerate);
        values
    };
    let ca = || {
        kubectl(&format!("get secret policy -n {} -o json", site.system)).json()["data"]["ca.crt"]
            .clone()
    };
    site.deploy_webhook(Helm::V4, &values(0, false)).ok();
    let (old_ca, old_pods) = (ca(), site.replicas("policy"));
    assert_eq!(old_pods.len(), 2);

    site.deploy_webhook(Helm::V4, &values(7, true)).ok();

    for _ in 0..5 {
        site.create(json!({"owner": "test"}), "").ok();
    }
    assert_ne!(ca(), old_ca);
    let pods = site.replicas("policy");
    assert!(
        pods.iter().all(|pod| !old_pods.contains(pod)),
        "{pods:?} still has one of {old_pods:?}"
    );
}

#[test]
fn one_release_installs_in_two_passes() {
    let site = Site::new("passes");
    let mut values = site.webhook(7, true);
    values["checkedNamespace"] = json!(site.system);
    site.deploy_webhook(Helm::V4, &values).ok();
    values["ownObjects"] = json!(true);
    site.deploy_webhook(Helm::V4, &values).ok();
    kubectl(&format!(
        "patch configmap policy-settings -n {} -p {{\"data\":null}}",
        site.system
    ))
    .fails_with(&["data.owner is required"]);
}

#[test]
fn a_failed_gate_says_why_in_helms_output() {
    for helm in Helm::BOTH {
        let site = Site::new(&format!("failed-{helm:?}").to_lowercase());
        let mut values = site.app(true);
        values["gate"]["timeout"] = json!("10s");
        site.deploy_app(helm, &values)
            .fails_with(&["not-registered", "fix:"]);
        kubectl(&format!("get configmap app-settings -n {}", site.apps)).fails_with(&["NotFound"]);
    }
}

#[test]
fn uninstall_leaves_nothing() {
    for helm in Helm::BOTH {
        let site = Site::new(&format!("uninstall-{helm:?}").to_lowercase());
        let (mut webhook, mut app) = (site.webhook(0, true), site.app(true));
        let metadata = json!({"name": "probe", "namespace": site.apps, "labels": {"example.com/checked": "true"}});
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        // With these the chart makes every kind of object that it can.
        for values in [&mut webhook, &mut app] {
            values["gate"]["require"] = json!("called");
            values["gate"]["probe"] = json!({"resource": "configmaps", "namespace": site.apps, "objects": [object], "expect": "deny"});
        }
        site.deploy_webhook(helm, &webhook).ok();
        site.deploy_app(helm, &app).ok();
        assert!(
            site.gate_objects()
                .contains(&"ServiceAccount/policy-gate".to_owned())
        );

        helm.run(&format!("uninstall app -n {}", site.apps)).ok();
        helm.run(&format!("uninstall policy -n {}", site.system))
            .ok();
        eventually("the gates' objects to go", || {
            site.gate_objects().is_empty()
        });
    }
}

#[test]
fn a_plain_job_runs_again_at_each_upgrade() {
    let site = Site::new("job");
    site.deploy_webhook(Helm::V4, &site.webhook(0, false)).ok();
    let values = json!({"mode": "job", "require": "routed", "targets": [format!("vwc/policy.{}", site.system), site.target()]});
    let jobs = [(); 2].map(|()| {
        Helm::V4
            .with(
                &format!(
                    "upgrade --install gate helm-hook -n {} --wait --wait-for-jobs",
                    site.apps
                ),
                &values,
            )
            .ok();
        let job = kubectl(&format!("get jobs -n {} -o json", site.apps)).json()["items"][0].clone();
        assert_eq!(job["status"]["succeeded"], 1);
        job["metadata"]["name"].clone()
    });
    assert_ne!(jobs[0], jobs[1]);
}
