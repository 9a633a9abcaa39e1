//! From a question and a snapshot to backends: who is called, where, and with which objects.

mod backend;
mod catalog;
mod choice;
mod lookup;
mod made_up;
mod manifests;
mod question;
mod resources;
mod rollouts;
mod select;
mod servers;
mod serving;
mod variants;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

pub use backend::{Backend, DryRun, Exchange, Review, Targeted};
pub use catalog::namespace_labels;
use jiff::Timestamp;
pub use lookup::{Lookup, Queries, Refetch, could_not_read};
pub use question::Question;
use select::{Selected, WebhookName};
pub use servers::Servers;
pub use serving::{Replica, Serving};
pub use variants::Variant;

use crate::k8s::Id;
use crate::k8s::permission::Permission;
use crate::k8s::pki::bundle;
use crate::k8s::registration::Registration;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::target::Target;
use crate::k8s::webhook::{Destination, Kind, Webhook};
use crate::readiness::cause::{Cause, Finding};

/// With more Services than this, each resource is watched once for the whole cluster.
const MOST_SERVICES_WATCHED_APART: usize = 12;

#[derive(Default)]
pub struct Resolution {
    /// The lines of the report.
    pub entries: Vec<Entry>,
    pub backends: Vec<Arc<Backend>>,
    /// `None` if the gate may not list them.
    pub all_webhooks: Option<AllWebhooks>,
    /// The permission that listing them takes, in that case.
    pub unlisted_webhooks: Option<Permission>,
    pub servers: Servers,
    /// By `--exclude` and `--skip-fail-open`.
    pub left_out: BTreeSet<WebhookName>,
    pub queries: Queries,
    pub cluster_wide: bool,
    pub gap: Option<Finding>,
    /// Endpoints or objects are still being read, so a probe now would be wasted.
    pub loading: bool,
}

/// Every admission webhook in the cluster, targeted or not.
pub struct AllWebhooks {
    /// In the order in which the API server calls them.
    pub in_order: Vec<Arc<Webhook>>,
    by_name: BTreeMap<String, Vec<Arc<Webhook>>>,
}

impl AllWebhooks {
    fn new(in_order: Vec<Arc<Webhook>>) -> Self {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for webhook in &in_order {
            by_name
                .entry(webhook.name.clone())
                .or_default()
                .push(webhook.clone());
        }
        Self { in_order, by_name }
    }

    pub fn named(&self, name: &str) -> &[Arc<Webhook>] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub target: String,
    /// Whether the user asked for it, as opposed to `--all` or `-f` finding it.
    pub is_named: bool,
    pub kind: Option<Kind>,
    pub configuration: Option<String>,
    pub name: Option<String>,
    pub registration: Option<Arc<Registration>>,
    /// When the registration appeared, or changed what it matches or where it sends.
    pub changed_at: Option<Instant>,
    pub webhook: Option<Arc<Webhook>>,
    /// What stops it at the first stage.
    pub finding: Option<Finding>,
    pub warnings: Vec<String>,
    /// `None` if there is nothing to call.
    pub position: Option<WebhookIndex>,
}

impl Entry {
    /// Identifies the entry from one resolution to the next.
    pub fn id(&self) -> Id {
        Id::of((self.kind, &self.configuration, &self.name, &self.target))
    }
}

/// Where an entry's webhook is in `Resolution::backends`.
#[derive(Clone, Copy, Debug)]
pub struct WebhookIndex {
    pub backend: usize,
    pub webhook: usize,
}

