//! RBAC rules, as the gate asks for them in its messages and grants them in `rbac`.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyRule {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub api_groups: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_names: Vec<String>,
    #[serde(rename = "nonResourceURLs", skip_serializing_if = "Vec::is_empty")]
    pub non_resource_urls: Vec<String>,
    pub verbs: Vec<&'static str>,
}

/// One rule, in one namespace or cluster-wide.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    pub namespace: Option<String>,
    pub rule: PolicyRule,
}

impl Permission {
    pub fn new(
        verbs: &[&'static str],
        group: &str,
        resource: &str,
        namespace: Option<&str>,
    ) -> Self {
        let rule = PolicyRule {
            api_groups: vec![group.into()],
            resources: vec![resource.into()],
            verbs: verbs.into(),
            ..PolicyRule::default()
        };
        Self {
            namespace: namespace.map(Into::into),
            rule,
        }
    }

    /// The resource, or the URL.
    pub fn what(&self) -> &str {
        let mut named = self
            .rule
            .resources
            .iter()
            .chain(&self.rule.non_resource_urls);
        named.next().map_or("", String::as_str)
    }

    pub fn named(mut self, names: impl IntoIterator<Item = String>) -> Self {
        self.rule.resource_names.extend(names);
        self
    }

    pub fn url(path: &str) -> Self {
        let rule = PolicyRule {
            non_resource_urls: vec![path.into()],
            verbs: vec!["get"],
            ..PolicyRule::default()
        };
        Self {
            namespace: None,
            rule,
        }
    }

    /// `https:` earns the proof `routed`; `http:` tells an MTU black hole from a firewall.
    pub fn proxy(namespace: &str, service: &str, port: u16) -> Self {
        Self::new(&["get"], "", "services/proxy", Some(namespace))
            .named(["https", "http"].map(|scheme| format!("{scheme}:{service}:{port}")))
    }

    /// A WebSocket port-forward needs `get`, and from Kubernetes 1.35 `create` as well.
    pub fn port_forward(namespace: Option<&str>) -> Self {
        Self::new(&["get", "create"], "", "pods/portforward", namespace)
    }
}

/// The rule as one line of YAML, and the kind of role that it belongs in.
impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rule = serde_json::to_string(&self.rule)
            .map_err(|_| fmt::Error)?
            .replace("\":[", "\": [")
            .replace("],\"", "], \"");
        match &self.namespace {
            Some(namespace) => write!(f, "{rule} to a Role in namespace {namespace}"),
            None => write!(f, "{rule} to a ClusterRole"),
        }
    }
}
