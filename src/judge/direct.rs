//! The third and fourth stages: what the replicas showed the gate itself.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::{Case, HANG, Job, PATIENCE, Wanted, When, explain};
use crate::evidence::{Evidence, Probe, Record};
use crate::model::Id;
use crate::model::cause::{Cause, Finding, Stage};
use crate::model::observation::{Answer, CertFault, Direct, Link, Observation, Skip};
use crate::model::options::Expect;
use crate::resolve::{Resolution, Review};

#[derive(Clone, Debug)]
pub enum Sight {
    Pending(Finding),
    Passed,
    /// Not every replica could be dialled.
    Unseen(Skip),
    /// It failed for the gate, but may work for the API server.
    Doubt(Finding, Waiver),
    Fault(Finding),
}

/// The call that lifts a doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiver {
    Backend,
    /// To this very webhook.
    Hook,
    /// With this very subject, answered as expected.
    Subject(Id),
}

pub struct Sights {
    /// One for each webhook, as are the warnings.
    pub hooks: Vec<Sight>,
    pub warnings: Vec<Vec<String>>,
    /// Every replica's certificate verified.
    pub verified: bool,
    /// No first answer is still out.
    pub complete: bool,
    /// One has been out for a while.
    pub overdue: bool,
    pub slowest: Duration,
    pub expires: Option<Timestamp>,
    /// For each review, whether its answers fell short.
    unwelcome: Vec<bool>,
    /// No replica accepts a connection.
    shut_out: bool,
}

/// The state of the connection to one replica.
#[derive(Clone, Copy, PartialEq)]
enum Reach<'a> {
    Pending,
    Skipped(&'a Skip),
    Failed(&'a Link),
    Verified,
}

impl<'a> Case<'a> {
    fn direct_record(&self, replica: usize, review: &Review) -> Option<&'a Record> {
        self.ledger.get(&Probe::Direct {
            replica,
            review: review.id,
        })
    }

    fn direct(&self, replica: usize, review: &Review) -> Option<&'a Direct> {
        last_direct(self.direct_record(replica, review)?)
    }

    fn reach(&self, replica: usize) -> Reach<'a> {
        let mut reach = Reach::Pending;
        for seen in self
            .backend
            .reviews
            .iter()
            .filter_map(|review| self.direct(replica, review))
        {
            match seen {
                Direct::Failed(link) => return Reach::Failed(link),
                Direct::Skipped(skip) => return Reach::Skipped(skip),
                Direct::Verified { .. } => reach = Reach::Verified,
            }
        }
        reach
    }

    /// How long the longest first attempt at these reviews has been out.
    fn waiting(&self, reviews: &[Arc<Review>]) -> Duration {
        let replicas = 0..self.backend.serving.replicas.len();
        let records = replicas.flat_map(|replica| {
            reviews
                .iter()
                .filter_map(move |r| self.direct_record(replica, r))
        });
        let since = records
            .filter(|record| record.last().is_none())
            .filter_map(Record::running_since)
            .min();
        since.map_or(Duration::ZERO, |since| self.now - since)
    }
}

fn last_direct(record: &Record) -> Option<&Direct> {
    match &record.last()?.observation {
        Observation::Direct(direct) => Some(direct),
        _ => None,
    }
}

/// For each subject, the backends and reviews in which a replica denied it.
pub fn denials(resolution: &Resolution, evidence: &Evidence) -> BTreeMap<Id, BTreeSet<(Id, Id)>> {
    let mut denials: BTreeMap<Id, BTreeSet<(Id, Id)>> = BTreeMap::new();
    for backend in &resolution.backends {
        for (probe, record) in evidence.ledger(backend.id) {
            if let Probe::Direct { review: id, .. } = probe
                && let Some(Direct::Verified {
                    answer: Some(Ok(Answer::Denied { .. })),
                    ..
                }) = last_direct(record)
                && let Some((subject, _)) = backend
                    .reviews
                    .iter()
                    .find(|review| review.id == *id)
                    .and_then(|r| r.subject.as_ref())
            {
                denials
                    .entry(*subject)
                    .or_default()
                    .insert((backend.id, *id));
            }
        }
    }
    denials
}

