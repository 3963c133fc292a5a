//! The link over an RC queue pair. Frames are built in `staging`, a registered local copy of the
//! peer's ring, and RDMA-written to the same offsets in the ring itself.
//!
//! Work requests are numbered from 1. Few are signalled, and a completion covers all before it. The
//! send queue's free entries are counted here, since not every device reports an overflow.
#![allow(unsafe_code)]

mod transfers;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::ring::{CREDIT, SLOT};
use crate::base::Counters;
use crate::memory::{BufferRef, Pinned, Region, RegistrationCache, Run};
use crate::verbs::{Access, Limits, QueuePair, Sge, WorkRequest};
use transfers::Transfers;

const SIGNAL_EVERY: u64 = 32;
/// A flush takes two writes if the ring wraps among its frames.
const FRAME_WRITES: usize = 2;

/// Where the peer's ring is.
#[derive(Clone, Copy, Debug, bincode::Encode, bincode::Decode)]
pub(crate) struct RemoteRing {
    pub(super) address: u64,
    pub(super) key: u32,
}

/// A queue pair with its completion queue: a real one, or in tests the model's.
pub(super) enum Queue {
    Verbs(QueuePair),
    #[cfg(any(test, feature = "fuzzing"))]
    Model(super::model::Queue),
}

/// Evaluates an expression with whichever kind of queue there is.
macro_rules! with_queue {
    ($either:expr, $queue:ident => $call:expr) => {
        match $either {
            Queue::Verbs($queue) => $call,
            #[cfg(any(test, feature = "fuzzing"))]
            Queue::Model($queue) => $call,
        }
    };
}
use with_queue;

pub(super) struct RdmaLink {
    /// Dropped first, so that the device no longer accesses the memory of the fields below.
    queue: Queue,
    _inbound: Pinned,
    staging: Pinned,
    remote: RemoteRing,
    cache: Arc<RegistrationCache>,
    limits: Limits,

    /// Numbers of work requests: the last that was posted, signalled, and completed.
    posted: u64,
    signalled: u64,
    completed: u64,
    /// The number of the last write of the credit record.
    credit_write: u64,

    ring_slots: u64,
    /// Bytes of `staging` that are yet to be posted.
    staged: Range<usize>,
    /// Running counts of ring slots: staged, covered by a signalled write, and covered by a
    /// completion.
    slots_staged: u64,
    slots_signalled: u64,
    slots_completed: u64,
    /// The signalled writes in flight, each with the count of slots that its completion frees.
    signals: VecDeque<(u64, u64)>,

    transfers: Transfers,

    /// The chain that is being built, and its SGEs.
    requests: Vec<WorkRequest>,
    sges: Vec<Sge>,
    failure: Option<String>,
    pub(super) counters: Counters,
}

