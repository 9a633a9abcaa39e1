//! Keeps a Secret's values out of what the API server and its webhooks say about it.

use std::cmp::Reverse;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::k8s::request::Manifest;
use crate::k8s::text::quoted;

const HIDDEN: &str = "[hidden]";
/// A value this short occurs inside other words by chance, and is hidden only where it stands alone.
const SHORT: usize = 3;

/// Someone else's words about an object, made safe to print.
pub fn hidden_in(words: &str, object: Option<&Manifest>) -> String {
    let Some(secret) = object.filter(|object| object.group.is_empty() && object.kind == "Secret")
    else {
        return quoted(words);
    };
    let mut words = words.to_owned();
    for spelling in spellings(&secret.raw.value()) {
        words = hide(&words, &spelling);
    }
    quoted(&words)
}

/// As Go decodes base64: line breaks and stray bits at the end are let through.
pub fn decoded(text: &str) -> Option<Vec<u8>> {
    use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
    let config = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
    let engine = GeneralPurpose::new(&base64::alphabet::STANDARD, config);
    engine.decode(text.replace(['\r', '\n'], "")).ok()
}

/// Each value as it may be echoed, longest first: encoded or not, quoted or not, whole or by line.
fn spellings(secret: &Value) -> Vec<String> {
    let values = |field: &str| {
        let map = secret[field].as_object().into_iter().flatten();
        map.filter_map(|(_, value)| value.as_str())
    };
    let mut all: Vec<String> = values("data").map(String::from).collect();
    let plain = values("stringData").map(|text| text.as_bytes().to_vec());
    for bytes in values("data").filter_map(decoded).chain(plain) {
        let text = String::from_utf8_lossy(&bytes);
        let escaped = Value::from(&*text).to_string();
        let escaped = escaped.trim_matches('"');
        // Go escapes these in JSON, and prints bytes as numbers.
        let go = escaped.replace('<', "\\u003c").replace('>', "\\u003e");
        let numbers = |spell: fn(&u8) -> String| bytes.iter().map(spell).collect::<Vec<_>>();
        all.extend([
            STANDARD.encode(&bytes),
            escaped.to_owned(),
            go.replace('&', "\\u0026"),
            numbers(|byte| format!("{byte}")).join(" "),
            numbers(|byte| format!("{byte:#x}")).join(", "),
        ]);
        all.extend(text.lines().map(|line| line.trim().to_owned()));
    }
    all.retain(|spelling| !spelling.is_empty());
    all.sort_by_key(|spelling| Reverse(spelling.len()));
    all
}

fn hide(words: &str, value: &str) -> String {
    let mut hidden = String::new();
    let mut rest = words;
    while let Some((before, after)) = rest.split_once(value) {
        hidden += before;
        let is_inside =
            hidden.ends_with(char::is_alphanumeric) || after.starts_with(char::is_alphanumeric);
        hidden += if is_inside && value.len() <= SHORT {
            value
        } else {
            HIDDEN
        };
        rest = after;
    }
    hidden + rest
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::bundle::tests::{core, manifests, with};

    #[test]
    fn no_spelling_of_a_value_gets_out() {
        let values =
            json!({"data": {"a": "aHVudGVyMg=="}, "stringData": {"b": "x\"<y\nsecond", "c": "e"}});
        let secret = manifests(&[with(core("Secret", "s"), values)]);
        for echoed in [
            "aHVudGVyMg==",
            "hunter2",
            "104 117 110 116 101 114 50",
            "x\\\"\\u003cy\\nsecond",
            "second",
            "e",
        ] {
            let said = hidden_in(&format!("the value {echoed} is weak"), secret.first());
            assert_eq!(said, "the value [hidden] is weak");
        }
    }
}
