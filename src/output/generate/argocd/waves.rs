//! Gives each object and each gate a sync wave.
//!
//! Argo CD applies a wave in its own order of kinds, and starts the next once all in it is healthy.
//! Each of the user's waves is split into as few as the plan needs, and later ones move up to make
//! room. Waves that already satisfy the plan therefore stay as they are.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use crate::bundle::{Action, Edge, Gate, Object, Plan, Reason, StepId};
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
    /// The indices of the gates to wait for in each wave.
    pub gates: BTreeMap<i64, BTreeSet<usize>>,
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
        steps.sort_by_key(|step| order.slots[*step]);
        let (mut waves, ends) = order.earliest(&steps);
        let latest = order.latest(&steps, &waves);
        let mut gates: BTreeMap<i64, BTreeSet<usize>> = BTreeMap::new();
        let awaited = plan.gates.iter().enumerate();
        let awaited: Vec<_> = awaited.filter(|it| latest[it.1.step].is_some()).collect();

        // A claim is not healthy before a pod uses it, and a configuration whose server is still to
        // come would block the gates of earlier waves. Both go as late as they may.
        for (step, followers) in plan.followers().iter().enumerate().take(plan.objects.len()) {
            let object = &plan.objects[step];
            let is_gate = |step: &StepId| matches!(plan.steps[*step].action, Action::Works(_));
            let limit = if object.is("", "PersistentVolumeClaim") {
                latest[step].unwrap_or(waves[step])
            } else if is_configuration(object) && followers.iter().all(is_gate) {
                let awaited = followers.iter().filter(|gate| latest[**gate].is_some());
                let before = awaited.map(|gate| waves[*gate] - 1).min();
                before.unwrap_or(i64::MAX)
            } else {
                continue;
            };
            let end = ends.get(&order.slots[step]).copied().unwrap_or(BEFORE_ALL);
            waves[step] = waves[step].max(limit.min(end));
        }
        for (index, gate) in awaited {
            let wave = latest[gate.step].unwrap_or_default();
            gates.entry(wave).or_default().insert(index);
            // The webhook would refuse its own gate until it works. A Job goes before a
            // configuration of the same wave, so one there gets in, and holds that wave.
            if let Some(configuration) = gate.registration
                && blocks_jobs(gate)
                && waves[configuration] == waves[gate.step] - 1
            {
                gates.entry(waves[configuration]).or_default().insert(index);
            }
        }
        let in_sync = |step: StepId| (order.slots[step].0 == Phase::Sync).then(|| waves[step]);
        Ok(Self {
            objects: (0..plan.objects.len()).map(in_sync).collect(),
            gates,
            warnings: order.warnings,
        })
    }
}

