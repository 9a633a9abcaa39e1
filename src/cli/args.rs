//! The options that several subcommands share, and their variables.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};

use super::files;
use crate::gate::{Builder, Gate};
use crate::k8s::request::Manifest;
use crate::k8s::{Error, duration};
use crate::readiness::options::{Dial, Expect};
use crate::readiness::report::Proof;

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

pub fn proof() -> impl TypedValueParser<Value = Proof> {
    one_of(&[
        ("called", Proof::Called),
        ("routed", Proof::Routed),
        ("direct", Proof::Direct),
    ])
}

#[derive(Args)]
pub struct Common {
    #[command(flatten)]
    pub targets: Targets,
    #[command(flatten)]
    pub cluster: Cluster,
    #[command(flatten)]
    pub readiness: Readiness,
    /// With continue, exit 0 even if not ready
    #[arg(
        long,
        value_name = "ACTION",
        default_value = "fail",
        env = "WEBHOOK_AWAIT_ON_TIMEOUT",
        help_heading = "Readiness"
    )]
    pub on_timeout: OnTimeout,
    #[command(flatten)]
    pub probes: Probes,
    #[command(flatten)]
    pub output: Output,
}

/// `-f` and `-R`, as kubectl takes them.
#[derive(Args)]
pub struct Files {
    /// The manifests: files, folders or glob patterns, or - for standard input
    #[arg(short, long, value_name = "FILE", env = "WEBHOOK_AWAIT_FILENAME")]
    pub filename: Vec<OsString>,
    /// Read folders recursively
    #[arg(short = 'R', long, env = "WEBHOOK_AWAIT_RECURSIVE")]
    pub recursive: bool,
}

#[derive(Args)]
#[command(
    mut_arg("filename", |flag| flag.help_heading("More targets").help("What these manifests need: files, folders or glob patterns, or - for standard input")),
    mut_arg("recursive", |flag| flag.help_heading("More targets").help("Read the folders of -f and --probe recursively"))
)]
pub struct Targets {
    /// What to look at: KIND/NAME, KIND NAME, or a webhook's name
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
    #[arg(long, env = "WEBHOOK_AWAIT_ALL", help_heading = "More targets")]
    pub all: bool,
    #[command(flatten)]
    pub files: Files,
    /// The webhooks that an error names: a file, or - for standard input
    #[arg(long, value_name = "FILE", help_heading = "More targets")]
    pub error: Option<PathBuf>,
    /// Only the webhooks with these names
    #[arg(
        long,
        value_name = "NAME",
        value_delimiter = ',',
        env = "WEBHOOK_AWAIT_WEBHOOK",
        help_heading = "Fewer targets"
    )]
    pub webhook: Vec<String>,
    /// Leave out these targets, or the webhooks with these names
    #[arg(
        long,
        value_name = "TARGET",
        value_delimiter = ',',
        env = "WEBHOOK_AWAIT_EXCLUDE",
        help_heading = "Fewer targets"
    )]
    pub exclude: Vec<String>,
    /// Leave out the webhooks with failurePolicy: Ignore
    #[arg(
        long,
        env = "WEBHOOK_AWAIT_SKIP_FAIL_OPEN",
        help_heading = "Fewer targets"
    )]
    pub skip_fail_open: bool,
}

#[derive(Args)]
pub struct Cluster {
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
}

/// Apart from `Cluster`, since `job` has an `--as` of its own.
#[derive(Args)]
pub struct Impersonation {
    /// The user to act as
    #[arg(long = "as", value_name = "USER", help_heading = "Cluster")]
    pub as_user: Option<String>,
    /// A group to act as; repeat it for more
    #[arg(long, value_name = "GROUP", help_heading = "Cluster")]
    pub as_group: Vec<String>,
}

#[derive(Args)]
pub struct Readiness {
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
    #[arg(long, env = "WEBHOOK_AWAIT_IGNORE_ROLLOUT", help_heading = "Readiness")]
    pub ignore_rollout: bool,
    /// The weakest proof that opens the gate [default: the strongest that the webhook allows]
    #[arg(long, value_name = "PROOF", env = "WEBHOOK_AWAIT_REQUIRE", help_heading = "Readiness",
          value_parser = proof())]
    pub require: Option<Proof>,
}

