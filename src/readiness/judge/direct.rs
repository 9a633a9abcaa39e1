//! The third and fourth stages: what the replicas showed the gate itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::denials::Denials;
use super::{BackendView, Wanted, When, replica_findings};
use crate::k8s::Id;
use crate::k8s::observation::{CertFault, Direct, Link, Observed, ReviewResponse, Skip};
use crate::k8s::pki::expiry::Expiry;
use crate::readiness::cause::{Finding, Stage};
use crate::readiness::evidence::{Probe, Queue};
use crate::readiness::options::Expect;
use crate::readiness::resolve::{Review, Targeted, Variant};
use crate::readiness::timing::{HANG, QUICK};

/// How one webhook fared at all of the replicas.
#[derive(Clone, Debug)]
pub enum DirectStatus {
    Passed,
    /// Not every replica could be dialled.
    Undialled(Skip),
    /// The webhook failed for the gate, but may work for the API server.
    Doubt(Finding, Waiver),
    Pending(Finding),
    Fault(Finding),
}

impl DirectStatus {
    fn worse<'a>(&'a self, other: &'a Self) -> &'a Self {
        if other.severity() > self.severity() {
            other
        } else {
            self
        }
    }

    fn severity(&self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Undialled(_) => 1,
            Self::Doubt(..) => 2,
            Self::Pending(_) => 3,
            Self::Fault(_) => 4,
        }
    }
}

/// The call that lifts a doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiver {
    Backend,
    /// To this very webhook.
    Webhook,
    /// With this very request, answered as expected.
    AdmissionRequest(Id),
}

#[derive(Default)]
pub struct DirectResults {
    /// One for each webhook.
    pub webhooks: Vec<DirectStatus>,
    replicas: Vec<ReplicaStatus>,
    /// By review.
    reviews: BTreeMap<Id, ReviewResult>,
    /// Every replica's certificate verified.
    pub verified: bool,
    pub has_failed_variants: bool,
    /// No first answer is still out.
    pub complete: bool,
    /// Every replica has passed each webhook's first review, and none was slow. Variants may still be out.
    pub is_promising: bool,
    pub slowest: Duration,
    pub expires: Option<Expiry>,
}

struct ReviewResult {
    status: DirectStatus,
    warning: Option<String>,
}

/// The state of the connection to one replica. A failure names the review that met it.
#[derive(Clone)]
enum ReplicaStatus {
    Pending,
    Skipped(Skip, Arc<Review>),
    Failed(Link, Arc<Review>),
    Verified,
}

pub(super) fn results(view: &BackendView<'_>, denials: &Denials) -> DirectResults {
    let backend = view.backend;
    let indices = 0..backend.serving.replicas.len();
    let replicas: Vec<ReplicaStatus> = indices
        .clone()
        .map(|replica| replica_status(view, replica))
        .collect();
    let connections = connections(view, &replicas);
    let reviews = backend
        .reviews
        .iter()
        .map(|review| (review.id, answers(view, review, &replicas, denials)));
    let reviews: BTreeMap<Id, ReviewResult> = reviews.collect();
    let of_webhook = |targeted: &Targeted| {
        let mut worst = &connections;
        if matches!(
            connections,
            DirectStatus::Passed | DirectStatus::Undialled(_)
        ) {
            let status_of = |review: &Arc<Review>| Some(&reviews.get(&review.id)?.status);
            let of_first = targeted.reviews.iter().filter_map(status_of);
            worst = of_first.fold(worst, DirectStatus::worse);
            if worst.severity() <= connections.severity() {
                // A variant that fails everywhere takes a call of its own kind to waive: see `failed_variants`.
                let of_variants = targeted.variants.iter().filter_map(status_of);
                worst = of_variants
                    .filter(|status| !matches!(status, DirectStatus::Doubt(..)))
                    .fold(worst, DirectStatus::worse);
            }
        }
        worst.clone()
    };
    let webhooks: Vec<DirectStatus> = backend.webhooks.iter().map(of_webhook).collect();
    let variants = backend
        .reviews
        .iter()
        .filter(|review| review.variant.is_some());
    let mut variants = variants.filter_map(|review| reviews.get(&review.id));
    let mut results = DirectResults {
        has_failed_variants: variants
            .any(|result| matches!(result.status, DirectStatus::Doubt(..))),
        verified: matches!(connections, DirectStatus::Passed),
        complete: !webhooks
            .iter()
            .any(|status| matches!(status, DirectStatus::Pending(_)))
            && !replicas
                .iter()
                .any(|status| matches!(status, ReplicaStatus::Pending)),
        webhooks,
        replicas,
        reviews,
        ..DirectResults::default()
    };
    for observed in indices.flat_map(|replica| view.ledger.of_replica(replica)) {
        if let Direct::Verified { expires, .. } = observed.seen {
            results.slowest = results.slowest.max(observed.took());
            results.expires = results
                .expires
                .into_iter()
                .chain(expires)
                .reduce(Expiry::and);
        }
    }
    let has_passed = |review: &Arc<Review>| {
        let status = results.reviews.get(&review.id).map(|result| &result.status);
        match status {
            Some(DirectStatus::Passed) => true,
            Some(DirectStatus::Pending(_)) => review.variant.is_some(),
            _ => false,
        }
    };
    results.is_promising =
        results.verified && results.slowest < QUICK && backend.reviews.iter().all(has_passed);
    results
}

