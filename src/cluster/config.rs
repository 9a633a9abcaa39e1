//! Finds the cluster as kubectl does: `--kubeconfig`, the list in `KUBECONFIG`, `~/.kube/config`, then the pod.

use std::env;
use std::path::{Path, PathBuf};

use kube::Config;
use kube::config::{Kubeconfig, KubeconfigError};

use crate::model::Error;
use crate::model::options::Vantage;

#[derive(Clone, Debug, Default)]
pub struct Source {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

impl Source {
    /// `None` if nothing names a cluster.
    pub fn load(&self) -> Result<Option<(Config, Vantage)>, Error> {
        let mut merged = Kubeconfig::default();
        let paths = self.paths();
        for path in &paths {
            merged = Kubeconfig::read_from(path)
                .and_then(|next| merged.merge(next))
                .map_err(|error| unreadable(path, &error))?;
        }
        if let Some(context) = &self.context {
            if !merged.contexts.iter().any(|known| known.name == *context) {
                return Err(Error::option("--context", format!("the kubeconfig has no context {context:?}")));
            }
            merged.current_context = Some(context.clone());
        }
        let (mut config, in_pod) =
            match paths.first().filter(|_| merged.current_context.as_ref().is_some_and(|name| !name.is_empty())) {
                Some(path) => (Config::try_from(merged).map_err(|error| unreadable(path, &error))?, false),
                None => match Config::incluster() {
                    Ok(config) => (config, true),
                    Err(_) => return Ok(None),
                },
            };
        // kube would retry by itself and wait for ever; the gate bounds and paces each attempt.
        config.default_retry = false;
        config.default_namespace = config.default_namespace.trim().into();
        let pod =
            ["POD_NAME", "HOSTNAME"].into_iter().find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()));
        let vantage = Vantage { namespace: config.default_namespace.clone(), in_pod, pod: pod.filter(|_| in_pod) };
        Ok(Some((config, vantage)))
    }

    /// Only a file that is named by the flag has to exist.
    fn paths(&self) -> Vec<PathBuf> {
        let usual = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => env::split_paths(&list).collect(),
            None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
        };
        self.kubeconfig
            .clone()
            .map_or_else(|| usual.into_iter().filter(|path| path.exists()).collect(), |path| vec![path])
    }
}

fn unreadable(path: &Path, error: &KubeconfigError) -> Error {
    let name = path.to_string_lossy();
    match error {
        // The parser's message quotes the file, tokens and all.
        KubeconfigError::Parse(error) => {
            Error::file(&name, error.location().map(|at| at.line()), "it is not a valid kubeconfig")
        }
        KubeconfigError::ReadConfig(error, _) => Error::file(&name, None, error),
        error => Error::file(&name, None, error),
    }
}
