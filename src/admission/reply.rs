//! Reads the API server's replies to dry runs and proxied GETs.
//!
//! A webhook chooses the code and reason of its own denial, so the message is read first.

use crate::model::cause::Cause;
use crate::model::observation::{Reply, Response};
use crate::model::snapshot::ApiError;

/// How far a request got through the admission pipeline.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress<'a> {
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
        detail: &'a str,
    },
    ConversionFailed {
        group: &'a str,
        kind: &'a str,
        detail: &'a str,
    },
    /// A mutating webhook's patch was unusable. The API server does not say whose.
    PatchFailed(&'a str),
    Forbidden,
    /// Stopped before any webhook.
    Refused(&'a str),
    /// The API server could not deal with it just now.
    Busy(ApiError),
}

pub fn progress(reply: &Reply) -> Progress<'_> {
    let response = match reply {
        Ok(response) => response,
        Err(ApiError::Forbidden) => return Progress::Forbidden,
        Err(ApiError::NotFound) => return Progress::Refused("there is no such object to patch"),
        Err(error) => return Progress::Busy(error.clone()),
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
        200..300 => Progress::Admitted,
        _ if says(&["ValidatingAdmissionPolicy '"]) => Progress::Invalid(message),
        409 if reason == "AlreadyExists" => Progress::Admitted,
        403 if says(&["exceeded quota", "failed quota"]) => Progress::Admitted,
        403 if says(&["violates PodSecurity"]) => Progress::Invalid(message),
        403 if is_rbac_refusal(message) => Progress::Forbidden,
        409 | 422 => Progress::Invalid(message),
        500 if says(&[
            "jsonpatch",
            "operation does not apply",
            "unsupported patch type",
            "attempted to modify the object",
        ]) =>
        {
            Progress::PatchFailed(message)
        }
        401 | 408 | 429 | 502..=504 => {
            Progress::Busy(ApiError::Status(response.code, message.into()))
        }
        _ if says(&["not yet ready to handle request"]) => {
            Progress::Busy(ApiError::Status(response.code, message.into()))
        }
        _ => Progress::Refused(message),
    }
}

pub fn message(response: &Response) -> &str {
    response
        .status
        .as_ref()
        .map_or(&response.text, |status| &status.message)
}

fn is_rbac_refusal(message: &str) -> bool {
    message.contains("forbidden: User \"") && message.contains("\" cannot ")
}

/// Only the start of a message is the API server's: a denial may quote any of these phrases.
fn named_webhook(message: &str) -> Option<Progress<'_>> {
    let message = message.trim_start_matches("Internal error occurred: ");
    if let Some((webhook, rest)) = message
        .strip_prefix("admission webhook \"")
        .and_then(|rest| rest.split_once('"'))
    {
        let reason = rest.strip_prefix(" denied the request")?;
        return Some(Progress::Denied {
            webhook,
            message: reason.trim_start_matches([':', ' ']),
        });
    }
    if let Some((webhook, detail)) = message
        .strip_prefix("failed calling webhook \"")
        .and_then(|r| r.split_once("\": "))
    {
        return Some(Progress::CallFailed {
            webhook,
            detail: detail.trim_start_matches("failed to call webhook: "),
        });
    }
    let (_, rest) = message.split_once("conversion webhook for ")?;
    let (group, rest) = rest.split_once('/')?;
    let (kind, detail) = rest.split_once(", Kind=")?.1.split_once(' ')?;
    Some(Progress::ConversionFailed {
        group,
        kind,
        detail: detail.trim_start_matches("failed: "),
    })
}

/// The URL that a failed call was made to, and the error without it.
pub fn split_url(detail: &str) -> (Option<&str>, &str) {
    let request = ["Post \"", "Get \""]
        .iter()
        .filter_map(|method| detail.split_once(method))
        .next();
    match request.and_then(|(_, rest)| rest.split_once("\": ")) {
        Some((url, error)) => (Some(url), error),
        None => (
            None,
            detail.trim_start_matches("error trying to reach service: "),
        ),
    }
}

/// What the error of a failed call says by itself. The gate's own probes may know better.
pub fn cause(detail: &str) -> Cause {
    const BY_WORDS: &[(&[&str], Cause)] = &[
        (
            &["an error on the server (", "bad status from"],
            Cause::HttpStatus,
        ),
        (
            &[
                "invalid webhook response",
                "undecodable patch",
                "0-length response",
                "returned invalid",
                "returned 0 objects",
            ],
            Cause::BadResponse,
        ),
        (&["Address is not allowed"], Cause::ApiServerAddressRefused),
        (
            &[
                "No agent available",
                "No backend available",
                "No SSH tunnels",
            ],
            Cause::ApiServerTunnel,
        ),
        (&["proxyconnect"], Cause::ApiServerProxy),
        (
            &["unable to load root certificates"],
            Cause::CaBundleInvalid,
        ),
        (&["signed by unknown authority"], Cause::CaMismatch),
        (&["expired or is not yet valid"], Cause::CertExpired),
        (
            &[
                "certificate is valid for",
                "legacy Common Name",
                "not valid for any names",
                "any IP SANs",
            ],
            Cause::CertName,
        ),
        (
            &[
                "not look like a TLS handshake",
                "HTTP response to HTTPS client",
            ],
            Cause::NotTls,
        ),
        (&["x509: ", "tls: "], Cause::CertInvalid),
        (
            &[
                "deadline exceeded",
                "i/o timeout",
                "Client.Timeout",
                "handshake timeout",
                "timed out",
                "request canceled",
            ],
            Cause::ApiServerBlocked,
        ),
        (&["connection refused"], Cause::ConnectionRefused),
        (
            &["no route to host", "network is unreachable"],
            Cause::Unreachable,
        ),
        (
            &[
                "no endpoints available",
                "no service port",
                "cannot route to service",
                "unsupported service type",
            ],
            Cause::ApiServerError,
        ),
    ];
    let (url, error) = split_url(detail);
    if let Some((_, cause)) = BY_WORDS
        .iter()
        .find(|(words, _)| words.iter().any(|words| error.contains(words)))
    {
        return *cause;
    }
    let in_transit = url.is_some() || detail.starts_with("error trying to reach service");
    // Go reports a proxy's refusal of CONNECT as the bare reason phrase.
    let is_phrase = error != "EOF"
        && error.starts_with(|c: char| c.is_ascii_uppercase())
        && error
            .chars()
            .all(|c| c.is_ascii_alphabetic() || c == ' ' || c == '-');
    match in_transit {
        true if is_phrase => Cause::ApiServerProxy,
        true => Cause::ApiServerError,
        false if error.starts_with("the server ") || error == "unknown" => Cause::HttpStatus,
        false => Cause::BadResponse,
    }
}

