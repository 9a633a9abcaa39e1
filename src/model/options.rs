//! What the user asked for, once it is validated, and where the gate runs.

use std::time::Duration;

use super::report::Proof;
use super::subject::{Manifest, Origin, Resource, Subject};
use super::target::Target;
use super::write::Write;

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
    /// The one write that the target `Manifests` stands for, in place of `manifests`.
    pub write: Option<Write>,
    /// Leaves out the webhooks with `failurePolicy: Ignore`.
    pub skip_fail_open: bool,
    /// Leaves out what these targets would select.
    pub excluded: Vec<Target>,
    /// The API group and plural of the resource to try first in dry runs.
    pub probe_resource: Option<(String, String)>,
    pub probe_namespace: Option<String>,
    pub expect: Expect,
    pub require: Proof,
    pub dial: Dial,
    /// The flags that send a kubectl command to the same cluster.
    pub kubectl_flags: Vec<String>,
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
            write: None,
            skip_fail_open: false,
            probe_resource: None,
            probe_namespace: None,
            expect: Expect::default(),
            require: Proof::Direct,
            dial: Dial::default(),
            kubectl_flags: Vec::new(),
            excluded: Vec::new(),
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
    /// The same standard of readiness, for other targets.
    pub fn for_targets(&self, targets: Vec<Target>) -> Self {
        Self {
            targets,
            namespace: self.namespace.clone(),
            timeout: self.timeout,
            stable_for: self.stable_for,
            min_ready: self.min_ready,
            ignore_rollout: self.ignore_rollout,
            probe_resource: self.probe_resource.clone(),
            probe_namespace: self.probe_namespace.clone(),
            require: self.require,
            dial: self.dial,
            kubectl_flags: self.kubectl_flags.clone(),
            ..Self::default()
        }
    }

    /// The question "may this write go now?". A webhook that fails open would not stop the write,
    /// so it does not count; to wait for one, ask about it by name.
    pub fn about(&self, write: Write) -> Self {
        Self {
            write: Some(write),
            skip_fail_open: true,
            excluded: self.excluded.clone(),
            ..self.for_targets(vec![Target::Manifests])
        }
    }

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
