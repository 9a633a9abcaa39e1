//! What `webhook-await rbac` and the chart grant, and that it is enough.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::site::Site;
use crate::tools::{BINARY, Helm, documents, eventually, items, kubectl, only, run};

/// Each grant in the roles, as `namespace group resource name verb`.
fn grants(objects: &[Value]) -> BTreeSet<String> {
    let mut grants = BTreeSet::new();
    for role in objects {
        for rule in items(&role["rules"]) {
            let mut lines = vec![
                role["metadata"]["namespace"]
                    .as_str()
                    .unwrap_or("-")
                    .to_owned(),
            ];
            for field in [
                "apiGroups",
                "resources",
                "nonResourceURLs",
                "resourceNames",
                "verbs",
            ] {
                let words = rule[field]
                    .as_array()
                    .cloned()
                    .unwrap_or_else(|| vec![Value::Null]);
                lines = lines
                    .iter()
                    .flat_map(|line| words.iter().map(move |word| format!("{line} {word}")))
                    .collect();
            }
            grants.extend(lines);
        }
    }
    grants
}

#[test]
fn the_chart_grants_what_the_command_prints() {
    let cases = [
        ("service/a", json!({"service": {"name": "a"}})),
        (
            "service/x/a --service-port 8443",
            json!({"service": {"name": "a", "namespace": "x", "port": 8443}}),
        ),
        (
            "svc/a svc/x/b svc/x/c",
            json!({"targets": ["svc/a", "Services/x/b", "svc/x/c"]}),
        ),
        (
            "vwc/a vwc/b",
            json!({"targets": ["vwc/a", "validatingwebhookconfigurations.admissionregistration.k8s.io/b"]}),
        ),
        (
            "mwc/a crd/as.example.com",
            json!({"targets": ["mwc/a", "crd/as.example.com"]}),
        ),
        (
            "apiservice/v1.example.com",
            json!({"targets": ["apiservice/v1.example.com"]}),
        ),
        ("svc/x/a vwc/b", json!({"targets": ["svc/x/a", "vwc/b"]})),
        ("-l a=b", json!({"targets": ["-l a=b"]})),
        ("--all", json!({"targets": ["--all"]})),
        (
            "svc/a --metrics",
            json!({"targets": ["svc/a"], "rbac": {"metrics": true}}),
        ),
        (
            "svc/a svc/b --probe-resource pods,as.example.com --metrics=false",
            json!({"targets": ["svc/a", "svc/b"], "probe": {"resource": "pods,as.example.com"}, "rbac": {"metrics": false}}),
        ),
        (
            "vwc/a --probe-resource as.example.com",
            json!({"targets": ["vwc/a"], "probe": {"resource": "as.example.com"}}),
        ),
        (
            "svc/a --probe-resource configmaps --probe-namespace y",
            json!({"targets": ["svc/a"], "probe": {"resource": "configmaps", "namespace": "y"}}),
        ),
    ];
    for (line, mut values) in cases {
        let mut line = line.to_owned();
        if values["probe"].is_null() {
            line += " --require direct";
            values["require"] = json!("direct");
        }
        let printed = grants(&documents(
            &run(BINARY, &format!("rbac {line} -n home"), "").ok(),
        ));
        assert!(!printed.is_empty());
        assert!(
            printed
                .iter()
                .all(|grant| !grant.contains('*') && !grant.contains("secrets")),
            "{printed:#?}"
        );
        for helm in Helm::BOTH {
            let rendered = grants(&helm.template("gate helm-hook -n home", &values));
            let (missing, extra): (Vec<_>, Vec<_>) = (
                printed.difference(&rendered).collect(),
                rendered.difference(&printed).collect(),
            );
            assert!(
                missing.is_empty() && extra.is_empty(),
                "{line}: the chart lacks {missing:#?} and adds {extra:#?}"
            );
        }
    }
}

