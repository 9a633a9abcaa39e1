//! Writes YAML that reads back the same under YAML 1.1, which kubectl uses, and under 1.2.
//!
//! A string goes unquoted only if it cannot be taken for anything else by either.

use std::fmt::Write;

use serde_json::{Number, Value};

/// The words that YAML 1.1 reads as a boolean or null, in any case.
const KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
/// A parser looks no further than 1024 characters for the colon after a key.
const LONGEST_SIMPLE_KEY: usize = 1000;

pub fn documents(values: impl IntoIterator<Item = Value>) -> String {
    let mut text = String::new();
    for value in values {
        text.push_str("---\n");
        write(&mut text, &value, 0);
    }
    text
}

/// JSON that a YAML parser reads alike, as the body of a server-side apply must be.
pub fn flow(value: &Value) -> String {
    let json = value.to_string();
    if !json.contains(needs_escape) {
        return json;
    }
    let mut text = String::with_capacity(json.len());
    for c in json.chars() {
        if needs_escape(c) {
            let _ = write!(text, "\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
    }
    text
}

/// What YAML forbids, or takes for a line break, and what would reorder text on a terminal.
fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        || matches!(c, '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Writes a value from the current column, with any further lines at `indent`.
fn write(text: &mut String, value: &Value, indent: usize) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (index, (key, value)) in fields.iter().enumerate() {
                pad(text, if index == 0 { 0 } else { indent });
                write_field(text, key, value, indent);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                pad(text, if index == 0 { 0 } else { indent });
                text.push_str("- ");
                write(text, item, indent + 2);
            }
        }
        Value::String(lines) if fits_a_block(lines) => {
            text.push_str(if lines.ends_with('\n') { "|\n" } else { "|-\n" });
            for line in lines.lines() {
                pad(text, if line.is_empty() { 0 } else { indent });
                text.push_str(line);
                text.push('\n');
            }
        }
        Value::String(line) => _ = writeln!(text, "{}", string(line)),
        Value::Number(value) => _ = writeln!(text, "{}", number(value)),
        _ => _ = writeln!(text, "{value}"),
    }
}

fn write_field(text: &mut String, key: &str, value: &Value, indent: usize) {
    let key = string(key);
    if key.len() > LONGEST_SIMPLE_KEY {
        let _ = writeln!(text, "? {key}");
        pad(text, indent);
    } else {
        text.push_str(&key);
    }
    let is_nested = value.as_object().is_some_and(|fields| !fields.is_empty())
        || value.as_array().is_some_and(|items| !items.is_empty());
    if is_nested {
        text.push_str(":\n");
        pad(text, indent + 2);
    } else {
        text.push_str(": ");
    }
    write(text, value, indent + 2);
}

fn pad(text: &mut String, columns: usize) {
    text.extend(std::iter::repeat_n(' ', columns));
}

fn string(text: &str) -> String {
    let is_tame = |c: char| c.is_ascii_alphanumeric() || "-_./=".contains(c);
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(is_tame)
        && !KEYWORDS.iter().any(|word| text.eq_ignore_ascii_case(word));
    if is_plain {
        text.to_owned()
    } else {
        flow(&Value::from(text))
    }
}

/// YAML 1.1 wants a point in a float, and a sign on its exponent.
fn number(number: &Number) -> String {
    let text = number.to_string();
    let Some((digits, exponent)) = text.split_once('e') else {
        return text;
    };
    let point = if digits.contains('.') { "" } else { ".0" };
    let sign = if exponent.starts_with(['-', '+']) {
        ""
    } else {
        "+"
    };
    format!("{digits}{point}e{sign}{exponent}")
}

/// Whether it has several lines, and a literal block with no indicators keeps every character.
fn fits_a_block(text: &str) -> bool {
    text.trim_end().contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && !text.contains(|c| c != '\n' && needs_escape(c))
        && !text.lines().any(|line| line.ends_with(' '))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::RngExt;
    use proptest::test_runner::{RngAlgorithm, TestRng};
    use serde_json::json;

    use super::*;

    #[test]
    fn quotes_what_yaml_1_1_would_take_for_something_else() {
        for text in [
            "on",
            "No",
            "y",
            "NULL",
            "~",
            "010",
            "1e3",
            "0x1f",
            "1_000",
            "1:30",
            ".inf",
            "2001-01-01",
            "<<",
            "=",
            "",
        ] {
            assert_eq!(string(text), format!("\"{text}\""));
        }
        let value = json!({"a": [{"b": "x\ny\n", "c": 1e21}, []], "on": "apps/v1"});
        let expected =
            "---\na:\n  - b: |\n      x\n      y\n    c: 1.0e+21\n  - []\n\"on\": apps/v1\n";
        assert_eq!(documents([value]), expected);
    }

    fn random_text(random: &mut TestRng) -> String {
        const PIECES: [&str; 24] = [
            "a", "b", "\n", "\n", "\n", " ", "\t", "\r", ": ", " #", "- ", "---", "'", "\"", "\\",
            "on", "0", "é", "\u{85}", "\u{2028}", "\u{7f}", "😀", "|", "{",
        ];
        let piece = |random: &mut TestRng| PIECES[random.random_range(0..PIECES.len())];
        (0..random.random_range(0..6))
            .map(|_| piece(random))
            .collect()
    }

    fn random_value(random: &mut TestRng, depth: usize) -> Value {
        let count = random.random_range(0..4);
        match random.random_range(0..if depth == 0 { 2 } else { 4 }) {
            0 => json!(random_text(random)),
            1 => [json!(null), json!(true), json!(-7), json!(0.5)][count].clone(),
            2 => (0..count)
                .map(|_| random_value(random, depth - 1))
                .collect(),
            _ => (0..count)
                .map(|_| (random_text(random), random_value(random, depth - 1)))
                .collect(),
        }
    }

    #[test]
    fn reads_back_as_it_was_written() {
        let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        let long_key = json!({"apiVersion": "v1", "kind": "A", "k".repeat(2000): {"a": 1}});
        let read = crate::k8s::manifest::parse("f", documents([long_key.clone()]).as_bytes());
        assert_eq!(read.unwrap()[0].raw.value(), long_key);
        for _ in 0..500 {
            let value = random_value(&mut random, 3);
            let object = json!({"apiVersion": "v1", "kind": "A", "spec": value});
            for text in [
                documents([object.clone()]),
                format!("---\n{}", flow(&object)),
            ] {
                let read = crate::k8s::manifest::parse("f", text.as_bytes());
                assert_eq!(read.unwrap()[0].raw.value(), object, "{text}");
            }
        }
    }
}
