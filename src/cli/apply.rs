//! `apply`: a bundle in its planned order, each object once its webhooks work.

use std::cell::RefCell;
use std::sync::Arc;

use clap::Args;

use super::args::{Cluster, Files, Format, Impersonation, Output, Readiness};
use super::exit;
use super::progress::EventWriter;
use super::selection::Webhooks;
use super::session::{Finished, Session, write_termination_log};
use crate::bundle::Plan;
use crate::client::reader::Reader;
use crate::client::writer::Writer;
use crate::deploy::apply::preflight::{self, Denial};
use crate::deploy::apply::{Applier, FieldManager, install, require_namespace, validate};
use crate::deploy::events::{Event, Note, unready_webhooks};
use crate::deploy::executor::{ApplyStatus, Outcome};
use crate::deploy::{self, planning};
use crate::engine::until;
use crate::k8s::Error;
use crate::output::{self, Style, applied};
use crate::readiness::options::Options;
use crate::readiness::report;

#[derive(Args)]
#[command(mut_arg("filename", |flag| flag.required(true)))]
pub struct Apply {
    #[command(flatten)]
    pub files: Files,
    #[command(flatten)]
    pub webhooks: Webhooks,
    /// Write nothing, and print the order against this cluster and what it would refuse
    #[arg(long)]
    pub dry_run: bool,
    /// It always is; this is for those who type kubectl's flag
    #[arg(long, hide = true)]
    pub server_side: bool,
    /// Take over the fields that another manager owns
    #[arg(long)]
    pub force_conflicts: bool,
    /// The name under which the fields are owned
    #[arg(long, value_name = "NAME", default_value = "webhook-await", value_parser = field_manager)]
    pub field_manager: String,
    #[command(flatten)]
    pub cluster: Cluster,
    #[command(flatten)]
    pub impersonation: Impersonation,
    #[command(flatten)]
    pub readiness: Readiness,
    #[command(flatten)]
    pub output: Output,
}

fn field_manager(name: &str) -> Result<String, &'static str> {
    if name.is_empty() || name.len() > 128 || name.contains(char::is_control) {
        return Err("it must be 1 to 128 printable characters");
    }
    Ok(name.into())
}

pub async fn run(flags: Apply, session: &mut Session) -> Result<Finished, Error> {
    session.set_timeout(flags.readiness.timeout);
    let flags = Arc::new(flags);
    let finished = apply(flags.clone(), session).await;
    if let Err(Failure::Unreachable(why)) = &finished {
        let words = format!("error: nothing was applied: {why}\n");
        write_termination_log(flags.output.termination_log.as_deref(), words).await;
    }
    finished.or_else(|failure| match failure {
        Failure::Input(error) => Err(error),
        Failure::Unreachable(why) => Ok(Finished::failed(
            exit::UNKNOWN,
            format!("nothing was applied: {why}"),
        )),
    })
}

/// An end before any write.
enum Failure {
    Input(Error),
    Unreachable(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Input(error)
    }
}

