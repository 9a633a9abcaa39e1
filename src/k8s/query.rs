//! What the gate can ask the API server for, and the errors that it can get instead.

use std::net::SocketAddr;
use std::time::Duration;

use super::objects::Meta;
use super::permission::Permission;
use super::request::api_path;
use super::selector::Labels;
use super::webhook::Kind;

/// Which API server a request goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Server {
    /// Whichever answers at the kubeconfig's address.
    Any,
    /// The kubeconfig's address, where it is known to lead to a single API server.
    Only,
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
    Certificates,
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
            Self::Certificates => ("cert-manager.io", "certificates"),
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
    /// Objects that have all of these labels.
    Labels(Labels),
    /// As kubectl's `-l`.
    Selector(String),
    /// Events of type Warning.
    Warnings,
}

impl Filter {
    /// Applies a filter by name or labels to an object from a wider list.
    pub fn admits(&self, object: &Meta) -> bool {
        match self {
            Self::Name(name) => object.name == *name,
            Self::Labels(labels) => labels
                .iter()
                .all(|(key, value)| object.labels.get(key) == Some(value)),
            Self::All | Self::Selector(_) | Self::Warnings => true,
        }
    }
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
    /// The names and labels in the list at this path. It is asked for once, and any error is final.
    Labels(String),
    /// Whether this API server can be dialled, and accepts the credentials.
    Server(Server),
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
            Self::Server(_) => Permission::url("/api"),
            Self::Labels(path) => Permission::url(path),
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

/// Why a request to the API server brought nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    /// A 403, with the user that the API server names, if it does.
    #[error("the API server refuses this account (403)")]
    Forbidden(String),
    #[error("the API server does not serve it (404)")]
    NotFound,
    /// A 429, with its `Retry-After`.
    #[error("the API server answers 429: too many requests")]
    Throttled(Duration),
    /// Any other status, with its message.
    #[error("the API server {}", answers(*.0, .1))]
    Status(u16, String),
    /// The kubeconfig or its plugin gave nothing to send.
    #[error("there are no credentials for the API server: {0}")]
    Credentials(String),
    #[error("cannot reach the API server: {0}")]
    Connect(String),
    #[error("the API server's answer cannot be read: {0}")]
    Decode(String),
    #[error("the API server does not answer")]
    TimedOut,
    /// The gate could not open a socket, so nothing was sent.
    #[error("the gate has run out of file descriptors")]
    OutOfDescriptors,
}

fn answers(code: u16, message: &str) -> String {
    match code {
        401 => "does not accept the credentials (401)".into(),
        _ => format!("answers {code}: {message}"),
    }
}
