//! Why a webhook is not ready: every cause with its name, stage and fix.

use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::k8s::permission::Permission;
use crate::k8s::snapshot::ApiError;
use crate::k8s::text::{printable, shell_word};

/// One of the five things that must hold, in the order that they are checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Stage {
    /// The configuration exists, with rules and a usable `caBundle`.
    Config,
    /// The Service has the port and enough ready endpoints, and no rollout is moving.
    Endpoints,
    /// Every ready endpoint's certificate verifies.
    Tls,
    /// Every ready endpoint answers a review.
    Review,
    /// The API server itself gets through.
    ApiServer,
}

impl Stage {
    pub(crate) const ALL: [Self; 5] = [
        Self::Config,
        Self::Endpoints,
        Self::Tls,
        Self::Review,
        Self::ApiServer,
    ];

    /// The name that reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Config => "config",
            Self::Endpoints => "endpoints",
            Self::Tls => "tls",
            Self::Review => "review",
            Self::ApiServer => "api-server",
        }
    }
}

macro_rules! causes {
    ($($variant:ident $name:literal $stage:ident $outage:literal $fix:literal;)*) => {
        /// Why a webhook is not ready. `docs/causes.md` explains each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Cause {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Cause {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that reports use. It never changes.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub(crate) fn stage(self) -> Stage {
                match self { $(Self::$variant => Stage::$stage,)* }
            }

            /// Whether the API server's calls fail, as opposed to only the gate being shut.
            pub(crate) fn is_outage(self) -> bool {
                match self { $(Self::$variant => $outage,)* }
            }

            /// What to do when the evidence suggests nothing more exact.
            pub(crate) fn fix(self) -> &'static str {
                match self { $(Self::$variant => $fix,)* }
            }
        }
    };
}

// Each row: the variant, its name, its stage, whether it is an outage, and its fix.
causes! {
    ClusterUnreachable "cluster-unreachable" Config false
        "check the kubeconfig, its credentials and the network path to the API server";
    PermissionMissing "permission-missing" Config false
        "apply the output of `webhook-await rbac` for these targets";
    NotRegistered "not-registered" Config false
        "check the name and namespace; if the webhook registers itself, look at its pods' logs";
    NoRules "no-rules" Config false
        "add rules, or look at the logs of the server that writes them at start-up";
    CaBundleMissing "ca-bundle-missing" Config true
        "set clientConfig.caBundle, or look at the logs of the Job or server that should write it";
    CaBundleInvalid "ca-bundle-invalid" Config true
        "set caBundle to the CA's PEM certificate, base64-encoded once, or let its injector replace the placeholder";
    CrdNotEstablished "crd-not-established" Config true
        "install the CustomResourceDefinition, and read its status.conditions";
    ServiceMissing "service-missing" Endpoints true
        "create the Service, or delete the configuration that outlived it";
    ServicePortMissing "service-port-missing" Endpoints true
        "make clientConfig.service.port one of the Service's spec.ports[].port";
    NoPods "no-pods" Endpoints true
        "make the Service's selector match the webhook's pods, and check that their workload is installed";
    PodsNotReady "pods-not-ready" Endpoints true
        "describe the pods and read their logs";
    SelfDeadlock "self-deadlock" Endpoints true
        "exempt the webhook's own namespace with a namespaceSelector, or its pods with an objectSelector";
    RolloutInProgress "rollout-in-progress" Endpoints false
        "let the rollout finish, or pass --ignore-rollout if the old pods will do";
    ConnectionRefused "connection-refused" Tls true
        "check the Service's targetPort, and give the pod a readiness probe that passes only once it listens";
    Unreachable "unreachable" Tls false
        "allow this client to reach the pods, or let the gate prove the API server's call instead (--probe-resource)";
    NotTls "not-tls" Tls true
        "point the Service's targetPort at the port that serves HTTPS, with TLS 1.2 or later";
    CaMismatch "ca-mismatch" Tls true
        "put the CA that signed the serving certificate in caBundle, or reissue the certificate from that CA";
    CertExpired "cert-expired" Tls true
        "renew the certificate and restart the pods; if the dates look right, check the clocks";
    CertName "cert-name" Tls true
        "reissue the certificate with the wanted name as a subject alternative name";
    CertInvalid "cert-invalid" Tls true
        "serve a certificate and TLS settings that Go's client accepts";
    HttpStatus "http-status" Review true
        "check clientConfig's path against the paths that the server registers, and read the server's logs";
    BadResponse "bad-response" Review true
        "read the server's logs; if it fails only on a made-up object, pass a real one with --probe";
    SlowResponse "slow-response" Review true
        "find what the handler waits for (CPU limits, a cache, an outside call), or raise timeoutSeconds";
    UnexpectedAnswer "unexpected-answer" Review false
        "check that the policy is installed, loaded and covers the probe, or change --expect";
    ApiServerBlocked "api-server-blocked" ApiServer true
        "allow the control plane to reach the webhook (firewall, security group, NetworkPolicy)";
    ApiServerProxy "api-server-proxy" ApiServer true
        "add .svc and the cluster's Service and pod ranges to NO_PROXY in kube-apiserver's environment";
    ApiServerAddressRefused "api-server-address-refused" ApiServer true
        "run the webhook's pods with hostNetwork: true on a free port, or use a CNI whose pod addresses the control plane may dial";
    ApiServerTunnel "api-server-tunnel" ApiServer true
        "get the konnectivity agents running and connected (kubectl -n kube-system get pods)";
    ApiServerError "api-server-error" ApiServer true
        "read kube-apiserver's log for this webhook's name";
    Unproven "unproven" ApiServer false
        "give the gate more time (--timeout)";
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// How much a finding claims, the most first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FindingStatus {
    /// The webhook is not ready.
    Fault,
    /// The gate could not find out.
    Unknown,
    /// A probe or a read is still under way.
    Pending,
}

