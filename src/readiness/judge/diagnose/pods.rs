//! Says why a pod is not ready, from its status and its events.

use std::sync::Arc;

use super::Diagnoser;
use crate::k8s::objects::{Condition, ContainerStatus, Event, Pod, condition};
use crate::k8s::text::quoted;
use crate::readiness::cause::Finding;

const CRASHING: &str = "read the last run's output";
const NO_CERTIFICATE: &str = "get its serving certificate issued: check the Secret that should hold it, and what should write that Secret";
/// What a Go server without a certificate answers to the kubelet's HTTPS probe, or says as it exits.
const SIGNS_OF_NO_CERTIFICATE: [&str; 4] = [
    "tls: unrecognized name",
    "tls: internal error",
    "tls.crt: no such file",
    "failed to find any PEM data",
];

impl Diagnoser<'_> {
    pub(super) fn pods_not_ready(
        &mut self,
        mut finding: Finding,
        namespace: &str,
        pods: &[Arc<Pod>],
    ) -> Finding {
        let events = self.events(namespace);
        let mut troubles: Vec<_> = pods
            .iter()
            .filter_map(|pod| Some((pod, trouble(pod, &events)?)))
            .collect();
        troubles.sort_by_key(|(_, trouble)| trouble.fix.is_none());
        for (_, trouble) in troubles.iter().take(2) {
            finding = finding.and(&trouble.what);
        }
        let Some((pod, Trouble { fix, .. })) = troubles.first() else {
            return finding;
        };
        let object = format!("pod/{}", pod.metadata.name);
        let is_running = pod.status.phase == "Running";
        let words: &[&str] = match *fix {
            Some(CRASHING) => &["logs", &object, "--all-containers", "--previous"],
            Some(NO_CERTIFICATE) => &["logs", &object, "--all-containers"],
            None if is_running => &["logs", &object, "--all-containers"],
            _ => &["describe", &object],
        };
        finding.fix = match (fix, pod.certificate_secret()) {
            (Some(fix), _) => (*fix).into(),
            (None, _) if !is_running => finding.fix,
            (None, Some(secret)) => format!(
                "if it stays so, check that Secret {} holds its certificate, and read its logs",
                quoted(secret)
            ),
            (None, None) => "if it stays so, read its logs".into(),
        };
        finding.command(self.kubectl.in_namespace(namespace, words))
    }
}

/// What is wrong with a pod, and what to do if waiting will not mend it.
struct Trouble {
    what: String,
    fix: Option<&'static str>,
}

impl Trouble {
    fn lasting(what: String, fix: &'static str) -> Self {
        Self {
            what,
            fix: Some(fix),
        }
    }
}

/// `None` for a pod that is ready, or on its way out.
fn trouble(pod: &Pod, events: &[&Event]) -> Option<Trouble> {
    if condition(&pod.status.conditions, "Ready").is_some_and(Condition::holds) || !pod.is_active()
    {
        return None;
    }
    let (status, event) = (from_status(pod), from_events(pod, events));
    let fix_of = |trouble: &Option<Trouble>| trouble.as_ref()?.fix;
    // A liveness probe that fails for want of a certificate makes the container restart too.
    let is_explained = fix_of(&status) == Some(CRASHING) && fix_of(&event) == Some(NO_CERTIFICATE);
    let trouble = status
        .filter(|_| !is_explained)
        .or(event)
        .unwrap_or_else(|| match pod.status.phase.as_str() {
            "Running" => Trouble {
                what: "is running, but has not passed its readiness probe".into(),
                fix: None,
            },
            phase => Trouble {
                what: format!("is {}", quoted(phase)),
                fix: None,
            },
        });
    Some(Trouble {
        what: format!("{} {}", pod.metadata.name, trouble.what),
        ..trouble
    })
}

/// A warning about a pod that will not become ready by waiting, while others serve.
pub fn lasting_trouble(pod: &Pod) -> Option<String> {
    trouble(pod, &[])
        .filter(|trouble| trouble.fix.is_some())
        .map(|trouble| trouble.what)
}

