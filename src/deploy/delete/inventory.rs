//! The metadata of the objects in a cluster, and who owns what among them. No I/O.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::bundle::Object;
use crate::bundle::pods::{items, text};
use crate::bundle::removal::marks::{asks_to_be_kept, is_an_operators};
use crate::k8s::kinds::is_built_in_group;
use crate::k8s::request::Resource;
use crate::k8s::selector::Labels;
use crate::k8s::text::printable;

pub type Uids = HashSet<String>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug)]
pub struct LiveObject {
    pub resource: Arc<Resource>,
    pub namespace: Option<String>,
    pub name: String,
    pub uid: String,
    pub labels: Labels,
    pub owners: Vec<OwnerReference>,
    pub finalizers: Vec<String>,
    pub deletion_timestamp: Option<Timestamp>,
    pub asks_to_be_kept: bool,
}

/// What some lists have shown.
#[derive(Clone, Default)]
pub struct Inventory {
    pub objects: Vec<LiveObject>,
    /// What could not be listed: its API group, and the words for it.
    pub gaps: Vec<(String, String)>,
    /// The group and kind of each complete list, with its namespace or `None` for all.
    pub listed: HashSet<(String, String, Option<String>)>,
}

impl OwnerReference {
    fn group(&self) -> &str {
        self.api_version.split_once('/').unwrap_or_default().0
    }
}

impl LiveObject {
    pub fn new(resource: &Arc<Resource>, metadata: &Value) -> Self {
        let string = |field: &str| text(&metadata[field]).map(String::from);
        let finalizers = items(&metadata["finalizers"]).iter().filter_map(text);
        Self {
            resource: resource.clone(),
            namespace: string("namespace"),
            name: string("name").unwrap_or_default(),
            uid: string("uid").unwrap_or_default(),
            labels: Labels::deserialize(&metadata["labels"]).unwrap_or_default(),
            owners: Vec::deserialize(&metadata["ownerReferences"]).unwrap_or_default(),
            finalizers: finalizers.map(String::from).collect(),
            deletion_timestamp: string("deletionTimestamp").and_then(|time| time.parse().ok()),
            asks_to_be_kept: asks_to_be_kept(metadata),
        }
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.resource.group == group && self.resource.kind == kind
    }

    pub fn is_custom(&self) -> bool {
        !is_built_in_group(&self.resource.group)
    }

    /// Whether deleting it deletes objects that it does not own.
    pub fn is_container(&self) -> bool {
        self.resource.is_namespace() || self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn needs_an_operator(&self) -> bool {
        self.finalizers.iter().any(|name| is_an_operators(name))
    }

    pub fn path(&self) -> String {
        self.resource
            .object_path(self.namespace.as_deref(), &self.name)
    }
}

/// `Deployment shop/web`.
impl fmt::Display for LiveObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = (&self.resource.kind, &self.name);
        let scope = self.namespace.as_ref().map(|scope| format!("{scope}/"));
        f.write_str(&printable(&format!(
            "{kind} {}{name}",
            scope.unwrap_or_default()
        )))
    }
}

impl Inventory {
    /// An object that both have keeps its first copy.
    pub fn merge(&mut self, other: &Self) {
        let mut known: Uids = self.objects.iter().map(|live| live.uid.clone()).collect();
        let new = other
            .objects
            .iter()
            .filter(|live| known.insert(live.uid.clone()));
        self.objects.extend(new.cloned());
        self.listed.extend(other.listed.iter().cloned());
    }

    pub fn ownership(&self) -> Ownership<'_> {
        let present: HashSet<&str> = self.objects.iter().map(|live| &*live.uid).collect();
        let mut ownership = Ownership::default();
        for live in &self.objects {
            for owner in &live.owners {
                ownership.children.entry(&owner.uid).or_default().push(live);
                let was_listed = [None, live.namespace.clone()].into_iter().any(|scope| {
                    (self.listed).contains(&(owner.group().into(), owner.kind.clone(), scope))
                });
                if was_listed && !present.contains(&*owner.uid) {
                    ownership.missing.insert(&owner.uid, (owner, live));
                }
            }
        }
        ownership
    }
}

