//! A backend, the targeted webhooks that it serves, and the distinct probes that they need.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use url::Url;

use super::choice::Choice;
use super::serving::{Replica, Serving};
use super::variants::Variant;
use crate::k8s::Id;
use crate::k8s::admission::matching::{Match, reaches};
use crate::k8s::pki::bundle::Trust;
use crate::k8s::registration::Registration;
use crate::k8s::request::AdmissionRequest;
use crate::k8s::text::listed;
use crate::k8s::webhook::{Destination, Webhook};
use crate::readiness::options::Options;
use crate::readiness::timing::SETTLE;

/// A Service, port and `caBundle`, or a URL and `caBundle`: what the API server's path leads to.
pub struct Backend {
    /// Evidence is filed under this, whoever asks. It changes with the endpoints.
    pub id: Id,
    /// Changes with any of its targeted webhooks' registrations, even if that is undone at once.
    pub revision: Id,
    pub destination: Destination,
    pub trust: Arc<Trust>,
    pub serving: Serving,
    pub webhooks: Vec<Targeted>,
    /// The distinct exchanges that each replica must pass. There is always one, if only a handshake.
    pub reviews: Vec<Arc<Review>>,
    /// What to send through the API server, in order.
    pub dry_runs: Vec<DryRun>,
}

pub struct Targeted {
    pub webhook: Arc<Webhook>,
    pub registration: Arc<Registration>,
    /// When the registration appeared, or changed what it matches or where it sends.
    pub changed_at: Option<Instant>,
    /// No earlier version of the registration can have made the API server call anything.
    pub is_new: bool,
    pub choice: Choice,
    pub reviews: Vec<Arc<Review>>,
    /// The reviews of its other operations, or pairs of versions.
    pub variants: Vec<Arc<Review>>,
}

pub struct Review {
    pub id: Id,
    /// One of the webhooks that it stands for.
    pub webhook: Arc<Webhook>,
    pub exchange: Exchange,
    pub variant: Option<Variant>,
}

pub enum Exchange {
    Handshake,
    /// The request that the Service proxy sends.
    Get,
    Review(Id, Arc<AdmissionRequest>),
}

pub struct DryRun {
    /// Covers the backend's revision, since a reply says nothing of a webhook that came later.
    pub id: Id,
    pub request_id: Id,
    pub request: Arc<AdmissionRequest>,
    /// Most dry runs are never sent, so this is worked out on first use.
    reached: OnceLock<Vec<(usize, Match)>>,
}

impl Targeted {
    pub(super) fn new(
        webhook: Arc<Webhook>,
        registration: Arc<Registration>,
        changed_at: Option<Instant>,
        is_new: bool,
        choice: Choice,
    ) -> Self {
        Self {
            webhook,
            registration,
            changed_at,
            is_new,
            choice,
            reviews: Vec::new(),
            variants: Vec::new(),
        }
    }

    pub fn is_unsettled(&self, now: Instant) -> bool {
        self.changed_at.is_some_and(|at| now < at + SETTLE)
    }
}

impl Review {
    pub fn new(webhook: &Arc<Webhook>, exchange: Exchange, variant: Option<Variant>) -> Arc<Self> {
        let Webhook {
            kind,
            path,
            review_version,
            timeout,
            ..
        } = &**webhook;
        let id = match &exchange {
            Exchange::Handshake => Id::of("handshake"),
            Exchange::Get => Id::of("get"),
            Exchange::Review(request, _) => {
                Id::of((kind, path, review_version, timeout, request, &variant))
            }
        };
        Arc::new(Self {
            id,
            webhook: webhook.clone(),
            exchange,
            variant,
        })
    }

    pub fn request(&self) -> Option<(Id, &Arc<AdmissionRequest>)> {
        match &self.exchange {
            Exchange::Review(id, request) => Some((*id, request)),
            Exchange::Handshake | Exchange::Get => None,
        }
    }
}

/// The order in which dry runs are tried: the fields count from the top, and `false` goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_made_up: bool,
    is_not_the_probe_resource: bool,
    /// The request would be admitted whether or not the webhook was called.
    admission_proves_nothing: bool,
    position: usize,
}

impl Backend {
    pub(super) fn new(webhook: &Webhook, trust: Trust, serving: Serving) -> Self {
        Self {
            id: Id::of((&webhook.destination, &webhook.ca_bundle, serving.id)),
            revision: Id::default(),
            destination: webhook.destination.clone(),
            trust: trust.into(),
            serving,
            webhooks: Vec::new(),
            reviews: Vec::new(),
            dry_runs: Vec::new(),
        }
    }