fn from_status(pod: &Pod) -> Option<Trouble> {
    if let Some(unscheduled) =
        condition(&pod.status.conditions, "PodScheduled").filter(|scheduled| !scheduled.holds())
    {
        let what = format!(
            "is Pending, {}",
            with_message(&unscheduled.reason, &unscheduled.message)
        );
        return Some(Trouble::lasting(
            what,
            "give it a node that fits its requests, tolerations and affinity",
        ));
    }
    pod.status
        .init_container_statuses
        .iter()
        .chain(&pod.status.container_statuses)
        .filter(|c| !c.ready)
        .find_map(container)
}

fn container(status: &ContainerStatus) -> Option<Trouble> {
    let name = &status.name;
    let ended = status
        .state
        .terminated
        .as_ref()
        .or(status.last_state.terminated.as_ref());
    let ended = ended.filter(|end| end.exit_code != 0 || end.reason == "OOMKilled");
    let waiting = status.state.waiting.as_ref().filter(|state| {
        !matches!(
            state.reason.as_str(),
            "" | "ContainerCreating" | "PodInitializing"
        )
    });
    Some(match (waiting, ended) {
        (Some(state), _) if state.reason.contains("Image") => Trouble::lasting(
            format!("is in {}", with_message(&state.reason, &state.message)),
            "correct the image's name, or give the pod a pull secret",
        ),
        (_, Some(end)) if end.reason == "OOMKilled" => Trouble::lasting(
            format!("has had its container {name} OOMKilled"),
            "raise the container's memory limit",
        ),
        (_, Some(end)) if let Some(sign) = sign_of_no_certificate(&end.message) => {
            Trouble::lasting(
                format!("has no serving certificate: its container {name} exits with {sign:?}"),
                NO_CERTIFICATE,
            )
        }
        (Some(state), Some(end)) if state.reason == "CrashLoopBackOff" => Trouble::lasting(
            format!(
                "is in CrashLoopBackOff: its container {name} exits with status {}",
                end.exit_code
            ),
            CRASHING,
        ),
        (Some(state), _) => {
            let fix = if state.reason == "CrashLoopBackOff" {
                CRASHING
            } else {
                "create or correct what the message names"
            };
            Trouble::lasting(
                format!("is in {}", with_message(&state.reason, &state.message)),
                fix,
            )
        }
        (None, Some(end)) => Trouble::lasting(
            format!(
                "is crashing: its container {name} exits with status {}",
                end.exit_code
            ),
            CRASHING,
        ),
        (None, None) => return None,
    })
}

fn from_events(pod: &Pod, events: &[&Event]) -> Option<Trouble> {
    let is_running = pod.status.phase == "Running";
    // A mount that failed before the pod started is history.
    let about_the_pod = events.iter().filter(|event| {
        event.is_about("Pod", &pod.metadata) && (event.reason == "Unhealthy") == is_running
    });
    let latest = about_the_pod.max_by_key(|event| event.last_timestamp)?;
    if is_running && sign_of_no_certificate(&latest.message).is_some() {
        let what = format!("has no serving certificate: {}", quoted(&latest.message));
        return Some(Trouble::lasting(what, NO_CERTIFICATE));
    }
    let fix = (latest.reason == "FailedMount").then_some(
        "create what the volume refers to; for a certificate's Secret, check its issuer",
    );
    Some(Trouble {
        what: format!("reports {}", with_message(&latest.reason, &latest.message)),
        fix,
    })
}

fn sign_of_no_certificate(message: &str) -> Option<&'static str> {
    SIGNS_OF_NO_CERTIFICATE
        .into_iter()
        .find(|sign| message.contains(sign))
}

fn with_message(reason: &str, message: &str) -> String {
    quoted(&if message.is_empty() {
        reason.to_owned()
    } else {
        format!("{reason} ({message})")
    })
}
