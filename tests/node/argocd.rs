//! The gate under the real Argo CD.

use serde_json::{Value, json};

use crate::application::Application;
use crate::site::Site;
use crate::tools::{BINARY, Helm, kubectl, run, stream};

/// A delay that outlasts any test. Argo CD finds such a webhook's Deployment healthy.
const NEVER: u32 = 3600;

/// Values for the example webhook, which checks its own namespace here.
fn webhook(site: &Site, delay: u32) -> Value {
    let mut values = site.webhook(delay, false);
    values["checkedNamespace"] = json!(site.system);
    values
}

fn timeout(delay: u32) -> &'static str {
    if delay == NEVER { "15s" } else { "2m" }
}

/// Values for the example's three waves.
fn waves(site: &Site, delay: u32, mut gate: Value) -> Value {
    gate["timeout"] = json!(timeout(delay));
    json!({"webhook": webhook(site, delay), "gate": gate})
}

/// The last wave's object exists, and the webhook guards it.
#[track_caller]
fn assert_guarded(site: &Site) {
    kubectl(&format!(
        r#"patch configmap policy-settings -n {} -p {{"data":null}}"#,
        site.system
    ))
    .fails_with(&["data.owner is required"]);
}

/// Of a failed Job, Argo CD reports only the condition. It keeps the pod, whose log has the cause.
#[track_caller]
fn assert_logged(site: &Site, cause: &str) {
    let log = kubectl(&format!(
        "logs -n {} -l app.kubernetes.io/name=webhook-await --tail -1",
        site.system
    ))
    .ok();
    assert!(log.contains(cause), "{log}");
}

/// Installs a late webhook, and upgrades it to new late pods with a new CA. The gate's own values stay the same.
fn install_and_upgrade(site: &Site, application: &Application, gate: &Value) {
    for (runs, delay) in [(1, 7), (2, 8)] {
        application
            .sync_chart(&waves(site, delay, gate.clone()))
            .ok();
        assert_guarded(site);
        site.assert_gates_opened(&site.system, runs);
    }
}

#[test]
fn waves_alone_do_not_wait_for_the_webhook() {
    let site = Site::new("argo-ungated");
    Application::new(&site.system)
        .sync_chart(&waves(&site, NEVER, json!({"enabled": false})))
        .fails_with(&["failed calling webhook"]);
}

#[test]
fn a_hook_job_holds_every_sync() {
    let site = Site::new("argo-job");
    let (application, gate) = (
        Application::new(&site.system),
        json!({"argocd": {"kind": "Job"}}),
    );
    install_and_upgrade(&site, &application, &gate);

    application
        .sync_chart(&waves(&site, NEVER, gate))
        .fails_with(&["backoff limit"]);
    assert_logged(&site, "connection-refused");
}

#[test]
fn a_hook_pod_holds_every_sync() {
    let site = Site::new("argo-pod");
    install_and_upgrade(&site, &Application::new(&site.system), &json!({}));
}

#[test]
fn a_broken_webhook_fails_the_sync_with_the_cause_until_it_is_mended() {
    let site = Site::new("argo-broken");
    let application = Application::new(&site.system);
    application
        .sync_chart(&waves(&site, NEVER, json!({})))
        .fails_with(&["connection-refused", "fix:"]);
    kubectl(&format!("get configmap policy-settings -n {}", site.system)).fails_with(&["NotFound"]);

    application.sync_chart(&waves(&site, 0, json!({}))).ok();
    assert_guarded(&site);
}

#[test]
fn a_plain_job_runs_again_at_each_sync() {
    let site = Site::new("argo-plain");
    let gate = json!({"mode": "job", "job": {"annotations": {"argocd.argoproj.io/sync-wave": 1}}});
    install_and_upgrade(&site, &Application::new(&site.system), &gate);
}

/// One bundle of the example webhook and an object that it checks, as `plan -o argocd` gives it.
fn planned(site: &Site, delay: u32) -> String {
    let mut values = webhook(site, delay);
    values["ownObjects"] = json!(true);
    let bundle = Helm::V4.template(
        &format!("policy examples/charts/webhook -n {}", site.system),
        &values,
    );
    let timeout = timeout(delay);
    let line = format!(
        "plan -f - -n {} -o argocd --image localhost/webhook-await:dev --timeout {timeout}",
        site.system
    );
    run(BINARY, &line, &stream(&bundle)).ok()
}

#[test]
fn a_planned_bundle_syncs_at_the_first_try_and_waits_again_after_an_upgrade() {
    let site = Site::new("argo-plan");
    let application = Application::new(&site.system);
    for (runs, delay) in [(1, 7), (2, 8)] {
        application.sync_manifests(&planned(&site, delay)).ok();
        assert_guarded(&site);
        site.assert_gates_opened(&site.system, runs);
    }
}

#[test]
fn a_planned_bundle_with_a_broken_webhook_fails_before_its_objects() {
    let site = Site::new("argo-plan-broken");
    let application = Application::new(&site.system);
    application
        .sync_manifests(&planned(&site, NEVER))
        .fails_with(&["backoff limit"]);
    assert_logged(&site, "connection-refused");
    kubectl(&format!("get configmap policy-settings -n {}", site.system)).fails_with(&["NotFound"]);
}