pub(super) fn look(case: &Case<'_>) -> Sights {
    let backend = case.backend;
    let reaches: Vec<Reach<'_>> = (0..backend.serving.replicas.len())
        .map(|replica| case.reach(replica))
        .collect();
    let link = connections(case, &reaches);
    let reviews: Vec<(Sight, Option<String>)> = backend
        .reviews
        .iter()
        .map(|review| answers(case, review, &reaches))
        .collect();
    let weight = |sight: &&Sight| match sight {
        Sight::Passed => 0,
        Sight::Unseen(_) => 1,
        Sight::Doubt(..) => 2,
        Sight::Pending(_) => 3,
        Sight::Fault(_) => 4,
    };
    let of_hook = |own: &[usize]| match &link {
        Sight::Passed | Sight::Unseen(_) => own
            .iter()
            .map(|review| &reviews[*review].0)
            .chain([&link])
            .max_by_key(weight)
            .unwrap_or(&link)
            .clone(),
        _ => link.clone(),
    };
    let hooks: Vec<Sight> = backend
        .hooks
        .iter()
        .map(|hook| of_hook(&hook.reviews))
        .collect();
    let verified = || {
        case.ledger
            .values()
            .filter_map(Record::last)
            .filter_map(|seen| match &seen.observation {
                Observation::Direct(Direct::Verified { expires, .. }) => {
                    Some((seen.finished - seen.started, *expires))
                }
                _ => None,
            })
    };
    Sights {
        warnings: backend
            .hooks
            .iter()
            .map(|hook| {
                hook.reviews
                    .iter()
                    .filter_map(|r| reviews[*r].1.clone())
                    .collect()
            })
            .collect(),
        verified: matches!(link, Sight::Passed),
        complete: !hooks.iter().any(|sight| matches!(sight, Sight::Pending(_)))
            && !reaches.contains(&Reach::Pending),
        overdue: case.waiting(&backend.reviews) >= PATIENCE,
        slowest: verified().map(|(took, _)| took).max().unwrap_or_default(),
        expires: verified().filter_map(|(_, expires)| expires).min(),
        unwelcome: reviews
            .iter()
            .map(|(sight, _)| matches!(sight, Sight::Doubt(..) | Sight::Fault(_)))
            .collect(),
        shut_out: !reaches.is_empty()
            && reaches
                .iter()
                .all(|reach| matches!(reach, Reach::Failed(Link::Refused | Link::Unreachable(_)))),
        hooks,
    }
}

/// The failures that may be the gate's own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Excuse {
    /// A NetworkPolicy may admit only the API server.
    NoConnection,
    /// So may a mesh or a proxy in front of the server.
    NoHandshake,
    /// The API server may have the roots, the client certificate or the algorithm.
    Unverifiable,
}

fn excuse(link: &Link) -> Option<Excuse> {
    match link {
        Link::Refused | Link::Unreachable(_) => Some(Excuse::NoConnection),
        Link::Abandoned(_) => Some(Excuse::NoHandshake),
        Link::Certificate(CertFault::NoBundle | CertFault::Unsupported(_)) => {
            Some(Excuse::Unverifiable)
        }
        Link::NotTls(_) | Link::Alert(_) | Link::Certificate(_) => None,
    }
}

fn connections(case: &Case<'_>, reaches: &[Reach<'_>]) -> Sight {
    let failed: Vec<(usize, &Link)> = reaches
        .iter()
        .enumerate()
        .filter_map(|(at, reach)| {
            if let Reach::Failed(link) = reach {
                Some((at, *link))
            } else {
                None
            }
        })
        .collect();
    let pending = reaches.contains(&Reach::Pending);
    if let Some((_, worst)) = failed.iter().min_by_key(|(_, link)| excuse(link)) {
        let alike: Vec<usize> = failed
            .iter()
            .filter(|(_, link)| explain::alike(link, worst))
            .map(|(at, _)| *at)
            .collect();
        let finding = explain::link(case, worst, &alike);
        // The API server picks an endpoint at random, so one bad replica among good ones is always a fault.
        let uneven = reaches.contains(&Reach::Verified)
            || failed.iter().any(|(_, link)| excuse(link) != excuse(worst));
        if excuse(worst).is_none() || uneven {
            return Sight::Fault(finding);
        }
        if !pending {
            return Sight::Doubt(finding, Waiver::Backend);
        }
    }
    if pending {
        let slow = case
            .backend
            .reviews
            .iter()
            .find(|review| case.waiting(slice::from_ref(review)) >= HANG);
        return Sight::Pending(slow.map_or_else(
            || Finding::pending(Stage::Tls, "connecting to the replicas"),
            |review| explain::silence(review),
        ));
    }
    match (
        reaches.iter().find_map(|reach| {
            if let Reach::Skipped(skip) = reach {
                Some(*skip)
            } else {
                None
            }
        }),
        reaches,
    ) {
        (Some(skip), _) => Sight::Unseen(skip.clone()),
        (None, []) => Sight::Unseen(Skip::Because(
            case.backend
                .serving
                .undialable
                .unwrap_or("--dial is none")
                .into(),
        )),
        (None, _) => Sight::Passed,
    }
}

