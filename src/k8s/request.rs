//! The objects that the gate shows to a webhook.

use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::Id;
use super::permission::Permission;
use super::selector::{Labels, NAMESPACE_NAME};
use super::text::url_encoded;

/// The name of every made-up object.
pub const PROBE_NAME: &str = "webhook-await-probe";

/// An object's content, shared by every request that is made from it. It is kept as JSON text, which
/// takes a fraction of the memory of a tree.
#[derive(Clone, Debug, PartialEq)]
pub struct RawObject {
    id: Id,
    json: Arc<str>,
}

impl RawObject {
    pub fn new(value: Value) -> Self {
        let json = value.to_string();
        Self {
            id: Id::of(&json),
            json: json.into(),
        }
    }

    /// Parses the text again on each call.
    pub fn value(&self) -> Value {
        self.decode().unwrap_or_default()
    }

    /// The fields that `T` names, without building the rest.
    pub fn decode<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&self.json).ok()
    }
}

/// One object from a user's file.
#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    /// The file and line that it starts at.
    pub place: String,
    pub group: String,
    pub version: String,
    pub kind: String,
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub labels: Labels,
    pub raw: RawObject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
        }
    }
}

/// One served version of a resource or subresource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resource {
    pub group: String,
    pub version: String,
    pub plural: String,
    /// Empty for the resource itself.
    pub subresource: String,
    pub kind: String,
    /// The group and version of `kind`, where a subresource has a kind from elsewhere, as `scale` does.
    pub foreign_kind: Option<(String, String)>,
    pub namespaced: bool,
    pub operations: Vec<Operation>,
    /// Every version that its CRD lists, served or not. Empty where that is not known.
    pub listed_versions: Vec<String>,
}

pub fn api_version(group: &str, version: &str) -> String {
    if group.is_empty() {
        version.to_owned()
    } else {
        format!("{group}/{version}")
    }
}

pub fn api_path(group: &str, version: &str) -> String {
    match group {
        "" => format!("/api/{}", url_encoded(version)),
        _ => format!("/apis/{}/{}", url_encoded(group), url_encoded(version)),
    }
}

/// Whether the gate must keep a kind away from the API server even in a dry run: secrets, tokens and RBAC.
pub fn is_sensitive(group: &str, kind: &str) -> bool {
    matches!((group, kind), ("", "Secret" | "TokenRequest"))
        || matches!(
            group,
            "rbac.authorization.k8s.io"
                | "authentication.k8s.io"
                | "authorization.k8s.io"
                | "oauth.openshift.io"
        )
}

impl Resource {
    pub fn new(group: &str, version: &str, plural: &str, kind: &str, namespaced: bool) -> Self {
        Self {
            group: group.into(),
            version: version.into(),
            plural: plural.into(),
            kind: kind.into(),
            namespaced,
            operations: vec![Operation::Create, Operation::Update, Operation::Delete],
            ..Self::default()
        }
    }

    pub fn is_namespace(&self) -> bool {
        self.group.is_empty() && self.plural == "namespaces"
    }

    pub fn kind_group_version(&self) -> (&str, &str) {
        self.foreign_kind
            .as_ref()
            .map_or((&self.group, &self.version), |(group, version)| {
                (group, version)
            })
    }

    /// The path of its collection, in one namespace or in all.
    pub fn path(&self, namespace: Option<&str>) -> String {
        let scope = namespace.map(|name| format!("/namespaces/{}", url_encoded(name)));
        let root = api_path(&self.group, &self.version);
        format!(
            "{root}{}/{}",
            scope.unwrap_or_default(),
            url_encoded(&self.plural)
        )
    }

    pub fn object_path(&self, namespace: Option<&str>, name: &str) -> String {
        format!("{}/{}", self.path(namespace), url_encoded(name))
    }

