//! Set-ups that are known to break a webhook, each added to the finding that it shows up as.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::k8s::admission::matching::{Match, reaches};
use crate::k8s::duration::spoken;
use crate::k8s::request::AdmissionRequest;
use crate::k8s::text::listed;
use crate::k8s::webhook::{Kind, Webhook};
use crate::readiness::cause::{Cause, Finding};
use crate::readiness::judge::BackendView;
use crate::readiness::judge::diagnose::Kubectl;
use crate::readiness::timing::REQUEST_TIMEOUT;

const KUBELET_PORT: u16 = 10250;
const MESH_SIDECARS: [&str; 5] = [
    "istio-proxy",
    "linkerd-proxy",
    "consul-dataplane",
    "kuma-sidecar",
    "envoy",
];

/// For a connection that is closed during the handshake.
pub fn with_mesh(view: &BackendView<'_>, finding: Finding) -> Finding {
    let pods = view.backend.serving.pods.iter();
    let mut containers =
        pods.flat_map(|pod| pod.spec.containers.iter().chain(&pod.spec.init_containers));
    let Some(sidecar) =
        containers.find(|container| MESH_SIDECARS.contains(&container.name.as_str()))
    else {
        let fix = format!(
            "{}; if the pods are in a mesh that demands mTLS, exempt this port",
            finding.fix
        );
        return finding.fix(fix);
    };
    let port = view.backend.ports();
    finding.and(format_args!("its pods have the sidecar {}, and a mesh that demands mTLS drops a caller from outside it", sidecar.name)).fix(format!(
        "exempt port {port} from mTLS: a PERMISSIVE portLevelMtls or traffic.sidecar.istio.io/excludeInboundPorts in Istio, \
         config.linkerd.io/skip-inbound-ports in Linkerd"
    ))
}

/// For a certificate that is a node's.
pub fn with_kubelet(view: &BackendView<'_>, finding: Finding) -> Finding {
    if !view
        .backend
        .serving
        .ready()
        .any(|endpoint| endpoint.address.port() == KUBELET_PORT)
    {
        return finding;
    }
    finding
        .and(format_args!("port {KUBELET_PORT} is the kubelet's where a pod has its node's address, as on Fargate or with hostNetwork"))
        .fix(format!("move the webhook from port {KUBELET_PORT} to another, such as 9443, and open that to the control plane"))
}

/// For a `caBundle` that the API server rejects though it verifies every replica. If an update
/// races with a request, kube-apiserver can keep a configuration's old webhooks until its next write.
pub fn with_old_copy(view: &BackendView<'_>, finding: Finding) -> Finding {
    let kubectl = Kubectl(&view.question.options.policy.kubectl_flags);
    let webhooks = view.backend.webhooks.iter();
    let writes: BTreeSet<String> = webhooks
        .filter(|targeted| targeted.webhook.coverage().is_some())
        .map(|targeted| {
            let generation = targeted.registration.metadata.generation;
            let annotation = format!("webhook-await/reloaded={generation}");
            kubectl.on(
                "annotate",
                &targeted.registration,
                &["--overwrite", &annotation],
            )
        })
        .collect();
    if writes.is_empty() {
        return finding;
    }
    let finding = finding
        .and("the stored caBundle is right, so the API server may have kept an earlier one")
        .fix("if this lasts, write the configuration again; if it still does, look for a proxy that intercepts the API server's TLS");
    writes.into_iter().fold(finding, Finding::command)
}

/// For a URL that cannot be resolved or reached.
pub fn with_cluster_dns(view: &BackendView<'_>, finding: Finding) -> Finding {
    if !view.backend.destination.needs_cluster_dns() {
        return finding;
    }
    finding
        .and("that name is in the cluster's DNS, which most API servers do not use")
        .fix("replace clientConfig.url with clientConfig.service, which the API server resolves by itself")
}

/// For a dry run that hangs though the pods can be reached: webhooks that fail open and come first
/// may each take their whole timeout.
pub fn slow_neighbours(view: &BackendView<'_>, request: &AdmissionRequest) -> Option<Finding> {
    let all = &view.resolution.all_webhooks.as_ref()?.in_order;
    let is_earlier = |other: &&Arc<Webhook>| {
        other.kind == Kind::Mutating
            && other.fails_open()
            && other.destination != view.backend.destination
            && reaches(request, other) != Match::No
    };
    let others: Vec<_> = all.iter().filter(is_earlier).collect();
    let total = others.iter().map(|other| other.timeout).sum();
    let shortest = view
        .backend
        .webhooks
        .iter()
        .map(|targeted| targeted.webhook.timeout)
        .min()?;
    let names = listed(others.iter().map(|other| &other.name));
    (total + shortest >= REQUEST_TIMEOUT && !others.is_empty()).then(|| {
        let message = format!(
            "the API server reaches its pods, but {request} hangs; the timeouts of other webhooks that fail open \
             add up to {} of a request's {}: {names}",
            spoken(total),
            spoken(REQUEST_TIMEOUT)
        );
        Finding::new(Cause::ApiServerError, message)
            .fix("mend or remove those that are down, or lower their timeoutSeconds; `webhook-await check` shows which")
    })
}
