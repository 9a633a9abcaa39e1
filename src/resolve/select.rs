//! Finds the webhooks that the targets name.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::{Entry, Lookup, manifests};
use crate::model::Id;
use crate::model::cause::{Cause, Finding};
use crate::model::objects::{ApiService, Condition, Configuration, Crd, Meta, condition};
use crate::model::options::{Location, Options};
use crate::model::snapshot::{Filter, Query, Watched};
use crate::model::subject::Subject;
use crate::model::target::Target;
use crate::model::text::{listed, quoted};
use crate::model::webhook::{Destination, Kind, Webhook};

/// A webhook configuration, CRD or APIService.
#[derive(Debug)]
pub struct Registration {
    pub kind: Kind,
    pub name: String,
    pub uid: String,
    pub created: Option<Timestamp>,
    /// Changes when it would match other requests, or send them elsewhere.
    pub shape: Id,
    /// It may have been written within the second before the gate read it.
    pub young: bool,
    /// Who is to write its `caBundle`, going by its annotations.
    injector: Option<String>,
    /// Why a CRD is not established, or an APIService not available.
    pub trouble: Option<String>,
    webhooks: Vec<Arc<Webhook>>,
}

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
    pub registrations: Vec<Arc<Registration>>,
    /// The objects of `-f`.
    pub manifests: Vec<Arc<Subject>>,
    taken: BTreeSet<(Kind, String, String)>,
}

impl Registration {
    fn new(
        kind: Kind,
        meta: &Meta,
        webhooks: Vec<Webhook>,
        trouble: Option<String>,
        read_at: Option<Timestamp>,
    ) -> Self {
        let notes = &meta.annotations;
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
        let injector = injectors
            .iter()
            .find_map(|(value, who)| Some(format!("{who} {}", quoted(value.as_ref()?))));
        let shape: Vec<_> = webhooks
            .iter()
            .map(|w| {
                (
                    &w.name,
                    &w.destination,
                    &w.path,
                    w.coverage(),
                    w.fails_open(),
                )
            })
            .collect();
        Self {
            kind,
            name: meta.name.clone(),
            uid: meta.uid.clone(),
            created: meta.creation_timestamp,
            shape: Id::of((&meta.uid, shape)),
            young: meta.is_young(1, read_at),
            injector,
            trouble,
            webhooks: webhooks.into_iter().map(Arc::new).collect(),
        }
    }

    /// Adds who should have written the `caBundle`.
    pub fn with_injector(&self, finding: Finding) -> Finding {
        match &self.injector {
            Some(injector) => finding
                .and(injector)
                .fix("check that the injector is running, and that its source is ready"),
            None => finding.and("it carries no injector's annotation"),
        }
    }
}

/// Reads the registrations of one kind. A CRD or APIService without a webhook counts only when it is named.
fn registrations(
    kind: Kind,
    filter: Filter,
    lookup: &mut Lookup<'_>,
) -> Result<Vec<Arc<Registration>>, Finding> {
    let named = matches!(filter, Filter::Name(_));
    let query = Query::cluster(Watched::Registrations(kind), filter);
    let read_at = lookup.listed_at(&query);
    let new = |meta: &Meta, webhooks: Vec<Webhook>, trouble: Option<String>| {
        (named || !webhooks.is_empty() || Kind::ADMISSION.contains(&kind))
            .then(|| Arc::new(Registration::new(kind, meta, webhooks, trouble, read_at)))
    };
    Ok(match kind {
        Kind::Mutating | Kind::Validating => {
            let each = |c: &Configuration| {
                new(
                    &c.metadata,
                    c.webhooks
                        .iter()
                        .map(|e| Webhook::admission(kind, c, e))
                        .collect(),
                    None,
                )
            };
            lookup.list(&query)?.into_iter().filter_map(each).collect()
        }
        Kind::Conversion => {
            let each = |crd: &Crd| {
                let unmet = ["NamesAccepted", "Established"]
                    .iter()
                    .find_map(|name| unmet(&crd.status.conditions, name));
                let established =
                    condition(&crd.status.conditions, "Established").is_some_and(Condition::holds);
                new(
                    &crd.metadata,
                    Webhook::conversion(crd).into_iter().collect(),
                    unmet.filter(|_| !established),
                )
            };
            lookup.list(&query)?.into_iter().filter_map(each).collect()
        }
        Kind::ApiService => {
            let each = |api: &ApiService| {
                new(
                    &api.metadata,
                    Webhook::aggregated(api).into_iter().collect(),
                    unmet(&api.status.conditions, "Available"),
                )
            };
            lookup.list(&query)?.into_iter().filter_map(each).collect()
        }
    })
}

