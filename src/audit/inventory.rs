//! The webhooks to audit, each with the workloads that serve it.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;

use crate::bundle::objects::{Bundle, decoded};
use crate::bundle::rbac::Rbac;
use crate::bundle::webhooks::{known, service_of};
use crate::bundle::{ClusterFacts, KnownWebhook, ObjectId, Selection};
use crate::k8s::Error;
use crate::k8s::objects::{Configuration, Service};
use crate::k8s::pki::expiry::Expiry;
use crate::k8s::request::Manifest;
use crate::k8s::selector::{Labels, NAMESPACE_NAME};
use crate::k8s::webhook::{Kind, Role, Webhook};

/// Every cluster has these, and none gives them a label but their name.
pub const KUBE_SYSTEM: &str = "kube-system";
pub const KUBE_NODE_LEASE: &str = "kube-node-lease";

#[derive(Default)]
pub struct Input {
    /// The objects of the files, or those that were read from a cluster.
    pub manifests: Vec<Manifest>,
    /// The webhooks of a cluster.
    pub registered: Vec<Arc<Webhook>>,
    /// When the certificates that a webhook was seen to serve end.
    pub served: HashMap<Arc<Webhook>, Expiry>,
    /// The namespace of objects and targets that name none.
    pub namespace: Option<String>,
    /// With no target, every webhook is selected.
    pub selection: Selection,
    pub now: Timestamp,
}

pub struct Inventory {
    pub bundle: Bundle,
    /// Those that are not selected count too, since they may be part of a selected one's risk.
    pub webhooks: Vec<Audited>,
    pub servers: Vec<Server>,
    pub notes: Vec<String>,
    pub now: Timestamp,
}

pub struct Audited {
    pub webhook: Arc<Webhook>,
    /// The same webhook less its `matchConditions`, which `requests` evaluates with a user.
    pub unconditional: Webhook,
    pub is_selected: bool,
    /// An index into `Inventory::servers`. `None` if no pod of the cluster answers its calls.
    pub server: Option<usize>,
    pub served: Option<Expiry>,
}

/// The pods behind a Service. Services that lead to the same workloads share one.
pub struct Server {
    pub namespace: String,
    pub service: String,
    /// Empty if the Service is not at hand.
    pub selector: Labels,
    /// Empty if none is at hand. A Pod counts only where no workload does.
    pub workloads: Vec<ObjectId>,
    pub pods: Vec<ObjectId>,
}

impl fmt::Display for Audited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.webhook.target(), self.webhook.name)
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Service {}/{}", self.namespace, self.service)
    }
}

impl Inventory {
    pub fn new(input: Input) -> Result<Self, Error> {
        let namespace = (input.namespace).or_else(|| release_namespace(&input.manifests));
        let facts = ClusterFacts {
            webhooks: input.registered,
            ..ClusterFacts::offline(namespace.as_deref().unwrap_or("default"))
        };
        let bundle = Bundle::new(input.manifests, &facts)?;
        let all = known(&bundle, &Rbac::new(&bundle), &facts, &Selection::default())?;
        let Selection {
            targets,
            excluded,
            skip_fail_open,
        } = &input.selection;
        for target in targets {
            if !all
                .iter()
                .any(|known| known.is_named_by(target, &facts.namespace))
            {
                return Err(Error::Target {
                    target: target.to_string(),
                    reason: "it names no webhook that has rules".into(),
                });
            }
        }
        let mut inventory = Self {
            notes: bundle.warnings.clone(),
            bundle,
            webhooks: Vec::new(),
            servers: Vec::new(),
            now: input.now,
        };
        for known in all {
            let is_named = |target| known.is_named_by(target, &facts.namespace);
            let is_selected = (targets.is_empty() || targets.iter().any(is_named))
                && !excluded.iter().any(is_named)
                && !(*skip_fail_open && known.fails_open());
            if is_selected && known.lacks_rules() {
                let note = "its rules are written at run time, so audit the cluster once it runs";
                inventory.notes.push(format!("{known}: {note}"));
            }
            let Some(webhook) = known.webhook.clone() else {
                continue;
            };
            let mut unconditional = Webhook::clone(&webhook);
            if let Role::Admission { coverage, .. } = &mut unconditional.role {
                coverage.conditions.clear();
            }
            let server = server_of(&inventory.bundle, &known).map(|new| inventory.add(new));
            inventory.webhooks.push(Audited {
                served: input.served.get(&webhook).copied(),
                webhook,
                unconditional,
                is_selected,
                server,
            });
        }
        Ok(inventory)
    }

