//! The Service proxy: the proof `routed` where no call can be had, and a second opinion where a call fails.

use super::call_result::Failure;
use super::calls::{CallStatus, Calls};
use super::direct::{DirectResults, DirectStatus};
use super::{BackendView, Wanted, When};
use crate::k8s::admission::call_error::{CallError, Reason};
use crate::k8s::admission::reply::{self, Proxied};
use crate::k8s::observation::{Observed, Reply};
use crate::k8s::permission::Permission;
use crate::k8s::snapshot::{ApiError, Server};
use crate::k8s::text::quoted;
use crate::k8s::webhook::Destination;
use crate::readiness::cause::Finding;
use crate::readiness::evidence::{Get, Probe, Queue};
use crate::readiness::resolve::{Exchange, Review, could_not_read};
use crate::readiness::timing::{HANG, SAMPLES, SAMPLES_AFTER_A_FAILURE, SLOW, SUCCESSES};

/// The proxy picks a replica at random, so it is asked more often where there are several.
const MOST_SUCCESSES: usize = 12;

#[derive(Default)]
pub struct ServiceProxy {
    pub status: ProxyStatus,
    /// The proxy's last GET reached a pod.
    pub reaches_a_pod: bool,
    /// Plain HTTP gets an answer where HTTPS hangs.
    pub small_packets_pass: bool,
    pub(super) wanted: Vec<Wanted>,
}

#[derive(Default)]
pub enum ProxyStatus {
    #[default]
    NotNeeded,
    Asking,
    /// Enough GETs in a row reached a pod.
    Answered,
    Failed(Failure),
    /// An error that is known to leave the API server's own calls alone.
    Harmless(String),
    Forbidden(Permission),
    Busy(Finding),
}

impl ServiceProxy {
    pub fn failure(&self) -> Option<&Failure> {
        match &self.status {
            ProxyStatus::Failed(failure) => Some(failure),
            _ => None,
        }
    }

    pub fn is_asking(&self) -> bool {
        matches!(self.status, ProxyStatus::Asking)
    }

    /// If so, there is no need to see a hanging call out.
    pub fn times_out(&self) -> bool {
        self.failure().is_some_and(may_be_a_timeout)
    }

    fn want(&mut self, probe: Probe, when: When) {
        self.wanted.push(Wanted { probe, when });
    }
}

/// Whether a blocked path would explain it. A webhook that fails open admits what it would have denied.
fn may_be_a_timeout(failure: &Failure) -> bool {
    match failure {
        Failure::Call(error) | Failure::Unavailable(error) => error.reason == Reason::Timeout,
        Failure::Counted { .. } | Failure::Hanging(..) | Failure::Unexpected(_) => true,
        _ => false,
    }
}

pub(super) fn judge(
    view: &BackendView<'_>,
    via: Server,
    direct: &DirectResults,
    calls: &Calls,
) -> ServiceProxy {
    let mut proxy = ServiceProxy::default();
    let (ledger, serving) = (view.ledger, &view.backend.serving);
    let Destination::Service {
        namespace,
        name,
        port,
    } = &view.backend.destination
    else {
        return proxy;
    };
    let record = ledger.gets(Get::ServiceProxy, via);
    let out_since = ledger
        .out(Queue::Get(Get::ServiceProxy, via))
        .map(|(_, since)| since);

    let as_proof =
        calls.status == CallStatus::Done && calls.failure(None).is_none() && direct.verified;
    let as_second_opinion = calls.failures().any(may_be_a_timeout)
        || calls
            .out_since
            .is_some_and(|since| view.now >= since + SLOW)
        || (calls.is_asking() && (record.is_some() || out_since.is_some()));
    let could_work = direct
        .webhooks
        .iter()
        .any(|status| matches!(status, DirectStatus::Passed | DirectStatus::Undialled(_)));
    if calls.called_at.is_some()
        || !could_work
        || serving.undialable.is_some()
        || !(as_proof || as_second_opinion)
    {
        return proxy;
    }

    let history = record
        .into_iter()
        .flat_map(|record| record.history.iter().rev());
    let streak = history
        .clone()
        .take_while(|get| reply::proxied(&get.seen) == Proxied::Answered)
        .count();
    let has_failed = |get: &Observed<Reply>| {
        matches!(
            reply::proxied(&get.seen),
            Proxied::Failed(_) | Proxied::Busy(ApiError::TimedOut)
        )
    };
    let needed = match serving.replicas.len() {
        _ if !as_proof => 1,
        _ if view.is_sampling(via) && history.clone().any(has_failed) => SAMPLES_AFTER_A_FAILURE,
        _ if view.is_sampling(via) => SAMPLES,
        replicas => (SUCCESSES * replicas).clamp(SUCCESSES, MOST_SUCCESSES),
    };
    let permission = Permission::proxy(namespace, name, *port);
    proxy.status = match history.clone().next() {
        _ if let Some(since) = out_since.filter(|since| view.now >= *since + HANG) => {
            ProxyStatus::Failed(Failure::Hanging(since, None))
        }
        Some(_) if streak >= needed => ProxyStatus::Answered,
        Some(last) if streak == 0 => read(view, last, permission, &mut proxy),
        _ => ProxyStatus::Asking,
    };
    proxy.reaches_a_pod = streak > 0 && proxy.failure().is_none();
    let when = match &proxy.status {
        ProxyStatus::Asking if streak > 0 => When::Now,
        ProxyStatus::Answered if as_proof => When::Refresh,
        ProxyStatus::Failed(Failure::NoEndpoint(_)) => When::RetrySoon,
        _ => When::Retry,
    };
    proxy.want(Probe::Get(Get::ServiceProxy, via), when);
    if !as_proof && !matches!(proxy.status, ProxyStatus::Asking | ProxyStatus::Failed(_)) {
        proxy.status = ProxyStatus::NotNeeded;
    }

    if proxy.times_out() || out_since.is_some_and(|since| view.now >= since + SLOW) {
        proxy.want(Probe::Get(Get::PlainServiceProxy, via), When::Retry);
        let quick = ledger
            .last_get(Get::PlainServiceProxy, via)
            .filter(|last| last.took() < SLOW);
        let from_the_pod = quick.is_some_and(|last| {
            matches!(
                reply::proxied(&last.seen),
                Proxied::Answered
                    | Proxied::Failed(CallError {
                        reason: Reason::Closed,
                        ..
                    })
            )
        });
        proxy.small_packets_pass = proxy.times_out() && from_the_pod;
    }
    proxy
}