pub fn resolve(question: &Question, snapshot: &Snapshot, now: Timestamp) -> Resolution {
    let mut lookup = Lookup::new(snapshot);
    let selection = select::select(question, &mut lookup);
    let awaited = lookup.awaited;
    let targeted: Vec<Arc<Webhook>> = selection
        .webhooks
        .iter()
        .map(|selected| selected.webhook.clone())
        .collect();
    let destinations: HashSet<_> = targeted
        .iter()
        .map(|webhook| &webhook.destination)
        .collect();
    lookup.cluster_wide = destinations.len() > MOST_SERVICES_WATCHED_APART;

    let mut resolution = Resolution::default();
    if !targeted.is_empty() {
        resolution.servers = servers::resolve(&question.location, &mut lookup);
    }
    if targeted.iter().any(|webhook| webhook.coverage().is_some()) {
        match select::all_webhooks(&mut lookup) {
            Ok(all) => resolution.all_webhooks = Some(AllWebhooks::new(all)),
            Err(permission) => resolution.unlisted_webhooks = permission,
        }
    }
    let probes = manifests::probes(question, &targeted, &mut lookup);
    let mut chooser = choice::Chooser::new(question, probes.requests, selection.needs);
    let any_rules = !targeted.iter().all(|webhook| webhook.has_no_rules());

    let (mut backends, mut by_address) = (Vec::new(), HashMap::new());
    for Selected {
        mut entry,
        webhook,
        registration,
    } in selection.webhooks
    {
        let address = (webhook.destination.clone(), webhook.ca_bundle.clone());
        let backend: &mut Result<usize, String> = by_address.entry(address).or_insert_with(|| {
            let trust = bundle::read(webhook.ca_bundle.as_deref())?;
            let serving = serving::resolve(&webhook.destination, question, now, &mut lookup);
            backends.push(Backend::new(&webhook, trust, serving));
            Ok(backends.len() - 1)
        });
        let is_for_objects = !entry.is_named && !question.options.targets.contains(&Target::All);
        let choice = chooser.choose(&webhook, is_for_objects, &mut lookup);
        entry.finding = match backend {
            // Knative writes its rules and its caBundle together.
            _ if webhook.has_no_rules() && (webhook.lacks_ca_bundle() || !any_rules) => {
                Some(Finding::new(
                    Cause::NoRules,
                    "it has no rules yet, so the API server never calls it",
                ))
            }
            Err(holds) => Some(Finding::new(
                Cause::CaBundleInvalid,
                format!("its caBundle {holds}"),
            )),
            Ok(_) if choice.finding.is_some() => choice.finding,
            Ok(backend) => {
                let webhooks = &mut backends[*backend].webhooks;
                entry.position = Some(WebhookIndex {
                    backend: *backend,
                    webhook: webhooks.len(),
                });
                entry.warnings.extend(choice.warning.clone());
                let is_new = lookup.is_new(&registration);
                webhooks.push(Targeted::new(
                    webhook,
                    registration,
                    entry.changed_at,
                    is_new,
                    choice,
                ));
                None
            }
        };
        resolution.entries.push(entry);
    }
    for mut backend in backends {
        backend.arrange(&question.options);
        resolution.backends.push(backend.into());
    }
    resolution.entries.extend(selection.others);
    if targeted.is_empty() {
        lookup.queries.extend(foreseen(question, snapshot, now));
    }
    resolution.entries.extend(probes.unmatched);
    Resolution {
        loading: lookup.awaited > awaited,
        cluster_wide: lookup.cluster_wide,
        queries: lookup.queries,
        gap: lookup.gap,
        left_out: selection.left_out,
        ..resolution
    }
}

/// What will be read once something calls a targeted Service, so that it is at hand by then.
fn foreseen(question: &Question, snapshot: &Snapshot, now: Timestamp) -> Queries {
    let mut lookup = Lookup::new(snapshot);
    let targets = question.options.targets.iter();
    for target in targets.take(MOST_SERVICES_WATCHED_APART) {
        if let Target::Service { namespace, name } = target {
            let destination = Destination::Service {
                namespace: namespace.as_deref().unwrap_or(question.namespace()).into(),
                name: name.clone(),
                port: 443,
            };
            serving::resolve(&destination, question, now, &mut lookup);
            servers::resolve(&question.location, &mut lookup);
            catalog::namespaces(&mut lookup);
        }
    }
    lookup.queries
}
