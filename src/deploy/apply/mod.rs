//! `apply`: a server-side apply of each object in its turn, between two rounds of dry runs.

mod afterwards;
mod applier;
mod body;
mod calls;
mod conflicts;
pub mod preflight;
mod takeover;

use std::pin::pin;

use futures::FutureExt;

pub use self::afterwards::show_afterwards;
pub use self::applier::{Applier, FieldManager};
pub use self::body::{require_namespace, validate};
#[cfg(feature = "run")]
pub use self::calls::warnings;
use super::events::Event;
use super::executor::{self, ApplyStatus, Outcome};

/// Runs until all is applied and shown to its webhooks, or nothing more can be, or until `stop`.
pub async fn install(
    applier: &Applier<'_>,
    stop: impl Future<Output = ()>,
    observe: &dyn Fn(Event),
) -> Outcome {
    let (plan, mut stop) = (applier.plan, pin!(stop.shared()));
    let mut outcome = Outcome::new(plan);
    let denials = tokio::select! {
        denials = preflight::before_writing(applier) => denials,
        () = stop.as_mut() => return outcome,
    };
    if !denials.is_empty() {
        for denial in denials {
            let (object, why) = (plan[denial.object].to_string(), denial.message.clone());
            outcome.statuses[denial.object.0] = ApplyStatus::Refused(denial.message);
            observe(Event::Refused { object, why });
        }
        return outcome;
    }
    executor::run(plan, applier, &mut outcome, stop.clone(), observe).await;
    if outcome.is_complete() {
        tokio::select! {
            () = show_afterwards(applier, &mut outcome, observe) => {}
            () = stop.as_mut() => {}
        }
    }
    outcome
}
