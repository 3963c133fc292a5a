//! The name by which peers reach a region.

use std::fmt;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::base::{Error, Result};

/// The key with which a peer can access a [`Region`](crate::Region). Send it to the peer as
/// [bytes](Self::to_bytes).
///
/// It works only at the node that made it, and only until the region is taken back or dropped.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct RegionKey {
    /// Random, so that a stale key names nothing.
    pub(crate) id: u64,
    address: usize,
    len: usize,
    writable: u32,
    /// The identity of the node that made it.
    pub(super) owner: u32,
}

impl RegionKey {
    /// The length of a key as bytes.
    pub const BYTES: usize = size_of::<Self>();

    pub(crate) fn new(owner: u32, id: u64, span: Range<usize>, is_writable: bool) -> Self {
        Self { id, address: span.start, len: span.len(), writable: is_writable.into(), owner }
    }

    /// Encodes the key, so that it can be sent in a message.
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        bytemuck::cast(*self)
    }

    /// Decodes a key that [`Self::to_bytes`] encoded.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let is_possible = |key: &Self| {
            key.writable <= 1 && isize::try_from(key.address.saturating_add(key.len)).is_ok()
        };
        bytemuck::try_pod_read_unaligned(bytes).ok().filter(is_possible).ok_or_else(|| {
            Error::Access(format!(
                "these {} bytes are not a region's key: pass the {} that `to_bytes` gave",
                bytes.len(),
                Self::BYTES
            ))
        })
    }

    /// The region's length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the region has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether peers may write the region.
    pub fn is_writable(&self) -> bool {
        self.writable == 1
    }

    /// Where the region starts in its owner's address space.
    pub(crate) fn address(&self) -> usize {
        self.address
    }
}

/// It leaves out the id, which is all that a peer needs for access.
impl fmt::Debug for RegionKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut key = out.debug_struct("RegionKey");
        key.field("len", &self.len).field("writable", &self.is_writable()).finish_non_exhaustive()
    }
}
