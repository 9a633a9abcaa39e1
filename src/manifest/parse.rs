//! Reads manifests as kubectl does: YAML or JSON, in UTF-8 or UTF-16, with any number of documents and Lists.

use std::borrow::Cow;

use serde_json::Value;

use super::yaml;
use crate::model::Error;
use crate::model::selector::Labels;
use crate::model::subject::{Manifest, Template};
use crate::model::target::{is_dns_label, is_dns_name};

/// In bytes, for one file. The largest charts render to about 5 MB with their CRDs.
pub const LARGEST: usize = 16 << 20;

/// `name` is what errors call the file.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Vec<Manifest>, Error> {
    if bytes.len() > LARGEST {
        return Err(Error::file(
            name,
            None,
            format_args!("it is larger than the limit of {} MiB", LARGEST >> 20),
        ));
    }
    let text = decode(name, bytes)?;
    let documents = match text.trim_start().starts_with('{') {
        // YAML in flow style starts with a brace too.
        true => json_documents(name, &text)
            .or_else(|error| yaml_documents(name, &text).map_err(|_| error)),
        false => yaml_documents(name, &text),
    };
    let mut manifests = Vec::new();
    for (line, document) in documents? {
        let place = format!("{name}:{line}");
        flatten(document, &place, &mut manifests)
            .map_err(|reason| Error::file(name, Some(line), reason))?;
    }
    Ok(manifests)
}

fn decode<'a>(name: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>, Error> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
        let malformed =
            !odd.is_empty() || char::decode_utf16(units.iter().copied()).any(|each| each.is_err());
        (
            "UTF-16",
            Cow::Owned(String::from_utf16_lossy(&units)),
            malformed,
        )
    };
    let (encoding, text, malformed) = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => (
            "UTF-8",
            String::from_utf8_lossy(rest),
            str::from_utf8(rest).is_err(),
        ),
    };
    let line_of = |wrong: char| {
        text.find(wrong)
            .map(|at| 1 + newlines(&text.as_bytes()[..at]))
    };
    if let Some(line) = line_of('\0') {
        let reason = "it is binary, or UTF-16 without a byte order mark; save it as UTF-8";
        return Err(Error::file(name, Some(line), reason));
    }
    if malformed {
        let reason = format_args!("it is not valid {encoding}; save it as UTF-8");
        return Err(Error::file(
            name,
            line_of(char::REPLACEMENT_CHARACTER),
            reason,
        ));
    }
    Ok(text)
}

fn newlines(bytes: &[u8]) -> u64 {
    bytes.iter().filter(|byte| **byte == b'\n').count() as u64
}

fn json_documents(name: &str, text: &str) -> Result<Vec<(u64, Value)>, Error> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut documents, mut line, mut start) = (Vec::new(), 1, 0);
    while let Some(document) = stream.next() {
        let document = document.map_err(|error| {
            let reason = error.to_string().replace(
                "recursion limit exceeded",
                "it nests deeper than the limit of 128 levels",
            );
            Error::file(name, Some(error.line() as u64), reason)
        })?;
        let read = text
            .as_bytes()
            .get(start..stream.byte_offset())
            .unwrap_or_default();
        documents.push((
            line + newlines(read) - newlines(read.trim_ascii_start()),
            document,
        ));
        (line, start) = (line + newlines(read), stream.byte_offset());
    }
    Ok(documents)
}

fn yaml_documents(name: &str, text: &str) -> Result<Vec<(u64, Value)>, Error> {
    yaml::documents(text).map_err(|yaml::Fault { line, reason }| Error::file(name, line, reason))
}

fn flatten(mut document: Value, place: &str, manifests: &mut Vec<Manifest>) -> Result<(), String> {
    if document.is_null() {
        return Ok(());
    }
    if !document.is_object() {
        return Err(
            "this is not a Kubernetes object: it needs apiVersion, kind and metadata".into(),
        );
    }
    let required = |field: &str| {
        text_at(&document, field)?.ok_or_else(|| format!("this object has no {}", &field[1..]))
    };
    let (api_version, kind) = (required("/apiVersion")?, required("/kind")?);
    if let Some(item_kind) = kind.strip_suffix("List")
        && let Some(items) = document.get_mut("items").map(Value::take)
    {
        let items: Option<Vec<Value>> =
            serde_json::from_value(items).map_err(|_| "items is not a list")?;
        return items.into_iter().flatten().try_for_each(|mut item| {
            // The items of a typed list, as the API server writes it, leave out their type.
            if let Some(fields) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
                fields
                    .entry("apiVersion")
                    .or_insert_with(|| api_version.clone().into());
                fields.entry("kind").or_insert_with(|| item_kind.into());
            }
            flatten(item, place, manifests)
        });
    }
    let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
    if !is_dns_label(version) || !(group.is_empty() || is_dns_name(group)) {
        return Err(format!("apiVersion {api_version:?} is not GROUP/VERSION"));
    }
    let namespace = text_at(&document, "/metadata/namespace")?;
    if let Some(namespace) = namespace
        .as_ref()
        .filter(|namespace| !is_dns_label(namespace))
    {
        return Err(format!("{namespace:?} is not a valid namespace"));
    }
    manifests.push(Manifest {
        place: place.into(),
        group: group.into(),
        version: version.into(),
        kind,
        name: text_at(&document, "/metadata/name")?,
        namespace,
        labels: labels(&document)?,
        template: Template::new(document),
    });
    Ok(())
}

