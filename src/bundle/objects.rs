//! A bundle's objects, each with its resource and namespace, and found by name or by label.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::ops::Index;
use std::sync::Arc;

use super::facts::ClusterFacts;
use super::pods::Pods;
use crate::k8s::objects::{Crd, Service};
use crate::k8s::request::{Manifest, Resource};
use crate::k8s::selector::Labels;
use crate::k8s::snapshot::Watched;
use crate::k8s::text::printable;
use crate::k8s::webhook::Kind;
use crate::k8s::{Error, kinds};

pub const RBAC: &str = "rbac.authorization.k8s.io";

/// An object's place in the files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(pub usize);

#[derive(Clone, Debug)]
pub struct Object {
    pub manifest: Manifest,
    pub resource: Arc<Resource>,
    /// `None` if its kind lives in none, whatever the file says.
    pub namespace: Option<String>,
    /// The CRD of its kind, if the bundle has that.
    pub definition: Option<ObjectId>,
    /// Whether the cluster is known to serve its kind already.
    pub is_served: bool,
    /// The pods that it is or makes.
    pub pods: Option<Box<Pods>>,
}

impl Object {
    /// Empty if the API server is to generate it.
    pub fn name(&self) -> &str {
        self.manifest.name.as_deref().unwrap_or_default()
    }

    /// Its namespace, or the empty string.
    pub fn scope(&self) -> &str {
        self.namespace.as_deref().unwrap_or_default()
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.manifest.kind == kind && self.manifest.group == group
    }

    pub fn is_custom(&self) -> bool {
        !kinds::is_built_in_group(&self.manifest.group)
    }

    /// Whether its plural and scope come from nothing but the conventions of naming.
    pub fn has_guessed_resource(&self) -> bool {
        self.is_custom() && !self.is_served && self.definition.is_none()
    }

    /// The kind of webhook that an object of its kind can register.
    pub fn registers(&self) -> Option<Kind> {
        let is_registry = |kind: &Kind| self.is(registry(*kind).0, kind.object_kind());
        Kind::ALL.into_iter().find(is_registry)
    }

    /// Whether it is a Mutating- or ValidatingWebhookConfiguration.
    pub fn is_configuration(&self) -> bool {
        matches!(self.registers(), Some(Kind::Mutating | Kind::Validating))
    }

    pub fn path(&self) -> String {
        self.resource
            .object_path(self.namespace.as_deref(), self.name())
    }

    /// As kubectl reports it: `deployment.apps/web`.
    pub fn kubectl_name(&self) -> String {
        let Manifest { group, kind, .. } = &self.manifest;
        let dot = if group.is_empty() { "" } else { "." };
        let kind = kind.to_lowercase();
        printable(&format!("{kind}{dot}{group}/{}", self.name()))
    }
}

/// `Deployment shop/web`.
impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Manifest { kind, place, .. } = &self.manifest;
        let text = match (&self.namespace, &self.manifest.name) {
            (_, None) => format!("{kind} at {place}"),
            (Some(namespace), Some(name)) => format!("{kind} {namespace}/{name}"),
            (None, Some(name)) => format!("{kind} {name}"),
        };
        f.write_str(&printable(&text))
    }
}

/// The API group and resource of the objects that register a kind of webhook.
pub fn registry(kind: Kind) -> (&'static str, &'static str) {
    Watched::Registrations(kind).names()
}

/// Objects by some key, each list in the order of the files.
pub struct ObjectIndex<K>(HashMap<K, Vec<ObjectId>>);

impl<K> Default for ObjectIndex<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash> ObjectIndex<K> {
    pub fn add(&mut self, key: K, object: ObjectId) {
        let objects = self.0.entry(key).or_default();
        if objects.last() != Some(&object) {
            objects.push(object);
        }
    }

    pub fn get(&self, key: &K) -> &[ObjectId] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }
}

#[derive(Default)]
pub struct Bundle {
    pub objects: Vec<Object>,
    /// The namespace of objects that name none.
    pub namespace: String,
    pub warnings: Vec<String>,
    /// By group, kind, namespace and name.
    by_name: HashMap<[String; 4], ObjectId>,
    /// By group, kind and namespace.
    by_kind: ObjectIndex<[String; 3]>,
    /// Workloads, by their namespace and the key and value of each label of their pods.
    by_pod_label: ObjectIndex<[String; 3]>,
}

impl Index<ObjectId> for Bundle {
    type Output = Object;

    fn index(&self, id: ObjectId) -> &Object {
        &self.objects[id.0]
    }
}

impl Bundle {
    pub fn new(manifests: Vec<Manifest>, facts: &ClusterFacts) -> Result<Self, Error> {
        let crds = crds(&manifests)?;
        let key = |group: &str, version: &str, kind: &str| [group, version, kind].map(String::from);
        // Each resource, and whether the cluster serves it.
        let mut resources = HashMap::new();
        for resource in &facts.resources {
            let key = key(&resource.group, &resource.version, &resource.kind);
            resources.insert(key, (Arc::new(resource.clone()), true));
        }
        for Crd { spec, .. } in crds.values() {
            let (group, names, namespaced) = (&spec.group, &spec.names, spec.scope == "Namespaced");
            for version in spec.versions.iter().filter(|version| version.served) {
                let key = key(group, &version.name, &names.kind);
                let resource =
                    Resource::new(group, &version.name, &names.plural, &names.kind, namespaced);
                let is_served = resources.contains_key(&key);
                resources.insert(key, (Arc::new(resource), is_served));
            }
        }
        let mut bundle = Self {
            namespace: facts.namespace.clone(),
            ..Self::default()
        };
        for manifest in manifests {
            let (resource, is_served) = resources
                .entry(key(&manifest.group, &manifest.version, &manifest.kind))
                .or_insert_with(|| (Arc::new(kinds::guess(&manifest)), false));
            let namespace = manifest.namespace.as_ref().unwrap_or(&facts.namespace);
            bundle.insert(Object {
                namespace: resource.namespaced.then(|| namespace.clone()),
                definition: None,
                is_served: *is_served,
                pods: Pods::of(&manifest),
                resource: resource.clone(),
                manifest,
            });
        }
        for index in 0..bundle.objects.len() {
            let manifest = &bundle.objects[index].manifest;
            if let Some(crd) = crds.get(&(manifest.group.clone(), manifest.kind.clone())) {
                require_served(crd, manifest)?;
                let definition = bundle.registration(Kind::Conversion, &crd.metadata.name);
                bundle.objects[index].definition = definition;
            }
            bundle.index_object(ObjectId(index));
        }
        Ok(bundle)
    }

