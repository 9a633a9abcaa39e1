//! What writes the `caBundle` or the rules that a registration lacks, or the registration itself.

use std::collections::HashMap;

use super::kind::{Basis, Reason};
use super::references::declared_dependencies;
use super::store::{Dependencies, Node};
use super::table::{self, Fact};
use crate::bundle::objects::{Bundle, ObjectId, ObjectIndex, registry};
use crate::bundle::rbac::{Rbac, WRITE};
use crate::bundle::webhooks::{KnownWebhook, Origin, WebhookId};
use crate::k8s::target::Target;
use crate::k8s::webhook::Kind;

/// In place of a namespace or a name.
const ANY: &str = "";

struct Completion<'a> {
    bundle: &'a Bundle,
    rbac: &'a Rbac,
    relations: &'a mut Dependencies,
    /// The workloads that may write a kind of registration, by their namespace and its name.
    writers: ObjectIndex<(&'a str, Kind, &'a str)>,
    /// Jobs, by their namespace and each word of their commands.
    jobs: ObjectIndex<(&'a str, &'a str)>,
    /// Jobs whose permissions the bundle does not show and whose place the user has not declared, by namespace.
    unexplained_jobs: ObjectIndex<&'a str>,
    /// What stands for the CA injectors of an API group.
    injectors: HashMap<(&'static str, Kind), Option<Node>>,
}

pub fn relate(
    bundle: &Bundle,
    rbac: &Rbac,
    webhooks: &[KnownWebhook],
    relations: &mut Dependencies,
) {
    let mut completion = Completion::new(bundle, rbac, relations);
    let (mut injections, mut patchers) = (HashMap::new(), HashMap::new());
    for (id, webhook) in (0..).map(WebhookId).zip(webhooks) {
        let namespace = webhook.service().map(|(namespace, _)| namespace);
        let completers = match (webhook.registration, namespace, &webhook.target) {
            (Some(registration), Some(namespace), _) => {
                let injection = injections.entry(registration);
                match injection.or_insert_with(|| completion.injection(registration)) {
                    Some(injection) => injection.clone(),
                    None if webhook.is_incomplete() => (patchers.entry((registration, namespace)))
                        .or_insert_with(|| completion.patchers(registration, namespace))
                        .clone(),
                    None => continue,
                }
            }
            (None, ..) if webhook.origin != Origin::Target => continue,
            (None, Some(namespace), _) => {
                let writers = Kind::ADMISSION.map(|kind| completion.writers_in(namespace, kind));
                writers.into_iter().flatten().collect()
            }
            (None, None, Target::Named(kind, _)) => {
                Vec::from_iter(completion.writers_in(ANY, *kind))
            }
            _ => continue,
        };
        (completion.relations).add(id, completers, Reason::Completes, Basis::Guessed);
    }
}

impl<'a> Completion<'a> {
    fn new(bundle: &'a Bundle, rbac: &'a Rbac, relations: &'a mut Dependencies) -> Self {
        let mut completion = Self {
            bundle,
            rbac,
            relations,
            writers: ObjectIndex::default(),
            jobs: ObjectIndex::default(),
            unexplained_jobs: ObjectIndex::default(),
            injectors: HashMap::new(),
        };
        for (id, object, pods) in bundle.workloads() {
            let (namespace, is_job) = (object.scope(), object.is("batch", "Job"));
            for word in pods.words.iter().filter(|_| is_job) {
                completion.jobs.add((namespace, word), id);
            }
            if is_job
                && rbac.grants(object).next().is_none()
                && declared_dependencies(object).is_none()
            {
                completion.unexplained_jobs.add(namespace, id);
            }
            for (rule, kind) in rbac
                .rules(object)
                .flat_map(|rule| Kind::ALL.map(|kind| (rule, kind)))
            {
                let (group, plural) = registry(kind);
                if rule.allows(WRITE, group, plural) && (is_job || rule.names_group(group)) {
                    completion.writers.add((ANY, kind, ANY), id);
                    let names = rule.resource_names.iter().map(String::as_str);
                    for name in names.chain(rule.resource_names.is_empty().then_some(ANY)) {
                        completion.writers.add((namespace, kind, name), id);
                    }
                }
            }
        }
        completion
    }

    /// The workloads in a namespace that may write any registration of a kind.
    fn writers_in(&mut self, namespace: &str, kind: Kind) -> Option<Node> {
        let place = if namespace == ANY {
            "the bundle"
        } else {
            namespace
        };
        let name = || {
            format!(
                "the workloads in {place} that may write a {}",
                kind.object_kind()
            )
        };
        self.relations
            .group(name, self.writers.get(&(namespace, kind, ANY)))
    }

    /// The source of the CA and its injector, if an annotation asks for one.
    fn injection(&mut self, registration: ObjectId) -> Option<Vec<Node>> {
        let (bundle, object) = (self.bundle, &self.bundle[registration]);
        let (value, kind) = (object.manifest.raw.value(), object.registers()?);
        let mut facts = table::facts(&object.manifest.group, &object.manifest.kind);
        let (group, source) = facts.find_map(|fact| {
            let Fact::InjectedBy(group, path, source) = fact else {
                return None;
            };
            let address = table::names_at(&value, path).pop()?;
            let (namespace, name) = address.split_once('/').unwrap_or_default();
            Some((*group, bundle.find(source.0, source.1, namespace, name)))
        })?;
        let injectors = *self.injectors.entry((group, kind)).or_insert_with(|| {
            let mut writers = self.writers.get(&(ANY, kind, ANY)).to_vec();
            writers.retain(|id| {
                self.rbac
                    .rules(&bundle[*id])
                    .any(|rule| rule.names_group(group))
            });
            let name = || {
                format!(
                    "the workloads of {group} that may write a {}",
                    kind.object_kind()
                )
            };
            self.relations.group(name, &writers)
        });
        Some(
            source
                .map(Node::from)
                .into_iter()
                .chain(injectors)
                .collect(),
        )
    }

    /// The workloads of the server's namespace that name the registration or may write it.
    fn patchers(&mut self, registration: ObjectId, namespace: &str) -> Vec<Node> {
        let object = &self.bundle[registration];
        let Some(kind) = object.registers() else {
            return Vec::new();
        };
        let by_name = self.writers.get(&(namespace, kind, object.name()));
        let by_name = [by_name, self.jobs.get(&(namespace, object.name()))].concat();
        // A server that patches only as it starts must find the registration there.
        for &writer in &by_name {
            (self.relations).add(writer, [registration], Reason::Patched, Basis::Guessed);
        }
        let mut patchers: Vec<Node> = by_name.into_iter().map(Node::from).collect();
        if let Some(writers) = self.writers_in(namespace, kind) {
            let name = format!("the {}s to complete from {namespace}", kind.object_kind());
            let (incomplete, is_new) = self.relations.named_group(name);
            for &writer in self
                .writers
                .get(&(namespace, kind, ANY))
                .iter()
                .filter(|_| is_new)
            {
                (self.relations).add(writer, [incomplete], Reason::Patched, Basis::Guessed);
            }
            (self.relations).add(incomplete, [registration], Reason::Part, Basis::Declared);
            patchers.push(writers);
        }
        if patchers.is_empty() {
            let jobs = self.unexplained_jobs.get(&namespace);
            patchers.extend(
                self.relations
                    .group(|| format!("the Jobs in {namespace}"), jobs),
            );
        }
        patchers
    }
}
