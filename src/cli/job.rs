//! `job`: a gate and its RBAC, for those who do not use Helm.

use clap::{Args, ValueEnum};

use super::args::{Common, OnTimeout};
use super::rbac::{Generated, Grants, destination, require_name};
use super::session::{Finished, Session};
use crate::k8s::Error;
use crate::output::generate::job::{LONGEST_NAME, Waiter};
use crate::output::generate::rbac::Holder;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Form {
    Job,
    Argocd,
    InitContainer,
}

#[derive(Args)]
pub struct Job {
    /// The image of this program that the pod runs
    #[arg(long, env = "WEBHOOK_AWAIT_IMAGE", value_parser = image)]
    pub image: String,
    /// A plain Job, a Sync hook for Argo CD, or the fields to add to a pod of your own
    #[arg(long = "as", value_name = "FORM", default_value = "job")]
    pub form: Form,
    /// The name of the Job and its ServiceAccount; each gate in a namespace needs its own
    #[arg(long, default_value = "webhook-await")]
    pub name: String,
    /// The ServiceAccount's name, if it is to differ
    #[arg(long, value_name = "NAME")]
    pub service_account: Option<String>,
    /// The sync wave of the hook
    #[arg(
        long,
        value_name = "N",
        default_value_t = 1,
        allow_hyphen_values = true
    )]
    pub wave: i32,
    #[command(flatten)]
    pub grants: Grants,
    #[command(flatten)]
    pub common: Common,
}

/// A parser for `--image`.
pub fn image(text: &str) -> Result<String, &'static str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_./:@[]".contains(c);
    if text.is_empty() || !text.chars().all(is_allowed) {
        return Err("write it like registry.example.com/webhook-await:1.0");
    }
    Ok(text.into())
}

pub async fn run(job: Job, session: &mut Session) -> Result<Finished, Error> {
    session.read(move || render(&job)).await?.print().await
}

fn render(job: &Job) -> Result<Generated, Error> {
    let common = &job.common;
    if !common.targets.files.filename.is_empty() {
        let reason = "a pod cannot read these files; name the webhooks, or use plan -o argocd";
        return Err(Error::option("-f", reason));
    }
    let options = common.builder()?.into_options()?;
    let account = job.service_account.as_ref().unwrap_or(&job.name);
    require_name("--name", &job.name)?;
    require_name("--service-account", account)?;
    if job.name.len() > LONGEST_NAME {
        let reason = format!("it is longer than {LONGEST_NAME} characters");
        return Err(Error::option("--name", reason));
    }
    let (namespace, source) = destination(&common.cluster)?;
    let holder = Holder::ServiceAccount(account);
    // A pod that writes checked objects has `create` of its own, and says so with --require called.
    let does_other_work = job.form == Form::InitContainer && options.policy.require.is_some();
    let grant = job
        .grants
        .grant(&options, &namespace, holder, does_other_work)?;
    let waiter = Waiter {
        options: &options,
        continues: common.on_timeout == OnTimeout::Continue,
        image: &job.image,
        name: &job.name,
        namespace: &namespace,
        account,
    };
    let (objects, pod) = match job.form {
        Form::Job => (waiter.as_job(&grant), None),
        Form::Argocd => (waiter.as_hook(&grant, job.wave.into()), None),
        Form::InitContainer => {
            let pod = waiter.pod_fields("initContainers");
            (waiter.support(&grant), Some(pod))
        }
    };
    Ok(Generated {
        objects,
        pod,
        format: common.output.output,
        source,
    })
}
