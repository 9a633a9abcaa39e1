//! `plan`: the order of a bundle, with no cluster.

use clap::{Args, ValueEnum};

use super::args::{Files, Readiness};
use super::job;
use super::selection::Webhooks;
use super::session::{Finished, Session};
use crate::bundle::{ClusterFacts, Installer, plan, removal};
use crate::k8s::Error;
use crate::output::applied::pretty;
use crate::output::generate::argocd::{self, Settings};
use crate::output::plan::{JsonPlan, text};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Argocd,
}

#[derive(Args)]
#[command(mut_arg("filename", |flag| flag.required(true)))]
pub struct Plan {
    #[command(flatten)]
    pub files: Files,
    #[command(flatten)]
    pub webhooks: Webhooks,
    /// Print the order of a removal, with every reason
    #[arg(long)]
    pub delete: bool,
    /// The namespace of objects that name none, and of Argo CD's gate Jobs [default: default]
    #[arg(short, long, env = "WEBHOOK_AWAIT_NAMESPACE")]
    pub namespace: Option<String>,
    /// The order with its reasons, or the same objects with Argo CD's waves and gate Jobs
    #[arg(
        short,
        long,
        value_name = "FORMAT",
        default_value = "text",
        env = "WEBHOOK_AWAIT_OUTPUT"
    )]
    pub output: Format,
    /// Print every step with its reasons, and not only the waits
    #[arg(short, long, env = "WEBHOOK_AWAIT_VERBOSE")]
    pub verbose: bool,
    /// The image of this program, for the gate Jobs of -o argocd
    #[arg(long, env = "WEBHOOK_AWAIT_IMAGE", value_parser = job::image)]
    pub image: Option<String>,
    #[command(flatten)]
    pub readiness: Readiness,
}

pub async fn run(flags: Plan, session: &mut Session) -> Result<Finished, Error> {
    let (text, warnings) = session.read(move || render(&flags)).await?;
    let lines = warnings.iter().map(|text| format!("warning: {text}\n"));
    session.err.write(lines.collect());
    Ok(Finished::document(text))
}

/// The output, and the warnings. No kubeconfig is read, so the same input always gives the same.
fn render(flags: &Plan) -> Result<(String, Vec<String>), Error> {
    let mut builder = flags.readiness.configure(flags.webhooks.builder());
    if let Some(namespace) = &flags.namespace {
        builder = builder.namespace(namespace);
    }
    let (options, selection) = (builder.into_options()?, flags.webhooks.selection()?);
    let facts = ClusterFacts::offline(flags.namespace.as_deref().unwrap_or("default"));
    if flags.output == Format::Argocd {
        if flags.delete {
            return Err(Error::option(
                "--delete",
                "-o argocd orders only an install",
            ));
        }
        let reason = "-o argocd needs the image of this program, for its gate Jobs";
        let settings = Settings {
            options: &options,
            image: flags
                .image
                .as_ref()
                .ok_or(Error::option("--image", reason))?,
            namespace: flags.namespace.as_deref(),
        };
        let rendered = argocd::render(flags.files.manifests()?, &facts, &selection, &settings)?;
        return Ok((rendered.yaml, rendered.warnings));
    }
    let manifests = flags.files.manifests()?;
    let plan = match flags.delete {
        true => removal::plan(manifests, &facts, &selection, None)?,
        false => plan(manifests, &facts, &selection, Installer::WebhookAwait)?,
    };
    let warnings = [plan.warnings.clone(), plan.guessed_bypasses(|_| true)].concat();
    let output = match flags.output {
        Format::Json => pretty(&JsonPlan::new(&plan, &warnings)),
        _ => text(&plan, flags.verbose),
    };
    Ok((output, warnings))
}
