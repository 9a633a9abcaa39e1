//! Applies a mutating webhook's JSON Patch as the API server does, within limits.

use json_patch::{AddOperation, PatchOperation};
use serde_json::Value;

const MOST_OPERATIONS: usize = 1000;
/// Of the patched object. Each `copy` can double it, and dropping a deep tree takes stack.
const DEEPEST: usize = 128;
/// The values that a patch adds, copies or moves in all. A string counts as one for each 16 bytes.
const MOST_VALUES: usize = 50_000;

/// Returns the patched object.
pub fn apply(patch: &[u8], patch_type: &str, object: &Value) -> Result<Value, String> {
    let operations: Option<Vec<Value>> =
        serde_json::from_slice(patch).map_err(|_| "the patch is not a JSON Patch list")?;
    let Some(operations) = operations.filter(|all| !all.is_empty()) else {
        return Ok(object.clone());
    };
    if object.is_null() {
        return Err("it patches an object that is being deleted".into());
    }
    if patch_type != "JSONPatch" {
        return Err(format!("patchType is {patch_type:?}, not JSONPatch"));
    }
    if operations.len() > MOST_OPERATIONS {
        return Err(format!(
            "its patch is past the limit of {MOST_OPERATIONS} operations"
        ));
    }
    let (mut object, mut values_left) = (object.clone(), MOST_VALUES);
    for operation in operations {
        let operation = decode(operation, &object)?;
        let placed = match &operation {
            PatchOperation::Add(add) => Some(&add.value),
            PatchOperation::Replace(replace) => Some(&replace.value),
            PatchOperation::Copy(copy) => object.pointer(copy.from.as_str()),
            PatchOperation::Move(moved) => object.pointer(moved.from.as_str()),
            PatchOperation::Remove(_) | PatchOperation::Test(_) => None,
        };
        if let Some(value) = placed {
            charge(value, operation.path().count(), &mut values_left)?;
        }
        json_patch::patch(&mut object, &[operation])
            .map_err(|error| format!("its patch does not apply: {error}"))?;
    }
    check_strings(&object)?;
    Ok(object)
}

fn decode(mut operation: Value, object: &Value) -> Result<PatchOperation, String> {
    // Go's library reads a missing value as null.
    if let Some(fields) = operation.as_object_mut() {
        fields.entry("value").or_insert(Value::Null);
    }
    match serde_json::from_value(operation)
        .map_err(|error| format!("the patch is malformed: {error}"))?
    {
        // It also lets `replace` create a key.
        PatchOperation::Replace(replace) if object.pointer(replace.path.as_str()).is_none() => {
            Ok(PatchOperation::Add(AddOperation {
                path: replace.path,
                value: replace.value,
            }))
        }
        operation => Ok(operation),
    }
}

/// Counts a value that is about to be put at this depth against the limits.
fn charge(value: &Value, depth: usize, left: &mut usize) -> Result<(), String> {
    if depth > DEEPEST {
        return Err(format!(
            "its patch nests the object deeper than the limit of {DEEPEST} levels"
        ));
    }
    let text = match value {
        Value::String(text) => text.len(),
        Value::Object(fields) => fields.keys().map(String::len).sum(),
        _ => 0,
    };
    *left = left.checked_sub(1 + text / 16).ok_or_else(|| {
        format!("its patch adds or copies more than the limit of {MOST_VALUES} values")
    })?;
    match value {
        Value::Array(items) => items
            .iter()
            .try_for_each(|item| charge(item, depth + 1, left)),
        Value::Object(fields) => fields
            .values()
            .try_for_each(|field| charge(field, depth + 1, left)),
        _ => Ok(()),
    }
}

/// The API server decodes the result into its Go type. These are the fields where a patch most often
/// puts a number for a string; a dry run finds any other.
fn check_strings(object: &Value) -> Result<(), String> {
    fn items(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().into_iter().flatten()
    }
    let mut strings: Vec<(&str, &Value)> = Vec::new();
    if object["apiVersion"] == "v1" && object["kind"] == "Pod" {
        let spec = &object["spec"];
        for container in items(&spec["containers"]).chain(items(&spec["initContainers"])) {
            strings
                .extend(items(&container["env"]).map(|variable| ("env.value", &variable["value"])));
            strings.extend(items(&container["args"]).map(|argument| ("args", argument)));
        }
        for field in ["labels", "annotations"] {
            let values = object["metadata"][field]
                .as_object()
                .into_iter()
                .flat_map(|all| all.values());
            strings.extend(values.map(|value| (field, value)));
        }
    }
    match strings
        .iter()
        .find(|(_, value)| !value.is_string() && !value.is_null())
    {
        Some((field, value)) => Err(format!(
            "after its patch the API server cannot unmarshal {value} into {field}, a string"
        )),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn patched(operations: Vec<Value>) -> Result<(), String> {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [{}]}});
        apply(json!(operations).to_string().as_bytes(), "JSONPatch", &pod).map(drop)
    }

    #[test]
    fn a_patch_past_a_limit_is_refused_by_name() {
        let add = |value: Value| json!({"op": "add", "path": "/x", "value": value});
        let copy = |path: String| json!({"op": "copy", "from": "/x", "path": path});
        let nested = (0..100).fold(json!([]), |inner, _| json!([inner]));
        let deeper = (0..10).map(|n| copy(format!("/x{}", "/0".repeat(100 << n))));
        let wider = (0..900).map(|n| copy(format!("/y{n}")));
        for (operations, limit) in [
            (
                [add(nested)].into_iter().chain(deeper).collect(),
                "limit of 128 levels",
            ),
            (
                [add(json!(vec![0; 25_000]))]
                    .into_iter()
                    .chain(wider.clone())
                    .collect(),
                "limit of 50000 values",
            ),
            (
                [add(json!("x".repeat(500_000)))]
                    .into_iter()
                    .chain(wider)
                    .collect(),
                "limit of 50000 values",
            ),
            (vec![add(json!(1)); 1001], "limit of 1000 operations"),
        ] {
            let error = patched(operations).unwrap_err();
            assert!(error.contains(limit), "{error}");
        }
    }

    #[test]
    fn a_number_is_no_value_for_a_variable() {
        let env = |value: Value| {
            vec![
                json!({"op": "add", "path": "/spec/containers/0/env", "value": [{"name": "A", "value": value}]}),
            ]
        };
        assert_eq!(patched(env(json!("8080"))), Ok(()));
        assert!(
            patched(env(json!(8080)))
                .unwrap_err()
                .contains("cannot unmarshal 8080 into env.value")
        );
    }
}
