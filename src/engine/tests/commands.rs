//! The commands that a report offers, and the order of its causes.

use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair, date_time_ymd};

use super::world::*;
use crate::k8s::target::Target;

fn everything() -> Options {
    Options {
        targets: vec![Target::All],
        ..Options::default()
    }
}

#[test]
fn a_configuration_that_also_holds_a_working_webhook_is_patched_and_not_deleted() {
    let world = World::new();
    let metadata = json!({"annotations": {"meta.helm.sh/release-name": "policy", "meta.helm.sh/release-namespace": "ns"}});
    world.put(VWC, "a", json!({"metadata": metadata, "webhooks": [entry("x", json!({})), entry("a", json!({})), entry("y", json!({}))]}));
    world.put(MWC, "x", json!({"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": "app:/x"}}, "webhooks": [entry("x", json!({}))]}));
    world.put(
        Watched::Services,
        "y",
        json!({"metadata": {"namespace": "elsewhere"}}),
    );
    insta::assert_snapshot!(text(&paused(world.check(everything()))));
}

#[test]
fn root_causes_come_first_and_the_harmless_last() {
    let world = World::new();
    world.put(
        MWC,
        "harmless",
        json!({"webhooks": [entry("harmless", json!({"failurePolicy": "Ignore"}))]}),
    );
    world.put(VWC, "b", json!({"webhooks": [entry("b", json!({}))]}));
    world.put(
        VWC,
        "root",
        json!({"webhooks": [entry("root", json!({"rules": [rule("", "pods")]}))]}),
    );
    let refusal = json!({"type": "ReplicaFailure", "message": "failed calling webhook \"root.example.com\": no Service"});
    world
        .endpoints("a", 0)
        .deployment("a", json!({"status": {"conditions": [refusal]}}));
    world.pod(
        "evicted",
        json!({"status": {"phase": "Failed", "conditions": []}}),
    );
    let report = text(&paused(world.check(everything())));
    let blocks: Vec<&str> = report
        .lines()
        .filter(|line| line.starts_with("service-missing") || line.starts_with("no-pods"))
        .collect();
    let expected = [
        "service-missing: vwc/root root.example.com",
        "service-missing: vwc/b b.example.com",
        "no-pods: vwc/a a.example.com",
        "service-missing: mwc/harmless harmless.example.com",
    ];
    assert_eq!(blocks, expected);
    assert!(
        report.contains("blocks new pods")
            && report.contains("mend the webhook root.example.com first"),
        "{report}"
    );
}

#[test]
fn a_name_with_shell_characters_stays_text() {
    let world = World::new();
    let name = "x'; echo $(echo pwned) `echo pwned` \"";
    world.put(
        MWC,
        name,
        json!({"webhooks": [entry("x", json!({"name": name})), entry("a", json!({}))]}),
    );
    let report = paused(world.check(Options {
        policy: crate::readiness::options::Policy {
            kubectl_flags: vec![format!("--context={name}")],
            ..Default::default()
        },
        ..everything()
    }));
    let script = format!(
        "kubectl() {{ printf '%s\\n' \"$@\"; }}; {}",
        report.webhooks[0].commands.join(" && ")
    );
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new("sh")
        .args(["-c", &script])
        .current_dir(&folder)
        .output()
        .unwrap();
    let words: Vec<String> = String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .map(String::from)
        .collect();
    assert_eq!(
        words[..3],
        [
            format!("--context={name}"),
            "patch".into(),
            format!("mutatingwebhookconfiguration/{name}")
        ]
    );
    assert_eq!(
        serde_json::from_str::<Value>(&words[5]).unwrap()[0]["value"],
        name
    );
    assert!(folder.path().join(format!("mwc-{name}.yaml")).exists());
}

/// A CA in base64, and a chain for the Service that it signed, both from the start of this year.
fn issued_in(year: i32) -> (String, Vec<Vec<u8>>) {
    let key = KeyPair::generate().unwrap();
    let [mut ca, mut leaf] =
        [vec![], vec!["a.ns.svc".into()]].map(|names| CertificateParams::new(names).unwrap());
    (ca.is_ca, ca.not_before, leaf.not_before) = (
        IsCa::Ca(BasicConstraints::Unconstrained),
        date_time_ymd(year, 1, 1),
        date_time_ymd(year, 1, 1),
    );
    let bundle = b64(&ca.self_signed(&key).unwrap().pem());
    (
        bundle,
        vec![
            leaf.signed_by(&KeyPair::generate().unwrap(), &Issuer::new(ca, &key))
                .unwrap()
                .der()
                .to_vec(),
        ],
    )
}

#[test]
fn a_ca_mismatch_names_the_stale_side() {
    let (old, new) = (issued_in(2020), issued_in(2021));
    for (bundle, served, sibling, expected) in [
        (
            &new.0,
            &old.1,
            None,
            "kubectl -n ns rollout restart deployment/a",
        ),
        (&old.0, &new.1, None, "ca=$(kubectl -n ns get secret/a-tls "),
        (
            &old.0,
            &new.1,
            Some(&new.0),
            "ca=$(kubectl get mutatingwebhookconfiguration/a ",
        ),
    ] {
        let (world, served) = (World::new(), served.clone());
        world.webhook(json!({"clientConfig": {"caBundle": bundle}}));
        world.pod(
            "a-0",
            json!({"spec": {"volumes": [{"secret": {"secretName": "a-tls"}}]}}),
        );
        world.replicas(move |_| {
            Direct::Failed(Link::Untrusted(
                CertFault::RegeneratedCa("CN=ca".into()),
                served.clone(),
            ))
        });
        if let Some(bundle) = sibling {
            world.put(
                MWC,
                "a",
                json!({"webhooks": [entry("a", json!({"clientConfig": {"caBundle": bundle}}))]}),
            );
        }
        let report = paused(world.check(targets("vwc/a")));
        assert!(
            report.webhooks[0]
                .commands
                .last()
                .unwrap()
                .starts_with(expected),
            "{report}"
        );
    }
}
