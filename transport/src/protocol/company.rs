//! What the engine does for those who wait while another thread turns it: sleepers and futures.

use std::time::Duration;

use super::requests::{Entry, Stage};
use super::{Core, Request, Worker};
use crate::progress::{GRACE, WakerSlot};

/// About a millisecond of copying.
const LONGEST_HURRIED_COPY: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Company {
    /// A thread may have gone to sleep since the last turn in which something happened.
    pub(super) asleep: bool,
    /// See [`Worker::was_attended`].
    pulse: u64,
    /// In place of [`GRACE`].
    grace: Option<Duration>,
}

impl Core {
    /// Whether to copy this much in one go. If not, the ring or the peer does it.
    #[inline]
    pub(super) fn has_time_for(&self, bytes: usize) -> bool {
        bytes <= LONGEST_HURRIED_COPY || !self.requests.hurried
    }
}

impl Worker {
    /// The turn may have completed a sleeper's request with no peer to ring for it.
    #[cold]
    pub(super) fn wake_sleepers(&mut self) {
        self.company.asleep = false;
        self.wake_own_threads();
    }

    /// Changes whenever anybody looks at the rings.
    pub(super) fn pulse(&self) -> u64 {
        (self.peers.turns as u64).wrapping_add(self.core.counters.messages_received)
    }

    /// Whether anybody has looked at the rings since this was last asked.
    pub(crate) fn was_attended(&mut self) -> bool {
        let pulse = self.pulse();
        std::mem::replace(&mut self.company.pulse, pulse) != pulse
    }

    /// A turn of the progress thread.
    pub(crate) fn sweep_in_background(&mut self) -> bool {
        let busy = self.sweep();
        self.waits.background_turns = self.waits.background_turns.wrapping_add(1);
        self.was_attended();
        busy
    }

    pub(crate) fn hurry(&mut self) {
        self.core.requests.hurried = true;
    }

    /// The alarm goes off when the request, which is not done, is done or may be forsaken.
    pub(crate) fn set_alarm(&mut self, request: &Request, alarm: WakerSlot) {
        self.core.requests.set_alarm(request.0, alarm);
        // Whoever made calls before is now going to sleep in its executor.
        self.was_attended();
    }

    pub(crate) fn grace(&self) -> Duration {
        self.company.grace.unwrap_or(GRACE)
    }

    pub(crate) fn set_grace(&mut self, grace: Duration) {
        self.company.grace = Some(grace);
    }

    /// Until the next turn, wildcard receives are forsaken.
    pub(crate) fn desert(&mut self) {
        self.deserted = true;
    }

    pub(crate) fn has_future(&self) -> bool {
        !self.core.requests.select(Entry::has_alarm).is_empty()
    }

    pub(crate) fn awaited_wildcards(&self) -> Vec<u32> {
        let is_wildcard = |entry: &Entry| entry.stage == Stage::Posted && entry.peer.is_none();
        self.core.requests.select(|entry| is_wildcard(entry) && entry.has_alarm())
    }

    /// Their futures would be polled only after the next turn.
    pub(crate) fn fail_awaited_wildcards(&mut self) {
        self.awaited_wildcards().into_iter().for_each(|receive| self.give_up(receive));
    }

    /// Sets off every alarm.
    pub(crate) fn alert_all(&mut self) {
        self.core.requests.alert(|_| true);
    }
}
