//! The Jobs that wait between waves, and one account for them all.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::waves::Waves;
use crate::bundle::webhooks::service_target;
use crate::bundle::{Action, Condition};
use crate::bundle::{KnownWebhook, ObjectId, Origin, Plan, Reason, Through, WebhookId};
use crate::k8s::admission::matching::may_cover_as;
use crate::k8s::permission::Permission;
use crate::k8s::request::{Operation, Resource, is_sensitive};
use crate::k8s::webhook::{Destination, Role};
use crate::output::generate::job::{Waiter, set_wave};
use crate::output::generate::rbac::{Grant, Holder, dry_runs, is_policy, short_digest};
use crate::readiness::options::Options;
use crate::readiness::report::Proof;

pub struct Settings<'a> {
    /// How each gate decides. Its targets are not used.
    pub options: &'a Options,
    pub image: &'a str,
    /// Where the gates run. By default it is the namespace of the first Service that they wait for.
    pub namespace: Option<&'a str>,
}

/// What a gate may create in a dry run, to make the API server call a webhook: a group, a plural and a namespace.
type Probe<'a> = (&'a str, &'a str, Option<&'a str>);

pub fn objects(plan: &Plan, waves: &Waves, settings: &Settings) -> Vec<Value> {
    let Some(first_wave) = waves.gates.keys().next() else {
        return Vec::new();
    };
    let all: Vec<WebhookId> = waves.gates.values().flatten().copied().collect();
    let first_service = all.iter().find_map(|id| plan[*id].service());
    let namespace = settings
        .namespace
        .or(first_service.map(|(namespace, _)| namespace));
    let namespace = namespace.unwrap_or(&plan.bundle.namespace);
    // Two applications in one namespace must not own the same objects.
    let waited_for: BTreeSet<String> = all.iter().map(|id| plan[*id].to_string()).collect();
    let account = format!(
        "webhook-await-{}",
        short_digest(&json!(waited_for).to_string())
    );

    let probes = probes(plan, waves);
    let (mut jobs, mut permissions) = (Vec::new(), BTreeSet::<Permission>::new());
    for (number, (wave, webhooks)) in waves.gates.iter().enumerate() {
        let options = question(
            plan,
            &Vec::from_iter(webhooks.iter().copied()),
            &probes,
            settings.options,
        );
        permissions.extend(dry_runs(&options.policy));
        let waiter = Waiter {
            options: &options,
            // A server that is only guessed to register itself may never do so.
            continues: webhooks
                .iter()
                .all(|id| plan[*id].origin == Origin::SelfRegistered),
            image: settings.image,
            name: &format!("{account}-{}", number + 1),
            namespace,
            account: &account,
        };
        jobs.push(waiter.hook(*wave));
    }
    // Only the API server's counters show a call that leaves no other trace.
    let leaves_no_trace = |webhook: &KnownWebhook| {
        webhook.fails_open()
            || webhook
                .coverage()
                .is_some_and(|coverage| !coverage.conditions.is_empty())
    };
    let grant = Grant {
        options: &question(plan, &all, &probes, settings.options),
        namespace,
        holder: Holder::ServiceAccount(&account),
        service_ports: &Vec::from_iter(BTreeSet::from_iter(all.iter().map(|id| port(&plan[*id])))),
        dry_runs: permissions.into_iter().collect(),
        metrics: all.iter().any(|id| leaves_no_trace(&plan[*id])),
        policy: true,
    };
    let mut objects = grant.objects();
    // As early as can be, before any webhook that would intercept them.
    let earliest = waves
        .objects
        .iter()
        .flatten()
        .fold(*first_wave, |a, b| a.min(*b));
    for object in &mut objects {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
        let created = plan.bundle.find("", "Namespace", "", namespace);
        let wave = created
            .and_then(|id| waves.objects[id.0])
            .unwrap_or(earliest);
        // The policy must be in force before the grant that it confines.
        let wave = wave - i64::from(is_policy(object));
        set_wave(object, wave);
    }
    objects.extend(jobs);
    objects
}

