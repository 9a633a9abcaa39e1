//! What `run` says beside the command's own output: progress, warnings and the last words.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Write;

use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use crate::bundle::Object;
use crate::deploy::outcome::Hold;
use crate::k8s::Id;
use crate::k8s::text::{printable, shell_word};
use crate::output::{Style, text};
use crate::readiness::report::Report;

const LEAD: &str = "webhook-await:";

pub struct Journal {
    lines: UnboundedSender<String>,
    quiet: bool,
    started: Instant,
    notes: RefCell<Notes>,
}

#[derive(Default)]
struct Notes {
    /// The gist of each line that has been said.
    said: HashSet<Id>,
    /// The last cause of each hold that has not been released, by what it holds.
    holds: BTreeMap<String, Hold>,
    /// What was sent ahead, by name. One that no release has yet comes with the command to remove it.
    ahead: BTreeMap<String, Option<String>>,
    hints: BTreeSet<String>,
}

impl Journal {
    pub fn new(lines: UnboundedSender<String>, quiet: bool) -> Self {
        Self {
            lines,
            quiet,
            started: Instant::now(),
            notes: RefCell::default(),
        }
    }

    fn say(&self, line: &str) {
        let _ = self.lines.send(format!("{LEAD} {}\n", printable(line)));
    }

    fn is_news(&self, gist: impl std::hash::Hash) -> bool {
        self.notes.borrow_mut().said.insert(Id::of(gist))
    }

    pub fn progress(&self, words: &str) {
        if !self.quiet {
            let seconds = self.started.elapsed().as_secs_f64();
            self.say(&format!("[{seconds:5.1}s] {words}"));
        }
    }

    pub fn warn(&self, words: &str) {
        if self.is_news(words) {
            self.say(&format!("warning: {words}"));
        }
    }

    pub fn error(&self, words: &str) {
        self.say(&format!("error: {words}"));
    }

    /// It is shown only if the command fails.
    pub fn hint(&self, words: &str) {
        self.notes.borrow_mut().hints.insert(printable(words));
    }

    /// A state that has only just changed says less than the last known cause, and does not replace it.
    pub fn held(&self, what: &str, hold: Hold) {
        if hold.has_cause() {
            // Errors quote ports, ids and counts that differ from one try to the next.
            let why = hold.summary();
            if self.is_news(why.replace(|c: char| c.is_ascii_digit(), "")) {
                self.progress(&format!("holding {what}: {why}"));
            }
        }
        let holds = &mut self.notes.borrow_mut().holds;
        if hold.has_cause() || !holds.get(what).is_some_and(Hold::has_cause) {
            holds.insert(what.into(), hold);
        }
    }

    pub fn is_held(&self, what: &str) -> bool {
        self.notes
            .borrow()
            .holds
            .get(what)
            .is_some_and(Hold::has_cause)
    }

    pub fn has_report(&self, what: &str) -> bool {
        let notes = self.notes.borrow();
        matches!(notes.holds.get(what), Some(hold @ Hold::Webhooks(_)) if hold.has_cause())
    }

    pub fn released(&self, what: &str) {
        self.notes.borrow_mut().holds.remove(what);
    }

    /// The error for a write whose time has run out.
    pub fn give_up(&self, what: &str) -> String {
        let cause = self.notes.borrow().holds.get(what).map(Hold::summary);
        let cause = cause.unwrap_or("the time for holding writes was over".into());
        format!("gave up holding {what}: {cause}")
    }

    pub fn sending_ahead(&self, object: &Object, is_in_a_release: bool) {
        let name = shell_word(&object.kubectl_name());
        let removal = (!is_in_a_release).then(|| format!("kubectl delete {name}"));
        let ahead = &mut self.notes.borrow_mut().ahead;
        ahead.insert(object.to_string(), removal);
    }

    /// The API server refused it, or Helm has since written it too.
    pub fn no_longer_ahead(&self, object: &Object) {
        self.notes.borrow_mut().ahead.remove(&object.to_string());
    }

    /// The causes come last, so that the tail of a log has them.
    pub fn last_words(&self, has_failed: bool, style: Style) -> String {
        let notes = self.notes.borrow();
        let mut words = String::new();
        for (object, removal) in &notes.ahead {
            let fate = match removal {
                Some(command) => format!("is in no release; to remove it: {command}"),
                None if has_failed => "belongs to the release".into(),
                None => continue,
            };
            let _ = writeln!(words, "{LEAD} {object} was sent ahead of Helm, and {fate}");
        }
        for hint in notes.hints.iter().filter(|_| has_failed) {
            let _ = writeln!(words, "{LEAD} hint: {hint}");
        }
        let (mut all, mut seen) = (Report::empty(), BTreeSet::new());
        for (what, hold) in &notes.holds {
            match hold {
                Hold::Words(why) if seen.insert(Id::of(why)) => {
                    let line = printable(&format!("error: gave up holding {what}: {why}"));
                    let _ = writeln!(words, "{LEAD} {line}");
                }
                Hold::Words(_) => {}
                Hold::Webhooks(report) => {
                    let unready = report.webhooks.iter().filter(|webhook| !webhook.ready);
                    let new = unready.filter(|webhook| seen.insert(Id::of(webhook.label())));
                    all.webhooks.extend(new.cloned());
                }
            }
        }
        words + &text::causes(&all, style)
    }
}
