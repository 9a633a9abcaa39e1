//! The wait for an object to be gone, and for all that it owned.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use kube::core::params::DeleteParams;
use serde_json::Value;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep, sleep_until};

use super::inventory::{Inventory, LiveObject, Uids, uids};
use super::reads::Reads;
use super::request::delete;
use crate::bundle::pods::{items, text};
use crate::bundle::removal::marks::is_an_operators;
use crate::client::get::{JSON, METADATA_ONLY};
use crate::deploy::cluster::Cluster;
use crate::deploy::events::{Blocker, Note, Notes};
use crate::deploy::planning::persistently;
use crate::k8s::snapshot::ApiError;
use crate::k8s::text::{listed, quoted, url_encoded};
use crate::readiness::timing::AFTER_READ_ERROR;

/// A wait that ends sooner is not worth telling of, and a watch is renewed this often.
const BRIEF: Duration = Duration::from_secs(2);
/// How many objects are watched at once. The rest take turns.
const WATCHED: usize = 24;
/// How long past its time an object may linger that needs no operator of ours, as a pod on a lost node does.
const OVERDUE: Duration = Duration::from_secs(30);

/// The last listing of a scope, with when it began and when the next may.
type Listing = Option<(Rc<Inventory>, Instant, Instant)>;

pub struct Watcher<'a> {
    cluster: &'a Cluster,
    reads: Reads<'a>,
    turns: Semaphore,
    listings: RefCell<HashMap<Option<String>, Rc<Mutex<Listing>>>>,
}

/// What one wait knows of its object.
pub struct Awaited<'a> {
    /// Who should run an operator's finalizer, in words.
    pub controllers: &'a dyn Fn() -> String,
    pub notes: Notes<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Itself,
    Descendant,
    /// Its owners are gone, and an interrupted removal may have deleted them.
    Orphan,
}

impl<'a> Watcher<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let (turns, listings) = (Semaphore::new(WATCHED), RefCell::default());
        Self {
            cluster,
            reads: Reads::new(&cluster.reader),
            turns,
            listings,
        }
    }

    pub async fn until_gone(&self, live: &LiveObject, awaited: &Awaited<'_>) {
        self.watch(live, Role::Itself, awaited).await;
    }

    /// `family`: the UIDs of an object that is gone, and of what it is known to have owned.
    pub async fn until_collected(
        &self,
        scope: Option<&str>,
        mut family: Uids,
        with_orphans: bool,
        awaited: &Awaited<'_>,
    ) {
        let (roots, mut passed) = (family.clone(), Uids::new());
        loop {
            let inventory = self.list(scope, awaited.notes).await;
            let (ownership, present) = (inventory.ownership(), uids(&inventory.objects));
            family.extend(uids(ownership.descendants(&family)));
            // One generation at a time, since another owner may yet adopt a parent.
            let mut left = ownership.garbage(&(&roots - &present));
            left.retain(|live| {
                let has_owner = live.owners.iter().any(|owner| present.contains(&owner.uid));
                !has_owner
                    && !passed.contains(&live.uid)
                    && (with_orphans || family.contains(&live.uid))
            });
            if left.is_empty() {
                return;
            }
            passed.extend(uids(left.iter().copied()));
            let role = |live: &'_ LiveObject| match live
                .owners
                .iter()
                .all(|owner| family.contains(&owner.uid))
            {
                true => Role::Descendant,
                false => Role::Orphan,
            };
            join_all(
                left.into_iter()
                    .map(|live| self.watch(live, role(live), awaited)),
            )
            .await;
        }
    }

    /// A listing that began after this call. Waits share one, and the API server rests between two.
    async fn list(&self, scope: Option<&str>, notes: Notes<'_>) -> Rc<Inventory> {
        let asked = Instant::now();
        let listing = self
            .listings
            .borrow_mut()
            .entry(scope.map(String::from))
            .or_default()
            .clone();
        let mut listing = listing.lock().await;
        match &*listing {
            Some((inventory, began, _)) if *began >= asked => return inventory.clone(),
            Some((.., next)) => sleep_until(*next).await,
            None => {}
        }
        let began = Instant::now();
        let inventory =
            Rc::new(persistently(async || self.reads.everything(scope).await, notes).await);
        *listing = Some((inventory.clone(), began, Instant::now() + began.elapsed()));
        inventory
    }

    async fn watch(&self, live: &LiveObject, role: Role, awaited: &Awaited<'_>) {
        let (reader, started, mut failures) = (self.reads.reader, Instant::now(), 0);
        let accept = if live.resource.is_namespace() {
            JSON
        } else {
            METADATA_ONLY
        };
        let name = url_encoded(&format!("metadata.name={}", live.name));
        let selected = format!(
            "{}?fieldSelector={name}",
            live.resource.path(live.namespace.as_deref())
        );
        loop {
            let _turn = self.turns.acquire().await;
            let content: Value = match reader.get(&live.path(), accept).await {
                Ok(content) => content,
                Err(ApiError::NotFound) => return,
                // Its permission to list has shown all that this account can see.
                Err(ApiError::Forbidden(_)) if role != Role::Itself => return,
                Err(error) => {
                    (awaited.notes)(Note::Held(Blocker::Other(format!(
                        "cannot read {live}: {error}"
                    ))));
                    sleep(AFTER_READ_ERROR.pause(failures)).await;
                    failures = failures.saturating_add(1);
                    continue;
                }
            };
            let now = LiveObject::new(&live.resource, &content["metadata"]);
            if now.uid != live.uid || role != Role::Itself && now.owners != live.owners {
                return;
            }
            // The garbage collector takes up to half a minute to learn of a new kind, and tells nobody of a denial.
            let mut rejection = None;
            if role == Role::Descendant && !now.is_terminating() && started.elapsed() >= BRIEF {
                match delete(
                    self.cluster,
                    &now,
                    DeleteParams::background(),
                    awaited.notes,
                )
                .await
                {
                    Ok(_) => continue,
                    Err(error) => {
                        rejection = Some(format!(
                            "{now}, which it owned, is refused: {}",
                            error.message
                        ))
                    }
                }
            }
            let why = || {
                (rejection.clone())
                    .unwrap_or_else(|| why_it_lingers(&now, &content, role, awaited.controllers))
            };
            if is_given_up(&now, role, started.elapsed(), Timestamp::now()) {
                return (awaited.notes)(Note::warning(format!("going on, although {}", why())));
            } else if started.elapsed() >= BRIEF {
                (awaited.notes)(Note::Held(Blocker::Other(why())));
            }
            let version = text(&content["metadata"]["resourceVersion"]).unwrap_or_default();
            reader.changed(&selected, version, BRIEF).await;
        }
    }
}

