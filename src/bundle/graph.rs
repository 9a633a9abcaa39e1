//! Steps and edges, and the walks over them. None recurses, since a chain may be as long as the bundle.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

/// An index into the steps. The step that applies an object has that object's index.
pub type StepId = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Apply,
    /// The API server serves the kind of this CRD.
    Established(StepId),
    /// The controller of this workload has created its pods.
    PodsCreated(StepId),
    /// This Service has a ready endpoint.
    Serving(StepId),
    /// The gate with this index opens.
    Works(usize),
    /// Nothing to do. Where many steps follow the same many, this makes their edges a sum and not a product.
    All(String),
}

/// The request in which a webhook meets an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Through {
    /// The write of the object.
    Itself,
    /// Its controller's creation of a ReplicaSet or a Pod.
    Pods,
    /// What lies between a server's pod and its Service: binding, status, certificate and endpoints.
    Startup,
}

/// Why one step follows another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    /// The step is a wait for the outcome of the other, or a group that holds it.
    Part,
    LivesIn,
    Defines,
    /// A conversion webhook, for a version that cannot be stored without it.
    Converts,
    /// A conversion webhook, for the storage version.
    MayConvert,
    Serves,
    Intercepts(Through),
    /// The webhook's rules are not known before it runs.
    MayIntercept,
    Uses,
    RunsAs,
    Issues,
    Reads,
    /// The follower is given the address of this Service, or of one that leads to this workload.
    Calls,
    Selects,
    Registers,
    /// It writes the webhook's `caBundle` or rules, or the registration itself.
    Completes,
    /// The follower writes to this registration.
    IsPatched,
    /// The follower is a configuration that would intercept what a webhook needs.
    GoesAhead {
        fails_open: bool,
    },
}

impl Reason {
    /// Whether it is inferred from names and permissions. A guess never makes a bundle be refused.
    pub fn is_guess(self) -> bool {
        matches!(
            self,
            Self::Issues | Self::Reads | Self::Calls | Self::Completes | Self::IsPatched
        )
    }