impl RdmaLink {
    pub(super) fn new(
        queue: Queue,
        cache: Arc<RegistrationCache>,
        inbound: Pinned,
        staging: Pinned,
        remote: RemoteRing,
        ring_slots: usize,
    ) -> Self {
        let limits = with_queue!(&queue, queue => queue.limits());
        Self {
            queue,
            _inbound: inbound,
            staging,
            remote,
            cache,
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
            requests: Vec::with_capacity(1),
            sges: Vec::with_capacity(1),
            failure: None,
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
            self.poll_completions();
            fits(self)
        }) && self.failure.is_none()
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
            // Ask for a completion before the send queue or `staging` is half full.
            let signal = self.posted + 1 - self.signalled
                >= SIGNAL_EVERY.min(self.limits.depth as u64 / 2)
                || self.slots_staged - self.slots_signalled >= self.ring_slots / 4;
            self.post_staging(staged, signal);
        }
    }

    /// Posts the credit record that `write` puts in `staging`. Only one such write is in flight at
    /// a time, since an older one might otherwise arrive last.
    pub(super) fn post_credit(&mut self, write: impl FnOnce()) {
        self.flush();
        self.poll_completions();
        if self.completed >= self.credit_write && self.free_entries() > 0 {
            write();
            self.post_staging(CREDIT, true);
            self.credit_write = self.posted;
        }
    }

    fn post_staging(&mut self, bytes: Range<usize>, signal: bool) {
        let address = (self.staging.mapping.span().start + bytes.start) as u64;
        let key = self.staging.keys.local_key;
        self.sges.push(Sge { address, length: bytes.len() as u32, key });
        let write = self.add_request(self.remote.address + bytes.start as u64, self.remote.key, 0);
        self.requests[write].sges.end = 1;
        self.requests[write].inline = bytes.len() <= self.limits.max_inline;
        self.post(signal);
    }

    fn add_request(&mut self, address: u64, key: u32, first_sge: usize) -> usize {
        self.posted += 1;
        let sges = first_sge..first_sge;
        self.requests.push(WorkRequest {
            id: self.posted,
            is_read: false,
            sges,
            address,
            key,
            inline: false,
            signalled: false,
        });
        self.requests.len() - 1
    }

    /// Posts `requests` as one chain. With `signal`, the last one generates a completion.
    #[inline(always)]
    fn post(&mut self, signal: bool) {
        if signal && let Some(last) = self.requests.last_mut() {
            last.signalled = true;
            (self.signalled, self.slots_signalled) = (self.posted, self.slots_staged);
            self.signals.push_back((self.posted, self.slots_staged));
        }
        self.counters.work_requests += self.requests.len() as u64;
        let (requests, sges) = (&self.requests, &self.sges);
        // SAFETY: `staging` outlives the queue. A user's buffer stays valid until its transfer is
        // reported complete, or this link is dropped.
        let posted = with_queue!(&mut self.queue, queue => unsafe { queue.post(requests, sges) });
        if let Err(cause) = posted {
            self.failure.get_or_insert(cause);
        }
        self.requests.clear();
        self.sges.clear();
    }

    fn poll_completions(&mut self) {
        // An unsignalled write that fails has a completion too.
        while self.completed < self.posted && self.failure.is_none() {
            match with_queue!(&mut self.queue, queue => queue.poll()) {
                Ok(None) => break,
                Ok(Some(_)) => {
                    let signal = self.signals.pop_front().expect("completions come in order");
                    (self.completed, self.slots_completed) = signal;
                    self.counters.completions += 1;
                }
                Err(cause) => self.failure = Some(cause),
            }
        }
    }

    #[inline(never)]
    pub(super) fn check(&mut self) -> Result<(), String> {
        self.poll_completions();
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.completed == self.posted
    }

    pub(super) fn has_unsignalled(&self) -> bool {
        self.signalled < self.posted
    }

    /// The most of a message that one grant should cover.
    pub(super) fn chunk(&self) -> usize {
        self.cache.chunk()
    }

    /// Registers a part of a buffer for the peer to write, while the result lives.
    pub(super) fn register_target(
        &mut self,
        buffer: BufferRef,
        range: Range<usize>,
    ) -> Option<Arc<Region>> {
        self.cache.pin(buffer, range, Access::Target, &mut self.counters)
    }

    /// Posts the staged frames, and returns how many work requests may follow. None until half the
    /// send queue is free, so that each post is a long chain. Some entries are left for frames.
    fn room_for_chain(&mut self) -> Option<usize> {
        self.flush();
        let free = self.free_entries();
        (free >= self.limits.depth / 2).then(|| free.saturating_sub(FRAME_WRITES).max(1))
    }

    /// Adds up to `room` work requests, and returns the bytes that they cover. Each covers one
    /// contiguous remote range, with an SGE for each local piece.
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
                    || self.requests.last().is_none_or(|write| write.sges.len() == max_sge)
                {
                    if self.requests.len() == room {
                        return covered;
                    }
                    self.add_request(run.theirs as u64, remote_key, self.sges.len());
                    write_len = 0;
                }
                let len = run.len.min(self.limits.max_message - write_len);
                let sge = Sge { address: run.ours as u64, length: len as u32, key: local_key };
                self.sges.push(sge);
                self.requests.last_mut().expect("one was added").sges.end += 1;
                (run.ours, run.theirs, run.len) = (run.ours + len, run.theirs + len, run.len - len);
                (target_end, write_len) = (run.theirs, write_len + len);
                covered += len;
            }
        }
        covered
    }
}
