//! What can be said of a kind with no cluster to ask.

use crate::k8s::request::{Manifest, Resource};

/// The kinds of Kubernetes itself that live in no namespace, but for those named `Cluster...` or `...Class`.
const CLUSTER_SCOPED: [&str; 21] = [
    "APIService",
    "CSIDriver",
    "CSINode",
    "CertificateSigningRequest",
    "CustomResourceDefinition",
    "FlowSchema",
    "IPAddress",
    "MutatingAdmissionPolicy",
    "MutatingAdmissionPolicyBinding",
    "MutatingWebhookConfiguration",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PodSecurityPolicy",
    "PriorityLevelConfiguration",
    "ResourceSlice",
    "ServiceCIDR",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
    "VolumeAttachment",
];

const DOTTED_GROUPS: [&str; 16] = [
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "authentication",
    "authorization",
    "certificates",
    "coordination",
    "discovery",
    "events",
    "flowcontrol.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
];

/// Whether the API server serves this group itself, so that nothing installed later adds a kind to it.
pub fn is_built_in_group(group: &str) -> bool {
    match group.strip_suffix(".k8s.io") {
        Some(name) => DOTTED_GROUPS.contains(&name),
        None => !group.contains('.'),
    }
}

/// Whether the built-in resource with this plural lives in no namespace.
pub fn is_cluster_scoped(name: &str) -> bool {
    let mut kinds = CLUSTER_SCOPED.iter();
    name.starts_with("cluster")
        || name.ends_with("classes")
        || kinds.any(|kind| plural(&kind.to_lowercase()) == name)
}

/// The resource by the conventions of naming, which every built-in kind follows.
pub fn guess(manifest: &Manifest) -> Resource {
    let Manifest { group, kind, .. } = manifest;
    let by_name = kind.starts_with("Cluster") || kind.ends_with("Class");
    let cluster_scoped = if is_built_in_group(group) {
        by_name || CLUSTER_SCOPED.contains(&kind.as_str())
    } else {
        by_name && manifest.namespace.is_none()
    };
    let plural = plural(&kind.to_lowercase());
    Resource::new(group, &manifest.version, &plural, kind, !cluster_scoped)
}

fn plural(singular: &str) -> String {
    let ends_with = |endings: &[&str]| endings.iter().any(|ending| singular.ends_with(ending));
    if singular == "endpoints" {
        singular.into()
    } else if ends_with(&["s", "x", "ch", "sh"]) {
        format!("{singular}es")
    } else if let Some(stem) = singular.strip_suffix('y')
        && !ends_with(&["ay", "ey", "oy", "uy"])
    {
        format!("{stem}ies")
    } else {
        format!("{singular}s")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::sample::builtin::BUILTINS;

    #[test]
    fn agrees_with_the_built_in_kinds() {
        for builtin in BUILTINS.iter() {
            let known = &builtin.resource;
            let api_version = crate::k8s::request::api_version(&known.group, &known.version);
            let text = format!("apiVersion: {api_version}\nkind: {}", known.kind);
            let manifests = crate::k8s::manifest::parse("f", text.as_bytes()).unwrap();
            assert_eq!(guess(&manifests[0]), **known);
            assert!(is_built_in_group(&known.group));
        }
        assert!(!is_built_in_group("gateway.networking.k8s.io"));
        assert_eq!(plural("gateway"), "gateways");
    }
}
