//! Buffers whose registration lasts as long as they do.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::{Deref, DerefMut};

use super::Node;
use crate::base::Result;
use crate::memory::Memory;

/// A byte buffer that stays registered with the RDMA device. [`Node::allocate`] makes one.
pub struct Buffer {
    memory: Memory,
    len: usize,
}

impl Node {
    /// Allocates `len` zeroed, page-aligned bytes, which this node registers at most once. A buffer
    /// of 1 MiB or more uses huge pages if the kernel offers them.
    ///
    /// Any buffer works for messages, reads and writes. However, an ordinary buffer stays
    /// registered only where `userfaultfd` is allowed, and never for a batch of pages that lie far
    /// apart.
    pub fn allocate(&self, len: usize) -> Result<Buffer> {
        Ok(Buffer { memory: self.endpoint.allocate_huge(len)?, len })
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the memory has so many initialised bytes, and is ours alone.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr(), self.len) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.memory.as_ptr(), self.len) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Buffer").field("len", &self.len).finish_non_exhaustive()
    }
}
