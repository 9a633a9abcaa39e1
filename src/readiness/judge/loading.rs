//! Whether an API server has loaded a registration that has only just changed. Until it has, it
//! admits a dry run without calling anything.
//!
//! Only a new registration can be seen to load: any call that an earlier version would also have
//! caused shows nothing. Whatever cannot be seen is given `SETTLE`.

use std::collections::BTreeMap;
use std::time::Instant;

use super::calls::{self, CallStatus};
use super::direct::DirectResults;
use super::{BackendView, Wanted, When};
use crate::k8s::Id;
use crate::k8s::admission::matching::{Match, reaches};
use crate::k8s::admission::reply::{self, Admission};
use crate::k8s::admission::traces;
use crate::k8s::observation::{Call, Counters, Observed, Response, ReviewResponse, Scrape};
use crate::k8s::request::Trigger;
use crate::k8s::snapshot::{ApiError, Server};
use crate::k8s::webhook::Webhook;
use crate::readiness::evidence::Probe;
use crate::readiness::report::ServerCoverage;
use crate::readiness::resolve::{DryRun, Targeted};
use crate::readiness::timing::SETTLE;

/// Reading the counters costs the API server about as much as a large list.
const MOST_SCRAPES: usize = 4;
const MOST_BACKENDS: usize = 4;

pub enum Loading {
    /// The registration is loaded. Dry runs count if they were sent at this time or later.
    Done(Option<Instant>),
    /// These probes may show that the registration is loaded.
    Unseen(Vec<Wanted>),
}

type Scraped = Observed<Result<Scrape, ApiError>>;

pub(super) fn judge(view: &BackendView<'_>, via: Server, direct: &DirectResults) -> Loading {
    let webhooks = &view.backend.webhooks;
    let Some(changed_at) = webhooks
        .iter()
        .filter_map(|targeted| targeted.changed_at)
        .max()
    else {
        return Loading::Done(None);
    };
    let mut young = Young {
        view,
        via,
        changed_at,
        registrations: BTreeMap::new(),
    };
    for (index, targeted) in webhooks.iter().enumerate() {
        if targeted
            .changed_at
            .is_some_and(|at| changed_at < at + SETTLE)
        {
            let uid = targeted.registration.metadata.uid.as_str();
            young.registrations.entry(uid).or_default().push(index);
        }
    }
    let is_one = via != Server::Any || view.resolution.servers.coverage == ServerCoverage::Single;
    let can_be_seen = is_one && young.webhooks().all(|targeted| targeted.is_new);
    match can_be_seen.then(|| young.loaded_at()).flatten() {
        Some(at) => Loading::Done(Some(at)),
        None if view.now >= changed_at + SETTLE => Loading::Done(Some(changed_at + SETTLE)),
        None if can_be_seen => Loading::Unseen(young.wanted(direct)),
        None => Loading::Unseen(Vec::new()),
    }
}

/// The registrations of one backend that changed within `SETTLE` of the last to do so.
struct Young<'a> {
    view: &'a BackendView<'a>,
    via: Server,
    changed_at: Instant,
    /// The indices of each one's webhooks. One of them vouches for the rest.
    registrations: BTreeMap<&'a str, Vec<usize>>,
}

