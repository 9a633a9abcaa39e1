//! What the chart renders, on both versions of Helm.

use serde_json::{Value, json};

use crate::tools::{Helm, documents, items, only, run, stream};

/// Renders with these values and a Service, and checks that both versions of Helm agree.
#[track_caller]
pub fn render(mut values: Value) -> Vec<Value> {
    values["service"] = json!({"name": "hook"});
    values["require"] = json!("routed");
    let [mut old, mut new] = Helm::BOTH
        .map(|helm| helm.template("r helm-hook -n default --kube-version 1.34.3", &values));
    old.sort_by_key(Value::to_string);
    new.sort_by_key(Value::to_string);
    assert_eq!(old, new);
    new
}

pub fn pod(objects: &[Value]) -> &Value {
    &only(objects, "Job")["spec"]["template"]
}

fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

#[test]
fn passes_helm_lint() {
    for helm in Helm::BOTH {
        helm.run("lint --strict helm-hook --set service.name=hook,probe.resource=configmaps")
            .ok();
    }
}

#[test]
fn rbac_follows_the_mode() {
    let (hook, weight, wave) = (
        "helm.sh/hook",
        "helm.sh/hook-weight",
        "argocd.argoproj.io/sync-wave",
    );
    let (post, pre) = (
        Some("post-install,post-upgrade"),
        Some("pre-install,pre-upgrade"),
    );
    // An annotation's value on the policy, on what the Job needs, and on the Job.
    for (mode, key, wanted) in [
        ("post-install", hook, [None, None, post]),
        ("pre-install", hook, [pre, pre, pre]),
        ("pre-install", weight, [Some("8"), Some("9"), Some("10")]),
        ("argocd", hook, [None; 3]),
        (
            "argocd",
            "argocd.argoproj.io/hook",
            [None, None, Some("Sync")],
        ),
        ("argocd", wave, [Some("3"), Some("4"), Some("5")]),
        ("job", hook, [None; 3]),
    ] {
        let objects = render(
            json!({"mode": mode, "argocd": {"wave": 5}, "probe": {"resource": "configmaps"}}),
        );
        assert_eq!(objects.len(), 10);
        for object in &objects {
            let role = object["roleRef"]["name"].as_str().unwrap_or_default();
            let step = match object["kind"].as_str().unwrap() {
                "Job" => 2,
                _ if mode == "post-install" && role.ends_with(".dry-runs") => 2,
                kind => usize::from(!kind.starts_with("ValidatingAdmissionPolicy")),
            };
            assert_eq!(
                annotation(object, key),
                wanted[step],
                "{mode}: {key} on {}",
                object["kind"]
            );
        }
    }
}

#[test]
fn renders_only_what_is_asked_for() {
    let kinds = |objects: Vec<Value>| {
        let mut kinds: Vec<_> = objects
            .iter()
            .map(|object| object["kind"].as_str().unwrap().to_owned())
            .collect();
        kinds.sort();
        kinds.join(" ")
    };
    let rbac = "ClusterRole ClusterRoleBinding Role RoleBinding ServiceAccount";
    assert_eq!(kinds(render(json!({"enabled": false}))), "");
    assert_eq!(kinds(render(json!({"mode": "init-container"}))), rbac);
    let own =
        json!({"rbac": {"create": false}, "serviceAccount": {"create": false, "name": "own"}});
    assert_eq!(kinds(render(own)), "Job");
}

#[test]
fn grants_a_write_without_its_policy_only_when_told_to() {
    let line = "r helm-hook --kube-version 1.29.0";
    let mut values = json!({"service": {"name": "hook"}, "probe": {"resource": "configmaps"}});
    for helm in Helm::BOTH {
        helm.with(&format!("template {line}"), &values)
            .fails_with(&["rbac.policy=false"]);
    }
    values["rbac"] = json!({"policy": false});
    let text = Helm::V3.with(&format!("template {line}"), &values).ok();
    assert!(text.contains("- create") && !text.contains("ValidatingAdmissionPolicy"));
}

