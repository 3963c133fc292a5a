//! A rank's shared segment: one `memfd`, of which the other ranks of its machine map blocks.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use range_alloc::RangeAllocator;
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, ftruncate, memfd_create};
use rustix::process::{Resource, getrlimit};

use super::{FreeLog, Mapping, shared};
use crate::base::lock;

/// The offset and length of a block in its owner's segment, by which other ranks map it.
pub type MemoryHandle = [u64; 2];

/// What happens to a block's range of the file when the block is dropped.
#[derive(Clone, Copy)]
pub(super) enum Release {
    /// The range is wiped and never used again, since a peer may still write there.
    Retire,
    /// The range is wiped and reused. No peer is touching it.
    Reuse,
    /// As `Reuse`, once the users in its [header](super::shared) have gone.
    WhenUnused,
}

struct Space {
    offsets: RangeAllocator<u64>,
    file_size: u64,
    /// Blocks that this rank has dropped and other ranks still use.
    deferred: Vec<MemoryHandle>,
    /// The ranges that are never used again, joined where they touch: each end by its start.
    retired: BTreeMap<u64, u64>,
    /// How many blocks this rank has mapped.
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
        let (deferred, retired) = Default::default();
        let space = Mutex::new(Space { offsets, file_size, deferred, retired, blocks: 0 });
        let freed = FreeLog::of(file.as_fd())?;
        Ok(Arc::new(Self { file, space, freed, process: std::process::id() }))
    }

    pub(crate) fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub(super) fn blocks(&self) -> usize {
        lock(&self.space).blocks
    }

    /// Allocates zeroed pages, which take no memory until they are touched. Their range is never
    /// reused.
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
        let mut space = lock(&self.space);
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

    /// Wipes the retired neighbours again too, since their peers may have touched them since.
    fn retire(&self, retired: &mut BTreeMap<u64, u64>, [offset, len]: MemoryHandle) {
        let end = retired.remove(&(offset + len)).unwrap_or(offset + len);
        let before = retired.range(..offset).next_back().filter(|(_, end)| **end == offset);
        let start = before.map_or(offset, |(&start, _)| start);
        retired.insert(start, end);
        self.wipe([start, end - start]);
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

    /// False in a forked child, which shares the pages with the rank and must not wipe them.
    fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }
}

fn grow(file: &OwnedFd, size: u64) -> io::Result<()> {
    // Past the limit, the kernel would send SIGXFSZ.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| size > limit) {
        return Err(io::Error::other("shared memory counts as a file: raise `ulimit -f`"));
    }
    Ok(ftruncate(file, size)?)
}

/// A block of this rank's segment.
pub(crate) struct Block {
    pub(crate) mapping: Mapping,
    pub(crate) handle: MemoryHandle,
    release: Release,
    segment: Arc<Segment>,
}

impl Block {
    /// Frees the pages from offset `start` on, which is page-aligned.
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
        let space = &mut *lock(&segment.space);
        space.blocks -= 1;
        segment.reuse_deferred(space);
        match self.release {
            Release::Retire => segment.retire(&mut space.retired, self.handle),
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
