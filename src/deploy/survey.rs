//! Reads what the plan wants to know of a cluster: its kinds, its namespaces' labels and its webhooks.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::bundle::{Context, Object, Plan, is_built_in_group, registry};
use crate::client::reader::{Harmless, Reader};
use crate::k8s::Error;
use crate::k8s::objects::{Configuration, Namespace, ResourceList, or_default};
use crate::k8s::request::{Manifest, Resource, api_path, api_version};
use crate::k8s::snapshot::ApiError;
use crate::k8s::text::url_encoded;
use crate::k8s::webhook::{Kind, Webhook};

const READS_AT_ONCE: usize = 8;
/// A webhook that was registered within these seconds may be starting rather than dead.
const NEW_FOR: i64 = 300;

#[derive(Default)]
pub struct Survey {
    pub context: Context,
    /// By group, version and kind.
    served: HashSet<[String; 3]>,
}

#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
pub struct List<T> {
    #[serde(default, deserialize_with = "or_default")]
    pub items: Vec<T>,
}

pub async fn get<T>(reader: &Reader, path: &str, accept: &str) -> Result<T, ApiError>
where
    T: DeserializeOwned + Send + 'static,
{
    let gzip = true;
    let connection = reader.pooled().await?;
    let body = connection
        .open(Harmless::Get { path, accept, gzip })
        .await?;
    body.parse(|input| Ok(serde_json::from_reader(input)?))
        .await
}

/// `None` for what does not exist, or may not be read.
pub async fn get_if_allowed<T>(reader: &Reader, path: &str) -> Result<Option<T>, ApiError>
where
    T: DeserializeOwned + Send + 'static,
{
    match get(reader, path, "application/json").await {
        Ok(found) => Ok(Some(found)),
        Err(ApiError::NotFound | ApiError::Forbidden(_)) => Ok(None),
        Err(error) => Err(error),
    }
}

/// What is served in one version of a group. An aggregated API that is down serves nothing.
pub async fn discover(
    reader: &Reader,
    group: &str,
    version: &str,
) -> Result<Vec<Resource>, ApiError> {
    let list: ResourceList = match get(reader, &api_path(group, version), "application/json").await
    {
        Ok(list) => list,
        Err(ApiError::NotFound) => return Ok(Vec::new()),
        Err(ApiError::Status(500.., _)) if !is_built_in_group(group) => return Ok(Vec::new()),
        Err(error) => return Err(error),
    };
    let whole = list.resources.iter().filter(|it| !it.name.contains('/'));
    Ok(whole
        .map(|it| Resource::new(group, version, &it.name, &it.kind, it.namespaced))
        .collect())
}

pub fn collection_path(resource: &Resource, namespace: Option<&str>) -> String {
    let mut path = api_path(&resource.group, &resource.version);
    if let Some(namespace) = namespace {
        path += &format!("/namespaces/{}", url_encoded(namespace));
    }
    format!("{path}/{}", url_encoded(&resource.plural))
}

pub fn object_path(resource: &Resource, namespace: Option<&str>, name: &str) -> String {
    format!(
        "{}/{}",
        collection_path(resource, namespace),
        url_encoded(name)
    )
}

impl Survey {
    /// `namespace` is that of the objects that name none.
    pub async fn take(
        reader: &Reader,
        manifests: &[Manifest],
        namespace: &str,
    ) -> Result<Self, ApiError> {
        let versions: BTreeSet<(&str, &str)> = manifests
            .iter()
            .map(|it| (&*it.group, &*it.version))
            .collect();
        let resources = stream::iter(versions)
            .map(|(group, version)| discover(reader, group, version))
            .buffered(READS_AT_ONCE)
            .try_concat();
        let (resources, mutating, validating) = tokio::try_join!(
            resources,
            configurations(reader, Kind::Mutating),
            configurations(reader, Kind::Validating),
        )?;
        let mut survey = Self::default();
        for Resource {
            group,
            version,
            kind,
            ..
        } in &resources
        {
            survey
                .served
                .insert([group, version, kind].map(String::clone));
        }
        survey.context.resources = resources;
        survey.context.namespace = namespace.into();
        survey.add_webhooks(Kind::Mutating, &mutating);
        survey.add_webhooks(Kind::Validating, &validating);

        let registers = |it: &Manifest| {
            Kind::ADMISSION
                .iter()
                .any(|kind| it.kind == kind.object_kind())
        };
        if !survey.context.webhooks.is_empty() || manifests.iter().any(registers) {
            let names = manifests
                .iter()
                .map(|it| it.namespace.as_deref().unwrap_or(namespace));
            survey.add_namespaces(reader, names.collect()).await?;
        }
        Ok(survey)
    }

