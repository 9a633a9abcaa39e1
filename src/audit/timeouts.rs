//! Fail-open webhooks that, when they all hang, outlast the request that waits for them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::findings::Findings;
use super::inventory::{Audited, Inventory};
use super::requests::{Request, User};
use crate::k8s::admission::matching::{Match, may_cover_as};
use crate::k8s::kinds::{is_built_in_group, is_cluster_scoped};
use crate::k8s::objects::Crd;
use crate::k8s::request::{Operation, Resource};
use crate::k8s::selector::{Labels, NAMESPACE_NAME};
use crate::k8s::text::listed;
use crate::k8s::webhook::{Coverage, Kind, Rule};
use crate::readiness::timing::REQUEST_TIMEOUT;

/// What a fix leaves the webhooks, in seconds, so that the write itself has some time too.
const BUDGET: u64 = 30;

/// A fail-open webhook, with its index in the inventory.
type Member<'a> = (usize, &'a Audited, &'a Coverage);

/// The seconds that a request waits, if no webhook's timeout is above `cap`. Mutating webhooks are
/// called in turn, and then the validating ones side by side.
fn wait(members: &[Member], cap: u64) -> u64 {
    let of_kind = |kind| {
        let webhooks = members.iter().map(|(_, audited, _)| &audited.webhook);
        let webhooks = webhooks.filter(move |webhook| webhook.kind == kind);
        webhooks.map(|webhook| webhook.timeout.as_secs().min(cap))
    };
    of_kind(Kind::Mutating).sum::<u64>() + of_kind(Kind::Validating).max().unwrap_or(0)
}

/// The members that pass, unless they are too few to outlast a request.
fn too_slow<'a>(
    members: &[Member<'a>],
    passes: impl Fn(&Member) -> bool,
) -> Option<Vec<Member<'a>>> {
    let passing: Vec<Member> = members.iter().copied().filter(passes).collect();
    (wait(&passing, u64::MAX) >= REQUEST_TIMEOUT.as_secs()).then_some(passing)
}

fn indices(members: &[Member]) -> BTreeSet<usize> {
    members.iter().map(|(index, ..)| *index).collect()
}

pub fn add_up(inventory: &Inventory, findings: &mut Findings) {
    let all = inventory.webhooks.iter().enumerate();
    let all =
        all.filter_map(|(index, audited)| Some((index, audited, audited.webhook.coverage()?)));
    let all: Vec<Member> = all.filter(|member| member.1.webhook.fails_open()).collect();
    let mut resources = Vec::new();
    for rule in all.iter().flat_map(|(.., coverage)| &coverage.rules) {
        for resource in named_by(inventory, rule) {
            resources.extend((!resources.contains(&resource)).then_some(resource));
        }
    }
    let mut found = BTreeMap::new();
    for resource in &resources {
        for operation in [Operation::Create, Operation::Update, Operation::Delete] {
            let covers = |member: &Member| may_cover_as(member.2, resource, operation);
            let members = too_slow(&all, covers).unwrap_or_default();
            for (members, request) in requests_meeting(inventory, &members, resource, operation) {
                found.entry(indices(&members)).or_insert((members, request));
            }
        }
    }
    for (set, (members, request)) in &found {
        if !found
            .keys()
            .any(|other| other != set && other.is_superset(set))
        {
            report(members, request, findings);
        }
    }
}

/// A resource for each that a rule names. A wildcard stays as it is, and so meets only other wildcards.
fn named_by(inventory: &Inventory, rule: &Rule) -> Vec<Resource> {
    let version = rule.api_versions.iter().find(|version| *version != "*");
    let mut resources = Vec::new();
    for group in &rule.api_groups {
        for name in &rule.resources {
            let (plural, subresource) = name.split_once('/').unwrap_or((name, ""));
            let crd =
                (inventory.bundle).registration(Kind::Conversion, &format!("{plural}.{group}"));
            let namespaced = match crd.and_then(|id| inventory.bundle[id].manifest.raw.decode()) {
                Some(Crd { spec, .. }) => spec.scope == "Namespaced",
                None if is_built_in_group(group) && plural != "*" => !is_cluster_scoped(plural),
                None => rule.scope != "Cluster",
            };
            let resource = |namespaced| Resource {
                subresource: subresource.replace('*', ""),
                ..Resource::new(
                    group,
                    version.map_or("v1", String::as_str),
                    plural,
                    "",
                    namespaced,
                )
            };
            resources.push(resource(namespaced));
            let covers_nodes = plural == "*" && ["", "*"].contains(&group.as_str());
            resources.extend(covers_nodes.then(|| resource(false)));
        }
    }
    resources
}

