//! Collects options, and validates them all before anything is sent.

use std::path::PathBuf;
use std::time::Duration;

use super::Gate;
use crate::client::config::Source;
use crate::k8s::manifest;
use crate::k8s::request::{Manifest, is_sensitive};
use crate::k8s::target::{self, Target};
use crate::k8s::text::{is_dns_label, is_dns_name};
use crate::k8s::{Error, duration, selector};
use crate::readiness::options::{Dial, Expect, Options};
use crate::readiness::report::Proof;

/// Configures a [`Gate`]. Each method matches the command-line option of the same name.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    options: Options,
    words: Vec<String>,
    source: Source,
    /// The first thing that was wrong, for `build` to report.
    error: Option<Error>,
}

impl Builder {
    fn with(mut self, change: impl FnOnce(&mut Self) -> Result<(), Error>) -> Self {
        if self.error.is_none() {
            self.error = change(&mut self).err();
        }
        self
    }

    fn set(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.options);
        self
    }

    /// Adds a target such as `service/NS/NAME`, `vwc/NAME`, `mwc/NAME`, `crd/NAME` or `apiservice/NAME`.
    pub fn target(mut self, target: impl Into<String>) -> Self {
        self.words.push(target.into());
        self
    }

    /// Adds the webhook configurations with these labels, of which there must be at least one.
    pub fn selector(self, labels: impl Into<String>) -> Self {
        self.with(|builder| {
            let labels = labels.into();
            selector::validate(&labels).map_err(|reason| Error::option("--selector", reason))?;
            builder.options.targets.push(Target::Labelled(labels));
            Ok(())
        })
    }

    pub(crate) fn parsed_targets(self, targets: Vec<Target>) -> Self {
        self.set(|options| options.targets.extend(targets))
    }

    /// Adds every webhook in the cluster.
    pub fn all(self) -> Self {
        self.set(|options| options.targets.push(Target::All))
    }

    /// Adds what these YAML or JSON manifests need. `name` is what messages call them.
    pub fn manifests(self, name: &str, content: &[u8]) -> Self {
        match manifest::parse(name, content) {
            Ok(manifests) => self.parsed_manifests(manifests),
            Err(error) => self.with(|_| Err(error)),
        }
    }

    pub(crate) fn parsed_manifests(self, manifests: Vec<Manifest>) -> Self {
        self.set(|options| {
            options.manifests.extend(manifests);
            if !options.targets.contains(&Target::Manifests) {
                options.targets.push(Target::Manifests);
            }
        })
    }

    /// Adds objects to send in place of a made-up one. `name` is what messages call them.
    pub fn probe(self, name: &str, content: &[u8]) -> Self {
        let error = match manifest::parse(name, content) {
            Ok(probes) if !probes.is_empty() => return self.parsed_probes(probes),
            Ok(_) => Error::file(name, None, "it holds no object to use as a probe"),
            Err(error) => error,
        };
        self.with(|_| Err(error))
    }

    pub(crate) fn parsed_probes(self, probes: Vec<Manifest>) -> Self {
        self.with(|builder| {
            let sensitive = |probe: &&Manifest| is_sensitive(&probe.group, &probe.kind);
            if let Some(Manifest { place, kind, .. }) = probes.iter().find(sensitive) {
                let reason = "cannot be a probe: the gate sends no Secret, token or RBAC object";
                return Err(Error::file(place, None, format_args!("a {kind} {reason}")));
            }
            builder.options.probes.extend(probes);
            Ok(())
        })
    }

    /// Adds a resource to try first in dry runs, as `PLURAL` or `PLURAL.GROUP`.
    pub fn probe_resource(self, resource: &str) -> Self {
        self.with(|builder| {
            let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
            let reason = if !is_dns_name(resource) {
                "is not PLURAL or PLURAL.GROUP, such as configmaps or deployments.apps"
            } else if resource == "secrets" || is_sensitive(group, "") {
                "is never used: the gate sends no Secret, token or RBAC object"
            } else {
                builder
                    .options
                    .policy
                    .probe_resources
                    .push((group.into(), plural.into()));
                return Ok(());
            };
            Err(Error::option(
                "--probe-resource",
                format!("{resource:?} {reason}"),
            ))
        })
    }

    /// The namespace to try first in dry runs.
    pub fn probe_namespace(self, namespace: impl Into<String>) -> Self {
        self.set(|options| options.policy.probe_namespace = Some(namespace.into()))
    }

    /// Narrows the targets to the webhook of this name, and to any others that are added.
    pub fn webhook(self, name: impl Into<String>) -> Self {
        self.set(|options| options.webhooks.push(name.into()))
    }

    /// Leaves out what this target, or the webhook of this name, would add.
    pub fn exclude(self, target: impl Into<String>) -> Self {
        self.with(|builder| {
            builder
                .options
                .excluded
                .extend(target::parse(&[target.into()])?);
            Ok(())
        })
    }

    /// Whether to leave out the webhooks with `failurePolicy: Ignore`.
    pub fn skip_fail_open(self, skip: bool) -> Self {
        self.set(|options| options.skip_fail_open = skip)
    }

    /// The namespace of targets and manifests that name none.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        self.set(|options| options.namespace = Some(namespace.into()))
    }

    /// The kubeconfig, in place of `KUBECONFIG`, `~/.kube/config` and the pod's service account.
    pub fn kubeconfig(mut self, path: impl Into<PathBuf>) -> Self {
        self.source.kubeconfig = Some(path.into());
        self
    }

    /// The kubeconfig's context, in place of its current one.
    pub fn context(mut self, name: impl Into<String>) -> Self {
        self.source.context = Some(name.into());
        self
    }

    /// Acts as this user and these groups, as kubectl's `--as` and `--as-group` do.
    pub(crate) fn impersonate(mut self, user: Option<String>, groups: Vec<String>) -> Self {
        (self.source.user, self.source.groups) = (user, groups);
        self
    }

    /// How long to wait: four minutes by default, and for ever if zero.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.set(|options| {
            options.timeout =
                Some(timeout.min(duration::LONGEST)).filter(|timeout| !timeout.is_zero())
        })
    }

    /// How long everything must keep working before the gate opens.
    pub fn stable_for(self, time: Duration) -> Self {
        self.set(|options| options.policy.stable_for = time.min(duration::LONGEST))
    }

    /// How many ready endpoints each Service needs: one by default.
    pub fn min_ready(self, endpoints: usize) -> Self {
        self.set(|options| options.policy.min_ready = endpoints)
    }

    /// Whether to open while a rollout is still replacing the pods.
    pub fn ignore_rollout(self, ignore: bool) -> Self {
        self.set(|options| options.policy.ignore_rollout = ignore)
    }

    /// The answer that the probe must draw.
    pub fn expect(self, expect: Expect) -> Self {
        self.set(|options| options.expect = expect)
    }

    /// The weakest proof that opens the gate. Anything weaker than [`Proof::Direct`] counts as that.
    ///
    /// By default [`Gate::wait`] asks for [`Proof::Called`] wherever a dry run can reach the webhook. If only a
    /// permission is missing for that, it ends after a few seconds with [`Outcome::Unknown`](crate::Outcome::Unknown).
    pub fn require(self, proof: Proof) -> Self {
        self.set(|options| options.policy.require = Some(proof.max(Proof::Direct)))
    }

    /// How to reach each replica.
    pub fn dial(self, dial: Dial) -> Self {
        self.set(|options| options.policy.dial = dial)
    }

    /// Validates the options and reads the kubeconfig. It sends nothing.
    pub fn build(self) -> Result<Gate, Error> {
        let source = self.source.clone();
        let options = self.into_options()?;
        let location = source.load()?.map(|(_, location)| location);
        Ok(Gate {
            options: options.into(),
            source,
            location,
        })
    }

    pub(crate) fn into_options(self) -> Result<Options, Error> {
        let mut options = self.options;
        options.policy.kubectl_flags = self.source.kubectl_flags();
        if let Some(error) = self.error {
            return Err(error);
        }
        options.targets.splice(0..0, target::parse(&self.words)?);
        if options.targets.is_empty() {
            return Err(Error::option(
                "TARGET",
                "name something to wait for, such as service/NAME, or pass -l, -f or --all",
            ));
        }
        for (option, namespace) in [
            ("--namespace", &options.namespace),
            ("--probe-namespace", &options.policy.probe_namespace),
        ] {
            if let Some(namespace) = namespace
                .as_ref()
                .filter(|namespace| !is_dns_label(namespace))
            {
                return Err(Error::option(
                    option,
                    format!("{namespace:?} is not a valid namespace"),
                ));
            }
        }
        if let Some(name) = options.webhooks.iter().find(|name| !is_dns_name(name)) {
            return Err(Error::option(
                "--webhook",
                format!("{name:?} is not a valid name for a webhook"),
            ));
        }
        if options.policy.min_ready == 0 {
            return Err(Error::option("--min-ready", "it must be at least 1"));
        }
        if options
            .timeout
            .is_some_and(|timeout| options.policy.stable_for >= timeout)
        {
            return Err(Error::option(
                "--stable-for",
                "it must be shorter than --timeout, or the gate could never open",
            ));
        }
        Ok(options)
    }
}
