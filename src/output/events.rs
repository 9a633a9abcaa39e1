//! An install's events as lines of progress: one for each Service and cause.

use std::collections::HashSet;

use crate::deploy::events::{Blocker, Event};
use crate::k8s::Id;
use crate::k8s::text::listed;

/// How much of a cause's evidence a line has. The final report has all of it.
const EVIDENCE: usize = 80;

pub enum Line {
    Progress(String),
    Warning(String),
}

/// Remembers what has been said, so that each line is news.
#[derive(Default)]
pub struct EventPrinter {
    /// Whether to tell of every change, and in full.
    verbose: bool,
    said: HashSet<Id>,
}

impl EventPrinter {
    pub fn new(verbose: bool) -> Self {
        Self {
            verbose,
            said: HashSet::new(),
        }
    }

    /// `None` for an event that is no news, and for `Applied`, which is a result and not progress.
    pub fn line(&mut self, event: &Event) -> Option<Line> {
        let text = match event {
            Event::Applied { .. } => return None,
            Event::Warning(text) => return self.is_news(text).then(|| Line::Warning(text.clone())),
            Event::Hint(text) => self.is_news(text).then(|| format!("hint: {text}"))?,
            Event::Held { what, blocker } => self.held(what, blocker)?,
            Event::Met {
                service: Some(service),
                ..
            } if !self.verbose => self
                .is_news(("met", service))
                .then(|| format!("Service {service} answers"))?,
            Event::Met { what, .. } => what.clone(),
            Event::Refused { object, why } => format!("{object} is refused: {why}"),
            Event::Stalled { server, why, sent } => {
                format!(
                    "{server} has stalled, as {}; sending {} ahead",
                    self.brief(why),
                    listed(sent)
                )
            }
            Event::Kept {
                object,
                fields,
                manager,
            } => format!("{object} keeps what {manager} wrote: {}", listed(fields)),
        };
        Some(Line::Progress(text))
    }

    fn held(&mut self, what: &str, blocker: &Blocker) -> Option<String> {
        if self.verbose {
            let line = format!("{what}: {}", blocker.summary());
            return self.is_news(&line).then_some(line);
        }
        match blocker {
            Blocker::Webhooks(_) => blocker.failing().find_map(|webhook| {
                let subject = match &webhook.service {
                    Some(service) => format!("Service {}/{}", service.namespace, service.name),
                    None => webhook.label(),
                };
                let (cause, evidence) = (webhook.cause?, self.brief(webhook.message.as_deref()?));
                self.is_news((&subject, cause))
                    .then(|| format!("waiting for {subject}: {cause}: {evidence}"))
            }),
            Blocker::FailedCall { webhook, message } => self
                .is_news(("call", webhook))
                .then(|| format!("{what} waits: {}", self.brief(message))),
            // Errors quote ports and ids that differ from one try to the next.
            Blocker::Other(why) => {
                let gist = why.replace(|c: char| c.is_ascii_digit(), "");
                self.is_news(gist)
                    .then(|| format!("waiting: {what}: {}", self.brief(why)))
            }
        }
    }

    fn brief(&self, text: &str) -> String {
        match text.char_indices().nth(EVIDENCE).filter(|_| !self.verbose) {
            Some((end, _)) => format!("{}...", &text[..end]),
            None => text.into(),
        }
    }

    fn is_news(&mut self, gist: impl std::hash::Hash) -> bool {
        self.said.insert(Id::of(gist))
    }
}
