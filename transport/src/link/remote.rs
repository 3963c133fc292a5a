//! The description of a buffer that an RTS or a CTS carries: how to reach it, its address and its
//! layout.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use ringbell_typecache::RawBuffer;

use crate::memory::{RemoteKey, SharedBlock};

/// Goes before the layout.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct Header {
    /// A [`SharedBlock`] or a [`RemoteKey`], as `kind` says.
    handle: [u8; size_of::<RemoteKey>()],
    kind: u64,
}

const BLOCK: u64 = 1;
const KEY: u64 = 2;

/// A buffer in the peer's address space.
pub(crate) struct RemoteBuffer {
    pub(super) buffer: RawBuffer,
    /// Set if it lies in the peer's shared segment, so that it can be mapped.
    pub(super) block: Option<SharedBlock>,
    /// Set if it is registered for RDMA.
    pub(super) key: Option<RemoteKey>,
}

impl RemoteBuffer {
    pub(crate) fn unmapped(buffer: RawBuffer, key: Option<RemoteKey>) -> Self {
        Self { buffer, block: None, key }
    }

    /// Describes a buffer of ours, if that fits in `space`.
    pub(crate) fn encode<'a>(
        buffer: &RawBuffer,
        block: Option<SharedBlock>,
        space: &'a mut [u8],
    ) -> Option<&'a mut [u8]> {
        let (start, rest) = space.split_at_mut_checked(size_of::<Header>())?;
        let mut header = Header::default();
        if let Some(block) = &block {
            header.handle[..size_of::<SharedBlock>()].copy_from_slice(bytes_of(block));
            header.kind = BLOCK;
        }
        start.copy_from_slice(bytes_of(&header));
        let len = start.len() + buffer.encode(rest)?;
        Some(&mut space[..len])
    }

    /// Adds a key to a description, once the buffer has been registered.
    pub(crate) fn set_key(description: &mut [u8], key: RemoteKey) {
        let header = Header { handle: bytemuck::cast(key), kind: KEY };
        description[..size_of::<Header>()].copy_from_slice(bytes_of(&header));
    }

    /// An empty description stands for no buffer.
    pub(crate) fn decode(bytes: &[u8]) -> Result<Option<Self>, String> {
        let Some((start, rest)) = bytes.split_at_checked(size_of::<Header>()) else {
            return Ok(None);
        };
        let Header { handle, kind } = pod_read_unaligned(start);
        let buffer =
            RawBuffer::decode(rest).map_err(|error| format!("it sent a bad layout: {error}"))?;
        let block =
            (kind == BLOCK).then(|| pod_read_unaligned(&handle[..size_of::<SharedBlock>()]));
        Ok(Some(Self { buffer, block, key: (kind == KEY).then(|| bytemuck::cast(handle)) }))
    }

    /// Whether it has at least `bytes`, and lies within its block.
    pub(crate) fn covers(&self, bytes: usize) -> bool {
        let span = || self.buffer.span(0..self.buffer.len());
        let is_inside = |SharedBlock { address, handle: [_, len] }| {
            let span = span();
            address <= span.start && span.end - address <= len as usize
        };
        bytes <= self.buffer.len() && self.block.is_none_or(is_inside)
    }
}
