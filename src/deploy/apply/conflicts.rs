//! Decides what becomes of the fields that a server-side apply conflicts over: what others wrote stays.

use json_patch::{PatchOperation, RemoveOperation};
use serde_json::{Map, Value};

/// The managers of people and of other installers, which are never taken for a bundle's own server.
const TOOLS: [&str; 6] = [
    "kubectl",
    "helm",
    "argocd",
    "kustomize",
    "terraform",
    "before-first-apply",
];

#[derive(Debug, PartialEq, Eq)]
pub struct Conflict {
    /// As the API server spells it: `.webhooks[name="a"].failurePolicy`.
    pub field: String,
    pub manager: String,
    /// Whether that manager wrote it by an update, as controllers do, and not by an apply.
    pub is_by_update: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    /// The file only holds a place, so the field is left out.
    FilledIn,
    /// The file is as it was when it was last applied, so the field is left out.
    Keep,
    Force,
    /// The same, with a warning, as the user did not ask for it and the writer is not known to be the bundle's.
    Override,
    Refuse,
}

/// What is known of one object's apply.
pub struct Circumstances<'a> {
    pub desired: &'a Value,
    pub last_applied: Option<&'a Value>,
    /// `--force-conflicts`.
    pub forces: bool,
    pub is_configuration: bool,
    /// Whether a workload of the bundle may write the object.
    pub is_written_by_its_server: bool,
}

/// The conflicts that a Status lists.
pub fn listed(status: &Value) -> Vec<Conflict> {
    let conflict = |cause: &Value| {
        let mut message = cause["message"].as_str()?.split('"');
        Some(Conflict {
            field: cause["field"].as_str()?.into(),
            manager: message.nth(1)?.into(),
            // Only for a manager that updates does the API server say which version it was using.
            is_by_update: message.any(|rest| rest.contains(" using ")),
        })
    };
    let causes = status["details"]["causes"].as_array().into_iter().flatten();
    causes.filter_map(conflict).collect()
}

