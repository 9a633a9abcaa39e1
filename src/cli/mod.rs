//! The command line: flags become a validated gate once, and its report becomes output and an exit status.

mod args;
mod console;
mod files;

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, future};

use args::{Action, Cli, Common, Format, OnTimeout, Rbac};
use clap::FromArgMatches;
use console::{Progress, Stream};
use serde_json::json;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, sleep_until, timeout};

use crate::cluster::config::Source;
use crate::gate::{Builder, Gate, Mode};
use crate::model::Error;
use crate::model::report::{Outcome, Proof, Report};
use crate::model::target::{Target, is_dns_name};
use crate::model::text::printable;
use crate::model::webhook::Kind;
use crate::report::rbac::Grant;
use crate::report::{Style, text};

const READY: u8 = 0;
const NOT_READY: u8 = 1;
const BAD_USAGE: u8 = 2;
const UNKNOWN: u8 = 3;
const INTERRUPTED: u8 = 130;
const TERMINATED: u8 = 143;

/// How long output may take once the deadline has passed.
const FLUSH: Duration = Duration::from_millis(300);
/// The kubelet keeps no more of a termination log.
const TERMINATION_LOG_BYTES: usize = 4096;

/// Runs the program and returns its exit status.
pub async fn run() -> io::Result<u8> {
    let started = Instant::now();
    // As PID 1 a signal without a handler is ignored, so these come first.
    let mut signals = Signals {
        interrupt: signal(SignalKind::interrupt())?,
        terminate: signal(SignalKind::terminate())?,
        status: None,
    };
    let program = env::args_os()
        .next()
        .map(PathBuf::from)
        .and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned()));
    let mut command = args::command(&program.unwrap_or_default());
    let cli =
        Cli::from_arg_matches(&command.get_matches_mut()).unwrap_or_else(|error| error.exit());

    let (out, err) = (Stream::new(io::stdout()), Stream::new(io::stderr()));
    let mut deadline = None;
    let is_gate = matches!(cli.command, Action::Wait(_) | Action::Check(_));
    let mode = if matches!(cli.command, Action::Check(_)) {
        Mode::Check
    } else {
        Mode::Wait
    };
    let outcome = match cli.command {
        Action::Wait(common) | Action::Check(common) => {
            deadline = Some(started + common.timeout).filter(|_| !common.timeout.is_zero());
            let log = common.termination_log.clone();
            let run = Run {
                mode,
                started,
                deadline,
                style: out.style,
                err: &err,
            };
            run.gate(common.into(), &mut signals)
                .await
                .inspect_err(|error| write_termination_log(log.as_deref(), &error.to_string()))
        }
        Action::Rbac(rbac) => grant(&rbac).map(|text| (READY, text)),
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, "webhook-await", &mut script);
            // clap_complete spells a hyphen in the program's name in two ways for Bash, so no subcommand would match.
            Ok((
                READY,
                String::from_utf8_lossy(&script)
                    .replace("webhook__subcmd__await", "webhook__await"),
            ))
        }
    };
    let (status, text) = outcome.unwrap_or_else(|error| {
        err.write(format!("error: {}\n", printable(&error.to_string())));
        (BAD_USAGE, String::new())
    });
    // Progress first, so that on one terminal or in one log the report comes last.
    let _ = timeout(FLUSH, err.close()).await;
    out.write(text);
    let written = tokio::select! {
        written = out.close() => written,
        // A pager may take its time, but only until the deadline.
        () = until(deadline.map(|deadline| deadline.max(Instant::now() + FLUSH))) => Ok(()),
        () = async { signals.received().await; sleep(FLUSH).await } => Ok(()),
    };
    if let Some(error) = written
        .err()
        .filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
    {
        // A verdict stands whether or not anyone reads it, but RBAC that was not written is a failure.
        if !is_gate {
            return Err(error);
        }
        let err = Stream::new(io::stderr());
        err.write(format!("error: cannot write the report: {error}\n"));
        let _ = timeout(FLUSH, err.close()).await;
    }
    Ok(signals.status.unwrap_or(status))
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline.into()).await,
        None => future::pending().await,
    }
}

struct Signals {
    interrupt: Signal,
    terminate: Signal,
    status: Option<u8>,
}

impl Signals {
    /// Resolves at once if a signal has already come.
    async fn received(&mut self) {
        if self.status.is_none() {
            self.status = Some(tokio::select! {
                _ = self.interrupt.recv() => INTERRUPTED,
                _ = self.terminate.recv() => TERMINATED,
            });
        }
    }
}

struct Run<'a> {
    mode: Mode,
    started: Instant,
    deadline: Option<Instant>,
    /// That of standard output.
    style: Style,
    err: &'a Stream,
}