#[derive(Args)]
pub struct Probes {
    /// Send these objects in place of a made-up one
    #[arg(
        long,
        value_name = "FILE",
        env = "WEBHOOK_AWAIT_PROBE",
        help_heading = "Probes"
    )]
    pub probe: Vec<OsString>,
    /// The answer that the probe must draw
    #[arg(long, value_name = "ANSWER", default_value = "answer", env = "WEBHOOK_AWAIT_EXPECT", help_heading = "Probes",
          value_parser = one_of(&[("answer", Expect::Answer), ("allow", Expect::Allow), ("deny", Expect::Deny)]))]
    pub expect: Expect,
    /// The resources to try first in dry runs; rbac grants create on them
    #[arg(
        long,
        value_delimiter = ',',
        value_name = "PLURAL[.GROUP]",
        env = "WEBHOOK_AWAIT_PROBE_RESOURCE",
        help_heading = "Probes"
    )]
    pub probe_resource: Vec<String>,
    /// The namespace to try first in dry runs; rbac grants create only there
    #[arg(
        long,
        value_name = "NAMESPACE",
        env = "WEBHOOK_AWAIT_PROBE_NAMESPACE",
        help_heading = "Probes"
    )]
    pub probe_namespace: Option<String>,
}

#[derive(Args)]
pub struct Output {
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
    #[arg(short, long, env = "WEBHOOK_AWAIT_QUIET", help_heading = "Output")]
    pub quiet: bool,
    /// Print each step, and the table of stages
    #[arg(short, long, env = "WEBHOOK_AWAIT_VERBOSE", help_heading = "Output")]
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

// Each struct is taken apart with no `..`, so that a flag that is never passed on does not compile.

impl Common {
    /// Reads the files that the flags name, so it can block.
    pub fn builder(&self) -> Result<Builder, Error> {
        let builder = self.cluster.configure(self.targets.builder(&self.probes)?);
        Ok(self.readiness.configure(builder))
    }
}

impl Targets {
    /// Reads the files that the flags name, so it can block.
    pub fn builder(&self, probes: &Probes) -> Result<Builder, Error> {
        let Self {
            targets,
            selector,
            all,
            files,
            error,
            webhook,
            exclude,
            skip_fail_open,
        } = self;
        let Probes {
            probe,
            expect,
            probe_resource,
            probe_namespace,
        } = probes;
        let (manifests, probes) = (files::paths(&files.filename), files::paths(probe));
        files::read_stdin_once(manifests.iter().chain(&probes).chain(error))?;
        let mut builder = Gate::builder().expect(*expect);
        for target in targets {
            builder = builder.target(target);
        }
        if let Some(selector) = selector {
            builder = builder.selector(selector);
        }
        if *all {
            builder = builder.all();
        }
        for name in webhook {
            builder = builder.webhook(name);
        }
        for target in exclude {
            builder = builder.exclude(target);
        }
        builder = builder.skip_fail_open(*skip_fail_open);
        if let Some(path) = error {
            builder = builder.parsed_targets(files::named_in_error(path)?);
        }
        for resource in probe_resource {
            builder = builder.probe_resource(resource);
        }
        if let Some(namespace) = probe_namespace {
            builder = builder.probe_namespace(namespace);
        }
        if !files.filename.is_empty() {
            builder = builder.parsed_manifests(files.manifests()?);
        }
        Ok(builder.parsed_probes(files::manifests(&probes, files.recursive)?))
    }

    pub fn is_empty(&self) -> bool {
        self.targets.is_empty()
            && self.selector.is_none()
            && self.files.filename.is_empty()
            && self.error.is_none()
            && !self.all
    }
}

impl Files {
    /// Reads the files, so it can block. There must be at least one.
    pub fn manifests(&self) -> Result<Vec<Manifest>, Error> {
        let paths = files::paths(&self.filename);
        if paths.is_empty() {
            return Err(Error::option(
                "-f",
                "name a file, a folder, or - for standard input",
            ));
        }
        files::read_stdin_once(&paths)?;
        files::manifests(&paths, self.recursive)
    }
}

impl Impersonation {
    pub fn configure(&self, builder: Builder) -> Builder {
        builder.impersonate(self.as_user.clone(), self.as_group.clone())
    }
}

impl Cluster {
    pub fn configure(&self, mut builder: Builder) -> Builder {
        let Self {
            namespace,
            kubeconfig,
            context,
            dial,
        } = self;
        if let Some(namespace) = namespace {
            builder = builder.namespace(namespace);
        }
        if let Some(path) = kubeconfig {
            builder = builder.kubeconfig(path);
        }
        if let Some(name) = context {
            builder = builder.context(name);
        }
        builder.dial(*dial)
    }
}

impl Readiness {
    pub fn configure(&self, builder: Builder) -> Builder {
        let Self {
            timeout,
            stable_for,
            min_ready,
            ignore_rollout,
            require,
        } = *self;
        let builder = builder
            .timeout(timeout)
            .stable_for(stable_for)
            .min_ready(min_ready)
            .ignore_rollout(ignore_rollout);
        match require {
            Some(proof) => builder.require(proof),
            None => builder,
        }
    }
}
