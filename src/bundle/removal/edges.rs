//! The steps of a removal, and what each must wait for.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::controllers;
use super::marks::Marks;
use crate::bundle::graph::{Action, Condition, Edge, Graph, StepId};
use crate::bundle::objects::{ObjectId, RBAC};
use crate::bundle::plan::Plan;
use crate::bundle::relations::interception::Interceptions;
use crate::bundle::relations::kind::{Basis, Precedence, Reason};
use crate::bundle::relations::store::{Dependencies, Node, Relation};
use crate::bundle::webhooks::{Origin, WebhookId};
use crate::k8s::webhook::Kind;

struct Edges<'a> {
    plan: &'a Plan,
    marks: &'a Marks,
    graph: Graph,
    /// The objects that are not kept.
    removed: Vec<ObjectId>,
    /// For each webhook, the step after which nothing needs it.
    released: Vec<StepId>,
    /// For each group of the relations, the step after which nothing needs its members.
    groups: Vec<StepId>,
    /// The objects that a webhook of the bundle sees go.
    seen: HashSet<ObjectId>,
}

/// Also returns each step that stands for what a class of webhooks sees, with one of that class.
pub fn graph(
    plan: &Plan,
    marks: &Marks,
    dependencies: &Dependencies,
    interceptions: &Interceptions,
) -> (Graph, Vec<(StepId, WebhookId)>) {
    let mut edges = Edges::new(plan, marks, dependencies);
    let classes = edges.after_what_webhooks_see(interceptions);
    edges.after_callers();
    let relations = edges.relevant(dependencies);
    relations
        .iter()
        .for_each(|relation| edges.after_user(relation));

    let finalized = marks.may_be_finalized_in(&plan.bundle);
    let controllers = controllers::all(plan, &finalized);
    let needed = edges.needed(&relations, &controllers);
    edges.after_ordinary_objects(&needed, &controllers);
    for &id in finalized.iter().filter(|id| needed.contains(id)) {
        edges.after_finalizers(id, &controllers);
    }
    edges.around_crds(&controllers);
    edges.dead_first_and_namespaces_last();
    (edges.graph, classes)
}

impl<'a> Edges<'a> {
    fn new(plan: &'a Plan, marks: &'a Marks, dependencies: &Dependencies) -> Self {
        let (mut graph, mut removed) = (Graph::default(), Vec::new());
        for (id, _) in plan.bundle.each() {
            let is_kept = marks.kept.contains(&id);
            graph.step(
                if is_kept {
                    Action::Keep(id)
                } else {
                    Action::Delete(id)
                },
                &[],
            );
            removed.extend((!is_kept).then_some(id));
        }
        for &id in &removed {
            let deleted = Edge::part(plan.step_of(id));
            graph.step(Action::Wait(Condition::Gone(id)), &[deleted]);
        }
        let mut unneeded = |what: &dyn ToString| {
            graph.group(format!("nothing needs {}", what.to_string()), Vec::new())
        };
        Self {
            released: plan.webhooks.iter().map(|known| unneeded(known)).collect(),
            groups: dependencies
                .groups
                .iter()
                .map(|name| unneeded(name))
                .collect(),
            seen: HashSet::new(),
            plan,
            marks,
            graph,
            removed,
        }
    }

    /// `None` for an object that is kept.
    fn gone(&self, id: ObjectId) -> Option<StepId> {
        self.graph.find(&Action::Wait(Condition::Gone(id)))
    }

    /// A kept object and a dead configuration wait for nothing.
    fn follow(&mut self, step: StepId, first: Option<StepId>, why: Precedence, basis: Basis) {
        let is_free = match self.graph[step].action {
            Action::Delete(id) => self.marks.dead.contains(&id) || first == self.gone(id),
            Action::Keep(_) => true,
            _ => false,
        };
        if let Some(first) = first.filter(|_| !is_free) {
            self.graph
                .follow(step, Edge::new(first, Reason::Removal(why), basis));
        }
    }

    fn order(&mut self, first: ObjectId, then: ObjectId, why: Precedence, basis: Basis) {
        self.follow(self.plan.step_of(then), self.gone(first), why, basis);
    }

    /// A step that is done once all of these objects are gone.
    fn all_gone(&mut self, name: &str, objects: &[ObjectId]) -> Option<StepId> {
        let parts = objects
            .iter()
            .filter_map(|id| self.gone(*id))
            .map(Edge::part);
        Some(self.graph.group(name.into(), parts.collect()))
    }

    /// Whether a webhook works now, and the removal takes some of it away.
    fn is_dismantled(&self, id: WebhookId) -> bool {
        let webhook = &self.plan[id];
        let is_dead = (webhook.registration).is_some_and(|id| self.marks.dead.contains(&id));
        webhook.origin != Origin::Foreign && !is_dead
    }

