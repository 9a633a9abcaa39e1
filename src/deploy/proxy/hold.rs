//! One write: held until the engine lets it go, sent, and sent again if a webhook could not be called.

use http::Response;
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use tokio::time::sleep;

use super::request::{Call, Change, Reply};
use super::{Proxy, wire};
use crate::client::reader::LARGEST_OBJECT;
use crate::deploy::outcome::Hold;
use crate::deploy::refusal::{Refusal, classify};
use crate::deploy::survey::explain;
use crate::engine::{Answer, Mode};
use crate::k8s::text::quoted;
use crate::k8s::webhook::Kind;
use crate::readiness::cause::{Cause, FindingStatus};
use crate::readiness::report::WebhookReport;
use crate::readiness::timing::POLL;

/// When a write is first sent. The engine is asked only about webhooks that fail closed, so the
/// write itself is always a safe test of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    AfterWebhooks,
    /// A webhook may be waiting for this very write, so only the API server's refusal holds it.
    AtOnce,
}

impl Proxy {
    /// The API server's own answer, or why there is none.
    pub(super) async fn deliver(
        &self,
        call: &Call,
        change: &Change,
        turn: Turn,
    ) -> Result<Reply, String> {
        let what = change.describe();
        let is_late = self.clock.is_spent();
        let mut tries = 0;
        loop {
            if !is_late && (tries > 0 || turn == Turn::AfterWebhooks) {
                let admitted = self.clock.within(async {
                    if tries > 0 {
                        sleep(POLL.pause(tries - 1)).await;
                    }
                    self.admit(change, turn, &what).await;
                });
                admitted.await.ok_or_else(|| self.journal.give_up(&what))?;
            }
            let reply = match tries {
                0 => self.exchange(call).await?,
                // A call that hangs takes seconds to fail, and that is time held.
                _ => self.clock.counting(self.exchange(call)).await?,
            };
            let Some(failure) = failed_call(&reply) else {
                self.journal.released(&what);
                if reply.status().is_success() && !change.is_dry_run {
                    self.setup.engine.wrote(change.written(&reply));
                }
                return Ok(reply);
            };
            if is_late {
                if !self.clock.has_grace() {
                    return Ok(reply);
                }
                sleep(POLL.pause(0)).await;
            } else if !self.journal.has_report(&what) {
                self.journal.held(&what, Hold::Words(quoted(&failure)));
            }
            tries = tries.saturating_add(1);
        }
    }

    /// Returns once the write is worth sending.
    async fn admit(&self, change: &Change, turn: Turn, what: &str) {
        let question = self.setup.policy.about(change.write());
        let may_not_match = change.object.is_none();
        let mut ask = self.setup.engine.ask(question, Mode::Wait, None);
        while let Answer::Interim(mut report) = ask.next().await {
            report.webhooks.retain(|webhook| !webhook.ready);
            let is_excused = |webhook| is_excused(webhook, turn, may_not_match);
            let goes = !report.webhooks.is_empty() && report.webhooks.iter().all(is_excused);
            let is_unknown = |it: &WebhookReport| it.status() == Some(FindingStatus::Unknown);
            report.webhooks.retain(|webhook| !is_unknown(webhook));
            // What is excused is no news until the API server has refused the write for it.
            if !report.webhooks.is_empty() && (!goes || self.journal.is_held(what)) {
                self.journal.held(what, Hold::Webhooks(report));
            }
            if goes {
                return;
            }
        }
    }

    /// Sends it once.
    pub(super) async fn exchange(&self, call: &Call) -> Result<Reply, String> {
        let _turn = self.writes.acquire().await;
        let sending = self.setup.forwarder.send(call.clone().map(Body::from));
        let (head, body) = sending.await.map_err(|it| explain(&it))?.into_parts();
        match Limited::new(body, LARGEST_OBJECT).collect().await {
            Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
            Err(error) => Err(format!(
                "the API server answered with status {}, and the rest was lost or past {} MiB: {}",
                head.status.as_u16(),
                LARGEST_OBJECT >> 20,
                quoted(&error.to_string()),
            )),
        }
    }

    pub(super) async fn await_targets(&self) -> Result<(), String> {
        const WHAT: &str = "the command";
        if self.setup.targets.is_empty() {
            return Ok(());
        }
        let question = self.setup.policy.for_targets(self.setup.targets.clone());
        let mut ask = self.setup.engine.ask(question, Mode::Wait, None);
        let waiting = self.clock.within(async {
            while let Answer::Interim(report) = ask.next().await {
                self.journal.held(WHAT, Hold::Webhooks(report));
            }
        });
        waiting.await.ok_or_else(|| self.journal.give_up(WHAT))?;
        self.journal.released(WHAT);
        Ok(())
    }
}

/// Whether a webhook that is not ready may yet have no say in the write, so that only sending it can tell.
fn is_excused(webhook: &WebhookReport, turn: Turn, may_not_match: bool) -> bool {
    match webhook.status() {
        Some(FindingStatus::Unknown) => true,
        Some(FindingStatus::Pending) | None => false,
        Some(FindingStatus::Fault) if turn == Turn::AtOnce => true,
        // The old version would answer, and might deny what the new one allows.
        Some(FindingStatus::Fault) if webhook.cause == Some(Cause::RolloutInProgress) => false,
        // An object in the storage version is not converted.
        Some(FindingStatus::Fault) => may_not_match || webhook.kind == Some(Kind::Conversion),
    }
}

/// The API server's words, if it stored nothing because a webhook could not be called.
pub fn failed_call(reply: &Reply) -> Option<String> {
    if !reply.status().is_server_error() {
        return None;
    }
    let message = wire::message(reply.body());
    match classify(reply.status().as_u16(), &message) {
        Refusal::CallFailed(_) => Some(message),
        Refusal::Passing if message.contains("conversion webhook for ") => Some(message),
        _ => None,
    }
}
