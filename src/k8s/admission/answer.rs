//! Checks a webhook's answer as the API server does.
//!
//! kube's `AdmissionResponse` is not used: it rejects answers that the API server accepts.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{patch, traces};
use crate::k8s::manifest::yaml;
use crate::k8s::observation::{BadAnswer, ReviewResponse, Traces};
use crate::k8s::text::quoted;
use crate::k8s::webhook::Kind;

/// In bytes, after decompression. An answer to one small object is a few kilobytes.
pub const LARGEST: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review<R> {
    api_version: Option<String>,
    kind: Option<String>,
    #[serde(rename = "request")]
    _request: Option<Map<String, Value>>,
    response: Option<R>,
}

/// Go ignores an unknown field whatever its type, but a known one that is not read here must still
/// have the right type.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AdmissionResponse {
    allowed: Option<bool>,
    status: Option<Status>,
    patch: Option<GoBytes>,
    patch_type: Option<String>,
    warnings: Option<Vec<Option<String>>>,
    #[serde(rename = "uid")]
    _uid: Option<String>,
    #[serde(rename = "auditAnnotations")]
    _audit_annotations: Option<BTreeMap<String, Option<String>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ConversionResponse {
    result: Option<Status>,
    converted_objects: Option<Vec<Value>>,
    #[serde(rename = "uid")]
    _uid: Option<String>,
}

/// Go fills a `[]byte` from either. kube-rs sends the second.
#[derive(Deserialize)]
#[serde(untagged)]
enum GoBytes {
    Base64(String),
    Array(Vec<u8>),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    status: Option<String>,
    code: Option<i32>,
    reason: Option<String>,
    message: Option<String>,
    #[serde(rename = "details")]
    _details: Option<Map<String, Value>>,
    #[serde(rename = "metadata")]
    _metadata: Option<Map<String, Value>>,
}

/// `sent` is the review that drew this answer.
pub fn check(
    kind: Kind,
    sent: &Value,
    status: u16,
    content_type: &[u8],
    body: &[u8],
) -> Result<ReviewResponse, BadAnswer> {
    if !(200..=206).contains(&status) {
        return Err(BadAnswer::Status(
            status,
            quoted(&String::from_utf8_lossy(body)),
        ));
    }
    if !content_type.is_empty() && !is_media_type(content_type) {
        return Err(BadAnswer::Malformed(
            "its Content-Type is not a media type".into(),
        ));
    }
    let v1 = sent["apiVersion"]
        .as_str()
        .is_some_and(|version| version.ends_with("/v1"));
    let request = &sent["request"];
    let checked = match kind {
        Kind::Conversion => {
            open(sent, v1, body, "result").and_then(|response| conversion(request, response))
        }
        _ => open(sent, v1, body, "status")
            .and_then(|response| admission(kind, v1, request, response)),
    };
    checked.map_err(|why| BadAnswer::Malformed(quoted(&why)))
}

