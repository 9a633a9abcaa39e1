//! What the gate has read from the cluster, query by query.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use jiff::Timestamp;

use super::cause::{Cause, Finding};
use super::objects::*;
use super::permission::Permission;
use super::subject::{Template, api_path};
use super::webhook::Kind;

/// Which API server a request goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Server {
    /// Whichever answers at the kubeconfig's address.
    Any,
    /// One of those behind the Service `default/kubernetes`.
    At(SocketAddr),
}

/// A resource that the gate watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Watched {
    Registrations(Kind),
    Namespaces,
    Services,
    EndpointSlices,
    Pods,
    Deployments,
    ReplicaSets,
    StatefulSets,
    DaemonSets,
    Events,
    NetworkPolicies,
}

impl Watched {
    /// The API group and plural. All are served at `v1`.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Registrations(Kind::Mutating) => (
                "admissionregistration.k8s.io",
                "mutatingwebhookconfigurations",
            ),
            Self::Registrations(Kind::Validating) => (
                "admissionregistration.k8s.io",
                "validatingwebhookconfigurations",
            ),
            Self::Registrations(Kind::Conversion) => {
                ("apiextensions.k8s.io", "customresourcedefinitions")
            }
            Self::Registrations(Kind::ApiService) => ("apiregistration.k8s.io", "apiservices"),
            Self::Namespaces => ("", "namespaces"),
            Self::Services => ("", "services"),
            Self::EndpointSlices => ("discovery.k8s.io", "endpointslices"),
            Self::Pods => ("", "pods"),
            Self::Deployments => ("apps", "deployments"),
            Self::ReplicaSets => ("apps", "replicasets"),
            Self::StatefulSets => ("apps", "statefulsets"),
            Self::DaemonSets => ("apps", "daemonsets"),
            Self::Events => ("", "events"),
            Self::NetworkPolicies => ("networking.k8s.io", "networkpolicies"),
        }
    }

    pub fn permission(self, namespace: Option<&str>) -> Permission {
        let (group, plural) = self.names();
        Permission::new(&["list", "watch"], group, plural, namespace)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Filter {
    All,
    Name(String),
    Labels(String),
    /// Events of type Warning.
    Warnings,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Query {
    Watch {
        what: Watched,
        namespace: Option<String>,
        filter: Filter,
    },
    /// The served API groups.
    Groups,
    /// The resources of one group and version.
    Resources(String, String),
    /// Objects that fit the schemas of the CRD with this name.
    Samples(String),
}

impl Query {
    pub fn cluster(what: Watched, filter: Filter) -> Self {
        Self::Watch {
            what,
            namespace: None,
            filter,
        }
    }

    pub fn within(namespace: &str, what: Watched, filter: Filter) -> Self {
        Self::Watch {
            what,
            namespace: Some(namespace.into()),
            filter,
        }
    }

    /// Whether a change to what it finds can send a call elsewhere.
    pub fn voids_evidence(&self) -> bool {
        let Self::Watch { what, .. } = self else {
            return false;
        };
        matches!(
            what,
            Watched::Registrations(Kind::Mutating | Kind::Validating)
                | Watched::Services
                | Watched::EndpointSlices
        )
    }

    pub fn permission(&self) -> Permission {
        match self {
            Self::Watch {
                what,
                namespace,
                filter: Filter::Name(name),
            } => what.permission(namespace.as_deref()).named([name.clone()]),
            Self::Watch {
                what, namespace, ..
            } => what.permission(namespace.as_deref()),
            Self::Groups => Permission::url("/apis"),
            Self::Resources(group, version) => Permission::url(&api_path(group, version)),
            Self::Samples(_) => Permission::new(
                &["get"],
                "apiextensions.k8s.io",
                "customresourcedefinitions",
                None,
            ),
        }
    }
}

/// Objects for each version of a CRD, the likeliest to pass validation first. Empty where none could be built.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Samples(pub BTreeMap<String, Vec<Template>>);

/// A type that a snapshot holds.
pub trait Stored: Into<Object> {
    fn within(object: &Object) -> Option<&Self>;
}

macro_rules! stored {
    (watched: $($watched:ident)*; fetched: $($fetched:ident)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Object {
            $($watched(Box<$watched>),)*
            $($fetched(Box<$fetched>),)*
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
                Self::$type(Box::new(object))
            }
        }

        impl Stored for $type {
            fn within(object: &Object) -> Option<&Self> {
                if let Object::$type(object) = object { Some(object) } else { None }
            }
        }
    )*};
}

