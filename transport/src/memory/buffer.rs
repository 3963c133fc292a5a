//! A user's buffer, for the length of a call or of a request.
//!
//! Whoever makes one vouches for the memory, and the protocol that uses it is safe code.
#![allow(unsafe_code)]

use std::mem;
use std::ptr::{NonNull, copy_nonoverlapping};

use ringbell_typecache::RawBuffer;

/// Takes a message's bytes in place of a buffer.
pub trait Consumer {
    /// Called in order. `at` is a multiple of 64; `bytes` may have any alignment. Must not unwind.
    fn consume(&mut self, at: usize, bytes: &[u8]);
}

/// A buffer by reference. Copying a whole `RawBuffer` reads back stores that were just made, which
/// then wait behind the ring's cache misses: that alone would double the cost of a short message.
#[derive(Clone, Copy)]
pub(crate) struct BufferRef<'a> {
    buffer: &'a RawBuffer,
    /// By reference too, so that the whole fits in two registers.
    consumer: Option<&'a NonNull<dyn Consumer>>,
}

impl std::ops::Deref for BufferRef<'_> {
    type Target = RawBuffer;

    #[inline]
    fn deref(&self) -> &RawBuffer {
        self.buffer
    }
}

impl<'a> BufferRef<'a> {
    /// # Safety
    /// The buffer can be read, or written if it is to receive, until the call has returned and its
    /// request, if it has one, is done.
    #[inline]
    pub(crate) unsafe fn new(buffer: &'a RawBuffer) -> Self {
        Self { buffer, consumer: None }
    }

    /// The length of `capacity` is all that counts of it.
    ///
    /// # Safety
    /// Nothing else uses the consumer until its request is done, and any thread may call it.
    #[inline]
    pub(crate) unsafe fn consumer(
        consumer: &'a NonNull<dyn Consumer>,
        capacity: &'a RawBuffer,
    ) -> Self {
        Self { buffer: capacity, consumer: Some(consumer) }
    }

    /// The bytes of a send, if they are one run.
    pub(crate) fn bytes(self) -> Option<&'a [u8]> {
        let start = self.as_contiguous().filter(|start| !start.is_null())?;
        // SAFETY: the buffer is readable, and nothing writes it.
        Some(unsafe { std::slice::from_raw_parts(start, self.len()) })
    }

    #[inline(always)]
    pub(crate) fn pack(self, at: usize, out: &mut [u8]) {
        assert!(self.consumer.is_none() && at + out.len() <= self.len());
        // SAFETY: within the buffer, which is readable.
        unsafe {
            match self.as_contiguous() {
                Some(start) => copy(start.wrapping_add(at), out.as_mut_ptr(), out.len()),
                None => self.buffer.pack(at, out.as_mut_ptr(), out.len()),
            }
        }
    }

    /// Stores bytes of a message, and drops those that lie past the end of the buffer.
    #[inline(always)]
    pub(crate) fn unpack(self, at: usize, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min(self.len().saturating_sub(at))];
        match (self.consumer, self.as_contiguous()) {
            // SAFETY: within the buffer, which is writable.
            (None, Some(start)) => unsafe {
                copy(bytes.as_ptr(), start.wrapping_add(at), bytes.len())
            },
            _ if bytes.is_empty() => {}
            // SAFETY: as above.
            (None, None) => unsafe { self.buffer.unpack(at, bytes.as_ptr(), bytes.len()) },
            // SAFETY: it is ours alone until the request is done.
            (Some(consumer), _) => unsafe { &mut *consumer.as_ptr() }.consume(at, bytes),
        }
    }

    /// Stores as much as fits of the first `bytes` of `source`.
    pub(crate) fn copy_from(self, source: BufferRef, bytes: usize) {
        const CHUNK: usize = 4096;
        let len = self.len().min(source.len()).min(bytes);
        if self.consumer.is_some() {
            let mut chunk = [0; CHUNK];
            for at in (0..len).step_by(CHUNK) {
                let chunk = &mut chunk[..CHUNK.min(len - at)];
                source.pack(at, chunk);
                self.unpack(at, chunk);
            }
        } else if len > 0 {
            // SAFETY: within both buffers.
            unsafe { self.buffer.copy_from(&source, len) }
        }
    }
}

/// `memcpy`, without the call for a number or two.
///
/// # Safety
/// As for [`copy_nonoverlapping`], unless `len` is 0.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each copy lies within the `len` bytes.
    unsafe {
        if (8..=16).contains(&len) {
            copy_nonoverlapping(from, to, 8);
            copy_nonoverlapping(from.add(len - 8), to.add(len - 8), 8);
        } else if len > 0 {
            copy_nonoverlapping(from, to, len);
        }
    }
}

/// A buffer that a request keeps. At first it is empty.
pub(crate) struct InFlightBuffer {
    buffer: RawBuffer,
    consumer: Option<NonNull<dyn Consumer>>,
}

// SAFETY: the contracts of `BufferRef` let any thread use the memory.
unsafe impl Send for InFlightBuffer {}

impl Default for InFlightBuffer {
    #[inline]
    fn default() -> Self {
        Self { buffer: RawBuffer::contiguous(std::ptr::null_mut(), 0), consumer: None }
    }
}

impl InFlightBuffer {
    /// For one that is empty, and so has nothing to drop.
    #[inline(always)]
    pub(crate) fn keep(&mut self, borrowed: BufferRef) {
        debug_assert!(self.buffer.is_empty());
        self.consumer = borrowed.consumer.copied();
        match borrowed.as_contiguous() {
            Some(start) => {
                let buffer = RawBuffer::contiguous(start, borrowed.len());
                mem::forget(mem::replace(&mut self.buffer, buffer));
            }
            None => self.buffer.clone_from(borrowed.buffer),
        }
    }

    #[inline]
    pub(crate) fn get(&self) -> BufferRef<'_> {
        BufferRef { buffer: &self.buffer, consumer: self.consumer.as_ref() }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.buffer.len()
    }

    /// The memory, if its pieces are long enough to be worth a descriptor each.
    #[inline]
    pub(crate) fn direct(&self, min_piece: usize) -> Option<BufferRef<'_>> {
        (self.consumer.is_none() && self.buffer.gathers(min_piece)).then(|| self.get())
    }
}

/// For code that runs while a buffer is lent: unwinding would free it under the peer's hands.
/// Only a bug of ours, or a `tracing` subscriber, can panic there.
pub(crate) struct AbortOnUnwind;

impl AbortOnUnwind {
    #[inline(always)]
    pub(crate) fn disarm(self) {
        std::mem::forget(self);
    }
}

impl Drop for AbortOnUnwind {
    fn drop(&mut self) {
        std::process::abort();
    }
}
