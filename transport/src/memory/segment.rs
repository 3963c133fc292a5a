//! A rank's shareable memory: one nameless file, which its neighbours map piece by piece.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};

/// Names a block of a rank's memory to its neighbours: offset and length.
pub type MemoryHandle = [u64; 2];

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Whole pages, mapped until this is dropped.
#[derive(Debug)]
pub struct Mapping {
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
    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    /// The length in bytes, which is never 0.
    #[inline]
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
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

pub(crate) struct Segment {
    file: OwnedFd,
    /// Offsets are never reused, so a neighbour's old mapping cannot show a newer block.
    end: Mutex<u64>,
    process: u32,
}

impl Segment {
    pub(crate) fn new() -> io::Result<Arc<Self>> {
        let file = memfd_create("ringbell", MemfdFlags::CLOEXEC)?;
        Ok(Arc::new(Self { file, end: Mutex::new(0), process: std::process::id() }))
    }

    pub(crate) fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// Zeroed pages, which take no memory until they are touched.
    pub(crate) fn allocate(self: &Arc<Self>, bytes: usize) -> io::Result<Block> {
        let pages = bytes.max(1).checked_next_multiple_of(rustix::param::page_size());
        let len = pages.ok_or(io::ErrorKind::OutOfMemory)? as u64;
        let mut end = self.end.lock().unwrap_or_else(PoisonError::into_inner);
        let handle = [*end, len];
        let mapping = Mapping::shared(self.file(), handle)?;
        // The kernel would answer with a signal that kills.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| *end + len > limit) {
            return Err(io::Error::other("all blocks so far add up to more than `ulimit -f`"));
        }
        ftruncate(&self.file, *end + len)?;
        *end += len;
        Ok(Block { mapping, handle, segment: self.clone() })
    }
}

/// A piece of our segment.
pub(crate) struct Block {
    pub(crate) mapping: Mapping,
    pub(crate) handle: MemoryHandle,
    segment: Arc<Segment>,
}

impl Drop for Block {
    fn drop(&mut self) {
        // A forked child shares the pages with the rank, which still needs them.
        if self.segment.process == std::process::id() {
            let free = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = fallocate(&self.segment.file, free, self.handle[0], self.handle[1]);
        }
    }
}

#[cfg(test)]
mod tests {
    use rustix::process::{Rlimit, setrlimit};

    use super::*;

    #[test]
    fn the_limit_on_file_sizes_gives_an_error_and_no_signal() {
        let segment = Segment::new().unwrap();
        let limit = Rlimit { current: Some(1 << 20), maximum: Some(1 << 20) };
        let mut status = -1;
        // SAFETY: the child, which keeps the limit from other tests, takes no lock of theirs.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                let right = setrlimit(Resource::Fsize, limit).is_ok()
                    && segment.allocate(1 << 20).is_ok()
                    && segment.allocate(1).is_err();
                libc::_exit((!right).into());
            }
            libc::waitpid(child, &mut status, 0);
        }
        assert_eq!(status, 0);
    }
}
