//! What the gate has read from the cluster, query by query.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::Id;
use super::objects::*;
pub use super::query::{ApiError, Filter, Query, Server, Watched};
use super::registration::Registration;
use super::request::RawObject;
use super::selector::Labels;
use super::webhook::Kind;

/// For this long, a new object may be taken for one that was deleted.
const AFTER_A_DELETION: Duration = Duration::from_secs(1);

/// A CRD, with objects for each of its versions, the likeliest to pass validation first. A version
/// has none where none could be built.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Samples {
    pub crd: Crd,
    pub by_version: BTreeMap<String, Vec<RawObject>>,
}

/// The labels of each object of a list.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LabelsByName(pub BTreeMap<String, Labels>);

/// A type that a snapshot holds.
pub trait Stored: Into<Object> {
    fn within(object: &Object) -> Option<&Arc<Self>>;
}

macro_rules! stored {
    (watched: $($watched:ident)*; fetched: $($fetched:ident)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Object {
            $($watched(Arc<$watched>),)*
            $($fetched(Arc<$fetched>),)*
        }

        impl Object {
            pub fn metadata(&self) -> Option<&Meta> {
                match self {
                    $(Self::$watched(object) => Some(&object.metadata),)*
                    _ => None,
                }
            }
        }

        stored!($($watched)* $($fetched)*);
    };
    ($($type:ident)*) => {$(
        impl From<$type> for Object {
            fn from(object: $type) -> Self {
                Self::$type(Arc::new(object))
            }
        }

        impl Stored for $type {
            fn within(object: &Object) -> Option<&Arc<Self>> {
                if let Object::$type(object) = object { Some(object) } else { None }
            }
        }
    )*};
}

stored! {
    watched: Registration Namespace Service EndpointSlice Pod Workload Event NetworkPolicy Certificate;
    fetched: GroupList ResourceList Samples LabelsByName
}

