//! Set-ups that are known to break a webhook, each with its own cause and fix.

use super::support::*;
use crate::lab::*;

#[test]
fn a_mesh_that_demands_mtls() {
    let mut rig = Rig::new("mesh");
    let sidecar = json!({"name": "linkerd-proxy", "image": "proxy"});
    let containers = json!([pod_template()["spec"]["containers"][0], sidecar]);
    let pod = rig.new_pod(json!({"spec": {"containers": containers}}));
    rig.listen(pod, serve().hanging_up_on_api_servers(HangUp::Reset))
        .set_ready(pod, true)
        .service()
        .hook(json!({}))
        .until_refused("connection reset");
    let (account, words) = (
        proxy_user(&rig),
        ["linkerd-proxy", "exempt port 8443 from mTLS"],
    );
    shut(|| rig.check(), "api-server-error", &words);
    shut(|| rig.check().account(&account), "api-server-error", &words);

    let gate = rig.listen(pod, serve()).wait().run();
    assert!(!gate.assert_proof("called").says("mTLS"), "{gate}");
}

#[test]
fn a_webhook_on_the_kubelets_port() {
    let mut rig = Rig::new("kubelet");
    // As a kubelet makes for itself when it has no serving certificate.
    let own = Draft::leaf(&["worker-3"])
        .name("worker-3@1700000000")
        .signed_by(&Cert::ca("worker-3-ca@1700000000"));
    let server = rig.server((rig.ipv4(0), 10250).into(), serve().cert(own));
    rig.silent_pod(true)
        .service_with(json!({"ports": [{"port": 443, "targetPort": 10250}]}))
        .settle()
        .hook(json!({}))
        .until_refused("worker-3");
    shut(
        || rig.check(),
        "cert-name",
        &["10250 is the kubelet's", "move the webhook"],
    );

    server.set(serve().cert(rig.leaf()));
    let gate = rig.wait().run();
    assert!(!gate.assert_proof("called").says("kubelet's"), "{gate}");
}

#[test]
fn two_webhooks_that_block_each_others_pods() {
    let (mut first, mut second) = (Rig::new("chicken"), Rig::new("egg"));
    let guards_second = on_pods(&mut second).with(in_namespace_of(&second));
    let guards_first = on_pods(&mut first).with(in_namespace_of(&first));
    first.service().hook(guards_second);
    second.service().hook(guards_first);
    for rig in [&mut first, &mut second] {
        rig.until_refused("failed calling webhook");
        rig.deployment(json!({}));
        until_condition(
            rig,
            &rig.path("apps/v1", "deployments/webhook"),
            "ReplicaFailure",
            "True",
        );
    }
    for rig in [&first, &second] {
        shut(
            || rig.check(),
            "self-deadlock",
            &[&first.group, &second.group, "namespaceSelector"],
        );
    }

    // One of them lets go, so that the other's pod is created.
    second.hook(json!({}));
    adopt_ready_pods(&mut first, 1);
    first.listen(0, serve());
    second.until_called();
    first.wait().run().assert_proof("called");
}

#[test]
fn a_ca_injection_annotation_that_points_at_nothing() {
    let mut rig = Rig::new("injection");
    rig.pod()
        .service()
        .hook(json!({"clientConfig": {"caBundle": null}}))
        .until_refused("x509");
    for (source, words) in [
        ("serving-cert".to_owned(), "NAMESPACE/NAME"),
        (
            "elsewhere/serving-cert".to_owned(),
            "namespace elsewhere does not exist",
        ),
        (
            format!("{}/serving-cert", rig.name),
            "Certificate does not exist",
        ),
    ] {
        let annotated =
            json!({"metadata": {"annotations": {"cert-manager.io/inject-ca-from": source}}});
        rig.api
            .patch(&format!("{VALIDATING}/{}", rig.name), &annotated);
        shut(|| rig.check(), "ca-bundle-missing", &[words]);
    }
    rig.hook(json!({})).wait().run().assert_proof("called");
}

