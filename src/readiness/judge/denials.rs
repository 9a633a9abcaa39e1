//! Which webhook, of all the backends, has to deny a probe under `--expect deny`.

use std::collections::{BTreeMap, BTreeSet};

use crate::k8s::Id;
use crate::k8s::observation::ReviewResponse;
use crate::readiness::evidence::Evidence;
use crate::readiness::options::{Expect, Options};
use crate::readiness::resolve::Resolution;

/// For each request, the backends and reviews in which a replica denied it.
#[derive(Default)]
pub struct Denials(BTreeMap<Id, BTreeSet<(Id, Id)>>);

impl Denials {
    pub fn gather(options: &Options, resolution: &Resolution, evidence: &Evidence) -> Self {
        let mut denials = Self::default();
        for backend in resolution
            .backends
            .iter()
            .filter(|_| options.expect == Expect::Deny)
        {
            let ledger = evidence.ledger(backend.id);
            for review in &backend.reviews {
                let mut answers = (0..backend.serving.replicas.len())
                    .filter_map(|replica| ledger.direct(replica, review)?.seen.answer());
                if let Some((request, _)) = review.request()
                    && answers.any(|answer| matches!(answer, Ok(ReviewResponse::Denied { .. })))
                {
                    denials
                        .0
                        .entry(request)
                        .or_default()
                        .insert((backend.id, review.id));
                }
            }
        }
        denials
    }

    /// One webhook's denial is enough: a policy engine's mutating webhook lets the probe through.
    pub fn must_deny(&self, request: Id, backend: Id, review: Id) -> bool {
        self.0
            .get(&request)
            .is_none_or(|deniers| deniers.contains(&(backend, review)))
    }
}
