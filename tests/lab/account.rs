//! Service accounts for gates to run as.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::audit::{self, AuditEvent};
use super::cluster::kubeconfig;
use super::rig::Rig;
use super::{eventually, unique_number};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

#[derive(Clone, Debug)]
pub struct Account {
    pub name: String,
    /// `system:serviceaccount:NAMESPACE:NAME`
    pub user: String,
    pub token: String,
    pub kubeconfig: PathBuf,
    audit_marks: audit::Marks,
}

impl Account {
    /// What it has sent to any API server, from their audit logs.
    pub fn requests(&self) -> Vec<AuditEvent> {
        audit::events(&self.user, &self.audit_marks)
    }
}

/// One RBAC rule. Words are separated by spaces.
pub fn may(verbs: &str, group: &str, resources: &str) -> Value {
    let words = |text: &str| text.split(' ').map(str::to_owned).collect::<Vec<_>>();
    json!({"verbs": words(verbs), "apiGroups": [group], "resources": words(resources)})
}

pub fn may_proxy() -> Value {
    may("get", "", "services/proxy")
}

pub fn may_read_metrics() -> Value {
    json!({"verbs": ["get"], "nonResourceURLs": ["/metrics"]})
}

/// Everything that a gate reads, and then `more`.
pub fn reads_and(more: &[Value]) -> Vec<Value> {
    let reads = [
        ("", "services pods events namespaces"),
        ("discovery.k8s.io", "endpointslices"),
        ("apps", "deployments replicasets statefulsets daemonsets"),
        ("networking.k8s.io", "networkpolicies"),
        (
            "admissionregistration.k8s.io",
            "validatingwebhookconfigurations mutatingwebhookconfigurations",
        ),
        ("apiextensions.k8s.io", "customresourcedefinitions"),
        ("apiregistration.k8s.io", "apiservices"),
    ];
    reads
        .iter()
        .map(|(group, resources)| may("get list watch", group, resources))
        .chain(more.to_vec())
        .collect()
}

impl Rig {
    /// The account that gates run as by default. It may do anything, so only the gate's own restraint is tested.
    pub fn admin(&self) -> &Account {
        let everything = [
            may("*", "*", "*"),
            json!({"verbs": ["*"], "nonResourceURLs": ["*"]}),
        ];
        self.admin.get_or_init(|| self.account(&everything))
    }

    /// An account that can only read, so that the gate's own probes decide. `more` adds to that.
    pub fn reader(&self, more: &[Value]) -> Account {
        self.account(&reads_and(more))
    }

    /// A new account with these rules, cluster-wide.
    pub fn account(&self, rules: &[Value]) -> Account {
        let name = format!("gate-{}", unique_number("account"));
        self.api.create(
            &self.core("serviceaccounts"),
            &json!({"metadata": {"name": name}}),
        );
        let request = json!({"spec": {"expirationSeconds": 86_400}});
        let token = self.api.create(
            &self.core(&format!("serviceaccounts/{name}/token")),
            &request,
        );
        let token = token["status"]["token"].as_str().unwrap().to_owned();
        let user = format!("system:serviceaccount:{}:{name}", self.name);
        let account = Account {
            name,
            user,
            kubeconfig: kubeconfig(&self.api.url, &token),
            token,
            audit_marks: audit::marks(),
        };
        self.grant(&account, rules);
        self.accounts.lock().unwrap().push(account.clone());
        account
    }

    /// Gives an account more rules, and waits until they are in force.
    pub fn grant(&self, account: &Account, rules: &[Value]) {
        let name = format!("grant-{}", unique_number("grant"));
        // A made-up URL that only this role allows shows when the authorizer has seen it.
        let marker = format!("/{name}");
        let rules = [
            rules,
            &[json!({"verbs": ["get"], "nonResourceURLs": [marker]})],
        ]
        .concat();
        self.api.create(
            &format!("{RBAC}/clusterroles"),
            &json!({"metadata": {"name": name}, "rules": rules}),
        );
        let binding = json!({"metadata": {"name": name}, "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": account.name, "namespace": self.name}]});
        self.api
            .create(&format!("{RBAC}/clusterrolebindings"), &binding);
        let review = json!({"spec": {"user": account.user, "nonResourceAttributes": {"verb": "get", "path": marker}}});
        eventually("the role is in force", || {
            self.api.create(
                "/apis/authorization.k8s.io/v1/subjectaccessreviews",
                &review,
            )["status"]["allowed"]
                == true
        });
    }
}