stored! {
    watched: Configuration Crd ApiService Namespace Service EndpointSlice Pod Workload Event NetworkPolicy;
    fetched: GroupList ResourceList Samples
}

/// Why a request to the API server brought nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ApiError {
    Forbidden,
    NotFound,
    /// It answered with another error.
    Status(u16, String),
    /// The kubeconfig or its plugin gave nothing to send.
    Credentials(String),
    /// The connection failed.
    Connect(String),
    /// Its answer cannot be read.
    Decode(String),
    TimedOut,
}

impl ApiError {
    /// What to tell the user, given the permission that the request needed.
    pub fn finding(&self, permission: &Permission) -> Finding {
        let rule = &permission.rule;
        let what = rule
            .resources
            .iter()
            .chain(&rule.non_resource_urls)
            .next()
            .map_or("", String::as_str);
        let unreachable = |message: String| Finding::new(Cause::ClusterUnreachable, message);
        match self {
            Self::Forbidden => {
                let verbs = rule.verbs.join(" and ");
                Finding::new(
                    Cause::PermissionMissing,
                    format!("this account may not {verbs} {what}"),
                )
                .fix(format!("add {permission}"))
            }
            Self::NotFound => unreachable(format!("the API server does not serve {what}")),
            Self::Status(401, _) => {
                unreachable("the API server does not accept the credentials (401)".into())
            }
            Self::Status(code, message) => {
                unreachable(format!("the API server answers {code}: {message}"))
            }
            Self::Credentials(why) => unreachable(format!(
                "there are no credentials for the API server: {why}"
            )),
            Self::Connect(why) => unreachable(format!("cannot reach the API server: {why}")),
            Self::Decode(why) => {
                unreachable(format!("the API server's answer cannot be read: {why}"))
            }
            Self::TimedOut => unreachable("the API server does not answer".into()),
        }
        .unknown()
    }
}

/// News about one query.
#[derive(Debug)]
pub enum Update {
    /// The whole answer, and the API server's clock when it was given.
    Listed(Vec<Object>, Option<Timestamp>),
    Applied(Object),
    Deleted(Object),
    /// The watch has ended, so changes go unseen until the next list.
    Interrupted,
    Failed(ApiError),
}

#[derive(Debug, Default)]
pub struct Read {
    /// By name. They outlive a passing error, so that the last known cause can still be told.
    pub objects: Option<BTreeMap<String, Object>>,
    pub error: Option<ApiError>,
    pub interrupted: bool,
    pub listed_at: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub struct Snapshot(BTreeMap<Query, Read>);

impl Snapshot {
    pub fn get(&self, query: &Query) -> Option<&Read> {
        self.0.get(query)
    }

    pub fn forget(&mut self, query: &Query) {
        self.0.remove(query);
    }

    pub fn apply(&mut self, query: Query, update: Update) {
        let name = |object: &Object| {
            object
                .metadata()
                .map(|meta| meta.name.clone())
                .unwrap_or_default()
        };
        let read = self.0.entry(query).or_default();
        match update {
            Update::Listed(objects, listed_at) => {
                let objects = objects
                    .into_iter()
                    .map(|object| (name(&object), object))
                    .collect();
                *read = Read {
                    objects: Some(objects),
                    error: None,
                    interrupted: false,
                    listed_at,
                };
            }
            Update::Applied(object) => drop(
                read.objects
                    .get_or_insert_default()
                    .insert(name(&object), object),
            ),
            Update::Deleted(object) => {
                drop(read.objects.get_or_insert_default().remove(&name(&object)))
            }
            Update::Interrupted => read.interrupted = true,
            Update::Failed(error) => {
                if matches!(error, ApiError::Forbidden | ApiError::NotFound) {
                    read.objects = None;
                }
                (read.error, read.interrupted) = (Some(error), false);
            }
        }
    }
}
