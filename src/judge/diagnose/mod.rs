//! Makes a finding more exact from pods, events, workloads and policies. Without permission to read them it is
//! merely less exact.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

pub use pods::lasting_trouble;

use crate::admission::matching::covers;
use crate::model::cause::{Cause, Finding, Standing};
use crate::model::duration::spoken;
use crate::model::objects::{Event, IngressRule, NetworkPolicy, Pod, Workload, condition};
use crate::model::registration::Registration;
use crate::model::selector::{Labels, Selector};
use crate::model::snapshot::{Filter, Watched};
use crate::model::subject::{Operation, Resource};
use crate::model::text::{listed, quoted, shell_word};
use crate::model::webhook::{Destination, Kind, Role, Rule, Webhook};
use crate::resolve::{Backend, Entry, Hook, Lookup, Resolution, namespace_labels};

mod pods;

pub fn sharpen(
    finding: Finding,
    entry: &Entry,
    resolution: &Resolution,
    lookup: &mut Lookup<'_>,
    now: Timestamp,
) -> Finding {
    if let (Cause::CaBundleMissing | Cause::CaBundleInvalid, Some(registration)) =
        (finding.cause, &entry.registration)
    {
        return with_injector(finding, registration);
    }
    let Some(index) = entry.hook else {
        return finding;
    };
    let backend = &resolution.backends[index.backend];
    let Destination::Service { namespace, .. } = &backend.destination else {
        return finding;
    };
    match finding.cause {
        _ if finding.standing != Standing::Fault => finding,
        Cause::ServiceMissing => {
            left_over(finding, namespace, &backend.hooks[index.hook], lookup, now)
        }
        Cause::NoPods => no_pods(finding, namespace, backend, lookup),
        Cause::PodsNotReady => not_ready(finding, namespace, &backend.serving.pods, lookup),
        Cause::Unreachable | Cause::ApiServerBlocked => {
            policies(finding, namespace, backend, lookup)
        }
        _ => finding,
    }
}

fn with_injector(finding: Finding, registration: &Registration) -> Finding {
    let notes = &registration.metadata.annotations;
    let injectors = [
        (
            &notes.inject_from_certificate,
            "cert-manager's cainjector is to copy it from Certificate",
        ),
        (
            &notes.inject_from_secret,
            "cert-manager's cainjector is to copy it from Secret",
        ),
        (
            &notes.inject_api_server_ca,
            "cert-manager's cainjector is to write it, as inject-apiserver-ca is",
        ),
        (
            &notes.inject_openshift,
            "OpenShift's service CA operator is to write it, as inject-cabundle is",
        ),
    ];
    match injectors
        .iter()
        .find_map(|(value, who)| Some(format!("{who} {}", quoted(value.as_ref()?))))
    {
        Some(injector) => finding
            .and(injector)
            .fix("check that the injector is running, and that its source is ready"),
        None => finding.and("it carries no injector's annotation"),
    }
}

fn events<'a>(namespace: &str, lookup: &mut Lookup<'a>) -> Vec<&'a Event> {
    let events = lookup.list_in::<Event>(namespace, Watched::Events, Filter::Warnings);
    events
        .unwrap_or_default()
        .into_iter()
        .map(Arc::as_ref)
        .collect()
}

fn left_over(
    mut finding: Finding,
    namespace: &str,
    hook: &Hook,
    lookup: &mut Lookup<'_>,
    now: Timestamp,
) -> Finding {
    let registration = &hook.registration;
    if namespace_labels(namespace, lookup) == Some(None) {
        finding = finding.and("its namespace is gone too");
    }
    let age = match registration
        .metadata
        .creation_timestamp
        .map_or(0, |created| {
            now.duration_since(created).as_secs().max(0).unsigned_abs()
        }) {
        0..60 => "under a minute".into(),
        // Whole minutes, so that the message does not change by the second.
        seconds => spoken(Duration::from_secs(seconds - seconds % 60)),
    };
    let kind = registration.kind.object_kind();
    finding = finding.and(format_args!(
        "the {kind} is {age} old, and {}",
        consequence(&hook.webhook)
    ));
    match registration.kind {
        // Deleting a CRD would delete its objects.
        Kind::Conversion => finding.fix(
            "reinstall the operator that converts it, or set spec.conversion.strategy to None",
        ),
        _ => finding
            .fix("install the Service; or, if its owner was uninstalled")
            .command(format!(
                "kubectl delete {} {}",
                kind.to_lowercase(),
                shell_word(registration.name())
            )),
    }
}

