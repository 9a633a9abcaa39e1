//! Cuts a file into documents. kubectl does this by lines, before its YAML parser sees anything.

use super::fault::{Fault, newlines};
use super::{json, yaml};

/// kubectl looks this far for the brace that starts a stream of JSON.
const LOOKAHEAD: usize = 4096;

/// Takes a document as JSON text, with the line that it starts on.
type Visitor<'a> = dyn FnMut(u64, &str) -> Result<(), Fault> + 'a;

pub fn for_each_document(text: &str, visit: &mut Visitor<'_>) -> Result<(), Fault> {
    let start = &text[..text.floor_char_boundary(LOOKAHEAD)];
    if !start.trim_start().starts_with('{') {
        return yaml_documents(text, 1, visit);
    }
    let (mut rest, mut line, mut count) = (text, 1, 0);
    while let Some(read) = json::first(rest) {
        match read {
            Ok((start, document)) => {
                line += newlines(&rest[..start]);
                visit(line, document)?;
                line += newlines(document);
                rest = &rest[start + document.len()..];
                count += 1;
            }
            Err(error) if count > 1 => return Err(json::fault(&error, line)),
            Err(error) => return yaml_after_all(rest, line, &error, visit),
        }
    }
    Ok(())
}

/// YAML in flow style starts with a brace too, and one JSON object may be its first document.
fn yaml_after_all(
    text: &str,
    line: u64,
    error: &serde_json::Error,
    visit: &mut Visitor<'_>,
) -> Result<(), Fault> {
    let rest = text.trim_start_matches(|c: char| c.is_whitespace() && c != '\n');
    let read = match rest.strip_prefix('\n') {
        Some(rest) => yaml_documents(rest, line + 1, visit),
        None => yaml_documents(rest, line, visit),
    };
    // Where both parsers stop on one line, a quoted first key shows that JSON was meant.
    let as_json = json::fault(error, line);
    let first_key = text.trim_start().strip_prefix('{').unwrap_or_default();
    let is_json = error.is_syntax() && first_key.trim_start().starts_with('"');
    match read {
        Err(as_yaml) if is_json && as_yaml.line == as_json.line => Err(as_json),
        read => read,
    }
}

fn yaml_documents(text: &str, first_line: u64, visit: &mut Visitor<'_>) -> Result<(), Fault> {
    let mut budget = yaml::Budget::for_text(text);
    let mut read = |part: &str, line: u64| match yaml::first_as_json(part, line, &mut budget)? {
        Some(document) => visit(document.line, &document.json),
        None => Ok(()),
    };
    let (mut start, mut start_line, mut offset) = (0, first_line, 0);
    for (number, line) in (first_line..).zip(text.split_inclusive('\n')) {
        if line.contains("\r---") {
            let reason =
                "its lines end in a bare CR, so kubectl would miss this ---; save it with LF";
            return Err(Fault::new(number, reason));
        }
        if let Some(after) = line.strip_prefix("---").map(str::trim) {
            if !after.is_empty() && !after.starts_with('#') {
                let reason = "only a comment may follow --- on its line";
                return Err(Fault::new(number, reason));
            }
            // A separator with nothing before it stays, and is left to the parser.
            if offset > start {
                read(&text[start..offset], start_line)?;
                (start, start_line) = (offset + line.len(), number + 1);
            }
        }
        offset += line.len();
    }
    read(&text[start..], start_line)
}
