//! What the user asked for, once it is validated, and where the gate runs.

use std::time::Duration;

use super::report::Proof;
use super::subject::{Manifest, Origin, Resource, Subject};
use super::target::Target;

/// The answer that the probe must draw.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Expect {
    /// Any valid answer, a denial too.
    #[default]
    Answer,
    /// Every targeted webhook that sees the probe allows it.
    Allow,
    /// A targeted webhook denies the probe.
    Deny,
}

/// How to reach each replica.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dial {
    /// Directly inside a pod, and by port-forward outside one.
    #[default]
    Auto,
    /// At the endpoint's own address.
    Direct,
    /// Through the API server and the kubelet.
    PortForward,
    /// Not at all: only the API server's own call counts.
    None,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub targets: Vec<Target>,
    /// The names of the only webhooks to look at; all of them if empty.
    pub webhooks: Vec<String>,
    pub namespace: Option<String>,
    /// `None` waits for ever.
    pub timeout: Option<Duration>,
    pub stable_for: Duration,
    pub min_ready: usize,
    pub ignore_rollout: bool,
    pub probes: Vec<Manifest>,
    pub manifests: Vec<Manifest>,
    /// The API group and plural of the resource to try first in dry runs.
    pub probe_resource: Option<(String, String)>,
    pub probe_namespace: Option<String>,
    pub expect: Expect,
    pub require: Proof,
    pub dial: Dial,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            targets: Vec::new(),
            webhooks: Vec::new(),
            namespace: None,
            timeout: Some(Duration::from_secs(240)),
            stable_for: Duration::ZERO,
            min_ready: 1,
            ignore_rollout: false,
            probes: Vec::new(),
            manifests: Vec::new(),
            probe_resource: None,
            probe_namespace: None,
            expect: Expect::default(),
            require: Proof::Direct,
            dial: Dial::default(),
        }
    }
}

/// Where the gate runs.
#[derive(Clone, Debug, Default)]
pub struct Location {
    /// The API server's URL, without any user name or password.
    pub server: String,
    /// The namespace of the kubeconfig's context, or of the pod.
    pub namespace: String,
    /// Whether it is a pod of the cluster that it looks at.
    pub in_pod: bool,
    /// That pod's name.
    pub pod: Option<String>,
}

impl Options {
    /// Whether `--probe-resource` names it.
    pub fn prefers(&self, resource: &Resource) -> bool {
        self.probe_resource
            .as_ref()
            .is_some_and(|(group, plural)| resource.group == *group && resource.plural == *plural)
    }

    /// Where there is a `--probe`, `--expect` is about that alone, and not about what its siblings are sent.
    pub fn expects(&self, subject: &Subject) -> Expect {
        if self.probes.is_empty() || subject.origin == Origin::Probe {
            self.expect
        } else {
            Expect::Answer
        }
    }

    /// The namespace of whatever names none.
    pub fn namespace<'a>(&'a self, location: &'a Location) -> &'a str {
        self.namespace.as_deref().unwrap_or(&location.namespace)
    }
}