#[test]
fn an_aggregated_server_that_rejects_the_front_proxy() {
    let mut rig = Rig::for_api_service("front-proxy");
    let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 401,
        "reason": "Unauthorized", "message": "Unauthorized"});
    rig.pod_with(serve().get(move |_| Reply::json(&status).status(401)))
        .service()
        .api_service(json!({}));
    let path = format!("{API_SERVICES}/v1.{}", rig.group);
    eventually("the discovery check is turned away", || {
        rig.api.get(&path)["status"].to_string().contains(": 401")
    });
    shut(
        || rig.check(),
        "http-status",
        &["--requestheader-client-ca-file"],
    );

    // A change to the APIService has it checked again at once.
    rig.listen(0, serve());
    rig.api
        .patch(&path, &json!({"spec": {"versionPriority": 2}}));
    rig.until_called().wait().run().assert_proof("called");
}

#[test]
fn a_url_that_needs_the_clusters_dns() {
    let mut rig = Rig::new("cluster-dns");
    rig.targets = vec![format!("vwc/{}", rig.name)];
    let by_name = at_url(&format!("https://{}/admit", rig.host)).with(impatient());
    rig.pod()
        .service()
        .hook(by_name)
        .until_refused("failed calling webhook");
    let gate = rig.check().run();
    gate.assert_exit(1)
        .assert_says("cluster's DNS")
        .assert_says("clientConfig.service");
    rig.hook(json!({})).wait().run().assert_proof("called");
}

#[test]
fn a_replica_that_serves_only_as_leader() {
    let mut rig = Rig::new("leader");
    adopt_ready_pods(rig.deployment(json!({"replicas": 2})), 2);
    rig.listen(1, serve()).service().hook(json!({}));
    rig.until_called().until_refused("connection refused");
    shut(
        || rig.check(),
        "connection-refused",
        &[&rig.pods[0].name, "leader election"],
    );
    rig.listen(0, serve()).wait().run().assert_proof("called");
}

#[test]
fn a_gitops_tool_that_overwrites_the_ca_bundle() {
    let rig = working("gitops");
    let sync = |pem: &str| {
        let path = format!(
            "{VALIDATING}/{}?fieldManager=kustomize-controller",
            rig.name
        );
        rig.api.patch(
            &path,
            &json!({"webhooks": [rig.entry("hook").with(bundle(pem))]}),
        );
    };
    let words = ["kustomize-controller", "take caBundle out of the manifest"];
    sync("placeholder");
    rig.until_refused("root certificates");
    shut(|| rig.check(), "ca-bundle-invalid", &words);
    sync(&Draft::ca("committed").days(-20, 20).self_signed().pem);
    rig.until_refused("unknown authority");
    shut(|| rig.check(), "ca-mismatch", &words);

    sync(&rig.ca.pem);
    rig.wait().run().assert_proof("called");
}

#[test]
fn other_webhooks_that_fail_open_and_use_up_the_requests_time() {
    let (rig, mut slow) = (working("starved"), Rig::new("sluggard"));
    let changes =
        json!({"failurePolicy": "Ignore", "timeoutSeconds": 20}).with(in_namespace_of(&rig));
    let entries = ["first", "second"].map(|name| slow.entry(name).with(changes.clone()));
    slow.pod().service().hooks(MUTATING, &entries);
    eventually("the neighbours are called", || {
        rig.called() && !slow.requests().is_empty()
    });
    rig.wait().run().assert_proof("called");

    slow.listen(0, serve().answer(|_| Reply::Silence));
    let mut gate = rig.wait().spawn();
    gate.shut_on("api-server-error").signal("TERM");
    let gate = gate.finish();
    gate.assert_reports("api-server-error")
        .assert_says("timeoutSeconds");
    for name in ["first", "second"] {
        gate.assert_says(&format!("{name}.{}", slow.group));
    }
}