impl<'a> Young<'a> {
    fn targeted(&self, index: usize) -> &'a Targeted {
        &self.view.backend.webhooks[index]
    }

    fn webhooks(&self) -> impl Iterator<Item = &'a Targeted> {
        let indices = self.registrations.values().flatten();
        indices.map(|index| self.targeted(*index))
    }

    fn scrapes(&self) -> Vec<&'a Scraped> {
        let all = self.view.ledger.scrapes(self.via);
        all.filter(|scrape| scrape.started >= self.changed_at)
            .collect()
    }

    fn loaded_at(&self) -> Option<Instant> {
        let scrapes = self.scrapes();
        let windows: Vec<(Instant, Counters)> = scrapes
            .windows(2)
            .filter_map(|pair| match (&pair[0].seen, &pair[1].seen) {
                (Ok(before), Ok(after)) => Some((pair[0].finished, after.since(before)?)),
                _ => None,
            })
            .collect();
        let mut latest = None;
        for webhooks in self.registrations.values() {
            let counted = windows.iter().find(|(_, moved)| {
                let mut webhooks = webhooks.iter();
                webhooks.any(|index| self.is_counted(&self.targeted(*index).webhook, moved))
            });
            let counted = counted.map(|(at, _)| *at);
            latest = latest.max(Some(counted.or_else(|| {
                self.answering_since(webhooks, self.view.successes(self.via))
            })?));
        }
        latest
    }

    /// Every dry run must have been counted, or some went to an API server behind the same address.
    fn is_counted(&self, webhook: &Webhook, moved: &Counters) -> bool {
        let count = moved.get(&(webhook.kind, webhook.name.clone()));
        count.is_some_and(|count| count.answered >= self.view.successes(self.via) as u64)
            && self.has_no_namesake(webhook, |other| other.kind == webhook.kind)
    }

    fn has_no_namesake(&self, webhook: &Webhook, is_alike: impl Fn(&Webhook) -> bool) -> bool {
        let all = self.view.resolution.all_webhooks.as_ref();
        all.is_some_and(|all| {
            let named = all.named(&webhook.name).iter();
            named.filter(|other| is_alike(other)).count() == 1
        })
    }

    /// The start of the latest run of at least so many replies that only one of these webhooks can
    /// have given.
    fn answering_since(&self, webhooks: &[usize], fewest: usize) -> Option<Instant> {
        let BackendView {
            backend, ledger, ..
        } = self.view;
        backend.dry_runs.iter().find_map(|dry_run| {
            let history = &ledger.calls(dry_run.id, false, self.via)?.history;
            let reached = backend.reached_by(dry_run).iter();
            let reached = reached.filter(|(index, _)| webhooks.contains(index));
            let is_answered = |call: &&Observed<Call>| {
                let mut reached = reached.clone();
                reached
                    .any(|(index, _)| self.is_answer_of(self.targeted(*index), dry_run, &call.seen))
            };
            let run: Vec<_> = history.iter().rev().take_while(is_answered).collect();
            Some(run.last().filter(|_| run.len() >= fewest)?.started)
        })
    }

    fn is_answer_of(&self, targeted: &Targeted, dry_run: &DryRun, call: &Call) -> bool {
        let webhook = &targeted.webhook;
        match (reply::admission(&call.reply), &call.reply) {
            (Admission::Denied { webhook: name, .. }, _) => {
                name == webhook.name && self.has_no_namesake(webhook, |_| true)
            }
            // Before a CRD or an APIService is loaded, its path is not found.
            (Admission::Admitted, _) if webhook.coverage().is_none() => true,
            (Admission::Admitted, Ok(response)) => {
                self.has_left_a_trace(targeted, dry_run, response)
            }
            _ => false,
        }
    }

    /// Whether the reply holds something that a replica gave the gate for the same object, and that
    /// no other configuration had the chance to add.
    fn has_left_a_trace(&self, targeted: &Targeted, dry_run: &DryRun, response: &Response) -> bool {
        let is_in_reply = |(request, answer): (Id, &ReviewResponse)| {
            request == dry_run.request_id
                && matches!(answer, ReviewResponse::Allowed(left)
                    if !left.is_empty() && !left.is_disjoint(&traces::of_reply(response)))
        };
        let is_rival = |other: &Webhook| {
            (other.kind, &other.configuration)
                != (targeted.webhook.kind, &targeted.webhook.configuration)
                && reaches(&dry_run.request, other) != Match::No
        };
        let all = self.view.resolution.all_webhooks.as_ref();
        dry_run.request.trigger == Some(Trigger::Create)
            && self.answers(targeted).any(is_in_reply)
            && all.is_some_and(|all| !all.in_order.iter().any(|other| is_rival(other)))
    }

    /// What the first replica told the gate, by request.
    fn answers(&self, targeted: &'a Targeted) -> impl Iterator<Item = (Id, &'a ReviewResponse)> {
        targeted.reviews.iter().filter_map(|review| {
            let last = self.view.ledger.direct(0, review)?;
            Some((review.request()?.0, last.seen.answer()?.as_ref().ok()?))
        })
    }

    /// Whether the reply to a dry run should show it, going by what the replicas told the gate.
    fn may_show_itself(&self, targeted: &Targeted) -> bool {
        let is_silent = |answer: &ReviewResponse| matches!(answer, ReviewResponse::Allowed(left) if left.is_empty());
        targeted.webhook.coverage().is_none()
            || self.answers(targeted).any(|(_, answer)| !is_silent(answer))
    }

    /// Dry runs alone where their replies may show it. Failing that: the counters, the dry runs,
    /// and the counters again.
    fn wanted(&self, direct: &DirectResults) -> Vec<Wanted> {
        if !direct.allows_calls() {
            return Vec::new();
        }
        let calls_since = |since| calls::judge(self.view, self.via, direct, Some(since));
        let (each, scrapes) = (self.registrations.values(), self.scrapes());
        let shows_itself = |webhooks: &Vec<usize>| {
            let mut webhooks = webhooks.iter();
            webhooks.any(|index| self.may_show_itself(self.targeted(*index)))
        };
        if scrapes.is_empty() && each.clone().all(shows_itself) {
            // The first dry runs may have beaten the loading.
            let since = each.filter_map(|webhooks| self.answering_since(webhooks, 1));
            let calls = calls_since(since.fold(self.changed_at, Instant::max));
            let is_uncounted = self
                .webhooks()
                .all(|targeted| targeted.webhook.coverage().is_none());
            if calls.status != CallStatus::Done || calls.called_at.is_none() || is_uncounted {
                return calls.wanted;
            }
        }
        let scrape = vec![Wanted {
            probe: Probe::Scrape(self.via),
            when: When::Now,
        }];
        match scrapes.last() {
            None if self.young_backends() <= MOST_BACKENDS => scrape,
            Some(last) if last.seen.is_ok() && scrapes.len() < MOST_SCRAPES => {
                match calls_since(last.finished) {
                    calls if calls.status != CallStatus::Done => calls.wanted,
                    calls if calls.called_at.is_some() => scrape,
                    _ => Vec::new(),
                }
            }
            _ => Vec::new(),
        }
    }

    fn young_backends(&self) -> usize {
        let backends = self.view.resolution.backends.iter();
        let is_young = |targeted: &Targeted| targeted.is_unsettled(self.view.now);
        backends
            .filter(|backend| backend.webhooks.iter().any(is_young))
            .count()
    }
}
