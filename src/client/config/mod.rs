//! Finds the cluster as kubectl does: `--kubeconfig`, the list in `KUBECONFIG`, `~/.kube/config`, then the pod.

pub(super) mod cluster;
pub(super) mod fields;
pub(super) mod files;
mod kubeconfig;
mod pod;
mod proxy;
pub(super) mod user;

use std::env;
use std::io::ErrorKind;
use std::path::PathBuf;

use self::files::Files;
pub use self::kubeconfig::Config;
use self::kubeconfig::Kubeconfig;
use crate::k8s::Error;
use crate::readiness::options::Location;

#[derive(Clone, Debug, Default)]
pub struct Source {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// kubectl's `--as`.
    pub user: Option<String>,
    /// kubectl's `--as-group`.
    pub groups: Vec<String>,
    pub(super) files: Files,
}

impl Source {
    /// `None` if nothing names a cluster. Loading runs no credential plugin and sends no request.
    pub fn load(&self) -> Result<Option<(Config, Location)>, Error> {
        let given = self.given_paths();
        let usual = env::home_dir().map(|home| home.join(".kube/config"));
        let kubeconfig = self.merged(given.as_deref().unwrap_or(usual.as_slice()))?;
        let context = kubeconfig.context(self.context.as_deref())?;
        let chosen = match &context {
            Some(context) => kubeconfig.config(context, &|path| self.files.read(path))?,
            None => None,
        };
        // Whoever gives a kubeconfig, or keeps clusters in the usual one, does not mean the pod's cluster.
        let in_pod = chosen.is_none() && given.is_none() && !kubeconfig.has_clusters();
        let found = if in_pod {
            pod::config(&self.files)?
        } else {
            chosen
        };
        let Some(mut config) = found else {
            return Ok(None);
        };
        config
            .impersonation
            .replace(self.user.as_deref(), &self.groups)?;
        let namespace = context.and_then(|context| context.namespace);
        let server = config.cluster.server.to_string();
        let location = Location {
            server: server.trim_end_matches('/').into(),
            namespace: namespace
                .or_else(pod::namespace)
                .unwrap_or_else(|| "default".into()),
            in_pod,
            pod: pod::name().filter(|_| in_pod),
        };
        Ok(Some((config, location)))
    }

    /// The flags that send a kubectl command to the same cluster, as the same user.
    pub fn kubectl_flags(&self) -> Vec<String> {
        let paths = self.kubeconfig.iter();
        paths
            .map(|path| format!("--kubeconfig={}", path.display()))
            .chain(self.context.iter().map(|name| format!("--context={name}")))
            .chain(self.user.iter().map(|name| format!("--as={name}")))
            .chain(self.groups.iter().map(|name| format!("--as-group={name}")))
            .collect()
    }

    fn flag(&self) -> Option<&PathBuf> {
        self.kubeconfig
            .as_ref()
            .filter(|path| !path.as_os_str().is_empty())
    }

    fn given_paths(&self) -> Option<Vec<PathBuf>> {
        if let Some(path) = self.flag() {
            return Some(vec![path.clone()]);
        }
        let list = env::var_os("KUBECONFIG").filter(|list| !list.is_empty())?;
        Some(env::split_paths(&list).collect())
    }

    /// Only a file that is named by the flag has to exist.
    fn merged(&self, paths: &[PathBuf]) -> Result<Kubeconfig, Error> {
        let mut merged = Kubeconfig::default();
        for path in paths {
            match self.files.read(path) {
                Ok(bytes) => merged.add(path, &bytes)?,
                Err(error) if error.kind() == ErrorKind::NotFound && self.flag().is_none() => {}
                Err(error) => return Err(Error::io(&path.to_string_lossy(), &error)),
            }
        }
        Ok(merged)
    }
}

/// Parses bytes as a kubeconfig, with every file that it names taken as empty.
#[cfg(any(test, fuzzing))]
pub fn parse_only(bytes: &[u8]) -> Result<Option<Config>, Error> {
    let mut kubeconfig = Kubeconfig::default();
    kubeconfig.add("kubeconfig".as_ref(), bytes)?;
    let _ = proxy::is_exempt("a.example", 443, &String::from_utf8_lossy(bytes));
    match kubeconfig.context(None)? {
        Some(context) => kubeconfig.config(&context, &|_: &std::path::Path| Ok(Vec::new())),
        None => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_impersonation_flag_replaces_its_own_field() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let kubeconfig = "
            current-context: c
            contexts: [{name: c, context: {cluster: k, user: u}}, {name: d, context: {cluster: k}}]
            clusters: [{name: k, cluster: {server: 'https://name:word@a.example/c-1/'}}]
            users: [{name: u, user: {as: a, as-groups: [g]}}]";
        std::fs::write(&file, kubeconfig).unwrap();
        let load = |context: &str, user: Option<&str>, groups: &[&str]| {
            let source = Source {
                kubeconfig: Some(file.path().into()),
                context: Some(context.into()),
                user: user.map(String::from),
                groups: groups.iter().map(ToString::to_string).collect(),
                ..Source::default()
            };
            let (config, location) = source.load().ok()??;
            assert_eq!(location.server, "https://a.example/c-1");
            let headers = config.impersonation.headers();
            let values: Vec<&str> = headers.iter().map(|(_, value)| *value).collect();
            Some(values.join(" "))
        };
        assert_eq!(load("c", None, &[]).unwrap(), "a g");
        assert_eq!(load("c", Some("b"), &[]).unwrap(), "b g");
        assert_eq!(load("c", None, &["h", "i"]).unwrap(), "a h i");
        assert_eq!(load("d", None, &["h"]), None);
    }
}
