//! The webhooks that an install may have to wait for, each as a gate.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::Context;
use super::graph::{Action, Graph, StepId};
use super::objects::{Bundle, Object, decoded};
use crate::k8s::Error;
use crate::k8s::objects::Configuration;
use crate::k8s::target::Target;
use crate::k8s::text::printable;
use crate::k8s::webhook::{Destination, Kind, Webhook};
use crate::readiness::options::Options;

/// How the plan knows of a webhook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Bundle,
    /// It is registered already. The bundle brings its Service, and does not replace its configuration.
    Cluster,
    /// It is registered already, and is someone else's.
    Bystander,
    /// The user named it.
    Target,
}

#[derive(Clone, Debug)]
pub struct Gate {
    pub step: StepId,
    pub source: Source,
    /// A Service where the rules are not known: they may end up in any entry that calls it.
    pub target: Target,
    /// `None` for a target.
    pub webhook: Option<Arc<Webhook>>,
    /// The object that registers it.
    pub registration: Option<StepId>,
    /// Whether that object replaces a configuration that fails closed.
    pub replaces_closed: bool,
}

impl Gate {
    /// The namespace and name of the Service that it calls.
    pub fn service(&self) -> Option<(&str, &str)> {
        match (&self.target, self.webhook.as_ref()) {
            (Target::Service { namespace, name }, _) => Some((namespace.as_deref()?, name)),
            (_, Some(webhook)) => match &webhook.destination {
                Destination::Service {
                    namespace, name, ..
                } => Some((namespace, name)),
                Destination::Url(_) => None,
            },
            (_, None) => None,
        }
    }

    /// Whether its rules are written only at run time.
    pub fn lacks_rules(&self) -> bool {
        match self.webhook.as_deref() {
            Some(webhook) => webhook.coverage().is_some_and(|it| it.rules.is_empty()),
            None => self.registration.is_none(),
        }
    }

    /// Whether something must write to its registration before it works.
    pub fn is_incomplete(&self) -> bool {
        let bundle = self.webhook.as_ref().and_then(|it| it.ca_bundle.as_deref());
        self.lacks_rules() || bundle.is_some_and(is_placeholder)
    }

    pub fn fails_open(&self) -> bool {
        self.webhook.as_ref().is_some_and(|it| it.fails_open())
    }

    /// The name of the one entry to wait for, among those of the target.
    pub fn entry(&self) -> Option<&str> {
        match (&self.target, &self.webhook) {
            (Target::Named(..), Some(webhook)) => Some(&webhook.name),
            _ => None,
        }
    }

    /// The question whose answer opens it, under the rules of `policy`.
    pub fn question(&self, policy: &Options) -> Options {
        Options {
            webhooks: self.entry().map(String::from).into_iter().collect(),
            ..policy.for_targets(vec![self.target.clone()])
        }
    }
}

/// As a report names the webhook.
impl fmt::Display for Gate {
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

pub fn gates(bundle: &Bundle, context: &Context, graph: &mut Graph) -> Result<Vec<Gate>, Error> {
    let mut gates = Vec::new();
    let closed = context.webhooks.iter().filter(|it| !it.fails_open());
    let replaced: HashSet<StepId> = closed
        .filter_map(|webhook| bundle.registration(webhook.kind, &webhook.configuration))
        .collect();
    let mut add = |source, target, webhook, registration: Option<StepId>| {
        gates.push(Gate {
            step: graph.add(Action::Works(gates.len()), Vec::new()),
            source,
            target,
            webhook,
            registration,
            replaces_closed: registration.is_some_and(|step| replaced.contains(&step)),
        });
    };
    let mut filled = HashSet::new();
    for (step, object) in bundle.each() {
        for webhook in webhooks(object)? {
            filled.insert(step);
            let (target, webhook) = (target_of(&webhook), Some(Arc::new(webhook)));
            add(Source::Bundle, target, webhook, Some(step));
        }
    }
    for webhook in &context.webhooks {
        let own = bundle.registration(webhook.kind, &webhook.configuration);
        let is_replaced = own.is_some_and(|step| filled.contains(&step));
        let is_served_here = match &webhook.destination {
            Destination::Service {
                namespace, name, ..
            } => bundle.find("", "Service", namespace, name).is_some(),
            Destination::Url(_) => false,
        };
        let has_rules = webhook.coverage().is_some_and(|it| !it.rules.is_empty());
        let source = if is_served_here {
            Source::Cluster
        } else if context.bystanders.contains(webhook) {
            Source::Bystander
        } else {
            continue;
        };
        if has_rules && !is_replaced {
            add(source, target_of(webhook), Some(webhook.clone()), None);
        }
    }
    for target in &context.targets {
        let (target, registration) = match target {
            Target::Service { namespace, name } => {
                let namespace = Some(namespace.as_ref().unwrap_or(&context.namespace).clone());
                let name = name.clone();
                (Target::Service { namespace, name }, None)
            }
            Target::Named(kind, name) => (target.clone(), bundle.registration(*kind, name)),
            _ => (target.clone(), None),
        };
        // An empty configuration says no more than a missing one.
        let registration = registration.filter(|step| filled.contains(step));
        add(Source::Target, target, None, registration);
    }
    Ok(gates)
}

fn target_of(webhook: &Webhook) -> Target {
    let lacks_rules = webhook.coverage().is_some_and(|it| it.rules.is_empty());
    match &webhook.destination {
        Destination::Service {
            namespace, name, ..
        } if lacks_rules => Target::Service {
            namespace: Some(namespace.clone()),
            name: name.clone(),
        },
        _ => Target::Named(webhook.kind, webhook.configuration.clone()),
    }
}

fn webhooks(object: &Object) -> Result<Vec<Webhook>, Error> {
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
