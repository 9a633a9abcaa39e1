//! Runs a credential plugin by the `client.authentication.k8s.io` protocol.
//!
//! kube's own runner takes any token with less than a minute left for expired, and so runs the plugin again for
//! each request.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::terminal;
use crate::client::config::cluster::Cluster;
use crate::client::config::fields::{self, Fields};
use crate::client::config::files::read_within_limit;
use crate::client::config::user::{Credentials, Exec, Identity, InteractiveMode, bearer};
use crate::k8s::Error;

/// An error names the plugin, and never its arguments, variables or output.
pub fn run(plugin: &Exec, cluster: &Cluster) -> Result<Credentials, String> {
    let name = format!("the credential plugin {}", plugin.command.display());
    let interactive =
        plugin.interactive_mode != InteractiveMode::Never && io::stdin().is_terminal();
    if plugin.interactive_mode == InteractiveMode::Always && !interactive {
        return Err(format!(
            "{name} needs a terminal, and standard input is not one"
        ));
    }
    let mut command = Command::new(&plugin.command);
    command
        .args(&plugin.args)
        .envs(plugin.env.iter().cloned())
        .env(
            "KUBERNETES_EXEC_INFO",
            request(plugin, cluster, interactive).to_string(),
        )
        .stdin(if interactive {
            Stdio::inherit()
        } else {
            Stdio::null()
        })
        .stdout(Stdio::piped());

    // Even a plugin that reads nothing may print a link to log in at.
    let _loan = terminal::lend();
    let mut child = command
        .spawn()
        .map_err(|error| match &plugin.install_hint {
            Some(hint) => format!("{name} does not start: {error}; {hint}"),
            None => format!("{name} does not start: {error}"),
        })?;
    let output = child
        .stdout
        .take()
        .map_or(Ok(Vec::new()), read_within_limit);
    if output.is_err() {
        let _ = child.kill();
    }
    let status = child
        .wait()
        .map_err(|error| format!("{name} is lost: {error}"))?;
    let output = output.map_err(|error| format!("{name} is unusable: its output: {error}"))?;
    if !status.success() {
        return Err(format!("{name} failed ({status})"));
    }
    credentials(&output, &plugin.api_version)
        .map_err(|error| format!("{name} is unusable: {error}"))
}

fn request(plugin: &Exec, cluster: &Cluster, interactive: bool) -> Value {
    let mut spec = json!({"interactive": interactive});
    if plugin.provide_cluster_info {
        let server = cluster.server.to_string();
        let mut info =
            json!({"server": server.trim_end_matches('/'), "config": cluster.exec_extension});
        if let Some(pem) = &cluster.certificate_authority {
            info["certificate-authority-data"] = STANDARD.encode(pem).into();
        }
        if cluster.insecure_skip_tls_verify {
            info["insecure-skip-tls-verify"] = true.into();
        }
        if let Some(name) = &cluster.tls_server_name {
            info["tls-server-name"] = name.as_str().into();
        }
        if let Some(url) = &cluster.proxy_url {
            info["proxy-url"] = url.as_str().into();
        }
        spec["cluster"] = info;
    }
    json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
}

fn credentials(output: &[u8], api_version: &str) -> Result<Credentials, Error> {
    let name = Path::new("its output");
    let value = fields::decode(name, output)?;
    let root = Fields::root(name, &value)?;
    if root.required("apiVersion")? != api_version {
        return Err(root.error(
            "apiVersion",
            format!("is not {api_version}, as in the kubeconfig"),
        ));
    }
    let status = root.map("status")?;
    let mut credentials = Credentials {
        authorization: status.text("token")?.as_deref().map(bearer),
        ..Credentials::default()
    };
    if let Some(certificate) = status.text("clientCertificateData")? {
        credentials.identity = Some(Identity {
            certificate: certificate.into(),
            key: status.required("clientKeyData")?.into(),
        });
    } else if credentials.authorization.is_none() {
        return Err(root.error("status", "has no token and no certificate"));
    }
    if let Some(time) = status.text("expirationTimestamp")? {
        let bad = |_| status.error("expirationTimestamp", "is not an RFC 3339 time");
        credentials.expires = Some(time.parse().map_err(bad)?);
    }
    Ok(credentials)
}
