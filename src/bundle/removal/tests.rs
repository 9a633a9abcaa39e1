//! The order of a removal, with no cluster.

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};

use super::*;
use crate::bundle::objects::ObjectId;
use crate::bundle::tests::*;

fn removal(objects: &[Value], live: Option<Marks>) -> Plan {
    plan(manifests(objects), &facts(), &Selection::default(), live).unwrap()
}

fn finalized(object: Value) -> Value {
    with(
        object,
        json!({"metadata": {"finalizers": ["example.com/clean-up"]}}),
    )
}

fn on(operation: &str, group: &str, resource: &str) -> Value {
    json!({"rules": [{"apiGroups": [group], "apiVersions": ["*"], "resources": [resource], "operations": [operation]}]})
}

impl Plan {
    #[track_caller]
    fn id(&self, name: &str) -> ObjectId {
        let found = self
            .bundle
            .each()
            .find(|(_, object)| object.to_string() == name);
        found
            .unwrap_or_else(|| panic!("no {name} in\n{}", self.listing()))
            .0
    }

    /// Whether `then` is deleted only once `first` is gone.
    fn outlasts(&self, then: &str, first: &str) -> bool {
        let gone = self
            .graph
            .find(&Action::Wait(Condition::Gone(self.id(first))));
        let ancestors = self
            .graph
            .ancestors([self.step_of(self.id(then))], |_| true);
        gone.is_some_and(|gone| ancestors[gone.0])
    }

    #[track_caller]
    fn removes(&self, chain: &[&str]) -> &Self {
        for pair in chain.windows(2) {
            assert!(
                self.outlasts(pair[1], pair[0]),
                "{pair:?} in\n{}",
                self.listing()
            );
        }
        self
    }

    fn is_bypass(&self, name: &str) -> bool {
        self.bypasses
            .iter()
            .any(|bypass| bypass.object == self.id(name))
    }
}

const WIDGETS: &str = "CustomResourceDefinition widgets.example.com";
const CONFIGURATION: &str = "MutatingWebhookConfiguration a";

#[test]
fn objects_go_first_then_registrations_then_the_server_and_namespaces_last() {
    let mut objects = vec![
        core("Namespace", "ns"),
        crd("example.com", "Widget"),
        core("Secret", "a"),
    ];
    objects.extend(webhook("a", "", "", on("DELETE", "", "*")));
    objects.extend([widget("w"), core("ConfigMap", "seen")]);
    objects.extend(may("nobody", "get", "", "pods"));
    let plan = removal(&objects, None);
    plan.removes(&[
        "Widget ns/w",
        "ConfigMap ns/seen",
        CONFIGURATION,
        WIDGETS,
        "Deployment ns/a",
    ])
    .removes(&["Deployment ns/a", "Secret ns/a", "Namespace ns"])
    .removes(&["Deployment ns/a", "Service ns/a"])
    .removes(&[
        "Deployment ns/a",
        "ClusterRoleBinding nobody",
        "ClusterRole nobody",
        "Namespace ns",
    ]);
    assert!(plan.is_bypass("Secret ns/a") && !plan.is_bypass("ConfigMap ns/seen"));
}

#[test]
fn only_rbac_that_names_the_operator_lets_other_workloads_go_beside_its_objects() {
    let app = with(
        deployment("app", json!({})),
        json!({"metadata": {"namespace": "shop"}}),
    );
    let mut objects = vec![
        widget("w"),
        server("operator"),
        deployment("cache", json!({})),
        app,
        job("j", json!({})),
    ];
    objects.extend(may("other", "get", "", "pods"));
    let plan = removal(&objects, None);
    plan.removes(&["Widget ns/w", "Deployment shop/app"]);
    assert!(!plan.outlasts("Job ns/j", "Widget ns/w"));
    objects.extend(may("operator", "update", "example.com", "widgets"));
    let plan = removal(&objects, None);
    plan.removes(&["Widget ns/w", "Deployment ns/operator"])
        .removes(&["Widget ns/w", "Deployment ns/cache"]);
    assert!(!plan.outlasts("Deployment shop/app", "Widget ns/w"));
}

#[test]
fn a_need_with_a_finalizer_goes_ahead_of_its_user_unless_another_controller_runs_that() {
    let mut objects = vec![finalized(core("Secret", "a")), widget("w")];
    objects.extend(webhook("a", "", "", on("UPDATE", "", "secrets")));
    removal(&objects, None).removes(&[
        "Widget ns/w",
        "Secret ns/a",
        CONFIGURATION,
        "Deployment ns/a",
    ]);
    objects[2] = configuration("a", "", "pods", json!({}));
    objects.push(server("keeper"));
    objects.extend(may("keeper", "update", "", "secrets"));
    removal(&objects, None).removes(&["Deployment ns/a", "Secret ns/a", "Deployment ns/keeper"]);
}

