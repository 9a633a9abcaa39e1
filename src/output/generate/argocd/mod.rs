//! A bundle for Argo CD: the same objects in sync waves, with a gate Job between the waves.

#[cfg(test)]
mod tests;
mod waves;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use self::waves::Waves;
use super::job::{Waiter, set_wave, short_digest};
use super::rbac::{Grant, Holder};
use crate::bundle::{Context, Gate, Plan, plan};
use crate::k8s::Error;
use crate::k8s::request::Manifest;
use crate::k8s::target::Target;
use crate::k8s::to_yaml;
use crate::k8s::webhook::Destination;
use crate::readiness::options::Options;

/// Marks what is added to the bundle, so that planning the output again replaces it.
const ADDED: &str = "webhook-await/planned";

pub struct Settings<'a> {
    /// How each gate decides. Its targets are not used.
    pub policy: &'a Options,
    pub image: &'a str,
    /// Where the gates run. By default it is the namespace of the first Service that they wait for.
    pub namespace: Option<&'a str>,
}

pub struct Rendered {
    pub yaml: String,
    pub warnings: Vec<String>,
}

pub fn render(
    mut manifests: Vec<Manifest>,
    context: &Context,
    settings: &Settings,
) -> Result<Rendered, Error> {
    manifests.retain(|manifest| !manifest.labels.contains_key(ADDED));
    let plan = plan(manifests, context)?;
    let waves = Waves::of(&plan)?;
    let own = plan.objects.iter().zip(&waves.objects);
    let own = own.map(|(object, wave)| {
        let mut value = object.manifest.raw.value();
        if let Some(wave) = wave {
            set_wave(&mut value, *wave);
        }
        value
    });
    let yaml = to_yaml::documents(own.chain(added(&plan, &waves, context, settings)));
    let warnings = [plan.warnings, waves.warnings].concat();
    Ok(Rendered { yaml, warnings })
}

/// The gate Jobs, and one account for them all.
fn added(plan: &Plan, waves: &Waves, context: &Context, settings: &Settings) -> Vec<Value> {
    let by_wave: BTreeMap<i64, Vec<&Gate>> = waves
        .gates
        .iter()
        .map(|(wave, gates)| (*wave, gates.iter().map(|it| &plan.gates[*it]).collect()))
        .collect();
    let Some(first_wave) = by_wave.keys().next() else {
        return Vec::new();
    };
    let all: Vec<&Gate> = by_wave.values().flatten().copied().collect();
    let first_service = all.iter().find_map(|gate| gate.service());
    let namespace = settings.namespace.or(first_service.map(|it| it.0));
    let namespace = namespace.unwrap_or(&context.namespace);

    let options = question(&all, settings.policy);
    // Two applications in one namespace must not own the same objects.
    let waited_for: BTreeSet<String> = all.iter().map(ToString::to_string).collect();
    let digest = short_digest(&json!(waited_for).to_string());
    let account = format!("webhook-await-{digest}");
    let ports: BTreeSet<u16> = all.iter().map(|gate| port(gate)).collect();
    let grant = Grant {
        options: &options,
        namespace,
        holder: Holder::ServiceAccount(&account),
        service_ports: &Vec::from_iter(ports),
        dry_runs: Vec::new(),
        metrics: false,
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
        let namespace = object["metadata"]["namespace"].as_str();
        let created = plan
            .objects
            .iter()
            .zip(&waves.objects)
            .find(|(own, _)| own.resource.is_namespace() && Some(own.name()) == namespace);
        let wave = created.and_then(|(_, wave)| *wave).unwrap_or(earliest);
        set_wave(object, wave);
    }
    for (number, (wave, gates)) in by_wave.iter().enumerate() {
        let waiter = Waiter {
            options: &question(gates, settings.policy),
            continues: false,
            image: settings.image,
            name: &format!("{account}-{}", number + 1),
            namespace,
            account: &account,
        };
        objects.push(waiter.hook(*wave));
    }
    for object in &mut objects {
        object["metadata"]["labels"][ADDED] = json!("true");
    }
    objects
}

/// One question for several gates. It names Services where it can, since that confines the RBAC to
/// their namespaces.
fn question(gates: &[&Gate], policy: &Options) -> Options {
    let mut targets = BTreeMap::new();
    for gate in gates {
        let target = match gate.service() {
            Some((namespace, name)) => Target::Service {
                namespace: Some(namespace.into()),
                name: name.into(),
            },
            None => gate.target.clone(),
        };
        targets.insert(target.to_string(), target);
    }
    // `--webhook` narrows every target, so it is of use only if every gate is one entry.
    let entries: Option<BTreeSet<&str>> = gates.iter().map(|gate| gate.entry()).collect();
    Options {
        targets: targets.into_values().collect(),
        webhooks: entries.into_iter().flatten().map(String::from).collect(),
        ..policy.clone()
    }
}

fn port(gate: &Gate) -> u16 {
    match gate.webhook.as_ref().map(|webhook| &webhook.destination) {
        Some(Destination::Service { port, .. }) => *port,
        _ => 443,
    }
}
