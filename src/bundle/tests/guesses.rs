//! Each guess, what it costs when it is wrong, and how a user overrules it.

use super::tables::*;
use super::*;
use crate::bundle::Origin;

fn with_variable(mut bundle: Vec<Value>, value: &str) -> Vec<Value> {
    bundle[2]["spec"]["template"]["spec"]["containers"] = json!([{"env": [{"value": value}]}]);
    bundle
}

fn in_namespace(namespace: &str, object: Value) -> Value {
    with(object, json!({"metadata": {"namespace": namespace}}))
}

fn depending_on(object: Value, dependency: &str) -> Value {
    with(
        object,
        json!({"metadata": {"annotations": {"config.kubernetes.io/depends-on": dependency}}}),
    )
}

fn database(namespace: &str) -> Vec<Value> {
    [service("db"), deployment("db", json!({}))]
        .map(|object| in_namespace(namespace, object))
        .into()
}

fn warnings(plan: &Plan) -> Vec<String> {
    plan.guessed_bypasses(|_| true)
}

#[test]
fn a_job_that_may_write_the_ca_goes_ahead_with_a_warning_unless_something_explains_it() {
    let bundle = |job: Vec<Value>| planned(&[webhook("a", "", "pods", without_ca()), job]);
    let migrate = job("migrate", json!({"serviceAccountName": "migrate"}));
    assert_eq!(
        warnings(&bundle(vec![migrate.clone()])),
        [
            "mwc/a hook will not see Job ns/migrate, which a webhook's server may need in order to start"
        ]
    );
    let declared = depending_on(
        migrate.clone(),
        "admissionregistration.k8s.io/MutatingWebhookConfiguration/a",
    );
    let with_other_rights = [vec![migrate], may("migrate", "get", "", "configmaps")].concat();
    for job in [vec![declared], with_other_rights] {
        assert_eq!(
            warnings(bundle(job).orders(&[WORKS, "Job ns/migrate"])),
            [""; 0]
        );
    }
}

#[test]
fn a_workload_whose_address_the_server_is_given_goes_ahead_with_a_warning() {
    for (value, namespace, is_need) in [
        ("db", "ns", true),
        ("db:5432", "ns", true),
        ("postgres://db.ns.svc.cluster.local/0", "ns", true),
        ("db.data.svc:5432", "data", true),
        ("db.elsewhere.svc:5432", "ns", false),
        ("db", "data", false),
    ] {
        let plan = planned(&[with_variable(on("", "pods"), value), database(namespace)]);
        let db = format!("Deployment {namespace}/db");
        match is_need {
            true => plan.orders(&[&format!("{db} has its pods"), CONFIGURATION]),
            false => plan.orders(&[WORKS, &db]),
        };
        assert_eq!(warnings(&plan).len(), usize::from(is_need), "{value}");
    }
}

#[test]
fn an_address_counts_through_a_config_map_and_through_a_second_hop() {
    let mut bundle = on("", "pods");
    bundle[2]["spec"]["template"]["spec"]["containers"] =
        json!([{"envFrom": [{"configMapRef": {"name": "c"}}]}]);
    let settings = with(core("ConfigMap", "c"), json!({"data": {"POOL": "pool"}}));
    let pool = deployment("pool", json!({"containers": [{"args": ["--host=db"]}]}));
    planned(&[
        bundle,
        vec![settings, service("pool"), pool],
        database("ns"),
    ])
    .orders(&[
        "Deployment ns/db",
        "Deployment ns/pool",
        SERVER,
        CONFIGURATION,
    ]);
}

