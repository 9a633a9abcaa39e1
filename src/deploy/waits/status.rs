//! What an object's status says of a wait. It does no I/O.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::bundle::Signal;
use crate::bundle::pods::items;
use crate::k8s::objects::{
    Condition, ContainerState, ContainerStatus, Crd, CrdStatus, EndpointSlice, Pod, condition,
};
use crate::k8s::text::quoted;

/// `None` once the workload has a pod of its present template, or is to have none.
pub fn lacks_pods(workload: &Value) -> Option<String> {
    let (spec, status) = (&workload["spec"], &workload["status"]);
    let count = |field: &str| status[field].as_i64().unwrap_or_default();
    let is_observed = count("observedGeneration") >= workload["metadata"]["generation"].as_i64()?;
    let is_idle = spec["replicas"] == 0 || spec["paused"] == true || spec["suspend"] == true;
    let has_pods = match workload["kind"].as_str()? {
        "Job" => count("active") + count("succeeded") + count("failed") > 0,
        "Deployment" => is_observed && count("updatedReplicas") > 0,
        _ if spec["updateStrategy"]["type"] == "OnDelete" => is_observed,
        "StatefulSet" => is_observed && count("updatedReplicas") > 0,
        "DaemonSet" => {
            is_observed && count("updatedNumberScheduled") >= count("desiredNumberScheduled").min(1)
        }
        "ReplicaSet" | "ReplicationController" => count("replicas") > 0,
        _ => true,
    };
    if has_pods || is_idle {
        return None;
    }
    Some(replica_failure(workload).unwrap_or("its controller has created none yet".into()))
}

/// Why the API server refuses a Deployment's or a ReplicaSet's pods, if it does.
fn replica_failure(workload: &Value) -> Option<String> {
    let mut conditions = items(&workload["status"]["conditions"]).iter();
    let failure = conditions
        .find(|condition| condition["type"] == "ReplicaFailure" && condition["status"] == "True");
    failure?["message"].as_str().map(quoted)
}

/// `None` once a CRD is established.
pub fn lacks_establishment(crd: &Value) -> Option<String> {
    let status: CrdStatus = serde_json::from_value(crd["status"].clone()).unwrap_or_default();
    Crd {
        status,
        ..Crd::default()
    }
    .trouble()
}

/// `None` once a policy's status shows that its present content has taken effect.
pub fn lacks_effect(policy: &Value, signal: Signal) -> Option<String> {
    let is_current = |entry: &&Value| {
        entry["observedGeneration"].is_null()
            || entry["observedGeneration"] == policy["metadata"]["generation"]
    };
    match signal {
        Signal::Ready | Signal::PrintedReady => {
            let mut conditions = items(&policy["status"]["conditions"])
                .iter()
                .filter(is_current);
            let is_ready = conditions
                .any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
            (!is_ready).then(|| "its status does not say Ready".into())
        }
        Signal::ByPod(wanted) => {
            let is_webhook = |operation: &Value| {
                operation
                    .as_str()
                    .is_some_and(|name| name.ends_with("webhook"))
            };
            let pods = items(&policy["status"]["byPod"]).iter().filter(is_current);
            let enforcing = pods.filter(|pod| {
                pod["enforced"] == true && items(&pod["operations"]).iter().any(is_webhook)
            });
            let count = enforcing.count() as u64;
            (count < wanted).then(|| format!("{count} of {wanted} webhook pods enforce it"))
        }
    }
}

/// The readiest pod of the newest template. An older one is about to be replaced.
fn newest(pods: &[Pod]) -> Option<&Pod> {
    let active = || pods.iter().filter(|pod| pod.is_active());
    let revision = |pod: &Pod| {
        ["pod-template-hash", "controller-revision-hash"]
            .iter()
            .find_map(|key| pod.metadata.labels.get(*key).cloned())
    };
    let last = active().max_by_key(|pod| (pod.metadata.creation_timestamp, is_ready(pod)))?;
    let alike = active().filter(|pod| revision(pod).is_some() && revision(pod) == revision(last));
    let has_started = |pod: &Pod| pod_state(pod) != ServerState::Other;
    alike
        .chain([last])
        .max_by_key(|pod| (is_ready(pod), has_started(pod)))
}

fn is_ready(pod: &Pod) -> bool {
    condition(&pod.status.conditions, "Ready").is_some_and(Condition::holds)
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    (pod.status.init_container_statuses.iter()).chain(&pod.status.container_statuses)
}

