//! The memory under a ring.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::memory::racy_copy;

/// Bytes that a peer also reaches. A trait, so that loom can watch the ring's use of them.
pub(crate) trait Cells {
    fn load(&self, at: usize, order: Ordering) -> u64;
    fn store(&self, at: usize, word: u64, order: Ordering);
    /// Bytes that nobody is writing; or, from the first `snapshot` on, bytes of the last one.
    fn read(&self, range: Range<usize>) -> &[u8];
    /// Copies bytes that an adapter may be writing, for `read`.
    fn snapshot(&mut self, range: Range<usize>);
    fn write(&mut self, range: Range<usize>) -> &mut [u8];
    fn prefetch(&self, _at: usize) {}
    fn prefetch_to_write(&self, _at: usize) {}
}

pub(crate) struct Mapped {
    start: *mut u8,
    len: usize,
    /// What `read` sees: the range `visible`, whose first byte is at `view`.
    view: *const u8,
    visible: Range<usize>,
    snapshot: Vec<u8>,
}

// SAFETY: the memory belongs to no thread.
unsafe impl Send for Mapped {}

impl Mapped {
    /// # Safety
    /// The memory is page-aligned, stays mapped while this is used, and is otherwise touched only
    /// by the other end of the ring.
    pub(crate) unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len, view: start, visible: 0..len, snapshot: Vec::new() }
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
        let Range { start: first, end } = self.visible;
        assert!(first <= range.start && range.start <= range.end && range.end <= end);
        // SAFETY: in bounds. A snapshot is ours, and no processor writes a frame between its doorbell
        // and its credit.
        unsafe { std::slice::from_raw_parts(self.view.add(range.start - first), range.len()) }
    }

    fn snapshot(&mut self, range: Range<usize>) {
        let from = self.pointer(&range);
        self.snapshot.reserve(range.len());
        // SAFETY: in bounds, and the vector has the room.
        unsafe { racy_copy(from, self.snapshot.as_mut_ptr(), range.len()) };
        (self.view, self.visible) = (self.snapshot.as_ptr(), range);
    }

    #[inline]
    fn write(&mut self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: in bounds. The ring writes only slots that it has credit for.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(&range), range.len()) }
    }
}
