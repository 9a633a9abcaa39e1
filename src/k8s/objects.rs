//! The few fields of each Kubernetes object that the gate reads.
//!
//! These stand in for the generated API types so that everything else in a response, such as a CRD's schema, is
//! skipped while it streams past. Every field is optional, so that old and new API servers both decode.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Deserializer};

use super::rule::Rule;
use super::selector::{Labels, Selector};
use super::text::quoted;

macro_rules! objects {
    ($($(#[$attribute:meta])* $name:ident { $($(#[$field_attribute:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            $($(#[$field_attribute])* #[serde(deserialize_with = "or_default")] pub $field: $type),*
        }
    )*};
}

/// Go writes an empty list as `null`.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

objects! {
    Meta {
        name: String,
        namespace: String,
        uid: String,
        resource_version: String,
        generation: i64,
        creation_timestamp: Option<Timestamp>,
        deletion_timestamp: Option<Timestamp>,
        labels: Labels,
        annotations: Annotations,
        owner_references: Vec<Reference>,
        managed_fields: Vec<ManagedField>,
    }
    Annotations {
        #[serde(rename = "deployment.kubernetes.io/revision")] revision: Option<String>,
        #[serde(rename = "deprecated.daemonset.template.generation")] template_generation: Option<String>,
        #[serde(rename = "cert-manager.io/inject-ca-from")] inject_from_certificate: Option<String>,
        #[serde(rename = "cert-manager.io/inject-ca-from-secret")] inject_from_secret: Option<String>,
        #[serde(rename = "cert-manager.io/inject-apiserver-ca")] inject_api_server_ca: Option<String>,
        #[serde(rename = "service.beta.openshift.io/inject-cabundle")] inject_openshift: Option<String>,
        #[serde(rename = "meta.helm.sh/release-name")] helm_release: Option<String>,
        #[serde(rename = "meta.helm.sh/release-namespace")] helm_namespace: Option<String>,
        #[serde(rename = "argocd.argoproj.io/tracking-id")] argocd_tracking_id: Option<String>,
    }
    ManagedField {
        manager: String,
        time: Option<Timestamp>,
        subresource: String,
        #[serde(rename = "fieldsV1")] fields: FieldsV1,
    }
    Reference { kind: String, name: String, namespace: String, uid: String, controller: bool }
    Condition {
        r#type: String,
        status: String,
        reason: String,
        message: String,
        last_transition_time: Option<Timestamp>,
    }
    Conditions { conditions: Vec<Condition> }

    /// A ValidatingWebhookConfiguration or a MutatingWebhookConfiguration.
    Configuration { metadata: Meta, webhooks: Vec<WebhookEntry> }
    WebhookEntry {
        name: String,
        client_config: ClientConfig,
        rules: Vec<Rule>,
        failure_policy: String,
        match_policy: String,
        namespace_selector: Selector,
        object_selector: Selector,
        match_conditions: Vec<MatchCondition>,
        side_effects: String,
        timeout_seconds: Option<u64>,
        admission_review_versions: Vec<String>,
    }
    MatchCondition { expression: String }
    ClientConfig { service: Option<ServiceReference>, url: Option<String>, ca_bundle: Arc<str> }
    ServiceReference { namespace: String, name: String, port: Option<u16>, path: String }

    Crd { metadata: Meta, spec: CrdSpec, status: CrdStatus }
    CrdStatus { conditions: Vec<Condition>, stored_versions: Vec<String> }
    CrdSpec { group: String, names: CrdNames, scope: String, versions: Vec<CrdVersion>, conversion: CrdConversion }
    CrdNames { kind: String, plural: String }
    CrdVersion { name: String, served: bool, storage: bool }
    CrdConversion { webhook: Option<ConversionWebhook> }
    ConversionWebhook { client_config: ClientConfig, conversion_review_versions: Vec<String> }

    ApiService { metadata: Meta, spec: ApiServiceSpec, status: Conditions }
    ApiServiceSpec {
        group: String,
        version: String,
        service: Option<ServiceReference>,
        ca_bundle: Arc<str>,
        #[serde(rename = "insecureSkipTLSVerify")] insecure_skip_tls_verify: bool,
    }

    PartialObject { metadata: Meta }
    Namespace { metadata: Meta, status: Conditions }

    /// cert-manager's Certificate.
    Certificate { metadata: Meta, status: Conditions }

    Service { metadata: Meta, spec: ServiceSpec }
    ServiceSpec {
        r#type: String,
        #[serde(rename = "clusterIP")] cluster_ip: String,
        external_name: String,
        ip_families: Vec<String>,
        selector: Labels,
        ports: Vec<ServicePort>,
    }
    ServicePort { name: String, port: u16, target_port: serde_json::Value }

    EndpointSlice { metadata: Meta, address_type: String, endpoints: Vec<SliceEndpoint>, ports: Vec<SlicePort> }
    SliceEndpoint { addresses: Vec<String>, conditions: EndpointConditions, target_ref: Option<Reference> }
    EndpointConditions { ready: Option<bool>, terminating: Option<bool> }
    SlicePort { name: Option<String>, port: Option<u16> }

    Pod { metadata: Meta, spec: PodSpec, status: PodStatus }
    PodSpec {
        node_name: String,
        host_network: bool,
        init_containers: Vec<Container>,
        containers: Vec<Container>,
        volumes: Vec<Volume>,
    }
    Volume { secret: SecretVolume }
    SecretVolume { secret_name: String }
    Container { name: String, ports: Vec<ContainerPort> }
    ContainerPort { name: String, container_port: u16 }
    PodStatus {
        phase: String,
        conditions: Vec<Condition>,
        init_container_statuses: Vec<ContainerStatus>,
        container_statuses: Vec<ContainerStatus>,
    }
    ContainerStatus { name: String, ready: bool, restart_count: u32, state: ContainerState, last_state: ContainerState }
    ContainerState { waiting: Option<StateDetail>, running: Option<StateDetail>, terminated: Option<StateDetail> }
    StateDetail { reason: String, message: String, exit_code: i32, started_at: Option<Timestamp> }

    /// A Deployment, ReplicaSet, StatefulSet or DaemonSet.
    Workload { metadata: Meta, spec: WorkloadSpec, status: WorkloadStatus }
    WorkloadSpec { replicas: Option<i32>, paused: bool, template: PodTemplate, update_strategy: UpdateStrategy }
    PodTemplate { metadata: Meta }
    UpdateStrategy { r#type: String, rolling_update: RollingUpdate }
    RollingUpdate { partition: i32 }
    WorkloadStatus {
        observed_generation: i64,
        update_revision: String,
        desired_number_scheduled: u32,
        updated_number_scheduled: u32,
        conditions: Vec<Condition>,
    }

    Event { metadata: Meta, involved_object: Reference, reason: String, message: String, last_timestamp: Option<Timestamp> }

    NetworkPolicy { metadata: Meta, spec: NetworkPolicySpec }
    NetworkPolicySpec { pod_selector: Selector, policy_types: Vec<String>, ingress: Vec<IngressRule> }
    IngressRule { ports: Vec<PolicyPort>, from: Vec<PolicyPeer> }
    PolicyPort { protocol: Option<String>, port: serde_json::Value, end_port: Option<u16> }
    PolicyPeer { ip_block: Option<IpBlock> }
    IpBlock { cidr: String }

    /// The answer to `GET /apis`.
    GroupList { groups: Vec<Group> }
    Group { name: String, versions: Vec<GroupVersion> }
    GroupVersion { version: String }

    /// The answer to `GET /apis/GROUP/VERSION`.
    ResourceList { resources: Vec<ServedResource> }
    ServedResource {
        name: String,
        kind: String,
        namespaced: bool,
        verbs: Vec<String>,
        group: Option<String>,
        version: Option<String>,
    }

    /// The body of an API server's error.
    Status { kind: String, code: u16, reason: String, message: String }
}

/// The fields that one manager owns, of which only this much is kept.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "serde_json::Value")]
pub struct FieldsV1 {
    has_ca_bundle: bool,
}

impl From<serde_json::Value> for FieldsV1 {
    fn from(fields: serde_json::Value) -> Self {
        fn has_ca_bundle(fields: &serde_json::Value) -> bool {
            let mut each = fields.as_object().into_iter().flatten();
            each.any(|(name, inner)| name == "f:caBundle" || has_ca_bundle(inner))
        }
        Self {
            has_ca_bundle: has_ca_bundle(&fields),
        }
    }
}

impl Meta {
    /// The entry of `managedFields` that last wrote a `caBundle` in the object.
    pub fn ca_bundle_writer(&self) -> Option<&ManagedField> {
        let entries = self.managed_fields.iter();
        let writers = entries.filter(|entry| entry.fields.has_ca_bundle);
        writers.max_by_key(|entry| entry.time)
    }

    pub fn controller(&self) -> Option<&Reference> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    /// Whether the object may have been written within these seconds before it was read, or since. Both clocks are the API
    /// server's, and both are rounded down to the second.
    pub fn is_young(&self, seconds: i64, read_at: Option<Timestamp>) -> bool {
        let age = read_at
            .zip(self.changed())
            .map(|(read_at, changed)| read_at.duration_since(changed));
        age.is_none_or(|age| age <= SignedDuration::from_secs(seconds))
    }

    /// When anything but the status was last written, to the second.
    pub fn changed(&self) -> Option<Timestamp> {
        let writes = self
            .managed_fields
            .iter()
            .filter(|field| field.subresource.is_empty());
        writes
            .map(|field| field.time)
            .chain([self.creation_timestamp])
            .max()
            .flatten()
    }
}

pub fn condition<'a>(conditions: &'a [Condition], name: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.r#type == name)
}

