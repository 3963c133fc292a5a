//! The memory of a shared segment, and safe views of the atomics in it.
//!
//! ```text
//! | probe | sleepers, withdrawn | each rank's finished round, copying | its slots | its calls |
//! ```
#![allow(unsafe_code)]

use super::reduce::LINE;
use crate::history::KEPT_CALLS;
use ringbell_transport::{MemoryHandle, SharedMemory, Worker};
use std::sync::{
    Arc,
    atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

/// The most bytes that a rank publishes in one round.
pub(crate) const PAYLOAD_BYTES: usize = 128 << 10;
/// A rank's slots, and so the rounds by which it can run ahead of its slowest reader.
pub(super) const DEPTH: usize = 4;
/// Processors fetch cache lines in pairs, so each counter has a pair to itself.
const LINE_PAIR: usize = 2 * LINE;
/// An odd number of pairs, so that the slots' first lines fall in different cache sets.
const SLOT: usize = PAYLOAD_BYTES + LINE_PAIR;
/// The segments that one process hosts. Further communicators use messages. Persistent calls
/// give up sooner, so that many of them leave room for communicators.
const MAX_HOSTED: usize = 64;

static HOSTED: AtomicUsize = AtomicUsize::new(0);

/// The start of a slot. A short payload follows in the same cache line.
#[repr(C)]
pub(super) struct Header {
    pub round: AtomicU64,
    pub call: AtomicU64,
}

/// One rank's part of the call log.
#[repr(C, align(128))]
pub(super) struct Calls {
    pub last: [AtomicU64; KEPT_CALLS],
    /// A hash of all calls on the segment so far, for those that are too old to be among `last`.
    pub hash: AtomicU64,
}

struct Mapping(SharedMemory);

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.0.handle().is_some() {
            HOSTED.fetch_sub(1, Relaxed);
        }
    }
}

/// The segment of `size` ranks, which starts out zeroed. It stays mapped while a clone lives.
#[derive(Clone)]
pub(super) struct Layout {
    start: *mut u8,
    size: usize,
    mapping: Arc<Mapping>,
}

// SAFETY: `start` points into the mapping, and only atomics are lent out.
unsafe impl Send for Layout {}
// SAFETY: as above.
unsafe impl Sync for Layout {}

impl Layout {
    fn new(memory: SharedMemory, size: usize) -> Layout {
        Layout { start: memory.as_ptr(), size, mapping: Arc::new(Mapping(memory)) }
    }

    pub fn host(worker: &Worker, size: usize, persistent: bool) -> Option<Layout> {
        if HOSTED.load(Relaxed) >= if persistent { MAX_HOSTED / 2 } else { MAX_HOSTED } {
            return None;
        }
        let bytes = slot_offset(size, size * DEPTH) + size * size_of::<Calls>();
        let memory = worker.allocate_shared(bytes, size - 1).ok()?;
        HOSTED.fetch_add(1, Relaxed);
        Some(Layout::new(memory, size))
    }

    /// Maps what the job rank `host` has got from [`Layout::host`] for the same `size`.
    pub fn map(
        worker: &mut Worker,
        size: usize,
        host: usize,
        handle: MemoryHandle,
    ) -> Option<Layout> {
        Some(Layout::new(worker.map(host, handle).ok()?, size))
    }

    pub fn handle(&self) -> Option<MemoryHandle> {
        self.mapping.0.handle()
    }

    /// The address of a word that peers read and write only to learn whether the kernel lets them.
    pub fn probe_address(&self) -> usize {
        self.start.expose_provenance() + size_of::<u64>()
    }

    /// The number of ranks that have stopped spinning, and may need a wake-up.
    #[inline]
    pub fn sleepers(&self) -> &AtomicU64 {
        // SAFETY: within the segment and aligned; all ranks use these bytes only so.
        unsafe { &*self.start.add(LINE_PAIR).cast() }
    }

    #[inline]
    pub fn last_finished(&self, rank: usize) -> &AtomicU64 {
        assert!(rank < self.size);
        // SAFETY: as above.
        unsafe { &*self.start.add((2 + rank) * LINE_PAIR).cast() }
    }

    /// Not 0 once a rank has taken back the buffers whose addresses it had published.
    pub fn withdrawn(&self) -> &AtomicU64 {
        // SAFETY: as above.
        unsafe { &*self.start.add(LINE_PAIR + LINE).cast() }
    }

    /// Not 0 while the rank may be copying to or from its peers' own buffers.
    pub fn copying(&self, rank: usize) -> &AtomicU64 {
        assert!(rank < self.size);
        // SAFETY: as above.
        unsafe { &*self.start.add((2 + rank) * LINE_PAIR + LINE).cast() }
    }

    #[inline]
    pub fn header(&self, slot: usize) -> &Header {
        assert!(slot < self.size * DEPTH);
        // SAFETY: as above.
        unsafe { &*self.start.add(slot_offset(self.size, slot)).cast() }
    }

    /// Where the payload of a slot starts, if it is `bytes` long.
    #[inline]
    pub fn payload(&self, slot: usize, bytes: usize) -> *mut u8 {
        let is_short = size_of::<Header>() + bytes <= LINE;
        let offset = if is_short { size_of::<Header>() } else { LINE_PAIR };
        self.start.wrapping_add(slot_offset(self.size, slot) + offset)
    }

    #[inline]
    pub fn calls(&self, rank: usize) -> &Calls {
        assert!(rank < self.size);
        // SAFETY: as above.
        unsafe {
            &*self.start.add(slot_offset(self.size, self.size * DEPTH)).cast::<Calls>().add(rank)
        }
    }
}

#[inline]
fn slot_offset(size: usize, slot: usize) -> usize {
    (2 + size) * LINE_PAIR + slot * SLOT
}
