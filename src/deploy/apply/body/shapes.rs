//! What a server-side apply refuses and `kubectl apply` takes, and the merge patch that gets round each.

use serde_json::{Value, json};

use crate::bundle::Object;
use crate::bundle::pods::items;
use crate::deploy::executor::Rejection;
use crate::k8s::webhook::Kind;

/// The patch that removes what the file no longer has and an apply leaves behind, if that is all that
/// is wrong: a default such as `rollingUpdate` under `type: Recreate`, or an injected `caBundle`.
pub fn leftovers(object: &Object, desired: &Value, rejection: &Rejection) -> Option<Value> {
    let causes = items(&rejection.status["details"]["causes"]);
    let mut patch = json!({});
    for cause in causes.iter().filter(|_| rejection.code == 422) {
        let field = cause["field"].as_str()?;
        if object.registers() == Some(Kind::Conversion) && field.starts_with("spec.conversion") {
            let conversion = &desired["spec"]["conversion"];
            (conversion["webhook"].is_null() && conversion["strategy"] != "Webhook")
                .then_some(())?;
            patch["spec"]["conversion"] = Value::Null;
            continue;
        }
        let (parents, name) = field.rsplit_once('.')?;
        let siblings = parents
            .split('.')
            .fold(desired, |value, key| &value[key])
            .as_object()?;
        if cause["reason"] != "FieldValueForbidden" || siblings.contains_key(name) {
            return None;
        }
        // The sibling that rules the field out must change in the same write, or the default returns.
        let parent = parents
            .split('.')
            .fold(&mut patch, |value, key| &mut value[key]);
        for (key, value) in siblings.iter().filter(|(_, value)| value.is_string()) {
            parent[key] = value.clone();
        }
        parent[name] = Value::Null;
    }
    (patch != json!({})).then_some(patch)
}

/// Whether a list has two items with one key, as two variables of one name do.
pub fn has_duplicate_keys(rejection: &Rejection) -> bool {
    let message = rejection.status["message"].as_str().unwrap_or_default();
    message.starts_with("failed to create typed patch object")
        && message.contains("duplicate entries for key")
}

/// `body` as a merge patch, which also removes each field that was last applied and is not in it.
pub fn as_merge_patch(body: &Value, last_applied: &Value) -> Value {
    let (Some(fields), Some(earlier)) = (body.as_object(), last_applied.as_object()) else {
        return body.clone();
    };
    let mut patch = body.clone();
    for (key, old) in earlier {
        patch[key] = fields
            .get(key)
            .map_or(Value::Null, |new| as_merge_patch(new, old));
    }
    patch
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bundle::tests::{deployment, try_plan};
    use crate::k8s::admission::refusal::Refusal;

    #[test]
    fn only_a_forbidden_field_that_the_file_lacks_is_cleared() {
        let object = try_plan(&[deployment("d", json!({}))])
            .unwrap()
            .bundle
            .objects
            .remove(0);
        let desired = json!({"spec": {"strategy": {"type": "Recreate"}}});
        let cleared = json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}});
        for (field, reason, expected) in [
            (
                "spec.strategy.rollingUpdate",
                "FieldValueForbidden",
                Some(cleared),
            ),
            ("spec.strategy.type", "FieldValueForbidden", None),
            ("spec.selector", "FieldValueRequired", None),
            ("spec.ports[0].nodePort", "FieldValueForbidden", None),
            ("spec", "FieldValueForbidden", None),
        ] {
            let rejection = Rejection {
                code: 422,
                status: json!({"details": {"causes": [{"field": field, "reason": reason}]}}),
                ..Rejection::new(Refusal::Invalid, String::new())
            };
            assert_eq!(
                leftovers(&object, &desired, &rejection),
                expected,
                "{field}"
            );
        }
    }
}
