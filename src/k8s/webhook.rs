//! Admission webhooks, conversion webhooks and aggregated APIs, as one type.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use url::Url;

use super::objects::{
    ApiService, ClientConfig, Configuration, Crd, MatchCondition, WebhookEntry, condition,
};
pub use super::rule::Rule;
use super::selector::Selector;

/// What the API server calls a webhook for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// An entry of a MutatingWebhookConfiguration.
    Mutating,
    /// An entry of a ValidatingWebhookConfiguration.
    Validating,
    /// The conversion webhook of a CustomResourceDefinition.
    Conversion,
    /// An aggregated API.
    ApiService,
}

impl Kind {
    pub(crate) const ALL: [Self; 4] = [
        Self::Mutating,
        Self::Validating,
        Self::Conversion,
        Self::ApiService,
    ];
    pub(crate) const ADMISSION: [Self; 2] = [Self::Mutating, Self::Validating];

    pub(crate) fn short_name(self) -> &'static str {
        match self {
            Self::Mutating => "mwc",
            Self::Validating => "vwc",
            Self::Conversion => "crd",
            Self::ApiService => "apiservice",
        }
    }

    /// The kind of the object that registers it.
    pub(crate) fn object_kind(self) -> &'static str {
        match self {
            Self::Mutating => "MutatingWebhookConfiguration",
            Self::Validating => "ValidatingWebhookConfiguration",
            Self::Conversion => "CustomResourceDefinition",
            Self::ApiService => "APIService",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Destination {
    Service {
        namespace: String,
        name: String,
        port: u16,
    },
    Url(String),
}

impl Destination {
    pub fn needs_cluster_dns(&self) -> bool {
        let host = self.host();
        matches!(self, Self::Url(_))
            && (host.ends_with(".svc")
                || host.contains(".svc.")
                || host.ends_with(".cluster.local"))
    }

    /// The name that the certificate must have, whatever address is dialled.
    pub fn host(&self) -> String {
        match self {
            Self::Service {
                namespace, name, ..
            } => format!("{name}.{namespace}.svc"),
            Self::Url(url) => Url::parse(url)
                .ok()
                .and_then(|url| Some(url.host_str()?.trim_matches(['[', ']']).into()))
                .unwrap_or_default(),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service {
                namespace, name, ..
            } => write!(f, "Service {namespace}/{name}"),
            Self::Url(url) => f.write_str(url),
        }
    }
}

/// Which requests an admission webhook sees.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Coverage {
    pub rules: Vec<Rule>,
    pub namespace_selector: Selector,
    pub object_selector: Selector,
    /// `matchPolicy: Equivalent`.
    pub equivalent: bool,
    pub conditions: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Admission {
        coverage: Coverage,
        fail_open: bool,
        /// `sideEffects` is `Some` or `Unknown`, so no review is harmless.
        side_effects: bool,
    },
    Conversion {
        group: String,
        plural: String,
        kind: String,
        namespaced: bool,
        storage: String,
        /// The served versions other than the storage version.
        others: Vec<String>,
        /// The versions other than that in which objects may still be stored, served or not.
        stored: Vec<String>,
    },
    Aggregated {
        group: String,
        version: String,
        available: bool,
    },
}

/// Everything that decides how the API server calls one webhook. Evidence is void once any of it changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Webhook {
    pub kind: Kind,
    pub configuration: String,
    pub name: String,
    pub destination: Destination,
    /// The path on a Service; a URL has its own.
    pub path: String,
    /// In base64. `None` where the API server does not verify the certificate.
    pub ca_bundle: Option<Arc<str>>,
    pub timeout: Duration,
    /// The first review version in its list that the API server knows.
    pub review_version: Option<ReviewVersion>,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReviewVersion {
    V1,
    V1beta1,
}

impl ReviewVersion {
    fn first_known(versions: &[String]) -> Option<Self> {
        versions.iter().find_map(|version| {
            [Self::V1, Self::V1beta1]
                .into_iter()
                .find(|known| known.name() == version)
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::V1 => "v1",
            Self::V1beta1 => "v1beta1",
        }
    }
}

impl Webhook {
    fn new(kind: Kind, owner: &str, client: &ClientConfig, role: Role) -> Self {
        let destination = match &client.service {
            Some(service) => Destination::Service {
                namespace: service.namespace.clone(),
                name: service.name.clone(),
                port: service.port.unwrap_or(443),
            },
            None => Destination::Url(client.url.clone().unwrap_or_default()),
        };
        Self {
            kind,
            configuration: owner.into(),
            name: owner.into(),
            destination,
            path: client
                .service
                .as_ref()
                .map(|service| service.path.clone())
                .unwrap_or_default(),
            ca_bundle: Some(client.ca_bundle.clone()),
            timeout: Duration::from_secs(30),
            review_version: None,
            role,
        }
    }

