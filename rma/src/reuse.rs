//! When an origin keeps a shared lock past its unlock. In a loop of lock, access and unlock, the lock
//! is otherwise most of the work requests and half of the round trips.
//!
//! Only locks of the device are kept, and only for a short time, after which the origin's service
//! releases them. So a writer needs no message to get one back.

use crate::LockKind;
use std::time::{Duration, Instant};

/// A lock is kept after this many in a row, each within `LONGEST_GAP` of the last unlock.
const STREAK: u32 = 4;
const LONGEST_GAP: Duration = Duration::from_micros(50);
/// From its first unlock. Reuse does not extend it, or a writer could starve.
const KEEP_FOR: Duration = Duration::from_micros(250);

/// What a new request finds of the last lock.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Found {
    Nothing,
    Reusable,
    /// The caller must release it.
    Stale,
}

/// What becomes of a lock at its unlock.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Unlocked {
    Released,
    /// The caller must see to it that [`LockReuse::expire`] is called in time.
    NewlyKept,
    StillKept,
}

/// One origin's locks on one target.
#[derive(Default)]
pub(crate) struct LockReuse {
    streak: u32,
    unlocked_at: Option<Instant>,
    kept_until: Option<Instant>,
    in_use: bool,
}

impl LockReuse {
    pub fn lock(&mut self, kind: LockKind, now: Instant) -> Found {
        let shared = kind == LockKind::Shared;
        let soon = self.unlocked_at.take().is_some_and(|at| now - at <= LONGEST_GAP);
        self.streak = if shared && soon { STREAK.min(self.streak + 1) } else { 0 };
        self.in_use = true;
        match self.kept_until.take_if(|until| !shared || now >= *until) {
            Some(_) => Found::Stale,
            None if self.kept_until.is_some() => Found::Reusable,
            None => Found::Nothing,
        }
    }

    pub fn unlock(&mut self, now: Instant) -> Unlocked {
        (self.in_use, self.unlocked_at) = (false, Some(now));
        match self.kept_until.take_if(|until| now >= *until) {
            None if self.kept_until.is_some() => Unlocked::StillKept,
            None if self.streak == STREAK => {
                self.kept_until = Some(now + KEEP_FOR);
                Unlocked::NewlyKept
            }
            _ => Unlocked::Released,
        }
    }

    pub fn is_kept(&self, now: Instant) -> bool {
        self.kept_until.is_some_and(|until| now < until)
    }

    /// Stops keeping a lock that is not in use, and returns whether the caller must release one.
    pub fn expire(&mut self) -> bool {
        !self.in_use && self.kept_until.take().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of locks that the device has to take for 1,000 epochs, one in each `period`.
    fn taken(kind: LockKind, period: Duration) -> usize {
        let (mut reuse, start, mut held) = (LockReuse::default(), Instant::now(), false);
        let takes = |&epoch: &u32| {
            let now = start + period * epoch;
            let found = reuse.lock(kind, now);
            assert_eq!(found != Found::Nothing, held);
            assert!(!reuse.expire(), "it is in use");
            held = reuse.unlock(now) != Unlocked::Released;
            found != Found::Reusable
        };
        (0..1000).filter(takes).count()
    }

    #[test]
    fn only_a_tight_loop_of_shared_locks_reuses_them_and_not_for_ever() {
        assert_eq!(taken(LockKind::Shared, KEEP_FOR / 100), STREAK as usize + 10);
        assert_eq!(taken(LockKind::Shared, 2 * LONGEST_GAP), 1000);
        assert_eq!(taken(LockKind::Exclusive, KEEP_FOR / 100), 1000);
    }
}
