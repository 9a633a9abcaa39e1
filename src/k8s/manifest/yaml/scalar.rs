//! The type that Kubernetes gives a scalar, and its spelling as a JSON value or key.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

#[derive(Clone, Debug, PartialEq)]
pub enum Scalar {
    Null,
    Bool(bool),
    /// Within int64 or uint64.
    Integer(i128),
    Float(f64),
    Text(String),
    /// `<<`, which is text anywhere but as a key.
    Merge,
}

/// `plain` is a scalar without quotes or a block indicator.
pub fn resolve(text: String, tag: Option<&str>, plain: bool) -> Result<Scalar, String> {
    let standard = tag.and_then(|tag| tag.strip_prefix("tag:yaml.org,2002:"));
    let untagged = plain && tag.is_none();
    if text == "<<" && (untagged || tag == Some("!") || standard == Some("merge")) {
        return Ok(Scalar::Merge);
    }
    if untagged {
        return Ok(typed(&text).unwrap_or(Scalar::Text(text)));
    }
    match (standard, typed(&text)) {
        (Some("null"), Some(scalar @ Scalar::Null))
        | (Some("bool"), Some(scalar @ Scalar::Bool(_)))
        | (Some("int"), Some(scalar @ Scalar::Integer(_)))
        | (Some("float"), Some(scalar @ Scalar::Float(_))) => Ok(scalar),
        (Some("float"), Some(Scalar::Integer(whole))) if i64::try_from(whole).is_ok() => {
            Ok(Scalar::Float(whole as f64))
        }
        (Some(tag @ ("null" | "bool" | "int" | "float")), _) => {
            Err(format!("this value is not the !!{tag} that its tag says"))
        }
        (Some("binary"), _) => binary(&text),
        _ => Ok(Scalar::Text(text)),
    }
}

/// What a plain scalar is, unless it is text. Dates are text, and so is a number too large for a float64.
fn typed(text: &str) -> Option<Scalar> {
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Scalar::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            Scalar::Bool(true)
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            Scalar::Bool(false)
        }
        ".nan" | ".NaN" | ".NAN" => Scalar::Float(f64::NAN),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Scalar::Float(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => Scalar::Float(f64::NEG_INFINITY),
        _ if text.starts_with('.') && underscores_part_digits(text) => {
            float(&text.replace('_', ""))?
        }
        _ if text.starts_with(|c: char| c.is_ascii_digit() || c == '+' || c == '-') => {
            let bare = text.replace('_', "");
            integer(&bare).or_else(|| float(&bare))?
        }
        _ => return None,
    })
}

fn underscores_part_digits(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    text.match_indices('_')
        .all(|(at, _)| text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit))
}

/// An integer literal of Go's, in which a leading zero means octal.
fn integer(text: &str) -> Option<Scalar> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with(['+', '-']) {
        // go-yaml lets a sign follow this one prefix.
        let whole = i64::from_str_radix(text.strip_prefix("0b")?, 2).ok()?;
        return Some(Scalar::Integer(whole.into()));
    }
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    let whole = if text.starts_with('-') {
        -magnitude
    } else {
        magnitude
    };
    (text == unsigned || i64::try_from(whole).is_ok()).then_some(Scalar::Integer(whole))
}

fn float(text: &str) -> Option<Scalar> {
    let float: f64 = text.parse().ok()?;
    float.is_finite().then_some(Scalar::Float(float))
}

fn binary(text: &str) -> Result<Scalar, String> {
    let bytes = STANDARD
        .decode(text.replace(['\r', '\n'], ""))
        .map_err(|_| "this !!binary value is not base64")?;
    match String::from_utf8(bytes) {
        Ok(text) => Ok(Scalar::Text(text)),
        Err(_) => Err("this !!binary value is not UTF-8, so JSON cannot carry it".into()),
    }
}

impl Scalar {
    pub fn write_value(&self, json: &mut Vec<u8>) -> Result<(), String> {
        let written = match self {
            Self::Null => serde_json::to_writer(json, &()),
            Self::Bool(value) => serde_json::to_writer(json, value),
            Self::Integer(value) => serde_json::to_writer(json, value),
            Self::Float(value) if value.is_finite() => serde_json::to_writer(json, value),
            Self::Float(_) => return Err("JSON has no infinity and no NaN; quote it".into()),
            Self::Text(text) => serde_json::to_writer(json, text),
            Self::Merge => serde_json::to_writer(json, "<<"),
        };
        written.map_err(|error| error.to_string())
    }

    /// A key gets its type first and is then spelt anew, so `on` becomes `true` and `010` becomes `8`.
    pub fn write_key(&self, json: &mut Vec<u8>) -> Result<(), String> {
        let text = match self {
            Self::Text(_) | Self::Merge => return self.write_value(json),
            Self::Bool(value) => value.to_string(),
            Self::Integer(value) if i64::try_from(*value).is_ok() => value.to_string(),
            Self::Float(value) => float_key(*value as f32),
            Self::Integer(_) => return Err("this key is too large a number; quote it".into()),
            Self::Null => return Err("this key is null; quote it".into()),
        };
        Self::Text(text).write_value(json)
    }
}

/// Go's shortest `%g` of a float32.
fn float_key(value: f32) -> String {
    let scientific = format!("{value:e}");
    let Some((digits, exponent)) = scientific.split_once('e') else {
        return scientific.replace("inf", ".inf").replace("NaN", ".nan");
    };
    match exponent.parse::<i32>().unwrap_or_default() {
        -4..6 => value.to_string(),
        exponent => format!("{digits}e{exponent:+03}"),
    }
}