/// `None` once the newest pod is a ready endpoint.
pub fn lacks_endpoint(pods: &[Pod], slices: &[EndpointSlice]) -> Option<String> {
    let Some(pod) = newest(pods) else {
        return Some("it selects no pod yet".into());
    };
    let endpoints = slices.iter().flat_map(|slice| &slice.endpoints);
    let ready = endpoints.filter(|endpoint| endpoint.conditions.ready != Some(false));
    if ready
        .filter_map(|endpoint| endpoint.target_ref.as_ref())
        .any(|target| target.name == pod.metadata.name)
    {
        return None;
    }
    let waiting = containers(pod).find_map(|container| container.state.waiting.as_ref());
    let unmet = pod
        .status
        .conditions
        .iter()
        .find(|condition| !condition.holds());
    let why = match (waiting, unmet) {
        (Some(state), _) => format!("{} {}", state.reason, state.message),
        (None, Some(condition)) => format!("{} {}", condition.reason, condition.message),
        (None, None) => pod.status.phase.clone(),
    };
    Some(quoted(&format!(
        "pod {} is not ready: {why}",
        pod.metadata.name
    )))
}

/// How far a server's start has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServerState {
    /// The API server refuses its pods, with these words.
    Refused(String),
    NoPods,
    Crashed {
        restarts: u32,
        why: String,
    },
    Running {
        is_ready: bool,
    },
    /// It is being scheduled or pulled, cannot start for a reason of its own, or cannot be seen.
    Other,
}

pub fn server_state(workload: &Value, pods: &[Pod]) -> ServerState {
    if let Some(why) = replica_failure(workload) {
        return ServerState::Refused(why);
    } else if lacks_pods(workload).is_some() {
        return ServerState::NoPods;
    }
    newest(pods).map_or(ServerState::Other, pod_state)
}

fn pod_state(pod: &Pod) -> ServerState {
    let has_crashed = |container: &&ContainerStatus| {
        let ContainerState {
            waiting,
            terminated,
            ..
        } = &container.state;
        waiting
            .as_ref()
            .is_some_and(|state| state.reason == "CrashLoopBackOff")
            || terminated
                .as_ref()
                .is_some_and(|state| state.exit_code != 0)
    };
    let mut reasons =
        containers(pod).filter_map(|container| Some(&container.state.waiting.as_ref()?.reason));
    if let Some(container) = containers(pod).find(has_crashed) {
        let why = quoted(&format!("container {} exits", container.name));
        let restarts = container.restart_count;
        ServerState::Crashed { restarts, why }
    } else if reasons.any(|reason| reason.contains("Image"))
        || !containers(pod).any(|container| container.state.running.is_some())
    {
        ServerState::Other
    } else {
        let is_ready = is_ready(pod);
        ServerState::Running { is_ready }
    }
}

/// Whether one of the pods is new, and neither crashes nor lacks its image.
pub fn has_starting_pod(pods: &[Pod], now: Timestamp) -> bool {
    const NEW_FOR: SignedDuration = SignedDuration::from_mins(5);
    pods.iter().filter(|pod| pod.is_active()).any(|pod| {
        let is_new = (pod.metadata.creation_timestamp)
            .is_some_and(|created| now.duration_since(created) < NEW_FOR);
        let mut waiting = containers(pod).filter_map(|container| container.state.waiting.as_ref());
        let is_broken = waiting.any(|state| {
            ["Image", "BackOff", "Error"]
                .iter()
                .any(|word| state.reason.contains(word))
        });
        is_new && !is_broken
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn pods_count_only_if_they_are_of_the_present_template() {
        for (kind, status, has_pods) in [
            (
                "Deployment",
                json!({"observedGeneration": 1, "updatedReplicas": 1}),
                false,
            ),
            (
                "Deployment",
                json!({"observedGeneration": 2, "replicas": 1}),
                false,
            ),
            (
                "Deployment",
                json!({"observedGeneration": 2, "updatedReplicas": 1}),
                true,
            ),
            (
                "DaemonSet",
                json!({"observedGeneration": 2, "desiredNumberScheduled": 3}),
                false,
            ),
            ("DaemonSet", json!({"observedGeneration": 2}), true),
            ("Job", json!({}), false),
            ("Job", json!({"succeeded": 1}), true),
        ] {
            let workload = json!({"kind": kind, "metadata": {"generation": 2}, "status": status});
            assert_eq!(lacks_pods(&workload).is_none(), has_pods, "{workload}");
        }
    }

    #[test]
    fn an_old_pod_that_serves_is_not_enough() {
        let pod = |name: &str, created: &str| {
            let state = json!({"state": {"waiting": {"reason": "ErrImagePull"}}});
            let metadata = json!({"name": name, "creationTimestamp": created});
            serde_json::from_value(
                json!({"metadata": metadata, "status": {"containerStatuses": [state]}}),
            )
            .unwrap()
        };
        let pods = [
            pod("old", "2020-01-01T00:00:00Z"),
            pod("new", "2021-01-01T00:00:00Z"),
        ];
        let ready = |name: &str| {
            [
                serde_json::from_value(json!({"endpoints": [{"targetRef": {"name": name}}]}))
                    .unwrap(),
            ]
        };
        assert_eq!(
            lacks_endpoint(&pods, &ready("old")).unwrap(),
            "pod new is not ready: ErrImagePull"
        );
        assert_eq!(lacks_endpoint(&pods, &ready("new")), None);
    }
}
