//! The pods that a workload will make, and what a real pod or workload holds by the time a webhook sees it.

use super::support::*;
use crate::lab::*;

/// One workload of each built-in kind, whose pods have these labels.
fn workloads(labels: &Value) -> Vec<Value> {
    let template = |restart: &str| {
        json!({"metadata": {"labels": labels},
            "spec": {"restartPolicy": restart, "containers": [{"name": "app", "image": "app"}]}})
    };
    let lasting = json!({"selector": {"matchLabels": labels}, "template": template("Always")});
    let job = json!({"template": template("Never")});
    [
        ("apps/v1", "Deployment", lasting.clone()),
        ("apps/v1", "ReplicaSet", lasting.clone()),
        ("apps/v1", "StatefulSet", lasting.clone()),
        ("apps/v1", "DaemonSet", lasting),
        ("v1", "ReplicationController", json!({"template": template("Always")})),
        ("batch/v1", "CronJob", json!({"schedule": "@daily", "jobTemplate": {"spec": job}})),
        ("batch/v1", "Job", job),
    ]
    .map(|(version, kind, spec)| json!({"apiVersion": version, "kind": kind, "metadata": {"name": "app"}, "spec": spec}))
    .into()
}

#[test]
fn a_workload_waits_for_the_injector_of_its_pods() {
    let (mut rig, opted_in) = (Rig::new("injector"), json!({"sidecar": "wanted"}));
    let entry = on_pods(&mut rig).with(json!({"objectSelector": {"matchLabels": opted_in}}));
    rig.truth.body.as_mut().unwrap()["metadata"]["labels"] = opted_in.clone();
    rig.silent_pod(true)
        .service()
        .mutating_hook(entry)
        .until_refused("connection refused");
    let file = |rig: &Rig, workload: &Value| rig.file("app.json", workload.to_string());

    for workload in workloads(&opted_in) {
        shut(
            || rig.gate(&["check", "-f", &file(&rig, &workload)]),
            "connection-refused",
            &[],
        );
    }
    // The workload's own labels do not reach its pods.
    for workload in workloads(&json!({"sidecar": "unwanted"})) {
        let workload = workload.with(json!({"metadata": {"labels": opted_in}}));
        rig.gate(&["check", "-f", &file(&rig, &workload)])
            .run()
            .assert_ready();
    }
    rig.listen(0, serve()).until_called();
    for workload in workloads(&opted_in) {
        let gate = rig.gate(&["wait", "-f", &file(&rig, &workload)]).run();
        assert_eq!(
            gate.assert_ready().webhook("hook")["proof"],
            "called",
            "{gate}"
        );
    }
}

/// A server that fails unless the object has these fields, as one does that follows a nil pointer.
fn relying_on(pointers: &'static [&'static str]) -> Serve {
    serve().answer(move |request| {
        match pointers
            .iter()
            .find(|at| request.object().pointer(at).is_none())
        {
            Some(missing) => Reply::new(500, format!("nil pointer at {missing}")),
            None => request.allow(),
        }
    })
}

#[test]
fn a_made_up_pod_has_what_the_built_in_plugins_add() {
    let mut rig = Rig::new("plugins");
    let entry = on_pods(&mut rig);
    let fields = &[
        "/spec/tolerations/1/key",
        "/spec/volumes/0/projected",
        "/spec/containers/0/volumeMounts/0/mountPath",
        "/spec/serviceAccountName",
        "/spec/terminationGracePeriodSeconds",
        "/spec/securityContext",
        "/spec/priority",
    ];
    rig.pod_with(relying_on(fields))
        .service()
        .mutating_hook(entry)
        .until_called();
    let reader = rig.reader(&[]);
    rig.check().account(&reader).run().assert_proof("direct");

    let append =
        |path: &str, value| json!({"op": "add", "path": format!("/spec/{path}/-"), "value": value});
    let injecting = patching(json!([
        append("volumes", json!({"name": "agent", "emptyDir": {}})),
        append(
            "containers/0/volumeMounts",
            json!({"name": "agent", "mountPath": "/agent"})
        ),
        append("tolerations", json!({"operator": "Exists"})),
    ]));
    rig.listen(0, injecting).until_called();
    rig.check().account(&reader).run().assert_proof("direct");

    // No plugin adds this list.
    let injecting = patching(json!([append(
        "initContainers",
        json!({"name": "agent", "image": "agent"})
    )]));
    rig.listen(0, injecting).until_refused("Internal error");
    shut(|| rig.check().account(&reader), "bad-response", &[]);
}

#[test]
fn made_up_deployments_and_jobs_have_their_defaults() {
    let deployment: &[&str] = &[
        "/spec/replicas",
        "/spec/revisionHistoryLimit",
        "/spec/progressDeadlineSeconds",
        "/spec/strategy/rollingUpdate/maxSurge",
        "/spec/template/spec/terminationGracePeriodSeconds",
    ];
    let job: &[&str] = &[
        "/spec/backoffLimit",
        "/spec/completions",
        "/spec/parallelism",
        "/spec/suspend",
        "/spec/completionMode",
    ];
    let all = workloads(&json!({"app": "app"}));
    for (kind, group, resource, fields) in [
        ("Deployment", "apps", "deployments", deployment),
        ("Job", "batch", "jobs", job),
    ] {
        let mut rig = Rig::new("defaults");
        let path = rig.path(&format!("{group}/v1"), &format!("{resource}?dryRun=All"));
        rig.truth = Truth::create(
            &path,
            all.iter().find(|own| own["kind"] == kind).unwrap().clone(),
        );
        rig.pod_with(relying_on(fields))
            .service()
            .hook(json!({"rules": [rule(group, resource)]}))
            .until_called();
        rig.check()
            .account(&rig.reader(&[]))
            .run()
            .assert_proof("direct");
    }
}
