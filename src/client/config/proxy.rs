//! The proxy that Go would take from the environment for an API server.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

use super::files::variable;

pub fn from_environment(server: &Uri) -> Option<String> {
    let (names, default_port) = match server.scheme_str() {
        Some("https") => (["HTTPS_PROXY", "https_proxy"], 443),
        _ => (["HTTP_PROXY", "http_proxy"], 80),
    };
    let proxy = variable(&names)?;
    let no_proxy = variable(&["NO_PROXY", "no_proxy"]).unwrap_or_default();
    if is_exempt(
        server.host()?,
        server.port_u16().unwrap_or(default_port),
        &no_proxy,
    ) {
        None
    } else if proxy.contains("://") {
        Some(proxy)
    } else {
        Some(format!("http://{proxy}"))
    }
}

/// hyper's matcher lacks some of Go's rules: this machine, an entry with a port, and `*.` before a domain.
pub fn is_exempt(host: &str, port: u16, no_proxy: &str) -> bool {
    let host = host.to_ascii_lowercase();
    let address = as_address(&host);
    if host == "localhost" || address.is_some_and(|address| address.is_loopback()) {
        return true;
    }
    let port = format!(":{port}");
    no_proxy
        .to_ascii_lowercase()
        .split(',')
        .map(str::trim)
        .any(|entry| {
            let name = entry.strip_suffix(&port).unwrap_or(entry);
            match address {
                _ if entry == "*" => true,
                Some(address) => {
                    as_address(name) == Some(address)
                        || entry
                            .parse()
                            .is_ok_and(|range: IpNet| range.contains(&address))
                }
                // With a leading dot, a domain stands for its subdomains alone.
                None => match name.strip_prefix("*.").or(name.strip_prefix('.')) {
                    Some(domain) => host.ends_with(&format!(".{domain}")),
                    None => {
                        !name.is_empty() && (host == name || host.ends_with(&format!(".{name}")))
                    }
                },
            }
        })
}

fn as_address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exempts_what_go_does() {
        for (host, port, no_proxy, expected) in [
            ("127.0.0.1", 6443, "", true),
            ("[::1]", 443, "", true),
            ("api.example.com", 6443, "a, .example.com:6443", true),
            ("api.example.com", 443, "API.example.com:443", true),
            ("api.example.com", 443, "*.example.com", true),
            ("api.example.com", 443, "example.com", true),
            ("example.com", 443, ".example.com", false),
            (
                "api.example.com",
                6443,
                "api.example.com:443,ample.com:6443,",
                false,
            ),
            ("10.1.2.3", 443, "not/a range,10.0.0.0/8", true),
            ("10.1.2.3", 443, "2.3,11.0.0.0/8", false),
            ("[fd00::1]", 443, "[fd00:0::1]:443", true),
            ("10.1.2.3", 443, "a,*", true),
        ] {
            assert_eq!(
                is_exempt(host, port, no_proxy),
                expected,
                "{host} with {no_proxy}"
            );
        }
    }
}
