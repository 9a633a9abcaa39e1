//! Gives each object and each gate a sync wave.
//!
//! Argo CD applies a wave in its own order of kinds, and starts the next once all in it is healthy.
//! Each of the user's waves is split into as few as the plan needs, and later ones move up to make
//! room. Waves that already satisfy the plan therefore stay as they are.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use crate::bundle::{
    Action, Basis, Condition, Edge, KnownWebhook, Object, Plan, Reason, StepId, Through, WebhookId,
};
use crate::k8s::Error;
use crate::k8s::admission::matching::covers;
use crate::k8s::request::{Operation, Resource};
use crate::k8s::webhook::Rule;
use crate::output::generate::job::{HOOK, WAVE};

/// Earlier than any wave, which is a 32-bit number.
const BEFORE_ALL: i64 = i64::MIN / 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// A hook that is no part of a sync that succeeds.
    Never,
    PreSync,
    Sync,
    PostSync,
}

/// Where the user's annotations put a step.
type Slot = (Phase, i64);

pub struct Waves {
    /// `None` for a hook of another phase than Sync, which is left as it is.
    pub objects: Vec<Option<i64>>,
    /// The webhooks to wait for in each wave.
    pub gates: BTreeMap<i64, BTreeSet<WebhookId>>,
    pub warnings: Vec<String>,
}

/// The plan's edges that agree with the user's order.
struct Order<'a> {
    plan: &'a Plan,
    slots: Vec<Slot>,
    after: Vec<Vec<Edge>>,
    warnings: Vec<String>,
}

impl Waves {
    pub fn of(plan: &Plan) -> Result<Self, Error> {
        let order = Order::of(plan)?;
        let mut steps = plan.order.clone();
        steps.sort_by_key(|step| order.slots[step.0]);
        let (earliest, ends) = order.earliest(&steps);
        let (waves, latest) = order.latest(&steps, &earliest, &order.wishes(&earliest, &ends));
        let mut gates: BTreeMap<i64, BTreeSet<WebhookId>> = BTreeMap::new();
        for step in steps {
            let (Action::Wait(Condition::WebhookReady(id)), Some(wave)) =
                (&plan[step].action, latest[step.0])
            else {
                continue;
            };
            gates.entry(wave).or_default().insert(*id);
            // The webhook would refuse its own gate until it works. A Job goes before a
            // configuration of the same wave, so one there gets in, and holds that wave.
            let configuration = plan[*id].registration.map(|id| waves[plan.step_of(id).0]);
            if blocks_jobs(&plan[*id])
                && let Some(wave) = configuration.filter(|wave| *wave == earliest[step.0] - 1)
            {
                gates.entry(wave).or_default().insert(*id);
            }
        }
        let in_sync = |step: StepId| (order.slots[step.0].0 == Phase::Sync).then(|| waves[step.0]);
        Ok(Self {
            objects: plan
                .bundle
                .each()
                .map(|(id, _)| in_sync(plan.step_of(id)))
                .collect(),
            gates,
            warnings: order.warnings,
        })
    }
}

impl<'a> Order<'a> {
    fn of(plan: &'a Plan) -> Result<Self, Error> {
        let mut order = Self {
            plan,
            slots: vec![(Phase::PreSync, BEFORE_ALL); plan.graph.size()],
            after: vec![Vec::new(); plan.graph.size()],
            warnings: Vec::new(),
        };
        for &step in &plan.order {
            let edges = &plan[step].after;
            match plan.written_by(step) {
                Some(object) => order.place(step, &plan[object])?,
                None => {
                    let earlier = edges.iter().map(|edge| order.slots[edge.from.0]);
                    order.slots[step.0] = earlier.fold(order.slots[step.0], Slot::max);
                    order.after[step.0].clone_from(edges);
                }
            }
        }
        Ok(order)
    }

    /// An object with no wave of its own moves to a later one if it must. Any other stays.
    fn place(&mut self, step: StepId, object: &Object) -> Result<(), Error> {
        let (phase, wave) = annotated(object)?;
        let mut slot = (phase, wave.unwrap_or(0));
        let mut edges = Vec::new();
        for edge in &self.plan[step].after {
            match self.slots[edge.from.0] > slot {
                true => edges.extend(self.plan.graph.flatten(*edge)),
                false => edges.push(*edge),
            }
        }
        if phase == Phase::Sync && wave.is_none() {
            let sure = edges
                .iter()
                .filter(|edge| edge.basis > Basis::Guessed || edge.reason.is_admission());
            let slots = sure.map(|edge| self.slots[edge.from.0]);
            slot = slots
                .filter(|slot| slot.0 == Phase::Sync)
                .fold(slot, Slot::max);
        }
        self.slots[step.0] = slot;
        for edge in edges {
            if self.slots[edge.from.0] <= slot {
                self.after[step.0].push(edge);
            } else if phase != Phase::Never {
                self.contradict(step, edge)?;
            }
        }
        Ok(())
    }

