//! Deletes what a server registers again while it stops, and names what is left calling it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use futures::FutureExt;
use futures::future::select_all;
use kube::core::params::DeleteParams;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::callers::KINDS;
use super::inventory::uids;
use super::reads::Reads;
use super::registrations::{self, Registration};
use super::request::delete;
use super::survey::Survey;
use crate::bundle::{ObjectId, Plan};
use crate::deploy::cluster::Cluster;
use crate::deploy::events::Event;
use crate::k8s::snapshot::ApiError;
use crate::k8s::text::printable;

/// A server that registers itself in a loop is not raced faster than this.
const BETWEEN_SWEEPS: Duration = Duration::from_millis(50);
const WATCH: Duration = Duration::from_secs(10);

pub struct Sweeper<'a> {
    cluster: &'a Cluster,
    plan: &'a Plan,
    survey: &'a Survey,
    observe: &'a dyn Fn(Event),
    /// The objects whose deletion has begun, of those that take a server or its Service away.
    stopped: RefCell<BTreeSet<ObjectId>>,
    news: Notify,
}

#[derive(Default)]
pub struct Swept {
    /// For each registration that is left calling a removed Service, why.
    pub left: Vec<String>,
    /// Each list's path and resourceVersion.
    lists: Vec<(String, String)>,
}

impl<'a> Sweeper<'a> {
    pub fn new(
        cluster: &'a Cluster,
        plan: &'a Plan,
        survey: &'a Survey,
        observe: &'a dyn Fn(Event),
    ) -> Self {
        let (stopped, news) = (RefCell::default(), Notify::new());
        Self {
            cluster,
            plan,
            survey,
            observe,
            stopped,
            news,
        }
    }

    /// Tells of an object whose DELETE has been accepted.
    pub fn deleted(&self, id: ObjectId) {
        let mut servers = self.plan.webhooks.iter().map(|known| &known.server);
        let mut takers = self
            .survey
            .services
            .values()
            .chain(self.survey.namespaces.values());
        if servers.any(|server| server.workloads.contains(&id)) || takers.any(|taker| *taker == id)
        {
            self.stopped.borrow_mut().insert(id);
            self.news.notify_one();
        }
    }

    /// Sweeps at each change from the moment that a server stops, since its last pods may not be
    /// able to go while a configuration calls them.
    pub async fn keep_sweeping(&self) {
        self.news.notified().await;
        loop {
            let lists = self.sweep().await.unwrap_or_default().lists;
            let watch = |(path, version): (String, String)| async move {
                self.cluster
                    .reader
                    .changed(&format!("{path}?limit=0"), &version, WATCH)
                    .await;
            };
            let watches = lists.into_iter().map(|list| watch(list).boxed_local());
            let others = [
                self.news.notified().boxed_local(),
                sleep(WATCH).boxed_local(),
            ];
            tokio::join!(select_all(watches.chain(others)), sleep(BETWEEN_SWEEPS));
        }
    }

    pub async fn sweep(&self) -> Result<Swept, ApiError> {
        let (reads, mut swept) = (Reads::new(&self.cluster.reader), Swept::default());
        for kind in KINDS
            .into_iter()
            .filter(|_| !self.stopped.borrow().is_empty())
        {
            let Some((list, version)) = reads.registrations(kind).await? else {
                continue;
            };
            swept
                .lists
                .push((registrations::resource(kind).path(None), version));
            for registration in list {
                swept.left.extend(self.dispose_of(&registration).await);
            }
        }
        Ok(swept)
    }

    fn has_stopped(&self, service: (&str, &str)) -> bool {
        let (stopped, Some(remover)) = (self.stopped.borrow(), self.survey.remover_of(service))
        else {
            return false;
        };
        let mut workloads = self.plan.bundle.workloads_behind(remover).into_iter();
        stopped.contains(&remover)
            || self.plan[remover].is("", "Service") && workloads.any(|id| stopped.contains(&id))
    }

    /// Returns why a registration is left calling a server that has stopped, if it is.
    async fn dispose_of(&self, registration: &Registration) -> Option<String> {
        let (live, survey) = (&registration.live, self.survey);
        let (namespace, name) = registration
            .services()
            .find(|service| self.has_stopped(*service))?;
        let is_removed = |service: (&str, &str)| survey.remover_of(service).is_some();
        let id = self
            .plan
            .bundle
            .find(&live.resource.group, &live.resource.kind, "", &live.name);
        let why = match id {
            Some(id) if !survey.is_removed(id) => "is kept".into(),
            Some(id) if uids(survey.live(id)).contains(&live.uid) => return None,
            _ => match registration.why_it_stays(is_removed, &survey.going) {
                Some(why) => why,
                None => match delete(self.cluster, live, DeleteParams::background(), &|_| {}).await
                {
                    Err(rejection) => format!("cannot be deleted ({})", rejection.message),
                    Ok(_) => {
                        let (kind, group) =
                            (live.resource.kind.to_lowercase(), &live.resource.group);
                        let (name, result) = (
                            printable(&format!("{kind}.{group}/{}", live.name)),
                            "deleted",
                        );
                        id.is_none()
                            .then(|| (self.observe)(Event::Applied { name, result }));
                        return None;
                    }
                },
            },
        };
        let (service, remedy) = (
            printable(&format!("{namespace}/{name}")),
            registration.remedy(is_removed),
        );
        Some(format!(
            "{live} {why}, and is left calling Service {service}; if it is no longer wanted: {remedy}"
        ))
    }
}
