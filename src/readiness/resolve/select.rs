//! Finds the webhooks that the targets name.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::lookup::Dated;
use super::manifests::Needs;
use super::{Entry, Lookup, Question};
use crate::k8s::permission::Permission;
use crate::k8s::registration::Registration;
use crate::k8s::snapshot::{Filter, Query, Watched};
use crate::k8s::target::Target;
use crate::k8s::text::listed;
use crate::k8s::webhook::{Destination, Kind, Role, Webhook};
use crate::readiness::cause::{Cause, Finding};
use crate::readiness::options::Options;

/// A webhook's kind, its registration's name and its own.
pub type WebhookName = (Kind, String, String);

pub struct Selected {
    pub entry: Entry,
    pub webhook: Arc<Webhook>,
    pub registration: Arc<Registration>,
}

#[derive(Default)]
pub struct Selection {
    pub webhooks: Vec<Selected>,
    /// Entries without a webhook to probe.
    pub others: Vec<Entry>,
    /// What `-f` or the write needs.
    pub needs: Needs,
    taken: BTreeSet<WebhookName>,
    pub left_out: BTreeSet<WebhookName>,
}

fn registrations<'a>(
    kind: Kind,
    filter: Filter,
    lookup: &mut Lookup<'a>,
) -> Result<Vec<Dated<'a, Registration>>, Finding> {
    lookup.dated(&Query::cluster(Watched::Registrations(kind), filter))
}

/// Fails with the permission to list them, if that is what is missing.
pub fn all_webhooks(lookup: &mut Lookup<'_>) -> Result<Vec<Arc<Webhook>>, Option<Permission>> {
    let [mutating, validating] = Kind::ADMISSION.map(|kind| {
        registrations(kind, Filter::All, lookup).map_err(|unread| Some(unread.refusal?.permission))
    });
    let all = mutating?.into_iter().chain(validating?);
    Ok(all
        .flat_map(|(registration, _)| registration.webhooks.clone())
        .collect())
}

pub fn select(question: &Question, lookup: &mut Lookup<'_>) -> Selection {
    let options = &*question.options;
    let mut selection = Selection::default();
    for target in &options.targets {
        let entry = Entry {
            target: target.to_string(),
            is_named: !matches!(target, Target::All | Target::Manifests),
            ..Entry::default()
        };
        let mut search = Search {
            options,
            namespace: question.namespace(),
            lookup,
            selection: &mut selection,
            entry,
        };
        match target {
            Target::Service { namespace, name } => {
                search.service(namespace.as_deref().unwrap_or(question.namespace()), name);
            }
            Target::Labelled(selector) => {
                if !search.across(
                    &Kind::ADMISSION,
                    &Filter::Selector(selector.clone()),
                    |_, _| true,
                ) {
                    search.not_registered(format!(
                        "no webhook configuration has the labels {selector} yet"
                    ));
                }
            }
            Target::Webhook(name) => {
                if !search.across(&Kind::ADMISSION, &Filter::All, |webhook, _| {
                    webhook.name == *name
                }) {
                    search.not_registered(format!("no webhook is named {name} yet"));
                }
            }
            Target::Named(kind, name) => {
                if !search.named(*kind, name) {
                    search.entry = search.entry_for(*kind, name);
                    search.not_registered(format!("there is no {} {name} yet", kind.object_kind()));
                }
            }
            Target::All => {
                if !search.across(&Kind::ALL, &Filter::All, |webhook, _| !is_idle(webhook)) {
                    search.nothing("the cluster has no webhooks");
                }
            }
            Target::Manifests => search.manifests(question),
        }
    }
    selection.hold_if_empty();
    selection.hold_for_missing_names(&options.webhooks);
    if let ([], [], Some(target)) = (
        &selection.webhooks[..],
        &selection.others[..],
        options.targets.first(),
    ) {
        let warnings = vec!["every webhook that it selects is left out".into()];
        selection.others.push(Entry {
            target: target.to_string(),
            warnings,
            ..Entry::default()
        });
    }
    selection
}

