//! Takes over the fields that `kubectl apply` owns.
//!
//! Server-side apply removes a dropped field only if no other manager owns it, and conflicts over a
//! changed one. Forcing would settle the second and not the first, so the ownership itself moves.

use serde_json::{Value, json};

use super::body::LAST_APPLIED;

/// The managers that `kubectl apply` goes by, on the client's side and on the server's.
const KUBECTL_APPLY: [&str; 3] = [
    "kubectl-client-side-apply",
    "kubectl",
    "kubectl-last-applied",
];

fn entries(metadata: &Value) -> &[Value] {
    let entries = metadata["managedFields"].as_array();
    entries.map_or(&[], Vec::as_slice)
}

fn is_own(entry: &Value, manager: &str) -> bool {
    entry["manager"] == manager && entry["operation"] == "Apply" && entry["subresource"].is_null()
}

fn owns_the_record(entry: &Value) -> bool {
    let annotations = &entry["fieldsV1"]["f:metadata"]["f:annotations"];
    annotations.get(format!("f:{LAST_APPLIED}")).is_some()
}

/// `kubectl create --save-config` and `kubectl edit` keep the record too, and so count as applying.
fn is_kubectls(entry: &Value) -> bool {
    let name = entry["manager"].as_str().unwrap_or_default();
    let applied =
        KUBECTL_APPLY.contains(&name) || (name.starts_with("kubectl-") && owns_the_record(entry));
    applied && entry["subresource"].is_null()
}

/// Whether another tool keeps the last-applied record, so that writing it would be a conflict.
pub fn record_is_anothers(metadata: &Value, manager: &str) -> bool {
    let mut owners = entries(metadata).iter().filter(|it| owns_the_record(it));
    owners.any(|entry| !is_own(entry, manager) && !is_kubectls(entry))
}

/// The object's `managedFields` with kubectl's entries merged into `manager`'s. `None` if it has none.
pub fn managed_fields(metadata: &Value, manager: &str) -> Option<Vec<Value>> {
    let moves = |entry: &&Value| is_kubectls(entry) || is_own(entry, manager);
    let (moving, staying): (Vec<&Value>, Vec<&Value>) = entries(metadata).iter().partition(moves);
    let mut merged = (*moving.iter().find(|entry| !is_own(entry, manager))?).clone();
    let mut fields = merged["fieldsV1"].clone();
    for entry in moving {
        unite(&mut fields, &entry["fieldsV1"]);
    }
    let own = json!({"manager": manager, "operation": "Apply", "fieldsV1": fields});
    json_patch::merge(&mut merged, &own);
    Some(staying.into_iter().cloned().chain([merged]).collect())
}

/// Whether to force the conflicts in a Status, as `kubectl apply` would overwrite them. A CA in the
/// file belongs with the certificate in the file, whoever wrote the last. And a webhook configuration
/// that an earlier install left must be replaced, unless some tool still claims it by an apply.
pub fn overrules(status: &Value, is_configuration: bool) -> bool {
    let is_minor = |cause: &Value| {
        let text = |field: &str| cause[field].as_str().unwrap_or_default();
        // Only for a manager that updates does the API server say which version it was using.
        let is_by_update = text("message").contains("\" using ");
        text("field").ends_with(".caBundle") || (is_configuration && is_by_update)
    };
    let causes = status["details"]["causes"].as_array();
    status["code"] == 409 && causes.is_some_and(|all| !all.is_empty() && all.iter().all(is_minor))
}

/// The union of two sets in the FieldsV1 format, where a member is `{}`, or has the key `.` if it has children too.
fn unite(fields: &mut Value, more: &Value) {
    let (Some(fields), Some(more)) = (fields.as_object_mut(), more.as_object()) else {
        return;
    };
    if fields.is_empty() != more.is_empty() {
        fields.insert(".".into(), json!({}));
    }
    for (key, value) in more {
        match fields.get_mut(key) {
            Some(known) => unite(known, value),
            None => _ = fields.insert(key.clone(), value.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, operation: &str, fields: Value) -> Value {
        json!({"manager": manager, "operation": operation, "fieldsV1": fields})
    }

    #[test]
    fn only_what_kubectl_applied_moves() {
        let scaled = entry(
            "kubectl-patch",
            "Update",
            json!({"f:spec": {"f:replicas": {}}}),
        );
        let metadata = json!({"managedFields": [
            entry("kubectl-client-side-apply", "Update", json!({"f:data": {"f:a": {}}})),
            scaled,
            entry("us", "Apply", json!({"f:data": {}, "f:type": {}})),
        ]});
        let merged = entry(
            "us",
            "Apply",
            json!({"f:data": {".": {}, "f:a": {}}, "f:type": {}}),
        );
        let entries = managed_fields(&metadata, "us").unwrap();
        assert_eq!(entries, [scaled, merged]);
        assert_eq!(
            managed_fields(&json!({"managedFields": entries}), "us"),
            None
        );
    }

    #[test]
    fn only_a_ca_and_a_leftover_configuration_are_forced() {
        for (field, message, is_configuration, is_forced) in [
            (".spec.caBundle", r#"conflict with "injector""#, false, true),
            (
                ".spec.group",
                r#"conflict with "helm" using v1"#,
                false,
                false,
            ),
            (
                ".webhooks[name=\"a\"].rules",
                r#"conflict with "helm" using v1"#,
                true,
                true,
            ),
            (
                ".webhooks[name=\"a\"].rules",
                r#"conflict with "flux""#,
                true,
                false,
            ),
        ] {
            let status =
                json!({"code": 409, "details": {"causes": [{"field": field, "message": message}]}});
            assert_eq!(overrules(&status, is_configuration), is_forced, "{status}");
        }
    }

    #[test]
    fn another_tools_record_is_left_to_it() {
        let record = json!({"f:metadata": {"f:annotations": {format!("f:{LAST_APPLIED}"): {}}}});
        for (manager, is_anothers) in [("argocd-controller", true), ("kubectl-create", false)] {
            let metadata = json!({"managedFields": [entry(manager, "Update", record.clone())]});
            assert_eq!(record_is_anothers(&metadata, "us"), is_anothers);
            assert_eq!(managed_fields(&metadata, "us").is_none(), is_anothers);
        }
    }
}
