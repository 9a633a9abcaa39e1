//! The subcommands, and the parser for them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::builder::BoolishValueParser;
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory, Parser, Subcommand};
use serde_json::{Value, json};

use super::apply::Apply;
use super::audit::Audit;
use super::delete::Delete;
use super::explain::Explain;
use super::job::Job;
use super::plan::Plan;
use super::rbac::Rbac;
use super::session::{Finished, Session};
use super::wait::Wait;
use super::watch::Watch;
use super::{apply, audit, delete, explain, job, plan, rbac, wait, watch};
use crate::gate::Mode;
use crate::k8s::Error;
use crate::readiness::report::Report;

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

const AUDIT: &str = "\
Examples:
  webhook-await audit
  helm template my-chart | webhook-await audit -f - --fail-on warning

Exit status: 0 no risk as severe as --fail-on, 1 at least one, 2 bad usage or input, 3 could not find out.";

const WATCH: &str = "\
Examples:
  webhook-await watch
  webhook-await watch service/cert-manager/cert-manager-webhook --listen :9464 -o json

Exit status: 0 ended by SIGTERM or SIGINT, 2 bad usage or input, 3 no cluster is named.";

const APPLY: &str = "\
Examples:
  webhook-await apply -f operator.yaml
  kubectl kustomize overlays/prod | webhook-await apply -f -

Exit status: 0 all applied, 1 not all applied, 2 bad usage or input, 3 no cluster.";

/// The flags that kubectl takes before the subcommand too, and takes as unset if their value is empty.
const KUBECTL_FLAGS: [&str; 5] = [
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
    /// Name what will break, in the cluster or, with -f, in files
    #[command(after_help = AUDIT)]
    Audit(Audit),
    /// Keep checking: print each change, and serve Prometheus metrics
    #[command(after_help = WATCH)]
    Watch(Watch),
    /// Print the manual's entry for a cause, or for a rule of audit
    Explain(Explain),
    /// Apply a bundle in order, each object once its webhooks work
    #[command(after_help = APPLY)]
    Apply(Apply),
    /// Delete a bundle in an order that finishes, and nothing of anyone else's
    Delete(Delete),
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
            Self::Audit(flags) => audit::run(flags, session).await,
            Self::Watch(flags) => watch::run(flags, session).await,
            Self::Explain(flags) => explain::run(&flags),
            Self::Apply(flags) => apply::run(flags, session).await,
            Self::Delete(flags) => delete::run(flags, session).await,
            #[cfg(feature = "run")]
            Self::Run(flags) => super::run::run(flags, session).await,
            Self::Plan(flags) => plan::run(flags, session).await,
            Self::Job(flags) => job::run(flags, session).await,
            Self::Rbac(flags) => rbac::run(flags, session).await,
            Self::Completions { shell } => Ok(completions(shell)),
            Self::Version => Ok(Finished::document(Cli::command().render_version())),
        }
    }
}

fn completions(shell: clap_complete::Shell) -> Finished {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "webhook-await", &mut script);
    // clap_complete spells a hyphen in the program's name in two ways for Bash, so no subcommand
    // would match.
    let script = String::from_utf8_lossy(&script);
    Finished::document(script.replace("webhook__subcmd__await", "webhook__await"))
}

/// With `-o json`, the report of a subcommand that ends before it has one of its own.
pub fn empty_report(matches: &ArgMatches) -> Option<Value> {
    let (name, flags) = matches.subcommand()?;
    let format = flags.try_get_raw("output").ok()??.next()?;
    // `watch` prints lines, and has no report.
    (format == "json" && name != "watch").then(|| match name {
        "wait" | "check" => json!(Report::empty()),
        "audit" => json!(crate::audit::Audit::default()),
        "apply" => {
            json!({"applied": false, "objects": [], "webhooks": [], "waits": [], "warnings": []})
        }
        "delete" => {
            json!({"deleted": false, "objects": [], "webhooks": [], "waits": [], "warnings": []})
        }
        _ => json!({}),
    })
}

/// Parses the command line, or exits with the help or a usage error.
pub fn parse(words: Vec<OsString>) -> ArgMatches {
    let mut command = with_each_flag(Cli::command(), |flag| {
        // A template that renders an empty variable means to leave it unset.
        match flag.get_env().and_then(std::env::var_os) {
            Some(value) if value.is_empty() => flag.env(None),
            _ => flag.hide_env(true),
        }
    });
    let program = words.first().and_then(|path| Path::new(path).file_name());
    if program.is_some_and(|name| name.as_bytes().starts_with(b"kubectl-")) {
        command = command.bin_name("kubectl webhook-await");
    }
    // Every switch takes `=true` or `=false`, as in kubectl. The help is spared that.
    let parser = with_each_flag(command.clone(), |flag| match flag.get_action() {
        ArgAction::SetTrue => flag
            .num_args(0..=1)
            .require_equals(true)
            .value_parser(BoolishValueParser::new()),
        _ => flag,
    });
    let words = with_kubectl_flags_in_place(words);
    match parser.try_get_matches_from(&words) {
        Ok(matches) => matches,
        Err(error) if error.kind() == ErrorKind::DisplayHelp => command.get_matches_from(words),
        Err(error) => error.exit(),
    }
}

fn with_each_flag(command: Command, change: impl Fn(Arg) -> Arg) -> Command {
    command.mut_subcommands(|subcommand| subcommand.mut_args(&change))
}

/// Puts kubectl's flags right after the subcommand, and drops those whose value is empty.
fn with_kubectl_flags_in_place(words: Vec<OsString>) -> Vec<OsString> {
    let (mut flags, mut others) = (Vec::new(), Vec::new());
    let mut words = words.into_iter();
    while let Some(word) = words.next() {
        let flag = kubectl_flag(&word);
        match flag.and_then(|(name, value)| Some((name, value.or_else(|| words.next())?))) {
            Some((name, value)) if value.is_empty() => flags.retain(|(other, _)| *other != name),
            Some(flag) => flags.push(flag),
            None if word == "--" => others.extend([word].into_iter().chain(&mut words)),
            None => others.push(word),
        }
    }
    match others.get(1).and_then(|word| word.to_str()) {
        // An alias that always gives a context must not break the commands that need no cluster.
        None
        | Some("explain" | "version" | "completions" | "help" | "-h" | "--help" | "--version") => {}
        Some(_) => {
            let word = |(name, value): (&str, OsString)| [name.into(), value].join("=".as_ref());
            others.splice(2..2, flags.into_iter().map(word));
        }
    }
    others
}

/// The long name of one of `KUBECTL_FLAGS`, and its value if that is in the same word.
fn kubectl_flag(word: &OsStr) -> Option<(&'static str, Option<OsString>)> {
    let word = word.as_bytes();
    let value = |bytes: &[u8]| Some(OsStr::from_bytes(bytes).into());
    match word.strip_prefix(b"-n") {
        Some([]) => Some(("--namespace", None)),
        Some([b'=', rest @ ..] | rest) => Some(("--namespace", value(rest))),
        None => {
            KUBECTL_FLAGS
                .into_iter()
                .find_map(|name| match word.strip_prefix(name.as_bytes())? {
                    [] => Some((name, None)),
                    [b'=', rest @ ..] => Some((name, value(rest))),
                    _ => None,
                })
        }
    }
}
