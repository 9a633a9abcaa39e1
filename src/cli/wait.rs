//! `wait` and `check`: one question, and its report.

use std::sync::Arc;

use super::args::{Common, Format, OnTimeout, Output};
use super::console::Progress;
use super::exit;
use super::session::{Finished, Session, write_termination_log};
use crate::gate::Mode;
use crate::model::Error;
use crate::model::report::Report;
use crate::render::{Style, text};

pub async fn run(mode: Mode, common: Common, session: &mut Session) -> Result<Finished, Error> {
    session.set_timeout(common.readiness.timeout);
    let common = Arc::new(common);
    let Output {
        output,
        quiet,
        verbose,
        ref termination_log,
    } = common.output;
    let asked = ask(mode, &common, session).await;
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

async fn ask(mode: Mode, common: &Arc<Common>, session: &mut Session) -> Result<Report, Error> {
    let Output { quiet, verbose, .. } = common.output;
    let flags = common.clone();
    let building = move || match flags.builder()? {
        builder if mode == Mode::Check && flags.targets.is_empty() => builder.all().build(),
        builder => builder.build(),
    };
    let gate = session.read(building).await?;
    let mut progress = Progress::new(&session.err, verbose, gate.options.timeout);
    let show = |report: &Report| {
        if !quiet && (mode == Mode::Wait || verbose) {
            progress.show(report);
        }
    };
    let stop = session.signals.received();
    Ok(gate.run(mode, session.started, stop, show).await)
}
