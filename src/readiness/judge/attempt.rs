//! What one reply from the API server shows about a backend. An accepted dry run alone shows nothing.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Instant;

use super::BackendView;
use super::call_result::{CallResult, Failure, Inconclusive};
use super::direct::{DirectResults, DirectStatus};
use crate::k8s::admission::call_error::{CallError, Reason};
use crate::k8s::admission::matching::{Match, looks_at_the_object, reaches, reaches_stored};
use crate::k8s::admission::reply::{self, Admission};
use crate::k8s::observation::{Call, Counters};
use crate::k8s::permission::Permission;
use crate::k8s::request::{AdmissionRequest, Origin, Trigger};
use crate::k8s::snapshot::ApiError;
use crate::k8s::text::quoted;
use crate::k8s::webhook::{Kind, Role, Webhook};
use crate::readiness::options::Expect;
use crate::readiness::resolve::{DryRun, could_not_read};

/// One dry run, and the targeted webhooks that it may reach.
pub struct Attempt<'a> {
    view: &'a BackendView<'a>,
    pub dry_run: &'a DryRun,
    request: &'a AdmissionRequest,
    expect: Expect,
    reached: Vec<Reached<'a>>,
    /// Every replica's certificate verified against this backend's `caBundle`.
    verified: bool,
    first_mutator: OnceCell<Option<&'a Webhook>>,
}

struct Reached<'a> {
    index: usize,
    webhook: &'a Webhook,
    matched: Match,
}

fn unsure(why: String) -> Inconclusive {
    Inconclusive {
        why,
        hidden_by: None,
    }
}

impl<'a> Attempt<'a> {
    pub(super) fn new(
        view: &'a BackendView<'a>,
        dry_run: &'a DryRun,
        direct: &DirectResults,
    ) -> Self {
        let (backend, request) = (view.backend, &*dry_run.request);
        let mut reached = Vec::new();
        for &(index, matched) in backend.reached_by(dry_run) {
            if !matches!(direct.webhooks[index], DirectStatus::Fault(_)) {
                reached.push(Reached {
                    index,
                    webhook: &backend.webhooks[index].webhook,
                    matched,
                });
            }
        }
        let mut reviewed = backend
            .reviews
            .iter()
            .filter(|review| review.variant.is_none())
            .filter_map(|review| review.request());
        let is_the_probe =
            request.origin == Origin::Probe || reviewed.any(|(id, _)| id == dry_run.request_id);
        let expect = if is_the_probe {
            view.options.expects(request)
        } else {
            Expect::Answer
        };
        Self {
            view,
            dry_run,
            request,
            expect,
            reached,
            verified: direct.verified,
            first_mutator: OnceCell::new(),
        }
    }

    pub fn webhooks(&self) -> impl Iterator<Item = usize> {
        self.reached.iter().map(|reached| reached.index)
    }

    pub fn has_expectation(&self) -> bool {
        self.expect != Expect::Answer
    }

    /// The webhooks that its mere admission would most likely prove.
    pub fn fail_closed(&self) -> impl Iterator<Item = usize> {
        let sure = self
            .reached
            .iter()
            .filter(|reached| reached.matched == Match::Yes && !reached.webhook.fails_open());
        sure.map(|reached| reached.index)
    }