impl Object {
    /// A digest of what decides where the API server's calls go, and for how many seconds after a
    /// change others may not have followed it yet. `None` for a kind that decides nothing of that.
    fn routing(&self) -> Option<(Id, i64)> {
        match self {
            Self::Registration(registration) => {
                let webhooks = registration.webhooks.iter();
                let shape: Vec<_> = webhooks
                    .map(|w| {
                        (
                            &w.name,
                            &w.destination,
                            &w.path,
                            w.coverage(),
                            w.fails_open(),
                        )
                    })
                    .collect();
                Some((Id::of((&registration.metadata.uid, shape)), 1))
            }
            Self::Service(service) => {
                let ServiceSpec {
                    r#type,
                    cluster_ip,
                    external_name,
                    ..
                } = &service.spec;
                Some((
                    Id::of((&service.metadata.uid, r#type, cluster_ip, external_name)),
                    2,
                ))
            }
            Self::EndpointSlice(slice) => {
                let ready = slice
                    .endpoints
                    .iter()
                    .filter(|endpoint| endpoint.conditions.ready != Some(false));
                let mut addresses: Vec<_> = ready.map(|endpoint| &endpoint.addresses).collect();
                addresses.sort();
                let ports: Vec<_> = slice.ports.iter().map(|port| port.port).collect();
                Some((Id::of((addresses, ports)), 2))
            }
            _ => None,
        }
    }

    /// Whether it is a webhook configuration with no rules, as a controller first creates it.
    fn calls_nothing(&self) -> bool {
        let Self::Registration(registration) = self else {
            return false;
        };
        let mut webhooks = registration.webhooks.iter();
        Kind::ADMISSION.contains(&registration.kind)
            && webhooks.all(|webhook| webhook.has_no_rules())
    }

    fn key(&self) -> Key {
        let key = |meta: &Meta| (meta.namespace.clone(), meta.name.clone());
        self.metadata().map(key).unwrap_or_default()
    }
}

/// News about one query.
#[derive(Debug)]
pub enum Update {
    /// The whole answer.
    Listed {
        objects: Vec<Object>,
        resource_version: String,
        /// The API server's clock when it was given.
        date: Option<Timestamp>,
    },
    Applied(Object),
    Deleted(Object),
    /// The watch has ended, so changes go unseen until the next list.
    Interrupted,
    Failed(ApiError),
}

/// An object's namespace and name.
pub type Key = (String, String);

#[derive(Debug)]
pub struct Item {
    pub object: Object,
    /// When the gate saw it change where calls go. A change that is undone at once still moves
    /// this. `None` if it was already old when it was first listed.
    pub changed_at: Option<Instant>,
    /// No API server can have cached an older, active version.
    pub is_new: bool,
}

/// The answer to one query.
#[derive(Debug, Default)]
pub struct Listing {
    /// The items outlive a passing error, so that the last known cause can still be told.
    pub items: Option<BTreeMap<Key, Item>>,
    pub error: Option<ApiError>,
    interrupted: bool,
    /// When an object last went, which may have left a namesake in the API servers' caches.
    deleted_at: Option<Instant>,
    /// The latest resourceVersion that it holds, and the one that it must hold to be current.
    version: u64,
    awaited_version: u64,
}

pub type Snapshot = BTreeMap<Query, Listing>;

impl Listing {
    /// Whether a change may have happened that it does not show yet.
    pub fn is_behind(&self) -> bool {
        self.interrupted || (self.error.is_none() && self.version < self.awaited_version)
    }

    /// The listing is behind until the watch, or a later list, has delivered this resourceVersion.
    pub fn await_version(&mut self, version: u64) {
        self.awaited_version = self.awaited_version.max(version);
    }

    pub fn apply(&mut self, update: Update, now: Instant) {
        match update {
            Update::Listed {
                objects,
                resource_version,
                date,
            } => {
                let earlier = self.items.take();
                let item = |object: Object| match &earlier {
                    // Anything may have come and gone between two lists.
                    Some(earlier) => {
                        Item::replacing(earlier.get(&object.key()), object, false, now)
                    }
                    None => Item::first_listed(object, date, now),
                };
                let items = objects.into_iter().map(item);
                self.items = Some(items.map(|item| (item.object.key(), item)).collect());
                (self.error, self.interrupted) = (None, false);
                self.reach(&resource_version);
            }
            Update::Applied(object) => {
                self.reach(object.metadata().map_or("", |meta| &meta.resource_version));
                let (items, key) = (self.items.get_or_insert_default(), object.key());
                let is_quiet = self
                    .deleted_at
                    .is_none_or(|at| now >= at + AFTER_A_DELETION);
                let item = Item::replacing(items.get(&key), object, is_quiet, now);
                items.insert(key, item);
            }
            Update::Deleted(object) => {
                self.reach(object.metadata().map_or("", |meta| &meta.resource_version));
                self.items.get_or_insert_default().remove(&object.key());
                self.deleted_at = Some(now);
            }
            Update::Interrupted => self.interrupted = true,
            Update::Failed(error) => {
                if matches!(error, ApiError::Forbidden(_) | ApiError::NotFound) {
                    self.items = None;
                }
                (self.error, self.interrupted) = (Some(error), false);
            }
        }
    }

    fn reach(&mut self, resource_version: &str) {
        self.version = self
            .version
            .max(resource_version.parse().unwrap_or_default());
    }
}

impl Item {
    /// `is_quiet` says that nothing has been deleted of late.
    fn replacing(earlier: Option<&Self>, object: Object, is_quiet: bool, now: Instant) -> Self {
        let (changed_at, is_new) = match earlier {
            Some(earlier) if earlier.object.routing() == object.routing() => {
                (earlier.changed_at, earlier.is_new)
            }
            Some(earlier) => {
                let was_so = earlier.is_new || earlier.changed_at.is_none();
                (
                    Some(now),
                    is_quiet && was_so && earlier.object.calls_nothing(),
                )
            }
            None => (Some(now), is_quiet),
        };
        Self {
            object,
            changed_at,
            is_new,
        }
    }

    fn first_listed(object: Object, date: Option<Timestamp>, now: Instant) -> Self {
        let is_young = match (object.metadata(), object.routing()) {
            (Some(meta), Some((_, seconds))) => meta.is_young(seconds, date),
            _ => false,
        };
        Self {
            is_new: object.metadata().is_some_and(|meta| meta.generation <= 1),
            object,
            changed_at: is_young.then_some(now),
        }
    }
}