#[test]
fn names_the_image() {
    let digest = format!("sha256:{}", "a".repeat(64));
    for (values, wanted) in [
        (json!({}), "localhost/webhook-await:dev".to_owned()),
        (
            json!({"image": {"registry": "", "repository": "a/b", "tag": 7}}),
            "a/b:7".to_owned(),
        ),
        (
            json!({"global": {"imageRegistry": "example.com"}}),
            "example.com/webhook-await:dev".to_owned(),
        ),
        (
            json!({"image": {"tag": 20240115}}),
            "localhost/webhook-await:20240115".to_owned(),
        ),
        (
            json!({"image": {"repository": "example.com/a/b"}}),
            "example.com/a/b:dev".to_owned(),
        ),
        (
            json!({"image": {"repository": "registry:5000/b"}}),
            "registry:5000/b:dev".to_owned(),
        ),
        (
            json!({"image": {"repository": "localhost/b"}}),
            "localhost/b:dev".to_owned(),
        ),
        (
            json!({"image": {"repository": "a/b.c"}}),
            "localhost/a/b.c:dev".to_owned(),
        ),
        (
            json!({"image": {"registry": "mirror.test", "repository": "example.com/b"}}),
            "mirror.test/example.com/b:dev".to_owned(),
        ),
        (
            json!({"image": {"tag": "1", "digest": digest}}),
            format!("localhost/webhook-await@{digest}"),
        ),
    ] {
        assert_eq!(
            pod(&render(values))["spec"]["containers"][0]["image"],
            wanted
        );
    }
}

#[test]
fn awkward_values_stay_values() {
    let text = "a \"b\" 'c': {{ fail }} # d\n---\nkind: Secret\n";
    let probe = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"text": text}});
    let tolerations = json!([{"key": "a", "operator": "Exists"}]);
    let term = json!({"weight": 1, "preference": {"matchExpressions": [{"key": "a", "operator": "Exists"}]}});
    let affinity =
        json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}});
    let objects = render(json!({
        "labels": {"number": 1},
        "annotations": {"text": text},
        "podLabels": {"flag": true},
        "podAnnotations": {"text": text},
        "extraArgs": [text, 2],
        "extraEnv": [{"name": "TEXT", "value": text}],
        "probe": {"objects": [probe, probe]},
        "global": {"imagePullSecrets": ["a"]},
        "imagePullSecrets": [{"name": "b"}],
        "tolerations": tolerations,
        "affinity": affinity,
        "nodeSelector": {"pool": "true"},
        "priorityClassName": "123",
    }));
    for object in &objects {
        assert_eq!(annotation(object, "text"), Some(text));
        assert_eq!(object["metadata"]["labels"]["number"], "1");
    }
    let (template, spec) = (pod(&objects), &pod(&objects)["spec"]);
    assert_eq!(annotation(template, "text"), Some(text));
    assert_eq!(annotation(template, "linkerd.io/inject"), Some("disabled"));
    assert_eq!(
        template["metadata"]["labels"]["sidecar.istio.io/inject"],
        "false"
    );
    assert_eq!(template["metadata"]["labels"]["flag"], "true");
    assert!(items(&spec["containers"][0]["args"]).ends_with(&[json!(text), json!("2")]));
    assert_eq!(spec["containers"][0]["env"][1]["value"], text);
    assert_eq!(
        spec["imagePullSecrets"],
        json!([{"name": "a"}, {"name": "b"}])
    );
    assert_eq!(
        (&spec["tolerations"], &spec["affinity"]),
        (&tolerations, &affinity)
    );
    assert_eq!(
        (&spec["nodeSelector"]["pool"], &spec["priorityClassName"]),
        (&json!("true"), &json!("123"))
    );
    let probes = only(&objects, "ConfigMap")["data"]["objects.yaml"]
        .as_str()
        .unwrap();
    assert_eq!(documents(probes), [probe.clone(), probe]);
    run("kubectl", "create --dry-run=server -f -", &stream(&objects)).ok();
}

#[test]
fn numbers_keep_their_digits() {
    let numbers = json!({"date": 20240115, "ratio": 1.5});
    let objects = render(json!({
        "labels": numbers,
        "annotations": numbers,
        "podAnnotations": numbers,
        "nodeSelector": numbers,
        "extraArgs": [20240115],
        "extraEnv": [{"name": "DATE", "value": 20240115}],
        "job": {"ttlSecondsAfterFinished": 2592000},
    }));
    let (job, pod) = (only(&objects, "Job"), pod(&objects));
    for map in [
        &job["metadata"]["labels"],
        &job["metadata"]["annotations"],
        &pod["metadata"]["labels"],
        &pod["metadata"]["annotations"],
        &pod["spec"]["nodeSelector"],
    ] {
        assert_eq!([&map["date"], &map["ratio"]], ["20240115", "1.5"]);
    }
    let container = &pod["spec"]["containers"][0];
    assert_eq!(items(&container["args"]).last().unwrap(), "20240115");
    assert_eq!(container["env"][1]["value"], "20240115");
    assert_eq!(job["spec"]["ttlSecondsAfterFinished"], 2592000);
    run("kubectl", "create --dry-run=server -f -", &stream(&objects)).ok();
}

