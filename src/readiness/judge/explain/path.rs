//! Failures on the API server's own path, and proofs that fall short.

use crate::k8s::admission::call_error::{CallError, Reason};
use crate::k8s::observation::Skip;
use crate::k8s::permission::Permission;
use crate::k8s::snapshot::ApiError;
use crate::k8s::text::quoted;
use crate::k8s::webhook::Destination;
use crate::readiness::cause::{Cause, Finding, Stage};
use crate::readiness::judge::call_result::Failure;
use crate::readiness::judge::direct::{DirectResults, DirectStatus};
use crate::readiness::judge::known::{
    slow_neighbours, with_cluster_dns, with_kubelet, with_mesh, with_old_copy,
};
use crate::readiness::judge::service_proxy::ProxyStatus;
use crate::readiness::judge::{BackendView, Path};
use crate::readiness::report::Proof;
use crate::readiness::resolve::{Replica, could_not_read};

pub fn failure(
    view: &BackendView<'_>,
    failure: &Failure,
    direct: &DirectResults,
    path: &Path,
) -> Finding {
    Explainer { view, direct, path }.failure(failure)
}

/// What the error of a failed call says by itself. The gate's own probes may know better.
fn cause_of(reason: Reason) -> Cause {
    match reason {
        Reason::HttpStatus => Cause::HttpStatus,
        Reason::BadResponse => Cause::BadResponse,
        Reason::AddressRefused => Cause::ApiServerAddressRefused,
        Reason::TunnelDown => Cause::ApiServerTunnel,
        Reason::Proxy => Cause::ApiServerProxy,
        Reason::BadBundle => Cause::CaBundleInvalid,
        Reason::UnknownAuthority => Cause::CaMismatch,
        Reason::Expired => Cause::CertExpired,
        Reason::WrongName => Cause::CertName,
        Reason::NotTls => Cause::NotTls,
        Reason::TlsAlert | Reason::BadCertificate => Cause::CertInvalid,
        Reason::Timeout | Reason::TunnelDial => Cause::ApiServerBlocked,
        Reason::ConnectionRefused => Cause::ConnectionRefused,
        Reason::NoRoute => Cause::Unreachable,
        Reason::NoSuchHost | Reason::Closed | Reason::Other => Cause::ApiServerError,
    }
}

struct Explainer<'a> {
    view: &'a BackendView<'a>,
    direct: &'a DirectResults,
    path: &'a Path,
}

