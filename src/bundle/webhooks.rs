//! The webhooks that a bundle meets, each with its registration and its server.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::facts::{ClusterFacts, Selection};
use super::objects::{Bundle, Object, ObjectId, decoded, registry};
use super::rbac::Rbac;
use crate::k8s::Error;
use crate::k8s::objects::{Configuration, Service};
use crate::k8s::target::Target;
use crate::k8s::text::printable;
use crate::k8s::webhook::{Coverage, Destination, Kind, Webhook};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WebhookId(pub usize);

/// How a webhook is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// An object of the bundle registers it.
    Bundle,
    /// It is registered already. The bundle brings its server, and does not replace its configuration.
    Cluster,
    /// It is registered already, and its server is no part of the bundle.
    Foreign,
    /// The user named it.
    Target,
    /// A guess: a workload behind an HTTPS Service may create configurations, and none calls it yet.
    SelfRegistered,
}

/// What the bundle has of whatever answers a webhook's calls.
#[derive(Clone, Debug, Default)]
pub struct Server {
    pub services: Vec<ObjectId>,
    pub workloads: Vec<ObjectId>,
}

#[derive(Clone, Debug)]
pub struct KnownWebhook {
    pub origin: Origin,
    /// A Service where the rules are not known: they may end up in any entry that calls it.
    pub target: Target,
    /// `None` until a server has registered it.
    pub webhook: Option<Arc<Webhook>>,
    pub registration: Option<ObjectId>,
    /// Whether the registration replaces a configuration that fails closed.
    pub replaces_fail_closed: bool,
    pub server: Server,
}

impl KnownWebhook {
    /// The namespace and name of the Service that it calls.
    pub fn service(&self) -> Option<(&str, &str)> {
        match (&self.target, self.webhook.as_deref()) {
            (Target::Service { namespace, name }, _) => Some((namespace.as_deref()?, name)),
            (_, webhook) => service_of(webhook?),
        }
    }

    pub fn coverage(&self) -> Option<&Coverage> {
        self.webhook.as_ref()?.coverage()
    }

    /// Whether its rules are written only at run time.
    pub fn lacks_rules(&self) -> bool {
        match self.webhook.as_deref() {
            Some(webhook) => has_no_rules(webhook),
            None => self.registration.is_none(),
        }
    }

    /// Whether something must write to its registration before it works.
    pub fn is_incomplete(&self) -> bool {
        let ca_bundle = (self.webhook.as_ref()).and_then(|webhook| webhook.ca_bundle.as_deref());
        self.lacks_rules() || ca_bundle.is_some_and(is_placeholder)
    }

    pub fn fails_open(&self) -> bool {
        self.webhook.as_deref().is_some_and(Webhook::fails_open)
    }

    /// Whether the bundle scales its server to zero.
    pub fn is_switched_off(&self, bundle: &Bundle) -> bool {
        let has_none = |id: &ObjectId| bundle[*id].pods.iter().all(|pods| pods.replicas == 0);
        !self.server.workloads.is_empty() && self.server.workloads.iter().all(has_none)
    }

    /// The name of the one entry to wait for, among those of the target.
    pub fn entry(&self) -> Option<&str> {
        match (&self.target, &self.webhook) {
            (Target::Named(..), Some(webhook)) => Some(&webhook.name),
            _ => None,
        }
    }

    fn registered(origin: Origin, webhook: Arc<Webhook>, registration: Option<ObjectId>) -> Self {
        let target = match service_of(&webhook) {
            Some((namespace, name)) if has_no_rules(&webhook) => service_target(namespace, name),
            _ => Target::Named(webhook.kind, webhook.configuration.clone()),
        };
        Self {
            webhook: Some(webhook),
            registration,
            ..Self::unregistered(origin, target)
        }
    }

    fn unregistered(origin: Origin, target: Target) -> Self {
        Self {
            origin,
            target,
            webhook: None,
            registration: None,
            replaces_fail_closed: false,
            server: Server::default(),
        }
    }

