//! `apply`: a bundle in its planned order, each object once its webhooks work.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use tokio::time::{Instant, sleep};

use super::args::{Cluster, Format, Impersonation, Output, Readiness};
use super::console::Stream;
use super::exit;
use super::plan::{Bundle, policy_builder};
use super::session::{Finished, Session, write_termination_log};
use crate::bundle::{Plan, plan, show};
use crate::client::reader::Reader;
use crate::client::writer::{FieldManager, Writer};
use crate::deploy::outcome::{Fate, Outcome};
use crate::deploy::survey::{Survey, explain};
use crate::deploy::{Applier, Event, require_namespace, validate};
use crate::gate::until;
use crate::k8s::request::Manifest;
use crate::k8s::text::counted;
use crate::k8s::{Error, Id, target};
use crate::output::Style;
use crate::readiness::report;

/// How many writes standard output may take before the rest is kept for the end. A stream drops
/// what is past its queue, and this is the record of what was applied.
const MOST_STREAMED: usize = 1000;

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    pub bundle: Bundle,
    /// Write nothing, and print the order against this cluster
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
    let own = flags.clone();
    let reading = move || {
        let builder = own.cluster.configure(policy_builder(&own.readiness));
        let gate = own.impersonation.configure(builder).build()?;
        let targets = target::parse(&own.bundle.targets)?;
        Ok((gate, targets, own.bundle.manifests()?))
    };
    let (gate, targets, manifests) = session.read(reading).await?;
    let (Some((engine, connection)), Some(location)) = (gate.engine(), &gate.location) else {
        return Ok(unreachable(&flags, session, "no kubeconfig names a cluster").await);
    };
    let reader = Reader::new(connection.clone());
    let namespace = gate.options.namespace(location);
    let mut survey = match survey(&reader, &manifests, namespace, &flags, session).await {
        Ok(survey) => survey,
        Err(why) => return Ok(unreachable(&flags, session, &why).await),
    };
    survey.context.targets = targets;
    if flags.dry_run {
        let closed = survey.context.webhooks.iter().filter(|it| !it.fails_open());
        survey.context.bystanders.extend(closed.cloned());
    }
    let plan = plan(manifests, &survey.context)?;
    plan.objects.iter().try_for_each(validate)?;
    survey.require_kinds(&plan)?;
    if let Some(given) = &gate.options.namespace {
        let mut objects = plan.objects.iter();
        objects.try_for_each(|object| require_namespace(object, given))?;
    }
    let warnings = plan
        .warnings
        .iter()
        .map(|text| format!("warning: {text}\n"));
    session.err.write(warnings.collect());
    if flags.dry_run {
        return Ok(Finished::document(match flags.output.output {
            Format::Text => show::text(&plan),
            Format::Json => show::json(&plan),
        }));
    }

    let applier = Applier {
        plan: &plan,
        survey: &survey,
        policy: &gate.options,
        manager: &FieldManager {
            name: flags.field_manager.clone(),
            force: flags.force_conflicts,
        },
        engine,
        reader,
        writer: Writer::new(connection),
    };
    let Session {
        started,
        deadline,
        signals,
        out,
        err,
    } = session;
    let stop = async {
        tokio::select! {
            () = signals.received() => {}
            () = until(*deadline) => {}
        }
    };
    let mut progress = Progress::new(&plan, &flags.output, *started, out, err);
    let outcome = applier
        .run(stop, |event, outcome| progress.show(event, outcome))
        .await;
    let unwritten = progress.end();
    Ok(finish(&flags, &plan, &outcome, unwritten, session).await)
}

/// Tries until the deadline, as a cluster may be starting. The error is the last one, in words.
async fn survey(
    reader: &Reader,
    manifests: &[Manifest],
    namespace: &str,
    flags: &Apply,
    session: &mut Session,
) -> Result<Survey, String> {
    let mut last = "the API server has not answered".to_owned();
    let trying = async {
        loop {
            let why = match Survey::take(reader, manifests, namespace).await {
                Ok(survey) => return survey,
                Err(error) => explain(&error),
            };
            if why != last && !flags.output.quiet {
                session
                    .err
                    .write(format!("waiting for the cluster: {why}\n"));
            }
            last = why;
            sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        survey = trying => return Ok(survey),
        () = session.signals.received() => {}
        () = until(session.deadline) => {}
    }
    Err(last)
}

async fn unreachable(flags: &Apply, session: &Session, why: &str) -> Finished {
    let words = format!("error: nothing was applied: cluster-unreachable: {why}\n");
    write_termination_log(flags.output.termination_log.as_deref(), words.clone()).await;
    session.err.write(words);
    Finished::verdict(exit::UNKNOWN, String::new())
}

async fn finish(
    flags: &Apply,
    plan: &Plan,
    outcome: &Outcome,
    unwritten: String,
    session: &Session,
) -> Finished {
    let is_refused = |fate: &Fate| matches!(fate, Fate::Refused(_));
    let status = match outcome.webhooks().outcome() {
        _ if outcome.is_complete() => exit::READY,
        report::Outcome::Unknown if !outcome.fates.iter().any(is_refused) => exit::UNKNOWN,
        _ => exit::NOT_READY,
    };
    let mut last_words = format!("applied {}", counted(outcome.applied, "object"));
    if !outcome.is_complete() {
        // The list of objects may be longer than the log, and the causes follow it.
        let text = outcome.text(plan, Style::default());
        last_words = text
            .split_once("\napplied ")
            .map_or(text.clone(), |(_, rest)| format!("applied {rest}"));
    }
    write_termination_log(flags.output.termination_log.as_deref(), last_words).await;
    let text = match flags.output.output {
        Format::Json => outcome.json(plan, session.started.elapsed().as_millis() as f64 / 1000.0),
        Format::Text if outcome.is_complete() => unwritten,
        Format::Text => unwritten + &outcome.text(plan, session.out.style),
    };
    Finished::verdict(status, text)
}

/// A line for each object on standard output, and one for each new cause on standard error. On a
/// terminal, a line below those says how far it is.
struct Progress<'a> {
    plan: &'a Plan,
    flags: &'a Output,
    started: Instant,
    out: &'a Stream,
    err: &'a Stream,
    /// The gist of each line that has been said.
    said: HashSet<Id>,
    streamed: usize,
    unwritten: String,
    status: String,
}

