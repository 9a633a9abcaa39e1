//! The least RBAC for some targets, as Kubernetes objects. The chart grants the same.

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::k8s::permission::{Permission, PolicyRule};
use crate::k8s::selector::NAMESPACE_NAME;
use crate::k8s::snapshot::{Query, Watched};
use crate::k8s::target::Target;
use crate::k8s::webhook::Kind;
use crate::readiness::options::{Dial, Options, Policy};

const RBAC: &str = "rbac.authorization.k8s.io";

const POLICY_API: &str = "admissionregistration.k8s.io/v1";
/// Ends the name of each role and binding that grants `create`, which come last.
const DRY_RUNS: &str = ".dry-runs";

/// What stands behind a Service, and what diagnoses it.
const BACKEND_READS: [Watched; 9] = [
    Watched::Services,
    Watched::EndpointSlices,
    Watched::Pods,
    Watched::Deployments,
    Watched::ReplicaSets,
    Watched::StatefulSets,
    Watched::DaemonSets,
    Watched::Events,
    Watched::NetworkPolicies,
];

/// Who gets the permissions.
#[derive(Clone, Copy)]
pub enum Holder<'a> {
    /// An account that is created along with the permissions.
    ServiceAccount(&'a str),
    User(&'a str),
    Group(&'a str),
}

pub struct Grant<'a> {
    pub options: &'a Options,
    /// The account's namespace, and that of any Service that names none.
    pub namespace: &'a str,
    pub holder: Holder<'a>,
    pub service_ports: &'a [u16],
    /// What the gate may create, for its dry runs. `dry_runs` gives those that the options name.
    pub dry_runs: Vec<Permission>,
    pub metrics: bool,
    /// Whether to confine an account that may create something to dry runs.
    pub policy: bool,
}

/// `create` on each resource of `--probe-resource`, in the namespace of `--probe-namespace` or everywhere.
pub fn dry_runs(policy: &Policy) -> Vec<Permission> {
    let namespace = policy.probe_namespace.as_deref();
    let create =
        |(group, plural): &(String, String)| Permission::new(&["create"], group, plural, namespace);
    policy.probe_resources.iter().map(create).collect()
}

impl Grant<'_> {
    fn permissions(&self) -> BTreeSet<Permission> {
        let options = self.options;
        let mut all = BTreeSet::new();
        let mut listed: BTreeSet<Kind> = BTreeSet::new();
        let mut services = Vec::new();
        for target in &options.targets {
            match target {
                Target::Service { namespace, name } => {
                    services.push((namespace.as_deref().unwrap_or(self.namespace), name));
                    listed.extend(Kind::ALL);
                }
                Target::All | Target::Manifests => listed.extend(Kind::ALL),
                Target::Labelled(_) | Target::Webhook(_) => listed.extend(Kind::ADMISSION),
                Target::Named(..) => {}
            }
        }
        if !self.dry_runs.is_empty() || self.metrics {
            // A denial or a counter proves a call only if no other webhook has the same name.
            listed.extend(Kind::ADMISSION);
            // Leases count the API servers behind one address. Some providers refuse a Role in kube-system.
            all.insert(Permission::new(
                &["list"],
                "coordination.k8s.io",
                "leases",
                None,
            ));
        }
        all.extend(
            listed
                .iter()
                .map(|kind| Watched::Registrations(*kind).permission(None)),
        );
        for target in &options.targets {
            if let Target::Named(kind, name) = target
                && !listed.contains(kind)
            {
                all.insert(
                    Watched::Registrations(*kind)
                        .permission(None)
                        .named([name.clone()]),
                );
            }
        }
        if !options
            .targets
            .iter()
            .all(|target| matches!(target, Target::Named(Kind::ApiService, _)))
        {
            all.extend([
                Query::Samples(String::new()).permission(),
                Watched::Namespaces.permission(None),
            ]);
        }

        // Only a Service target says where its pods are.
        let only_services = services.len() == options.targets.len();
        let places = if only_services {
            services
                .iter()
                .map(|(namespace, name)| (Some(*namespace), Some(*name)))
                .collect()
        } else {
            vec![(None, None)]
        };
        for (namespace, service) in places {
            let named = |what: Watched| service.filter(|_| what == Watched::Services).cloned();
            all.extend(BACKEND_READS.map(|what| what.permission(namespace).named(named(what))));
            all.extend(
                (options.policy.dial == Dial::PortForward)
                    .then(|| Permission::port_forward(namespace)),
            );
        }
        if only_services {
            // The API servers' own addresses.
            all.insert(Watched::EndpointSlices.permission(Some("default")));
        }
        for (namespace, name) in services {
            all.extend(
                self.service_ports
                    .iter()
                    .map(|port| Permission::proxy(namespace, name, *port)),
            );
        }
        all.extend(self.metrics.then(|| Permission::url("/metrics")));
        all
    }

    /// The policy comes first, so that the holder is confined before it is granted anything.
    pub fn objects(&self) -> Vec<Value> {
        let (name, subject) = self.name_and_subject();
        let mut objects = Vec::new();
        if self.policy && !self.dry_runs.is_empty() {
            objects.extend(self.dry_runs_only(&name));
        }
        if let Holder::ServiceAccount(account) = self.holder {
            let metadata = json!({"name": account, "namespace": self.namespace});
            objects
                .push(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}));
        }
        objects.extend(roles(&name, &subject, self.permissions()));
        let dry_runs = self.dry_runs.iter().cloned().collect();
        objects.extend(roles(&(name + DRY_RUNS), &subject, dry_runs));
        objects
    }

    /// The name of the roles and the policy, which no two holders may share, and the bindings' subject.
    fn name_and_subject(&self) -> (String, Value) {
        let namespace = self.namespace;
        let (kind, name) = match self.holder {
            Holder::ServiceAccount(name) => {
                let subject =
                    json!({"kind": "ServiceAccount", "name": name, "namespace": namespace});
                return (format!("{namespace}.{name}"), subject);
            }
            Holder::User(name) => ("User", name),
            Holder::Group(name) => ("Group", name),
        };
        // A user's or a group's name may hold characters that an object's cannot.
        let object_name = format!(
            "webhook-await-{}-{}",
            kind.to_lowercase(),
            short_digest(name)
        );
        (
            object_name,
            json!({"apiGroup": RBAC, "kind": kind, "name": name}),
        )
    }

    /// `*` for the operations would block the Service proxy too, which is a CONNECT.
    fn dry_runs_only(&self, name: &str) -> [Value; 2] {
        let is_user = |user: &str| format!("request.userInfo.username == {}", json!(user));
        let is_holder = match self.holder {
            Holder::ServiceAccount(account) => is_user(&format!(
                "system:serviceaccount:{}:{account}",
                self.namespace
            )),
            Holder::User(user) => is_user(user),
            Holder::Group(group) => format!(
                "has(request.userInfo.groups) && {} in request.userInfo.groups",
                json!(group)
            ),
        };
        let mut constraints = json!({"resourceRules": [
            {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"], "operations": ["CREATE", "UPDATE", "DELETE"]},
        ]});
        // A user or a group has other work, so only what is granted here is confined.
        if !matches!(self.holder, Holder::ServiceAccount(_)) {
            let rule = |Permission { rule, .. }: &Permission| json!({"apiGroups": rule.api_groups, "apiVersions": ["*"], "resources": rule.resources, "operations": ["CREATE"]});
            constraints["resourceRules"] = self.dry_runs.iter().map(rule).collect();
            let namespaces = self.dry_runs.iter().map(|create| create.namespace.as_ref());
            if let Some(namespaces) = namespaces.collect::<Option<BTreeSet<_>>>() {
                let within = json!({"key": NAMESPACE_NAME, "operator": "In", "values": namespaces});
                constraints["namespaceSelector"] = json!({"matchExpressions": [within]});
            }
        }
        let object = |kind: &str, spec: Value| json!({"apiVersion": POLICY_API, "kind": kind, "metadata": {"name": name}, "spec": spec});
        let policy = json!({
            "failurePolicy": "Fail",
            "matchConstraints": constraints,
            "matchConditions": [{"name": "the-gate", "expression": is_holder}],
            "validations": [{"expression": "has(request.dryRun) && request.dryRun", "message": "this account may make only dry runs"}],
        });
        [
            object("ValidatingAdmissionPolicy", policy),
            object(
                "ValidatingAdmissionPolicyBinding",
                json!({"policyName": name, "validationActions": ["Deny"]}),
            ),
        ]
    }
}

