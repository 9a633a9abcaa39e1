//! Random bundles, judged by a model that knows how each was made.

use std::collections::BTreeSet;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::*;

const RULES: [(&str, &str); 7] = [
    ("*", "*"),
    ("", "pods"),
    ("", "secrets"),
    ("", "*"),
    ("apps", "deployments"),
    ("cert-manager.io", "*"),
    ("example.com", "widgets"),
];

#[derive(Default)]
pub struct Model {
    pub objects: Vec<Value>,
    /// Each object's description, with the groups and resources of the requests that it causes.
    requests: Vec<(String, Vec<(&'static str, &'static str)>)>,
    /// Each gate's description, with its rule.
    rules: Vec<(String, (&'static str, &'static str))>,
    /// A step, and one that it cannot do without.
    needs: Vec<(String, String)>,
}

impl Model {
    pub fn random(random: &mut TestRng) -> Self {
        let mut model = Self::default();
        let servers = random.random_range(1..4);
        let converter = random
            .random_bool(0.3)
            .then(|| random.random_range(0..servers));
        let conversion = "crd/certificates.cert-manager.io works";
        if let Some(server) = converter {
            let definition = crd("cert-manager.io", "Certificate");
            model
                .objects
                .push(converted(definition, &format!("s{server}")));
            model
                .needs
                .push((conversion.into(), format!("Deployment ns/s{server}")));
            model
                .needs
                .push((conversion.into(), format!("Service ns/s{server}")));
        }
        for name in (0..servers).map(|n| format!("s{n}")) {
            let rule = RULES[random.random_range(0..RULES.len())];
            let policy = if random.random() { "Fail" } else { "Ignore" };
            model.objects.push(configuration(
                &name,
                rule.0,
                rule.1,
                json!({"failurePolicy": policy}),
            ));
            let gate = format!("mwc/{name} hook works");
            model.rules.push((gate.clone(), rule));
            let service = model.add(service(&name), &[("", "services")]);
            let server = model.add(server(&name), &[("apps", "deployments"), ("", "pods")]);
            let source = if random.random() {
                model.add(core("Secret", &name), &[("", "secrets")])
            } else {
                // The Secret is written later, while the server waits for it.
                if policy == "Fail" && rule == ("", "secrets") {
                    model.requests.last_mut().unwrap().1.push(rule);
                }
                let object = with(
                    certificate(&name, "any"),
                    json!({"apiVersion": "cert-manager.io/v2"}),
                );
                let added = model.add(object, &[("cert-manager.io", "certificates")]);
                if converter.is_some() {
                    model.needs.push((added.clone(), conversion.into()));
                }
                added
            };
            let configuration = format!("MutatingWebhookConfiguration {name}");
            model
                .needs
                .extend([service, server.clone(), configuration].map(|need| (gate.clone(), need)));
            model.needs.push((server, source));
        }
        for name in (0..random.random_range(0..6)).map(|n| format!("o{n}")) {
            match random.random_range(0..3) {
                0 => model.add(widget(&name), &[("example.com", "widgets")]),
                1 => model.add(core("Secret", &name), &[("", "secrets")]),
                _ => model.add(
                    deployment(&name, json!({})),
                    &[("apps", "deployments"), ("", "pods")],
                ),
            };
        }
        for index in 0..model.objects.len() {
            model.objects.swap(index, random.random_range(0..=index));
        }
        model
    }

    fn add(&mut self, object: Value, requests: &[(&'static str, &'static str)]) -> String {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let name = format!(
            "{} ns/{}",
            text(&object["kind"]),
            text(&object["metadata"]["name"])
        );
        self.objects.push(object);
        self.requests.push((name.clone(), requests.to_vec()));
        name
    }

    /// Each object with a gate whose rule matches it.
    fn intercepts(&self) -> Vec<(String, String)> {
        let mut pairs = Vec::new();
        for (object, requests) in &self.requests {
            for (gate, rule) in &self.rules {
                let fits = |pattern: &str, word: &str| pattern == "*" || pattern == word;
                if requests
                    .iter()
                    .any(|(group, resource)| fits(rule.0, group) && fits(rule.1, resource))
                {
                    pairs.push((object.clone(), gate.clone()));
                }
            }
        }
        pairs
    }
}

/// Whether `step` waits for `other` through these pairs.
fn waits(pairs: &[(String, String)], step: &str, other: &str) -> bool {
    let (mut seen, mut pending) = (BTreeSet::new(), vec![step]);
    while let Some(step) = pending.pop() {
        let next = pairs.iter().filter(|(from, _)| from == step);
        pending.extend(
            next.map(|(_, to)| to.as_str())
                .filter(|to| seen.insert(*to)),
        );
    }
    seen.contains(other)
}

#[test]
fn each_object_follows_its_webhooks_and_each_webhook_its_needs_or_there_is_a_cycle() {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let (mut refused, mut followed, mut went_ahead) = (0, 0, 0);
    for _ in 0..500 {
        let model = Model::random(&mut random);
        let mut steps = model.needs.iter().map(|(step, _)| step);
        let in_cycle = steps.find(|step| waits(&model.needs, step, step));
        let plan = match (try_plan(&model.objects), in_cycle) {
            (Ok(plan), None) => plan,
            (Err(error), Some(member)) => {
                assert!(error.to_string().contains(member), "{member}: {error}");
                refused += 1;
                continue;
            }
            (Ok(_), Some(member)) => panic!("{member} needs itself: {:?}", model.objects),
            (Err(error), None) => panic!("{error}"),
        };
        let place = |step: StepId| plan.order.iter().position(|other| *other == step).unwrap();
        assert!(
            plan.bundle
                .each()
                .all(|(id, _)| plan.order.contains(&plan.step_of(id)))
        );
        for &step in &plan.order {
            assert!(
                plan[step]
                    .after
                    .iter()
                    .all(|edge| place(edge.from) < place(step))
            );
        }
        for (step, need) in &model.needs {
            plan.orders(&[need, step]);
        }
        for (object, gate) in model.intercepts() {
            if plan.leads(plan.step(&gate), plan.step(&object)) {
                followed += 1;
                continue;
            }
            // Only a webhook's need may go ahead, and then the configuration must not be there to block it.
            assert!(
                model
                    .rules
                    .iter()
                    .any(|(any, _)| waits(&model.needs, any, &object)),
                "{object}"
            );
            let name = gate
                .trim_start_matches("mwc/")
                .trim_end_matches(" hook works");
            plan.orders(&[&object, &format!("MutatingWebhookConfiguration {name}")]);
            let id = plan.written_by(plan.step(&object)).unwrap();
            assert!(
                plan.unseen.contains(&id),
                "{object} is never shown to {gate}"
            );
            went_ahead += 1;
        }
    }
    assert!(
        refused > 20 && followed > 500 && went_ahead > 500,
        "{refused} {followed} {went_ahead}"
    );
}
