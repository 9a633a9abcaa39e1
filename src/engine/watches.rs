//! Which queries are being kept current, and the snapshot that they fill.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::k8s::snapshot::{ApiError, Filter, Query, Snapshot, Update, Watched};
use crate::k8s::webhook::Kind;
use crate::k8s::write::Written;
use crate::readiness::resolve::Refetch;
use crate::readiness::timing::{LINGER, POLL, ROUNDS_KEPT};

/// After this many, which take some six seconds, a question that never ends polls once in each interval.
const QUICK_POLLS: u32 = 10;

pub enum FeedChange {
    /// Starts a feed with this serial, in place of any other for the query.
    Start(Query, u64),
    Stop(Query),
}

#[derive(Default)]
pub struct Watches {
    pub snapshot: Snapshot,
    feeds: BTreeMap<Query, Feed>,
    serial: u64,
}

struct Feed {
    /// Tells its updates from those of an earlier feed for the same query. `None` until it starts.
    serial: Option<u64>,
    unneeded_since: Option<Instant>,
    /// When a query that cannot be watched was last answered, and how often before.
    fetched: Option<Instant>,
    fetches: u32,
}

impl Watches {
    /// Returns whether the update is from the query's current feed.
    pub fn update(&mut self, query: &Query, serial: u64, update: Update, now: Instant) -> bool {
        let Some(feed) = self
            .feeds
            .get_mut(query)
            .filter(|feed| feed.serial == Some(serial))
        else {
            return false;
        };
        if !matches!(query, Query::Watch { .. })
            && matches!(
                update,
                Update::Listed { .. } | Update::Failed(ApiError::NotFound)
            )
        {
            feed.fetched = Some(now);
        }
        self.snapshot
            .entry(query.clone())
            .or_default()
            .apply(update, now);
        true
    }

    /// Marks every answer that may not show the write yet as behind, and returns their queries.
    pub fn wrote(&mut self, written: &Written, now: Instant) -> Vec<Query> {
        let mut behind = Vec::new();
        for (query, feed) in self
            .feeds
            .iter_mut()
            .filter(|(query, _)| is_affected(query, written))
        {
            let listing = self.snapshot.entry(query.clone()).or_default();
            match (query, written.resource_version.parse()) {
                (
                    Query::Watch {
                        filter: Filter::All | Filter::Name(_),
                        ..
                    },
                    Ok(version),
                ) => listing.await_version(version),
                // A watch by label may never deliver this object, so only a new list will do.
                _ => {
                    listing.apply(Update::Interrupted, now);
                    feed.serial = None;
                }
            }
            behind.push(query.clone());
        }
        behind
    }

    /// Starts what is needed, and ends what has not been for a while. Returns when to call it again.
    /// `interval` is that of a question that never ends.
    pub fn follow(
        &mut self,
        needed: &BTreeMap<&Query, Refetch>,
        interval: Option<Duration>,
        now: Instant,
        mut change: impl FnMut(FeedChange),
    ) -> Option<Instant> {
        for query in needed.keys() {
            if !self.feeds.contains_key(query) {
                self.feeds.insert(
                    (*query).clone(),
                    Feed {
                        serial: None,
                        unneeded_since: None,
                        fetched: None,
                        fetches: 0,
                    },
                );
            }
        }
        let mut moments = Vec::new();
        self.feeds.retain(|query, feed| {
            let Some(refetch) = needed.get(query) else {
                let ends_at = *feed.unneeded_since.get_or_insert(now) + LINGER;
                if now < ends_at && !is_superseded(query, needed) {
                    moments.push(ends_at);
                    return true;
                }
                self.snapshot.remove(query);
                change(FeedChange::Stop(query.clone()));
                return false;
            };
            feed.unneeded_since = None;
            let pause = match (refetch, interval) {
                (Refetch::Regularly, Some(_)) if feed.fetches >= QUICK_POLLS => interval,
                (Refetch::Regularly, _) => Some(POLL.pause(feed.fetches)),
                (Refetch::Never, _) => interval.map(|interval| interval * ROUNDS_KEPT),
            };
            if let Some((fetched, pause)) = feed.fetched.zip(pause) {
                match fetched + pause {
                    due if now < due => moments.push(due),
                    _ => (feed.serial, feed.fetches) = (None, feed.fetches.saturating_add(1)),
                }
            }
            if feed.serial.is_none() {
                self.serial += 1;
                (feed.serial, feed.fetched) = (Some(self.serial), None);
                change(FeedChange::Start(query.clone(), self.serial));
            }
            true
        });
        moments.into_iter().min()
    }
}

/// Whether a watch of one name is part of a wider one that is needed, so that it need not linger.
fn is_superseded(query: &Query, needed: &BTreeMap<&Query, Refetch>) -> bool {
    matches!(query, Query::Watch { what, filter: Filter::Name(_), .. }
        if needed.contains_key(&Query::cluster(*what, Filter::All)))
}

fn is_affected(query: &Query, written: &Written) -> bool {
    let is_a = |what: Watched| what.names() == (written.group.as_str(), written.plural.as_str());
    let is_crd = is_a(Watched::Registrations(Kind::Conversion));
    let changes_discovery = is_crd || is_a(Watched::Registrations(Kind::ApiService));
    match query {
        Query::Watch {
            what,
            namespace,
            filter,
        } => {
            is_a(*what)
                && namespace
                    .as_ref()
                    .is_none_or(|namespace| *namespace == written.namespace)
                && !matches!(filter, Filter::Name(name) if *name != written.name && !written.name.is_empty())
        }
        Query::Groups => changes_discovery,
        // Both kinds of object are named for their group.
        Query::Resources(group, _) => {
            changes_discovery
                && written
                    .name
                    .split_once('.')
                    .is_some_and(|(_, suffix)| suffix == group)
        }
        Query::Samples(name) => is_crd && *name == written.name,
        Query::Labels(_) | Query::Server(_) => false,
    }
}