impl Run<'_> {
    /// Returns the exit status and the report.
    async fn gate(
        &self,
        common: Arc<Common>,
        signals: &mut Signals,
    ) -> Result<(u8, String), Error> {
        let Common {
            quiet,
            verbose,
            on_timeout,
            ..
        } = *common;
        let untargeted = common.targets.is_empty()
            && common.selector.is_none()
            && common.filename.is_empty()
            && !common.all;
        let (flags, everything) = (common.clone(), untargeted && self.mode == Mode::Check);
        // Standard input or a named pipe may never end.
        let building = tokio::task::spawn_blocking(move || {
            builder(&flags).and_then(|b| if everything { b.all() } else { b }.build())
        });
        let gate: Gate = tokio::select! {
            biased;
            Ok(built) = building => built?,
            () = until(self.deadline.map(|deadline| deadline + FLUSH)) => {
                return Err(Error::option("--timeout", "it passed while the input was still being read"));
            }
            () = signals.received() => return Ok((NOT_READY, String::new())),
        };
        let mut progress = Progress::new(self.err, verbose, gate.options.timeout);
        let show = |report: &Report| {
            if !quiet && (self.mode == Mode::Wait || verbose) {
                progress.show(report);
            }
        };
        let report = gate
            .run(self.mode, self.started, signals.received(), show)
            .await;
        let status = match report.outcome() {
            Outcome::Ready => READY,
            _ if on_timeout == OnTimeout::Continue => READY,
            Outcome::NotReady => NOT_READY,
            Outcome::Unknown => UNKNOWN,
        };
        let last_words = if report.ready {
            text::headline(&report, Style::default())
        } else {
            text::causes(&report, Style::default())
        };
        write_termination_log(common.termination_log.as_deref(), last_words.trim_start());
        let text = match common.output {
            Format::Json => format!(
                "{}\n",
                serde_json::to_string_pretty(&report).unwrap_or_default()
            ),
            Format::Text if quiet && report.ready => String::new(),
            Format::Text => text::render(&report, verbose || self.mode == Mode::Check, self.style),
        };
        Ok((status, text))
    }
}

fn builder(common: &Common) -> Result<Builder, Error> {
    if common
        .filename
        .iter()
        .chain(&common.probe)
        .filter(|path| path.as_os_str() == "-")
        .count()
        > 1
    {
        return Err(Error::option("-", "standard input can be read only once"));
    }
    let mut builder = Gate::builder()
        .timeout(common.timeout)
        .stable_for(common.stable_for)
        .min_ready(common.min_ready)
        .ignore_rollout(common.ignore_rollout)
        .require(common.require)
        .expect(common.expect)
        .dial(common.dial);
    builder = common.targets.iter().fold(builder, Builder::target);
    builder = common.selector.iter().fold(builder, Builder::selector);
    builder = common.webhook.iter().fold(builder, Builder::webhook);
    builder = common.namespace.iter().fold(builder, Builder::namespace);
    builder = common.kubeconfig.iter().fold(builder, Builder::kubeconfig);
    builder = common.context.iter().fold(builder, Builder::context);
    builder = common
        .probe_resource
        .as_deref()
        .into_iter()
        .fold(builder, Builder::probe_resource);
    builder = common
        .probe_namespace
        .iter()
        .fold(builder, Builder::probe_namespace);
    builder = if common.all { builder.all() } else { builder };
    files::read(&common.filename, common.recursive, &mut |name, content| {
        builder = std::mem::take(&mut builder).manifests(name, content)
    })?;
    files::read(&common.probe, common.recursive, &mut |name, content| {
        builder = std::mem::take(&mut builder).probe(name, content)
    })?;
    Ok(builder)
}

fn grant(rbac: &Rbac) -> Result<String, Error> {
    let common = &rbac.common;
    let options = builder(common)?.into_options()?;
    if !is_dns_name(&rbac.service_account) {
        return Err(Error::option(
            "--service-account",
            format!("{:?} is not a valid name", rbac.service_account),
        ));
    }
    let needs_create = !options
        .targets
        .iter()
        .all(|target| matches!(target, Target::Named(Kind::ApiService, _)));
    if options.require == Proof::Called && needs_create && options.probe_resource.is_none() {
        return Err(Error::option(
            "--require called",
            "it needs --probe-resource, to name a resource that the webhook's rules cover",
        ));
    }
    let source = Source {
        kubeconfig: common.kubeconfig.clone(),
        context: common.context.clone(),
    };
    let namespace = match options.namespace.clone() {
        Some(namespace) => namespace,
        None => source
            .load()?
            .map_or_else(|| "default".into(), |(_, vantage)| vantage.namespace),
    };
    let (account, service_ports) = (&rbac.service_account, &rbac.service_port);
    let objects = Grant {
        options: &options,
        namespace: &namespace,
        account,
        service_ports,
        metrics: rbac.metrics,
        policy: !rbac.no_policy,
    }
    .objects();
    match common.output {
        Format::Json => Ok(format!(
            "{:#}\n",
            json!({"apiVersion": "v1", "kind": "List", "items": objects})
        )),
        Format::Text => serde_saphyr::to_string_multiple(&objects)
            .map_err(|error| Error::option("--output", error.to_string())),
    }
}

/// The kubelet makes the default file, so where it is missing this is not a pod.
fn write_termination_log(named: Option<&Path>, text: &str) {
    let path = named.unwrap_or(Path::new("/dev/termination-log"));
    if let Ok(mut file) = OpenOptions::new()
        .write(true)
        .truncate(true)
        .create(named.is_some())
        .open(path)
    {
        let _ = file.write_all(&text.as_bytes()[..text.floor_char_boundary(TERMINATION_LOG_BYTES)]);
    }
}
