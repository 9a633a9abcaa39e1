//! Which webhooks a command line means, and entries that need less than the five stages.

use crate::lab::*;

fn gone() -> Value {
    json!({"clientConfig": {"service": {"name": "gone"}}, "rules": [rule("", "services")]})
}

fn names(gate: &Finished) -> Vec<&str> {
    let mut names: Vec<_> = gate
        .each("name")
        .iter()
        .map(|name| name.split('.').next().unwrap())
        .collect();
    names.sort_unstable();
    names
}

#[test]
fn targets_take_kubectls_spellings() {
    let mut rig = Rig::new("spellings");
    let (checks, changes) = (rig.entry("checks"), rig.entry("changes"));
    rig.pod()
        .service()
        .hooks(VALIDATING, &[checks])
        .hooks(MUTATING, &[changes])
        .until_called();
    let both = &["changes", "checks"][..];
    for (target, wanted) in [
        ("svc/webhook", both),
        ("Services webhook", both),
        ("service/NAME/webhook", both),
        ("vwc/NAME mwc/NAME", both),
        ("vwc/NAME svc/webhook", both),
        ("ValidatingWebhookConfiguration/NAME", &["checks"]),
        (
            "mutatingwebhookconfigurations.admissionregistration.k8s.io/NAME",
            &["changes"],
        ),
    ] {
        let gate = rig
            .gate(&["wait"])
            .args(
                &target
                    .replace("NAME", &rig.name)
                    .split(' ')
                    .collect::<Vec<_>>(),
            )
            .run();
        assert_eq!(names(gate.assert_proof("called")), wanted, "{target}");
    }
}

#[test]
fn a_target_that_matches_nothing_has_one_entry_with_no_name() {
    let rig = Rig::new("nothing");
    for target in [
        &["service/webhook"][..],
        &["vwc/absent"],
        &["mwc/absent"],
        &["-l", "rig=absent"],
    ] {
        let gate = rig.gate(&["check"]).args(target).run();
        gate.assert_cause("not-registered");
        assert!(
            gate.webhooks().len() == 1 && gate.webhooks()[0]["name"].is_null(),
            "{gate}"
        );
    }
}

#[test]
fn a_selector_waits_for_the_configurations_with_its_labels() {
    let mut rig = Rig::new("labels");
    rig.pod().service();
    let unlabelled = json!({"metadata": {"name": format!("{}-other", rig.name)}, "webhooks": [rig.entry("other").with(gone())]});
    rig.own(VALIDATING, &unlabelled);
    let mut gate = rig
        .gate(&["wait", "-l", &format!("rig in ({}, absent)", rig.name)])
        .spawn();
    gate.shut_on("not-registered");
    rig.mutating_hook(json!({}));
    assert_eq!(names(gate.finish().assert_proof("called")), ["hook"]);
}

#[test]
fn webhook_narrows_a_configuration() {
    let mut rig = Rig::new("narrow");
    let entries = [rig.entry("good"), rig.entry("bad").with(gone())];
    rig.pod()
        .service()
        .hooks(VALIDATING, &entries)
        .until_called();
    rig.targets = vec![format!("vwc/{}", rig.name)];
    let only = |name: &str| {
        rig.check()
            .args(&["--webhook", &format!("{name}.{}", rig.group)])
            .run()
    };
    assert_eq!(
        names(rig.check().run().assert_cause("service-missing")),
        ["bad", "good"]
    );
    assert_eq!(names(only("good").assert_proof("called")), ["good"]);
    assert_eq!(names(only("bad").assert_cause("service-missing")), ["bad"]);
    only("absent").assert_cause("not-registered");
}

#[test]
fn all_means_every_webhook_in_the_cluster() {
    let cluster = Cluster::private(&[]);
    let (mut first, mut second) = (Rig::on(&cluster, "first"), Rig::on(&cluster, "second"));
    let empty = first.gate(&["wait", "--all"]).without("-o").run();
    empty.assert_exit(0);
    assert!(format!("{empty}").contains("warning"), "{empty}");

    first.pod().service().hook(json!({}));
    second.silent_pod(true).service().mutating_hook(json!({}));
    // As on EKS, which registers a server on the control plane's own loopback, here for what cannot be dry-run.
    let loopback = first
        .entry("loopback")
        .with(at_url("https://127.0.0.1:23443/mutate"));
    first.configuration(
        MUTATING,
        "loopback",
        &[loopback.with(json!({"rules": [rule("", "secrets")]}))],
    );
    let mut gate = first.gate(&["wait", "--all"]).spawn();
    gate.shut_on("connection-refused");
    second.listen(0, serve());
    let gate = gate.finish();
    assert_eq!(names(gate.assert_ready()), ["hook", "hook", "loopback"]);
    assert_eq!(
        gate.each("proof")
            .iter()
            .filter(|proof| **proof == "called")
            .count(),
        2,
        "{gate}"
    );
    assert!(
        gate.webhook("loopback")["proof"] == "none"
            && gate.webhook("loopback")["warnings"] != json!([]),
        "{gate}"
    );
}

