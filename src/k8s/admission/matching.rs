//! Whether the API server sends a request to a webhook.

pub use super::conditions::Match;
use super::conditions::{self, ObjectState};
use crate::k8s::objects::PartialObject;
use crate::k8s::request::{AdmissionRequest, Operation, Origin, RawObject, Resource, Trigger};
use crate::k8s::selector::Selector;
use crate::k8s::webhook::{Coverage, Role, Rule, Webhook};

pub fn reaches(request: &AdmissionRequest, webhook: &Webhook) -> Match {
    reaches_as(request, request.operation, webhook)
}

pub fn reaches_as(request: &AdmissionRequest, operation: Operation, webhook: &Webhook) -> Match {
    reaches_knowing(request, operation, webhook, ObjectState::AsSent)
}

fn reaches_knowing(
    request: &AdmissionRequest,
    operation: Operation,
    webhook: &Webhook,
    known: ObjectState,
) -> Match {
    let resource = &request.resource;
    match (&webhook.role, &request.trigger) {
        (Role::Aggregated { group, version, .. }, Some(Trigger::Discover)) => {
            (resource.group == *group && resource.version == *version).into()
        }
        (
            Role::Conversion {
                group,
                plural,
                storage,
                ..
            },
            trigger,
        ) => {
            let converts = resource.version != *storage || *trigger == Some(Trigger::List);
            (resource.group == *group && resource.plural == *plural && converts).into()
        }
        (Role::Aggregated { .. }, _) | (_, Some(Trigger::Discover | Trigger::List)) => Match::No,
        (Role::Admission { coverage, .. }, _) => {
            let mut matched = by_rules(coverage, resource, operation);
            // The cheapest first, and no further than the first that says no.
            if matched != Match::No {
                matched = matched.min(by_namespace(coverage, request));
            }
            if matched != Match::No {
                matched = matched.min(by_labels(coverage, request));
            }
            if matched != Match::No {
                matched = matched.min(conditions::matches(
                    &coverage.conditions,
                    request,
                    operation,
                    known,
                ));
            }
            matched
        }
    }
}

/// Whether a mutation of the object could change that.
pub fn looks_at_the_object(webhook: &Webhook, request: &AdmissionRequest) -> bool {
    // On an update, it is enough that the old object matches the selector.
    let is_create = request.operation == Operation::Create;
    webhook.coverage().is_some_and(|coverage| {
        !coverage.conditions.is_empty()
            || (is_create && !label_selector(coverage, &request.resource).is_empty())
    })
}

/// As `reaches`, for the object that a dry run came back with.
pub fn reaches_stored(request: &AdmissionRequest, stored: &RawObject, webhook: &Webhook) -> Match {
    let Some(PartialObject { metadata }) = stored.decode() else {
        return Match::Maybe;
    };
    let stored = AdmissionRequest {
        name: metadata.name,
        labels: metadata.labels,
        raw: stored.clone(),
        ..request.clone()
    };
    reaches_knowing(&stored, request.operation, webhook, ObjectState::AsStored)
}

pub fn covers_new_pods(coverage: &Coverage) -> bool {
    let pods = Resource::new("", "v1", "pods", "Pod", true);
    coverage
        .rules
        .iter()
        .any(|rule| covers(rule, &pods, Operation::Create))
}

/// Whether any request for the resource could reach the webhook.
pub fn may_cover(webhook: &Webhook, resource: &Resource) -> bool {
    use Operation::{Connect, Create, Delete, Update};
    webhook.coverage().is_none_or(|coverage| {
        [Create, Update, Delete, Connect]
            .into_iter()
            .any(|operation| may_cover_as(coverage, resource, operation))
    })
}

pub fn may_cover_as(coverage: &Coverage, resource: &Resource, operation: Operation) -> bool {
    by_rules(coverage, resource, operation) != Match::No
}

fn by_rules(coverage: &Coverage, resource: &Resource, operation: Operation) -> Match {
    let by_rule = |rule: &Rule| {
        if covers(rule, resource, operation) {
            return Match::Yes;
        }
        let in_another_version = coverage.equivalent
            && covers_by_name(rule, resource, operation)
            && equivalent_groups(resource)
                .iter()
                .any(|group| lists(&rule.api_groups, group));
        // `matchPolicy: Equivalent` goes through every version that a CRD lists, served or not.
        match resource.listed_versions.as_slice() {
            _ if !in_another_version => Match::No,
            [] => Match::Maybe,
            listed => listed
                .iter()
                .any(|version| lists(&rule.api_versions, version))
                .into(),
        }
    };
    coverage
        .rules
        .iter()
        .map(by_rule)
        .max()
        .unwrap_or(Match::No)
}

