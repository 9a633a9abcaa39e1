//! The second stage: what stands behind a destination, and whether it is there to stay.

use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use url::{Host, Url};

use super::{Lookup, Question, rollouts};
use crate::k8s::Id;
use crate::k8s::admission::endpoints;
use crate::k8s::objects::{EndpointSlice, Pod, Service, ServicePort};
use crate::k8s::selector::Selector;
use crate::k8s::snapshot::{Filter, Watched};
use crate::k8s::text::{counted, is_dns_label, listed, quoted};
use crate::k8s::webhook::{Destination, Endpoint};
use crate::readiness::cause::{Cause, Finding, FindingStatus, Stage};
use crate::readiness::options::Dial;

#[derive(Default)]
pub struct Serving {
    /// Changes when a call could end up somewhere else.
    pub id: Id,
    pub service: Option<Arc<Service>>,
    pub endpoints: Vec<Endpoint>,
    /// When the Service or its ready endpoints changed, which kube-proxy has to follow.
    pub changed_at: Option<Instant>,
    /// What the Service selects, if the gate may read pods.
    pub pods: Vec<Arc<Pod>>,
    pub finding: Option<Finding>,
    pub warnings: Vec<String>,
    /// What to probe directly.
    pub replicas: Vec<Replica>,
    /// Why there is nothing to probe directly, whatever the options.
    pub undialable: Option<&'static str>,
}

impl Serving {
    pub fn ready(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoints.iter().filter(|endpoint| endpoint.ready)
    }

    /// Pods serve during a rollout, so they may be failing calls too.
    pub fn can_be_probed(&self) -> bool {
        let finding = self.finding.as_ref();
        finding.is_none_or(|finding| finding.cause == Cause::RolloutInProgress)
    }

    /// What to report, given what the probes found. An outage comes before a rollout, and a rollout before the rest.
    pub fn with_rollout(&self, probed: Option<Finding>) -> Option<Finding> {
        let Some(rollout) = &self.finding else {
            return probed;
        };
        let outage =
            probed.filter(|found| found.status == FindingStatus::Fault && found.cause.is_outage());
        Some(outage.map_or_else(|| rollout.clone(), |outage| outage.and(&rollout.message)))
    }