    /// One that fails closed is asked about before each write. One that fails open would let the
    /// write through, so it gets a gate, but only if it may be just starting.
    fn add_webhooks(&mut self, kind: Kind, configurations: &[Configuration]) {
        let now = Some(jiff::Timestamp::now());
        for configuration in configurations {
            for entry in &configuration.webhooks {
                let webhook = Arc::new(Webhook::admission(kind, configuration, entry));
                if webhook.fails_open() && configuration.metadata.is_young(NEW_FOR, now) {
                    self.context.bystanders.push(webhook.clone());
                }
                self.context.webhooks.push(webhook);
            }
        }
    }

    async fn add_namespaces(
        &mut self,
        reader: &Reader,
        names: BTreeSet<&str>,
    ) -> Result<(), ApiError> {
        let read = |name| async move {
            let path = format!("/api/v1/namespaces/{}", url_encoded(name));
            get_if_allowed::<Namespace>(reader, &path).await
        };
        let mut found = stream::iter(names).map(read).buffered(READS_AT_ONCE);
        while let Some(namespace) = found.try_next().await? {
            let labels = namespace.map(|it| (it.metadata.name, it.metadata.labels));
            self.context.namespace_labels.extend(labels);
        }
        Ok(())
    }

    pub fn serves(&self, object: &Object) -> bool {
        let Manifest {
            group,
            version,
            kind,
            ..
        } = &object.manifest;
        self.served
            .contains(&[group, version, kind].map(String::clone))
    }

    /// Refuses a kind that nothing can add. Any other may yet be defined by an operator in the bundle.
    pub fn require_kinds(&self, plan: &Plan) -> Result<(), Error> {
        let is_unknown = |object: &&Object| !object.is_custom() && !self.serves(object);
        let Some(Object { manifest, .. }) = plan.objects.iter().find(is_unknown) else {
            return Ok(());
        };
        let (kind, version) = (
            &manifest.kind,
            api_version(&manifest.group, &manifest.version),
        );
        let reason = format!("the cluster has no kind {kind} in {version}");
        Err(Error::file(&manifest.place, None, reason))
    }
}

async fn configurations(reader: &Reader, kind: Kind) -> Result<Vec<Configuration>, ApiError> {
    let (group, plural) = registry(kind);
    let list = get_if_allowed(reader, &format!("/apis/{group}/v1/{plural}")).await?;
    Ok(list.map(|List { items }| items).unwrap_or_default())
}

/// The error of a request, in words.
pub fn explain(error: &ApiError) -> String {
    match error {
        ApiError::Forbidden(_) => "the API server refuses this account (403)".into(),
        ApiError::NotFound => "the API server does not serve it (404)".into(),
        ApiError::Throttled(_) => "the API server has too many requests (429)".into(),
        ApiError::Status(code, message) => format!("the API server answered {code}: {message}"),
        ApiError::Credentials(why) => why.clone(),
        ApiError::OutOfDescriptors => error.to_string(),
        ApiError::Connect(why) => format!("the connection to the API server failed: {why}"),
        ApiError::Decode(_) => "the API server's answer cannot be read".into(),
        ApiError::TimedOut => "the API server has not answered".into(),
    }
}
