//! The chart as another chart's dependency.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::chart::{pod, render};
use crate::tools::{Helm, only, run, stream};

#[test]
fn two_aliases_do_not_collide_under_the_longest_release_name() {
    let values = json!({
        "first": {"mode": "job", "service": {"name": "a"}},
        "secondGate": {"service": {"name": "b"}},
    });
    for helm in Helm::BOTH {
        let objects = helm.template(&format!("{} aliases -n default", "r".repeat(53)), &values);
        let names: BTreeSet<_> = objects
            .iter()
            .map(|object| format!("{} {}", object["kind"], object["metadata"]["name"]))
            .collect();
        assert_eq!((objects.len(), names.len()), (12, 12));
        let jobs = objects.iter().filter(|object| object["kind"] == "Job");
        let mut targets: Vec<_> = jobs
            .map(|job| job["spec"]["template"]["spec"]["containers"][0]["args"][1].as_str())
            .collect();
        targets.sort();
        assert_eq!(
            targets,
            [Some("service/default/a"), Some("service/default/b")]
        );
        run("kubectl", "create --dry-run=server -f -", &stream(&objects)).ok();
    }
}

#[test]
fn a_parents_helper_is_refused_where_it_would_give_a_wrong_name() {
    let name = r#"{{ include "aliases.fullname" . }}-webhook"#;
    for gate in [
        json!({"service": {"name": name}}),
        json!({"service": {"name": name}, "fullnameOverride": "gate"}),
        json!({"service": {"name": "a", "namespace": name}}),
        json!({"targets": [format!("vwc/{name}")]}),
        json!({"targets": ["svc/a"], "probe": {"namespace": name}}),
        json!({"targets": ["svc/a"], "serviceAccount": {"create": false, "name": name}}),
    ] {
        let values = json!({"first": gate, "secondGate": {"enabled": false}});
        for helm in Helm::BOTH {
            helm.with("template r aliases", &values).fails_with(&[
                "aliases.fullname",
                "not its parent's",
                ".Release.Name",
            ]);
        }
    }
}

#[test]
fn a_parents_helper_works_where_it_gives_the_right_name() {
    let context = r#"(dict "Release" .Release "Chart" (dict "Name" "aliases") "Values" dict)"#;
    for (name, wanted) in [
        (r#"{{ include "aliases.webhook" . }}"#.to_owned(), "r-hook"),
        (
            format!(r#"{{{{ include "aliases.fullname" {context} }}}}"#),
            "r-aliases",
        ),
        (
            r#"{{ include "helm-hook.fullname" . }}"#.to_owned(),
            "r-first",
        ),
    ] {
        let values = json!({
            "global": {"suffix": "hook"},
            "first": {"service": {"name": name}},
            "secondGate": {"enabled": false},
        });
        for helm in Helm::BOTH {
            let objects = helm.template("r aliases -n default", &values);
            let target = &pod(&objects)["spec"]["containers"][0]["args"][1];
            assert_eq!(target, &format!("service/default/{wanted}"));
        }
    }
}

fn toleration(key: &str) -> Value {
    json!({"key": key, "operator": "Exists"})
}

fn affinity(key: &str) -> Value {
    let term = json!({"weight": 1, "preference": {"matchExpressions": [toleration(key)]}});
    json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}})
}

fn globals() -> Value {
    json!({
        "labels": {"team": "global", "app.kubernetes.io/name": "parent"},
        "commonLabels": {"cost-centre": 20240115},
        "podLabels": {"tier": "global", "sidecar.istio.io/inject": "true"},
        "podAnnotations": {"note": "global"},
        "nodeSelector": {"pool": "global", "zone": "global"},
        "tolerations": [toleration("global")],
        "affinity": affinity("global"),
        "priorityClassName": "global",
    })
}

#[test]
fn global_values_reach_the_pod() {
    let values = json!({"global": globals(), "first": {"targets": ["svc/a"]}, "secondGate": {"enabled": false}});
    for helm in Helm::BOTH {
        let objects = helm.template("r aliases -n default", &values);
        let (metadata, spec) = (&pod(&objects)["metadata"], &pod(&objects)["spec"]);
        for object in objects.iter().chain([pod(&objects)]) {
            let labels = &object["metadata"]["labels"];
            assert_eq!(
                [&labels["team"], &labels["cost-centre"]],
                ["global", "20240115"]
            );
            assert_eq!(labels["app.kubernetes.io/name"], "webhook-await");
        }
        assert_eq!(metadata["labels"]["tier"], "global");
        assert_eq!(metadata["labels"]["sidecar.istio.io/inject"], "false");
        assert_eq!(metadata["annotations"]["note"], "global");
        assert_eq!(
            spec["nodeSelector"],
            json!({"kubernetes.io/os": "linux", "pool": "global", "zone": "global"})
        );
        for field in ["tolerations", "affinity", "priorityClassName"] {
            assert_eq!(spec[field], globals()[field]);
        }
        run("kubectl", "create --dry-run=server -f -", &stream(&objects)).ok();
    }
}

#[test]
fn the_charts_own_values_win_over_global_ones() {
    let objects = render(json!({
        "global": globals(),
        "labels": {"team": "own"},
        "nodeSelector": {"pool": "own"},
        "tolerations": [toleration("global"), toleration("own")],
        "affinity": affinity("own"),
        "priorityClassName": "own",
    }));
    let spec = &pod(&objects)["spec"];
    assert_eq!(only(&objects, "Job")["metadata"]["labels"]["team"], "own");
    assert_eq!(
        [&spec["nodeSelector"]["pool"], &spec["nodeSelector"]["zone"]],
        ["own", "global"]
    );
    assert_eq!(
        spec["tolerations"],
        json!([toleration("global"), toleration("own")])
    );
    assert_eq!(spec["affinity"], affinity("own"));
    assert_eq!(spec["priorityClassName"], "own");
}

#[test]
fn a_parents_affinity_presets_are_left_out() {
    let presets = json!({"podAntiAffinity": "soft", "nodeAffinity": {"type": "hard", "matchExpressions": []}});
    let objects = render(json!({"global": {"affinity": presets}}));
    assert_eq!(pod(&objects)["spec"]["affinity"], Value::Null);
}

/// Helm 4 applies on the server's side, which refuses a list with one key twice.
#[test]
fn a_pull_secret_in_both_lists_appears_once() {
    let objects = render(json!({
        "global": {"imagePullSecrets": ["a", {"name": "b"}]},
        "imagePullSecrets": [{"name": "a"}, "b", "c"],
    }));
    assert_eq!(
        pod(&objects)["spec"]["imagePullSecrets"],
        json!([{"name": "a"}, {"name": "b"}, {"name": "c"}])
    );
    run(
        "kubectl",
        "apply --server-side --dry-run=server -f -",
        &stream(&objects),
    )
    .ok();
}
