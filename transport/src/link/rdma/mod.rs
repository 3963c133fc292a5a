//! The link over RC queue pairs, one for each rail of the connection (`lane.rs`).
//!
//! Frames are built in `staging`, a registered local copy of the peer's ring, and RDMA-written to
//! the same offsets in the ring itself. They all take the first lane. Users' buffers are striped
//! over all lanes (`transfers.rs`).
//!
//! An RDMA write wakes nobody. So an endpoint that is about to sleep writes a byte into each peer's
//! ring, and the peer's next write then carries an immediate, which generates a completion here.

mod bounce;
mod budget;
mod failover;
mod lane;
mod nic;
mod open;
mod transfers;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::ring::{CREDIT, LINK_WORDS, SLOT, Shape};
use crate::base::Counters;
use crate::memory::{Pinned, RegistrationCache};
use crate::verbs::{Opcode, Sge};
#[cfg(test)]
pub(crate) use budget::queue_bytes;
use lane::Lane;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use nic::{Nic, Queue};
pub(crate) use open::Rail;
pub(super) use open::{LocalSide, Rails, RemoteSide};
use transfers::Transfers;

const SIGNAL_EVERY: u64 = 32;
/// A flush takes two writes if the ring wraps among its frames.
const FRAME_WRITES: usize = 2;

// What a sender writes into its peer's ring, beside frames and credit. Each is one byte, which no
// write can tear.
/// How many wake-ups the sender has asked for, modulo 256.
const SLEEPS: usize = LINK_WORDS;
/// A bit for each lane that the sender has given up.
const FAILED_LANES: usize = LINK_WORDS + 8;
/// Nobody uses its value. It is the target of a bare wake-up, and both ends of a fence.
const SCRATCH: usize = LINK_WORDS + 64;

pub(super) struct RdmaLink {
    /// Those that work, or else the last to fail. They are dropped first, so that the devices no
    /// longer access the memory of the fields below.
    lanes: Vec<Lane>,
    local: LocalSide,
    staging: Pinned,
    remote: RemoteSide,
    cache: Arc<RegistrationCache>,
    /// Of both rings.
    shape: Shape,

    /// Bytes of `staging` that are yet to be posted.
    staged: Range<usize>,
    /// Running counts of ring slots: staged, and covered by a signalled write. The first lane's
    /// `confirmed` is the count that a completion has covered.
    slots_staged: u64,
    slots_signalled: u64,
    /// Numbers of work requests on the first lane: the last write of the credit record, and of a
    /// replay. Until a replay is complete, nothing in `staging` may change.
    credit_write: u64,
    replay_write: u64,
    /// A lane has failed, and `staging` has not been posted since.
    needs_replay: bool,
    /// While a port is down: the id of another lane, and the number of a write that tests it.
    probe: Option<(u8, u64)>,

    /// We have asked for a wake-up, and it has not come.
    is_armed: bool,
    /// The peer's [`SLEEPS`] when we last woke it.
    woken: u8,

    transfers: Transfers,
    pub(super) counters: Counters,
}

fn byte(ring: &Pinned, at: usize) -> u8 {
    ring.mapping.word(at).load(Relaxed).to_ne_bytes()[0]
}

fn set_byte(ring: &Pinned, at: usize, value: u8) {
    ring.mapping.word(at).store(u64::from_ne_bytes([value, 0, 0, 0, 0, 0, 0, 0]), Relaxed);
}

impl RdmaLink {
    /// Whether `staging` may be changed, and this many writes of it posted.
    #[inline]
    fn can_post(&self, writes: usize) -> bool {
        let lane = &self.lanes[0];
        lane.free_entries() >= writes
            && lane.completed >= self.replay_write
            && !self.needs_replay
            && lane.failure().is_none()
    }

    #[inline(never)]
    pub(super) fn has_room(&mut self, slots: usize) -> bool {
        let fits = |link: &Self| {
            let end = link.lanes[0].confirmed + link.shape.slots as u64;
            link.can_post(FRAME_WRITES) && link.slots_staged + slots as u64 <= end
        };
        fits(self) || {
            self.poll_completions();
            fits(self)
        }
    }

    /// Marks a frame in `staging` as waiting to be posted. Consecutive frames share a write.
    #[inline(never)]
    pub(super) fn stage(&mut self, frame: Range<usize>) {
        if self.staged.end.next_multiple_of(SLOT) != frame.start {
            self.flush();
            self.staged.start = frame.start;
        }
        self.staged.end = frame.end;
        self.slots_staged += frame.len().div_ceil(SLOT) as u64;
    }

