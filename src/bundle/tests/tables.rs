//! One shape of bundle in each test.

use std::sync::Arc;

use super::*;
use crate::bundle::Origin;
use crate::bundle::webhooks::service_target;
use crate::k8s::target::Target;
use crate::k8s::webhook::{Kind, Webhook};

pub const WORKS: &str = "mwc/a hook works";
pub const CONFIGURATION: &str = "MutatingWebhookConfiguration a";
pub const SERVER: &str = "Deployment ns/a";
pub const WIDGET: &str = "Widget ns/w";

pub fn planned(parts: &[Vec<Value>]) -> Plan {
    try_plan(&parts.concat()).unwrap()
}

pub fn on(group: &str, resource: &str) -> Vec<Value> {
    webhook("a", group, resource, json!({}))
}

pub fn without_ca() -> Value {
    json!({"clientConfig": {"caBundle": "Cg=="}})
}

#[test]
fn an_object_follows_its_namespace_its_kind_and_its_webhook() {
    let rest = vec![
        core("Secret", "a"),
        core("ConfigMap", "free"),
        core("Namespace", "ns"),
        crd("example.com", "Widget"),
    ];
    let established = "CustomResourceDefinition widgets.example.com is established";
    planned(&[vec![widget("w")], on("example.com", "*"), rest])
        .orders(&["Namespace ns", "Secret ns/a", SERVER, WORKS, WIDGET])
        .orders(&["Service ns/a", WORKS])
        .orders(&[CONFIGURATION, WORKS])
        .orders(&[established, WIDGET])
        .orders(&[SERVER, CONFIGURATION])
        .frees("ConfigMap ns/free", WORKS);
}

#[test]
fn the_files_order_is_kept_and_the_install_ends_by_waiting_for_its_webhook() {
    let plan = planned(&[
        vec![core("ConfigMap", "z")],
        on("example.com", "*"),
        vec![core("ConfigMap", "b")],
    ]);
    let written = plan.order.iter().filter_map(|step| plan.written_by(*step));
    assert_eq!(Vec::from_iter(written.map(|id| id.0)), [0, 2, 3, 1, 4]);
    assert_eq!(plan.describe(*plan.order.last().unwrap()), WORKS);
}

#[test]
fn pods_wait_for_an_injector_that_selects_their_namespace() {
    let labelled = |name: &str, labels: Value| {
        with(
            core("Namespace", name),
            json!({"metadata": {"labels": labels}}),
        )
    };
    let app = |namespace: &str| {
        with(
            deployment("app", json!({})),
            json!({"metadata": {"namespace": namespace}}),
        )
    };
    let entry =
        json!({"failurePolicy": "Ignore", "namespaceSelector": {"matchLabels": {"inject": "yes"}}});
    let namespaces = vec![
        labelled("in", json!({"inject": "yes"})),
        labelled("out", json!({})),
        labelled("ns", json!({})),
    ];
    planned(&[
        vec![app("in"), app("out"), app("unknown")],
        namespaces,
        webhook("a", "", "pods", entry),
    ])
    .orders(&[WORKS, "Deployment in/app"])
    .orders(&[WORKS, "Deployment unknown/app"])
    .frees("Deployment out/app", WORKS)
    .frees(CONFIGURATION, SERVER);
}

