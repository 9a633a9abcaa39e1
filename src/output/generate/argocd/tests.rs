use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use std::collections::BTreeMap;

use super::*;
use crate::bundle::tests::property::Model;
use crate::bundle::tests::*;
use crate::output::generate::job::{HOOK, WAVE};
use crate::readiness::options::Options;

fn rendered(manifests: Vec<Manifest>) -> Result<Rendered, Error> {
    let settings = Settings {
        options: &Options::default(),
        image: "image",
        namespace: None,
    };
    render(manifests, &facts(), &Selection::default(), &settings)
}

fn parsed(rendered: &Rendered) -> Vec<Manifest> {
    crate::k8s::manifest::parse("f", rendered.yaml.as_bytes()).unwrap()
}

fn wave(manifest: &Manifest) -> Option<i64> {
    let annotations = &manifest.raw.value()["metadata"]["annotations"];
    Some(annotations[WAVE].as_str()?.parse().unwrap())
}

/// Each wave with what is in it, but for the gates' RBAC.
fn layout(objects: &[Value]) -> String {
    let mut waves: BTreeMap<Option<i64>, Vec<String>> = BTreeMap::new();
    for manifest in parsed(&rendered(manifests(objects)).unwrap()) {
        let name = match (manifest.labels.contains_key(ADDED), &*manifest.kind) {
            (true, "Job") => "GATE".into(),
            (true, _) => continue,
            (false, kind) => format!("{}/{}", &kind[..3], manifest.name.as_ref().unwrap()),
        };
        waves.entry(wave(&manifest)).or_default().push(name);
    }
    let line = |(wave, names): (&Option<i64>, &Vec<String>)| match wave {
        Some(wave) => format!("{wave}: {}", names.join(" ")),
        None => names.join(" "),
    };
    waves.iter().map(line).collect::<Vec<_>>().join(" | ")
}

fn annotated(object: Value, key: &str, value: &str) -> Value {
    with(object, json!({"metadata": {"annotations": {key: value}}}))
}

fn on_widgets(changes: Value, more: &[Value]) -> Vec<Value> {
    [&webhook("a", "example.com", "*", changes), more].concat()
}

#[test]
fn a_gate_lies_between_a_webhook_and_its_objects() {
    let objects = on_widgets(json!({}), &[widget("w"), core("ConfigMap", "c")]);
    assert_eq!(
        layout(&objects),
        "0: Mut/a Ser/a Dep/a Con/c | 1: GATE | 2: Wid/w"
    );
    let gate = parsed(&rendered(manifests(&objects)).unwrap())
        .pop()
        .unwrap()
        .raw
        .value();
    assert_eq!(gate["metadata"]["annotations"][HOOK], "Sync");
    assert_eq!(
        gate["spec"]["template"]["spec"]["containers"][0]["args"],
        json!([
            "wait",
            "service/ns/a",
            "--timeout=4m",
            "--probe-resource=widgets.example.com",
            "--probe-namespace=ns",
            "--webhook=hook"
        ])
    );
}

#[test]
fn a_webhook_that_covers_jobs_gets_a_gate_ahead_of_its_configuration() {
    let objects = [webhook("a", "*", "*", json!({})), vec![widget("w")]].concat();
    assert_eq!(
        layout(&objects),
        "0: Ser/a Dep/a | 1: Mut/a GATE | 2: GATE | 3: Wid/w"
    );
}

#[test]
fn a_configuration_and_a_claim_go_as_late_as_they_may() {
    let claim = json!({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]});
    let objects = [
        webhook(
            "a",
            "",
            "pods",
            json!({"objectSelector": {"matchLabels": {"app": "app"}}}),
        ),
        webhook("certs", "cert-manager.io", "*", json!({})),
        vec![
            certificate("a", "any"),
            core("PersistentVolumeClaim", "data"),
            deployment("app", claim),
        ],
    ];
    assert_eq!(
        layout(&objects.concat()),
        "0: Ser/a Mut/certs Ser/certs Dep/certs | 1: GATE | 2: Mut/a Dep/a Cer/a | 3: GATE | 4: Per/data Dep/app"
    );
}

#[test]
fn what_has_a_health_goes_last_unless_a_gate_needs_it() {
    let balancer = with(service("lb"), json!({"spec": {"type": "LoadBalancer"}}));
    let more = [
        deployment("app", json!({})),
        balancer,
        service("plain"),
        widget("w"),
    ];
    assert_eq!(
        layout(&on_widgets(json!({}), &more)),
        "0: Mut/a Ser/a Dep/a Ser/plain | 1: GATE | 2: Dep/app Ser/lb Wid/w"
    );
}

