//! Whether an API server has loaded a registration that has only just changed. Until it has, it
//! admits a dry run without calling anything.
//!
//! Only a new registration can be seen to load: any call that an earlier version would also have
//! caused shows nothing. Whatever cannot be seen is given `SETTLE`.

use std::collections::BTreeMap;
use std::time::Instant;

use super::calls::{self, CallStatus, SUCCESSES};
use super::direct::DirectResults;
use super::{Context, Wanted, When};
use crate::k8s::Id;
use crate::k8s::admission::matching::{Match, reaches};
use crate::k8s::admission::reply::{self, Admission};
use crate::k8s::admission::traces;
use crate::k8s::observation::{Answer, Call, Counters, Observed, Response, Scrape};
use crate::k8s::request::Request;
use crate::k8s::snapshot::{ApiError, Server};
use crate::k8s::webhook::Webhook;
use crate::readiness::evidence::Probe;
use crate::readiness::resolve::{DryRun, Hook};
use crate::readiness::timing::SETTLE;

/// Reading the counters costs the API server about as much as a large list.
const MOST_SCRAPES: usize = 4;
const MOST_BACKENDS: usize = 4;

pub enum Loading {
    /// It is loaded. Dry runs count if they were sent at this time or later.
    Done(Option<Instant>),
    /// These probes may show it.
    Unseen(Vec<Wanted>),
}

type Scraped = Observed<Result<Scrape, ApiError>>;

pub(super) fn judge(context: &Context<'_>, via: Server, direct: &DirectResults) -> Loading {
    let hooks = &context.backend.hooks;
    let Some(changed_at) = hooks.iter().filter_map(|hook| hook.changed_at).max() else {
        return Loading::Done(None);
    };
    let mut young = Young {
        context,
        via,
        changed_at,
        registrations: BTreeMap::new(),
    };
    for (index, hook) in hooks.iter().enumerate() {
        if hook.changed_at.is_some_and(|at| changed_at < at + SETTLE) {
            let uid = hook.registration.metadata.uid.as_str();
            young.registrations.entry(uid).or_default().push(index);
        }
    }
    let can_be_seen = context.is_known(via) && young.hooks().all(|hook| hook.is_new);
    match can_be_seen.then(|| young.loaded_at()).flatten() {
        Some(at) => Loading::Done(Some(at)),
        None if context.now >= changed_at + SETTLE => Loading::Done(Some(changed_at + SETTLE)),
        None if can_be_seen => Loading::Unseen(young.wanted(direct)),
        None => Loading::Unseen(Vec::new()),
    }
}

/// The registrations of one backend that changed within `SETTLE` of the last to do so.
struct Young<'a> {
    context: &'a Context<'a>,
    via: Server,
    changed_at: Instant,
    /// The indices of each one's hooks. One of them vouches for the rest.
    registrations: BTreeMap<&'a str, Vec<usize>>,
}