#[test]
fn a_chain_of_issuers_precedes_the_server_and_follows_cert_manager() {
    let issuer = |name: &str, spec: Value| {
        object("cert-manager.io/v1", "Issuer", name, json!({"spec": spec}))
    };
    let chain = vec![
        certificate("a", "ca"),
        issuer("ca", json!({"ca": {"secretName": "root"}})),
        certificate("root", "self"),
        issuer("self", json!({"selfSigned": {}})),
    ];
    let controller = vec![deployment(
        "issuing",
        json!({"serviceAccountName": "issuing"}),
    )];
    // The operator's webhook covers cert-manager too, and must give way to it.
    planned(&[
        on("*", "*"),
        chain,
        webhook("certs", "cert-manager.io", "*", json!({})),
        controller,
        may(
            "issuing",
            "update",
            "cert-manager.io",
            "certificates/status",
        ),
        vec![widget("w")],
    ])
    .orders(&[
        "mwc/certs hook works",
        "Issuer ns/self",
        "Certificate ns/root",
        "Issuer ns/ca",
    ])
    .orders(&[
        "Issuer ns/ca",
        "Certificate ns/a",
        SERVER,
        CONFIGURATION,
        WORKS,
        WIDGET,
    ])
    .orders(&["Deployment ns/issuing has its pods", CONFIGURATION])
    .orders(&["Deployment ns/certs", CONFIGURATION]);
}

#[test]
fn the_certificate_that_a_ca_is_injected_from_is_a_need() {
    let mut objects = webhook("a", "*", "*", without_ca());
    objects[0]["metadata"]["annotations"] = json!({"cert-manager.io/inject-ca-from": "ns/ca"});
    planned(&[
        objects,
        vec![
            certificate("ca", "elsewhere"),
            certificate("other", "elsewhere"),
        ],
    ])
    .orders(&[
        "Certificate ns/ca",
        CONFIGURATION,
        WORKS,
        "Certificate ns/other",
    ]);
}

#[test]
fn a_webhook_that_covers_its_own_needs_waits_for_as_much_of_their_start_as_it_would_block() {
    let secret = vec![core("Secret", "a"), core("Secret", "other")];
    planned(&[on("", "secrets"), secret.clone()]).orders(&[
        "Secret ns/a",
        CONFIGURATION,
        WORKS,
        "Secret ns/other",
    ]);
    let plan = planned(&[on("", "pods"), secret.clone()]);
    plan.orders(&["Deployment ns/a has its pods", CONFIGURATION]);
    assert!(!plan.listing().contains("ready endpoint"));
    planned(&[on("*", "*"), secret]).orders(&["Service ns/a has a ready endpoint", CONFIGURATION]);
}

#[test]
fn jobs_that_make_and_patch_the_certificate_are_needs() {
    let run = |name: &str, argument: &str| job(name, json!({"containers": [{"args": [argument]}]}));
    let volumes = json!({"volumes": [{"secret": {"secretName": "tls"}}]});
    let bundle = |group: &str, resource: &str| {
        let jobs = vec![
            run("patch", "--webhook-name=a"),
            run("create", "--secret=tls"),
            run("other", "x"),
        ];
        let server = vec![service("a"), deployment("a", volumes.clone()), widget("w")];
        planned(&[
            jobs,
            vec![configuration("a", group, resource, without_ca())],
            server,
        ])
    };
    bundle("example.com", "*")
        .orders(&[CONFIGURATION, "Job ns/patch", WORKS])
        .orders(&["Job ns/create", SERVER])
        .frees(WORKS, "Job ns/other");
    bundle("", "pods").orders(&[
        "Job ns/patch has its pods",
        CONFIGURATION,
        WORKS,
        "Job ns/other",
    ]);
}

#[test]
fn a_configuration_without_rules_precedes_the_server_that_fills_it_in() {
    let entry = with(without_ca(), json!({"rules": []}));
    let access = may("a", "update", "admissionregistration.k8s.io", "*");
    planned(&[
        vec![widget("w"), core("Secret", "a")],
        webhook("a", "", "", entry),
        access,
    ])
    .orders(&[CONFIGURATION, SERVER, WORKS, WIDGET])
    .orders(&["Secret ns/a", SERVER]);
}

fn with_target(objects: &[Value], target: Target) -> Plan {
    let selection = Selection {
        targets: vec![target],
        ..Selection::default()
    };
    plan(
        manifests(objects),
        &facts(),
        &selection,
        Installer::WebhookAwait,
    )
    .unwrap()
}

