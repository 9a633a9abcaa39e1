//! Durations as kubectl and Helm spell them.

use std::time::Duration;

use jiff::SignedDuration;

/// Far beyond any wait, and small enough to add to a clock reading.
pub const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// Reads `90s`, `1m30s`, `1.5h`, `250ms` or `0`.
pub fn parse(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    if !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit()) {
        return Err(format!("it needs a unit, as in {text}s"));
    }
    let signed: SignedDuration = text.parse().map_err(|_| "write it like 30s, 4m or 1m30s")?;
    match Duration::try_from(signed) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err("it is longer than a year".into()),
        Err(_) => Err("it is negative".into()),
    }
}

/// The duration in the one or two units that a reader cares about.
pub fn spoken(duration: Duration) -> String {
    match duration.as_secs() {
        0 if !duration.is_zero() => format!("{}ms", duration.as_millis()),
        s @ 0..60 => format!("{s}s"),
        s @ 60..3600 if s % 60 == 0 => format!("{}m", s / 60),
        s @ 60..3600 => format!("{}m{}s", s / 60, s % 60),
        s @ 3600..172_800 => format!("{}h", s / 3600),
        s => format!("{}d", s / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_go_durations() {
        for (text, millis) in [
            ("0", 0),
            ("0s", 0),
            ("250ms", 250),
            ("1.5s", 1500),
            ("5m0s", 300_000),
            ("1h1m", 3_660_000),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn says_what_is_wrong() {
        for (text, reason) in [
            ("30", "as in 30s"),
            ("-1s", "negative"),
            ("soon", "like 30s"),
            ("", "like 30s"),
            ("99999h", "year"),
        ] {
            assert!(parse(text).unwrap_err().contains(reason), "{text}");
        }
    }
}