#[test]
fn job_annotations_are_on_the_job_alone() {
    let objects = render(json!({"job": {"annotations": {"team": "a"}}}));
    for object in &objects {
        let wanted = (object["kind"] == "Job").then_some("a");
        assert_eq!(annotation(object, "team"), wanted, "{}", object["kind"]);
    }
    assert_eq!(annotation(pod(&objects), "team"), None);
}

/// `helm template` always has revision 1, so this is how its users get a new Job.
#[test]
fn a_plain_job_is_renamed_by_a_new_annotation() {
    let name = |commit: &str| {
        let values = json!({"mode": "job", "job": {"annotations": {"commit": commit}}});
        only(&render(values), "Job")["metadata"]["name"].clone()
    };
    assert_eq!(name("a"), name("a"));
    assert_ne!(name("a"), name("b"));
}

#[test]
fn what_the_job_needs_is_a_hook_if_any_event_comes_before_the_release() {
    for (events, early) in [
        ("post-install,test", false),
        ("post-install,pre-upgrade", true),
    ] {
        let list: Vec<_> = events.split(',').collect();
        let values = json!({"hook": {"events": list}, "networkPolicy": {"enabled": true}});
        for object in &render(values) {
            let wanted = (early || object["kind"] == "Job").then_some(events);
            assert_eq!(
                annotation(object, "helm.sh/hook"),
                wanted,
                "{}",
                object["kind"]
            );
        }
    }
}

#[test]
fn an_argo_cd_pod_is_the_jobs_pod() {
    let [job, bare] = ["Job", "Pod"].map(|kind| {
        render(json!({"mode": "argocd", "argocd": {"kind": kind}, "podLabels": {"a": "b"}}))
    });
    let bare = only(&bare, "Pod");
    assert_eq!(bare["spec"], pod(&job)["spec"]);
    assert_eq!(bare["metadata"]["labels"], pod(&job)["metadata"]["labels"]);
    assert_eq!(annotation(bare, "linkerd.io/inject"), Some("disabled"));
    assert_eq!(annotation(bare, "argocd.argoproj.io/hook"), Some("Sync"));
}

#[test]
fn refuses_bad_values() {
    for (values, words) in [
        (json!({}), "set service.name or targets"),
        (json!({"targets": ["svc/a"]}), "set probe.resource"),
        (
            json!({"targets": ["svc/a"], "require": "called"}),
            "set probe.resource",
        ),
        (
            json!({"targets": ["svc/a"], "probe": {"resource": "pods,secrets"}}),
            "resource",
        ),
        (json!({"targets": ["deploy/a"]}), "is not a target"),
        (json!({"targets": ["-l a=b", "-l c=d"]}), "one selector"),
        (json!({"targets": ["vwc/ns/a"]}), "is not a target"),
        (json!({"service": {"name": "a\nb"}}), "is not a target"),
        (json!({"targets": ["svc/a"], "timeout": 30}), "timeout"),
        (json!({"targets": ["svc/a"], "timout": "30s"}), "timout"),
        (json!({"targets": ["svc/a"], "mode": "post"}), "mode"),
        (
            json!({"targets": ["svc/a"], "probe": {"resource": "*"}}),
            "resource",
        ),
        (
            json!({"targets": ["svc/a"], "probe": {"resource": "secrets"}}),
            "resource",
        ),
        (
            json!({"targets": ["svc/a"], "serviceAccount": {"create": false}}),
            "set serviceAccount.name",
        ),
        (
            json!({"targets": ["svc/a"], "job": {"ttlSecondsAfterFinished": 5}}),
            "ttlSecondsAfterFinished",
        ),
        (
            json!({"targets": ["svc/a"], "hook": {"events": ["install"]}}),
            "events",
        ),
        (
            json!({"targets": ["svc/a"], "require": "routed", "mode": "init-container", "networkPolicy": {"enabled": true}}),
            "for the parent chart to write",
        ),
    ] {
        for helm in Helm::BOTH {
            helm.with("template r helm-hook", &values)
                .fails_with(&[words]);
        }
    }
}