    #[inline(never)]
    pub(super) fn flush(&mut self) {
        let staged = std::mem::take(&mut self.staged);
        if !staged.is_empty() {
            self.post_staging(staged, false);
        }
    }

    /// Posts the credit record that `write` puts in `staging`. Only one such write is in flight at
    /// a time, since an older one might otherwise arrive last.
    pub(super) fn post_credit(&mut self, write: impl FnOnce()) {
        self.flush();
        self.poll_completions();
        if self.lanes[0].completed >= self.credit_write && self.can_post(1) {
            write();
            self.post_staging(CREDIT, true);
            self.credit_write = self.lanes[0].posted;
        }
    }

    /// Writes these bytes to the peer's ring, and wakes the peer if it has asked for that.
    fn post_staging(&mut self, bytes: Range<usize>, must_signal: bool) {
        let sleeps = byte(&self.local.ring, SLEEPS);
        let wakes = std::mem::replace(&mut self.woken, sleeps) != sleeps;
        let opcode = if wakes { Opcode::WriteWithImmediate } else { Opcode::Write };
        self.add_staging(0, opcode, bytes);
        self.post_on_first_lane(must_signal);
    }

    /// Adds a work request between `staging` and the same bytes of the peer's ring.
    fn add_staging(&mut self, lane: usize, opcode: Opcode, bytes: Range<usize>) {
        let (lane, remote) = (&mut self.lanes[lane], &self.remote);
        let address = (self.staging.mapping.span().start + bytes.start) as u64;
        let (length, key) = (bytes.len() as u32, self.staging.keys.local_keys[lane.rail]);
        let target = remote.ring.wrapping_add(bytes.start as u64);
        lane.add(opcode, Sge { address, length, key }, target, remote.key.0[lane.their_rail]);
    }

    /// No frame may be staged.
    fn post_signalled(&mut self, lane: usize) {
        match lane {
            0 => self.post_on_first_lane(true),
            _ => self.lanes[lane].post(Some(0), &mut self.counters),
        }
    }

    fn post_on_first_lane(&mut self, must_signal: bool) {
        let lane = &mut self.lanes[0];
        // Ask for a completion before the send queue or `staging` is half full.
        let signals = must_signal
            || lane.posted - lane.signalled >= SIGNAL_EVERY.min(lane.limits.depth as u64 / 2)
            || self.slots_staged - self.slots_signalled >= self.shape.slots as u64 / 4;
        if signals {
            self.slots_signalled = self.slots_staged;
        }
        lane.post(signals.then_some(self.slots_staged), &mut self.counters);
    }

    /// Asks the peer for a wake-up with its next write. Where the send queue has no room, a
    /// completion will wake us, and we ask again.
    pub(super) fn arm(&mut self) {
        self.flush();
        self.take_completions();
        if !self.is_armed && self.can_post(1) {
            self.is_armed = true;
            self.counters.wake_up_requests += 1;
            set_byte(&self.staging, SLEEPS, byte(&self.staging, SLEEPS).wrapping_add(1));
            // No immediate, or two idle peers would wake each other for ever.
            self.add_staging(0, Opcode::Write, SLEEPS..SLEEPS + 1);
            self.post_on_first_lane(false);
        }
    }

    /// Wakes the peer, if it has asked for that.
    #[inline(never)]
    pub(super) fn wake(&mut self) {
        self.flush();
        if byte(&self.local.ring, SLEEPS) != self.woken && self.has_room(0) {
            self.post_staging(SCRATCH..SCRATCH + 1, false);
        }
    }

    fn poll_completions(&mut self) {
        self.lanes.iter().for_each(|lane| lane.nic.poll());
        self.take_completions();
    }

    #[inline]
    fn take_completions(&mut self) {
        for lane in &mut self.lanes {
            self.is_armed &= !lane.take_completions(&mut self.counters);
        }
        if self.lanes.len() > 1 || self.needs_replay {
            self.fail_over();
        }
    }

    /// Takes the completions that the last poll of the ports has found, and fails once every lane has.
    #[inline(never)]
    pub(super) fn check(&mut self) -> Result<(), String> {
        self.take_completions();
        match &self.lanes[..] {
            [last] => last.failure().cloned().map_or(Ok(()), Err),
            _ => Ok(()),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.lanes[0].completed == self.lanes[0].posted && !self.needs_replay
    }

    pub(super) fn has_unsignalled(&self) -> bool {
        self.lanes[0].signalled < self.lanes[0].posted
    }
}