/// A role and its binding for each namespace, and for the cluster.
fn roles(name: &str, subject: &Value, permissions: BTreeSet<Permission>) -> Vec<Value> {
    let mut roles: BTreeMap<Option<String>, Vec<PolicyRule>> = BTreeMap::new();
    for Permission { namespace, rule } in permissions {
        let rules = roles.entry(namespace).or_default();
        let mergeable = |known: &&mut PolicyRule| {
            (&known.api_groups, &known.verbs, &known.resource_names)
                == (&rule.api_groups, &rule.verbs, &rule.resource_names)
        };
        match rules.iter_mut().find(mergeable) {
            Some(known) => known.resources.extend(rule.resources),
            None => rules.push(rule),
        }
    }
    let (mut objects, api_version) = (Vec::new(), format!("{RBAC}/v1"));
    for (namespace, rules) in roles {
        let (kind, metadata) = match namespace {
            Some(namespace) => ("Role", json!({"name": name, "namespace": namespace})),
            None => ("ClusterRole", json!({"name": name})),
        };
        let role = json!({"apiGroup": RBAC, "kind": kind, "name": name});
        objects.push(
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules}),
        );
        objects.push(json!({"apiVersion": api_version, "kind": format!("{kind}Binding"), "metadata": metadata, "roleRef": role, "subjects": [subject]}));
    }
    objects
}

/// Whether the object is the policy that allows only dry runs, or its binding. Those must be in force before the rest.
pub fn is_policy(object: &Value) -> bool {
    object["apiVersion"] == POLICY_API
}

/// Eight hexadecimal digits of the text's SHA-256, for a name, the same in every build.
pub fn short_digest(text: &str) -> String {
    let sum = digest(&SHA256, text.as_bytes());
    let bytes = sum.as_ref().iter().take(4);
    bytes.map(|byte| format!("{byte:02x}")).collect()
}
