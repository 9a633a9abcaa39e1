//! Decides when a server has stalled. It does no I/O, and is told the time.

use std::time::Duration;

use tokio::time::Instant;

use crate::bundle::install::stalls::Stall;
use crate::deploy::events::Blocker;
use crate::deploy::waits::ServerState;
use crate::readiness::cause::Cause;

/// How long a server may run without answering: at first, and after something has been sent for it.
const FIRST_PATIENCE: Duration = Duration::from_secs(15);
const LATER_PATIENCE: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct StallClock {
    /// Since when it has been running unready, or been without pods.
    since: Option<Instant>,
    /// Whether it has stalled, and has not come up since.
    pub has_stalled: bool,
    /// How often it had restarted when it last stalled.
    restarts: Option<u32>,
}

impl StallClock {
    /// `is_silent`: whether a server whose pods are ready has yet to listen or to register.
    pub fn observe(
        &mut self,
        state: &ServerState,
        is_silent: bool,
        now: Instant,
    ) -> Option<(Stall, String)> {
        let patience = if self.has_stalled {
            LATER_PATIENCE
        } else {
            FIRST_PATIENCE
        };
        let is_overdue = now >= *self.since.get_or_insert(now) + patience;
        let stall = match state {
            ServerState::Refused(why) => (Stall::PodsRefused, why.clone()),
            // What was sent for it counts only from its next start.
            ServerState::Crashed { restarts, .. } if Some(*restarts) <= self.restarts => {
                return None;
            }
            ServerState::Crashed { restarts, why } => {
                self.restarts = Some(*restarts);
                (Stall::NotStarting, why.clone())
            }
            ServerState::Running { is_ready: true } if !is_silent => return self.reset(),
            ServerState::Other => return self.reset(),
            _ if !is_overdue => return None,
            ServerState::NoPods => (Stall::PodsRefused, "it has no pods".into()),
            ServerState::Running { .. } => {
                (Stall::NotStarting, "it runs and does not answer".into())
            }
        };
        (self.since, self.has_stalled) = (Some(now), true);
        Some(stall)
    }

    fn reset<T>(&mut self) -> Option<T> {
        (self.since, self.has_stalled) = (None, false);
        None
    }
}

/// Whether a wait is held by what a server does as it starts. A firewall or a wrong CA is no stall.
pub fn is_silent(blocker: &Blocker) -> bool {
    use Cause::{CaBundleMissing, ConnectionRefused, NoRules, NotRegistered};
    let mut causes = blocker.failing().filter_map(|webhook| webhook.cause);
    causes.any(|cause| {
        matches!(
            cause,
            CaBundleMissing | ConnectionRefused | NoRules | NotRegistered
        )
    })
}
