//! What to wait for, in kubectl's spellings.

use std::fmt;

use super::Error;
use super::text::{closest, is_dns_label, is_dns_name};
use super::webhook::Kind;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// Everything that calls this Service.
    Service {
        namespace: Option<String>,
        name: String,
    },
    /// One webhook configuration, CRD or APIService.
    Named(Kind, String),
    /// The admission webhooks with this name, which is all that the API server's errors give.
    Webhook(String),
    /// The webhook configurations with these labels.
    Labelled(String),
    /// Everything in the cluster.
    All,
    /// Whatever the manifests in the options need.
    Manifests,
}

const KINDS: &str = "service, vwc, mwc, crd or apiservice";

/// Each type's spellings, API group and kind; a Service is not a kind of webhook.
const TYPES: [(&[&str], &str, Option<Kind>); 5] = [
    (&["service", "svc"], "", None),
    (
        &["validatingwebhookconfiguration", "vwc"],
        "admissionregistration.k8s.io",
        Some(Kind::Validating),
    ),
    (
        &["mutatingwebhookconfiguration", "mwc"],
        "admissionregistration.k8s.io",
        Some(Kind::Mutating),
    ),
    (
        &["customresourcedefinition", "crd"],
        "apiextensions.k8s.io",
        Some(Kind::Conversion),
    ),
    (
        &["apiservice"],
        "apiregistration.k8s.io",
        Some(Kind::ApiService),
    ),
];

/// Reads `KIND/NAME...` or `KIND NAME...`.
pub fn parse(words: &[String]) -> Result<Vec<Target>, Error> {
    match words {
        [kind, names @ ..]
            if !kind.contains('/') && !names.is_empty() && find_type(kind).is_some() =>
        {
            names
                .iter()
                .map(|name| parse_one(&format!("{kind}/{name}")))
                .collect()
        }
        _ => words.iter().map(|word| parse_one(word)).collect(),
    }
}

fn parse_one(word: &str) -> Result<Target, Error> {
    let bad = |reason: String| Error::Target {
        target: word.to_owned(),
        reason,
    };
    let Some((kind, rest)) = word.split_once('/') else {
        if [".yaml", ".yml", ".json"]
            .iter()
            .any(|ending| word.ends_with(ending))
        {
            return Err(bad("this looks like a file; put -f before each one".into()));
        }
        if is_webhook_name(word) {
            return Ok(Target::Webhook(word.into()));
        }
        return Err(bad(format!(
            "write KIND/NAME, where KIND is {KINDS}, or a webhook's full name"
        )));
    };
    let kind = find_type(kind).ok_or_else(|| {
        let spellings = TYPES
            .iter()
            .flat_map(|(names, ..)| *names)
            .map(|name| (*name, *name));
        match closest(kind.to_ascii_lowercase().trim_end_matches('s'), spellings).as_slice() {
            [] => bad(format!("the kind must be {KINDS}")),
            meant => bad(format!(
                "the kind must be {KINDS}; did you mean {}/{rest}?",
                meant.join(&format!("/{rest} or "))
            )),
        }
    })?;
    let name = |name: &str, valid: fn(&str) -> bool| match valid(name) {
        true => Ok(name.to_owned()),
        false => Err(bad(format!("{name:?} is not a valid name for it"))),
    };
    // As in a URL: NAME.NAMESPACE.svc, with or without the cluster's domain and the port.
    let host = rest
        .split(':')
        .next()
        .unwrap_or_default()
        .split('.')
        .collect::<Vec<_>>();
    let in_namespace = match host[..] {
        [service, namespace] | [service, namespace, "svc", ..]
            if kind.is_none() && !rest.contains('/') =>
        {
            Some((namespace, service))
        }
        _ => rest.split_once('/'),
    };
    match (kind, in_namespace) {
        (None, None) => Ok(Target::Service {
            namespace: None,
            name: name(rest, is_dns_label)?,
        }),
        (None, Some((namespace, service))) => Ok(Target::Service {
            namespace: Some(name(namespace, is_dns_label)?),
            name: name(service, is_dns_label)?,
        }),
        (Some(Kind::Conversion), None) if !rest.contains('.') => {
            Err(bad("a CRD's name is PLURAL.GROUP".into()))
        }
        // The core group's APIService is "v1.".
        (Some(kind @ Kind::ApiService), None) if rest == "v1." => {
            Ok(Target::Named(kind, rest.into()))
        }
        (Some(kind), None) => Ok(Target::Named(kind, name(rest, is_dns_name)?)),
        (Some(_), Some(_)) => Err(bad("only a Service has a namespace".into())),
    }
}

