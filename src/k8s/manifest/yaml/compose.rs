//! Writes one document's events as JSON text, with no tree and no recursion.
//!
//! An alias is a copy of its anchor's text. A merge puts the members of its mappings where the `<<` stands, and
//! repeated keys are left in, since the last one wins both in go-yaml and when the JSON is read.

use std::collections::HashMap;

use libyaml_safer::{MappingStyle, SequenceStyle};

use super::super::json;
use super::Document;
use super::scalar::Scalar;

const DEEPEST: usize = 100;
const LEAST_ALIASED_NODES: usize = 100_000;
const LEAST_ALIASED_BYTES: usize = 16 << 20;
/// Roughly what an entry in the table of anchors takes, apart from its text.
const ANCHOR_BYTES: usize = 128;

const BAD_KEY: &str = "a key is a list or a map; if it is a {{ template }}, render it or quote it";
const BAD_MERGE: &str = "<< takes a map, or a list of maps";

/// What anchors and aliases may add to a whole file. It grows with the file, so that cost stays linear.
pub struct Budget {
    most_nodes: usize,
    most_bytes: usize,
    nodes: usize,
    bytes: usize,
}

impl Budget {
    pub fn for_text(text: &str) -> Self {
        Self {
            most_nodes: LEAST_ALIASED_NODES.max(text.len()),
            most_bytes: LEAST_ALIASED_BYTES.max(2 * text.len()),
            nodes: 0,
            bytes: 0,
        }
    }

    fn spend(&mut self, nodes: usize, bytes: usize) -> Result<(), String> {
        self.nodes += nodes;
        self.bytes += bytes;
        if self.nodes > self.most_nodes || self.bytes > self.most_bytes {
            return Err(format!(
                "its aliases expand past the limit of {} nodes or {} MiB",
                self.most_nodes,
                self.most_bytes >> 20
            ));
        }
        Ok(())
    }
}

/// What the next node is to the collection around it.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Item,
    Key,
    Value,
    Merged,
}

/// A collection that has not ended yet.
struct Open {
    next: Role,
    is_empty: bool,
    is_flow: bool,
    /// Where its text starts.
    start: usize,
    anchor: Option<String>,
    size: Size,
}

/// Of a node, with its aliases expanded.
#[derive(Clone, Copy)]
struct Size {
    nodes: usize,
    depth: usize,
}

impl Size {
    const SCALAR: Self = Self { nodes: 1, depth: 0 };
}

#[derive(Clone)]
enum Anchored {
    /// A scalar keeps its type, as it may be used as a key.
    Scalar(Scalar),
    Collection(Vec<u8>, Size),
}

pub struct Composer<'a> {
    json: Vec<u8>,
    first_line: u64,
    /// The line of the YAML that `json` has reached.
    line: u64,
    open: Vec<Open>,
    anchors: HashMap<String, Anchored>,
    budget: &'a mut Budget,
}

impl<'a> Composer<'a> {
    pub fn new(budget: &'a mut Budget) -> Self {
        Self {
            json: Vec::new(),
            first_line: 0,
            line: 0,
            open: Vec::new(),
            anchors: HashMap::new(),
            budget,
        }
    }

    pub fn finish(self) -> Document {
        Document {
            line: self.first_line,
            json: String::from_utf8(self.json).unwrap_or_default(),
        }
    }

    pub fn is_in_flow(&self) -> bool {
        self.open.last().is_some_and(|open| open.is_flow)
    }

    pub fn scalar(
        &mut self,
        line: u64,
        scalar: Scalar,
        anchor: Option<String>,
    ) -> Result<(), String> {
        if let Some(anchor) = anchor {
            self.budget.spend(0, ANCHOR_BYTES)?;
            // Only a `<<` that is written out merges.
            let kept = match &scalar {
                Scalar::Merge => Scalar::Text("<<".into()),
                other => other.clone(),
            };
            self.anchors.insert(anchor, Anchored::Scalar(kept));
        }
        match self.role() {
            Some(Role::Merged) => return Err(BAD_MERGE.into()),
            Some(Role::Key) if scalar == Scalar::Merge => self.expect(Role::Merged),
            Some(Role::Key) => {
                self.begin(line);
                scalar.write_key(&mut self.json)?;
                self.json.push(b':');
                self.expect(Role::Value);
            }
            Some(Role::Item | Role::Value) | None => {
                let start = self.begin(line);
                scalar.write_value(&mut self.json)?;
                self.end(start, Size::SCALAR)?;
            }
        }
        Ok(())
    }

