//! Coalescing of short messages, on a link where every post is a system call.
//!
//! When the application sends to one peer faster than the link can post, flushes are deferred so
//! that frames share a post. They leave when there are enough of them, with the next poll, or else
//! by a timer: a send that has returned never depends on a later call.

use std::time::{Duration, Instant};

use super::Connection;
use super::ring::SLOT;

/// This many messages in a row always leave at once, so that a halo exchange is never delayed.
const PROMPT_SENDS: usize = 4;
const MOST_DEFERRED_BYTES: usize = 64 << 10;

/// The sends to one peer since the endpoint last polled.
#[derive(Default)]
pub(super) struct Coalescing {
    polls: u64,
    sends: usize,
    deferred_bytes: usize,
    last_send: Option<Instant>,
    post_cost: Duration,
}

impl Coalescing {
    /// Counts a send, and returns whether its flush should be deferred.
    fn defers(&mut self, polls: u64, now: Instant, bytes: usize) -> bool {
        let quick = self.last_send.replace(now).is_some_and(|last| now - last < self.post_cost);
        let unbroken = std::mem::replace(&mut self.polls, polls) == polls;
        self.sends = if quick && unbroken { self.sends + 1 } else { 1 };
        self.deferred_bytes += SLOT + bytes;
        self.sends > PROMPT_SENDS && self.deferred_bytes < MOST_DEFERRED_BYTES
    }

    fn posted(&mut self, start: Instant, end: Instant) {
        (self.last_send, self.post_cost, self.deferred_bytes) = (Some(end), end - start, 0);
    }
}

impl Connection {
    /// Whether a flush is so costly that a send should call [`Self::flush_or_defer`] instead.
    #[inline(always)]
    pub(crate) fn coalesces(&self) -> bool {
        self.coalescing.is_some()
    }

    /// Follows the push of an eager message of `bytes`. Returns true if the caller has to flush
    /// later. `polls` changes whenever the endpoint polls.
    pub(crate) fn flush_or_defer(&mut self, polls: u64, bytes: usize) -> bool {
        let now = Instant::now();
        let defers = self.coalescing.as_mut().is_some_and(|state| state.defers(polls, now, bytes));
        if !defers {
            self.flush();
            self.coalescing.iter_mut().for_each(|state| state.posted(now, Instant::now()));
        }
        defers
    }

    pub(crate) fn flush_deferred(&mut self) {
        self.flush();
        self.coalescing.iter_mut().for_each(|state| state.deferred_bytes = 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POST: Duration = Duration::from_micros(10);

    /// The posts that 1000 sends take, with a poll of the rings after every `run` of them.
    fn posts(bytes: usize, gap: Duration, run: u64) -> usize {
        let (mut state, mut now) = (Coalescing::default(), Instant::now());
        let posted = (0..1000).filter(|send| {
            now += gap;
            let posts = !state.defers(send / run, now, bytes);
            if posts {
                state.posted(now, now + POST);
                now += POST;
            }
            posts
        });
        posted.count()
    }

    #[test]
    fn only_a_long_quick_run_of_short_messages_is_coalesced() {
        assert_eq!(posts(8, POST / 10, 1000), PROMPT_SENDS + 1);
        assert_eq!(posts(8, POST * 2, 1000), 1000);
        assert_eq!(posts(8, POST / 10, PROMPT_SENDS as u64), 1000);
        assert_eq!(posts(MOST_DEFERRED_BYTES, POST / 10, 1000), 1000);
    }
}
