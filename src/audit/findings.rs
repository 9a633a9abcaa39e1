//! What one rule has found, and the wording that several rules share.

use std::sync::Arc;

use serde_json::json;

use super::inventory::Audited;
use crate::k8s::webhook::Webhook;

pub struct Finding {
    pub webhook: Arc<Webhook>,
    pub message: String,
    pub fix: String,
}

/// Both methods pass over a webhook that the user did not select.
#[derive(Default)]
pub struct Findings {
    pub risks: Vec<Finding>,
    pub notes: Vec<String>,
}

impl Findings {
    pub fn risk(&mut self, audited: &Audited, message: String, fix: String) {
        self.risks.extend(audited.is_selected.then(|| Finding {
            webhook: audited.webhook.clone(),
            message,
            fix,
        }));
    }

    pub fn note(&mut self, audited: &Audited, text: &str) {
        let note = || format!("{audited}: {text}");
        self.notes.extend(audited.is_selected.then(note));
    }
}

/// The fix that keeps whatever has one of these values of a label out of a selector.
pub fn exempt(selector: &str, key: &str, values: &[&str]) -> String {
    let expression = json!({"key": key, "operator": "NotIn", "values": values});
    format!("add {expression} to its {selector}.matchExpressions")
}
