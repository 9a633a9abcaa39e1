//! The steps of a plan that write nothing, and wait for something to come about.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::outcome::Hold;
use super::survey::{List, explain, get_if_allowed, object_path};
use super::{Applier, Notes};
use crate::bundle::{Action, Gate, Object, Source};
use crate::engine::{Answer, Mode};
use crate::k8s::objects::{Crd, EndpointSlice, Pod, Service, condition};
use crate::k8s::selector::Selector;
use crate::k8s::snapshot::ApiError;
use crate::k8s::text::{quoted, url_encoded};
use crate::output::text::who;
use crate::readiness::cause::{Cause, FindingStatus};
use crate::readiness::report::{Report, WebhookReport};

/// How long a webhook that fails open, and that no file registers, may hold its objects: one whose
/// server the bundle brings, and someone else's.
const PATIENCE_WITH_OWN: Duration = Duration::from_secs(30);
const PATIENCE_WITH_BYSTANDER: Duration = Duration::from_secs(5);
/// A wait that ends sooner is not worth telling of.
const BRIEF: Duration = Duration::from_secs(2);

/// The pause before try number `tries`, counted from 0.
pub fn pause(tries: u32) -> Duration {
    match tries {
        0 => Duration::ZERO,
        1..=10 => Duration::from_millis(25) * tries,
        11..=60 => Duration::from_millis(250),
        _ => Duration::from_secs(1),
    }
}

/// What is still lacking, if anything.
type Lack = Result<Option<String>, ApiError>;

impl Applier<'_> {
    /// Returns whether it came about. Only a webhook that no file registers is ever given up on.
    pub(super) async fn wait(&self, notes: &Notes) -> bool {
        let (objects, started) = (&self.plan.objects, Instant::now());
        let mut tries = 0;
        loop {
            sleep(pause(tries)).await;
            tries = tries.saturating_add(1);
            let lack = match self.plan.steps[notes.step].action {
                Action::Works(gate) => return self.pass(&self.plan.gates[gate], notes).await,
                Action::Established(crd) => self.established(&objects[crd]).await,
                Action::PodsCreated(workload) => self.pods_created(&objects[workload]).await,
                Action::Serving(service) => self.serving(&objects[service]).await,
                Action::Apply | Action::All(_) => return true,
            };
            let why = match lack {
                Ok(None) => return true,
                Ok(Some(why)) => why,
                Err(error) => explain(&error),
            };
            if started.elapsed() > BRIEF {
                notes.hold(Hold::Words(why));
            }
        }
    }

    async fn pass(&self, gate: &Gate, notes: &Notes) -> bool {
        let patience = match gate.source {
            Source::Cluster if gate.fails_open() => Some(PATIENCE_WITH_OWN),
            Source::Bystander => Some(PATIENCE_WITH_BYSTANDER),
            _ => None,
        };
        let limit = patience.map(|patience| Instant::now() + patience);
        let mut ask = self
            .engine
            .ask(gate.question(self.policy), Mode::Wait, limit);
        let report = loop {
            match ask.next().await {
                Answer::Final(report) => break report,
                Answer::Interim(report) if has_gone(gate, &report) => return false,
                Answer::Interim(report) if gate.source == Source::Bystander && is_dead(&report) => {
                    break report;
                }
                Answer::Interim(report) => notes.hold(Hold::Webhooks(report)),
            }
        };
        for webhook in &report.webhooks {
            if let (false, Some(why)) = (webhook.ready, &webhook.message) {
                let who = who(&[webhook]);
                notes.warn(format!("{who} fails open and is not waited for: {why}"));
            }
        }
        report.ready
    }

    async fn read<T>(&self, object: &Object) -> Result<Option<T>, ApiError>
    where
        T: serde::de::DeserializeOwned + Send + 'static,
    {
        let path = object_path(&object.resource, object.namespace.as_deref(), object.name());
        get_if_allowed(&self.reader, &path).await
    }

    async fn established(&self, crd: &Object) -> Lack {
        let Some(Crd { status, .. }) = self.read(crd).await? else {
            return Ok(None);
        };
        if condition(&status.conditions, "Established").is_some_and(|it| it.holds()) {
            return Ok(None);
        }
        let unmet = status.conditions.iter().find(|it| !it.holds());
        let why = unmet.map(|it| quoted(&format!("{}: {}", it.reason, it.message)));
        Ok(Some(why.unwrap_or("it has no conditions yet".into())))
    }

    async fn pods_created(&self, workload: &Object) -> Lack {
        let live: Option<Value> = self.read(workload).await?;
        Ok(live.and_then(|live| lacks_pods(&live)))
    }

    async fn serving(&self, service: &Object) -> Lack {
        let Service { spec, .. } = service.manifest.raw.decode().unwrap_or_default();
        let namespace = url_encoded(service.scope());
        let selector = url_encoded(&Selector::exactly(&spec.selector).to_string());
        let owner = url_encoded(&format!("kubernetes.io/service-name={}", service.name()));
        let pods = format!("/api/v1/namespaces/{namespace}/pods?labelSelector={selector}");
        let slices = format!(
            "/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices?labelSelector={owner}"
        );
        let pods: Option<List<Pod>> = get_if_allowed(&self.reader, &pods).await?;
        let slices: Option<List<EndpointSlice>> = get_if_allowed(&self.reader, &slices).await?;
        Ok(pods
            .zip(slices)
            .and_then(|(pods, slices)| lacks_endpoint(&pods.items, &slices.items)))
    }
}

