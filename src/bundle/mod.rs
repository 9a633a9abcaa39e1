//! A set of manifests that holds both webhooks and objects for them, and the order to write it in. No I/O.
//!
//! `objects` indexes the manifests, and `webhooks` lists the webhooks that they meet. `relations`
//! states what depends on what, and how sure that is. `install` and `removal` each turn relations into a `plan`.

pub mod facts;
pub mod graph;
pub mod install;
pub mod objects;
pub mod plan;
pub mod pods;
pub mod rbac;
pub mod relations;
pub mod removal;
#[cfg(test)]
pub mod tests;
pub mod webhooks;

pub use self::facts::{ClusterFacts, Selection};
pub use self::graph::{Action, Condition, Edge, StepId};
pub use self::install::{Installer, plan};
pub use self::objects::{Object, ObjectId};
pub use self::plan::Plan;
pub use self::relations::kind::{Basis, Reason, Signal, Through};
pub use self::webhooks::{KnownWebhook, Origin, WebhookId};
