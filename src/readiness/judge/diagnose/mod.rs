//! Makes a finding more exact from pods, events, workloads and policies, and adds the commands that
//! mend it. Without permission to read those it is merely less exact.

mod ca_bundle;
mod impact;
mod kubectl;
mod left_over;
mod names;
mod network_policy;
mod pods;
mod workloads;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
pub use kubectl::Kubectl;
pub use pods::lasting_trouble;

use crate::k8s::Id;
use crate::k8s::objects::{Event, Meta};
use crate::k8s::snapshot::{Filter, Query, Watched};
use crate::k8s::webhook::Destination;
use crate::readiness::cause::{Cause, Finding, FindingStatus, Stage};
use crate::readiness::evidence::Evidence;
use crate::readiness::resolve::{Backend, Entry, Lookup, Question, Resolution};

pub struct Diagnoser<'a> {
    pub lookup: Lookup<'a>,
    question: &'a Question,
    resolution: &'a Resolution,
    evidence: &'a Evidence,
    kubectl: Kubectl<'a>,
    now: Timestamp,
    /// Which side of a `ca-mismatch` is stale, kept by backend because it takes signature checks.
    stale_sides: BTreeMap<Id, Option<ca_bundle::Stale>>,
}

impl<'a> Diagnoser<'a> {
    pub fn new(
        question: &'a Question,
        resolution: &'a Resolution,
        evidence: &'a Evidence,
        mut lookup: Lookup<'a>,
        now: Timestamp,
    ) -> Self {
        lookup.cluster_wide = resolution.cluster_wide;
        let kubectl = Kubectl(&question.options.policy.kubectl_flags);
        Self {
            lookup,
            question,
            resolution,
            evidence,
            kubectl,
            now,
            stale_sides: BTreeMap::new(),
        }
    }

    pub fn sharpen(&mut self, finding: Finding, entry: &Entry) -> Finding {
        if finding.status != FindingStatus::Fault {
            return finding;
        }
        let backend = entry
            .position
            .map(|index| &*self.resolution.backends[index.backend]);
        let mut finding = match (finding.cause, backend) {
            (Cause::NotRegistered, _) => self.did_you_mean(finding, entry),
            (Cause::CaBundleMissing | Cause::CaBundleInvalid, _) => {
                self.unusable_bundle(finding, entry)
            }
            (Cause::CaMismatch, Some(backend)) => self.ca_mismatch(finding, entry, backend),
            (_, Some(backend)) => self.behind_the_service(finding, entry, backend),
            (_, None) => finding,
        };
        // With too few replicas, the API server's calls still go through.
        let has_endpoints = backend.is_some_and(|backend| backend.serving.ready().count() > 0);
        finding.is_outage =
            finding.cause.is_outage() && !(finding.stage == Stage::Endpoints && has_endpoints);
        self.impact(finding, entry)
    }

    fn behind_the_service(
        &mut self,
        finding: Finding,
        entry: &Entry,
        backend: &Backend,
    ) -> Finding {
        let Destination::Service {
            namespace, name, ..
        } = &backend.destination
        else {
            return finding;
        };
        let is_being_deleted = self
            .namespace(namespace)
            .is_some_and(|meta| meta.deletion_timestamp.is_some());
        match finding.cause {
            Cause::NoPods | Cause::PodsNotReady if is_being_deleted => {
                let message = format!(
                    "namespace {namespace} is being deleted, and the pods of Service {name} with it"
                );
                let fix = "back up and remove what calls the Service, or reinstall it once the namespace is gone";
                self.removal(Finding::new(Cause::NoPods, message).fix(fix), entry, |sibling| {
                    matches!(&sibling.destination, Destination::Service { namespace: other, .. } if other == namespace)
                })
            }
            Cause::ServiceMissing if is_being_deleted => self.service_missing(
                finding.and("its namespace is being deleted"),
                entry,
                namespace,
                name,
            ),
            Cause::ServiceMissing => self.service_missing(finding, entry, namespace, name),
            Cause::HttpStatus => self.path_missing(finding, entry, backend),
            Cause::NoPods => self.no_pods(finding, backend),
            Cause::PodsNotReady => match self.unscheduled(&finding, backend) {
                Some(held) => held,
                None => self.pods_not_ready(finding, namespace, &backend.serving.pods),
            },
            Cause::Unreachable | Cause::ApiServerBlocked => {
                self.network_policies(finding, namespace, &backend.serving)
            }
            _ => finding,
        }
    }

    fn namespace(&mut self, name: &str) -> Option<&'a Meta> {
        let all = self
            .lookup
            .items(&Query::cluster(Watched::Namespaces, Filter::All))
            .ok()?;
        all.get(&(String::new(), name.into()))?.object.metadata()
    }

    fn events(&mut self, namespace: &str) -> Vec<&'a Event> {
        let events = self
            .lookup
            .list_in::<Event>(namespace, Watched::Events, Filter::Warnings);
        events
            .unwrap_or_default()
            .into_iter()
            .map(Arc::as_ref)
            .collect()
    }
}
