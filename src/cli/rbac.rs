//! `rbac`: the least permissions for some targets.

use clap::Args;
use serde_json::json;

use super::args::{Common, Format};
use super::session::Finished;
use crate::cluster::config::Source;
use crate::install::rbac::Grant;
use crate::model::Error;
use crate::model::report::Proof;
use crate::model::target::{Target, is_dns_name};
use crate::model::webhook::Kind;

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

pub fn run(rbac: &Rbac) -> Result<Finished, Error> {
    let common = &rbac.common;
    let options = common.builder()?.into_options()?;
    if !is_dns_name(&rbac.service_account) {
        return Err(Error::option(
            "--service-account",
            format!("{:?} is not a valid name", rbac.service_account),
        ));
    }
    let needs_create = !options
        .targets
        .iter()
        .all(|target| matches!(target, Target::Named(Kind::ApiService, _)));
    if options.require == Proof::Called && needs_create && options.probe_resource.is_none() {
        return Err(Error::option(
            "--require called",
            "it needs --probe-resource, to name a resource that the webhook's rules cover",
        ));
    }
    let mut source = Source::default();
    source.kubeconfig = common.cluster.kubeconfig.clone();
    source.context = common.cluster.context.clone();
    let namespace = match options.namespace.clone() {
        Some(namespace) => namespace,
        None => source
            .load()?
            .map_or_else(|| "default".into(), |(_, location)| location.namespace),
    };
    let (account, service_ports) = (&rbac.service_account, &rbac.service_port);
    let objects = Grant {
        options: &options,
        namespace: &namespace,
        account,
        service_ports,
        metrics: rbac.metrics,
        policy: !rbac.no_policy,
    }
    .objects();
    let text = match common.output.output {
        Format::Json => Ok(format!(
            "{:#}\n",
            json!({"apiVersion": "v1", "kind": "List", "items": objects})
        )),
        Format::Text => serde_saphyr::to_string_multiple(&objects)
            .map_err(|error| Error::option("--output", error.to_string())),
    };
    text.map(Finished::document)
}