fn text_at(document: &Value, pointer: &str) -> Result<Option<String>, String> {
    match document.pointer(pointer) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.clone()).filter(|text| !text.is_empty())),
        Some(_) => Err(format!(
            "{} is not a string; quote it",
            pointer[1..].replace('/', ".")
        )),
    }
}

fn labels(document: &Value) -> Result<Labels, String> {
    let label = |(key, value): (&String, &Value)| match value {
        Value::String(text) => Ok((key.clone(), text.clone())),
        Value::Null => Ok((key.clone(), String::new())),
        _ => Err(format!("the label {key} is not a string; quote it")),
    };
    match document.pointer("/metadata/labels") {
        None | Some(Value::Null) => Ok(Labels::new()),
        Some(Value::Object(labels)) => labels.iter().map(label).collect(),
        Some(_) => Err("metadata.labels is not a map".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n";
    const B: &str = r#"{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "b"}}"#;

    fn names(bytes: &[u8]) -> Vec<String> {
        parse("f", bytes)
            .unwrap()
            .into_iter()
            .map(|m| format!("{} {} {}", m.place, m.kind, m.name.unwrap()))
            .collect()
    }

    #[test]
    fn reads_what_kubectl_reads() {
        let utf16 = |unit: fn(u16) -> [u8; 2]| {
            format!("\u{feff}{A}")
                .encode_utf16()
                .flat_map(unit)
                .collect::<Vec<u8>>()
        };
        for bytes in [
            A.into(),
            format!("\u{feff}{}", A.replace('\n', "\r\n")).into_bytes(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}".into(),
            "x: &meta {name: a}\napiVersion: v1\nkind: Pod\nkind: ConfigMap\nmetadata: {<<: *meta}".into(),
            r#"{"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"metadata": {"name": "a"}}]}"#.into(),
        ] {
            assert_eq!(names(&bytes), ["f:1 ConfigMap a"], "{}", String::from_utf8_lossy(&bytes));
        }
    }

    #[test]
    fn reads_streams_of_documents() {
        let rendered = format!("---\n# Source: empty.yaml\n---\n{A}---\n{B}\n---\n");
        assert_eq!(
            names(rendered.as_bytes()),
            ["f:4 ConfigMap a", "f:9 Deployment b"]
        );
        assert_eq!(
            names(format!("{B}\n\n{B}").as_bytes()),
            ["f:1 Deployment b", "f:3 Deployment b"]
        );
        assert_eq!(
            names(format!("apiVersion: v1\nkind: List\nitems: [{B}]").as_bytes()),
            ["f:1 Deployment b"]
        );
        assert_eq!(
            names(format!("{}{A}", "# licence\n".repeat(99)).as_bytes()),
            ["f:100 ConfigMap a"]
        );
    }

    #[test]
    fn scalars_follow_yaml_1_1() {
        let parsed = parse(
            "f",
            format!("{A}data: {{mode: 0644, flag: yes, text: 'no', 80: x}}").as_bytes(),
        )
        .unwrap();
        assert_eq!(
            parsed[0].template.value()["data"],
            serde_json::json!({"mode": 420, "flag": true, "text": "no", "80": "x"})
        );
    }

    #[test]
    fn an_error_has_the_name_line_and_reason() {
        for (bytes, expected) in [
            (
                format!("{A}---\napiVersion: v1\n").into_bytes(),
                "f:6: this object has no kind",
            ),
            (
                format!("{A}  labels: {{v: 1.0}}").into_bytes(),
                "f:1: the label v is not a string",
            ),
            (
                format!("{A}  namespace: ../x").into_bytes(),
                "f:1: \"../x\" is not a valid namespace",
            ),
            (format!("{A}data: *nowhere").into_bytes(), "f:5: "),
            (b"{\n\"kind\": \"a\",\n]".to_vec(), "f:3: "),
            (b"a: 1\nb: \xe9\n".to_vec(), "f:2: it is not valid UTF-8"),
            (b"a\0:\0".to_vec(), "f:1: it is binary"),
            (
                b"\xff\xfea\0\n\0\0\xd8".to_vec(),
                "f:2: it is not valid UTF-16",
            ),
            (b"hello".to_vec(), "f:1: this is not a Kubernetes object"),
        ] {
            let error = parse("f", &bytes).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
