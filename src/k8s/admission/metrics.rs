//! Reads the API server's webhook counters out of `/metrics`, a line at a time.

use std::io::{self, BufRead, Read};

use crate::k8s::observation::{Count, Counters, Scrape};
use crate::k8s::webhook::Kind;

const LONGEST_LINE: u64 = 64 << 10;

const WEBHOOK_SERIES: &str = "apiserver_admission_webhook_";

impl Scrape {
    /// Series come in the order of their names. If a header has said when the process `started`,
    /// nothing past the webhooks' own is needed, and that is nine tenths of the page.
    pub fn read(mut input: impl BufRead, started: Option<String>) -> io::Result<Self> {
        let (mut scrape, mut line) = (Self::default(), Vec::new());
        while input
            .by_ref()
            .take(LONGEST_LINE)
            .read_until(b'\n', &mut line)?
            > 0
        {
            if line.len() as u64 == LONGEST_LINE {
                let why = format!(
                    "a line of /metrics is longer than the limit of {} KiB",
                    LONGEST_LINE >> 10
                );
                return Err(io::Error::new(io::ErrorKind::InvalidData, why));
            }
            let text = String::from_utf8_lossy(&line);
            if let Some(started) = &started
                && *text > *WEBHOOK_SERIES
                && !text.starts_with(WEBHOOK_SERIES)
            {
                scrape.started.clone_from(started);
                break;
            }
            scrape.read_line(&text);
            line.clear();
        }
        Ok(scrape)
    }

    fn read_line(&mut self, line: &str) {
        if let Some(time) = line.strip_prefix("process_start_time_seconds ") {
            self.started = time.trim().into();
        } else if let Some(series) = line.strip_prefix(WEBHOOK_SERIES) {
            self.count(series);
        }
    }

    fn count(&mut self, series: &str) -> Option<()> {
        let (metric, rest) = series.split_once('{')?;
        let (labels, value) = rest.rsplit_once("} ")?;
        // A webhook's name is a DNS name, so no value that matters holds a comma or a quote.
        let label = |key: &str| {
            labels
                .split(',')
                .find_map(|l| l.strip_prefix(key)?.strip_prefix("=\"")?.strip_suffix('"'))
        };
        let answered = match metric {
            // A call that fails open is not "rejected" either, but has the code of its failure.
            "request_total" if label("rejected")? == "false" => label("code")? == "200",
            "rejection_count" => label("error_type")? == "no_error",
            "fail_open_count" => false,
            _ => return None,
        };
        let kind = if label("type")? == "admit" {
            Kind::Mutating
        } else {
            Kind::Validating
        };
        let value = value.trim().parse::<f64>().ok()? as u64;
        let count = self
            .counters
            .entry((kind, label("name")?.into()))
            .or_default();
        let total = if answered {
            &mut count.answered
        } else {
            &mut count.failed
        };
        *total = total.saturating_add(value);
        Some(())
    }

    /// The counters that moved, or `None` if another process gave the earlier scrape.
    pub fn since(&self, earlier: &Self) -> Option<Counters> {
        let moved = self.counters.iter().map(|(key, now)| {
            let then = earlier.counters.get(key).copied().unwrap_or_default();
            (
                key.clone(),
                Count {
                    answered: now.answered.saturating_sub(then.answered),
                    failed: now.failed.saturating_sub(then.failed),
                },
            )
        });
        (self.started == earlier.started).then(|| {
            moved
                .filter(|(_, count)| *count != Count::default())
                .collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scrape(started: u32, good: &str, bad: u32) -> Scrape {
        let text = format!(
            r#"apiserver_admission_webhook_request_total{{code="200",name="a.b.c",operation="CREATE",rejected="false",type="admit"}} {good}
apiserver_admission_webhook_request_total{{code="503",name="a.b.c",operation="CREATE",rejected="false",type="validating"}} {bad}
process_start_time_seconds {started}"#
        );
        Scrape::read(text.as_bytes(), None).unwrap()
    }

    #[test]
    fn a_line_without_an_end_is_refused() {
        let error = Scrape::read(io::BufReader::new(io::repeat(b'x')), None).unwrap_err();
        assert!(error.to_string().contains("limit of 64 KiB"), "{error}");
    }

    #[test]
    fn failing_open_is_no_success() {
        let moved = scrape(1, "1.000001e+06", 7)
            .since(&scrape(1, "1e+06", 5))
            .unwrap();
        assert_eq!(
            moved[&(Kind::Mutating, "a.b.c".into())],
            Count {
                answered: 1,
                failed: 0
            }
        );
        assert_eq!(
            moved[&(Kind::Validating, "a.b.c".into())],
            Count {
                answered: 0,
                failed: 2
            }
        );
    }

    #[test]
    fn two_api_servers_are_not_compared() {
        assert_eq!(scrape(2, "9", 0).since(&scrape(1, "1", 0)), None);
    }
}
