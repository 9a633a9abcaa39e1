//! The part of the first release's promise that needs a cluster or Helm. `tests/offline/compatibility` has the rest.

use std::process::Command;

use crate::lab::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[track_caller]
fn assert_holds(object: &Value, fields: Value) {
    for (field, value) in fields.as_object().unwrap() {
        assert_eq!(object.get(field), Some(value), "{field} in {object}");
    }
}

#[test]
fn ready_is_0_and_not_ready_is_1_with_the_same_fields() {
    let mut rig = working("promise");
    let same = json!({"kind": "validating", "configuration": rig.name, "name": format!("hook.{}", rig.group),
        "target": "service/webhook", "warnings": []});
    let endpoint = json!({"pod": "webhook-0", "address": rig.pods[0].address, "ready": true});

    let ready = rig.wait().run();
    let entry = ready.assert_exit(0).webhook("hook");
    assert_holds(entry, same.clone());
    assert_holds(&entry["endpoints"][0], endpoint);
    assert_holds(
        entry,
        json!({"ready": true, "proof": "called", "stage": null, "cause": null,
        "message": null, "fix": null, "hint": null}),
    );
    let weaker = rig.wait().account(&rig.reader(&[])).run();
    assert!(weaker.assert_proof("direct").webhook("hook")["hint"].is_string());

    rig.pods[0].servers.clear();
    let shut = rig.check().run();
    let entry = shut.assert_cause("connection-refused").webhook("hook");
    assert_holds(entry, same);
    assert_holds(
        entry,
        json!({"ready": false, "proof": "none", "stage": "tls"}),
    );
    rig.wait().args(&["--timeout", "5s"]).run().assert_exit(1);
}

#[test]
fn a_missing_permission_is_3() {
    let rig = Rig::new("promise");
    let report = rig.check().account(&rig.account(&[])).run();
    report.assert_exit(3).assert_reports("permission-missing");
}

/// What Helm 3 and Helm 4 make of a chart, with the first release's values and these over them.
fn rendered(rig: &Rig, values: &Value) -> [Vec<Value>; 2] {
    ["HELM3", "HELM4"].map(|variable| {
        let mut helm = Command::new(std::env::var(variable).expect("run this with scripts/test"));
        helm.args(["template", "r", &format!("{ROOT}/helm-hook"), "-n", "ns"])
            .args(["--kube-version", "1.34.0"])
            .args([
                "-f",
                &format!("{ROOT}/tests/offline/compatibility/values.yaml"),
            ])
            .args(["-f", &rig.file("values.json", values.to_string())]);
        let ran = Running::start(helm, Vec::new()).finish();
        serde_saphyr::from_multiple(&ran.assert_exit(0).stdout).unwrap()
    })
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Option<&'a Value> {
    objects.iter().find(|object| object["kind"] == kind)
}

