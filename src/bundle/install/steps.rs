//! A step for each object, webhook and group, and an edge for each dependency.

use crate::bundle::graph::{Action, Condition, Edge, Graph, StepId};
use crate::bundle::objects::Bundle;
use crate::bundle::relations::kind::Reason;
use crate::bundle::relations::store::{Dependencies, Node};
use crate::bundle::webhooks::WebhookId;

/// The step that waits for a webhook.
pub fn of_webhook(bundle: &Bundle, webhook: WebhookId) -> StepId {
    StepId(bundle.objects.len() + webhook.0)
}

/// `with_readable`: whether a server follows all that it may read in its namespace.
pub fn graph(
    bundle: &Bundle,
    webhooks: usize,
    dependencies: &Dependencies,
    with_readable: bool,
) -> Graph {
    let mut graph = Graph::default();
    for (id, _) in bundle.each() {
        graph.step(Action::Apply(id), &[]);
    }
    for id in (0..webhooks).map(WebhookId) {
        graph.step(Action::Wait(Condition::WebhookReady(id)), &[]);
    }
    let names = dependencies.groups.iter().cloned();
    let groups: Vec<StepId> = names.map(|name| graph.group(name, Vec::new())).collect();
    let step = |node| match node {
        Node::Object(id) => StepId(id.0),
        Node::Webhook(id) => of_webhook(bundle, id),
        Node::Group(index) => groups[index],
    };
    for relation in &dependencies.all {
        let from = match (relation.reason, relation.to) {
            (Reason::Readable, _) if !with_readable => continue,
            (Reason::Definition, Node::Object(crd)) if bundle[crd].registers().is_some() => {
                let established = Action::Wait(Condition::Established(crd));
                graph.step(established, &[Edge::part(step(relation.to))])
            }
            _ => step(relation.to),
        };
        graph.follow(
            step(relation.from),
            Edge::new(from, relation.reason, relation.basis),
        );
    }
    graph
}
