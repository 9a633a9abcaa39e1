//! What a request through the API server can come to.

use std::sync::Arc;
use std::time::Instant;

use crate::k8s::admission::call_error::CallError;
use crate::k8s::permission::Permission;
use crate::k8s::request::AdmissionRequest;
use crate::readiness::cause::Finding;

#[derive(Clone, Debug)]
pub enum CallResult {
    /// The API server called the backend, and for certain the webhooks with these indices.
    Called(Vec<usize>),
    /// A call failed: for one webhook, or for all that share the path.
    Failed(Option<usize>, Failure),
    /// The webhook may well have been called, so that the counters could tell.
    MaybeCalled(Inconclusive),
    /// The request stopped short of the webhook.
    NotCalled(Inconclusive),
    /// Nothing went wrong, and nothing was to be proved.
    Clear,
    Forbidden(Permission),
    Busy(Finding),
}

#[derive(Clone, Debug)]
pub struct Inconclusive {
    pub why: String,
    /// The name of another webhook, whose error hid the outcome.
    pub hidden_by: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Failure {
    /// The API server could not complete a call.
    Call(CallError),
    /// An APIService's `Available` condition is false, with this error in it.
    Unavailable(CallError),
    /// An aggregated API server does not recognise the API server, and says this.
    Unauthenticated(String),
    /// The rest of these are errors that name no webhook, in the API server's words.
    Patch(String),
    Condition(String),
    Conversion(String),
    Unattributed(String),
    /// The Service proxy dials nothing, and says this.
    NoEndpoint(String),
    /// The webhook's counter of failed calls moved, during a request that did or did not last a whole timeout.
    Counted {
        timed_out: bool,
    },
    /// No reply to a request sent at this time, with its object if it was a dry run.
    Hanging(Instant, Option<Arc<AdmissionRequest>>),
    Unexpected(String),
}
