//! What the cluster holds of a bundle, and what would go with that.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::{StreamExt, TryStreamExt, stream};

use super::containers::{kept_content, objection};
use super::inventory::{Inventory, LiveObject, Uids, uids};
use super::reads::{AT_ONCE, Reads};
use crate::bundle::ObjectId;
use crate::bundle::objects::Bundle;
use crate::bundle::removal::marks::Marks;
use crate::k8s::snapshot::ApiError;
use crate::k8s::webhook::Kind;

#[derive(Default)]
pub struct Survey {
    /// For each object, what the cluster has under its name. Objects that are found to need a turn
    /// of their own follow those of the files.
    pub objects: Vec<Option<LiveObject>>,
    pub marks: Marks,
    /// The UIDs of an object and of all that it owns.
    pub families: HashMap<ObjectId, Uids>,
    /// Every object that goes: those of the files, and what they alone own.
    pub going: Uids,
    /// What each CRD and namespace holds besides the objects of the files.
    pub contents: BTreeMap<ObjectId, Vec<LiveObject>>,
    /// The Services that go, by namespace and name, each with the object whose deletion takes it.
    pub services: HashMap<(String, String), ObjectId>,
    /// The namespaces that go.
    pub namespaces: HashMap<String, ObjectId>,
    /// Whether some object has outlived all its owners.
    pub has_orphans: bool,
    /// Why nothing may be deleted.
    pub refusals: BTreeMap<ObjectId, String>,
    pub warnings: Vec<String>,
}

impl Survey {
    pub async fn take(
        reads: &Reads<'_>,
        bundle: &Bundle,
        cascades_others: bool,
    ) -> Result<Self, ApiError> {
        let mut survey = Self::default();
        survey.marks.kept = Marks::in_files(bundle).kept;
        survey.locate(reads, bundle).await?;
        let mut inventory = Inventory::default();
        inventory
            .objects
            .extend(survey.objects.iter().flatten().cloned());
        let mut listings = BTreeMap::new();
        for scope in survey.scopes(bundle) {
            let listing = reads.everything(scope).await?;
            inventory.merge(&listing);
            listings.insert(scope, listing);
        }
        survey.trace_families(bundle, &inventory);

        // A CRD or a namespace that an operator has made goes with its owner.
        let mut containers = Vec::new();
        for live in inventory.objects.iter().filter(|live| live.is_container()) {
            containers.extend(survey.taker(&live.uid).map(|id| (id, live.clone())));
        }
        let read = async |(_, live): &(ObjectId, LiveObject)| {
            let known = listings
                .get(&Some(&*live.name))
                .filter(|_| live.resource.is_namespace());
            match known {
                Some(listing) => Ok(listing.clone()),
                None => reads.contents(live).await,
            }
        };
        let contents: Vec<Inventory> = stream::iter(&containers)
            .map(read)
            .buffered(AT_ONCE)
            .try_collect()
            .await?;
        contents
            .iter()
            .for_each(|contents| inventory.merge(contents));
        survey.trace_families(bundle, &inventory);
        let containers = Vec::from_iter(containers.into_iter().zip(contents));
        survey.keep_what_is_marked(bundle, &inventory, &containers);
        survey.settle_what_goes(bundle, &inventory);
        for ((id, container), contents) in containers {
            survey.judge_contents(bundle, id, &container, contents, cascades_others);
        }
        Ok(survey)
    }

    pub fn live(&self, id: ObjectId) -> Option<&LiveObject> {
        self.objects.get(id.0)?.as_ref()
    }

    pub fn is_removed(&self, id: ObjectId) -> bool {
        !self.marks.kept.contains(&id)
    }

    /// The object whose deletion takes a Service with it.
    pub fn remover_of(&self, (namespace, name): (&str, &str)) -> Option<ObjectId> {
        let service = self.services.get(&(namespace.into(), name.into()));
        service.or(self.namespaces.get(namespace)).copied()
    }