    fn after_what_webhooks_see(
        &mut self,
        interceptions: &Interceptions,
    ) -> Vec<(StepId, WebhookId)> {
        let mut classes: HashMap<usize, (StepId, WebhookId)> = HashMap::new();
        for (class, members) in interceptions.classes.iter().enumerate() {
            let mut members = members.clone();
            members.retain(|id| self.is_dismantled(*id));
            let step = match members[..] {
                [] => continue,
                [only] => self.released[only.0],
                _ => {
                    let name = format!("nothing needs {} webhooks", members.len());
                    self.graph.group(name, Vec::new())
                }
            };
            for id in members.iter().filter(|_| members.len() > 1) {
                self.graph.follow(self.released[id.0], Edge::part(step));
            }
            classes.insert(class, (step, members[0]));
        }
        for id in self.removed.clone() {
            // The API server shows no configuration to a webhook.
            let seen_by = interceptions.seen_by[id.0].iter();
            for (class, _) in seen_by.filter(|_| !self.plan[id].is_configuration()) {
                if let Some(&(step, _)) = classes.get(class) {
                    self.seen.insert(id);
                    self.follow(step, self.gone(id), Precedence::Seen, Basis::Derived);
                }
            }
        }
        classes.into_values().collect()
    }

    /// A registration goes before its server and that one's namespace. The Service outlasts the pods,
    /// so that they answer for as long as they could register themselves again.
    fn after_callers(&mut self) {
        let plan = self.plan;
        for webhook in &plan.webhooks {
            let server = &webhook.server;
            let home = (webhook.service())
                .and_then(|(namespace, _)| plan.bundle.find("", "Namespace", "", namespace));
            for &called in server.services.iter().chain(&server.workloads).chain(&home) {
                if let Some(registration) = webhook.registration {
                    self.order(registration, called, Precedence::Caller, Basis::Declared);
                }
            }
            for &service in &server.services {
                for &workload in &server.workloads {
                    self.order(workload, service, Precedence::User, Basis::Derived);
                }
            }
        }
    }

    /// Leaves out the relations that hold only for an install.
    fn relevant(&self, dependencies: &Dependencies) -> Vec<Relation> {
        let all = dependencies.all.iter();
        let readable: HashSet<Node> = (all.clone())
            .filter(|relation| relation.reason == Reason::Readable)
            .map(|relation| relation.to)
            .collect();
        let holds = |relation: &&Relation| match (relation.to, relation.reason) {
            (_, Reason::Patched) => false,
            (Node::Object(_), Reason::Definition | Reason::Registration | Reason::DependsOn) => {
                true
            }
            (Node::Object(id), _) if self.plan[id].registers().is_some() => false,
            // That a server may read it is too little reason to take it past a webhook.
            (Node::Object(id), reason)
                if reason == Reason::Readable || readable.contains(&relation.from) =>
            {
                !self.seen.contains(&id)
            }
            _ => true,
        };
        all.filter(holds).copied().collect()
    }

    /// What a relation depends on goes after what depends on it.
    fn after_user(&mut self, relation: &Relation) {
        let (
            plan,
            Relation {
                from,
                to,
                reason,
                basis,
            },
        ) = (self.plan, *relation);
        let first = match from {
            Node::Object(id) => self.gone(id),
            Node::Webhook(id) => {
                let registration = plan[id]
                    .registration
                    .filter(|_| reason != Reason::Registration);
                (registration.and_then(|id| self.gone(id))).or(Some(self.released[id.0]))
            }
            Node::Group(index) => Some(self.groups[index]),
        };
        let then = match to {
            Node::Object(id) => plan.step_of(id),
            Node::Webhook(id) => self.released[id.0],
            Node::Group(index) => self.groups[index],
        };
        // A claim does not go while a pod uses it.
        let has_finalizer = |node| {
            matches!(node, Node::Object(id)
                if self.marks.finalized.contains(&id) && !plan[id].is("", "PersistentVolumeClaim"))
        };
        let (why, basis) = match (reason, to) {
            (Reason::Namespace, _) => (Precedence::Content, basis),
            (Reason::Definition, Node::Object(id)) if plan[id].registers().is_some() => {
                (Precedence::Instance, basis)
            }
            (Reason::DependsOn, _) => (Precedence::DependsOn, basis),
            (Reason::Registration, _) | (_, Node::Webhook(_)) => {
                (Precedence::Seen, Basis::Declared)
            }
            _ if has_finalizer(to) && !has_finalizer(from) => (Precedence::UserOfFinalized, basis),
            _ => (Precedence::User, basis),
        };
        self.follow(then, first, why, basis);
    }

