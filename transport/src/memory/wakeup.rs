//! The futex on which a rank sleeps.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use rustix::thread::futex::{self, Flags};

use super::Mapping;
use crate::base::pause_point;

/// A counter in shared memory that is odd while its rank may be asleep.
///
/// A waker has just stored a frame, and puts no fence between that store and its load of the
/// counter: a fence would halve the message rate. So a rank that falls asleep in the same instant
/// can be missed. Every sleep therefore has a timeout, and the first ones are short.
#[derive(Clone, Copy)]
pub(crate) struct WakeUp<'a>(pub(crate) &'a Mapping);

impl WakeUp<'_> {
    /// Asks to be woken. Poll once more, then pass the result to `sleep`.
    pub(crate) fn arm(self) -> u32 {
        self.0.futex().fetch_or(1, SeqCst) | 1
    }

    pub(crate) fn is_armed(self) -> bool {
        self.0.futex().load(Relaxed) & 1 == 1
    }

    pub(crate) fn sleep(self, armed: u32, at_most: Duration) {
        pause_point();
        let limit = at_most.try_into().expect("sleeps are short");
        // Woken, interrupted or timed out: the caller polls again in each case.
        let _ = futex::wait(self.0.futex(), Flags::empty(), armed, Some(&limit));
    }

    /// Wakes the rank if it may be asleep.
    #[inline]
    pub(crate) fn wake(self) {
        let count = self.0.futex().load(Relaxed);
        if count & 1 == 1 {
            self.wake_sleepers(count);
        }
    }

    #[cold]
    fn wake_sleepers(self, count: u32) {
        if self.0.futex().compare_exchange(count, count.wrapping_add(1), SeqCst, Relaxed).is_ok() {
            let _ = futex::wake(self.0.futex(), Flags::empty(), i32::MAX as u32);
        }
    }
}
