//! A bundle's objects, each with its resource and namespace, and found by name.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::pods::Pods;
use super::{Context, StepId};
use crate::k8s::Error;
use crate::k8s::kinds;
use crate::k8s::objects::Crd;
use crate::k8s::request::{Manifest, Resource};
use crate::k8s::text::printable;
use crate::k8s::webhook::Kind;

pub const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(Clone, Debug)]
pub struct Object {
    pub manifest: Manifest,
    pub resource: Arc<Resource>,
    /// `None` if its kind lives in none, whatever the file says.
    pub namespace: Option<String>,
    /// Whether the bundle has the CRD of its kind.
    pub is_defined_here: bool,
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

    /// The kind of webhook that an object of its kind can register.
    pub fn registers(&self) -> Option<Kind> {
        let is_it = |kind: &Kind| self.is(registry(*kind).0, kind.object_kind());
        Kind::ALL.into_iter().find(is_it)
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
    const ADMISSION: &str = "admissionregistration.k8s.io";
    match kind {
        Kind::Mutating => (ADMISSION, "mutatingwebhookconfigurations"),
        Kind::Validating => (ADMISSION, "validatingwebhookconfigurations"),
        Kind::Conversion => ("apiextensions.k8s.io", "customresourcedefinitions"),
        Kind::ApiService => ("apiregistration.k8s.io", "apiservices"),
    }
}

pub struct Bundle {
    pub objects: Vec<Object>,
    /// For each object, the pods that it is or makes.
    pub pods: Vec<Option<Box<Pods>>>,
    /// The CRDs, by the group and kind that they define.
    pub definitions: HashMap<(String, String), StepId>,
    pub warnings: Vec<String>,
    /// By group, kind, namespace and name.
    by_name: HashMap<[String; 4], StepId>,
}

impl Bundle {
    pub fn new(manifests: Vec<Manifest>, context: &Context) -> Result<Self, Error> {
        let crds = crds(&manifests)?;
        let key = |resource: &Resource| {
            [&resource.group, &resource.version, &resource.kind].map(String::clone)
        };
        let mut resources: HashMap<[String; 3], Arc<Resource>> = HashMap::new();
        for resource in &context.resources {
            resources.insert(key(resource), Arc::new(resource.clone()));
        }
        for Crd { spec, .. } in crds.values() {
            let (names, namespaced) = (&spec.names, spec.scope == "Namespaced");
            for version in spec.versions.iter().filter(|version| version.served) {
                let (group, version) = (&spec.group, &version.name);
                let resource =
                    Resource::new(group, version, &names.plural, &names.kind, namespaced);
                resources.insert(key(&resource), Arc::new(resource));
            }
        }
        let mut bundle = Self {
            objects: Vec::with_capacity(manifests.len()),
            pods: Vec::new(),
            definitions: HashMap::new(),
            warnings: Vec::new(),
            by_name: HashMap::with_capacity(manifests.len()),
        };
        for manifest in manifests {
            let kind = (manifest.group.clone(), manifest.kind.clone());
            let definition = crds.get(&kind);
            if let Some(crd) = definition {
                require_served(crd, &manifest)?;
            }
            let resource = resources
                .entry([kind.0, manifest.version.clone(), kind.1])
                .or_insert_with(|| Arc::new(kinds::guess(&manifest)))
                .clone();
            let namespace = manifest.namespace.as_ref().unwrap_or(&context.namespace);
            bundle.insert(Object {
                namespace: resource.namespaced.then(|| namespace.clone()),
                is_defined_here: definition.is_some(),
                resource,
                manifest,
            });
        }
        for (kind, crd) in crds {
            if let Some(step) = bundle.registration(Kind::Conversion, &crd.metadata.name) {
                bundle.definitions.insert(kind, step);
            }
        }
        bundle.pods = bundle.objects.iter().map(Pods::of).collect();
        Ok(bundle)
    }

    /// An object that is given twice ends up as its last copy, as it does under kubectl.
    fn insert(&mut self, object: Object) {
        let Manifest { group, kind, .. } = &object.manifest;
        if object.manifest.name.is_some() {
            let key = [group, kind, object.scope(), object.name()].map(String::from);
            let step = *self.by_name.entry(key).or_insert(self.objects.len());
            if let Some(earlier) = self.objects.get_mut(step) {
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

    /// `namespace` is empty for a kind that lives in none.
    pub fn find(&self, group: &str, kind: &str, namespace: &str, name: &str) -> Option<StepId> {
        let key = [group, kind, namespace, name].map(String::from);
        self.by_name.get(&key).copied()
    }

    pub fn registration(&self, kind: Kind, name: &str) -> Option<StepId> {
        self.find(registry(kind).0, kind.object_kind(), "", name)
    }

    pub fn each(&self) -> impl Iterator<Item = (StepId, &Object)> {
        self.objects.iter().enumerate()
    }

    /// The objects that are or make pods.
    pub fn workloads(&self) -> impl Iterator<Item = (StepId, &Object, &Pods)> {
        self.each()
            .filter_map(|(step, object)| Some((step, object, self.pods[step].as_deref()?)))
    }
}

/// The part of an object that the plan depends on. To pass over one that is malformed would be to misorder it.
pub fn decoded<T: serde::de::DeserializeOwned>(manifest: &Manifest) -> Result<T, Error> {
    serde_json::from_value(manifest.raw.value()).map_err(|error| {
        let reason = format!("this {} is malformed: {error}", manifest.kind);
        Error::file(&manifest.place, None, reason)
    })
}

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
