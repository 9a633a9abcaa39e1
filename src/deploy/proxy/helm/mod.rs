//! What `run` knows of Helm.
//!
//! Helm stores a record of the whole release before it writes any object of it, and `record` reads
//! that request. `order` plans from it. `release` takes Helm's own writes as they come, and has the executor
//! send them in the planned order. No create or update is made up, so none can differ from Helm's.
//!
//! Helm looks up every kind before it stores the record. So `render` finds the kinds that the release
//! itself will define, and `discovery` lists them as if they were served already.
//!
//! `departure` removes what an uninstall or a new revision takes away.

mod departure;
mod discovery;
mod dropped;
mod hooks;
mod inbox;
mod invocation;
mod order;
mod record;
mod release;
mod render;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use http::Method;
use http::header::ACCEPT_ENCODING;

use self::departure::Departure;
pub use self::invocation::Invocation;
use self::order::Order;
use self::release::Release;
use super::access::Access;
use super::request::{before_update, write_of};
use super::summary::Revision;
use super::upstream::{Failure, Upstream};
use crate::bundle::{ObjectId, Selection};
use crate::client::writer::{Call, Reply};
use crate::deploy::send::{Turn, WriteRequest};
use crate::k8s::request::Resource;
use crate::k8s::text::shell_word;

pub struct Helm {
    upstream: Rc<Upstream>,
    selection: Selection,
    /// The kinds that discovery lists before the cluster serves them.
    announced: RefCell<Vec<Resource>>,
    /// The last revision of each release, by namespace and name, unless Helm's own order stands for it.
    /// One that has failed stays, as Helm may still be writing its objects.
    releases: RefCell<BTreeMap<(String, String), Rc<Release>>>,
    departures: RefCell<Vec<Rc<Departure>>>,
    cascades_others: bool,
}

impl Helm {
    pub fn new(upstream: Rc<Upstream>, selection: Selection, cascades_others: bool) -> Self {
        Self {
            upstream,
            selection,
            announced: RefCell::default(),
            releases: RefCell::default(),
            departures: RefCell::default(),
            cascades_others,
        }
    }

    /// Runs before Helm does. Returns standard input, if it had to be read.
    pub async fn announce_kinds(
        &self,
        invocation: &Invocation,
        access: &Access,
    ) -> Result<Option<Vec<u8>>, Failure> {
        let (kinds, input) = render::kinds_to_come(&self.upstream, invocation, access).await?;
        if self.upstream.observes {
            for Resource { kind, group, .. } in kinds {
                let objects = vec![format!("each {kind}")];
                (self.upstream.log).plan_hold(objects, format!("the cluster serves it in {group}"));
            }
        } else {
            self.announced.replace(kinds);
        }
        Ok(input)
    }

    /// Answers every write, be it Helm's or not. `None` is for a read that needs only to be streamed.
    pub async fn answer(&self, call: &mut Call) -> Option<Result<Reply, Failure>> {
        if let Some(reply) = self
            .open_departures()
            .iter()
            .find_map(|open| open.conceal(call))
        {
            return Some(Ok(reply));
        }
        // The answer is read here, so it must not be compressed.
        let mut call = call.clone();
        call.headers_mut().remove(ACCEPT_ENCODING);
        if let Some(request) = write_of(&call) {
            return Some(self.write(call, request).await);
        }
        let announced = discovery::listed_at(&call, &self.announced.borrow());
        if !announced.is_empty() {
            let reply = self.upstream.read(&discovery::plain(&call)).await;
            return Some(reply.map(|reply| discovery::with_kinds(&call, reply, &announced)));
        }
        let request = before_update(&call)?;
        let (release, object) = self.find(&request)?;
        Some(release.read(object, &call, &request).await)
    }

    fn find(&self, request: &WriteRequest) -> Option<(Rc<Release>, ObjectId)> {
        let releases = self.releases.borrow();
        (releases.values())
            .find_map(|release| Some((release.clone(), release.order.find(request)?)))
    }

    fn open_departures(&self) -> Vec<Rc<Departure>> {
        let mut all = self.departures.borrow().clone();
        all.retain(|departure| departure.is_open.get());
        all
    }

