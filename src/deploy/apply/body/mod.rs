//! From an object in a file to the body of its server-side apply.

pub mod shapes;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::bundle::Object;
use crate::bundle::webhooks::is_placeholder;
use crate::deploy::secret::decoded;
use crate::k8s::Error;
use crate::k8s::request::api_version;
use crate::k8s::webhook::Kind;

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The API server's limit on all of an object's annotations is 256 KiB, and controllers add their own.
const MOST_ANNOTATIONS: usize = 200 << 10;

/// Refuses what the API server would, where that can be told before any write.
pub fn validate(object: &Object) -> Result<(), Error> {
    let refuse = |reason: String| Err(Error::file(&object.manifest.place, None, reason));
    let value = object.manifest.raw.value();
    let name = object.name();
    if name.is_empty() && value["metadata"]["generateName"].is_string() {
        return refuse("generateName would make a new object on every run; give it a name".into());
    } else if name.is_empty() {
        return refuse("this object has no metadata.name".into());
    } else if name.contains(['/', '%']) || name == "." || name == ".." {
        return refuse(format!("{name:?} is not a valid name"));
    }
    // A custom kind may yet be defined by an operator in the bundle.
    if !object.is_custom() && !object.is_served {
        let (kind, version) = (
            &object.manifest.kind,
            api_version(&object.manifest.group, &object.manifest.version),
        );
        return refuse(format!("the cluster has no kind {kind} in {version}"));
    }
    let mut maps = vec![("metadata.annotations", &value["metadata"]["annotations"])];
    if object.is("", "Secret") || object.is("", "ConfigMap") {
        maps.extend(["data", "stringData", "binaryData"].map(|field| (field, &value[field])));
    }
    // These messages name keys, and never values.
    for (field, map) in maps.into_iter().filter(|(_, map)| !map.is_null()) {
        let Some(map) = map.as_object() else {
            return refuse(format!("{field} is not a map"));
        };
        let is_encoded = field == "binaryData" || (field == "data" && object.is("", "Secret"));
        for (key, value) in map {
            match value {
                Value::String(text) if is_encoded && decoded(text).is_none() => {
                    return refuse(format!("{field}.{key} is not base64"));
                }
                Value::String(_) | Value::Null => {}
                _ => return refuse(format!("{field}.{key} is not a string; quote it")),
            }
        }
    }
    Ok(())
}

/// As under kubectl, an explicit `-n` is a guard too: nothing goes to another namespace.
pub fn require_namespace(object: &Object, given: &str) -> Result<(), Error> {
    match &object.namespace {
        Some(named) if named != given => {
            let reason = format!(
                "its namespace is {named:?}, and -n says {given:?}; leave -n out to apply to several"
            );
            Err(Error::file(&object.manifest.place, None, reason))
        }
        _ => Ok(()),
    }
}

/// The object, without the fields that only hold a place for what something in the cluster writes.
/// To send one would be to claim it, and so to wipe it or conflict over it on the next run.
pub fn desired(object: &Object) -> Value {
    normalized(object, object.manifest.raw.value())
}

/// What `desired` was when the live object, of which this is the metadata, was last applied by anyone who keeps a record.
pub fn last_applied(object: &Object, metadata: &Value) -> Option<Value> {
    let record = metadata["annotations"][LAST_APPLIED].as_str()?;
    Some(recorded(object, normalized(object, record.parse().ok()?)))
}

pub fn is_as_last_applied(object: &Object, metadata: &Value) -> bool {
    last_applied(object, metadata) == Some(recorded(object, desired(object)))
}

/// A body as its record has it. kubectl needs only a Secret's keys there, so each value is a salted digest.
pub fn recorded(object: &Object, mut body: Value) -> Value {
    const DIGEST: &str = "sha256:";
    let data = body.get_mut("data").filter(|_| object.is("", "Secret"));
    for (key, value) in data.and_then(Value::as_object_mut).into_iter().flatten() {
        if let Some(text) = value
            .as_str()
            .filter(|text| !text.starts_with(DIGEST) && !matches!(*text, "" | "Cg=="))
        {
            let salted = format!("{}/{}/{key}/{text}", object.scope(), object.name());
            *value =
                json!(DIGEST.to_owned() + &STANDARD.encode(digest(&SHA256, salted.as_bytes())));
        }
    }
    body
}