fn unmet(conditions: &[Condition], name: &str) -> Option<String> {
    match condition(conditions, name) {
        Some(condition) if condition.holds() => None,
        Some(condition) => Some(quoted(&format!(
            "{}: {}",
            condition.reason, condition.message
        ))),
        None => Some(format!("it has no {name} condition yet")),
    }
}

pub fn all_webhooks(lookup: &mut Lookup<'_>) -> Option<Vec<Arc<Webhook>>> {
    let [mutating, validating] =
        Kind::ADMISSION.map(|kind| registrations(kind, Filter::All, lookup));
    Some(
        mutating
            .ok()?
            .iter()
            .chain(&validating.ok()?)
            .flat_map(|registration| registration.webhooks.clone())
            .collect(),
    )
}

pub fn select(options: &Options, location: &Location, lookup: &mut Lookup<'_>) -> Selection {
    let mut selection = Selection::default();
    for target in &options.targets {
        let mut search = Search {
            options,
            lookup,
            selection: &mut selection,
            target: target.to_string(),
        };
        match target {
            Target::Service { namespace, name } => {
                let namespace = namespace.as_deref().unwrap_or(options.namespace(location));
                let calls_it = |webhook: &Webhook| matches!(&webhook.destination, Destination::Service { namespace: ns, name: n, .. } if ns == namespace && n == name);
                if !search.across(&Kind::ALL, &Filter::All, calls_it) {
                    let message = format!(
                        "no webhook, CRD or APIService calls Service {namespace}/{name} yet"
                    );
                    search.push(search.entry(), Finding::new(Cause::NotRegistered, message));
                }
            }
            Target::Labelled(selector) => {
                if !search.across(&Kind::ADMISSION, &Filter::Labels(selector.clone()), |_| {
                    true
                }) {
                    let message = format!("no webhook configuration has the labels {selector} yet");
                    search.push(search.entry(), Finding::new(Cause::NotRegistered, message));
                }
            }
            Target::Named(kind, name) => search.named(*kind, name, Need::Required),
            Target::All => {
                if !search.across(&Kind::ALL, &Filter::All, |_| true) {
                    search.nothing("the cluster has no webhooks");
                }
            }
            Target::Manifests => search.for_manifests(location),
        }
    }
    let unseen: Vec<&String> = options
        .webhooks
        .iter()
        .filter(|name| !selection.taken.iter().any(|(.., n)| n == *name))
        .collect();
    // A target that is missing altogether is the better explanation.
    if !unseen.is_empty() && selection.others.iter().all(|entry| entry.finding.is_none()) {
        let message = format!("the targets have no webhook named {} yet", listed(&unseen));
        let finding = Some(Finding::new(Cause::NotRegistered, message));
        selection.others.push(Entry {
            target: format!("--webhook {}", listed(&unseen)),
            finding,
            ..Entry::default()
        });
    }
    selection
}

#[derive(Clone, Copy, PartialEq)]
enum Need {
    Required,
    IfItExists,
}

/// The search for one target.
struct Search<'s, 'a> {
    options: &'s Options,
    lookup: &'s mut Lookup<'a>,
    selection: &'s mut Selection,
    target: String,
}

impl Search<'_, '_> {
    fn entry(&self) -> Entry {
        Entry {
            target: self.target.clone(),
            ..Entry::default()
        }
    }

    fn entry_for(&self, kind: Kind, name: &str) -> Entry {
        Entry {
            kind: Some(kind),
            configuration: Some(name.into()),
            ..self.entry()
        }
    }

    fn push(&mut self, entry: Entry, finding: Finding) {
        self.selection.others.push(Entry {
            finding: Some(finding),
            ..entry
        });
    }

    fn nothing(&mut self, what: &str) {
        let warnings = vec![format!(
            "{what}; a webhook that registers itself later must be named as a target"
        )];
        self.selection.others.push(Entry {
            warnings,
            ..self.entry()
        });
    }

