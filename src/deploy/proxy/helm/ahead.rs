//! Sends one object of a release before Helm does, in the request that Helm would make for it.

use std::cell::Cell;

use http::header::{ACCEPT, CONTENT_TYPE, HeaderValue, USER_AGENT};
use http::{HeaderMap, Method as Verb, Request, StatusCode};
use serde_json::{Value, json};

use super::record::Method;
use crate::bundle::Object;
use crate::client::writer::{Call, Reply};
use crate::deploy::proxy::Proxy;
use crate::deploy::proxy::request::{APPLY, write_of};
use crate::deploy::send::{Turn, WriteRequest, explain};
use crate::k8s::request::{Manifest, RawObject};
use crate::k8s::to_yaml;

pub const FIELD_MANAGER: &str = "helm";
const JSON: &str = "application/json";
const MERGE: &str = "application/merge-patch+json";
const STRATEGIC_MERGE: &str = "application/strategic-merge-patch+json";

pub struct Sender {
    pub method: Method,
    /// Whether Helm applies with `--force-conflicts`.
    pub force: Cell<bool>,
    /// Helm's User-Agent and impersonation headers.
    headers: HeaderMap,
}

/// A request that was sent ahead, and the API server's answer.
pub struct Sent {
    verb: Verb,
    /// `None` for a patch, which Helm works out anew.
    object: Option<Manifest>,
    pub reply: Reply,
}

impl Sender {
    pub fn new(method: Method, helms: &HeaderMap, force: bool) -> Self {
        let mut headers = HeaderMap::new();
        for (name, value) in helms {
            if name == USER_AGENT || name.as_str().starts_with("impersonate-") {
                headers.append(name, value.clone());
            }
        }
        headers.insert(ACCEPT, HeaderValue::from_static(JSON));
        Self {
            method,
            force: Cell::new(force),
            headers,
        }
    }

    fn request(&self, verb: Verb, uri: String, media: &str, body: String) -> Result<Call, String> {
        let request = Request::builder().method(verb).uri(uri);
        let call = request.header(CONTENT_TYPE, media).body(body.into());
        let mut call: Call = call.map_err(|error| error.to_string())?;
        call.headers_mut().extend(self.headers.clone());
        Ok(call)
    }

    /// A forced server-side apply.
    pub fn forced_apply(&self, object: &Object) -> Result<Call, String> {
        let uri = format!("{}?fieldManager={FIELD_MANAGER}&force=true", object.path());
        self.request(Verb::PATCH, uri, APPLY, to_yaml::flow(&desired(object)))
    }

    /// The object as the cluster has it. Helm reads each one too, before it writes it.
    pub async fn read(&self, proxy: &Proxy, object: &Object) -> Result<Option<Value>, String> {
        let call = self.request(Verb::GET, object.path(), JSON, String::new())?;
        let reply = proxy.exchange(&call).await?;
        match reply.status() {
            StatusCode::NOT_FOUND => Ok(None),
            StatusCode::OK => Ok(Some(
                serde_json::from_slice(reply.body()).unwrap_or_default(),
            )),
            _ => Err(format!("cannot read {object}: {}", refusal(object, &reply))),
        }
    }

    /// `None` if there is nothing to send. `is_passed`: Helm has gone on to later objects, as it does
    /// without a request where it finds nothing to patch.
    pub async fn call(
        &self,
        proxy: &Proxy,
        object: &Object,
        is_passed: bool,
    ) -> Result<Option<Call>, String> {
        let (desired, query) = (desired(object), format!("?fieldManager={FIELD_MANAGER}"));
        if self.method == Method::ServerSide {
            let (path, force) = (object.path(), self.force.get());
            let uri = format!("{path}{query}&fieldValidation=Strict&force={force}");
            return self
                .request(Verb::PATCH, uri, APPLY, to_yaml::flow(&desired))
                .map(Some);
        }
        let call = match self.read(proxy, object).await? {
            None => {
                let uri = object.resource.path(object.namespace.as_deref()) + &query;
                self.request(Verb::POST, uri, JSON, desired.to_string())
            }
            Some(live) if is_passed || contains(&live, &desired) => return Ok(None),
            // This adds and changes. Helm's own patch, later, removes what the chart has dropped.
            Some(_) => {
                let media = if object.is_custom() {
                    MERGE
                } else {
                    STRATEGIC_MERGE
                };
                let patch = without_nulls(desired).to_string();
                self.request(Verb::PATCH, object.path() + &query, media, patch)
            }
        };
        call.map(Some)
    }
}

