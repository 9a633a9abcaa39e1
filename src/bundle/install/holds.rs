//! Holds each object for the webhooks that would see it, and each configuration for what it would block.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::ranks::{Ranks, is_need};
use super::steps::of_webhook;
use crate::bundle::graph::{Action, Condition, Edge, StepId};
use crate::bundle::objects::ObjectId;
use crate::bundle::plan::{Bypass, Plan};
use crate::bundle::rbac::READ;
use crate::bundle::relations::interception::Interceptions;
use crate::bundle::relations::kind::{Basis, Reason, Through};
use crate::bundle::webhooks::{KnownWebhook, WebhookId};

/// Webhooks that see the same objects.
#[derive(Default)]
struct Class {
    /// In the order that they start.
    members: Vec<WebhookId>,
    /// What stands for the first member, for the first two, and so on as far as has been asked for.
    prefixes: Vec<StepId>,
    all: Option<StepId>,
    /// What goes ahead of a member and of all later ones, by that member's place.
    ahead: BTreeMap<usize, Vec<StepId>>,
    /// The first object that it holds, of each resource and namespace. No workload is among them.
    held: HashMap<[String; 3], ObjectId>,
}

struct Holds<'a> {
    plan: &'a mut Plan,
    classes: Vec<Class>,
    /// The Services through which webhooks are called, by the workloads behind them.
    services: HashMap<ObjectId, BTreeSet<ObjectId>>,
    /// For each step, whether a webhook needs it by more than a guess.
    is_surely_needed: Vec<bool>,
    /// The groups, resources and namespaces in which some server may read, as RBAC spells them.
    readable: HashSet<[String; 3]>,
}

/// `breaks_stalls`: whether a configuration that is held for its server can still be sent if that server stalls.
pub fn add(plan: &mut Plan, interceptions: &Interceptions, ranks: &Ranks, breaks_stalls: bool) {
    let mut holds = Holds::new(plan, interceptions, ranks);
    let mut groups: HashMap<Vec<Edge>, StepId> = HashMap::new();
    for (object, seen_by) in (0..).map(ObjectId).zip(&interceptions.seen_by) {
        let step = holds.plan.step_of(object);
        let hold = |&(class, through)| holds.hold(object, class, through, ranks);
        let edges: Vec<Edge> = seen_by.iter().filter_map(hold).collect();
        let graph = &mut holds.plan.graph;
        match edges[..] {
            [] => {}
            [only] => graph.follow(step, only),
            [first, ..] => {
                let name = || "the webhooks that would see the same objects".to_owned();
                let group = groups.entry(edges);
                let group = group.or_insert_with_key(|edges| graph.group(name(), edges.clone()));
                graph.follow(step, Edge::new(*group, first.reason, first.basis));
            }
        }
    }
    for class in std::mem::take(&mut holds.classes) {
        holds.register_after_needs(&class);
        let could_stall = holds.first_readable(&class).filter(|_| breaks_stalls);
        for &webhook in &class.members {
            holds.register_with_server(webhook, could_stall);
        }
    }
}

/// A webhook with no rules yet holds nothing in its own server's namespace but custom resources.
pub fn is_exempt(plan: &Plan, object: ObjectId, webhook: &KnownWebhook) -> bool {
    let object = &plan[object];
    let mut homes = (webhook.server.workloads.iter()).map(|id| plan[*id].scope());
    webhook.lacks_rules() && !object.is_custom() && homes.any(|home| home == object.scope())
}

