//! Puts what the probes saw into words: the message and the fix of every cause in the last three stages.

use std::collections::BTreeSet;
use std::mem::discriminant;

use url::Url;

use super::direct::Sights;
use super::reading::Failure;
use super::route::Route;
use super::{Case, HANG};
use crate::admission::reply;
use crate::model::cause::{Cause, Finding, Stage};
use crate::model::duration::spoken;
use crate::model::observation::{BadAnswer, CertFault, Link};
use crate::model::permission::Permission;
use crate::model::snapshot::ApiError;
use crate::model::text::{listed, quoted};
use crate::model::webhook::Destination;
use crate::resolve::{Replica, Review};

/// Names the replicas with these indices.
pub(super) fn who(case: &Case<'_>, indices: &[usize]) -> String {
    let replicas = &case.backend.serving.replicas;
    let names = listed(
        indices
            .iter()
            .filter_map(|index| replicas.get(*index))
            .map(Replica::name),
    );
    match (indices.len(), replicas.len()) {
        (1, 1) => names,
        (some, all) if some == all => format!("all {all} replicas"),
        (some, all) => format!("{names} ({some} of {all} replicas)"),
    }
}

/// The port that packets really go to. The API server's errors show the Service's port instead.
fn ports(case: &Case<'_>) -> String {
    let serving = &case.backend.serving;
    let mut ports: BTreeSet<u16> = serving
        .endpoints
        .iter()
        .filter(|e| e.ready)
        .map(|e| e.address.port())
        .collect();
    match &case.backend.destination {
        Destination::Url(url) => ports.extend(
            Url::parse(url)
                .ok()
                .and_then(|url| url.port_or_known_default()),
        ),
        Destination::Service { port, .. } if ports.is_empty() => _ = ports.insert(*port),
        Destination::Service { .. } => {}
    }
    listed(ports.iter().map(u16::to_string))
}

/// Whether one message can speak for both.
pub fn alike(a: &Link, b: &Link) -> bool {
    match (a, b) {
        (Link::Certificate(a), Link::Certificate(b)) => discriminant(a) == discriminant(b),
        _ => discriminant(a) == discriminant(b),
    }
}

pub(super) fn link(case: &Case<'_>, link: &Link, replicas: &[usize]) -> Finding {
    let (who, port) = (who(case, replicas), ports(case));
    let finding = match link {
        Link::Refused => Finding::new(Cause::ConnectionRefused, format!("nothing listens on port {port} of {who} yet")),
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
        Link::Certificate(fault) => certificate(case, fault, &who),
    };
    with_strangers(case, finding, replicas)
}