fn is_given_up(live: &LiveObject, role: Role, waited: Duration, now: Timestamp) -> bool {
    let late_by = live
        .deletion_timestamp
        .and_then(|due| now.duration_since(due).try_into().ok());
    let is_overdue = late_by.is_some_and(|late_by: Duration| late_by >= OVERDUE);
    match role {
        Role::Itself => false,
        Role::Descendant => is_overdue && !live.needs_an_operator(),
        Role::Orphan => is_overdue || waited >= OVERDUE,
    }
}

fn why_it_lingers(
    live: &LiveObject,
    content: &Value,
    role: Role,
    controllers: &dyn Fn() -> String,
) -> String {
    let subject = match role {
        Role::Itself => "it".into(),
        Role::Descendant => format!("{live}, which it owned,"),
        Role::Orphan => format!("{live}, whose owner is gone,"),
    };
    let conditions = items(&content["status"]["conditions"]).iter();
    let troubles = conditions.filter(|condition| condition["status"] == "True");
    let troubles = Vec::from_iter(
        troubles
            .filter_map(|condition| text(&condition["message"]))
            .map(quoted),
    );
    let finalizers = listed(live.finalizers.iter().map(|name| quoted(name)));
    if !live.is_terminating() {
        format!("{subject} has not been deleted by the garbage collector")
    } else if let Some(finalizer) = live.finalizers.iter().find(|name| is_an_operators(name)) {
        let field = format!("v:{}", Value::from(&**finalizer));
        let mut managers = items(&content["metadata"]["managedFields"]).iter();
        let manager = managers
            .find(|entry| !entry["fieldsV1"]["f:metadata"]["f:finalizers"][&field].is_null());
        let origin = manager
            .and_then(|entry| text(&entry["manager"]))
            .map(|name| format!(" (set by {})", quoted(name)));
        format!(
            "{subject} holds the finalizer {finalizers}{}, {}",
            origin.unwrap_or_default(),
            controllers()
        )
    } else if !troubles.is_empty() {
        format!("{subject} is terminating: {}", troubles.join("; "))
    } else if !finalizers.is_empty() {
        format!("{subject} holds the finalizer {finalizers}, which the control plane runs")
    } else {
        format!("{subject} is terminating")
    }
}
