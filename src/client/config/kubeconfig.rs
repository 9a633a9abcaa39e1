//! Merges kubeconfigs by client-go's rules, and follows a context to its cluster and user.
//!
//! The first file that sets `current-context` decides it, and the first that has an entry of some name gives
//! that whole entry. An entry that is not in use is not looked into.

use std::collections::HashSet;
use std::path::{self, Path, PathBuf};

use serde_json::Value;

use super::cluster::Cluster;
use super::fields::{self, Fields, ReadFile};
use super::user::{Impersonation, User};
use crate::k8s::Error;

/// One cluster and one identity. It holds secrets, so it has no `Debug`.
pub struct Config {
    /// The name of the kubeconfig's context; `None` for a pod's service account.
    pub context: Option<String>,
    pub(in crate::client) cluster: Cluster,
    pub(in crate::client) user: User,
    pub(in crate::client) impersonation: Impersonation,
}

#[derive(Default)]
pub struct Kubeconfig {
    files: Vec<(PathBuf, Value)>,
    current_context: Option<(String, PathBuf)>,
    has_clusters: bool,
}

pub struct NamedContext<'a> {
    name: String,
    fields: Fields<'a>,
    pub namespace: Option<String>,
}

impl Kubeconfig {
    pub fn add(&mut self, path: &Path, bytes: &[u8]) -> Result<(), Error> {
        let value = fields::decode(path, bytes)?;
        let root = Fields::root(path, &value)?;
        for (key, expected) in [("kind", "Config"), ("apiVersion", "v1")] {
            if root.text(key)?.is_some_and(|found| found != expected) {
                return Err(root.error(
                    key,
                    format!("is not {expected}, so this is not a kubeconfig"),
                ));
            }
        }
        for list in ["clusters", "users", "contexts"] {
            let mut names = HashSet::new();
            for entry in root.maps(list)? {
                if !names.insert(entry.text("name")?) {
                    return Err(entry.error("name", "is that of an earlier entry"));
                }
                self.has_clusters |= list == "clusters";
            }
        }
        if let Some(name) = root.text("current-context")? {
            self.current_context.get_or_insert((name, path.into()));
        }
        // A plugin's relative path must not be taken for a name to look up in `PATH`.
        self.files
            .push((path::absolute(path).unwrap_or_else(|_| path.into()), value));
        Ok(())
    }

    pub fn has_clusters(&self) -> bool {
        self.has_clusters
    }

    /// The context that `--context` names, or else the current one.
    pub fn context(&self, flag: Option<&str>) -> Result<Option<NamedContext<'_>>, Error> {
        let (name, missing) = match (flag.filter(|name| !name.is_empty()), &self.current_context) {
            (Some(name), _) => {
                let reason = format!("the kubeconfig has no context {name:?}");
                (name, Error::option("--context", reason))
            }
            (None, Some((name, file))) => {
                let reason = format!("current-context is {name:?}, and there is no such context");
                (&**name, Error::file(&file.to_string_lossy(), None, reason))
            }
            (None, None) => return Ok(None),
        };
        let fields = self.entry("context", Some(name))?.ok_or(missing)?;
        Ok(Some(NamedContext {
            name: name.into(),
            namespace: fields.text("namespace")?,
            fields,
        }))
    }

    /// `None` if the context names no cluster. In a pod, a context may give only the namespace.
    pub fn config(
        &self,
        context: &NamedContext<'_>,
        read: &ReadFile<'_>,
    ) -> Result<Option<Config>, Error> {
        let name = context.fields.text("cluster")?;
        let cluster = match (self.entry("cluster", name.as_deref())?, name) {
            (Some(fields), _) => Cluster::from_fields(&fields, read)?,
            (None, Some(name)) => {
                let problem = format!("is {name:?}, and there is no such cluster");
                return Err(context.fields.error("cluster", problem));
            }
            (None, None) => return Ok(None),
        };
        // To kubectl a user that is missing is an anonymous one.
        let (mut user, mut impersonation) = (User::default(), Impersonation::default());
        let user_name = context.fields.text("user")?;
        if let Some(fields) = self.entry("user", user_name.as_deref())? {
            impersonation = Impersonation::from_fields(&fields)?;
            // Credentials never go over plain HTTP.
            if cluster.is_tls() {
                user = User::from_fields(&user_name.unwrap_or_default(), &fields, read)?;
            }
        }
        Ok(Some(Config {
            context: Some(context.name.clone()),
            cluster,
            user,
            impersonation,
        }))
    }

    /// `kind` is `cluster`, `user` or `context`.
    fn entry(&self, kind: &str, name: Option<&str>) -> Result<Option<Fields<'_>>, Error> {
        for (path, value) in &self.files {
            for entry in Fields::root(path, value)?.maps(&format!("{kind}s"))? {
                if entry.text("name")?.as_deref() == name {
                    return entry.map(kind).map(Some);
                }
            }
        }
        Ok(None)
    }
}
