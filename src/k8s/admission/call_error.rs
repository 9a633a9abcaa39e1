//! What the error of a failed call means. Go's text is parsed here, once.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallError {
    pub reason: Reason,
    /// The URL that the API server called, if the error says.
    pub url: Option<String>,
    /// The API server's words, without the URL.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    HttpStatus,
    BadResponse,
    /// The control plane may not dial the address.
    AddressRefused,
    TunnelDown,
    /// The tunnel is up, and its far end cannot dial the pod.
    TunnelDial,
    /// The API server's `HTTPS_PROXY` cannot be dialled, or refuses the CONNECT.
    Proxy,
    BadBundle,
    UnknownAuthority,
    Expired,
    WrongName,
    NotTls,
    /// The server ended the handshake with an alert, so it was reached.
    TlsAlert,
    BadCertificate,
    Timeout,
    ConnectionRefused,
    NoRoute,
    NoSuchHost,
    /// The connection was reset, or closed without an answer.
    Closed,
    Other,
}

/// The first row that matches wins. A server's own words, which may quote any of these, come after
/// the phrases of the first two rows.
const REASONS: &[(Reason, &[&str])] = &[
    (
        Reason::HttpStatus,
        &["an error on the server (", "bad status from"],
    ),
    (
        Reason::BadResponse,
        &[
            "invalid webhook response",
            "undecodable patch",
            "0-length response",
            "returned invalid",
            "returned 0 objects",
        ],
    ),
    (Reason::AddressRefused, &["Address is not allowed"]),
    (
        Reason::TunnelDown,
        &[
            "No agent available",
            "No backend available",
            "No SSH tunnels",
        ],
    ),
    (Reason::TunnelDial, &["proxy error from "]),
    (Reason::Proxy, &["proxyconnect"]),
    (Reason::BadBundle, &["unable to load root certificates"]),
    (Reason::UnknownAuthority, &["signed by unknown authority"]),
    (Reason::Expired, &["expired or is not yet valid"]),
    (
        Reason::WrongName,
        &[
            "certificate is valid for",
            "legacy Common Name",
            "not valid for any names",
            "any IP SANs",
        ],
    ),
    (
        Reason::NotTls,
        &[
            "not look like a TLS handshake",
            "HTTP response to HTTPS client",
        ],
    ),
    (Reason::TlsAlert, &["remote error: tls: "]),
    (Reason::BadCertificate, &["x509: ", "tls: "]),
    (
        Reason::NoSuchHost,
        &["no such host", "server misbehaving", "dial tcp: lookup "],
    ),
    (
        Reason::Timeout,
        &[
            "deadline exceeded",
            "i/o timeout",
            "Client.Timeout",
            "handshake timeout",
            "timed out",
            "request canceled",
        ],
    ),
    (Reason::ConnectionRefused, &["connection refused"]),
    (
        Reason::NoRoute,
        &[
            "no route to host",
            "network is unreachable",
            "connect: permission denied",
            "connect: operation not permitted",
        ],
    ),
    (
        Reason::Closed,
        &[
            "connection reset",
            "broken pipe",
            "server closed",
            "malformed HTTP",
        ],
    ),
    (
        Reason::Other,
        &[
            "no endpoints available",
            "no service port",
            "cannot route to service",
            "unsupported service type",
        ],
    ),
];

fn known_reason(text: &str) -> Option<Reason> {
    let says = |words: &[&str]| words.iter().any(|words| text.contains(words));
    REASONS
        .iter()
        .find(|(_, words)| says(words))
        .map(|(reason, _)| *reason)
}

impl CallError {
    pub fn new(reason: Reason, text: impl Into<String>) -> Self {
        Self {
            reason,
            url: None,
            text: text.into(),
        }
    }

