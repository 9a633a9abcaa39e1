//! What the history of one dry run comes to, and how many more of it to send at once.

use std::time::{Duration, Instant};

use super::BackendView;
use super::attempt::Attempt;
use super::call_result::{CallResult, Failure};
use crate::k8s::observation::Call;
use crate::k8s::snapshot::Server;
use crate::readiness::evidence::Record;
use crate::readiness::timing::{
    MOST_AT_ONCE, QUICK, SAMPLES_AFTER_A_FAILURE, SLOW_ANSWER, SUCCESSES, SUCCESSES_AFTER_A_RELAPSE,
};

pub struct Tally {
    pub last: CallResult,
    /// When the successes became enough.
    pub called_at: Option<Instant>,
    /// A failure stands until a proof outweighs it, even if another webhook's error hides the next result.
    pub failure: Option<(Option<usize>, Failure)>,
    /// How many calls to send next, side by side.
    pub width: usize,
    /// The counters are costly to read, so a sample ends early at an API server that they have proved.
    pub proved: Vec<String>,
}

/// `None` if nothing counts yet. What was sent before `since` does not.
pub(super) fn tally(
    view: &BackendView<'_>,
    via: Server,
    since: Option<Instant>,
    attempt: &Attempt<'_>,
    record: &Record<Call>,
) -> Option<Tally> {
    let is_sampling = view.is_sampling(via);
    // How long each success of the current run took.
    let mut run: Vec<Duration> = Vec::new();
    let mut proved = Vec::new();
    let mut needed = view.successes(via);
    let (mut called_at, mut failure, mut last, mut failed_at) = (None, None, None, None);
    let (mut failed_before, mut has_relapsed, mut may_be_overloaded) = (false, false, false);
    for observed in &record.history {
        let Call {
            advertised, moved, ..
        } = &observed.seen;
        let result = match (&last, advertised, moved) {
            (Some(called @ CallResult::Called(_)), Some(_), None) => called.clone(),
            (_, Some(_), None) => continue,
            _ => attempt.read(&observed.seen, observed.started, failed_before),
        };
        let counts = match result {
            // A failure that came back late enough was no mistake of a lagging cache.
            CallResult::Failed(..) => Some(observed.finished) >= since,
            // A success does not outweigh a failure that ran beside it.
            _ => Some(observed.started) >= since.max(failed_at),
        };
        if !counts {
            continue;
        }
        match &result {
            CallResult::Called(_) => {
                run.push(observed.took());
                proved.extend(advertised.clone());
            }
            CallResult::Busy(_) => may_be_overloaded = true,
            CallResult::Failed(index, how) => {
                failed_before |= matches!(how, Failure::Call(_));
                may_be_overloaded |=
                    !matches!(how, Failure::Call(error) if error.reason.is_on_the_way());
                has_relapsed |= !run.is_empty();
                if is_sampling {
                    needed = SAMPLES_AFTER_A_FAILURE;
                } else if has_relapsed {
                    needed = SUCCESSES_AFTER_A_RELAPSE;
                }
                (failure, failed_at) = (Some((*index, how.clone())), Some(observed.finished));
                run.clear();
            }
            CallResult::Clear => failure = None,
            CallResult::MaybeCalled(_) | CallResult::NotCalled(_) | CallResult::Forbidden(_) => {
                may_be_overloaded |= !run.is_empty();
                run.clear();
            }
        }
        if run.is_empty() {
            proved.clear();
        }
        let is_slow_proof =
            !is_sampling && !has_relapsed && run.iter().sum::<Duration>() >= SLOW_ANSWER;
        if run.len() >= needed || is_slow_proof {
            called_at.get_or_insert(observed.finished);
            failure = None;
        } else {
            called_at = None;
        }
        last = Some(result);
    }
    // Until an API server can be skipped, each call is a scrape too.
    let is_scraping = !proved.is_empty()
        && (proved.len() < SUCCESSES || !view.resolution.servers.have_own_addresses);
    Some(Tally {
        last: last?,
        called_at,
        failure,
        width: if may_be_overloaded {
            1
        } else if is_scraping {
            width(&run, needed).min(2)
        } else {
            width(&run, needed)
        },
        proved: if is_scraping { Vec::new() } else { proved },
    })
}

/// A slow webhook may have one worker, so it gets calls side by side only where many are needed, and
/// more of them only while they do not queue.
fn width(run: &[Duration], needed: usize) -> usize {
    let most = match run.iter().min().zip(run.iter().max()) {
        Some((quickest, _)) if *quickest < QUICK => MOST_AT_ONCE,
        Some((quickest, slowest)) if needed > SUCCESSES && *slowest < quickest.mul_f32(1.5) => {
            MOST_AT_ONCE.min(run.len() * 2)
        }
        _ => 1,
    };
    needed.saturating_sub(run.len()).clamp(1, most)
}
