//! `run`: a command such as Helm, with each of its writes held until its webhooks work.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use clap::builder::BoolishValueParser;

use super::args::{Cluster, Impersonation, Readiness};
use super::exit;
use super::selection::Webhooks;
use super::session::{Finished, Session};
use crate::client::config::Source;
use crate::client::reader::Reader;
use crate::client::writer::Writer;
use crate::deploy::proxy::{self, CommandLine, Setup};
use crate::engine::Engine;
use crate::k8s::Error;
use crate::k8s::target::Target;
use crate::output::events::{EventPrinter, Line};
use crate::output::run::{LEAD, last_words};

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
    /// Print no progress
    #[arg(short, long, env = "WEBHOOK_AWAIT_QUIET", value_parser = BoolishValueParser::new())]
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
    let loading = move || Ok((source.load()?, source));
    let (loaded, source) = session.read(loading).await?;
    let Some((config, location)) = loaded else {
        let words = "error: nothing was run: cluster-unreachable: no kubeconfig names a cluster\n";
        session.err.write(words.into());
        return Ok(Finished::verdict(exit::UNKNOWN, String::new()));
    };
    let connection = crate::client::session::Session::new(source);
    let reader = Reader::new(connection.clone());
    let setup = Setup {
        command,
        selection,
        context: config.context.clone(),
        namespace: location.namespace.clone(),
        cluster: crate::deploy::cluster::Cluster::new(
            Engine::start(reader.clone(), location),
            reader,
            Writer::deleting(connection),
            options,
        ),
    };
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
    let (status, summary) = proxy::run(setup, say).await?;
    session
        .err
        .write(last_words(&summary, status != 0, session.err.style));
    // The signals were the command's, and so is the status that they led to.
    session.signals.status = Some(status);
    Ok(Finished::verdict(status, String::new()))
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
    let given = |groups: &[String]| Some(groups.to_vec()).filter(|own| !own.is_empty());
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
