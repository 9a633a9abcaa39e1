//! Finds the webhooks that an error names, however a log or another tool has wrapped and escaped it.

use crate::k8s::target::{Target, is_webhook_name};
use crate::k8s::text::{is_dns_label, is_dns_name};
use crate::k8s::webhook::Kind;

/// How far a name may come after the words that announce it. An escaped quote or a colour code
/// leaves a word of its own.
const REACH: usize = 4;
/// More than a cluster has. The search ends one past it.
pub const MOST_TARGETS: usize = 1000;

/// Each once, in the order of the text.
pub fn targets(text: &str) -> Vec<Target> {
    let is_part = |c: char| c.is_ascii_alphanumeric() || "-./".contains(c);
    let words: Vec<&str> = text
        .split(|c| !is_part(c))
        .map(|word| word.trim_end_matches('.'))
        .filter(|word| !word.is_empty())
        .collect();
    let mut found = Vec::new();
    // A URL that follows a webhook's name is that webhook's, and others may share its Service.
    let mut is_named = false;
    for at in 0..words.len() {
        let target = match &words[at..] {
            ["calling" | "admission", "webhook", rest @ ..] => {
                let name = rest.iter().take(REACH).find(|word| is_webhook_name(word));
                is_named = name.is_some();
                name.map(|name| Target::Webhook((*name).into()))
            }
            ["conversion", "webhook", ..] => {
                is_named = false;
                None
            }
            ["Post", rest @ ..] if !is_named => {
                rest.iter().take(REACH).find_map(|url| service(url))
            }
            ["resource", "list", "for", api, ..]
            | [api, "stale", "GroupVersion", ..]
            | [api, "the", "server", "is", "currently", "unable", ..] => api_service(api),
            _ => None,
        };
        if let Some(target) = target.filter(|target| !found.contains(target)) {
            found.push(target);
        }
        if found.len() > MOST_TARGETS {
            break;
        }
    }
    found
}

fn service(url: &str) -> Option<Target> {
    let host = url.strip_prefix("//")?.split('/').next()?;
    match host.split('.').collect::<Vec<_>>()[..] {
        ["kubernetes", "default", ..] => None,
        [name, namespace, "svc", ..] if is_dns_label(name) && is_dns_label(namespace) => {
            Some(Target::Service {
                namespace: Some(namespace.into()),
                name: name.into(),
            })
        }
        _ => None,
    }
}

fn api_service(group_version: &str) -> Option<Target> {
    let (group, version) = group_version.split_once('/')?;
    (is_dns_name(group) && is_dns_label(version))
        .then(|| Target::Named(Kind::ApiService, format!("{version}.{group}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_each_webhook_once() {
        let failed = r#"Internal error occurred: failed calling webhook "a.example.com": failed to call webhook: Post "https://hook.ns.svc:443/x?timeout=10s": EOF"#;
        let converting = r#"conversion webhook for example.com/v2, Kind=Widget failed: Post "https://convert.ns.svc:443/c?timeout=30s": EOF"#;
        let in_json = |text: &str| serde_json::to_string(text).unwrap();
        for (text, expected) in [
            (format!("{failed}\r\n{failed}"), "a.example.com"),
            (in_json(&in_json(failed)), "a.example.com"),
            (failed.replace('"', "&quot;"), "a.example.com"),
            (failed.replace('"', "\u{201d}"), "a.example.com"),
            (failed.replace(' ', "\n\u{2502} "), "a.example.com"),
            (
                format!("{failed}\n{converting}"),
                "a.example.com service/ns/convert",
            ),
            (
                r#"admission webhook "b.example.com" denied the request: no"#.into(),
                "b.example.com",
            ),
            (
                r#"Post "https://hook.ns.svc:443/x": context deadline exceeded"#.into(),
                "service/ns/hook",
            ),
            (
                "couldn't get resource list for metrics.k8s.io/v1beta1: the server is currently unable to handle the request".into(),
                "apiservice/v1beta1.metrics.k8s.io",
            ),
            (
                "unable to retrieve the complete list of server APIs: a.io/v1: stale GroupVersion discovery: a.io/v1".into(),
                "apiservice/v1.a.io",
            ),
            (
                r#"Post "https://kubernetes.default.svc/api/v1": EOF"#.into(),
                "",
            ),
            ("deployment.apps/admission-webhook created".into(), ""),
            ("failed calling webhook".into(), ""),
        ] {
            let found: Vec<String> = targets(&text).iter().map(Target::to_string).collect();
            assert_eq!(found.join(" "), expected, "{text}");
        }
    }
}
