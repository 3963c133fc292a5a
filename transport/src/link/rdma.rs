//! The link over a reliable queue pair: frames are staged in a copy of the peer's ring, and written
//! to the same offsets there.
//!
//! Work requests are numbered from 1. Few are signalled, and a completion stands for all before it.
//! The queue's entries are counted here, since not every device refuses a post too many.
#![allow(unsafe_code)]

mod transfers;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

pub use transfers::Started;

use super::Direction;
use super::nic::Queue;
use super::remote::RemoteBuffer;
use crate::base::Counters;
use crate::link::ring::{CREDIT, SLOT};
use crate::memory::{BufferRef, Pinned, Region, RegistrationCache, Run, runs};
use crate::verbs::{Access, Limits, Sge, Write};
use transfers::Transfers;

const SIGNAL_EVERY: u64 = 32;
/// Frames that are staged together take two writes when the ring wraps among them.
const FRAME_WRITES: usize = 2;

/// Where the peer's ring is.
#[derive(Clone, Copy, Debug, bincode::Encode, bincode::Decode)]
pub(crate) struct RemoteRing {
    pub(super) address: u64,
    pub(super) key: u32,
}

/// A part of a message on its way from the user's buffer into the peer's.
pub(crate) struct BulkWrite {
    source: Arc<Region>,
    target: RemoteBuffer,
    key: u32,
    unposted: Range<usize>,
    /// The last work request so far.
    last: u64,
}

pub(crate) struct RdmaLink {
    /// Dropped first, so that the device has let go of the memory below.
    queue: Queue,
    _inbound: Pinned,
    staging: Pinned,
    remote: RemoteRing,
    pins: Arc<RegistrationCache>,
    limits: Limits,

    posted: u64,
    signalled: u64,
    completed: u64,
    credit_write: u64,

    ring_slots: u64,
    /// Bytes of `staging` that are yet to be posted.
    staged: Range<usize>,
    /// Slots since the start: staged, under a signalled write, and free to be staged again.
    slots_staged: u64,
    slots_signalled: u64,
    slots_completed: u64,
    /// The signalled writes in flight, each with the `slots_signalled` that it stands for.
    signals: VecDeque<(u64, u64)>,

    transfers: Transfers,

    writes: Vec<Write>,
    sges: Vec<Sge>,
    fault: Option<String>,
    pub(super) counters: Counters,
}

impl RdmaLink {
    pub(super) fn new(
        queue: Queue,
        pins: Arc<RegistrationCache>,
        inbound: Pinned,
        staging: Pinned,
        remote: RemoteRing,
        ring_slots: usize,
    ) -> Self {
        let limits = queue.limits();
        Self {
            queue,
            _inbound: inbound,
            staging,
            remote,
            pins,
            limits,
            posted: 0,
            signalled: 0,
            completed: 0,
            credit_write: 0,
            ring_slots: ring_slots as u64,
            staged: 0..0,
            slots_staged: 0,
            slots_signalled: 0,
            slots_completed: 0,
            signals: VecDeque::with_capacity(limits.depth),
            transfers: Transfers::default(),
            writes: Vec::with_capacity(1),
            sges: Vec::with_capacity(1),
            fault: None,
            counters: Counters::default(),
        }
    }

    fn free_entries(&self) -> usize {
        self.limits.depth - (self.posted - self.completed) as usize
    }

    #[inline(never)]
    pub(super) fn has_room(&mut self, slots: usize) -> bool {
        let fits = |link: &Self| {
            link.free_entries() >= FRAME_WRITES
                && link.slots_staged + slots as u64 <= link.slots_completed + link.ring_slots
        };
        (fits(self) || {
            self.reap();
            fits(self)
        }) && self.fault.is_none()
    }

