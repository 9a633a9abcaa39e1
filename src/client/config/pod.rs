//! The cluster and the service account that the kubelet gives a pod.

use std::fs;
use std::path::Path;

use super::cluster::Cluster;
use super::files::{Files, variable};
use super::kubeconfig::Config;
use super::user::{Impersonation, User};
use crate::k8s::Error;

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// `None` if this is not a pod with a service account.
pub fn config(files: &Files) -> Result<Option<Config>, Error> {
    let Some(server) = server() else {
        return Ok(None);
    };
    let mut cluster = Cluster::at(&server).ok_or_else(|| {
        Error::option(
            "KUBERNETES_SERVICE_HOST",
            format!("{server:?} is not a URL"),
        )
    })?;
    cluster.certificate_authority = files.read(&Path::new(ACCOUNT).join("ca.crt")).ok();
    Ok(Some(Config {
        context: None,
        cluster,
        user: User {
            token_file: Some(Path::new(ACCOUNT).join("token")),
            ..User::default()
        },
        impersonation: Impersonation::default(),
    }))
}

/// The pod's namespace. kubectl takes it whenever the context has none, even for another cluster.
pub fn namespace() -> Option<String> {
    server()?;
    let namespace = variable(&["POD_NAMESPACE"])
        .or_else(|| fs::read_to_string(Path::new(ACCOUNT).join("namespace")).ok())?;
    Some(namespace.trim().to_owned()).filter(|namespace| !namespace.is_empty())
}

pub fn name() -> Option<String> {
    variable(&["POD_NAME", "HOSTNAME"])
}

fn server() -> Option<String> {
    let host = variable(&["KUBERNETES_SERVICE_HOST"])?;
    let port = variable(&["KUBERNETES_SERVICE_PORT"])?;
    if !Path::new(ACCOUNT).join("token").is_file() {
        None
    } else if host.contains(':') {
        Some(format!("https://[{host}]:{port}"))
    } else {
        Some(format!("https://{host}:{port}"))
    }
}
