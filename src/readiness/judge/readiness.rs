//! The one place that decides whether a webhook is ready, and whether the gate opens.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::call_result::Failure;
use super::calls::CallStatus;
use super::diagnose::Diagnoser;
use super::direct::{DirectStatus, Waiver};
use super::service_proxy::ProxyStatus;
use super::{Assessment, BackendView, Path, Verdict, explain, permissions};
use crate::k8s::duration::spoken;
use crate::k8s::request::Origin;
use crate::k8s::snapshot::{Server, Snapshot};
use crate::k8s::text::listed;

use crate::readiness::cause::{Cause, Finding, FindingStatus, Stage};
use crate::readiness::evidence::Evidence;
use crate::readiness::options::Expect;
use crate::readiness::report::Proof;
use crate::readiness::resolve::{Lookup, Queries, Question, Resolution};
use crate::readiness::timing::{REROUTE, SETTLE};

pub struct Verdicts {
    pub all: Vec<Verdict>,
    /// What the diagnosis reads, beside what the resolution does.
    pub queries: Queries,
    /// Some of that is still to come, and would make a message more exact.
    pub diagnosing: bool,
    /// When one of the fixed waits ends.
    pub next_change: Option<Instant>,
}

pub fn verdicts(
    question: &Question,
    resolution: &Resolution,
    assessments: &[Assessment],
    (snapshot, evidence): (&Snapshot, &Evidence),
    (now, wall_clock): (Instant, Timestamp),
) -> Verdicts {
    let mut diagnoser = Diagnoser::new(
        question,
        resolution,
        evidence,
        Lookup::new(snapshot),
        wall_clock,
    );
    let mut all = Vec::new();
    for entry in &resolution.entries {
        let mut verdict = Verdict::new(entry.clone());
        if let Some(index) = entry.position {
            let view = BackendView::new(
                question,
                resolution,
                &resolution.backends[index.backend],
                evidence,
                now,
            );
            Judge {
                view,
                assessment: &assessments[index.backend],
                index: index.webhook,
            }
            .decide(&mut verdict);
        } else if entry.finding.is_none() && entry.changed_at.is_some_and(|at| now < at + SETTLE) {
            verdict.finding = Some(unsettled());
        }
        let policy = &question.options.policy;
        if policy.for_install
            && policy.require.is_none()
            && let Some(unseen) = verdict.finding.take_if(|finding| is_hidden(finding))
        {
            verdict.unchecked = Some(unseen.message);
        }
        verdict.finding = match (verdict.finding.take(), &resolution.gap) {
            (Some(known), _) if known.status != FindingStatus::Pending => {
                Some(diagnoser.sharpen(known, entry))
            }
            (Some(pending), Some(gap)) if gap.status == FindingStatus::Pending => Some(pending),
            // What looks ready in a partial or outdated snapshot may not be.
            (finding, gap) => gap.clone().or(finding),
        };
        let is_down = verdict
            .finding
            .as_ref()
            .is_some_and(|finding| finding.is_outage);
        if is_down
            && entry
                .webhook
                .as_ref()
                .is_some_and(|webhook| webhook.fails_open())
        {
            verdict
                .warnings
                .push("it fails open, so objects are being admitted unchecked".into());
        }
        all.push(verdict);
    }
    permissions::merge(&mut all, question);
    let settling = resolution
        .entries
        .iter()
        .filter_map(|entry| Some(entry.changed_at? + SETTLE));
    let rerouting = resolution
        .backends
        .iter()
        .filter_map(|backend| Some(backend.serving.changed_at? + REROUTE));
    let next_change = settling.chain(rerouting).filter(|at| *at > now).min();
    Verdicts {
        all,
        diagnosing: diagnoser.lookup.awaited > 0,
        queries: diagnoser.lookup.queries,
        next_change,
    }
}

/// Whether the gate has found no fault, and lacks the permission or the means to look further.
fn is_hidden(finding: &Finding) -> bool {
    finding.status == FindingStatus::Unknown
        && matches!(finding.cause, Cause::Unproven | Cause::PermissionMissing)
}

fn unsettled() -> Finding {
    Finding::pending(
        Stage::ApiServer,
        "its configuration is less than a second old",
    )
}

/// The judgement of one webhook.
struct Judge<'a> {
    view: BackendView<'a>,
    assessment: &'a Assessment,
    index: usize,
}

