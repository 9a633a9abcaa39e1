//! What an object refers to: its namespace, its kind, and what its pods mount or run as.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;

use super::kind::{Basis, Reason};
use super::store::{Dependencies, Node};
use super::table::{self, Fact};
use crate::bundle::objects::{Bundle, Object, ObjectId, ObjectIndex, RBAC};
use crate::bundle::pods::{Pods, words};
use crate::bundle::rbac::Rbac;
use crate::bundle::webhooks::{KnownWebhook, WebhookId};
use crate::k8s::Error;
use crate::k8s::request::Manifest;
use crate::k8s::webhook::{Kind, Role};

const DEPENDS_ON: &str = "config.kubernetes.io/depends-on";
/// In place of a namespace, for an object that lives in none and refers to one that does.
const ANYWHERE: &str = "*";

struct References<'a> {
    bundle: &'a Bundle,
    rbac: &'a Rbac,
    relations: &'a mut Dependencies,
    /// Custom resources, by the kind, namespace and name of the core object that they cause to be written.
    producers: HashMap<[String; 3], (ObjectId, Basis)>,
    /// What a controller makes a CRD from, by the group and kind of that CRD.
    definers: HashMap<(&'a str, String), ObjectId>,
    /// Workloads, by the API group whose objects they act on.
    controllers: ObjectIndex<&'a str>,
    /// CRDs, by their group.
    definitions: ObjectIndex<&'a str>,
    /// Jobs, by their namespace and each word of their commands.
    jobs: ObjectIndex<(&'a str, &'a str)>,
    /// Jobs that may create Secrets, by their namespace.
    generators: ObjectIndex<&'a str>,
    /// Custom resources, by their namespace and each word in them. It is made when it is first needed.
    named_by_custom: Option<HashMap<(String, String), ObjectId>>,
    /// Secrets, by name.
    secrets: ObjectIndex<&'a str>,
}

pub fn relate(
    bundle: &Bundle,
    rbac: &Rbac,
    webhooks: &[KnownWebhook],
    relations: &mut Dependencies,
) -> Result<(), Error> {
    relate_kinds(bundle, webhooks, relations);
    relate_declared(bundle, relations)?;
    for &(id, role) in &rbac.sources {
        // Two ClusterRoles may aggregate each other, so that order must be able to give way.
        match bundle[id].is(RBAC, "ClusterRole") {
            true => relations.add(id, [role], Reason::Read, Basis::Guessed),
            false => relations.add(id, [role], Reason::Reference, Basis::Declared),
        }
    }
    let mut references = References::new(bundle, rbac, relations);
    for (id, object) in bundle.each() {
        let key = (&*object.manifest.group, object.manifest.kind.clone());
        let definer = references.definers.get(&key).copied();
        (references.relations).add(id, definer, Reason::Definition, Basis::Derived);
        references.relate_fields(id, &object.manifest);
        if let Some(pods) = &object.pods {
            references.relate_pods(id, pods);
            references.relate_account(id, pods);
        }
    }
    Ok(())
}

/// Each object depends on its namespace, and on whatever serves its kind.
fn relate_kinds(bundle: &Bundle, webhooks: &[KnownWebhook], relations: &mut Dependencies) {
    let (mut converters, mut aggregated) = (HashMap::new(), HashMap::new());
    for (id, known) in (0..).map(WebhookId).zip(webhooks) {
        match known.webhook.as_ref().map(|webhook| &webhook.role) {
            Some(Role::Conversion {
                group,
                kind,
                storage,
                ..
            }) => _ = converters.insert((group, kind), (id, storage)),
            Some(Role::Aggregated { group, version, .. }) => {
                aggregated.insert((group, version), id);
            }
            _ => {}
        }
    }
    for (id, object) in bundle.each() {
        let namespace = bundle.find("", "Namespace", "", object.scope());
        relations.add(id, namespace, Reason::Namespace, Basis::Declared);
        relations.add(id, object.definition, Reason::Definition, Basis::Declared);
        let manifest = &object.manifest;
        if let Some(&(converter, storage)) = converters.get(&(&manifest.group, &manifest.kind)) {
            let reason = match *storage == manifest.version {
                true => Reason::MayConvert,
                false => Reason::Converts,
            };
            relations.add(id, [converter], reason, Basis::Derived);
        }
        let server = aggregated.get(&(&manifest.group, &manifest.version));
        relations.add(id, server.copied(), Reason::Serves, Basis::Derived);
    }
}

