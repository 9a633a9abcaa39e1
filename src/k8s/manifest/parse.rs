//! Reads manifests as kubectl does: YAML or JSON, in UTF-8 or UTF-16, with any number of documents and Lists.

use serde_json::Value;

use super::fault::Fault;
use super::objects::for_each_object;
use crate::k8s::Error;
use crate::k8s::request::{Manifest, RawObject};
use crate::k8s::text::{is_dns_label, is_dns_name};

/// In bytes, for one file, which may be a whole bundle of CRDs.
pub const LARGEST: usize = 64 << 20;

/// `name` is what errors call the file.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Vec<Manifest>, Error> {
    if bytes.len() > LARGEST {
        return Err(too_large(name));
    }
    let mut manifests = Vec::new();
    let read = for_each_object(bytes, &mut |line, object| {
        let manifest = manifest(format!("{name}:{line}"), object);
        manifests.push(manifest.map_err(|reason| Fault::new(line, reason))?);
        Ok(())
    });
    match read {
        Ok(()) => Ok(manifests),
        Err(Fault { line, reason }) => Err(Error::file(name, Some(line), reason)),
    }
}

pub fn too_large(name: &str) -> Error {
    let reason = format!("it is larger than the limit of {} MiB", LARGEST >> 20);
    Error::file(name, None, reason)
}

fn manifest(place: String, object: Value) -> Result<Manifest, String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let optional = |value: &Value| Some(text(value)).filter(|text| !text.is_empty());
    let api_version = text(&object["apiVersion"]);
    let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
    if !is_dns_label(version) || !(group.is_empty() || is_dns_name(group)) {
        return Err(format!("apiVersion {api_version:?} is not GROUP/VERSION"));
    }
    let metadata = &object["metadata"];
    let labels = metadata["labels"].as_object().into_iter().flatten();
    Ok(Manifest {
        place,
        group: group.into(),
        version: version.into(),
        kind: text(&object["kind"]),
        name: optional(&metadata["name"]),
        // Any text will do: it is dropped from a cluster-scoped object, and only the cluster knows the scope.
        namespace: optional(&metadata["namespace"]),
        labels: labels
            .map(|(key, value)| (key.clone(), text(value)))
            .collect(),
        raw: RawObject::new(object),
    })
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
            ["f:3 Deployment b"]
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
            parsed[0].raw.value()["data"],
            serde_json::json!({"mode": 420, "flag": true, "text": "no", "80": "x"})
        );
    }

    #[test]
    fn an_error_quotes_no_value() {
        for value in [
            "*s3cret",
            "!!int s3cret",
            "!s3cret!a b",
            "\"\\s3cret\"",
            "[s3cret",
            "{[s3cret]: a}",
        ] {
            let error =
                parse("f", format!("{A}data:\n  password: {value}").as_bytes()).unwrap_err();
            assert!(!error.to_string().contains("s3cret"), "{error}");
        }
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
                format!("kind: List\nitems:\n- {B}\n- <<:\n    a: b\n    c: d\n- {B}\n- 1")
                    .replace("<<:", "apiVersion: v1\n  kind: A\n  <<:")
                    .into_bytes(),
                "f:10: this is not a Kubernetes object",
            ),
            (
                format!("{A}--- a").into_bytes(),
                "f:5: only a comment may follow",
            ),
            (
                format!("{A}a: [!!str, b]").into_bytes(),
                "f:5: it is not valid YAML",
            ),
            (
                format!("{A}a: \"\\").into_bytes(),
                "f:6: it is not valid YAML",
            ),
            (format!("{A}data: *nowhere").into_bytes(), "f:5: "),
            (b"{\n\"kind\": \"a\",\n]".to_vec(), "f:3: "),
            (
                b"a: 1\nb: \x1b\n".to_vec(),
                "f:2: it holds a control character",
            ),
            (b"a\0:\0".to_vec(), "f:1: it is binary"),
            (b"hello".to_vec(), "f:1: this is not a Kubernetes object"),
        ] {
            let error = parse("f", &bytes).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