fn replica_status(view: &BackendView<'_>, replica: usize) -> ReplicaStatus {
    let mut status = ReplicaStatus::Pending;
    for review in &view.backend.reviews {
        match view.ledger.direct(replica, review).map(|last| &last.seen) {
            Some(Direct::Failed(link)) => {
                return ReplicaStatus::Failed(link.clone(), review.clone());
            }
            Some(Direct::Skipped(skip)) => {
                return ReplicaStatus::Skipped(skip.clone(), review.clone());
            }
            Some(Direct::Verified { .. }) => status = ReplicaStatus::Verified,
            None => {}
        }
    }
    status
}

/// The review whose first attempt at a replica has been out for too long.
fn hanging<'a>(view: &BackendView<'a>, replica: usize) -> Option<&'a Review> {
    match view.ledger.out(Queue::Replica(replica))? {
        (Probe::Direct { review, .. }, since)
            if view.now >= since + HANG && view.ledger.direct(replica, review).is_none() =>
        {
            Some(review)
        }
        _ => None,
    }
}

/// The failures that may be the gate's own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Excuse {
    /// A NetworkPolicy may admit only the API server.
    NoConnection,
    /// A mesh or a proxy in front of the server may admit only the API server.
    NoHandshake,
    /// The API server may have the roots, the client certificate or the algorithm.
    Unverifiable,
}

fn excuse(link: &Link) -> Option<Excuse> {
    match link {
        Link::Refused | Link::Unreachable(_) => Some(Excuse::NoConnection),
        Link::Abandoned(_) => Some(Excuse::NoHandshake),
        Link::Certificate(CertFault::NoBundle | CertFault::Unsupported(_)) => {
            Some(Excuse::Unverifiable)
        }
        Link::NotTls(_)
        | Link::Alert(_)
        | Link::Certificate(_)
        | Link::Untrusted(..)
        | Link::OutOfDescriptors => None,
    }
}

