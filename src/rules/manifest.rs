//! Reads manifests as kubectl does: YAML or JSON, in UTF-8 or UTF-16, with any number of documents and Lists.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned, from_multiple_with_options};

use crate::model::Error;
use crate::model::selector::Labels;
use crate::model::subject::{Manifest, Template};
use crate::model::target::{is_dns_label, is_dns_name};

/// In bytes, for one file. The largest charts render to about 5 MB with their CRDs.
pub const LARGEST: usize = 16 << 20;
const DEEPEST: usize = 100;
/// Unoptimised, the YAML parser needs more stack at that depth than a thread has by default.
const STACK: usize = 8 << 20;
/// The nodes that aliases may add to one document.
const MOST_ALIASED_NODES: usize = 100_000;

/// Runs a parser of YAML 1.1 as kubectl reads it, within the limits above, on a text of this many bytes.
pub fn within_yaml_limits<T>(length: usize, parser: impl FnOnce(serde_saphyr::Options) -> T) -> T {
    let mut options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: DEEPEST,
            max_total_scalar_bytes: LARGEST,
            max_recorded_anchor_bytes: LARGEST,
            max_recorded_anchor_events: MOST_ALIASED_NODES,
            // Without aliases a node takes at least a byte.
            max_nodes: length + MOST_ALIASED_NODES,
            // The file's size already bounds these.
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_buffered_comment_events: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        emit_comments: false,
        // A snippet could show a Secret.
        with_snippet: false,
    };
    options.alias_limits.max_total_replayed_events = MOST_ALIASED_NODES;
    stacker::grow(STACK, || parser(options))
}

/// `name` is what errors call the file.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Vec<Manifest>, Error> {
    if bytes.len() > LARGEST {
        return Err(Error::file(name, None, format_args!("it is larger than the limit of {} MiB", LARGEST >> 20)));
    }
    let text = decode(name, bytes)?;
    let documents = match text.trim_start().starts_with('{') {
        // YAML in flow style starts with a brace too.
        true => json_documents(name, &text).or_else(|error| yaml_documents(name, &text).map_err(|_| error)),
        false => yaml_documents(name, &text),
    };
    let mut manifests = Vec::new();
    for (line, document) in documents? {
        let place = format!("{name}:{line}");
        flatten(document, &place, &mut manifests).map_err(|reason| Error::file(name, Some(line), reason))?;
    }
    Ok(manifests)
}

fn decode<'a>(name: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>, Error> {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let (text, malformed) = encoding.decode_without_bom_handling(bytes.get(mark..).unwrap_or_default());
    let line_of = |wrong: char| text.find(wrong).map(|at| 1 + newlines(&text.as_bytes()[..at]));
    if let Some(line) = line_of('\0') {
        return Err(Error::file(
            name,
            Some(line),
            "it is binary, or UTF-16 without a byte order mark; save it as UTF-8",
        ));
    }
    if malformed {
        let reason = format_args!("it is not valid {}; save it as UTF-8", encoding.name());
        return Err(Error::file(name, line_of(char::REPLACEMENT_CHARACTER), reason));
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
            let reason =
                error.to_string().replace("recursion limit exceeded", "it nests deeper than the limit of 128 levels");
            Error::file(name, Some(error.line() as u64), reason)
        })?;
        let read = text.as_bytes().get(start..stream.byte_offset()).unwrap_or_default();
        documents.push((line + newlines(read) - newlines(read.trim_ascii_start()), document));
        (line, start) = (line + newlines(read), stream.byte_offset());
    }
    Ok(documents)
}

