//! The second stage: what stands behind a destination, and whether it is there to stay.

use std::collections::BTreeMap;

use url::{Host, Url};

use super::Lookup;
use crate::admission::endpoints;
use crate::admission::rollout::{self, Controller, Member, Rollout};
use crate::model::Id;
use crate::model::cause::{Cause, Finding, Stage};
use crate::model::objects::{EndpointSlice, Pod, Service, ServicePort, Workload};
use crate::model::options::{Dial, Location, Options};
use crate::model::selector::Selector;
use crate::model::snapshot::{Filter, Query, Watched};
use crate::model::target::is_dns_label;
use crate::model::text::{counted, listed, quoted};
use crate::model::webhook::{Destination, Endpoint, PodName};

#[derive(Default)]
pub struct Serving {
    /// Changes when a call could end up somewhere else.
    pub id: Id,
    pub service: Option<Service>,
    pub endpoints: Vec<Endpoint>,
    /// `None` until the endpoints are known.
    pub routing: Option<Routing>,
    /// What the Service selects, if the gate may read pods.
    pub pods: Vec<Pod>,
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
}

/// What kube-proxy has to follow.
#[derive(Clone, Copy)]
pub struct Routing {
    pub id: Id,
    /// It may have changed within the two seconds before the gate read it.
    pub young: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Replica {
    Address(Endpoint),
    /// By port-forward.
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

    /// How messages refer to it.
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
    options: &Options,
    location: &Location,
    lookup: &mut Lookup<'_>,
) -> Serving {
    let inside = options.dial == Dial::Direct || (options.dial == Dial::Auto && location.in_pod);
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
            let place = Place {
                namespace,
                name,
                port: *port,
                options,
                location,
            };
            serving.finding = place.examine(&mut serving, lookup).err();
            let ready = serving.ready().cloned();
            serving.replicas = ready
                .map(if inside {
                    Replica::Address
                } else {
                    Replica::Forwarded
                })
                .collect();
        }
    }
    let ready: Vec<&Endpoint> = serving.ready().collect();
    let service = serving.service.as_ref().map(|s| {
        (
            &s.metadata.uid,
            &s.spec.r#type,
            &s.spec.cluster_ip,
            &s.spec.external_name,
        )
    });
    serving.id = Id::of((service, ready, serving.finding.is_some()));
    if options.dial == Dial::None {
        serving.replicas.clear();
    }
    serving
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

/// One port of one Service.
struct Place<'a> {
    namespace: &'a str,
    name: &'a str,
    port: u16,
    options: &'a Options,
    location: &'a Location,
}

