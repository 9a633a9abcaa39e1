//! Each rule on a risky configuration, and on twins that only look risky.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Audit, Input, RULES, audit};
use crate::bundle::Selection;
use crate::k8s::{manifest, target};

const OWN: &str = "blocks-own-pods";
const SYSTEM: &str = "blocks-system";

fn with(mut value: Value, changes: Value) -> Value {
    json_patch::merge(&mut value, &changes);
    value
}

fn object(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    let metadata = json!({"name": name, "namespace": "ns"});
    with(
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}),
        fields,
    )
}

fn namespace(labels: Value) -> Value {
    object(
        "v1",
        "Namespace",
        "ns",
        json!({"metadata": {"labels": labels}}),
    )
}

fn service(name: &str) -> Value {
    object(
        "v1",
        "Service",
        name,
        json!({"spec": {"selector": {"app": name}}}),
    )
}

fn deployment(name: &str) -> Value {
    let template =
        json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "c"}]}});
    let spec = json!({"replicas": 2, "template": template});
    object(
        "apps/v1",
        "Deployment",
        name,
        json!({"metadata": {"labels": {"on": "workload"}}, "spec": spec}),
    )
}

fn rules(group: &str, resource: &str, changes: Value) -> Value {
    let rule = json!({"apiGroups": [group], "apiVersions": ["*"], "resources": [resource], "operations": ["*"]});
    json!([with(rule, changes)])
}

fn not_in(key: &str, values: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": key, "operator": "NotIn", "values": values}]})
}

fn outside(namespaces: &[&str]) -> Value {
    not_in("kubernetes.io/metadata.name", namespaces)
}

fn when(expression: &str) -> Value {
    json!({"matchConditions": [{"name": "c", "expression": expression}]})
}