async fn apply(flags: Arc<Apply>, session: &mut Session) -> Result<Finished, Failure> {
    let given = flags.clone();
    let reading = move || {
        let builder = given
            .cluster
            .configure(given.readiness.configure(given.webhooks.builder()));
        let gate = given.impersonation.configure(builder).build()?;
        Ok((gate, given.webhooks.selection()?, given.files.manifests()?))
    };
    let (gate, selection, manifests) = session.read(reading).await?;
    let (Some((engine, connection)), Some(location)) = (gate.engine(), &gate.location) else {
        return Err(Failure::Unreachable(
            "cluster-unreachable: no kubeconfig names a cluster".into(),
        ));
    };
    let cluster = deploy::cluster::Cluster::new(
        engine,
        Reader::new(connection.clone()),
        Writer::new(connection),
        Options::clone(&gate.options),
    );
    let events = EventWriter::new(&flags.output, session.started, &session.out, &session.err);
    let (signals, deadline) = (&mut session.signals, session.deadline);
    let mut stop = async || {
        tokio::select! {
            () = signals.received() => {}
            () = until(deadline) => {}
        }
    };

    let last_error = RefCell::new("the API server has not answered".to_owned());
    let notes = |note| {
        if let Note::Held(blocker) = note {
            last_error.replace(blocker.summary());
            let what = "the cluster".into();
            events.write(Event::Held { what, blocker });
        }
    };
    let facts = tokio::select! {
        facts = planning::read_facts(&cluster.reader, &manifests, gate.options.namespace(location), &notes) => facts,
        () = stop() => return Err(Failure::Unreachable(format!("cluster-unreachable: {}", last_error.borrow()))),
    };
    let plan = tokio::select! {
        plan = planning::plan(manifests, facts, selection) => plan?,
        () = stop() => return Err(Failure::Unreachable("the bundle was still being planned".into())),
    };
    for object in &plan.bundle.objects {
        validate(object)?;
        (gate.options.namespace.iter()).try_for_each(|given| require_namespace(object, given))?;
    }
    events.expect(plan.bundle.objects.len());
    plan.warnings
        .iter()
        .for_each(|text| events.write(Event::Warning(text.clone())));

    let manager = FieldManager {
        name: flags.field_manager.clone(),
        force: flags.force_conflicts,
    };
    let applier = Applier::new(&plan, &cluster, &manager);
    if flags.dry_run {
        return tokio::select! {
            denials = preflight::every_denial(&applier) => Ok(dry_run(&flags.output, &plan, denials, &events)),
            () = stop() => Err(Failure::Unreachable("the dry runs had not all been answered".into())),
        };
    }
    let outcome = install(&applier, stop(), &|event| events.write(event)).await;
    let unwritten = events.end();
    let last_words = applied::last_words(&plan, &outcome, Style::default());
    write_termination_log(flags.output.termination_log.as_deref(), last_words).await;
    let text = match flags.output.output {
        Format::Json => applied::json(
            &plan,
            &outcome,
            session.started.elapsed().as_millis() as f64 / 1000.0,
        ),
        Format::Text if outcome.is_success() => unwritten,
        Format::Text => {
            let last_words = applied::last_words(&plan, &outcome, session.out.style);
            format!(
                "{unwritten}{}\n{last_words}",
                applied::not_applied(&plan, &outcome)
            )
        }
    };
    Ok(Finished::verdict(status(&outcome), text))
}

fn status(outcome: &Outcome) -> u8 {
    let is_refused =
        (outcome.statuses.iter()).any(|status| matches!(status, ApplyStatus::Refused(_)));
    match unready_webhooks(outcome.blockers.values()).outcome() {
        _ if outcome.is_success() => exit::READY,
        report::Outcome::Unknown if !is_refused => exit::UNKNOWN,
        _ => exit::NOT_READY,
    }
}

/// An account that may only read can still see the order.
fn dry_run(
    flags: &Output,
    plan: &Plan,
    mut denials: Vec<Denial>,
    events: &EventWriter,
) -> Finished {
    let mut warnings = [plan.warnings.clone(), plan.guessed_bypasses(|_| true)].concat();
    let forbidden: Vec<Denial> = denials
        .extract_if(.., |denial| denial.is_forbidden)
        .collect();
    if let Some(first) = forbidden.first() {
        let objects = crate::k8s::text::listed(
            forbidden
                .iter()
                .map(|denial| plan[denial.object].to_string()),
        );
        warnings.push(format!("nothing has judged {objects}: {}", first.message));
    }
    warnings
        .iter()
        .for_each(|text| events.write(Event::Warning(text.clone())));
    events.end();
    let text = match flags.output {
        Format::Text => output::plan::text(plan, flags.verbose) + &applied::denials(plan, &denials),
        Format::Json => applied::dry_run_json(plan, &warnings, &denials),
    };
    match denials.iter().all(|denial| denial.may_pass) {
        true => Finished::document(text),
        false => Finished::verdict(exit::NOT_READY, text),
    }
}