    pub fn is_named_by(&self, target: &Target, default_namespace: &str) -> bool {
        match (target, self.webhook.as_deref()) {
            (Target::Service { namespace, name }, _) => {
                self.service() == Some((namespace.as_deref().unwrap_or(default_namespace), name))
            }
            (Target::Named(kind, name), Some(webhook)) => {
                webhook.kind == *kind && webhook.configuration == *name
            }
            (Target::Webhook(name), Some(webhook)) => webhook.name == *name,
            _ => self.target == *target,
        }
    }
}

/// As a report names the webhook.
impl fmt::Display for KnownWebhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match &self.webhook {
            Some(webhook) if Kind::ADMISSION.contains(&webhook.kind) => {
                let kind = webhook.kind.short_name();
                format!("{kind}/{} {}", webhook.configuration, webhook.name)
            }
            _ => self.target.to_string(),
        };
        f.write_str(&printable(&text))
    }
}

/// Whether a `caBundle` only holds the place for an injector, as `""` and `Cg==` do.
pub fn is_placeholder(ca_bundle: &str) -> bool {
    const SHORTER_THAN_ANY_CERTIFICATE: usize = 64;
    ca_bundle.len() < SHORTER_THAN_ANY_CERTIFICATE && STANDARD.decode(ca_bundle).is_ok()
}

/// Every webhook that will be registered once the bundle is in, less those that the user leaves out.
pub fn known(
    bundle: &Bundle,
    rbac: &Rbac,
    facts: &ClusterFacts,
    selection: &Selection,
) -> Result<Vec<KnownWebhook>, Error> {
    let mut known = Vec::new();
    for (id, object) in bundle.each() {
        let webhooks = registered_by(object)?.into_iter().map(Arc::new);
        known.extend(webhooks.map(|new| KnownWebhook::registered(Origin::Bundle, new, Some(id))));
    }
    // An empty configuration says no more than a missing one.
    let filled: HashSet<ObjectId> = known.iter().filter_map(|new| new.registration).collect();
    let filled_copy =
        |kind, name: &str| (bundle.registration(kind, name)).filter(|id| filled.contains(id));
    let mut replacing_fail_closed = HashSet::new();
    for live in &facts.webhooks {
        match filled_copy(live.kind, &live.configuration) {
            Some(id) if !live.fails_open() => _ = replacing_fail_closed.insert(Some(id)),
            None if !has_no_rules(live) => {
                known.push(KnownWebhook::registered(
                    Origin::Foreign,
                    live.clone(),
                    None,
                ));
            }
            _ => {}
        }
    }
    for target in &selection.targets {
        let mut named = KnownWebhook::unregistered(Origin::Target, target.clone());
        match &mut named.target {
            Target::Service { namespace, .. } => {
                namespace.get_or_insert_with(|| facts.namespace.clone());
            }
            Target::Named(kind, name) => named.registration = filled_copy(*kind, name),
            _ => {}
        }
        known.push(named);
    }
    for webhook in &mut known {
        webhook.replaces_fail_closed = replacing_fail_closed.contains(&webhook.registration);
        webhook.server = match (webhook.service(), &webhook.target) {
            (Some((namespace, name)), _) => server(bundle, facts, namespace, name),
            (None, Target::Named(kind, _)) if webhook.lacks_rules() => {
                likely_server(bundle, rbac, *kind)
            }
            _ => Server::default(),
        };
        let Server {
            services,
            workloads,
        } = &webhook.server;
        if webhook.origin == Origin::Foreign && services.len() + workloads.len() > 0 {
            webhook.origin = Origin::Cluster;
        }
    }
    known.extend(self_registered(bundle, rbac, &known));
    known.retain(|webhook| {
        let is_named = |target| webhook.is_named_by(target, &facts.namespace);
        !(selection.skip_fail_open && webhook.fails_open()
            || selection.excluded.iter().any(is_named))
    });
    Ok(known)
}

fn server(bundle: &Bundle, facts: &ClusterFacts, namespace: &str, name: &str) -> Server {
    let service = bundle.find("", "Service", namespace, name);
    let live = (facts.service_selectors).get(&(namespace.into(), name.into()));
    let workloads = match (service, live) {
        (Some(service), _) => bundle.workloads_behind(service),
        (None, Some(selector)) => bundle.selected_by(namespace, selector),
        // Most Services are named like their workload.
        (None, None) => ["Deployment", "StatefulSet", "DaemonSet"]
            .iter()
            .filter_map(|kind| bundle.find("apps", kind, namespace, name))
            .collect(),
    };
    let services = Vec::from_iter(service);
    Server {
        services,
        workloads,
    }
}

