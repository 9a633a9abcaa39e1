//! The wait for a webhook to work, and the few reasons to give one up.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use tokio::time::Instant;

use super::reads;
use crate::bundle::{KnownWebhook, Origin, Plan};
use crate::deploy::cluster::Cluster;
use crate::deploy::events::{Blocker, Event, Note, Notes};
use crate::k8s::text::{printable, shell_word};
use crate::k8s::webhook::Kind;
use crate::readiness::cause::{Cause, FindingStatus};
use crate::readiness::report::WebhookReport;

/// How long a server that is only guessed to register itself may be ready without doing so.
const TO_REGISTER: Duration = Duration::from_secs(20);
/// How long a new server may answer a path with an error before it is taken not to have that path.
const TO_SERVE_A_PATH: Duration = Duration::from_secs(5);

/// What a webhook's first known cause means for the wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Course {
    Wait,
    /// Go on, and say nothing.
    Pass,
    /// Go on with a warning.
    Warn,
    /// Wait while a pod is starting behind its Service, and otherwise warn.
    WaitIfStarting,
    /// Wait until its server has been ready for a while, and then pass.
    WaitForRegistration,
    /// An earlier release left it, and the new server lacks its path.
    Leftover,
}

fn course(
    webhook: &KnownWebhook,
    holds_objects: bool,
    cause: Option<Cause>,
    status: Option<FindingStatus>,
) -> Course {
    use Cause::{CaBundleMissing, ConnectionRefused, NoPods, NoRules, PodsNotReady};
    let is_found = matches!(webhook.origin, Origin::Cluster | Origin::Foreign);
    // Its owner chose to let writes through, or no write of this install depends on it.
    let is_optional =
        webhook.origin != Origin::Target && (!holds_objects || is_found && webhook.fails_open());
    match cause {
        Some(Cause::ClusterUnreachable) => Course::Wait,
        // It has been removed, or renamed by its server.
        Some(Cause::NotRegistered) if is_found => Course::Pass,
        Some(Cause::NotRegistered) if webhook.origin == Origin::SelfRegistered => {
            Course::WaitForRegistration
        }
        _ if is_optional && status == Some(FindingStatus::Unknown) => Course::Warn,
        Some(CaBundleMissing | ConnectionRefused | NoPods | NoRules | PodsNotReady)
            if is_optional && webhook.server.workloads.is_empty() =>
        {
            Course::WaitIfStarting
        }
        _ if is_optional && webhook.server.workloads.is_empty() => Course::Warn,
        Some(Cause::HttpStatus) if webhook.origin == Origin::Cluster => Course::Leftover,
        _ => Course::Wait,
    }
}

pub async fn wait(
    cluster: &Cluster,
    plan: &Plan,
    webhook: &KnownWebhook,
    holds_objects: bool,
    notes: Notes<'_>,
) -> bool {
    // Each write is held for the fail-closed webhooks that are in the cluster by then.
    if webhook.origin == Origin::Foreign && !webhook.fails_open() {
        return true;
    }
    let mut question = cluster.options.for_targets(vec![webhook.target.clone()]);
    question.webhooks.extend(webhook.entry().map(String::from));
    question.excluded.clone_from(&cluster.options.excluded);
    question.policy.ignore_rollout |= webhook.origin == Origin::Foreign;
    let mut reports = pin!(cluster.reports(question));
    // The present course, and since when it has held.
    let mut last: Option<(Course, Instant)> = None;
    while let Some(report) = reports.next().await {
        if report.ready {
            let unchecked = report
                .webhooks
                .iter()
                .find(|webhook| webhook.unchecked.is_some());
            return unchecked.is_none_or(|unchecked| give_up(webhook, unchecked, notes));
        }
        let blocker = Blocker::webhooks(report);
        let Some(failing) = blocker.failing().next().cloned() else {
            notes(Note::Held(blocker));
            continue;
        };
        let course = course(webhook, holds_objects, failing.cause, failing.status());
        let since = last
            .filter(|(earlier, _)| *earlier == course)
            .map_or(Instant::now(), |(_, since)| since);
        last = Some((course, since));
        match course {
            Course::Pass => return false,
            Course::Warn => return give_up(webhook, &failing, notes),
            Course::WaitIfStarting if !is_starting(cluster, webhook).await => {
                return give_up(webhook, &failing, notes);
            }
            Course::WaitForRegistration if !is_serving(cluster, plan, webhook).await => last = None,
            Course::WaitForRegistration if since.elapsed() >= TO_REGISTER => return false,
            Course::Leftover if since.elapsed() >= TO_SERVE_A_PATH => {
                let command = removal_command(webhook).unwrap_or_default();
                let hint = format!(
                    "{webhook} is not in these files, and their server fails at its path; if an earlier release left it behind: {command}"
                );
                if webhook.fails_open() {
                    notes(Note::warning(hint));
                    return false;
                }
                notes(Note::Event(Event::Hint(hint)));
            }
            _ => {}
        }
        notes(Note::Held(blocker));
    }
    true
}