    pub fn pod_behind(&self, endpoint: &Endpoint) -> Option<&Arc<Pod>> {
        let name = &endpoint.pod.as_ref()?.name;
        self.pods.iter().find(|pod| pod.metadata.name == *name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Replica {
    Address(Endpoint),
    /// An endpoint that is reached by port-forward.
    Forwarded(Endpoint),
    /// `inside` is whether private addresses are the cluster's.
    Url {
        url: Url,
        inside: bool,
    },
}

impl Replica {
    pub fn endpoint(&self) -> Option<&Endpoint> {
        match self {
            Self::Address(endpoint) | Self::Forwarded(endpoint) => Some(endpoint),
            Self::Url { .. } => None,
        }
    }

    /// How messages refer to the replica.
    pub fn name(&self) -> String {
        match self {
            Self::Address(endpoint) | Self::Forwarded(endpoint) => endpoint
                .pod
                .as_ref()
                .map_or_else(|| endpoint.address.to_string(), |pod| pod.name.clone()),
            Self::Url { url, .. } => url.authority().into(),
        }
    }
}

pub fn resolve(
    destination: &Destination,
    question: &Question,
    now: Timestamp,
    lookup: &mut Lookup<'_>,
) -> Serving {
    let dial = question.options.policy.dial;
    let inside = dial == Dial::Direct || (dial == Dial::Auto && question.location.in_pod);
    let mut serving = Serving::default();
    match destination {
        Destination::Url(url) => match Url::parse(url) {
            Ok(url) if !is_machine_local(&url) => {
                serving.replicas.push(Replica::Url { url, inside })
            }
            _ => serving.undialable = Some("its URL is local to the API server's machine"),
        },
        Destination::Service {
            namespace, name, ..
        } if namespace == "default" && name == "kubernetes" => {
            serving.undialable = Some("the API server calls itself for it");
        }
        Destination::Service {
            namespace,
            name,
            port,
        } => {
            let reference = CalledPort {
                namespace,
                name,
                port: *port,
                question,
            };
            serving.finding = reference.examine(&mut serving, now, lookup).err();
            let replica = if inside {
                Replica::Address
            } else {
                Replica::Forwarded
            };
            serving.replicas = serving.ready().cloned().map(replica).collect();
        }
    }
    if dial == Dial::None {
        serving.replicas.clear();
    }
    let uid = serving
        .service
        .as_ref()
        .map(|service| &service.metadata.uid);
    let ready: Vec<&Endpoint> = serving.ready().collect();
    serving.id = Id::of((uid, serving.changed_at, ready, &serving.replicas));
    serving
}

/// The filter for a Service's EndpointSlices.
pub fn slices_of(service: &str) -> Filter {
    Filter::Labels([("kubernetes.io/service-name".into(), service.into())].into())
}

fn is_machine_local(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => {
            name.trim_end_matches('.').rsplit('.').next() == Some("localhost")
        }
        Some(Host::Ipv4(address)) => endpoints::is_machine_local(address.into()),
        Some(Host::Ipv6(address)) => endpoints::is_machine_local(address.into()),
        None => true,
    }
}

/// The port of a Service that a webhook calls.
struct CalledPort<'a> {
    namespace: &'a str,
    name: &'a str,
    port: u16,
    question: &'a Question,
}

impl CalledPort<'_> {
    fn examine(
        &self,
        serving: &mut Serving,
        now: Timestamp,
        lookup: &mut Lookup<'_>,
    ) -> Result<(), Finding> {
        let Self {
            namespace,
            name,
            port,
            question,
        } = *self;
        if !is_dns_label(namespace) || !is_dns_label(name) {
            let message = format!(
                "{:?} cannot be the name of a Service",
                quoted(&format!("{namespace}/{name}"))
            );
            return Err(
                Finding::new(Cause::ServiceMissing, message).fix("correct clientConfig.service")
            );
        }
        let at_this_stage = |unread: Finding| unread.at(Stage::Endpoints);
        let services =
            lookup.dated_in::<Service>(namespace, Watched::Services, Filter::Name(name.into()));
        let slices =
            lookup.dated_in::<EndpointSlice>(namespace, Watched::EndpointSlices, slices_of(name));
        let Some(&(service, changed_at)) = services.map_err(at_this_stage)?.first() else {
            return Err(Finding::new(
                Cause::ServiceMissing,
                format!("there is no Service {namespace}/{name}"),
            ));
        };
        (serving.service, serving.changed_at) = (Some(service.clone()), changed_at);
        if service.spec.r#type == "ExternalName" {
            serving.undialable = Some("its Service is an ExternalName");
            return Ok(());
        }
        let Some(service_port) = service.spec.ports.iter().find(|served| served.port == port)
        else {
            let ports = listed(
                service
                    .spec
                    .ports
                    .iter()
                    .map(|served| served.port.to_string()),
            );
            let message = format!(
                "it calls port {port} of Service {namespace}/{name}, which has only {ports}"
            );
            return Err(Finding::new(Cause::ServicePortMissing, message));
        };
        let mut pods = Vec::new();
        if !service.spec.selector.is_empty() {
            match lookup.list_in::<Pod>(
                namespace,
                Watched::Pods,
                Filter::Labels(service.spec.selector.clone()),
            ) {
                Ok(selected) => pods = selected,
                Err(unread) if unread.cause == Cause::PermissionMissing => {
                    self.cannot_see_rollouts(&unread, serving)
                }
                Err(unread) => return Err(at_this_stage(unread)),
            }
        }
        let (slices, changes): (Vec<_>, Vec<_>) = slices
            .map_err(at_this_stage)?
            .into_iter()
            .map(|(slice, at)| (&**slice, at))
            .unzip();
        serving.changed_at = changes.into_iter().fold(changed_at, Option::max);
        serving.endpoints = endpoints::behind(service, service_port, &slices, namespace);

