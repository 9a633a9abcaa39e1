//! Failures that the gate met at the replicas themselves.

use std::collections::BTreeSet;
use std::mem::discriminant;

use super::known::{with_cluster_dns, with_kubelet, with_mesh};
use crate::k8s::duration::spoken;
use crate::k8s::observation::{BadAnswer, CertFault, Link, ReviewResponse};
use crate::k8s::request::AdmissionRequest;
use crate::k8s::text::listed;
use crate::readiness::cause::{Cause, Finding};
use crate::readiness::judge::BackendView;
use crate::readiness::resolve::Review;
use crate::readiness::timing::HANG;

/// Whether one message can speak for both.
pub fn alike(a: &Link, b: &Link) -> bool {
    match (a, b) {
        (Link::Certificate(a), Link::Certificate(b))
        | (Link::Untrusted(a, _), Link::Untrusted(b, _)) => discriminant(a) == discriminant(b),
        _ => discriminant(a) == discriminant(b),
    }
}

pub fn link(view: &BackendView<'_>, link: &Link, replicas: &[usize]) -> Finding {
    let (who, port) = (view.backend.who(replicas), view.backend.ports());
    let finding = match link {
        Link::Refused => Finding::new(Cause::ConnectionRefused, format!("nothing listens on port {port} of {who} yet")),
        Link::OutOfDescriptors => return Finding::out_of_descriptors(Cause::Unreachable),
        Link::Unreachable(why) => {
            Finding::new(Cause::Unreachable, format!("no connection to port {port} of {who}: {why}"))
        }
        Link::Abandoned(how) => {
            Finding::new(Cause::NotTls, format!("port {port} of {who} accepts a connection, but {how}"))
        }
        Link::NotTls(how) => Finding::new(Cause::NotTls, format!("port {port} of {who} {how}")),
        Link::Alert(alert) => {
            Finding::new(Cause::CertInvalid, format!("the handshake with {who} ends in the alert {alert}"))
                .and("a server sends that while it has no certificate")
                .fix("check that the serving certificate has been issued and is mounted, and read the server's logs")
        }
        Link::Certificate(fault) | Link::Untrusted(fault, _) => certificate(view, fault, &who),
    };
    let finding = match link {
        Link::Refused if serves_only_as_leader(view, replicas) => finding
            .and("one replica of the same workload listens, as when a server starts only after leader election")
            .fix("start the webhook server on every replica, outside leader election, or make the readiness probe check its port"),
        Link::Unreachable(_) => with_cluster_dns(view, finding),
        Link::Abandoned(_) => with_mesh(view, finding),
        Link::Certificate(CertFault::WrongName { common_name, .. }) if common_name.starts_with("system:node:") || common_name.contains('@') => {
            with_kubelet(view, finding)
        }
        _ => finding,
    };
    with_strangers(view, finding, replicas)
}

fn certificate(view: &BackendView<'_>, fault: &CertFault, who: &str) -> Finding {
    match fault {
        CertFault::NoBundle => Finding::new(Cause::CaBundleMissing, "it has no caBundle yet"),
CertFault::Unsupported(what) => Finding::new(
            Cause::CertInvalid,
            format!("the gate cannot check {who}, because of {what}"),
        )
        .fix("if the API server copes with that, let the gate prove its call (--probe-resource); otherwise change it"),
        CertFault::UnknownIssuer { issuer, trusted } => {
            let trusted = listed(trusted.iter().map(|name| format!("\"{name}\"")));
            Finding::new(
                Cause::CaMismatch,
                format!("the certificate of {who} is issued by \"{issuer}\", but caBundle holds {trusted}"),
            )
        }
        CertFault::RegeneratedCa(name) => {
            let message = format!(
                "the certificate of {who} is signed by another key than that of \"{name}\" in caBundle: the CA was regenerated"
            );
            Finding::new(Cause::CaMismatch, message)
                .fix("if the pods have yet to load their new certificate, restart them; otherwise update caBundle")
        }
        CertFault::OutOfDate { ca, not_before, not_after, expired } => {
            let which =
                ca.as_ref().map_or_else(|| format!("the certificate of {who}"), |name| format!("the CA \"{name}\""));
            let state = if *expired { "has expired" } else { "is not valid yet" };
            Finding::new(Cause::CertExpired, format!("{which} {state}: it runs from {not_before} to {not_after}"))
        }
        CertFault::WrongName { served, common_name } => {
            let wanted = view.backend.destination.host();
            let has = match served.as_slice() {
                [] => format!("has only the Common Name \"{common_name}\", which Go ignores,"),
                names => format!("is for {},", listed(names)),
            };
            Finding::new(Cause::CertName, format!("the certificate of {who} {has} but the API server wants {wanted}"))
                .fix(format!("reissue the certificate with {wanted} as a subject alternative name"))
        }
        CertFault::Invalid(why) => Finding::new(Cause::CertInvalid, format!("in the chain of {who}, {why}")),
    }
}