/// A cause with its evidence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub cause: Cause,
    pub stage: Stage,
    pub status: FindingStatus,
    pub message: String,
    pub fix: String,
    /// Shell commands that carry out the fix, in order.
    pub commands: Vec<String>,
    /// The commands mend the fault, as opposed to showing more.
    pub is_mended_by_commands: bool,
    /// What holds for this one webhook, where several may share the message. A detail does not name the webhook.
    pub details: Vec<String>,
    /// The API server's calls fail.
    pub is_outage: bool,
    /// The requests that would call the webhook fail too.
    pub blocks_requests: bool,
    /// The name of another webhook, whose outage is the cause of this one.
    pub blocked_by: Option<String>,
    pub stop_gap: Option<Box<StopGap>>,
    pub refusal: Option<Box<Refusal>>,
}

/// What RBAC refused, and to whom.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Refusal {
    pub permission: Permission,
    pub user: String,
}

/// A way to let requests through until a webhook is mended: it is made to fail open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StopGap {
    /// The command that saves the configuration first.
    pub backup: String,
    pub patch: PatchCommand,
    pub undo: PatchCommand,
}

/// A `kubectl patch`. Several of one object can be joined into one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PatchCommand {
    /// The command without its last word, which is the operations.
    pub start: String,
    pub operations: Vec<Value>,
}

impl StopGap {
    pub const RISK: &str = "let it fail open; until you undo that, objects are admitted without its checks and changes";
}

impl Serialize for StopGap {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let commands = [printable(&self.backup), self.patch.to_string()];
        json!({"risk": Self::RISK, "commands": commands, "undo": self.undo.to_string()})
            .serialize(serializer)
    }
}

impl fmt::Display for PatchCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operations = shell_word(&json!(self.operations).to_string());
        f.write_str(&printable(&format!("{} {operations}", self.start)))
    }
}

impl Finding {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self {
            cause,
            stage: cause.stage(),
            status: FindingStatus::Fault,
            message: message.into(),
            fix: cause.fix().into(),
            commands: Vec::new(),
            is_mended_by_commands: false,
            details: Vec::new(),
            is_outage: false,
            blocks_requests: false,
            blocked_by: None,
            stop_gap: None,
            refusal: None,
        }
    }

    pub fn pending(stage: Stage, message: impl Into<String>) -> Self {
        Self {
            stage,
            status: FindingStatus::Pending,
            ..Self::new(Cause::Unproven, message)
        }
    }

    pub fn out_of_descriptors(cause: Cause) -> Self {
        Self::new(cause, ApiError::OutOfDescriptors.to_string())
            .fix("raise its limit with `ulimit -n`, or name fewer targets")
            .unknown()
    }

    pub fn unknown(self) -> Self {
        Self {
            status: FindingStatus::Unknown,
            ..self
        }
    }

    pub fn at(self, stage: Stage) -> Self {
        Self { stage, ..self }
    }

    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self {
            fix: fix.into(),
            ..self
        }
    }

    pub fn command(mut self, command: impl Into<String>) -> Self {
        self.commands.push(command.into());
        self
    }

    /// Adds one more piece of evidence to the message.
    pub fn and(self, evidence: impl fmt::Display) -> Self {
        Self {
            message: format!("{}; {evidence}", self.message),
            ..self
        }
    }
}