/// How the verified replicas answered one review, and a warning about their answer.
fn answers(
    case: &Case<'_>,
    review: &Arc<Review>,
    reaches: &[Reach<'_>],
) -> (Sight, Option<String>) {
    let Some((subject_id, subject)) = &review.subject else {
        return (Sight::Passed, None);
    };
    // One webhook's denial is enough: a policy engine's mutating webhook lets the probe through.
    let deniers = case.denials.get(subject_id);
    let expect = case.options.expects(subject);
    let must_deny = expect == Expect::Deny
        && deniers.is_none_or(|all| all.contains(&(case.backend.id, review.id)));
    let (mut bad, mut unexpected, mut good, mut pending, mut warning) =
        (Vec::new(), Vec::new(), 0, false, None);
    for replica in (0..reaches.len()).filter(|at| reaches[*at] == Reach::Verified) {
        let Some(Direct::Verified {
            answer: Some(answer),
            ..
        }) = case.direct(replica, review)
        else {
            pending = true;
            continue;
        };
        match answer {
            Err(how) => bad.push((replica, how)),
            Ok(answer @ Answer::Allowed) if must_deny && review.webhook.coverage().is_some() => {
                unexpected.push((replica, answer))
            }
            Ok(answer @ Answer::Denied { .. }) if expect == Expect::Allow => {
                unexpected.push((replica, answer))
            }
            Ok(_) => good += 1,
        }
        if let Ok(Answer::Denied {
            code: 500..,
            message,
        }) = answer
        {
            warning = Some(format!(
                "it denies {subject} with an internal error (500): {message}"
            ));
        }
    }
    let failure = match (bad.first(), unexpected.first()) {
        (Some((_, how)), _) => {
            let replicas: Vec<usize> = bad.iter().map(|(at, _)| *at).collect();
            Some((
                explain::bad_answer(case, review, how, &replicas),
                Waiver::Hook,
                unexpected.is_empty(),
            ))
        }
        (_, Some((_, answer))) => {
            let who = explain::who(
                case,
                &unexpected.iter().map(|(at, _)| *at).collect::<Vec<_>>(),
            );
            let message = match answer {
                Answer::Allowed => format!("{subject} is allowed by {who}, and --expect is deny"),
                Answer::Denied { message, .. } => {
                    format!("{subject} is denied by {who}, and --expect is allow: {message}")
                }
            };
            Some((
                Finding::new(Cause::UnexpectedAnswer, message),
                Waiver::Subject(*subject_id),
                true,
            ))
        }
        _ => None,
    };
    let sight = match failure {
        Some((finding, _, even)) if good > 0 || !even => Sight::Fault(finding),
        Some((finding, ..)) if pending => Sight::Pending(finding),
        // Real objects are defaulted, mutated and validated before a webhook sees them.
        Some((finding, waiver, _)) => Sight::Doubt(finding, waiver),
        None if pending && case.waiting(slice::from_ref(review)) >= HANG => {
            Sight::Pending(explain::silence(review))
        }
        None if pending => Sight::Pending(Finding::pending(
            Stage::Review,
            "waiting for the replicas to answer",
        )),
        None => Sight::Passed,
    };
    (sight, warning)
}

impl Sights {
    /// Adds the direct probes that are wanted. Returns whether the replicas were tried again since the backend was
    /// `called`: if the gate is shut out, the call may only mean that one of them has just started.
    ///
    /// A replica that passed is asked again after each call that has `failed`, in case it is the one that changed.
    pub(super) fn want(
        &self,
        case: &Case<'_>,
        called: Option<Instant>,
        failed: Option<Instant>,
        wanted: &mut Vec<Wanted>,
    ) -> bool {
        let mut rechecked = true;
        for replica in 0..case.backend.serving.replicas.len() {
            let mut want = |review: &Arc<Review>, when| {
                wanted.push(Wanted {
                    job: Job::Direct {
                        replica,
                        review: review.clone(),
                    },
                    when,
                })
            };
            let started = |review: &Review| {
                case.direct_record(replica, review)
                    .and_then(Record::last)
                    .map(|seen| seen.started)
            };
            let reviews = case.backend.reviews.iter();
            // Until a replica gets through the handshake, one probe speaks for all.
            if let Some(review) = reviews.clone().find(|review| {
                matches!(
                    case.direct(replica, review),
                    Some(Direct::Failed(_) | Direct::Skipped(_))
                )
            }) {
                let outdated = self.shut_out && started(review) < called;
                rechecked &= !outdated;
                want(review, if outdated { When::Now } else { When::Retry });
                continue;
            }
            let has_begun = self.overdue
                || reviews
                    .clone()
                    .any(|review| case.direct(replica, review).is_some());
            for (index, (review, unwelcome)) in reviews
                .zip(&self.unwelcome)
                .enumerate()
                .take(if has_begun { usize::MAX } else { 1 })
            {
                let when = match case.direct(replica, review) {
                    None => When::Now,
                    Some(Direct::Verified {
                        answer: Some(Err(_)),
                        ..
                    }) => When::Retry,
                    Some(_) if *unwelcome && case.options.expect != Expect::Answer => When::Retry,
                    Some(_) if index == 0 && started(review) < failed => When::Retry,
                    Some(_) => When::Refresh,
                };
                want(review, when);
            }
        }
        rechecked
    }
}