    /// `pods` or `pods/status`.
    pub fn full_name(&self) -> String {
        match self.subresource.as_str() {
            "" => self.plural.clone(),
            subresource => format!("{}/{subresource}", self.plural),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    /// From `--probe`.
    Probe,
    /// From `-f`.
    Manifest,
    /// From a write whose object, and so whose labels, the gate has not seen.
    Unseen,
    /// Made up by the gate.
    Built,
}

/// The harmless request that makes the API server call a webhook.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Trigger {
    /// A dry-run create of the object.
    Create,
    /// A dry-run, no-op patch of any existing object that this label selector finds.
    PatchAny(String),
    /// A read of the group version's discovery document.
    Discover,
    /// A list of the stored objects, which makes the API server convert each of them.
    List,
}

/// An object and an operation on it.
#[derive(Clone, Debug)]
pub struct AdmissionRequest {
    pub origin: Origin,
    pub resource: Arc<Resource>,
    pub operation: Operation,
    pub name: String,
    pub labels: Labels,
    pub namespace: Option<String>,
    /// `None` where the gate may not read them.
    pub namespace_labels: Option<Arc<Labels>>,
    pub raw: RawObject,
    /// `None` where there is no harmless one, as for DELETE: then only the gate sends this to the webhook.
    pub trigger: Option<Trigger>,
}

impl AdmissionRequest {
    /// The creation of an object from a file. The namespace counts only for a resource that lives in one.
    pub fn create(
        manifest: &Manifest,
        origin: Origin,
        resource: Arc<Resource>,
        namespace: &str,
        namespace_labels: Option<Arc<Labels>>,
    ) -> Self {
        Self {
            origin,
            operation: Operation::Create,
            name: manifest.name.clone().unwrap_or_else(|| PROBE_NAME.into()),
            labels: manifest.labels.clone(),
            namespace: resource.namespaced.then(|| namespace.into()),
            namespace_labels: namespace_labels.filter(|_| resource.namespaced),
            raw: manifest.raw.clone(),
            trigger: Some(Trigger::Create),
            resource,
        }
    }

    /// Covers the namespace's labels too, since they decide which webhooks a request reached.
    pub fn id(&self) -> Id {
        let Self {
            origin,
            resource,
            operation,
            name,
            labels,
            namespace,
            namespace_labels,
            raw,
            trigger,
        } = self;
        Id::of((
            origin,
            resource,
            operation,
            name,
            labels,
            namespace,
            namespace_labels,
            raw.id,
            trigger,
        ))
    }

    /// The labels that selectors see: the API server adds a Namespace's name to them.
    pub fn effective_labels(&self) -> Labels {
        let mut labels = self.labels.clone();
        if self.resource.is_namespace() {
            labels.insert(NAMESPACE_NAME.into(), self.name.clone());
        }
        labels
    }

    pub fn object(&self) -> Value {
        let mut object = self.raw.decode::<Map<String, Value>>().unwrap_or_default();
        let mut metadata = object
            .get("metadata")
            .and_then(Value::as_object)
            .cloned()
            .unwrap_or_default();
        // A manifest saved from a cluster has fields that a create refuses.
        for field in ["resourceVersion", "uid", "managedFields", "namespace"] {
            metadata.remove(field);
        }
        metadata.insert("name".into(), json!(self.name));
        metadata.extend(
            self.namespace
                .iter()
                .map(|namespace| ("namespace".into(), json!(namespace))),
        );
        let labels = self.effective_labels();
        if !labels.is_empty() {
            metadata.insert("labels".into(), json!(labels));
        }
        let (group, version) = self.resource.kind_group_version();
        object.insert("apiVersion".into(), json!(api_version(group, version)));
        object.insert("kind".into(), json!(self.resource.kind));
        object.insert("metadata".into(), metadata.into());
        object.into()
    }

    pub fn collection_path(&self) -> String {
        self.resource.path(self.namespace.as_deref())
    }

    /// What its request needs.
    pub fn permission(&self) -> Permission {
        let (resource, namespace) = (&self.resource, self.namespace.as_deref());
        match self.trigger {
            Some(Trigger::Discover) => {
                Permission::url(&api_path(&resource.group, &resource.version))
            }
            Some(Trigger::List) => {
                Permission::new(&["list"], &resource.group, &resource.plural, namespace)
            }
            Some(Trigger::PatchAny(_)) => {
                let mut permission = Permission::new(
                    &["list", "patch"],
                    &resource.group,
                    &resource.plural,
                    namespace,
                );
                permission
                    .rule
                    .resources
                    .extend((!resource.subresource.is_empty()).then(|| resource.full_name()));
                permission
            }
            _ => Permission::new(&["create"], &resource.group, &resource.plural, namespace),
        }
    }
}

impl fmt::Display for AdmissionRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.trigger, self.origin) {
            (Some(Trigger::Discover), _) => {
                f.write_str(&api_path(&self.resource.group, &self.resource.version))
            }
            (Some(Trigger::PatchAny(_)), _) => {
                write!(f, "a no-op patch of {}", self.resource.full_name())
            }
            (Some(Trigger::List), _) => write!(f, "a list of the stored {}", self.resource.plural),
            (_, Origin::Built) => write!(f, "a made-up {}", self.resource.kind),
            _ => write!(f, "{} {}", self.resource.kind, self.name),
        }
    }
}