    pub fn serves(&self, webhook: &Webhook) -> bool {
        self.webhooks
            .first()
            .is_some_and(|targeted| targeted.webhook.shares_backend(webhook))
    }

    /// Names the replicas with these indices.
    pub fn who(&self, indices: &[usize]) -> String {
        let replicas = &self.serving.replicas;
        let names = listed(
            indices
                .iter()
                .filter_map(|index| replicas.get(*index))
                .map(Replica::name),
        );
        match (indices.len(), replicas.len()) {
            (1, 1) => names,
            (some, all) if some == all => format!("all {all} replicas"),
            (some, all) => format!("{names} ({some} of {all} replicas)"),
        }
    }

    /// The port that packets really go to. The API server's errors show the Service's port instead.
    pub fn ports(&self) -> String {
        let mut ports: BTreeSet<u16> = self
            .serving
            .ready()
            .map(|endpoint| endpoint.address.port())
            .collect();
        match &self.destination {
            Destination::Url(url) => ports.extend(
                Url::parse(url)
                    .ok()
                    .and_then(|url| url.port_or_known_default()),
            ),
            Destination::Service { port, .. } if ports.is_empty() => _ = ports.insert(*port),
            Destination::Service { .. } => {}
        }
        listed(ports.iter().map(u16::to_string))
    }

    /// The indices of the webhooks that a dry run may reach.
    pub fn reached_by<'a>(&self, dry_run: &'a DryRun) -> &'a [(usize, Match)] {
        dry_run.reached.get_or_init(|| {
            let matches = self
                .webhooks
                .iter()
                .map(|targeted| reaches(&dry_run.request, &targeted.webhook));
            matches
                .enumerate()
                .filter(|(_, matched)| *matched != Match::No)
                .collect()
        })
    }

    /// Merges what its webhooks have in common, so that fifty alike cost one probe.
    pub(super) fn arrange(&mut self, options: &Options) {
        let registrations = self.webhooks.iter().map(|targeted| {
            let metadata = &targeted.registration.metadata;
            (&metadata.uid, metadata.generation, &targeted.webhook.role)
        });
        self.revision = Id::of(registrations.collect::<Vec<_>>());

        let mut known = BTreeMap::new();
        for targeted in &mut self.webhooks {
            let mut shared = |request: &Arc<AdmissionRequest>, variant: Option<&Variant>| {
                let exchange = Exchange::Review(request.id(), request.clone());
                let review = Review::new(&targeted.webhook, exchange, variant.cloned());
                let shared = known.entry(review.id).or_insert_with(|| {
                    self.reviews.push(review.clone());
                    review
                });
                shared.clone()
            };
            let Choice {
                reviewed, variants, ..
            } = &targeted.choice;
            targeted.reviews = reviewed
                .iter()
                .map(|request| shared(request, None))
                .collect();
            targeted.variants = variants
                .iter()
                .map(|(variant, request)| shared(request, Some(variant)))
                .collect();
        }
        if let ([targeted, ..], []) = (self.webhooks.as_slice(), self.reviews.as_slice()) {
            self.reviews
                .push(Review::new(&targeted.webhook, Exchange::Handshake, None));
        }
        self.dry_runs = self.ranked_dry_runs(options);
    }

    fn ranked_dry_runs(&self, options: &Options) -> Vec<DryRun> {
        let mut ranked = Vec::new();
        let mut shared_lists = BTreeSet::new();
        for Targeted {
            webhook, choice, ..
        } in &self.webhooks
        {
            let rank = |is_made_up: bool, position: usize, request: &AdmissionRequest| Rank {
                is_made_up,
                is_not_the_probe_resource: !options.prefers(&request.resource),
                admission_proves_nothing: webhook.fails_open()
                    || reaches(request, webhook) != Match::Yes,
                position,
            };
            ranked.extend(
                choice
                    .given
                    .iter()
                    .map(|request| (rank(false, 0, request), request)),
            );
            if shared_lists.insert((webhook.fails_open(), choice.built.as_ptr())) {
                let built = choice.built.iter().enumerate();
                ranked.extend(
                    built.map(|(position, request)| (rank(true, position, request), request)),
                );
            }
        }
        ranked.sort_by(|(a, _), (b, _)| a.cmp(b));
        let mut seen = BTreeSet::new();
        let mut dry_runs = Vec::new();
        for (_, request) in ranked {
            let request_id = request.id();
            if request.trigger.is_some() && seen.insert(request_id) {
                let id = Id::of((request_id, self.revision));
                dry_runs.push(DryRun {
                    id,
                    request_id,
                    request: request.clone(),
                    reached: OnceLock::new(),
                });
            }
        }
        dry_runs
    }
}
