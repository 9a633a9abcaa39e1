//! The version of the kubeconfig's cluster, for a command that works without one.

use std::time::Duration;

use kube::Client;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::credentials;
use crate::client::config::Source;
use crate::client::transport::Transport;
use crate::k8s::snapshot::Server;

const TIMEOUT: Duration = Duration::from_secs(2);

/// 29 for Kubernetes 1.29. `None` if there is no cluster, or it does not say so soon.
pub async fn minor(source: Source) -> Option<u32> {
    let asking = async {
        let client = spawn_blocking(move || without_logging_in(&source))
            .await
            .ok()??;
        let version = client.apiserver_version().await.ok()?;
        version.git_version.split('.').nth(1)?.parse().ok()
    };
    timeout(TIMEOUT, asking).await.ok()?
}

/// Most clusters tell anyone their version, so no plugin or identity provider is asked for credentials.
fn without_logging_in(source: &Source) -> Option<Client> {
    let (mut config, _) = source.load().ok()??;
    (config.user.exec, config.user.oidc) = (None, None);
    let credentials = credentials::obtain(config.user, &config.cluster, &source.files).ok()?;
    let authorization = credentials.authorization.as_deref();
    let headers = Vec::from_iter(authorization.map(|value| ("authorization".into(), value)));
    let transport = Transport::new(config.cluster, credentials.identity.as_ref(), &headers).ok()?;
    transport.client_of(Server::Any).ok()
}