/// What became of a GET through `services/proxy`.
#[derive(Clone, Debug, PartialEq)]
pub enum Proxied<'a> {
    /// The pod answered, whatever it said.
    Answered,
    /// The API server could not complete the exchange.
    Failed(&'a str),
    Forbidden,
    /// The API server did not try.
    Untried(&'a str),
    Busy(ApiError),
}

pub fn proxied(reply: &Reply) -> Proxied<'_> {
    let response = match reply {
        Ok(response) => response,
        Err(error) => return Proxied::Busy(error.clone()),
    };
    let message = message(response);
    if message.starts_with("error trying to reach service")
        || message.starts_with("Error trying to reach service")
    {
        return Proxied::Failed(message);
    }
    match (response.code, &response.status) {
        (429, _) => Proxied::Busy(ApiError::Status(429, message.into())),
        (403 | 407 | 502..=504, None) if !response.audited => Proxied::Untried(message),
        (_, None) => Proxied::Answered,
        // An aggregated API server's refusal of an anonymous caller.
        (403, _) if message.contains("cannot get path") => Proxied::Answered,
        (403, _) if is_rbac_refusal(message) => Proxied::Forbidden,
        (504, _) => Proxied::Busy(ApiError::Status(504, message.into())),
        _ => Proxied::Untried(message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::objects::Status;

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
                status: None,
                text: "Bad Gateway".into(),
            })
        };
        assert_eq!(proxied(&page(false)), Proxied::Untried("Bad Gateway"));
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
            progress(&denial),
            Progress::Denied {
                webhook: "a",
                message: lie
            }
        );
    }

    #[test]
    fn tells_how_far_a_request_got() {
        assert_eq!(
            progress(&reply(
                409,
                "AlreadyExists",
                "configmaps \"x\" already exists"
            )),
            Progress::Admitted
        );
        assert!(matches!(
            progress(&reply(409, "Conflict", "the object has been modified")),
            Progress::Invalid(_)
        ));
        assert!(matches!(
            progress(&reply(
                403,
                "",
                "pods \"x\" is forbidden: violates PodSecurity"
            )),
            Progress::Invalid(_)
        ));
        assert!(matches!(
            progress(&reply(403, "", "namespace x is being terminated")),
            Progress::Refused(_)
        ));
        assert!(matches!(
            progress(&reply(
                400,
                "",
                "admission webhook \"a\" does not support dry run"
            )),
            Progress::Refused(_)
        ));
        assert!(matches!(
            progress(&reply(429, "", "slow down")),
            Progress::Busy(_)
        ));
    }

    #[test]
    fn names_the_cause_in_an_error() {
        let post = |error: &str| format!("Post \"https://a.b.svc:443/?timeout=10s\": {error}");
        for (detail, expected) in [
            (post("context deadline exceeded"), Cause::ApiServerBlocked),
            (
                post("net/http: TLS handshake timeout"),
                Cause::ApiServerBlocked,
            ),
            (post("Service Unavailable"), Cause::ApiServerProxy),
            (
                post("proxyconnect tcp: dial tcp 10.0.0.1:3128: i/o timeout"),
                Cause::ApiServerProxy,
            ),
            (
                post("Address is not allowed"),
                Cause::ApiServerAddressRefused,
            ),
            (post("No agent available"), Cause::ApiServerTunnel),
            (post("EOF"), Cause::ApiServerError),
            (
                post(
                    "tls: failed to verify certificate: x509: certificate signed by unknown authority",
                ),
                Cause::CaMismatch,
            ),
            (
                "error trying to reach service: Forbidden".into(),
                Cause::ApiServerProxy,
            ),
            (
                "the server could not find the requested resource".into(),
                Cause::HttpStatus,
            ),
            (
                "an error on the server (\"db: i/o timeout\") has prevented the request".into(),
                Cause::HttpStatus,
            ),
            (
                "received invalid webhook response: webhook response was absent".into(),
                Cause::BadResponse,
            ),
        ] {
            assert_eq!(cause(&detail), expected, "{detail}");
        }
    }
}