fn give_up(webhook: &KnownWebhook, failing: &WebhookReport, notes: Notes<'_>) -> bool {
    let why = failing
        .message
        .as_ref()
        .or(failing.unchecked.as_ref())
        .map_or("", String::as_str);
    let state = if webhook.fails_open() {
        "fails open"
    } else {
        "is not known to work"
    };
    notes(Note::warning(format!(
        "{webhook} {state} and is not waited for: {why}"
    )));
    false
}

/// A failed read leaves the doubt, and so the wait.
async fn is_starting(cluster: &Cluster, webhook: &KnownWebhook) -> bool {
    match webhook.service() {
        Some((namespace, name)) => reads::is_on_its_way(&cluster.reader, namespace, name)
            .await
            .unwrap_or(true),
        None => false,
    }
}

async fn is_serving(cluster: &Cluster, plan: &Plan, webhook: &KnownWebhook) -> bool {
    let Some(service) = webhook.server.services.first() else {
        return true;
    };
    let reading = reads::endpoints(&cluster.reader, &plan[*service]).await;
    !reading.is_ok_and(|reading| reading.lack.is_some())
}

/// The command that deletes an admission webhook's configuration.
pub fn removal_command(webhook: &KnownWebhook) -> Option<String> {
    let webhook = webhook
        .webhook
        .as_ref()
        .filter(|webhook| Kind::ADMISSION.contains(&webhook.kind))?;
    let (kind, name) = (
        webhook.kind.object_kind().to_lowercase(),
        printable(&webhook.configuration),
    );
    Some(format!("kubectl delete {kind} {}", shell_word(&name)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Course::*;
    use super::*;
    use crate::bundle::tests::{try_plan, webhook};

    #[test]
    fn only_a_webhook_that_is_not_this_installs_or_holds_nothing_is_given_up() {
        use Cause::{CaMismatch, HttpStatus, NotRegistered, PodsNotReady};
        for (origin, situation, cause, expected) in [
            (Origin::Bundle, "open holds server", PodsNotReady, Wait),
            (Origin::Bundle, "open server", PodsNotReady, Wait),
            (Origin::Bundle, "open holds", CaMismatch, Wait),
            (Origin::Bundle, "", PodsNotReady, WaitIfStarting),
            (Origin::Bundle, "", CaMismatch, Warn),
            (Origin::Cluster, "open holds server", PodsNotReady, Wait),
            (Origin::Cluster, "holds server", HttpStatus, Leftover),
            (Origin::Cluster, "holds server", NotRegistered, Pass),
            (Origin::Foreign, "open holds", PodsNotReady, WaitIfStarting),
            (Origin::Foreign, "open holds", CaMismatch, Warn),
            (Origin::Target, "", NotRegistered, Wait),
            (
                Origin::SelfRegistered,
                "holds server",
                NotRegistered,
                WaitForRegistration,
            ),
            (Origin::SelfRegistered, "holds server", CaMismatch, Wait),
        ] {
            let policy = if situation.contains("open") {
                "Ignore"
            } else {
                "Fail"
            };
            let mut objects = webhook("a", "", "pods", json!({"failurePolicy": policy}));
            objects.truncate(if situation.contains("server") { 3 } else { 1 });
            let known = KnownWebhook {
                origin,
                ..try_plan(&objects).unwrap().webhooks.remove(0)
            };
            let found = course(
                &known,
                situation.contains("holds"),
                Some(cause),
                Some(FindingStatus::Fault),
            );
            assert_eq!(found, expected, "{origin:?} {situation} {cause}");
        }
    }
}
