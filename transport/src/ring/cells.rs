//! The memory under a ring.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

/// Bytes that a peer also reaches. A trait, so that loom can watch the ring's use of them.
pub(crate) trait Cells {
    fn load(&self, at: usize, order: Ordering) -> u64;
    fn store(&self, at: usize, word: u64, order: Ordering);
    fn read(&self, range: Range<usize>) -> &[u8];
    fn write(&mut self, range: Range<usize>) -> &mut [u8];
    fn prefetch(&self, _at: usize) {}
    fn prefetch_to_write(&self, _at: usize) {}
}

pub(crate) struct Mapped {
    start: *mut u8,
    len: usize,
}

// SAFETY: the memory belongs to no thread.
unsafe impl Send for Mapped {}

impl Mapped {
    /// # Safety
    /// The memory is page-aligned, stays mapped while this is used, and is otherwise touched only
    /// by the other end of the ring.
    pub(crate) unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    #[inline]
    fn pointer(&self, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.len);
        self.start.wrapping_add(range.start)
    }

    #[inline]
    fn word(&self, at: usize) -> &AtomicU64 {
        debug_assert!(at.is_multiple_of(8));
        // SAFETY: in bounds, and aligned, since words lie at the start of slots or beside one.
        unsafe { AtomicU64::from_ptr(self.pointer(&(at..at + 8)).cast()) }
    }
}

impl Cells for Mapped {
    #[cfg(target_arch = "x86_64")]
    #[inline]
    fn prefetch(&self, at: usize) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a hint, which any address can take.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(self.start.wrapping_add(at).cast()) };
    }

    #[cfg(target_arch = "x86_64")]
    #[inline]
    fn prefetch_to_write(&self, at: usize) {
        let line = self.start.wrapping_add(at);
        // SAFETY: a hint, which any address can take. Processors without it take it as a no-op.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        }
    }

    #[inline]
    fn load(&self, at: usize, order: Ordering) -> u64 {
        self.word(at).load(order)
    }

    #[inline]
    fn store(&self, at: usize, word: u64, order: Ordering) {
        self.word(at).store(word, order);
    }

    #[inline]
    fn read(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: in bounds. No processor writes a frame between its bell and its credit. A device
        // may still be writing one that is read for its checksum, and then that does not match.
        unsafe { std::slice::from_raw_parts(self.pointer(&range), range.len()) }
    }

    #[inline]
    fn write(&mut self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: in bounds. The ring writes only slots that it has credit for.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(&range), range.len()) }
    }
}
