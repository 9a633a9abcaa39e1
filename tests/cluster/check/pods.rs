//! Why a Service has no pod that serves, or is not there at all.

use super::support::*;
use crate::lab::*;

fn without_ready_pod(name: &str, trouble: impl FnOnce(&mut Rig, usize)) -> Rig {
    let mut rig = Rig::new(name);
    let pod = rig.new_pod(json!({}));
    trouble(&mut rig, pod);
    rig.service().hook(json!({}));
    rig
}

fn crash(rig: &mut Rig, pod: usize, reason: &str, code: u8) {
    let container = json!({"restartCount": 4, "state": {"running": null, "waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"reason": reason, "exitCode": code}}});
    rig.set_status(pod, false, json!({}), container);
}

#[test]
fn a_pending_pod_has_the_schedulers_reason() {
    let rig = without_ready_pod("pending", |rig, _| {
        let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable",
            "message": "0/3 nodes are available: 3 Insufficient cpu."});
        let status = json!({"status": {"phase": "Pending", "conditions": [condition]}});
        rig.api.patch(&rig.core("pods/webhook-0/status"), &status);
    });
    diagnose(
        &rig,
        "pods-not-ready",
        &[
            "webhook-0 is Pending",
            "3 Insufficient cpu",
            "a node that fits",
        ],
    );
}

#[test]
fn an_oom_killed_pod_needs_memory() {
    let rig = without_ready_pod("oom", |rig, pod| crash(rig, pod, "OOMKilled", 137));
    diagnose(
        &rig,
        "pods-not-ready",
        &["webhook-0", "OOMKilled", "memory limit"],
    );
}

#[test]
fn a_crashing_pod_has_its_exit_status() {
    let rig = without_ready_pod("crash", |rig, pod| crash(rig, pod, "Error", 2));
    let outcome = diagnose(
        &rig,
        "pods-not-ready",
        &[
            "webhook-0 is in CrashLoopBackOff",
            "status 2",
            "logs pod/webhook-0 --all-containers --previous",
        ],
    );
    assert_silent_on(&outcome, "memory");
}

#[test]
fn a_pod_short_of_a_secret_volume_has_the_kubelets_event() {
    let message = r#"MountVolume.SetUp failed for volume "tls" : secret "webhook-tls" not found"#;
    let rig = without_ready_pod("mount", |rig, pod| {
        rig.set_waiting(pod, "ContainerCreating");
        let uid = rig.api.get(&rig.core("pods/webhook-0"))["metadata"]["uid"].clone();
        let event = json!({"metadata": {"name": "mount"}, "type": "Warning", "reason": "FailedMount", "message": message,
            "involvedObject": {"kind": "Pod", "namespace": rig.name, "name": "webhook-0", "uid": uid}});
        rig.api.create(&rig.core("events"), &event);
    });
    diagnose(
        &rig,
        "pods-not-ready",
        &["webhook-0 reports FailedMount", message, "check its issuer"],
    );
}

#[test]
fn a_selector_that_matches_nothing_is_quoted() {
    let mut rig = Rig::new("selector");
    rig.pod()
        .service_with(json!({"selector": {"app": "web-hook"}}))
        .hook(json!({}));
    diagnose(
        &rig,
        "no-pods",
        &[
            "selects app=web-hook",
            "no pod has those labels",
            "selector",
        ],
    );
}

#[test]
fn a_selector_that_catches_another_workloads_pods_names_both() {
    let mut rig = Rig::new("strangers");
    let own = rig.deployment(json!({})).adopt_pod();
    rig.listen(own, serve()).set_ready(own, true);
    let labels = json!({"app": "webhook", "part": "dashboard"});
    let template = pod_template().with(json!({"metadata": {"labels": labels}}));
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    rig.api.create(
        &rig.path("apps/v1", "deployments"),
        &json!({"metadata": {"name": "dashboard"}, "spec": spec}),
    );
    let stranger = rig.adopt_pod();
    rig.set_ready(stranger, true).service().hook(json!({}));
    let both = "pods of both Deployment webhook and Deployment dashboard";
    diagnose(
        &rig,
        "connection-refused",
        &[
            &rig.pods[stranger].name,
            "1 of 2",
            both,
            "narrow the Service's selector",
        ],
    );
}

#[test]
fn a_webhook_that_blocks_its_own_pods_is_a_deadlock() {
    let mut rig = Rig::new("deadlock");
    rig.truth = Truth::create(&rig.core("pods?dryRun=All"), pod_template());
    rig.service()
        .hook(json!({"rules": [rule("", "pods")]}))
        .until_refused("failed calling webhook");
    rig.deployment(json!({}));
    until_condition(
        &rig,
        &rig.path("apps/v1", "deployments/webhook"),
        json!({"type": "ReplicaFailure"}),
    );
    let blocker = format!("the webhook hook.{} must admit them first", rig.group);
    diagnose(
        &rig,
        "self-deadlock",
        &[
            "Deployment webhook cannot create the pods",
            &blocker,
            "namespaceSelector",
        ],
    );
}

#[test]
fn a_new_pod_that_cannot_pull_its_image_is_a_warning_and_does_not_hide_a_firewall() {
    let mut rig = Rig::new("image");
    let old = rig.deployment(json!({})).adopt_pod();
    rig.listen(old, serve())
        .set_ready(old, true)
        .service()
        .hook(json!({}))
        .until_called();
    let new = rig.roll_out("2").adopt_pod();
    rig.set_waiting(new, "ImagePullBackOff");
    let warning = format!("{} is in ImagePullBackOff", rig.pods[new].name);
    rig.wait()
        .run()
        .assert_proof("called")
        .assert_says(&warning)
        .assert_says("the old pods serve");

    rig.firewall();
    let outcome = diagnose(&rig, "api-server-blocked", &["pod port 8443", &warning]);
    assert!(
        !outcome.each("message")[0].contains("Image") && !outcome.each("fix")[0].contains("image"),
        "{outcome}"
    );
}

#[test]
fn a_fail_open_webhook_that_is_down_admits_objects_unchecked() {
    let mut rig = Rig::new("fail-open");
    rig.silent_pod(false)
        .service()
        .hook(json!({"failurePolicy": "Ignore"}));
    assert!(rig.ask().ok());
    diagnose(
        &rig,
        "pods-not-ready",
        &["objects are being admitted unchecked"],
    );

    rig.hook(json!({"failurePolicy": "Fail"}));
    assert_silent_on(&diagnose(&rig, "pods-not-ready", &[]), "unchecked");
}

#[test]
fn a_configuration_that_outlived_its_service_gets_a_delete_line_that_the_gate_does_not_run() {
    let mut rig = working("left-over");
    rig.api.delete(&rig.core("services/webhook"));
    rig.targets = vec![format!("vwc/{}", rig.name)];
    let line = format!("kubectl delete validatingwebhookconfiguration/{}", rig.name);
    let outcome = diagnose(
        &rig,
        "service-missing",
        &[" old", "blocks CREATE and UPDATE on configmaps", &line],
    );
    assert_silent_on(&outcome, "namespace is gone");
    rig.api.get(&format!("{VALIDATING}/{}", rig.name));
}

#[test]
fn a_configuration_that_outlived_its_namespace_says_so() {
    let mut rig = Rig::new("gone");
    rig.mutating_hook(json!({"clientConfig": {"service": {"namespace": "uninstalled"}}}));
    rig.targets = vec![format!("mwc/{}", rig.name)];
    let line = format!("kubectl delete mutatingwebhookconfiguration/{}", rig.name);
    diagnose(
        &rig,
        "service-missing",
        &[
            "no Service uninstalled/webhook",
            "its namespace is gone",
            &line,
        ],
    );
}

#[test]
fn an_api_service_that_outlived_its_service_breaks_discovery() {
    let mut rig = Rig::for_api_service("left-api");
    rig.api_service(json!({}));
    let line = format!("kubectl delete apiservice/v1.{}", rig.group);
    diagnose(
        &rig,
        "service-missing",
        &[
            " old",
            "breaks API discovery",
            "deletion of namespaces",
            &line,
        ],
    );
    rig.api.get(&format!("{API_SERVICES}/v1.{}", rig.group));
}

#[test]
fn nobody_is_told_to_delete_a_crd_that_outlived_its_service() {
    let mut rig = Rig::new("left-crd");
    convert_widgets(&mut rig, json!({}));
    let outcome = diagnose(
        &rig,
        "service-missing",
        &["blocks any request for widgets", "turn its conversion off"],
    );
    assert_silent_on(&outcome, "kubectl delete");
}

#[test]
fn pods_on_their_way_out_are_not_said_to_be_on_their_way() {
    let mut rig = Rig::new("draining");
    let pod = rig.deployment(json!({})).adopt_pod();
    rig.listen(pod, serve()).set_ready(pod, true);
    rig.service().hook(json!({})).until_called();

    // With no kubelet, the pod stays in Terminating.
    let deployment = rig.path("apps/v1", "deployments/webhook");
    rig.api
        .patch(&deployment, &json!({"spec": {"replicas": 0}}));
    rig.until_refused("no endpoints");
    let words = ["only 1 terminating pod", "is scaled to 0", "--replicas=1"];
    assert_silent_on(&diagnose(&rig, "no-pods", &words), "yet");

    rig.api.delete(&deployment);
    diagnose(
        &rig,
        "no-pods",
        &["only 1 terminating pod", "being uninstalled"],
    );

    // A finalizer keeps the Service for as long as the test looks.
    rig.api.patch(
        &rig.core("services/webhook"),
        &json!({"metadata": {"finalizers": ["example.com/test"]}}),
    );
    let outsider = Rig::new("outsider");
    rig.api.delete(&format!("/api/v1/namespaces/{}", rig.name));
    let target = format!("vwc/{}", rig.name);
    let look = || outsider.gate(&["check", &target]).run();
    shut_until(look, |outcome| outcome.says("is being deleted"))
        .assert_cause("no-pods")
        .assert_says("is being deleted")
        .assert_says("kubectl delete validatingwebhookconfiguration");
    rig.api.patch(
        &rig.core("services/webhook"),
        &json!({"metadata": {"finalizers": null}}),
    );
    rig.remove_pod(pod);
}

#[test]
fn a_rollout_does_not_hide_an_outage() {
    let mut rig = Rig::new("rolling");
    let old = rig.deployment(json!({})).adopt_pod();
    rig.listen(old, serve()).set_ready(old, true);
    rig.service().hook(json!({})).until_called();
    rig.roll_out("2").adopt_pod();
    diagnose(&rig, "rollout-in-progress", &[]);

    rig.hook(bundle(Cert::ca("other").pem))
        .until_refused("x509");
    diagnose(&rig, "ca-mismatch", &["is rolling out", "blocks CREATE"]);
}

#[test]
fn a_server_whose_probe_meets_no_certificate_needs_one() {
    let message = r#"Readiness probe failed: Get "https://10.0.0.1:8443/": remote error: tls: unrecognized name"#;
    let rig = without_ready_pod("certless", |rig, pod| {
        crash(rig, pod, "Error", 137);
        let event = json!({"metadata": {"name": "probe"}, "type": "Warning", "reason": "Unhealthy", "message": message,
            "involvedObject": {"kind": "Pod", "namespace": rig.name, "name": "webhook-0"}});
        rig.api.create(&rig.core("events"), &event);
    });
    let words = [
        "webhook-0 has no serving certificate",
        "get its serving certificate issued",
    ];
    assert_silent_on(&diagnose(&rig, "pods-not-ready", &words), "describe");
}

#[test]
fn a_webhook_that_blocks_the_binding_of_its_own_pods_is_a_deadlock() {
    let mut rig = Rig::new("binding");
    rig.new_pod(json!({"spec": {"nodeName": null}}));
    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "webhook-0"}, "target": {"name": "node"}});
    rig.truth = Truth {
        body: Some(binding),
        ..Truth::create(&rig.core("pods/webhook-0/binding?dryRun=All"), json!({}))
    };
    let rules = json!({"rules": [rule("", "pods/binding")]});
    rig.service()
        .hook(rules.clone())
        .until_refused("failed calling webhook");
    diagnose(
        &rig,
        "self-deadlock",
        &["the scheduler cannot bind", "pods/binding"],
    );

    rig.hook(rules.with(json!({"failurePolicy": "Ignore"})));
    diagnose(&rig, "pods-not-ready", &[]);
}

