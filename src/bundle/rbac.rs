//! What the bundle's RBAC lets each ServiceAccount do. It tells what a pod reaches through the API,
//! which its spec does not show.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde::Deserialize;

use super::objects::{Bundle, Object, ObjectId, RBAC};
use super::pods::{items, text};
use crate::k8s::admission::matching::lists;
use crate::k8s::objects::or_default;
use crate::k8s::selector::Selector;

pub const READ: &[&str] = &["get", "list", "watch"];
pub const WRITE: &[&str] = &["create", "update", "patch"];

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RoleRule {
    #[serde(deserialize_with = "or_default")]
    pub api_groups: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub resources: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub resource_names: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub verbs: Vec<String>,
}

impl RoleRule {
    pub fn allows(&self, verbs: &[&str], group: &str, resource: &str) -> bool {
        verbs.iter().any(|verb| lists(&self.verbs, verb))
            && lists(&self.api_groups, group)
            && lists(&self.resources, resource)
    }

    /// Each group with each resource, as it spells them.
    pub fn named(&self) -> impl Iterator<Item = (&str, &str)> {
        let groups = self.api_groups.iter();
        groups.flat_map(|group| {
            self.resources
                .iter()
                .map(move |plural| (group.as_str(), plural.as_str()))
        })
    }

