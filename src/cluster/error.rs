//! Turns the client's errors into ones that are safe to print, named for the step that failed.

use std::error::Error;
use std::io;

use kube::client::AuthError;

use crate::model::snapshot::ApiError;
use crate::model::text::quoted;

/// kube's own messages can hold a plugin's output or a proxy's password.
pub fn from_kube(error: &kube::Error) -> ApiError {
    let unusable = |why: String| ApiError::Credentials(quoted(&why));
    let auth = causes(error).find_map(|cause| cause.downcast_ref::<AuthError>());
    match (error, auth) {
        (_, Some(AuthError::AuthExecRun { cmd, out })) => unusable(format!(
            "the credential plugin {cmd} failed ({})",
            out.status
        )),
        (_, Some(AuthError::AuthExecStart(error))) => {
            unusable(format!("the credential plugin does not start: {error}"))
        }
        (_, Some(_)) => {
            unusable("the kubeconfig's credentials are unusable, or its plugin's output is".into())
        }
        (kube::Error::ProxyProtocolUnsupported { .. }, _) => {
            ApiError::Connect("the proxy's URL is not http, https or socks5".into())
        }
        (kube::Error::Api(status), _) => status_error(status.code, &status.message),
        _ => connect_error(error),
    }
}

pub fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| {
        match error
            .downcast_ref::<io::Error>()
            .and_then(io::Error::get_ref)
        {
            // An I/O error's `source` skips the error that it wraps.
            Some(inner) => Some(inner as &(dyn Error + 'static)),
            None => (*error).source(),
        }
    })
}

/// The innermost error, which is the one that says what happened.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    quoted(
        &causes(error)
            .last()
            .map(ToString::to_string)
            .unwrap_or_default(),
    )
}

pub(super) fn connect_error(error: &(dyn Error + 'static)) -> ApiError {
    ApiError::Connect(root_cause(error))
}

pub(super) fn decode_error(error: impl std::fmt::Display) -> ApiError {
    ApiError::Decode(quoted(&error.to_string()))
}

pub(super) fn status_error(code: u16, message: &str) -> ApiError {
    match code {
        403 => ApiError::Forbidden,
        404 => ApiError::NotFound,
        _ => ApiError::Status(code, quoted(message)),
    }
}
