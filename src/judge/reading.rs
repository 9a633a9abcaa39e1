//! What one reply from the API server shows about a backend. An accepted dry run alone shows nothing.

use std::time::Instant;

use super::Case;
use crate::admission::matching::{Match, reaches};
use crate::admission::reply::{self, Progress};
use crate::model::Id;
use crate::model::cause::{Cause, Finding};
use crate::model::observation::{Call, Counters};
use crate::model::options::Expect;
use crate::model::permission::Permission;
use crate::model::snapshot::ApiError;
use crate::model::subject::{Request, Subject};
use crate::model::text::quoted;
use crate::model::webhook::{Destination, Kind, Role, Webhook};

#[derive(Clone, Debug)]
pub enum Reading {
    /// The API server called the backend, and for certain the webhooks with these indices.
    Proves(Vec<usize>),
    /// A call failed: for one webhook, or for all that share the path.
    Fails(Option<usize>, Failure),
    /// The webhook may well have been called, so that the counters could tell.
    Reached(Inconclusive),
    /// It stopped short.
    Missed(Inconclusive),
    Forbidden(Permission),
    Busy(Finding),
}

#[derive(Clone, Debug)]
pub struct Inconclusive {
    pub why: String,
    /// The name of another webhook, whose error hid the outcome.
    pub hidden_by: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Failure {
    /// The API server's words.
    Error(String),
    /// Its counter of failed calls moved, during a request that did or did not last a whole timeout.
    Counted {
        timed_out: bool,
    },
    /// No reply to a request sent at this time.
    Hanging(Instant),
    Unexpected(String),
}

/// One subject, and the targeted webhooks that it may reach.
pub struct Question<'a> {
    case: &'a Case<'a>,
    subject: &'a Subject,
    expect: Expect,
    reached: Vec<(usize, &'a Webhook, Match)>,
}

fn unsure(why: String) -> Inconclusive {
    Inconclusive {
        why,
        hidden_by: None,
    }
}

impl<'a> Question<'a> {
    pub(super) fn new(case: &'a Case<'a>, id: Id, subject: &'a Subject, eligible: &[bool]) -> Self {
        let hooks = case
            .backend
            .hooks
            .iter()
            .enumerate()
            .filter(|(index, _)| eligible[*index]);
        let reached = hooks
            .map(|(index, hook)| (index, &*hook.webhook, reaches(subject, &hook.webhook)))
            .filter(|(.., m)| *m != Match::No);
        let is_the_probe = case
            .backend
            .reviews
            .iter()
            .any(|review| review.subject.as_ref().is_some_and(|(own, _)| *own == id));
        let expect = if is_the_probe {
            case.options.expects(subject)
        } else {
            Expect::Answer
        };
        Self {
            case,
            subject,
            expect,
            reached: reached.collect(),
        }
    }

    pub fn hooks(&self) -> impl Iterator<Item = usize> {
        self.reached.iter().map(|(index, ..)| *index)
    }

    pub fn has_expectation(&self) -> bool {
        self.expect != Expect::Answer
    }

    /// The webhooks that must have answered if the request got past those of these kinds.
    pub fn fail_closed(&self, kinds: &[Kind]) -> Vec<usize> {
        let sure = self.reached.iter().filter(|(_, hook, matched)| {
            *matched == Match::Yes && !hook.fails_open() && kinds.contains(&hook.kind)
        });
        sure.map(|(index, ..)| *index).collect()
    }

    /// Every webhook in the cluster with this name that may see the subject.
    pub fn namesakes(&self, name: &str) -> Option<Vec<&'a Webhook>> {
        let named = self
            .case
            .all_webhooks?
            .iter()
            .filter(|other| other.name == name);
        Some(
            named
                .filter(|other| reaches(self.subject, other) != Match::No)
                .map(|other| &**other)
                .collect(),
        )
    }

    pub fn read(&self, call: &Call) -> Reading {
        let reading = match self.subject.request {
            Some(Request::Discover) => self.read_discovery(call),
            _ => self.read_dry_run(call),
        };
        match (&reading, &call.moved) {
            (Reading::Reached(_), Some(Ok(moved))) => self.read_counters(moved, call),
            (Reading::Reached(_), Some(Err(ApiError::Forbidden))) => {
                Reading::Forbidden(Permission::url("/metrics"))
            }
            (
                Reading::Reached(_),
                Some(Err(error @ (ApiError::Status(401 | 429, _) | ApiError::Connect(_)))),
            ) => Reading::Busy(error.finding(&Permission::url("/metrics"))),
            _ => reading,
        }
    }

