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

/// Whether `managed_fields` takes this manager's fields over.
pub fn moves_from(metadata: &Value, manager: &str) -> bool {
    let mut entries = entries(metadata).iter();
    entries.any(|entry| entry["manager"] == manager && is_kubectls(entry))
}

/// Whether another tool keeps the last-applied record, so that writing it would be a conflict.
pub fn record_is_anothers(metadata: &Value, manager: &str) -> bool {
    let mut owners = entries(metadata)
        .iter()
        .filter(|entry| owns_the_record(entry));
    owners.any(|entry| !is_own(entry, manager) && !is_kubectls(entry))
}

/// The object's `managedFields` with kubectl's entries merged into `manager`'s. `None` if it has none.
pub fn managed_fields(metadata: &Value, manager: &str) -> Option<Vec<Value>> {
    let is_managers = |entry: &Value| entry["manager"] == manager && entry["subresource"].is_null();
    let moves = |entry: &&Value| is_kubectls(entry) || is_managers(entry);
    let (moving, staying): (Vec<&Value>, Vec<&Value>) = entries(metadata).iter().partition(moves);
    let mut merged = (*moving.iter().find(|entry| !is_own(entry, manager))?).clone();
    let mut fields = merged["fieldsV1"].clone();
    // A set of fields means something only in its own version, so as under kubectl any other is dropped.
    for entry in moving
        .iter()
        .filter(|entry| entry["apiVersion"] == merged["apiVersion"])
    {
        unite(&mut fields, &entry["fieldsV1"]);
    }
    let ownership = json!({"manager": manager, "operation": "Apply", "fieldsV1": fields});
    json_patch::merge(&mut merged, &ownership);
    Some(staying.into_iter().cloned().chain([merged]).collect())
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
    fn another_tools_record_is_left_to_it() {
        let record = json!({"f:metadata": {"f:annotations": {format!("f:{LAST_APPLIED}"): {}}}});
        for (manager, is_anothers) in [("argocd-controller", true), ("kubectl-create", false)] {
            let metadata = json!({"managedFields": [entry(manager, "Update", record.clone())]});
            assert_eq!(record_is_anothers(&metadata, "us"), is_anothers);
            assert_eq!(managed_fields(&metadata, "us").is_none(), is_anothers);
        }
    }
}
