//! What a webhook that is down does to the cluster, who installed it, and how to get by meanwhile.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Diagnoser, kubectl};
use crate::k8s::admission::matching::{covers_new_pods, may_cover_as};
use crate::k8s::objects::{Meta, Namespace};
use crate::k8s::request::{Operation, Resource};
use crate::k8s::snapshot::{Filter, Query, Watched};
use crate::k8s::text::{listed, quoted};
use crate::k8s::webhook::{Coverage, Role, Rule, Webhook};
use crate::readiness::cause::{Finding, StopGap};
use crate::readiness::resolve::Entry;

impl Diagnoser<'_> {
    pub(super) fn impact(&mut self, mut finding: Finding, entry: &Entry) -> Finding {
        let (Some(registration), Some(webhook), true) =
            (&entry.registration, &entry.webhook, finding.is_outage)
        else {
            return finding;
        };
        if let Some(owner) = owner(&registration.metadata) {
            finding
                .details
                .push(format!("its configuration belongs to {owner}"));
        }
        let is_idle = entry.position.is_some_and(|at| {
            self.resolution.backends[at.backend].webhooks[at.webhook]
                .choice
                .idle
                .is_some()
        });
        let namespaces = self
            .lookup
            .dated::<Namespace>(&Query::cluster(Watched::Namespaces, Filter::All));
        let stuck = namespaces
            .iter()
            .flatten()
            .filter(|(namespace, _)| holds_up(webhook, namespace));
        let stuck = listed(stuck.map(|(namespace, _)| quoted(&namespace.metadata.name)));
        // A webhook that covers only terminating namespaces is idle, as nothing can be created there.
        let Some(blocks) = blocks(webhook).filter(|_| !is_idle || !stuck.is_empty()) else {
            return finding;
        };
        finding.details.push(format!("this {blocks}"));
        if !stuck.is_empty() {
            finding.details.push(format!(
                "this keeps namespace {stuck} from finishing its termination"
            ));
        }
        finding.blocks_requests = true;
        if webhook.coverage().is_some() && !finding.is_mended_by_commands {
            let (path, guard) = kubectl::entry(registration, webhook);
            let set = |policy: &str| {
                let change = json!({"op": "replace", "path": format!("{path}/failurePolicy"), "value": policy});
                self.kubectl
                    .patch(registration, [guard.clone(), vec![change]].concat())
            };
            finding.stop_gap = Some(Box::new(StopGap {
                backup: self.kubectl.backup(registration),
                patch: set("Ignore"),
                undo: set("Fail"),
            }));
        }
        finding
    }
}

/// Whether the namespace controller's last errors name the webhook, or it waits for a finalizer
/// whose removal, an update, the webhook may be blocking.
fn holds_up(webhook: &Webhook, namespace: &Namespace) -> bool {
    let (name, sees_updates) = match &webhook.role {
        Role::Aggregated { group, version, .. } => (format!(" {group}/{version}: "), None),
        Role::Conversion { group, .. } => (format!("conversion webhook for {group}/"), None),
        Role::Admission { coverage, .. } => (
            format!("failed calling webhook \"{}\"", webhook.name),
            Some(coverage).filter(|coverage| {
                coverage
                    .namespace_selector
                    .matches(&namespace.metadata.labels)
            }),
        ),
    };
    let conditions = || {
        namespace
            .status
            .conditions
            .iter()
            .filter(|condition| condition.holds())
    };
    let message = |kind: &str| {
        conditions()
            .find(|condition| condition.r#type == kind)
            .map(|found| &found.message)
    };
    // `Some resources are remaining: widgets.example.com has 2 resource instances, ...`
    let remaining =
        message("NamespaceFinalizersRemaining").and(message("NamespaceContentRemaining"));
    let mut resources = remaining
        .into_iter()
        .flat_map(|words| words.split(' '))
        .filter_map(|word| word.split_once('.'));
    conditions().any(|condition| condition.message.contains(&name))
        || resources.any(|(plural, group)| {
            let resource = Resource::new(group, "v1", plural, "", true);
            sees_updates
                .is_some_and(|coverage| may_cover_as(coverage, &resource, Operation::Update))
        })
}

fn owner(metadata: &Meta) -> Option<String> {
    let annotations = &metadata.annotations;
    let label = |key: &str| metadata.labels.get(key).map(String::as_str);
    let application = annotations
        .argocd_tracking_id
        .as_deref()
        .and_then(|id| id.split(':').next());
    let owner = if let Some(application) = application.or(label("argocd.argoproj.io/instance")) {
        format!("Argo CD application {application}")
    } else if let Some(release) = &annotations.helm_release {
        let namespace = annotations
            .helm_namespace
            .as_ref()
            .map(|name| format!(" in namespace {name}"));
        format!("Helm release {release}{}", namespace.unwrap_or_default())
    } else if let Some(kustomization) = label("kustomize.toolkit.fluxcd.io/name") {
        format!("Flux Kustomization {kustomization}")
    } else {
        let owner = metadata.owner_references.first()?;
        format!("{} {}", owner.kind, owner.name)
    };
    Some(quoted(&owner))
}

/// The requests that fail while the webhook is down. `None` if none do.
fn blocks(webhook: &Webhook) -> Option<String> {
    Some(match &webhook.role {
        Role::Aggregated { .. } => {
            "breaks API discovery and stalls the deletion of namespaces".into()
        }
        Role::Conversion { plural, .. } => {
            format!("blocks any request for {plural} that needs a conversion")
        }
        Role::Admission {
            coverage,
            fail_open,
            ..
        } if *fail_open || coverage.rules.is_empty() => return None,
        Role::Admission { coverage, .. } => {
            let names = |pick: fn(&Rule) -> &Vec<String>, any: &str| {
                let names: BTreeSet<&str> = coverage
                    .rules
                    .iter()
                    .flat_map(pick)
                    .map(String::as_str)
                    .collect();
                let mut names = Vec::from_iter(names);
                names.sort_by_key(|name| *name != "pods");
                if names.iter().any(|name| matches!(*name, "*" | "*/*")) {
                    any.to_owned()
                } else {
                    listed(names)
                }
            };
            let operations = names(|rule| &rule.operations, "every write");
            let resources = names(|rule| &rule.resources, "every resource of its groups");
            let pods = if covers_new_pods(coverage) {
                "new pods: "
            } else {
                ""
            };
            format!(
                "blocks {pods}{operations} on {resources}{}",
                scope(coverage)
            )
        }
    })
}

fn scope(coverage: &Coverage) -> String {
    match &coverage.namespace_selector {
        all if all.is_empty() => String::new(),
        selector => format!(", in namespaces with {}", quoted(&selector.to_string())),
    }
}