impl<'a> Holds<'a> {
    fn new(plan: &'a mut Plan, interceptions: &Interceptions, ranks: &Ranks) -> Self {
        let class = |members: &Vec<WebhookId>| {
            let mut members = members.clone();
            members.retain(|id| {
                let webhook = &plan[*id];
                let lets_through = webhook.fails_open() || webhook.webhook.is_none();
                !(lets_through && webhook.is_switched_off(&plan.bundle))
            });
            members.sort_by_key(|id| ranks.of_webhook(*id));
            Class {
                members,
                ..Class::default()
            }
        };
        let mut services: HashMap<_, BTreeSet<_>> = HashMap::new();
        for server in plan.webhooks.iter().map(|webhook| &webhook.server) {
            for workload in &server.workloads {
                services
                    .entry(*workload)
                    .or_default()
                    .extend(&server.services);
            }
        }
        let servers = services.keys().map(|server| &plan[*server]);
        let unknown = servers.filter(|server| plan.rbac.is_elsewhere(server));
        let mut readable: HashSet<_> = unknown
            .map(|server| ["", "configmaps", server.scope()].map(String::from))
            .collect();
        for grant in services
            .keys()
            .flat_map(|server| plan.rbac.grants(&plan[*server]))
        {
            let namespace = grant.namespace.as_deref().unwrap_or("*");
            for rule in grant.rules.iter() {
                for (group, plural) in rule
                    .named()
                    .filter(|(group, plural)| rule.allows(READ, group, plural))
                {
                    readable.insert([group, plural, namespace].map(String::from));
                }
            }
        }
        let webhooks =
            (0..plan.webhooks.len()).map(|index| of_webhook(&plan.bundle, WebhookId(index)));
        let is_sure = |edge: &Edge| is_need(edge) && edge.basis > Basis::Guessed;
        Self {
            classes: interceptions.classes.iter().map(class).collect(),
            is_surely_needed: plan.graph.ancestors(webhooks, is_sure),
            readable,
            services,
            plan,
        }
    }

    /// The edge from those of a class that start before the object is needed. It goes ahead of the rest.
    fn hold(
        &mut self,
        object: ObjectId,
        class: usize,
        through: Through,
        ranks: &Ranks,
    ) -> Option<Edge> {
        let (step, members) = (self.plan.step_of(object), &self.classes[class].members);
        if is_exempt(self.plan, object, &self.plan[*members.first()?]) {
            self.plan.unseen.insert(object);
            return None;
        }
        let earlier = members.partition_point(|id| ranks.of_webhook(*id) < ranks.of_step(step));
        if let Some(&webhook) = members.get(earlier) {
            self.plan.unseen.insert(object);
            if through != Through::UnknownRules {
                self.bypass(object, webhook, through, (class, earlier));
            }
        } else if let (Through::Itself, held) = (through, &self.plan[object])
            && held.pods.is_none()
        {
            let key = [&held.resource.group, &held.resource.plural, held.scope()];
            self.classes[class]
                .held
                .entry(key.map(String::from))
                .or_insert(object);
        }
        let basis = match through {
            Through::UnknownRules => Basis::Guessed,
            _ => Basis::Derived,
        };
        Some(Edge::new(
            self.first_members(class, earlier)?,
            Reason::Intercepts(through),
            basis,
        ))
    }

    /// The step that stands for the first `count` members of a class.
    fn first_members(&mut self, class: usize, count: usize) -> Option<StepId> {
        let (class, Plan { bundle, graph, .. }) = (&mut self.classes[class], &mut *self.plan);
        let member = |id: &WebhookId| Edge::part(of_webhook(bundle, *id));
        if count > 1 && count == class.members.len() {
            let all = || {
                graph.group(
                    format!("{count} webhooks"),
                    class.members.iter().map(member).collect(),
                )
            };
            return Some(*class.all.get_or_insert_with(all));
        }
        for place in class.prefixes.len()..count {
            let next = member(&class.members[place]);
            class.prefixes.push(match class.prefixes.last() {
                Some(&earlier) => graph.group(
                    format!("{} webhooks", place + 1),
                    vec![Edge::part(earlier), next],
                ),
                None => next.from,
            });
        }
        Some(class.prefixes[count.checked_sub(1)?])
    }

    /// Notes that an object goes ahead of a class from some place on, with as much of its start as they would block.
    fn bypass(
        &mut self,
        object: ObjectId,
        webhook: WebhookId,
        through: Through,
        (class, place): (usize, usize),
    ) {
        let mut step = self.plan.step_of(object);
        let basis = match self.is_surely_needed[step.0] {
            true => Basis::Derived,
            false => Basis::Guessed,
        };
        self.plan.bypasses.push(Bypass {
            object,
            webhook,
            basis,
        });
        // A CronJob's pods come when they are due.
        if through != Through::Itself && !self.plan[object].is("batch", "CronJob") {
            step = self.pods_created(object);
        }
        let mut ahead = vec![step];
        if through == Through::Startup {
            ahead.extend(self.serving(object));
        }
        self.classes[class]
            .ahead
            .entry(place)
            .or_default()
            .extend(ahead);
    }

