//! Buffers from the transport's allocator.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::{fmt, slice};

use ringbell_transport::Memory;

use crate::{Communicator, Error, ErrorKind, Plain, Result};

/// The least alignment of the transport's memory.
const PAGE: usize = 4096;

/// A slice for long messages, in memory that the library allocates and registers.
/// [`Communicator::allocate`] makes one.
pub struct Buffer<T> {
    memory: Memory,
    len: usize,
    items: PhantomData<T>,
}

impl Communicator {
    /// Allocates `len` zeroed items for long messages.
    ///
    /// Over RDMA, the memory is registered once and not for each transfer. Ranks on the same
    /// machine can read it without a system call. An allocation costs whole pages and a few system
    /// calls, so allocate once and keep the buffer.
    ///
    /// The buffer works with every communicator, and may outlive them all. A forked child must not
    /// touch it, because the child shares the pages of a long buffer with its parent.
    pub fn allocate<T: Plain>(&self, len: usize) -> Result<Buffer<T>> {
        const { assert!(align_of::<T>() <= PAGE, "items may be aligned to 4096 bytes at most") };
        let too_long = |_| {
            let reason = format!("{len} items of {} bytes do not fit in memory", size_of::<T>());
            Error::new(ErrorKind::Resource, reason)
        };
        let bytes = std::alloc::Layout::array::<T>(len).map_err(too_long)?.size();
        let memory = self.endpoint().allocate(bytes)?;
        Ok(Buffer { memory, len, items: PhantomData })
    }
}

impl<T> Buffer<T> {
    pub(super) fn as_ptr(&self) -> *const T {
        self.memory.as_ptr().cast()
    }

    pub(super) fn as_mut_ptr(&mut self) -> *mut T {
        self.memory.as_ptr().cast()
    }
}

impl<T: Plain> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is aligned, initialised and long enough, and any bits are a `T`. Peers
        // write to it only during a transfer, which borrows or owns the buffer.
        unsafe { slice::from_raw_parts(self.as_ptr(), self.len) }
    }
}

impl<T: Plain> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and the buffer is the memory's only owner.
        unsafe { slice::from_raw_parts_mut(self.as_mut_ptr(), self.len) }
    }
}

impl<T: Plain + fmt::Debug> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}
