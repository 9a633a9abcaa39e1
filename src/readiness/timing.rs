//! Every threshold and pause that decides when the gate acts. The only user of `backoff`.

use std::time::Duration;

use backoff::ExponentialBackoffBuilder;
use backoff::backoff::Backoff;

/// After a configuration appears or changes what it matches: the API servers' caches lag. It is cut
/// short where `judge::loading` sees that they have caught up.
pub const SETTLE: Duration = Duration::from_secs(1);
/// After a Service's ready endpoints change. kube-proxy waits up to a second between writes, and a
/// write takes time.
pub const REROUTE: Duration = Duration::from_millis(1500);
/// Evidence older than this is gathered again before the gate opens on it.
pub const FRESH: Duration = Duration::from_secs(1);
/// Once a request has been out this long, other probes look for the reason.
pub const SLOW: Duration = Duration::from_secs(1);
/// A request that is still out after this long is a finding, though a late success still counts.
pub const HANG: Duration = Duration::from_secs(3);
/// How long the API server gives a write, with all of its webhooks.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(34);

/// A webhook that answers within this time is sent calls side by side.
pub const QUICK: Duration = Duration::from_millis(100);
/// Successes that have taken this long are enough, unless API servers are being sampled. After a review
/// that did, the rest go side by side.
pub const SLOW_ANSWER: Duration = Duration::from_secs(2);

/// How many successes in a row make a proof. Each may go to another replica.
pub const SUCCESSES: usize = 3;
/// A failure after a success suggests that the replicas differ.
pub const SUCCESSES_AFTER_A_RELAPSE: usize = 12;
/// At an address that may hide several API servers. One bad server among three is missed by one
/// gate in 17,000.
pub const SAMPLES: usize = 24;
/// A gate that has met a failure tries again until its deadline, so each try must be far less likely
/// to be lucky: one in 11 million.
pub const SAMPLES_AFTER_A_FAILURE: usize = 40;
/// The most requests that one backend gets side by side.
pub const MOST_AT_ONCE: usize = 8;

/// How often a question is judged again while probes are out, since a long silence is a finding too.
pub const BUSY_TICK: Duration = Duration::from_millis(250);
pub const IDLE_TICK: Duration = Duration::from_secs(1);
/// How long `check` waits for its diagnosis, which begins only once the cause is known.
pub const DIAGNOSIS_TIME: Duration = Duration::from_secs(5);
/// How long a report may wait for its diagnosis once the deadline has passed.
pub const DIAGNOSIS_GRACE: Duration = Duration::from_millis(250);
/// How long watches and evidence outlast the last question that needed them.
pub const LINGER: Duration = Duration::from_secs(10);
/// How long `wait` lets a missing permission arrive, when nothing else keeps the gate shut.
pub const LATE_RBAC: Duration = Duration::from_secs(5);
/// A probe that has not run for this long is forgotten.
pub const FORGET: Duration = Duration::from_secs(120);
/// Under `watch`, what is not repeated in each round is tried or read again after this many.
pub const ROUNDS_KEPT: u32 = 20;

/// A refused connection costs neither side anything.
pub const AFTER_REFUSAL: Curve = Curve::new(10, 1.005, 1000);
pub const AFTER_BAD_REVIEW: Curve = Curve::new(50, 1.03, 1000);
/// The first two repeats, where only a lagging cache would explain a failure.
pub const AFTER_CACHE_LAG: Curve = Curve::new(25, 6.0, 1000);
/// Each of these lands in the audit log.
pub const AFTER_REQUEST: Curve = Curve::new(1000, 1.08, 5000);
pub const AFTER_READ_ERROR: Curve = Curve::new(100, 1.5, 3000);
/// RBAC that arrives late does so within seconds. After that it is probably just not granted.
pub const AFTER_FORBIDDEN: Curve = Curve::new(250, 1.3, 20_000);
/// Between the tries of a write that the API server could not take.
pub const AFTER_FAILED_WRITE: Curve = Curve::new(25, 1.4, 1000);
/// For what cannot be watched.
pub const POLL: Curve = Curve::new(250, 1.2, 5000);

/// Pauses that grow with each attempt.
#[derive(Clone, Copy, Debug)]
pub struct Curve {
    first: Duration,
    growth: f64,
    longest: Duration,
}

impl Curve {
    const fn new(first_millis: u64, growth: f64, longest_millis: u64) -> Self {
        Self {
            first: Duration::from_millis(first_millis),
            growth,
            longest: Duration::from_millis(longest_millis),
        }
    }

    /// The pause after this many earlier ones.
    pub fn pause(self, earlier: u32) -> Duration {
        let mut backoff = ExponentialBackoffBuilder::new()
            .with_initial_interval(self.first)
            .with_multiplier(self.growth)
            .with_max_interval(self.longest)
            .with_randomization_factor(0.0)
            .with_max_elapsed_time(None)
            .build();
        for _ in 0..earlier {
            if backoff
                .next_backoff()
                .is_none_or(|pause| pause >= self.longest)
            {
                break;
            }
        }
        backoff.current_interval
    }

    /// Up to a fifth more, so that many gates do not all come back to a restarted API server at once.
    pub fn jittered(self, earlier: u32) -> Duration {
        let pause = self.pause(earlier);
        let mut backoff = ExponentialBackoffBuilder::new()
            .with_initial_interval(pause.mul_f64(1.1))
            .with_randomization_factor(0.09)
            .build();
        backoff.next_backoff().unwrap_or(pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grows_to_its_limit() {
        let curve = Curve::new(100, 2.0, 1000);
        for (earlier, millis) in [(0, 100), (2, 400), (9, 1000), (u32::MAX, 1000)] {
            assert_eq!(curve.pause(earlier).as_millis(), millis);
            assert!((millis..=millis * 6 / 5).contains(&curve.jittered(earlier).as_millis()));
        }
    }
}
