//! A Service with no pod on a node: the workload that should have made one, and the webhooks that refuse it.

use std::sync::Arc;

use super::Diagnoser;
use crate::k8s::admission::matching::covers;
use crate::k8s::admission::reply::failing_webhook;
use crate::k8s::objects::{Meta, Pod, Service, Workload, condition};
use crate::k8s::request::{Operation, Resource};
use crate::k8s::selector::{Labels, Selector};
use crate::k8s::snapshot::{Filter, Watched};
use crate::k8s::text::{listed, quoted};
use crate::k8s::webhook::{Destination, Webhook};
use crate::readiness::cause::{Cause, Finding};
use crate::readiness::resolve::Backend;

/// How many webhooks, each blocking the pods of the one before, are followed.
const LONGEST_CHAIN: usize = 4;

/// The next request that a Service's pods need: a controller's create, or the scheduler's binding.
struct PodRequest<'a> {
    namespace: &'a str,
    /// The labels of the pod to create. `None` for a binding, which has no labels.
    labels: Option<&'a Labels>,
    /// The error that the request last drew.
    refusal: Option<&'a str>,
}

impl<'a> Diagnoser<'a> {
    pub(super) fn no_pods(&mut self, finding: Finding, backend: &Backend) -> Finding {
        let service = backend.serving.service.as_ref();
        let Some((kind, workload)) = service.and_then(|service| self.workload(service)) else {
            return finding;
        };
        let metadata = &workload.metadata;
        let name = format!("{kind} {}", metadata.name);
        let object = format!("{}/{}", kind.to_lowercase(), metadata.name);
        let kubectl = self.kubectl;
        let command = |words: &[&str]| kubectl.in_namespace(&metadata.namespace, words);
        if metadata.deletion_timestamp.is_some() {
            return finding.and(format_args!("{name} is being deleted"));
        }
        if workload.spec.replicas == Some(0) {
            return finding
                .and(format_args!("{name} is scaled to 0"))
                .fix(format!("scale {name} up"))
                .command(command(&["scale", &object, "--replicas=1"]));
        }
        let create = self.creation(kind, workload);
        self.refused(&finding, &create, &format!("{name} cannot create"), backend)
            .unwrap_or_else(|| {
                finding
                    .and(format_args!("{name} has yet to create new ones"))
                    .fix(format!("describe {name}"))
                    .command(command(&["describe", &object]))
            })
    }

    /// `None` unless a webhook keeps every pod from being bound to a node.
    pub(super) fn unscheduled(&mut self, finding: &Finding, backend: &Backend) -> Option<Finding> {
        let bind = self.binding(backend.serving.service.as_ref()?)?;
        self.refused(finding, &bind, "the scheduler cannot bind", backend)
    }

    /// `None` if nothing is known to refuse the request. `cannot` says who makes it, and starts the message.
    fn refused(
        &mut self,
        finding: &Finding,
        request: &PodRequest<'a>,
        cannot: &str,
        backend: &Backend,
    ) -> Option<Finding> {
        let chain = self.blockers(request, backend);
        let names: Vec<&str> = chain.iter().map(|webhook| webhook.name.as_str()).collect();
        let is_cycle = chain
            .last()
            .is_some_and(|last| last.destination == backend.destination);
        let deadlock = |why: String| {
            let message = format!(
                "{cannot} the pods behind {}, because {why}",
                backend.destination
            );
            Finding::new(Cause::SelfDeadlock, message)
        };
        Some(match names[..] {
            [only] if is_cycle && request.labels.is_none() => {
                deadlock(format!("the webhook {only} must admit their pods/binding first"))
                    .fix("take pods/binding out of the webhook's rules, or exempt its own namespace with a namespaceSelector")
            }
            [only] if is_cycle => deadlock(format!("the webhook {only} must admit them first")),
            [first, .., last] if is_cycle => {
                deadlock(format!("{first} must admit them first, and its own pods wait for {last}"))
                    .fix(format!("exempt the namespaces of {} in each of them, with a namespaceSelector", listed(&names)))
            }
            _ => {
                let refusal = request.refusal?;
                let mut finding = finding.clone().and(format_args!("{cannot} them: {}", quoted(refusal)));
                finding.blocked_by = failing_webhook(refusal).map(String::from);
                match failing_webhook(refusal).map(quoted) {
                    Some(other) => finding.fix(format!("mend the webhook {other} first, which refuses the pods")),
                    None => finding.fix("remove what refuses the pods"),
                }
            }
        })
    }

    /// The kind and the object of the workload whose pods a Service selects. One that wants pods comes first.
    fn workload(&mut self, service: &Service) -> Option<(&'static str, &'a Workload)> {
        let selector = Some(Selector::exactly(&service.spec.selector))
            .filter(|selector| !selector.is_empty())?;
        let mut selected = Vec::new();
        for (kind, what) in [
            ("Deployment", Watched::Deployments),
            ("StatefulSet", Watched::StatefulSets),
            ("DaemonSet", Watched::DaemonSets),
        ] {
            let all =
                self.lookup
                    .list_in::<Workload>(&service.metadata.namespace, what, Filter::All);
            selected.extend(
                all.into_iter()
                    .flatten()
                    .map(|workload| (kind, &**workload)),
            );
        }
        selected.retain(|(_, workload)| selector.matches(&workload.spec.template.metadata.labels));
        selected
            .into_iter()
            .min_by_key(|(_, workload)| workload.spec.replicas == Some(0))
    }