#[test]
fn a_kind_that_is_made_at_run_time_skips_the_dry_run_and_follows_what_makes_it() {
    let names = json!({"spec": {"crd": {"spec": {"names": {"kind": "Labels"}}}}});
    let constraint = object(
        "constraints.gatekeeper.sh/v1beta1",
        "Labels",
        "c",
        json!({}),
    );
    let objects = [
        annotated(constraint, SYNC_OPTIONS, "Prune=false"),
        object(
            "templates.gatekeeper.sh/v1",
            "ConstraintTemplate",
            "t",
            names,
        ),
    ];
    assert_eq!(layout(&objects), "0: Con/t | 1: Lab/c");
    let constraint = parsed(&rendered(manifests(&objects)).unwrap())[0]
        .raw
        .value();
    assert_eq!(
        constraint["metadata"]["annotations"][SYNC_OPTIONS],
        format!("Prune=false,{SKIP_DRY_RUN}")
    );
}

#[test]
fn the_users_waves_and_hooks_keep_their_order() {
    let in_wave = |name: &str, wave: &str| annotated(core("ConfigMap", name), WAVE, wave);
    let hook = annotated(job("migrate", json!({})), "helm.sh/hook", "pre-install");
    let more = [
        widget("w"),
        in_wave("early", "-3"),
        in_wave("next", "1"),
        in_wave("late", "9"),
        hook,
    ];
    assert_eq!(
        layout(&on_widgets(json!({}), &more)),
        "Job/migrate | -3: Con/early | 0: Mut/a Ser/a Dep/a | 1: GATE | 2: Wid/w | 3: Con/next | 9: Con/late"
    );
    let mut objects = on_widgets(
        json!({}),
        &[widget("w"), annotated(widget("post"), HOOK, "PostSync")],
    );
    objects[2] = annotated(objects[2].clone(), WAVE, "5");
    assert_eq!(
        layout(&objects),
        "Wid/post | 0: Ser/a | 5: Mut/a Dep/a | 6: GATE | 7: Wid/w"
    );
}

#[test]
fn waves_that_put_an_object_before_its_webhook_are_refused() {
    let objects = on_widgets(json!({}), &[annotated(widget("w"), WAVE, "-1")]);
    let error = rendered(manifests(&objects)).err().unwrap().to_string();
    assert!(
        error.contains("Widget ns/w should come after mwc/a hook works"),
        "{error}"
    );
    let objects = [annotated(widget("w"), WAVE, "soon")];
    let error = rendered(manifests(&objects)).err().unwrap().to_string();
    assert!(
        error.starts_with("f:1: argocd.argoproj.io/sync-wave must be"),
        "{error}"
    );
}

#[test]
fn a_ca_that_comes_after_the_sync_cannot_be_waited_for() {
    let patch = annotated(job("patch", json!({})), "helm.sh/hook", "post-install");
    let bundle = |policy: &str| {
        let entry = json!({"failurePolicy": policy, "clientConfig": {"caBundle": ""}});
        on_widgets(entry, &[widget("w"), patch.clone()])
    };
    assert_eq!(
        layout(&bundle("Ignore")),
        "Job/patch | 0: Mut/a Ser/a Dep/a Wid/w"
    );
    let warnings = rendered(manifests(&bundle("Ignore"))).unwrap().warnings;
    assert!(
        warnings[0].ends_with("put it before Job ns/patch"),
        "{warnings:?}"
    );
    assert!(rendered(manifests(&bundle("Fail"))).is_err());
}

#[test]
fn planning_the_output_changes_nothing_and_the_users_waves_keep_their_order() {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut planned = 0;
    for _ in 0..80 {
        let mut objects = Model::random(&mut random).objects;
        for object in &mut objects {
            if random.random_bool(0.15) {
                set_wave(object, random.random_range(-2..4));
            }
        }
        let before = manifests(&objects);
        let Ok(once) = rendered(before.clone()) else {
            continue;
        };
        planned += 1;
        let after = parsed(&once);
        assert_eq!(rendered(after.clone()).unwrap().yaml, once.yaml);
        let pairs = before.iter().zip(&after);
        let set: Vec<_> = pairs
            .filter_map(|(old, new)| wave(old).zip(wave(new)))
            .collect();
        assert!(
            set.iter()
                .all(|a| set.iter().all(|b| a.0 >= b.0 || a.1 < b.1)),
            "{set:?}"
        );
    }
    assert!(planned > 30, "{planned}");
}