impl Judge<'_> {
    fn decide(&self, verdict: &mut Verdict) {
        let serving = &self.view.backend.serving;
        verdict.endpoints.clone_from(&serving.endpoints);
        verdict.expiry = self.assessment.direct.expires;
        verdict.finding.clone_from(&serving.finding);
        if let Some(status) = self.assessment.direct.webhooks.get(self.index) {
            self.decide_by_probes(status, verdict);
            verdict.finding = serving.with_rollout(verdict.finding.take());
        }
        // Nobody asked for this one, and its cloud provider may never let it be proved.
        let is_excused = serving.undialable.is_some()
            && !verdict.entry.is_named
            && self.view.options.policy.require <= Some(Proof::Direct);
        let is_unprovable = |finding: &mut Finding| {
            finding.cause == Cause::Unproven && finding.status == FindingStatus::Unknown
        };
        if is_excused && let Some(unproven) = verdict.finding.take_if(is_unprovable) {
            verdict.warnings.push(unproven.message);
        }
        verdict.lacks_only_permission = verdict.finding.as_mut().is_some_and(is_unprovable)
            && self
                .assessment
                .paths
                .iter()
                .any(|path| self.lacks_permission(path));
        let warnings = explain::warnings(&self.view, self.assessment, self.index, verdict);
        verdict.warnings.extend(warnings);
    }

    fn decide_by_probes(&self, status: &DirectStatus, verdict: &mut Verdict) {
        let Assessment { direct, paths, .. } = self.assessment;
        let backend = self.view.backend;
        verdict.passed = match status {
            DirectStatus::Passed if !backend.webhooks[self.index].reviews.is_empty() => {
                Stage::Review
            }
            _ if direct.verified => Stage::Tls,
            _ => Stage::Endpoints,
        };
        let weakest = paths.iter().min_by_key(|path| proof(status, Some(path)));
        verdict.proof = proof(status, weakest);
        verdict.finding = self.worst_finding(status);
        match (&verdict.finding, status) {
            (Some(finding), _) if finding.cause != Cause::Unproven => {
                verdict.proof = proof(status, None)
            }
            (Some(_), _) => {}
            (None, DirectStatus::Doubt(doubt, _)) => {
                verdict.waived = Some(doubt.stage);
                verdict.warnings.push(format!(
                    "{}; but the API server's call went through",
                    doubt.message
                ));
            }
            (None, DirectStatus::Undialled(skip)) if !backend.serving.replicas.is_empty() => {
                verdict
                    .warnings
                    .push(format!("not every replica was checked: {skip}"));
            }
            (None, _) => {
                if let Some(path) = weakest.filter(|_| verdict.proof < Proof::Called) {
                    verdict.hint = Some(explain::stronger_proof(&self.view, path));
                    verdict.warnings.extend(explain::path_warnings(path));
                }
            }
        }
    }

    fn lacks_permission(&self, path: &Path) -> bool {
        let calls = &path.calls;
        self.view.question.require.is_none()
            && calls.called_at.is_none()
            && calls.shortfall.forbidden.is_some()
    }

    /// Every API server must get through. Those that do not are named.
    fn worst_finding(&self, status: &DirectStatus) -> Option<Finding> {
        let paths = &self.assessment.paths;
        let each = paths
            .iter()
            .filter_map(|path| Some((path.via, self.finding(status, path)?)));
        let findings: Vec<(Server, Finding)> = each.collect();
        let (_, worst) = findings
            .iter()
            .min_by_key(|(_, finding)| finding.status)?
            .clone();
        let alike = findings
            .iter()
            .filter(|(_, finding)| finding.cause == worst.cause && finding.status == worst.status);
        let failing: Vec<String> = alike
            .filter_map(|(via, _)| match via {
                Server::At(address) => Some(address.to_string()),
                Server::Any | Server::Only => None,
            })
            .collect();
        let is_direct = matches!(status, DirectStatus::Pending(_) | DirectStatus::Fault(_));
        if failing.is_empty() || is_direct || worst.status == FindingStatus::Pending {
            return Some(worst);
        }
        Some(worst.and(format_args!(
            "that is so for {} of {} API servers: {}",
            failing.len(),
            paths.len(),
            listed(&failing)
        )))
    }

    fn finding(&self, status: &DirectStatus, path: &Path) -> Option<Finding> {
        let (view, Path { calls, proxy, .. }) = (&self.view, path);
        match status {
            DirectStatus::Pending(finding) | DirectStatus::Fault(finding) => {
                return Some(finding.clone());
            }
            // A NetworkPolicy may admit only the API server, and only a dry run could show that.
            DirectStatus::Doubt(finding, _)
                if view.options.policy.for_install
                    && finding.cause == Cause::Unreachable
                    && calls.called_at.is_none()
                    && calls.status == CallStatus::Done
                    && !calls.has_failed()
                    && calls.shortfall.forbidden.is_some() =>
            {
                return Some(Finding {
                    cause: Cause::Unproven,
                    ..finding.clone().unknown()
                });
            }
            DirectStatus::Doubt(finding, waiver)
                if !(calls.waives(*waiver, self.index) && self.assessment.rechecked) =>
            {
                return Some(finding.clone());
            }
            _ => {}
        }
        if let Some((_, finding)) = calls
            .failed_variants(view, &self.assessment.direct, self.index)
            .next()
        {
            return Some(finding.clone());
        }
        if let Some(failure) = calls
            .failure(Some(self.index))
            .or(proxy.failure())
            .or(calls.hanging.as_ref())
        {
            return Some(explain::failure(
                view,
                failure,
                &self.assessment.direct,
                path,
            ));
        }
        match (&calls.status, &proxy.status) {
            (CallStatus::Busy { finding, .. }, _) | (_, ProxyStatus::Busy(finding)) => {
                return Some(finding.clone().at(Stage::ApiServer));
            }
            (CallStatus::Loading, _) => return Some(unsettled()),
            (CallStatus::NotBegun | CallStatus::Asking, _) | (_, ProxyStatus::Asking) => {
                return Some(Finding::pending(
                    Stage::ApiServer,
                    "asking the API server to call it",
                ));
            }
            _ => {}
        }
        // Only a real call could show that a mutation adds the missing key first.
        let targeted = &view.backend.webhooks[self.index];
        if let Some(error) = &targeted.choice.unguarded
            && !targeted.webhook.fails_open()
            && !calls.waives(Waiver::Webhook, self.index)
        {
            return Some(explain::failure(
                view,
                &Failure::Condition(error.clone()),
                &self.assessment.direct,
                path,
            ));
        }
        let proof = proof(status, Some(path));
        let is_unanswered = self.is_expectation_unanswered(status, path);
        if proof < view.question.require.unwrap_or(Proof::Direct)
            || is_unanswered
            || self.lacks_permission(path)
        {
            return Some(explain::unproven(view, status, path, proof, is_unanswered));
        }
        // Only a real call goes through the ClusterIP.
        let may_lag = view
            .backend
            .serving
            .changed_at
            .is_some_and(|at| view.now < at + REROUTE);
        let lagging = "its endpoints have only just changed, and kube-proxy may lag";
        (proof < Proof::Called && may_lag).then(|| Finding::pending(Stage::ApiServer, lagging))
    }

    /// Whether `--expect` is about an object that neither the replicas nor the API server have answered.
    fn is_expectation_unanswered(&self, status: &DirectStatus, path: &Path) -> bool {
        let choice = &self.view.backend.webhooks[self.index].choice;
        let probes = choice
            .given
            .iter()
            .filter(|request| request.origin == Origin::Probe);
        let mut expected = choice
            .reviewed
            .iter()
            .chain(probes)
            .filter(|request| self.view.options.expects(request) != Expect::Answer);
        expected.any(|request| {
            let id = request.id();
            let is_reviewed = matches!(status, DirectStatus::Passed)
                && choice.reviewed.iter().any(|reviewed| reviewed.id() == id);
            !is_reviewed && !path.calls.waives(Waiver::AdmissionRequest(id), self.index)
        })
    }
}

