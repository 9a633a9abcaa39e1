//! `plan`: the order of a bundle, with no cluster.

use clap::{Args, ValueEnum};

use super::args::{Files, Readiness};
use super::job;
use super::session::{Finished, Session};
use crate::bundle::{Context, plan, show};
use crate::gate::{Builder, Gate};
use crate::k8s::Error;
use crate::k8s::request::Manifest;
use crate::k8s::target;
use crate::output::generate::argocd::{self, Settings};
use crate::readiness::options::Options;
use crate::readiness::report::Proof;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Argocd,
}

/// A bundle, and the webhooks that it registers at run time.
#[derive(Args)]
#[command(mut_arg("filename", |flag| flag.required(true)))]
pub struct Bundle {
    /// A webhook that registers itself at run time, which no file shows
    #[arg(value_name = "TARGET")]
    pub targets: Vec<String>,
    #[command(flatten)]
    pub files: Files,
}

#[derive(Args)]
pub struct Plan {
    #[command(flatten)]
    pub bundle: Bundle,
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
    /// The image of this program, for the gate Jobs of -o argocd
    #[arg(long, env = "WEBHOOK_AWAIT_IMAGE", value_parser = job::image)]
    pub image: Option<String>,
    #[command(flatten)]
    pub readiness: Readiness,
}

impl Bundle {
    /// Reads the files, so it can block.
    pub fn manifests(&self) -> Result<Vec<Manifest>, Error> {
        self.files.manifests()
    }
}

/// A builder refuses to go without a target, and each question about a bundle brings its own.
pub fn policy_builder(readiness: &Readiness) -> Builder {
    readiness.configure(Gate::builder().all())
}

pub async fn run(flags: Plan, session: &mut Session) -> Result<Finished, Error> {
    let (text, warnings) = session.read(move || render(&flags)).await?;
    let lines = warnings.iter().map(|text| format!("warning: {text}\n"));
    session.err.write(lines.collect());
    Ok(Finished::document(text))
}

/// The output, and the warnings. No kubeconfig is read, so the same input always gives the same.
fn render(flags: &Plan) -> Result<(String, Vec<String>), Error> {
    let mut builder = policy_builder(&flags.readiness);
    if let Some(namespace) = &flags.namespace {
        builder = builder.namespace(namespace);
    }
    let policy = builder.into_options()?;
    let context = Context {
        namespace: flags.namespace.as_deref().unwrap_or("default").into(),
        targets: target::parse(&flags.bundle.targets)?,
        ..Context::default()
    };
    let show = match flags.output {
        Format::Text => show::text,
        Format::Json => show::json,
        Format::Argocd => return for_argocd(flags, &policy, &context),
    };
    let plan = plan(flags.bundle.manifests()?, &context)?;
    Ok((show(&plan), plan.warnings))
}

fn for_argocd(
    flags: &Plan,
    policy: &Options,
    context: &Context,
) -> Result<(String, Vec<String>), Error> {
    let Some(image) = &flags.image else {
        let reason = "-o argocd needs the image of this program, for its gate Jobs";
        return Err(Error::option("--image", reason));
    };
    if policy.policy.require == Some(Proof::Called) {
        let reason = "the gate Jobs may not create anything, so they make no dry runs";
        return Err(Error::option("--require called", reason));
    }
    let settings = Settings {
        policy,
        image,
        namespace: flags.namespace.as_deref(),
    };
    let rendered = argocd::render(flags.bundle.manifests()?, context, &settings)?;
    Ok((rendered.yaml, rendered.warnings))
}