    /// Gives an object that no file holds a turn of its own.
    pub fn adopt(&mut self, live: &LiveObject) -> ObjectId {
        let id = ObjectId(self.objects.len());
        self.going.insert(live.uid.clone());
        self.families.insert(id, Uids::from([live.uid.clone()]));
        self.marks
            .finalized
            .extend(live.needs_an_operator().then_some(id));
        self.objects.push(Some(live.clone()));
        id
    }

    async fn locate(&mut self, reads: &Reads<'_>, bundle: &Bundle) -> Result<(), ApiError> {
        let reading =
            stream::iter(&bundle.objects).map(|object| reads.locate(object, &bundle.namespace));
        let found: Vec<_> = reading.buffered(AT_ONCE).try_collect().await?;
        for ((id, object), found) in bundle.each().zip(found) {
            let api = format!("{}.{}", object.manifest.version, object.manifest.group);
            let live = found.unwrap_or_else(|why| {
                if !object.is_served && bundle.registration(Kind::ApiService, &api).is_some() {
                    self.warnings
                        .push(format!("{object} is left to its aggregated API: {why}"));
                } else if self.is_removed(id) {
                    self.refusals
                        .insert(id, format!("it cannot be read: {why}"));
                }
                None
            });
            self.objects.push(live);
        }
        Ok(())
    }

