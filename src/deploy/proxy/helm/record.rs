//! Reads Helm's record of a release. It holds the user's secrets, so nothing here quotes it.

use std::collections::HashSet;
use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::GzDecoder;
use serde::Deserialize;
use serde_json::json;

use crate::client::writer::Call;
use crate::deploy::proxy::summary::Revision;
use crate::deploy::send::WriteRequest;
use crate::deploy::wire;
use crate::k8s::manifest::{self, LARGEST};
use crate::k8s::objects::{Configuration, or_default};
use crate::k8s::request::{Manifest, RawObject};
use crate::k8s::webhook::{Kind, Webhook};

const HOOK: &str = "helm.sh/hook";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const RELEASE_NAME: &str = "meta.helm.sh/release-name";
const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// The revision whose record a request stores, if it stores one.
pub fn revision(call: &Call, request: &WriteRequest) -> Option<Revision> {
    let is_driver = request.resource.group.is_empty()
        && matches!(&*request.resource.plural, "secrets" | "configmaps");
    if !is_driver || !request.name.starts_with("sh.helm.release.v1.") {
        return None;
    }
    let mut labels = wire::metadata(call.body()).labels;
    Some(Revision {
        namespace: request.namespace.clone()?,
        name: labels.remove("name")?,
        revision: labels.remove("version")?.parse().ok()?,
        status: labels.remove("status")?,
    })
}

pub struct Record {
    pub name: String,
    pub namespace: String,
    pub is_install: bool,
    /// Whether Helm applies every object. If not, it creates, and patches only what has changed.
    pub is_server_side: bool,
    /// In Helm's order, and as Helm sends them.
    pub objects: Vec<Manifest>,
    /// The hooks that run after those.
    pub hooks: Vec<Manifest>,
    /// The admission webhooks that the hooks before them register.
    pub earlier_webhooks: Vec<Webhook>,
    /// The hooks of every event.
    all_hooks: Vec<Manifest>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unread {
    #[error("its record is larger than the limit of {} MiB", LARGEST >> 20)]
    TooLarge,
    #[error("its record is in an unknown form")]
    Unknown,
}

#[derive(Deserialize)]
struct Stored {
    name: String,
    namespace: String,
    info: Info,
    #[serde(default)]
    manifest: String,
    #[serde(default, deserialize_with = "or_default")]
    hooks: Vec<Hook>,
    apply_method: Option<String>,
}

#[derive(Deserialize)]
struct Info {
    status: String,
}

#[derive(Deserialize)]
struct Hook {
    #[serde(default)]
    manifest: String,
}

impl Record {
    pub fn read(call: &Call, request: &WriteRequest) -> Result<Self, Unread> {
        let is_secret = request.resource.plural == "secrets";
        let encoded = wire::data(call.body(), "release", is_secret);
        Self::decode(&encoded.ok_or(Unread::Unknown)?)
    }

    fn decode(encoded: &[u8]) -> Result<Self, Unread> {
        let zipped = STANDARD.decode(encoded).map_err(|_| Unread::Unknown)?;
        let mut text = Vec::new();
        let mut unzipped = GzDecoder::new(&*zipped).take(LARGEST as u64 + 1);
        unzipped
            .read_to_end(&mut text)
            .map_err(|_| Unread::Unknown)?;
        if text.len() > LARGEST {
            return Err(Unread::TooLarge);
        }
        let stored: Stored = serde_json::from_slice(&text).map_err(|_| Unread::Unknown)?;
        let event = stored.info.status.replace("pending-", "post-");
        let parse = |name, text: &str| manifest::parse(name, text.as_bytes());
        let objects = parse("the release's manifest", &stored.manifest);
        let mut record = Self {
            name: stored.name,
            namespace: stored.namespace,
            is_install: event == "post-install",
            is_server_side: stored.apply_method.as_deref() == Some("ssa"),
            objects: Vec::new(),
            hooks: Vec::new(),
            earlier_webhooks: Vec::new(),
            all_hooks: Vec::new(),
        };
        record.add_objects(objects.map_err(|_| Unread::Unknown)?);
        // Helm reads a hook only when it runs it, and reports a bad one then.
        let hooks = stored
            .hooks
            .iter()
            .flat_map(|hook| parse("a hook", &hook.manifest));
        record.all_hooks = hooks.flatten().collect();
        record.add_hooks(record.all_hooks.clone(), &event);
        Ok(record)
    }

