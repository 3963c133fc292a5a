//! References to users' buffers, and the copies to and from them.
//!
//! The code that creates a reference promises that the memory is valid, so that the protocol, which
//! uses it, is safe code.
#![allow(unsafe_code)]

use std::arch::asm;
use std::ffi::c_void;
use std::mem;
use std::ptr::{NonNull, copy_nonoverlapping};

use ringbell_typecache::RawBuffer;

/// Takes a message's bytes in place of a buffer.
pub trait Consumer {
    /// Receives the part of the message at offset `at`, a multiple of 64. Parts come in order, and
    /// with any alignment. Must not unwind.
    fn consume(&mut self, at: usize, bytes: &[u8]);
}

/// A reference to a user's buffer. Passing a `RawBuffer` by value would reload fields that were
/// just stored, and those loads wait behind the ring's cache misses: that alone doubles the cost of
/// a short message.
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

    /// A receive buffer that passes its bytes to `consumer`. Only the length of `capacity` is used.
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

    /// The bytes of a send buffer, if they are contiguous.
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
            // SAFETY: nothing else uses the consumer until the request is done.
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

/// `memcpy`, with no function call for 8 to 16 bytes.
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

/// A `memmove` for memory that another thread, process or adapter may be writing. It yields some
/// mixture of the old and new bytes. A plain copy would be a data race, and Rust has no atomic
/// `memcpy`, so this uses code that the compiler cannot see into and must treat as relaxed atomics.
///
/// # Safety
/// Unless `len` is 0, `from` can be read and `to` written for `len` bytes.
#[inline(always)]
pub unsafe fn racy_copy(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    macro_rules! through_register {
        ($class:ident, $register:literal) => {
            asm!(
                concat!("mov ", $register, ", [{from}]"),
                concat!("mov [{to}], ", $register),
                value = out($class) _, from = in(reg) from, to = in(reg) to,
                options(nostack, preserves_flags),
            )
        };
    }
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            #[cfg(target_arch = "x86_64")]
            8 => through_register!(reg, "{value:r}"),
            #[cfg(target_arch = "x86_64")]
            4 => through_register!(reg, "{value:e}"),
            0 => {}
            _ => _ = opaque_memmove()(to.cast(), from.cast(), len),
        }
    }
}

type Memmove = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;

/// The address of `memmove`, hidden from the optimiser, which would take a call by name for a plain
/// copy.
#[inline(always)]
fn opaque_memmove() -> Memmove {
    let mut function: Memmove = libc::memmove;
    // SAFETY: the assembly is only a comment.
    unsafe {
        asm!("/* {0} */", inout(reg) function, options(pure, readonly, nostack, preserves_flags))
    };
    function
}

/// [`racy_copy`] of the first `len` packed bytes, between two layouts.
///
/// # Safety
/// Both hold at least `len` bytes. Those of `from` can be read, and those of `to` written.
#[inline]
pub unsafe fn racy_copy_between(from: &RawBuffer, to: &RawBuffer, len: usize) {
    if let (Some(from), Some(to)) = (from.as_contiguous(), to.as_contiguous()) {
        // SAFETY: the caller's promise.
        return unsafe { racy_copy(from, to, len) };
    }
    for run in super::runs(from, to, 0..len) {
        // SAFETY: the caller's promise, and the run lies in both buffers.
        unsafe { racy_copy(run.ours as *const u8, run.theirs as *mut u8, run.len) };
    }
}

/// Tells valgrind, which sees no store by another process or an adapter, that a peer has written
/// this part of the buffer. Outside valgrind, this does nothing.
#[inline]
pub fn mark_defined(buffer: &RawBuffer, range: std::ops::Range<usize>) {
    if crate::os::is_under_valgrind() {
        buffer.pieces(range).for_each(|piece| crate::os::make_defined(piece.address, piece.len));
    }
}

/// The buffer of a request in flight. It is empty until [`keep`](Self::keep).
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

impl From<BufferRef<'_>> for InFlightBuffer {
    fn from(source: BufferRef) -> Self {
        Self { buffer: source.buffer.clone(), consumer: source.consumer.copied() }
    }
}

impl InFlightBuffer {
    /// A new buffer, and its owner. Keep the owner until the buffer's last request is done.
    pub(crate) fn owned(len: usize) -> (Self, Box<dyn Send>) {
        let mut bytes = vec![0; len];
        let buffer = RawBuffer::contiguous(bytes.as_mut_ptr(), len);
        (Self { buffer, consumer: None }, Box::new(bytes))
    }

    /// Stores a reference in an empty `self`, which has nothing to drop.
    #[inline(always)]
    pub(crate) fn keep(&mut self, source: BufferRef) {
        debug_assert!(self.buffer.is_empty());
        self.consumer = source.consumer.copied();
        match source.as_contiguous() {
            Some(start) => {
                let buffer = RawBuffer::contiguous(start, source.len());
                mem::forget(mem::replace(&mut self.buffer, buffer));
            }
            None => self.buffer.clone_from(source.buffer),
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

    /// The buffer, if its pieces are long enough for a zero-copy transfer with an SGE each.
    #[inline]
    pub(crate) fn for_zero_copy(&self, min_piece: usize) -> Option<BufferRef<'_>> {
        (self.consumer.is_none() && self.buffer.gathers(min_piece)).then(|| self.get())
    }
}

/// Aborts the process on a panic while a buffer is in flight: unwinding would free memory that a
/// peer may still write. Only a bug of ours, or a `tracing` subscriber, can panic there.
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
