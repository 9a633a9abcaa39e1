//! Passes on the requests of the command that `run` wraps, with the user's credentials.

use http::{Request, Response, StatusCode};
use kube::client::Body;

use super::config::Config;
use super::error::from_kube;
use super::session::Session;
use crate::k8s::snapshot::ApiError;

/// It can send any request at all, so only `run` builds one.
pub struct Forwarder(Session);

impl Forwarder {
    pub fn new(session: Session) -> Self {
        Self(session)
    }

    /// The answer's body streams. There is no time limit: how long to wait is for the command to say.
    pub async fn send(&self, request: Request<Body>) -> Result<Response<Body>, ApiError> {
        let response = self.0.pooled().await?.send(request).await;
        let response = response.map_err(|error| from_kube(&error))?;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.0.refused().await;
        }
        Ok(response)
    }
}

/// The context that the requests go to, unless it is the pod's own cluster.
pub fn context_name(config: &Config) -> Option<&str> {
    config.context.as_deref()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    #[test]
    fn only_apply_and_run_build_a_client_that_writes() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let constructors = ["Writer", "Forwarder"].map(|name| format!("{name}::new"));
        let (mut found, mut pending) = (Vec::new(), vec![root.clone()]);
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(fs::read_dir(path).unwrap().map(|it| it.unwrap().path()));
                continue;
            }
            let text = fs::read_to_string(&path).unwrap_or_default();
            for word in text.split(|c: char| !c.is_alphanumeric() && c != ':') {
                let is_it = |name: &String| word == name || word.ends_with(&format!("::{name}"));
                if constructors.iter().any(is_it) {
                    found.push(path.strip_prefix(&root).unwrap().display().to_string());
                }
            }
        }
        found.sort();
        found.dedup();
        assert_eq!(found, ["cli/apply.rs", "cli/run.rs"]);
    }
}
