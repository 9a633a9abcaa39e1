//! From targets and a snapshot to backends: who is called, where, and with which objects.

mod catalog;
mod lookup;
mod manifests;
mod select;
mod serving;
mod subjects;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use catalog::namespace_labels;
pub use lookup::{Lookup, Reads, Refetch};
pub use select::Registration;
use select::Selected;
pub use serving::{Replica, Routing, Serving};

use crate::model::Id;
use crate::model::cause::{Cause, Finding};
use crate::model::options::{Location, Options};
use crate::model::snapshot::Snapshot;
use crate::model::subject::Subject;
use crate::model::webhook::{Destination, Kind, Webhook};
use crate::pki::bundle::{self, Trust};

#[derive(Default)]
pub struct Resolution {
    /// The lines of the report.
    pub entries: Vec<Entry>,
    pub backends: Vec<Backend>,
    /// Every admission webhook in the cluster, if the gate may list them.
    pub all_webhooks: Option<Vec<Arc<Webhook>>>,
    /// The objects that register the targeted webhooks.
    pub registrations: Vec<Arc<Registration>>,
    pub reads: Reads,
    pub gap: Option<Finding>,
    /// Endpoints or objects are still being read, so a probe now would be wasted.
    pub loading: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub target: String,
    pub kind: Option<Kind>,
    pub configuration: Option<String>,
    pub name: Option<String>,
    /// What stops it at the first stage.
    pub finding: Option<Finding>,
    pub warnings: Vec<String>,
    /// The index of its backend, and its index there. `None` if there is nothing to call.
    pub place: Option<(usize, usize)>,
}

/// A Service, port and `caBundle`, or a URL and `caBundle`: what the API server's path leads to.
pub struct Backend {
    /// Changes with anything that evidence about it depends on.
    pub id: Id,
    pub destination: Destination,
    pub trust: Arc<Trust>,
    pub serving: Serving,
    pub hooks: Vec<Hook>,
    /// The distinct exchanges that each replica must pass. There is always one, if only a handshake.
    pub reviews: Vec<Arc<Review>>,
    /// What to send through the API server, in order.
    pub calls: Vec<(Id, Arc<Subject>)>,
}

pub struct Hook {
    pub webhook: Arc<Webhook>,
    pub registration: Arc<Registration>,
    /// Why nothing can reach it at present.
    pub idle: Option<&'static str>,
    /// Indices into the backend's reviews.
    pub reviews: Vec<usize>,
}

pub struct Review {
    pub id: Id,
    /// One of the webhooks that it stands for.
    pub webhook: Arc<Webhook>,
    /// `None` for a handshake alone.
    pub subject: Option<(Id, Arc<Subject>)>,
}

fn address(webhook: &Webhook) -> (&Destination, Option<&str>) {
    (&webhook.destination, webhook.ca_bundle.as_deref())
}

