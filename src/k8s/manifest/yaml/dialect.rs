//! Where go-yaml and libyaml scan a text differently.
//!
//! Whether a character is syntax or content is known only once it has been scanned. So each one in question is
//! marked with a noncharacter, which libyaml takes as content, and the marks are undone in the scalars that
//! come out. A mark anywhere else is in a comment, or draws a syntax error.

use libyaml_safer::ScalarStyle;

use super::super::fault::Fault;

/// Replaces the backslash of `\'`, an escape that only go-yaml has, and of `\/`, which only libyaml has.
const BACKSLASH: char = '\u{fdd0}';
/// Precedes a byte order mark inside a document, which is content to go-yaml while libyaml skips it. It also
/// follows a `!` that has a comma later in its word: if that is a tag, the parser would panic at the comma.
const FILLER: char = '\u{fdd1}';
const BYTE_ORDER_MARK: char = '\u{feff}';

pub struct Adapted {
    /// Every line ends in a line feed, the last too, as kubectl hands them to its parser.
    pub text: String,
    marked: bool,
}

impl Adapted {
    pub fn new(source: &str, first_line: u64) -> Result<Self, Fault> {
        let source = source.strip_prefix(BYTE_ORDER_MARK).unwrap_or(source);
        let lines = || (first_line..).zip(source.lines());
        let mut adapted = Self {
            text: String::with_capacity(source.len() + 1),
            marked: false,
        };
        for (number, line) in lines() {
            check_characters(line).map_err(|reason| Fault::new(number, reason))?;
            if line.contains(['\\', '!', BYTE_ORDER_MARK]) {
                for word in line.split_inclusive(char::is_whitespace) {
                    adapted.push_word(word);
                }
            } else {
                adapted.text.push_str(line);
            }
            adapted.text.push('\n');
        }
        if adapted.marked
            && let Some((number, _)) = lines().find(|(_, line)| spells_a_mark(line))
        {
            let reason = "it holds the noncharacter U+FDD0 or U+FDD1";
            return Err(Fault::new(number, reason));
        }
        Ok(adapted)
    }

    fn push_word(&mut self, word: &str) {
        let last_comma = word.rfind(',').unwrap_or(0);
        let mut escapes_next = false;
        for (at, c) in word.char_indices() {
            escapes_next = c == '\\' && !escapes_next;
            let marked: &[char] = match c {
                '\\' if escapes_next && word[at + 1..].starts_with(['\'', '/']) => &[BACKSLASH],
                '!' if at < last_comma => &['!', FILLER],
                BYTE_ORDER_MARK => &[FILLER, BYTE_ORDER_MARK],
                _ => {
                    self.text.push(c);
                    continue;
                }
            };
            self.text.extend(marked);
            self.marked = true;
        }
    }

    /// The text that go-yaml gives a scalar.
    pub fn restore(
        &self,
        text: String,
        style: ScalarStyle,
        in_flow: bool,
    ) -> Result<String, String> {
        if in_flow && style == ScalarStyle::Plain && text.contains('?') {
            return Err("a value with a ? in it must be quoted inside [] or {}".into());
        }
        if !self.marked || !text.contains([BACKSLASH, FILLER]) {
            return Ok(text);
        }
        let is_slash = |after: &str| after.starts_with('/');
        if style == ScalarStyle::DoubleQuoted && text.split(BACKSLASH).skip(1).any(is_slash) {
            return Err(r"YAML 1.1 has no escape \/; leave out the backslash".into());
        }
        let restored = text.chars().filter_map(|c| match c {
            BACKSLASH if style != ScalarStyle::DoubleQuoted => Some('\\'),
            BACKSLASH | FILLER => None,
            c => Some(c),
        });
        Ok(restored.collect())
    }
}

/// Both parsers refuse these characters, but libyaml does not say on which line.
fn check_characters(line: &str) -> Result<(), &'static str> {
    let is_refused = |c: &char| match c {
        '\t' | '\r' | '\u{85}' => false,
        '\u{fffe}' | '\u{ffff}' => true,
        c => c.is_control(),
    };
    match line.chars().find(is_refused) {
        None => Ok(()),
        Some('\0') => Err("it is binary, or UTF-16 without a byte order mark; save it as UTF-8"),
        Some(_) => Err("it holds a control character; write it as an escape in double quotes"),
    }
}

/// Whether a mark of the text's own, as it is or as an escape, would be mistaken for one of ours.
fn spells_a_mark(line: &str) -> bool {
    let lower = line.to_ascii_lowercase();
    let escapes = [r"\ufdd0", r"\ufdd1", r"\u0000fdd0", r"\u0000fdd1"];
    line.contains([BACKSLASH, FILLER]) || escapes.iter().any(|escape| lower.contains(escape))
}
