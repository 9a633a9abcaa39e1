//! From an object in a file to the body of its server-side apply.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::bundle::{Object, is_placeholder};
use crate::k8s::Error;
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
        Some(own) if own != given => {
            let reason = format!(
                "its namespace is {own:?}, and -n says {given:?}; leave -n out to apply to several"
            );
            Err(Error::file(&object.manifest.place, None, reason))
        }
        _ => Ok(()),
    }
}

/// As Go decodes base64: line breaks and stray bits at the end are let through.
pub fn decoded(text: &str) -> Option<Vec<u8>> {
    use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
    let config = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
    let engine = GeneralPurpose::new(&base64::alphabet::STANDARD, config);
    engine.decode(text.replace(['\r', '\n'], "")).ok()
}

/// The object, without the fields that only hold a place for what something in the cluster writes.
/// To send one would be to claim it, and so to wipe it or conflict over it on the next run.
pub fn desired(object: &Object, namespace: Option<&str>) -> Value {
    let mut value = object.manifest.raw.value();
    let mut metadata =
        json!({"namespace": namespace, "managedFields": null, "creationTimestamp": null});
    if value["metadata"]["annotations"].get(LAST_APPLIED).is_some() {
        metadata["annotations"] = json!({LAST_APPLIED: null});
    }
    json_patch::merge(&mut value, &json!({"metadata": metadata}));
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
        .and_then(|it| it.remove("stringData"));
    for (key, text) in plain.iter().filter_map(Value::as_object).flatten() {
        let encoded = STANDARD.encode(text.as_str().unwrap_or_default());
        json_patch::merge(secret, &json!({"data": {key: encoded}}));
    }
}

/// Adds the record by which a later `kubectl apply` knows which fields to remove, if it fits.
pub fn record_last_applied(object: &mut Value) {
    let record = format!("{object}\n");
    if record.len() + object["metadata"]["annotations"].to_string().len() <= MOST_ANNOTATIONS {
        let annotations = json!({"metadata": {"annotations": {LAST_APPLIED: record}}});
        json_patch::merge(object, &annotations);
    }
}

/// Whether applying `desired` would change nothing in `live`, as far as can be told without a write.
pub fn is_in_place(desired: &Value, live: &Value) -> bool {
    let drops_nothing = match live["metadata"]["annotations"][LAST_APPLIED].as_str() {
        Some(record) => record.parse().is_ok_and(|last| includes(desired, &last)),
        None => desired["data"].is_null() || desired["data"] == live["data"],
    };
    drops_nothing && includes(live, desired)
}

/// Whether every field that is set in `part` has the same value in `whole`.
fn includes(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Null => true,
        Value::Object(fields) => fields.iter().all(|(key, own)| includes(&whole[key], own)),
        Value::Array(items) => {
            let others = whole.as_array().map_or(&[][..], Vec::as_slice);
            let mut pairs = others.iter().zip(items);
            others.len() == items.len() && pairs.all(|(other, own)| includes(other, own))
        }
        _ => whole == part,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bundle::tests::{CA, configuration, core, try_plan, with};

    fn object(value: Value) -> Object {
        try_plan(&[value]).unwrap().objects.remove(0)
    }

    #[test]
    fn a_placeholder_is_not_sent_and_a_real_ca_is() {
        for (ca, sent) in [("", Value::Null), ("Cg==", Value::Null), (CA, json!(CA))] {
            let entry = json!({"clientConfig": {"caBundle": ca}, "rules": []});
            let body = desired(&object(configuration("a", "", "", entry)), None);
            assert_eq!(body["webhooks"][0]["clientConfig"]["caBundle"], sent);
            assert_eq!(body["webhooks"][0].get("rules"), None);
        }
    }

    #[test]
    fn an_object_is_in_place_unless_a_field_is_changed_added_or_dropped() {
        let applied = json!({"spec": {"ports": [{"port": 1}], "type": "A"}});
        let mut live = applied.clone();
        record_last_applied(&mut live);
        live["spec"]["ports"][0]["protocol"] = json!("TCP");
        assert!(is_in_place(&applied, &live));
        for changes in [
            json!({"type": "B"}),
            json!({"more": 1}),
            json!({"type": null}),
            json!({"ports": []}),
        ] {
            assert!(!is_in_place(
                &with(applied.clone(), json!({"spec": changes})),
                &live
            ));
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
