//! What a request would change, read from its method, path and body.

use http::Method;
use http::header::CONTENT_TYPE;
use percent_encoding::percent_decode_str;

use crate::client::writer::Call;
use crate::deploy::send::WriteRequest;
use crate::deploy::wire;
use crate::k8s::manifest;
use crate::k8s::request::{Operation, Resource};
use crate::k8s::text::printable;

const APPLY: &str = "application/apply-patch+yaml";

/// `None` for a read, and for a connection to a pod, a node or a Service.
pub fn write_of(call: &Call) -> Option<WriteRequest> {
    let operation = match *call.method() {
        Method::POST => Operation::Create,
        Method::PUT | Method::PATCH => Operation::Update,
        Method::DELETE => Operation::Delete,
        _ => return None,
    };
    let (resource, namespace, mut name) = address(call.uri().path())?;
    let media = call.headers().get(CONTENT_TYPE);
    let media = media
        .and_then(|media| media.to_str().ok())
        .unwrap_or_default();
    let is_whole = resource.subresource.is_empty()
        && operation != Operation::Delete
        && [APPLY, "application/json", "application/yaml"]
            .iter()
            .any(|whole| media.starts_with(whole));
    let mut object = None;
    if is_whole && let Ok(mut objects) = manifest::parse("the request", call.body()) {
        object = objects.pop();
    }
    if let Some(object) = &mut object {
        object.namespace.clone_from(&namespace);
    }
    if name.is_empty() && operation == Operation::Create {
        name = match &object {
            Some(object) => object.name.clone().unwrap_or_default(),
            None => wire::metadata(call.body()).name,
        };
    }
    Some(WriteRequest {
        resource,
        namespace,
        name,
        operation,
        object,
        is_dry_run: parameter(call, "dryRun").is_some(),
    })
}

/// A read of one object, as the update that it prepares for.
pub fn before_update(call: &Call) -> Option<WriteRequest> {
    let (resource, namespace, name) = address(call.uri().path())?;
    let is_read = call.method() == Method::GET && parameter(call, "watch").is_none();
    (is_read && !name.is_empty()).then_some(WriteRequest {
        resource,
        namespace,
        name,
        operation: Operation::Update,
        object: None,
        is_dry_run: true,
    })
}

/// `Deployment shop/web`, or `deployments shop/web` if the request does not tell the kind.
pub fn describe(request: &WriteRequest) -> String {
    let kind = match &request.object {
        Some(object) => object.kind.clone(),
        None => request.resource.full_name(),
    };
    printable(&match &request.namespace {
        Some(namespace) => format!("{kind} {namespace}/{}", request.name),
        None => format!("{kind} {}", request.name),
    })
}

fn parameter(call: &Call, name: &str) -> Option<String> {
    let mut pairs = url::form_urlencoded::parse(call.uri().query()?.as_bytes());
    pairs.find_map(|(key, value)| (key == name).then(|| value.into_owned()))
}

/// The resource, namespace and name in a path.
fn address(path: &str) -> Option<(Resource, Option<String>, String)> {
    let decode = |part| percent_decode_str(part).decode_utf8_lossy();
    let parts: Vec<_> = path.trim_matches('/').split('/').map(decode).collect();
    let parts: Vec<&str> = parts.iter().map(|part| &**part).collect();
    let (group, version, rest) = match &parts[..] {
        ["api", version, rest @ ..] => ("", *version, rest),
        ["apis", group, version, rest @ ..] => (*group, *version, rest),
        _ => return None,
    };
    let (namespace, rest) = match rest {
        ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => (None, rest),
        ["namespaces", namespace, rest @ ..] => (Some((*namespace).to_owned()), rest),
        _ => (None, rest),
    };
    let (plural, name, subresource) = match *rest {
        [_, _, "proxy" | "exec" | "attach" | "portforward"] => return None,
        [plural] => (plural, "", ""),
        [plural, name] => (plural, name, ""),
        [plural, name, subresource] => (plural, name, subresource),
        _ => return None,
    };
    let resource = Resource {
        subresource: subresource.into(),
        ..Resource::new(group, version, plural, "", namespace.is_some())
    };
    Some((resource, namespace, name.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(line: &str, media: &str, body: &'static str) -> Option<WriteRequest> {
        let (method, uri) = line.split_once(' ').unwrap();
        let call = http::Request::builder().method(method).uri(uri);
        write_of(&call.header(CONTENT_TYPE, media).body(body.into()).unwrap())
    }

    #[test]
    fn tells_what_a_path_names() {
        for (line, expected) in [
            ("GET /api/v1/namespaces/a/pods", None),
            ("POST /api/v1/namespaces/a/pods/p/exec", None),
            ("POST /api/v1/namespaces/a/services/s/proxy/x/y", None),
            ("POST /version", None),
            ("DELETE /api/v1/namespaces/a", Some("namespaces a")),
            (
                "PUT /api/v1/namespaces/a/finalize",
                Some("namespaces/finalize a"),
            ),
            ("DELETE /api/v1/namespaces/a/pods", Some("pods a/")),
            (
                "PATCH /apis/g/v1/namespaces/a/ws/w/scale",
                Some("ws/scale a/w"),
            ),
            (
                "PATCH /apis/g/v1/roles/system%3Aa%1B",
                Some("roles system:a\\u{1b}"),
            ),
        ] {
            let found = change(line, "", "").map(|write| describe(&write));
            assert_eq!(found.as_deref(), expected, "{line}");
        }
    }

    #[test]
    fn only_a_whole_object_is_taken_for_one() {
        let body = r#"{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}}"#;
        let pods = "/api/v1/namespaces/a/pods";
        let create = change(&format!("POST {pods}?dryRun=All"), "application/json", body).unwrap();
        assert!(create.is_dry_run && describe(&create) == "Pod a/p");
        let patch = |media| change(&format!("PATCH {pods}/p"), media, body).unwrap();
        assert!(patch(APPLY).object.is_some() && !patch(APPLY).is_dry_run);
        assert!(patch("application/merge-patch+json").object.is_none());
    }
}
