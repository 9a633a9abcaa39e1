//! Finds the cluster as kubectl does: `--kubeconfig`, the list in `KUBECONFIG`, `~/.kube/config`, then the pod.

use std::env;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use http::Uri;
use kube::Config;
use kube::config::{Kubeconfig, KubeconfigError};

use crate::model::Error;
use crate::model::options::Location;

#[derive(Clone, Debug, Default)]
pub struct Source {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

impl Source {
    /// `None` if nothing names a cluster.
    pub fn load(&self) -> Result<Option<(Config, Location)>, Error> {
        let mut merged = Kubeconfig::default();
        let paths = self.paths();
        for path in &paths {
            merged = Kubeconfig::read_from(path)
                .and_then(|next| merged.merge(next))
                .map_err(|error| unreadable(path, &error))?;
        }
        if let Some(context) = &self.context {
            if !merged.contexts.iter().any(|known| known.name == *context) {
                return Err(Error::option(
                    "--context",
                    format!("the kubeconfig has no context {context:?}"),
                ));
            }
            merged.current_context = Some(context.clone());
        }
        let (mut config, in_pod) = match paths.first().filter(|_| {
            merged
                .current_context
                .as_ref()
                .is_some_and(|name| !name.is_empty())
        }) {
            Some(path) => (
                from_kubeconfig(merged).map_err(|error| unreadable(path, &error))?,
                false,
            ),
            None => match Config::incluster() {
                Ok(config) => (config, true),
                Err(_) => return Ok(None),
            },
        };
        config.default_namespace = config.default_namespace.trim().into();
        let pod = ["POD_NAME", "HOSTNAME"]
            .into_iter()
            .find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()));
        let url = &config.cluster_url;
        let port = url
            .port()
            .map(|port| format!(":{port}"))
            .unwrap_or_default();
        let location = Location {
            server: format!(
                "{}://{}{port}",
                url.scheme_str().unwrap_or("https"),
                url.host().unwrap_or_default()
            ),
            namespace: config.default_namespace.clone(),
            in_pod,
            pod: pod.filter(|_| in_pod),
        };
        Ok(Some((config, location)))
    }

    /// Only a file that is named by the flag has to exist.
    fn paths(&self) -> Vec<PathBuf> {
        let usual = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => env::split_paths(&list).collect(),
            None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
        };
        self.kubeconfig.clone().map_or_else(
            || usual.into_iter().filter(|path| path.exists()).collect(),
            |path| vec![path],
        )
    }
}

/// kube's choice of proxy is corrected where it differs from kubectl's.
fn from_kubeconfig(kubeconfig: Kubeconfig) -> Result<Config, KubeconfigError> {
    let context = kubeconfig
        .contexts
        .iter()
        .find(|named| Some(&named.name) == kubeconfig.current_context.as_ref());
    let name = context
        .and_then(|named| named.context.as_ref())
        .map(|context| &context.cluster);
    let cluster = kubeconfig
        .clusters
        .iter()
        .find(|named| Some(&named.name) == name)
        .and_then(|named| named.cluster.as_ref());
    let own: Option<Uri> = cluster.and_then(|cluster| cluster.proxy_url.as_ref()?.parse().ok());
    let mut config = Config::try_from(kubeconfig)?;
    let no_proxy = ["NO_PROXY", "no_proxy"]
        .into_iter()
        .find_map(|name| env::var(name).ok().filter(|list| !list.is_empty()));
    let from_environment = config
        .proxy_url
        .take()
        .filter(|_| !is_exempt(&config.cluster_url, &no_proxy.unwrap_or_default()));
    config.proxy_url = own.or(from_environment.and_then(|proxy| match proxy.scheme() {
        Some(_) => Some(proxy),
        None => format!("http://{proxy}").parse().ok(),
    }));
    Ok(config)
}

/// The exemptions that Go has and kube lacks: this machine, and an entry with a port.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().to_ascii_lowercase();
    let place = format!("{host}:{}", server.port_u16().unwrap_or(443));
    let names = |entry: &str| {
        place == entry || place.ends_with(&format!(".{}", entry.trim_start_matches(['*', '.'])))
    };
    host == "localhost"
        || host
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
        || no_proxy
            .to_ascii_lowercase()
            .split(',')
            .map(str::trim)
            .any(names)
}

fn unreadable(path: &Path, error: &KubeconfigError) -> Error {
    let name = path.to_string_lossy();
    match error {
        // The parser's message quotes the file, tokens and all.
        KubeconfigError::Parse(error) => Error::file(
            &name,
            error.location().map(|at| at.line()),
            "it is not a valid kubeconfig",
        ),
        KubeconfigError::ReadConfig(error, _) => Error::file(&name, None, error),
        error => Error::file(&name, None, error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exempts_what_go_does() {
        for (server, no_proxy, expected) in [
            ("https://127.0.0.1:6443", "", true),
            ("https://[::1]", "", true),
            ("https://api.example.com:6443", "a, .example.com:6443", true),
            ("https://api.example.com", "API.example.com:443", true),
            (
                "https://api.example.com:6443",
                "api.example.com:443,ample.com:6443,",
                false,
            ),
        ] {
            assert_eq!(
                is_exempt(&server.parse().unwrap(), no_proxy),
                expected,
                "{server} with {no_proxy}"
            );
        }
    }
}