    /// `detail` is what follows the webhook's name in the API server's message.
    pub fn parse(detail: &str) -> Self {
        let request = detail
            .split_once("Post \"")
            .or_else(|| detail.split_once("Get \""));
        if let Some((url, text)) = request.and_then(|(_, rest)| rest.split_once("\": ")) {
            return Self {
                url: Some(url.into()),
                ..Self::in_transit(text)
            };
        }
        // Without a URL the exchange was complete, so the answer was the trouble.
        let is_status = detail.starts_with("the server ") || detail == "unknown";
        let otherwise = if is_status {
            Reason::HttpStatus
        } else {
            Reason::BadResponse
        };
        Self::new(known_reason(detail).unwrap_or(otherwise), detail)
    }

    /// An error of Go's HTTP transport.
    pub fn in_transit(text: &str) -> Self {
        // Go reports a proxy's refusal of CONNECT as the bare reason phrase.
        let is_phrase = text.starts_with(|c: char| c.is_ascii_uppercase())
            && text
                .chars()
                .all(|c| c.is_ascii_alphabetic() || c == ' ' || c == '-');
        let reason = match known_reason(text) {
            Some(reason) => reason,
            None if text.ends_with("EOF") => Reason::Closed,
            None if is_phrase => Reason::Proxy,
            None => Reason::Other,
        };
        Self::new(reason, text)
    }
}

impl Reason {
    /// Whether it is one webhook's answer that is wrong, and not the path that others share.
    pub fn is_in_the_answer(self) -> bool {
        matches!(self, Self::HttpStatus | Self::BadResponse)
    }

    /// Whether every webhook of the backend would meet it. A timeout may be one handler's.
    pub fn is_on_the_way(self) -> bool {
        !self.is_in_the_answer() && !matches!(self, Self::Timeout | Self::Closed)
    }

    /// Whether another `caBundle` could fare differently at the same pod.
    pub fn depends_on_the_bundle(self) -> bool {
        matches!(
            self,
            Self::BadBundle | Self::UnknownAuthority | Self::Expired | Self::BadCertificate
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_the_reason_in_an_error() {
        let post = |error: &str| format!("Post \"https://a.b.svc:443/?timeout=10s\": {error}");
        for (detail, expected) in [
            (post("context deadline exceeded"), Reason::Timeout),
            (post("net/http: TLS handshake timeout"), Reason::Timeout),
            (post("Service Unavailable"), Reason::Proxy),
            (
                post("proxyconnect tcp: dial tcp 10.0.0.1:3128: i/o timeout"),
                Reason::Proxy,
            ),
            (
                post(
                    "proxy error from 127.0.0.1:6443 while dialing 10.42.0.9:8443, code 502: 502 Bad Gateway",
                ),
                Reason::TunnelDial,
            ),
            (
                post(
                    "proxy error from 127.0.0.1:6443 while dialing 10.42.0.9:8443, code 503: 503 Service Unavailable",
                ),
                Reason::TunnelDial,
            ),
            (post("Address is not allowed"), Reason::AddressRefused),
            (post("No agent available"), Reason::TunnelDown),
            (post("EOF"), Reason::Closed),
            (
                post("dial tcp 10.0.0.2:8443: connect: network is unreachable"),
                Reason::NoRoute,
            ),
            (
                post("dial tcp: lookup a.b.svc on 10.0.0.9:53: no such host"),
                Reason::NoSuchHost,
            ),
            (
                post("remote error: tls: certificate required"),
                Reason::TlsAlert,
            ),
            (
                post(
                    "tls: failed to verify certificate: x509: certificate signed by unknown authority",
                ),
                Reason::UnknownAuthority,
            ),
            (post("something new"), Reason::Other),
            (
                "the server could not find the requested resource".into(),
                Reason::HttpStatus,
            ),
            (
                "an error on the server (\"db: i/o timeout\") has prevented the request".into(),
                Reason::HttpStatus,
            ),
            (
                "received invalid webhook response: webhook response was absent".into(),
                Reason::BadResponse,
            ),
        ] {
            assert_eq!(CallError::parse(&detail).reason, expected, "{detail}");
        }
    }
}
