//! Whether the pods that answer now are about to be replaced.

use jiff::{SignedDuration, Timestamp};

use crate::k8s::objects::{Pod, Workload, condition};

/// An unschedulable pod is how an autoscaler is asked for a node, which takes this long at most.
const TIME_FOR_A_NODE: SignedDuration = SignedDuration::from_mins(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Controller {
    Deployment,
    StatefulSet,
    DaemonSet,
}

/// One of a workload's pods.
pub struct Member<'a> {
    pub pod: &'a Pod,
    /// The ReplicaSet between the pod and a Deployment.
    pub replica_set: Option<&'a Workload>,
    pub is_ready_endpoint: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rollout {
    Still,
    /// The controller has not seen the latest spec.
    Unobserved,
    /// These ready endpoints run an old template.
    Moving(Vec<String>),
    /// The rollout will not finish by itself, so the old pods are what there is.
    Stuck(String),
}

pub fn judge(
    controller: Controller,
    workload: &Workload,
    members: &[Member<'_>],
    now: Timestamp,
) -> Rollout {
    let (spec, status) = (&workload.spec, &workload.status);
    if spec.paused
        || spec.update_strategy.r#type == "OnDelete"
        || spec.update_strategy.rolling_update.partition > 0
    {
        return Rollout::Still;
    }
    if status.observed_generation < workload.metadata.generation {
        return Rollout::Unobserved;
    }
    // After a rollback, a DaemonSet's pods that were never replaced have the right template and an old generation.
    if controller == Controller::DaemonSet
        && status.updated_number_scheduled >= status.desired_number_scheduled
    {
        return Rollout::Still;
    }
    let living = members
        .iter()
        .filter(|member| member.pod.metadata.deletion_timestamp.is_none());
    let (old, new): (Vec<_>, Vec<_>) =
        living.partition(|member| is_old(controller, workload, member));
    let serving: Vec<String> = old
        .iter()
        .filter(|m| m.is_ready_endpoint)
        .map(|m| m.pod.metadata.name.clone())
        .collect();
    if serving.is_empty() {
        return Rollout::Still;
    }
    if condition(&status.conditions, "Progressing")
        .is_some_and(|progress| progress.reason == "ProgressDeadlineExceeded")
    {
        return Rollout::Stuck("its progress deadline is exceeded".into());
    }
    match new
        .iter()
        .find_map(|member| Some((&member.pod.metadata.name, stuck_reason(member.pod, now)?)))
    {
        Some((pod, reason)) => Rollout::Stuck(format!("its new pod {pod} is {reason}")),
        None => Rollout::Moving(serving),
    }
}

fn is_old(controller: Controller, workload: &Workload, member: &Member<'_>) -> bool {
    let (labels, annotations) = (&member.pod.metadata.labels, &workload.metadata.annotations);
    let (revision, latest) = match controller {
        Controller::Deployment => (
            member
                .replica_set
                .and_then(|set| set.metadata.annotations.revision.as_ref()),
            annotations.revision.as_ref(),
        ),
        Controller::StatefulSet => (
            labels.get("controller-revision-hash"),
            Some(&workload.status.update_revision),
        ),
        Controller::DaemonSet => (
            labels.get("pod-template-generation"),
            annotations.template_generation.as_ref(),
        ),
    };
    revision
        .zip(latest)
        .is_some_and(|(revision, latest)| !latest.is_empty() && revision != latest)
}

/// Why a pod will not get ready by waiting.
pub fn stuck_reason(pod: &Pod, now: Timestamp) -> Option<&str> {
    if let Some(scheduled) = condition(&pod.status.conditions, "PodScheduled")
        && scheduled.reason == "Unschedulable"
    {
        let since = scheduled
            .last_transition_time
            .or(pod.metadata.creation_timestamp);
        let is_overdue = since.is_some_and(|since| now.duration_since(since) >= TIME_FOR_A_NODE);
        return is_overdue.then_some(&scheduled.reason);
    }
    let containers = pod
        .status
        .init_container_statuses
        .iter()
        .chain(&pod.status.container_statuses);
    let mut waiting =
        containers.filter_map(|container| Some(container.state.waiting.as_ref()?.reason.as_str()));
    // A failing pull alternates between ErrImagePull and ImagePullBackOff; its first failure may still pass.
    waiting.find(|reason| {
        reason.ends_with("BackOff") || matches!(*reason, "InvalidImageName" | "ErrImageNeverPull")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn judged(patch: Value, new_pod_status: Value) -> Rollout {
        let mut set = json!({"metadata": {"generation": 2}, "status": {"observedGeneration": 2, "updateRevision": "new"}});
        json_patch::merge(&mut set, &patch);
        let pod = |revision: &str, status: Value| -> Pod {
            let metadata =
                json!({"name": revision, "labels": {"controller-revision-hash": revision}});
            serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap()
        };
        let (old, new) = (pod("old", json!({})), pod("new", new_pod_status));
        let members = [(&old, true), (&new, false)].map(|(pod, ready)| Member {
            pod,
            replica_set: None,
            is_ready_endpoint: ready,
        });
        judge(
            Controller::StatefulSet,
            &serde_json::from_value(set).unwrap(),
            &members,
            "2030-01-01T00:10:00Z".parse().unwrap(),
        )
    }

    #[test]
    fn an_old_endpoint_means_moving() {
        assert_eq!(
            judged(json!({}), json!({})),
            Rollout::Moving(vec!["old".into()])
        );
        assert_eq!(
            judged(json!({"metadata": {"generation": 3}}), json!({})),
            Rollout::Unobserved
        );
        assert_eq!(
            judged(json!({"status": {"updateRevision": "old"}}), json!({})),
            Rollout::Still
        );
    }

    #[test]
    fn an_autoscaler_gets_three_minutes() {
        let waiting = json!({"type": "PodScheduled", "reason": "Unschedulable", "lastTransitionTime": "2030-01-01T00:07:01Z"});
        assert_eq!(
            judged(json!({}), json!({"conditions": [waiting]})),
            Rollout::Moving(vec!["old".into()])
        );
    }

    #[test]
    fn a_rollout_that_is_held_on_purpose_does_not_count() {
        for spec in [
            json!({"paused": true}),
            json!({"updateStrategy": {"type": "OnDelete"}}),
            json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}}),
        ] {
            assert_eq!(judged(json!({"spec": spec}), json!({})), Rollout::Still);
        }
    }

    #[test]
    fn a_daemon_set_that_was_rolled_back_is_still() {
        let metadata = json!({"name": "a", "labels": {"pod-template-generation": "1"}});
        let pod = serde_json::from_value(json!({"metadata": metadata})).unwrap();
        for (updated, expected) in [(1, Rollout::Moving(vec!["a".into()])), (2, Rollout::Still)] {
            let set = json!({"metadata": {"annotations": {"deprecated.daemonset.template.generation": "3"}},
                "status": {"desiredNumberScheduled": 2, "updatedNumberScheduled": updated}});
            let members = [Member {
                pod: &pod,
                replica_set: None,
                is_ready_endpoint: true,
            }];
            assert_eq!(
                judge(
                    Controller::DaemonSet,
                    &serde_json::from_value(set).unwrap(),
                    &members,
                    "2030-01-01T00:10:00Z".parse().unwrap()
                ),
                expected
            );
        }
    }

    #[test]
    fn a_rollout_that_cannot_finish_is_stuck() {
        let deadline = json!({"status": {"conditions": [{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}]}});
        for (patch, status) in [
            (deadline, json!({})),
            (
                json!({}),
                json!({"conditions": [{"type": "PodScheduled", "reason": "Unschedulable", "lastTransitionTime": "2030-01-01T00:07:00Z"}]}),
            ),
            (
                json!({}),
                json!({"containerStatuses": [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}),
            ),
        ] {
            assert!(matches!(judged(patch, status), Rollout::Stuck(_)));
        }
    }
}
