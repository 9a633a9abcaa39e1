//! `rbac`: the least permissions for some targets.

use clap::Args;
use serde_json::{Value, json};

use super::args::{Cluster, Common, Format};
use super::session::{Finished, Session};
use crate::client::config::Source;
use crate::client::session::version;
use crate::k8s::target::Target;
use crate::k8s::text::is_dns_name;
use crate::k8s::webhook::Kind;
use crate::k8s::{Error, to_yaml};
use crate::output::generate::rbac::{Grant, Holder, dry_runs, is_policy};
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
    /// Grant /metrics, which proves a call to a webhook that fails open [default: with dry runs]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    pub metrics: Option<bool>,
    /// Grant real creates, with no policy to confine them to dry runs; the policy needs Kubernetes 1.30
    #[arg(long)]
    pub no_policy: bool,
}

fn subject_name(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains(char::is_control) {
        return Err("it must be a name on one line");
    }
    Ok(text.into())
}

/// ValidatingAdmissionPolicy is served from Kubernetes 1.30 on.
const FIRST_MINOR_WITH_POLICIES: u32 = 30;
const NEEDS_A_RESOURCE: &str = "name a resource that the webhook's rules cover, such as configmaps or issuers.cert-manager.io, \
    so that the gate can have the API server call it in a dry run. Or accept a weaker proof, which misses a proxy before the \
    API server: --require routed for Services, or --require direct";

impl Grants {
    /// `does_other_work` is whether the holder is more than a gate's account, and so may have `create` already.
    pub fn grant<'a>(
        &'a self,
        options: &'a Options,
        namespace: &'a str,
        holder: Holder<'a>,
        does_other_work: bool,
    ) -> Result<Grant<'a>, Error> {
        let policy = &options.policy;
        if policy
            .probe_resources
            .iter()
            .any(|(group, _)| group == "admissionregistration.k8s.io")
        {
            let reason = "no webhook or policy sees the resources of admissionregistration.k8s.io";
            return Err(Error::option("--probe-resource", reason));
        }
        let is_api_service = |target: &Target| matches!(target, Target::Named(Kind::ApiService, _));
        let needs_dry_runs = policy.require.is_none_or(|proof| proof == Proof::Called)
            && !options.targets.iter().all(is_api_service);
        let is_granted = !policy.probe_resources.is_empty();
        if needs_dry_runs && !is_granted && !does_other_work {
            return Err(Error::option("--probe-resource", NEEDS_A_RESOURCE));
        }
        let earns_called = needs_dry_runs && (is_granted || policy.require.is_some());
        Ok(Grant {
            options,
            namespace,
            holder,
            service_ports: &self.service_port,
            dry_runs: dry_runs(policy),
            metrics: self
                .metrics
                .unwrap_or(earns_called && !options.skip_fail_open),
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

/// The namespace of `-n`, of the kubeconfig's context, or `default`; and the kubeconfig.
pub fn destination(cluster: &Cluster) -> Result<(String, Source), Error> {
    let mut source = Source::default();
    source.kubeconfig.clone_from(&cluster.kubeconfig);
    source.context.clone_from(&cluster.context);
    let namespace = match &cluster.namespace {
        Some(namespace) => namespace.clone(),
        None => source
            .load()?
            .map_or("default".into(), |(_, location)| location.namespace),
    };
    Ok((namespace, source))
}

/// What `rbac` or `job` prints.
pub struct Generated {
    pub objects: Vec<Value>,
    /// The fields to add to a pod's spec.
    pub pod: Option<Value>,
    pub format: Format,
    /// The cluster that the objects are likely to be piped to.
    pub source: Source,
}

impl Generated {
    pub async fn print(self) -> Result<Finished, Error> {
        // kubectl goes on past an object of an unknown kind, so it would skip the policy and apply the grant.
        if self.objects.iter().any(is_policy)
            && let Some(minor @ ..FIRST_MINOR_WITH_POLICIES) = version::minor(self.source).await
        {
            let reason = format!(
                "it grants create, and the kubeconfig's cluster is Kubernetes 1.{minor}, which has no ValidatingAdmissionPolicy \
                 to confine that to dry runs. Pass --no-policy to grant real creates, or --require routed in its place"
            );
            return Err(Error::option("--probe-resource", reason));
        }
        Ok(Finished::document(match self.format {
            Format::Json => {
                let mut list = json!({"apiVersion": "v1", "kind": "List", "items": self.objects});
                if let Some(pod) = self.pod {
                    list["podSpec"] = pod;
                }
                format!("{list:#}\n")
            }
            Format::Text => {
                let note =
                    "\n# Apply the objects above, and add these fields to your pod's spec.\n";
                to_yaml::documents(self.objects)
                    + &to_yaml::documents(self.pod).replacen('\n', note, 1)
            }
        }))
    }
}

pub async fn run(rbac: Rbac, session: &mut Session) -> Result<Finished, Error> {
    session.read(move || render(&rbac)).await?.print().await
}

fn render(rbac: &Rbac) -> Result<Generated, Error> {
    let common = &rbac.common;
    let options = common.builder()?.into_options()?;
    require_name("--service-account", &rbac.service_account)?;
    let holder = match (&rbac.user, &rbac.group) {
        (Some(user), _) => Holder::User(user),
        (None, Some(group)) => Holder::Group(group),
        (None, None) => Holder::ServiceAccount(&rbac.service_account),
    };
    let (namespace, source) = destination(&common.cluster)?;
    let does_other_work = !matches!(holder, Holder::ServiceAccount(_));
    let objects = rbac
        .grants
        .grant(&options, &namespace, holder, does_other_work)?
        .objects();
    Ok(Generated {
        objects,
        pod: None,
        format: common.output.output,
        source,
    })
}
