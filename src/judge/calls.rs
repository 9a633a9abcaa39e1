//! Works through a backend's subjects until the API server is seen to call it, or none is left.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::direct::{Sight, Sights, Waiver};
use super::reading::{Failure, Question, Reading};
use super::{ASKS, Case, HANG, Job, Wanted, When};
use crate::evidence::{Probe, Record};
use crate::model::Id;
use crate::model::cause::Finding;
use crate::model::observation::Observation;
use crate::model::options::Expect;
use crate::model::permission::Permission;
use crate::model::subject::{Origin, Request, Subject};
use crate::model::webhook::Kind;

/// A failure after a success suggests API servers that differ, so it takes a longer run of successes to outweigh it.
const ASKS_AFTER_A_RELAPSE: usize = 12;
/// How many subjects may come to nothing before the gate settles for a weaker proof.
const MOST_ATTEMPTS: usize = 40;

#[derive(Default)]
pub struct Calls {
    /// When the API server was proved to call the backend.
    pub backend: Option<Instant>,
    hooks: BTreeSet<usize>,
    subjects: BTreeSet<Id>,
    pub fault: Option<Failure>,
    pub hook_faults: BTreeMap<usize, Failure>,
    /// There is more to try, or an answer to wait for.
    pub open: bool,
    pub asked: bool,
    /// Since when the oldest unanswered request has been out, and the same once that is too long.
    pub waiting_since: Option<Instant>,
    pub hanging_since: Option<Instant>,
    pub busy: Option<Finding>,
    /// The first permission that would have helped.
    pub forbidden: Option<Permission>,
    pub inconclusive: Option<String>,
    /// Which other webhook's error hid an outcome.
    pub hidden: Option<String>,
}

impl Calls {
    pub fn unasked() -> Self {
        Self {
            open: true,
            ..Self::default()
        }
    }

    pub fn waives(&self, waiver: Waiver, hook: usize) -> bool {
        match waiver {
            Waiver::Backend => self.backend.is_some(),
            Waiver::Hook => self.hooks.contains(&hook),
            Waiver::Subject(subject) => self.subjects.contains(&subject),
        }
    }
}

/// The history of one question.
struct Tally {
    last: Reading,
    /// How many more successes in a row it takes.
    short: usize,
    proved_at: Option<Instant>,
    /// A failure stands until a proof outweighs it, even if another webhook's error hides the next outcome.
    failure: Option<(Option<usize>, Failure)>,
}

fn tally(question: &Question<'_>, record: &Record) -> Option<Tally> {
    let (mut streak, mut needed, mut proved_at, mut failure, mut last) =
        (0, ASKS, None, None, None);
    let mut has_erred = false;
    for seen in &record.seen {
        let Observation::Calls(round) = &seen.observation else {
            continue;
        };
        let read = if has_erred {
            Question::read_after_an_error
        } else {
            Question::read
        };
        let mut readings: Vec<Reading> = round.iter().map(|call| read(question, call)).collect();
        // The asks of a round run side by side, so the worst is taken as the latest.
        readings.sort_by_key(|reading| match reading {
            Reading::Proves(_) => 0,
            Reading::Busy(_) => 1,
            Reading::Fails(..) => 3,
            _ => 2,
        });
        for reading in readings {
            match &reading {
                Reading::Proves(_) => streak += 1,
                Reading::Busy(_) => {}
                Reading::Fails(hook, how) => {
                    has_erred |= matches!(how, Failure::Error(_));
                    needed = if streak > 0 {
                        ASKS_AFTER_A_RELAPSE
                    } else {
                        needed
                    };
                    (streak, failure) = (0, Some((*hook, how.clone())));
                }
                _ => streak = 0,
            }
            last = Some(reading);
        }
        proved_at = (streak >= needed).then(|| proved_at.unwrap_or(seen.finished));
        failure = failure.filter(|_| proved_at.is_none());
    }
    Some(Tally {
        last: last?,
        short: needed.saturating_sub(streak),
        proved_at,
        failure,
    })
}

struct Pursuit<'a> {
    case: &'a Case<'a>,
    sights: &'a Sights,
    wanted: &'a mut Vec<Wanted>,
    calls: Calls,
    /// The webhooks that only a call of their own can clear.
    doubted: BTreeSet<usize>,
    /// Questions that came to nothing, to be asked again in case that changes.
    spent: Vec<(Job, &'a Record)>,
    forbidden: BTreeSet<Permission>,
    hiders: BTreeSet<String>,
    /// Failures whose question has since been inconclusive.
    lingering: Vec<(Option<usize>, Failure)>,
}

