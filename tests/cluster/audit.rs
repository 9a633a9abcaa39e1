//! `audit` on a cluster, held against what the API server refuses once a server's pods are lost.

use std::process::Command;

use crate::lab::*;

const CONTROLLER: &str = "system:serviceaccount:kube-system:replicaset-controller";

/// Whether a webhook fails this dry run, sent as one of the control plane's users.
fn is_blocked(rig: &Rig, user: &str, path: &str, object: &Value) -> bool {
    let output = Command::new("kubectl")
        .args([
            "--as",
            user,
            "create",
            "--raw",
            &rig.core(&format!("{path}?dryRun=All")),
        ])
        .args(["-f", &rig.file("object.json", object.to_string())])
        .output()
        .unwrap();
    String::from_utf8_lossy(&output.stderr).contains("failed calling webhook")
}

fn audit(rig: &Rig) -> Gate<'_> {
    rig.gate(&["audit", "service/webhook"])
}

fn rules(audited: &Finished) -> Vec<&str> {
    let risks = audited.report["risks"].as_array();
    let risks = risks.unwrap_or_else(|| panic!("{audited}"));
    risks
        .iter()
        .map(|risk| risk["rule"].as_str().unwrap())
        .collect()
}

#[test]
fn it_names_own_pods_exactly_where_the_api_server_blocks_them() {
    let on = |resource| json!({"rules": [rule("", resource)]});
    let others = json!({"objectSelector": {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["webhook"]}]}});
    let unless = |user: &str| {
        let expression = format!("request.userInfo.username != '{user}'");
        on("pods").with(json!({"matchConditions": [{"name": "user", "expression": expression}]}))
    };
    let cases = [
        (on("pods"), true),
        (on("pods").with(others.clone()), false),
        (on("pods/*").with(others), true),
        (unless(CONTROLLER), false),
        (unless("system:kube-scheduler"), true),
    ];
    in_parallel(cases.len(), &cases, |(changes, is_risky)| {
        let mut rig = Rig::new("audit");
        rig.deployment(json!({"replicas": 2, "template": {"spec": {"nodeName": null}}}))
            .service_with(json!({}));
        let mut entry = rig.entry("hook").with(changes.clone());
        // A sibling on ConfigMaps shows when the API server has loaded the configuration.
        entry["timeoutSeconds"] = json!(1);
        let sibling = rig.entry("sibling").with(json!({"timeoutSeconds": 1}));
        rig.hooks(VALIDATING, &[entry, sibling])
            .until_refused("failed calling webhook");

        let pod = pod_template()
            .with(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "new"}}));
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "new"}, "target": {"name": "node"}});
        let truth = is_blocked(&rig, CONTROLLER, "pods", &pod)
            || is_blocked(&rig, "system:kube-scheduler", "pods/new/binding", &binding);
        assert_eq!(truth, *is_risky, "{changes}");
        let audited = audit(&rig).run();
        assert_eq!(
            rules(&audited).contains(&"blocks-own-pods"),
            truth,
            "{changes}: {audited}"
        );
        audited.assert_exit(truth.into());
    });
}

#[test]
fn it_sees_the_certificate_that_a_replica_serves() {
    let mut rig = Rig::new("audit-expiry");
    let overdue = Draft::leaf(&[&rig.host]).days(-360, 5).signed_by(&rig.ca);
    rig.pod_with(serve().cert(overdue))
        .service()
        .hook(json!({}))
        .until_called();
    let audited = audit(&rig).run();
    assert_eq!(
        rules(audited.assert_exit(0)),
        ["single-replica", "certificate-expiring"]
    );
    audit(&rig)
        .args(&["--fail-on", "warning"])
        .run()
        .assert_exit(1);

    let partial = rig.account(&[may("list", "admissionregistration.k8s.io", "*")]);
    let refused = audit(&rig).account(&partial).run();
    assert!(
        refused
            .assert_exit(3)
            .stderr
            .contains("cannot list namespaces"),
        "{refused}"
    );
}