#[test]
fn every_chart_value_still_reaches_the_job() {
    let rig = Rig::new("values");
    let placement = json!({"priorityClassName": "high", "tolerations": [{"operator": "Exists"}],
        "nodeSelector": {"kubernetes.io/os": "linux", "pool": "a"}, "affinity": {"nodeAffinity": {}}});
    let values = placement.clone().with(json!({
        "hook": {"weight": 7}, "service": {"name": "{{ .Release.Name }}-hook", "namespace": "other", "port": 8443},
        "targets": ["vwc/b"], "timeout": "90s", "onTimeout": "continue", "require": "called",
        "probe": {"resource": "configmaps", "namespace": "apps", "expect": "deny",
            "objects": [{"apiVersion": "v1", "kind": "ConfigMap"}]},
        "rbac": {"metrics": true}, "serviceAccount": {"name": "keeper", "annotations": {"on": "account"}},
        "image": {"registry": "example.com", "repository": "gate", "tag": "v1", "pullPolicy": "Always"},
        "imagePullSecrets": ["own"], "global": {"imagePullSecrets": [{"name": "shared"}]},
        "fullnameOverride": "named", "labels": {"on": "all"}, "annotations": {"on": "all"},
        "podLabels": {"only": "pod"}, "podAnnotations": {"only": "pod"},
        "extraArgs": ["--stable-for=5s"], "extraEnv": [{"name": "A", "value": "b"}],
        "resources": {"limits": {"memory": "1Gi"}}, "podSecurityContext": {"fsGroup": 5},
        "securityContext": {"runAsUser": 6}}));
    let in_the_job = json!({
        "/metadata/name": "named", "/metadata/labels/on": "all", "/metadata/annotations/on": "all",
        "/metadata/annotations/helm.sh~1hook-weight": "7",
        "/spec/template/metadata/labels/only": "pod", "/spec/template/metadata/annotations/only": "pod",
        "/spec/template/spec/serviceAccountName": "keeper", "/spec/template/spec/securityContext/fsGroup": 5,
        "/spec/template/spec/imagePullSecrets": [{"name": "shared"}, {"name": "own"}],
        "/spec/template/spec/containers/0/image": "example.com/gate:v1",
        "/spec/template/spec/containers/0/imagePullPolicy": "Always",
        "/spec/template/spec/containers/0/resources/limits/memory": "1Gi",
        "/spec/template/spec/containers/0/securityContext/runAsUser": 6});
    let arguments = "wait service/other/r-hook vwc/b --timeout=90s --on-timeout=continue --require=called \
        --probe-resource=configmaps --probe-namespace=apps --expect=deny --stable-for=5s";
    for objects in rendered(&rig, &values) {
        let job = of_kind(&objects, "Job").unwrap();
        for (pointer, value) in in_the_job.as_object().unwrap() {
            assert_eq!(job.pointer(pointer), Some(value), "{pointer}");
        }
        let pod = &job["spec"]["template"]["spec"];
        assert_holds(pod, placement.clone());
        let has = |list: &str, item: Value| {
            pod["containers"][0][list]
                .as_array()
                .unwrap()
                .contains(&item)
        };
        for word in arguments.split_whitespace() {
            assert!(has("args", json!(word)), "{word} in {pod}");
        }
        assert!(has("env", json!({"name": "A", "value": "b"})));
        let account = of_kind(&objects, "ServiceAccount").unwrap();
        assert_eq!(account["metadata"]["annotations"]["on"], "account");
        for kind in ["ConfigMap", "ValidatingAdmissionPolicy"] {
            assert!(of_kind(&objects, kind).is_some(), "{kind}");
        }
        let all = json!(objects).to_string();
        assert!(all.contains("https:r-hook:8443") && all.contains("\"/metrics\""));
    }
}

#[test]
fn the_charts_modes_and_switches_do_what_they_did() {
    let rig = Rig::new("modes");
    let digest = format!("sha256:{}", "0".repeat(64));
    let image = format!("mirror.example.com/webhook-await@{digest}");
    let (hook, wave) = (
        "/metadata/annotations/helm.sh~1hook",
        "/metadata/annotations/argocd.argoproj.io~1sync-wave",
    );
    // The values, a kind of object, and what it holds at a pointer. `None` is no such object or field.
    #[rustfmt::skip]
    let cases = [
        (json!({}), "Job", hook, Some("post-install,post-upgrade")),
        (json!({"mode": "pre-install"}), "ServiceAccount", hook, Some("pre-install,pre-upgrade")),
        (json!({"mode": "argocd", "argocd": {"wave": 4}}), "Job", wave, Some("4")),
        (json!({"mode": "job"}), "Job", "/kind", Some("Job")),
        (json!({"mode": "job"}), "Job", hook, None),
        (json!({"mode": "init-container"}), "Job", "/kind", None),
        (json!({"enabled": false}), "ServiceAccount", "/kind", None),
        (json!({"rbac": {"create": false}}), "ClusterRole", "/kind", None),
        (json!({"rbac": {"policy": false}, "probe": {"resource": "pods"}}), "ValidatingAdmissionPolicy", "/kind", None),
        (json!({"serviceAccount": {"create": false, "name": "own"}}), "ServiceAccount", "/kind", None),
        (json!({"image": {"digest": digest}, "global": {"imageRegistry": "mirror.example.com"}}),
            "Job", "/spec/template/spec/containers/0/image", Some(&*image)),
    ];
    for (values, kind, pointer, expected) in cases {
        let values = values.with(json!({"service": {"name": "webhook"}}));
        for objects in rendered(&rig, &values) {
            let found =
                of_kind(&objects, kind).and_then(|object| object.pointer(pointer)?.as_str());
            assert_eq!(found, expected, "{values}");
        }
    }
}
