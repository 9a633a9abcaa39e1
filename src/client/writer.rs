//! Real writes, for `apply` and `run` alone. Both are patches: there is no way to send DELETE.

use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT, WARNING};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::error::{connect_error, from_kube};
use super::session::Session;
use crate::k8s::snapshot::ApiError;
use crate::k8s::text::url_encoded;

const AGENT: &str = concat!("webhook-await/", env!("CARGO_PKG_VERSION"));
/// The API server gives up on a request after a minute.
const PATIENCE: Duration = Duration::from_secs(70);
/// Several times the largest object that etcd stores.
const LARGEST_ANSWER: usize = 16 << 20;

#[derive(Clone)]
pub struct Writer(Session);

/// Whose write it is, as `managedFields` will record it.
#[derive(Clone)]
pub struct FieldManager {
    pub name: String,
    /// Whether to take fields from other managers.
    pub force: bool,
}

/// The API server's answer, as it came. It may hold a Secret's values.
pub struct Answer {
    pub code: u16,
    /// The stored object, a Status, or null for anything but JSON.
    pub body: Value,
    pub warnings: Vec<String>,
}

impl Writer {
    pub fn new(session: Session) -> Self {
        Self(session)
    }

    /// Server-side apply of an object, given as YAML.
    pub async fn apply(
        &self,
        path: &str,
        object: String,
        manager: &FieldManager,
    ) -> Result<Answer, ApiError> {
        let (name, force) = (url_encoded(&manager.name), manager.force);
        let uri = format!("{path}?fieldManager={name}&force={force}&fieldValidation=Strict");
        self.patch(&uri, "application/apply-patch+yaml", object)
            .await
    }

    /// Replaces the record of who owns which field, unless the object has changed since `resource_version`.
    pub async fn set_managed_fields(
        &self,
        path: &str,
        resource_version: &str,
        entries: Vec<Value>,
    ) -> Result<Answer, ApiError> {
        let metadata = json!({"managedFields": entries, "resourceVersion": resource_version});
        let patch = json!({"metadata": metadata}).to_string();
        self.patch(path, "application/merge-patch+json", patch)
            .await
    }

    async fn patch(&self, uri: &str, media: &str, body: String) -> Result<Answer, ApiError> {
        let request = Request::patch(uri)
            .header(USER_AGENT, AGENT)
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, media)
            .body(body.into_bytes().into())
            .map_err(|error| connect_error(&error))?;
        let client = self.0.pooled().await?;
        let exchange = async {
            let response = client.send(request).await;
            let (head, body) = response.map_err(|error| from_kube(&error))?.into_parts();
            if head.status == StatusCode::UNAUTHORIZED {
                self.0.refused().await;
            }
            let body = Limited::new(body, LARGEST_ANSWER).collect().await;
            let body = body.map_err(|error| connect_error(&*error))?.to_bytes();
            let warnings = head.headers.get_all(WARNING).iter();
            Ok(Answer {
                code: head.status.as_u16(),
                body: serde_json::from_slice(&body).unwrap_or_default(),
                warnings: warnings.map(|value| warning(value.as_bytes())).collect(),
            })
        };
        timeout(PATIENCE, exchange)
            .await
            .map_err(|_| ApiError::TimedOut)?
    }
}

/// The text of a header such as `299 - "it is \"old\""`.
fn warning(header: &[u8]) -> String {
    let header = String::from_utf8_lossy(header);
    let quoted = header.trim_start_matches("299 - ");
    serde_json::from_str(quoted).unwrap_or_else(|_| quoted.to_owned())
}