fn find_type(word: &str) -> Option<Option<Kind>> {
    let word = word.to_ascii_lowercase();
    let (name, suffix) = word.split_once('.').unwrap_or((&word, ""));
    let group = if suffix == "v1" {
        ""
    } else {
        suffix.strip_prefix("v1.").unwrap_or(suffix)
    };
    let singular = name.strip_suffix('s').unwrap_or(name);
    let found = TYPES
        .iter()
        .find(|(names, type_group, _)| names.contains(&singular) && type_group.starts_with(group));
    found.map(|(.., kind)| *kind)
}

pub fn is_webhook_name(text: &str) -> bool {
    is_dns_name(text) && text.split('.').count() >= 3
}

impl Target {
    /// One word of a command line. `namespace` is that of a Service that names none.
    pub fn as_argument(&self, namespace: &str) -> String {
        match self {
            Self::Service {
                namespace: None,
                name,
            } => format!("service/{namespace}/{name}"),
            Self::Labelled(selector) => format!("-l{selector}"),
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service {
                namespace: Some(namespace),
                name,
            } => write!(f, "service/{namespace}/{name}"),
            Self::Service {
                namespace: None,
                name,
            } => write!(f, "service/{name}"),
            Self::Named(kind, name) => write!(f, "{}/{name}", kind.short_name()),
            Self::Webhook(name) => f.write_str(name),
            Self::Labelled(selector) => write!(f, "-l {selector}"),
            Self::All => f.write_str("--all"),
            Self::Manifests => f.write_str("-f"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<String, String> {
        let words: Vec<String> = line.split(' ').map(String::from).collect();
        let targets = parse(&words).map_err(|error| error.to_string())?;
        Ok(targets
            .iter()
            .map(Target::to_string)
            .collect::<Vec<_>>()
            .join(" "))
    }

    #[test]
    fn takes_kubectls_spellings() {
        for (line, meant) in [
            (
                "svc/a Services/ns/b services.v1./c",
                "service/a service/ns/b service/c",
            ),
            (
                "ValidatingWebhookConfigurations.admissionregistration.k8s.io/a.b",
                "vwc/a.b",
            ),
            (
                "mutatingwebhookconfiguration.v1.admissionregistration.k8s.io/a",
                "mwc/a",
            ),
            ("vwc a b", "vwc/a vwc/b"),
            (
                "svc/a.ns.svc svc/b.ns.svc.cluster.local:443",
                "service/ns/a service/ns/b",
            ),
            ("webhook.cert-manager.io", "webhook.cert-manager.io"),
            (
                "crds.apiextensions/widgets.example.com",
                "crd/widgets.example.com",
            ),
            (
                "APIService v1beta1.metrics.k8s.io",
                "apiservice/v1beta1.metrics.k8s.io",
            ),
        ] {
            assert_eq!(read(line).as_deref(), Ok(meant));
        }
    }

    #[test]
    fn names_the_bad_word() {
        for (line, reason) in [
            ("webhook", "\"webhook\": write KIND/NAME"),
            ("deploy/a", "\"deploy/a\": the kind must be"),
            ("services.serving.knative.dev/a", "the kind must be"),
            ("svc/", "\"\" is not a valid name"),
            ("svc/a/b/c", "\"b/c\" is not a valid name"),
            ("svc/a.b.c", "is not a valid name"),
            ("servce/a", "did you mean service/a?"),
            ("vwc/ns/a", "only a Service has a namespace"),
            ("crd/widgets", "PLURAL.GROUP"),
        ] {
            let error = read(line).unwrap_err();
            assert!(error.contains(reason), "{line}: {error}");
        }
    }
}