pub fn settle(conflict: &Conflict, apply: &Circumstances) -> Settlement {
    let value_in =
        |object| find(object, &conflict.field).and_then(|pointer| object.pointer(&pointer));
    let wanted = value_in(apply.desired);
    let is_tool = TOOLS
        .iter()
        .any(|tool| conflict.manager.to_lowercase().contains(tool));
    if wanted.is_some_and(is_empty) {
        Settlement::FilledIn
    } else if apply.forces {
        Settlement::Force
    } else if wanted.is_some() && apply.last_applied.and_then(value_in) == wanted {
        Settlement::Keep
    } else if apply.is_written_by_its_server && conflict.is_by_update && !is_tool {
        Settlement::Force
    } else if conflict.field.ends_with(".caBundle")
        || (apply.is_configuration && conflict.is_by_update)
    {
        // A CA in the file belongs with the certificate in the file, whoever wrote the last. And a
        // configuration that an earlier install left must be replaced, unless a tool still claims it.
        Settlement::Override
    } else {
        Settlement::Refuse
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        // A line break, in base64.
        Value::String(text) => text.is_empty() || text == "Cg==",
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// Removes a field, and each map that it leaves empty, since to send one would be to claim it.
pub fn remove(object: &mut Value, field: &str) {
    let mut pointer = find(object, field).unwrap_or_default();
    while let Ok(path) = pointer.parse()
        && json_patch::patch(object, &[PatchOperation::Remove(RemoveOperation { path })]).is_ok()
        && let Some((parent, _)) = pointer.rsplit_once('/')
        && object
            .pointer(parent)
            .and_then(Value::as_object)
            .is_some_and(Map::is_empty)
    {
        pointer = parent.into();
    }
}

/// The JSON pointer of a field. Keys may hold dots, so only the object can tell where one ends.
fn find(value: &Value, field: &str) -> Option<String> {
    if field.is_empty() {
        return Some(String::new());
    }
    if let Some(field) = field.strip_prefix('.') {
        return value.as_object()?.iter().find_map(|(key, inner)| {
            let rest = find(inner, field.strip_prefix(key.as_str())?)?;
            Some(format!(
                "/{}{rest}",
                key.replace('~', "~0").replace('/', "~1")
            ))
        });
    }
    let (keys, rest) = list_keys(field.strip_prefix('[')?)?;
    // A key that the file leaves out has its default.
    let has_keys = |item: &Value| {
        keys.iter()
            .all(|(key, wanted)| item[key].is_null() || item[key] == *wanted)
    };
    let (index, item) = value
        .as_array()?
        .iter()
        .enumerate()
        .find(|(_, item)| item.is_object() && has_keys(item))?;
    Some(format!("/{index}{}", find(item, rest)?))
}

/// Reads `port=443,protocol="TCP"]`, and returns what follows it too.
fn list_keys(mut text: &str) -> Option<(Vec<(&str, Value)>, &str)> {
    let mut keys = Vec::new();
    loop {
        let (key, rest) = text.split_once('=')?;
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
        keys.push((key, values.next()?.ok()?));
        match rest[values.byte_offset()..].split_at_checked(1)? {
            ("]", rest) => return Some((keys, rest)),
            (_, more) => text = more,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Settlement::*;
    use super::*;

    #[test]
    fn a_field_is_found_whatever_its_keys_hold() {
        let object = json!({
            "data": {"tls": "a", "tls.crt": "b", "a/b": "c"},
            "ports": [{"port": 80, "name": "x"}, {"port": 443, "name": "y"}],
            "webhooks": [{"name": "a]"}, {"name": "b,c=d", "rules": []}],
        });
        for (field, pointer) in [
            (".data.tls", Some("/data/tls")),
            (".data.tls.crt", Some("/data/tls.crt")),
            (".data.a/b", Some("/data/a~1b")),
            (".data.tls.key", None),
            (
                r#".ports[port=443,protocol="TCP"].name"#,
                Some("/ports/1/name"),
            ),
            (
                r#".webhooks[name="b,c=d"].rules"#,
                Some("/webhooks/1/rules"),
            ),
            (r#".webhooks[name="z"].rules"#, None),
            (".ports[port=", None),
        ] {
            assert_eq!(find(&object, field).as_deref(), pointer, "{field}");
        }
    }

    #[test]
    fn a_removed_field_takes_only_the_maps_that_it_empties() {
        let mut object = json!({"kind": "K", "spec": {"data": {"a": 1}}, "empty": {}});
        remove(&mut object, ".missing");
        remove(&mut object, ".spec.data.a");
        assert_eq!(object, json!({"kind": "K", "empty": {}}));
    }

    #[test]
    fn what_others_wrote_stays_unless_the_files_change_it() {
        let last = json!({"empty": "", "same": 1, "changed": 1, "caBundle": "old"});
        let desired = json!({"empty": "", "same": 1, "changed": 2, "caBundle": "new"});
        for (field, manager, situation, expected) in [
            (".empty", "\"rotator\" using v1", "", FilledIn),
            (".empty", "\"rotator\" using v1", "forces", FilledIn),
            (".same", "\"pilot\" using v1", "", Keep),
            (".same", "\"pilot\" using v1", "configuration server", Keep),
            (".same", "\"pilot\" using v1", "forces", Force),
            (".changed", "\"pilot\" using v1", "", Refuse),
            (".changed", "\"pilot\" using v1", "server", Force),
            (".changed", "\"kubectl-edit\" using v1", "server", Refuse),
            (".changed", "\"flux\"", "server", Refuse),
            (".changed", "\"helm\" using v1", "configuration", Override),
            (".changed", "\"flux\"", "configuration", Refuse),
            (".caBundle", "\"injector\"", "", Override),
        ] {
            let cause = json!({"field": field, "message": format!("conflict with {manager}")});
            let conflicts = listed(&json!({"details": {"causes": [cause]}}));
            let apply = Circumstances {
                desired: &desired,
                last_applied: Some(&last),
                forces: situation.contains("forces"),
                is_configuration: situation.contains("configuration"),
                is_written_by_its_server: situation.contains("server"),
            };
            assert_eq!(
                settle(&conflicts[0], &apply),
                expected,
                "{field} {manager} {situation}"
            );
        }
    }
}
