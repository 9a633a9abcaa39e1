//! Works through a backend's dry runs until one API server is seen to call it, or none is left.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::attempt::Attempt;
use super::call_result::{CallResult, Failure};
use super::direct::{DirectResults, DirectStatus, Waiver};
use super::tally::tally;
use super::{BackendView, Wanted, When};
use crate::k8s::Id;

use crate::k8s::permission::{Permission, PolicyRule};
use crate::k8s::request::{AdmissionRequest, Origin, Trigger};
use crate::k8s::snapshot::Server;
use crate::readiness::cause::Finding;
use crate::readiness::evidence::{Probe, Queue};
use crate::readiness::options::Expect;
use crate::readiness::resolve::{DryRun, Variant};
use crate::readiness::timing::{HANG, SUCCESSES};

/// How many dry runs may come to nothing before the gate settles for a weaker proof.
const MOST_INCONCLUSIVE: usize = 40;
/// How many of those are tried again with the counters, which are megabytes to fetch.
const MOST_COUNTED: usize = 3;
/// How often the API server may be too busy before `check` reports that.
const MOST_BUSY: u32 = 3;

#[derive(Default)]
pub struct Calls {
    pub status: CallStatus,
    /// When the API server was proved to call the backend.
    pub called_at: Option<Instant>,

    called_requests: BTreeSet<Id>,
    /// Each webhook that was called for certain, by index, with the request.
    called_with: Vec<(usize, Arc<AdmissionRequest>)>,
    /// By the index of the webhook, or `None` for all that share the path.
    failures: BTreeMap<Option<usize>, Failure>,
    /// Since when a request has been out, and the same as a failure once that is too long.
    pub out_since: Option<Instant>,
    pub hanging: Option<Failure>,
    pub shortfall: Shortfall,
    pub(super) wanted: Vec<Wanted>,
}

#[derive(Default, PartialEq)]
pub enum CallStatus {
    #[default]
    NotBegun,
    /// The API server may not have loaded the webhook yet.
    Loading,
    /// There is more to try, or an answer to wait for.
    Asking,
    /// The API server cannot deal with requests. It is still `asking` for the first few times.
    Busy {
        finding: Finding,
        asking: bool,
    },
    Done,
}

/// Why the dry runs proved less than they might.
#[derive(Default)]
pub struct Shortfall {
    /// The permission that would have helped most.
    pub forbidden: Option<Permission>,
    pub inconclusive: Option<String>,
    /// Which other webhook's error hid an outcome.
    pub hidden: Option<String>,
}

impl Calls {
    pub fn waives(&self, waiver: Waiver, index: usize) -> bool {
        match waiver {
            Waiver::Backend => self.called_at.is_some(),
            Waiver::Webhook => self.callers(index).next().is_some(),
            Waiver::AdmissionRequest(request) => self.called_requests.contains(&request),
        }
    }

    /// The requests that made the API server call the webhook with this index.
    fn callers(&self, index: usize) -> impl Iterator<Item = &AdmissionRequest> {
        let calls = self.called_with.iter();
        calls.filter_map(move |(called, request)| (*called == index).then_some(&**request))
    }

    /// The variants that failed at every replica of a webhook, and that no real call has shown to work.
    pub(super) fn failed_variants<'a>(
        &'a self,
        view: &'a BackendView<'_>,
        direct: &'a DirectResults,
        index: usize,
    ) -> impl Iterator<Item = (&'a Variant, &'a Finding)> {
        let targeted = &view.backend.webhooks[index];
        direct
            .failed_variants(index, targeted)
            .filter(move |(variant, _)| {
                !self
                    .callers(index)
                    .any(|request| variant.is_caused_by(request, &targeted.webhook))
            })
    }

    pub fn is_asking(&self) -> bool {
        matches!(
            self.status,
            CallStatus::Asking | CallStatus::Busy { asking: true, .. }
        )
    }

    pub fn has_failed(&self) -> bool {
        !self.failures.is_empty()
    }

    pub fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.failures.values()
    }

    /// The failure of one webhook, or with `None` that of the path.
    pub fn failure(&self, index: Option<usize>) -> Option<&Failure> {
        self.failures.get(&index).or(self.failures.get(&None))
    }
}

