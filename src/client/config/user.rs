//! A kubeconfig's `user`: where the credentials come from, and whom to act as.

use std::path::PathBuf;

use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::cluster::basic;
use super::fields::{Fields, ReadFile};
use crate::k8s::Error;

const EXEC_VERSIONS: [&str; 2] = [
    "client.authentication.k8s.io/v1",
    "client.authentication.k8s.io/v1beta1",
];

#[derive(Default)]
pub struct User {
    pub token: Option<String>,
    /// The token in this file wins over `token`, as long as the file can be read.
    pub token_file: Option<PathBuf>,
    /// The user name and password, as the value of a header.
    pub basic: Option<String>,
    pub identity: Option<Identity>,
    pub exec: Option<Exec>,
    pub oidc: Option<Oidc>,
}

/// What a `User` comes to, once any plugin or provider has been asked.
#[derive(Default)]
pub struct Credentials {
    /// The value of the `Authorization` header.
    pub authorization: Option<String>,
    pub identity: Option<Identity>,
    pub expires: Option<Timestamp>,
}

pub fn bearer(token: &str) -> String {
    format!("Bearer {}", token.trim())
}

/// A client certificate and its key, in PEM.
pub struct Identity {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

/// A credential plugin.
pub struct Exec {
    pub api_version: String,
    pub command: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub install_hint: Option<String>,
    pub provide_cluster_info: bool,
    pub interactive_mode: InteractiveMode,
}

#[derive(Clone, Copy, PartialEq)]
pub enum InteractiveMode {
    Never,
    IfAvailable,
    Always,
}

/// The `oidc` auth provider.
pub struct Oidc {
    /// The kubeconfig, and the user in it, to save new tokens to.
    pub file: PathBuf,
    pub user: String,
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<String>,
    pub certificate_authority: Option<Vec<u8>>,
    pub id_token: Option<String>,
    pub refresh_token: Option<String>,
}

impl User {
    pub fn from_fields(
        name: &str,
        fields: &Fields<'_>,
        read: &ReadFile<'_>,
    ) -> Result<Self, Error> {
        let mut user = Self {
            token: fields.text("token")?,
            token_file: fields.path("tokenFile")?,
            ..Self::default()
        };
        if let Some(username) = fields.text("username")? {
            if user.token.is_some() || user.token_file.is_some() {
                return Err(fields.error("username", "is set, and so is a token"));
            }
            user.basic = Some(basic(
                &username,
                &fields.text("password")?.unwrap_or_default(),
            ));
        }
        if let Some(certificate) = fields.content("client-certificate", read)? {
            let key = fields.content("client-key", read)?;
            let key = key.ok_or_else(|| {
                fields.error("client-key", "is not set, and a client certificate is")
            })?;
            user.identity = Some(Identity { certificate, key });
        }
        let (exec, provider) = (fields.map("exec")?, fields.map("auth-provider")?);
        match (exec.is_set(), provider.is_set()) {
            (true, true) => return Err(fields.error("exec", "is set, and so is auth-provider")),
            (true, false) => user.exec = Some(Exec::from_fields(&exec)?),
            (false, true) => user.oidc = Some(Oidc::from_fields(name, &provider, read)?),
            (false, false) => {}
        }
        Ok(user)
    }
}

impl Exec {
    fn from_fields(fields: &Fields<'_>) -> Result<Self, Error> {
        let api_version = fields.required("apiVersion")?;
        if !EXEC_VERSIONS.contains(&&*api_version) {
            return Err(fields.error(
                "apiVersion",
                format!("is not {}", EXEC_VERSIONS.join(" or ")),
            ));
        }
        let command = fields.required("command")?;
        let command = match fields.path("command")? {
            Some(path) if command.contains('/') => path,
            _ => command.into(),
        };
        let mut env = Vec::new();
        for variable in fields.maps("env")? {
            env.push((
                variable.required("name")?,
                variable.text("value")?.unwrap_or_default(),
            ));
        }
        let interactive_mode = match fields.text("interactiveMode")?.as_deref() {
            Some("Never") => InteractiveMode::Never,
            Some("IfAvailable") | None => InteractiveMode::IfAvailable,
            Some("Always") => InteractiveMode::Always,
            Some(_) => {
                return Err(fields.error("interactiveMode", "is not Never, IfAvailable or Always"));
            }
        };
        Ok(Self {
            api_version,
            command,
            args: fields.texts("args")?,
            env,
            install_hint: fields.text("installHint")?,
            provide_cluster_info: fields.flag("provideClusterInfo")?,
            interactive_mode,
        })
    }
}

impl Oidc {
    fn from_fields(user: &str, provider: &Fields<'_>, read: &ReadFile<'_>) -> Result<Self, Error> {
        if provider.required("name")? != "oidc" {
            return Err(provider.error(
                "name",
                "is not oidc, the only one that kubectl still has; use an exec plugin",
            ));
        }
        let config = provider.map("config")?;
        Ok(Self {
            file: provider.file.into(),
            user: user.into(),
            issuer: config.required("idp-issuer-url")?,
            client_id: config.required("client-id")?,
            client_secret: config.text("client-secret")?,
            certificate_authority: config.content("idp-certificate-authority", read)?,
            id_token: config.text("id-token")?,
            refresh_token: config.text("refresh-token")?,
        })
    }
}

#[derive(Default)]
pub struct Impersonation {
    user: Option<String>,
    uid: Option<String>,
    groups: Vec<String>,
    extra: Vec<(String, String)>,
}

impl Impersonation {
    pub fn from_fields(fields: &Fields<'_>) -> Result<Self, Error> {
        let (map, mut extra) = (fields.map("as-user-extra")?, Vec::new());
        for key in map.keys() {
            extra.extend(
                map.texts(key)?
                    .into_iter()
                    .map(|value| (key.clone(), value)),
            );
        }
        Ok(Self {
            user: fields.text("as")?,
            uid: fields.text("as-uid")?,
            groups: fields.texts("as-groups")?,
            extra,
        })
    }

    /// Each flag that is given replaces the kubeconfig's field.
    pub fn replace(&mut self, user: Option<&str>, groups: &[String]) -> Result<(), Error> {
        if let Some(user) = user.filter(|user| !user.is_empty()) {
            self.user = Some(user.into());
        }
        if !groups.is_empty() {
            self.groups = groups.into();
        }
        if self.user.is_none() && !self.headers().is_empty() {
            let reason = "groups, a uid or extra fields can be impersonated only with a user";
            return Err(Error::option("--as", reason));
        }
        Ok(())
    }

    pub fn headers(&self) -> Vec<(String, &str)> {
        let mut headers: Vec<(String, &str)> = Vec::new();
        for (name, values) in [
            ("user", self.user.as_slice()),
            ("uid", self.uid.as_slice()),
            ("group", &self.groups),
        ] {
            headers.extend(
                values
                    .iter()
                    .map(|value| (format!("impersonate-{name}"), &**value)),
            );
        }
        for (key, value) in &self.extra {
            // The API server folds the name to lower case before it decodes it.
            let key = utf8_percent_encode(key, NON_ALPHANUMERIC);
            headers.push((format!("impersonate-extra-{key}"), value));
        }
        headers
    }
}
