//! `audit`: what will break, in a cluster or in files.

use std::sync::Arc;
use std::time::Duration;

use clap::{Args, ValueEnum};
use jiff::Timestamp;
use tokio::time::Instant;

use super::args::{Cluster, Files, Format, Impersonation};
use super::exit;
use super::selection::Webhooks;
use super::session::{Finished, Session};
use crate::audit::{self, Input, Severity};
use crate::bundle::Selection;
use crate::client::{self, reader::Reader};
use crate::engine::{Answer, Engine, Mode};
use crate::gate::{Gate, until};
use crate::k8s::text::listed;
use crate::k8s::{Error, duration};
use crate::output::{self, applied::pretty};
use crate::readiness::cause::{FindingStatus, Stage};
use crate::readiness::options::Options;
use crate::readiness::report::{Report, WebhookReport};

/// How long the replicas have to show their certificates.
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, ValueEnum)]
pub enum FailOn {
    Error,
    Warning,
}

#[derive(Args)]
#[command(
    mut_arg("targets", |flag| flag.help("What to audit: KIND/NAME, KIND NAME, or a webhook's name [default: every webhook]")),
    mut_arg("exclude", |flag| flag.help("Leave out these targets, or the webhooks with these names")),
    mut_arg("skip_fail_open", |flag| flag.help("Leave out the webhooks with failurePolicy: Ignore")),
    mut_arg("filename", |flag| flag.help("Audit these manifests, with no cluster: files, folders or glob patterns, or - for standard input"))
)]
pub struct Audit {
    #[command(flatten)]
    pub files: Files,
    #[command(flatten)]
    pub webhooks: Webhooks,
    /// The least severity that makes the exit status 1
    #[arg(
        long,
        value_name = "SEVERITY",
        default_value = "error",
        env = "WEBHOOK_AWAIT_FAIL_ON"
    )]
    pub fail_on: FailOn,
    /// The format of the report
    #[arg(
        short,
        long,
        value_name = "FORMAT",
        default_value = "text",
        env = "WEBHOOK_AWAIT_OUTPUT"
    )]
    pub output: Format,
    /// Give up after this long; 0 waits for ever
    #[arg(long, value_name = "DURATION", default_value = "4m", env = "WEBHOOK_AWAIT_TIMEOUT", value_parser = duration::parse)]
    pub timeout: Duration,
    #[command(flatten)]
    pub cluster: Cluster,
    #[command(flatten)]
    pub impersonation: Impersonation,
}

pub async fn run(flags: Audit, session: &mut Session) -> Result<Finished, Error> {
    session.set_timeout(flags.timeout);
    let (selection, flags) = (flags.webhooks.selection()?, Arc::new(flags));
    let builder = flags.cluster.configure(flags.webhooks.builder());
    let builder = flags.impersonation.configure(builder).ignore_rollout(true);
    let (input, unseen) = if flags.files.filename.is_empty() {
        let gate = session.read(move || builder.build()).await?;
        let read = tokio::select! {
            read = from_cluster(&gate, &selection) => read,
            () = until(session.deadline) => Err("--timeout passed while the cluster was being read".into()),
            () = session.signals.received() => Err("a signal came while the cluster was being read".into()),
        };
        match read {
            Ok(read) => read,
            Err(why) => return Ok(Finished::failed(exit::UNKNOWN, why)),
        }
    } else {
        let (namespace, flags) = (builder.into_options()?.namespace, flags.clone());
        let input = Input {
            manifests: session.read(move || flags.files.manifests()).await?,
            namespace,
            ..Input::default()
        };
        (input, None)
    };
    let input = Input {
        selection,
        now: Timestamp::now(),
        ..input
    };
    let mut audit = session.read(move || audit::audit(input)).await?;
    audit.notes.extend(unseen);

    let least = match flags.fail_on {
        FailOn::Error => Severity::Error,
        FailOn::Warning => Severity::Warning,
    };
    let status = match audit.risks.iter().any(|risk| risk.severity >= least) {
        true => exit::NOT_READY,
        false => exit::READY,
    };
    let text = match flags.output {
        Format::Json => pretty(&audit),
        Format::Text => output::audit::text(&audit, session.out.style),
    };
    Ok(Finished::verdict(status, text))
}

/// With a note on the webhooks whose certificates could not be seen.
async fn from_cluster(
    gate: &Gate,
    selection: &Selection,
) -> Result<(Input, Option<String>), String> {
    let (Some((engine, session)), Some(location)) = (gate.engine(), &gate.location) else {
        return Err(
            "no kubeconfig names a cluster; pass --kubeconfig, or audit files with -f".into(),
        );
    };
    let reader = Reader::new(session);
    let mut input = client::audit::read(&reader)
        .await
        .map_err(|error| error.to_string())?;
    input.namespace = Some(gate.options.namespace(location).into());
    let mut question = Options::clone(&gate.options);
    if !selection.targets.is_empty() {
        question.targets.clone_from(&selection.targets);
    }
    let mut unseen = Vec::new();
    for line in handshakes(&engine, question).await.webhooks {
        let label = line.label();
        let Some(webhook) = line.webhook else {
            unseen.extend(line.message.map(|why| format!("some ({why})")));
            continue;
        };
        match line.expiry {
            Some(expiry) => _ = input.served.insert(webhook.clone(), expiry),
            None => unseen.extend(webhook.ca_bundle.is_some().then_some(label)),
        }
        input
            .registered
            .extend(webhook.coverage().is_none().then_some(webhook));
    }
    let note = format!(
        "no serving certificate was verified for {}; `webhook-await check` says why",
        listed(&unseen)
    );
    Ok((input, (!unseen.is_empty()).then_some(note)))
}

/// A check that ends as soon as every replica has shown its certificate, or failed to.
async fn handshakes(engine: &Engine, question: Options) -> Report {
    let deadline = Instant::now() + HANDSHAKE_TIME;
    let mut ask = engine.ask(question, Mode::Check, Some(deadline));
    let is_to_come = |line: &WebhookReport| {
        line.status() == Some(FindingStatus::Pending) && line.stage <= Some(Stage::Tls)
    };
    loop {
        match ask.next().await {
            Answer::Interim(report) if report.webhooks.iter().any(is_to_come) => {}
            Answer::Interim(report) | Answer::Final(report) => return report,
        }
    }
}