/// The walk through the dry runs.
struct Search<'a> {
    view: &'a BackendView<'a>,
    via: Server,
    direct: &'a DirectResults,
    /// What was sent before this may have met an earlier registration, or none.
    since: Option<Instant>,
    calls: Calls,
    /// The dry runs that came to nothing, to be sent again in case that changes.
    spent: Vec<Probe>,
    /// In the order met.
    forbidden: Vec<Permission>,
    /// The rules that RBAC allowed in some namespace.
    permitted: BTreeSet<PolicyRule>,
    /// The names of the other webhooks that stopped a request.
    in_the_way: BTreeSet<String>,
    /// Failures whose dry run has since been inconclusive.
    unresolved: Vec<(Option<usize>, Failure)>,
}

/// Whether the counters could settle what a dry run left open.
type Countable = bool;

pub(super) fn judge(
    view: &BackendView<'_>,
    via: Server,
    direct: &DirectResults,
    since: Option<Instant>,
) -> Calls {
    let mut search = Search {
        view,
        via,
        direct,
        since,
        calls: Calls {
            status: CallStatus::Done,
            ..Calls::default()
        },
        spent: Vec::new(),
        forbidden: Vec::new(),
        permitted: BTreeSet::new(),
        in_the_way: BTreeSet::new(),
        unresolved: Vec::new(),
    };
    let _ = search.walk();
    search.finish()
}

