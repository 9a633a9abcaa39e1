//! `rbac`: the least permissions for some targets.

use clap::Args;
use serde_json::{Value, json};

use super::args::{Cluster, Common, Format};
use super::session::{Finished, Session};
use crate::client::config::Source;
use crate::k8s::target::{Target, is_dns_name};
use crate::k8s::webhook::Kind;
use crate::k8s::{Error, to_yaml};
use crate::output::generate::rbac::{Grant, Holder, dry_runs};
use crate::readiness::options::Options;
use crate::readiness::report::Proof;

#[derive(Args)]
pub struct Rbac {
    /// The ServiceAccount to create in the namespace of -n
    #[arg(long, value_name = "NAME", default_value = "webhook-await")]
    pub service_account: String,
    /// Bind this user instead of a ServiceAccount
    #[arg(long, value_name = "NAME", value_parser = subject_name, conflicts_with_all = ["service_account", "group"])]
    pub user: Option<String>,
    /// Bind this group instead of a ServiceAccount
    #[arg(long, value_name = "NAME", value_parser = subject_name, conflicts_with = "service_account")]
    pub group: Option<String>,
    #[command(flatten)]
    pub grants: Grants,
    #[command(flatten)]
    pub common: Common,
}

/// What to grant besides what the targets imply.
#[derive(Args)]
pub struct Grants {
    /// The Service port that the webhooks call
    #[arg(long, value_name = "PORT", default_value = "443", value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..))]
    pub service_port: Vec<u16>,
    /// Grant /metrics too, which proves a call to a webhook that fails open
    #[arg(long)]
    pub metrics: bool,
    /// Leave out the policy that confines the account to dry runs, which needs Kubernetes 1.30
    #[arg(long)]
    pub no_policy: bool,
}

fn subject_name(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains(char::is_control) {
        return Err("it must be a name on one line");
    }
    Ok(text.into())
}

impl Grants {
    pub fn grant<'a>(
        &'a self,
        options: &'a Options,
        namespace: &'a str,
        holder: Holder<'a>,
    ) -> Result<Grant<'a>, Error> {
        let needs_create = !options
            .targets
            .iter()
            .all(|target| matches!(target, Target::Named(Kind::ApiService, _)));
        if options.policy.require == Some(Proof::Called)
            && needs_create
            && options.policy.probe_resources.is_empty()
        {
            return Err(Error::option(
                "--require called",
                "it needs --probe-resource, to name a resource that the webhook's rules cover",
            ));
        }
        Ok(Grant {
            options,
            namespace,
            holder,
            service_ports: &self.service_port,
            dry_runs: dry_runs(&options.policy),
            metrics: self.metrics,
            policy: !self.no_policy,
        })
    }
}

pub fn require_name(option: &'static str, name: &str) -> Result<(), Error> {
    if is_dns_name(name) {
        return Ok(());
    }
    Err(Error::option(
        option,
        format!("{name:?} is not a valid name"),
    ))
}

/// The namespace of `-n`, of the kubeconfig's context, or `default`.
pub fn default_namespace(cluster: &Cluster) -> Result<String, Error> {
    if let Some(namespace) = &cluster.namespace {
        return Ok(namespace.clone());
    }
    let mut source = Source::default();
    source.kubeconfig.clone_from(&cluster.kubeconfig);
    source.context.clone_from(&cluster.context);
    match source.load()? {
        Some((_, location)) => Ok(location.namespace),
        None => Ok("default".into()),
    }
}

/// The objects as a stream of YAML documents, or as one JSON list. `pod` is the fields to add to a pod's spec.
pub fn print(objects: Vec<Value>, pod: Option<Value>, format: Format) -> String {
    if format == Format::Json {
        let mut list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        if let Some(pod) = pod {
            list["podSpec"] = pod;
        }
        return format!("{list:#}\n");
    }
    let note = "\n# Apply the objects above, and add these fields to your pod's spec.\n";
    to_yaml::documents(objects) + &to_yaml::documents(pod).replacen('\n', note, 1)
}

pub async fn run(rbac: Rbac, session: &mut Session) -> Result<Finished, Error> {
    let text = session.read(move || render(&rbac)).await?;
    Ok(Finished::document(text))
}

fn render(rbac: &Rbac) -> Result<String, Error> {
    let common = &rbac.common;
    let options = common.builder()?.into_options()?;
    require_name("--service-account", &rbac.service_account)?;
    let holder = match (&rbac.user, &rbac.group) {
        (Some(user), _) => Holder::User(user),
        (None, Some(group)) => Holder::Group(group),
        (None, None) => Holder::ServiceAccount(&rbac.service_account),
    };
    let namespace = default_namespace(&common.cluster)?;
    let objects = rbac.grants.grant(&options, &namespace, holder)?.objects();
    Ok(print(objects, None, common.output.output))
}
