//! Random charts and upgrades end the same under `run` as under Helm alone. `LAB_SEED` gives others.

use proptest::array::uniform8;

use super::support::*;
use crate::lab::seeded::generate;
use crate::lab::*;

/// A variant of each of a chart's objects. 0 leaves the object out.
type Chart = [u8; 8];

/// The objects of a chart. The webhook's server is no part of it, and works throughout.
fn objects(release: &Release, chart: Chart) -> Vec<Value> {
    let [
        first,
        second,
        secret,
        service,
        deployment,
        policy,
        widget,
        webhook,
    ] = chart.map(usize::from);
    let data = |variant: usize| json!({format!("key{variant}"): "a", "both": variant.to_string()});
    let config_map =
        |name, variant| object("v1", "ConfigMap", name, json!({"data": data(variant)}));
    let selector = json!({"matchLabels": {"app": "other"}});
    // A patch that only adds would leave two ports of one name, or a probe with two handlers.
    let ports = json!([{"name": "web", "port": 80 + service}]);
    let probe = json!({["httpGet", "tcpSocket"][deployment % 2]: {"port": 80}});
    let container = json!({"name": "c", "image": "c", "readinessProbe": probe});
    let template =
        json!({"metadata": {"labels": {"app": "other"}}, "spec": {"containers": [container]}});
    let rules = ["", "apps", &release.rig.group].map(|group| rule(group, "*"));
    let policies = ["Fail", "Ignore"];
    let all = [
        config_map("first", first),
        config_map("second", second),
        object("v1", "Secret", "s", json!({"stringData": data(secret)})),
        object(
            "v1",
            "Service",
            "other",
            json!({"spec": {"clusterIP": "None", "ports": ports}}),
        ),
        object(
            "apps/v1",
            "Deployment",
            "other",
            json!({"spec": {"replicas": 0, "selector": selector, "template": template}}),
        ),
        object(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            "p",
            json!({"spec": {"podSelector": {"matchLabels": data(policy)}}}),
        ),
        release.widget("w").with(json!({"spec": data(widget)})),
        release.configuration(json!({"rules": rules, "failurePolicy": policies[webhook % 2]})),
    ];
    let present = all
        .into_iter()
        .zip(chart)
        .filter(|(_, variant)| *variant > 0);
    present.map(|(object, _)| object).collect()
}

/// The history, the manifest and the objects with their owners, less what names the rig or is made up by the cluster.
fn state(release: &Release) -> String {
    let mut lines = vec![
        release.history().join(" "),
        release.helm(&["get", "manifest", "r"]).stdout,
    ];
    for object in objects(release, [1; 8]) {
        let Some(live) = release.live(&object) else {
            continue;
        };
        let entries = live["metadata"]["managedFields"].as_array().unwrap().iter();
        let helms = entries.filter(|entry| entry["manager"] == "helm");
        lines.extend(helms.map(|entry| format!("{} {}", entry["operation"], entry["fieldsV1"])));
        let made_up = json!({"uid": null, "resourceVersion": null, "creationTimestamp": null, "generation": null,
            "managedFields": null, "annotations": {"deployment.kubernetes.io/revision": null}});
        lines.push(
            live.with(json!({"metadata": made_up, "status": null}))
                .to_string(),
        );
    }
    let text = lines.join("\n").replace(&b64(&release.rig.ca.pem), "CA");
    text.replace(&release.rig.name, "RIG")
}

/// Each step is a Helm and its flags. `fail` is an install that the API server refuses one object of.
fn states(steps: &[(&str, &str)], charts: &[Chart], is_wrapped: bool) -> Vec<String> {
    let mut release = Release::new("differential", HELM3);
    release.rig.pod().service();
    release
        .rig
        .file("chart/crds/widgets.json", release.crd().to_string());
    let mut states = Vec::new();
    for (&(helm, flags), chart) in steps.iter().zip(charts) {
        let mut objects = objects(&release, *chart);
        objects.extend((flags == "fail").then(|| settings("Bad Name")));
        release.helm = tool(helm);
        release.templates(&objects);
        let mut arguments = vec!["upgrade", "--install", "r", &release.chart];
        match flags {
            "rollback" => arguments = vec!["rollback", "r", "1"],
            "" | "fail" => {}
            flag => arguments.push(flag),
        }
        let finished = match is_wrapped {
            true => start(release.wrapped(&[], &arguments)).finish(),
            false => release.helm(&arguments),
        };
        finished.assert_exit((flags == "fail").into());
        states.push(state(&release));
    }
    release.helm(&["uninstall", "r"]).assert_exit(0);
    release.rig.api.delete(&release.path(&release.crd()));
    states
}

fn compare(stream: u64, steps: &[(&str, &str)]) {
    let charts = generate(stream, steps.len(), uniform8(0..4_u8));
    let both = in_parallel(2, &[false, true], |is_wrapped| {
        states(steps, &charts, *is_wrapped)
    });
    for (step, (alone, wrapped)) in both[0].iter().zip(&both[1]).enumerate() {
        assert!(
            alone == wrapped,
            "step {step} of {charts:?}\nalone:\n{alone}\nunder run:\n{wrapped}"
        );
    }
}

#[test]
fn helm3_after_a_failed_install() {
    compare(
        1,
        &[
            (HELM3, "fail"),
            (HELM3, ""),
            (HELM3, ""),
            (HELM3, "--force"),
        ],
    );
}

#[test]
fn helm4_after_a_failed_install() {
    compare(2, &[(HELM4, "fail"), (HELM4, ""), (HELM4, "")]);
}

#[test]
fn from_helm3_to_helm4_and_back_to_the_first_revision() {
    compare(
        3,
        &[
            (HELM3, ""),
            (HELM4, ""),
            (HELM4, "--server-side=true"),
            (HELM4, "rollback"),
        ],
    );
}
