//! Turns the client's errors into ones that are safe to print, named for the step that failed.

use std::error::Error;
use std::io;

use crate::k8s::is_out_of_descriptors;
use crate::k8s::snapshot::ApiError;
use crate::k8s::text::quoted;

pub fn from_kube(error: &kube::Error) -> ApiError {
    match error {
        kube::Error::Api(status) => status_error(status.code, &status.message),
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
    match lacks_descriptors(error) {
        true => ApiError::OutOfDescriptors,
        false => ApiError::Connect(root_cause(error)),
    }
}

pub fn lacks_descriptors(error: &(dyn Error + 'static)) -> bool {
    let mut each = causes(error).filter_map(|cause| cause.downcast_ref());
    each.any(is_out_of_descriptors)
}

pub(super) fn credentials_error(why: impl std::fmt::Display) -> ApiError {
    ApiError::Credentials(quoted(&why.to_string()))
}

pub(super) fn decode_error(error: impl std::fmt::Display) -> ApiError {
    ApiError::Decode(quoted(&error.to_string()))
}

pub(super) fn status_error(code: u16, message: &str) -> ApiError {
    match code {
        403 => {
            let named = message.split_once("forbidden: User \"");
            let user = named.and_then(|(_, rest)| rest.split_once("\" cannot "));
            ApiError::Forbidden(user.map_or("", |(user, _)| user).into())
        }
        404 => ApiError::NotFound,
        _ => ApiError::Status(code, quoted(message)),
    }
}
