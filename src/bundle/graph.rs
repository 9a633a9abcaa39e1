//! Steps and edges, and the walks over them. None recurses, since a chain may be as long as the bundle.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::ops::Index;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::objects::ObjectId;
use super::relations::kind::{Basis, Reason, Signal};
use super::webhooks::WebhookId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Condition {
    WebhookReady(WebhookId),
    /// The API server serves the kind of this CRD.
    Established(ObjectId),
    /// The controller of this workload has created its pods.
    PodsCreated(ObjectId),
    /// This Service has a ready endpoint.
    Serving(ObjectId),
    /// This policy has taken effect.
    InEffect(ObjectId, Signal),
    /// This object no longer exists, and nor does what it owned.
    Gone(ObjectId),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Apply(ObjectId),
    Delete(ObjectId),
    /// A removal leaves this object alone.
    Keep(ObjectId),
    Wait(Condition),
    /// Nothing to do. Where many steps follow the same many, this makes their edges a sum and not a product.
    Group(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Edge {
    pub from: StepId,
    pub reason: Reason,
    pub basis: Basis,
}

impl Edge {
    pub fn new(from: StepId, reason: Reason, basis: Basis) -> Self {
        Self {
            from,
            reason,
            basis,
        }
    }

    pub fn part(from: StepId) -> Self {
        Self::new(from, Reason::Part, Basis::Declared)
    }
}

#[derive(Clone, Debug)]
pub struct Step {
    pub action: Action,
    pub after: Vec<Edge>,
}

/// How readily an edge gives way to break a cycle, from the first to go to one that never does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    Preference,
    WeakGuess,
    Guess,
    Admission,
    Firm,
}

/// Each step with the edge by which it follows the next. The last follows the first.
pub type Cycle = Vec<(StepId, Edge)>;

pub struct Sorted {
    /// Every step, each after all that it follows.
    pub order: Vec<StepId>,
    /// The edges that gave way, each with the step that had it.
    pub dropped: Vec<(StepId, Edge)>,
}

#[derive(Default)]
pub struct Graph {
    steps: Vec<Step>,
    by_action: HashMap<Action, StepId>,
}

impl Index<StepId> for Graph {
    type Output = Step;

    fn index(&self, id: StepId) -> &Step {
        &self.steps[id.0]
    }
}

impl Graph {
    pub fn size(&self) -> usize {
        self.steps.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = StepId> + use<> {
        (0..self.steps.len()).map(StepId)
    }

    pub fn find(&self, action: &Action) -> Option<StepId> {
        self.by_action.get(action).copied()
    }

    /// The one step with this action. If there is none yet, it is made to follow `after`.
    pub fn step(&mut self, action: Action, after: &[Edge]) -> StepId {
        self.find(&action).unwrap_or_else(|| {
            let id = self.push(action.clone(), after.to_vec());
            self.by_action.insert(action, id);
            id
        })
    }

    /// A new group, whatever others have its name.
    pub fn group(&mut self, name: String, after: Vec<Edge>) -> StepId {
        self.push(Action::Group(name), after)
    }

    fn push(&mut self, action: Action, after: Vec<Edge>) -> StepId {
        self.steps.push(Step { action, after });
        StepId(self.steps.len() - 1)
    }

    pub fn follow(&mut self, step: StepId, edge: Edge) {
        self.steps[step.0].after.push(edge);
    }

    pub fn retain_edges(&mut self, step: StepId, keeps: impl Fn(&Edge) -> bool) {
        self.steps[step.0].after.retain(keeps);
    }

    /// For each step, the steps that follow it directly, each with its edge.
    pub fn followers(&self) -> Vec<Vec<(StepId, Edge)>> {
        let mut followers = vec![Vec::new(); self.size()];
        for id in self.ids() {
            for edge in &self[id].after {
                followers[edge.from.0].push((id, *edge));
            }
        }
        followers
    }

    /// For each step, whether it is one of `roots`, or comes before one by the edges that `counts`.
    pub fn ancestors(
        &self,
        roots: impl IntoIterator<Item = StepId>,
        counts: impl Fn(&Edge) -> bool,
    ) -> Vec<bool> {
        let mut seen = vec![false; self.size()];
        let mut pending = Vec::from_iter(roots);
        while let Some(step) = pending.pop() {
            if !std::mem::replace(&mut seen[step.0], true) {
                let edges = self[step].after.iter().filter(|edge| counts(edge));
                pending.extend(edges.map(|edge| edge.from));
            }
        }
        seen
    }

    /// An edge that holds a step for a group, as one edge from each member. Any other stays as it is.
    pub fn flatten(&self, edge: Edge) -> Vec<Edge> {
        let (mut flat, mut pending) = (Vec::new(), vec![edge]);
        while let Some(edge) = pending.pop() {
            let from = &self[edge.from];
            if !edge.reason.is_hold() || !matches!(from.action, Action::Group(_)) {
                flat.push(edge);
                continue;
            }
            pending.extend(from.after.iter().rev().map(|member| match member.reason {
                Reason::Part => Edge::new(member.from, edge.reason, edge.basis),
                _ => *member,
            }));
        }
        flat
    }

    /// Orders the steps, by id where edges leave a choice. Where a cycle leaves no step free, the step
    /// that is held most weakly loses the edges that hold it, and no others are dropped.
    pub fn sort(&mut self, strength: impl Fn(&Edge) -> Strength) -> Result<Sorted, Cycle> {
        let links = self
            .ids()
            .flat_map(|id| self[id].after.iter().map(move |edge| (id.0, edge.from.0)));
        let component = components(self.size(), links);
        let strength = |step: StepId, edge: &Edge| match component[step.0] == component[edge.from.0]
        {
            true => strength(edge),
            false => Strength::Firm,
        };
        // For each step, how many of its edges of each strength are not met yet.
        let mut unmet = vec![[0_u32; Strength::Firm as usize + 1]; self.size()];
        for id in self.ids() {
            for edge in &self[id].after {
                unmet[id.0][strength(id, edge) as usize] += 1;
            }
        }
        let strongest = |counts: &[u32]| counts.iter().rposition(|count| *count > 0);
        // These steps take no time to speak of, as a rule, so they do not reorder the files.
        let entry = |id: StepId, counts: &[u32]| {
            let is_brief = matches!(
                self[id].action,
                Action::Group(_) | Action::Wait(Condition::Established(_) | Condition::Gone(_))
            );
            Reverse((strongest(counts), !is_brief, id))
        };
        let mut queue: BinaryHeap<_> = self.ids().map(|id| entry(id, &unmet[id.0])).collect();
        let (followers, mut is_placed) = (self.followers(), vec![false; self.size()]);
        let (mut order, mut dropped) = (Vec::with_capacity(self.size()), Vec::new());
        while let Some(Reverse((held_by, _, id))) = queue.pop() {
            if is_placed[id.0] {
                continue;
            } else if held_by == Some(Strength::Firm as usize) {
                let blocks = |step, edge: &Edge| {
                    !is_placed[edge.from.0] && strength(step, edge) == Strength::Firm
                };
                return Err(self.cycle_from(id, blocks));
            }
            let early = self[id].after.iter().filter(|edge| !is_placed[edge.from.0]);
            dropped.extend(early.map(|edge| (id, *edge)));
            is_placed[id.0] = true;
            order.push(id);
            for (follower, edge) in &followers[id.0] {
                let counts = &mut unmet[follower.0];
                let before = strongest(counts);
                counts[strength(*follower, edge) as usize] -= 1;
                queue.extend((strongest(counts) != before).then(|| entry(*follower, counts)));
            }
        }
        for (step, edge) in &dropped {
            self.retain_edges(*step, |kept| kept != edge);
        }
        Ok(Sorted { order, dropped })
    }

    /// The cycle that `start` leads into, beginning with its first step. Every step on the way has an edge that `blocks`.
    fn cycle_from(&self, start: StepId, blocks: impl Fn(StepId, &Edge) -> bool) -> Cycle {
        let (mut path, mut places, mut step) = (VecDeque::new(), HashMap::new(), start);
        while !places.contains_key(&step)
            && let Some(edge) = self[step].after.iter().find(|edge| blocks(step, edge))
        {
            places.insert(step, path.len());
            path.push_back((step, *edge));
            step = edge.from;
        }
        path.drain(..places.get(&step).copied().unwrap_or_default());
        let first = (0..path.len()).min_by_key(|place| path[*place].0);
        path.rotate_left(first.unwrap_or_default());
        path.into()
    }
}

/// The strongly connected component of each node. A link never leads to a component with a higher number.
pub fn components(nodes: usize, links: impl Iterator<Item = (usize, usize)>) -> Vec<usize> {
    let mut graph: DiGraph<(), ()> = DiGraph::new();
    (0..nodes).for_each(|_| _ = graph.add_node(()));
    graph.extend_with_edges(links.map(|(from, to)| (NodeIndex::new(from), NodeIndex::new(to))));
    let mut numbers = vec![0; nodes];
    for (number, members) in kosaraju_scc(&graph).into_iter().enumerate() {
        members
            .iter()
            .for_each(|node| numbers[node.index()] = number);
    }
    numbers
}
