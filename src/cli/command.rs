//! The subcommands, and the parser for them.

use std::ffi::OsString;

use clap::{Command, CommandFactory, Parser, Subcommand};

use super::apply::Apply;
use super::explain::Explain;
use super::job::Job;
use super::plan::Plan;
use super::rbac::Rbac;
use super::session::{Finished, Session};
use super::wait::Wait;
use super::{apply, completions, explain, job, plan, rbac, wait};
use crate::gate::Mode;
use crate::k8s::Error;

const OVERVIEW: &str = "\
Examples:
  webhook-await check
  kubectl apply -f app.yaml 2>&1 | webhook-await check --error -
  webhook-await wait service/cert-manager/cert-manager-webhook
  webhook-await apply -f operator.yaml

-n, --context, --kubeconfig, --as and --as-group may come before the command too.";

const TARGETS: &str = "\
Targets:
  service/[NS/]NAME   everything that calls this Service; service/NAME.NS.svc works too
  vwc/NAME, mwc/NAME  a Validating- or MutatingWebhookConfiguration
  crd/NAME            a CRD and its conversion webhook
  apiservice/NAME     an aggregated API
  NAME.EXAMPLE.COM    the admission webhooks with this name, as an error quotes it

Most options have a variable: WEBHOOK_AWAIT_STABLE_FOR sets --stable-for.
Exit status: 0 ready, 1 not ready, 2 bad usage or input, 3 could not find out.";

const WAIT: &str = "\
Examples:
  webhook-await wait service/cert-manager/cert-manager-webhook
  webhook-await wait -f app.yaml --skip-fail-open --timeout 2m";

const CHECK: &str = "\
Examples:
  webhook-await check
  webhook-await check webhook.cert-manager.io
  kubectl apply -f app.yaml 2>&1 | webhook-await check --error -";

const APPLY: &str = "\
Examples:
  webhook-await apply -f operator.yaml
  kubectl kustomize overlays/prod | webhook-await apply -f -

Exit status: 0 all applied, 1 not all applied, 2 bad usage or input, 3 no cluster.";

/// kubectl takes these before the subcommand too. Each has a value.
const LEADING: [&str; 6] = [
    "-n",
    "--namespace",
    "--context",
    "--kubeconfig",
    "--as",
    "--as-group",
];

/// Blocks until a Kubernetes webhook works for the API server, and otherwise says why
#[derive(Parser)]
#[command(name = "webhook-await", version, after_help = OVERVIEW, args_override_self = true, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// Block until the webhooks work
    #[command(after_help = format!("{WAIT}\n\n{TARGETS}"))]
    Wait(Wait),
    /// Look once, and name each cause; with no target, at the whole cluster
    #[command(after_help = format!("{CHECK}\n\n{TARGETS}"))]
    Check(Wait),
    /// Print the manual's entry for a cause
    Explain(Explain),
    /// Apply a bundle in order, each object once its webhooks work
    #[command(after_help = APPLY)]
    Apply(Apply),
    /// Run Helm or another command, holding each of its writes until its webhooks work
    #[cfg(feature = "run")]
    Run(super::run::Run),
    /// Print the order in which to apply a bundle, with its reasons; needs no cluster
    Plan(Plan),
    /// Print a gate as a Job, an Argo CD hook or an initContainer, with its RBAC; needs no cluster
    Job(Job),
    /// Print the least RBAC for the targets; needs no cluster
    Rbac(Rbac),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the version
    Version,
}

impl Action {
    pub async fn run(self, session: &mut Session) -> Result<Finished, Error> {
        match self {
            Self::Wait(flags) => wait::run(Mode::Wait, flags, session).await,
            Self::Check(flags) => wait::run(Mode::Check, flags, session).await,
            Self::Explain(flags) => explain::run(&flags),
            Self::Apply(flags) => apply::run(flags, session).await,
            #[cfg(feature = "run")]
            Self::Run(flags) => super::run::run(flags, session).await,
            Self::Plan(flags) => plan::run(flags, session).await,
            Self::Job(flags) => job::run(flags, session).await,
            Self::Rbac(flags) => rbac::run(&flags),
            Self::Completions { shell } => Ok(completions::run(shell)),
            Self::Version => Ok(Finished::document(Cli::command().render_version())),
        }
    }
}

/// The parser, under the name that the program was started by.
pub fn command(program: &str) -> Command {
    // A template that renders an empty variable means to leave it unset.
    let is_empty = |arg: &clap::Arg| {
        arg.get_env()
            .and_then(std::env::var_os)
            .is_some_and(|value| value.is_empty())
    };
    let command = Cli::command().mut_subcommands(|action| {
        action.mut_args(|arg| {
            if is_empty(&arg) {
                arg.env(None)
            } else {
                arg.hide_env(true)
            }
        })
    });
    if program.starts_with("kubectl-") {
        command.bin_name("kubectl webhook-await")
    } else {
        command
    }
}

/// Moves the subcommand in front of any of kubectl's flags that come before it.
pub fn arguments(mut words: Vec<OsString>) -> Vec<OsString> {
    let mut at = 1;
    while let Some(word) = words.get(at).map(|word| word.to_string_lossy()) {
        let flag = word.split('=').next().unwrap_or_default();
        if LEADING.contains(&&*word) {
            at += 2;
        } else if LEADING.contains(&flag) || word.starts_with("-n") {
            at += 1;
        } else {
            break;
        }
    }
    match words.get(at).and_then(|word| word.to_str()) {
        // An alias that always gives a context must not break the commands that need no cluster.
        Some("explain" | "version" | "completions" | "help" | "-h" | "--help" | "--version") => {
            words.drain(1..at);
        }
        Some(_) => words[1..=at].rotate_right(1),
        None => {}
    }
    words
}