pub async fn send(proxy: &Proxy, object: &Object, call: Call, turn: Turn) -> Result<Sent, String> {
    let mut change = write_of(&call).ok_or_else(|| format!("{object} cannot be written"))?;
    let whole = change.object.replace(placed(object));
    // It is listed first, since the answer may never come.
    proxy.journal.sending_ahead(object, true);
    let reply = proxy.deliver(&call, &change, turn).await?;
    if !reply.status().is_success() {
        proxy.journal.no_longer_ahead(object);
        let why = refusal(object, &reply);
        return Err(format!("it comes after {object}, which was refused: {why}"));
    }
    Ok(Sent {
        verb: call.method().clone(),
        object: whole,
        reply,
    })
}

impl Sent {
    /// Whether Helm's request is the very one that was sent, so that the answer to one is the answer to both.
    /// To send it twice would fail a create, and could undo a `caBundle` that has been injected since.
    pub fn answers(&self, call: &Call, change: &WriteRequest) -> bool {
        let content = |object: &Manifest| without_nulls(object.raw.value());
        match (&self.object, &change.object) {
            (Some(ours), Some(helms)) => {
                call.method() == self.verb && content(ours) == content(helms)
            }
            _ => false,
        }
    }
}

/// Helm's create of an object that differs from the one sent ahead, as a patch that gives it Helm's content.
pub fn as_update(mut call: Call, object: &Object) -> Result<Call, String> {
    if call.method() == Verb::POST {
        let uri = format!(
            "{}?{}",
            object.path(),
            call.uri().query().unwrap_or_default()
        );
        *call.uri_mut() = uri
            .parse()
            .map_err(|_| format!("{object} cannot be written"))?;
        *call.method_mut() = Verb::PATCH;
        let media = HeaderValue::from_static(MERGE);
        call.headers_mut().insert(CONTENT_TYPE, media);
    }
    Ok(call)
}

/// Helm fills in the namespace, or takes it out where the kind lives in none.
pub fn desired(object: &Object) -> Value {
    let mut value = object.manifest.raw.value();
    json_patch::merge(
        &mut value,
        &json!({"metadata": {"namespace": object.namespace}}),
    );
    value
}

pub fn placed(object: &Object) -> Manifest {
    Manifest {
        namespace: object.namespace.clone(),
        raw: RawObject::new(desired(object)),
        ..object.manifest.clone()
    }
}

pub fn refusal(object: &Object, reply: &Reply) -> String {
    explain(&WriteRequest::of(object), reply)
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let set = fields.into_iter().filter(|(_, value)| !value.is_null());
            set.map(|(key, value)| (key, without_nulls(value)))
                .collect()
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

/// Whether `live` has all that `desired` sets, beside its defaults and its status.
fn contains(live: &Value, desired: &Value) -> bool {
    match (live, desired) {
        (_, Value::Null) => true,
        (_, Value::Object(fields)) => fields.iter().all(|(key, own)| contains(&live[key], own)),
        (Value::Array(live), Value::Array(items)) => {
            live.len() == items.len() && live.iter().zip(items).all(|(a, b)| contains(a, b))
        }
        _ => live == desired,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_are_no_difference_and_a_changed_list_is() {
        let live = json!({"a": [{"b": 1, "default": 2}], "status": {}});
        for (desired, expected) in [
            (json!({"a": [{"b": 1}], "unset": null, "empty": {}}), true),
            (json!({"a": [{"b": 2}]}), false),
            (json!({"a": []}), false),
            (json!({"new": "x"}), false),
        ] {
            assert_eq!(contains(&live, &desired), expected, "{desired}");
        }
    }
}