    /// Takes the wanted webhooks of several kinds. Returns whether the report has anything to say of them.
    fn across(
        &mut self,
        kinds: &[Kind],
        filter: &Filter,
        wanted: impl Fn(&Webhook) -> bool,
    ) -> bool {
        let first = self.selection.webhooks.len();
        let (mut found, mut unread) = (false, Vec::new());
        for kind in kinds {
            match registrations(*kind, filter.clone(), self.lookup) {
                Ok(all) => all.iter().for_each(|registration| {
                    found |= self.take(registration, *filter != Filter::All, &wanted)
                }),
                Err(finding) => unread.push((kind, finding)),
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
                self.selection
                    .webhooks
                    .iter_mut()
                    .skip(first)
                    .for_each(|s| s.entry.warnings.push(warning.clone()));
            } else if forbidden || !said {
                self.push(self.entry(), finding);
                said = true;
            }
        }
        said
    }

    fn named(&mut self, kind: Kind, name: &str, need: Need) {
        let entry = self.entry_for(kind, name);
        match registrations(kind, Filter::Name(name.into()), self.lookup).as_deref() {
            Err(finding) => self.push(entry, finding.clone()),
            Ok([registration, ..]) => _ = self.take(registration, true, &|_| true),
            Ok([]) if need == Need::IfItExists => {}
            Ok([]) => {
                let message = format!("there is no {} {name} yet", kind.object_kind());
                self.push(entry, Finding::new(Cause::NotRegistered, message));
            }
        }
    }

    /// `by_name` says that the registration itself is targeted, so that it counts even with no webhooks.
    fn take(
        &mut self,
        registration: &Arc<Registration>,
        by_name: bool,
        wanted: &impl Fn(&Webhook) -> bool,
    ) -> bool {
        let Registration {
            kind,
            name,
            trouble,
            ..
        } = &**registration;
        let webhooks: Vec<_> = registration
            .webhooks
            .iter()
            .filter(|webhook| wanted(webhook))
            .collect();
        if webhooks.is_empty() && !by_name {
            return false;
        }
        self.selection.registrations.push(registration.clone());
        let is_admission = Kind::ADMISSION.contains(kind);
        let unmet = trouble.as_ref().and_then(|why| match kind {
            Kind::Conversion => Some(Finding::new(
                Cause::CrdNotEstablished,
                format!("it is not established: {why}"),
            )),
            _ => webhooks.is_empty().then(|| {
                Finding::new(Cause::ApiServerError, format!("it is not available: {why}"))
            }),
        });
        if webhooks.is_empty() || unmet.is_some() {
            if self
                .selection
                .taken
                .insert((*kind, name.clone(), name.clone()))
            {
                let warnings = is_admission
                    .then(|| "it has no webhooks".to_owned())
                    .into_iter()
                    .collect();
                let entry = self.entry_for(*kind, name);
                self.selection.others.push(Entry {
                    name: (!is_admission).then(|| name.clone()),
                    finding: unmet,
                    warnings,
                    ..entry
                });
            }
            return true;
        }
        let narrowed = &self.options.webhooks;
        for webhook in webhooks
            .into_iter()
            .filter(|webhook| narrowed.is_empty() || narrowed.contains(&webhook.name))
        {
            if self
                .selection
                .taken
                .insert((*kind, name.clone(), webhook.name.clone()))
            {
                let entry = Entry {
                    name: Some(webhook.name.clone()),
                    ..self.entry_for(*kind, name)
                };
                self.selection.webhooks.push(Selected {
                    entry,
                    webhook: webhook.clone(),
                    registration: registration.clone(),
                });
            }
        }
        true
    }

    fn for_manifests(&mut self, location: &Location) {
        let before = self.selection.taken.len() + self.selection.others.len();
        let needs = manifests::needs(self.options, location, self.lookup);
        let mut intercepting = all_webhooks(self.lookup).unwrap_or_default();
        intercepting.retain(|webhook| needs.intercepted_by(webhook, self.lookup));
        let found = self.across(&Kind::ADMISSION, &Filter::All, |webhook| {
            intercepting.iter().any(|own| **own == *webhook)
        });
        for (kind, name) in &needs.providers {
            self.named(*kind, name, Need::IfItExists);
        }
        for finding in needs.unserved {
            self.push(
                Entry {
                    kind: Some(Kind::Conversion),
                    ..self.entry()
                },
                finding,
            );
        }
        if !found && before == self.selection.taken.len() + self.selection.others.len() {
            self.nothing("no registered webhook intercepts these manifests");
        }
        self.selection.manifests = needs.subjects;
    }
}
