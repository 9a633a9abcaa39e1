//! Plans a bundle against a cluster.

use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::events::{Blocker, Note, Notes};
use crate::bundle::{self, ClusterFacts, Installer, Plan, Selection};
use crate::client::facts;
use crate::client::reader::Reader;
use crate::k8s::Error;
use crate::k8s::request::Manifest;
use crate::k8s::snapshot::ApiError;
use crate::readiness::timing::AFTER_READ_ERROR;

pub async fn read_facts(
    reader: &Reader,
    manifests: &[Manifest],
    namespace: &str,
    notes: Notes<'_>,
) -> ClusterFacts {
    persistently(
        async || facts::read(reader, manifests, namespace).await,
        notes,
    )
    .await
}

/// Tries for as long as it is awaited, since a cluster may be starting.
pub async fn persistently<T>(read: impl AsyncFn() -> Result<T, ApiError>, notes: Notes<'_>) -> T {
    let mut failures = 0;
    loop {
        match read().await {
            Ok(found) => return found,
            Err(error) => notes(Note::Held(Blocker::Other(error.to_string()))),
        }
        sleep(AFTER_READ_ERROR.pause(failures)).await;
        failures = failures.saturating_add(1);
    }
}

/// Plans on another thread, so that the deadline and signals are still heard.
pub async fn plan(
    manifests: Vec<Manifest>,
    facts: ClusterFacts,
    selection: Selection,
) -> Result<Plan, Error> {
    let hides_webhooks = facts.hides_webhooks;
    let planning = move || bundle::plan(manifests, &facts, &selection, Installer::WebhookAwait);
    let mut plan = spawn_blocking(planning)
        .await
        .map_err(|error| Error::option("-f", error.to_string()))??;
    if hides_webhooks {
        let warning = "this account may not list the cluster's webhook configurations, so only the API server's own errors can hold a write for one";
        plan.warnings.push(warning.into());
    }
    Ok(plan)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use serde_json::json;

    use super::*;
    use crate::bundle::tests::{facts, manifests, webhook};

    #[tokio::test]
    async fn planning_leaves_the_thread_to_the_deadline() {
        let each = (0..500).flat_map(|n| webhook(&format!("h{n}"), "", "pods", json!({})));
        let mut planning = Box::pin(plan(
            manifests(&Vec::from_iter(each)),
            facts(),
            Selection::default(),
        ));
        assert!((&mut planning).now_or_never().is_none());
        assert_eq!(planning.await.unwrap().webhooks.len(), 500);
    }
}
