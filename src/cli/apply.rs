//! `apply`: a bundle in its planned order, each object once its webhooks work.

use std::sync::Arc;

use clap::Args;

use super::args::{Cluster, Files, Format, Impersonation, Output, Readiness};
use super::exit;
use super::progress::EventWriter;
use super::selection::Webhooks;
use super::session::{Finished, Session};
use super::writing::{Failure, read_cluster, report, signalled_or_late, validate_all};
use crate::bundle::Plan;
use crate::client::reader::Reader;
use crate::client::writer::Writer;
use crate::deploy::apply::preflight::{self, Denial};
use crate::deploy::apply::{Applier, FieldManager, install};
use crate::deploy::events::{Event, Notes};
use crate::deploy::{self, planning};
use crate::k8s::Error;
use crate::output::{self, applied};
use crate::readiness::options::Options;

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
    match apply(flags.clone(), session).await {
        Ok(finished) => Ok(finished),
        Err(failure) => failure.finish("applied", &flags.output).await,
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
        return Err(Failure::no_cluster());
    };
    let cluster = deploy::cluster::Cluster::new(
        engine,
        Reader::new(connection.clone()),
        Writer::new(connection),
        Options::clone(&gate.options),
    );
    let events = EventWriter::new(&flags.output, session.started, &session.out, &session.err);
    let (signals, deadline) = (&mut session.signals, session.deadline);
    let mut stop = async || signalled_or_late(signals, deadline).await;

    let namespace = gate.options.namespace(location);
    let read = async |notes: Notes<'_>| {
        planning::read_facts(&cluster.reader, &manifests, namespace, notes).await
    };
    let facts = read_cluster(read, stop(), &events).await?;
    let plan = tokio::select! {
        plan = planning::plan(manifests, facts, selection) => plan?,
        () = stop() => return Err(Failure::Unreachable("the bundle was still being planned".into())),
    };
    validate_all(&plan.bundle, &gate.options)?;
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
    let terminal = (session.started, session.out.style);
    Ok(report(&plan, &outcome, events.end(), &flags.output, terminal).await)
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
