//! The first page of a segment lists the blocks that its owner has freed most recently, so that
//! other ranks can unmap them. A stale mapping only wastes address space: it shows the same part of
//! the file as a new one would.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{Mapping, MemoryHandle};

const ENTRIES: u64 = 256;

/// A count of freed blocks, and then a ring of their offsets.
pub(crate) struct FreeLog(Mapping);

impl FreeLog {
    pub(super) fn handle() -> MemoryHandle {
        [0, rustix::param::page_size() as u64]
    }

    pub(crate) fn of(segment: BorrowedFd) -> io::Result<Self> {
        Mapping::foreign(segment, Self::handle()).map(Self)
    }

    fn entry(&self, number: u64) -> &AtomicU64 {
        self.0.word(size_of::<u64>() * (1 + number % ENTRIES) as usize)
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.word(0).load(Acquire)
    }

    /// Records a freed block. Only the owner calls this, one thread at a time.
    pub(super) fn push(&self, offset: u64) {
        let count = self.count();
        self.entry(count).store(offset, Relaxed);
        self.0.word(0).store(count + 1, Release);
    }

    /// Whether the block at `offset` may have been freed since the count was `seen`.
    pub(crate) fn may_contain(&self, offset: u64, seen: u64) -> bool {
        let mut recent = (seen..self.count()).take(ENTRIES as usize);
        recent.any(|number| self.entry(number).load(Acquire) == offset)
            || self.count().wrapping_sub(seen) >= ENTRIES
    }
}
