//! What the API server's error for a write means for a second try.

use super::reply::{Admission, is_rbac_refusal, named_webhook};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The call to this admission webhook failed, or with no name, that to a conversion webhook.
    CallFailed(Option<String>),
    /// Nothing was stored, and the same write will pass once a controller or the API server has caught up.
    Busy,
    /// The write may have been stored all the same.
    Unanswered,
    /// This webhook denied it.
    Denied(String),
    /// RBAC does not allow it.
    Forbidden,
    /// Another manager owns a field.
    Conflict,
    /// The object is wrong in itself, whatever else the cluster holds.
    Invalid,
    /// Anything else, which may depend on other objects: a quota, a policy, a schema or a namespace.
    Other,
}

/// What the API server says of a state that is about to end.
const PASSING: [&str; 9] = [
    "the server could not find the requested resource",
    "because it is being terminated",
    "while custom resource definition is terminating",
    "serviceaccount \"default\" not found",
    "status unknown for quota",
    "Operation cannot be fulfilled on resourcequotas",
    "not yet ready to handle request",
    "not yet synced to use for admission",
    "failed to find resource referenced by paramKind",
];

/// A webhook chooses the code and the words of its own denial, so the start of the message comes first.
pub fn classify(code: u16, message: &str) -> Refusal {
    match named_webhook(message) {
        Some(Admission::Denied { webhook, .. }) => return Refusal::Denied(webhook.into()),
        Some(Admission::CallFailed { webhook, .. }) => {
            return Refusal::CallFailed(Some(webhook.into()));
        }
        Some(_) if code >= 500 => return Refusal::CallFailed(None),
        _ => {}
    }
    let says = |words: &str| message.contains(words);
    match code {
        _ if PASSING.into_iter().any(says) => Refusal::Busy,
        _ if says("AdmissionPolicy '") || says("field not declared in schema") => Refusal::Other,
        // Another Service may give the address or the port up.
        _ if says("is already allocated") => Refusal::Other,
        _ if code == 413 || says("request is too large") || says("larger than max") => {
            Refusal::Invalid
        }
        401 | 408 | 429 => Refusal::Busy,
        // An API server that does not serve the group yet sends no Status.
        404 if message.is_empty() => Refusal::Busy,
        502..=504 => Refusal::Unanswered,
        500 if says("etcdserver: ") || says("context deadline exceeded") => Refusal::Unanswered,
        403 if is_rbac_refusal(message) => Refusal::Forbidden,
        409 if message.starts_with("Apply failed with") => Refusal::Conflict,
        500 if message.starts_with("failed to create typed patch object") => Refusal::Invalid,
        400 | 422 => Refusal::Invalid,
        _ => Refusal::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::Refusal::*;
    use super::*;

    #[test]
    fn a_denial_is_a_denial_whatever_it_says() {
        let denial = r#"admission webhook "a" denied the request: failed calling webhook "b": EOF"#;
        let failed = r#"Internal error occurred: failed calling webhook "a.b": EOF"#;
        let quota =
            r#"Operation cannot be fulfilled on resourcequotas "q": the object has been modified"#;
        let policy = "ValidatingAdmissionPolicy 'p' with binding 'b' denied request: ";
        let unsynced = format!("{policy}paramKind kind `P` not yet synced to use for admission");
        for (code, message, expected) in [
            (503, denial, Denied("a".into())),
            (500, failed, CallFailed(Some("a.b".into()))),
            (
                500,
                "conversion webhook for a/v1, Kind=B failed: EOF",
                CallFailed(None),
            ),
            (404, r#"namespaces "a" not found"#, Other),
            (404, "", Busy),
            (429, "Too many requests", Busy),
            (409, quota, Busy),
            (422, policy, Other),
            (422, &unsynced, Busy),
            (504, "Timeout: request did not complete", Unanswered),
            (500, "etcdserver: request timed out", Unanswered),
            (500, "etcdserver: request is too large", Invalid),
            (
                409,
                "Apply failed with 1 conflict: conflict with \"helm\": .data.a",
                Conflict,
            ),
            (
                422,
                "Service \"a\" is invalid: spec.ports: Required value",
                Invalid,
            ),
        ] {
            assert_eq!(classify(code, message), expected, "{message}");
        }
    }
}
