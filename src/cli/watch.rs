//! `watch`: one question that goes on, each change of its verdicts, and the metrics.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use http::StatusCode;
use jiff::Timestamp;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep, timeout};

use super::args::{self, Cluster, Format, Impersonation, Probes, Targets};
use super::exit;
use super::serve::{Listen, Page, parse_listen, serve};
use super::session::{Finished, Session};
use crate::client::reader::{Harmless, Reader};
use crate::engine::{Answer, Mode};
use crate::gate::Gate;
use crate::k8s::snapshot::ApiError;
use crate::k8s::{Error, duration};
use crate::output::metrics;
use crate::output::watch::{Change, Tracker};
use crate::readiness::report::Proof;
use crate::readiness::timing::AFTER_READ_ERROR;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// How long the API server has to answer a request that it answers by itself.
const PING_TIME: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Watch {
    /// Where to serve /metrics and /healthz; :PORT is every address
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9464", env = "WEBHOOK_AWAIT_LISTEN", value_parser = parse_listen)]
    pub listen: Listen,
    /// How often to probe for what no watch shows, such as a firewall
    #[arg(long, value_name = "DURATION", default_value = "30s", env = "WEBHOOK_AWAIT_INTERVAL", value_parser = duration::parse)]
    pub interval: Duration,
    /// How many ready endpoints each Service needs
    #[arg(
        long,
        value_name = "N",
        default_value_t = 1,
        env = "WEBHOOK_AWAIT_MIN_READY"
    )]
    pub min_ready: usize,
    /// The weakest proof that counts as ready [default: direct]
    #[arg(long, value_name = "PROOF", env = "WEBHOOK_AWAIT_REQUIRE", value_parser = args::proof())]
    pub require: Option<Proof>,
    /// The format of each line
    #[arg(
        short,
        long,
        value_name = "FORMAT",
        default_value = "text",
        env = "WEBHOOK_AWAIT_OUTPUT"
    )]
    pub output: Format,
    #[command(flatten)]
    pub targets: Targets,
    #[command(flatten)]
    pub cluster: Cluster,
    #[command(flatten)]
    pub impersonation: Impersonation,
    #[command(flatten)]
    pub probes: Probes,
}

impl Watch {
    fn gate(&self) -> Result<Gate, Error> {
        if self.interval < SHORTEST_INTERVAL {
            return Err(Error::option("--interval", "it must be at least 1s"));
        }
        let mut builder = self.cluster.configure(self.targets.builder(&self.probes)?);
        if self.targets.is_empty() {
            builder = builder.all();
        }
        if let Some(proof) = self.require {
            builder = builder.require(proof);
        }
        // A webhook that works during its rollout is no reason for an alert.
        let builder = builder.min_ready(self.min_ready).ignore_rollout(true);
        self.impersonation.configure(builder).build()
    }
}

pub async fn run(flags: Watch, session: &mut Session) -> Result<Finished, Error> {
    let flags = Arc::new(flags);
    let shared = flags.clone();
    let gate = session.read(move || shared.gate()).await?;
    let listener = TcpListener::bind(&*flags.listen.0).await;
    let listener = listener.map_err(|error| Error::option("--listen", error.to_string()))?;
    if let Ok(address) = listener.local_addr() {
        session
            .err
            .write(format!("serving http://{address}/metrics\n"));
    }

    let (tracker, heard) = (RefCell::new(Tracker::default()), Cell::new(Instant::now()));
    let tell = |update: &dyn Fn(&mut Tracker) -> Vec<Change>| {
        heard.set(Instant::now());
        let (changes, now) = (update(&mut tracker.borrow_mut()), Timestamp::now());
        let lines = changes.iter().map(|change| match flags.output {
            Format::Text => change.text_line(now),
            Format::Json => change.json_line(now),
        });
        if !changes.is_empty() {
            session.out.write(lines.collect());
        }
    };
    let page = |path: &str| {
        let is_current = heard.get().elapsed() < flags.interval + PING_TIME * 2;
        match path {
            "/metrics" => Page {
                status: StatusCode::OK,
                content_type: metrics::CONTENT_TYPE,
                body: metrics::render(&tracker.borrow(), is_current, Timestamp::now()),
            },
            // A restart would not bring the API server back, so a blind watcher is healthy.
            "/healthz" if is_current => Page::plain(StatusCode::OK),
            "/healthz" => Page::plain(StatusCode::SERVICE_UNAVAILABLE),
            _ => Page::plain(StatusCode::NOT_FOUND),
        }
    };
    tokio::select! {
        () = session.signals.received() => {}
        () = serve(listener, page) => {}
        () = follow(&gate, flags.interval, tell) => {
            let why = "no kubeconfig names a cluster, and this is not a pod with a service account";
            return Ok(Finished::failed(exit::UNKNOWN, why));
        }
    }
    // A signal is the one way to end it, and so no failure.
    (session.signals.status, session.deadline) = (None, Some(Instant::now()));
    Ok(Finished::document(String::new()))
}

/// Returns only if nothing names a cluster.
///
/// A watch whose packets are dropped stays silent for minutes, so the API server is asked each interval whether it is
/// there. Once it is back, a new engine reads and proves everything anew.
async fn follow(
    gate: &Gate,
    interval: Duration,
    tell: impl Fn(&dyn Fn(&mut Tracker) -> Vec<Change>),
) {
    while let Some((engine, session)) = gate.engine() {
        let reader = Reader::new(session);
        let mut ask = engine.ask(gate.options.clone(), Mode::Watch(interval), None);
        let reporting = async {
            while let Answer::Interim(report) = ask.next().await {
                tell(&|tracker| tracker.update(&report));
            }
        };
        let pinging = async {
            loop {
                sleep(interval).await;
                if let Err(error) = ping(&reader).await {
                    return error;
                }
            }
        };
        let mut lost = tokio::select! {
            () = reporting => None,
            error = pinging => Some(error),
        };
        drop((ask, engine));
        let mut failures = 0;
        while let Some(error) = lost {
            tell(&|tracker| tracker.lose_the_cluster(&error.to_string()));
            sleep(AFTER_READ_ERROR.jittered(failures)).await;
            (lost, failures) = (ping(&reader).await.err(), failures.saturating_add(1));
        }
    }
}

async fn ping(reader: &Reader) -> Result<(), ApiError> {
    let asking = async {
        let connection = reader.pooled().await?;
        connection.reply(Harmless::get("/version"), PING_TIME).await
    };
    match timeout(PING_TIME, asking)
        .await
        .or(Err(ApiError::TimedOut))??
    {
        // From a balancer with no API server behind it.
        response if response.code >= 500 => Err(ApiError::Status(response.code, response.text)),
        _ => Ok(()),
    }
}
