//! Steps in an order, with a reason for each edge.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::ops::Index;

use super::graph::{Action, Condition, Cycle, Graph, Step, StepId};
use super::objects::{Bundle, Object, ObjectId};
use super::rbac::Rbac;
use super::relations::kind::Basis;
use super::webhooks::{KnownWebhook, WebhookId};
use crate::k8s::Error;
use crate::k8s::text::{listed, printable};

pub struct Plan {
    pub bundle: Bundle,
    pub rbac: Rbac,
    pub webhooks: Vec<KnownWebhook>,
    pub graph: Graph,
    /// Each step after those that it follows. It leaves out the waits that serve no purpose.
    pub order: Vec<StepId>,
    /// The objects that some webhook cannot work without.
    pub needed: BTreeSet<ObjectId>,
    /// The objects that do not wait for a webhook which might see them.
    pub unseen: BTreeSet<ObjectId>,
    /// The objects that go ahead of a webhook which is sure to cover them, each with one such webhook.
    pub bypasses: Vec<Bypass>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Bypass {
    pub object: ObjectId,
    pub webhook: WebhookId,
    /// How it is known that a server needs the object.
    pub basis: Basis,
}

impl Index<StepId> for Plan {
    type Output = Step;

    fn index(&self, id: StepId) -> &Step {
        &self.graph[id]
    }
}

impl Index<ObjectId> for Plan {
    type Output = Object;

    fn index(&self, id: ObjectId) -> &Object {
        &self.bundle[id]
    }
}

impl Index<WebhookId> for Plan {
    type Output = KnownWebhook;

    fn index(&self, id: WebhookId) -> &KnownWebhook {
        &self.webhooks[id.0]
    }
}

impl Plan {
    /// A plan with no steps yet.
    pub(super) fn new(mut bundle: Bundle, rbac: Rbac, webhooks: Vec<KnownWebhook>) -> Self {
        Self {
            graph: Graph::default(),
            order: Vec::new(),
            needed: BTreeSet::new(),
            unseen: BTreeSet::new(),
            bypasses: Vec::new(),
            warnings: std::mem::take(&mut bundle.warnings),
            bundle,
            rbac,
            webhooks,
        }
    }

    /// The step that writes an object. Every ordering makes those steps first, in the order of the files.
    pub fn step_of(&self, object: ObjectId) -> StepId {
        StepId(object.0)
    }

    /// The object that a step writes, if it writes one.
    pub fn written_by(&self, step: StepId) -> Option<ObjectId> {
        match self[step].action {
            Action::Apply(object) | Action::Delete(object) | Action::Keep(object) => Some(object),
            _ => None,
        }
    }

    pub fn is_removal(&self) -> bool {
        let first = self.graph.ids().next().map(|step| &self[step].action);
        matches!(first, Some(Action::Delete(_) | Action::Keep(_)))
    }

    /// The webhook that a step waits for, if it waits for one.
    pub fn awaited_by(&self, step: StepId) -> Option<&KnownWebhook> {
        match self[step].action {
            Action::Wait(Condition::WebhookReady(webhook)) => Some(&self[webhook]),
            _ => None,
        }
    }

    /// What has come about once the step is done.
    pub fn describe(&self, step: StepId) -> String {
        match &self[step].action {
            Action::Apply(object) | Action::Delete(object) | Action::Keep(object) => {
                self[*object].to_string()
            }
            Action::Group(name) => printable(name),
            Action::Wait(condition) => match *condition {
                Condition::WebhookReady(webhook) => format!("{} works", self[webhook]),
                Condition::Established(crd) => format!("{} is established", self[crd]),
                Condition::PodsCreated(workload) => format!("{} has its pods", self[workload]),
                Condition::Serving(service) => format!("{} has a ready endpoint", self[service]),
                Condition::InEffect(policy, _) => format!("{} has taken effect", self[policy]),
                Condition::Gone(object) => format!("{} is gone", self[object]),
            },
        }
    }

    /// A warning for each webhook that some of these objects skip on a guess that a server needs them.
    pub fn guessed_bypasses(&self, counts: impl Fn(ObjectId) -> bool) -> Vec<String> {
        let mut by_webhook: BTreeMap<WebhookId, BTreeSet<ObjectId>> = BTreeMap::new();
        for bypass in &self.bypasses {
            // Nobody can do anything about a server that needs its own CRDs.
            let is_crd = self[bypass.object].registers().is_some();
            if bypass.basis == Basis::Guessed && !is_crd && counts(bypass.object) {
                by_webhook
                    .entry(bypass.webhook)
                    .or_default()
                    .insert(bypass.object);
            }
        }
        let warning = |(webhook, objects): (WebhookId, BTreeSet<ObjectId>)| {
            let names = listed(objects.iter().map(|id| self[*id].to_string()));
            let webhook = &self[webhook];
            format!(
                "{webhook} will not see {names}, which a webhook's server may need in order to start"
            )
        };
        by_webhook.into_iter().map(warning).collect()
    }

    /// The refusal of a bundle whose steps form a cycle.
    pub fn refusal(&self, cycle: &Cycle) -> Error {
        let mut reason = String::from("no order works, as these form a cycle: ");
        reason.extend(cycle.first().map(|(first, _)| self.describe(*first)));
        for (index, (_, edge)) in cycle.iter().enumerate() {
            let link = if index == 0 { "" } else { ", which" };
            let _ = write!(reason, "{link} comes after {}", self.describe(edge.from));
            if let (_, why) = edge.reason.words()
                && !why.is_empty()
            {
                let _ = write!(reason, " ({why})");
            }
        }
        Error::option("-f", reason)
    }
}
