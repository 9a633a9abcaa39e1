//! The one client that changes the cluster. Only `apply`, `delete` and `run` build one.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{HeaderValue, USER_AGENT};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::error::{connect_error, from_kube};
use super::reader::LARGEST_OBJECT;
use super::session::Session;
use crate::k8s::snapshot::ApiError;

const AGENT: &str = concat!("webhook-await/", env!("CARGO_PKG_VERSION"));
/// The API server gives up on a request after a minute.
const PATIENCE: Duration = Duration::from_secs(70);
/// Each exchange in flight takes a connection.
const AT_ONCE: usize = 24;

/// A request that is held whole, so that it can be sent again.
pub type Call = Request<Bytes>;
/// The API server's answer, as it came. It may hold a Secret's values.
pub type Reply = Response<Bytes>;

#[derive(Clone)]
pub struct Writer {
    session: Session,
    permits: Arc<Semaphore>,
    may_delete: bool,
}

impl Writer {
    /// A writer that refuses to send DELETE.
    pub fn new(session: Session) -> Self {
        Self {
            session,
            permits: Semaphore::new(AT_ONCE).into(),
            may_delete: false,
        }
    }

    pub fn deleting(session: Session) -> Self {
        Self {
            may_delete: true,
            ..Self::new(session)
        }
    }

    /// Sends a request once, and reads all of the answer.
    pub async fn exchange(&self, call: &Call) -> Result<Reply, ApiError> {
        let _permit = self.permits.acquire().await;
        let exchange = async {
            let (head, body) = self.stream(call.clone()).await?.into_parts();
            let body = Limited::new(body, LARGEST_OBJECT).collect().await;
            let body = body.map_err(|error| connect_error(&*error))?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        timeout(PATIENCE, exchange)
            .await
            .map_err(|_| ApiError::TimedOut)?
    }

    /// The answer's body streams, with no limit on its time or size.
    pub async fn stream(&self, mut call: Call) -> Result<Response<Body>, ApiError> {
        if call.method() == Method::DELETE && !self.may_delete {
            return Err(ApiError::Credentials("this command deletes nothing".into()));
        }
        let agent = HeaderValue::from_static(AGENT);
        call.headers_mut().entry(USER_AGENT).or_insert(agent);
        let client = self.session.pooled().await?;
        let response = client.send(call.map(Body::from)).await;
        let response = response.map_err(|error| from_kube(&error))?;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.session.refused().await;
        }
        Ok(response)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fs;
    use std::path::Path;

    /// The files that call one of `Writer`'s constructors.
    fn callers(constructor: &str) -> BTreeSet<String> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let (mut found, mut pending) = (BTreeSet::new(), vec![root.clone()]);
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(
                    fs::read_dir(path)
                        .unwrap()
                        .map(|entry| entry.unwrap().path()),
                );
            } else if (fs::read_to_string(&path).unwrap_or_default())
                .split(|c: char| !c.is_alphanumeric() && c != ':')
                .any(|word| format!("::{word}").ends_with(&format!("::Writer::{constructor}")))
            {
                found.insert(path.strip_prefix(&root).unwrap().display().to_string());
            }
        }
        found
    }

    #[test]
    fn only_the_commands_that_install_or_remove_build_a_client_that_writes() {
        assert_eq!(Vec::from_iter(callers("new")), ["cli/apply.rs"]);
        assert_eq!(
            Vec::from_iter(callers("deleting")),
            ["cli/delete.rs", "cli/run.rs"]
        );
    }
}
