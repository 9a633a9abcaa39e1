//! What has become of each object of a plan.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::bundle::{ObjectId, Plan, StepId};
use crate::deploy::events::Blocker;
use crate::k8s::admission::refusal::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Created,
    Configured,
    Unchanged,
    /// What was there before could not be read.
    Applied,
    Deleted,
    /// Its DELETE was accepted, and it or something that it owns has not been seen to go.
    Terminating,
    /// There was nothing to delete.
    Absent,
    Kept,
}

impl Change {
    pub fn is_change(self) -> bool {
        !matches!(self, Self::Unchanged | Self::Absent | Self::Kept)
    }
}

/// The API server's error for a write.
#[derive(Clone, Debug)]
pub struct Rejection {
    pub refusal: Refusal,
    /// Safe to print.
    pub message: String,
    pub code: u16,
    /// The answer as it came, which may quote a Secret.
    pub status: Value,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ApplyStatus {
    Pending,
    /// A write was sent, and no answer says whether it was stored.
    Unknown,
    Applied(Change),
    Refused(String),
}

pub struct Outcome {
    /// For each object.
    pub statuses: Vec<ApplyStatus>,
    /// What holds each step that has started and is not over.
    pub blockers: BTreeMap<StepId, Blocker>,
    /// Whether every step of the plan is done.
    pub is_finished: bool,
    /// The objects that went in before a webhook worked, and have not been shown to it yet.
    pub unseen: BTreeSet<ObjectId>,
    /// The stored objects that a webhook denied when they were shown to it, with its words.
    pub denied_afterwards: BTreeMap<ObjectId, String>,
    /// What is wrong besides the fate of the plan's objects.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    pub hints: BTreeSet<String>,
}

impl Rejection {
    pub fn new(refusal: Refusal, message: String) -> Self {
        Self {
            refusal,
            message,
            code: 0,
            status: Value::Null,
        }
    }
}

impl ApplyStatus {
    /// kubectl's word for it, where it has one.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Applied(Change::Created) => "created",
            Self::Applied(Change::Configured) => "configured",
            Self::Applied(Change::Unchanged) => "unchanged",
            Self::Applied(Change::Applied) => "serverside-applied",
            Self::Applied(Change::Deleted) => "deleted",
            Self::Applied(Change::Terminating) => "terminating",
            Self::Applied(Change::Absent) => "absent",
            Self::Applied(Change::Kept) => "kept",
            Self::Refused(_) => "refused",
            Self::Unknown => "unknown",
            Self::Pending => "not-applied",
        }
    }
}

impl Outcome {
    pub fn new(plan: &Plan) -> Self {
        Self {
            statuses: vec![ApplyStatus::Pending; plan.bundle.objects.len()],
            blockers: BTreeMap::new(),
            is_finished: false,
            unseen: BTreeSet::new(),
            denied_afterwards: BTreeMap::new(),
            errors: Vec::new(),
            warnings: Vec::new(),
            hints: BTreeSet::new(),
        }
    }

    pub fn applied(&self) -> usize {
        let statuses = self.statuses.iter();
        statuses
            .filter(|status| matches!(status, ApplyStatus::Applied(_)))
            .count()
    }

    /// Whether every object is applied, and every wait is over.
    pub fn is_complete(&self) -> bool {
        self.is_finished && self.applied() == self.statuses.len()
    }

    /// Whether, besides, the webhooks have seen and allowed all that they cover.
    pub fn is_success(&self) -> bool {
        self.is_complete()
            && self.unseen.is_empty()
            && self.denied_afterwards.is_empty()
            && self.errors.is_empty()
    }
}