impl<'a> Order<'a> {
    fn of(plan: &'a Plan) -> Result<Self, Error> {
        let mut order = Self {
            plan,
            slots: vec![(Phase::PreSync, BEFORE_ALL); plan.steps.len()],
            after: vec![Vec::new(); plan.steps.len()],
            warnings: Vec::new(),
        };
        for &step in &plan.order {
            let edges = &plan.steps[step].after;
            match plan.objects.get(step) {
                Some(object) => order.place(step, object)?,
                None => {
                    let latest = edges.iter().map(|edge| order.slots[edge.from]).max();
                    order.slots[step] = order.slots[step].max(latest.unwrap_or(order.slots[step]));
                    order.after[step].clone_from(edges);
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
        for edge in &self.plan.steps[step].after {
            let from = &self.plan.steps[edge.from];
            let is_group = edge.reason.is_admission() && matches!(from.action, Action::All(_));
            if is_group && self.slots[edge.from] > slot {
                edges.extend(&from.after);
            } else {
                edges.push(*edge);
            }
        }
        if phase == Phase::Sync && wave.is_none() {
            for edge in edges.iter().filter(|edge| !edge.reason.is_guess()) {
                if self.slots[edge.from].0 == Phase::Sync {
                    slot = slot.max(self.slots[edge.from]);
                }
            }
        }
        self.slots[step] = slot;
        for edge in edges {
            if self.slots[edge.from] <= slot {
                self.after[step].push(edge);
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
        let is_fatal = match (edge.reason, &plan.steps[edge.from].action) {
            (Reason::Intercepts(_), Action::Works(gate)) => {
                let gate = &plan.gates[*gate];
                let registered = gate.registration.map(|step| self.slots[step]);
                let blocks = !gate.fails_open() && registered <= Some(self.slots[step]);
                let in_sync = [step, edge.from].map(|step| self.slots[step].0) == [Phase::Sync; 2];
                blocks || (in_sync && !is_wildcard(gate))
            }
            (Reason::Converts | Reason::Serves, _) => true,
            (Reason::GoesAhead { fails_open }, _) if !fails_open => true,
            (Reason::MayIntercept | Reason::MayConvert, _) => false,
            _ => return Ok(()),
        };
        let (object, why) = (&plan.objects[step], edge.reason.words().1);
        let mut text = format!(
            "{object} should come after {} ({why}), but waves or hooks put it before",
            plan.describe(edge.from)
        );
        if let Some(last) = self.last_object(edge.from) {
            text += &format!(" {}", plan.objects[last]);
            if is_fatal && self.slots[last].0 == Phase::PostSync {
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

    /// The object that makes a step as late as it is.
    fn last_object(&self, mut step: StepId) -> Option<StepId> {
        while step >= self.plan.objects.len() {
            let earlier = self.after[step].iter().map(|edge| edge.from);
            step = earlier.max_by_key(|step| self.slots[*step])?;
        }
        Some(step)
    }

    /// How many waves must lie between an edge's ends.
    fn distance(&self, step: StepId, edge: &Edge) -> i64 {
        let steps = &self.plan.steps;
        let is_gate = |step: StepId| matches!(steps[step].action, Action::Works(_));
        let goes_ahead = match (edge.reason, &steps[edge.from].action) {
            // A Job is healthy only when it is done, and this one may be waiting to patch the configuration.
            (_, Action::PodsCreated(job)) if self.plan.objects[*job].is("batch", "Job") => false,
            (reason, _) => matches!(reason, Reason::GoesAhead { .. }),
        };
        i64::from(is_gate(step) || is_gate(edge.from) || goes_ahead)
    }

    /// The first wave that each step can have, and the last wave of each of the user's.
    fn earliest(&self, steps: &[StepId]) -> (Vec<i64>, BTreeMap<Slot, i64>) {
        let mut waves = vec![BEFORE_ALL; self.slots.len()];
        let (mut ends, mut end) = (BTreeMap::new(), BEFORE_ALL);
        for steps in steps.chunk_by(|a, b| self.slots[*a] == self.slots[*b]) {
            let slot = self.slots[steps[0]];
            if slot.0 != Phase::Sync {
                continue;
            }
            let start = slot.1.max(end + 1);
            for &step in steps {
                for edge in &self.after[step] {
                    waves[step] = waves[step].max(waves[edge.from] + self.distance(step, edge));
                }
                if step < self.plan.objects.len() {
                    waves[step] = waves[step].max(start);
                    end = end.max(waves[step]);
                }
            }
            ends.insert(slot, end);
        }
        (waves, ends)
    }

    /// The last wave in which each step is in time for what follows it, if anything does.
    fn latest(&self, steps: &[StepId], waves: &[i64]) -> Vec<Option<i64>> {
        let mut latest: Vec<Option<i64>> = vec![None; self.slots.len()];
        let objects = self.plan.objects.len();
        let end = waves
            .iter()
            .take(objects)
            .max()
            .map_or(0, |end| *end.max(&0));
        for &step in steps.iter().rev() {
            let own = match self.slots[step].0 {
                _ if step >= objects => latest[step],
                Phase::Sync => Some(waves[step]),
                // A PostSync hook starts after every wave, so a gate may have a last one to itself.
                Phase::PostSync => Some(end + 2),
                Phase::Never | Phase::PreSync => None,
            };
            let Some(own) = own else { continue };
            for edge in &self.after[step] {
                if self.slots[edge.from].0 != Phase::PostSync {
                    let wave = own - self.distance(step, edge);
                    latest[edge.from] = Some(latest[edge.from].map_or(wave, |it| it.min(wave)));
                }
            }
        }
        latest
    }
}

fn is_configuration(object: &Object) -> bool {
    object.registers().is_some() && object.manifest.group == "admissionregistration.k8s.io"
}

fn rules(gate: &Gate) -> &[Rule] {
    let coverage = gate.webhook.as_ref().and_then(|webhook| webhook.coverage());
    coverage.map_or(&[], |coverage| &coverage.rules)
}

fn is_wildcard(gate: &Gate) -> bool {
    let mut groups = rules(gate).iter().flat_map(|rule| &rule.api_groups);
    groups.any(|group| group == "*")
}

fn blocks_jobs(gate: &Gate) -> bool {
    let jobs = Resource::new("batch", "v1", "jobs", "Job", true);
    let mut rules = rules(gate).iter();
    !gate.fails_open() && rules.any(|rule| covers(rule, &jobs, Operation::Create))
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