impl Place<'_> {
    fn query(&self, what: Watched, filter: Filter) -> Query {
        Query::within(self.namespace, what, filter)
    }

    fn examine(&self, serving: &mut Serving, lookup: &mut Lookup<'_>) -> Result<(), Finding> {
        let Self {
            namespace,
            name,
            port,
            ..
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
        let service =
            lookup.one::<Service>(&self.query(Watched::Services, Filter::Name(name.into())));
        let owned = Filter::Labels(format!("kubernetes.io/service-name={name}"));
        let slices_query = self.query(Watched::EndpointSlices, owned);
        let slices = lookup.list::<EndpointSlice>(&slices_query);
        let service = service.map_err(|unread| unread.at(Stage::Endpoints))?;
        let service = service.ok_or_else(|| {
            Finding::new(
                Cause::ServiceMissing,
                format!("there is no Service {namespace}/{name}"),
            )
        })?;
        serving.service = Some(service.clone());
        if service.spec.r#type == "ExternalName" {
            serving.undialable = Some("its Service is an ExternalName");
            return Ok(());
        }
        let Some(service_port) = service.spec.ports.iter().find(|own| own.port == port) else {
            let ports = listed(service.spec.ports.iter().map(|own| own.port.to_string()));
            let message = format!(
                "it calls port {port} of Service {namespace}/{name}, which has only {ports}"
            );
            return Err(Finding::new(Cause::ServicePortMissing, message));
        };
        let mut pods_awaited = None;
        if !service.spec.selector.is_empty() {
            match lookup.list::<Pod>(&self.query(Watched::Pods, selected_by(service))) {
                Ok(pods) => serving.pods = pods.into_iter().cloned().collect(),
                Err(unread) if unread.cause == Cause::PermissionMissing => {
                    self.cannot_see_rollouts(&unread, serving)
                }
                Err(unread) => pods_awaited = Some(unread),
            }
        }
        let slices = pods_awaited
            .map_or(slices, Err)
            .map_err(|unread| unread.at(Stage::Endpoints))?;
        serving.endpoints = endpoints::behind(service, service_port, &slices, namespace);
        let ready: Vec<_> = serving.ready().collect();
        serving.routing = Some(Routing {
            id: Id::of((&service.metadata.uid, ready)),
            young: slices
                .iter()
                .any(|slice| slice.metadata.is_young(2, lookup.listed_at(&slices_query))),
        });

        let own_name = self
            .location
            .pod
            .as_ref()
            .filter(|_| self.location.namespace == namespace);
        let is_own =
            |pod: &Option<PodName>| pod.as_ref().is_some_and(|pod| Some(&pod.name) == own_name);
        let own_pod = serving
            .pods
            .iter()
            .position(|pod| Some(&pod.metadata.name) == own_name)
            .map(|at| serving.pods.remove(at));
        let selects_us = own_pod.is_some()
            || serving
                .endpoints
                .iter()
                .any(|endpoint| is_own(&endpoint.pod));
        serving.endpoints.retain(|endpoint| !is_own(&endpoint.pod));
        // Asked even while no endpoint is ready, so that the answer is there when one is.
        let rollout = self.check_rollouts(service, own_pod.as_ref(), serving, lookup);
        self.check_count(service, service_port, selects_us, serving)
            .and(rollout)
    }

    fn check_count(
        &self,
        service: &Service,
        port: &ServicePort,
        selects_us: bool,
        serving: &Serving,
    ) -> Result<(), Finding> {
        let Self {
            namespace,
            name,
            options,
            ..
        } = self;
        let ready = serving.ready().count();
        if ready >= options.min_ready {
            return Ok(());
        }
        let living: Vec<&Pod> = serving
            .pods
            .iter()
            .filter(|pod| pod.metadata.deletion_timestamp.is_none())
            .collect();
        let declares = |pod: &&Pod, wanted: &str| {
            pod.spec
                .containers
                .iter()
                .flat_map(|c| &c.ports)
                .any(|own| own.name == wanted)
        };
        let undeclared = port
            .target_port
            .as_str()
            .filter(|wanted| !living.iter().any(|pod| declares(pod, wanted)));
        Err(if ready == 0 && selects_us {
            Finding::new(
                Cause::SelfDeadlock,
                format!("Service {namespace}/{name} selects the gate's own pod, and no other is ready"),
            )
            .fix("do not run the gate in the webhook's own pods; run it in those that need the webhook")
        } else if let Some(wanted) =
            undeclared.filter(|_| !living.is_empty() && serving.endpoints.is_empty())
        {
            let message = format!(
                "Service {namespace}/{name} targets the port named {wanted:?}, which none of its pods declares"
            );
            Finding::new(Cause::ServicePortMissing, message)
                .fix("make the Service's targetPort the name or number of a container port")
        } else if !living.is_empty() || !serving.endpoints.is_empty() {
            let known = counted(living.len().max(serving.endpoints.len()), "pod");
            let short = if ready == 0 {
                "no ready endpoint yet".into()
            } else {
                format!("{ready} of {} ready endpoints", options.min_ready)
            };
            Finding::new(
                Cause::PodsNotReady,
                format!("Service {namespace}/{name} has {known} and {short}"),
            )
        } else if service.spec.selector.is_empty() {
            Finding::new(
                Cause::NoPods,
                format!("Service {namespace}/{name} has no selector and no endpoints"),
            )
            .fix("give the Service a selector, or write its EndpointSlice")
        } else {
            let selector = Selector::exactly(&service.spec.selector);
            Finding::new(
                Cause::NoPods,
                format!(
                    "Service {namespace}/{name} selects {selector}, and no pod has those labels yet"
                ),
            )
        })
    }

    fn cannot_see_rollouts(&self, unread: &Finding, serving: &mut Serving) {
        if !self.options.ignore_rollout {
            serving.warnings.push(format!(
                "{}, so a rollout would go unnoticed: {}",
                unread.message, unread.fix
            ));
        }
    }

    fn check_rollouts(
        &self,
        service: &Service,
        own: Option<&Pod>,
        serving: &mut Serving,
        lookup: &mut Lookup<'_>,
    ) -> Result<(), Finding> {
        if self.options.ignore_rollout {
            return Ok(());
        }
        let mut unread = Vec::new();
        let mut find = |what: Watched, filter: Filter, name: &str| {
            let all = lookup
                .list::<Workload>(&self.query(what, filter))
                .map_err(|finding| unread.push(finding));
            all.ok()?
                .into_iter()
                .find(|workload| workload.metadata.name == name)
        };
        let mut workloads: BTreeMap<(Controller, &str), (&Workload, Vec<Member<'_>>)> =
            BTreeMap::new();
        let mut own_workload = None;
        for pod in serving.pods.iter().chain(own) {
            let Some(owner) = pod.metadata.controller() else {
                continue;
            };
            let (controller, replica_set, workload) = match owner.kind.as_str() {
                "ReplicaSet" => {
                    let set = find(Watched::ReplicaSets, selected_by(service), &owner.name);
                    let name = set
                        .and_then(|set| set.metadata.controller())
                        .filter(|owner| owner.kind == "Deployment");
                    (
                        Controller::Deployment,
                        set,
                        find(
                            Watched::Deployments,
                            Filter::All,
                            name.map_or("", |owner| &owner.name),
                        ),
                    )
                }
                "StatefulSet" => (
                    Controller::StatefulSet,
                    None,
                    find(Watched::StatefulSets, Filter::All, &owner.name),
                ),
                "DaemonSet" => (
                    Controller::DaemonSet,
                    None,
                    find(Watched::DaemonSets, Filter::All, &owner.name),
                ),
                _ => continue,
            };
            let Some(workload) = workload else { continue };
            let key = (controller, workload.metadata.name.as_str());
            if own.is_some_and(|own| own.metadata.name == pod.metadata.name) {
                own_workload = Some(key);
            }
            let is_it = |endpoint: &Endpoint| {
                endpoint
                    .pod
                    .as_ref()
                    .is_some_and(|own| own.name == pod.metadata.name)
            };
            let is_ready_endpoint = serving
                .endpoints
                .iter()
                .any(|endpoint| endpoint.ready && is_it(endpoint));
            workloads
                .entry(key)
                .or_insert((workload, Vec::new()))
                .1
                .push(Member {
                    pod,
                    replica_set,
                    is_ready_endpoint,
                });
        }
        let mut outcome = Ok(());
        let mut warnings = Vec::new();
        for ((controller, name), (workload, members)) in workloads
            .into_iter()
            .filter(|(key, _)| Some(*key) != own_workload)
        {
            let moving = |how: String| {
                Err(Finding::new(
                    Cause::RolloutInProgress,
                    format!("{controller:?} {name} {how}"),
                ))
            };
            match rollout::judge(controller, workload, &members) {
                Rollout::Still => {}
                Rollout::Unobserved => {
                    outcome = moving("has a new spec that its controller has not seen yet".into())
                }
                Rollout::Moving(old) => {
                    outcome = moving(format!(
                        "is rolling out, and the old template still serves in {}",
                        listed(old)
                    ))
                }
                Rollout::Stuck(why) => warnings.push(format!(
                    "the rollout of {controller:?} {name} is stuck: {why}; the old pods serve"
                )),
            }
        }
        serving.warnings.extend(warnings);
        if let Some(unread) = unread
            .iter()
            .find(|finding| finding.cause == Cause::PermissionMissing)
        {
            self.cannot_see_rollouts(unread, serving);
        }
        outcome
    }
}

fn selected_by(service: &Service) -> Filter {
    Filter::Labels(Selector::exactly(&service.spec.selector).to_string())
}
