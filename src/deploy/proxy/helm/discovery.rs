//! Adds kinds to the API server's discovery documents. It does no I/O.
//!
//! Only the plain form is handled. Every client falls back to it when it is not given the aggregated one.

use http::header::{ACCEPT, CONTENT_TYPE, HeaderValue, IF_NONE_MATCH};
use http::{Method, StatusCode};
use serde_json::{Value, json};

use crate::client::writer::{Call, Reply};
use crate::k8s::request::{Resource, api_path, api_version};

const GROUPS: &str = "/apis";
const JSON: HeaderValue = HeaderValue::from_static("application/json");

/// Those of the kinds that belong in the answer to a request.
pub fn listed_at(call: &Call, kinds: &[Resource]) -> Vec<Resource> {
    let path = call.uri().path();
    let belongs = |kind: &&Resource| {
        call.method() == Method::GET
            && (path == GROUPS || path == api_path(&kind.group, &kind.version))
    };
    kinds.iter().filter(belongs).cloned().collect()
}

pub fn plain(call: &Call) -> Call {
    let mut call = call.clone();
    call.headers_mut().insert(ACCEPT, JSON);
    call.headers_mut().remove(IF_NONE_MATCH);
    call
}

pub fn with_kinds(call: &Call, reply: Reply, kinds: &[Resource]) -> Reply {
    let mut document = match (reply.status(), serde_json::from_slice(reply.body())) {
        (StatusCode::OK, Ok(document @ Value::Object(_))) => document,
        (StatusCode::NOT_FOUND, _) => json!({"apiVersion": "v1", "kind": "APIResourceList"}),
        _ => return reply,
    };
    for kind in kinds {
        let group_version = api_version(&kind.group, &kind.version);
        if call.uri().path() == GROUPS {
            let version = json!({"groupVersion": group_version, "version": kind.version});
            let group = json!({"name": kind.group, "preferredVersion": version});
            if let Some(group) = entry(&mut document["groups"], "name", group) {
                entry(&mut group["versions"], "version", version);
            }
        } else {
            let verbs = [
                "create", "delete", "get", "list", "patch", "update", "watch",
            ];
            let resource = json!({"name": kind.plural, "singularName": kind.kind.to_lowercase(),
                "kind": kind.kind, "namespaced": kind.namespaced, "verbs": verbs});
            document["groupVersion"] = group_version.into();
            entry(&mut document["resources"], "name", resource);
        }
    }
    let mut reply = Reply::new(document.to_string().into());
    reply.headers_mut().insert(CONTENT_TYPE, JSON);
    reply
}

/// The item of a list that has the same `key` as `new`, which is added if there is none.
fn entry<'a>(list: &'a mut Value, key: &str, new: Value) -> Option<&'a mut Value> {
    if list.is_null() {
        *list = json!([]);
    }
    let items = list.as_array_mut()?;
    let place = items.iter().position(|item| item[key] == new[key]);
    let place = place.unwrap_or_else(|| {
        items.push(new);
        items.len() - 1
    });
    items.get_mut(place)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(path: &str, code: u16, served: Value) -> Value {
        let call = http::Request::get(path).body("".into()).unwrap();
        let kinds = listed_at(&call, &[Resource::new("g", "v2", "ws", "W", false)]);
        let reply = http::Response::builder().status(code);
        let reply = with_kinds(
            &call,
            reply.body(served.to_string().into()).unwrap(),
            &kinds,
        );
        serde_json::from_slice(reply.body()).unwrap()
    }

    #[test]
    fn a_kind_is_added_once_and_nothing_served_is_changed() {
        let v1 = json!({"groupVersion": "g/v1", "version": "v1"});
        let served = json!({"groups": [{"name": "g", "preferredVersion": v1, "versions": [v1]}]});
        let groups = answer("/apis", 200, served);
        assert_eq!(groups["groups"][0]["preferredVersion"], v1);
        assert_eq!(groups["groups"][0]["versions"][1]["groupVersion"], "g/v2");
        assert_eq!(answer("/apis", 200, groups.clone()), groups);

        let resources = answer("/apis/g/v2", 404, json!("page not found"));
        assert_eq!(resources["resources"][0]["namespaced"], false);
        assert_eq!(answer("/apis/g/v2", 200, resources.clone()), resources);
        assert_eq!(
            answer("/apis/g/v2", 403, json!({"code": 403})),
            json!({"code": 403})
        );
    }
}
