//! Looks things up in a snapshot, and notes each query so that the engine knows what to watch.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use crate::k8s::permission::Permission;
use crate::k8s::registration::Registration;
use crate::k8s::snapshot::{ApiError, Filter, Item, Key, Query, Snapshot, Stored, Watched};
use crate::k8s::webhook::Kind;
use crate::readiness::cause::{Cause, Finding, Refusal, Stage};

/// With more CRDs than this to follow, all of them are watched at once.
const MOST_CRDS_WATCHED_APART: usize = 32;
const CRDS: Watched = Watched::Registrations(Kind::Conversion);

/// Whether a fetched answer stays good. Watches keep themselves current.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refetch {
    Never,
    /// The answer lacks something that may yet appear.
    Regularly,
}

pub type Queries = BTreeMap<Query, Refetch>;

/// An object, and when it last changed where calls go.
pub type Dated<'a, T> = (&'a Arc<T>, Option<Instant>);

pub struct Lookup<'a> {
    snapshot: &'a Snapshot,
    pub queries: Queries,
    /// Why the snapshot cannot be trusted to be whole and current. The gate stays shut while there
    /// is one.
    pub gap: Option<Finding>,
    /// How many lookups found nothing because their answer is still to come.
    pub awaited: usize,
    /// Whether to share one cluster-wide watch for each resource, since each watch is a connection.
    pub cluster_wide: bool,
    /// Whether to share one watch of all CRDs, which are large, once that has been decided.
    shares_crds: Option<bool>,
}

impl<'a> Lookup<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            snapshot,
            queries: Queries::new(),
            gap: None,
            awaited: 0,
            cluster_wide: false,
            shares_crds: None,
        }
    }

    /// A missing permission is left to the caller, who may do without. Any other error is a gap too.
    pub fn items(&mut self, query: &Query) -> Result<&'a BTreeMap<Key, Item>, Finding> {
        if !self.queries.contains_key(query) {
            self.queries.insert(query.clone(), Refetch::Never);
        }
        let loading = || Finding::pending(Stage::Config, "reading the cluster");
        let listing = self.snapshot.get(query);
        let (items, error) = (
            listing.and_then(|listing| listing.items.as_ref()),
            self.error(query),
        );
        let failure = error.map(|error| could_not_read(error, &query.permission()));
        if error.is_some_and(|error| !is_an_answer(query, error)) {
            self.awaited += usize::from(items.is_none());
            self.gap.clone_from(&failure);
        } else if listing.is_some_and(|listing| listing.is_behind())
            || (items.is_none() && error.is_none())
        {
            self.awaited += 1;
            self.gap.get_or_insert_with(loading);
        }
        items.ok_or_else(|| failure.unwrap_or_else(loading))
    }

    pub fn dated<T: Stored>(&mut self, query: &Query) -> Result<Vec<Dated<'a, T>>, Finding> {
        Ok(self.items(query)?.values().filter_map(dated).collect())
    }

    pub fn one<T: Stored>(&mut self, query: &Query) -> Result<Option<&'a Arc<T>>, Finding> {
        Ok(self
            .items(query)?
            .values()
            .find_map(|item| T::within(&item.object)))
    }

    pub fn dated_in<T: Stored>(
        &mut self,
        namespace: &str,
        what: Watched,
        filter: Filter,
    ) -> Result<Vec<Dated<'a, T>>, Finding> {
        let shared = if filter == Filter::Warnings {
            Filter::Warnings
        } else {
            Filter::All
        };
        let shared = Query::cluster(what, shared);
        if self.cluster_wide {
            let items = self.items(&shared);
            if !matches!(self.error(&shared), Some(ApiError::Forbidden(_))) {
                let from = items?.range((namespace.to_owned(), String::new())..);
                let within = from
                    .take_while(|((found_in, _), _)| found_in == namespace)
                    .map(|(_, item)| item);
                let admitted = |item: &&Item| {
                    item.object
                        .metadata()
                        .is_some_and(|meta| filter.admits(meta))
                };
                return Ok(within.filter(admitted).filter_map(dated).collect());
            }
        }
        self.dated(&Query::within(namespace, what, filter))
    }

    pub fn list_in<T: Stored>(
        &mut self,
        namespace: &str,
        what: Watched,
        filter: Filter,
    ) -> Result<Vec<&'a Arc<T>>, Finding> {
        let all = self.dated_in(namespace, what, filter)?;
        Ok(all.into_iter().map(|(object, _)| object).collect())
    }

    /// Says that this many CRDs are about to be looked up by name.
    pub fn expect_crds(&mut self, count: usize) {
        if count > MOST_CRDS_WATCHED_APART {
            self.shares_crds = Some(true);
        }
    }

    pub fn registration(
        &mut self,
        kind: Kind,
        name: &str,
    ) -> Result<Option<Dated<'a, Registration>>, Finding> {
        let what = Watched::Registrations(kind);
        if what == CRDS
            && *self
                .shares_crds
                .get_or_insert_with(|| follows_many_crds(self.snapshot))
        {
            let all = Query::cluster(what, Filter::All);
            let items = self.items(&all);
            if !matches!(self.error(&all), Some(ApiError::Forbidden(_))) {
                return Ok(items?.get(&(String::new(), name.into())).and_then(dated));
            }
        }
        Ok(self
            .dated(&Query::cluster(what, Filter::Name(name.into())))?
            .pop())
    }

    /// See `Item::is_new`. Every answer that this lookup has read must agree.
    pub fn is_new(&self, registration: &Registration) -> bool {
        let name = registration.name();
        let key = (String::new(), name.to_owned());
        let filters = [Filter::All, Filter::Name(name.into())];
        let queries =
            filters.map(|filter| Query::cluster(Watched::Registrations(registration.kind), filter));
        let read = queries
            .iter()
            .filter(|query| self.queries.contains_key(query));
        let items = read.filter_map(|query| self.snapshot.get(query)?.items.as_ref()?.get(&key));
        items.map(|item| item.is_new).min().unwrap_or(false)
    }

    pub fn error(&self, query: &Query) -> Option<&'a ApiError> {
        self.snapshot.get(query)?.error.as_ref()
    }

    pub fn refetch(&mut self, query: Query) {
        self.queries.insert(query, Refetch::Regularly);
    }
}