    /// As `read`, once this very request has failed at the backend. It is then known to pass the `matchConditions` of
    /// a webhook that fails closed, so its admission is proof.
    pub fn read_after_an_error(&self, call: &Call) -> Reading {
        let certain =
            self.case.all_webhooks.is_some() && reply::progress(&call.reply) == Progress::Admitted;
        match self.read(call) {
            Reading::Reached(_) if certain => Reading::Proves(Vec::new()),
            reading => reading,
        }
    }

    /// A proof if the request got past a webhook of these kinds that cannot be skipped.
    fn passed(&self, kinds: &[Kind], otherwise: Reading) -> Reading {
        match self.fail_closed(kinds) {
            hooks if hooks.is_empty() || self.expect == Expect::Deny => otherwise,
            hooks => Reading::Proves(hooks),
        }
    }

    fn hidden(&self, name: &str, what: &str) -> Reading {
        let why = Inconclusive {
            why: format!(
                "another webhook, {}, {what} {} first",
                quoted(name),
                self.subject
            ),
            hidden_by: Some(name.into()),
        };
        // Validating webhooks all run, side by side, once every mutating one has answered.
        match self.namesakes(name) {
            Some(all)
                if !all.is_empty() && all.iter().all(|other| other.kind == Kind::Validating) =>
            {
                self.passed(&[Kind::Mutating], Reading::Reached(why))
            }
            _ => Reading::Missed(why),
        }
    }

    fn read_dry_run(&self, call: &Call) -> Reading {
        let subject = self.subject;
        let first = |wanted: &dyn Fn(&Webhook) -> bool| {
            self.reached
                .iter()
                .find(|(_, hook, _)| wanted(hook))
                .map(|(index, ..)| *index)
        };
        let mutating = first(&|hook| hook.kind == Kind::Mutating);
        match reply::progress(&call.reply) {
            Progress::Admitted => match first(&|hook| hook.coverage().is_some()) {
                Some(index) if self.expect == Expect::Deny => Reading::Fails(
                    Some(index),
                    Failure::Unexpected(format!(
                        "the API server admits {subject}, and --expect is deny"
                    )),
                ),
                _ => self.passed(
                    &Kind::ALL,
                    Reading::Reached(unsure(format!(
                        "{subject} is admitted whether or not it is called, so it takes a denial"
                    ))),
                ),
            },
            Progress::Invalid(message) => {
                let why = unsure(format!(
                    "{subject} is refused as invalid: {}",
                    quoted(message)
                ));
                self.passed(
                    &[Kind::Mutating],
                    if mutating.is_some() {
                        Reading::Reached(why)
                    } else {
                        Reading::Missed(why)
                    },
                )
            }
            Progress::Denied { webhook, message } => match self.speaker(webhook) {
                Some(_) if self.expect == Expect::Allow => {
                    let message = format!(
                        "it denies {subject}, and --expect is allow: {}",
                        quoted(message)
                    );
                    Reading::Fails(self.named(webhook), Failure::Unexpected(message))
                }
                Some(hooks) => Reading::Proves(hooks),
                None => self.hidden(webhook, "denied"),
            },
            Progress::CallFailed { webhook, detail } => {
                match self
                    .named(webhook)
                    .filter(|_| self.is_about_us(webhook, detail))
                {
                    Some(index) => failed(index, detail),
                    None => self.hidden(webhook, "failed on"),
                }
            }
            Progress::ConversionFailed {
                group,
                kind,
                detail,
            } => {
                match first(
                    &|hook| matches!(&hook.role, Role::Conversion { group: g, kind: k, .. } if g == group && k == kind),
                ) {
                    Some(index) => failed(index, detail),
                    None => Reading::Missed(unsure(format!(
                        "the conversion webhook of {} failed first",
                        quoted(kind)
                    ))),
                }
            }
            Progress::PatchFailed(message) => {
                let patchers = self
                    .case
                    .all_webhooks
                    .into_iter()
                    .flatten()
                    .filter(|w| w.kind == Kind::Mutating && reaches(subject, w) != Match::No);
                match mutating {
                    Some(index) if patchers.count() == 1 => {
                        failed(index, &format!("invalid webhook response: {message}"))
                    }
                    _ => {
                        Reading::Missed(unsure(format!("some webhook's patch fails on {subject}")))
                    }
                }
            }
            Progress::Forbidden => Reading::Forbidden(subject.permission()),
            Progress::Refused(message) => {
                Reading::Missed(unsure(format!("{subject} is refused: {}", quoted(message))))
            }
            Progress::Busy(error) => Reading::Busy(error.finding(&subject.permission())),
        }
    }