pub fn resolve(options: &Options, location: &Location, snapshot: &Snapshot) -> Resolution {
    let mut lookup = Lookup::new(snapshot);
    let selection = select::select(options, location, &mut lookup);
    let awaited = lookup.awaited;
    let mut resolution = Resolution {
        registrations: selection.registrations,
        ..Resolution::default()
    };
    let any_admission = selection
        .webhooks
        .iter()
        .any(|selected| selected.webhook.coverage().is_some());
    resolution.all_webhooks = any_admission
        .then(|| select::all_webhooks(&mut lookup))
        .flatten();
    let probes = manifests::probes(options, location, &selection.webhooks, &mut lookup);
    let mut chooser =
        subjects::Chooser::new(options, location, probes.subjects, selection.manifests);
    let any_rules = selection
        .webhooks
        .iter()
        .any(|s| s.webhook.coverage().is_none_or(|c| !c.rules.is_empty()));

    let mut by_address: BTreeMap<Id, Result<usize, String>> = BTreeMap::new();
    let mut choices: Vec<Vec<subjects::Choice>> = Vec::new();
    for Selected {
        mut entry,
        webhook,
        registration,
    } in selection.webhooks
    {
        let backend = by_address
            .entry(Id::of(address(&webhook)))
            .or_insert_with(|| {
                resolution.backends.push(Backend {
                    id: Id::default(),
                    destination: webhook.destination.clone(),
                    trust: bundle::read(webhook.ca_bundle.as_deref())?.into(),
                    serving: serving::resolve(&webhook.destination, options, location, &mut lookup),
                    hooks: Vec::new(),
                    reviews: Vec::new(),
                    calls: Vec::new(),
                });
                choices.push(Vec::new());
                Ok(resolution.backends.len() - 1)
            });
        let choice = chooser.choose(&webhook, &mut lookup);
        let ruleless = webhook
            .coverage()
            .is_some_and(|coverage| coverage.rules.is_empty());
        match backend {
            // Knative writes its rules and its caBundle together.
            _ if ruleless && (webhook.lacks_ca_bundle() || !any_rules) => {
                entry.finding = Some(Finding::new(
                    Cause::NoRules,
                    "it has no rules yet, so the API server never calls it",
                ));
            }
            Err(holds) => {
                let finding = Finding::new(Cause::CaBundleInvalid, format!("its caBundle {holds}"));
                entry.finding = Some(registration.with_injector(finding));
            }
            Ok(index) => {
                let hooks = &mut resolution.backends[*index].hooks;
                entry.place = Some((*index, hooks.len()));
                entry.warnings.extend(choice.warning.clone());
                hooks.push(Hook {
                    webhook,
                    registration,
                    idle: choice.idle,
                    reviews: Vec::new(),
                });
                choices[*index].push(choice);
            }
        }
        resolution.entries.push(entry);
    }
    for (backend, choices) in resolution.backends.iter_mut().zip(&choices) {
        backend.arrange(choices, options);
    }
    resolution
        .entries
        .extend(selection.others.into_iter().chain(probes.unmatched));
    resolution.loading = lookup.awaited > awaited;
    Resolution {
        reads: lookup.reads,
        gap: lookup.gap,
        ..resolution
    }
}

impl Backend {
    pub fn serves(&self, webhook: &Webhook) -> bool {
        self.hooks
            .first()
            .is_some_and(|hook| address(&hook.webhook) == address(webhook))
    }

    /// Merges what its webhooks have in common, so that fifty alike cost one probe.
    fn arrange(&mut self, choices: &[subjects::Choice], options: &Options) {
        let mut known: BTreeMap<Id, usize> = BTreeMap::new();
        for (hook, choice) in self.hooks.iter_mut().zip(choices) {
            let webhook = &hook.webhook;
            for subject in &choice.reviewed {
                let subject_id = subject.id();
                let id = Id::of((
                    webhook.kind,
                    &webhook.path,
                    webhook.review_version,
                    webhook.timeout,
                    subject_id,
                ));
                hook.reviews.push(*known.entry(id).or_insert_with(|| {
                    let subject = Some((subject_id, subject.clone()));
                    self.reviews.push(Arc::new(Review {
                        id,
                        webhook: webhook.clone(),
                        subject,
                    }));
                    self.reviews.len() - 1
                }));
            }
        }
        if let Some(hook) = self.hooks.first().filter(|_| self.reviews.is_empty()) {
            self.reviews.push(Arc::new(Review {
                id: Id::default(),
                webhook: hook.webhook.clone(),
                subject: None,
            }));
        }

        // The user's objects and resource first; then those whose mere acceptance would prove something; then each
        // webhook's best.
        let mut ranked = Vec::new();
        let mut lists = BTreeSet::new();
        for (hook, choice) in self.hooks.iter().zip(choices) {
            let weak = hook.webhook.fails_open()
                || hook
                    .webhook
                    .coverage()
                    .is_some_and(|c| !c.conditions.is_empty());
            ranked.extend(
                choice
                    .given
                    .iter()
                    .map(|subject| ((false, weak, 0), subject)),
            );
            if lists.insert((weak, choice.built.as_ptr())) {
                ranked.extend(
                    choice
                        .built
                        .iter()
                        .enumerate()
                        .map(|(rank, subject)| ((true, weak, rank), subject)),
                );
            }
        }
        ranked.sort_by_key(|((built, weak, rank), subject)| {
            (*built, !options.prefers(&subject.resource), *weak, *rank)
        });
        let mut seen = BTreeSet::new();
        let sendable = ranked
            .into_iter()
            .map(|(_, subject)| subject)
            .filter(|subject| subject.request.is_some());
        self.calls = sendable
            .map(|subject| (subject.id(), subject.clone()))
            .filter(|(id, _)| seen.insert(*id))
            .collect();

        let hooks: Vec<_> = self
            .hooks
            .iter()
            .map(|hook| (&hook.webhook, &hook.registration.uid))
            .collect();
        self.id = Id::of((hooks, self.serving.id));
    }
}