fn is_media_type(header: &[u8]) -> bool {
    let is_token = |text: &str| {
        !text.is_empty()
            && text
                .bytes()
                .all(|b| b.is_ascii_graphic() && !br#"()<>@,;:\"/[]?="#.contains(&b))
    };
    let header = String::from_utf8_lossy(header);
    let mut parts = header
        .trim_end()
        .trim_end_matches(';')
        .split(';')
        .map(str::trim);
    let essence = parts.next().unwrap_or_default();
    essence.splitn(2, '/').all(is_token)
        && parts.all(|part| {
            part.split_once('=')
                .is_some_and(|(key, _)| is_token(key.trim()))
        })
}

/// JSON if it starts like JSON, else YAML. Going through `Value` lets the last of two equal keys win, as in Go.
fn decode(body: &[u8]) -> Result<Value, String> {
    let value: Value = match body.trim_ascii_start().first() {
        None => return Err("the body is empty".into()),
        Some(b'{') => serde_json::from_slice(body)
            .map_err(|error| format!("the body is not valid JSON: {error}"))?,
        Some(_) => str::from_utf8(body)
            .ok()
            .and_then(|text| yaml::documents(text).ok()?.into_iter().next())
            .map(|(_, first)| first)
            .filter(Value::is_object)
            .ok_or_else(|| {
                format!(
                    "the body is not a review: {}",
                    String::from_utf8_lossy(body)
                )
            })?,
    };
    Ok(value)
}

/// `status` is the name of the response's field that holds a Status.
fn open<R: DeserializeOwned>(
    sent: &Value,
    v1: bool,
    body: &[u8],
    status: &str,
) -> Result<R, String> {
    let value = decode(body)?;
    // serde would read a struct from a list too.
    if value["response"].is_array() || value["response"][status].is_array() {
        return Err("a list stands where an object belongs".into());
    }
    let review = Review::<R>::deserialize(&value)
        .map_err(|error| format!("a field has the wrong type: {error}"))?;
    for (field, got) in [("apiVersion", review.api_version), ("kind", review.kind)] {
        let got = got.unwrap_or_default();
        if sent[field] != got && (v1 || !got.is_empty()) {
            return Err(format!("{field} is {got:?}, not {}", sent[field]));
        }
    }
    let response = review.response.ok_or("it has no response field")?;
    if v1 && value["response"]["uid"] != sent["request"]["uid"] {
        return Err("response.uid does not repeat request.uid".into());
    }
    Ok(response)
}

fn admission(
    kind: Kind,
    v1: bool,
    request: &Value,
    response: AdmissionResponse,
) -> Result<ReviewResponse, String> {
    let patch = match response.patch {
        None => Vec::new(),
        Some(GoBytes::Array(bytes)) => bytes,
        Some(GoBytes::Base64(text)) => STANDARD
            .decode(text.replace(['\r', '\n'], ""))
            .map_err(|_| "response.patch is not base64")?,
    };
    match (kind, !patch.is_empty(), response.patch_type.as_deref()) {
        _ if !v1 => {}
        (_, false, None) => {}
        (Kind::Validating, ..) => {
            return Err("a validating webhook may not return patch or patchType".into());
        }
        (_, true, None | Some("")) => return Err("it has a patch but no patchType".into()),
        (_, false, Some(_)) => return Err("it has a patchType but no patch".into()),
        (_, true, Some(_)) => {}
    }
    if response.allowed != Some(true) {
        let status = response.status.unwrap_or_default();
        let message = status
            .message
            .filter(|text| !text.is_empty())
            .or(status.reason)
            .unwrap_or_default();
        return Ok(ReviewResponse::Denied {
            code: status.code.unwrap_or_default().into(),
            message: quoted(&message),
        });
    }
    let (sent, mut patched) = (&request["object"], Value::Null);
    if kind == Kind::Mutating && !patch.is_empty() {
        let patch_type = response
            .patch_type
            .filter(|_| v1)
            .unwrap_or_else(|| "JSONPatch".into());
        patched = patch::apply(&patch, &patch_type, sent)?;
    }
    let warnings: Vec<String> = response.warnings.into_iter().flatten().flatten().collect();
    Ok(ReviewResponse::Allowed(traces::of_answer(
        &warnings, sent, &patched,
    )))
}

fn conversion(request: &Value, response: ConversionResponse) -> Result<ReviewResponse, String> {
    let result = response.result.unwrap_or_default();
    if result.status.as_deref() != Some("Success") {
        return Err(format!(
            "result.status is not Success: {}",
            result.message.unwrap_or_default()
        ));
    }
    let sent = request["objects"].as_array().map_or(&[][..], Vec::as_slice);
    let converted = response.converted_objects.unwrap_or_default();
    if converted.len() != sent.len() {
        return Err(format!(
            "it returns {} objects for {}",
            converted.len(),
            sent.len()
        ));
    }
    for (before, after) in sent.iter().zip(&converted) {
        if after["apiVersion"] != request["desiredAPIVersion"] {
            return Err(format!(
                "it converts to {}, not {}",
                after["apiVersion"], request["desiredAPIVersion"]
            ));
        }
        let kept = [
            "/kind",
            "/metadata/name",
            "/metadata/namespace",
            "/metadata/uid",
        ];
        let text = |object: &Value, field: &str| {
            object
                .pointer(field)
                .and_then(Value::as_str)
                .unwrap_or_default()
                .to_owned()
        };
        if let Some(field) = kept
            .iter()
            .find(|field| text(before, field) != text(after, field))
        {
            return Err(format!("it changes the object's {field}"));
        }
    }
    Ok(ReviewResponse::Allowed(Traces::new()))
}