    /// Every webhook in the cluster with this name that may see the request.
    pub fn namesakes(&self, name: &str) -> Option<Vec<&'a Webhook>> {
        let named = self
            .view
            .resolution
            .all_webhooks
            .as_ref()?
            .named(name)
            .iter();
        Some(
            named
                .map(Arc::as_ref)
                .filter(|other| reaches(self.request, other) != Match::No)
                .collect(),
        )
    }

    /// `failed_before` says that this very request has failed at the backend. It is then known to
    /// reach a webhook that fails closed, so its admission is proof.
    pub fn read(&self, call: &Call, started: Instant, failed_before: bool) -> CallResult {
        let result = match self.request.trigger {
            Some(Trigger::Discover) => self.read_discovery(call),
            Some(Trigger::List) => self.read_list(call),
            _ => self.read_dry_run(call, started),
        };
        if !matches!(result, CallResult::MaybeCalled(_)) {
            return result;
        }
        let metrics = Permission::url("/metrics");
        match &call.moved {
            Some(Ok(moved)) => self.read_counters(moved, call),
            Some(Err(ApiError::Forbidden(_))) => CallResult::Forbidden(metrics),
            // A managed control plane may not serve them, which is like a missing permission.
            Some(Err(ApiError::NotFound | ApiError::Decode(_))) => result,
            Some(Err(error)) => CallResult::Busy(could_not_read(error, &metrics)),
            None if failed_before
                && self.view.resolution.all_webhooks.is_some()
                && reply::admission(&call.reply) == Admission::Admitted =>
            {
                CallResult::Called(Vec::new())
            }
            None => result,
        }
    }

    fn first(&self, wanted: impl Fn(&Webhook) -> bool) -> Option<usize> {
        self.reached
            .iter()
            .find(|reached| wanted(reached.webhook))
            .map(|reached| reached.index)
    }

    fn named(&self, name: &str) -> Option<usize> {
        self.first(|webhook| webhook.coverage().is_some() && webhook.name == name)
    }

    fn read_dry_run(&self, call: &Call, started: Instant) -> CallResult {
        let request = self.request;
        let mutating = self.first(|webhook| webhook.kind == Kind::Mutating);
        match reply::admission(&call.reply) {
            Admission::Admitted => match self.first(|webhook| webhook.coverage().is_some()) {
                Some(index) if self.expect == Expect::Deny => {
                    let message = format!("the API server admits {request}, and --expect is deny");
                    CallResult::Failed(Some(index), Failure::Unexpected(message))
                }
                _ => {
                    let why = format!(
                        "{request} is admitted whether or not it is called, so it takes a denial"
                    );
                    self.got_past(&Kind::ALL, call, CallResult::MaybeCalled(unsure(why)))
                }
            },
            Admission::Invalid(message) => {
                let why = unsure(format!(
                    "{request} is refused as invalid: {}",
                    quoted(message)
                ));
                let otherwise = if mutating.is_some() {
                    CallResult::MaybeCalled(why)
                } else {
                    CallResult::NotCalled(why)
                };
                self.got_past(&[Kind::Mutating], call, otherwise)
            }
            Admission::Denied { webhook, message } => self.read_denial(webhook, message, call),
            Admission::CallFailed { webhook, error } => self.read_failed_call(webhook, error, call),
            Admission::ConversionFailed { group, kind, error } => {
                self.read_failed_conversion(group, kind, error)
            }
            Admission::PatchFailed(message) => match mutating {
                Some(index) => CallResult::Failed(Some(index), Failure::Patch(message.into())),
                None => CallResult::NotCalled(unsure(format!(
                    "another webhook's patch fails on {request}"
                ))),
            },
            Admission::ConditionFailed(message) => {
                let is_quoted = |webhook: &Webhook| {
                    let conditions = webhook
                        .coverage()
                        .map_or(&[][..], |coverage| &coverage.conditions);
                    conditions.iter().any(|condition| {
                        message.contains(&format!("'{}'", condition.trim()))
                            || message.contains(&format!("'{condition}'"))
                    })
                };
                let all = self.view.resolution.all_webhooks.as_ref();
                let other =
                    all.and_then(|all| all.in_order.iter().find(|webhook| is_quoted(webhook)));
                match (self.first(is_quoted), other) {
                    (None, Some(other)) => CallResult::NotCalled(
                        self.hidden_by(&other.name, "has a matchCondition that fails on"),
                    ),
                    (index, _) => CallResult::Failed(index, Failure::Condition(message.into())),
                }
            }
            Admission::TimedOut => CallResult::Failed(
                None,
                Failure::Hanging(started, Some(self.dry_run.request.clone())),
            ),
            Admission::Failed(message) => {
                CallResult::Failed(None, Failure::Unattributed(message.into()))
            }
            Admission::Forbidden => CallResult::Forbidden(request.permission()),
            Admission::Refused(message) => {
                CallResult::NotCalled(unsure(format!("{request} is refused: {}", quoted(message))))
            }
            Admission::Busy(error) => self.busy(&error),
        }
    }

    fn busy(&self, error: &ApiError) -> CallResult {
        CallResult::Busy(could_not_read(error, &self.request.permission()))
    }

    /// A proof if the request got past a webhook of these kinds that cannot have been skipped.
    fn got_past(&self, kinds: &[Kind], call: &Call, otherwise: CallResult) -> CallResult {
        let is_proved = |reached: &&Reached<'_>| {
            kinds.contains(&reached.webhook.kind)
                && !reached.webhook.fails_open()
                && self.matched_at_its_turn(reached, call)
        };
        let webhooks: Vec<usize> = self
            .reached
            .iter()
            .filter(is_proved)
            .map(|reached| reached.index)
            .collect();
        if webhooks.is_empty() || self.expect == Expect::Deny {
            otherwise
        } else {
            CallResult::Called(webhooks)
        }
    }

    /// An earlier mutation may have taken the object out of a webhook's selectors or conditions.
    fn matched_at_its_turn(&self, reached: &Reached<'_>, call: &Call) -> bool {
        let (webhook, as_sent) = (reached.webhook, reached.matched == Match::Yes);
        if !looks_at_the_object(webhook, self.request) {
            return as_sent;
        }
        let stored = call
            .reply
            .as_ref()
            .ok()
            .and_then(|response| response.object.as_ref());
        let as_stored =
            stored.map(|stored| reaches_stored(self.request, stored, webhook) == Match::Yes);
        match (webhook.kind, as_stored) {
            (Kind::Validating, Some(as_stored)) => as_stored,
            // A mutating webhook may itself have made the change that takes the object out.
            _ => as_sent && (as_stored == Some(true) || self.nothing_mutates_before(webhook)),
        }
    }

    fn nothing_mutates_before(&self, webhook: &Webhook) -> bool {
        let Some(all) = &self.view.resolution.all_webhooks else {
            return false;
        };
        let first = self.first_mutator.get_or_init(|| {
            let mut mutators = all
                .in_order
                .iter()
                .filter(|other| other.kind == Kind::Mutating);
            mutators
                .find(|other| reaches(self.request, other) != Match::No)
                .map(Arc::as_ref)
        });
        first.is_none_or(|first| first == webhook)
    }

    fn hidden_by(&self, name: &str, what: &str) -> Inconclusive {
        let why = format!(
            "another webhook, {}, {what} {} first",
            quoted(name),
            self.request
        );
        Inconclusive {
            why,
            hidden_by: Some(name.into()),
        }
    }

    /// The outcome when one of `others` stopped the request.
    fn stopped_by(&self, others: &[&Webhook], why: Inconclusive, call: &Call) -> CallResult {
        // Validating webhooks all run, side by side, once every mutating one has answered.
        if !others.is_empty() && others.iter().all(|other| other.kind == Kind::Validating) {
            return self.got_past(&[Kind::Mutating], call, CallResult::MaybeCalled(why));
        }
        CallResult::NotCalled(why)
    }

    /// A denial carries only a name. It points to this backend if every namesake is here, and to
    /// one webhook if there is no namesake.
    fn read_denial(&self, name: &str, message: &str, call: &Call) -> CallResult {
        let namesakes = self.namesakes(name).unwrap_or_default();
        let is_here = !namesakes.is_empty()
            && namesakes
                .iter()
                .all(|other| self.view.backend.serves(other));
        match self.named(name).filter(|_| is_here) {
            Some(index) if self.expect == Expect::Allow => {
                let message = format!(
                    "it denies {}, and --expect is allow: {}",
                    self.request,
                    quoted(message)
                );
                CallResult::Failed(Some(index), Failure::Unexpected(message))
            }
            Some(index) if namesakes.len() == 1 => CallResult::Called(vec![index]),
            Some(_) => CallResult::Called(Vec::new()),
            None => self.stopped_by(&namesakes, self.hidden_by(name, "denied"), call),
        }
    }

    /// A failure is a fault unless it can be pinned on a webhook that is not targeted. cert-manager's
    /// two webhooks, for one, share a name and a Service, and differ in path and `caBundle`.
    fn read_failed_call(&self, name: &str, error: CallError, call: &Call) -> CallResult {
        let backend = self.view.backend;
        let fits = |webhook: &Webhook| {
            webhook.name == name
                && error
                    .url
                    .as_ref()
                    .is_none_or(|url| webhook.is_called_at(url))
        };
        let mut suspects = self.namesakes(name).unwrap_or_default();
        suspects.retain(|webhook| fits(webhook));
        let is_another_bundles = self.verified
            && error.reason.depends_on_the_bundle()
            && suspects
                .iter()
                .any(|other| other.destination == backend.destination && !backend.serves(other));
        if is_another_bundles {
            suspects.retain(|other| !backend.serves(other));
        } else if let Some(index) =
            self.first(|webhook| webhook.coverage().is_some() && fits(webhook))
        {
            return failed(index, error);
        } else if error.reason.is_on_the_way()
            && !suspects.is_empty()
            && suspects.iter().all(|other| backend.serves(other))
        {
            // A sibling that is not targeted takes the same path.
            return CallResult::Failed(None, Failure::Call(error));
        } else if let Some(index) = self
            .named(name)
            .filter(|_| suspects.is_empty() && self.namesakes(name).is_some())
        {
            // The URL is not one that any webhook of this name has, as after a redirect.
            return failed(index, error);
        }
        self.stopped_by(&suspects, self.hidden_by(name, "failed on"), call)
    }

    fn read_failed_conversion(&self, group: &str, kind: &str, error: CallError) -> CallResult {
        let converts = |webhook: &Webhook| match &webhook.role {
            Role::Conversion {
                group: crd_group,
                kind: crd_kind,
                ..
            } => crd_group == group && crd_kind == kind,
            _ => false,
        };
        match self.first(converts) {
            Some(index) => failed(index, error),
            // A real request would have to be converted for this webhook too.
            None => {
                let message = format!("the conversion webhook for {kind} fails: {}", error.text);
                CallResult::Failed(self.webhooks().next(), Failure::Conversion(message))
            }
        }
    }

    /// One stored object that cannot be converted fails every list and watch of its resource.
    fn read_list(&self, call: &Call) -> CallResult {
        match reply::admission(&call.reply) {
            Admission::ConversionFailed { group, kind, error } => {
                self.read_failed_conversion(group, kind, error)
            }
            Admission::Failed(message) | Admission::PatchFailed(message) => CallResult::Failed(
                self.webhooks().next(),
                Failure::Unattributed(message.into()),
            ),
            Admission::TimedOut => self.busy(&ApiError::TimedOut),
            Admission::Busy(error) => self.busy(&error),
            _ => CallResult::Clear,
        }
    }

    /// Counters are labelled by name and kind, and count everyone's requests.
    fn read_counters(&self, moved: &Counters, call: &Call) -> CallResult {
        let (mut proved, mut any) = (Vec::new(), false);
        for Reached { index, webhook, .. } in &self.reached {
            let count = moved.get(&(webhook.kind, webhook.name.clone()));
            let Some((count, all)) = count.zip(self.view.resolution.all_webhooks.as_ref()) else {
                continue;
            };
            let namesakes: Vec<_> = all
                .named(&webhook.name)
                .iter()
                .filter(|other| other.kind == webhook.kind)
                .collect();
            if namesakes.is_empty()
                || !namesakes
                    .iter()
                    .all(|other| self.view.backend.serves(other))
            {
                continue;
            }
            if count.failed > 0 {
                return CallResult::Failed(
                    Some(*index),
                    Failure::Counted {
                        timed_out: call.took >= webhook.timeout,
                    },
                );
            }
            any = true;
            proved.extend((namesakes.len() == 1).then_some(*index));
        }
        if any && self.expect != Expect::Deny {
            return CallResult::Called(proved);
        }
        CallResult::NotCalled(unsure(format!(
            "no counter that is only its own moved for {}",
            self.request
        )))
    }

    fn read_discovery(&self, call: &Call) -> CallResult {
        let Some(index) = self.webhooks().next() else {
            return CallResult::Clear;
        };
        let response = match &call.reply {
            Ok(response) => response,
            Err(ApiError::TimedOut) => {
                return failed(index, CallError::new(Reason::Timeout, "it times out"));
            }
            Err(error) => return self.busy(error),
        };
        let message = reply::message(response);
        if let Some(error) = reply::transport_error(message) {
            return failed(index, error);
        }
        let failure = match (
            response.code,
            &self.view.backend.webhooks[index].registration.trouble,
        ) {
            (200..300, _) => return CallResult::Called(vec![index]),
            (429, _) => return self.busy(&reply::busy(response)),
            (_, Some(trouble)) if trouble.ends_with(": 401") || trouble.ends_with(": 403") => {
                Failure::Unauthenticated(trouble.clone())
            }
            (_, Some(trouble)) => Failure::Unavailable(CallError::parse(trouble)),
            (403, _) if !message.contains("system:anonymous") => {
                return CallResult::Forbidden(self.request.permission());
            }
            (code @ (401 | 403), _) => Failure::Unauthenticated(format!("{code} {message}")),
            (code, _) => Failure::Call(CallError::new(
                Reason::HttpStatus,
                format!("{code} {message}"),
            )),
        };
        CallResult::Failed(Some(index), failure)
    }
}

/// A bad answer is one webhook's fault. Anything on the way there is the fault of all that share the path.
fn failed(index: usize, error: CallError) -> CallResult {
    CallResult::Failed(
        error.reason.is_in_the_answer().then_some(index),
        Failure::Call(error),
    )
}