    /// Whether the follower can be written first, at the price of the webhook not seeing it.
    pub fn is_admission(self) -> bool {
        matches!(
            self,
            Self::Intercepts(_) | Self::MayIntercept | Self::MayConvert
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Edge {
    pub from: StepId,
    pub reason: Reason,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub action: Action,
    pub after: Vec<Edge>,
}

pub struct Graph {
    pub steps: Vec<Step>,
    known: HashMap<Action, StepId>,
}

impl Graph {
    pub fn new(objects: usize) -> Self {
        let apply = Step {
            action: Action::Apply,
            after: Vec::new(),
        };
        Self {
            steps: vec![apply; objects],
            known: HashMap::new(),
        }
    }

    pub fn add(&mut self, action: Action, after: Vec<Edge>) -> StepId {
        self.steps.push(Step { action, after });
        self.steps.len() - 1
    }

    /// The one step with this action. `after` is called only to make it.
    pub fn shared(&mut self, action: Action, after: impl FnOnce(&mut Self) -> Vec<Edge>) -> StepId {
        if let Some(step) = self.known.get(&action) {
            return *step;
        }
        let after = after(self);
        let step = self.add(action.clone(), after);
        self.known.insert(action, step);
        step
    }

    /// A step that stands for all of `members`, or `None` if there are none. `name` identifies it.
    pub fn group(&mut self, name: impl FnOnce() -> String, members: &[StepId]) -> Option<StepId> {
        match members {
            [] => None,
            [only] => Some(*only),
            _ => Some(self.shared(Action::All(name()), |_| edges(members, Reason::Part))),
        }
    }

    pub fn follow(&mut self, step: StepId, from: impl IntoIterator<Item = StepId>, reason: Reason) {
        let others = from.into_iter().filter(|from| *from != step);
        let after = &mut self.steps[step].after;
        after.extend(others.map(|from| Edge { from, reason }));
    }

    /// For each step, whether it is one of `roots` or comes before one.
    pub fn ancestors(&self, roots: impl Iterator<Item = StepId>) -> Vec<bool> {
        self.ancestors_by(roots, |_| true)
    }

    /// The same, by the edges that `counts`.
    pub fn ancestors_by(
        &self,
        roots: impl Iterator<Item = StepId>,
        counts: impl Fn(Reason) -> bool,
    ) -> Vec<bool> {
        let mut seen = vec![false; self.steps.len()];
        let mut pending: Vec<StepId> = roots.collect();
        while let Some(step) = pending.pop() {
            if !std::mem::replace(&mut seen[step], true) {
                let edges = self.steps[step].after.iter();
                pending.extend(
                    edges
                        .filter(|edge| counts(edge.reason))
                        .map(|edge| edge.from),
                );
            }
        }
        seen
    }

    /// `roots` and their ancestors, each after all that it follows, and otherwise by index. Waits
    /// have higher indices than objects, so each comes only when no object can.
    pub fn order(&self, roots: impl Iterator<Item = StepId>) -> Vec<StepId> {
        let wanted = self.ancestors(roots);
        let mut unmet = vec![0; self.steps.len()];
        let mut followers = vec![Vec::new(); self.steps.len()];
        // A group or a CRD's establishment takes no time to speak of, so it does not reorder the file.
        let rank = |id: StepId| {
            let is_brief = matches!(
                self.steps[id].action,
                Action::All(_) | Action::Established(_)
            );
            Reverse((!is_brief, id))
        };
        let mut ready = BinaryHeap::new();
        for (id, step) in self.steps.iter().enumerate().filter(|(id, _)| wanted[*id]) {
            unmet[id] = step.after.len();
            for edge in &step.after {
                followers[edge.from].push(id);
            }
            if step.after.is_empty() {
                ready.push(rank(id));
            }
        }
        let mut order = Vec::new();
        while let Some(Reverse((_, id))) = ready.pop() {
            order.push(id);
            for &follower in &followers[id] {
                unmet[follower] -= 1;
                if unmet[follower] == 0 {
                    ready.push(rank(follower));
                }
            }
        }
        order
    }

    /// The sets of steps that all follow one another by the edges that `counts`: Tarjan's algorithm.
    pub fn knots(&self, counts: impl Fn(&Edge) -> bool) -> Vec<Vec<StepId>> {
        const UNSEEN: usize = usize::MAX;
        const CLOSED: usize = usize::MAX - 1;
        // A step's place on `open`, and the lowest such place that it reaches.
        let mut place = vec![UNSEEN; self.steps.len()];
        let mut lowest = place.clone();
        let (mut open, mut knots) = (Vec::new(), Vec::new());
        for root in 0..self.steps.len() {
            let mut path = Vec::new();
            if place[root] == UNSEEN {
                path.push((root, 0));
            }
            while let Some((step, next)) = path.pop() {
                if next == 0 {
                    (place[step], lowest[step]) = (open.len(), open.len());
                    open.push(step);
                }
                if let Some(edge) = self.steps[step].after.get(next) {
                    path.push((step, next + 1));
                    match place[edge.from] {
                        _ if !counts(edge) => {}
                        UNSEEN => path.push((edge.from, 0)),
                        known => lowest[step] = lowest[step].min(known),
                    }
                } else if lowest[step] == place[step] {
                    let knot = open.split_off(place[step]);
                    for &member in &knot {
                        place[member] = CLOSED;
                    }
                    if knot.len() > 1 {
                        knots.push(knot);
                    }
                } else if let Some(&(parent, _)) = path.last() {
                    lowest[parent] = lowest[parent].min(lowest[step]);
                }
            }
        }
        knots
    }
}

pub fn edges(from: &[StepId], reason: Reason) -> Vec<Edge> {
    from.iter().map(|&from| Edge { from, reason }).collect()
}
