//! What a workload's pods are labelled with, run as, and refer to.

use std::collections::BTreeSet;

use serde_json::Value;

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

#[derive(Clone, Debug)]
pub struct Pods {
    /// One of the pods, as admission sees it.
    pub pod: Manifest,
    pub account: String,
    /// How many the workload asks for. One stands for any number that its spec does not give.
    pub replicas: u64,
    /// The kinds and names of the core objects that they mount or take variables from.
    pub references: BTreeSet<(&'static str, String)>,
    /// Whatever could be the name of an object or a host in their commands, arguments and variables.
    pub words: BTreeSet<String>,
}

impl Pods {
    pub fn of(manifest: &Manifest) -> Option<Box<Self>> {
        let pod = match (&*manifest.group, &*manifest.kind) {
            ("", "Pod") => manifest.clone(),
            _ => pod_of(manifest)?,
        };
        let spec = &pod.raw.value()["spec"];
        let account = text(&spec["serviceAccountName"]).or(text(&spec["serviceAccount"]));
        let replicas = manifest.raw.value()["spec"]["replicas"].as_u64();
        let mut pods = Self {
            pod,
            account: account.unwrap_or("default").into(),
            replicas: replicas.unwrap_or(1),
            references: BTreeSet::new(),
            words: BTreeSet::new(),
        };
        pods.read("spec", spec);
        Some(Box::new(pods))
    }

    /// `key` is the field that holds `value`, or the list that it is in.
    fn read(&mut self, key: &str, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.read(key, item)),
            Value::String(line) if matches!(key, "command" | "args" | "value") => {
                self.words.extend(words(line).map(String::from));
            }
            Value::Object(fields) => {
                if let Some((_, kind, keys)) = REFERENCES.iter().find(|(field, ..)| *field == key)
                    && let Some(name) = keys.iter().find_map(|key| text(&value[key]))
                {
                    self.references.insert((kind, name.into()));
                }
                fields.iter().for_each(|(key, value)| self.read(key, value));
            }
            _ => {}
        }
    }
}

/// The runs of characters that a DNS name may have.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_break = |c: char| !(c.is_ascii_alphanumeric() || c == '-' || c == '.');
    text.split(is_break).filter(|word| !word.is_empty())
}

/// A string that is set.
pub fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

/// The items of a list, or none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
