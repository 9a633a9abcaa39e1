//! What happens during an install, as data. `output` puts it in words.

use crate::bundle::{KnownWebhook, Plan, StepId};
use crate::k8s::text::printable;
use crate::readiness::cause::FindingStatus;
use crate::readiness::report::{Report, WebhookReport};

/// What a write or a wait is held by.
#[derive(Clone, Debug)]
pub enum Blocker {
    /// Only those that are not ready.
    Webhooks(Report),
    /// The API server's words, when it could not call a webhook for the write.
    FailedCall {
        webhook: Option<String>,
        message: String,
    },
    /// Any other reason, made safe to print.
    Other(String),
}

#[derive(Clone, Debug)]
pub enum Event {
    /// An object as kubectl names it, and kubectl's word for what became of it.
    Applied {
        name: String,
        result: &'static str,
    },
    Refused {
        object: String,
        why: String,
    },
    /// A write or a wait is held, or what holds it has changed.
    Held {
        what: String,
        blocker: Blocker,
    },
    /// What was held for has come about, and with it the Service that was waited for, if any.
    Met {
        what: String,
        service: Option<String>,
    },
    /// Objects go ahead of their webhook, since its server does not come up without something.
    Stalled {
        server: String,
        why: String,
        sent: Vec<String>,
    },
    /// Fields keep the values that another manager gave them.
    Kept {
        object: String,
        fields: Vec<String>,
        manager: String,
    },
    /// A way out of something that is holding the install.
    Hint(String),
    Warning(String),
}

/// What one write or wait tells of itself while it runs.
pub enum Note {
    Held(Blocker),
    /// The API server failed to call this admission webhook for the write.
    CallFailed(String),
    /// Whether the write may have been stored, though no answer has said so.
    InDoubt(bool),
    Event(Event),
}

pub type Notes<'a> = &'a dyn Fn(Note);

impl Event {
    pub fn met(plan: &Plan, step: StepId) -> Self {
        let service = plan.awaited_by(step).and_then(KnownWebhook::service);
        Self::Met {
            what: plan.describe(step),
            service: service.map(|(namespace, name)| printable(&format!("{namespace}/{name}"))),
        }
    }
}

impl Note {
    pub fn warning(text: String) -> Self {
        Self::Event(Event::Warning(text))
    }
}

impl Blocker {
    pub fn webhooks(mut report: Report) -> Self {
        report.webhooks.retain(|webhook| !webhook.ready);
        Self::Webhooks(report)
    }

    /// The webhooks whose state is known, as opposed to an answer being on its way.
    pub fn failing(&self) -> impl Iterator<Item = &WebhookReport> {
        let webhooks = match self {
            Self::Webhooks(report) => report.webhooks.as_slice(),
            _ => &[],
        };
        let is_known = |webhook: &&WebhookReport| {
            webhook
                .status()
                .is_some_and(|status| status != FindingStatus::Pending)
        };
        webhooks.iter().filter(is_known)
    }

    pub fn has_cause(&self) -> bool {
        !matches!(self, Self::Webhooks(_)) || self.failing().next().is_some()
    }

    /// A state that has only just changed says less than the last known cause, and does not replace it.
    pub fn replaces(&self, last: Option<&Self>) -> bool {
        self.has_cause() || !last.is_some_and(Self::has_cause)
    }

    /// In one line.
    pub fn summary(&self) -> String {
        let report = match self {
            Self::FailedCall { message, .. } | Self::Other(message) => return message.clone(),
            Self::Webhooks(report) => report,
        };
        let Some(first) = self.failing().chain(&report.webhooks).next() else {
            return "its webhooks are being tried".into();
        };
        let (label, message) = (first.label(), first.message.as_deref().unwrap_or_default());
        match first.cause.filter(|_| self.has_cause()) {
            Some(cause) => format!("{label}: {cause}: {message}"),
            None => format!("{label}: {message}"),
        }
    }
}

/// One report of every webhook that is among these blockers.
pub fn unready_webhooks<'a>(blockers: impl IntoIterator<Item = &'a Blocker>) -> Report {
    let (mut all, mut seen) = (Report::empty(), std::collections::BTreeSet::new());
    for blocker in blockers {
        if let Blocker::Webhooks(report) = blocker {
            let new = report
                .webhooks
                .iter()
                .filter(|webhook| seen.insert(webhook.label()));
            all.webhooks.extend(new.cloned());
        }
    }
    all
}
