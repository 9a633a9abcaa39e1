//! The waits for an object's status. Each reads, judges, and watches for the next change.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep, timeout};

use super::reads::{self, Reading};
use super::status;
use crate::bundle::{Condition, Plan, Signal, StepId};
use crate::client::reader::Reader;
use crate::deploy::events::{Blocker, Note, Notes};
use crate::k8s::snapshot::ApiError;
use crate::readiness::timing::AFTER_READ_ERROR;

/// A wait that ends sooner is not worth telling of, and a watch is renewed this often.
const BRIEF: Duration = Duration::from_secs(2);
/// How long a controller is given where its work may not be read.
const UNOBSERVED: Duration = Duration::from_secs(10);
/// Whatever writes a policy's status may be switched off, so it holds later objects no longer than this.
const FOR_A_POLICY: Duration = Duration::from_secs(20);

/// The API server establishes CRDs one at a time, in the order of their writes, and asking after
/// hundreds at once only slows it. So their waits take turns, of `BRIEF` each.
static CRD_TURNS: Semaphore = Semaphore::const_new(8);

pub async fn wait(
    reader: &Reader,
    plan: &Plan,
    step: StepId,
    condition: Condition,
    notes: Notes<'_>,
) -> bool {
    let (started, mut failures) = (Instant::now(), 0);
    let mut turn: Option<(SemaphorePermit<'_>, Instant)> = None;
    loop {
        turn = turn.filter(|(_, since)| since.elapsed() < BRIEF);
        if turn.is_none() && matches!(condition, Condition::Established(_)) {
            turn = (take_turn(notes).await).map(|permit| (permit, Instant::now()));
        }
        let reading = read(reader, plan, condition).await;
        let (why, patience) = match (&reading, condition) {
            (Ok(Reading { lack: None, .. }), _) => return true,
            // The write that follows is repeated until its kind is served.
            (Err(ApiError::Forbidden(_)), Condition::Established(_)) => return true,
            (Err(error @ ApiError::Forbidden(_)), _) => (error.to_string(), Some(UNOBSERVED)),
            (
                Ok(Reading {
                    lack: Some(why), ..
                }),
                Condition::InEffect(..),
            ) => (why.clone(), Some(FOR_A_POLICY)),
            (
                Ok(Reading {
                    lack: Some(why), ..
                }),
                _,
            ) => (why.clone(), None),
            (Err(error), _) => (error.to_string(), None),
        };
        if patience.is_some_and(|patience| started.elapsed() >= patience) {
            // Most custom resources are no policy, and turn ready when what they describe does.
            if matches!(condition, Condition::InEffect(_, Signal::PrintedReady)) {
                return false;
            }
            let what = plan.describe(step);
            notes(Note::warning(format!(
                "going on without having seen that {what}: {why}"
            )));
            return false;
        } else if started.elapsed() >= BRIEF {
            notes(Note::Held(Blocker::Other(why)));
        }
        match reading {
            Ok(reading) => {
                reader
                    .changed(&reading.selected, &reading.resource_version, BRIEF)
                    .await
            }
            Err(_) => {
                sleep(AFTER_READ_ERROR.pause(failures)).await;
                failures = failures.saturating_add(1);
            }
        }
    }
}

async fn take_turn(notes: Notes<'_>) -> Option<SemaphorePermit<'static>> {
    let mut turn = pin!(CRD_TURNS.acquire());
    if let Ok(permit) = timeout(BRIEF, &mut turn).await {
        return permit.ok();
    }
    let why = "the API server has yet to establish other CRDs";
    notes(Note::Held(Blocker::Other(why.into())));
    turn.await.ok()
}

async fn read(reader: &Reader, plan: &Plan, condition: Condition) -> Result<Reading, ApiError> {
    match condition {
        Condition::Established(crd) => {
            reads::object(reader, &plan[crd], status::lacks_establishment).await
        }
        Condition::PodsCreated(workload) => {
            reads::object(reader, &plan[workload], status::lacks_pods).await
        }
        Condition::InEffect(policy, signal) => {
            reads::object(reader, &plan[policy], |live| {
                status::lacks_effect(live, signal)
            })
            .await
        }
        Condition::Serving(service) => reads::endpoints(reader, &plan[service]).await,
        Condition::WebhookReady(_) | Condition::Gone(_) => Err(ApiError::NotFound),
    }
}
