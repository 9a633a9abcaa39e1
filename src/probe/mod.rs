//! I/O that asks a webhook, directly or through the API server, and returns what it saw.

mod call;
mod direct;
mod forward;
mod verifier;

use futures::future::{BoxFuture, join_all};

use crate::cluster::reader::Reader;
use crate::judge::Job;
use crate::model::observation::Observation;
use crate::resolve::Backend;

/// The probe owns all that it needs, since the state that it was planned in may end while it runs.
pub fn run(reader: &Reader, backend: &Backend, job: Job) -> BoxFuture<'static, Observation> {
    let (reader, destination) = (reader.clone(), backend.destination.clone());
    let gets = |reader: Reader, path: String, asks: usize| -> BoxFuture<'static, Observation> {
        Box::pin(async move {
            Observation::Gets(join_all((0..asks).map(|_| call::get(&reader, &path))).await)
        })
    };
    match job {
        Job::Direct { replica, review } => {
            let (replica, trust) = (
                backend.serving.replicas[replica].clone(),
                backend.trust.clone(),
            );
            Box::pin(async move {
                Observation::Direct(direct::probe(&reader, &replica, trust, &review).await)
            })
        }
        Job::Call {
            subject,
            counted,
            asks,
            ..
        } => Box::pin(async move {
            Observation::Calls(
                join_all((0..asks).map(|_| call::call(&reader, &subject, counted))).await,
            )
        }),
        Job::Route { asks } => gets(reader, call::proxy_path(&destination, "https"), asks),
        Job::PlainRoute => gets(reader, call::proxy_path(&destination, "http"), 1),
        Job::Pulse => gets(reader, "/version".into(), 1),
    }
}
