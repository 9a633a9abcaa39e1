//! Reads the API server's replies to dry runs and proxied GETs.
//!
//! A webhook chooses the code and reason of its own denial, so the message is read first. A reply
//! that is not known here is never taken for a harmless one.

use super::call_error::CallError;
use crate::k8s::observation::{Reply, Response};
use crate::k8s::snapshot::ApiError;

/// How far a request got through the admission chain.
#[derive(Clone, Debug, PartialEq)]
pub enum Admission<'a> {
    /// Past every webhook.
    Admitted,
    /// Past the mutating webhooks, and stopped before the validating ones.
    Invalid(&'a str),
    Denied {
        webhook: &'a str,
        message: &'a str,
    },
    CallFailed {
        webhook: &'a str,
        error: CallError,
    },
    ConversionFailed {
        group: &'a str,
        kind: &'a str,
        error: CallError,
    },
    /// A mutating webhook's patch was unusable. The API server does not say whose.
    PatchFailed(&'a str),
    /// A `matchCondition` ended in an error. The message quotes its expression, and no name.
    ConditionFailed(&'a str),
    /// The request's own time ran out.
    TimedOut,
    /// An internal error that names nothing.
    Failed(&'a str),
    Forbidden,
    /// Stopped before any webhook.
    Refused(&'a str),
    /// The API server could not deal with it just now.
    Busy(ApiError),
}

const PATCH_ERRORS: &[&str] = &[
    "jsonpatch",
    "operation does not apply",
    "unsupported patch type",
    "attempted to modify the object",
    "cannot unmarshal",
];

pub fn admission(reply: &Reply) -> Admission<'_> {
    let response = match reply {
        Ok(response) => response,
        Err(ApiError::Forbidden(_)) => return Admission::Forbidden,
        Err(ApiError::NotFound) => return Admission::Refused("there is no such object to patch"),
        Err(ApiError::TimedOut) => return Admission::TimedOut,
        Err(error) => return Admission::Busy(error.clone()),
    };
    let message = message(response);
    if let Some(named) = named_webhook(message) {
        return named;
    }
    let says = |words: &[&str]| words.iter().any(|words| message.contains(words));
    let reason = response
        .status
        .as_ref()
        .map_or("", |status| status.reason.as_str());
    match response.code {
        200..300 => Admission::Admitted,
        _ if says(&["ValidatingAdmissionPolicy '"]) => Admission::Invalid(message),
        409 if reason == "AlreadyExists" => Admission::Admitted,
        403 if says(&["exceeded quota", "failed quota"]) => Admission::Admitted,
        403 if says(&["violates PodSecurity"]) => Admission::Invalid(message),
        403 if is_rbac_refusal(message) => Admission::Forbidden,
        403 if says(&["' resulted in error: "]) => Admission::ConditionFailed(message),
        409 | 422 => Admission::Invalid(message),
        504 if reason == "Timeout" => Admission::TimedOut,
        401 | 408 | 429 | 502..=504 => Admission::Busy(busy(response)),
        _ if says(&["not yet ready to handle request", "etcdserver: "]) => {
            Admission::Busy(busy(response))
        }
        400..500 => Admission::Refused(message),
        _ if says(PATCH_ERRORS) => Admission::PatchFailed(message),
        _ => Admission::Failed(message),
    }
}

pub fn message(response: &Response) -> &str {
    response
        .status
        .as_ref()
        .map_or(&response.text, |status| &status.message)
}

pub fn busy(response: &Response) -> ApiError {
    match response.code {
        429 => ApiError::Throttled(response.retry_after.unwrap_or_default()),
        code => ApiError::Status(code, message(response).into()),
    }
}

pub fn is_rbac_refusal(message: &str) -> bool {
    message.contains("forbidden: User \"") && message.contains("\" cannot ")
}

/// Only the start of a message is the API server's: a denial may quote any of these phrases.
pub fn named_webhook(message: &str) -> Option<Admission<'_>> {
    let message = message.trim_start_matches("Internal error occurred: ");
    if let Some(rest) = message.strip_prefix("admission webhook \"") {
        let (webhook, rest) = rest.split_once('"')?;
        let reason = rest.strip_prefix(" denied the request")?;
        return Some(Admission::Denied {
            webhook,
            message: reason.trim_start_matches([':', ' ']),
        });
    }
    if let Some(rest) = message.strip_prefix("failed calling webhook \"") {
        let (webhook, detail) = rest.split_once("\": ")?;
        let error = CallError::parse(detail.trim_start_matches("failed to call webhook: "));
        return Some(Admission::CallFailed { webhook, error });
    }
    let (_, rest) = message.split_once("conversion webhook for ")?;
    let (group, rest) = rest.split_once('/')?;
    let (kind, detail) = rest.split_once(", Kind=")?.1.split_once(' ')?;
    let error = CallError::parse(detail.trim_start_matches("failed: "));
    Some(Admission::ConversionFailed { group, kind, error })
}

/// The webhook that a controller's error says the API server failed to call.
pub fn failing_webhook(message: &str) -> Option<&str> {
    Some(
        message
            .split_once("failed calling webhook \"")?
            .1
            .split_once('"')?
            .0,
    )
}

/// The error of a request that the API server was to pass on to a Service.
pub fn transport_error(message: &str) -> Option<CallError> {
    let (_, error) = message.split_once("rror trying to reach service: ")?;
    Some(CallError::in_transit(error))
}

/// What became of a GET through `services/proxy`.
#[derive(Clone, Debug, PartialEq)]
pub enum Proxied<'a> {
    /// The pod answered, whatever it said.
    Answered,
    /// The API server dialled, and drew no HTTP answer.
    Failed(CallError),
    /// RBAC, or a gateway in front of the API server, does not allow it.
    Forbidden,
    /// The request was a CONNECT, and admission stopped it. This is the webhook's name, if one did.
    NotAdmitted(Option<&'a str>, &'a str),
    /// The API server found no pod to dial, or said something that is not known here.
    Untried(&'a str),
    Busy(ApiError),
}

pub fn proxied(reply: &Reply) -> Proxied<'_> {
    let response = match reply {
        Ok(response) => response,
        Err(error) => return Proxied::Busy(error.clone()),
    };
    let message = message(response);
    if let Some(error) = transport_error(message) {
        return Proxied::Failed(error);
    }
    let Some(status) = &response.status else {
        return match response.code {
            // The API server adds its audit id to what it passes on, so without one this is not
            // from the pod.
            403 if !response.audited => Proxied::Forbidden,
            407 | 429 | 500.. if !response.audited => Proxied::Busy(busy(response)),
            429 if response.retry_after.is_some() => Proxied::Busy(busy(response)),
            _ => Proxied::Answered,
        };
    };
    match (named_webhook(message), status.code) {
        (Some(Admission::CallFailed { webhook, .. }), _) => {
            Proxied::NotAdmitted(Some(webhook), message)
        }
        (Some(_), _) => Proxied::NotAdmitted(None, message),
        _ if message.contains("ValidatingAdmissionPolicy '") => Proxied::NotAdmitted(None, message),
        // A pod that is an API server itself turns away an anonymous caller. The API server's own
        // 401 never gets here: the probe tells the two apart.
        (_, 403) if message.contains("cannot get path") => Proxied::Answered,
        (_, 401) => Proxied::Answered,
        (_, 403) if is_rbac_refusal(message) => Proxied::Forbidden,
        (_, 429 | 504) => Proxied::Busy(busy(response)),
        _ => Proxied::Untried(message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::objects::Status;

    fn reply(code: u16, reason: &str, message: &str) -> Reply {
        let status = Status {
            kind: "Status".into(),
            code,
            reason: reason.into(),
            message: message.into(),
        };
        Ok(Response {
            code,
            status: Some(status),
            ..Response::default()
        })
    }

    #[test]
    fn a_gateways_error_page_is_not_a_pods_answer() {
        let page = |audited| {
            Ok(Response {
                code: 502,
                audited,
                text: "Bad Gateway".into(),
                ..Response::default()
            })
        };
        assert_eq!(
            proxied(&page(false)),
            Proxied::Busy(ApiError::Status(502, "Bad Gateway".into()))
        );
        assert_eq!(proxied(&page(true)), Proxied::Answered);
    }

    #[test]
    fn a_denial_cannot_pass_for_something_else() {
        let lie = r#"failed calling webhook "b": exceeded quota"#;
        let denial = reply(
            409,
            "AlreadyExists",
            &format!(r#"admission webhook "a" denied the request: {lie}"#),
        );
        assert_eq!(
            admission(&denial),
            Admission::Denied {
                webhook: "a",
                message: lie
            }
        );
    }

    #[test]
    fn tells_how_far_a_request_got() {
        for (code, reason, message, expected) in [
            (
                409,
                "AlreadyExists",
                "configmaps \"x\" already exists",
                "Admitted",
            ),
            (409, "Conflict", "the object has been modified", "Invalid"),
            (
                403,
                "",
                "pods \"x\" is forbidden: violates PodSecurity",
                "Invalid",
            ),
            (403, "", "namespace x is being terminated", "Refused"),
            (
                403,
                "",
                "x is forbidden: expression 'a.b' resulted in error: no such key: b",
                "ConditionFailed",
            ),
            (
                400,
                "",
                "admission webhook \"a\" does not support dry run",
                "Refused",
            ),
            (429, "", "slow down", "Busy"),
            (500, "", "etcdserver: leader changed", "Busy"),
            (
                500,
                "",
                "json: cannot unmarshal number into Go struct field",
                "PatchFailed",
            ),
            (500, "", "something new", "Failed"),
            (
                504,
                "Timeout",
                "request did not complete within requested timeout",
                "TimedOut",
            ),
        ] {
            let read = format!("{:?}", admission(&reply(code, reason, message)));
            assert!(read.starts_with(expected), "{message}: {read}");
        }
    }
}
