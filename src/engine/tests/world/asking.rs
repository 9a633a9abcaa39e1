//! Asks an engine about a world, and reads its report.

use std::time::Duration;

use tokio::time::Instant;

use super::World;
use crate::engine::{Engine, Mode};
use crate::readiness::options::{Location, Options};
use crate::readiness::report::{Proof, Report};

impl World {
    pub fn engine(&self) -> Engine {
        let location = Location {
            server: "https://cluster.example.com".into(),
            namespace: "ns".into(),
            in_pod: true,
            ..Location::default()
        };
        Engine::start_on(self.clone(), location)
    }

    /// `wait`, for 20 s.
    pub async fn wait(&self, options: Options) -> Report {
        ask(&self.engine(), options).await
    }

    pub async fn wait_for(&self, options: Options, seconds: u64) -> Report {
        let deadline = Instant::now() + Duration::from_secs(seconds);
        self.engine()
            .ask(options, Mode::Wait, Some(deadline))
            .finish()
            .await
    }

    pub async fn check(&self, options: Options) -> Report {
        self.engine()
            .ask(
                options,
                Mode::Check,
                Some(Instant::now() + Duration::from_secs(120)),
            )
            .finish()
            .await
    }
}

pub fn ask(engine: &Engine, options: Options) -> impl Future<Output = Report> + use<> {
    engine
        .ask(
            options,
            Mode::Wait,
            Some(Instant::now() + Duration::from_secs(20)),
        )
        .finish()
}

pub fn targets(words: &str) -> Options {
    let words: Vec<String> = words.split(' ').map(String::from).collect();
    Options {
        targets: crate::k8s::target::parse(&words).unwrap(),
        ..Options::default()
    }
}

pub fn requiring(proof: Proof, mut options: Options) -> Options {
    options.policy.require = Some(proof);
    options
}

/// The first webhook's cause, or its proof if the gate is open.
pub fn outcome(report: &Report) -> &'static str {
    match report.webhooks.iter().find_map(|webhook| webhook.cause) {
        Some(cause) => cause.name(),
        None => report.webhooks[0].proof.name(),
    }
}

/// The text report without its first line, which has the time in it.
pub fn text(report: &Report) -> String {
    report
        .to_string()
        .lines()
        .skip(1)
        .collect::<Vec<_>>()
        .join("\n")
        .trim()
        .into()
}

pub fn paused<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build();
    runtime.unwrap().block_on(future)
}
