//! Checks a webhook's answer as the API server does.
//!
//! kube's `AdmissionResponse` is not used: it rejects answers that the API server accepts.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use json_patch::{AddOperation, PatchOperation};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::manifest::yaml;
use crate::model::observation::{Answer, BadAnswer};
use crate::model::text::quoted;
use crate::model::webhook::Kind;

/// In bytes, after decompression. An answer to one small object is a few kilobytes.
pub const LARGEST: usize = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Review {
    api_version: Option<String>,
    kind: Option<String>,
    #[serde(rename = "request")]
    _request: Option<Map<String, Value>>,
    response: Option<Response>,
}

/// The fields of an admission response and of a conversion response. Unread ones must still have the right type.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Response {
    uid: Option<String>,
    allowed: Option<bool>,
    status: Option<Status>,
    patch: Option<String>,
    patch_type: Option<String>,
    #[serde(rename = "warnings")]
    _warnings: Option<Vec<Option<String>>>,
    #[serde(rename = "auditAnnotations")]
    _audit_annotations: Option<BTreeMap<String, Option<String>>>,
    result: Option<Status>,
    converted_objects: Option<Vec<Value>>,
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
) -> Result<Answer, BadAnswer> {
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
    let checked = open(sent, v1, body).and_then(|response| match kind {
        Kind::Conversion => conversion(&sent["request"], response),
        _ => admission(kind, v1, &sent["request"], response),
    });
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
fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, String> {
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
    // serde would read a struct from a list too.
    let response = &value["response"];
    if [response, &response["status"], &response["result"]]
        .iter()
        .any(|part| part.is_array())
    {
        return Err("a list stands where an object belongs".into());
    }
    serde_json::from_value(value).map_err(|error| format!("a field has the wrong type: {error}"))
}

fn open(sent: &Value, v1: bool, body: &[u8]) -> Result<Response, String> {
    let review: Review = decode(body)?;
    for (field, got) in [("apiVersion", review.api_version), ("kind", review.kind)] {
        let got = got.unwrap_or_default();
        if sent[field] != got && (v1 || !got.is_empty()) {
            return Err(format!("{field} is {got:?}, not {}", sent[field]));
        }
    }
    let response = review.response.ok_or("it has no response field")?;
    if v1 && response.uid.as_deref() != sent["request"]["uid"].as_str() {
        return Err("response.uid does not repeat request.uid".into());
    }
    Ok(response)
}

fn admission(kind: Kind, v1: bool, request: &Value, response: Response) -> Result<Answer, String> {
    let patch = response.patch.unwrap_or_default().replace(['\r', '\n'], "");
    let patch = STANDARD
        .decode(patch)
        .map_err(|_| "response.patch is not base64")?;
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
        return Ok(Answer::Denied {
            code: status.code.unwrap_or_default().into(),
            message: quoted(&message),
        });
    }
    if kind == Kind::Mutating && !patch.is_empty() {
        let patch_type = response
            .patch_type
            .filter(|_| v1)
            .unwrap_or_else(|| "JSONPatch".into());
        apply(&patch, &patch_type, &request["object"])?;
    }
    Ok(Answer::Allowed)
}

fn apply(patch: &[u8], patch_type: &str, object: &Value) -> Result<(), String> {
    let steps: Option<Vec<Value>> =
        serde_json::from_slice(patch).map_err(|_| "the patch is not a JSON Patch list")?;
    let Some(steps) = steps.filter(|steps| !steps.is_empty()) else {
        return Ok(());
    };
    if object.is_null() {
        return Err("it patches an object that is being deleted".into());
    }
    if patch_type != "JSONPatch" {
        return Err(format!("patchType is {patch_type:?}, not JSONPatch"));
    }
    let mut object = object.clone();
    for mut step in steps {
        // Go's library reads a missing value as null.
        if let Some(fields) = step.as_object_mut() {
            fields.entry("value").or_insert(Value::Null);
        }
        let step = match serde_json::from_value(step)
            .map_err(|error| format!("the patch is malformed: {error}"))?
        {
            // It also lets `replace` create a key.
            PatchOperation::Replace(replace) if object.pointer(replace.path.as_str()).is_none() => {
                PatchOperation::Add(AddOperation {
                    path: replace.path,
                    value: replace.value,
                })
            }
            step => step,
        };
        let copies = matches!(step, PatchOperation::Copy(_));
        json_patch::patch(&mut object, &[step])
            .map_err(|error| format!("its patch does not apply: {error}"))?;
        // Each copy can double the object.
        if copies && object.to_string().len() > LARGEST / 4 {
            return Err("its patch copies more than the gate will hold".into());
        }
    }
    Ok(())
}

fn conversion(request: &Value, response: Response) -> Result<Answer, String> {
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
    Ok(Answer::Allowed)
}
