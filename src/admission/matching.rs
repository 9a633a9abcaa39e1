//! Whether the API server sends a request to a webhook.

use crate::model::selector::Selector;
use crate::model::subject::{Operation, Request, Resource, Subject};
use crate::model::webhook::{Coverage, Role, Rule, Webhook};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    No,
    /// It depends on something that the gate does not evaluate, such as `matchConditions`.
    Maybe,
    Yes,
}

impl From<bool> for Match {
    fn from(matches: bool) -> Self {
        if matches { Self::Yes } else { Self::No }
    }
}

pub fn reaches(subject: &Subject, webhook: &Webhook) -> Match {
    let resource = &subject.resource;
    let discovery = subject.request == Some(Request::Discover);
    match &webhook.role {
        Role::Aggregated { group, version, .. } => {
            (discovery && resource.group == *group && resource.version == *version).into()
        }
        _ if discovery => Match::No,
        Role::Conversion {
            group,
            plural,
            storage,
            ..
        } => {
            (resource.group == *group && resource.plural == *plural && resource.version != *storage)
                .into()
        }
        Role::Admission { coverage, .. } => admits(coverage, subject),
    }
}

fn admits(coverage: &Coverage, subject: &Subject) -> Match {
    let by_rules = if coverage
        .rules
        .iter()
        .any(|rule| covers(rule, &subject.resource, subject.operation))
    {
        Match::Yes
    } else if coverage.equivalent
        && coverage
            .rules
            .iter()
            .any(|rule| covers_another_version(rule, subject))
    {
        // Only if that version is served.
        Match::Maybe
    } else {
        return Match::No;
    };
    let by_conditions = if coverage.conditions.is_empty() {
        Match::Yes
    } else {
        Match::Maybe
    };
    by_rules
        .min(by_conditions)
        .min(by_namespace(coverage, subject))
        .min(by_labels(coverage, subject))
}

pub fn covers(rule: &Rule, resource: &Resource, operation: Operation) -> bool {
    lists(&rule.api_groups, &resource.group)
        && lists(&rule.api_versions, &resource.version)
        && covers_by_name(rule, resource, operation)
}

fn covers_another_version(rule: &Rule, subject: &Subject) -> bool {
    let resource = &subject.resource;
    equivalent_groups(resource)
        .iter()
        .any(|group| lists(&rule.api_groups, group))
        && covers_by_name(rule, resource, subject.operation)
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
pub fn own_selector(coverage: &Coverage, resource: &Resource) -> Selector {
    match resource.is_namespace() {
        true => coverage.object_selector.and(&coverage.namespace_selector),
        false => coverage.object_selector.clone(),
    }
}

fn by_namespace(coverage: &Coverage, subject: &Subject) -> Match {
    match (&subject.namespace, &subject.namespace_labels) {
        (None, _) => Match::Yes,
        (Some(_), Some(labels)) => coverage.namespace_selector.matches(labels).into(),
        (Some(name), None) => coverage
            .namespace_selector
            .matches_name(name)
            .map_or(Match::Maybe, Match::from),
    }
}

fn by_labels(coverage: &Coverage, subject: &Subject) -> Match {
    let selector = own_selector(coverage, &subject.resource);
    match &subject.request {
        _ if selector == Selector::default() => Match::Yes,
        // All that is known of the patched object is the selector that found it, and a Scale has no labels.
        Some(Request::PatchAny(found_by))
            if *found_by == selector.to_string() && subject.resource.subresource != "scale" =>
        {
            Match::Yes
        }
        Some(Request::PatchAny(_)) => Match::Maybe,
        _ => selector.matches(&subject.effective_labels()).into(),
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
