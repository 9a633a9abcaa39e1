//! What a workload's pods are labelled with, run as, and refer to.

use std::collections::BTreeSet;

use serde_json::Value;

use super::objects::Object;
use crate::k8s::admission::workload::pod_of;
use crate::k8s::request::Manifest;

/// The fields of a pod's spec that name an object, at any depth: the kind, and the keys that may hold the name.
const REFERENCES: [(&str, &str, &[&str]); 9] = [
    ("configMap", "ConfigMap", &["name"]),
    ("configMapRef", "ConfigMap", &["name"]),
    ("configMapKeyRef", "ConfigMap", &["name"]),
    ("secret", "Secret", &["secretName", "name"]),
    ("secretRef", "Secret", &["name"]),
    ("secretKeyRef", "Secret", &["name"]),
    ("nodePublishSecretRef", "Secret", &["name"]),
    ("imagePullSecrets", "Secret", &["name"]),
    (
        "persistentVolumeClaim",
        "PersistentVolumeClaim",
        &["claimName"],
    ),
];

pub struct Pods {
    /// One of them, as admission sees it.
    pub pod: Manifest,
    pub account: String,
    /// The kinds and names of the core objects that they mount or take variables from.
    pub references: BTreeSet<(&'static str, String)>,
    /// The groups, kinds and names of the classes that they ask for.
    pub classes: Vec<(&'static str, &'static str, String)>,
    /// Whatever could be an object's name in their commands, arguments and variables.
    pub words: BTreeSet<String>,
    /// Those of the words that are used as a host's name: with `.svc`, or before a port.
    pub hosts: BTreeSet<String>,
    /// The Issuer or ClusterIssuer of a cert-manager CSI volume: its kind and name.
    pub issuers: Vec<(String, String)>,
}

impl Pods {
    pub fn of(object: &Object) -> Option<Box<Self>> {
        let pod = if object.is("", "Pod") {
            object.manifest.clone()
        } else {
            pod_of(&object.manifest)?
        };
        let value = pod.raw.value();
        let spec = &value["spec"];
        let account = text(&spec["serviceAccountName"]).or(text(&spec["serviceAccount"]));
        let mut pods = Self {
            pod,
            account: account.unwrap_or("default").into(),
            references: BTreeSet::new(),
            classes: Vec::new(),
            words: BTreeSet::new(),
            hosts: BTreeSet::new(),
            issuers: Vec::new(),
        };
        for (field, group, kind) in [
            ("priorityClassName", "scheduling.k8s.io", "PriorityClass"),
            ("runtimeClassName", "node.k8s.io", "RuntimeClass"),
        ] {
            if let Some(name) = text(&spec[field]) {
                pods.classes.push((group, kind, name.into()));
            }
        }
        pods.read("spec", spec);
        Some(Box::new(pods))
    }

    /// `key` is the field that holds `value`, or the list that it is in.
    fn read(&mut self, key: &str, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.read(key, item)),
            Value::String(line) if matches!(key, "command" | "args" | "value") => {
                let is_break = |c: char| !(c.is_ascii_alphanumeric() || c == '-' || c == '.');
                let words = line.split(is_break).filter(|word| !word.is_empty());
                self.words.extend(words.map(String::from));
                for address in line.split(|c| c != ':' && is_break(c)) {
                    let (host, port) = address.split_once(':').unwrap_or((address, ""));
                    if host.contains(".svc") || port.parse::<u16>().is_ok() {
                        self.hosts.insert(host.into());
                    }
                }
            }
            Value::Object(fields) => {
                if let Some((_, kind, keys)) = REFERENCES.iter().find(|(field, ..)| *field == key)
                    && let Some(name) = keys.iter().find_map(|key| text(&value[key]))
                {
                    self.references.insert((kind, name.into()));
                }
                if let Some(name) = text(&value["csi.cert-manager.io/issuer-name"]) {
                    let kind = text(&value["csi.cert-manager.io/issuer-kind"]).unwrap_or("Issuer");
                    self.issuers.push((kind.into(), name.into()));
                }
                fields.iter().for_each(|(key, value)| self.read(key, value));
            }
            _ => {}
        }
    }
}

/// A string that is set.
pub fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

/// The items of a list, or none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
