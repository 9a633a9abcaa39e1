//! The subcommands, and the parser for them.

use clap::{Command, CommandFactory, Parser, Subcommand};

use super::apply::Apply;
use super::args::Common;
use super::job::Job;
use super::plan::Plan;
use super::rbac::Rbac;
use super::session::{Finished, Session};
use super::{apply, completions, job, plan, rbac, wait};
use crate::gate::Mode;
use crate::model::Error;

const TARGETS: &str = "\
Targets:
  service/[NS/]NAME   everything that calls this Service
  vwc/NAME, mwc/NAME  a Validating- or MutatingWebhookConfiguration
  crd/NAME            a CRD and its conversion webhook
  apiservice/NAME     an aggregated API

Exit status: 0 ready, 1 not ready, 2 bad usage or input, 3 could not find out.";

/// Blocks until a Kubernetes webhook works for the API server, and otherwise says why
#[derive(Parser)]
#[command(name = "webhook-await", version, after_help = TARGETS, args_override_self = true, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// Block until the webhooks work
    #[command(after_help = TARGETS)]
    Wait(Common),
    /// Look once, and name each cause; with no target, at the whole cluster
    #[command(after_help = TARGETS)]
    Check(Common),
    /// Apply a bundle in order, each object once its webhooks work
    Apply(Apply),
    /// Print the order in which to apply a bundle, with its reasons; needs no cluster
    Plan(Plan),
    /// Print a gate as a Job, an Argo CD hook or an initContainer, with its RBAC; needs no cluster
    Job(Job),
    /// Print the least RBAC for the targets; needs no cluster
    Rbac(Rbac),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Action {
    pub async fn run(self, session: &mut Session) -> Result<Finished, Error> {
        match self {
            Self::Wait(common) => wait::run(Mode::Wait, common, session).await,
            Self::Check(common) => wait::run(Mode::Check, common, session).await,
            Self::Apply(flags) => apply::run(flags, session).await,
            Self::Plan(flags) => plan::run(flags, session).await,
            Self::Job(flags) => job::run(flags, session).await,
            Self::Rbac(flags) => rbac::run(&flags),
            Self::Completions { shell } => Ok(completions::run(shell)),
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
                arg.hide_env_values(true)
            }
        })
    });
    if program.starts_with("kubectl-") {
        command.bin_name("kubectl webhook-await")
    } else {
        command
    }
}
