//! The one write path: holds a write until its webhooks work, sends it, and repeats it while that can help.

mod request;
#[cfg(test)]
mod tests;

use std::pin::pin;
use std::time::Duration;

use futures::{Stream, StreamExt};
use http::Method;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use tokio::time::{Instant, sleep};

pub use self::request::WriteRequest;
use super::clock::Clock;
use super::events::{Blocker, Note, Notes};
use super::{secret, wire};
use crate::client::writer::{Call, Reply};
use crate::engine::until;
use crate::k8s::admission::refusal::{Refusal, classify};
use crate::k8s::snapshot::ApiError;
use crate::k8s::webhook::Kind;
use crate::k8s::write::{Write, Written};
use crate::readiness::cause::{Cause, FindingStatus};
use crate::readiness::report::{Report, WebhookReport};
use crate::readiness::timing::{AFTER_FAILED_WRITE, POLL};

/// How long a write is held for a webhook that seems broken before the write itself is tried. The
/// API servers have loaded any configuration by then, so the write cannot slip past one.
const BEFORE_A_TRIAL: Duration = Duration::from_secs(3);
/// An API server that has restarted forbids everything until it has loaded the RBAC rules.
pub const TO_LOAD_RBAC: Duration = Duration::from_secs(5);
/// A longer `Retry-After` is taken for a mistake.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

/// All that `send` does to a cluster.
pub trait Transport {
    /// Reports on the fail-closed webhooks that would see a write. The stream ends once they all work.
    fn obstacles(&self, write: Write) -> impl Stream<Item = Report>;
    async fn exchange(&self, call: &Call) -> Result<Reply, ApiError>;
    /// No later write may be judged by a view of the cluster that lacks this one.
    fn wrote(&self, written: Written);
}

/// When a write is first sent. Only webhooks that fail closed are asked about, so the write itself
/// is always a safe test of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    AfterWebhooks,
    /// A webhook may be waiting for this very write, so only the API server's refusal holds it.
    AtOnce,
}

#[derive(Debug)]
pub enum WriteResult {
    Stored(Reply),
    /// The API server's last word.
    Rejected(Reply),
    /// The time for holding it ran out.
    NotStored(Blocker),
    /// It was sent, and no answer says whether it was stored.
    Unknown(Blocker),
}

/// With a clock that never runs out, this returns only once the API server has had its last word.
/// A caller that drops it sooner learns from `Note::InDoubt` whether the write may have been stored.
pub async fn send(
    transport: &impl Transport,
    call: &Call,
    request: &WriteRequest,
    turn: Turn,
    clock: &Clock,
    notes: Notes<'_>,
) -> WriteResult {
    let mut sending = Sending {
        request,
        turn,
        notes,
        blocker: None,
        is_in_doubt: false,
    };
    let (is_late, mut pause, mut tries) = (clock.is_spent(), Duration::ZERO, 0_u32);
    let mut lost_at: Option<Instant> = None;
    loop {
        if is_late {
            sleep(pause).await;
        } else if tries > 0 || turn == Turn::AfterWebhooks {
            let holding = async {
                // Even a sleep of no time takes a tick of the timer.
                if tries > 0 {
                    sleep(pause).await;
                }
                sending.hold(transport, tries).await;
            };
            if clock.within(holding).await.is_none() {
                return sending.give_up();
            }
        }
        notes(Note::InDoubt(!request.is_dry_run));
        let reply = match tries {
            0 => transport.exchange(call).await,
            // A call that hangs takes seconds to fail, and that is time held.
            _ => clock.counting(transport.exchange(call)).await,
        };
        let (refusal, message) = match &reply {
            Ok(reply) if reply.status().is_success() => (None, String::new()),
            Ok(reply) => (Some(refusal(reply)), explain(request, reply)),
            Err(error @ (ApiError::Credentials(_) | ApiError::OutOfDescriptors)) => {
                (Some(Refusal::Busy), error.to_string())
            }
            Err(error) => (Some(Refusal::Unanswered), error.to_string()),
        };
        // Only a later success clears the doubt that an unanswered write leaves.
        sending.is_in_doubt |= refusal == Some(Refusal::Unanswered) && !request.is_dry_run;
        notes(Note::InDoubt(sending.is_in_doubt && refusal.is_some()));
        lost_at = lost_at.max(reply.is_err().then(Instant::now));
        let is_not_found = reply.as_ref().is_ok_and(|reply| reply.status() == 404);
        let may_repeat = |refusal: &Refusal| match refusal {
            _ if is_late && !clock.has_grace() => false,
            Refusal::Unanswered => request.is_dry_run || is_repeatable(call, request),
            Refusal::Forbidden => lost_at.is_some_and(|at| at.elapsed() < TO_LOAD_RBAC),
            // A kind that is not served has no object to delete.
            Refusal::Busy if call.method() == Method::DELETE => !is_not_found,
            refusal => matches!(refusal, Refusal::CallFailed(_) | Refusal::Busy),
        };
        pause = AFTER_FAILED_WRITE.pause(tries).max(retry_after(&reply));
        match (reply, refusal) {
            (_, Some(refusal)) if may_repeat(&refusal) => sending.failed(refusal, message),
            (Ok(reply), None) => {
                if !request.is_dry_run {
                    transport.wrote(request.written(&reply));
                }
                return WriteResult::Stored(reply);
            }
            (Ok(reply), Some(refusal)) if refusal != Refusal::Unanswered => {
                return WriteResult::Rejected(reply);
            }
            _ => {
                sending.held(Blocker::Other(message));
                return sending.give_up();
            }
        }
        tries = tries.saturating_add(1);
    }
}