/// A GET that drew no answer from a pod is a fault, but for the few kinds that are listed as harmless.
fn read(
    view: &BackendView<'_>,
    last: &Observed<Reply>,
    permission: Permission,
    proxy: &mut ServiceProxy,
) -> ProxyStatus {
    let backend = view.backend;
    match reply::proxied(&last.seen) {
        Proxied::Answered => ProxyStatus::Answered,
        Proxied::Forbidden => ProxyStatus::Forbidden(permission),
        Proxied::Busy(ApiError::TimedOut) => {
            ProxyStatus::Failed(Failure::Hanging(last.started, None))
        }
        Proxied::Busy(error) => ProxyStatus::Busy(could_not_read(&error, &permission)),
        Proxied::Failed(error) => match error.reason {
            // HTTPS_PROXY is applied to the pod's address here, and to the Service's name in a real
            // call. An alert shows that the pod was reached, by a client with other TLS settings.
            Reason::Proxy | Reason::TlsAlert => ProxyStatus::Harmless(quoted(&error.text)),
            Reason::Closed => match pod_drops_gets(view, proxy) {
                None => ProxyStatus::Asking,
                Some(true) => ProxyStatus::Harmless(format!(
                    "{}, as the pod drops any GET",
                    quoted(&error.text)
                )),
                Some(false) => ProxyStatus::Failed(Failure::Call(error)),
            },
            _ => ProxyStatus::Failed(Failure::Call(error)),
        },
        Proxied::NotAdmitted(Some(name), message)
            if backend
                .webhooks
                .iter()
                .any(|targeted| targeted.webhook.name == name) =>
        {
            ProxyStatus::Failed(Failure::Unattributed(message.into()))
        }
        // That is a missing permission by other means.
        Proxied::NotAdmitted(_, message) => ProxyStatus::Harmless(quoted(message)),
        // The proxy dials only addresses that the Service's controller has matched with pods.
        Proxied::Untried(message)
            if backend
                .serving
                .service
                .as_ref()
                .is_some_and(|service| service.spec.selector.is_empty()) =>
        {
            ProxyStatus::Harmless(quoted(message))
        }
        Proxied::Untried(message) => ProxyStatus::Failed(Failure::NoEndpoint(message.into())),
    }
}

/// Whether a replica closes the connection on the gate's own GET too, as a handler that panics on
/// an empty body does. `None` until that is known.
fn pod_drops_gets(view: &BackendView<'_>, proxy: &mut ServiceProxy) -> Option<bool> {
    let backend = view.backend;
    let Some(targeted) = backend
        .webhooks
        .first()
        .filter(|_| !backend.serving.replicas.is_empty())
    else {
        return Some(false);
    };
    let review = Review::new(&targeted.webhook, Exchange::Get, None);
    match view.ledger.direct(0, &review) {
        Some(last) => Some(matches!(last.seen.answer(), Some(Err(_)))),
        None => {
            proxy.want(Probe::Direct { replica: 0, review }, When::Now);
            None
        }
    }
}
