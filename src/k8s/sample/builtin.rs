//! Small valid objects of the built-in kinds.
//!
//! They carry the API server's defaults, because a webhook that gets one directly expects those to be there.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use crate::k8s::request::{PROBE_NAME, RawObject, Resource};

pub struct Builtin {
    pub resource: Arc<Resource>,
    pub raw: RawObject,
}

/// The least powerful first, since the first that fits is the one that the gate asks permission to create.
pub static BUILTINS: LazyLock<Vec<Builtin>> = LazyLock::new(|| {
    let labels = json!({"app.kubernetes.io/name": PROBE_NAME});
    let selector = json!({"matchLabels": labels});
    let template =
        |restart: &str| json!({"metadata": {"labels": labels}, "spec": pod_spec(restart)});
    let replicated =
        json!({"spec": {"replicas": 1, "selector": selector, "template": template("Always")}});
    let job = json!({"spec": {"template": template("Never")}});
    let storage = json!({"storage": "1Gi"});
    let backend = json!({"service": {"name": PROBE_NAME, "port": {"number": 80}}});
    let scaled = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": PROBE_NAME});
    let autoscaler =
        json!({"spec": {"scaleTargetRef": scaled, "minReplicas": 1, "maxReplicas": 1}});
    let domain = "webhook-await.invalid";
    let namespaced = [
        ("v1", "configmaps", "ConfigMap", json!({})),
        (
            "coordination.k8s.io/v1",
            "leases",
            "Lease",
            json!({"spec": {}}),
        ),
        (
            "v1",
            "podtemplates",
            "PodTemplate",
            json!({"template": template("Always")}),
        ),
        (
            "policy/v1",
            "poddisruptionbudgets",
            "PodDisruptionBudget",
            json!({"spec": {"maxUnavailable": 1, "selector": selector}}),
        ),
        (
            "v1",
            "limitranges",
            "LimitRange",
            json!({"spec": {"limits": []}}),
        ),
        ("v1", "resourcequotas", "ResourceQuota", json!({"spec": {}})),
        (
            "autoscaling/v1",
            "horizontalpodautoscalers",
            "HorizontalPodAutoscaler",
            autoscaler.clone(),
        ),
        (
            "autoscaling/v2",
            "horizontalpodautoscalers",
            "HorizontalPodAutoscaler",
            autoscaler,
        ),
        (
            "v1",
            "persistentvolumeclaims",
            "PersistentVolumeClaim",
            json!({"spec": {
            "accessModes": ["ReadWriteOnce"], "volumeMode": "Filesystem", "resources": {"requests": storage}}}),
        ),
        ("v1", "serviceaccounts", "ServiceAccount", json!({})),
        (
            "v1",
            "services",
            "Service",
            json!({"spec": {
            "type": "ClusterIP", "sessionAffinity": "None", "selector": labels,
            "ports": [{"name": "http", "port": 80, "targetPort": 80, "protocol": "TCP"}]}}),
        ),
        (
            "networking.k8s.io/v1",
            "ingresses",
            "Ingress",
            json!({"spec": {"rules": [{"host": domain, "http": {
            "paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}]}}),
        ),
        (
            "networking.k8s.io/v1",
            "networkpolicies",
            "NetworkPolicy",
            json!({"spec": {"podSelector": selector, "policyTypes": ["Ingress"]}}),
        ),
        (
            "discovery.k8s.io/v1",
            "endpointslices",
            "EndpointSlice",
            json!({"addressType": "IPv4", "endpoints": []}),
        ),
        ("v1", "endpoints", "Endpoints", json!({})),
        ("apps/v1", "deployments", "Deployment", replicated.clone()),
        ("apps/v1", "replicasets", "ReplicaSet", replicated),
        (
            "apps/v1",
            "statefulsets",
            "StatefulSet",
            json!({"spec": {
            "replicas": 1, "serviceName": PROBE_NAME, "selector": selector, "template": template("Always")}}),
        ),
        (
            "apps/v1",
            "daemonsets",
            "DaemonSet",
            json!({"spec": {"selector": selector, "template": template("Always")}}),
        ),
        ("batch/v1", "jobs", "Job", job.clone()),
        (
            "batch/v1",
            "cronjobs",
            "CronJob",
            json!({"spec": {"schedule": "0 0 1 1 *", "suspend": true, "jobTemplate": job}}),
        ),
        (
            "v1",
            "replicationcontrollers",
            "ReplicationController",
            json!({"spec": {
            "replicas": 1, "selector": labels, "template": template("Always")}}),
        ),
        ("v1", "pods", "Pod", json!({"spec": pod_spec("Always")})),
    ];
    let cluster_wide = [
        ("v1", "namespaces", "Namespace", json!({"spec": {}})),
        (
            "networking.k8s.io/v1",
            "ingressclasses",
            "IngressClass",
            json!({"spec": {"controller": format!("{domain}/probe")}}),
        ),
        (
            "scheduling.k8s.io/v1",
            "priorityclasses",
            "PriorityClass",
            json!({"value": 0}),
        ),
        (
            "node.k8s.io/v1",
            "runtimeclasses",
            "RuntimeClass",
            json!({"handler": "probe"}),
        ),
        (
            "storage.k8s.io/v1",
            "storageclasses",
            "StorageClass",
            json!({"provisioner": format!("{domain}/probe")}),
        ),
        (
            "v1",
            "persistentvolumes",
            "PersistentVolume",
            json!({"spec": {
            "accessModes": ["ReadWriteOnce"], "capacity": storage, "csi": {"driver": domain, "volumeHandle": "probe"}}}),
        ),
        ("v1", "nodes", "Node", json!({"spec": {}})),
        (
            "apiextensions.k8s.io/v1",
            "customresourcedefinitions",
            "CustomResourceDefinition",
            json!({
            "metadata": {"name": format!("probes.{domain}")},
            "spec": {"group": domain, "scope": "Namespaced", "names": {"plural": "probes", "kind": "Probe"}, "versions": [
                {"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]}}),
        ),
    ];
    let all = namespaced
        .into_iter()
        .map(|row| (row, true))
        .chain(cluster_wide.into_iter().map(|row| (row, false)));
    all.map(|((api_version, plural, kind, object), namespaced)| {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        Builtin {
            resource: Resource::new(group, version, plural, kind, namespaced).into(),
            raw: RawObject::new(object),
        }
    })
    .collect()
});

/// The pod passes the restricted Pod Security profile, which would otherwise stop it before the validating webhooks.
fn pod_spec(restart_policy: &str) -> Value {
    json!({
        "restartPolicy": restart_policy,
        "dnsPolicy": "ClusterFirst",
        "schedulerName": "default-scheduler",
        "terminationGracePeriodSeconds": 30,
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{
            "name": "probe",
            "image": "webhook-await.invalid/probe:0",
            "imagePullPolicy": "IfNotPresent",
            "resources": {},
            "terminationMessagePath": "/dev/termination-log",
            "terminationMessagePolicy": "File",
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        }],
    })
}
