//! The Pods and claims that a workload's controller will create, which go through admission too.

use serde_json::{Value, json};

use crate::k8s::request::{Manifest, RawObject};
use crate::k8s::selector::Labels;

/// Where a workload keeps its pod template. Custom ones, such as an Argo Rollout, follow the Deployment.
fn template_pointer(group: &str, kind: &str) -> Option<&'static str> {
    match (group, kind) {
        ("apps", "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet")
        | ("batch", "Job")
        | ("", "ReplicationController") => Some("/spec/template"),
        ("batch", "CronJob") => Some("/spec/jobTemplate/spec/template"),
        _ => group.contains('.').then_some("/spec/template"),
    }
}

/// A Pod as the workload's controller would create it. `None` for any other kind.
pub fn pod_of(workload: &Manifest) -> Option<Manifest> {
    let pointer = template_pointer(&workload.group, &workload.kind)?;
    let mut pod = workload.raw.value().pointer_mut(pointer)?.take();
    if workload.group.contains('.') && !pod["spec"]["containers"].is_array() {
        return None;
    }
    let name = workload.name.clone().unwrap_or_default();
    let labels = pod.pointer("/metadata/labels").and_then(Value::as_object);
    let mut labels: Labels = labels
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.clone(), value.as_str().unwrap_or_default().into()))
        .collect();
    // Selectors often exempt a Job's pods by these, which the API server adds to its template.
    if workload.kind == "Job" && workload.group == "batch" {
        for key in ["job-name", "batch.kubernetes.io/job-name"] {
            labels.entry(key.into()).or_insert_with(|| name.clone());
        }
    }
    let fields = pod.as_object_mut()?;
    fields.insert("apiVersion".into(), json!("v1"));
    fields.insert("kind".into(), json!("Pod"));
    Some(Manifest {
        place: workload.place.clone(),
        group: String::new(),
        version: "v1".into(),
        kind: "Pod".into(),
        name: workload.name.clone(),
        namespace: workload.namespace.clone(),
        labels,
        raw: RawObject::new(pod),
    })
}

/// The PersistentVolumeClaims that controllers will create: from a StatefulSet's templates, and for
/// the ephemeral volumes of `pod`, which is the workload's.
pub fn claims_of(workload: &Manifest, pod: &Manifest) -> Vec<Manifest> {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut templates = list(&pod.raw.value()["spec"]["volumes"]);
    for volume in &mut templates {
        *volume = volume["ephemeral"]["volumeClaimTemplate"].clone();
    }
    if (&*workload.group, &*workload.kind) == ("apps", "StatefulSet") {
        let spec = &workload.raw.value()["spec"];
        // The controller adds the selector's labels to each claim.
        let labels = json!({"metadata": {"labels": spec["selector"]["matchLabels"].as_object().cloned().unwrap_or_default()}});
        for mut template in list(&spec["volumeClaimTemplates"]) {
            json_patch::merge(&mut template, &labels);
            templates.push(template);
        }
    }
    let claim = |template: Value| Manifest {
        kind: "PersistentVolumeClaim".into(),
        labels: serde_json::from_value(template["metadata"]["labels"].clone()).unwrap_or_default(),
        raw: RawObject::new(template),
        ..pod.clone()
    };
    templates
        .into_iter()
        .filter(Value::is_object)
        .map(claim)
        .collect()
}