    /// The namespaces in which to look for what the objects own. `None` stands for the whole cluster.
    fn scopes<'a>(&self, bundle: &'a Bundle) -> BTreeSet<Option<&'a str>> {
        let has_container = self.objects.iter().flatten().any(LiveObject::is_container);
        if !has_container && bundle.workloads().next().is_none() {
            return BTreeSet::new();
        }
        let objects = bundle.each().filter(|(id, _)| self.is_removed(*id));
        let scopes = objects.filter_map(|(_, object)| match &object.namespace {
            None if object.resource.is_namespace() => Some(Some(object.name())),
            None => object.is_custom().then_some(None),
            Some(namespace) => Some(Some(&**namespace)),
        });
        scopes.collect()
    }

    fn trace_families(&mut self, bundle: &Bundle, inventory: &Inventory) {
        let ownership = inventory.ownership();
        for (id, object) in bundle.each() {
            let mut family = self
                .live(id)
                .map_or_else(|| ownership.former_uids(object), |live| uids([live]));
            family.extend(uids(ownership.descendants(&family)));
            self.families.insert(id, family);
        }
    }

    /// The object of the files that is, or else owns, the one with this UID, unless that is kept.
    fn taker(&self, uid: &String) -> Option<ObjectId> {
        let ids = (0..self.objects.len()).map(ObjectId);
        let itself = ids
            .clone()
            .find(|id| self.live(*id).is_some_and(|live| live.uid == *uid));
        let owner = || {
            ids.clone()
                .find(|id| self.is_removed(*id) && self.families[id].contains(uid))
        };
        itself.or_else(owner).filter(|id| self.is_removed(*id))
    }

    /// Keeps each marked object, and all whose deletion would take a kept one: its owners, its CRD and its namespace.
    fn keep_what_is_marked(
        &mut self,
        bundle: &Bundle,
        inventory: &Inventory,
        containers: &[((ObjectId, LiveObject), Inventory)],
    ) {
        let marked = inventory
            .objects
            .iter()
            .filter(|live| live.asks_to_be_kept && !live.is_terminating());
        let mut kept = uids(marked);
        for ((id, _), contents) in containers {
            if let Some(content) = kept_content(contents) {
                self.keep(bundle, *id, content);
            }
        }
        loop {
            kept.extend(uids(self.marks.kept.iter().filter_map(|id| self.live(*id))));
            let holds_kept =
                |id: &ObjectId| self.is_removed(*id) && !self.families[id].is_disjoint(&kept);
            let more = Vec::from_iter(bundle.each().map(|(id, _)| id).filter(holds_kept));
            if more.is_empty() {
                return;
            }
            for id in more {
                let is_the_cause = |live: &&LiveObject| {
                    kept.contains(&live.uid) && self.families[&id].contains(&live.uid)
                };
                match inventory.objects.iter().find(is_the_cause) {
                    Some(cause) => self.keep(bundle, id, cause),
                    None => self.marks.keep(bundle, id),
                }
            }
        }
    }

    fn keep(&mut self, bundle: &Bundle, id: ObjectId, cause: &LiveObject) {
        if self.is_removed(id) && self.live(id).is_some_and(|live| live.uid != cause.uid) {
            self.warnings.push(format!(
                "{} is kept, since {cause} would go with it and is to be kept",
                bundle[id]
            ));
        }
        self.marks.keep(bundle, id);
    }

    fn settle_what_goes(&mut self, bundle: &Bundle, inventory: &Inventory) {
        let removed = Vec::from_iter(bundle.each().filter(|(id, _)| self.is_removed(*id)));
        let ownership = inventory.ownership();
        self.has_orphans = !ownership.garbage(&Uids::new()).is_empty();
        self.going = uids(removed.iter().filter_map(|(id, _)| self.live(*id)));
        let garbage = ownership.garbage(&self.going);
        self.going.extend(uids(garbage.iter().copied()));
        self.going.extend(
            removed
                .iter()
                .flat_map(|(_, object)| ownership.former_uids(object)),
        );
        let finalized = uids(
            inventory
                .objects
                .iter()
                .filter(|live| live.needs_an_operator()),
        );
        for live in garbage.iter().filter(|live| live.is("", "Service")) {
            let service = (
                live.namespace.clone().unwrap_or_default(),
                live.name.clone(),
            );
            self.services
                .extend(self.taker(&live.uid).map(|id| (service, id)));
        }
        for (id, object) in removed {
            self.marks
                .finalized
                .extend((!self.families[&id].is_disjoint(&finalized)).then_some(id));
            if object.is("", "Service") {
                self.services
                    .insert((object.scope().into(), object.name().into()), id);
            } else if object.resource.is_namespace() {
                self.namespaces.insert(object.name().into(), id);
            }
        }
    }

    fn judge_contents(
        &mut self,
        bundle: &Bundle,
        id: ObjectId,
        container: &LiveObject,
        mut contents: Inventory,
        cascades_others: bool,
    ) {
        if !self.is_removed(id) || !self.going.contains(&container.uid) {
            return;
        }
        // An aggregated API that goes first takes no part in a namespace's deletion.
        let api_services = bundle.each().filter(|(id, object)| {
            object.registers() == Some(Kind::ApiService) && self.is_removed(*id)
        });
        for (_, api) in api_services {
            let (_version, group) = api.name().split_once('.').unwrap_or_default();
            contents.gaps.retain(|(lacking, _)| lacking != group);
        }
        let is_itself = self.live(id).is_some_and(|live| live.uid == container.uid);
        match objection(&contents, &self.going, cascades_others) {
            Some(_) if container.is_terminating() => {}
            Some(why) if is_itself => _ = self.refusals.insert(id, why),
            Some(why) => {
                _ = self
                    .refusals
                    .insert(id, format!("it owns {container}, and {why}"))
            }
            None => {}
        }
        let in_files = uids(self.objects.iter().take(bundle.objects.len()).flatten());
        let mut traced: Uids = self.families.values().flatten().cloned().collect();
        contents
            .objects
            .retain(|live| !in_files.contains(&live.uid));
        for live in &contents.objects {
            // Left to its container, it would go only once its operator has. A claim waits for its pods.
            let needs_a_turn = live.is_custom() || live.needs_an_operator();
            if needs_a_turn
                && !self.refusals.contains_key(&id)
                && !live.is("", "PersistentVolumeClaim")
                && traced.insert(live.uid.clone())
            {
                self.adopt(live);
            }
        }
        self.contents
            .entry(id)
            .or_default()
            .extend(contents.objects);
    }
}