/// What a webhook that is down does to the cluster.
fn consequence(webhook: &Webhook) -> String {
    match &webhook.role {
        Role::Aggregated { .. } => {
            "it breaks API discovery and stalls the deletion of namespaces".into()
        }
        Role::Conversion { plural, .. } => {
            format!("it blocks any request for {plural} that needs a conversion")
        }
        Role::Admission {
            coverage,
            fail_open,
            ..
        } if *fail_open || coverage.rules.is_empty() => "it blocks nothing".into(),
        Role::Admission { coverage, .. } => {
            let all = |pick: fn(&Rule) -> &Vec<String>, any: &str| {
                let names: BTreeSet<&str> = coverage
                    .rules
                    .iter()
                    .flat_map(pick)
                    .map(String::as_str)
                    .collect();
                if names.iter().any(|name| matches!(*name, "*" | "*/*")) {
                    any.to_owned()
                } else {
                    listed(names)
                }
            };
            format!(
                "it blocks {} on {}",
                all(|rule| &rule.operations, "every write"),
                all(|rule| &rule.resources, "every resource of its groups")
            )
        }
    }
}

fn not_ready(
    mut finding: Finding,
    namespace: &str,
    pods: &[Arc<Pod>],
    lookup: &mut Lookup<'_>,
) -> Finding {
    let events = events(namespace, lookup);
    let mut troubles: Vec<_> = pods
        .iter()
        .filter_map(|pod| pods::trouble(pod, &events))
        .collect();
    troubles.sort_by_key(|trouble| trouble.fix.is_none());
    if let Some(fix) = troubles.first().and_then(|trouble| trouble.fix) {
        finding = finding.fix(fix);
    }
    troubles
        .iter()
        .take(2)
        .fold(finding, |finding, trouble| finding.and(&trouble.what))
}

/// Looks for the workload that should have made the pods, and for why it has not.
fn no_pods(
    finding: Finding,
    namespace: &str,
    backend: &Backend,
    lookup: &mut Lookup<'_>,
) -> Finding {
    let Some(service) = backend
        .serving
        .service
        .as_ref()
        .filter(|service| !service.spec.selector.is_empty())
    else {
        return finding;
    };
    let selector = Selector::exactly(&service.spec.selector);
    let events = events(namespace, lookup);
    let kinds = [
        ("Deployment", Watched::Deployments),
        ("StatefulSet", Watched::StatefulSets),
        ("DaemonSet", Watched::DaemonSets),
    ];
    let all = kinds.map(|(kind, what)| {
        (
            kind,
            lookup
                .list_in::<Workload>(namespace, what, Filter::All)
                .unwrap_or_default(),
        )
    });
    let mut each = all
        .iter()
        .flat_map(|(kind, workloads)| workloads.iter().map(move |workload| (kind, workload)));
    let Some((kind, workload)) =
        each.find(|(_, workload)| selector.matches(&workload.spec.template.metadata.labels))
    else {
        return finding;
    };
    let name = format!("{kind} {}", workload.metadata.name);
    if workload.spec.replicas == Some(0) {
        return finding
            .and(format_args!("{name} is scaled to 0"))
            .fix(format!("scale {name} up"));
    }
    let failed = events
        .iter()
        .filter(|event| event.reason == "FailedCreate" && event.is_about(kind, &workload.metadata));
    let refusal =
        condition(&workload.status.conditions, "ReplicaFailure").map(|failure| &failure.message);
    let refusal = refusal.or(failed
        .max_by_key(|event| event.last_timestamp)
        .map(|event| &event.message));
    let labels = namespace_labels(namespace, lookup).flatten();
    let blocker = backend
        .hooks
        .iter()
        .map(|hook| &hook.webhook)
        .find(|webhook| {
            let named = refusal.is_some_and(|message| {
                message.contains(&format!("failed calling webhook \"{}\"", webhook.name))
            });
            named
                || labels.is_some_and(|labels| {
                    blocks_pods(webhook, labels, &workload.spec.template.metadata.labels)
                })
        });
    match (blocker, refusal) {
        (Some(webhook), _) => Finding::new(
            Cause::SelfDeadlock,
            format!(
                "{name} cannot create the pods behind {}, because the webhook {} must admit them first",
                backend.destination, webhook.name
            ),
        ),
        (None, Some(message)) => finding
            .and(format_args!(
                "{name} cannot create them: {}",
                quoted(message)
            ))
            .fix("remove what refuses the pods"),
        (None, None) => finding
            .and(format_args!("{name} has yet to create them"))
            .fix(format!("describe {name}")),
    }
}