impl Selection {
    /// Controllers create their configuration first and fill it later. Beside a webhook that does
    /// exist, an empty one may stay so: Kyverno's do until there is a policy.
    fn hold_if_empty(&mut self) {
        let is_empty = |entry: &Entry| entry.registration.is_some() && entry.name.is_none();
        if self.webhooks.is_empty() && self.others.iter().all(|entry| entry.name.is_none()) {
            for entry in self.others.iter_mut().filter(|entry| is_empty(entry)) {
                let finding = Finding::new(Cause::NoRules, "it has no webhooks yet");
                entry.finding = Some(
                    finding.fix("look at the logs of the server that fills it in at start-up"),
                );
                entry.warnings.clear();
            }
        }
    }

    fn hold_for_missing_names(&mut self, names: &[String]) {
        let is_missing = |name: &&String| {
            !self
                .taken
                .union(&self.left_out)
                .any(|(.., found)| found == *name)
        };
        let missing = listed(names.iter().filter(is_missing));
        // A target that is missing altogether is the better explanation.
        if !missing.is_empty() && self.others.iter().all(|entry| entry.finding.is_none()) {
            let message = format!("the targets have no webhook named {missing} yet");
            self.others.push(Entry {
                target: format!("--webhook {missing}"),
                finding: Some(Finding::new(Cause::NotRegistered, message)),
                ..Entry::default()
            });
        }
    }
}

fn calls(webhook: &Webhook, namespace: &str, service: &str) -> bool {
    matches!(&webhook.destination, Destination::Service { namespace: called_in, name, .. } if called_in == namespace && name == service)
}

/// Whether the webhook is the converter of a CRD with one version, which the API server never calls. Its server may
/// neither serve that kind nor fill in its caBundle, so it counts only where the user can mean nothing else.
fn is_idle(webhook: &Webhook) -> bool {
    matches!(&webhook.role, Role::Conversion { others, stored, .. } if others.is_empty() && stored.is_empty())
}

/// The search for one target.
struct Search<'s, 'a> {
    options: &'s Options,
    namespace: &'s str,
    lookup: &'s mut Lookup<'a>,
    selection: &'s mut Selection,
    /// What its entries have in common.
    entry: Entry,
}

