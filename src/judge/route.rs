//! The Service proxy: the proof `routed` where no call can be had, and a witness where a call fails.

use std::time::{Duration, Instant};

use super::calls::Calls;
use super::direct::{Sight, Sights};
use super::reading::Failure;
use super::{ASKS, Case, HANG, Job, PATIENCE, Wanted, When};
use crate::admission::reply::{self, Proxied};
use crate::evidence::{Probe, Record, Seen};
use crate::model::cause::{Cause, Finding};
use crate::model::observation::{Observation, Reply};
use crate::model::permission::Permission;
use crate::model::snapshot::ApiError;
use crate::model::text::quoted;
use crate::model::webhook::Destination;

/// How long a request may be out before the gate checks that the API server itself answers.
const PULSE_AFTER: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub struct Route {
    /// Enough GETs in a row reached a pod.
    pub answered: bool,
    /// The last one did.
    pub works: bool,
    pub failure: Option<Failure>,
    /// An error that may be the proxy's own.
    pub excused: Option<String>,
    pub forbidden: Option<Permission>,
    pub busy: Option<Finding>,
    /// An answer is still out that the verdict waits for.
    pub open: bool,
    /// It hangs as the call does, so that there is no need to see the call out.
    pub explains_hang: bool,
    /// Plain HTTP gets an answer where HTTPS hangs.
    pub small_packets_pass: bool,
    /// When the API server last answered by itself.
    pub pulse: Option<Instant>,
}

fn replies(seen: &Seen) -> &[Reply] {
    if let Observation::Gets(replies) = &seen.observation {
        replies
    } else {
        &[]
    }
}

pub(super) fn follow(
    case: &Case<'_>,
    sights: &Sights,
    calls: &Calls,
    wanted: &mut Vec<Wanted>,
) -> Route {
    let record = case.ledger.get(&Probe::Route);
    let (last, since) = (
        record.and_then(Record::last),
        record.and_then(Record::running_since),
    );
    let mut route = Route {
        pulse: pulse(case, [calls.waiting_since, since], wanted),
        ..Route::default()
    };

    let Destination::Service {
        namespace,
        name,
        port,
    } = &case.backend.destination
    else {
        return route;
    };
    let reachable = sights
        .hooks
        .iter()
        .any(|sight| matches!(sight, Sight::Passed | Sight::Unseen(_)));
    let failures = || calls.fault.iter().chain(calls.hook_faults.values());
    let suspicious = failures().any(Failure::may_be_a_timeout)
        || calls
            .waiting_since
            .is_some_and(|since| case.now - since >= PATIENCE)
        || (calls.open && record.is_some());
    let as_proof = !calls.open && calls.busy.is_none() && calls.fault.is_none() && sights.verified;
    if !calls.asked
        || calls.backend.is_some()
        || !reachable
        || case.backend.serving.undialable.is_some()
        || !(as_proof || suspicious)
    {
        return route;
    }

    let permission = || Permission::proxy(namespace, name, *port);
    let all_answered = |seen: &&Seen| {
        replies(seen)
            .iter()
            .all(|reply| reply::proxied(reply) == Proxied::Answered)
    };
    let rounds = record
        .into_iter()
        .flat_map(|record| record.seen.iter().rev());
    let streak: usize = rounds
        .take_while(all_answered)
        .map(|seen| replies(seen).len())
        .sum();
    for (reply, started) in last
        .into_iter()
        .flat_map(|seen| replies(seen).iter().map(|reply| (reply, seen.started)))
    {
        match reply::proxied(reply) {
            Proxied::Forbidden => route.forbidden = Some(permission()),
            Proxied::Busy(ApiError::TimedOut) => route.failure = Some(Failure::Hanging(started)),
            Proxied::Busy(error) => {
                route.busy = Some(error.finding(&permission())).filter(|_| as_proof)
            }
            // Its other errors may be the proxy's own: it has no client certificate, and picks its own TLS settings.
            Proxied::Failed(detail) if is_path_fault(detail) => {
                route.failure = Some(Failure::Error(detail.into()))
            }
            Proxied::Failed(detail) | Proxied::Untried(detail) => {
                route.excused = Some(quoted(detail))
            }
            Proxied::Answered => {}
        }
    }
    if let Some(since) = since.filter(|since| case.now - *since >= HANG) {
        route.failure.get_or_insert(Failure::Hanging(since));
    }
    route.works = streak > 0 && route.failure.is_none();
    route.answered = route.works && streak >= ASKS;
    let (asks, when) = match (last, streak) {
        (None, _) => (1, When::Now),
        (_, 1..ASKS) if as_proof => (ASKS - streak, When::Now),
        (_, ASKS..) if as_proof => (1, When::Refresh),
        _ => (1, When::Retry),
    };
    route.open = when == When::Now && route.failure.is_none();
    wanted.push(Wanted {
        job: Job::Route { asks },
        when,
    });

    route.explains_hang = route
        .failure
        .as_ref()
        .is_some_and(Failure::may_be_a_timeout);
    if route.explains_hang || since.is_some_and(|since| case.now - since >= PATIENCE) {
        wanted.push(Wanted {
            job: Job::PlainRoute,
            when: When::Retry,
        });
        let quick = case
            .ledger
            .get(&Probe::PlainRoute)
            .and_then(Record::last)
            .filter(|seen| seen.finished - seen.started < PATIENCE);
        let from_the_pod = |reply: &Reply| match reply::proxied(reply) {
            Proxied::Failed(detail) => {
                ["EOF", "connection reset", "malformed HTTP", "server closed"]
                    .iter()
                    .any(|words| detail.contains(words))
            }
            other => other == Proxied::Answered,
        };
        route.small_packets_pass =
            route.explains_hang && quick.is_some_and(|seen| replies(seen).iter().all(from_the_pod));
    }
    route
}

/// When the API server last answered by itself. It is asked again if a request has long been out since before then.
fn pulse(
    case: &Case<'_>,
    out_since: [Option<Instant>; 2],
    wanted: &mut Vec<Wanted>,
) -> Option<Instant> {
    let last = case.ledger.get(&Probe::Pulse).and_then(Record::last);
    let answered = last
        .filter(|seen| replies(seen).iter().all(Result::is_ok))
        .map(|seen| seen.finished);
    let unexplained = out_since
        .into_iter()
        .flatten()
        .filter(|since| case.now - *since >= PULSE_AFTER)
        .max();
    if answered < unexplained {
        let when = if last.map(|seen| seen.started) < unexplained {
            When::Now
        } else {
            When::Retry
        };
        wanted.push(Wanted {
            job: Job::Pulse,
            when,
        });
    }
    answered
}

fn is_path_fault(detail: &str) -> bool {
    matches!(
        reply::cause(detail),
        Cause::ApiServerBlocked | Cause::ApiServerAddressRefused | Cause::ApiServerTunnel
    )
}

impl Failure {
    /// Whether a blocked path would explain it. A webhook that fails open admits what it would have denied.
    fn may_be_a_timeout(&self) -> bool {
        match self {
            Self::Error(detail) => reply::cause(detail) == Cause::ApiServerBlocked,
            Self::Counted { .. } | Self::Hanging(_) | Self::Unexpected(_) => true,
        }
    }
}
