//! What the bundle's RBAC lets each ServiceAccount do. It tells what a pod reaches through the API,
//! which its spec does not show.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use serde::Deserialize;

use super::StepId;
use super::objects::{Bundle, RBAC};
use super::pods::{items, text};
use crate::k8s::admission::matching::lists;
use crate::k8s::objects::or_default;
use crate::k8s::selector::Selector;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    #[serde(deserialize_with = "or_default")]
    pub api_groups: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub resources: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub resource_names: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub verbs: Vec<String>,
}

impl Rule {
    pub fn allows(&self, verbs: &[&str], group: &str, resource: &str) -> bool {
        verbs.iter().any(|verb| lists(&self.verbs, verb))
            && lists(&self.api_groups, group)
            && lists(&self.resources, resource)
    }

    /// Whether it was written for this group. An administrator's `*` says nothing of what a pod does.
    pub fn names_group(&self, group: &str) -> bool {
        self.api_groups.iter().any(|own| own == group)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Role {
    #[serde(deserialize_with = "or_default")]
    rules: Vec<Rule>,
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
    pub binding: StepId,
    /// Where they hold; `None` for everywhere.
    pub namespace: Option<String>,
    pub rules: Rc<[Rule]>,
}

pub struct Access {
    /// Each binding or aggregated ClusterRole, and a role that it takes rules from.
    pub sources: Vec<(StepId, StepId)>,
    /// By user or group name.
    grants: HashMap<String, Vec<Grant>>,
}

impl Access {
    pub fn new(bundle: &Bundle) -> Self {
        let mut access = Self {
            sources: Vec::new(),
            grants: HashMap::new(),
        };
        let roles = access.read_roles(bundle);
        for (step, object) in bundle.each() {
            if !object.is(RBAC, "RoleBinding") && !object.is(RBAC, "ClusterRoleBinding") {
                continue;
            }
            let binding = object.manifest.raw.value();
            let kind = text(&binding["roleRef"]["kind"]).unwrap_or_default();
            let name = text(&binding["roleRef"]["name"]).unwrap_or_default();
            let scope = if kind == "Role" { object.scope() } else { "" };
            let role = bundle.find(RBAC, kind, scope, name);
            access.sources.extend(role.map(|role| (step, role)));
            let grant = Grant {
                binding: step,
                namespace: object.namespace.clone(),
                rules: match role.and_then(|role| roles.get(&role)) {
                    Some(rules) => rules.clone(),
                    None => stock_rules(name).into(),
                },
            };
            for subject in items(&binding["subjects"]) {
                let name = text(&subject["name"]).unwrap_or_default();
                let holder = if subject["kind"] == "ServiceAccount" {
                    user(text(&subject["namespace"]).unwrap_or(object.scope()), name)
                } else {
                    name.to_owned()
                };
                access.grants.entry(holder).or_default().push(grant.clone());
            }
        }
        access
    }

    /// Each role's rules, with those that it aggregates.
    fn read_roles(&mut self, bundle: &Bundle) -> HashMap<StepId, Rc<[Rule]>> {
        let mut roles: Vec<(StepId, Role)> = Vec::new();
        for (step, object) in bundle.each() {
            if object.is(RBAC, "Role") || object.is(RBAC, "ClusterRole") {
                roles.push((step, object.manifest.raw.decode().unwrap_or_default()));
            }
        }
        let mut all = HashMap::new();
        for (step, role) in &roles {
            let mut rules = role.rules.clone();
            if let Some(aggregation) = &role.aggregation_rule {
                for (part, Role { rules: more, .. }) in &roles {
                    let object = &bundle.objects[*part];
                    let mut selectors = aggregation.cluster_role_selectors.iter();
                    if object.namespace.is_none()
                        && selectors.any(|selector| selector.matches(&object.manifest.labels))
                    {
                        self.sources.push((*step, *part));
                        rules.extend_from_slice(more);
                    }
                }
            }
            all.insert(*step, rules.into());
        }
        all
    }

    pub fn grants(&self, namespace: &str, account: &str) -> impl Iterator<Item = &Grant> {
        let holders = [
            user(namespace, account),
            format!("system:serviceaccounts:{namespace}"),
            "system:serviceaccounts".to_owned(),
        ];
        holders
            .into_iter()
            .filter_map(|holder| self.grants.get(&holder))
            .flatten()
    }

    pub fn rules(&self, namespace: &str, account: &str) -> impl Iterator<Item = &Rule> {
        self.grants(namespace, account)
            .flat_map(|grant| grant.rules.iter())
    }

    /// The API groups in which the account writes a status, as a controller does.
    pub fn controlled_groups(&self, namespace: &str, account: &str) -> BTreeSet<&String> {
        self.rules(namespace, account)
            .filter(|rule| rule.resources.iter().any(|name| name.ends_with("/status")))
            .flat_map(|rule| &rule.api_groups)
            .collect()
    }
}

fn user(namespace: &str, account: &str) -> String {
    format!("system:serviceaccount:{namespace}:{account}")
}

/// As much as matters here of the ClusterRoles that every cluster has.
fn stock_rules(role: &str) -> Vec<Rule> {
    let (group, resources, verb) = match role {
        "cluster-admin" => ("*", vec!["*".into()], "*"),
        "admin" | "edit" => ("", vec!["configmaps".into(), "secrets".into()], "*"),
        "view" => ("", vec!["configmaps".into()], "get"),
        _ => return Vec::new(),
    };
    vec![Rule {
        api_groups: vec![group.into()],
        resources,
        resource_names: Vec::new(),
        verbs: vec![verb.into()],
    }]
}
