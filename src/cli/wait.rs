//! `wait` and `check`: one question, and its report.

use std::sync::Arc;

use clap::Args;

use super::args::{Common, Format, Impersonation, OnTimeout, Output};
use super::console::Progress;
use super::exit;
use super::session::{Finished, Session, write_termination_log};
use crate::gate::Mode;
use crate::k8s::Error;
use crate::k8s::text::printable;
use crate::output::{Style, text};
use crate::readiness::report::Report;

#[derive(Args)]
pub struct Wait {
    #[command(flatten)]
    pub common: Common,
    #[command(flatten)]
    pub impersonation: Impersonation,
}

pub async fn run(mode: Mode, flags: Wait, session: &mut Session) -> Result<Finished, Error> {
    let flags = Arc::new(flags);
    let common = &flags.common;
    session.set_timeout(common.readiness.timeout);
    let Output {
        output,
        quiet,
        verbose,
        ref termination_log,
    } = common.output;
    let asked = ask(mode, &flags, session).await;
    let last_words = match &asked {
        Ok(report) if report.ready => text::headline(report, Style::default()),
        Ok(report) => text::causes(report, Style::default()).trim_start().into(),
        Err(error) => error.to_string(),
    };
    write_termination_log(termination_log.as_deref(), last_words).await;

    let report = asked?;
    let status = match common.on_timeout {
        OnTimeout::Continue => exit::READY,
        OnTimeout::Fail => exit::status(report.outcome()),
    };
    let text = match output {
        Format::Json => serde_json::to_string_pretty(&report).unwrap_or_default() + "\n",
        Format::Text if quiet && report.ready => String::new(),
        Format::Text => text::render(&report, verbose || mode == Mode::Check, session.out.style),
    };
    Ok(Finished::verdict(status, text))
}

async fn ask(mode: Mode, flags: &Arc<Wait>, session: &mut Session) -> Result<Report, Error> {
    let Common {
        targets, cluster, ..
    } = &flags.common;
    let Output { quiet, verbose, .. } = flags.common.output;
    let looks_at_all = mode == Mode::Check && targets.is_empty();
    let shared = flags.clone();
    let building = move || match shared.impersonation.configure(shared.common.builder()?) {
        builder if looks_at_all => builder.all().build(),
        builder => builder.build(),
    };
    let gate = session.read(building).await?;
    if (looks_at_all || targets.all) && cluster.namespace.is_some() && !quiet {
        let note =
            "note: this looks at the whole cluster, whatever -n says: webhooks have no namespace\n";
        session.err.write(note.into());
    }
    if let Some(location) = gate.location.as_ref().filter(|_| verbose && !quiet) {
        let server = printable(&location.server);
        session.err.write(format!("the API server is {server}\n"));
    }
    let mut progress = Progress::new(&session.err, verbose, gate.options.timeout);
    let show = |report: &Report| {
        if !quiet && (mode == Mode::Wait || verbose) {
            progress.show(report);
        }
    };
    let stop = session.signals.received();
    Ok(gate.run(mode, session.started, stop, show).await)
}