pub fn bad_answer(
    view: &BackendView<'_>,
    review: &Review,
    how: &BadAnswer,
    replicas: &[usize],
) -> Finding {
    let who = view.backend.who(replicas);
    let request = review
        .request()
        .map(|(_, request)| request.to_string())
        .unwrap_or_default();
    let path = review.webhook.url_path();
    let finding = match how {
        BadAnswer::Status(code, body) => {
            let said = if body.is_empty() {
                String::new()
            } else {
                format!(": {body}")
            };
            let finding = Finding::new(
                Cause::HttpStatus,
                format!("POST {path} gets HTTP {code} from {who}{said}"),
            );
            if *code >= 500 {
                finding.fix(Cause::BadResponse.fix())
            } else {
                finding
            }
        }
        BadAnswer::Malformed(why) => Finding::new(
            Cause::BadResponse,
            format!("the answer of {who} to {request} is unusable: {why}"),
        ),
        BadAnswer::TimedOut => {
            let timeout = spoken(review.webhook.timeout);
            Finding::new(
                Cause::SlowResponse,
                format!("POST {path} gets no answer from {who} within its timeout of {timeout}"),
            )
        }
    };
    let finding = match &review.variant {
        Some(variant) => finding.and(format_args!("that is for {variant}")),
        None => finding,
    };
    with_strangers(view, finding, replicas)
}

pub fn silence(review: &Review) -> Finding {
    let (path, timeout) = (review.webhook.url_path(), spoken(review.webhook.timeout));
    Finding::new(
        Cause::SlowResponse,
        format!(
            "POST {path} has had no answer for {} of its {timeout}",
            spoken(HANG)
        ),
    )
}

pub fn unexpected(
    view: &BackendView<'_>,
    request: &AdmissionRequest,
    answer: &ReviewResponse,
    replicas: &[usize],
) -> Finding {
    let who = view.backend.who(replicas);
    let message = match answer {
        ReviewResponse::Allowed(_) => {
            format!("{request} is allowed by {who}, and --expect is deny")
        }
        ReviewResponse::Denied { message, .. } => {
            format!("{request} is denied by {who}, and --expect is allow: {message}")
        }
    };
    Finding::new(Cause::UnexpectedAnswer, message)
}

/// The workloads of the replicas that fail, or of those that do not.
fn workloads(view: &BackendView<'_>, failing: &[usize], fails: bool) -> BTreeSet<String> {
    let serving = &view.backend.serving;
    let replicas = serving
        .replicas
        .iter()
        .enumerate()
        .filter(|(index, _)| failing.contains(index) == fails);
    let pods = replicas.filter_map(|(_, replica)| serving.pod_behind(replica.endpoint()?));
    pods.filter_map(|pod| pod.workload())
        .map(|(kind, name)| format!("{kind} {name}"))
        .collect()
}

fn serves_only_as_leader(view: &BackendView<'_>, failing: &[usize]) -> bool {
    let (bad, good) = (
        workloads(view, failing, true),
        workloads(view, failing, false),
    );
    view.backend.serving.replicas.len() == failing.len() + 1 && bad.len() == 1 && bad == good
}

/// Where just the pods of one workload fail, the Service's selector may catch pods that it should not.
fn with_strangers(view: &BackendView<'_>, finding: Finding, failing: &[usize]) -> Finding {
    let (bad, good) = (
        workloads(view, failing, true),
        workloads(view, failing, false),
    );
    if bad.is_empty() || good.is_empty() || !bad.is_disjoint(&good) {
        return finding;
    }
    let (bad, good) = (listed(bad), listed(good));
    let fix = format!(
        "if {bad} is not the webhook, narrow the Service's selector; otherwise {}",
        finding.fix
    );
    finding
        .and(format_args!(
            "the Service selects pods of both {good} and {bad}"
        ))
        .fix(fix)
}
