//! When certificates end, and whether their issuer should have renewed them by now.

use jiff::{SignedDuration, Timestamp};

/// A certificate with more time left than this is never overdue, however long its life.
const NOTICE: SignedDuration = SignedDuration::from_hours(14 * 24);
/// A certificate is overdue in the last eighth of its life. cert-manager renews with a third left, and Knative
/// with a seventh.
const LAST_PART: i32 = 8;

/// The ends of one or more certificates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expiry {
    /// When the first of the certificates expires.
    pub first: Timestamp,
    /// When the first of those that are overdue for renewal expires.
    pub overdue: Option<Timestamp>,
}

impl Expiry {
    pub fn of((not_before, not_after): (Timestamp, Timestamp), now: Timestamp) -> Self {
        let last_part = not_after.duration_since(not_before) / LAST_PART;
        let is_overdue = not_after.duration_since(now) < last_part.min(NOTICE);
        Self {
            first: not_after,
            overdue: is_overdue.then_some(not_after),
        }
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            overdue: self.overdue.into_iter().chain(other.overdue).min(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expiry(hours_old: i64, hours_left: i64) -> Expiry {
        let at = |hours| Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hours);
        Expiry::of((at(-hours_old), at(hours_left)), at(0))
    }

    #[test]
    fn a_certificate_is_overdue_by_the_share_of_its_life_that_is_gone() {
        for (hours_old, hours_left, is_overdue) in [
            (0, 1, false),
            (0, 7 * 24, false),
            (6 * 24, 24, false),
            (6 * 24 + 12, 12, true),
            (60 * 24, 30 * 24, false),
            (80 * 24, 10 * 24, true),
            (3560 * 24, 90 * 24, false),
            (3640 * 24, 10 * 24, true),
        ] {
            let overdue = expiry(hours_old, hours_left).overdue;
            assert_eq!(overdue.is_some(), is_overdue, "{hours_old} {hours_left}");
        }
    }

    #[test]
    fn a_short_lived_certificate_does_not_hide_an_overdue_ca() {
        let (leaf, ca) = (expiry(0, 1), expiry(3640 * 24, 10 * 24));
        let both = leaf.and(ca);
        assert_eq!((both.first, both.overdue), (leaf.first, Some(ca.first)));
    }
}
