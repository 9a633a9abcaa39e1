//! The custom resources that tell a webhook what to admit.

use std::collections::{BTreeMap, BTreeSet};

use super::kind::{Basis, Signal};
use super::table::{self, Fact};
use crate::bundle::objects::{Bundle, Object, ObjectId, ObjectIndex};
use crate::bundle::pods::{items, text};
use crate::bundle::rbac::Rbac;
use crate::bundle::webhooks::{KnownWebhook, WebhookId};

pub struct PolicySet {
    /// In the order of the files, each with how its status shows that it has taken effect.
    pub policies: Vec<(ObjectId, Option<Signal>)>,
    /// `None` for the policies of known engines, which may be in the cluster already and are taken to see everything.
    pub reader: Option<Reader>,
    pub basis: Basis,
}

/// A server whose verdicts are guessed to depend on the custom resources that it was written for.
#[derive(Default)]
pub struct Reader {
    pub workloads: BTreeSet<ObjectId>,
    pub webhooks: BTreeSet<WebhookId>,
    /// The API groups that its RBAC names, or where the bundle does not show that, its rules.
    pub groups: BTreeSet<String>,
}

pub fn of(bundle: &Bundle, rbac: &Rbac, webhooks: &[KnownWebhook]) -> Vec<PolicySet> {
    let readers = readers(bundle, rbac, webhooks);
    let (mut known, mut others) = (Vec::new(), ObjectIndex::default());
    for (id, object) in bundle.each().filter(|(_, object)| object.is_custom()) {
        let group = &object.manifest.group;
        let is_policy = |fact: &Fact| match fact {
            Fact::IsPolicy(signal) => Some(*signal),
            _ => None,
        };
        match table::facts(group, &object.manifest.kind).find_map(is_policy) {
            Some(Some(Signal::ByPod(least))) => {
                let readers = readers
                    .iter()
                    .filter(|reader| reader.groups.contains(group));
                let workloads = readers.flat_map(|reader| &reader.workloads);
                let replicas = workloads.filter_map(|id| Some(bundle[*id].pods.as_ref()?.replicas));
                known.push((id, Some(Signal::ByPod(replicas.max().unwrap_or(least)))));
            }
            Some(signal) => known.push((id, signal)),
            None => others.add(group.clone(), id),
        }
    }
    let mut sets = vec![PolicySet {
        policies: known,
        reader: None,
        basis: Basis::Derived,
    }];
    let mut shows_readiness = BTreeMap::new();
    for reader in readers {
        let workloads = reader.workloads.iter().map(|id| &bundle[*id]);
        let controlled: BTreeSet<&String> = workloads
            .flat_map(|server| rbac.controlled_groups(server))
            .collect();
        let mut policies = Vec::new();
        for &id in reader.groups.iter().flat_map(|group| others.get(group)) {
            let crd = bundle[id]
                .definition
                .filter(|_| controlled.contains(&bundle[id].manifest.group));
            let has_signal = crd.is_some_and(|crd| {
                *shows_readiness
                    .entry(crd)
                    .or_insert_with(|| has_ready_column(&bundle[crd]))
            });
            policies.push((id, has_signal.then_some(Signal::PrintedReady)));
        }
        policies.sort_by_key(|(id, _)| *id);
        sets.push(PolicySet {
            policies,
            reader: Some(reader),
            basis: Basis::Guessed,
        });
    }
    sets.retain(|set| !set.policies.is_empty());
    sets
}

/// One for each Service.
fn readers(bundle: &Bundle, rbac: &Rbac, webhooks: &[KnownWebhook]) -> Vec<Reader> {
    let mut readers: BTreeMap<_, Reader> = BTreeMap::new();
    for (id, webhook) in (0..).map(WebhookId).zip(webhooks) {
        let reader = readers.entry(webhook.service()).or_default();
        reader.webhooks.insert(id);
        reader.workloads.extend(&webhook.server.workloads);
    }
    for reader in readers.values_mut() {
        let granted = reader
            .workloads
            .iter()
            .flat_map(|id| rbac.rules(&bundle[*id]));
        reader.groups = granted.flat_map(|rule| rule.api_groups.clone()).collect();
        if reader.groups.is_empty() {
            let coverages = reader
                .webhooks
                .iter()
                .filter_map(|id| webhooks[id.0].coverage());
            let rules = coverages.flat_map(|coverage| &coverage.rules);
            reader.groups = rules.flat_map(|rule| rule.api_groups.clone()).collect();
        }
    }
    readers.into_values().collect()
}

/// Whether a CRD promises the condition `Ready`, by printing it.
fn has_ready_column(crd: &Object) -> bool {
    let crd = crd.manifest.raw.value();
    let versions = items(&crd["spec"]["versions"]).iter();
    let columns = versions.flat_map(|version| items(&version["additionalPrinterColumns"]));
    let mut paths = columns.filter_map(|column| text(&column["jsonPath"]));
    paths.any(|path| {
        path.starts_with(".status.conditions") && path.replace('\'', "\"").contains("\"Ready\"")
    })
}
