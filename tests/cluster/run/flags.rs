//! Helm's own flags keep their meaning.

use std::fs;

use super::support::*;
use crate::lab::*;

with_each_helm!(
    a_dry_run_writes_nothing,
    values_on_standard_input_and_a_new_namespace,
    a_release_that_helm_refuses_leaves_no_crd,
    the_kubeconfig_the_context_and_the_identity_are_helms,
    helms_timeout_bounds_the_holds,
);

fn a_dry_run_writes_nothing(helm: &str) {
    let release = Release::new("dry-run", helm);
    let objects = release.bundle(json!({}), &[release.widget("w")]);
    release.templates(&objects);
    start(release.upgrade(&[], &["--dry-run=server"]))
        .finish()
        .assert_exit(0);
    assert!(objects.iter().all(|object| release.live(object).is_none()));
    assert_eq!(release.history(), [""; 0]);
}

fn values_on_standard_input_and_a_new_namespace(helm: &str) {
    let release = Release::new("values", helm);
    let note = json!({"metadata": {"annotations": {"made": "{{ randAlpha 12 }}"}}});
    let (crd, widget) = (
        release.crd().with(note),
        release.widget("{{ .Values.name }}"),
    );
    let guard = "{{ if and .Values.name (.Capabilities.APIVersions.Has \"apps/v1/Deployment\") }}";
    let template = format!("{guard}\n{crd}\n---\n{widget}\n{{{{ end }}}}");
    release.rig.file("chart/templates/all.yaml", template);
    let namespace = format!("{}-new", release.rig.name);
    let command = release.upgrade(&[], &["-f", "-", "-n", &namespace, "--create-namespace"]);
    Running::start(command, "name: given".into())
        .finish()
        .assert_exit(0);
    let group = &release.rig.group;
    release.rig.api.get(&format!(
        "/apis/{group}/v1/namespaces/{namespace}/widgets/given"
    ));

    // The CRD is as the release has it, and not as `helm template` rendered it.
    let manifest = release
        .helm(&["get", "manifest", "r", "-n", &namespace])
        .stdout;
    let live = release.live(&crd).unwrap();
    assert!(manifest.contains(live["metadata"]["annotations"]["made"].as_str().unwrap()));
}

fn a_release_that_helm_refuses_leaves_no_crd(helm: &str) {
    let release = Release::new("refused", helm);
    release.templates(&[release.crd(), release.widget("w")]);
    let failed = start(release.upgrade(&[], &["-n", "missing"])).finish();
    assert_says(failed.assert_exit(1), "namespaces \"missing\" not found");
    assert_eq!(release.live(&release.crd()), None);
}

fn the_kubeconfig_the_context_and_the_identity_are_helms(helm: &str) {
    let release = Release::new("context", helm);
    release.templates(&[settings("own")]);
    let text = fs::read_to_string(lab_dir().join("kubeconfig")).unwrap();
    let context = json!({"cluster": "lab", "user": "lab", "namespace": release.rig.name});
    let contexts =
        json!({"current-context": "", "contexts": [{"name": "own", "context": context}]});
    let config = serde_json::from_str::<Value>(&text).unwrap().with(contexts);
    let file = release.rig.file("kubeconfig", config.to_string());
    let install = |more: &[&str]| {
        let helm = [
            &release.helm,
            "install",
            "r",
            &release.chart,
            "--kubeconfig",
            &file,
        ];
        let mut command = run(&[], &[&helm[..], &["--kube-context=own"], more].concat());
        command
            .env("KUBECONFIG", "/missing")
            .env("HELM_DRIVER", "configmap");
        start(command).finish()
    };
    assert_says(
        install(&["--kube-as-user=nobody"]).assert_exit(1),
        "User \"nobody\" cannot",
    );
    assert_says(
        install(&["--kube-token=x"]).assert_exit(2),
        "--kube-token would take it past",
    );
    assert_eq!(release.live(&settings("own")), None);
    assert!(!install(&[]).assert_exit(0).stderr.contains("webhook-await"));
    assert!(release.live(&settings("own")).is_some());
}

fn helms_timeout_bounds_the_holds(helm: &str) {
    let release = Release::new("timeout", helm);
    release.templates(&release.bundle(json!({}), &[release.widget("w")]));
    let failed = start(release.upgrade(&["--timeout=0"], &["--timeout=8s"])).finish();
    assert_says(failed.assert_exit(1), "gave up holding Widget");
}
