//! Why a text is refused.

/// The reason never quotes a value, which may be a Secret's.
#[derive(Debug)]
pub struct Fault {
    /// Counted from 1.
    pub line: u64,
    pub reason: String,
}

impl Fault {
    pub fn new(line: u64, reason: impl Into<String>) -> Self {
        Self {
            line,
            reason: reason.into(),
        }
    }
}

pub fn newlines(text: &str) -> u64 {
    text.bytes().filter(|byte| *byte == b'\n').count() as u64
}
