//! What `run` has to say when its command ends. Progress passes through it on the way out.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::mpsc::UnboundedSender;

use crate::bundle::Object;
use crate::deploy::events::{Blocker, Event, Note};
use crate::k8s::text::{printable, shell_word};

#[derive(Default)]
pub struct Summary {
    /// Why the command did not start, if it did not.
    pub error: Option<String>,
    /// The last cause of each hold that has not been released, by what it holds.
    pub blockers: BTreeMap<String, Blocker>,
    /// What was sent ahead, by name. One that no release has yet comes with the command to remove it.
    pub ahead: BTreeMap<String, Option<String>>,
    /// Shown only if the command fails.
    pub hints: BTreeSet<String>,
}

pub struct Ledger {
    events: UnboundedSender<Event>,
    pub summary: RefCell<Summary>,
}

impl Ledger {
    pub fn new(events: UnboundedSender<Event>) -> Self {
        Self {
            events,
            summary: RefCell::default(),
        }
    }

    pub fn tell(&self, event: Event) {
        let _ = self.events.send(event);
    }

    pub fn warn(&self, words: &str) {
        self.tell(Event::Warning(printable(words)));
    }

    pub fn error(&self, words: &str) {
        self.summary.borrow_mut().error = Some(printable(words));
    }

    pub fn hint(&self, words: &str) {
        self.summary.borrow_mut().hints.insert(printable(words));
    }

    /// Takes a note from the write or the wait that holds `what`.
    pub fn note(&self, what: &str, note: Note) {
        match note {
            Note::Held(blocker) => {
                let blockers = &mut self.summary.borrow_mut().blockers;
                if blocker.replaces(blockers.get(what)) {
                    blockers.insert(what.into(), blocker.clone());
                    let what = what.into();
                    self.tell(Event::Held { what, blocker });
                }
            }
            Note::Event(event) => self.tell(event),
            Note::CallFailed(_) | Note::InDoubt(_) => {}
        }
    }

    /// Returns whether a cause had been told for it.
    pub fn released(&self, what: &str) -> bool {
        let blocker = self.summary.borrow_mut().blockers.remove(what);
        blocker.is_some_and(|blocker| blocker.has_cause())
    }

    /// The error for a write whose time has run out.
    pub fn give_up(&self, what: &str) -> String {
        let cause = self
            .summary
            .borrow()
            .blockers
            .get(what)
            .map(Blocker::summary);
        let cause = cause.unwrap_or("the time for holding writes was over".into());
        format!("gave up holding {what}: {cause}")
    }

    pub fn sending_ahead(&self, object: &Object, is_in_a_release: bool) {
        let name = shell_word(&object.kubectl_name());
        let removal = (!is_in_a_release).then(|| format!("kubectl delete {name}"));
        self.summary
            .borrow_mut()
            .ahead
            .insert(object.to_string(), removal);
    }

    /// The API server refused it, or Helm has since written it too.
    pub fn no_longer_ahead(&self, object: &Object) {
        self.summary.borrow_mut().ahead.remove(&object.to_string());
    }
}
