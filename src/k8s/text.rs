//! Text from outside: whether it is a name, and how to print it or put it in a URL safely.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const LONGEST_QUOTE: usize = 400;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// One line that a terminal shows as it is: controls and direction overrides become visible escapes.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => line.push(' '),
            '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                line.extend(c.escape_unicode());
            }
            c if c.is_control() => line.extend(c.escape_unicode()),
            c => line.push(c),
        }
    }
    line
}

/// Someone else's words, printable and short enough to sit inside a message.
pub fn quoted(text: &str) -> String {
    let text = text.trim();
    match text
        .char_indices()
        .nth(LONGEST_QUOTE)
        .and_then(|(end, _)| text.get(..end))
    {
        Some(start) => format!("{}...", printable(start)),
        None => printable(text),
    }
}

/// One path segment or query value.
pub fn url_encoded(text: &str) -> String {
    match text {
        "." | ".." => text.replace('.', "%2E"),
        _ => utf8_percent_encode(text, RESERVED).to_string(),
    }
}

/// One word of a shell command that the reader may paste.
pub fn shell_word(text: &str) -> String {
    if !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_./=,:".contains(c))
    {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// "a", "a and b", "a, b and c", "a, b, c and 4 more".
pub fn listed<S: AsRef<str>>(items: impl IntoIterator<Item = S>) -> String {
    let all: Vec<S> = items.into_iter().collect();
    let mut shown: Vec<String> = all
        .iter()
        .take(3)
        .map(|item| item.as_ref().to_owned())
        .collect();
    if all.len() > shown.len() {
        shown.push(format!("{} more", all.len() - shown.len()));
    }
    match shown.pop() {
        Some(last) if shown.is_empty() => last,
        Some(last) => format!("{} and {last}", shown.join(", ")),
        None => String::new(),
    }
}

/// Of the candidates, each a name and a value, the values whose names are closest to a word, if
/// that could be a slip for them.
pub fn closest<'a, T>(word: &str, candidates: impl IntoIterator<Item = (&'a str, T)>) -> Vec<T> {
    let most = (word.len() / 4).clamp(1, 3);
    let distance = |name: &str| match strsim::damerau_levenshtein(word, name) {
        near if near <= most => Some(near),
        _ => (word.len() >= 5 && name.contains(word)).then_some(most + 1),
    };
    let near: Vec<(usize, T)> = candidates
        .into_iter()
        .filter_map(|(name, value)| Some((distance(name)?, value)))
        .collect();
    let best = near.iter().map(|(distance, _)| *distance).min();
    near.into_iter()
        .filter(|(distance, _)| Some(*distance) == best)
        .map(|(_, value)| value)
        .collect()
}

/// "1 pod", "2 pods".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && !text.contains('.') && is_dns_name(text)
}

pub fn is_dns_name(text: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && !part.starts_with('-')
            && !part.ends_with('-')
            && part
                .bytes()
                .all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
    };
    text.len() <= 253 && text.split('.').all(is_part)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_cannot_reach_the_terminal() {
        assert_eq!(
            printable("a\x1b[2J\nb\u{9b}\u{202e}é"),
            r"a\u{1b}[2J b\u{9b}\u{202e}é"
        );
    }

    #[test]
    fn a_long_quote_is_cut_between_characters() {
        assert_eq!(quoted(&"é".repeat(500)), format!("{}...", "é".repeat(400)));
    }

    #[test]
    fn a_name_cannot_leave_its_place() {
        assert_eq!(url_encoded("../secrets?x=1"), "..%2Fsecrets%3Fx%3D1");
        assert_eq!(url_encoded(".."), "%2E%2E");
        assert_eq!(shell_word("a'; rm"), r"'a'\''; rm'");
    }

    #[test]
    fn lists_read_as_prose() {
        assert_eq!(listed(["a"]), "a");
        assert_eq!(listed(["a", "b", "c"]), "a, b and c");
        assert_eq!(listed(["a", "b", "c", "d", "e"]), "a, b, c and 2 more");
    }
}