#[test]
fn depends_on_adds_a_need_and_takes_a_guessed_one_away() {
    let mut bundle = on("", "pods");
    bundle[2] = depending_on(
        bundle[2].clone(),
        "apps/namespaces/ns/Deployment/db, /Namespace/absent",
    );
    let plan = planned(&[bundle, database("ns")]);
    assert_eq!(
        warnings(plan.orders(&["Deployment ns/db has its pods", CONFIGURATION])),
        [""; 0]
    );

    let db = depending_on(
        deployment("db", json!({})),
        "apps/namespaces/ns/Deployment/a",
    );
    planned(&[with_variable(on("", "pods"), "db"), vec![service("db"), db]])
        .orders(&[WORKS, "Deployment ns/db"]);

    let error = try_plan(&[depending_on(widget("w"), "db")])
        .err()
        .unwrap()
        .to_string();
    assert!(
        error.starts_with("f:1: in config.kubernetes.io/depends-on, \"db\" is neither"),
        "{error}"
    );
}

#[test]
fn a_kind_with_no_crd_meets_each_webhook_that_it_could() {
    let redis = object("example.com/v1", "Redis", "r", json!({}));
    planned(&[on("example.com", "redis"), vec![redis.clone()]]).orders(&[WORKS, "Redis ns/r"]);
    planned(&[on("other.example.com", "redis"), vec![redis]]).frees("Redis ns/r", WORKS);
    let mut by_scope = on("example.com", "tenants");
    by_scope[0]["webhooks"][0]["rules"][0]["scope"] = json!("Cluster");
    let tenant = object("example.com/v1", "Tenant", "t", json!({}));
    planned(&[by_scope, vec![tenant]]).orders(&[WORKS, "Tenant ns/t"]);
}

#[test]
fn only_what_a_server_names_goes_ahead_unless_no_stall_can_be_broken() {
    let settings = vec![core("ConfigMap", "named"), core("ConfigMap", "other")];
    planned(&[
        with_variable(on("", "configmaps"), "named"),
        settings.clone(),
    ])
    .orders(&[WORKS, "ConfigMap ns/named"]);
    let objects = [
        with_variable(on("", "configmaps"), "named"),
        settings,
        may("a", "get", "", "configmaps"),
    ]
    .concat();
    try_plan(&objects)
        .unwrap()
        .orders(&["ClusterRole a", "ClusterRoleBinding a", SERVER])
        .orders(&[
            "ConfigMap ns/named",
            SERVER,
            "Service ns/a has a ready endpoint",
            CONFIGURATION,
            WORKS,
            "ConfigMap ns/other",
        ]);
    let for_argocd = plan(
        manifests(&objects),
        &facts(),
        &Selection::default(),
        Installer::ArgoCd,
    );
    for_argocd
        .unwrap()
        .orders(&["ConfigMap ns/other", SERVER, CONFIGURATION]);
}

#[test]
fn a_configuration_that_covers_what_its_server_writes_is_registered_last() {
    let leases = || on("coordination.k8s.io", "leases");
    let serving = "Service ns/a has a ready endpoint";
    planned(&[
        leases(),
        may("a", "create", "coordination.k8s.io", "leases"),
    ])
    .orders(&[serving, CONFIGURATION]);
    planned(&[
        on("example.com", "*"),
        may("a", "create", "example.com", "widgets"),
    ])
    .orders(&[serving, CONFIGURATION]);
    for scaffolded in [vec![], may("a", "*", "example.com", "widgets")] {
        assert!(
            !planned(&[on("example.com", "*"), scaffolded])
                .listing()
                .contains(serving)
        );
    }
}

#[test]
fn a_webhook_with_no_rules_holds_only_custom_resources_in_its_servers_namespace() {
    let objects = vec![
        widget("w"),
        core("ConfigMap", "c"),
        in_namespace("shop", core("ConfigMap", "c")),
    ];
    let plan = planned(&[webhook("a", "", "", json!({"rules": []})), objects]);
    plan.orders(&[WORKS, WIDGET])
        .orders(&[WORKS, "ConfigMap shop/c"])
        .frees("ConfigMap ns/c", WORKS);
    assert!(
        plan.unseen
            .contains(&plan.written_by(plan.step("ConfigMap ns/c")).unwrap())
    );
}