#[derive(PartialEq)]
enum Next {
    Stop,
    Continue,
    /// Continue, and try the counters on this subject if nothing else works.
    CountIt,
}

pub(super) fn pursue<'a>(
    case: &'a Case<'a>,
    sights: &'a Sights,
    eligible: &[bool],
    wanted: &'a mut Vec<Wanted>,
) -> Calls {
    let own_call = |(index, sight): (usize, &Sight)| {
        matches!(sight, Sight::Doubt(_, Waiver::Hook)).then_some(index)
    };
    let mut pursuit = Pursuit {
        case,
        sights,
        wanted,
        calls: Calls {
            asked: true,
            ..Calls::default()
        },
        doubted: sights
            .hooks
            .iter()
            .enumerate()
            .filter_map(own_call)
            .collect(),
        spent: Vec::new(),
        forbidden: BTreeSet::new(),
        hiders: BTreeSet::new(),
        lingering: Vec::new(),
    };
    let (mut countable, mut touched) = (Vec::new(), BTreeSet::new());
    for (id, subject) in &case.backend.calls {
        let demanded =
            subject.origin == Origin::Probe || subject.request == Some(Request::Discover);
        let satisfied = pursuit.calls.backend.is_some()
            && !pursuit.doubted.iter().any(|hook| pursuit.needs(*hook));
        let exhausted = pursuit.spent.len() >= MOST_ATTEMPTS;
        if (satisfied || exhausted) && !demanded && case.options.expect == Expect::Answer {
            continue;
        }
        let question = Question::new(case, *id, subject, eligible);
        // Once a request has been admitted without proving anything, its like will do no better.
        let promising = question
            .hooks()
            .any(|hook| pursuit.needs(hook) && !touched.contains(&hook))
            || question
                .fail_closed(&Kind::ALL)
                .into_iter()
                .any(|hook| pursuit.needs(hook));
        let hopeless = pursuit.forbidden.contains(&subject.permission())
            || pursuit
                .hiders
                .iter()
                .any(|name| question.namesakes(name).is_some_and(|all| !all.is_empty()));
        let demanded =
            (demanded || question.has_expectation()) && question.hooks().next().is_some();
        if !demanded && (!promising || hopeless || exhausted) {
            continue;
        }
        match pursuit.ask(&question, *id, subject, false) {
            Next::Stop => return pursuit.finish(),
            Next::Continue => {}
            Next::CountIt => {
                touched.extend(question.hooks());
                countable.push((question, *id, subject));
            }
        }
    }
    // The counters are megabytes to fetch, so they come last.
    for (question, id, subject) in countable.iter().take(ASKS) {
        let worthwhile = question.hooks().any(|hook| pursuit.needs(hook))
            && !pursuit.forbidden.contains(&Permission::url("/metrics"));
        if worthwhile
            && case.all_webhooks.is_some()
            && pursuit.ask(question, *id, subject, true) == Next::Stop
        {
            break;
        }
    }
    pursuit.finish()
}

