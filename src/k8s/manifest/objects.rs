//! Finds the objects in a file: takes Lists apart, and checks the fields that kubectl checks.

use serde_json::Value;

use super::fault::{Fault, newlines};
use super::{json, stream};

/// Takes an object, with the line that it starts on.
type Visitor<'a> = dyn FnMut(u64, Value) -> Result<(), Fault> + 'a;

/// Each object has an `apiVersion` and a `kind`, and strings for its name, namespace, labels and annotations.
pub fn for_each_object(bytes: &[u8], visit: &mut Visitor<'_>) -> Result<(), Fault> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    stream::for_each_document(&text, &mut |line, document| {
        if document == "null" {
            return Ok(());
        }
        // To kubectl, whatever has `items` is a List, whatever its kind.
        match items_of(document, line) {
            Some(items) => flatten(document, line, items, visit),
            None => visit(line, checked(json::tree(document, line)?, line)?),
        }
    })
}

/// The text of a List's `items`.
struct Items<'a> {
    json: &'a str,
    line: u64,
}

fn items_of(document: &str, line: u64) -> Option<Items<'_>> {
    if !document.starts_with('{') {
        return None;
    }
    let (offset, json) = json::member(document, "items")?;
    Some(Items {
        json,
        line: line + newlines(&document[..offset]),
    })
}

fn flatten(list: &str, line: u64, items: Items<'_>, visit: &mut Visitor<'_>) -> Result<(), Fault> {
    let field = |name| {
        let (_, json) = json::member(list, name)?;
        serde_json::from_str::<String>(json).ok()
    };
    let Some(kind) = field("kind").filter(|kind| !kind.is_empty()) else {
        return Err(Fault::new(line, "this object has no kind"));
    };
    let api_version = field("apiVersion");
    if !items.json.starts_with('[') && items.json != "null" {
        return Err(Fault::new(items.line, "items is not a list"));
    }
    let (Items { json, mut line }, mut counted) = (items, 0);
    for (offset, item) in json::children(json) {
        line += newlines(&json[counted..offset]);
        counted = offset;
        let mut object = json::tree(item, line)?;
        if object["items"].is_array() {
            return Err(Fault::new(line, "a List cannot hold another List"));
        }
        // The items of a typed list, as the API server writes it, leave out their type.
        if object.is_object() && is_blank(&object["apiVersion"]) && is_blank(&object["kind"]) {
            object["apiVersion"] = api_version.clone().into();
            object["kind"] = kind.strip_suffix("List").unwrap_or(&kind).into();
        }
        visit(line, checked(object, line)?)?;
    }
    Ok(())
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value == ""
}

fn checked(object: Value, line: u64) -> Result<Value, Fault> {
    match check(&object) {
        Ok(()) => Ok(object),
        Err(reason) => Err(Fault::new(line, reason)),
    }
}

fn check(object: &Value) -> Result<(), String> {
    let is_text = |value: &Value| value.is_string() || value.is_null();
    let is_map = |value: &Value| value.is_object() || value.is_null();
    if !object.is_object() {
        return Err(
            "this is not a Kubernetes object: it needs apiVersion, kind and metadata".into(),
        );
    }
    for field in ["apiVersion", "kind"] {
        if is_blank(&object[field]) {
            return Err(format!("this object has no {field}"));
        }
        if !is_text(&object[field]) {
            return Err(format!("{field} is not a string; quote it"));
        }
    }
    let metadata = &object["metadata"];
    if !is_map(metadata) {
        return Err("metadata is not a map".into());
    }
    for field in ["name", "generateName", "namespace"] {
        if !is_text(&metadata[field]) {
            return Err(format!("metadata.{field} is not a string; quote it"));
        }
    }
    for (field, noun) in [("labels", "label"), ("annotations", "annotation")] {
        if !is_map(&metadata[field]) {
            return Err(format!("metadata.{field} is not a map"));
        }
        for (key, value) in metadata[field].as_object().into_iter().flatten() {
            if !is_text(value) {
                return Err(format!("the {noun} {key} is not a string; quote it"));
            }
        }
    }
    Ok(())
}