impl Explainer<'_> {
    fn failure(&self, failure: &Failure) -> Finding {
        let fails = |cause, what: &str, said: &str| {
            Finding::new(cause, format!("{what}: {}", quoted(said)))
        };
        match (failure, self.path.proxy.failure()) {
            (Failure::Hanging(since, _), _) if self.path.answered_at < Some(*since) => {
                could_not_read(&ApiError::TimedOut, &Permission::url("/version")).at(Stage::ApiServer)
            }
            (Failure::Hanging(_, Some(request)), _) if self.path.proxy.reaches_a_pod => {
                slow_neighbours(self.view, request).unwrap_or_else(|| self.timeout())
            }
            (Failure::Hanging(_, None), _) => self.timeout_of_the_proxy_alone(),
            // A webhook that fails open hides why; the proxy meets the same obstacle and does not.
            (Failure::Counted { .. } | Failure::Unexpected(_), Some(obstacle)) => self.failure(obstacle),
            (Failure::Hanging(..) | Failure::Counted { timed_out: true }, _) => self.timeout(),
            (Failure::Counted { .. }, _) => {
                let message = "the API server's metrics show its calls failing, and failurePolicy Ignore hides why";
                let fix = "read kube-apiserver's log for \"failing open\"; if it has HTTPS_PROXY set, check NO_PROXY for .svc";
                Finding::new(Cause::ApiServerError, message).fix(fix)
            }
            (Failure::Unexpected(message), _) => Finding::new(Cause::UnexpectedAnswer, message),
            (Failure::Call(error), _) => self.call_error(error),
            (Failure::Unavailable(error), _) => self.call_error(error).and("the APIService is not Available"),
            (Failure::Unauthenticated(said), _) => fails(Cause::HttpStatus, "it turns the API server away", said).fix(
                "give kube-apiserver its front-proxy flags (--requestheader-client-ca-file, --proxy-client-cert-file), \
                 and let the pods read the ConfigMap kube-system/extension-apiserver-authentication",
            ),
            (Failure::Patch(said), _) => {
                fails(Cause::BadResponse, "a mutating webhook's patch breaks the object", said).fix(
                    "correct the patch; the error names no webhook, so look at any other that mutates this resource too",
                )
            }
            (Failure::Condition(said), _) => fails(Cause::ApiServerError, "a matchCondition fails, so the request is refused", said)
                .fix("guard each field that an object may lack, as in has(object.metadata.labels) && 'KEY' in object.metadata.labels"),
            (Failure::Conversion(said), _) => fails(Cause::ApiServerError, "a request does not get as far as this webhook", said)
                .fix("mend that conversion webhook; `webhook-await check` names its cause"),
            (Failure::Unattributed(said), _) => fails(Cause::ApiServerError, "the API server fails a request for it", said),
            (Failure::NoEndpoint(said), _) => fails(Cause::ApiServerError, "the API server's Service proxy finds no pod to dial", said)
                .fix("check that kube-controller-manager runs, as it keeps the Service's Endpoints"),
        }
    }

    fn call_error(&self, error: &CallError) -> Finding {
        let gets = format!(
            "{}the API server gets \"{}\"",
            self.contrast(),
            quoted(&error.text)
        );
        let serving = &self.view.backend.serving;
        let plain = Finding::new(cause_of(error.reason), &gets);
        let blocked = || Finding::new(Cause::ApiServerBlocked, &gets).fix(self.open_the_port());
        match error.reason {
            Reason::Timeout => self.timeout(),
            Reason::TunnelDial => {
                blocked().and("its tunnel is up, and the far end cannot dial the pod")
            }
            Reason::Proxy => plain.and("that is how a proxy in its environment refuses a CONNECT"),
            Reason::AddressRefused => {
                plain.and("the control plane may not dial these pod addresses")
            }
            Reason::TunnelDown => plain.and("its tunnel to the nodes is down"),
            Reason::HttpStatus | Reason::BadResponse => plain,
            Reason::NoSuchHost => with_cluster_dns(self.view, plain),
            Reason::Closed => with_mesh(self.view, plain),
            Reason::WrongName if self.direct.verified => with_kubelet(self.view, plain),
            _ if !self.direct.verified => plain,
            Reason::NoRoute => blocked(),
            Reason::BadBundle | Reason::UnknownAuthority => {
                with_old_copy(self.view, Finding::new(Cause::ApiServerError, gets))
            }
            Reason::ConnectionRefused => {
                let is_cluster_ip = |address: &str| error.text.contains(&format!(" {address}:"));
                let finding = match &serving.service {
                    Some(service) if is_cluster_ip(&service.spec.cluster_ip) => {
                        Finding::new(Cause::ApiServerError, &gets)
                            .fix("check kube-proxy on the control plane's nodes")
                    }
                    _ => blocked(),
                };
                if !matches!(serving.replicas.first(), Some(Replica::Forwarded(_))) {
                    return finding;
                }
                let first =
                    "check that the server listens on the pod's address, not only on localhost";
                let fix = format!("{first}; {}", finding.fix);
                finding.fix(fix)
            }
            _ => Finding::new(Cause::ApiServerError, gets),
        }
    }

    /// The start of a message, where the replicas do answer the gate.
    fn contrast(&self) -> String {
        let replicas = &self.view.backend.serving.replicas;
        let us = match replicas.first() {
            _ if !self.direct.verified => return String::new(),
            Some(Replica::Forwarded(_)) => "by port-forward",
            _ if self.view.question.location.in_pod => "this pod",
            _ => "the gate",
        };
        let all = self.view.backend.who(&Vec::from_iter(0..replicas.len()));
        format!(
            "{all} {} {us}, but ",
            if replicas.len() == 1 {
                "answers"
            } else {
                "answer"
            }
        )
    }

    fn open_the_port(&self) -> String {
        let whom = if self.view.backend.serving.endpoints.is_empty() {
            "its host"
        } else {
            "the pods"
        };
        format!(
            "allow the control plane to reach {whom} on TCP {} (firewall, security group, NetworkPolicy)",
            self.view.backend.ports()
        )
    }

    /// The proxy dials a pod's address, and a real call the Service's name, so `NO_PROXY` may cover
    /// one and not the other. Plain HTTP passes by an `HTTPS_PROXY`, as it does through a small MTU.
    fn timeout_of_the_proxy_alone(&self) -> Finding {
        let mut finding = self.timeout();
        if let Some(permission) = &self.path.calls.shortfall.forbidden {
            finding = finding.and(
                "only its Service proxy was tried, which a hanging HTTPS_PROXY would stop too",
            );
            finding.fix += &format!("; to tell the two apart with a dry run, add {permission}");
        }
        finding
    }

    fn timeout(&self) -> Finding {
        let port = if self.view.backend.serving.endpoints.is_empty() {
            "port"
        } else {
            "pod port"
        };
        let message = format!(
            "{}the API server times out on {port} {}",
            self.contrast(),
            self.view.backend.ports()
        );
        let finding = Finding::new(Cause::ApiServerBlocked, message).fix(self.open_the_port());
        if self.path.proxy.small_packets_pass {
            finding
                .and("plain HTTP to that port gets through at once and TLS hangs, which points to an MTU black hole")
                .fix("lower the pod network's MTU to fit the path from the control plane, or let ICMP \"fragmentation needed\" through")
        } else if self.path.proxy.reaches_a_pod {
            finding.and("its Service proxy does reach a pod, so the port is open").fix(
                "check the control plane's route to the ClusterIP (kube-proxy), HTTPS_PROXY in kube-apiserver's environment, \
                 the path's MTU (the proxy's request is smaller), and whether this handler or another webhook is slow",
            )
        } else {
            finding
        }
    }
}

