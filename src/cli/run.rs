//! `run`: a command such as Helm, with each of its writes held until its webhooks work.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use clap::Args;

use super::args::{Cluster, Impersonation, Readiness};
use super::exit;
use super::selection::Webhooks;
use super::session::{Finished, Session};
use crate::client::config::Source;
use crate::client::reader::Reader;
use crate::client::writer::Writer;
use crate::deploy::proxy::{self, CommandLine, Setup, Summary};
use crate::engine::Engine;
use crate::k8s::Error;
use crate::k8s::target::Target;
use crate::output::events::{EventPrinter, Line};
use crate::output::run::{LEAD, json, last_words, observations};

#[derive(Args)]
#[command(after_help = "\
--timeout bounds the time for which writes are held, in all. It never ends the command.
-n is the namespace of a TARGET only. Give the command its own.
Exit status: the command's own; otherwise 1 not ready, 2 bad usage, 3 no cluster, 126 or 127 cannot start it.")]
pub struct Run {
    #[command(flatten)]
    pub webhooks: Webhooks,
    /// The command, such as: helm upgrade --install NAME CHART
    #[arg(last = true, required = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
    /// Hold nothing and change no order, and report what would have been held
    #[arg(long, env = "WEBHOOK_AWAIT_OBSERVE")]
    pub observe: bool,
    /// Let Helm delete a CRD or a namespace even if others' custom resources, claims or workloads go with it
    #[arg(long)]
    pub cascade_others: bool,
    /// Write the report as JSON to this file
    #[arg(long, value_name = "FILE", env = "WEBHOOK_AWAIT_REPORT")]
    pub report: Option<PathBuf>,
    /// Print no progress
    #[arg(short, long, env = "WEBHOOK_AWAIT_QUIET")]
    pub quiet: bool,
    #[command(flatten)]
    pub cluster: Cluster,
    #[command(flatten)]
    pub impersonation: Impersonation,
    #[command(flatten)]
    pub readiness: Readiness,
}

pub async fn run(flags: Run, session: &mut Session) -> Result<Finished, Error> {
    let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    let command = CommandLine::parse(flags.command, &variable)?;
    let builder = flags
        .cluster
        .configure(flags.readiness.configure(flags.webhooks.builder()));
    let mut options = builder.into_options()?;
    let mut selection = flags.webhooks.selection()?;
    // A Service is looked for in the namespace of `-n`, and without that in the release's.
    for target in selection.targets.iter_mut().chain(&mut selection.excluded) {
        if let Target::Service {
            namespace: namespace @ None,
            ..
        } = target
        {
            namespace.clone_from(&options.namespace);
        }
    }
    let source = source(&flags.cluster, &flags.impersonation, &command)?;
    options.policy.kubectl_flags = source.kubectl_flags();

    session.set_timeout(flags.readiness.timeout);
    let path = flags.report.clone();
    // A file that cannot be written is refused before the command has changed anything.
    let create =
        |path| File::create(path).map_err(|error| Error::option("--report", error.to_string()));
    let loading = move || Ok((source.load()?, source, path.map(create).transpose()?));
    let (loaded, source, report) = session.read(loading).await?;
    let conclude = |session: &mut Session, mut status: u8, summary: Summary| {
        if flags.observe {
            session.err.write(observations(&summary));
        }
        session
            .err
            .write(last_words(&summary, status != 0, session.err.style));
        let seconds = session.started.elapsed().as_millis() as f64 / 1000.0;
        let text = json(&summary, status, flags.observe, seconds);
        if let Some(Err(error)) = report.map(|mut file| file.write_all(text.as_bytes())) {
            session
                .err
                .write(format!("{LEAD} error: cannot write the report: {error}\n"));
            if status == exit::READY {
                status = exit::UNKNOWN;
            }
        }
        // The signals were the command's, and so is the status that they led to.
        session.signals.status = Some(status);
        Ok(Finished::verdict(status, String::new()))
    };
    let Some((config, location)) = loaded else {
        let error = "nothing was run: cluster-unreachable: no kubeconfig names a cluster";
        let summary = Summary {
            errors: vec![error.into()],
            ..Summary::default()
        };
        return conclude(session, exit::UNKNOWN, summary);
    };
    let connection = crate::client::session::Session::new(source);
    let reader = Reader::new(connection.clone());
    let setup = Setup {
        command,
        selection,
        context: config.context.clone(),
        namespace: location.namespace.clone(),
        observes: flags.observe,
        cascades_others: flags.cascade_others,
    };
    let engine = Engine::start(reader.clone(), location);
    let cluster =
        crate::deploy::cluster::Cluster::new(engine, reader, Writer::deleting(connection), options);
    let mut printer = EventPrinter::default();
    let say = |event| match printer.line(&event) {
        Some(Line::Warning(text)) => session.err.write(format!("{LEAD} warning: {text}\n")),
        Some(Line::Progress(text)) if !flags.quiet => {
            let seconds = session.started.elapsed().as_secs_f64();
            session
                .err
                .write(format!("{LEAD} [{seconds:5.1}s] {text}\n"));
        }
        _ => {}
    };
    let (status, summary) = proxy::run(cluster, setup, say).await?;
    conclude(session, status, summary)
}

/// The cluster and the identity that the command would have used by itself.
fn source(cluster: &Cluster, ours: &Impersonation, command: &CommandLine) -> Result<Source, Error> {
    let Cluster {
        kubeconfig,
        context,
        namespace: _,
        dial: _,
    } = cluster;
    let theirs = command.kubeconfig.as_ref().map(PathBuf::from);
    let mut source = Source::default();
    source.kubeconfig = agreed("--kubeconfig", kubeconfig.clone(), theirs)?;
    source.context = agreed("--context", context.clone(), command.context.clone())?;
    source.user = agreed("--as", ours.as_user.clone(), command.user.clone())?;
    let given = |groups: &[String]| Some(groups.to_vec()).filter(|groups| !groups.is_empty());
    let groups = agreed("--as-group", given(&ours.as_group), given(&command.groups))?;
    source.groups = groups.unwrap_or_default();
    Ok(source)
}

fn agreed<T: PartialEq>(
    option: &'static str,
    ours: Option<T>,
    theirs: Option<T>,
) -> Result<Option<T>, Error> {
    if ours.is_some() && theirs.is_some() && ours != theirs {
        let reason = "the command names another; give it in one place only";
        return Err(Error::option(option, reason));
    }
    Ok(ours.or(theirs))
}