/// The value of an object's depends-on annotation.
pub fn declared_dependencies(object: &Object) -> Option<String> {
    #[derive(Deserialize)]
    struct Annotated {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        annotations: Annotations,
    }
    #[derive(Deserialize)]
    struct Annotations {
        #[serde(rename = "config.kubernetes.io/depends-on")]
        depends_on: String,
    }
    let Annotated { metadata } = object.manifest.raw.decode()?;
    Some(metadata.annotations.depends_on)
}

/// What the annotation names outside the bundle is taken to be there.
fn relate_declared(bundle: &Bundle, relations: &mut Dependencies) -> Result<(), Error> {
    for (id, object) in bundle.each() {
        let list = declared_dependencies(object).unwrap_or_default();
        for entry in list
            .split(',')
            .map(str::trim)
            .filter(|entry| !entry.is_empty())
        {
            let found = match entry.split('/').collect::<Vec<_>>()[..] {
                [group, kind, name] => bundle.find(group, kind, "", name),
                [group, "namespaces", namespace, kind, name] => {
                    bundle.find(group, kind, namespace, name)
                }
                _ => {
                    let forms = "GROUP/KIND/NAME nor GROUP/namespaces/NAMESPACE/KIND/NAME";
                    let reason = format!("in {DEPENDS_ON}, {entry:?} is neither {forms}");
                    return Err(Error::file(&object.manifest.place, None, reason));
                }
            };
            relations.add(id, found, Reason::DependsOn, Basis::Declared);
        }
    }
    Ok(())
}

impl<'a> References<'a> {
    fn new(bundle: &'a Bundle, rbac: &'a Rbac, relations: &'a mut Dependencies) -> Self {
        let mut references = Self {
            bundle,
            rbac,
            relations,
            producers: HashMap::new(),
            definers: HashMap::new(),
            controllers: ObjectIndex::default(),
            definitions: ObjectIndex::default(),
            jobs: ObjectIndex::default(),
            generators: ObjectIndex::default(),
            named_by_custom: None,
            secrets: ObjectIndex::default(),
        };
        for (id, object) in bundle.each() {
            if object.is_custom() {
                references.index_products(id, object);
            } else if object.is("", "Secret") {
                references.secrets.add(object.name(), id);
            } else if object.registers() == Some(Kind::Conversion) {
                let (_plural, group) = object.name().split_once('.').unwrap_or_default();
                references.definitions.add(group, id);
            }
        }
        for (id, object, pods) in bundle.workloads() {
            for group in rbac.controlled_groups(object) {
                references.controllers.add(group, id);
            }
            if object.is("batch", "Job") {
                for word in &pods.words {
                    references.jobs.add((object.scope(), word), id);
                }
                if (rbac.rules(object)).any(|rule| rule.allows(&["create"], "", "secrets")) {
                    references.generators.add(object.scope(), id);
                }
            }
        }
        references
    }

    fn index_products(&mut self, id: ObjectId, object: &Object) {
        let first_name = |paths: &[&str]| {
            let value = object.manifest.raw.value();
            let mut names = paths.iter().flat_map(|path| table::names_at(&value, path));
            names.next().map(String::from)
        };
        for fact in table::facts(&object.manifest.group, &object.manifest.kind) {
            match fact {
                Fact::Produces(kind, paths, basis) => {
                    let name = first_name(paths).unwrap_or_default();
                    for scope in [object.scope(), ANYWHERE] {
                        let key = [kind, scope, &name].map(String::from);
                        self.producers.entry(key).or_insert((id, *basis));
                    }
                }
                Fact::Defines(group, path) => {
                    let kind = first_name(&[path]).unwrap_or_default();
                    self.definers.insert((group, kind), id);
                }
                _ => {}
            }
        }
    }

    /// `manifest` is the object's own, or that of its pods.
    fn relate_fields(&mut self, id: ObjectId, manifest: &Manifest) {
        let mut value = None;
        for fact in table::facts(&manifest.group, &manifest.kind) {
            if let Fact::RefersTo(path, kinds, basis) = fact {
                let value = value.get_or_insert_with(|| manifest.raw.value());
                let stated = table::stated_kind(value, path, kinds);
                for name in table::names_at(value, path) {
                    self.refer(
                        id,
                        stated.as_ref().map_or(kinds, std::slice::from_ref),
                        name,
                        *basis,
                    );
                }
            }
        }
    }