fn normalized(object: &Object, mut value: Value) -> Value {
    let metadata = json!({
        "namespace": object.namespace,
        "managedFields": null,
        "creationTimestamp": null,
        "annotations": {LAST_APPLIED: null},
    });
    json_patch::merge(&mut value, &json!({"metadata": metadata}));
    if value["metadata"]["annotations"] == json!({}) {
        json_patch::merge(&mut value, &json!({"metadata": {"annotations": null}}));
    }
    match object.registers() {
        Some(Kind::Mutating | Kind::Validating) => {
            let entries = value.get_mut("webhooks").and_then(Value::as_array_mut);
            for entry in entries.into_iter().flatten() {
                drop_placeholder(entry.get_mut("clientConfig"), "caBundle");
                drop_placeholder(Some(entry), "rules");
            }
            drop_placeholder(Some(&mut value), "webhooks");
        }
        Some(Kind::Conversion) => {
            let client = value.pointer_mut("/spec/conversion/webhook/clientConfig");
            drop_placeholder(client, "caBundle");
        }
        Some(Kind::ApiService) => drop_placeholder(value.get_mut("spec"), "caBundle"),
        None if object.is("", "Secret") => encode_string_data(&mut value),
        None if value["aggregationRule"].is_object() => drop_placeholder(Some(&mut value), "rules"),
        None => {}
    }
    value
}

fn drop_placeholder(parent: Option<&mut Value>, field: &str) {
    let Some(fields) = parent.and_then(Value::as_object_mut) else {
        return;
    };
    let holds_a_place = match fields.get(field) {
        Some(Value::Null) => true,
        Some(Value::Array(items)) => items.is_empty(),
        Some(Value::String(text)) => is_placeholder(text),
        _ => false,
    };
    if holds_a_place {
        fields.remove(field);
    }
}

/// `stringData` is never stored, so a key that is dropped from it would stay in `data` for ever.
fn encode_string_data(secret: &mut Value) {
    let plain = secret
        .as_object_mut()
        .and_then(|fields| fields.remove("stringData"));
    for (key, text) in plain.iter().filter_map(Value::as_object).flatten() {
        let encoded = STANDARD.encode(text.as_str().unwrap_or_default());
        json_patch::merge(secret, &json!({"data": {key: encoded}}));
    }
}

/// Adds the record by which a later `kubectl apply` knows which fields to remove, if it fits.
pub fn record_last_applied(object: &Object, body: &mut Value) {
    let mut record = recorded(object, body.clone());
    // kubectl writes the empty map, and would take its absence for a change.
    json_patch::merge(&mut record, &json!({"metadata": {"annotations": {}}}));
    let record = format!("{record}\n");
    if record.len() + body["metadata"]["annotations"].to_string().len() <= MOST_ANNOTATIONS {
        json_patch::merge(
            body,
            &json!({"metadata": {"annotations": {LAST_APPLIED: record}}}),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bundle::tests::{CA, configuration, core, try_plan, with};

    fn object(value: Value) -> Object {
        let object = try_plan(&[value]).unwrap().bundle.objects.remove(0);
        Object {
            is_served: true,
            ..object
        }
    }

    #[test]
    fn a_placeholder_is_not_sent_and_a_real_ca_is() {
        for (ca, sent) in [("", Value::Null), ("Cg==", Value::Null), (CA, json!(CA))] {
            let entry = json!({"clientConfig": {"caBundle": ca}, "rules": []});
            let body = desired(&object(configuration("a", "", "", entry)));
            assert_eq!(body["webhooks"][0]["clientConfig"]["caBundle"], sent);
            assert_eq!(body["webhooks"][0].get("rules"), None);
        }
    }

    #[test]
    fn a_bad_value_is_refused_by_its_key() {
        for (changes, reason) in [
            (
                json!({"stringData": {"pin": 1234}}),
                "stringData.pin is not a string; quote it",
            ),
            (json!({"data": {"pin": "12 34"}}), "data.pin is not base64"),
            (json!({"data": "1234"}), "data is not a map"),
            (
                json!({"metadata": {"name": null}}),
                "this object has no metadata.name",
            ),
            (
                json!({"metadata": {"name": "a/../b"}}),
                "\"a/../b\" is not a valid name",
            ),
        ] {
            let error = validate(&object(with(core("Secret", "s"), changes))).unwrap_err();
            assert_eq!(error.to_string(), format!("f:1: {reason}"));
        }
        let wrapped = with(
            core("Secret", "s"),
            json!({"data": {"a": "MTIz\nNA==\n", "b": null}}),
        );
        assert_eq!(validate(&object(wrapped)), Ok(()));
    }
}
