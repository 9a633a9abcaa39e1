//! A registration that calls a Service or a path that is not there: it has outlived its release, or has a wrong name.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;

use super::{Diagnoser, kubectl};
use crate::k8s::duration::spoken;
use crate::k8s::observation::BadAnswer;
use crate::k8s::registration::Registration;
use crate::k8s::snapshot::{Filter, Query, Watched};
use crate::k8s::text::{closest, listed, quoted};
use crate::k8s::webhook::{Kind, Webhook};
use crate::readiness::cause::{Cause, Finding};
use crate::readiness::resolve::{Backend, Entry, namespace_labels};

/// The labels in which charts record their version.
const VERSION_LABELS: [&str; 2] = ["app.kubernetes.io/version", "helm.sh/chart"];

impl Diagnoser<'_> {
    pub(super) fn service_missing(
        &mut self,
        mut finding: Finding,
        entry: &Entry,
        namespace: &str,
        name: &str,
    ) -> Finding {
        let (Some(registration), Some(webhook)) = (&entry.registration, &entry.webhook) else {
            return finding;
        };
        if namespace_labels(namespace, &mut self.lookup) == Some(None) {
            finding = finding.and("its namespace is gone too");
        }
        let age = self.age(registration);
        finding
            .details
            .push(format!("its configuration is {age} old"));

        let mut fix = String::new();
        let (alike, elsewhere): (Vec<_>, Vec<_>) = self
            .lookalikes(namespace, name)
            .into_iter()
            .partition(|(place, _)| place == namespace);
        if !alike.is_empty() {
            let names = listed(alike.iter().map(|(_, name)| name));
            finding = finding.and(format_args!(
                "its namespace has a Service of a like name: {names}"
            ));
            fix += "if the other one is meant, correct clientConfig.service.name; else ";
        } else if !elsewhere.is_empty() {
            let places = listed(elsewhere.iter().map(|(place, _)| place));
            finding = finding.and(format_args!(
                "there is a Service of that name in namespace {places}"
            ));
            fix += "if the other one is meant, correct clientConfig.service.namespace; else ";
        }
        fix += match registration.kind {
            Kind::Conversion => {
                "reinstall the operator that converts it; or, if its objects are only to be deleted, back the CRD up and turn its conversion off"
            }
            _ => {
                "install the Service; or, if its owner was uninstalled, back up and remove what calls it"
            }
        };
        // Only what is known to be dead: a sibling that is not targeted may well work.
        self.removal(finding.fix(fix), entry, |sibling| {
            let backends = self.resolution.backends.iter();
            sibling.destination == webhook.destination
                || backends
                    .filter(|backend| backend.destination == sibling.destination)
                    .filter_map(|backend| backend.serving.finding.as_ref())
                    .any(|finding| finding.cause == Cause::ServiceMissing)
        })
    }

    /// The Services of this name in other namespaces, and those of a like name in this one.
    fn lookalikes(&mut self, namespace: &str, name: &str) -> BTreeSet<(String, String)> {
        let queries = match self.lookup.cluster_wide {
            true => vec![Query::cluster(Watched::Services, Filter::All)],
            false => vec![
                Query::cluster(Watched::Services, Filter::Name(name.into())),
                Query::within(namespace, Watched::Services, Filter::All),
            ],
        };
        // A revision or a release's name is added at one end, with a hyphen.
        let extends = |long: &str, short: &str| {
            long.starts_with(&format!("{short}-")) || long.ends_with(&format!("-{short}"))
        };
        let is_like = |other: &str| {
            extends(other, name) || extends(name, other) || !closest(name, [(other, ())]).is_empty()
        };
        let lists = queries
            .iter()
            .filter_map(|query| self.lookup.items(query).ok());
        lists
            .flat_map(|services| services.keys())
            .filter(|(place, other)| match place == namespace {
                true => other != name && is_like(other),
                false => other == name,
            })
            .cloned()
            .collect()
    }

    /// For a 404 from pods of another version than the configuration's: the new release has dropped the path.
    pub(super) fn path_missing(
        &self,
        finding: Finding,
        entry: &Entry,
        backend: &Backend,
    ) -> Finding {
        let (Some(registration), Some(webhook)) = (&entry.registration, &entry.webhook) else {
            return finding;
        };
        let ledger = self.evidence.ledger(backend.id);
        let is_not_found = |sibling: &Webhook| {
            let targeted = backend.webhooks.iter().filter(|targeted| {
                targeted.webhook.name == sibling.name && targeted.webhook.path == sibling.path
            });
            let mut reviews = targeted.filter_map(|targeted| targeted.reviews.first());
            reviews.any(|review| {
                let answers = (0..backend.serving.replicas.len())
                    .map(|replica| ledger.direct(replica, review)?.seen.answer());
                answers
                    .map(|answer| matches!(answer, Some(Err(BadAnswer::Status(404, _)))))
                    .min()
                    == Some(true)
            })
        };
        let versions = VERSION_LABELS.iter().find_map(|key| {
            let configured = registration.metadata.labels.get(*key)?;
            let mut running = backend
                .serving
                .pods
                .iter()
                .filter_map(|pod| pod.metadata.labels.get(*key));
            let other = running.clone().next()?;
            running
                .all(|version| version != configured)
                .then_some((configured, other))
        });
        let Some((configured, running)) =
            versions.filter(|_| is_not_found(webhook) && webhook.coverage().is_some())
        else {
            return finding;
        };
        let finding = finding
            .and(format_args!("its configuration is of version {}, and the pods of {}", quoted(configured), quoted(running)))
            .fix("install the configuration of the pods' version; or, if that version has none, back up and remove this one");
        self.removal(finding, entry, is_not_found)
    }

    /// Adds the commands that back a registration up and remove its dead webhooks, or all of it if all are dead.
    pub(super) fn removal(
        &self,
        mut finding: Finding,
        entry: &Entry,
        is_dead: impl Fn(&Webhook) -> bool,
    ) -> Finding {
        let Some(registration) = &entry.registration else {
            return finding;
        };
        let dead: Vec<_> = registration
            .webhooks
            .iter()
            .filter(|webhook| is_dead(webhook))
            .collect();
        let removal = if registration.kind == Kind::Conversion {
            // Deleting a CRD would delete its objects.
            let change =
                json!({"op": "replace", "path": "/spec/conversion", "value": {"strategy": "None"}});
            self.kubectl.patch(registration, vec![change]).to_string()
        } else if dead.len() == registration.webhooks.len() {
            self.kubectl.on("delete", registration, &[])
        } else {
            // From the last, so that the earlier indices hold.
            let removals = dead.iter().rev().flat_map(|webhook| {
                let (path, mut operations) = kubectl::entry(registration, webhook);
                operations.push(json!({"op": "remove", "path": path}));
                operations
            });
            self.kubectl
                .patch(registration, removals.collect())
                .to_string()
        };
        finding.is_mended_by_commands = true;
        finding
            .command(self.kubectl.backup(registration))
            .command(removal)
    }

    fn age(&self, registration: &Registration) -> String {
        let created = registration.metadata.creation_timestamp.unwrap_or(self.now);
        match self
            .now
            .duration_since(created)
            .as_secs()
            .max(0)
            .unsigned_abs()
        {
            0..60 => "under a minute".into(),
            // Whole minutes, so that the message does not change by the second.
            seconds => spoken(Duration::from_secs(seconds - seconds % 60)),
        }
    }
}
