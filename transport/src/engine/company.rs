//! What the engine does for those who wait while another thread turns it: sleepers and futures.

use super::requests::Entry;
use super::{Engine, Request};
use crate::background::Alarm;

#[derive(Default)]
pub(super) struct Company {
    /// A thread may have gone to sleep since the last turn in which something happened.
    pub(super) asleep: bool,
    /// See [`Engine::was_attended`].
    pulse: u64,
}

impl Engine {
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

    /// The alarm goes off when the request, which is not done, is done or may be forsaken.
    pub(crate) fn set_alarm(&mut self, request: &Request, alarm: Alarm) {
        self.core.requests.set_alarm(request.0, alarm);
        // Whoever made calls before is now going to sleep in its executor.
        self.was_attended();
    }

    /// Sets off the alarms of the requests whose peer, which a wildcard has not, `pick` chooses.
    pub(crate) fn alert(&mut self, pick: impl Fn(Option<usize>) -> bool) {
        self.core.requests.alert(|entry: &Entry| pick(entry.peer));
    }
}