pub fn unproven(
    view: &BackendView<'_>,
    status: &DirectStatus,
    path: &Path,
    proof: Proof,
    is_unanswered: bool,
) -> Finding {
    let message = match status {
        _ if is_unanswered => "nothing shows how it answers the probe".to_owned(),
        DirectStatus::Undialled(skip) => {
            format!("nothing has reached it: {skip}, and the API server is not seen to call it")
        }
        _ if let Some(required) = view.question.require => format!(
            "its proof is {}, and --require asks for {}",
            proof.name(),
            required.name()
        ),
        _ => format!(
            "its proof is {}, and this account lacks a permission to show that the API server calls it",
            proof.name()
        ),
    };
    let mut fix = stronger_proof(view, path);
    if let (
        DirectStatus::Undialled(Skip::PortForwardForbidden),
        Destination::Service { namespace, .. },
    ) = (status, &view.backend.destination)
    {
        // The narrower permission comes first.
        let port_forward = Permission::port_forward(Some(namespace));
        fix += &format!("; or, for --require direct, add {port_forward}");
    }
    if view.question.require.is_none() && proof > Proof::None && !is_unanswered {
        fix += &format!(
            "; or accept the weaker proof with --require {}",
            proof.name()
        );
    }
    let finding = Finding::new(Cause::Unproven, message).fix(fix);
    let could_not_look = path.calls.shortfall.forbidden.is_some()
        || matches!(path.proxy.status, ProxyStatus::Forbidden(_))
        || proof == Proof::None;
    if could_not_look {
        finding.unknown()
    } else {
        finding
    }
}

/// What would earn the next proof up.
pub fn stronger_proof(view: &BackendView<'_>, path: &Path) -> String {
    let shortfall = &path.calls.shortfall;
    let wants_called = view
        .question
        .require
        .map_or(shortfall.forbidden.is_some(), |proof| {
            proof == Proof::Called
        });
    match (
        &path.proxy.status,
        &shortfall.forbidden,
        &shortfall.inconclusive,
    ) {
        (ProxyStatus::Forbidden(permission), ..) if !wants_called => {
            format!("for the proof routed, add {permission}")
        }
        (_, Some(permission), _) => format!("for the proof called, add {permission}"),
        (_, _, Some(why)) => format!("for the proof called, give an object with --probe: {why}"),
        _ => "the proof called is out of reach, as no harmless request matches its rules".into(),
    }
}