/// A webhook that was found in the cluster has since been removed, or renamed by its server.
fn has_gone(gate: &Gate, report: &Report) -> bool {
    let is_missing = |webhook: &WebhookReport| webhook.cause == Some(Cause::NotRegistered);
    matches!(gate.source, Source::Cluster | Source::Bystander)
        && report.webhooks.iter().any(is_missing)
}

/// Whether it has a fault other than those that a server has while it starts.
fn is_dead(report: &Report) -> bool {
    use Cause::{CaBundleMissing, ConnectionRefused, PodsNotReady, RolloutInProgress};
    report.webhooks.iter().any(|webhook| {
        let is_starting = matches!(
            webhook.cause,
            Some(CaBundleMissing | ConnectionRefused | PodsNotReady | RolloutInProgress)
        );
        !is_starting
            && matches!(
                webhook.status(),
                Some(FindingStatus::Fault | FindingStatus::Unknown)
            )
    })
}

/// `None` once the workload has a pod of its present template, or is to have none.
fn lacks_pods(workload: &Value) -> Option<String> {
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
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let failure = conditions.find(|condition| condition["type"] == "ReplicaFailure");
    let why = failure.and_then(|failure| failure["message"].as_str());
    Some(quoted(why.unwrap_or("its controller has created none yet")))
}

/// `None` once one of the newest pods is a ready endpoint. An older one is about to be replaced.
fn lacks_endpoint(pods: &[Pod], slices: &[EndpointSlice]) -> Option<String> {
    let living = || {
        pods.iter()
            .filter(|pod| pod.metadata.deletion_timestamp.is_none())
    };
    let is_ready = |pod: &&Pod| {
        slices
            .iter()
            .flat_map(|slice| &slice.endpoints)
            .any(|endpoint| {
                let is_it = endpoint
                    .target_ref
                    .as_ref()
                    .is_some_and(|it| it.name == pod.metadata.name);
                is_it && endpoint.conditions.ready != Some(false)
            })
    };
    let Some(newest) = living().max_by_key(|pod| (pod.metadata.creation_timestamp, is_ready(pod)))
    else {
        return Some("it selects no pod yet".into());
    };
    if is_ready(&newest) {
        return None;
    }
    let status = &newest.status;
    let containers = status
        .init_container_statuses
        .iter()
        .chain(&status.container_statuses);
    let waiting = containers
        .filter_map(|container| container.state.waiting.as_ref())
        .next();
    let unmet = status
        .conditions
        .iter()
        .find(|condition| !condition.holds());
    let why = match (waiting, unmet) {
        (Some(state), _) => format!("{} {}", state.reason, state.message),
        (None, Some(condition)) => format!("{} {}", condition.reason, condition.message),
        (None, None) => status.phase.clone(),
    };
    Some(quoted(&format!(
        "pod {} is not ready: {why}",
        newest.metadata.name
    )))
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