    fn creation(&mut self, kind: &str, workload: &'a Workload) -> PodRequest<'a> {
        let event = self.last_event("FailedCreate", kind, &workload.metadata);
        let failure = condition(&workload.status.conditions, "ReplicaFailure");
        PodRequest {
            namespace: &workload.metadata.namespace,
            labels: Some(&workload.spec.template.metadata.labels),
            refusal: failure.map(|failure| failure.message.as_str()).or(event),
        }
    }

    /// `None` unless the Service has pods, and none of them has a node.
    fn binding(&mut self, service: &Service) -> Option<PodRequest<'a>> {
        let pods = self.active_pods(service);
        let is_unbound =
            |pod: &&Pod| pod.spec.node_name.is_empty() && pod.status.phase == "Pending";
        let pod = *pods.first().filter(|_| pods.iter().all(is_unbound))?;
        let event = self.last_event("FailedScheduling", "Pod", &pod.metadata);
        let scheduled = condition(&pod.status.conditions, "PodScheduled");
        let error = scheduled
            .map(|scheduled| scheduled.message.as_str())
            .or(event);
        Some(PodRequest {
            namespace: &pod.metadata.namespace,
            labels: None,
            refusal: error.filter(|error| failing_webhook(error).is_some()),
        })
    }

    fn active_pods(&mut self, service: &Service) -> Vec<&'a Pod> {
        if service.spec.selector.is_empty() {
            return Vec::new();
        }
        let selected = Filter::Labels(service.spec.selector.clone());
        let pods = self
            .lookup
            .list_in::<Pod>(&service.metadata.namespace, Watched::Pods, selected);
        pods.into_iter()
            .flatten()
            .map(Arc::as_ref)
            .filter(|pod| pod.is_active())
            .collect()
    }

    /// The message of an object's latest event with this reason.
    fn last_event(&mut self, reason: &str, kind: &str, object: &Meta) -> Option<&'a str> {
        let events = self.events(&object.namespace).into_iter();
        let matching =
            events.filter(|event| event.reason == reason && event.is_about(kind, object));
        Some(&matching.max_by_key(|event| event.last_timestamp)?.message)
    }

    /// The webhook that refuses a request, the one that refuses that webhook's pods, and so on,
    /// until a webhook of this backend closes the cycle.
    fn blockers(&mut self, first: &PodRequest<'a>, backend: &Backend) -> Vec<Arc<Webhook>> {
        let mut chain = Vec::from_iter(self.blocker(first, backend));
        while let Some(last) = chain.last()
            && last.destination != backend.destination
            && chain.len() < LONGEST_CHAIN
            && let Some(request) = self.held_request(&last.destination)
            && let Some(next) = self.blocker(&request, backend)
        {
            chain.push(next);
        }
        chain
    }

    /// The request that the pods of another webhook's server are stuck on.
    fn held_request(&mut self, destination: &Destination) -> Option<PodRequest<'a>> {
        let Destination::Service {
            namespace, name, ..
        } = destination
        else {
            return None;
        };
        let services = self.lookup.list_in::<Service>(
            namespace,
            Watched::Services,
            Filter::Name(name.clone()),
        );
        let service = *services.ok()?.first()?;
        self.binding(service).or_else(|| {
            let (kind, workload) = self.workload(service)?;
            Some(self.creation(kind, workload)).filter(|create| create.refusal.is_some())
        })
    }

    /// A webhook of this backend that must admit the request, or else any webhook that its error names.
    fn blocker(&mut self, request: &PodRequest<'a>, backend: &Backend) -> Option<Arc<Webhook>> {
        let namespace = self.namespace(request.namespace);
        let mut resource = Resource::new("", "v1", "pods", "Pod", true);
        if request.labels.is_none() {
            resource.subresource = "binding".into();
        }
        let must_admit = |webhook: &Webhook| {
            let (Some(coverage), Some(namespace)) = (webhook.coverage(), namespace) else {
                return false;
            };
            !webhook.fails_open()
                && coverage.conditions.is_empty()
                && coverage
                    .rules
                    .iter()
                    .any(|rule| covers(rule, &resource, Operation::Create))
                && coverage.namespace_selector.matches(&namespace.labels)
                && coverage
                    .object_selector
                    .matches(request.labels.unwrap_or(&Labels::new()))
        };
        let named = request.refusal.and_then(failing_webhook);
        let all = self.resolution.all_webhooks.as_ref();
        let targeted = backend.webhooks.iter().map(|targeted| &targeted.webhook);
        targeted
            .chain(all.iter().flat_map(|all| &all.in_order))
            .filter(|webhook| webhook.destination == backend.destination)
            .find(|webhook| Some(webhook.name.as_str()) == named || must_admit(webhook))
            .or_else(|| all?.named(named?).first())
            .cloned()
    }
}
