//! Buffers whose registration lasts as long as they do.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::{Deref, DerefMut};

use super::Node;
use crate::base::Result;
use crate::memory::Memory;

/// Bytes from [`Node::allocate`].
pub struct Buffer {
    memory: Memory,
    len: usize,
}

impl Node {
    /// Zeroed, page-aligned bytes that this node registers at most once, as a whole. From 1 MiB up
    /// they are on huge pages, where the kernel has those.
    ///
    /// Any buffer works for messages, reads and writes. But another stays registered only where
    /// `userfaultfd` is allowed, and not at all for a batch of pages that lie far apart.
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
