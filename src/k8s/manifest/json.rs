//! JSON text: its parts without a tree, and its tree with the numbers that kubectl sends.

use serde::de::IgnoredAny;
use serde_json::{Deserializer, Number, Value};

use super::fault::Fault;

/// In one tree, which costs up to some hundred bytes a value. The API server takes no object above 3 MiB.
const MOST_VALUES: usize = 1_000_000;

const WHITESPACE: [char; 4] = [' ', '\t', '\r', '\n'];

/// The first value of `text` and the offset at which it starts, or `None` if only white space is left.
pub fn first(text: &str) -> Option<Result<(usize, &str), serde_json::Error>> {
    let start = text.len() - text.trim_start_matches(WHITESPACE).len();
    let mut values = Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let read = values.next()?;
    Some(read.map(|_| (start, &text[start..values.byte_offset()])))
}

/// The items of a valid array, or the keys and values of a valid object in turn, each with its offset.
pub fn children(json: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut end = 1;
    std::iter::from_fn(move || {
        let rest = json.get(end..)?.trim_start_matches(WHITESPACE);
        let rest = rest.strip_prefix([',', ':']).unwrap_or(rest);
        let (skipped, child) = first(rest)?.ok()?;
        let start = json.len() - rest.len() + skipped;
        end = start + child.len();
        Some((start, child))
    })
}

/// The value of one key of a valid object, with its offset. Of two equal keys the last wins, as in Go.
pub fn member<'a>(object: &'a str, name: &str) -> Option<(usize, &'a str)> {
    let (mut parts, mut found) = (children(object), None);
    while let (Some((_, key)), Some(value)) = (parts.next(), parts.next()) {
        if serde_json::from_str::<String>(key).is_ok_and(|key| key == name) {
            found = Some(value);
        }
    }
    found
}

/// The tree of a text that starts on `line`.
pub fn tree(json: &str, line: u64) -> Result<Value, Fault> {
    if json.len() > MOST_VALUES && count_values(json) > MOST_VALUES {
        let reason = format!("one object has more values than the limit of {MOST_VALUES}");
        return Err(Fault::new(line, reason));
    }
    let mut value = serde_json::from_str(json).map_err(|error| fault(&error, line))?;
    renumber(&mut value);
    Ok(value)
}

/// A syntax error in a text that starts on `line`.
pub fn fault(error: &serde_json::Error, line: u64) -> Fault {
    let said = error.to_string();
    let reason = match said.split(" at line ").next().unwrap_or_default() {
        "recursion limit exceeded" => "it nests deeper than the limit of 128 levels".into(),
        problem => format!("it is not valid JSON: {problem}"),
    };
    Fault::new(line + error.line().saturating_sub(1) as u64, reason)
}

fn count_values(json: &str) -> usize {
    let (mut count, mut quoted, mut bytes) = (0, false, json.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => quoted = !quoted,
            b'[' | b'{' | b',' if !quoted => count += 1,
            _ => {}
        }
    }
    count
}

/// Go holds a number as an int64 or a float64, and writes a whole float64 without a fraction. So `80.0` reaches
/// the API server as an integer, and an integer past int64 is rounded.
fn renumber(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(renumber),
        Value::Object(members) => members.values_mut().for_each(renumber),
        Value::Number(number) if !number.is_i64() => {
            let float = number.as_f64().unwrap_or_default();
            let whole = float.to_string().parse().ok().and_then(Number::from_i128);
            if let Some(sent) = whole.or(Number::from_f64(float)) {
                *number = sent;
            }
        }
        _ => {}
    }
}