        // The gate's own pod cannot get ready, nor its rollout end, until the gate has opened.
        let location = &question.location;
        let is_the_gate =
            |pod: &str| location.namespace == namespace && location.pod.as_deref() == Some(pod);
        let gate_pod = pods
            .extract_if(.., |pod| is_the_gate(&pod.metadata.name))
            .next();
        let gate_endpoints = serving.endpoints.extract_if(.., |endpoint| {
            endpoint
                .pod
                .as_ref()
                .is_some_and(|pod| is_the_gate(&pod.name))
        });
        let selects_the_gate = gate_endpoints.count() > 0 || gate_pod.is_some();
        serving.pods = pods.iter().copied().cloned().collect();
        pods.retain(|pod| gate_pod.is_none_or(|gate| gate.workload() != pod.workload()));

        let mut moving = None;
        // Asked even while no endpoint is ready, so that the answer is there when one is.
        if !question.options.policy.ignore_rollout {
            let rollouts = rollouts::examine(service, &pods, &serving.endpoints, now, lookup);
            serving.warnings.extend(rollouts.stuck);
            if let Some(unread) = &rollouts.forbidden {
                self.cannot_see_rollouts(unread, serving);
            }
            moving = rollouts.moving;
        }
        match serving.ready().count() {
            0 if selects_the_gate => {
                let message = format!(
                    "Service {namespace}/{name} selects the gate's own pod, and no other is ready"
                );
                let fix = "do not run the gate in the webhook's own pods; run it in those that need the webhook";
                Err(Finding::new(Cause::SelfDeadlock, message).fix(fix))
            }
            ready if ready < question.options.policy.min_ready => {
                Err(self.too_few(service, service_port, &slices, serving))
            }
            _ => moving.map_or(Ok(()), Err),
        }
    }

    fn too_few(
        &self,
        service: &Service,
        port: &ServicePort,
        slices: &[&EndpointSlice],
        serving: &Serving,
    ) -> Finding {
        let name = format!("Service {}/{}", self.namespace, self.name);
        let active: Vec<_> = serving.pods.iter().filter(|pod| pod.is_active()).collect();
        if let Some(wanted) = port.target_port.as_str()
            && serving.endpoints.is_empty()
            && !active.is_empty()
            && active.iter().all(|pod| pod.port_named(wanted).is_none())
        {
            let message = format!(
                "{name} targets the port named {wanted:?}, which none of its pods declares"
            );
            let fix = "make the Service's targetPort the name or number of a container port";
            return Finding::new(Cause::ServicePortMissing, message).fix(fix);
        }
        let is_leaving = |endpoint: &&Endpoint| {
            endpoints::is_terminating(slices, endpoint.address.ip())
                || serving
                    .pod_behind(endpoint)
                    .is_some_and(|pod| !pod.is_active())
        };
        let leaving = serving.endpoints.iter().filter(is_leaving).count();
        let known = active.len().max(serving.endpoints.len() - leaving);
        let deleted = serving
            .pods
            .iter()
            .filter(|pod| pod.metadata.deletion_timestamp.is_some());
        let terminating = deleted.count().max(leaving);
        if known > 0 {
            let short = match serving.ready().count() {
                0 => "no ready endpoint yet".into(),
                ready => format!(
                    "{ready} of {} ready endpoints",
                    self.question.options.policy.min_ready
                ),
            };
            Finding::new(
                Cause::PodsNotReady,
                format!("{name} has {} and {short}", counted(known, "pod")),
            )
        } else if terminating > 0 {
            let pods = counted(terminating, "terminating pod");
            Finding::new(Cause::NoPods, format!("{name} has only {pods}"))
                .fix("bring the webhook's workload back; or, if it is being uninstalled, remove what calls it")
        } else if service.spec.selector.is_empty() {
            Finding::new(
                Cause::NoPods,
                format!("{name} has no selector and no endpoints"),
            )
            .fix("give the Service a selector, or write its EndpointSlice")
        } else {
            let selector = Selector::exactly(&service.spec.selector);
            let which = if serving.pods.is_empty() {
                "pod"
            } else {
                "living pod"
            };
            Finding::new(
                Cause::NoPods,
                format!("{name} selects {selector}, and no {which} has those labels yet"),
            )
        }
    }

    fn cannot_see_rollouts(&self, unread: &Finding, serving: &mut Serving) {
        if !self.question.options.policy.ignore_rollout {
            serving.warnings.push(format!(
                "{}, so a rollout would go unnoticed: {}",
                unread.message, unread.fix
            ));
        }
    }
}
