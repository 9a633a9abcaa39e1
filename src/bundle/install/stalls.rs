//! Which of the objects that wait for a server it could need, when it does not come up without them.

use crate::bundle::graph::{Action, Condition, Edge, StepId};
use crate::bundle::objects::{Object, ObjectId, RBAC};
use crate::bundle::plan::Plan;
use crate::bundle::relations::kind::{Basis, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// The API server refuses its pods.
    PodsRefused,
    /// Its pods crash, or run and do not answer.
    NotStarting,
}

/// How near an object is to a server. The nearest are sent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Distance {
    /// A configuration that the server fills in.
    PatchedConfiguration,
    /// It governs pods in the server's namespace.
    GovernsPods,
    SameNamespace,
    /// A custom resource in the server's namespace, or any object that lives in none.
    Near,
    OtherNamespace,
    /// Last, as it may block whatever is sent after it.
    Configuration,
}

/// The workloads whose start a step waits for.
pub fn servers(plan: &Plan, step: StepId) -> Vec<ObjectId> {
    match plan[step].action {
        Action::Wait(Condition::WebhookReady(webhook)) => plan[webhook].server.workloads.clone(),
        Action::Wait(Condition::PodsCreated(workload)) => vec![workload],
        Action::Wait(Condition::Serving(service)) => plan.bundle.workloads_behind(service),
        _ => Vec::new(),
    }
}

/// Whether an edge may be passed over to break a stall. A known policy always comes before what it governs.
pub fn gives_way(edge: &Edge) -> bool {
    edge.reason.is_hold() && (edge.reason != Reason::Policy || edge.basis == Basis::Guessed)
}

/// `None` if the server cannot be waiting for the object. A workload is never sent to break a stall.
pub fn distance(plan: &Plan, server: ObjectId, stall: Stall, object: ObjectId) -> Option<Distance> {
    let (server, object) = (&plan[server], &plan[object]);
    let is_at_home = object.namespace == server.namespace;
    if object.pods.is_some() {
        None
    } else if governs_pods(object) && (is_at_home || object.namespace.is_none()) {
        Some(Distance::GovernsPods)
    } else if stall == Stall::PodsRefused
        || !plan.rbac.may_read(server, object) && !object.is_configuration()
    {
        None
    } else if object.is_configuration() {
        Some(match plan.rbac.may_write(server, object) {
            true => Distance::PatchedConfiguration,
            false => Distance::Configuration,
        })
    } else if is_at_home && !object.is_custom() {
        Some(Distance::SameNamespace)
    } else if is_at_home || object.namespace.is_none() {
        Some(Distance::Near)
    } else {
        Some(Distance::OtherNamespace)
    }
}

/// Whether a kind decides if pods are admitted, or what they may reach.
fn governs_pods(object: &Object) -> bool {
    let kind = object.manifest.kind.as_str();
    match object.manifest.group.as_str() {
        "" => matches!(kind, "LimitRange" | "ResourceQuota"),
        // A binding may grant the use of a pod security policy.
        RBAC => object.namespace.is_some(),
        _ => kind.ends_with("NetworkPolicy") || kind == "SecurityContextConstraints",
    }
}
