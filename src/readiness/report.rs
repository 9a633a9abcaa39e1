//! The result of a wait or a check. Serialized, it is the JSON report.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::cause::{Cause, Finding, FindingStatus, Stage, StopGap};
use crate::k8s::Id;
use crate::k8s::pki::expiry::Expiry;
use crate::k8s::webhook::{Kind, Webhook};

/// How strong the evidence is that the API server can call a webhook, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Proof {
    /// Nothing reached it.
    None,
    /// Every replica answered the gate. The API server's path is untried.
    Direct,
    /// Every replica answered the gate, and the API server's Service proxy reached one.
    Routed,
    /// The API server called it.
    Called,
}

impl Proof {
    /// The name that reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Direct => "direct",
            Self::Routed => "routed",
            Self::Called => "called",
        }
    }
}

/// What a report comes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Every webhook works.
    Ready,
    /// At least one does not.
    NotReady,
    /// The gate could not find out: it had no cluster, or lacked a permission.
    Unknown,
}

/// The state of every targeted webhook. `Display` gives the text report.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
#[must_use = "the webhooks may not be ready"]
pub struct Report {
    /// Whether the gate is open.
    pub ready: bool,
    /// The time since the gate started.
    pub elapsed_seconds: f64,
    /// One entry for each webhook, and one for each target that matches none.
    pub webhooks: Vec<WebhookReport>,
    /// How the cluster's API servers were covered.
    pub(crate) api_servers: ApiServers,
    /// What `--exclude` and `--skip-fail-open` left out.
    pub(crate) excluded: Vec<Excluded>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Excluded {
    pub kind: Kind,
    pub configuration: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct ServiceReport {
    pub namespace: String,
    pub name: String,
    pub port: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ApiServers {
    /// The kubeconfig's address.
    pub url: String,
    pub coverage: ServerCoverage,
    /// The API servers that were asked at their own address.
    pub asked: Vec<SocketAddr>,
    /// The API servers that are listed, and could not be dialled.
    pub left_out: Vec<SocketAddr>,
}

/// How the API servers of a cluster were asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ServerCoverage {
    /// Only one is listed.
    Single,
    /// Each one that can be dialled, at its own address.
    Each,
    /// None can be dialled, so through the kubeconfig's address, on several connections.
    #[default]
    Sampled,
    /// The same, because the gate may not list them.
    Unlisted,
}

/// The state of one webhook.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WebhookReport {
    /// `None` for a target that matches nothing and could have matched several kinds.
    pub kind: Option<Kind>,
    /// The name of the configuration, CRD or APIService.
    pub configuration: Option<String>,
    /// The webhook's name; `None` for a target that matches nothing.
    pub name: Option<String>,
    /// The first target that selected it.
    pub target: String,
    /// Whether it works.
    pub ready: bool,
    /// The strongest evidence gathered.
    pub proof: Proof,
    /// The stage that did not pass.
    pub stage: Option<Stage>,
    /// Why not.
    pub cause: Option<Cause>,
    /// The evidence, for people.
    pub message: Option<String>,
    /// What to do about it.
    pub fix: Option<String>,
    /// What would get a stronger proof.
    pub hint: Option<String>,
    /// What is amiss but does not keep the gate shut.
    pub warnings: Vec<String>,
    /// The addresses behind its Service.
    pub endpoints: Vec<EndpointReport>,
    /// `Fail` or `Ignore`, for an admission webhook.
    pub(crate) failure_policy: Option<&'static str>,
    pub(crate) service: Option<ServiceReport>,
    /// The shell commands that end `fix`.
    pub(crate) commands: Vec<String>,
    pub(crate) stop_gap: Option<StopGap>,
    /// `None` if the webhook is ready.
    #[serde(skip)]
    pub(crate) finding: Option<Finding>,
    /// Why an install takes the webhook for ready without having checked it.
    #[serde(skip)]
    pub(crate) unchecked: Option<String>,
    /// How each of `Stage::ALL` went.
    #[serde(skip)]
    pub(crate) marks: [Mark; 5],
    #[serde(skip)]
    pub(crate) webhook: Option<Arc<Webhook>>,
    /// When the certificates that its replicas served end.
    #[serde(skip)]
    pub(crate) expiry: Option<Expiry>,
}

/// One address behind a webhook's Service.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct EndpointReport {
    /// The pod's name, if the address is a pod's.
    pub pod: Option<String>,
    /// The address and target port.
    pub address: SocketAddr,
    /// Whether its EndpointSlice calls it ready.
    pub ready: bool,
}

/// How one stage went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Passed,
    Failed,
    /// Inconclusive, but the API server's call went through.
    Waived,
    Unknown,
    Pending,
    /// The stage does not apply, or an earlier stage failed.
    Untried,
}

impl Report {
    pub(crate) fn empty() -> Self {
        Self {
            ready: false,
            elapsed_seconds: 0.0,
            webhooks: Vec::new(),
            api_servers: ApiServers::default(),
            excluded: Vec::new(),
        }
    }

    pub(crate) fn set_elapsed(&mut self, elapsed: Duration) {
        self.elapsed_seconds = elapsed.as_millis() as f64 / 1000.0;
    }

    /// A known fault outweighs anything that the gate could not find out.
    pub fn outcome(&self) -> Outcome {
        let any = |status| {
            self.webhooks
                .iter()
                .any(|webhook| webhook.status() == Some(status))
        };
        match self.ready {
            true => Outcome::Ready,
            false if any(FindingStatus::Unknown) && !any(FindingStatus::Fault) => Outcome::Unknown,
            false => Outcome::NotReady,
        }
    }
}

impl WebhookReport {
    pub(crate) fn status(&self) -> Option<FindingStatus> {
        self.finding.as_ref().map(|finding| finding.status)
    }

    /// Identifies the webhook from one report to the next.
    pub(crate) fn id(&self) -> Id {
        Id::of((self.kind, &self.configuration, &self.name, &self.target))
    }

    /// How the text report refers to it.
    pub(crate) fn label(&self) -> String {
        match (self.kind, &self.configuration, &self.name) {
            (Some(kind), Some(owner), Some(name))
                if Kind::ADMISSION.contains(&kind) && name != owner =>
            {
                format!("{}/{owner} {name}", kind.short_name())
            }
            (Some(kind), Some(owner), _) => format!("{}/{owner}", kind.short_name()),
            _ => self.target.clone(),
        }
    }
}
