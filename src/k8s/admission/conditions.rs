//! Whether a request passes a webhook's `matchConditions`.

use super::cel::{self, Truth};

use super::review;
use crate::k8s::request::{AdmissionRequest, Operation, Origin, Trigger};

/// Whether a request reaches a webhook.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    No,
    /// The match depends on something that the gate does not evaluate, such as a `matchCondition` on the user.
    Maybe,
    Yes,
}

impl From<bool> for Match {
    fn from(matches: bool) -> Self {
        if matches { Self::Yes } else { Self::No }
    }
}

/// How much of the object the gate knows.
#[derive(Clone, Copy, PartialEq)]
pub enum ObjectState {
    /// As it is sent, before defaulting.
    AsSent,
    /// As a dry run returned it.
    AsStored,
}

/// The request has no `userInfo`, since the gate does not know what the API server calls it.
pub fn truth(expression: &str, request: &AdmissionRequest, operation: Operation) -> Truth {
    let mut body = review::body(request, operation, request.object());
    let (object, old_object) = (body["object"].take(), body["oldObject"].take());
    cel::evaluate(
        expression,
        &[
            ("object", &object),
            ("oldObject", &old_object),
            ("request", &body),
        ],
    )
}

pub fn matches(
    conditions: &[String],
    request: &AdmissionRequest,
    operation: Operation,
    known: ObjectState,
) -> Match {
    let each = |expression: &String| match truth(expression, request, operation) {
        _ if !is_decidable(expression, request, operation, known) => Match::Maybe,
        Truth::True => Match::Yes,
        Truth::False => Match::No,
        Truth::NoSuchKey(_) | Truth::Unknown => Match::Maybe,
    };
    conditions.iter().map(each).min().unwrap_or(Match::Yes)
}

/// Whether an expression reads only what is the same for the API server as it is here.
fn is_decidable(
    expression: &str,
    request: &AdmissionRequest,
    operation: Operation,
    known: ObjectState,
) -> bool {
    let is_unchanged = |path: &Vec<&str>| {
        matches!(
            path[..],
            ["apiVersion" | "kind"]
                | [
                    "metadata",
                    "name" | "namespace" | "labels" | "annotations",
                    ..
                ]
        )
    };
    let reads = |variable| cel::paths(expression, variable);
    let is_whole =
        request.origin != Origin::Unseen && !matches!(request.trigger, Some(Trigger::PatchAny(_)));
    let knows_the_object = match known {
        ObjectState::AsStored => true,
        ObjectState::AsSent if is_whole => reads("object").iter().all(is_unchanged),
        ObjectState::AsSent => reads("object").is_empty(),
    };
    let is_of_the_dry_run = |path: &Vec<&str>| match path[..] {
        // The user's own write will not be a dry run, nor have the gate's options.
        [] | ["dryRun" | "options", ..] => request.origin != Origin::Built,
        ["name"] => !is_whole,
        ["kind" | "requestKind", ..] => request.resource.kind.is_empty(),
        _ => false,
    };
    knows_the_object
        && (operation == Operation::Create || reads("oldObject").is_empty())
        && !reads("request").iter().any(is_of_the_dry_run)
}

/// The condition that reads a label or an annotation without checking for it, so that it ends in an
/// error for this object, and the missing key. The API server then refuses the request.
pub fn unguarded<'a>(
    conditions: &'a [String],
    request: &AdmissionRequest,
) -> Option<(&'a str, String)> {
    let truths: Vec<Truth> = conditions
        .iter()
        .map(|condition| truth(condition, request, request.operation))
        .collect();
    // One that is false, or may be, skips the webhook whatever errors the others have.
    let is_sure = |(expression, truth): (&String, &Truth)| {
        let reads_metadata =
            |path: &Vec<&str>| matches!(path[..], ["metadata", "labels" | "annotations", ..]);
        match truth {
            Truth::NoSuchKey(_) => {
                !expression.contains("request")
                    && !expression.contains("oldObject")
                    && cel::paths(expression, "object").iter().all(reads_metadata)
            }
            truth => {
                *truth == Truth::True
                    && is_decidable(expression, request, request.operation, ObjectState::AsSent)
            }
        }
    };
    if request.operation != Operation::Create || !conditions.iter().zip(&truths).all(is_sure) {
        return None;
    }
    conditions
        .iter()
        .zip(truths)
        .find_map(|(expression, truth)| match truth {
            Truth::NoSuchKey(key) => Some((expression.as_str(), key)),
            _ => None,
        })
}