    /// The user's order puts an object before a step that it should follow. That is refused where
    /// the sync would fail, or a webhook would miss an object of a kind that it was written for.
    fn contradict(&mut self, step: StepId, edge: Edge) -> Result<(), Error> {
        let plan = self.plan;
        let is_fatal = match (edge.reason, plan.awaited_by(edge.from)) {
            (Reason::Intercepts(Through::UnknownRules) | Reason::MayConvert, _) => false,
            (Reason::Intercepts(_), Some(webhook)) => {
                let registered = webhook
                    .registration
                    .map(|id| self.slots[plan.step_of(id).0]);
                let blocks = !webhook.fails_open() && registered <= Some(self.slots[step.0]);
                let in_sync =
                    [step, edge.from].map(|step| self.slots[step.0].0) == [Phase::Sync; 2];
                blocks || (in_sync && !is_wildcard(webhook))
            }
            (Reason::Converts | Reason::Serves | Reason::GoesAhead { fails_open: false }, _) => {
                true
            }
            _ => return Ok(()),
        };
        let (object, why) = (plan.describe(step), edge.reason.words().1);
        let earlier = plan.describe(edge.from);
        let mut text = format!(
            "{object} should come after {earlier} ({why}), but waves or hooks put it before"
        );
        if let Some(last) = self.last_object(edge.from) {
            text += &format!(" {}", plan.describe(last));
            if is_fatal && self.slots[last.0].0 == Phase::PostSync {
                text += &format!("; annotate that with {HOOK}: Sync");
            }
        }
        if is_fatal {
            let reason = format!("no order works, as this is a cycle: {text}");
            return Err(Error::option("-f", reason));
        }
        self.warnings.push(text);
        Ok(())
    }

    /// The write that makes a step as late as it is.
    fn last_object(&self, mut step: StepId) -> Option<StepId> {
        while self.plan.written_by(step).is_none() {
            let earlier = self.after[step.0].iter().map(|edge| edge.from);
            step = earlier.max_by_key(|step| self.slots[step.0])?;
        }
        Some(step)
    }

    /// How many waves must lie between an edge's ends.
    fn distance(&self, step: StepId, edge: &Edge) -> i64 {
        let plan = self.plan;
        let is_gate = |step: StepId| plan.awaited_by(step).is_some();
        let is_apart = match (edge.reason, &plan[edge.from].action) {
            // A Job is healthy only when it is done, and this one may be waiting to patch the configuration.
            (_, Action::Wait(Condition::PodsCreated(job))) if plan[*job].is("batch", "Job") => {
                false
            }
            (Reason::GoesAhead { .. }, from) => !matches!(from, Action::Group(_)),
            // A controller must first make the CRD, or load the policy.
            (Reason::Definition, from) => matches!(from, Action::Apply(_)),
            (Reason::Policy, _) => edge.basis > Basis::Guessed,
            _ => false,
        };
        i64::from(is_gate(step) || is_gate(edge.from) || is_apart)
    }

    /// The first wave that each step can have, and the last wave of each of the user's.
    fn earliest(&self, steps: &[StepId]) -> (Vec<i64>, BTreeMap<Slot, i64>) {
        let mut waves = vec![BEFORE_ALL; self.slots.len()];
        let (mut ends, mut end) = (BTreeMap::new(), BEFORE_ALL);
        for steps in steps.chunk_by(|a, b| self.slots[a.0] == self.slots[b.0]) {
            let slot = self.slots[steps[0].0];
            if slot.0 != Phase::Sync {
                continue;
            }
            let start = slot.1.max(end + 1);
            for &step in steps {
                for edge in &self.after[step.0] {
                    waves[step.0] =
                        waves[step.0].max(waves[edge.from.0] + self.distance(step, edge));
                }
                if self.plan.written_by(step).is_some() {
                    waves[step.0] = waves[step.0].max(start);
                    end = end.max(waves[step.0]);
                }
            }
            ends.insert(slot, end);
        }
        (waves, ends)
    }

    /// The wave that each object should have, if what follows it allows. Argo CD waits for each wave's
    /// health, so whatever has one goes last, unless a gate needs it. A configuration goes with its server.
    fn wishes(&self, earliest: &[i64], ends: &BTreeMap<Slot, i64>) -> Vec<i64> {
        let plan = self.plan;
        let mut is_followed = vec![false; self.slots.len()];
        for &step in plan.order.iter().rev() {
            if is_followed[step.0] || plan.written_by(step).is_some() {
                self.after[step.0]
                    .iter()
                    .for_each(|edge| is_followed[edge.from.0] = true);
            }
        }
        let gates = plan
            .graph
            .ids()
            .filter(|step| is_followed[step.0] && plan.awaited_by(*step).is_some());
        let is_needed = plan.graph.ancestors(gates, |_| true);
        let end = |step: StepId| ends.get(&self.slots[step.0]).copied().unwrap_or(BEFORE_ALL);
        let mut wishes = earliest.to_vec();
        for (id, object) in plan.bundle.each() {
            // A claim is not healthy before a pod uses it.
            let step = plan.step_of(id);
            if object.is("", "PersistentVolumeClaim") || has_health(object) && !is_needed[step.0] {
                wishes[step.0] = end(step);
            }
        }
        for webhook in &plan.webhooks {
            if let Some(step) = webhook
                .registration
                .filter(|id| plan[*id].is_configuration())
                .map(|id| plan.step_of(id))
            {
                let servers = webhook
                    .server
                    .workloads
                    .iter()
                    .map(|id| wishes[plan.step_of(*id).0]);
                wishes[step.0] = servers.fold(wishes[step.0], i64::max).min(end(step));
            }
        }
        wishes
    }

