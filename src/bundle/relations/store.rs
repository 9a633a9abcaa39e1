//! Relations between objects, webhooks and groups of them.

use std::collections::HashMap;

use super::kind::{Basis, Reason};
use crate::bundle::objects::ObjectId;
use crate::bundle::webhooks::WebhookId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Object(ObjectId),
    Webhook(WebhookId),
    /// An index into `Dependencies::groups`. Where many things depend on the same many, a group
    /// makes their relations a sum and not a product.
    Group(usize),
}

impl From<ObjectId> for Node {
    fn from(id: ObjectId) -> Self {
        Self::Object(id)
    }
}

impl From<WebhookId> for Node {
    fn from(id: WebhookId) -> Self {
        Self::Webhook(id)
    }
}

/// `from` depends on `to`.
#[derive(Clone, Copy, Debug)]
pub struct Relation {
    pub from: Node,
    pub to: Node,
    pub reason: Reason,
    pub basis: Basis,
}

#[derive(Default)]
pub struct Dependencies {
    pub all: Vec<Relation>,
    /// The name of each group. A group depends on its members.
    pub groups: Vec<String>,
    group_by_name: HashMap<String, usize>,
}

impl Dependencies {
    pub fn add<To: Into<Node>>(
        &mut self,
        from: impl Into<Node>,
        to: impl IntoIterator<Item = To>,
        reason: Reason,
        basis: Basis,
    ) {
        let from = from.into();
        let others = to.into_iter().map(To::into).filter(|to| *to != from);
        self.all.extend(others.map(|to| Relation {
            from,
            to,
            reason,
            basis,
        }));
    }

    /// The group with this name, and whether it is new and so has no members yet.
    pub fn named_group(&mut self, name: String) -> (Node, bool) {
        let next = self.groups.len();
        let index = *self.group_by_name.entry(name.clone()).or_insert(next);
        self.groups.extend((index == next).then_some(name));
        (Node::Group(index), index == next)
    }

    /// What stands for all of `members`, or `None` if there are none. The name identifies the group.
    pub fn group<Member: Into<Node> + Copy>(
        &mut self,
        name: impl FnOnce() -> String,
        members: &[Member],
    ) -> Option<Node> {
        if members.len() < 2 {
            return members.first().map(|only| (*only).into());
        }
        let (group, is_new) = self.named_group(name());
        if is_new {
            self.add(
                group,
                members.iter().copied(),
                Reason::Part,
                Basis::Declared,
            );
        }
        Some(group)
    }
}
