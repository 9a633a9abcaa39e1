//! `delete`: a bundle in an order that finishes, and nothing else with it.

use std::sync::Arc;
use std::time::Duration;

use clap::Args;

use super::args::{Cluster, Files, Format, Impersonation, Output};
use super::exit;
use super::progress::EventWriter;
use super::session::{Finished, Session};
use super::writing::{Failure, read_cluster, report, signalled_or_late, validate_all};
use crate::bundle::objects::Bundle;
use crate::client::reader::Reader;
use crate::client::writer::Writer;
use crate::deploy::delete::{Allowances, Manner, Removal};
use crate::deploy::events::{Event, Notes};
use crate::deploy::{self, planning};
use crate::gate::Builder;
use crate::k8s::{Error, duration};
use crate::output::removal;
use crate::readiness::options::Options;

#[derive(Args)]
#[command(mut_arg("filename", |flag| flag.required(true)), after_help = "\
Examples:
  webhook-await delete -f operator.yaml --dry-run
  kubectl kustomize overlays/prod | webhook-await delete -f -

Exit status: 0 all gone, 1 not all gone, 2 bad usage or input, 3 no cluster.")]
pub struct Delete {
    #[command(flatten)]
    pub files: Files,
    /// Delete nothing, and print the order and all that would go with each CRD and namespace
    #[arg(long)]
    pub dry_run: bool,
    /// Delete a CRD or a namespace even if others' custom resources, claims or workloads go with it
    #[arg(long)]
    pub cascade_others: bool,
    /// It always does; this is for those who type kubectl's flag
    #[arg(long, hide = true)]
    pub ignore_not_found: bool,
    /// Give up after this long; 0 waits for ever
    #[arg(long, value_name = "DURATION", default_value = "4m", env = "WEBHOOK_AWAIT_TIMEOUT", value_parser = duration::parse, allow_hyphen_values = true)]
    pub timeout: Duration,
    #[command(flatten)]
    pub cluster: Cluster,
    #[command(flatten)]
    pub impersonation: Impersonation,
    #[command(flatten)]
    pub output: Output,
}

pub async fn run(flags: Delete, session: &mut Session) -> Result<Finished, Error> {
    session.set_timeout(flags.timeout);
    let flags = Arc::new(flags);
    match delete(flags.clone(), session).await {
        Ok(finished) => Ok(finished),
        Err(failure) => failure.finish("deleted", &flags.output).await,
    }
}

async fn delete(flags: Arc<Delete>, session: &mut Session) -> Result<Finished, Failure> {
    let given = flags.clone();
    let reading = move || {
        let builder = given
            .cluster
            .configure(Builder::default().all().timeout(given.timeout));
        let gate = given.impersonation.configure(builder).build()?;
        Ok((gate, given.files.manifests()?))
    };
    let (gate, manifests) = session.read(reading).await?;
    let (Some((engine, connection)), Some(location)) = (gate.engine(), &gate.location) else {
        return Err(Failure::no_cluster());
    };
    let reader = Reader::new(connection.clone());
    let events = EventWriter::new(&flags.output, session.started, &session.out, &session.err);
    let (signals, deadline) = (&mut session.signals, session.deadline);
    let mut stop = async || signalled_or_late(signals, deadline).await;
    let allowances = Allowances {
        cascade_others: flags.cascade_others,
        strand_callers: false,
    };
    let prepare = async |notes: Notes<'_>| {
        let namespace = gate.options.namespace(location);
        let facts = planning::read_facts(&reader, &manifests, namespace, notes).await;
        let bundle = Bundle::new(manifests, &facts)?;
        validate_all(&bundle, &gate.options)?;
        Removal::prepare(&reader, bundle, facts, allowances, notes).await
    };
    let removal = read_cluster(prepare, stop(), &events).await??;
    let plan = &removal.plan;
    events.expect(plan.bundle.objects.len());
    (plan.warnings.iter()).for_each(|text| events.write(Event::Warning(text.clone())));
    if flags.dry_run {
        events.end();
        let status = if removal.refusals().is_empty() {
            exit::READY
        } else {
            exit::NOT_READY
        };
        return Ok(Finished::verdict(
            status,
            match flags.output.output {
                Format::Text => removal::dry_run(&removal),
                Format::Json => removal::dry_run_json(&removal),
            },
        ));
    }
    let (writer, options) = (Writer::deleting(connection), Options::clone(&gate.options));
    let cluster = deploy::cluster::Cluster::new(engine, reader, writer, options);
    let manner = Manner {
        is_foreground: false,
        awaits_all: true,
    };
    let outcome = removal
        .run(&cluster, manner, stop(), &|event| events.write(event))
        .await;
    let terminal = (session.started, session.out.style);
    Ok(report(plan, &outcome, events.end(), &flags.output, terminal).await)
}