impl Condition {
    pub fn holds(&self) -> bool {
        self.status == "True"
    }
}

impl Crd {
    /// Why the CRD is not established, if it is not.
    pub fn trouble(&self) -> Option<String> {
        let conditions = &self.status.conditions;
        let not_established = unmet(conditions, "Established")?;
        Some(unmet(conditions, "NamesAccepted").unwrap_or(not_established))
    }
}

/// Why a condition does not hold, if it does not.
pub fn unmet(conditions: &[Condition], name: &str) -> Option<String> {
    match condition(conditions, name) {
        Some(condition) if condition.holds() => None,
        Some(Condition {
            reason, message, ..
        }) => Some(quoted(&format!("{reason}: {message}"))),
        None => Some(format!("it has no {name} condition yet")),
    }
}

impl Pod {
    /// Whether the pod is neither finished, evicted nor being deleted.
    pub fn is_active(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && !matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    /// The kind and name of the pod's workload. A Deployment's name is its ReplicaSet's less the hash.
    pub fn workload(&self) -> Option<(&str, &str)> {
        let owner = self.metadata.controller()?;
        let hash = self.metadata.labels.get("pod-template-hash");
        match hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-')) {
            Some(deployment) => Some(("Deployment", deployment)),
            None => Some((&owner.kind, &owner.name)),
        }
    }

