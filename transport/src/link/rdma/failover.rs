//! Moving the traffic of a lane that has failed to the others.
//!
//! It is not known which of the lane's last work requests were carried out, so all are repeated.
//! That is harmless: a chunk is copied again before anybody has been told that it is complete, and
//! the peer's ring gets bytes that it has or should have. The peer takes a frame by its position, so
//! it takes none twice. An atomic could not be repeated, so only a connection of one lane does any.

use super::{FAILED_LANES, FRAME_WRITES, Lane, RdmaLink, SCRATCH, SLEEPS, byte, set_byte};
use crate::verbs::Opcode;

impl RdmaLink {
    /// Drops the lanes that have failed, but for the last.
    #[inline(never)]
    pub(super) fn fail_over(&mut self) {
        while self.lanes.len() > 1
            && let Some(index) = self.failed_lane()
        {
            self.drop_lane(index);
        }
        if self.needs_replay && self.lanes[0].free_entries() >= FRAME_WRITES {
            self.replay();
        }
    }

    fn failed_lane(&mut self) -> Option<usize> {
        // The peer has destroyed its end of these, so waiting for our retries would only lose time.
        let given_up = byte(&self.local.ring, FAILED_LANES);
        let has_failed = |lane: &Lane| lane.failure().is_some() || given_up >> lane.id & 1 == 1;
        self.lanes.iter().position(has_failed).or_else(|| {
            let down = self.lanes.iter().position(|lane| lane.nic.is_down());
            self.probe = self.probe.filter(|_| down.is_some());
            down.filter(|_| self.another_lane_works())
        })
    }

    /// Whether a write has got through since a port was found down. Without that proof the two ends
    /// could give up different lanes, in an outage that the retries would have outlasted.
    #[cold]
    fn another_lane_works(&mut self) -> bool {
        let Some(index) = self.lanes.iter().position(|lane| !lane.nic.is_down()) else {
            return false;
        };
        self.flush();
        let lane = &self.lanes[index];
        if let Some((_, write)) = self.probe.filter(|(id, _)| *id == lane.id) {
            return write <= lane.completed;
        }
        if lane.free_entries() > FRAME_WRITES && !self.needs_replay {
            self.probe = Some((lane.id, lane.posted + 1));
            self.add_staging(index, Opcode::Write, SCRATCH..SCRATCH + 1);
            self.post_signalled(index);
        }
        false
    }

    #[cold]
    fn drop_lane(&mut self, index: usize) {
        let lane = self.lanes.remove(index);
        let device = lane.nic.device().map(ToString::to_string);
        tracing::warn!(device, cause = lane.failure(), "a rail failed, and its traffic moves");
        self.counters.failovers += 1;
        self.probe = None;
        self.transfers.repeat_chunks_of(lane.id);
        set_byte(&self.staging, FAILED_LANES, byte(&self.staging, FAILED_LANES) | 1 << lane.id);
        // A request for a wake-up, or the wake-up, may have been lost.
        (self.needs_replay, self.is_armed) = (true, false);
        self.woken = byte(&self.local.ring, SLEEPS).wrapping_sub(1);
    }

    /// Writes all of `staging` to the peer's ring: the frames, the credit, and the failed lanes.
    #[cold]
    fn replay(&mut self) {
        let (middle, end) = (self.shape.bytes() / 2, self.shape.bytes());
        self.staged = 0..0;
        self.post_staging(0..middle, false);
        self.post_staging(middle..end, true);
        self.needs_replay = false;
        (self.replay_write, self.credit_write) = (self.lanes[0].posted, self.lanes[0].posted);
    }
}