    fn add(&mut self, new: Server) -> usize {
        let is_same = |old: &Server| match new.workloads.is_empty() {
            true => (&old.namespace, &old.service) == (&new.namespace, &new.service),
            false => old.workloads == new.workloads,
        };
        self.servers.iter().position(is_same).unwrap_or_else(|| {
            self.servers.push(new);
            self.servers.len() - 1
        })
    }

    pub fn selected(&self) -> impl Iterator<Item = &Audited> {
        self.webhooks.iter().filter(|audited| audited.is_selected)
    }

    /// The admission webhooks with `failurePolicy: Fail`.
    pub fn fail_closed(&self) -> impl Iterator<Item = &Audited> {
        self.webhooks
            .iter()
            .filter(|audited| audited.webhook.coverage().is_some() && !audited.webhook.fails_open())
    }

    /// A namespace's labels, and whether those are all that it has.
    pub fn namespace_labels(&self, name: &str) -> (Labels, bool) {
        let found = self.bundle.find("", "Namespace", "", name);
        let labels = found.map(|id| self.bundle[id].manifest.labels.clone());
        let is_known = labels.is_some() || [KUBE_SYSTEM, KUBE_NODE_LEASE].contains(&name);
        let mut labels = labels.unwrap_or_default();
        labels.insert(NAMESPACE_NAME.into(), name.into());
        (labels, is_known)
    }
}

/// The namespace and name of the Service that a webhook calls, by reference or by its DNS name in a URL.
pub fn called_service(webhook: &Webhook) -> Option<(String, String)> {
    if let Some((namespace, name)) = service_of(webhook) {
        return Some((namespace.into(), name.into()));
    }
    match webhook.destination.host().split('.').collect::<Vec<_>>()[..] {
        [name, namespace, "svc", ..] => Some((namespace.into(), name.into())),
        _ => None,
    }
}

/// `helm template` often writes no namespace on a Service, but must on the webhook that calls it.
fn release_namespace(manifests: &[Manifest]) -> Option<String> {
    let is_unplaced = |name: &String| {
        manifests.iter().any(|manifest| {
            manifest.kind == "Service"
                && manifest.namespace.is_none()
                && manifest.name.as_ref() == Some(name)
        })
    };
    let is_configuration = |manifest: &&Manifest| {
        let mut kinds = Kind::ADMISSION.iter();
        kinds.any(|kind| manifest.kind == kind.object_kind())
    };
    let configurations = manifests.iter().filter(is_configuration);
    configurations
        .filter_map(|manifest| decoded::<Configuration>(manifest).ok())
        .flat_map(|configuration| configuration.webhooks)
        .filter_map(|entry| entry.client_config.service)
        .find(|service| is_unplaced(&service.name) && !service.namespace.is_empty())
        .map(|service| service.namespace)
}

fn server_of(bundle: &Bundle, known: &KnownWebhook) -> Option<Server> {
    let (namespace, service) = called_service(known.webhook.as_deref()?)?;
    let (selector, selected) = match bundle.find("", "Service", &namespace, &service) {
        Some(id) => {
            let Service { spec, .. } = bundle[id].manifest.raw.decode()?;
            if spec.selector.is_empty() || spec.r#type == "ExternalName" {
                return None;
            }
            (spec.selector, bundle.workloads_behind(id))
        }
        None => (Labels::new(), known.server.workloads.clone()),
    };
    // A chart's Jobs often carry the labels of its server.
    let serves = |id: &ObjectId| {
        let object = &bundle[*id];
        object.manifest.group != "batch" && object.pods.iter().all(|pods| pods.replicas > 0)
    };
    let (pods, mut workloads): (Vec<_>, Vec<_>) =
        (selected.into_iter().filter(serves)).partition(|id| bundle[*id].is("", "Pod"));
    if workloads.is_empty() {
        workloads.clone_from(&pods);
    }
    Some(Server {
        namespace,
        service,
        selector,
        workloads,
        pods,
    })
}
