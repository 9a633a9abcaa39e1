//! The gate as an initContainer.

use serde_json::{Value, json};

use crate::site::Site;
use crate::tools::{BINARY, Helm, eventually, items, kubectl, read, run};

fn pod(site: &Site) -> Value {
    kubectl(&format!("get pods -n {} -o json", site.apps)).json()["items"][0].clone()
}

/// Waits until the gate has reported `cause`, and asserts that it holds the pod.
fn await_shut(site: &Site, container: &str, cause: &str) {
    eventually("the pod", || pod(site).is_object());
    let name = pod(site)["metadata"]["name"].as_str().unwrap().to_owned();
    eventually(cause, || {
        kubectl(&format!("logs {name} -c {container} -n {}", site.apps))
            .stdout
            .contains(cause)
    });
    // The kubelet serves a container's log before it has written the pod's status.
    eventually("the pod's status", || {
        pod(site)["status"]["initContainerStatuses"][0]["state"]["running"].is_object()
    });
    let status = &pod(site)["status"];
    assert_eq!(status["phase"], "Pending");
    assert!(
        status["containerStatuses"][0]["state"]["waiting"].is_object(),
        "{status}"
    );
}

#[test]
fn holds_its_pod_until_the_webhook_works() {
    let site = Site::new("init");
    let mut values = json!({"image": "localhost/busybox:test"});
    values["gate"] = json!({"service": {"namespace": site.system}});
    Helm::V4
        .with(
            &format!("install worker examples/charts/worker -n {}", site.apps),
            &values,
        )
        .ok();
    await_shut(&site, "gate", "not-registered");

    let mut webhook = site.webhook(3, false);
    webhook["replicas"] = json!(0);
    site.deploy_webhook(Helm::V4, &webhook).ok();
    await_shut(&site, "gate", "no-pods");

    kubectl(&format!(
        "scale deployment policy --replicas 1 -n {}",
        site.system
    ))
    .ok();
    eventually("the pod to run", || {
        pod(&site)["status"]["phase"] == "Running"
    });
    site.assert_enforcing();
    assert_eq!(
        pod(&site)["status"]["initContainerStatuses"][0]["restartCount"],
        0
    );
}

#[test]
fn ends_when_its_pod_is_deleted() {
    let site = Site::new("delete");
    let rbac = run(
        BINARY,
        &format!(
            "rbac {} --user system:serviceaccount:{}:worker",
            site.target(),
            site.apps
        ),
        "",
    )
    .ok();
    run("kubectl", "apply -f -", &rbac).ok();
    let example = read("examples/init-container.yaml").replace("policy-system", &site.system);
    run("kubectl", &format!("apply -n {} -f -", site.apps), &example).ok();
    await_shut(&site, "webhook-await", "not-registered");

    // The finalizer keeps the last status readable. With an hour's grace, only the gate itself can end in time.
    kubectl(&format!(
        r#"patch pod worker -n {} -p {{"metadata":{{"finalizers":["example.com/test"]}}}}"#,
        site.apps
    ))
    .ok();
    kubectl(&format!(
        "delete pod worker -n {} --grace-period 3600 --wait=false",
        site.apps
    ))
    .ok();
    let state =
        || items(&pod(&site)["status"]["initContainerStatuses"])[0]["state"]["terminated"].clone();
    eventually("the gate to end", || state().is_object());
    assert_eq!(state()["exitCode"], 143);
}