impl Search<'_> {
    fn walk(&mut self) -> ControlFlow<()> {
        let (mut countable, mut maybe_called) = (Vec::new(), BTreeSet::new());
        for dry_run in &self.view.backend.dry_runs {
            let request = &dry_run.request;
            let is_required = request.origin == Origin::Probe
                || matches!(request.trigger, Some(Trigger::Discover | Trigger::List))
                || self.could_clear_a_variant(dry_run);
            let is_over = self.spent.len() >= MOST_INCONCLUSIVE
                || !(0..self.direct.webhooks.len()).any(|index| self.needs_proof(index));
            if is_over && !is_required && self.view.options.expect == Expect::Answer {
                continue;
            }
            let attempt = Attempt::new(self.view, dry_run, self.direct);
            let is_required =
                (is_required || attempt.has_expectation()) && attempt.webhooks().next().is_some();
            // Once an object was admitted without proving a webhook, as with one that fails open,
            // another object helps only if its admission would be proof.
            let could_help = attempt
                .webhooks()
                .any(|index| self.needs_proof(index) && !maybe_called.contains(&index))
                || attempt.fail_closed().any(|index| self.needs_proof(index));
            let would_be_stopped = self.forbidden.contains(&request.permission())
                || self
                    .in_the_way
                    .iter()
                    .any(|name| attempt.namesakes(name).is_some_and(|all| !all.is_empty()));
            if (is_required || (could_help && !would_be_stopped && !is_over))
                && self.weigh(&attempt, false)?
            {
                maybe_called.extend(attempt.webhooks());
                countable.push(attempt);
            }
        }
        for attempt in countable.iter().take(MOST_COUNTED) {
            if attempt.webhooks().any(|index| self.needs_proof(index))
                && !self.forbidden.contains(&Permission::url("/metrics"))
                && self.view.resolution.all_webhooks.is_some()
            {
                self.weigh(attempt, true)?;
            }
        }
        Continue(())
    }

    fn could_clear_a_variant(&self, dry_run: &DryRun) -> bool {
        let backend = self.view.backend;
        self.direct.has_failed_variants
            && backend.reached_by(dry_run).iter().any(|&(index, _)| {
                let mut failed = self.calls.failed_variants(self.view, self.direct, index);
                failed.any(|(variant, _)| {
                    variant.is_caused_by(&dry_run.request, &backend.webhooks[index].webhook)
                })
            })
    }

    /// A call to any webhook proves the backend. One that failed the gate's own checks needs its own.
    fn needs_proof(&self, index: usize) -> bool {
        let calls = &self.calls;
        let is_decided =
            calls.waives(Waiver::Webhook, index) || calls.failures.contains_key(&Some(index));
        let is_doubted = matches!(
            self.direct.webhooks[index],
            DirectStatus::Doubt(_, Waiver::Webhook)
        ) || self.view.backend.webhooks[index].choice.unguarded.is_some();
        !is_decided && (calls.called_at.is_none() || is_doubted || self.may_be_unloaded(index))
    }

    /// Only a call to one of its own webhooks shows that a new registration is loaded.
    fn may_be_unloaded(&self, index: usize) -> bool {
        let webhooks = &self.view.backend.webhooks;
        let uid = |index: usize| &webhooks[index].registration.metadata.uid;
        webhooks[index].is_unsettled(self.view.now)
            && !self
                .calls
                .called_with
                .iter()
                .any(|(other, _)| uid(*other) == uid(index))
    }

    /// Takes in what one dry run has shown. It breaks where the next would be sent in vain.
    fn weigh(&mut self, attempt: &Attempt<'_>, counted: bool) -> ControlFlow<(), Countable> {
        let (dry_run, via) = (attempt.dry_run, self.via);
        let skipping = |proved| Probe::Call {
            id: dry_run.id,
            request: dry_run.request.clone(),
            counted,
            via,
            proved,
        };
        let probe = skipping(Vec::new());
        let record = self.view.ledger.calls(dry_run.id, counted, via);
        let Some((record, tally)) = record
            .and_then(|record| Some((record, tally(self.view, via, self.since, attempt, record)?)))
        else {
            self.note_wait(attempt, counted, Duration::ZERO);
            return self.ask(probe, self.first_width(attempt, counted));
        };
        match (&tally.last, tally.failure) {
            (_, None) => {}
            (
                CallResult::MaybeCalled(_) | CallResult::NotCalled(_) | CallResult::Forbidden(_),
                Some(failure),
            ) => self.unresolved.push(failure),
            (_, Some((index, failure))) => _ = self.calls.failures.insert(index, failure),
        }
        let mut want = |when| {
            self.calls.wanted.push(Wanted {
                probe: probe.clone(),
                when,
            })
        };
        match tally.last {
            CallResult::Called(webhooks) => {
                if tally.called_at.is_some() {
                    want(When::Refresh);
                }
                // Another webhook may slow every request, so this one hangs only if it takes
                // longer than it did.
                self.note_wait(
                    attempt,
                    counted,
                    record.last().map_or(Duration::ZERO, |last| last.took()),
                );
                if tally.called_at.is_none() {
                    return self.ask(skipping(tally.proved), tally.width);
                }
                self.calls.called_at = self.calls.called_at.or(tally.called_at);
                let with_request = |index| (index, dry_run.request.clone());
                self.calls
                    .called_with
                    .extend(webhooks.into_iter().map(with_request));
                self.calls.called_requests.insert(dry_run.request_id);
            }
            CallResult::Clear => {}
            CallResult::Failed(index, _) => {
                want(if self.direct.all_passed() && !counted {
                    When::RetrySoon
                } else {
                    When::Retry
                });
                if index.is_none() {
                    return Break(());
                }
            }
            CallResult::Busy(finding) => {
                want(When::RetrySoon);
                self.calls.status = CallStatus::Busy {
                    finding,
                    asking: record.runs < MOST_BUSY,
                };
                return Break(());
            }
            CallResult::Forbidden(permission) => {
                self.forbidden.push(permission);
                self.spent.push(probe);
            }
            CallResult::MaybeCalled(ref unsure) | CallResult::NotCalled(ref unsure) => {
                self.permitted.insert(dry_run.request.permission().rule);
                let shortfall = &mut self.calls.shortfall;
                if let Some(name) = &unsure.hidden_by {
                    self.in_the_way.insert(name.clone());
                    shortfall.hidden.get_or_insert_with(|| unsure.why.clone());
                }
                shortfall
                    .inconclusive
                    .get_or_insert_with(|| unsure.why.clone());
                self.spent.push(probe);
                return Continue(matches!(tally.last, CallResult::MaybeCalled(_)));
            }
        }
        Continue(false)
    }

    /// The first dry run goes out side by side at once, if it should prove a quick webhook.
    fn first_width(&self, attempt: &Attempt<'_>, counted: bool) -> usize {
        let should_prove = !counted
            && self.spent.is_empty()
            && attempt.dry_run.request.trigger != Some(Trigger::List)
            && attempt.fail_closed().next().is_some();
        if should_prove && self.direct.is_promising && self.via != Server::Any {
            SUCCESSES
        } else {
            1
        }
    }

    fn ask(&mut self, probe: Probe, width: usize) -> ControlFlow<(), Countable> {
        self.calls.wanted.push(Wanted {
            probe,
            when: When::SideBySide(width),
        });
        self.calls.status = CallStatus::Asking;
        Break(())
    }

    fn note_wait(&mut self, attempt: &Attempt<'_>, is_counted: bool, usual: Duration) {
        if let Some((
            Probe::Call {
                id,
                request,
                counted,
                via,
                ..
            },
            since,
        )) = self.view.ledger.out(Queue::Calls)
            && (*id, *counted, *via) == (attempt.dry_run.id, is_counted, self.via)
        {
            let since = since + usual;
            self.calls.out_since = Some(since);
            // A slow handler is not a blocked path, and neither is a slow scrape or a long list.
            let is_hanging = !counted
                && request.trigger != Some(Trigger::List)
                && self.view.now >= since + HANG + self.direct.slowest;
            self.calls.hanging = is_hanging.then(|| Failure::Hanging(since, Some(request.clone())));
        }
    }

    /// The permission that would most likely lead to a proof.
    fn missing_permission(&self) -> Option<Permission> {
        // The counters come last, but are then the one thing missing.
        let metrics = self
            .forbidden
            .iter()
            .find(|permission| **permission == Permission::url("/metrics"));
        // An object that came to nothing in one namespace would do so in the next.
        let untried = self
            .forbidden
            .iter()
            .find(|permission| !self.permitted.contains(&permission.rule));
        let mut webhooks = self.view.backend.webhooks.iter();
        let to_read = webhooks
            .clone()
            .find_map(|targeted| targeted.choice.forbidden.as_ref());
        // Denials and counters carry only a name, which takes the list of all webhooks to place.
        let needs_names = self.calls.shortfall.inconclusive.is_some()
            && webhooks.any(|targeted| targeted.webhook.coverage().is_some());
        let to_list = self
            .view
            .resolution
            .unlisted_webhooks
            .as_ref()
            .filter(|_| needs_names);
        metrics.or(to_list).or(untried).or(to_read).cloned()
    }

    fn finish(mut self) -> Calls {
        self.calls.shortfall.forbidden = self.missing_permission();
        for (index, failure) in std::mem::take(&mut self.unresolved) {
            let is_outweighed = match index {
                Some(index) => self.calls.waives(Waiver::Webhook, index),
                None => self.calls.called_at.is_some(),
            };
            if !is_outweighed {
                self.calls.failures.insert(index, failure);
            }
        }
        let in_doubt = self
            .direct
            .webhooks
            .iter()
            .any(|status| matches!(status, DirectStatus::Doubt(..)));
        if (self.calls.called_at.is_none() || in_doubt || self.direct.has_failed_variants)
            && !self.calls.is_asking()
        {
            self.calls.wanted.extend(self.next_turn());
        }
        self.calls
    }

    /// One spent dry run at a time is sent again, in case a permission has arrived. Every other
    /// time it is the first, which the hint names.
    fn next_turn(&self) -> Option<Wanted> {
        let runs = self
            .spent
            .iter()
            .filter_map(|probe| Some((probe, self.view.ledger.last_run(probe)?)));
        let earlier: u32 = runs.clone().map(|(_, last)| last.earlier).sum();
        let after = runs.clone().map(|(_, last)| last.finished).max()?;
        let probe = match earlier % 2 {
            0 => self.spent.first()?,
            _ => runs.min_by_key(|(_, last)| last.finished)?.0,
        };
        Some(Wanted {
            probe: probe.clone(),
            when: When::InTurn { after, earlier },
        })
    }
}