impl<'a> Young<'a> {
    fn hook(&self, index: usize) -> &'a Hook {
        &self.context.backend.hooks[index]
    }

    fn hooks(&self) -> impl Iterator<Item = &'a Hook> {
        let indices = self.registrations.values().flatten();
        indices.map(|index| self.hook(*index))
    }

    fn scrapes(&self) -> Vec<&'a Scraped> {
        let all = self.context.ledger.scrapes(self.via);
        all.filter(|own| own.started >= self.changed_at).collect()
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
        for hooks in self.registrations.values() {
            let counted = windows.iter().find(|(_, moved)| {
                let mut hooks = hooks.iter();
                hooks.any(|index| self.is_counted(&self.hook(*index).webhook, moved))
            });
            let counted = counted.map(|(at, _)| *at);
            latest = latest.max(Some(
                counted.or_else(|| self.answering_since(hooks, SUCCESSES))?,
            ));
        }
        latest
    }

    /// Every dry run must have been counted, or some went to an API server behind the same address.
    fn is_counted(&self, webhook: &Webhook, moved: &Counters) -> bool {
        let count = moved.get(&(webhook.kind, webhook.name.clone()));
        count.is_some_and(|count| count.answered >= SUCCESSES as u64)
            && self.has_no_namesake(webhook, |other| other.kind == webhook.kind)
    }

    fn has_no_namesake(&self, webhook: &Webhook, is_alike: impl Fn(&Webhook) -> bool) -> bool {
        let all = self.context.resolution.all_webhooks.as_ref();
        all.is_some_and(|all| {
            let named = all.named(&webhook.name).iter();
            named.filter(|other| is_alike(other)).count() == 1
        })
    }

    /// The start of the latest run of at least so many replies that only one of these hooks can
    /// have given.
    fn answering_since(&self, hooks: &[usize], fewest: usize) -> Option<Instant> {
        let Context {
            backend, ledger, ..
        } = self.context;
        backend.dry_runs.iter().find_map(|dry_run| {
            let history = &ledger.calls(dry_run.id, false, self.via)?.history;
            let reached = backend.reached_by(dry_run).iter();
            let reached = reached.filter(|(index, _)| hooks.contains(index));
            let is_answered = |own: &&Observed<Call>| {
                let mut reached = reached.clone();
                reached.any(|(index, _)| self.is_answer_of(self.hook(*index), dry_run, &own.seen))
            };
            let run: Vec<_> = history.iter().rev().take_while(is_answered).collect();
            Some(run.last().filter(|_| run.len() >= fewest)?.started)
        })
    }

    fn is_answer_of(&self, hook: &Hook, dry_run: &DryRun, call: &Call) -> bool {
        let webhook = &hook.webhook;
        match (reply::admission(&call.reply), &call.reply) {
            (Admission::Denied { webhook: name, .. }, _) => {
                name == webhook.name && self.has_no_namesake(webhook, |_| true)
            }
            // Before a CRD or an APIService is loaded, its path is not found.
            (Admission::Admitted, _) if webhook.coverage().is_none() => true,
            (Admission::Admitted, Ok(response)) => self.has_left_a_trace(hook, dry_run, response),
            _ => false,
        }
    }

    /// Whether the reply holds something that a replica gave the gate for the same object, and that
    /// no other configuration had the chance to add.
    fn has_left_a_trace(&self, hook: &Hook, dry_run: &DryRun, response: &Response) -> bool {
        let is_in_reply = |(subject, answer): (Id, &Answer)| {
            subject == dry_run.subject_id
                && matches!(answer, Answer::Allowed(own)
                    if !own.is_empty() && !own.is_disjoint(&traces::of_reply(response)))
        };
        let is_rival = |other: &Webhook| {
            (other.kind, &other.configuration) != (hook.webhook.kind, &hook.webhook.configuration)
                && reaches(&dry_run.subject, other) != Match::No
        };
        let all = self.context.resolution.all_webhooks.as_ref();
        dry_run.subject.request == Some(Request::Create)
            && self.answers(hook).any(is_in_reply)
            && all.is_some_and(|all| !all.in_order.iter().any(|other| is_rival(other)))
    }

    /// What the first replica told the gate, by subject.
    fn answers(&self, hook: &'a Hook) -> impl Iterator<Item = (Id, &'a Answer)> {
        hook.reviews.iter().filter_map(|review| {
            let last = self.context.ledger.direct(0, review)?;
            Some((review.subject()?.0, last.seen.answer()?.as_ref().ok()?))
        })
    }

    /// Whether the reply to a dry run should show it, going by what the replicas told the gate.
    fn may_show_itself(&self, hook: &Hook) -> bool {
        let is_silent = |answer: &Answer| matches!(answer, Answer::Allowed(own) if own.is_empty());
        hook.webhook.coverage().is_none() || self.answers(hook).any(|(_, own)| !is_silent(own))
    }

    /// Dry runs alone where their replies may show it. Failing that: the counters, the dry runs,
    /// and the counters again.
    fn wanted(&self, direct: &DirectResults) -> Vec<Wanted> {
        if !direct.allows_calls() {
            return Vec::new();
        }
        let calls_since = |since| calls::judge(self.context, self.via, direct, Some(since));
        let (each, scrapes) = (self.registrations.values(), self.scrapes());
        let shows_itself = |hooks: &Vec<usize>| {
            let mut hooks = hooks.iter();
            hooks.any(|index| self.may_show_itself(self.hook(*index)))
        };
        if scrapes.is_empty() && each.clone().all(shows_itself) {
            // The first dry runs may have beaten the loading.
            let since = each.filter_map(|hooks| self.answering_since(hooks, 1));
            let calls = calls_since(since.fold(self.changed_at, Instant::max));
            let is_uncounted = self.hooks().all(|hook| hook.webhook.coverage().is_none());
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
        let backends = self.context.resolution.backends.iter();
        let is_young = |hook: &Hook| hook.is_unsettled(self.context.now);
        backends
            .filter(|own| own.hooks.iter().any(is_young))
            .count()
    }
}
