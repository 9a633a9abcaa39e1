//! I/O that asks a webhook, directly or through the API server, and reports what it saw.

mod call;
mod direct;
mod error;
mod forward;
mod link;
mod verifier;

use futures::{StreamExt, stream};
use tokio::time::Instant;

use crate::client::reader::Reader;
use crate::k8s::Sink;
use crate::k8s::observation::{BadAnswer, Direct, Observation, Observed};
use crate::readiness::evidence::{Probe, Round};
use crate::readiness::resolve::Backend;
use link::Connection;

/// How many reviews go side by side once one of the round has timed out. The gate is then not the
/// cause, and waiting out each in turn would take minutes.
const AFTER_A_TIMEOUT: usize = 8;

/// Runs the probes in turn. Those to one replica share a connection, which closes with the round.
pub async fn run(
    reader: Reader,
    Round {
        backend, probes, ..
    }: Round,
    observations: Sink<Observed<Observation>>,
) {
    let (reader, backend) = (&reader, &*backend);
    let mut connection = None;
    let mut probes = probes.into_iter();
    for probe in probes.by_ref() {
        let observed = observe(reader, backend, probe, &mut connection).await;
        let timed_out = matches!(
            observed.seen,
            Observation::Direct(Direct::Verified {
                answer: Some(Err(BadAnswer::TimedOut)),
                ..
            })
        );
        let is_last = observed.seen.ends_the_round();
        observations(observed);
        if is_last {
            return;
        } else if timed_out {
            break;
        }
    }
    let alone = |probe| async move { observe(reader, backend, probe, &mut None).await };
    let mut rest = stream::iter(probes).map(alone).buffered(AFTER_A_TIMEOUT);
    while let Some(observed) = rest.next().await {
        observations(observed);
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
            ..
        } => Observation::Call(call::call(reader, &request, counted, via).await),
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