fn certificate(case: &Case<'_>, fault: &CertFault, who: &str) -> Finding {
    match fault {
        CertFault::NoBundle => {
            let finding = Finding::new(Cause::CaBundleMissing, "it has no caBundle yet");
            case.backend.hooks.first().map_or(finding.clone(), |hook| hook.registration.with_injector(finding))
        }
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
                .fix("restart the pods so that they load the new certificate; if they have it, update caBundle")
        }
        CertFault::OutOfDate { ca, not_before, not_after, expired } => {
            let which =
                ca.as_ref().map_or_else(|| format!("the certificate of {who}"), |name| format!("the CA \"{name}\""));
            let state = if *expired { "has expired" } else { "is not valid yet" };
            Finding::new(Cause::CertExpired, format!("{which} {state}: it runs from {not_before} to {not_after}"))
        }
        CertFault::WrongName { served, common_name } => {
            let wanted = case.backend.destination.host();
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

pub(super) fn bad_answer(
    case: &Case<'_>,
    review: &Review,
    how: &BadAnswer,
    replicas: &[usize],
) -> Finding {
    let who = who(case, replicas);
    let subject = review
        .subject
        .as_ref()
        .map(|(_, subject)| subject.to_string())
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
            format!("the answer of {who} to {subject} is unusable: {why}"),
        ),
        BadAnswer::TimedOut => {
            let timeout = spoken(review.webhook.timeout);
            Finding::new(
                Cause::SlowResponse,
                format!("POST {path} gets no answer from {who} within its timeout of {timeout}"),
            )
        }
    };
    with_strangers(case, finding, replicas)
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

/// Where just the pods of one workload fail, the Service's selector may catch pods that it should not.
fn with_strangers(case: &Case<'_>, finding: Finding, failing: &[usize]) -> Finding {
    let serving = &case.backend.serving;
    let workload = |replica: &Replica| {
        let name = &replica.endpoint()?.pod.as_ref()?.name;
        let meta = &serving
            .pods
            .iter()
            .find(|pod| pod.metadata.name == *name)?
            .metadata;
        let owner = meta.controller()?;
        let deployment = meta
            .labels
            .get("pod-template-hash")
            .and_then(|hash| owner.name.strip_suffix(&format!("-{hash}")));
        Some(deployment.map_or_else(
            || format!("{} {}", owner.kind, owner.name),
            |name| format!("Deployment {name}"),
        ))
    };
    let of = |failed: bool| -> BTreeSet<String> {
        serving
            .replicas
            .iter()
            .enumerate()
            .filter(|(at, _)| failing.contains(at) == failed)
            .filter_map(|(_, r)| workload(r))
            .collect()
    };
    let (bad, good) = (of(true), of(false));
    if bad.is_empty() || good.is_empty() || !bad.is_disjoint(&good) {
        return finding;
    }
    let fix = format!(
        "if {} is not the webhook, narrow the Service's selector; otherwise {}",
        listed(&bad),
        finding.fix
    );
    finding
        .and(format_args!(
            "the Service selects pods of both {} and {}",
            listed(&good),
            listed(&bad)
        ))
        .fix(fix)
}

/// A failure on the API server's own path.
pub(super) fn failure(
    case: &Case<'_>,
    failure: &Failure,
    sights: &Sights,
    route: &Route,
) -> Finding {
    match (failure, &route.failure) {
        (Failure::Hanging(since), _) if route.pulse.is_none_or(|pulse| pulse < *since) => {
            ApiError::TimedOut.finding(&Permission::url("/version")).at(Stage::ApiServer)
        }
        // A webhook that fails open hides why; the proxy meets the same obstacle and does not.
        (Failure::Counted { .. } | Failure::Unexpected(_), Some(witness)) => {
            self::failure(case, witness, sights, route)
        }
        (Failure::Hanging(_) | Failure::Counted { timed_out: true }, _) => blocked(case, sights, route),
        (Failure::Counted { .. }, _) => Finding::new(
            Cause::ApiServerError,
            "the API server's metrics show its calls failing, and failurePolicy Ignore hides why",
        )
        .fix("read kube-apiserver's log for \"failing open\"; if it has HTTPS_PROXY set, check NO_PROXY for .svc"),
        (Failure::Unexpected(message), _) => Finding::new(Cause::UnexpectedAnswer, message),
        (Failure::Error(detail), _) => error(case, detail, sights, route),
    }
}

fn error(case: &Case<'_>, detail: &str, sights: &Sights, route: &Route) -> Finding {
    let is_condition = detail.starts_with("FailedDiscoveryCheck");
    let said = quoted(reply::split_url(detail).1);
    let gets = format!("{}the API server gets \"{said}\"", contrast(case, sights));
    let finding = match reply::cause(detail) {
        Cause::ApiServerBlocked => blocked(case, sights, route),
        Cause::ApiServerProxy => Finding::new(Cause::ApiServerProxy, gets)
            .and("that is how a proxy in its environment refuses a CONNECT"),
        Cause::ApiServerAddressRefused => Finding::new(Cause::ApiServerAddressRefused, gets)
            .and("the control plane may not dial these pod addresses"),
        Cause::ApiServerTunnel => {
            Finding::new(Cause::ApiServerTunnel, gets).and("its tunnel to the nodes is down")
        }
        cause @ (Cause::HttpStatus | Cause::BadResponse) => Finding::new(cause, gets),
        Cause::Unreachable if sights.verified => {
            Finding::new(Cause::ApiServerBlocked, gets).fix(open_the_port(case))
        }
        Cause::ConnectionRefused if sights.verified => {
            let serving = &case.backend.serving;
            let by_port_forward = matches!(serving.replicas.first(), Some(Replica::Forwarded(_)));
            let first = if by_port_forward {
                "check that the server listens on the pod's address, not only on localhost; "
            } else {
                ""
            };
            let by_cluster_ip = serving
                .service
                .as_ref()
                .is_some_and(|s| detail.contains(&format!("{}:", s.spec.cluster_ip)));
            match by_cluster_ip {
                true => Finding::new(Cause::ApiServerError, gets).fix(format!(
                    "{first}check kube-proxy on the control plane's nodes"
                )),
                false => Finding::new(Cause::ApiServerBlocked, gets)
                    .fix(format!("{first}{}", open_the_port(case))),
            }
        }
        _ if sights.verified => Finding::new(Cause::ApiServerError, gets),
        cause => Finding::new(cause, gets),
    };
    if is_condition {
        finding.and("the APIService reports FailedDiscoveryCheck")
    } else {
        finding
    }
}

fn contrast(case: &Case<'_>, sights: &Sights) -> String {
    let replicas = &case.backend.serving.replicas;
    let us = match replicas.first() {
        _ if !sights.verified => return String::new(),
        Some(Replica::Forwarded(_)) => "by port-forward",
        _ if case.location.in_pod => "this pod",
        _ => "the gate",
    };
    let all = who(case, &(0..replicas.len()).collect::<Vec<_>>());
    format!(
        "{all} {} {us}, but ",
        if replicas.len() == 1 {
            "answers"
        } else {
            "answer"
        }
    )
}

fn open_the_port(case: &Case<'_>) -> String {
    let whom = if case.backend.serving.endpoints.is_empty() {
        "its host"
    } else {
        "the pods"
    };
    format!(
        "allow the control plane to reach {whom} on TCP {} (firewall, security group, NetworkPolicy)",
        ports(case)
    )
}

fn blocked(case: &Case<'_>, sights: &Sights, route: &Route) -> Finding {
    let port = if case.backend.serving.endpoints.is_empty() {
        "port"
    } else {
        "pod port"
    };
    let message = format!(
        "{}the API server times out on {port} {}",
        contrast(case, sights),
        ports(case)
    );
    let finding = Finding::new(Cause::ApiServerBlocked, message).fix(open_the_port(case));
    if route.small_packets_pass {
        finding
            .and("plain HTTP to that port gets through at once and TLS hangs, which points to an MTU black hole")
            .fix("lower the pod network's MTU to fit the path from the control plane, or let ICMP \"fragmentation needed\" through")
    } else if route.works {
        finding.and("its Service proxy does reach a pod, so the port is open").fix(
            "check the control plane's route to the ClusterIP (kube-proxy), HTTPS_PROXY in kube-apiserver's environment, \
             the path's MTU (the proxy's request is smaller), and whether this handler or another webhook is slow",
        )
    } else {
        finding
    }
}
