//! A registration whose Service is not there: it has outlived its release, or names the wrong namespace.

use std::time::Duration;

use serde_json::json;

use super::{Diagnoser, kubectl};
use crate::k8s::duration::spoken;
use crate::k8s::registration::Registration;
use crate::k8s::snapshot::{Filter, Query, Watched};
use crate::k8s::text::listed;
use crate::k8s::webhook::{Kind, Webhook};
use crate::readiness::cause::{Cause, Finding};
use crate::readiness::resolve::{Entry, namespace_labels};

impl Diagnoser<'_> {
    pub(super) fn left_over(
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
        finding.details.push(format!(
            "{}/{} is {} old",
            registration.kind.short_name(),
            registration.name(),
            self.age(registration)
        ));

        let filter = if self.lookup.cluster_wide {
            Filter::All
        } else {
            Filter::Name(name.into())
        };
        let services = self
            .lookup
            .items(&Query::cluster(Watched::Services, filter));
        let namesakes = services
            .iter()
            .flat_map(|items| items.keys())
            .filter(|(own, named)| named == name && own != namespace);
        let elsewhere: Vec<&String> = namesakes.map(|(own, _)| own).collect();
        if !elsewhere.is_empty() {
            let which = if elsewhere.len() == 1 {
                "namespace"
            } else {
                "namespaces"
            };
            finding = finding.and(format_args!(
                "there is a Service of that name in {which} {}",
                listed(&elsewhere)
            ));
        }
        let is_misplaced = !elsewhere.is_empty();
        let or_correct = if is_misplaced {
            "if the other one is meant, correct clientConfig.service.namespace; else "
        } else {
            ""
        };
        // Deleting a CRD would delete its objects.
        if registration.kind == Kind::Conversion {
            return finding.fix(format!("{or_correct}reinstall the operator that converts it, or set spec.conversion.strategy to None"));
        }
        let dead: Vec<&Webhook> = registration
            .webhooks
            .iter()
            .map(|own| &**own)
            .filter(|own| self.has_no_service(own, webhook))
            .collect();
        let removal = if dead.len() == registration.webhooks.len() {
            self.kubectl.on("delete", registration, &[])
        } else {
            // From the last, so that the earlier indices hold.
            let removals = dead.iter().rev().flat_map(|webhook| {
                let (path, mut operations) = kubectl::entry(registration, webhook);
                operations.push(json!({"op": "remove", "path": path}));
                operations
            });
            self.kubectl.patch(registration, removals.collect())
        };
        finding.is_mended_by_commands = true;
        finding
            .fix(format!("{or_correct}install the Service; or, if its owner was uninstalled, back up and remove what calls it"))
            .command(self.kubectl.backup(registration))
            .command(removal)
    }

    /// Only what is known to be dead: a sibling that is not targeted may well work.
    fn has_no_service(&self, sibling: &Webhook, dead: &Webhook) -> bool {
        let mut backends = self
            .resolution
            .backends
            .iter()
            .filter(|backend| backend.destination == sibling.destination);
        sibling.destination == dead.destination
            || backends.any(|backend| {
                backend
                    .serving
                    .finding
                    .as_ref()
                    .is_some_and(|own| own.cause == Cause::ServiceMissing)
            })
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