#[test]
fn all_but_its_needs_follows_a_target() {
    let objects = [
        widget("w"),
        with(
            deployment("app", json!({})),
            json!({"metadata": {"namespace": "shop"}}),
        ),
        service("a"),
        server("a"),
        core("Secret", "a"),
    ];
    let service = Target::Service {
        namespace: None,
        name: "a".into(),
    };
    for (target, works) in [
        (service, "service/ns/a works"),
        (Target::Named(Kind::Validating, "v".into()), "vwc/v works"),
    ] {
        let plan = with_target(&objects, target);
        plan.orders(&["Secret ns/a", SERVER, works, WIDGET])
            .orders(&[works, "Deployment shop/app"]);
        assert_eq!(Vec::from_iter(plan.needed.iter().map(|id| id.0)), [2, 3, 4]);
    }
}

#[test]
fn a_leftover_webhook_counts_if_the_bundle_brings_its_server() {
    let live = |name: &str| {
        let configuration: crate::k8s::objects::Configuration =
            serde_json::from_value(configuration(name, "*", "*", json!({}))).unwrap();
        Arc::new(Webhook::admission(
            Kind::Mutating,
            &configuration,
            &configuration.webhooks[0],
        ))
    };
    let facts = ClusterFacts {
        webhooks: vec![live("a"), live("foreign")],
        ..facts()
    };
    let objects = manifests(&[widget("w"), service("a"), server("a")]);
    let plan = plan(
        objects,
        &facts,
        &Selection::default(),
        Installer::WebhookAwait,
    )
    .unwrap();
    plan.orders(&["mwc/foreign hook works", SERVER, WORKS, WIDGET]);
    let origins = plan.webhooks.iter().map(|webhook| webhook.origin);
    assert_eq!(Vec::from_iter(origins), [Origin::Cluster, Origin::Foreign]);
}

#[test]
fn of_two_webhooks_that_cover_each_other_one_starts_first() {
    planned(&[
        on("*", "*"),
        webhook("b", "*", "*", json!({})),
        vec![widget("w")],
    ])
    .orders(&[
        SERVER,
        CONFIGURATION,
        WORKS,
        "Deployment ns/b",
        "MutatingWebhookConfiguration b",
    ])
    .orders(&["mwc/b hook works", WIDGET]);
}

#[test]
fn a_kind_follows_its_conversion_webhook_or_aggregated_api() {
    let spec = json!({"spec": {"group": "api.example.com", "version": "v1", "service": {"namespace": "ns", "name": "a"}}});
    let api = object(
        "apiregistration.k8s.io/v1",
        "APIService",
        "v1.api.example.com",
        spec,
    );
    let served = object("api.example.com/v1", "Gauge", "g", json!({}));
    let definition = converted(crd("example.com", "Widget"), "a");
    planned(&[vec![
        widget("w"),
        served,
        api,
        definition,
        service("a"),
        server("a"),
    ]])
    .orders(&[SERVER, "crd/widgets.example.com works", WIDGET])
    .orders(&[SERVER, "apiservice/v1.api.example.com works", "Gauge ns/g"]);
}

#[test]
fn a_cycle_that_no_order_breaks_is_refused_with_its_members() {
    let mut definition = converted(crd("scheduling.k8s.io", "PriorityClass"), "a");
    definition["spec"]["scope"] = json!("Cluster");
    let server = deployment("a", json!({"priorityClassName": "high"}));
    let bundle = |version: &str| {
        let class = object(
            &format!("scheduling.k8s.io/{version}"),
            "PriorityClass",
            "high",
            json!({}),
        );
        try_plan(&[class, definition.clone(), service("a"), server.clone()])
    };
    assert_eq!(
        bundle("v2").err().unwrap().to_string(),
        "-f: no order works, as these form a cycle: PriorityClass high \
         comes after crd/priorityclasss.scheduling.k8s.io works (converts its kind), which \
         comes after the server behind Service ns/a (answers its calls), which \
         comes after Deployment ns/a, which comes after PriorityClass high (it depends on this)"
    );
    // The storage version is written with no call.
    bundle("v1")
        .unwrap()
        .orders(&["PriorityClass high", SERVER]);
}

