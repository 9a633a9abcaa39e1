//! Pauses between retries, growing and with jitter. The only user of `backoff`.

use std::time::Duration;

use backoff::ExponentialBackoffBuilder;
use backoff::backoff::Backoff;

#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    first: Duration,
    growth: f64,
    longest: Duration,
}

impl Schedule {
    pub const fn new(first_millis: u64, growth: f64, longest_millis: u64) -> Self {
        Self {
            first: Duration::from_millis(first_millis),
            growth,
            longest: Duration::from_millis(longest_millis),
        }
    }

    /// The pause after this many earlier attempts: never less than `first`, and up to a fifth over the curve.
    pub fn pause(self, attempts: u32) -> Duration {
        let grown = self.first.as_secs_f64() * self.growth.powf(attempts.into());
        let curve = Duration::from_secs_f64(grown.min(self.longest.as_secs_f64()));
        let mut backoff = ExponentialBackoffBuilder::new()
            .with_initial_interval(curve.mul_f64(1.1))
            .with_randomization_factor(0.09)
            .with_max_elapsed_time(None)
            .build();
        backoff.next_backoff().unwrap_or(curve)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grows_to_its_limit() {
        let schedule = Schedule::new(100, 2.0, 1000);
        for (attempts, least) in [(0, 100), (2, 400), (9, 1000), (u32::MAX, 1000)] {
            assert!(
                (least..=least * 6 / 5).contains(&schedule.pause(attempts).as_millis()),
                "{attempts}"
            );
        }
    }
}