impl<'a> Search<'_, 'a> {
    fn entry_for(&self, kind: Kind, name: &str) -> Entry {
        Entry {
            kind: Some(kind),
            configuration: Some(name.into()),
            ..self.entry.clone()
        }
    }

    fn hold(&mut self, entry: Entry, finding: Finding) {
        self.selection.others.push(Entry {
            finding: Some(finding),
            ..entry
        });
    }

    fn not_registered(&mut self, message: String) {
        self.hold(
            self.entry.clone(),
            Finding::new(Cause::NotRegistered, message),
        );
    }

    fn nothing(&mut self, what: &str) {
        let warnings = vec![format!(
            "{what}; a webhook that registers itself later must be named as a target"
        )];
        self.selection.others.push(Entry {
            warnings,
            ..self.entry.clone()
        });
    }

    fn service(&mut self, namespace: &str, name: &str) {
        let found = [false, true].into_iter().any(|idle| {
            self.across(&Kind::ALL, &Filter::All, |webhook, _| {
                calls(webhook, namespace, name) && is_idle(webhook) == idle
            })
        });
        if !found {
            self.not_registered(format!(
                "no webhook, CRD or APIService calls Service {namespace}/{name} yet"
            ));
        }
    }

    /// Takes the wanted webhooks of several kinds. Returns whether the report has anything to say
    /// of them.
    fn across(
        &mut self,
        kinds: &[Kind],
        filter: &Filter,
        wanted: impl Fn(&Webhook, &mut Lookup<'a>) -> bool,
    ) -> bool {
        let first = self.selection.webhooks.len();
        let (mut found, mut unread) = (false, Vec::new());
        for kind in kinds {
            let all = registrations(*kind, filter.clone(), self.lookup);
            for dated in all
                .map_err(|finding| unread.push((kind, finding)))
                .unwrap_or_default()
            {
                let mut webhooks: Vec<_> = dated.0.webhooks.iter().collect();
                webhooks.retain(|webhook| wanted(webhook, self.lookup));
                if !webhooks.is_empty() || *filter != Filter::All {
                    self.take(dated, webhooks);
                    found = true;
                }
            }
        }
        let mut said = found;
        for (kind, finding) in unread {
            let forbidden = finding.cause == Cause::PermissionMissing;
            if forbidden && found && !Kind::ADMISSION.contains(kind) {
                let warning = format!(
                    "{}, so none of those is checked: {}",
                    finding.message, finding.fix
                );
                for selected in &mut self.selection.webhooks[first..] {
                    selected.entry.warnings.push(warning.clone());
                }
            } else if forbidden || !said {
                self.hold(self.entry.clone(), finding);
                said = true;
            }
        }
        said
    }

    fn is_left_out(&self, webhook: &Webhook) -> bool {
        let selects = |target: &Target| match target {
            Target::Service { namespace, name } => calls(
                webhook,
                namespace.as_deref().unwrap_or(self.namespace),
                name,
            ),
            Target::Named(kind, name) => webhook.kind == *kind && webhook.configuration == *name,
            Target::Webhook(name) => webhook.name == *name,
            Target::Labelled(_) | Target::All | Target::Manifests => false,
        };
        (self.options.skip_fail_open && webhook.fails_open())
            || self.options.excluded.iter().any(selects)
    }

    /// Returns false if there is no such registration.
    fn named(&mut self, kind: Kind, name: &str) -> bool {
        match self.lookup.registration(kind, name) {
            Err(finding) => self.hold(self.entry_for(kind, name), finding),
            Ok(Some(dated)) => {
                let is_users_choice = self.entry.is_named && !self.options.policy.for_install;
                let webhooks = dated.0.webhooks.iter();
                let wanted = webhooks.filter(|webhook| is_users_choice || !is_idle(webhook));
                self.take(dated, wanted.collect());
            }
            Ok(None) => return false,
        }
        true
    }

    fn take(
        &mut self,
        (registration, changed_at): Dated<'_, Registration>,
        webhooks: Vec<&Arc<Webhook>>,
    ) {
        let (kind, name) = (registration.kind, registration.name());
        let entry = Entry {
            registration: Some(registration.clone()),
            changed_at,
            ..self.entry_for(kind, name)
        };
        let (left_out, webhooks): (Vec<_>, Vec<_>) = webhooks
            .into_iter()
            .partition(|webhook| self.is_left_out(webhook));
        if !left_out.is_empty() {
            self.selection.left_out.extend(
                left_out
                    .iter()
                    .map(|webhook| (kind, name.into(), webhook.name.clone())),
            );
            if webhooks.is_empty() {
                return;
            }
        }
        let finding = match (&registration.trouble, kind) {
            (Some(why), Kind::Conversion) => Some(Finding::new(
                Cause::CrdNotEstablished,
                format!("it is not established: {why}"),
            )),
            (Some(why), _) if webhooks.is_empty() => Some(Finding::new(
                Cause::ApiServerError,
                format!("it is not available: {why}"),
            )),
            _ => None,
        };
        if webhooks.is_empty() || finding.is_some() {
            if self
                .selection
                .taken
                .insert((kind, name.into(), name.into()))
            {
                self.selection.others.push(match kind {
                    Kind::Mutating | Kind::Validating => Entry {
                        warnings: vec!["it has no webhooks".into()],
                        ..entry
                    },
                    // No webhook has to be loaded, so there is no change to wait out.
                    _ => Entry {
                        name: Some(name.into()),
                        changed_at: None,
                        finding,
                        ..entry
                    },
                });
            }
            return;
        }
        let narrowed = &self.options.webhooks;
        for webhook in webhooks {
            if (narrowed.is_empty() || narrowed.contains(&webhook.name))
                && self
                    .selection
                    .taken
                    .insert((kind, name.into(), webhook.name.clone()))
            {
                self.selection.webhooks.push(Selected {
                    entry: Entry {
                        name: Some(webhook.name.clone()),
                        webhook: Some(webhook.clone()),
                        ..entry.clone()
                    },
                    webhook: webhook.clone(),
                    registration: registration.clone(),
                });
            }
        }
    }

    fn manifests(&mut self, question: &Question) {
        let needs = Needs::of(question, self.lookup);
        let mut found = self.across(&Kind::ADMISSION, &Filter::All, |webhook, lookup| {
            needs.intercepted_by(webhook, lookup)
        });
        self.lookup.expect_crds(needs.providers.len());
        for (kind, name) in &needs.providers {
            found |= self.named(*kind, name);
        }
        for finding in &needs.unserved {
            self.hold(
                Entry {
                    kind: Some(Kind::Conversion),
                    ..self.entry.clone()
                },
                finding.clone(),
            );
        }
        if !found && needs.unserved.is_empty() {
            self.nothing("no registered webhook intercepts these manifests");
        }
        self.selection.needs = needs;
    }
}