    pub fn alias(&mut self, line: u64, anchor: &str) -> Result<(), String> {
        // The name is not quoted, since it may be a password that starts with a star.
        let Some(anchored) = self.anchors.get(anchor).cloned() else {
            return Err(
                "this alias has no anchor before it; quote a value that starts with *".into(),
            );
        };
        match anchored {
            Anchored::Scalar(scalar) => {
                let before = self.json.len();
                self.scalar(line, scalar, None)?;
                self.budget.spend(1, self.json.len() - before)
            }
            Anchored::Collection(json, size) => {
                self.budget.spend(size.nodes, json.len())?;
                self.check_collection(size.depth)?;
                if self.role() == Some(Role::Merged) && json.starts_with(b"[") {
                    return Err("<< takes no alias of a list".into());
                }
                let start = self.begin(line);
                self.json.extend(json);
                self.end(start, size)
            }
        }
    }

    pub fn open_sequence(
        &mut self,
        line: u64,
        anchor: Option<String>,
        style: SequenceStyle,
    ) -> Result<(), String> {
        self.open(line, anchor, Role::Item, style == SequenceStyle::Flow)
    }

    pub fn open_mapping(
        &mut self,
        line: u64,
        anchor: Option<String>,
        style: MappingStyle,
    ) -> Result<(), String> {
        self.open(line, anchor, Role::Key, style == MappingStyle::Flow)
    }

    fn open(
        &mut self,
        line: u64,
        anchor: Option<String>,
        next: Role,
        is_flow: bool,
    ) -> Result<(), String> {
        self.check_collection(1)?;
        if let Some(anchor) = &anchor {
            // From here on the name means this collection, which cannot hold itself.
            self.anchors.remove(anchor);
        }
        let start = self.begin(line);
        self.json.push(if next == Role::Item { b'[' } else { b'{' });
        self.open.push(Open {
            next,
            is_empty: true,
            is_flow,
            start,
            anchor,
            size: Size { nodes: 1, depth: 1 },
        });
        Ok(())
    }

    pub fn close(&mut self) -> Result<(), String> {
        let Some(open) = self.open.pop() else {
            return Ok(());
        };
        self.json
            .push(if open.next == Role::Item { b']' } else { b'}' });
        if let Some(anchor) = open.anchor {
            let json = &self.json[open.start..];
            self.budget.spend(0, ANCHOR_BYTES + json.len())?;
            // An anchor of the same name inside it came later, so it stays.
            self.anchors
                .entry(anchor)
                .or_insert_with(|| Anchored::Collection(on_one_line(json).collect(), open.size));
        }
        self.end(open.start, open.size)
    }

    fn role(&self) -> Option<Role> {
        self.open.last().map(|open| open.next)
    }

    fn expect(&mut self, role: Role) {
        if let Some(open) = self.open.last_mut() {
            open.next = role;
        }
    }

    fn check_collection(&self, depth: usize) -> Result<(), String> {
        if self.role() == Some(Role::Key) {
            return Err(BAD_KEY.into());
        }
        if self.open.len() + depth > DEEPEST {
            return Err(format!(
                "it nests deeper than the limit of {DEEPEST} levels"
            ));
        }
        Ok(())
    }

    /// Writes what precedes a node, and returns where the node starts.
    fn begin(&mut self, line: u64) -> usize {
        match self.role() {
            None => (self.first_line, self.line) = (line, line),
            Some(Role::Item | Role::Key) => self.separate(),
            Some(Role::Value | Role::Merged) => {}
        }
        while self.line < line {
            self.json.push(b'\n');
            self.line += 1;
        }
        self.json.len()
    }

    fn separate(&mut self) {
        if let Some(open) = self.open.last_mut() {
            if !open.is_empty {
                self.json.push(b',');
            }
            open.is_empty = false;
        }
    }

    /// Hands the node that was written from `start` on to the collection around it.
    fn end(&mut self, start: usize, size: Size) -> Result<(), String> {
        let Some(open) = self.open.last_mut() else {
            return Ok(());
        };
        open.size.nodes += size.nodes;
        open.size.depth = open.size.depth.max(size.depth + 1);
        let role = open.next;
        if role != Role::Item {
            open.next = Role::Key;
        }
        if role == Role::Merged {
            self.merge(start)?;
        }
        Ok(())
    }

    /// Replaces the mapping, or list of mappings, that was written from `start` by its members.
    fn merge(&mut self, start: usize) -> Result<(), String> {
        let written = String::from_utf8(self.json.split_off(start)).unwrap_or_default();
        let mappings: Vec<&str> = if written.starts_with('[') {
            json::children(&written).map(|(_, item)| item).collect()
        } else {
            vec![&written]
        };
        // The first mapping of a list wins, so it is written last.
        for mapping in mappings.into_iter().rev() {
            let members = mapping
                .strip_prefix('{')
                .and_then(|rest| rest.strip_suffix('}'));
            let members = members.ok_or(BAD_MERGE)?.trim_ascii();
            if !members.is_empty() {
                self.separate();
                self.json.extend(on_one_line(members.as_bytes()));
            }
        }
        self.json
            .extend(written.bytes().filter(|byte| *byte == b'\n'));
        Ok(())
    }
}

fn on_one_line(json: &[u8]) -> impl Iterator<Item = u8> {
    json.iter().copied().filter(|byte| *byte != b'\n')
}