impl Pursuit<'_> {
    fn needs(&self, hook: usize) -> bool {
        let decided =
            self.calls.hooks.contains(&hook) || self.calls.hook_faults.contains_key(&hook);
        !decided && (self.calls.backend.is_none() || self.doubted.contains(&hook))
    }

    fn ask(
        &mut self,
        question: &Question<'_>,
        id: Id,
        subject: &Arc<Subject>,
        counted: bool,
    ) -> Next {
        let job = |asks: usize| Job::Call {
            id,
            subject: subject.clone(),
            counted,
            asks,
        };
        let record = self.case.ledger.get(&Probe::Call {
            subject: id,
            counted,
        });
        let since = record.and_then(Record::running_since);
        let all_answer = self
            .sights
            .hooks
            .iter()
            .all(|sight| matches!(sight, Sight::Passed));
        let Some((record, tally)) =
            record.and_then(|record| Some((record, tally(question, record)?)))
        else {
            // All at once only where success is likely, to spare the audit log.
            let likely = all_answer
                && !counted
                && self.spent.is_empty()
                && !question.fail_closed(&Kind::ALL).is_empty();
            return self.wait_for(job(if likely { ASKS } else { 1 }), since, counted);
        };
        if let Some((hook, failure)) = tally.failure {
            match (&tally.last, hook) {
                (Reading::Reached(_) | Reading::Missed(_) | Reading::Forbidden(_), _) => {
                    self.lingering.push((hook, failure))
                }
                (_, Some(hook)) => _ = self.calls.hook_faults.insert(hook, failure),
                (_, None) => self.calls.fault = Some(failure),
            }
        }
        // Another webhook may slow every request. One that has succeeded hangs only if it takes longer than it did.
        let overdue = since
            .zip(record.last())
            .map(|(since, seen)| since + (seen.finished - seen.started));
        match tally.last {
            Reading::Proves(_) if tally.short > 0 => {
                self.wait_for(job(tally.short.min(2 * ASKS)), overdue, counted)
            }
            Reading::Proves(hooks) => {
                self.note_wait(overdue, counted);
                self.wanted.push(Wanted {
                    job: job(1),
                    when: When::Refresh,
                });
                self.calls.backend = self.calls.backend.or(tally.proved_at);
                self.calls.hooks.extend(hooks);
                self.calls.subjects.insert(id);
                Next::Continue
            }
            Reading::Fails(hook, _) => {
                self.wanted.push(Wanted {
                    job: job(1),
                    when: if all_answer && !counted {
                        When::RetrySoon
                    } else {
                        When::Retry
                    },
                });
                if hook.is_some() {
                    Next::Continue
                } else {
                    Next::Stop
                }
            }
            Reading::Busy(finding) => {
                self.calls.busy = Some(finding);
                self.wanted.push(Wanted {
                    job: job(1),
                    when: When::RetrySoon,
                });
                self.calls.open = record.seen.len() < ASKS;
                Next::Stop
            }
            Reading::Forbidden(permission) => {
                // The counters come last, but are then the one thing missing.
                self.calls.forbidden = self
                    .calls
                    .forbidden
                    .take()
                    .filter(|_| !counted)
                    .or(Some(permission.clone()));
                self.forbidden.insert(permission);
                self.spent.push((job(1), record));
                Next::Continue
            }
            Reading::Reached(ref why) | Reading::Missed(ref why) => {
                if let Some(name) = &why.hidden_by {
                    self.hiders.insert(name.clone());
                    self.calls.hidden.get_or_insert_with(|| why.why.clone());
                }
                self.calls
                    .inconclusive
                    .get_or_insert_with(|| why.why.clone());
                self.spent.push((job(1), record));
                if matches!(tally.last, Reading::Reached(_)) {
                    Next::CountIt
                } else {
                    Next::Continue
                }
            }
        }
    }

    fn wait_for(&mut self, job: Job, since: Option<Instant>, counted: bool) -> Next {
        self.wanted.push(Wanted {
            job,
            when: When::Now,
        });
        self.calls.open = true;
        self.note_wait(since, counted);
        Next::Stop
    }

    fn note_wait(&mut self, since: Option<Instant>, counted: bool) {
        self.calls.waiting_since = self.calls.waiting_since.or(since);
        // A slow handler is not a blocked path, and neither is a slow scrape.
        let hanging =
            since.filter(|since| !counted && self.case.now - *since >= HANG + self.sights.slowest);
        self.calls.hanging_since = self.calls.hanging_since.or(hanging);
    }

    fn finish(mut self) -> Calls {
        for (hook, failure) in self.lingering {
            match hook {
                Some(hook) if !self.calls.hooks.contains(&hook) => {
                    _ = self.calls.hook_faults.insert(hook, failure)
                }
                None if self.calls.backend.is_none() => self.calls.fault = Some(failure),
                _ => {}
            }
        }
        // One spent question at a time, in case a permission has arrived; every other time the first, which the hint
        // names.
        let turn: u32 = self.spent.iter().map(|(_, record)| record.runs).sum();
        let oldest = self
            .spent
            .iter()
            .min_by_key(|(_, record)| record.last().map(|seen| seen.finished));
        let again = if turn.is_multiple_of(2) {
            self.spent.first()
        } else {
            oldest
        };
        let idle = self
            .spent
            .iter()
            .all(|(_, record)| record.running_since().is_none());
        let latest = self
            .spent
            .iter()
            .filter_map(|(_, record)| Some(record.last()?.finished + record.pause))
            .max();
        let unresolved = self.calls.backend.is_none()
            || self
                .sights
                .hooks
                .iter()
                .any(|sight| matches!(sight, Sight::Doubt(..)));
        if let Some(((job, _), at)) = again
            .zip(latest)
            .filter(|_| idle && unresolved && !self.calls.open)
        {
            self.wanted.push(Wanted {
                job: job.clone(),
                when: When::At(at),
            });
        }
        self.calls
    }
}