    /// The controllers, the webhooks, and all that they need. An account or a role that no workload is
    /// known to use may be a controller's too, and is made to outlast them.
    fn needed(&mut self, relations: &[Relation], controllers: &[ObjectId]) -> HashSet<ObjectId> {
        let mut needs: HashMap<Node, Vec<Node>> = HashMap::new();
        for relation in relations {
            needs.entry(relation.from).or_default().push(relation.to);
        }
        let reached = |mut pending: Vec<Node>| {
            let mut found = HashSet::new();
            while let Some(node) = pending.pop() {
                if found.insert(node) {
                    pending.extend(needs.get(&node).into_iter().flatten());
                }
            }
            found
        };
        let plan = self.plan;
        let used = reached(plan.bundle.workloads().map(|(id, ..)| id.into()).collect());
        let mut unclaimed = self.removed.clone();
        unclaimed.retain(|id| {
            let is_access = plan[*id].manifest.group == RBAC || plan[*id].is("", "ServiceAccount");
            is_access && !controllers.is_empty() && !used.contains(&(*id).into())
        });
        let stopped = self.all_gone("the controllers are gone", controllers);
        for &id in &unclaimed {
            let why = match self.marks.finalized.contains(&id) {
                true => Precedence::UserOfFinalized,
                false => Precedence::User,
            };
            self.follow(plan.step_of(id), stopped, why, Basis::Guessed);
        }
        let webhooks = (0..plan.webhooks.len()).map(WebhookId);
        let webhooks = webhooks
            .filter(|id| self.is_dismantled(*id))
            .map(Node::from);
        let roots = controllers
            .iter()
            .chain(&unclaimed)
            .map(|id| Node::from(*id));
        let needed = reached(roots.chain(webhooks).collect());
        let removed = self.removed.iter().copied();
        removed
            .filter(|id| needed.contains(&(*id).into()))
            .collect()
    }

    /// No manifest shows all that a finalizer or a webhook needs. So of what no controller needs, the
    /// objects with finalizers go first, then those that a webhook sees, and only then all the rest.
    fn after_ordinary_objects(&mut self, needed: &HashSet<ObjectId>, controllers: &[ObjectId]) {
        let plan = self.plan;
        let (mut finalized, mut seen, mut rest) = (Vec::new(), Vec::new(), Vec::new());
        for &id in &self.removed {
            let object = &plan[id];
            let is_container = object.registers().is_some() || object.resource.is_namespace();
            if needed.contains(&id) || is_container {
                rest.push(id);
            } else if self.marks.may_be_finalized(id, object) {
                finalized.push(id);
            } else if self.seen.contains(&id) {
                seen.push(id);
            } else if object.pods.is_none() {
                rest.push(id);
            }
        }
        let first = self.all_gone("the objects that may have finalizers are gone", &finalized);
        // A finalizer may wait for the pods that use its object.
        for &id in seen.iter().filter(|id| plan[**id].pods.is_none()) {
            self.follow(
                plan.step_of(id),
                first,
                Precedence::Finalized,
                Basis::Guessed,
            );
        }
        let second = self.all_gone("the objects that a webhook sees are gone", &seen);
        for id in rest {
            let basis = match needed.contains(&id) || controllers.contains(&id) {
                true => Basis::Derived,
                false => Basis::Guessed,
            };
            self.follow(plan.step_of(id), first, Precedence::Finalized, basis);
            self.follow(plan.step_of(id), second, Precedence::Earlier, basis);
        }
    }

    /// For an object that some controller needs. If it has a finalizer, it goes even ahead of its user.
    fn after_finalizers(&mut self, id: ObjectId, controllers: &[ObjectId]) {
        let is_sure =
            self.marks.finalized.contains(&id) && !self.plan[id].is("", "PersistentVolumeClaim");
        let basis = if is_sure {
            Basis::Derived
        } else {
            Basis::Guessed
        };
        for controller in controllers::of_object(self.plan, controllers, id) {
            self.order(id, controller, Precedence::Finalized, basis);
        }
    }

    /// A server may fail without its CRDs, so those go once it is no longer called. They go while their
    /// controllers run, which can then finalize whatever goes with them.
    fn around_crds(&mut self, controllers: &[ObjectId]) {
        let plan = self.plan;
        let mut configurations: HashMap<ObjectId, BTreeSet<ObjectId>> = HashMap::new();
        for webhook in &plan.webhooks {
            let configuration = webhook
                .registration
                .filter(|id| plan[*id].is_configuration());
            for workload in &webhook.server.workloads {
                configurations
                    .entry(*workload)
                    .or_default()
                    .extend(configuration);
            }
        }
        let mut crds = self.removed.clone();
        crds.retain(|id| plan[*id].registers() == Some(Kind::Conversion));
        for crd in crds {
            for controller in controllers::of_crd(plan, controllers, crd) {
                self.order(crd, controller, Precedence::Finalized, Basis::Guessed);
                for &configuration in configurations.get(&controller).into_iter().flatten() {
                    self.order(configuration, crd, Precedence::User, Basis::Guessed);
                }
            }
        }
    }

    fn dead_first_and_namespaces_last(&mut self) {
        let (plan, dead) = (self.plan, Vec::from_iter(self.marks.dead.clone()));
        let dead = self.all_gone("the dead configurations are gone", &dead);
        for id in self.removed.clone() {
            self.follow(plan.step_of(id), dead, Precedence::Dead, Basis::Derived);
        }
        let (namespaces, others): (Vec<ObjectId>, Vec<ObjectId>) =
            (self.removed.iter()).partition(|id| plan[**id].resource.is_namespace());
        let others = self.all_gone("all but the namespaces is gone", &others);
        for id in namespaces {
            self.follow(
                plan.step_of(id),
                others,
                Precedence::Earlier,
                Basis::Guessed,
            );
        }
    }
}
