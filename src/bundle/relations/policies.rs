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
    /// The workload that reads them, and its webhooks. `None` for a known policy engine, which may
    /// be in the cluster already and is taken to see everything.
    pub server: Option<(ObjectId, BTreeSet<WebhookId>)>,
    pub basis: Basis,
}

pub fn of(bundle: &Bundle, rbac: &Rbac, webhooks: &[KnownWebhook]) -> Vec<PolicySet> {
    let mut servers: BTreeMap<ObjectId, BTreeSet<WebhookId>> = BTreeMap::new();
    for (id, webhook) in (0..).map(WebhookId).zip(webhooks) {
        for workload in &webhook.server.workloads {
            servers.entry(*workload).or_default().insert(id);
        }
    }
    let (mut known, mut others) = (Vec::new(), ObjectIndex::default());
    for (id, object) in bundle.each().filter(|(_, object)| object.is_custom()) {
        let group = &object.manifest.group;
        let is_policy = |fact: &Fact| match fact {
            Fact::IsPolicy(signal) => Some(*signal),
            _ => None,
        };
        match table::facts(group, &object.manifest.kind).find_map(is_policy) {
            Some(Some(Signal::ByPod(least))) => {
                let workloads = servers.keys().map(|server| &bundle[*server]);
                let readers = workloads
                    .filter(|server| rbac.rules(server).any(|rule| rule.names_group(group)));
                let replicas = readers.filter_map(|server| Some(server.pods.as_ref()?.replicas));
                known.push((id, Some(Signal::ByPod(replicas.max().unwrap_or(least)))));
            }
            Some(signal) => known.push((id, signal)),
            None => others.add(group, id),
        }
    }
    let mut sets = vec![PolicySet {
        policies: known,
        server: None,
        basis: Basis::Derived,
    }];
    // A server's verdicts may depend on any custom resource that its RBAC was written to read.
    for (server, webhooks) in servers {
        let workload = &bundle[server];
        let groups: BTreeSet<&String> = rbac
            .rules(workload)
            .flat_map(|rule| &rule.api_groups)
            .collect();
        let controlled = rbac.controlled_groups(workload);
        let mut shows_readiness = BTreeMap::new();
        let mut policies = Vec::new();
        for &id in groups.iter().flat_map(|group| others.get(group)) {
            let object = &bundle[id];
            let has_signal = controlled.contains(&object.manifest.group)
                && object.definition.is_some_and(|crd| {
                    *(shows_readiness.entry(crd)).or_insert_with(|| has_ready_column(&bundle[crd]))
                });
            if rbac.may_read(workload, object) {
                policies.push((id, has_signal.then_some(Signal::Ready)));
            }
        }
        policies.sort_by_key(|(id, _)| *id);
        sets.push(PolicySet {
            policies,
            server: Some((server, webhooks)),
            basis: Basis::Guessed,
        });
    }
    sets.retain(|set| !set.policies.is_empty());
    sets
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