impl<'a> Progress<'a> {
    fn new(
        plan: &'a Plan,
        flags: &'a Output,
        started: Instant,
        out: &'a Stream,
        err: &'a Stream,
    ) -> Self {
        Self {
            plan,
            flags,
            started,
            out,
            err,
            said: HashSet::new(),
            streamed: 0,
            unwritten: String::new(),
            status: String::new(),
        }
    }

    fn show(&mut self, event: Event, outcome: &Outcome) {
        let plan = self.plan;
        let line = match event {
            Event::Warning(warning) => format!("warning: {warning}\n"),
            Event::Settled(step) => match &outcome.fates[step] {
                Fate::Refused(why) => {
                    self.news(&format!("{} is refused: {why}", plan.describe(step)))
                }
                fate => self.applied(format!(
                    "{} {}\n",
                    plan.objects[step].kubectl_name(),
                    fate.word()
                )),
            },
            Event::Released(step) => self.news(&plan.describe(step)),
            Event::Held(step) => match outcome.holds.get(&step) {
                Some(hold) if hold.has_cause() || self.flags.verbose => {
                    // Errors quote ports, ids and counts that differ from one try to the next.
                    let why = hold.summary();
                    let words = why.split_whitespace();
                    let gist: Vec<&str> = words
                        .filter(|word| !word.contains(|c: char| c.is_ascii_digit()))
                        .collect();
                    match self.said.insert(Id::of(gist)) {
                        true if step < plan.objects.len() => {
                            self.news(&format!("{} waits: {why}", plan.describe(step)))
                        }
                        true => self.news(&format!("waiting until {}", self.wait(step, &why))),
                        false => String::new(),
                    }
                }
                _ => String::new(),
            },
        };
        let status = self.status(outcome);
        self.draw(&line, status);
    }

    /// A wait and its cause, which may start by naming the same webhook.
    fn wait(&self, step: usize, why: &str) -> String {
        let what = self.plan.describe(step);
        let own = what
            .strip_suffix(" works")
            .and_then(|name| why.strip_prefix(name));
        let rest = own.and_then(|rest| rest.strip_prefix(": "));
        format!("{what}: {}", rest.unwrap_or(why))
    }

    fn news(&self, text: &str) -> String {
        if self.flags.quiet {
            return String::new();
        }
        format!("[{:5.1}s] {text}\n", self.started.elapsed().as_secs_f64())
    }

    /// Returns the line if it is to go through standard error: on one terminal, two streams would
    /// write over each other's lines.
    fn applied(&mut self, line: String) -> String {
        if self.flags.output == Format::Json || self.flags.quiet {
            return String::new();
        }
        if self.out.style.color && self.err.style.color {
            return line;
        }
        if self.streamed < MOST_STREAMED {
            self.streamed += 1;
            self.out.write(line);
        } else {
            self.unwritten += &line;
        }
        String::new()
    }

    fn status(&self, outcome: &Outcome) -> String {
        let (true, Some(width), false) =
            (self.err.style.color, self.err.style.width, self.flags.quiet)
        else {
            return String::new();
        };
        let mut status = format!("applied {} of {}", outcome.applied, outcome.fates.len());
        if let Some((step, hold)) = outcome.holds.last_key_value() {
            status += &match *step < outcome.fates.len() {
                true => format!(", waiting for {}", hold.summary()),
                false => format!(", waiting until {}", self.plan.describe(*step)),
            };
        }
        status.chars().take(width.saturating_sub(1)).collect()
    }

    fn draw(&mut self, line: &str, status: String) {
        if !line.is_empty() || status != self.status {
            let erase = if self.status.is_empty() {
                ""
            } else {
                "\r\x1b[K"
            };
            self.err.write(format!("{erase}{line}{status}"));
            self.status = status;
        }
    }

    /// Returns the lines that standard output has still to get.
    fn end(mut self) -> String {
        self.draw("", String::new());
        self.unwritten
    }
}