    /// Whether it was written for this group. An administrator's `*` says nothing of what a pod does.
    pub fn names_group(&self, group: &str) -> bool {
        self.api_groups.iter().any(|named| named == group)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Role {
    #[serde(deserialize_with = "or_default")]
    rules: Vec<RoleRule>,
    aggregation_rule: Option<Aggregation>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Aggregation {
    cluster_role_selectors: Vec<Selector>,
}

/// One binding, and the rules that it brings.
#[derive(Clone)]
pub struct Grant {
    pub binding: ObjectId,
    /// Where they hold; `None` for everywhere.
    pub namespace: Option<String>,
    pub rules: Arc<[RoleRule]>,
    /// Whether its role is in neither the bundle nor every cluster, so that it may allow anything.
    pub is_unknown: bool,
}

pub struct Rbac {
    /// Each binding or aggregated ClusterRole, and a role that it takes rules from.
    pub sources: Vec<(ObjectId, ObjectId)>,
    /// By user or group name.
    grants: HashMap<String, Vec<Grant>>,
}

impl Rbac {
    pub fn new(bundle: &Bundle) -> Self {
        let mut rbac = Self {
            sources: Vec::new(),
            grants: HashMap::new(),
        };
        let roles = rbac.read_roles(bundle);
        for (id, object) in bundle.each() {
            if !object.is(RBAC, "RoleBinding") && !object.is(RBAC, "ClusterRoleBinding") {
                continue;
            }
            let binding = object.manifest.raw.value();
            let kind = text(&binding["roleRef"]["kind"]).unwrap_or_default();
            let name = text(&binding["roleRef"]["name"]).unwrap_or_default();
            let scope = if kind == "Role" { object.scope() } else { "" };
            let role = bundle.find(RBAC, kind, scope, name);
            rbac.sources.extend(role.map(|role| (id, role)));
            let grant = Grant {
                binding: id,
                namespace: object.namespace.clone(),
                is_unknown: role.is_none() && stock_rules(name).is_none(),
                rules: match role.and_then(|role| roles.get(&role)) {
                    Some(rules) => rules.clone(),
                    None => stock_rules(name).unwrap_or_default().into(),
                },
            };
            for subject in items(&binding["subjects"]) {
                let name = text(&subject["name"]).unwrap_or_default();
                let holder = if subject["kind"] == "ServiceAccount" {
                    user(text(&subject["namespace"]).unwrap_or(object.scope()), name)
                } else {
                    name.to_owned()
                };
                rbac.grants.entry(holder).or_default().push(grant.clone());
            }
        }
        rbac
    }

    /// Each role's rules, with those that it aggregates.
    fn read_roles(&mut self, bundle: &Bundle) -> HashMap<ObjectId, Arc<[RoleRule]>> {
        let mut roles: Vec<(ObjectId, Role)> = Vec::new();
        for (id, object) in bundle.each() {
            if object.is(RBAC, "Role") || object.is(RBAC, "ClusterRole") {
                roles.push((id, object.manifest.raw.decode().unwrap_or_default()));
            }
        }
        let mut all = HashMap::new();
        for (id, role) in &roles {
            let mut rules = role.rules.clone();
            if let Some(aggregation) = &role.aggregation_rule {
                for (part, Role { rules: more, .. }) in &roles {
                    let object = &bundle[*part];
                    let mut selectors = aggregation.cluster_role_selectors.iter();
                    if object.namespace.is_none()
                        && selectors.any(|selector| selector.matches(&object.manifest.labels))
                    {
                        self.sources.push((*id, *part));
                        rules.extend_from_slice(more);
                    }
                }
            }
            all.insert(*id, rules.into());
        }
        all
    }

    /// The grants of the account that a workload's pods run as.
    pub fn grants(&self, workload: &Object) -> impl Iterator<Item = &Grant> + use<'_> {
        let holders = workload.pods.as_ref().map(|pods| {
            [
                user(workload.scope(), &pods.account),
                format!("system:serviceaccounts:{}", workload.scope()),
                "system:serviceaccounts".to_owned(),
            ]
        });
        let holders = holders.into_iter().flatten();
        holders.filter_map(|name| self.grants.get(&name)).flatten()
    }

    pub fn rules(&self, workload: &Object) -> impl Iterator<Item = &RoleRule> + use<'_> {
        self.grants(workload).flat_map(|grant| grant.rules.iter())
    }

    pub fn may_read(&self, workload: &Object, object: &Object) -> bool {
        self.allows(workload, READ, object) || self.is_elsewhere(workload)
    }

    /// Whether some of a workload's permissions are not in the bundle. An account is named in order to be given some.
    pub fn is_elsewhere(&self, workload: &Object) -> bool {
        let is_named = workload
            .pods
            .as_ref()
            .is_some_and(|pods| pods.account != "default");
        let mut grants = self.grants(workload).peekable();
        is_named && grants.peek().is_none() || grants.any(|grant| grant.is_unknown)
    }

    pub fn may_write(&self, workload: &Object, object: &Object) -> bool {
        self.allows(workload, WRITE, object)
    }

    fn allows(&self, workload: &Object, verbs: &[&str], object: &Object) -> bool {
        let (group, plural) = (&object.resource.group, &object.resource.plural);
        let covers = |rule: &RoleRule| {
            let names = &rule.resource_names;
            rule.allows(verbs, group, plural) && (names.is_empty() || lists(names, object.name()))
        };
        self.grants(workload)
            .filter(|grant| grant.namespace.is_none() || grant.namespace == object.namespace)
            .any(|grant| grant.rules.iter().any(covers))
    }

    /// The API groups in which a workload writes a status, as a controller does.
    pub fn controlled_groups(&self, workload: &Object) -> BTreeSet<&String> {
        self.rules(workload)
            .filter(|rule| {
                rule.resources
                    .iter()
                    .any(|name| name.ends_with("/status") || name == "*")
            })
            .flat_map(|rule| &rule.api_groups)
            .collect()
    }
}

fn user(namespace: &str, account: &str) -> String {
    format!("system:serviceaccount:{namespace}:{account}")
}

/// As much as matters here of the ClusterRoles that every cluster has.
fn stock_rules(role: &str) -> Option<Vec<RoleRule>> {
    let (group, resources, verb) = match role {
        "cluster-admin" => ("*", vec!["*".into()], "*"),
        "admin" | "edit" => ("", vec!["configmaps".into(), "secrets".into()], "*"),
        "view" => ("", vec!["configmaps".into()], "get"),
        _ if role.starts_with("system:") || role.starts_with("extension-apiserver-") => {
            return Some(Vec::new());
        }
        _ => return None,
    };
    Some(vec![RoleRule {
        api_groups: vec![group.into()],
        resources,
        resource_names: Vec::new(),
        verbs: vec![verb.into()],
    }])
}