    fn relate_pods(&mut self, id: ObjectId, pods: &Pods) {
        let object = &self.bundle[id];
        if !object.is("", "Pod") {
            self.relate_fields(id, &pods.pod);
        }
        for (kind, name) in &pods.references {
            self.refer(id, &[("", kind)], name, Basis::Declared);
        }
        // A Secret that is named in an argument is read through the API.
        for word in pods.words.iter().filter(|_| !self.producers.is_empty()) {
            let key = ["Secret", object.scope(), word].map(String::from);
            let producer = self.producers.get(&key).map(|(producer, _)| *producer);
            (self.relations).add(id, producer, Reason::Produces, Basis::Guessed);
        }
    }

    fn relate_account(&mut self, id: ObjectId, pods: &Pods) {
        let (bundle, object) = (self.bundle, &self.bundle[id]);
        let account = bundle.find("", "ServiceAccount", object.scope(), &pods.account);
        (self.relations).add(id, account, Reason::Account, Basis::Declared);
        let bindings: Vec<ObjectId> = self
            .rbac
            .grants(object)
            .map(|grant| grant.binding)
            .collect();
        if bindings.is_empty() {
            return;
        }
        let name = format!(
            "the RBAC of ServiceAccount {}/{}",
            object.scope(),
            pods.account
        );
        let (rbac, is_new) = self.relations.named_group(name);
        (self.relations).add(id, [rbac], Reason::Account, Basis::Derived);
        if !is_new {
            return;
        }
        (self.relations).add(rbac, bindings, Reason::Part, Basis::Derived);
        // A controller exits, or never gets ready, while a kind that it watches is missing.
        let rules = self.rbac.rules(object);
        for group in rules
            .flat_map(|rule| &rule.api_groups)
            .collect::<BTreeSet<_>>()
        {
            let crds = self.definitions.get(&group.as_str());
            let crds = self
                .relations
                .group(|| format!("the CRDs of {group}"), crds);
            self.relations.add(rbac, crds, Reason::Read, Basis::Guessed);
        }
    }

    /// Relates an object to one that it names, or if the bundle lacks that, to whatever would write it.
    fn refer(&mut self, id: ObjectId, kinds: &[(&str, &str)], name: &str, basis: Basis) {
        let bundle = self.bundle;
        let scope = bundle[id].namespace.as_deref().unwrap_or(ANYWHERE);
        let find = |&(group, kind): &(&str, &str)| match (scope, kind) {
            (ANYWHERE, "Secret") => self.secrets.get(&name).first().copied(),
            _ => (bundle.find(group, kind, scope, name)).or(bundle.find(group, kind, "", name)),
        };
        match (kinds.iter().find_map(find), kinds) {
            (Some(used), _) => self.relations.add(id, [used], Reason::Reference, basis),
            (None, [("", kind)]) => self.relate_writers(id, kind, scope, name, basis),
            (None, _) => {}
        }
    }

    /// The first custom resource of a namespace that has a Secret's name anywhere in it.
    fn naming(&mut self, kind: &str, scope: &str, name: &str) -> Option<(ObjectId, Basis)> {
        if kind != "Secret" || !self.jobs.get(&(scope, name)).is_empty() {
            return None;
        }
        let named = self.named_by_custom.get_or_insert_with(|| {
            let mut named = HashMap::new();
            for (id, object) in self
                .bundle
                .each()
                .filter(|(_, object)| object.is_custom() && object.pods.is_none())
            {
                for word in words(&object.manifest.raw.value().to_string()) {
                    named
                        .entry((object.scope().to_owned(), word.to_owned()))
                        .or_insert(id);
                }
            }
            named
        });
        Some((*named.get(&(scope.into(), name.into()))?, Basis::Guessed))
    }

    fn relate_writers(&mut self, id: ObjectId, kind: &str, scope: &str, name: &str, basis: Basis) {
        let producer_in = |scope| self.producers.get(&[kind, scope, name].map(String::from));
        let known = producer_in(scope).or(producer_in("")).copied();
        let writers: Option<Node> = match known.or_else(|| self.naming(kind, scope, name)) {
            Some((producer, how_known)) => {
                (self.relations).add(id, [producer], Reason::Produces, basis.min(how_known));
                let group = self.bundle[producer].manifest.group.as_str();
                let name = || format!("the controllers of {group}");
                self.relations.group(name, self.controllers.get(&group))
            }
            None => match self.jobs.get(&(scope, name)) {
                [] if kind == "Secret" => {
                    let name = || format!("the Jobs that may create Secrets in {scope}");
                    self.relations.group(name, self.generators.get(&scope))
                }
                jobs => {
                    (self.relations).group(|| format!("the Jobs that name {scope}/{name}"), jobs)
                }
            },
        };
        (self.relations).add(id, writers, Reason::Produces, Basis::Guessed);
    }
}
