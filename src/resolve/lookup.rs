//! Looks things up in a snapshot, and notes each query so that the gate knows what to watch.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::model::cause::{Finding, Stage};
use crate::model::snapshot::{ApiError, Query, Snapshot, Stored};

/// Whether a fetched answer is good for the rest of the wait. Watches keep themselves current.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refetch {
    Never,
    /// It lacks something that may yet appear.
    Regularly,
}

pub type Reads = BTreeMap<Query, Refetch>;

pub struct Lookup<'a> {
    snapshot: &'a Snapshot,
    pub reads: Reads,
    /// Why the snapshot cannot be trusted to be whole and current. The gate stays shut while there is one.
    pub gap: Option<Finding>,
    /// How many lookups found nothing because their answer is still to come.
    pub awaited: usize,
}

impl<'a> Lookup<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            snapshot,
            reads: Reads::new(),
            gap: None,
            awaited: 0,
        }
    }

    /// A missing permission is left to the caller, who may do without. Any other error is a gap as well.
    pub fn list<T: Stored>(&mut self, query: &Query) -> Result<Vec<&'a T>, Finding> {
        if !self.reads.contains_key(query) {
            self.reads.insert(query.clone(), Refetch::Never);
        }
        let loading = || Finding::pending(Stage::Config, "reading the cluster");
        let Some(read) = self.snapshot.get(query) else {
            self.awaited += 1;
            self.gap.get_or_insert_with(loading);
            return Err(loading());
        };
        if read.interrupted {
            self.gap.get_or_insert_with(loading);
        }
        let failure = read
            .error
            .as_ref()
            .map(|error| error.finding(&query.permission()));
        if read
            .error
            .as_ref()
            .is_some_and(|error| !is_an_answer(query, error))
        {
            self.awaited += usize::from(read.objects.is_none());
            self.gap.clone_from(&failure);
        }
        match (&read.objects, failure) {
            (None, Some(failure)) => Err(failure),
            (objects, _) => Ok(objects
                .iter()
                .flat_map(BTreeMap::values)
                .filter_map(T::within)
                .collect()),
        }
    }

    pub fn one<T: Stored>(&mut self, query: &Query) -> Result<Option<&'a T>, Finding> {
        self.list(query).map(|objects| objects.first().copied())
    }

    pub fn error(&self, query: &Query) -> Option<&'a ApiError> {
        self.snapshot.get(query)?.error.as_ref()
    }

    pub fn listed_at(&self, query: &Query) -> Option<Timestamp> {
        self.snapshot.get(query)?.listed_at
    }

    pub fn refetch(&mut self, query: Query) {
        self.reads.insert(query, Refetch::Regularly);
    }
}

/// Whether an error tells something, as opposed to leaving the gate in the dark.
fn is_an_answer(query: &Query, error: &ApiError) -> bool {
    // An aggregated API that is down is no reason to doubt the rest.
    matches!(
        (query, error),
        (_, ApiError::Forbidden | ApiError::NotFound)
            | (Query::Resources(..), ApiError::Status(500.., _))
    )
}