#[test]
fn a_server_that_may_create_configurations_is_taken_to_register_itself() {
    let origins = |verb, service: Value| {
        let rights = may(
            "a",
            verb,
            "admissionregistration.k8s.io",
            "validatingwebhookconfigurations",
        );
        let plan = planned(&[vec![widget("w"), service, server("a")], rights]);
        Vec::from_iter(plan.webhooks.iter().map(|webhook| webhook.origin))
    };
    let metrics = with(
        service("a"),
        json!({"spec": {"ports": [{"name": "metrics", "port": 8443}]}}),
    );
    assert_eq!(origins("create", service("a")), [Origin::SelfRegistered]);
    assert_eq!(origins("update", service("a")), []);
    assert_eq!(origins("create", metrics), []);
}

#[test]
fn a_custom_resource_that_a_server_reads_comes_before_the_later_objects_that_it_sees() {
    let objects = vec![
        deployment("early", json!({})),
        widget("w"),
        deployment("late", json!({})),
    ];
    planned(&[
        on("apps", "*"),
        may("a", "get", "example.com", "*"),
        objects.clone(),
    ])
    .orders(&[WIDGET, "Deployment ns/late"])
    .frees("Deployment ns/early", WIDGET);
    planned(&[on("apps", "*"), objects.clone()]).frees("Deployment ns/late", WIDGET);

    // Of a server that is not in the bundle, only the rules are known.
    let mut configuration = configuration("a", "apps", "*", json!({}));
    configuration["webhooks"][0]["rules"][0]["apiGroups"] = json!(["apps", "example.com"]);
    planned(&[vec![configuration], objects]).orders(&[WIDGET, "Deployment ns/late"]);
}

#[test]
fn every_bypass_that_rests_on_a_guess_warns() {
    use proptest::prelude::RngExt;
    use proptest::test_runner::{RngAlgorithm, TestRng};

    let (mut random, mut bypasses) = (TestRng::deterministic_rng(RngAlgorithm::ChaCha), 0);
    for _ in 0..100 {
        let entry = if random.random() {
            without_ca()
        } else {
            json!({})
        };
        let name = ["db", "settings", "nothing"][random.random_range(0..3)];
        let mut objects = with_variable(webhook("a", "*", "*", entry), name);
        objects.extend(database("ns"));
        objects.extend([
            core("ConfigMap", "settings"),
            job("migrate", json!({})),
            widget("w"),
        ]);
        objects.extend(
            may("a", "get", "", "configmaps")
                .into_iter()
                .filter(|_| random.random_bool(0.8)),
        );
        let plan = try_plan(&objects).unwrap();
        // No manifest says that the server needs any of these.
        for object in [
            "Deployment ns/db",
            "ConfigMap ns/settings",
            "Job ns/migrate",
            WIDGET,
        ] {
            let id = plan.written_by(plan.step(object)).unwrap();
            let is_held = plan.leads(plan.step(WORKS), plan.step(object));
            assert_eq!(
                plan.guessed_bypasses(|other| other == id).is_empty(),
                is_held,
                "{object}"
            );
            bypasses += usize::from(!is_held);
        }
    }
    assert!(bypasses > 50, "{bypasses}");
}

#[test]
fn a_custom_resource_that_names_a_missing_secret_is_taken_to_make_it() {
    let maker = with(widget("maker"), json!({"spec": {"into": "a"}}));
    planned(&[on("example.com", "*"), vec![widget("w"), maker]]).orders(&[
        "Widget ns/maker",
        SERVER,
        CONFIGURATION,
        WORKS,
        WIDGET,
    ]);
}

#[test]
fn a_reference_means_the_kind_that_it_states() {
    let root = with(
        certificate("root", "ca"),
        json!({"spec": {"issuerRef": {"kind": "ClusterIssuer"}}}),
    );
    let issuer = object(
        "cert-manager.io/v1",
        "Issuer",
        "ca",
        json!({"spec": {"ca": {"secretName": "root"}}}),
    );
    planned(&[vec![
        issuer,
        root,
        object("cert-manager.io/v1", "ClusterIssuer", "ca", json!({})),
    ]])
    .orders(&["ClusterIssuer ca", "Certificate ns/root", "Issuer ns/ca"]);
}
