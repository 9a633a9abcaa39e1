//! Whether a request passes a webhook's `matchConditions`.

use super::cel::{self, Truth};
use super::matching::Match;
use super::review;
use crate::k8s::request::{AdmissionRequest, Operation, Origin, Request};

/// How much of the object the gate knows.
#[derive(Clone, Copy, PartialEq)]
pub enum Object {
    /// As it is sent, before defaulting.
    AsSent,
    /// As a dry run returned it.
    AsStored,
}

/// The request has no `userInfo`, since the gate does not know what the API server calls it.
pub fn truth(expression: &str, subject: &AdmissionRequest, operation: Operation) -> Truth {
    let mut request = review::request(subject, operation, subject.object());
    let (object, old_object) = (request["object"].take(), request["oldObject"].take());
    cel::evaluate(
        expression,
        &[
            ("object", &object),
            ("oldObject", &old_object),
            ("request", &request),
        ],
    )
}

pub fn matches(
    conditions: &[String],
    subject: &AdmissionRequest,
    operation: Operation,
    known: Object,
) -> Match {
    let each = |expression: &String| match truth(expression, subject, operation) {
        _ if !is_decidable(expression, subject, operation, known) => Match::Maybe,
        Truth::True => Match::Yes,
        Truth::False => Match::No,
        Truth::NoSuchKey(_) | Truth::Unknown => Match::Maybe,
    };
    conditions.iter().map(each).min().unwrap_or(Match::Yes)
}

/// Whether an expression reads only what is the same for the API server as it is here.
fn is_decidable(
    expression: &str,
    subject: &AdmissionRequest,
    operation: Operation,
    known: Object,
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
        subject.origin != Origin::Unseen && !matches!(subject.request, Some(Request::PatchAny(_)));
    let knows_the_object = match known {
        Object::AsStored => true,
        Object::AsSent if is_whole => reads("object").iter().all(is_unchanged),
        Object::AsSent => reads("object").is_empty(),
    };
    let is_of_the_dry_run = |path: &Vec<&str>| match path[..] {
        // The user's own write will not be a dry run, nor have the gate's options.
        [] | ["dryRun" | "options", ..] => subject.origin != Origin::Built,
        ["name"] => !is_whole,
        ["kind" | "requestKind", ..] => subject.resource.kind.is_empty(),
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
    subject: &AdmissionRequest,
) -> Option<(&'a str, String)> {
    let truths: Vec<Truth> = conditions
        .iter()
        .map(|own| truth(own, subject, subject.operation))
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
                    && is_decidable(expression, subject, subject.operation, Object::AsSent)
            }
        }
    };
    if subject.operation != Operation::Create || !conditions.iter().zip(&truths).all(is_sure) {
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
