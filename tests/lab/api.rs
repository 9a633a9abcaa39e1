//! A blocking client for the API server, with the administrator's rights.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::Value;

use super::lab_dir;

#[derive(Clone)]
pub struct Api {
    pub url: String,
    token: String,
    client: reqwest::Client,
}

#[derive(Debug)]
pub struct Response {
    /// 0 if the request failed; `text` then says why.
    pub status: u16,
    pub warnings: Vec<String>,
    pub text: String,
}

impl Response {
    pub fn ok(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or(Value::Null)
    }

    /// The message of a Status, or else the whole body.
    pub fn message(&self) -> String {
        self.json()["message"]
            .as_str()
            .unwrap_or(&self.text)
            .to_owned()
    }
}

static RUNTIME: LazyLock<tokio::runtime::Handle> = LazyLock::new(|| {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
});

pub fn admin_token() -> String {
    std::fs::read_to_string(lab_dir().join("tokens.csv"))
        .unwrap()
        .split(',')
        .next()
        .unwrap()
        .to_owned()
}

impl Api {
    pub fn new(url: &str) -> Self {
        let mut roots = rustls::RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_file(lab_dir().join("ca.crt")).unwrap())
            .unwrap();
        let tls = rustls::ClientConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .no_proxy()
            .no_gzip();
        let client = client.timeout(Duration::from_secs(60)).build().unwrap();
        Self {
            url: url.to_owned(),
            token: admin_token(),
            client,
        }
    }

    /// The same client with someone else's rights.
    pub fn with_token(&self, token: &str) -> Self {
        Self {
            token: token.to_owned(),
            ..self.clone()
        }
    }

    /// Sends any request and never panics. A PATCH is a JSON merge patch.
    pub fn send(&self, method: &str, path: &str, body: Option<&Value>) -> Response {
        let mut request = self
            .client
            .request(method.parse().unwrap(), format!("{}{path}", self.url));
        if let Some(body) = body {
            let kind = if method == "PATCH" {
                "application/merge-patch+json"
            } else {
                "application/json"
            };
            request = request.header("Content-Type", kind).body(body.to_string());
        }
        let exchange = async {
            let response = request.bearer_auth(&self.token).send().await?;
            let warnings = response.headers().get_all("Warning").iter();
            let warnings = warnings
                .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
                .collect();
            Ok(Response {
                status: response.status().as_u16(),
                warnings,
                text: response.text().await?,
            })
        };
        let failed = |error: reqwest::Error| Response {
            status: 0,
            warnings: Vec::new(),
            text: format!("{error:?}"),
        };
        RUNTIME.block_on(exchange).unwrap_or_else(failed)
    }

    #[track_caller]
    fn must(&self, method: &str, path: &str, body: Option<&Value>) -> Value {
        let response = self.send(method, path, body);
        assert!(
            response.ok(),
            "{method} {path}: {} {}",
            response.status,
            response.message()
        );
        response.json()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.must("GET", path, None)
    }

    #[track_caller]
    pub fn create(&self, collection: &str, object: &Value) -> Value {
        self.must("POST", collection, Some(object))
    }

    #[track_caller]
    pub fn patch(&self, path: &str, patch: &Value) -> Value {
        self.must("PATCH", path, Some(patch))
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Value {
        self.must("DELETE", path, None)
    }
}
