//! Single reads of whole objects, for the commands that write.

use std::time::Duration;

use futures::StreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::reader::{Harmless, Reader};
use crate::k8s::kinds::is_built_in_group;
use crate::k8s::objects::{ResourceList, or_default};
use crate::k8s::request::{Resource, api_path};
use crate::k8s::snapshot::ApiError;
use crate::k8s::text::url_encoded;

pub const JSON: &str = "application/json";
/// Asks for an object without its content, which may be large or secret.
pub const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1, application/json";

/// Each watch takes a connection, so past this many a waiter polls.
static WATCHES: Semaphore = Semaphore::const_new(32);
const POLL_IN_PLACE_OF_A_WATCH: Duration = Duration::from_millis(250);

#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
pub struct List<T> {
    #[serde(default)]
    pub metadata: ListMeta,
    #[serde(default, deserialize_with = "or_default")]
    pub items: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListMeta {
    pub resource_version: String,
}

impl Reader {
    pub async fn get<T: DeserializeOwned + Send + 'static>(
        &self,
        path: &str,
        accept: &str,
    ) -> Result<T, ApiError> {
        let gzip = true;
        let connection = self.pooled().await?;
        let body = connection
            .open(Harmless::Get { path, accept, gzip })
            .await?;
        body.parse(|input| Ok(serde_json::from_reader(input)?))
            .await
    }

    /// `None` for what does not exist, or may not be read.
    pub async fn get_if_allowed<T: DeserializeOwned + Send + 'static>(
        &self,
        path: &str,
    ) -> Result<Option<T>, ApiError> {
        match self.get(path, JSON).await {
            Ok(found) => Ok(Some(found)),
            Err(ApiError::NotFound | ApiError::Forbidden(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// What is served in one version of a group. An aggregated API that is down serves nothing.
    pub async fn discover(&self, group: &str, version: &str) -> Result<Vec<Resource>, ApiError> {
        let list: ResourceList = match self.get(&api_path(group, version), JSON).await {
            Ok(list) => list,
            Err(ApiError::NotFound) => return Ok(Vec::new()),
            Err(ApiError::Status(500.., _)) if !is_built_in_group(group) => return Ok(Vec::new()),
            Err(error) => return Err(error),
        };
        let whole = list
            .resources
            .iter()
            .filter(|served| !served.name.contains('/'));
        let resources = whole.map(|served| {
            Resource::new(
                group,
                version,
                &served.name,
                &served.kind,
                served.namespaced,
            )
        });
        Ok(resources.collect())
    }

    /// Returns when a watch shows a change after `resource_version`, and at the latest after `patience`.
    /// `selected` is a collection's path with a selector. Where it cannot be watched, this is a short pause.
    pub async fn changed(&self, selected: &str, resource_version: &str, patience: Duration) {
        let watching = async {
            let _permit = WATCHES.try_acquire().ok()?;
            let path = format!(
                "{selected}&watch=true&resourceVersion={}",
                url_encoded(resource_version)
            );
            let connection = self.pooled().await.ok()?;
            let events = connection.open(Harmless::get(&path)).await.ok()?;
            let event = events.lines(patience).next().await?.ok()?;
            (!event.starts_with(r#"{"type":"ERROR""#)).then_some(())
        };
        if timeout(patience, watching).await == Ok(None) {
            sleep(POLL_IN_PLACE_OF_A_WATCH).await;
        }
    }
}
