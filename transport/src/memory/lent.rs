//! A user's buffer, for the length of a transfer.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use ringbell_typecache::RawBuffer;

/// Takes a message's bytes in place of a buffer.
pub trait Consumer {
    /// Called in order. `at` is a multiple of 64; `bytes` may have any alignment. Must not unwind.
    fn consume(&mut self, at: usize, bytes: &[u8]);
}

/// Its maker vouches for the memory once, and the protocol that uses it is safe code.
pub(crate) struct Lent {
    buffer: RawBuffer,
    consumer: Option<NonNull<dyn Consumer>>,
}

// SAFETY: the makers' contracts let any thread use the memory.
unsafe impl Send for Lent {}

/// The memory of a [`Lent`], for a copy that does not pass through a ring.
#[derive(Clone, Copy)]
pub(crate) struct Direct<'a>(&'a RawBuffer);

impl std::ops::Deref for Direct<'_> {
    type Target = RawBuffer;

    fn deref(&self) -> &RawBuffer {
        self.0
    }
}

impl Lent {
    /// # Safety
    /// The buffer can be read, or written if it is to receive, until its request is done.
    #[inline]
    pub(crate) unsafe fn new(buffer: &RawBuffer) -> Self {
        Self {
            buffer: buffer.clone(),
            consumer: None,
        }
    }

    /// # Safety
    /// Nothing else uses the consumer until its request is done, and any thread may call it.
    #[inline]
    pub(crate) unsafe fn consumer(consumer: NonNull<dyn Consumer>, capacity: usize) -> Self {
        let buffer = RawBuffer::contiguous(std::ptr::null_mut(), capacity);
        Self {
            buffer,
            consumer: Some(consumer),
        }
    }

    pub(crate) fn nothing() -> Self {
        Self {
            buffer: RawBuffer::contiguous(std::ptr::null_mut(), 0),
            consumer: None,
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.buffer.len()
    }

    /// The memory, if its pieces are long enough to be worth a descriptor each.
    #[inline]
    pub(crate) fn direct(&self, min_piece: usize) -> Option<Direct<'_>> {
        (self.consumer.is_none() && self.buffer.gathers(min_piece)).then_some(Direct(&self.buffer))
    }

    /// The bytes of a send, if they are one run.
    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        let start = self
            .buffer
            .as_contiguous()
            .filter(|start| !start.is_null())?;
        // SAFETY: the buffer is readable, and nothing writes it.
        Some(unsafe { std::slice::from_raw_parts(start, self.len()) })
    }

    #[inline(always)]
    pub(crate) fn pack(&self, at: usize, out: &mut [u8]) {
        assert!(self.consumer.is_none() && at + out.len() <= self.len());
        if !out.is_empty() {
            // SAFETY: within the buffer, which is readable.
            unsafe { self.buffer.pack(at, out.as_mut_ptr(), out.len()) }
        }
    }

    /// Stores bytes of a message, and drops those that lie past the end of the buffer.
    #[inline(always)]
    pub(crate) fn unpack(&mut self, at: usize, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min(self.len().saturating_sub(at))];
        match &mut self.consumer {
            _ if bytes.is_empty() => {}
            // SAFETY: within the buffer, which is writable.
            None => unsafe { self.buffer.unpack(at, bytes.as_ptr(), bytes.len()) },
            // SAFETY: it is ours alone until the request is done.
            Some(consumer) => unsafe { consumer.as_mut() }.consume(at, bytes),
        }
    }

    /// Stores as much of `source` as fits.
    pub(crate) fn copy_from(&mut self, source: &Self) {
        const CHUNK: usize = 4096;
        let len = self.len().min(source.len());
        if self.consumer.is_some() {
            let mut chunk = [0; CHUNK];
            for at in (0..len).step_by(CHUNK) {
                let chunk = &mut chunk[..CHUNK.min(len - at)];
                source.pack(at, chunk);
                self.unpack(at, chunk);
            }
        } else if len > 0 {
            // SAFETY: within both buffers.
            unsafe { self.buffer.copy_from(&source.buffer, len) }
        }
    }
}