    pub fn admission(kind: Kind, configuration: &Configuration, entry: &WebhookEntry) -> Self {
        let coverage = Coverage {
            rules: entry.rules.clone(),
            namespace_selector: entry.namespace_selector.clone(),
            object_selector: entry.object_selector.clone(),
            equivalent: entry.match_policy != "Exact",
            conditions: entry
                .match_conditions
                .iter()
                .map(|MatchCondition { expression }| expression.clone())
                .collect(),
        };
        let role = Role::Admission {
            coverage,
            fail_open: entry.failure_policy == "Ignore",
            side_effects: matches!(entry.side_effects.as_str(), "Some" | "Unknown"),
        };
        Self {
            name: entry.name.clone(),
            timeout: Duration::from_secs(entry.timeout_seconds.unwrap_or(10).clamp(1, 30)),
            review_version: ReviewVersion::first_known(&entry.admission_review_versions),
            ..Self::new(
                kind,
                &configuration.metadata.name,
                &entry.client_config,
                role,
            )
        }
    }

    /// `None` for a CRD that converts without a webhook.
    pub fn conversion(crd: &Crd) -> Option<Self> {
        let (spec, webhook) = (&crd.spec, crd.spec.conversion.webhook.as_ref()?);
        let storage = &spec.versions.iter().find(|version| version.storage)?.name;
        let role = Role::Conversion {
            group: spec.group.clone(),
            plural: spec.names.plural.clone(),
            kind: spec.names.kind.clone(),
            namespaced: spec.scope == "Namespaced",
            stored: crd
                .status
                .stored_versions
                .iter()
                .filter(|version| *version != storage)
                .cloned()
                .collect(),
            storage: storage.clone(),
            others: spec
                .versions
                .iter()
                .filter(|v| v.served && !v.storage)
                .map(|v| v.name.clone())
                .collect(),
        };
        Some(Self {
            review_version: ReviewVersion::first_known(&webhook.conversion_review_versions),
            ..Self::new(
                Kind::Conversion,
                &crd.metadata.name,
                &webhook.client_config,
                role,
            )
        })
    }

    /// `None` for an API that the API server serves itself.
    pub fn aggregated(api: &ApiService) -> Option<Self> {
        let spec = &api.spec;
        let client = ClientConfig {
            service: Some(spec.service.clone()?),
            ..ClientConfig::default()
        };
        let role = Role::Aggregated {
            group: spec.group.clone(),
            version: spec.version.clone(),
            available: condition(&api.status.conditions, "Available")
                .is_some_and(|available| available.holds()),
        };
        Some(Self {
            ca_bundle: (!spec.insecure_skip_tls_verify).then(|| spec.ca_bundle.clone()),
            timeout: Duration::from_secs(5),
            ..Self::new(Kind::ApiService, &api.metadata.name, &client, role)
        })
    }

    /// The configuration, CRD or APIService that registers it, as a command line names that.
    pub fn target(&self) -> String {
        format!("{}/{}", self.kind.short_name(), self.configuration)
    }

    pub fn coverage(&self) -> Option<&Coverage> {
        match &self.role {
            Role::Admission { coverage, .. } => Some(coverage),
            _ => None,
        }
    }

    /// The path as the API server requests it: cleaned, with no slash at its end.
    pub fn url_path(&self) -> String {
        let path = match &self.destination {
            Destination::Service { .. } => self.path.clone(),
            Destination::Url(url) => Url::parse(url)
                .map(|url| url.path().to_owned())
                .unwrap_or_default(),
        };
        format!(
            "/{}",
            path.split('/')
                .filter(|segment| !segment.is_empty())
                .collect::<Vec<_>>()
                .join("/")
        )
    }

    /// Whether this is the URL in the error of a failed call to it.
    pub fn is_called_at(&self, url: &str) -> bool {
        let Ok(url) = Url::parse(url) else {
            return true;
        };
        let is_its_host = match &self.destination {
            // From Kubernetes 1.37 the host may be the address that the Service resolved to.
            Destination::Service { port, .. } => url.domain().is_none_or(|host| {
                host == self.destination.host() && url.port_or_known_default() == Some(*port)
            }),
            Destination::Url(given) => {
                Url::parse(given).is_ok_and(|given| given.origin() == url.origin())
            }
        };
        is_its_host && url.path() == self.url_path()
    }

    /// Whether the API server reaches both by one path, and trusts the same certificates there.
    pub fn shares_backend(&self, other: &Self) -> bool {
        self.destination == other.destination && self.ca_bundle == other.ca_bundle
    }

    pub fn fails_open(&self) -> bool {
        matches!(
            self.role,
            Role::Admission {
                fail_open: true,
                ..
            }
        )
    }

    pub fn has_no_rules(&self) -> bool {
        self.coverage()
            .is_some_and(|coverage| coverage.rules.is_empty())
    }

    pub fn lacks_ca_bundle(&self) -> bool {
        self.ca_bundle.as_deref() == Some("")
    }
}

/// One address behind a Service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    pub pod: Option<PodName>,
    pub address: SocketAddr,
    pub ready: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}