    /// Whether a hook that `fits` runs at an event whose name starts so.
    pub fn has_hook(&self, event: &str, fits: impl Fn(&Manifest) -> bool) -> bool {
        let mut hooks = self.all_hooks.iter().filter(|hook| fits(hook));
        hooks.any(|hook| events(hook).is_some_and(|all| all.to_lowercase().contains(event)))
    }

    /// Adds those that run at this event, unless an object of the release has the same name.
    fn add_hooks(&mut self, hooks: Vec<Manifest>, event: &str) {
        let mut known: HashSet<_> = self.objects.iter().map(|object| self.key(object)).collect();
        for hook in hooks {
            let events = events(&hook).unwrap_or_default();
            let runs_at = |event: &str| {
                let mut all = events.split(',');
                all.any(|listed| listed.trim().eq_ignore_ascii_case(event))
            };
            if runs_at(&event.replace("post-", "pre-")) {
                self.earlier_webhooks.extend(admission_webhooks(&hook));
            }
            if runs_at(event) && known.insert(self.key(&hook)) {
                self.hooks.push(hook);
            }
        }
    }

    fn key(&self, object: &Manifest) -> [String; 4] {
        let namespace = object.namespace.as_ref().unwrap_or(&self.namespace);
        let name = object.name.as_ref().unwrap_or(&object.place);
        [&object.group, &object.kind, namespace, name].map(String::clone)
    }

    /// Adds them with the label and the annotations by which Helm knows its own.
    fn add_objects(&mut self, objects: Vec<Manifest>) {
        let marks = json!({"metadata": {
            "labels": {MANAGED_BY: "Helm"},
            "annotations": {RELEASE_NAME: self.name, RELEASE_NAMESPACE: self.namespace},
        }});
        for mut object in objects {
            let mut value = object.raw.value();
            json_patch::merge(&mut value, &marks);
            object.raw = RawObject::new(value);
            object.labels.insert(MANAGED_BY.into(), "Helm".into());
            self.objects.push(object);
        }
    }
}

fn admission_webhooks(object: &Manifest) -> Vec<Webhook> {
    let mut kinds = Kind::ADMISSION.into_iter();
    let Some(kind) = kinds.find(|kind| kind.object_kind() == object.kind) else {
        return Vec::new();
    };
    let configuration: Configuration = object.raw.decode().unwrap_or_default();
    let entries = configuration.webhooks.iter();
    entries
        .map(|entry| Webhook::admission(kind, &configuration, entry))
        .collect()
}

fn events(object: &Manifest) -> Option<String> {
    let value = object.raw.value();
    value["metadata"]["annotations"][HOOK]
        .as_str()
        .map(String::from)
}

pub fn is_hook(object: &Manifest) -> bool {
    events(object).is_some()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    fn decode(text: &[u8]) -> Result<Record, Unread> {
        let mut zipped = GzEncoder::new(Vec::new(), Compression::fast());
        zipped.write_all(text).unwrap();
        Record::decode(STANDARD.encode(zipped.finish().unwrap()).as_bytes())
    }

    #[test]
    fn keeps_the_hooks_that_follow_this_operation() {
        let pod = |name: &str| format!("apiVersion: v1\nkind: Pod\nmetadata:\n  name: {name}");
        let hook = |name, event| json!({"manifest": format!("{}\n  annotations: {{{HOOK}: '{event}'}}", pod(name))});
        let hooks = [
            hook("after", "test, post-upgrade"),
            hook("before", "pre-upgrade"),
            hook("first", "post-install"),
            hook("own", "post-upgrade"),
        ];
        let stored = json!({"name": "r", "namespace": "n", "info": {"status": "pending-upgrade"},
            "manifest": pod("own"), "hooks": hooks, "apply_method": "ssa"});
        let record = decode(stored.to_string().as_bytes()).ok().unwrap();
        assert!(!record.is_install && record.is_server_side);
        let names: Vec<_> = record.hooks.iter().flat_map(|hook| &hook.name).collect();
        assert_eq!(names, ["after"]);
        let metadata = &record.objects[0].raw.value()["metadata"];
        assert_eq!(metadata["annotations"][RELEASE_NAME], "r");
        assert_eq!(record.objects[0].labels[MANAGED_BY], "Helm");
    }

    #[test]
    fn what_is_not_a_record_is_unknown() {
        assert!(matches!(decode(b"[]"), Err(Unread::Unknown)));
        assert!(matches!(Record::decode(b"!"), Err(Unread::Unknown)));
    }
}
