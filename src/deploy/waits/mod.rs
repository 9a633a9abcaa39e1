//! The steps of a plan that write nothing, and wait for something to come about.

mod objects;
mod reads;
mod status;
mod webhooks;

pub use self::reads::{pods_of, server_state};
pub use self::status::ServerState;
pub use self::webhooks::removal_command;
use super::cluster::Cluster;
use super::events::Notes;
use crate::bundle::{Action, Condition, Plan, StepId};

/// Returns whether it came about. A wait that is given up says why in a warning, if that matters.
pub async fn wait(
    cluster: &Cluster,
    plan: &Plan,
    step: StepId,
    holds_objects: bool,
    notes: Notes<'_>,
) -> bool {
    match plan[step].action {
        Action::Wait(Condition::WebhookReady(id)) => {
            webhooks::wait(cluster, plan, &plan[id], holds_objects, notes).await
        }
        Action::Wait(condition) => {
            objects::wait(&cluster.reader, plan, step, condition, notes).await
        }
        Action::Apply(_) | Action::Delete(_) | Action::Keep(_) | Action::Group(_) => true,
    }
}
