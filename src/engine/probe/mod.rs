//! I/O that asks a webhook, directly or through the API server, and reports what it saw.

mod call;
mod direct;
mod error;
mod forward;
mod link;
mod verifier;

use futures::StreamExt;
use futures::stream::{self, FuturesUnordered};
use tokio::time::Instant;

use crate::client::reader::Reader;
use crate::k8s::Sink;
use crate::k8s::observation::{BadAnswer, Observation, Observed};
use crate::readiness::evidence::{Probe, Queue, Round};
use crate::readiness::resolve::Backend;
use crate::readiness::timing::{MOST_AT_ONCE, SLOW_ANSWER};
use link::Connection;

pub async fn run(reader: Reader, round: Round, observations: Sink<Observed<Observation>>) {
    let (reader, backend) = (&reader, &*round.backend);
    let observe = |probe, mut connection| async move {
        let observed = observe(reader, backend, probe, &mut connection).await;
        (observed, connection)
    };
    run_round(&round, observe, observations).await;
}

/// `observe` runs one probe, on the connection that the probe before it left open, if any.
pub async fn run_round<C, F: Future<Output = (Observed<Observation>, Option<C>)>>(
    round: &Round,
    observe: impl Fn(Probe, Option<C>) -> F,
    observations: Sink<Observed<Observation>>,
) {
    let mut probes = round.probes.clone().into_iter();
    if round.queue == Queue::Calls {
        let mut calls: FuturesUnordered<_> = probes.map(|probe| observe(probe, None)).collect();
        while let Some((observed, _)) = calls.next().await {
            observations(observed);
        }
        return;
    }
    let (mut connection, mut width) = (None, 1);
    while width == 1
        && let Some(probe) = probes.next()
    {
        let observed;
        (observed, connection) = observe(probe, connection).await;
        let is_last = observed.seen.ends_the_round();
        width = reviews_at_once(&observed, probes.as_slice());
        observations(observed);
        if is_last {
            return;
        }
    }
    drop(connection);
    let mut rest = stream::iter(probes)
        .map(|probe| observe(probe, None))
        .buffered(width);
    while let Some((observed, _)) = rest.next().await {
        observations(observed);
    }
}

/// After a slow answer, as many of the rest go side by side as one worker would answer in time. After a
/// timeout the gate is not the cause, and waiting out each in turn would take minutes.
fn reviews_at_once(last: &Observed<Observation>, rest: &[Probe]) -> usize {
    let timeouts = rest.iter().filter_map(|probe| match probe {
        Probe::Direct { review, .. } => Some(review.webhook.timeout),
        _ => None,
    });
    match &last.seen {
        Observation::Direct(direct) if direct.answer() == Some(&Err(BadAnswer::TimedOut)) => {
            MOST_AT_ONCE
        }
        _ if last.took() < SLOW_ANSWER => 1,
        _ => {
            let spare = timeouts.min().unwrap_or_default().mul_f32(0.8);
            (spare.div_duration_f32(last.took()) as usize).clamp(1, MOST_AT_ONCE)
        }
    }
}

async fn observe(
    reader: &Reader,
    backend: &Backend,
    probe: Probe,
    connection: &mut Option<Connection>,
) -> Observed<Observation> {
    let started = Instant::now().into_std();
    let seen = match probe {
        Probe::Direct { replica, review } => {
            let replica = &backend.serving.replicas[replica];
            Observation::Direct(
                direct::probe(reader, replica, &backend.trust, &review, connection).await,
            )
        }
        Probe::Call {
            request,
            counted,
            via,
            proved,
            ..
        } => Observation::Call(call::call(reader, &request, counted, via, &proved).await),
        Probe::Scrape(via) => Observation::Scrape(call::scrape_once(reader, via).await),
        Probe::Get(get, via) => {
            Observation::Get(call::get(reader, get, &backend.destination, via).await)
        }
    };
    Observed {
        seen,
        started,
        finished: Instant::now().into_std(),
    }
}