/// Runs the gate in a pod that has only what `rbac` printed, and gives its report.
fn wait_with_printed_rbac(site: &Site, name: &str, options: &str, mut values: Value) -> Value {
    let line = format!(
        "rbac {} -n {} --service-account {name} {options}",
        site.target(),
        site.apps
    );
    run("kubectl", "apply -f -", &run(BINARY, &line, "").ok()).ok();
    values["mode"] = json!("job");
    values["timeout"] = json!("2m");
    values["targets"] = json!([site.target()]);
    values["rbac"] = json!({"create": false});
    values["serviceAccount"] = json!({"create": false, "name": name});
    values["extraArgs"] = json!(["-o", "json"]);
    Helm::V4
        .with(
            &format!(
                "install {name} helm-hook -n {} --wait --wait-for-jobs",
                site.apps
            ),
            &values,
        )
        .ok();
    let log = kubectl(&format!(
        "logs -n {} -l app.kubernetes.io/instance={name} --tail -1",
        site.apps
    ))
    .ok();
    // The log has the progress lines as well.
    let start = if log.starts_with('{') {
        0
    } else {
        log.find("\n{").expect(&log)
    };
    serde_json::Deserializer::from_str(&log[start..])
        .into_iter()
        .next()
        .unwrap()
        .expect(&log)
}

#[track_caller]
fn assert_confined(site: &Site, account: &str) {
    let user = format!("--as system:serviceaccount:{account}");
    let data = || json!({"owner": "test"});
    // A policy comes into force a moment after it is created.
    eventually("the policy", || !site.create(data(), &user).succeeded());
    site.create(data(), &user)
        .fails_with(&["ValidatingAdmissionPolicy"]);
    site.create(data(), &format!("{user} --dry-run=server"))
        .ok();
    site.create(data(), "").ok();
}

#[test]
fn the_printed_rbac_is_enough() {
    let site = Site::new("printed");
    site.deploy_webhook(Helm::V4, &site.webhook(0, false)).ok();

    let report = wait_with_printed_rbac(
        &site,
        "reader",
        "--require routed",
        json!({"require": "routed"}),
    );
    assert_eq!(report["webhooks"][0]["proof"], "routed", "{report}");
    site.create(
        json!({}),
        &format!(
            "--as system:serviceaccount:{}:reader --dry-run=server",
            site.apps
        ),
    )
    .fails_with(&["cannot create"]);

    let options = format!(
        "--probe-resource configmaps --probe-namespace {}",
        site.apps
    );
    let probe = json!({"probe": {"resource": "configmaps", "namespace": site.apps}});
    let report = wait_with_printed_rbac(&site, "caller", &options, probe);
    assert_eq!(report["webhooks"][0]["proof"], "called", "{report}");
    assert_confined(&site, &format!("{}:caller", site.apps));
}

#[test]
fn the_charts_account_may_make_only_dry_runs() {
    let site = Site::new("opt-in");
    let mut values = site.webhook(0, true);
    // A post-install hook's grant would end with the hook.
    values["gate"]["mode"] = json!("job");
    site.deploy_webhook(Helm::V4, &values).ok();
    kubectl(&format!(
        "wait --for condition=Complete job --all -n {} --timeout 3m",
        site.system
    ))
    .ok();
    assert_confined(&site, &format!("{}:policy-gate", site.system));
}

#[test]
fn a_missing_permission_is_named_with_the_command_that_grants_it() {
    let site = Site::new("forbidden");
    let mut values = site.app(true);
    values["gate"]["timeout"] = json!("10s");
    values["gate"]["rbac"] = json!({"create": false});
    site.deploy_app(Helm::V3, &values).fails_with(&[
        "permission-missing",
        "may not list and watch",
        "webhook-await rbac service/",
    ]);
}

#[test]
fn the_policy_leaves_an_existing_accounts_other_work_alone() {
    let values = json!({
        "service": {"name": "a"},
        "probe": {"resource": "as.example.com"},
        "serviceAccount": {"create": false, "name": "own"},
    });
    let objects = Helm::V4.template("gate helm-hook", &values);
    let rules =
        &only(&objects, "ValidatingAdmissionPolicy")["spec"]["matchConstraints"]["resourceRules"];
    let granted = json!({"operations": ["CREATE"], "apiGroups": ["example.com"], "apiVersions": ["*"], "resources": ["as"]});
    assert_eq!(rules, &json!([granted]));
}