fn connections(view: &BackendView<'_>, replicas: &[ReplicaStatus]) -> DirectStatus {
    let (mut failed, mut pending, mut skipped, mut any_verified) =
        (Vec::new(), Vec::new(), None, false);
    for (index, status) in replicas.iter().enumerate() {
        match status {
            ReplicaStatus::Failed(link, _) => failed.push((index, link)),
            ReplicaStatus::Pending => pending.push(index),
            ReplicaStatus::Skipped(skip, _) => skipped = skipped.or(Some(skip)),
            ReplicaStatus::Verified => any_verified = true,
        }
    }
    if let Some((_, worst)) = failed.iter().min_by_key(|(_, link)| excuse(link)) {
        let alike = failed
            .iter()
            .filter(|(_, link)| replica_findings::alike(link, worst));
        let finding = replica_findings::link(
            view,
            worst,
            &alike.map(|(index, _)| *index).collect::<Vec<_>>(),
        );
        // The API server picks an endpoint at random, so one bad replica among good ones is always a fault.
        let uneven = any_verified || failed.iter().any(|(_, link)| excuse(link) != excuse(worst));
        if excuse(worst).is_none() || uneven {
            return DirectStatus::Fault(finding);
        }
        if pending.is_empty() {
            return DirectStatus::Doubt(finding, Waiver::Backend);
        }
    }
    if !pending.is_empty() {
        return DirectStatus::Pending(
            match pending.iter().find_map(|replica| hanging(view, *replica)) {
                Some(review) => replica_findings::silence(review),
                None => Finding::pending(Stage::Tls, "connecting to the replicas"),
            },
        );
    }
    match skipped {
        Some(skip) => DirectStatus::Undialled(skip.clone()),
        None if replicas.is_empty() => {
            let why = view.backend.serving.undialable.unwrap_or("--dial is none");
            DirectStatus::Undialled(Skip::Because(why.into()))
        }
        None => DirectStatus::Passed,
    }
}

/// How the verified replicas answered one review.
fn answers(
    view: &BackendView<'_>,
    review: &Review,
    replicas: &[ReplicaStatus],
    denials: &Denials,
) -> ReviewResult {
    let Some((request_id, request)) = review.request() else {
        return ReviewResult {
            status: DirectStatus::Passed,
            warning: None,
        };
    };
    let expect = match review.variant {
        Some(_) => Expect::Answer,
        None => view.options.expects(request),
    };
    let must_deny = expect == Expect::Deny
        && review.webhook.coverage().is_some()
        && denials.must_deny(request_id, view.backend.id, review.id);
    let (mut bad, mut unexpected, mut pending) = (Vec::new(), Vec::new(), Vec::new());
    let (mut any_good, mut warning) = (false, None);
    for replica in (0..replicas.len()).filter(|at| matches!(replicas[*at], ReplicaStatus::Verified))
    {
        let answer = view
            .ledger
            .direct(replica, review)
            .and_then(|last| last.seen.answer());
        match answer {
            None => pending.push(replica),
            Some(Err(how)) => bad.push((replica, how)),
            Some(Ok(answer @ ReviewResponse::Allowed(_))) if must_deny => {
                unexpected.push((replica, answer))
            }
            Some(Ok(answer @ ReviewResponse::Denied { .. })) if expect == Expect::Allow => {
                unexpected.push((replica, answer))
            }
            Some(Ok(_)) => any_good = true,
        }
        if let Some(Ok(ReviewResponse::Denied {
            code: 500..,
            message,
        })) = answer
        {
            warning = Some(format!(
                "it denies {request} with an internal error (500): {message}"
            ));
        }
    }
    let failure = if let Some((_, how)) = bad.first() {
        let replicas: Vec<usize> = bad.iter().map(|(replica, _)| *replica).collect();
        Some((
            replica_findings::bad_answer(view, review, how, &replicas),
            Waiver::Webhook,
        ))
    } else if let Some((_, answer)) = unexpected.first() {
        let replicas: Vec<usize> = unexpected.iter().map(|(replica, _)| *replica).collect();
        Some((
            replica_findings::unexpected(view, request, answer, &replicas),
            Waiver::AdmissionRequest(request_id),
        ))
    } else {
        None
    };
    let uneven = any_good || (!bad.is_empty() && !unexpected.is_empty());
    let is_hanging =
        |replica: &usize| hanging(view, *replica).is_some_and(|silent| silent.id == review.id);
    let status = match failure {
        Some((finding, _)) if uneven => DirectStatus::Fault(finding),
        Some((finding, _)) if !pending.is_empty() => DirectStatus::Pending(finding),
        // Real objects are defaulted, mutated and validated before a webhook sees them.
        Some((finding, waiver)) => DirectStatus::Doubt(finding, waiver),
        None if pending.iter().any(is_hanging) => {
            DirectStatus::Pending(replica_findings::silence(review))
        }
        None if pending.is_empty() => DirectStatus::Passed,
        None => DirectStatus::Pending(Finding::pending(
            Stage::Review,
            "waiting for the replicas to answer",
        )),
    };
    ReviewResult { status, warning }
}

