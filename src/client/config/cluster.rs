//! A kubeconfig's `cluster`: where the API server is, and how to know that it is the right one.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Uri;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::fields::{Fields, ReadFile};
use super::proxy;
use crate::k8s::Error;

/// The extension that is handed to a credential plugin.
const EXEC_EXTENSION: &str = "client.authentication.k8s.io/exec";

#[derive(Clone, Default)]
pub struct Cluster {
    /// A URL with a scheme, a host and a path, and no user name, password or query.
    pub server: Uri,
    /// The user name and password of the server's URL, as the value of a header.
    pub authorization: Option<String>,
    /// The CA, in PEM. Without one the system's roots are trusted.
    pub certificate_authority: Option<Vec<u8>>,
    pub insecure_skip_tls_verify: bool,
    pub tls_server_name: Option<String>,
    pub proxy_url: Option<String>,
    pub exec_extension: Value,
}

impl Cluster {
    pub fn from_fields(fields: &Fields<'_>, read: &ReadFile<'_>) -> Result<Self, Error> {
        let mut cluster = Self::at(&fields.required("server")?)
            .ok_or_else(|| fields.error("server", "is not an http or https URL, nor HOST:PORT"))?;
        cluster.proxy_url = fields.text("proxy-url")?;
        if !cluster.is_tls() {
            return Ok(cluster);
        }
        cluster.certificate_authority = fields.content("certificate-authority", read)?;
        cluster.insecure_skip_tls_verify = fields.flag("insecure-skip-tls-verify")?;
        if cluster.insecure_skip_tls_verify && cluster.certificate_authority.is_some() {
            return Err(fields.error(
                "insecure-skip-tls-verify",
                "is set, and so is a certificate authority",
            ));
        }
        cluster.tls_server_name = fields.text("tls-server-name")?;
        for extension in fields.maps("extensions")? {
            if extension.value("name") == EXEC_EXTENSION {
                cluster.exec_extension = extension.value("extension").clone();
            }
        }
        Ok(cluster)
    }

    /// A server without a scheme is plain HTTP, as `kubectl proxy` serves.
    pub fn at(server: &str) -> Option<Self> {
        let has_scheme = server.contains("://");
        let url: Uri = if has_scheme {
            server.parse().ok()?
        } else {
            format!("http://{server}").parse().ok()?
        };
        let scheme = url
            .scheme_str()
            .filter(|scheme| ["http", "https"].contains(scheme))?;
        let authority = url.authority()?.as_str();
        let (login, place) = authority.rsplit_once('@').unwrap_or(("", authority));
        let host = url.host().filter(|host| !host.is_empty())?;
        let has_bad_port = url.port().is_none() && place.trim_end_matches(':') != host;
        if has_bad_port || (!has_scheme && url.path() != "/") {
            return None;
        }
        let (name, password) = login.split_once(':').unwrap_or((login, ""));
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
        Some(Self {
            server: format!("{scheme}://{place}{}", url.path()).parse().ok()?,
            authorization: (!login.is_empty()).then(|| basic(&decoded(name), &decoded(password))),
            ..Self::default()
        })
    }

    pub fn is_tls(&self) -> bool {
        self.server.scheme_str() == Some("https")
    }

    /// The kubeconfig's proxy, or else the environment's.
    pub fn proxy(&self) -> Option<String> {
        self.proxy_url
            .clone()
            .or_else(|| proxy::from_environment(&self.server))
    }
}

/// The `Authorization` header for a user name and a password.
pub fn basic(name: &str, password: &str) -> String {
    format!("Basic {}", STANDARD.encode(format!("{name}:{password}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_a_url_without_its_password() {
        for (server, expected) in [
            ("127.0.0.1:8001", Some("http://127.0.0.1:8001/")),
            ("localhost", Some("http://localhost/")),
            ("HTTPS://[::1]:6443", Some("https://[::1]:6443/")),
            (
                "https://u:p@a.example/k8s/c-1?x=y#z",
                Some("https://a.example/k8s/c-1"),
            ),
            ("a.example:80/path", None),
            ("https://a.example:99999", None),
            ("https://:6443", None),
            ("ftp://a.example", None),
            ("https://a b", None),
        ] {
            let found = Cluster::at(server).map(|cluster| cluster.server.to_string());
            assert_eq!(found.as_deref(), expected, "{server}");
        }
    }
}