#[derive(Default)]
pub struct Ownership<'a> {
    /// By their owner's UID.
    children: HashMap<&'a str, Vec<&'a LiveObject>>,
    /// The owners that no longer exist, by UID, each with one of its children.
    missing: HashMap<&'a str, (&'a OwnerReference, &'a LiveObject)>,
}

impl<'a> Ownership<'a> {
    /// The UIDs that an object had, as far as the children that have outlived it tell.
    pub fn former_uids(&self, object: &Object) -> Uids {
        let names_it = |(owner, child): &&(&OwnerReference, &LiveObject)| {
            owner.name == object.name()
                && object.is(owner.group(), &owner.kind)
                && (object.namespace.is_none() || object.namespace == child.namespace)
        };
        let owners = self.missing.values().filter(names_it);
        owners.map(|(owner, _)| owner.uid.clone()).collect()
    }

    /// All that these objects own, directly or not, and alone or not.
    pub fn descendants(&self, roots: &Uids) -> Vec<&'a LiveObject> {
        self.walk(roots.iter().map(String::as_str).collect(), |_, _| true)
    }

    /// All that the garbage collector deletes once these objects are gone, with what it is deleting already.
    pub fn garbage(&self, roots: &Uids) -> Vec<&'a LiveObject> {
        let gone = (roots.iter().map(String::as_str)).chain(self.missing.keys().copied());
        self.walk(gone.collect(), |child, gone| {
            child.owners.iter().all(|owner| gone.contains(&*owner.uid))
        })
    }

    fn walk<'b>(
        &self,
        mut reached: HashSet<&'b str>,
        follows: impl Fn(&LiveObject, &HashSet<&'b str>) -> bool,
    ) -> Vec<&'a LiveObject>
    where
        'a: 'b,
    {
        let (mut found, mut pending) = (Vec::new(), Vec::from_iter(reached.iter().copied()));
        while let Some(uid) = pending.pop() {
            for &child in self.children.get(uid).into_iter().flatten() {
                if follows(child, &reached) && reached.insert(&child.uid) {
                    pending.push(&child.uid);
                    found.push(child);
                }
            }
        }
        found
    }
}

pub fn uids<'a>(objects: impl IntoIterator<Item = &'a LiveObject>) -> Uids {
    objects.into_iter().map(|live| live.uid.clone()).collect()
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;

    /// Its name is its UID too. Each owner is a Widget.
    pub fn live(group: &str, kind: &str, name: &str, owners: &[&str]) -> LiveObject {
        let owner = |uid| json!({"apiVersion": "example.com/v1", "kind": "Widget", "name": uid, "uid": uid});
        let owners = Vec::from_iter(owners.iter().map(owner));
        let metadata =
            json!({"name": name, "namespace": "ns", "uid": name, "ownerReferences": owners});
        LiveObject::new(
            &Resource::new(group, "v1", "", kind, true).into(),
            &metadata,
        )
    }

    #[test]
    fn an_object_is_garbage_only_if_every_owner_is_known_to_go() {
        let widget = |name, owners: &[&str]| live("example.com", "Widget", name, owners);
        let mut inventory = Inventory {
            objects: vec![
                widget("ours", &[]),
                widget("theirs", &[]),
                widget("grandchild", &["child", "ours"]),
                widget("child", &["ours"]),
                widget("shared", &["ours", "theirs"]),
                widget("orphan", &["deleted"]),
                widget("hen", &["egg"]),
                widget("egg", &["hen"]),
            ],
            ..Inventory::default()
        };
        let set = |names: &str| Uids::from_iter(names.split(' ').map(String::from));
        let garbage = |inventory: &Inventory| uids(inventory.ownership().garbage(&set("ours")));
        assert_eq!(garbage(&inventory), set("child grandchild"));
        inventory
            .listed
            .insert(("example.com".into(), "Widget".into(), Some("ns".into())));
        assert_eq!(garbage(&inventory), set("child grandchild orphan"));
        let descendants = inventory.ownership().descendants(&set("ours"));
        assert_eq!(uids(descendants), set("child grandchild shared"));
    }
}