impl DirectResults {
    /// Dry runs land in audit logs, so they wait until the direct probes show that they will not be in vain.
    pub fn allows_calls(&self) -> bool {
        let mut webhooks = self.webhooks.iter();
        self.is_promising
            || (self.complete && webhooks.any(|status| !matches!(status, DirectStatus::Fault(_))))
    }

    pub fn all_passed(&self) -> bool {
        self.webhooks
            .iter()
            .all(|status| matches!(status, DirectStatus::Passed))
    }

    /// The variants on which every replica fails. If the webhook fails on its first review too, then made-up
    /// reviews show nothing about it, and the doubt is that review's.
    pub fn failed_variants<'a>(
        &'a self,
        index: usize,
        targeted: &'a Targeted,
    ) -> impl Iterator<Item = (&'a Variant, &'a Finding)> {
        let is_in_doubt = matches!(
            self.webhooks[index],
            DirectStatus::Doubt(_, Waiver::Webhook)
        );
        targeted.variants.iter().filter_map(move |review| {
            match &self.reviews.get(&review.id)?.status {
                DirectStatus::Doubt(finding, _) if !is_in_doubt => {
                    Some((review.variant.as_ref()?, finding))
                }
                _ => None,
            }
        })
    }

    pub fn warnings<'a>(&'a self, targeted: &'a Targeted) -> impl Iterator<Item = String> + 'a {
        targeted
            .reviews
            .iter()
            .filter_map(|review| self.reviews.get(&review.id)?.warning.clone())
    }

    /// The replicas that were last tried before the API server's call went through, if no replica
    /// accepts the gate's connections.
    fn outdated(&self, view: &BackendView<'_>, called_at: Option<Instant>) -> Vec<usize> {
        let mut outdated = Vec::new();
        for (replica, status) in self.replicas.iter().enumerate() {
            let ReplicaStatus::Failed(Link::Refused | Link::Unreachable(_), review) = status else {
                return Vec::new();
            };
            if view.ledger.direct(replica, review).map(|last| last.started) < called_at {
                outdated.push(replica);
            }
        }
        outdated
    }

    pub(super) fn is_rechecked(&self, view: &BackendView<'_>, called_at: Option<Instant>) -> bool {
        self.outdated(view, called_at).is_empty()
    }

    /// A replica that passed is asked again after each call that has failed, in case it is the one
    /// that changed.
    pub(super) fn wanted(
        &self,
        view: &BackendView<'_>,
        called_at: Option<Instant>,
        failed_at: Option<Instant>,
    ) -> Vec<Wanted> {
        let outdated = self.outdated(view, called_at);
        let mut wanted = Vec::new();
        for (replica, status) in self.replicas.iter().enumerate() {
            let mut want = |review: &Arc<Review>, when| {
                wanted.push(Wanted {
                    probe: Probe::Direct {
                        replica,
                        review: review.clone(),
                    },
                    when,
                });
            };
            // Until a replica gets through the handshake, one probe speaks for all.
            if let ReplicaStatus::Failed(_, review) | ReplicaStatus::Skipped(_, review) = status {
                want(
                    review,
                    if outdated.contains(&replica) {
                        When::Now
                    } else {
                        When::Retry
                    },
                );
                continue;
            }
            for (index, review) in view.backend.reviews.iter().enumerate() {
                let status = self.reviews.get(&review.id).map(|result| &result.status);
                let is_unexpected = view.options.expect != Expect::Answer
                    && matches!(
                        status,
                        Some(DirectStatus::Doubt(..) | DirectStatus::Fault(_))
                    );
                let when = match view.ledger.direct(replica, review) {
                    None => When::Now,
                    Some(Observed { seen, .. }) if !seen.is_healthy() || is_unexpected => {
                        When::Retry
                    }
                    Some(Observed { started, .. }) if index == 0 && Some(*started) < failed_at => {
                        When::Retry
                    }
                    Some(_) => When::Refresh,
                };
                want(review, when);
            }
        }
        wanted
    }
}
