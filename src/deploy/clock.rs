//! The time for which writes may be held, in all. It runs only while one is, so a slow hook, or a
//! long run of releases, uses none of it.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::engine::until;

/// Once the time is spent, how long failed calls are still repeated. A rollback that restores a
/// webhook's configuration meets the API server's old copy of it for a moment.
const GRACE: Duration = Duration::from_secs(3);

pub struct Clock {
    /// As of `since`. `None` is for ever.
    left: Cell<Option<Duration>>,
    since: Cell<Instant>,
    holds: Cell<usize>,
    spent: CancellationToken,
    grace_ends: Cell<Option<Instant>>,
}

struct Running<'a>(&'a Clock);

impl Clock {
    pub fn new(limit: Option<Duration>) -> Self {
        Self {
            left: Cell::new(limit),
            since: Cell::new(Instant::now()),
            holds: Cell::new(0),
            spent: CancellationToken::new(),
            grace_ends: Cell::new(None),
        }
    }

    fn start(&self) -> Running<'_> {
        if self.holds.replace(self.holds.get() + 1) == 0 {
            self.since.set(Instant::now());
        }
        Running(self)
    }

    /// For a write that is under way, whose answer must not be lost however late it is.
    pub async fn counting<T>(&self, write: impl Future<Output = T>) -> T {
        let _running = self.start();
        write.await
    }

    /// `None` if the time runs out first.
    pub async fn within<T>(&self, hold: impl Future<Output = T>) -> Option<T> {
        let _running = self.start();
        let deadline = self.left.get().map(|left| self.since.get() + left);
        tokio::select! {
            biased;
            () = self.spent.cancelled() => None,
            () = until(deadline) => {
                self.stop();
                None
            }
            done = hold => Some(done),
        }
    }

    /// Ends every hold, now and from now on.
    pub fn stop(&self) {
        self.spent.cancel();
    }

    pub fn is_spent(&self) -> bool {
        self.spent.is_cancelled()
    }

    /// The grace begins with the first call.
    pub fn has_grace(&self) -> bool {
        let ends = self.grace_ends.get().unwrap_or(Instant::now() + GRACE);
        self.grace_ends.set(Some(ends));
        Instant::now() < ends
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let Clock {
            left, since, holds, ..
        } = self.0;
        holds.set(holds.get() - 1);
        if holds.get() == 0 {
            let used = since.get().elapsed();
            left.set(left.get().map(|left| left.saturating_sub(used)));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_held_time_counts_and_holds_at_once_count_once() {
        let seconds = |count| sleep(Duration::from_secs(count));
        let clock = Clock::new(Some(Duration::from_secs(10)));
        let both = tokio::join!(clock.within(seconds(6)), clock.within(seconds(6)));
        assert_eq!(both, (Some(()), Some(())));
        seconds(100).await;
        let started = Instant::now();
        assert_eq!(clock.within(seconds(5)).await, None);
        assert_eq!(started.elapsed().as_secs(), 4);
        assert!(clock.is_spent() && clock.has_grace());
        seconds(3).await;
        assert!(!clock.has_grace());
    }
}