#[test]
fn the_last_of_two_copies_counts_and_generated_names_are_distinct() {
    let copy = with(
        core("ConfigMap", "c"),
        json!({"metadata": {"namespace": "ns"}, "data": {"a": "b"}}),
    );
    let nameless =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "c-"}});
    let plan = planned(&[vec![
        core("ConfigMap", "c"),
        nameless.clone(),
        nameless,
        copy.clone(),
    ]]);
    assert_eq!(plan.bundle.objects.len(), 3);
    assert_eq!(plan.bundle.objects[0].manifest.raw.value(), copy);
    assert_eq!(
        plan.warnings,
        ["ConfigMap ns/c at f:4 replaces the one at f:1"]
    );
}

#[test]
fn what_cannot_be_ordered_is_refused_with_its_place() {
    let unserved = with(widget("w"), json!({"apiVersion": "example.com/v3"}));
    let malformed = configuration("a", "", "pods", json!({"rules": "all"}));
    for (objects, expected) in [
        (
            vec![crd("example.com", "Widget"), unserved],
            "f:2: the CustomResourceDefinition widgets.example.com does not serve version v3",
        ),
        (
            vec![malformed],
            "f:1: this MutatingWebhookConfiguration is malformed: ",
        ),
    ] {
        let error = try_plan(&objects).err().unwrap().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn the_graph_grows_with_the_sum_of_objects_and_webhooks() {
    let mut objects: Vec<Value> = (0..1000).map(|n| widget(&format!("w{n}"))).collect();
    objects.extend((0..200).map(|n| core("ConfigMap", &format!("c{n}"))));
    for name in (0..40).map(|n| format!("h{n}")) {
        objects.extend(webhook(&name, "example.com", "*", json!({})));
        objects.extend(may(&name, "get", "", "configmaps"));
    }
    let plan = try_plan(&objects).unwrap();
    let edges: usize = plan.graph.ids().map(|step| plan[step].after.len()).sum();
    assert!(edges < 2 * objects.len(), "{edges} edges");
    plan.orders(&["Deployment ns/h39", "mwc/h39 hook works", "Widget ns/w999"]);
}

#[test]
fn a_certificate_whose_secret_is_named_in_an_argument_is_a_need() {
    let mut bundle = on("*", "*");
    bundle[2]["spec"]["template"]["spec"]["containers"] = json!([{"args": ["--tls=pair"]}]);
    planned(&[bundle, vec![certificate("pair", "elsewhere")]])
        .orders(&["Certificate ns/pair", CONFIGURATION]);
}

#[test]
fn the_pod_template_of_a_custom_workload_counts() {
    let custom =
        |name: &str, template: Value| with(widget(name), json!({"spec": {"template": template}}));
    let objects = vec![
        custom("w", json!({"spec": {"containers": []}})),
        custom("text", json!("x")),
    ];
    planned(&[objects, on("", "pods")])
        .orders(&[WORKS, WIDGET])
        .frees("Widget ns/text", WORKS);
}

#[test]
fn a_target_whose_service_is_in_another_namespace_draws_a_warning() {
    let warnings =
        |namespace| with_target(&[service("a")], service_target(namespace, "a")).warnings;
    assert_eq!(
        warnings("default"),
        ["service/default/a is not in these files; did you mean service/ns/a?"]
    );
    assert_eq!(warnings("ns"), [""; 0]);
}

#[test]
fn webhooks_that_all_cover_each_others_pods_start_in_turn_with_edges_in_proportion() {
    let each = (0..300).flat_map(|n| webhook(&format!("h{n}"), "", "pods", json!({})));
    let plan = try_plan(&Vec::from_iter(each)).unwrap();
    let edges: usize = plan.graph.ids().map(|step| plan[step].after.len()).sum();
    assert!(edges < 15 * 300, "{edges} edges");
    plan.orders(&[
        "mwc/h0 hook works",
        "Deployment ns/h1",
        "Deployment ns/h1 has its pods",
        "MutatingWebhookConfiguration h299",
    ])
    .orders(&["mwc/h298 hook works", "Deployment ns/h299"]);
}

#[test]
fn a_claim_that_a_controller_makes_counts() {
    let set = object(
        "apps/v1",
        "StatefulSet",
        "set",
        json!({"spec": {"template": {}, "volumeClaimTemplates": [{}]}}),
    );
    let ephemeral = deployment(
        "app",
        json!({"volumes": [{"ephemeral": {"volumeClaimTemplate": {}}}]}),
    );
    planned(&[
        vec![set, ephemeral, deployment("plain", json!({}))],
        on("", "persistentvolumeclaims"),
    ])
    .orders(&[WORKS, "StatefulSet ns/set"])
    .orders(&[WORKS, "Deployment ns/app"])
    .frees("Deployment ns/plain", WORKS);
}

#[test]
fn a_server_that_is_scaled_to_zero_holds_nothing_if_it_fails_open_and_is_not_waited_for() {
    for (policy, holds) in [("Ignore", false), ("Fail", true)] {
        let mut objects = webhook("a", "example.com", "*", json!({"failurePolicy": policy}));
        objects[2]["spec"]["replicas"] = json!(0);
        assert!(!try_plan(&objects).unwrap().listing().contains(WORKS));
        assert_eq!(
            planned(&[objects, vec![widget("w")]])
                .listing()
                .contains(WORKS),
            holds
        );
    }
}

#[test]
fn an_excluded_webhook_holds_nothing() {
    let objects = [
        webhook("a", "example.com", "*", json!({"failurePolicy": "Ignore"})),
        vec![widget("w")],
    ]
    .concat();
    let excluding = |target| Selection {
        excluded: vec![target],
        ..Selection::default()
    };
    for (selection, remaining) in [
        (excluding(service_target("ns", "a")), 0),
        (excluding(Target::Named(Kind::Mutating, "a".into())), 0),
        (excluding(Target::Webhook("hook".into())), 0),
        (excluding(Target::Named(Kind::Validating, "a".into())), 1),
        (
            Selection {
                skip_fail_open: true,
                ..Selection::default()
            },
            0,
        ),
    ] {
        let plan = plan(
            manifests(&objects),
            &facts(),
            &selection,
            Installer::WebhookAwait,
        )
        .unwrap();
        assert_eq!(plan.webhooks.len(), remaining);
    }
}

#[test]
fn with_no_cluster_kube_system_has_only_its_name() {
    let selector = json!({"namespaceSelector": {"matchLabels": {"inject": "yes"}}});
    let app = with(
        deployment("app", json!({})),
        json!({"metadata": {"namespace": "kube-system"}}),
    );
    planned(&[webhook("a", "", "pods", selector), vec![app]])
        .frees("Deployment kube-system/app", WORKS);
}

#[test]
fn a_constraint_follows_its_template_and_comes_before_what_it_governs() {
    let names = json!({"spec": {"crd": {"spec": {"names": {"kind": "Labels"}}}}});
    let objects = vec![
        core("ConfigMap", "early"),
        object(
            "constraints.gatekeeper.sh/v1beta1",
            "Labels",
            "c",
            json!({}),
        ),
        object(
            "templates.gatekeeper.sh/v1",
            "ConstraintTemplate",
            "labels",
            names,
        ),
        core("ConfigMap", "late"),
    ];
    planned(&[on("*", "*"), objects])
        .orders(&[
            WORKS,
            "ConstraintTemplate ns/labels",
            "Labels ns/c",
            "Labels ns/c has taken effect",
            "ConfigMap ns/late",
        ])
        .frees("ConfigMap ns/early", "Labels ns/c");
}