    /// When the longest-running of the pod's containers started, or else when the pod was created.
    pub fn started_at(&self) -> Option<Timestamp> {
        let containers = self.status.container_statuses.iter();
        let starts =
            containers.filter_map(|container| container.state.running.as_ref()?.started_at);
        starts.min().or(self.metadata.creation_timestamp)
    }

    /// The names of the Secrets that the pod mounts.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let names = self
            .spec
            .volumes
            .iter()
            .map(|volume| volume.secret.secret_name.as_str());
        names.filter(|name| !name.is_empty())
    }

    /// The mounted Secret whose name suggests that it holds a certificate.
    pub fn certificate_secret(&self) -> Option<&str> {
        self.secrets()
            .find(|name| name.contains("cert") || name.contains("tls"))
    }

    pub fn port_named(&self, name: &str) -> Option<u16> {
        let mut ports = self
            .spec
            .containers
            .iter()
            .flat_map(|container| &container.ports);
        ports
            .find(|port| port.name == name)
            .map(|port| port.container_port)
    }
}

impl Event {
    /// A StatefulSet's pods reuse their names, so the uid must agree where there is one.
    pub fn is_about(&self, kind: &str, object: &Meta) -> bool {
        let about = &self.involved_object;
        about.kind == kind
            && about.name == object.name
            && (about.uid.is_empty() || about.uid == object.uid)
    }
}