    /// Follows the records, so as to know which objects Helm is about to delete.
    async fn note_departure(
        &self,
        call: &Call,
        request: &WriteRequest,
        revision: &Revision,
    ) -> Result<(), Failure> {
        for open in self.open_departures() {
            let known = &open.revision;
            if (&known.namespace, &known.name) != (&revision.namespace, &revision.name) {
                continue;
            } else if (known.revision, &known.status) == (revision.revision, &revision.status) {
                return Ok(());
            }
            open.is_open.set(false);
        }
        let deletes = matches!(
            &*revision.status,
            "uninstalling" | "pending-upgrade" | "pending-rollback"
        );
        // Once the time is spent nothing can be held, and `--atomic` must still be able to clean up.
        let is_ordered = deletes && !self.upstream.observes && !self.upstream.clock.is_spent();
        let Some(Ok(record)) = is_ordered.then(|| record::Record::read(call, request)) else {
            return Ok(());
        };
        let (upstream, cascades) = (self.upstream.clone(), self.cascades_others);
        let departure = Rc::new(Departure::new(
            upstream,
            revision.clone(),
            record,
            request.clone(),
            cascades,
        ));
        self.departures.borrow_mut().push(departure.clone());
        if departure.is_uninstall() {
            let removed_kinds = departure.begin().await?;
            self.announced.borrow_mut().extend(removed_kinds);
        }
        Ok(())
    }

    async fn write(&self, call: Call, mut request: WriteRequest) -> Result<Reply, Failure> {
        if !request.is_dry_run {
            if let Some(revision) = record::revision(&call, &request) {
                // A record holds the user's values, so it goes nowhere but to the API server.
                request.object = None;
                return self.store(&call, &request, revision).await;
            } else if let Some((release, object)) = self.find(&request) {
                return release.write(object, call, request).await;
            }
            for departure in self
                .open_departures()
                .iter()
                .filter(|_| call.method() == Method::DELETE)
            {
                if let Some(answer) = departure.delete(&call, &request).await {
                    return answer;
                }
            }
        }
        (self.upstream.write(&call, &request, Turn::AfterWebhooks)).await
    }

    /// Stores a record. A release that cannot work is refused here, before Helm has stored anything of it.
    async fn store(
        &self,
        call: &Call,
        request: &WriteRequest,
        revision: Revision,
    ) -> Result<Reply, Failure> {
        let (upstream, key) = (
            &self.upstream,
            (revision.namespace.clone(), revision.name.clone()),
        );
        self.note_departure(call, request, &revision).await?;
        let is_new = call.method() == Method::POST && revision.status.starts_with("pending-");
        let current = self.releases.borrow().get(&key).cloned();
        let mut planned = None;
        match current.filter(|release| release.revision.revision == revision.revision) {
            // Once the time is spent no hold can end, and `--atomic` must still be able to roll back.
            _ if is_new && revision.status == "pending-rollback" && upstream.clock.is_spent() => {}
            _ if is_new => {
                let (record, kinds) = (
                    record::Record::read(call, request),
                    self.announced.borrow().clone(),
                );
                planned = Order::plan(upstream, &revision, record, &self.selection, &kinds).await?;
            }
            Some(release) if revision.status == "deployed" => release.all_stored().await?,
            Some(release) if revision.status == "failed" => release.cancel().await,
            _ => {}
        }
        let reply = upstream.write(call, request, Turn::AtOnce).await?;
        if !reply.status().is_success() {
            return Ok(reply);
        }
        let mut releases = self.releases.borrow_mut();
        if is_new || revision.status == "uninstalling" {
            releases.remove(&key);
        }
        releases.extend(planned.map(|order| {
            (
                key.clone(),
                Release::start(upstream.clone(), revision.clone(), order),
            )
        }));
        let revisions = &mut upstream.log.summary.borrow_mut().revisions;
        let is_same = |known: &&mut Revision| {
            (&known.namespace, &known.name, known.revision) == (&key.0, &key.1, revision.revision)
        };
        match revisions.iter_mut().find(is_same) {
            Some(known) => *known = revision,
            None => revisions.extend(is_new.then_some(revision)),
        }
        Ok(reply)
    }

    /// Runs once the command has ended. Returns whether each release is recorded, and its webhooks
    /// work and allow all that went in unseen.
    pub async fn conclude(&self, has_succeeded: bool) -> bool {
        let (log, mut is_sound) = (&self.upstream.log, has_succeeded);
        let revisions = log.summary.borrow().revisions.clone();
        for left in (revisions.iter()).filter(|left| left.status.starts_with("pending-")) {
            let verb = if left.revision > 1 {
                "rollback"
            } else {
                "uninstall"
            };
            let (name, namespace) = (shell_word(&left.name), shell_word(&left.namespace));
            log.error(&format!(
                "release {name} is left {}, which blocks the next upgrade; the way out: \
                 webhook-await run -- helm {verb} {name} -n {namespace}",
                left.status
            ));
            is_sound = false;
        }
        for departure in self.departures.take() {
            is_sound &= departure.conclude().await;
        }
        for release in self.releases.take().into_values() {
            release.cancel().await;
            is_sound = is_sound && release.verify().await;
        }
        is_sound
    }
}
