//! The `oidc` auth provider: uses the kubeconfig's ID token, and refreshes one that has expired.
//!
//! Many providers accept a refresh token only once. So the new one is saved to the kubeconfig, as kubectl saves
//! it, and the old one is not spent unless that file can be locked and written.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::{SignedDuration, Timestamp};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder};
use serde_json::Value;
use url::form_urlencoded;

use crate::client::config::fields;
use crate::client::config::files::{LARGEST, read_within_limit};
use crate::client::config::user::Oidc;
use crate::client::error::root_cause;
use crate::client::transport::tls;
use crate::k8s::to_yaml;

/// A token with less time left is refreshed, as in kubectl.
const LEAST_LIFE: SignedDuration = SignedDuration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// kubectl holds its lock for one write. A lock that outlasts this was left by a program that died.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

/// The token, and when it expires.
pub fn id_token(provider: &Oidc) -> Result<(String, Option<Timestamp>), String> {
    if let Some(token) = &provider.id_token {
        let expires = expiry(token).ok_or("the OIDC id-token is not a JWT")?;
        if expires.duration_since(Timestamp::now()) > LEAST_LIFE {
            return Ok((token.clone(), Some(expires)));
        }
    }
    let Some(refresh_token) = &provider.refresh_token else {
        return Err(
            "the OIDC id-token has expired, and there is no refresh-token; log in again".into(),
        );
    };
    let path = provider.file.display();
    // The lock is not kept meanwhile: if the gate ended at its deadline, kubectl would find it for ever.
    open_to_save(&provider.file).map_err(|error| {
        format!(
            "the OIDC id-token has expired, and a new one could not be saved to {path}: {error}"
        )
    })?;
    // A runtime of its own, since the gate's may end while the answer is on its way.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let answer = runtime
        .map_err(|error| error.to_string())
        .and_then(|runtime| runtime.block_on(refresh(provider, refresh_token)))
        .map_err(|why| format!("the OIDC id-token cannot be refreshed: {why}"))?;
    save(provider, &answer)
        .map_err(|error| format!("the new OIDC tokens cannot be saved to {path}: {error}"))?;
    match answer["id_token"].as_str() {
        Some(token) => Ok((token.into(), expiry(token))),
        None => Err("the OIDC provider sent no id_token; log in with the openid scope".into()),
    }
}

fn expiry(token: &str) -> Option<Timestamp> {
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let claims: Value = serde_json::from_slice(&claims).ok()?;
    Timestamp::from_second(claims["exp"].as_f64().unwrap_or_default() as i64).ok()
}

async fn refresh(provider: &Oidc, refresh_token: &str) -> Result<Value, String> {
    let client = Client::builder()
        .tls_backend_preconfigured(tls::client_config(
            provider.certificate_authority.as_deref(),
            false,
            None,
        )?)
        .timeout(REQUEST_TIMEOUT)
        .build()
        .map_err(|error| root_cause(&error))?;
    let issuer = provider.issuer.trim_end_matches('/');
    let discovery =
        fetch(client.get(format!("{issuer}/.well-known/openid-configuration"))).await??;
    let endpoint = discovery["token_endpoint"]
        .as_str()
        .ok_or("the provider names no token_endpoint")?;
    let post = |more: &[(&str, &str)]| {
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "refresh_token")
            .append_pair("refresh_token", refresh_token)
            .extend_pairs(more.iter().filter(|(_, value)| !value.is_empty()))
            .finish();
        client
            .post(endpoint)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form)
    };
    // Some providers want the client's name and secret in a header, and others in the form.
    let (id, secret) = (
        &*provider.client_id,
        provider.client_secret.as_deref().unwrap_or_default(),
    );
    let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    match fetch(post(&[]).basic_auth(encoded(id), Some(encoded(secret)))).await? {
        Ok(answer) => Ok(answer),
        Err(_) => fetch(post(&[("client_id", id), ("client_secret", secret)])).await?,
    }
}

/// The inner error is the provider's refusal, of which only the status is told.
async fn fetch(request: RequestBuilder) -> Result<Result<Value, String>, String> {
    let failed = |error: reqwest::Error| root_cause(&error.without_url());
    let mut response = request.send().await.map_err(failed)?;
    if !response.status().is_success() {
        return Ok(Err(format!("the provider answers {}", response.status())));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        body.extend(chunk);
        if body.len() as u64 > LARGEST {
            return Err(format!(
                "the provider's answer is larger than the limit of {} MiB",
                LARGEST >> 20
            ));
        }
    }
    let answer = serde_json::from_slice(&body).map_err(|_| "the provider's answer is not JSON")?;
    Ok(Ok(answer))
}

/// The file `KUBECONFIG.lock`, which client-go creates while it changes a kubeconfig.
struct Lock(PathBuf);

impl Lock {
    /// `None` in a read-only folder, where kubectl cannot lock or change the kubeconfig either.
    fn take(kubeconfig: &Path) -> io::Result<Option<Self>> {
        let (path, started) = (kubeconfig.with_added_extension("lock"), Instant::now());
        while let Err(error) = File::create_new(&path) {
            match error.kind() {
                ErrorKind::AlreadyExists if started.elapsed() < LOCK_TIMEOUT => {
                    sleep(LOCK_TIMEOUT / 100)
                }
                ErrorKind::AlreadyExists => {
                    let reason = "it is locked; if no kubectl is running, remove";
                    return Err(io::Error::other(format!("{reason} {}", path.display())));
                }
                ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => return Ok(None),
                _ => return Err(error),
            }
        }
        Ok(Some(Self(path)))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

fn open_to_save(path: &Path) -> io::Result<(File, Option<Lock>)> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let lock = Lock::take(path)?;
    Ok((File::options().read(true).write(true).open(path)?, lock))
}

/// Reads the kubeconfig again and writes it in place, so that another program's changes, links and modes all stay.
fn save(provider: &Oidc, answer: &Value) -> io::Result<()> {
    let (mut file, _lock) = open_to_save(&provider.file)?;
    let bytes = read_within_limit(&file)?;
    let mut kubeconfig = fields::decode(&provider.file, &bytes).map_err(io::Error::other)?;
    let config = kubeconfig
        .get_mut("users")
        .and_then(Value::as_array_mut)
        .and_then(|users| users.iter_mut().find(|user| user["name"] == *provider.user))
        .and_then(|user| {
            user.pointer_mut("/user/auth-provider/config")?
                .as_object_mut()
        })
        .ok_or_else(|| io::Error::other("the user is no longer in it"))?;
    for (key, field) in [("id-token", "id_token"), ("refresh-token", "refresh_token")] {
        if let Some(token) = answer[field].as_str().filter(|token| !token.is_empty()) {
            config.insert(key.into(), token.into());
        }
    }
    let text = to_yaml::documents([kubeconfig]);
    file.rewind()?;
    file.write_all(text.as_bytes())?;
    file.set_len(text.len() as u64)
}
