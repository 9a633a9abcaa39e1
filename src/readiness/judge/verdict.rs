//! What the gate concludes about one webhook.

use crate::k8s::pki::expiry::Expiry;
use crate::k8s::webhook::Endpoint;
use crate::readiness::cause::{Finding, FindingStatus, Stage};
use crate::readiness::report::Proof;
use crate::readiness::resolve::Entry;

/// The state of one entry of the report.
#[derive(Clone)]
pub struct Verdict {
    pub entry: Entry,
    /// `None` if it is ready.
    pub finding: Option<Finding>,
    /// All else has passed, and a permission would earn the proof that is asked for by default.
    pub lacks_only_permission: bool,
    /// Why an install takes it for ready without having checked it.
    pub unchecked: Option<String>,
    pub proof: Proof,
    /// The last stage that direct probes passed.
    pub passed: Stage,
    /// The stage that only the API server's call vouches for.
    pub waived: Option<Stage>,
    pub hint: Option<String>,
    pub warnings: Vec<String>,
    pub endpoints: Vec<Endpoint>,
    /// When the certificates that its replicas served end.
    pub expiry: Option<Expiry>,
}

impl Verdict {
    pub fn new(entry: Entry) -> Self {
        Self {
            finding: entry.finding.clone(),
            lacks_only_permission: false,
            unchecked: None,
            proof: Proof::None,
            passed: Stage::Config,
            waived: None,
            hint: None,
            warnings: entry.warnings.clone(),
            endpoints: Vec::new(),
            expiry: None,
            entry,
        }
    }

    pub fn status(&self) -> Option<FindingStatus> {
        self.finding.as_ref().map(|finding| finding.status)
    }
}