pub fn refusal(reply: &Reply) -> Refusal {
    classify(reply.status().as_u16(), &wire::message(reply.body()))
}

/// Why the API server refused a write, made safe to print.
pub fn explain(request: &WriteRequest, reply: &Reply) -> String {
    match wire::message(reply.body()).as_str() {
        "" => format!(
            "the API server answered with status {}",
            reply.status().as_u16()
        ),
        message => secret::hidden_in(message, request.object.as_ref()),
    }
}

struct Sending<'a> {
    request: &'a WriteRequest,
    turn: Turn,
    notes: Notes<'a>,
    blocker: Option<Blocker>,
    is_in_doubt: bool,
}

impl Sending<'_> {
    /// Returns once the write is worth sending.
    async fn hold(&mut self, transport: &impl Transport, tries: u32) {
        let mut reports = pin!(transport.obstacles(self.request.question()));
        let (started, mut trial_at) = (Instant::now(), None);
        loop {
            let report = tokio::select! {
                biased;
                report = reports.next() => report,
                () = until(trial_at) => return,
            };
            let Some(mut report) = report else {
                // Whatever fails next is news.
                return self.blocker = None;
            };
            report.webhooks.retain(|webhook| !webhook.ready);
            let waits = report
                .webhooks
                .iter()
                .map(|webhook| self.before_a_trial(webhook, tries));
            let longest = waits
                .collect::<Option<Vec<_>>>()
                .and_then(|all| all.into_iter().max());
            trial_at = longest.map(|wait| started + wait);
            if longest == Some(Duration::ZERO) {
                return;
            }
            report
                .webhooks
                .retain(|webhook| webhook.status() != Some(FindingStatus::Unknown));
            self.held(Blocker::Webhooks(report));
        }
    }

    /// How long a webhook that is not ready holds the write before that is tried anyway. `None` is for ever.
    fn before_a_trial(&self, webhook: &WebhookReport, tries: u32) -> Option<Duration> {
        let soon = tries
            .checked_sub(1)
            .map_or(Duration::ZERO, |earlier| POLL.pause(earlier));
        match webhook.status()? {
            FindingStatus::Pending => None,
            FindingStatus::Unknown => Some(Duration::ZERO),
            FindingStatus::Fault if self.turn == Turn::AtOnce => Some(soon),
            // The old version would answer, and might deny what the new one allows.
            FindingStatus::Fault if webhook.cause == Some(Cause::RolloutInProgress) => None,
            // The webhook may have no say: selectors may not match, and the storage version is not converted.
            FindingStatus::Fault
                if self.request.object.is_none() || webhook.kind == Some(Kind::Conversion) =>
            {
                Some(soon)
            }
            FindingStatus::Fault => Some(BEFORE_A_TRIAL),
        }
    }

    fn failed(&mut self, refusal: Refusal, message: String) {
        let Refusal::CallFailed(webhook) = refusal else {
            return self.held(Blocker::Other(message));
        };
        if let Some(name) = &webhook {
            (self.notes)(Note::CallFailed(name.clone()));
        }
        // A diagnosis says more than the API server's error does.
        if self
            .blocker
            .as_ref()
            .is_none_or(|last| last.failing().next().is_none())
        {
            self.held(Blocker::FailedCall { webhook, message });
        }
    }

    fn held(&mut self, blocker: Blocker) {
        if blocker.replaces(self.blocker.as_ref()) {
            self.blocker = Some(blocker.clone());
            (self.notes)(Note::Held(blocker));
        }
    }

    fn give_up(self) -> WriteResult {
        let blocker = self
            .blocker
            .unwrap_or_else(|| Blocker::Other("the time for holding writes was over".into()));
        match self.is_in_doubt {
            true => WriteResult::Unknown(blocker),
            false => WriteResult::NotStored(blocker),
        }
    }
}

/// Whether sending it twice does no more than sending it once. A second create finds its name taken,
/// and a second JSON patch finds the resourceVersion that it names outdated.
fn is_repeatable(call: &Call, request: &WriteRequest) -> bool {
    match call.headers().get(CONTENT_TYPE) {
        _ if call.method() == Method::POST => {
            !request.name.is_empty() && request.resource.subresource.is_empty()
        }
        Some(media) if media == "application/json-patch+json" => {
            String::from_utf8_lossy(call.body()).contains("\"/metadata/resourceVersion\"")
        }
        _ => true,
    }
}

fn retry_after(reply: &Result<Reply, ApiError>) -> Duration {
    let header = reply
        .as_ref()
        .ok()
        .and_then(|reply| reply.headers().get(RETRY_AFTER));
    let seconds = header.and_then(|seconds| seconds.to_str().ok()?.parse().ok());
    Duration::from_secs(seconds.unwrap_or_default()).min(LONGEST_RETRY_AFTER)
}