/// One fail-closed webhook on the pods of namespace `ns`, which calls the Service of the same name.
fn configuration(kind: &str, name: &str, changes: Value) -> Value {
    let entry = json!({"name": format!("{name}.example.com"), "clientConfig": {"service": {"namespace": "ns", "name": name}},
        "rules": rules("", "pods", json!({})), "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "ns"}}});
    let (kind, entries) = (
        format!("{kind}WebhookConfiguration"),
        [with(entry, changes)],
    );
    object(
        "admissionregistration.k8s.io/v1",
        &kind,
        name,
        json!({"webhooks": entries}),
    )
}

fn server(name: &str, changes: Value) -> Vec<Value> {
    vec![
        namespace(json!({"exempt": "yes"})),
        service(name),
        deployment(name),
        configuration("Validating", name, changes),
    ]
}

fn audited_for(objects: &[Value], targets: &[&str]) -> Result<Audit, crate::Error> {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    let targets: Vec<String> = targets.iter().map(ToString::to_string).collect();
    audit(Input {
        manifests: manifest::parse("f", list.as_bytes()).unwrap(),
        selection: Selection {
            targets: target::parse(&targets).unwrap(),
            ..Selection::default()
        },
        now: "2030-01-01T00:00:00Z".parse::<Timestamp>().unwrap(),
        ..Input::default()
    })
}

/// The rules that are broken, and then "note" for each note.
fn found(objects: &[Value]) -> String {
    let audit = audited_for(objects, &[]).unwrap();
    let rules = audit.risks.iter().map(|risk| risk.rule);
    Vec::from_iter(rules.chain(audit.notes.iter().map(|_| "note"))).join(" ")
}

#[test]
fn every_rule_has_a_page_with_a_fix() {
    for rule in &RULES {
        assert!(rule.manual().contains("**Fix:**"), "{}", rule.name);
        assert!(!rule.manual().contains("\n#"), "{}", rule.name);
    }
}

#[test]
fn a_webhook_that_exempts_its_own_pods_by_any_means_draws_nothing() {
    let by_label = || json!({"objectSelector": not_in("app", &["a"])});
    let on = |resource, changes| json!({"rules": rules("", resource, changes)});
    let at = |url: &str| json!({"clientConfig": {"service": null, "url": url}});
    let by_namespace = |selector| json!({"namespaceSelector": selector});
    for (changes, expected) in [
        (json!({}), OWN),
        (json!({"failurePolicy": "Ignore"}), ""),
        (by_label(), ""),
        (json!({"objectSelector": not_in("on", &["workload"])}), OWN),
        (
            json!({"objectSelector": {"matchExpressions": [{"key": "pod-template-hash", "operator": "Exists"}]}}),
            OWN,
        ),
        (with(by_label(), on("pods/*", json!({}))), OWN),
        (with(by_label(), on("pods/binding", json!({}))), OWN),
        (
            with(
                on("pods/*", json!({})),
                json!({"objectSelector": {"matchLabels": {"opt": "in"}}}),
            ),
            "",
        ),
        (on("pods/exec", json!({})), ""),
        (on("pods/status", json!({})), "note"),
        (on("pods", json!({"scope": "Cluster"})), ""),
        (on("pods", json!({"operations": ["UPDATE", "DELETE"]})), ""),
        (on("pods", json!({"apiVersions": ["v1beta1"]})), ""),
        (json!({"rules": rules("apps", "*", json!({}))}), ""),
        (by_namespace(not_in("exempt", &["yes"])), ""),
        (by_namespace(not_in("exempt", &["no"])), OWN),
        (when("request.namespace != 'ns'"), ""),
        (when("object.metadata.labels['app'] != 'a'"), ""),
        (when("object.metadata.labels['absent'] != 'a'"), OWN),
        (when("!object.metadata.generateName.startsWith('a-')"), ""),
        (when("object.spec.serviceAccountName != 'default'"), ""),
        (
            when("!request.userInfo.username.endsWith(':replicaset-controller')"),
            "",
        ),
        (
            when("!('system:serviceaccounts:kube-system' in request.userInfo.groups)"),
            "",
        ),
        (
            when("request.userInfo.username != 'system:serviceaccount:ns:a'"),
            OWN,
        ),
        (when("!request.dryRun"), OWN),
        (when("!authorizer.path('/').check('get').allowed()"), "note"),
        (at("https://a.ns.svc.cluster.local/admit"), OWN),
        (at("https://a.example.com/admit"), ""),
    ] {
        assert_eq!(found(&server("a", changes.clone())), expected, "{changes}");
    }
}

#[test]
fn what_the_files_lack_is_a_note_where_it_could_matter() {
    let opt_out = json!({"namespaceSelector": not_in("exempt", &["yes"])});
    let by_label = |selector| configuration("Validating", "a", json!({"objectSelector": selector}));
    let plain = || configuration("Validating", "a", json!({}));
    let external = with(service("a"), json!({"spec": {"selector": null}}));
    for (objects, expected) in [
        (server("a", opt_out)[1..].to_vec(), "note"),
        (
            server(
                "a",
                json!({"namespaceSelector": {"matchLabels": {"opt": "in"}}}),
            )[1..]
                .to_vec(),
            "",
        ),
        (vec![plain()], OWN),
        (vec![external, plain()], ""),
        (vec![service("a"), by_label(not_in("app", &["a"]))], ""),
        (
            vec![service("a"), by_label(not_in("other", &["a"]))],
            "note",
        ),
        (server("a", json!({"rules": []})), "note"),
    ] {
        assert_eq!(found(&objects), expected, "{objects:?}");
    }
}

#[test]
fn a_chart_without_namespaces_is_where_its_webhook_says() {
    let unplaced = |object| with(object, json!({"metadata": {"namespace": null}}));
    for (values, expected) in [(["a"], ""), (["b"], OWN)] {
        let objects = server("a", json!({"objectSelector": not_in("app", &values)}));
        assert_eq!(
            found(&Vec::from_iter(objects.into_iter().map(unplaced))),
            expected
        );
    }
}

#[test]
fn one_workload_that_can_start_brings_a_server_back() {
    let labelled = json!({"metadata": {"name": "spare"}, "spec": {"template": {"metadata": {"labels": {"spare": "yes"}}}}});
    let spare = with(deployment("a"), labelled);
    for (changes, expected) in [
        (json!({}), ""),
        (json!({"spec": {"replicas": 0}}), OWN),
        (json!({"apiVersion": "batch/v1", "kind": "Job"}), OWN),
    ] {
        let mut objects = server("a", json!({"objectSelector": not_in("spare", &["yes"])}));
        objects.push(with(spare.clone(), changes));
        assert_eq!(found(&objects), expected);
    }
}

#[test]
fn only_the_members_of_a_cycle_are_deadlocked() {
    let guards = |name, other: &str| {
        server(
            name,
            json!({"objectSelector": {"matchLabels": {"app": other}}}),
        )
    };
    let chain = [guards("a", "b"), guards("b", "c")].concat();
    assert_eq!(found(&[chain.clone(), guards("c", "none")].concat()), "");
    let open = server(
        "c",
        json!({"objectSelector": {"matchLabels": {"app": "a"}}, "failurePolicy": "Ignore"}),
    );
    assert_eq!(found(&[chain.clone(), open].concat()), "");

    let cycle = [chain, guards("c", "a"), guards("d", "a")].concat();
    let named = |targets| {
        Vec::from_iter(
            audited_for(&cycle, targets)
                .unwrap()
                .risks
                .into_iter()
                .map(|risk| risk.target),
        )
    };
    assert_eq!(found(&cycle), ["mutual-deadlock"; 3].join(" "));
    assert_eq!(named(&[]), ["vwc/c", "vwc/a", "vwc/b"]);
    assert_eq!(named(&["service/ns/b"]), ["vwc/b"]);
    assert!(named(&["vwc/d"]).is_empty());
    assert!(audited_for(&cycle, &["vwc/e"]).is_err());
}

/// The change that lets a webhook see every namespace but these and its own.
fn everywhere_but(namespaces: &[&str], group: &str, resource: &str) -> Value {
    let mut selector = outside(&[namespaces, &["ns"]].concat());
    selector["matchLabels"] = Value::Null;
    json!({"namespaceSelector": selector, "rules": rules(group, resource, json!({}))})
}

#[test]
fn the_system_is_pods_nodes_and_leases() {
    let both = ["kube-system", "kube-node-lease"];
    let leases = |but| everywhere_but(but, "coordination.k8s.io", "leases");
    let namespaced = json!({"rules": rules("*", "*", json!({"scope": "Namespaced"}))});
    let not_the_control_plane = when("!request.userInfo.username.startsWith('system:')");
    for (changes, expected) in [
        (everywhere_but(&[], "", "pods"), SYSTEM),
        (everywhere_but(&both[..1], "", "pods"), ""),
        (everywhere_but(&[], "", "configmaps"), ""),
        (everywhere_but(&both, "*", "*"), SYSTEM),
        (everywhere_but(&both, "", "nodes/status"), SYSTEM),
        (with(everywhere_but(&both, "*", "*"), namespaced), ""),
        (
            with(
                everywhere_but(&both, "*", "*"),
                when("request.resource.resource != 'nodes'"),
            ),
            "",
        ),
        (
            with(everywhere_but(&[], "*", "*/*"), not_the_control_plane),
            "",
        ),
        (leases(&both[..1]), SYSTEM),
        (leases(&both[1..]), SYSTEM),
        (leases(&both), ""),
        (
            with(
                leases(&both[..1]),
                when("!('system:nodes' in request.userInfo.groups)"),
            ),
            "",
        ),
        (
            with(
                everywhere_but(&[], "", "pods"),
                json!({"clientConfig": {"service": null, "url": "https://example.com"}}),
            ),
            SYSTEM,
        ),
    ] {
        assert_eq!(found(&server("a", changes.clone())), expected, "{changes}");
    }
    let mut opt_in = server(
        "a",
        with(
            everywhere_but(&[], "", "pods"),
            json!({"objectSelector": {"matchLabels": {"app": "dns"}}}),
        ),
    );
    assert_eq!(found(&opt_in), "");
    opt_in.push(with(
        deployment("dns"),
        json!({"metadata": {"namespace": "kube-system"}}),
    ));
    assert_eq!(found(&opt_in), SYSTEM);
}

#[test]
fn a_fix_removes_its_risk() {
    let everything = json!({"namespaceSelector": null, "rules": rules("*", "*/*", json!({}))});
    for changes in [json!({}), everything] {
        let mut objects = server("a", changes);
        for risk in audited_for(&objects, &[]).unwrap().risks {
            for step in risk.fix.split("add ").skip(1) {
                let (item, place) = step.split_once(" to its ").unwrap();
                let mut field = &mut objects[3]["webhooks"][0];
                for name in place.split(',').next().unwrap().split('.') {
                    field = &mut field[name];
                }
                let mut items = field.as_array().cloned().unwrap_or_default();
                items.push(serde_json::from_str(item).unwrap());
                *field = items.into();
            }
        }
        assert_eq!(found(&objects), "", "{}", objects[3]);
    }
}

#[test]
fn timeouts_add_up_in_turn_and_not_side_by_side() {
    let slow = |kind, name, seconds: u64, changes| {
        let open = json!({"failurePolicy": "Ignore", "timeoutSeconds": seconds, "namespaceSelector": null});
        let mut configuration = configuration(kind, name, open);
        json_patch::merge(&mut configuration["webhooks"][0], &changes);
        configuration
    };
    let [m, v] = ["Mutating", "Validating"];
    let label = |field: &str, key: &str| json!({field: {"matchLabels": {key: "on"}}});
    let pair = |first, second| vec![slow(m, "a", 20, first), slow(m, "b", 20, second)];
    let on = |resource, changes| json!({"rules": rules("", resource, changes)});
    let opt_ins = || {
        pair(
            label("namespaceSelector", "a"),
            label("namespaceSelector", "b"),
        )
    };
    let none = || json!({});
    for (objects, is_risky) in [
        (pair(none(), none()), true),
        (
            vec![slow(m, "a", 20, none()), slow(m, "b", 13, none())],
            false,
        ),
        (
            vec![slow(v, "a", 30, none()), slow(v, "b", 30, none())],
            false,
        ),
        (
            vec![
                slow(m, "a", 10, none()),
                slow(v, "b", 30, none()),
                slow(v, "c", 5, none()),
            ],
            true,
        ),
        (pair(none(), on("secrets", none())), false),
        (
            pair(none(), json!({"rules": rules("*", "*", none())})),
            true,
        ),
        (
            pair(
                on("pods", json!({"operations": ["CREATE"]})),
                on("pods", json!({"operations": ["UPDATE"]})),
            ),
            false,
        ),
        (
            pair(on("nodes", none()), on("*", json!({"scope": "Namespaced"}))),
            false,
        ),
        (pair(none(), label("objectSelector", "a")), true),
        (
            pair(
                label("objectSelector", "a"),
                json!({"objectSelector": not_in("a", &["on"])}),
            ),
            false,
        ),
        (pair(none(), when("request.operation == 'CONNECT'")), false),
        (opt_ins(), false),
        (
            [opt_ins(), vec![namespace(json!({"a": "on", "b": "on"}))]].concat(),
            true,
        ),
    ] {
        let expected = if is_risky { "timeouts-add-up" } else { "" };
        assert_eq!(found(&objects), expected, "{objects:?}");
    }
    let audit = audited_for(&[slow(m, "a", 30, none()), slow(m, "b", 10, none())], &[]).unwrap();
    assert_eq!(
        audit.risks[0].fix,
        "set timeoutSeconds to 20 or less on mwc/a a.example.com"
    );
}

#[test]
fn one_replica_or_one_node_is_a_risk_for_built_in_resources() {
    let one = || json!({"spec": {"replicas": null}});
    let scaler = |least: u64| {
        let spec =
            json!({"minReplicas": least, "scaleTargetRef": {"kind": "Deployment", "name": "a"}});
        object(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            "a",
            json!({"spec": spec}),
        )
    };
    let pod = |name, node: &str| {
        object(
            "v1",
            "Pod",
            name,
            json!({"metadata": {"labels": {"app": "a"}}, "spec": {"nodeName": node}}),
        )
    };
    let pinned =
        json!({"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "x"}}}}});
    for (group, workload, more, is_risky) in [
        ("", one(), vec![], true),
        ("*", one(), vec![], true),
        ("example.com", one(), vec![], false),
        ("", json!({}), vec![], false),
        ("", one(), vec![scaler(1)], true),
        ("", one(), vec![scaler(2)], false),
        ("", with(one(), json!({"kind": "DaemonSet"})), vec![], false),
        ("", pinned, vec![], true),
        ("", json!({}), vec![pod("p", "x"), pod("q", "x")], true),
        ("", json!({}), vec![pod("p", "x"), pod("q", "y")], false),
    ] {
        let mut objects = [
            server("a", json!({"rules": rules(group, "configmaps", json!({}))})),
            more,
        ]
        .concat();
        objects[2] = with(deployment("a"), workload);
        let expected = if is_risky { "single-replica" } else { "" };
        assert_eq!(found(&objects), expected, "{objects:?}");
    }
}

#[test]
fn only_the_last_ca_and_the_serving_chain_can_be_overdue() {
    type Date = (i32, u8, u8);
    let parameters = |name: &str, from: Date, to: Date| {
        let mut parameters = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
        parameters
            .distinguished_name
            .push(rcgen::DnType::CommonName, name);
        parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        [parameters.not_before, parameters.not_after] =
            [from, to].map(|(y, m, d)| rcgen::date_time_ymd(y, m, d));
        parameters
    };
    let key = rcgen::KeyPair::generate().unwrap();
    let ca = |to| {
        parameters("ca", (2020, 1, 1), to)
            .self_signed(&key)
            .unwrap()
            .pem()
    };
    let issuer = rcgen::Issuer::new(parameters("ca", (2020, 1, 1), (2040, 1, 1)), &key);
    let leaf = |from, to| {
        parameters("a.ns.svc", from, to)
            .signed_by(&key, &issuer)
            .unwrap()
            .pem()
    };
    let (soon, late) = ((2030, 1, 4), (2040, 1, 1));
    for (bundle, served, is_risky) in [
        (ca(late), leaf((2029, 1, 1), late), false),
        (ca(soon), leaf((2029, 1, 1), late), true),
        (ca(soon) + &ca(late), leaf((2029, 1, 1), late), false),
        (ca(late), leaf((2029, 1, 1), soon), true),
        (ca(late), leaf((2029, 12, 30), soon), false),
    ] {
        let mut objects = server(
            "a",
            json!({"failurePolicy": "Ignore", "clientConfig": {"caBundle": STANDARD.encode(&bundle)}}),
        );
        objects[2]["spec"]["template"]["spec"]["volumes"] =
            json!([{"secret": {"secretName": "tls"}}]);
        objects.push(object(
            "v1",
            "Secret",
            "tls",
            json!({"stringData": {"tls.crt": served}}),
        ));
        let expected = if is_risky { "certificate-expiring" } else { "" };
        assert_eq!(found(&objects), expected);
    }
}