    fn pods_created(&mut self, workload: ObjectId) -> StepId {
        let written = Edge::part(self.plan.step_of(workload));
        (self.plan.graph).step(Action::Wait(Condition::PodsCreated(workload)), &[written])
    }

    /// The waits for a server's Services to have a ready endpoint.
    fn serving(&mut self, workload: ObjectId) -> Vec<StepId> {
        let created = Edge::part(self.pods_created(workload));
        let mut steps = Vec::new();
        for &service in self.services.get(&workload).into_iter().flatten() {
            let written = Edge::part(self.plan.step_of(service));
            let step =
                (self.plan.graph).step(Action::Wait(Condition::Serving(service)), &[written]);
            if !self.plan[step].after.contains(&created) {
                self.plan.graph.follow(step, created);
            }
            steps.push(step);
        }
        steps
    }

    /// Puts each configuration after the objects that go ahead of it.
    fn register_after_needs(&mut self, class: &Class) {
        let mut so_far: Option<StepId> = None;
        for (place, id) in class.members.iter().enumerate() {
            let webhook = &self.plan[*id];
            let fails_open = webhook.fails_open();
            // The old configuration may be what blocks an object, and a new one that fails open cannot.
            let configuration = webhook
                .registration
                .filter(|_| !(fails_open && webhook.replaces_fail_closed));
            let edge = |from| Edge::new(from, Reason::GoesAhead { fails_open }, Basis::Derived);
            if let Some(more) = class.ahead.get(&place) {
                let edges: Vec<Edge> = so_far.iter().chain(more).copied().map(edge).collect();
                so_far = Some(match edges[..] {
                    [only] => only.from,
                    _ => self
                        .plan
                        .graph
                        .group("what servers need and their webhooks cover".into(), edges),
                });
            }
            if let (Some(configuration), Some(ahead)) = (configuration, so_far) {
                self.plan
                    .graph
                    .follow(self.plan.step_of(configuration), edge(ahead));
            }
        }
    }

    /// The first object that a class holds and some server may read, or before that any of a built-in kind.
    fn first_readable(&self, class: &Class) -> Option<ObjectId> {
        let is_readable = |key: &[String; 3]| {
            let mut spellings = (0..8).map(|wild| {
                [0, 1, 2].map(|part| {
                    if wild >> part & 1 == 1 {
                        "*".into()
                    } else {
                        key[part].clone()
                    }
                })
            });
            spellings.any(|spelling| self.readable.contains(&spelling))
        };
        let readable = class
            .held
            .iter()
            .filter(|(key, _)| is_readable(key))
            .map(|(_, id)| *id);
        readable.min_by_key(|id| (self.plan[*id].is_custom(), *id))
    }

    /// A new configuration that fails closed goes no sooner than its server. If it holds something
    /// that a server may read, it waits until its own is ready, so that a stall can be broken.
    fn register_with_server(&mut self, id: WebhookId, readable: Option<ObjectId>) {
        let webhook = self.plan[id].clone();
        let Some(configuration) = webhook
            .registration
            .filter(|id| self.plan[*id].is_configuration())
        else {
            return;
        };
        if webhook.fails_open() || webhook.replaces_fail_closed {
            return;
        }
        let step = self.plan.step_of(configuration);
        for &workload in &webhook.server.workloads {
            let (plan, server) = (&*self.plan, &self.plan[workload]);
            // Such a server may not get ready before it has filled the configuration in.
            if webhook.is_incomplete() && plan.rbac.may_write(server, &plan[configuration]) {
                continue;
            }
            // Most operators read their own custom resources, and start without any. They count
            // only where kubectl would have stored them first.
            let could_be_needed =
                readable.is_some_and(|held| !plan[held].is_custom() || held < configuration);
            let waits = could_be_needed && !webhook.is_switched_off(&plan.bundle);
            let called = Edge::new(plan.step_of(workload), Reason::Called, Basis::Derived);
            self.plan.graph.follow(step, called);
            for serving in if waits {
                self.serving(workload)
            } else {
                Vec::new()
            } {
                let reason = Reason::GoesAhead { fails_open: false };
                self.plan
                    .graph
                    .follow(step, Edge::new(serving, reason, Basis::Guessed));
            }
        }
    }
}