#[test]
fn a_missing_service_may_have_a_revision_in_its_name() {
    let mut rig = Rig::new("revision");
    for name in ["webhook-1-10-5", "metrics"] {
        let service = json!({"metadata": {"name": name}, "spec": {"ports": [{"port": 443}]}});
        rig.api.create(&rig.core("services"), &service);
    }
    rig.hook(json!({}));
    let outcome = diagnose(
        &rig,
        "service-missing",
        &["webhook-1-10-5", "correct clientConfig.service"],
    );
    assert_silent_on(&outcome, "metrics");
}

#[test]
fn a_path_that_only_an_earlier_version_served_gets_a_delete_line() {
    let mut rig = Rig::new("dropped");
    let version =
        |version: &str| json!({"metadata": {"labels": {"app.kubernetes.io/version": version}}});
    let pod = rig.new_pod(version("2"));
    rig.listen(pod, serve().answer(|_| Reply::new(404, "no such path")));
    rig.set_ready(pod, true).service().hook(json!({}));
    let configuration = format!("{VALIDATING}/{}", rig.name);

    rig.api.patch(&configuration, &version("2"));
    assert_silent_on(&diagnose(&rig, "http-status", &["404"]), "kubectl delete");
    rig.api.patch(&configuration, &version("1"));
    diagnose(
        &rig,
        "http-status",
        &["of version 1, and the pods of 2", "kubectl delete"],
    );
}