#[test]
fn a_certificate_outlasts_its_server_and_its_issuer_outlasts_it() {
    let mut objects = webhook("certs", "", "", on("DELETE", "cert-manager.io", "*"));
    objects.extend([
        crd("cert-manager.io", "Certificate"),
        certificate("a", "any"),
        widget("w"),
    ]);
    objects.extend(may("certs", "update", "cert-manager.io", "certificates"));
    objects.extend(may("a", "update", "example.com", "widgets"));
    objects.extend([
        service("a"),
        server("a"),
        converted(crd("example.com", "Widget"), "a"),
    ]);
    removal(&objects, None).removes(&[
        "Widget ns/w",
        WIDGETS,
        "Deployment ns/a",
        "Certificate ns/a",
        "MutatingWebhookConfiguration certs",
        "Deployment ns/certs",
    ]);
}

#[test]
fn a_dead_configuration_goes_before_all_else() {
    let mut objects = webhook("a", "", "", on("DELETE", "*", "*"));
    objects.push(widget("w"));
    let dead = [ObjectId(0)].into();
    let plan = removal(
        &objects,
        Some(Marks {
            dead,
            ..Marks::default()
        }),
    );
    plan.removes(&[CONFIGURATION, "Widget ns/w", "Deployment ns/a"]);
}

#[test]
fn a_mark_keeps_an_object_with_its_crd_and_its_namespace() {
    for metadata in [
        json!({"annotations": {"helm.sh/resource-policy": "keep"}}),
        json!({"annotations": {"argocd.argoproj.io/sync-options": "Replace=true, Delete=false"}}),
        json!({"labels": {"kustomize.toolkit.fluxcd.io/prune": "disabled"}}),
    ] {
        let objects = [
            with(widget("kept"), json!({"metadata": metadata})),
            crd("example.com", "Widget"),
            core("Namespace", "ns"),
            core("Namespace", "kube-system"),
            widget("other"),
        ];
        let plan = removal(&objects, None);
        let is_kept = |id| matches!(plan[plan.step_of(ObjectId(id))].action, Action::Keep(_));
        assert_eq!(
            [0, 1, 2, 3, 4].map(is_kept),
            [true, true, true, true, false]
        );
    }
}

#[test]
fn no_step_removes_a_server_while_something_that_needs_it_remains() {
    const RULES: [(&str, &str); 5] = [
        ("*", "*"),
        ("", "secrets"),
        ("", "pods"),
        ("", "configmaps"),
        ("example.com", "widgets"),
    ];
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    let (mut followed, mut shown) = (0, 0);
    for _ in 0..120 {
        let servers = Vec::from_iter((0..random.random_range(1..4)).map(|n| format!("s{n}")));
        let converter = random.random_bool(0.4).then(|| &servers[0]);
        let definition = crd("example.com", "Widget");
        let mut objects = vec![
            core("Namespace", "ns"),
            converter.map_or(definition.clone(), |server| converted(definition, server)),
        ];
        // Each object's name and resource, whether it holds a finalizer, and whether a server needs it.
        let mut facts = Vec::new();
        let mut rules = Vec::new();
        for name in &servers {
            let (group, resource) = RULES[random.random_range(0..RULES.len())];
            let operation = if random.random() { "DELETE" } else { "UPDATE" };
            objects.extend(webhook(name, "", "", on(operation, group, resource)));
            objects.extend([core("Secret", name), core("ServiceAccount", name)]);
            if random.random() {
                objects.extend(may(name, "update", "example.com", "widgets"));
            }
            facts.push((format!("Secret ns/{name}"), "secrets", false, true));
            facts.push((format!("Deployment ns/{name}"), "pods", false, true));
            rules.push((name, operation, resource));
        }
        for name in (0..random.random_range(0..6)).map(|n| format!("o{n}")) {
            let (object, kind, resource) = match random.random_range(0..3) {
                0 => (widget(&name), "Widget", "widgets"),
                1 => (core("Secret", &name), "Secret", "secrets"),
                _ => (core("ConfigMap", &name), "ConfigMap", "configmaps"),
            };
            let has_finalizer = random.random();
            objects.push(if has_finalizer {
                finalized(object)
            } else {
                object
            });
            facts.push((format!("{kind} ns/{name}"), resource, has_finalizer, false));
        }
        for index in 0..objects.len() {
            objects.swap(index, random.random_range(0..=index));
        }
        let plan = removal(&objects, None);
        for (name, operation, covered) in rules {
            let [configuration, workload, service, secret, account] = [
                "MutatingWebhookConfiguration ",
                "Deployment ns/",
                "Service ns/",
                "Secret ns/",
                "ServiceAccount ns/",
            ]
            .map(|kind| format!("{kind}{name}"));
            for part in [&service, &secret, &account] {
                plan.removes(&[&configuration, &workload, part, "Namespace ns"]);
            }
            if converter == Some(name) {
                plan.removes(&[WIDGETS, &workload]);
            }
            for (object, resource, has_finalizer, is_needed) in &facts {
                if *has_finalizer {
                    plan.removes(&[object, &workload]);
                }
                if *resource == "widgets" {
                    plan.removes(&[object, WIDGETS]);
                }
                let is_seen =
                    ["*", resource].contains(&covered) && (operation == "DELETE" || *has_finalizer);
                if is_seen && *is_needed && plan.is_bypass(object) {
                    shown += 1;
                } else if is_seen {
                    plan.removes(&[object, &configuration]);
                    followed += 1;
                }
            }
        }
    }
    assert!(followed > 50 && shown > 50, "{followed} {shown}");
}
