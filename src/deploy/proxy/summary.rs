//! What `run` has to say when its command ends. Progress passes through here on its way out.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use tokio::sync::mpsc::UnboundedSender;

use crate::deploy::events::{Blocker, Event, Note};
use crate::k8s::text::printable;

#[derive(Default)]
pub struct Summary {
    pub revisions: Vec<Revision>,
    /// The order that was planned, whether or not it cost any waiting.
    pub holds: Vec<Hold>,
    /// The last cause of each write or wait that had one, by what was held.
    pub delays: BTreeMap<String, String>,
    /// The last cause of each hold that has not been released, by what it holds.
    pub blockers: BTreeMap<String, Blocker>,
    /// What Helm was told is stored, and is not known to be.
    pub not_stored: Vec<String>,
    pub errors: Vec<String>,
    pub warnings: BTreeSet<String>,
    /// Shown only after a failure.
    pub hints: BTreeSet<String>,
}

/// A revision of a release that Helm began, with the status that its record was last stored with.
#[derive(Clone, Serialize)]
pub struct Revision {
    pub namespace: String,
    pub name: String,
    pub revision: u64,
    pub status: String,
}

#[derive(Serialize)]
pub struct Hold {
    pub objects: Vec<String>,
    pub until: String,
}

pub struct Log {
    events: UnboundedSender<Event>,
    pub summary: RefCell<Summary>,
}

impl Log {
    pub fn new(events: UnboundedSender<Event>) -> Self {
        let summary = RefCell::default();
        Self { events, summary }
    }

    pub fn tell(&self, event: Event) {
        let mut summary = self.summary.borrow_mut();
        match &event {
            Event::Warning(text) => _ = summary.warnings.insert(text.clone()),
            Event::Hint(text) => _ = summary.hints.insert(text.clone()),
            Event::Held { what, blocker } if blocker.has_cause() => {
                summary.delays.insert(what.clone(), blocker.summary());
            }
            _ => {}
        }
        let _ = self.events.send(event);
    }

    pub fn warn(&self, text: &str) {
        self.tell(Event::Warning(printable(text)));
    }

    pub fn error(&self, text: &str) {
        self.summary.borrow_mut().errors.push(printable(text));
    }

    pub fn hint(&self, text: &str) {
        self.summary.borrow_mut().hints.insert(printable(text));
    }

    pub fn plan_hold(&self, objects: Vec<String>, until: String) {
        let until = printable(&until);
        (self.summary.borrow_mut().holds).push(Hold { objects, until });
    }

    /// Takes a note from the write or the wait that holds `what`.
    pub fn note(&self, what: &str, note: Note) {
        match note {
            Note::Held(blocker) if blocker.replaces(self.summary.borrow().blockers.get(what)) => {
                let what = what.to_owned();
                (self.summary.borrow_mut().blockers).insert(what.clone(), blocker.clone());
                self.tell(Event::Held { what, blocker });
            }
            Note::Event(event) => self.tell(event),
            _ => {}
        }
    }

    pub fn released(&self, what: &str) {
        self.summary.borrow_mut().blockers.remove(what);
    }
}