#[test]
fn a_loopback_url_is_the_api_servers_own_and_is_never_dialled() {
    let mut rig = Rig::new("loopback");
    let cert = Draft::leaf(&["127.0.0.1", "localhost"]).signed_by(&rig.ca);
    let decoy = rig.server(([127, 0, 0, 1], 0).into(), serve().cert(cert));
    rig.targets = vec![format!("vwc/{}", rig.name)];
    let reader = rig.reader(&[may_proxy()]);
    for host in ["127.0.0.1", "localhost"] {
        rig.hook(at_url(&format!(
            "https://{host}:{}/admit",
            decoy.address.port()
        )))
        .until_refused(&format!("//{host}"));
        assert_eq!(
            rig.check()
                .account(&reader)
                .run()
                .assert_exit(3)
                .each("proof"),
            ["none"]
        );
        rig.check().run().assert_exit(1).assert_says("refused");
    }
    assert_eq!(rig.traffic.lock().unwrap().connections, 0);
}

/// Only an API server that dials ClusterIPs, as it does by default, follows an ExternalName.
#[test]
fn an_external_name_is_proved_by_the_api_server_alone() {
    let cluster = Cluster::private(&["--enable-aggregator-routing=false"]);
    for (mut rig, works) in [
        (Rig::on(&cluster, "external"), true),
        (Rig::new("external"), false),
    ] {
        let _server = rig.server((rig.ipv4(0), 443).into(), serve());
        let spec = json!({"type": "ExternalName", "externalName": rig.ipv4(0), "selector": null, "ports": null});
        rig.service_with(spec).hook(json!({}));
        if works {
            rig.until_called().wait().run().assert_proof("called");
        } else {
            let words = "ExternalName";
            rig.until_refused(words)
                .check()
                .run()
                .assert_exit(1)
                .assert_says(words);
        }
        assert_eq!(
            rig.check()
                .account(&rig.reader(&[]))
                .run()
                .assert_exit(3)
                .each("proof"),
            ["none"]
        );
        assert!(rig.requests().iter().all(Request::is_from_api_server));
    }
}

fn idle_entries(rig: &Rig) -> [Value; 3] {
    [
        json!({"name": "no-rules.example.com", "rules": []}),
        json!({"name": "no-resource.example.com", "rules": [rule("absent.example.com", "things")]}),
        json!({"name": "no-namespace.example.com", "namespaceSelector": {"matchLabels": {"nobody": "has-this"}}}),
    ]
    .map(|changes| rig.entry("idle").with(at_path("/idle")).with(changes))
}

#[test]
fn idle_entries_need_endpoints_and_tls_but_no_review() {
    let mut rig = Rig::new("idle");
    rig.pod_with(serve().answer(|request| {
        if request.path == "/admit" {
            request.allow()
        } else {
            Reply::new(404, "")
        }
    }));
    let entries = [&idle_entries(&rig)[..], &[rig.entry("busy")]].concat();
    let gate = rig.service().hooks(VALIDATING, &entries).wait().run();
    assert_eq!(
        names(gate.assert_ready()),
        ["busy", "no-namespace", "no-resource", "no-rules"]
    );
    assert!(
        rig.requests()
            .iter()
            .all(|request| request.path != "/idle" || request.review.is_null())
    );

    let wrong = idle_entries(&rig).map(|entry| entry.with(bundle(Cert::ca("other").pem)));
    let entries = [&wrong[..], &[rig.entry("busy")]].concat();
    let gate = rig.hooks(VALIDATING, &entries).check().run();
    assert_eq!(
        gate.assert_exit(1).each("cause"),
        ["ca-mismatch"; 3],
        "{gate}"
    );
}

#[test]
fn an_entry_with_no_rules_is_not_idle_while_it_is_alone_or_has_no_bundle() {
    let mut rig = Rig::new("no-rules");
    rig.pod()
        .service()
        .hook(json!({"rules": []}))
        .check()
        .run()
        .assert_cause("no-rules");
    let entries = [
        rig.entry("busy"),
        rig.entry("unwritten")
            .with(json!({"rules": []}))
            .with(bundle("")),
    ];
    let gate = rig.hooks(VALIDATING, &entries).check().run();
    assert_eq!(
        gate.assert_exit(1).webhook("unwritten")["cause"],
        "no-rules",
        "{gate}"
    );
}

#[test]
fn a_named_configuration_with_no_entries_stays_shut() {
    let mut rig = Rig::new("empty");
    rig.hooks(VALIDATING, &[]).targets = vec![format!("vwc/{}", rig.name)];
    rig.check()
        .run()
        .assert_cause("no-rules")
        .assert_says("no webhooks yet");
}

#[test]
fn idle_entries_alone_are_not_ready_while_their_certificate_cannot_be_seen() {
    let mut rig = Rig::new("idle-unseen");
    let [_, idle, _] = idle_entries(&rig);
    rig.pod().service().hooks(VALIDATING, &[idle]);
    let gate = rig
        .check()
        .account(&rig.reader(&[]))
        .args(&["--dial", "port-forward"])
        .run();
    gate.assert_exit(3)
        .assert_reports("unproven")
        .assert_says("pods/portforward");
}

#[test]
fn manifests_do_not_wait_for_a_providers_webhook_that_nothing_can_prove() {
    let mut rig = Rig::new("provider");
    rig.hook(at_url("https://127.0.0.1:23443/mutate").with(json!({"failurePolicy": "Ignore"})));
    let file = rig.file(
        "app.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}}",
    );
    let gate = rig
        .gate(&["check", "-f", &file])
        .account(&rig.reader(&[]))
        .run();
    gate.assert_proof("none")
        .assert_says("local to the API server");
}