    /// Moves each object as near to its wish as is in time for what follows it. Returns the objects'
    /// waves, and for each step that anything follows, the last wave that it could have.
    fn latest(
        &self,
        steps: &[StepId],
        earliest: &[i64],
        wishes: &[i64],
    ) -> (Vec<i64>, Vec<Option<i64>>) {
        let (mut waves, mut latest) = (earliest.to_vec(), vec![None::<i64>; self.slots.len()]);
        let objects = self
            .plan
            .bundle
            .each()
            .map(|(id, _)| earliest[self.plan.step_of(id).0]);
        let end = objects.fold(0, i64::max);
        for &step in steps.iter().rev() {
            let wave = match self.slots[step.0].0 {
                _ if self.plan.written_by(step).is_none() => latest[step.0],
                Phase::Sync => {
                    waves[step.0] =
                        waves[step.0].max(wishes[step.0].min(latest[step.0].unwrap_or(i64::MAX)));
                    Some(waves[step.0])
                }
                // A PostSync hook starts after every wave, so a gate may have a last one to itself.
                Phase::PostSync => Some(end + 2),
                Phase::Never | Phase::PreSync => None,
            };
            let Some(wave) = wave else { continue };
            for edge in self.after[step.0]
                .iter()
                .filter(|edge| self.slots[edge.from.0].0 != Phase::PostSync)
            {
                let limit = wave - self.distance(step, edge);
                latest[edge.from.0] =
                    Some(latest[edge.from.0].map_or(limit, |known| known.min(limit)));
            }
        }
        (waves, latest)
    }
}

/// Whether Argo CD may wait for it to turn healthy, for as long as something else is missing. A CRD
/// is left out, as it needs nothing, and a gate may need it for a dry run.
fn has_health(object: &Object) -> bool {
    let is_balancer = || object.manifest.raw.value()["spec"]["type"] == "LoadBalancer";
    match (&*object.manifest.group, &*object.manifest.kind) {
        ("", "Service") => is_balancer(),
        ("networking.k8s.io", "Ingress")
        | ("autoscaling" | "policy" | "apiregistration.k8s.io", _) => true,
        _ => object.pods.is_some() || object.is_custom(),
    }
}

fn rules(webhook: &KnownWebhook) -> &[Rule] {
    let coverage = webhook.coverage();
    coverage.map_or(&[], |coverage| &coverage.rules)
}

fn is_wildcard(webhook: &KnownWebhook) -> bool {
    let mut groups = rules(webhook).iter().flat_map(|rule| &rule.api_groups);
    groups.any(|group| group == "*")
}

fn blocks_jobs(webhook: &KnownWebhook) -> bool {
    let jobs = Resource::new("batch", "v1", "jobs", "Job", true);
    let mut rules = rules(webhook).iter();
    !webhook.fails_open() && rules.any(|rule| covers(rule, &jobs, Operation::Create))
}

/// The phase and wave as Argo CD reads them. Its own annotations win over Helm's.
fn annotated(object: &Object) -> Result<(Phase, Option<i64>), Error> {
    #[derive(Default, Deserialize)]
    struct Metadata {
        metadata: Value,
    }
    let Metadata { metadata } = object.manifest.raw.decode().unwrap_or_default();
    let annotations = &metadata["annotations"];
    let helm = annotations["helm.sh/hook"].as_str();
    let phase = match annotations[HOOK].as_str().or(helm) {
        None | Some("crd-install") => Phase::Sync,
        Some(hooks) => {
            let phases = hooks.split(',').filter_map(|hook| match hook.trim() {
                "PreSync" | "pre-install" | "pre-upgrade" => Some(Phase::PreSync),
                "Sync" => Some(Phase::Sync),
                "PostSync" | "post-install" | "post-upgrade" => Some(Phase::PostSync),
                _ => None,
            });
            phases.min().unwrap_or(Phase::Never)
        }
    };
    let number = |value: &Value| value.as_str()?.parse::<i32>().ok();
    let wave = match &annotations[WAVE] {
        Value::Null => number(&annotations["helm.sh/hook-weight"]),
        wave => Some(number(wave).ok_or_else(|| {
            let reason = format!("{WAVE} must be a whole number in quotes");
            Error::file(&object.manifest.place, None, reason)
        })?),
    };
    Ok((phase, wave.map(i64::from)))
}
