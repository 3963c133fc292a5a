//! One turn of the engine.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Worker;
use crate::connect::Departure;

const TURNS_TO_COOL: usize = 1024;
const SPINS_PER_COLD_POLL: usize = 8;

impl Worker {
    /// Polls the channels in use and one of the others, and returns whether anything happened.
    #[inline]
    pub fn progress(&mut self) -> bool {
        self.turn(1)
    }

    /// A turn of a wait that spins. The next follows at once, so few need look at a quiet channel.
    #[inline]
    pub(crate) fn spin(&mut self) -> bool {
        self.turn(SPINS_PER_COLD_POLL)
    }

    /// `period` is a power of two.
    #[inline]
    fn turn(&mut self, period: usize) -> bool {
        let mut busy = self.take_events() | std::mem::take(&mut self.stirred);
        (self.deserted, self.stalled) = (false, false);
        self.flush_held();
        if !self.peers.streams.is_empty() {
            busy |= self.read_streams();
        }
        let mut next = 0;
        // A channel that fails leaves the list, and the one that is then skipped has the next turn.
        while let Some(&rank) = self.peers.hot.get(next) {
            busy |= self.poll(rank);
            next += 1;
        }
        self.peers.turns = self.peers.turns.wrapping_add(1);
        if self.peers.hot.len() < self.peers.open.len() && self.peers.turns & (period - 1) == 0 {
            busy |= self.poll_cold((self.peers.turns >> period.ilog2()) % self.peers.open.len());
        }
        if self.peers.turns.is_multiple_of(TURNS_TO_COOL) {
            self.peers.cool(|rank| self.core.requests.involve(rank));
            self.unmap_freed();
        }
        self.spread_failure();
        if self.core.unexpected.congested() {
            self.watch_congestion(std::time::Instant::now());
        }
        if self.core.requests.tasks.any_ready() {
            busy |= self.advance_ready_tasks();
        }
        self.drop_released_owners();
        if busy && self.company.asleep {
            self.wake_sleepers();
        }
        busy
    }

    /// A turn that polls every channel.
    pub(crate) fn sweep(&mut self) -> bool {
        let mut busy = false;
        if self.peers.hot.len() < self.peers.open.len() {
            (0..self.peers.open.len()).for_each(|index| busy |= self.poll_cold(index));
        }
        self.stirred |= busy;
        busy = self.progress();
        self.company.asleep |= !busy;
        busy
    }

    #[inline(always)]
    fn poll(&mut self, rank: usize) -> bool {
        let Some(channel) = self.peers.channel(rank) else {
            return false;
        };
        channel.poll(&mut self.core).unwrap_or_else(|fault| {
            self.lose(rank, Departure::Died(fault));
            true
        })
    }

    #[inline(never)]
    fn poll_cold(&mut self, index: usize) -> bool {
        let Some(&rank) = self.peers.open.get(index) else {
            return false;
        };
        let busy = self.peers.channel(rank).is_some_and(|channel| !channel.hot) && self.poll(rank);
        if busy {
            self.peers.warm(rank);
        }
        busy
    }

    #[inline]
    pub(crate) fn drop_released_owners(&mut self) {
        while let Some(owner) = self.core.requests.released_owners.pop() {
            // A panic must not unwind through a caller whose own buffer is still lent.
            let _ = catch_unwind(AssertUnwindSafe(|| drop(owner)));
        }
    }
}
