//! A Service with no pods: the workload that should have made them, and what refuses them.

use std::sync::Arc;

use super::Diagnoser;
use crate::k8s::admission::matching::covers_new_pods;
use crate::k8s::admission::reply::failing_webhook;
use crate::k8s::objects::{Service, Workload, condition};
use crate::k8s::selector::Selector;
use crate::k8s::snapshot::{Filter, Watched};
use crate::k8s::text::{listed, quoted};
use crate::k8s::webhook::{Destination, Webhook};
use crate::readiness::cause::{Cause, Finding};
use crate::readiness::resolve::{Backend, namespace_labels};

/// How many webhooks, each blocking the pods of the one before, are followed.
const LONGEST_CHAIN: usize = 4;

/// The workload behind a Service.
struct Behind<'a> {
    kind: &'static str,
    workload: &'a Workload,
    /// Why its controller cannot create pods.
    refusal: Option<&'a str>,
}

impl<'a> Diagnoser<'a> {
    pub(super) fn no_pods(&mut self, mut finding: Finding, backend: &Backend) -> Finding {
        let Some(behind) = backend
            .serving
            .service
            .as_ref()
            .and_then(|service| self.behind(service))
        else {
            return finding;
        };
        let metadata = &behind.workload.metadata;
        let name = format!("{} {}", behind.kind, metadata.name);
        let object = format!("{}/{}", behind.kind.to_lowercase(), metadata.name);
        let kubectl = self.kubectl;
        let command =
            |words: &[&str]| kubectl.command(&[&["-n", &metadata.namespace], words].concat());
        if behind.workload.spec.replicas == Some(0) {
            let scale = command(&["scale", &object, "--replicas=1"]);
            return finding
                .and(format_args!("{name} is scaled to 0"))
                .fix(format!("scale {name} up"))
                .command(scale);
        }
        let chain = self.blockers(&behind, backend);
        let names: Vec<&str> = chain.iter().map(|webhook| webhook.name.as_str()).collect();
        let cannot = format!(
            "{name} cannot create the pods behind {}",
            backend.destination
        );
        match (names.as_slice(), behind.refusal) {
            ([own], _) if chain[0].destination == backend.destination => Finding::new(
                Cause::SelfDeadlock,
                format!("{cannot}, because the webhook {own} must admit them first"),
            ),
            ([first, .., own], _)
                if chain
                    .last()
                    .is_some_and(|last| last.destination == backend.destination) =>
            {
                let message = format!(
                    "{cannot}, because {first} must admit them first, and its own pods wait for {own}"
                );
                let fix = format!(
                    "exempt the namespaces of {} in each of them, with a namespaceSelector",
                    listed(&names)
                );
                Finding::new(Cause::SelfDeadlock, message).fix(fix)
            }
            (_, Some(message)) => {
                finding = finding.and(format_args!(
                    "{name} cannot create them: {}",
                    quoted(message)
                ));
                finding.blocked_by = failing_webhook(message).map(String::from);
                match finding.blocked_by.clone() {
                    Some(other) => finding.fix(format!(
                        "mend the webhook {} first, which refuses the pods",
                        quoted(&other)
                    )),
                    None => finding.fix("remove what refuses the pods"),
                }
            }
            (_, None) => finding
                .and(format_args!("{name} has yet to create them"))
                .fix(format!("describe {name}"))
                .command(command(&["describe", &object])),
        }
    }

    fn behind(&mut self, service: &Service) -> Option<Behind<'a>> {
        let (namespace, selector) = (
            &service.metadata.namespace,
            Selector::exactly(&service.spec.selector),
        );
        if selector.is_empty() {
            return None;
        }
        let events = self.events(namespace);
        let kinds = [
            ("Deployment", Watched::Deployments),
            ("StatefulSet", Watched::StatefulSets),
            ("DaemonSet", Watched::DaemonSets),
        ];
        let all = kinds.map(|(kind, what)| {
            (
                kind,
                self.lookup
                    .list_in::<Workload>(namespace, what, Filter::All)
                    .unwrap_or_default(),
            )
        });
        let mut each = all.into_iter().flat_map(|(kind, workloads)| {
            workloads.into_iter().map(move |workload| (kind, workload))
        });
        let (kind, workload) =
            each.find(|(_, workload)| selector.matches(&workload.spec.template.metadata.labels))?;
        let failed = events.into_iter().filter(|event| {
            event.reason == "FailedCreate" && event.is_about(kind, &workload.metadata)
        });
        let refusal = match condition(&workload.status.conditions, "ReplicaFailure") {
            Some(failure) => Some(failure.message.as_str()),
            None => failed
                .max_by_key(|event| event.last_timestamp)
                .map(|event| event.message.as_str()),
        };
        Some(Behind {
            kind,
            workload,
            refusal,
        })
    }

    /// The webhook that refuses a workload's pods, the one that refuses that webhook's, and so on,
    /// until one of this backend closes the circle.
    fn blockers(&mut self, first: &Behind<'a>, backend: &Backend) -> Vec<Arc<Webhook>> {
        let mut chain = Vec::from_iter(self.blocker(first, backend));
        while let Some(last) = chain
            .last()
            .filter(|last| last.destination != backend.destination && chain.len() < LONGEST_CHAIN)
            && let Destination::Service {
                namespace, name, ..
            } = &last.destination
            && let Ok([service]) = self
                .lookup
                .list_in::<Service>(namespace, Watched::Services, Filter::Name(name.clone()))
                .as_deref()
            && let Some(behind) = self
                .behind(service)
                .filter(|behind| behind.refusal.is_some())
            && let Some(next) = self.blocker(&behind, backend)
        {
            chain.push(next);
        }
        chain
    }

    fn blocker(
        &mut self,
        Behind {
            workload, refusal, ..
        }: &Behind<'a>,
        backend: &Backend,
    ) -> Option<Arc<Webhook>> {
        let namespace = namespace_labels(&workload.metadata.namespace, &mut self.lookup).flatten();
        let must_admit = |webhook: &Webhook| {
            webhook
                .coverage()
                .zip(namespace)
                .is_some_and(|(coverage, namespace)| {
                    !webhook.fails_open()
                        && coverage.conditions.is_empty()
                        && covers_new_pods(coverage)
                        && coverage.namespace_selector.matches(namespace)
                        && coverage
                            .object_selector
                            .matches(&workload.spec.template.metadata.labels)
                })
        };
        let named = refusal.and_then(failing_webhook);
        let mut own = backend.webhooks.iter().map(|targeted| &targeted.webhook);
        let own = own.find(|webhook| Some(webhook.name.as_str()) == named || must_admit(webhook));
        own.or_else(|| self.resolution.all_webhooks.as_ref()?.named(named?).first())
            .cloned()
    }
}