    fn named(&self, name: &str) -> Option<usize> {
        self.reached
            .iter()
            .find(|(_, hook, _)| hook.coverage().is_some() && hook.name == name)
            .map(|(index, ..)| *index)
    }

    /// Errors carry only a webhook's name. It points to this backend if every namesake is here, and to one webhook
    /// if there is no namesake.
    fn speaker(&self, name: &str) -> Option<Vec<usize>> {
        let (index, all) = (self.named(name)?, self.namesakes(name)?);
        all.iter()
            .all(|other| self.case.backend.serves(other))
            .then(|| {
                if all.len() == 1 {
                    vec![index]
                } else {
                    Vec::new()
                }
            })
    }

    fn is_about_us(&self, name: &str, detail: &str) -> bool {
        match (reply::split_url(detail).0, &self.case.backend.destination) {
            (
                Some(url),
                Destination::Service {
                    namespace,
                    name,
                    port,
                },
            ) if url.contains(".svc:") => {
                url.starts_with(&format!("https://{name}.{namespace}.svc:{port}/"))
            }
            // With no way to tell, a failure under its name keeps the gate shut.
            _ => self.namesakes(name).is_none() || self.speaker(name).is_some(),
        }
    }

    /// Counters are labelled by name and kind, and count everyone's requests.
    fn read_counters(&self, moved: &Counters, call: &Call) -> Reading {
        let (mut proved, mut any) = (Vec::new(), false);
        for (index, hook, _) in &self.reached {
            let Some(count) = moved.get(&(hook.kind, hook.name.clone())) else {
                continue;
            };
            let namesakes: Vec<_> = self
                .case
                .all_webhooks
                .into_iter()
                .flatten()
                .filter(|w| w.kind == hook.kind && w.name == hook.name)
                .collect();
            if namesakes.is_empty()
                || !namesakes
                    .iter()
                    .all(|other| self.case.backend.serves(other))
            {
                continue;
            }
            if count.failed > 0 {
                return Reading::Fails(
                    Some(*index),
                    Failure::Counted {
                        timed_out: call.took >= hook.timeout,
                    },
                );
            }
            any = true;
            proved.extend((namesakes.len() == 1).then_some(*index));
        }
        if any && self.expect != Expect::Deny {
            return Reading::Proves(proved);
        }
        Reading::Missed(unsure(format!(
            "no counter that is only its own moved for {}",
            self.subject
        )))
    }

    fn read_discovery(&self, call: &Call) -> Reading {
        let Some(&(index, ..)) = self.reached.first() else {
            return Reading::Missed(unsure("it is not targeted".into()));
        };
        let response = match &call.reply {
            Ok(response) => response,
            Err(ApiError::TimedOut) => {
                return failed(index, "error trying to reach service: timed out");
            }
            Err(error) => return Reading::Busy(error.finding(&self.subject.permission())),
        };
        let message = reply::message(response);
        match (
            response.code,
            &self.case.backend.hooks[index].registration.trouble,
        ) {
            (200..300, _) => Reading::Proves(vec![index]),
            (429, _) => Reading::Busy(
                ApiError::Status(429, quoted(message)).finding(&self.subject.permission()),
            ),
            _ if message.contains("error trying to reach service") => failed(index, message),
            (_, Some(trouble)) => Reading::Fails(Some(index), Failure::Error(trouble.clone())),
            (403, _) if !message.contains("system:anonymous") => {
                Reading::Forbidden(self.subject.permission())
            }
            (code, _) => failed(
                index,
                &format!("bad status from the aggregated API: {code} {message}"),
            ),
        }
    }
}

/// A bad answer is one webhook's fault. Anything on the way there is the fault of all that share the path.
fn failed(index: usize, detail: &str) -> Reading {
    let own = matches!(reply::cause(detail), Cause::HttpStatus | Cause::BadResponse);
    Reading::Fails(own.then_some(index), Failure::Error(detail.into()))
}