/// Counts the watches of all questions together, as each write of an install is a question.
fn follows_many_crds(snapshot: &Snapshot) -> bool {
    let of_crds = |query: &&Query| matches!(query, Query::Watch { what: CRDS, .. });
    snapshot.contains_key(&Query::cluster(CRDS, Filter::All))
        || snapshot.keys().filter(of_crds).count() > MOST_CRDS_WATCHED_APART
}

fn dated<T: Stored>(item: &Item) -> Option<Dated<'_, T>> {
    Some((T::within(&item.object)?, item.changed_at))
}

/// Whether an error tells something, as opposed to leaving the gate in the dark.
fn is_an_answer(query: &Query, error: &ApiError) -> bool {
    match (query, error) {
        (_, ApiError::Forbidden(_) | ApiError::NotFound) | (Query::Labels(_), _) => true,
        // An aggregated API that is down is no reason to doubt the rest.
        (Query::Resources(..), ApiError::Status(500.., _)) => true,
        (Query::Server(_), error) => {
            !matches!(error, ApiError::Throttled(_) | ApiError::OutOfDescriptors)
        }
        _ => false,
    }
}

/// What to tell the user of a request that brought nothing, given the permission that it needed.
pub fn could_not_read(error: &ApiError, permission: &Permission) -> Finding {
    let (rule, what) = (&permission.rule, permission.what());
    let message = match error {
        ApiError::Forbidden(user) => {
            let message = format!("this account may not {} {what}", rule.verbs.join(" and "));
            let mut finding = Finding::new(Cause::PermissionMissing, message);
            finding.refusal = Some(Box::new(Refusal {
                permission: permission.clone(),
                user: user.clone(),
            }));
            return finding.fix(format!("add {permission}")).unknown();
        }
        ApiError::NotFound => format!("the API server does not serve {what}"),
        ApiError::OutOfDescriptors => {
            return Finding::out_of_descriptors(Cause::ClusterUnreachable);
        }
        error => error.to_string(),
    };
    Finding::new(Cause::ClusterUnreachable, message).unknown()
}