pub fn covers(rule: &Rule, resource: &Resource, operation: Operation) -> bool {
    lists(&rule.api_groups, &resource.group)
        && lists(&rule.api_versions, &resource.version)
        && covers_by_name(rule, resource, operation)
}

/// The groups in which a resource has the same objects. Events are the one resource that two still share.
pub fn equivalent_groups(resource: &Resource) -> Vec<&str> {
    match (resource.group.as_str(), resource.plural.as_str()) {
        ("" | "events.k8s.io", "events") => vec!["", "events.k8s.io"],
        (group, _) => vec![group],
    }
}

fn covers_by_name(rule: &Rule, resource: &Resource, operation: Operation) -> bool {
    let named = rule.resources.iter().any(|pattern| {
        let (plural, subresource) = pattern.split_once('/').unwrap_or((pattern, ""));
        (plural == "*" || plural == resource.plural)
            && (subresource == "*" || subresource == resource.subresource)
    });
    let in_scope = match rule.scope.as_str() {
        "Namespaced" => resource.namespaced,
        "Cluster" => !resource.namespaced,
        _ => true,
    };
    // No webhook sees the objects that configure admission, so that a broken one can be removed.
    let exempt = resource.group == "admissionregistration.k8s.io";
    named && in_scope && !exempt && lists(&rule.operations, operation.name())
}

pub fn lists(patterns: &[String], value: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| pattern == "*" || pattern == value)
}

/// The selector that an object's own labels must match. A Namespace answers to `namespaceSelector` too.
pub fn label_selector(coverage: &Coverage, resource: &Resource) -> Selector {
    match resource.is_namespace() {
        true => coverage.object_selector.and(&coverage.namespace_selector),
        false => coverage.object_selector.clone(),
    }
}

pub fn by_namespace(coverage: &Coverage, request: &AdmissionRequest) -> Match {
    match (&request.namespace, &request.namespace_labels) {
        (None, _) => Match::Yes,
        (Some(_), Some(labels)) => coverage.namespace_selector.matches(labels).into(),
        (Some(name), None) => coverage
            .namespace_selector
            .matches_name(name)
            .map_or(Match::Maybe, Match::from),
    }
}

fn by_labels(coverage: &Coverage, request: &AdmissionRequest) -> Match {
    let is_namespace = request.resource.is_namespace();
    if coverage.object_selector.is_empty()
        && (!is_namespace || coverage.namespace_selector.is_empty())
    {
        return Match::Yes;
    }
    let selector = || label_selector(coverage, &request.resource);
    match &request.trigger {
        // All that is known of the patched object is the selector that found it, and a Scale has no labels.
        Some(Trigger::PatchAny(found_by))
            if *found_by == selector().to_string() && request.resource.subresource != "scale" =>
        {
            Match::Yes
        }
        Some(Trigger::PatchAny(_)) => Match::Maybe,
        _ if request.origin == Origin::Unseen => Match::Maybe,
        _ if is_namespace => selector().matches(&request.effective_labels()).into(),
        _ => coverage.object_selector.matches(&request.labels).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resources_split_at_the_slash() {
        for (pattern, subresource, expected) in [
            ("*", "", true),
            ("*", "status", false),
            ("*/*", "", true),
            ("*/*", "exec", true),
            ("*/status", "status", true),
            ("*/status", "", false),
            ("pods/*", "", true),
            ("pods", "status", false),
            ("pod*", "", false),
        ] {
            let all = vec!["*".to_owned()];
            let rule = Rule {
                api_groups: all.clone(),
                api_versions: all.clone(),
                operations: all,
                resources: vec![pattern.into()],
                scope: "*".into(),
            };
            let resource = Resource {
                subresource: subresource.into(),
                ..Resource::new("", "v1", "pods", "Pod", true)
            };
            assert_eq!(
                covers(&rule, &resource, Operation::Update),
                expected,
                "{pattern} on pods/{subresource}"
            );
        }
    }
}
