//! Whether the API server's error for a write is final.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal<'a> {
    /// The call to this admission webhook failed.
    CallFailed(&'a str),
    /// The same write may succeed later.
    Passing,
    /// It will pass within moments if a CRD has just been changed, and is otherwise final.
    UnknownField,
    /// Another manager owns a field.
    Conflict,
    Final,
}

/// What the API server says of a state that a controller is about to end.
const PASSING: [&str; 8] = [
    "conversion webhook for ",
    "the server could not find the requested resource",
    "because it is being terminated",
    "while custom resource definition is terminating",
    "serviceaccount \"default\" not found",
    "status unknown for quota",
    "not yet ready to handle request",
    "etcdserver: ",
];

/// A webhook chooses the code and the words of its own denial, so the start of the message comes first.
pub fn classify(code: u16, message: &str) -> Refusal<'_> {
    let start = message.trim_start_matches("Internal error occurred: ");
    if start.starts_with("admission webhook \"") && start.contains("\" denied the request") {
        return Refusal::Final;
    }
    if let Some(rest) = start.strip_prefix("failed calling webhook \"") {
        return Refusal::CallFailed(rest.split('"').next().unwrap_or_default());
    }
    match code {
        _ if message.contains("ValidatingAdmissionPolicy '") => Refusal::Final,
        401 | 408 | 429 | 502..=504 => Refusal::Passing,
        // An API server that does not serve the group yet sends no Status.
        404 if message.is_empty() => Refusal::Passing,
        409 if message.starts_with("Apply failed with") => Refusal::Conflict,
        _ if PASSING.iter().any(|words| message.contains(words)) => Refusal::Passing,
        _ if message.contains("field not declared in schema") => Refusal::UnknownField,
        _ => Refusal::Final,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_is_final_whatever_it_says() {
        for (code, message, expected) in [
            (
                503,
                r#"admission webhook "a" denied the request: failed calling webhook "b""#,
                Refusal::Final,
            ),
            (
                500,
                r#"Internal error occurred: failed calling webhook "a.b": EOF"#,
                Refusal::CallFailed("a.b"),
            ),
            (
                500,
                "conversion webhook for a/v1, Kind=B failed: EOF",
                Refusal::Passing,
            ),
            (404, r#"namespaces "a" not found"#, Refusal::Final),
            (404, "", Refusal::Passing),
            (429, "Too many requests", Refusal::Passing),
            (
                409,
                "Apply failed with 1 conflict: conflict with \"helm\": .data.a",
                Refusal::Conflict,
            ),
            (
                422,
                "Service \"a\" is invalid: spec.ports: Required value",
                Refusal::Final,
            ),
        ] {
            assert_eq!(classify(code, message), expected, "{message}");
        }
    }
}
