//! Memory mappings.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};

use super::MemoryHandle;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Whole pages, mapped until this is dropped.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: a mapping hands out only atomics and raw pointers.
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

    /// Maps a block by a handle that a peer has sent, after validating it: touching a page past the
    /// end of a file raises SIGBUS.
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

    /// A kernel that has none refuses, and gives ordinary pages.
    pub(crate) fn prefer_huge_pages(&self) {
        // SAFETY: the advice changes no contents.
        let _ = unsafe { madvise(self.start.cast(), self.len, Advice::LinuxHugepage) };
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
