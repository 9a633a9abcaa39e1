//! What the user asked for, once it is validated, and where the gate runs.

use std::time::Duration;

use super::report::Proof;
use crate::k8s::request::{AdmissionRequest, Manifest, Origin, Resource};
use crate::k8s::target::Target;
use crate::k8s::write::Write;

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

/// The standard that a webhook must meet, and how to probe it. Many questions can share one.
#[derive(Clone, Debug)]
pub struct Policy {
    pub stable_for: Duration,
    pub min_ready: usize,
    pub ignore_rollout: bool,
    /// The API group and plural of each resource to try first in dry runs.
    pub probe_resources: Vec<(String, String)>,
    pub probe_namespace: Option<String>,
    /// The weakest proof that opens the gate. `None` asks for the strongest that the webhook allows.
    pub require: Option<Proof>,
    /// The question is an install's, whose writes are the real test. It tries one review of each webhook,
    /// and unless `require` is set, what a missing permission hides is ready, and marked `unchecked`.
    pub for_install: bool,
    pub dial: Dial,
    /// The flags that send a kubectl command to the same cluster.
    pub kubectl_flags: Vec<String>,
}

/// One question: which webhooks to look at, and under which policy.
#[derive(Clone, Debug)]
pub struct Options {
    pub targets: Vec<Target>,
    /// The names of the only webhooks to look at; all of them if empty.
    pub webhooks: Vec<String>,
    pub namespace: Option<String>,
    /// `None` waits for ever.
    pub timeout: Option<Duration>,
    pub probes: Vec<Manifest>,
    pub manifests: Vec<Manifest>,
    /// The one write that the target `Manifests` stands for, in place of `manifests`.
    pub write: Option<Write>,
    /// Leaves out the webhooks with `failurePolicy: Ignore`.
    pub skip_fail_open: bool,
    /// Leaves out what these targets would select.
    pub excluded: Vec<Target>,
    pub expect: Expect,
    pub policy: Policy,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            stable_for: Duration::ZERO,
            min_ready: 1,
            ignore_rollout: false,
            probe_resources: Vec::new(),
            probe_namespace: None,
            require: None,
            for_install: false,
            dial: Dial::default(),
            kubectl_flags: Vec::new(),
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            targets: Vec::new(),
            webhooks: Vec::new(),
            namespace: None,
            timeout: Some(Duration::from_secs(240)),
            probes: Vec::new(),
            manifests: Vec::new(),
            write: None,
            skip_fail_open: false,
            excluded: Vec::new(),
            expect: Expect::default(),
            policy: Policy::default(),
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
    /// The name of the gate's pod.
    pub pod: Option<String>,
}

impl Options {
    /// The same namespace, deadline and policy, for other targets.
    pub fn for_targets(&self, targets: Vec<Target>) -> Self {
        Self {
            targets,
            namespace: self.namespace.clone(),
            timeout: self.timeout,
            policy: self.policy.clone(),
            ..Self::default()
        }
    }

    /// The question "may this write go now?". A webhook that fails open would not stop the write,
    /// so it does not count; to wait for one, ask about it by name.
    pub fn about(&self, write: Write) -> Self {
        let mut question = self.for_targets(vec![Target::Manifests]);
        question.write = Some(write);
        question.skip_fail_open = true;
        question.policy.for_install = true;
        question.excluded.clone_from(&self.excluded);
        question.policy.stable_for = Duration::ZERO;
        question
    }

    /// Whether `--probe-resource` names it.
    pub fn prefers(&self, resource: &Resource) -> bool {
        self.policy
            .probe_resources
            .iter()
            .any(|(group, plural)| resource.group == *group && resource.plural == *plural)
    }

    /// Where there is a `--probe`, `--expect` is about that alone, and not about what its siblings are sent.
    pub fn expects(&self, request: &AdmissionRequest) -> Expect {
        if self.probes.is_empty() || request.origin == Origin::Probe {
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