fn proof(status: &DirectStatus, path: Option<&Path>) -> Proof {
    match (status, path) {
        (_, Some(path)) if path.calls.called_at.is_some() => Proof::Called,
        (DirectStatus::Passed, Some(path))
            if matches!(path.proxy.status, ProxyStatus::Answered) =>
        {
            Proof::Routed
        }
        (DirectStatus::Passed, _) => Proof::Direct,
        _ => Proof::None,
    }
}

/// How long every webhook of one question has been ready.
#[derive(Default)]
pub struct Opening {
    pub ready_since: Option<Instant>,
}

impl Opening {
    /// Returns whether the gate opens. If not, at least one verdict says why. `stale_at` is when
    /// the oldest evidence that they rest on goes stale.
    ///
    /// The evidence must be fresh at the moment that `stable_for` ends, not at the present one:
    /// otherwise two slow webhooks would take turns at being stale for ever.
    pub fn decide(
        &mut self,
        verdicts: &mut [Verdict],
        stable_for: Duration,
        stale_at: Option<Instant>,
        now: Instant,
    ) -> bool {
        if verdicts.is_empty() || verdicts.iter().any(|verdict| verdict.finding.is_some()) {
            self.ready_since = None;
            return false;
        }
        let opens_at = *self.ready_since.get_or_insert(now) + stable_for;
        if now >= opens_at && stale_at.is_none_or(|stale_at| stale_at >= opens_at) {
            return true;
        }
        let message = match stable_for {
            Duration::ZERO => "confirming that it still works".into(),
            _ => format!(
                "it works, but has not yet done so for {}",
                spoken(stable_for)
            ),
        };
        for verdict in verdicts {
            verdict.finding = Some(Finding::pending(Stage::ApiServer, &message));
        }
        false
    }
}