/// For each webhook, the resources of the objects that it holds, as far as a gate can create those by then.
fn probes<'a>(plan: &'a Plan, waves: &Waves) -> BTreeMap<WebhookId, BTreeSet<Probe<'a>>> {
    let gate_waves: BTreeMap<WebhookId, i64> = (waves.gates.iter().rev())
        .flat_map(|(wave, webhooks)| webhooks.iter().map(|id| (*id, *wave)))
        .collect();
    let (pods, mut seen) = (
        Resource::new("", "v1", "pods", "Pod", true),
        BTreeSet::new(),
    );
    let mut probes: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (id, object) in plan.bundle.each() {
        let edges = plan[plan.step_of(id)]
            .after
            .iter()
            .filter(|edge| edge.reason.is_admission());
        let edges =
            edges.filter(|edge| seen.insert((edge.from, &object.resource.plural, object.scope())));
        for edge in edges.flat_map(|edge| plan.graph.flatten(*edge)) {
            let Action::Wait(Condition::WebhookReady(webhook)) = plan[edge.from].action else {
                continue;
            };
            let is_there = |needed: Option<ObjectId>| {
                needed.is_none_or(|id| waves.objects[id.0] < gate_waves.get(&webhook).copied())
            };
            let is_covered = |resource: &Resource| {
                let coverage = plan[webhook]
                    .coverage()
                    .filter(|_| !plan[webhook].lacks_rules());
                coverage.is_none_or(|coverage| may_cover_as(coverage, resource, Operation::Create))
            };
            let resource = &*object.resource;
            let probe = match edge.reason {
                Reason::Intercepts(Through::Pods) if is_covered(&pods) => ("", "pods"),
                _ if is_covered(resource)
                    && is_there(object.definition)
                    && !is_sensitive(&resource.group, &resource.kind) =>
                {
                    (&*resource.group, &*resource.plural)
                }
                _ => continue,
            };
            let known = probes.entry(webhook).or_default();
            if is_there(plan.bundle.find("", "Namespace", "", object.scope()))
                && (known.is_empty() || plan[webhook].lacks_rules() && object.is_custom())
            {
                known.insert((probe.0, probe.1, object.namespace.as_deref()));
            }
        }
    }
    probes
}

/// One question for several webhooks. It names Services where it can, since that confines the RBAC to their namespaces.
fn question(
    plan: &Plan,
    webhooks: &[WebhookId],
    probes: &BTreeMap<WebhookId, BTreeSet<Probe>>,
    options: &Options,
) -> Options {
    let (mut targets, mut resources, mut namespaces) =
        (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
    let mut question = options.clone();
    for id in webhooks {
        let webhook = &plan[*id];
        let target = webhook
            .service()
            .map_or(webhook.target.clone(), |(namespace, name)| {
                service_target(namespace, name)
            });
        targets.insert(target.to_string(), target);
        let mut found = probes.get(id).cloned().unwrap_or_default();
        let role = webhook.webhook.as_ref().map(|webhook| &webhook.role);
        if let Some(Role::Conversion { group, plural, .. }) = role {
            found.insert((group, plural, None));
        }
        // The gate tries what it may. It cannot insist on a call that no known resource leads to.
        if webhook.entry().is_none()
            || found.is_empty() && !matches!(role, Some(Role::Aggregated { .. }))
        {
            question.policy.require.get_or_insert(Proof::Direct);
        }
        for (group, plural, namespace) in found {
            resources.insert((group.to_owned(), plural.to_owned()));
            namespaces.insert(namespace);
        }
    }
    // A user who asks for a weaker proof gets gates that only read, and so need no policy.
    let is_weaker = (options.policy.require).is_some_and(|proof| proof != Proof::Called);
    if !is_weaker {
        if let [Some(only)] = Vec::from_iter(namespaces)[..] {
            question.policy.probe_namespace.get_or_insert(only.into());
        }
        resources.extend(options.policy.probe_resources.iter().cloned());
        question.policy.probe_resources = resources.into_iter().collect();
    }
    question.targets = targets.into_values().collect();
    // `--webhook` narrows every target, so it is of use only if every webhook is one entry.
    let entries: Option<BTreeSet<&str>> = webhooks.iter().map(|id| plan[*id].entry()).collect();
    question.webhooks = entries.into_iter().flatten().map(String::from).collect();
    question
}

fn port(webhook: &KnownWebhook) -> u16 {
    match webhook.webhook.as_ref().map(|webhook| &webhook.destination) {
        Some(Destination::Service { port, .. }) => *port,
        _ => 443,
    }
}
