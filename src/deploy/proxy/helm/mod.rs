//! What `run` knows of Helm.
//!
//! Helm stores a record of the whole release before it writes any object of it. `record` reads that
//! request, `order` sets the plan beside Helm's own order, and `release` carries the difference out.
//! `kinds` covers the one failure that comes before the record: a CRD among the templates.

mod ahead;
mod install;
mod kinds;
mod order;
mod record;
mod release;

use std::collections::HashMap;
use std::rc::Rc;

use http::Method;

pub use self::install::Install;
pub(super) use self::kinds::define_kinds;
use self::record::{Record, Stage, Unread};
use self::release::Release;
use super::Proxy;
use super::request::{before_update, parameter};
use crate::bundle::{Object, ObjectId};
use crate::client::writer::{Call, Reply};
use crate::deploy::send::{Turn, WriteRequest, refusal};
use crate::k8s::admission::refusal::Refusal;
use crate::k8s::request::Manifest;

#[derive(Default)]
pub struct Releases {
    /// By namespace and name. One that has failed stays, as Helm may still be writing its objects.
    open: HashMap<(String, String), Rc<Release>>,
    /// The CRDs that were applied before Helm started, until a record shows them.
    defined: Vec<Object>,
    /// The CRDs with a conversion webhook that came outside any release, as those in `crds/` do.
    converted: Vec<Manifest>,
}

impl Releases {
    fn find(&self, change: &WriteRequest) -> Option<(Rc<Release>, ObjectId)> {
        let mut open = self.open.values();
        open.find_map(|release| Some((release.clone(), release.find(change)?)))
    }
}

/// Helm's look at a custom resource before it updates it, which a conversion webhook can fail.
pub(super) struct Reading {
    release: Rc<Release>,
    step: ObjectId,
    change: WriteRequest,
}

impl Reading {
    pub fn of(proxy: &Proxy, call: &Call) -> Option<Self> {
        let change = before_update(call)?;
        let (release, step) = proxy.releases.borrow().find(&change)?;
        let is_custom = release.order.plan[step].is_custom();
        (is_custom && parameter(call, "watch").is_none()).then_some(Self {
            release,
            step,
            change,
        })
    }

    pub async fn send(self, proxy: &Proxy, call: &Call) -> Result<Reply, String> {
        let reply = proxy.exchange(call).await?;
        if reply.status().is_success() || !matches!(refusal(&reply), Refusal::CallFailed(_)) {
            return Ok(reply);
        }
        self.release.prepare(proxy, self.step).await?;
        proxy.deliver(call, &self.change, Turn::AtOnce).await
    }
}

/// Answers any write, whether or not it is a release's.
pub(super) async fn write(
    proxy: &Proxy,
    call: &Call,
    mut change: WriteRequest,
) -> Result<Reply, String> {
    if change.is_dry_run {
        return proxy.deliver(call, &change, Turn::AfterWebhooks).await;
    }
    if let Some(stage) = Stage::of(call, &change) {
        // It holds the user's values, so it goes nowhere but to the API server.
        change.object = None;
        return store(proxy, call, &change, stage).await;
    }
    let found = proxy.releases.borrow().find(&change);
    if let Some((release, step)) = found {
        return release.write(proxy, step, call, change).await;
    }
    let reply = proxy.deliver(call, &change, Turn::AfterWebhooks).await?;
    if let Some(object) = change.object.filter(kinds::has_conversion_webhook) {
        proxy.releases.borrow_mut().converted.push(object);
    }
    Ok(reply)
}

/// A release that cannot be ordered is refused here, before Helm has stored anything of it.
async fn store(
    proxy: &Proxy,
    call: &Call,
    change: &WriteRequest,
    stage: Stage,
) -> Result<Reply, String> {
    let key = (change.namespace.clone().unwrap_or_default(), stage.release);
    let is_new = call.method() == Method::POST && stage.status.starts_with("pending-");
    // Once the time is spent no gate can open, and `--atomic` must still be able to roll back.
    let is_late_rollback = stage.status == "pending-rollback" && proxy.clock.is_spent();
    let mut release = None;
    if is_new && !is_late_rollback {
        match Record::read(call, change) {
            Ok(record) => release = Some(Release::plan(proxy, record, call.headers()).await?),
            Err(Unread::TooLarge(why)) => return Err(why),
            Err(Unread::Unknown) => proxy.journal.warn(&format!(
                "the record of release {} is in an unknown form, so Helm's own order stands",
                key.1
            )),
        }
    }
    let reply = proxy.deliver(call, change, Turn::AtOnce).await?;
    if !reply.status().is_success() {
        return Ok(reply);
    }
    if is_new || matches!(&*stage.status, "deployed" | "uninstalling") {
        proxy.releases.borrow_mut().open.remove(&key);
    }
    if let Some(release) = release {
        kinds::hand_over(proxy, &release).await;
        let open = &mut proxy.releases.borrow_mut().open;
        open.insert(key, Rc::new(release));
    }
    Ok(reply)
}