/// A target that names a registration does not say which Service it will call. That is taken to be
/// one whose workload may create such a registration, or failing that any that serves HTTPS.
fn likely_server(bundle: &Bundle, rbac: &Rbac, kind: Kind) -> Server {
    let mut services = services_where(bundle, |id| leads_to_registrar(bundle, rbac, id, &[kind]));
    if services.is_empty() {
        services = services_where(bundle, |id| serves_https(&bundle[id]));
    }
    let workloads = services.iter().flat_map(|id| bundle.workloads_behind(*id));
    Server {
        workloads: workloads.collect(),
        services,
    }
}

fn self_registered(bundle: &Bundle, rbac: &Rbac, known: &[KnownWebhook]) -> Vec<KnownWebhook> {
    let declared = known.iter().filter(|known| known.origin != Origin::Cluster);
    let servers: HashSet<&ObjectId> = declared.flat_map(|known| &known.server.workloads).collect();
    let services = services_where(bundle, |id| {
        serves_https(&bundle[id]) && leads_to_registrar(bundle, rbac, id, &Kind::ADMISSION)
    });
    let guess = |service: ObjectId| {
        let workloads = bundle.workloads_behind(service);
        let target = service_target(bundle[service].scope(), bundle[service].name());
        (!workloads.iter().any(|id| servers.contains(id))).then(|| KnownWebhook {
            server: Server {
                services: vec![service],
                workloads,
            },
            ..KnownWebhook::unregistered(Origin::SelfRegistered, target)
        })
    };
    services.into_iter().filter_map(guess).collect()
}

fn services_where(bundle: &Bundle, holds: impl Fn(ObjectId) -> bool) -> Vec<ObjectId> {
    let services = bundle.each().filter(|(_, object)| object.is("", "Service"));
    services.map(|(id, _)| id).filter(|id| holds(*id)).collect()
}

fn leads_to_registrar(bundle: &Bundle, rbac: &Rbac, service: ObjectId, kinds: &[Kind]) -> bool {
    let workloads = bundle.workloads_behind(service);
    let mut rules = workloads.iter().flat_map(|id| rbac.rules(&bundle[*id]));
    rules.any(|rule| {
        let mut registries = kinds.iter().map(|kind| registry(*kind));
        registries.any(|(group, plural)| {
            rule.names_group(group) && rule.allows(&["create"], group, plural)
        })
    })
}

/// Whether a Service has a port such as 443, 8443 or 9443 that is not for metrics.
fn serves_https(service: &Object) -> bool {
    let Service { spec, .. } = service.manifest.raw.decode().unwrap_or_default();
    let mut ports = spec.ports.iter();
    !service.name().contains("metrics")
        && ports.any(|port| port.port % 1000 == 443 && !port.name.contains("metrics"))
}

fn has_no_rules(webhook: &Webhook) -> bool {
    (webhook.coverage()).is_some_and(|coverage| coverage.rules.is_empty())
}

/// The namespace and name of the Service that a webhook calls.
pub fn service_of(webhook: &Webhook) -> Option<(&str, &str)> {
    match &webhook.destination {
        Destination::Service {
            namespace, name, ..
        } => Some((namespace, name)),
        Destination::Url(_) => None,
    }
}

pub fn service_target(namespace: &str, name: &str) -> Target {
    Target::Service {
        namespace: Some(namespace.into()),
        name: name.into(),
    }
}

fn registered_by(object: &Object) -> Result<Vec<Webhook>, Error> {
    let manifest = &object.manifest;
    Ok(match object.registers() {
        None => Vec::new(),
        Some(Kind::Conversion) => {
            let crd = manifest.raw.decode().unwrap_or_default();
            Vec::from_iter(Webhook::conversion(&crd))
        }
        Some(Kind::ApiService) => Vec::from_iter(Webhook::aggregated(&decoded(manifest)?)),
        Some(kind) => {
            let configuration: Configuration = decoded(manifest)?;
            let entries = configuration.webhooks.iter();
            entries
                .map(|entry| Webhook::admission(kind, &configuration, entry))
                .collect()
        }
    })
}