fn yaml_documents(name: &str, text: &str) -> Result<Vec<(u64, Value)>, Error> {
    let explain = |error: serde_saphyr::Error| {
        let said = error.to_string();
        let reason = match said.to_lowercase() {
            lower if lower.contains("depth") || lower.contains("recursion limit") => {
                format!("it nests deeper than the limit of {DEEPEST} levels")
            }
            lower if lower.contains("budget") || lower.contains("limit exceeded") => {
                format!("its aliases expand past the limit of {MOST_ALIASED_NODES} nodes or {} MiB", LARGEST >> 20)
            }
            _ => said,
        };
        Error::file(name, error.location().map(|at| at.line()), reason)
    };
    // A first pass builds nothing, so that a file past a limit is refused before it costs memory.
    within_yaml_limits(text.len(), |limits| from_multiple_with_options::<IgnoredAny>(text, limits)).map_err(explain)?;
    let documents = within_yaml_limits(text.len(), |limits| from_multiple_with_options::<Spanned<Value>>(text, limits))
        .map_err(explain)?;
    Ok(documents.into_iter().map(|document| (document.referenced.line(), document.value)).collect())
}

fn flatten(mut document: Value, place: &str, manifests: &mut Vec<Manifest>) -> Result<(), String> {
    if document.is_null() {
        return Ok(());
    }
    if !document.is_object() {
        return Err("this is not a Kubernetes object: it needs apiVersion, kind and metadata".into());
    }
    let required =
        |field: &str| text_at(&document, field)?.ok_or_else(|| format!("this object has no {}", &field[1..]));
    let (api_version, kind) = (required("/apiVersion")?, required("/kind")?);
    if let Some(item_kind) = kind.strip_suffix("List")
        && let Some(items) = document.get_mut("items").map(Value::take)
    {
        let items: Option<Vec<Value>> = serde_json::from_value(items).map_err(|_| "items is not a list")?;
        return items.into_iter().flatten().try_for_each(|mut item| {
            // The items of a typed list, as the API server writes it, leave out their type.
            if let Some(fields) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
                fields.entry("apiVersion").or_insert_with(|| api_version.clone().into());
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
    if let Some(namespace) = namespace.as_ref().filter(|namespace| !is_dns_label(namespace)) {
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
        Some(_) => Err(format!("{} is not a string; quote it", pointer[1..].replace('/', "."))),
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
        parse("f", bytes).unwrap().into_iter().map(|m| format!("{} {} {}", m.place, m.kind, m.name.unwrap())).collect()
    }

    #[test]
    fn reads_what_kubectl_reads() {
        let utf16 =
            |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{A}").encode_utf16().flat_map(unit).collect::<Vec<u8>>();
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
        assert_eq!(names(rendered.as_bytes()), ["f:4 ConfigMap a", "f:9 Deployment b"]);
        assert_eq!(names(format!("{B}\n\n{B}").as_bytes()), ["f:1 Deployment b", "f:3 Deployment b"]);
        assert_eq!(names(format!("apiVersion: v1\nkind: List\nitems: [{B}]").as_bytes()), ["f:1 Deployment b"]);
        assert_eq!(names(format!("{}{A}", "# licence\n".repeat(99)).as_bytes()), ["f:100 ConfigMap a"]);
    }

    #[test]
    fn scalars_follow_yaml_1_1() {
        let parsed = parse("f", format!("{A}data: {{mode: 0644, flag: yes, text: 'no', 80: x}}").as_bytes()).unwrap();
        assert_eq!(
            parsed[0].template.value()["data"],
            serde_json::json!({"mode": 420, "flag": true, "text": "no", "80": "x"})
        );
    }

    #[test]
    fn an_error_has_the_name_line_and_reason() {
        for (bytes, expected) in [
            (format!("{A}---\napiVersion: v1\n").into_bytes(), "f:6: this object has no kind"),
            (format!("{A}  labels: {{v: 1.0}}").into_bytes(), "f:1: the label v is not a string"),
            (format!("{A}  namespace: ../x").into_bytes(), "f:1: \"../x\" is not a valid namespace"),
            (format!("{A}data: *nowhere").into_bytes(), "f:5: "),
            (b"{\n\"kind\": \"a\",\n]".to_vec(), "f:3: "),
            (b"a: 1\nb: \xe9\n".to_vec(), "f:2: it is not valid UTF-8"),
            (b"a\0:\0".to_vec(), "f:1: it is binary"),
            (b"hello".to_vec(), "f:1: this is not a Kubernetes object"),
        ] {
            let error = parse("f", &bytes).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