fn blocks_pods(webhook: &Webhook, namespace: &Labels, pod: &Labels) -> bool {
    let pods = Resource::new("", "v1", "pods", "Pod", true);
    webhook.coverage().is_some_and(|coverage| {
        !webhook.fails_open()
            && coverage.conditions.is_empty()
            && coverage
                .rules
                .iter()
                .any(|rule| covers(rule, &pods, Operation::Create))
            && coverage.namespace_selector.matches(namespace)
            && coverage.object_selector.matches(pod)
    })
}

/// Policies add up: a selected pod accepts only what one of them opens.
fn policies(
    finding: Finding,
    namespace: &str,
    backend: &Backend,
    lookup: &mut Lookup<'_>,
) -> Finding {
    let all = lookup
        .list_in::<NetworkPolicy>(namespace, Watched::NetworkPolicies, Filter::All)
        .unwrap_or_default();
    for endpoint in backend.serving.ready() {
        let pod = backend.serving.pods.iter().find(|pod| {
            endpoint
                .pod
                .as_ref()
                .is_some_and(|own| own.name == pod.metadata.name)
        });
        let Some(pod) = pod.filter(|pod| !pod.spec.host_network) else {
            continue;
        };
        let port = endpoint.address.port();
        let isolates = |policy: &&&Arc<NetworkPolicy>| {
            policy
                .spec
                .policy_types
                .iter()
                .any(|kind| kind == "Ingress")
                && policy.spec.pod_selector.matches(&pod.metadata.labels)
        };
        let selecting: Vec<_> = all.iter().filter(isolates).collect();
        let opening: Vec<_> = selecting
            .iter()
            .flat_map(|policy| &policy.spec.ingress)
            .filter(|rule| opens(rule, pod, port))
            .collect();
        let names = listed(selecting.iter().map(|policy| &policy.metadata.name));
        // An API server is usually not a pod, so only an address block or no peer at all can admit it.
        let admits_hosts = |rule: &&IngressRule| {
            rule.from.is_empty() || rule.from.iter().any(|peer| peer.ip_block.is_some())
        };
        let how = match (selecting.is_empty(), opening.is_empty()) {
            (false, true) => format!("without opening port {port}"),
            (false, false) if !opening.iter().any(admits_hosts) => {
                format!("and opens port {port} only to pods")
            }
            _ => continue,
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

fn opens(rule: &IngressRule, pod: &Pod, port: u16) -> bool {
    let mut tcp = rule
        .ports
        .iter()
        .filter(|own| own.protocol.as_deref().unwrap_or("TCP") == "TCP");
    let is_named = |name: &str| {
        pod.spec
            .containers
            .iter()
            .flat_map(|c| &c.ports)
            .any(|own| own.name == name && own.container_port == port)
    };
    rule.ports.is_empty()
        || tcp.any(|own| match (own.port.as_u64(), own.port.as_str()) {
            (Some(first), _) => {
                (first..=own.end_port.map_or(first, u64::from)).contains(&port.into())
            }
            (_, Some(name)) => is_named(name),
            _ => true,
        })
}
