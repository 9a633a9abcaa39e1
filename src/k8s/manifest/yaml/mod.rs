//! Turns YAML 1.1 into JSON as Kubernetes does, within limits.
//!
//! Kubernetes' parser, go-yaml, is a port of libyaml, and so is the one used here. `dialect` covers the places
//! where the two ports differ, `scalar` gives a scalar its type, and `compose` writes the JSON.

mod compose;
mod dialect;
mod scalar;

use std::io::BufReader;

use libyaml_safer::{Encoding, EventData, Parser, ScalarStyle};
use serde_json::Value;

pub use self::compose::Budget;
use self::compose::Composer;
use self::dialect::Adapted;
use super::fault::Fault;
use super::json;

pub struct Document {
    /// The line that it starts on.
    pub line: u64,
    /// The JSON breaks its lines where the YAML does, so that a part of it can be traced to its line.
    pub json: String,
}

/// Each document, with the line that it starts on.
pub fn documents(text: &str) -> Result<Vec<(u64, Value)>, Fault> {
    let (adapted, mut budget) = (Adapted::new(text, 1)?, Budget::for_text(text));
    let (mut reader, mut documents) = (Reader::new(&adapted, 1), Vec::new());
    while let Some(Document { line, json }) = reader.next_document(&mut budget)? {
        documents.push((line, json::tree(&json, line)?));
    }
    Ok(documents)
}

/// The first document, or null. Kubernetes reads no more of a kubeconfig or of a plugin's output.
pub fn first(text: &str) -> Result<Value, Fault> {
    match first_as_json(text, 1, &mut Budget::for_text(text))? {
        Some(Document { line, json }) => json::tree(&json, line),
        None => Ok(Value::Null),
    }
}

/// The first document of a text that starts on `line`.
pub fn first_as_json(
    text: &str,
    line: u64,
    budget: &mut Budget,
) -> Result<Option<Document>, Fault> {
    Reader::new(&Adapted::new(text, line)?, line).next_document(budget)
}

struct Reader<'a> {
    adapted: &'a Adapted,
    parser: Parser<BufReader<&'a [u8]>>,
    first_line: u64,
}

impl<'a> Reader<'a> {
    fn new(adapted: &'a Adapted, first_line: u64) -> Self {
        let mut parser = Parser::new();
        parser.set_encoding(Encoding::Utf8);
        // The parser widens all that it is handed to four bytes a character, so it gets a little at a time.
        parser.set_input(BufReader::new(adapted.text.as_bytes()));
        Self {
            adapted,
            parser,
            first_line,
        }
    }

    fn next_document(&mut self, budget: &mut Budget) -> Result<Option<Document>, Fault> {
        let mut composer = Composer::new(budget);
        loop {
            let event = self.parser.parse().map_err(|error| self.fault(&error))?;
            let line = self.first_line + event.start_mark.line;
            let composed = match event.data {
                EventData::StreamStart { .. } | EventData::DocumentStart { .. } => Ok(()),
                EventData::StreamEnd => return Ok(None),
                EventData::DocumentEnd { .. } => return Ok(Some(composer.finish())),
                EventData::Alias { anchor } => composer.alias(line, &anchor),
                EventData::Scalar {
                    anchor,
                    tag,
                    value,
                    style,
                    ..
                } => {
                    let plain = style == ScalarStyle::Plain;
                    self.adapted
                        .restore(value, style, composer.is_in_flow())
                        .and_then(|text| scalar::resolve(text, tag.as_deref(), plain))
                        .and_then(|scalar| composer.scalar(line, scalar, anchor))
                }
                EventData::SequenceStart { anchor, style, .. } => {
                    composer.open_sequence(line, anchor, style)
                }
                EventData::MappingStart { anchor, style, .. } => {
                    composer.open_mapping(line, anchor, style)
                }
                EventData::SequenceEnd | EventData::MappingEnd => composer.close(),
            };
            composed.map_err(|reason| Fault::new(line, reason))?;
        }
    }

    /// The parser's words are constants, so they cannot quote the text.
    fn fault(&self, error: &libyaml_safer::Error) -> Fault {
        let line = self.first_line + error.problem_mark().map_or(0, |mark| mark.line);
        let mut reason = format!("it is not valid YAML: {}", error.problem());
        if let (Some(context), Some(mark)) = (error.context(), error.context_mark()) {
            reason += &format!(" {context} from line {}", self.first_line + mark.line);
        }
        Fault::new(line, reason)
    }
}
