//! Makes up a string that a regular expression matches.

use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};

const LONGEST: usize = 4096;

/// A string of `least` characters or a few more. `variant` picks among several, for lists that must be unique.
pub fn matching(pattern: &str, least: usize, variant: usize) -> Option<String> {
    // Go's `\d`, `\w` and `\s` are ASCII, as they are here without Unicode.
    let parse = |unicode: bool| {
        ParserBuilder::new()
            .unicode(unicode)
            .utf8(false)
            .nest_limit(64)
            .build()
            .parse(pattern)
            .ok()
    };
    let hir = parse(false).or_else(|| parse(true))?;
    let shortest = Writer {
        text: Vec::new(),
        spare: 0,
        variant,
    }
    .finish(&hir)?;
    let spare = least.saturating_sub(shortest.chars().count());
    let text = Writer {
        text: Vec::new(),
        spare,
        variant,
    }
    .finish(&hir)?;
    // A pattern that is open at its end matches with anything after it.
    let open_ended = hir.properties().look_set_suffix().is_empty();
    Some(if open_ended {
        format!("{text:a<least$}")
    } else {
        text
    })
}

struct Writer {
    text: Vec<u8>,
    /// How many characters optional repetitions should still add.
    spare: usize,
    variant: usize,
}

impl Writer {
    fn finish(mut self, hir: &Hir) -> Option<String> {
        self.write(hir)?;
        String::from_utf8(self.text).ok()
    }

    fn write(&mut self, hir: &Hir) -> Option<()> {
        match hir.kind() {
            HirKind::Empty | HirKind::Look(_) => {}
            HirKind::Literal(literal) => self.text.extend(&literal.0),
            HirKind::Class(class) => {
                let holds = |c: char| match class {
                    Class::Unicode(class) => class
                        .iter()
                        .any(|range| (range.start()..=range.end()).contains(&c)),
                    Class::Bytes(class) => class
                        .iter()
                        .any(|range| (range.start()..=range.end()).contains(&(c as u8))),
                };
                let plainest_first = ('a'..='z').chain('1'..='9').chain(' '..='~');
                let choices: Vec<char> = plainest_first.filter(|c| holds(*c)).collect();
                self.text
                    .push(*choices.get(self.variant.checked_rem(choices.len())?)? as u8);
            }
            HirKind::Capture(group) => self.write(&group.sub)?,
            HirKind::Concat(parts) => parts.iter().try_for_each(|part| self.write(part))?,
            HirKind::Alternation(branches) => {
                let is_empty = |branch: &&Hir| branch.properties().maximum_len() == Some(0);
                let mut filled = branches.iter().filter(|branch| !is_empty(branch)).cycle();
                self.write(filled.nth(self.variant).or(branches.first())?)?;
            }
            HirKind::Repetition(repeat) => {
                let width = repeat.sub.properties().minimum_len()?;
                let least = if width == 0 {
                    repeat.min.min(1)
                } else {
                    repeat.min
                };
                (0..least).try_for_each(|_| self.write(&repeat.sub))?;
                for _ in least..repeat.max.unwrap_or(u32::MAX) {
                    let before = self.text.len();
                    if self.spare == 0 {
                        break;
                    }
                    self.spare = self.spare.saturating_sub(width);
                    self.write(&repeat.sub)?;
                    if self.text.len() == before {
                        break;
                    }
                }
            }
        }
        (self.text.len() <= LONGEST).then_some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_the_plainest_match() {
        for (pattern, least, expected) in [
            (r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", 4, Some("aaaa")),
            (r"^(\d+(ms|s|m|h))+$", 1, Some("1ms")),
            (r"^v\d{1,2}\.\d+$", 0, Some("v1.1")),
            (r"^https?://", 10, Some("https://aa")),
            (r"^$|^[A-Z]{3}$", 1, Some("AAA")),
            (r"^(a{1000}){1000}$", 0, None),
            (r"(", 0, None),
        ] {
            assert_eq!(
                matching(pattern, least, 0).as_deref(),
                expected,
                "{pattern}"
            );
        }
    }
}
