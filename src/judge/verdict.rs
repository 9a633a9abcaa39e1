//! From the assessments to one line of the report for each webhook, with its diagnosis.

use super::{diagnose, pods};

use jiff::{SignedDuration, Timestamp};

use crate::judge::{Assessment, HookState};
use crate::model::cause::{Cause, Finding, Stage, Standing};
use crate::model::options::Options;
use crate::model::report::{EndpointReport, Mark, Proof, WebhookReport};
use crate::model::snapshot::Snapshot;
use crate::model::target::Target;
use crate::model::text::printable;
use crate::resolve::{Backend, Entry, Hook, Lookup, Reads, Resolution};

const EXPIRY_WARNING: SignedDuration = SignedDuration::from_hours(7 * 24);

pub struct Verdict {
    pub webhooks: Vec<WebhookReport>,
    /// What the diagnosis reads, beside what the resolution does.
    pub reads: Reads,
    /// Some of that is still to come, and would make a message more exact.
    pub diagnosing: bool,
}

pub fn verdict(
    resolution: &Resolution,
    assessments: &[Assessment],
    snapshot: &Snapshot,
    options: &Options,
    now: Timestamp,
) -> Verdict {
    let mut lookup = Lookup::new(snapshot);
    let shared: Vec<Vec<String>> = resolution
        .backends
        .iter()
        .zip(assessments)
        .map(|(b, a)| backend_warnings(b, a, now))
        .collect();
    let mut webhooks = Vec::new();
    for entry in &resolution.entries {
        let mut line = line(entry);
        let mut finding = entry.finding.clone();
        if let Some((at, index)) = entry.place {
            let (backend, state) = (&resolution.backends[at], &assessments[at].hooks[index]);
            let hook = &backend.hooks[index];
            line.warnings
                .extend(shared[at].iter().chain(&state.warnings).cloned());
            finding = state
                .finding
                .clone()
                .map(|finding| diagnose::sharpen(finding, backend, hook, &mut lookup, now));
            // Nobody asked for this one, and its cloud provider may never let it be proved.
            let unprovable = backend.serving.undialable.is_some()
                && [Target::All, Target::Manifests]
                    .iter()
                    .any(|unnamed| entry.target == unnamed.to_string())
                && options.require <= Proof::Direct;
            if let Some(unproven) = finding.take_if(|f| {
                unprovable && f.cause == Cause::Unproven && f.standing == Standing::Unknown
            }) {
                line.warnings.push(unproven.message);
            }
            describe(&mut line, backend, hook, state, finding.as_ref());
        }
        // What looks ready in a partial or outdated snapshot may not be.
        let is_known = finding
            .as_ref()
            .is_some_and(|finding| finding.standing != Standing::Pending);
        let gap = resolution
            .gap
            .as_ref()
            .filter(|gap| !is_known && (finding.is_none() || gap.standing != Standing::Pending));
        if let Some(finding) = gap.or(finding.as_ref()) {
            line.fail(finding);
        }
        line.warnings = line
            .warnings
            .iter()
            .map(|warning| printable(warning))
            .collect();
        webhooks.push(line);
    }
    Verdict {
        webhooks,
        diagnosing: lookup.awaited > 0,
        reads: lookup.reads,
    }
}

pub fn line(entry: &Entry) -> WebhookReport {
    WebhookReport {
        kind: entry.kind,
        configuration: entry.configuration.as_deref().map(printable),
        name: entry.name.as_deref().map(printable),
        target: printable(&entry.target),
        ready: true,
        proof: Proof::None,
        stage: None,
        cause: None,
        message: None,
        fix: None,
        hint: None,
        warnings: entry.warnings.clone(),
        endpoints: Vec::new(),
        standing: None,
        marks: [
            Mark::Passed,
            Mark::Untried,
            Mark::Untried,
            Mark::Untried,
            Mark::Untried,
        ],
    }
}

fn backend_warnings(backend: &Backend, assessment: &Assessment, now: Timestamp) -> Vec<String> {
    let serving = &backend.serving;
    let mut warnings = serving.warnings.clone();
    if serving.finding.is_none() {
        warnings.extend(
            serving
                .pods
                .iter()
                .filter_map(pods::lasting_trouble)
                .take(3),
        );
    }
    let expires = assessment
        .expires
        .filter(|at| at.duration_since(now) < EXPIRY_WARNING);
    warnings.extend(
        expires.map(|at| format!("a certificate in its chain expires within a week, at {at}")),
    );
    warnings
}

fn describe(
    line: &mut WebhookReport,
    backend: &Backend,
    hook: &Hook,
    state: &HookState,
    finding: Option<&Finding>,
) {
    line.proof = state.proof;
    line.hint = state.hint.as_deref().map(printable);
    let endpoints = backend.serving.endpoints.iter();
    line.endpoints = endpoints
        .map(|e| EndpointReport {
            pod: e.pod.as_ref().map(|pod| printable(&pod.name)),
            address: e.address,
            ready: e.ready,
        })
        .collect();
    line.marks = Stage::ALL.map(|stage| match stage {
        _ if state.waived == Some(stage) => Mark::Waived,
        Stage::Endpoints if backend.serving.endpoints.is_empty() => Mark::Untried,
        Stage::ApiServer if state.proof > Proof::Direct => Mark::Passed,
        _ if stage <= state.passed => Mark::Passed,
        _ => Mark::Untried,
    });
    line.warnings
        .extend(hook.idle.map(|why| format!("it is idle: {why}")));
    // During a rollout, or with too few replicas, the API server's calls still go through.
    let is_down = finding.is_some_and(|f| {
        f.standing == Standing::Fault
            && !matches!(
                f.cause,
                Cause::RolloutInProgress
                    | Cause::UnexpectedAnswer
                    | Cause::Unproven
                    | Cause::Unreachable
            )
            && (f.stage != Stage::Endpoints
                || !backend
                    .serving
                    .endpoints
                    .iter()
                    .any(|endpoint| endpoint.ready))
    });
    if is_down && hook.webhook.fails_open() && hook.idle.is_none() {
        line.warnings
            .push("it fails open, so objects are being admitted unchecked".into());
    }
    let headless = backend
        .serving
        .service
        .as_ref()
        .is_some_and(|service| service.spec.cluster_ip == "None");
    if headless && state.proof < Proof::Called {
        line.warnings.push(
            "its Service is headless, which the API server can call only with --enable-aggregator-routing".into(),
        );
    }
}

impl WebhookReport {
    pub(crate) fn fail(&mut self, finding: &Finding) {
        (self.ready, self.hint) = (false, None);
        (self.stage, self.cause, self.standing) = (
            Some(finding.stage),
            Some(finding.cause),
            Some(finding.standing),
        );
        (self.message, self.fix) = (
            Some(printable(&finding.message)),
            Some(printable(&finding.fix)),
        );
        for (stage, mark) in Stage::ALL
            .into_iter()
            .zip(&mut self.marks)
            .filter(|(stage, _)| *stage >= finding.stage)
        {
            *mark = match finding.standing {
                _ if stage > finding.stage => Mark::Untried,
                Standing::Fault => Mark::Failed,
                Standing::Unknown => Mark::Unknown,
                Standing::Pending => Mark::Pending,
            };
        }
    }
}