    /// An object that is given twice ends up as its last copy, as it does under kubectl.
    fn insert(&mut self, object: Object) {
        let Manifest { group, kind, .. } = &object.manifest;
        if object.manifest.name.is_some() {
            let key = [group, kind, object.scope(), object.name()].map(String::from);
            let next = ObjectId(self.objects.len());
            let id = *self.by_name.entry(key).or_insert(next);
            if let Some(earlier) = self.objects.get_mut(id.0) {
                if earlier.manifest.raw != object.manifest.raw {
                    let (old, new) = (&earlier.manifest.place, &object.manifest.place);
                    let warning = format!("{object} at {new} replaces the one at {old}");
                    self.warnings.push(printable(&warning));
                }
                *earlier = object;
                return;
            }
        }
        self.objects.push(object);
    }

    fn index_object(&mut self, id: ObjectId) {
        let object = &self.objects[id.0];
        let key = [
            &object.manifest.group,
            &object.manifest.kind,
            object.scope(),
        ];
        self.by_kind.add(key.map(String::from), id);
        for (key, value) in object.pods.iter().flat_map(|pods| &pods.pod.labels) {
            let key = [object.scope(), key, value].map(String::from);
            self.by_pod_label.add(key, id);
        }
    }

    /// `namespace` is empty for a kind that lives in none.
    pub fn find(&self, group: &str, kind: &str, namespace: &str, name: &str) -> Option<ObjectId> {
        let key = [group, kind, namespace, name].map(String::from);
        self.by_name.get(&key).copied()
    }

    pub fn registration(&self, kind: Kind, name: &str) -> Option<ObjectId> {
        self.find(registry(kind).0, kind.object_kind(), "", name)
    }

    pub fn of_kind(&self, group: &str, kind: &str, namespace: &str) -> &[ObjectId] {
        let key = [group, kind, namespace].map(String::from);
        self.by_kind.get(&key)
    }

    pub fn each(&self) -> impl Iterator<Item = (ObjectId, &Object)> {
        (0..).map(ObjectId).zip(&self.objects)
    }

    /// The objects that are or make pods.
    pub fn workloads(&self) -> impl Iterator<Item = (ObjectId, &Object, &Pods)> {
        self.each()
            .filter_map(|(id, object)| Some((id, object, object.pods.as_deref()?)))
    }

    /// The workloads whose pods have all of a Service's selector. An empty one selects none.
    pub fn selected_by(&self, namespace: &str, selector: &Labels) -> Vec<ObjectId> {
        let with_label = |(key, value): (&String, &String)| {
            let key = [namespace, key, value].map(String::from);
            self.by_pod_label.get(&key)
        };
        let lists: Vec<&[ObjectId]> = selector.iter().map(with_label).collect();
        let shortest = lists.iter().min_by_key(|list| list.len());
        let mut workloads = shortest.map(|list| list.to_vec()).unwrap_or_default();
        workloads.retain(|id| lists.iter().all(|list| list.binary_search(id).is_ok()));
        workloads
    }

    pub fn workloads_behind(&self, service: ObjectId) -> Vec<ObjectId> {
        let Service { spec, .. } = self[service].manifest.raw.decode().unwrap_or_default();
        self.selected_by(self[service].scope(), &spec.selector)
    }
}

/// The part of an object that a plan depends on. To pass over one that is malformed would be to misorder it.
pub fn decoded<T: serde::de::DeserializeOwned>(manifest: &Manifest) -> Result<T, Error> {
    serde_json::from_value(manifest.raw.value()).map_err(|error| {
        let reason = format!("this {} is malformed: {error}", manifest.kind);
        Error::file(&manifest.place, None, reason)
    })
}

/// By the group and kind that they define.
fn crds(manifests: &[Manifest]) -> Result<HashMap<(String, String), Crd>, Error> {
    let mut crds = HashMap::new();
    for manifest in manifests {
        if manifest.kind == Kind::Conversion.object_kind()
            && manifest.group == registry(Kind::Conversion).0
        {
            let crd: Crd = match manifest.raw.decode() {
                Some(crd) => crd,
                None => decoded(manifest)?,
            };
            crds.insert((crd.spec.group.clone(), crd.spec.names.kind.clone()), crd);
        }
    }
    Ok(crds)
}

fn require_served(crd: &Crd, manifest: &Manifest) -> Result<(), Error> {
    let mut versions = crd.spec.versions.iter();
    if versions.any(|version| version.served && version.name == manifest.version) {
        return Ok(());
    }
    let (name, version) = (&crd.metadata.name, &manifest.version);
    let reason = format!("the CustomResourceDefinition {name} does not serve version {version}");
    Err(Error::file(&manifest.place, None, reason))
}
