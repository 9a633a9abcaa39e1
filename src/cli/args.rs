//! The command line and its variables.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, Command, CommandFactory, Parser, Subcommand, ValueEnum};

use crate::model::duration;
use crate::model::options::{Dial, Expect};
use crate::model::report::Proof;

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
    /// Print the least RBAC for the targets; needs no cluster
    Rbac(Rbac),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OnTimeout {
    Fail,
    Continue,
}

/// A parser for a library enum, which keeps clap out of the library's public types.
fn one_of<T: Copy + Send + Sync + 'static>(
    values: &'static [(&'static str, T)],
) -> impl TypedValueParser<Value = T> {
    let find = move |word: String| {
        values
            .iter()
            .find(|(name, _)| *name == word)
            .map(|(_, value)| *value)
            .ok_or("unknown value")
    };
    PossibleValuesParser::new(values.iter().map(|(name, _)| name)).try_map(find)
}

#[derive(Args)]
pub struct Common {
    /// What to look at, as KIND/NAME or KIND NAME
    #[arg(value_name = "TARGET")]
    pub targets: Vec<String>,

    /// The webhook configurations with these labels
    #[arg(
        short = 'l',
        long,
        env = "WEBHOOK_AWAIT_SELECTOR",
        help_heading = "More targets"
    )]
    pub selector: Option<String>,
    /// Every webhook in the cluster
    #[arg(long, env = "WEBHOOK_AWAIT_ALL", value_parser = BoolishValueParser::new(), help_heading = "More targets")]
    pub all: bool,
    /// What these manifests need: a file, a folder, or - for standard input
    #[arg(
        short,
        long,
        value_name = "FILE",
        env = "WEBHOOK_AWAIT_FILENAME",
        help_heading = "More targets"
    )]
    pub filename: Vec<PathBuf>,
    /// Read the folders of -f and --probe recursively
    #[arg(short = 'R', long, env = "WEBHOOK_AWAIT_RECURSIVE", value_parser = BoolishValueParser::new(), help_heading = "More targets")]
    pub recursive: bool,
    /// Only the webhooks with these names
    #[arg(
        long,
        value_name = "NAME",
        value_delimiter = ',',
        env = "WEBHOOK_AWAIT_WEBHOOK",
        help_heading = "More targets"
    )]
    pub webhook: Vec<String>,

    /// The namespace of targets and manifests that name none
    #[arg(short, long, env = "WEBHOOK_AWAIT_NAMESPACE", help_heading = "Cluster")]
    pub namespace: Option<String>,
    /// The kubeconfig to use
    #[arg(
        long,
        value_name = "FILE",
        env = "WEBHOOK_AWAIT_KUBECONFIG",
        help_heading = "Cluster"
    )]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, env = "WEBHOOK_AWAIT_CONTEXT", help_heading = "Cluster")]
    pub context: Option<String>,
    /// How to reach each replica; auto is direct in a pod, and port-forward outside one
    #[arg(long, default_value = "auto", env = "WEBHOOK_AWAIT_DIAL", help_heading = "Cluster",
          value_parser = one_of(&[("auto", Dial::Auto), ("direct", Dial::Direct), ("port-forward", Dial::PortForward), ("none", Dial::None)]))]
    pub dial: Dial,

    /// Give up after this long; 0 waits for ever
    #[arg(long, value_name = "DURATION", default_value = "4m", env = "WEBHOOK_AWAIT_TIMEOUT", value_parser = duration::parse, allow_hyphen_values = true, help_heading = "Readiness")]
    pub timeout: Duration,
    /// Open only after everything has kept working for this long
    #[arg(long, value_name = "DURATION", default_value = "0s", env = "WEBHOOK_AWAIT_STABLE_FOR", value_parser = duration::parse, allow_hyphen_values = true, help_heading = "Readiness")]
    pub stable_for: Duration,
    /// How many ready endpoints each Service needs
    #[arg(
        long,
        value_name = "N",
        default_value_t = 1,
        env = "WEBHOOK_AWAIT_MIN_READY",
        help_heading = "Readiness"
    )]
    pub min_ready: usize,
    /// Open even while a rollout is replacing the pods
    #[arg(long, env = "WEBHOOK_AWAIT_IGNORE_ROLLOUT", value_parser = BoolishValueParser::new(), help_heading = "Readiness")]
    pub ignore_rollout: bool,
    /// The weakest proof that opens the gate
    #[arg(long, value_name = "PROOF", default_value = "direct", env = "WEBHOOK_AWAIT_REQUIRE", help_heading = "Readiness",
          value_parser = one_of(&[("called", Proof::Called), ("routed", Proof::Routed), ("direct", Proof::Direct)]))]
    pub require: Proof,
    /// With continue, exit 0 even if not ready
    #[arg(
        long,
        value_name = "ACTION",
        default_value = "fail",
        env = "WEBHOOK_AWAIT_ON_TIMEOUT",
        help_heading = "Readiness"
    )]
    pub on_timeout: OnTimeout,

    /// Send these objects in place of a made-up one
    #[arg(
        long,
        value_name = "FILE",
        env = "WEBHOOK_AWAIT_PROBE",
        help_heading = "Probes"
    )]
    pub probe: Vec<PathBuf>,
    /// The answer that the probe must draw
    #[arg(long, value_name = "ANSWER", default_value = "answer", env = "WEBHOOK_AWAIT_EXPECT", help_heading = "Probes",
          value_parser = one_of(&[("answer", Expect::Answer), ("allow", Expect::Allow), ("deny", Expect::Deny)]))]
    pub expect: Expect,
    /// The resource to try first in dry runs; rbac grants create on it
    #[arg(
        long,
        value_name = "PLURAL[.GROUP]",
        env = "WEBHOOK_AWAIT_PROBE_RESOURCE",
        help_heading = "Probes"
    )]
    pub probe_resource: Option<String>,
    /// The namespace to try first in dry runs; rbac grants create only there
    #[arg(
        long,
        value_name = "NAMESPACE",
        env = "WEBHOOK_AWAIT_PROBE_NAMESPACE",
        help_heading = "Probes"
    )]
    pub probe_namespace: Option<String>,

    /// The format of the report
    #[arg(
        short,
        long,
        value_name = "FORMAT",
        default_value = "text",
        env = "WEBHOOK_AWAIT_OUTPUT",
        help_heading = "Output"
    )]
    pub output: Format,
    /// Print no progress, and no text report if ready
    #[arg(short, long, env = "WEBHOOK_AWAIT_QUIET", value_parser = BoolishValueParser::new(), help_heading = "Output")]
    pub quiet: bool,
    /// Print each step, and the table of stages
    #[arg(short, long, env = "WEBHOOK_AWAIT_VERBOSE", value_parser = BoolishValueParser::new(), help_heading = "Output")]
    pub verbose: bool,
    /// Write the cause to this file too [default in a pod: /dev/termination-log]
    #[arg(
        long,
        value_name = "FILE",
        env = "WEBHOOK_AWAIT_TERMINATION_LOG",
        help_heading = "Output"
    )]
    pub termination_log: Option<PathBuf>,
}

#[derive(Args)]
pub struct Rbac {
    /// The ServiceAccount to create in the namespace of -n
    #[arg(long, value_name = "NAME", default_value = "webhook-await")]
    pub service_account: String,
    /// The Service port that the webhooks call
    #[arg(long, value_name = "PORT", default_value = "443", value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..))]
    pub service_port: Vec<u16>,
    /// Grant /metrics too, which proves a call to a webhook that fails open
    #[arg(long)]
    pub metrics: bool,
    /// Leave out the policy that confines the account to dry runs, which needs Kubernetes 1.30
    #[arg(long)]
    pub no_policy: bool,
    #[command(flatten)]
    pub common: Common,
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
