//! A rank's shareable memory: one nameless file, which its neighbours map piece by piece.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use range_alloc::RangeAllocator;
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};

use super::{FreeLog, shared};

/// Names a block of a rank's memory to its neighbours: offset and length.
pub type MemoryHandle = [u64; 2];

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Whole pages, mapped until this is dropped.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: it hands out only atomics and raw pointers.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(crate) fn shared(file: BorrowedFd, [offset, len]: MemoryHandle) -> io::Result<Self> {
        let len = len as usize;
        // SAFETY: the kernel chooses an unused address.
        let start =
            unsafe { mmap(std::ptr::null_mut(), len, READ_WRITE, MapFlags::SHARED, file, offset)? };
        Ok(Self { start: start.cast(), len })
    }

    /// For a handle that a peer has sent. Pages past the end of a file kill whoever touches them.
    pub(crate) fn foreign(file: BorrowedFd, [offset, len]: MemoryHandle) -> io::Result<Self> {
        if offset.saturating_add(len) > rustix::fs::fstat(file)?.st_size as u64 {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Self::shared(file, [offset, len])
    }

    pub(crate) fn private(len: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses an unused address.
        let start =
            unsafe { mmap_anonymous(std::ptr::null_mut(), len, READ_WRITE, MapFlags::PRIVATE)? };
        Ok(Self { start: start.cast(), len })
    }

    /// The first byte.
    #[inline]
    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    /// The length in bytes, which is never 0.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn span(&self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len
    }

    #[inline]
    pub(crate) fn word(&self, at: usize) -> &AtomicU64 {
        assert!(at.is_multiple_of(8) && at + 8 <= self.len);
        // SAFETY: aligned, and mapped for as long as `self` is borrowed.
        unsafe { AtomicU64::from_ptr(self.start.add(at).cast()) }
    }

    #[inline]
    pub(crate) fn futex(&self) -> &AtomicU32 {
        // SAFETY: the start of a page, mapped for as long as `self` is borrowed.
        unsafe { AtomicU32::from_ptr(self.start.cast()) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: we mapped it, and nothing borrows it any more.
        let _ = unsafe { munmap(self.start.cast(), self.len) };
    }
}

/// What becomes of a block's part of the file when the block is dropped.
#[derive(Clone, Copy)]
pub(super) enum Release {
    /// It is wiped and never used again, since a peer may yet write there.
    Retire,
    /// It is wiped and serves the next block. No peer is touching it.
    Reuse,
    /// As `Reuse`, once the users in its [header](super::shared) have gone.
    WhenUnused,
}

struct Space {
    offsets: RangeAllocator<u64>,
    file_size: u64,
    /// Dropped here, and still in use by other ranks.
    deferred: Vec<MemoryHandle>,
    /// How many are mapped here.
    blocks: usize,
}

pub(crate) struct Segment {
    file: OwnedFd,
    space: Mutex<Space>,
    freed: FreeLog,
    process: u32,
}

impl Segment {
    pub(crate) fn new() -> io::Result<Arc<Self>> {
        let file = memfd_create("ringbell", MemfdFlags::CLOEXEC)?;
        let [_, file_size] = FreeLog::handle();
        grow(&file, file_size)?;
        let offsets = RangeAllocator::new(file_size..i64::MAX as u64);
        let space = Mutex::new(Space { offsets, file_size, deferred: Vec::new(), blocks: 0 });
        let freed = FreeLog::of(file.as_fd())?;
        Ok(Arc::new(Self { file, space, freed, process: std::process::id() }))
    }

    pub(crate) fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    fn space(&self) -> MutexGuard<'_, Space> {
        self.space.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn blocks(&self) -> usize {
        self.space().blocks
    }

    /// Zeroed pages, which take no memory until they are touched, and serve nothing else later.
    pub(crate) fn allocate(self: &Arc<Self>, bytes: usize) -> io::Result<Block> {
        self.allocate_with(bytes, Release::Retire)
    }

    pub(super) fn allocate_with(
        self: &Arc<Self>,
        bytes: usize,
        release: Release,
    ) -> io::Result<Block> {
        let pages = bytes.max(1).checked_next_multiple_of(rustix::param::page_size());
        let len = pages.ok_or(io::ErrorKind::OutOfMemory)? as u64;
        let mut space = self.space();
        self.reuse_deferred(&mut space);
        let range = space.offsets.allocate_range(len).map_err(|_| io::ErrorKind::OutOfMemory)?;
        let handle = [range.start, len];
        let mapping = Mapping::shared(self.file(), handle).and_then(|mapping| {
            if range.end > space.file_size {
                grow(&self.file, range.end)?;
                space.file_size = range.end;
            }
            Ok(mapping)
        });
        let mapping = mapping.inspect_err(|_| space.offsets.free_range(range))?;
        space.blocks += 1;
        Ok(Block { mapping, handle, release, segment: self.clone() })
    }

    /// Gives the pages back to the kernel. Returns whether they now read as zeros.
    fn wipe(&self, [offset, len]: MemoryHandle) -> bool {
        let free = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        fallocate(&self.file, free, offset, len).is_ok()
    }

    fn reuse(&self, offsets: &mut RangeAllocator<u64>, [offset, len]: MemoryHandle) {
        if self.wipe([offset, len]) {
            offsets.free_range(offset..offset + len);
        }
    }

    fn reuse_deferred(&self, Space { offsets, deferred, .. }: &mut Space) {
        let is_unused = |block: &mut MemoryHandle| {
            Mapping::shared(self.file(), *block).is_ok_and(|block| !shared::is_in_use(&block))
        };
        deferred.extract_if(.., is_unused).for_each(|block| self.reuse(offsets, block));
    }

    /// A forked child shares the pages with the rank, which still needs them.
    fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }
}

fn grow(file: &OwnedFd, size: u64) -> io::Result<()> {
    // The kernel would answer with a signal that kills.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| size > limit) {
        return Err(io::Error::other("shared memory counts as a file: raise `ulimit -f`"));
    }
    Ok(ftruncate(file, size)?)
}

/// A piece of our segment.
pub(crate) struct Block {
    pub(crate) mapping: Mapping,
    pub(crate) handle: MemoryHandle,
    release: Release,
    segment: Arc<Segment>,
}

impl Block {
    /// `start` is a whole number of pages.
    pub(super) fn wipe_from(&self, start: usize) {
        if self.segment.is_ours() {
            self.segment.wipe([self.handle[0] + start as u64, self.handle[1] - start as u64]);
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let segment = &self.segment;
        if !segment.is_ours() {
            return;
        }
        let space = &mut *segment.space();
        space.blocks -= 1;
        segment.reuse_deferred(space);
        match self.release {
            Release::Retire => _ = segment.wipe(self.handle),
            Release::WhenUnused if shared::is_in_use(&self.mapping) => {
                space.deferred.push(self.handle);
            }
            Release::WhenUnused => segment.reuse(&mut space.offsets, self.handle),
            Release::Reuse => {
                segment.reuse(&mut space.offsets, self.handle);
                segment.freed.push(self.handle[0]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rustix::process::{Rlimit, setrlimit};

    use super::*;
    use crate::os::in_child;

    #[test]
    fn the_limit_on_file_sizes_gives_an_error_and_no_signal() {
        let segment = Segment::new().unwrap();
        let limit = Rlimit { current: Some(1 << 20), maximum: Some(1 << 20) };
        in_child(|| {
            setrlimit(Resource::Fsize, limit).is_ok()
                && segment.allocate(1 << 20).is_err()
                && segment.allocate(1 << 19).is_ok()
        });
    }
}