    /// Notes a frame in `staging`. Frames in a row share a write.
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
            // Room must come back before the queue or the staging ring is half used.
            let signal = self.posted + 1 - self.signalled
                >= SIGNAL_EVERY.min(self.limits.depth as u64 / 2)
                || self.slots_staged - self.slots_signalled >= self.ring_slots / 4;
            self.post_staging(staged, signal);
        }
    }

    /// Posts the credit record that `write` stages. One at a time, or an older might land last.
    pub(super) fn post_credit(&mut self, write: impl FnOnce()) {
        self.flush();
        self.reap();
        if self.completed >= self.credit_write && self.free_entries() > 0 {
            write();
            self.post_staging(CREDIT, true);
            self.credit_write = self.posted;
        }
    }

    fn post_staging(&mut self, bytes: Range<usize>, signal: bool) {
        let address = (self.staging.mapping.span().start + bytes.start) as u64;
        self.sges.push(Sge {
            address,
            length: bytes.len() as u32,
            key: self.staging.keys.local_key,
        });
        let write = self.add_write(self.remote.address + bytes.start as u64, self.remote.key, 0);
        self.writes[write].sges.end = 1;
        self.writes[write].inline = bytes.len() <= self.limits.max_inline;
        self.post(signal);
    }

    fn add_write(&mut self, address: u64, key: u32, first_sge: usize) -> usize {
        self.posted += 1;
        let sges = first_sge..first_sge;
        self.writes.push(Write {
            id: self.posted,
            sges,
            address,
            key,
            inline: false,
            signalled: false,
        });
        self.writes.len() - 1
    }

    fn post(&mut self, signal: bool) {
        self.post_as(Direction::ToPeer, signal);
    }

    /// Posts `writes` as what they are, or as reads.
    #[inline(always)]
    fn post_as(&mut self, direction: Direction, signal: bool) {
        if signal && let Some(last) = self.writes.last_mut() {
            last.signalled = true;
            (self.signalled, self.slots_signalled) = (self.posted, self.slots_staged);
            self.signals.push_back((self.posted, self.slots_staged));
        }
        self.counters.work_requests += self.writes.len() as u64;
        // SAFETY: `staging` outlives the queue. A user's buffer is lent until `is_complete` says
        // that its last write is, or until this link is dropped.
        if let Err(cause) = unsafe { self.queue.post(direction, &self.writes, &self.sges) } {
            self.fault.get_or_insert(cause);
        }
        self.writes.clear();
        self.sges.clear();
    }

    fn reap(&mut self) {
        // An unsignalled write that fails has a completion too.
        while self.completed < self.posted && self.fault.is_none() {
            match self.queue.poll() {
                Ok(None) => break,
                Ok(Some(_)) => {
                    let signal = self.signals.pop_front().expect("completions come in order");
                    (self.completed, self.slots_completed) = signal;
                    self.counters.completions += 1;
                }
                Err(cause) => self.fault = Some(cause),
            }
        }
    }

    #[inline(never)]
    pub(super) fn check(&mut self) -> Result<(), String> {
        self.reap();
        self.fault.clone().map_or(Ok(()), Err)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.completed == self.posted
    }

    pub(super) fn has_unsignalled(&self) -> bool {
        self.signalled < self.posted
    }

    /// The most of a message that one window should cover.
    pub(crate) fn chunk(&self) -> usize {
        self.pins.chunk()
    }

    /// Lets the peer write this part of a buffer, while the result lives.
    pub(crate) fn expose(&mut self, buffer: BufferRef, range: Range<usize>) -> Option<Arc<Region>> {
        self.pins.pin(buffer, range, Access::Target, &mut self.counters)
    }

    pub(crate) fn prepare(
        &mut self,
        buffer: BufferRef,
        target: RemoteBuffer,
        key: u32,
        range: Range<usize>,
    ) -> Option<BulkWrite> {
        let source = self.pins.pin(buffer, range.clone(), Access::Source, &mut self.counters)?;
        Some(BulkWrite { source, target, key, unposted: range, last: 0 })
    }

    /// Posts what the queue has room for: one write per contiguous run of the target, gathered
    /// from as many pieces as the device takes. Returns whether that was all.
    pub(crate) fn write(&mut self, buffer: BufferRef, bulk: &mut BulkWrite) -> bool {
        let Some(room) = self.room_for_chain() else {
            return false;
        };
        let runs = runs(&buffer, &bulk.target.buffer, bulk.unposted.clone());
        let keys = [bulk.source.keys.local_key, bulk.key];
        bulk.unposted.start += self.chain(runs, keys, self.limits.max_sge, room);
        self.counters.data_work_requests += self.writes.len() as u64;
        self.post(true);
        bulk.last = self.posted;
        bulk.unposted.is_empty()
    }

    /// Posts the staged frames, and tells how many work requests may follow them. Waiting for half
    /// the queue makes for long chains, and some entries are left to frames.
    fn room_for_chain(&mut self) -> Option<usize> {
        self.flush();
        let free = self.free_entries();
        (free >= self.limits.depth / 2).then(|| free.saturating_sub(FRAME_WRITES).max(1))
    }

    /// Adds up to `room` work requests for the first runs, and returns the bytes that they cover.
    fn chain(
        &mut self,
        runs: impl Iterator<Item = Run>,
        [local_key, remote_key]: [u32; 2],
        max_sge: usize,
        room: usize,
    ) -> usize {
        let (mut covered, mut target_end, mut write_len) = (0, 0, 0);
        for mut run in runs {
            while run.len > 0 {
                if run.theirs != target_end
                    || write_len == self.limits.max_message
                    || self.writes.last().is_none_or(|write| write.sges.len() == max_sge)
                {
                    if self.writes.len() == room {
                        return covered;
                    }
                    self.add_write(run.theirs as u64, remote_key, self.sges.len());
                    write_len = 0;
                }
                let len = run.len.min(self.limits.max_message - write_len);
                self.sges.push(Sge {
                    address: run.ours as u64,
                    length: len as u32,
                    key: local_key,
                });
                self.writes.last_mut().expect("one was added").sges.end += 1;
                (run.ours, run.theirs, run.len) = (run.ours + len, run.theirs + len, run.len - len);
                (target_end, write_len) = (run.theirs, write_len + len);
                covered += len;
            }
        }
        covered
    }

    pub(crate) fn is_complete(&self, bulk: &BulkWrite) -> bool {
        bulk.unposted.is_empty() && self.completed >= bulk.last
    }
}
