//! A target that matches nothing, and what it may be a slip for.

use std::collections::BTreeSet;

use super::Diagnoser;
use crate::k8s::registration::Registration;
use crate::k8s::snapshot::{Filter, Query, Watched};
use crate::k8s::target::Target;
use crate::k8s::text::{closest, listed};
use crate::k8s::webhook::{Destination, Kind};
use crate::readiness::cause::Finding;
use crate::readiness::resolve::Entry;

impl Diagnoser<'_> {
    pub(super) fn did_you_mean(&mut self, finding: Finding, entry: &Entry) -> Finding {
        let options = &self.question.options;
        let target = options
            .targets
            .iter()
            .find(|target| target.to_string() == entry.target);
        // A list of CRDs can be a hundred megabytes, so it is read only if a CRD is what was named.
        let (name, kinds): (&str, &[Kind]) = match target {
            Some(Target::Named(Kind::Conversion, name)) => (name, &[Kind::Conversion]),
            Some(Target::Service { name, .. } | Target::Named(_, name) | Target::Webhook(name)) => {
                (name, &[Kind::Mutating, Kind::Validating, Kind::ApiService])
            }
            _ => return finding,
        };
        let mut known: BTreeSet<(&str, String)> = BTreeSet::new();
        for kind in kinds {
            let all = self
                .lookup
                .dated::<Registration>(&Query::cluster(Watched::Registrations(*kind), Filter::All));
            for (registration, _) in all.unwrap_or_default() {
                known.insert((
                    registration.name(),
                    format!("{}/{}", kind.short_name(), registration.name()),
                ));
                for webhook in &registration.webhooks {
                    if Kind::ADMISSION.contains(kind) {
                        known.insert((&webhook.name, webhook.name.clone()));
                    }
                    if let Destination::Service {
                        namespace, name, ..
                    } = &webhook.destination
                    {
                        known.insert((name, format!("service/{namespace}/{name}")));
                    }
                }
            }
        }
        let mut meant = closest(name, known);
        // Of equally close names, those of the kind that was typed are the likelier.
        let kind_of = |target: &str| target.split_once('/').map(|(kind, _)| kind.to_owned());
        if meant
            .iter()
            .any(|name| kind_of(name) == kind_of(&entry.target))
        {
            meant.retain(|name| kind_of(name) == kind_of(&entry.target));
        }
        match meant.as_slice() {
            [] => finding,
            meant => finding.and(format_args!(
                "did you mean {}?",
                listed(meant).replace(" and ", " or ")
            )),
        }
    }
}
