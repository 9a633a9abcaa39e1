//! The NetworkPolicies that would keep the API server from a pod.

use super::Diagnoser;
use crate::k8s::objects::{IngressRule, NetworkPolicy, Pod};
use crate::k8s::snapshot::{Filter, Watched};
use crate::k8s::text::listed;
use crate::readiness::cause::Finding;
use crate::readiness::resolve::Serving;

impl Diagnoser<'_> {
    /// Policies add up: a selected pod accepts only what one of them opens.
    pub(super) fn network_policies(
        &mut self,
        finding: Finding,
        namespace: &str,
        serving: &Serving,
    ) -> Finding {
        let all = self
            .lookup
            .list_in::<NetworkPolicy>(namespace, Watched::NetworkPolicies, Filter::All)
            .unwrap_or_default();
        for endpoint in serving.ready() {
            let Some(pod) = serving
                .pod_behind(endpoint)
                .filter(|pod| !pod.spec.host_network)
            else {
                continue;
            };
            let port = endpoint.address.port();
            let isolating = all.iter().filter(|policy| {
                policy
                    .spec
                    .policy_types
                    .iter()
                    .any(|kind| kind == "Ingress")
                    && policy.spec.pod_selector.matches(&pod.metadata.labels)
            });
            let names = listed(isolating.clone().map(|policy| &policy.metadata.name));
            let opening: Vec<_> = isolating
                .flat_map(|policy| &policy.spec.ingress)
                .filter(|rule| opens(rule, pod, port))
                .collect();
            if names.is_empty() || opening.iter().any(|rule| admits_hosts(rule)) {
                continue;
            }
            let how = if opening.is_empty() {
                format!("without opening port {port}")
            } else {
                format!("and opens port {port} only to pods")
            };
            let fix = format!(
                "add an ingress rule for TCP {port} from the control plane to NetworkPolicy {names}; if that is not it, {}",
                finding.fix
            );
            return finding
                .and(format_args!(
                    "NetworkPolicy {names} selects {} {how}",
                    pod.metadata.name
                ))
                .fix(fix);
        }
        finding
    }
}

/// An API server is usually not a pod, so only an address block or no peer at all can admit it.
fn admits_hosts(rule: &IngressRule) -> bool {
    rule.from.is_empty() || rule.from.iter().any(|peer| peer.ip_block.is_some())
}

fn opens(rule: &IngressRule, pod: &Pod, port: u16) -> bool {
    let mut tcp = rule
        .ports
        .iter()
        .filter(|opened| opened.protocol.as_deref().unwrap_or("TCP") == "TCP");
    rule.ports.is_empty()
        || tcp.any(
            |opened| match (opened.port.as_u64(), opened.port.as_str()) {
                (Some(first), _) => {
                    (first..=opened.end_port.map_or(first, u64::from)).contains(&port.into())
                }
                (_, Some(name)) => pod.port_named(name) == Some(port),
                _ => true,
            },
        )
}