/// The sets of members that are too slow for one request, each with that request. The labels tried
/// are those of a namespace at hand, or what one member asks for: that two opt-in labels could be
/// set together is no sign that anyone does so.
fn requests_meeting<'a>(
    inventory: &Inventory,
    members: &[Member<'a>],
    resource: &Resource,
    operation: Operation,
) -> Vec<(Vec<Member<'a>>, Request)> {
    if members.is_empty() {
        return Vec::new();
    }
    let at_hand = inventory.bundle.of_kind("", "Namespace", "").iter();
    let at_hand = at_hand.map(|id| inventory.namespace_labels(inventory.bundle[*id].name()).0);
    let plain = Labels::from([(NAMESPACE_NAME.into(), "default".into())]);
    let asked_for = members
        .iter()
        .filter_map(|member| member.2.namespace_selector.satisfied(plain.clone()));
    let (mut tried, mut found) = (BTreeSet::new(), Vec::new());
    for namespace in at_hand.chain(asked_for) {
        let is_selected = resource.namespaced || resource.is_namespace();
        let admits =
            |member: &Member| !is_selected || member.2.namespace_selector.matches(&namespace);
        let Some(members) = too_slow(members, admits).filter(|set| tried.insert(indices(set)))
        else {
            continue;
        };
        let selectors = members.iter().map(|member| &member.2.object_selector);
        let labels = selectors.filter_map(|selector| selector.satisfied(Labels::new()));
        for labels in labels.collect::<BTreeSet<Labels>>() {
            let object = json!({"metadata": {"name": "example", "labels": labels}});
            let name = namespace.get(NAMESPACE_NAME).map_or("", String::as_str);
            let sender = (User::Someone, operation);
            let request = Request::new(inventory, sender, resource.clone(), name, object);
            let meets = |(_, audited, coverage): &Member| {
                coverage.object_selector.matches(&labels)
                    && request.passes_conditions(audited) == Match::Yes
            };
            found.extend(too_slow(&members, meets).map(|members| (members, request)));
        }
    }
    found
}

fn report(members: &[Member], request: &Request, findings: &mut Findings) {
    let webhooks = members.iter().map(|(_, audited, _)| *audited);
    let selected = webhooks.clone().filter(|audited| audited.is_selected);
    let Some(slowest) = selected.rev().max_by_key(|audited| audited.webhook.timeout) else {
        return;
    };
    let timed = |audited: &Audited| {
        format!(
            "{} ({}s)",
            audited.webhook.name,
            audited.webhook.timeout.as_secs()
        )
    };
    let resource = &request.admission.resource;
    let message = format!(
        "one {} of {} meets {}; if they hang it waits {}s, and the API server gives up after {}s, so they fail closed",
        request.admission.operation.name(),
        resource.full_name().replace('*', "any resource"),
        listed(webhooks.clone().map(timed)),
        wait(members, u64::MAX),
        REQUEST_TIMEOUT.as_secs(),
    );
    let fix = match (1..BUDGET).rfind(|cap| wait(members, *cap) <= BUDGET) {
        Some(cap) => {
            let above = webhooks.filter(|audited| audited.webhook.timeout.as_secs() > cap);
            let names: Vec<String> = above.map(Audited::to_string).collect();
            format!(
                "set timeoutSeconds to {cap} or less on {}",
                names.join(", ")
            )
        }
        None => "narrow their rules or selectors, so that one request meets fewer of them".into(),
    };
    findings.risk(slowest, message, fix);
}
