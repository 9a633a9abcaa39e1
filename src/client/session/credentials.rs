//! Picks among a user's ways to log in, in client-go's order.

use std::path::Path;

use jiff::{SignedDuration, Timestamp};

use super::{exec, oidc};
use crate::client::config::cluster::Cluster;
use crate::client::config::files::Files;
use crate::client::config::user::{Credentials, User, bearer};

/// The kubelet replaces a token well before it expires, so its file is read again this often.
const TOKEN_FILE_LIFE: SignedDuration = SignedDuration::from_secs(60);

/// Logging in may run a plugin or ask an identity provider, so it blocks. The error holds no secret.
pub fn obtain(user: User, cluster: &Cluster, files: &Files) -> Result<Credentials, String> {
    let mut credentials = Credentials {
        authorization: user.token.as_deref().map(bearer).or(user.basic),
        identity: user.identity,
        expires: None,
    };
    if let Some(path) = &user.token_file {
        match read_token(path, files) {
            Ok(token) => credentials.authorization = Some(bearer(&token)),
            Err(_) if user.token.is_some() => {}
            Err(reason) => return Err(reason),
        }
        credentials.expires = Timestamp::now().checked_add(TOKEN_FILE_LIFE).ok();
    }
    if credentials.authorization.is_none() {
        if let Some(provider) = &user.oidc {
            let (token, expires) = oidc::id_token(provider)?;
            (credentials.authorization, credentials.expires) = (Some(bearer(&token)), expires);
        } else if let Some(plugin) = &user.exec
            && credentials.identity.is_none()
        {
            credentials = exec::run(plugin, cluster)?;
        }
    }
    if cluster.authorization.is_some() {
        credentials.authorization.clone_from(&cluster.authorization);
    }
    Ok(credentials)
}

/// The path is not quoted, since a token is often pasted in its place.
fn read_token(path: &Path, files: &Files) -> Result<String, String> {
    let bytes = files
        .read(path)
        .map_err(|error| format!("the token file cannot be read: {error}"))?;
    let (token, ..) = encoding_rs::UTF_8.decode(&bytes);
    if token.trim().is_empty() {
        return Err("the token file is empty".into());
    }
    Ok(token.into_owned())
}
