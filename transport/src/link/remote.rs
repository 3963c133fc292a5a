//! The description of a buffer that an RTS or a CTS carries: its address and its layout.

use ringbell_typecache::RawBuffer;

use crate::memory::SharedBlock;

/// A buffer in the peer's address space.
pub(crate) struct RemoteBuffer {
    pub(super) buffer: RawBuffer,
    /// Set if it lies in the peer's shared segment, so that it can be mapped.
    pub(super) block: Option<SharedBlock>,
}

impl RemoteBuffer {
    pub(crate) fn unmapped(buffer: RawBuffer) -> Self {
        Self { buffer, block: None }
    }

    /// Describes a buffer of ours, if that fits in `space`.
    pub(crate) fn encode<'a>(
        buffer: &RawBuffer,
        block: Option<SharedBlock>,
        space: &'a mut [u8],
    ) -> Option<&'a [u8]> {
        let (start, rest) = space.split_at_mut_checked(size_of::<SharedBlock>())?;
        start.copy_from_slice(bytemuck::bytes_of(&block.unwrap_or_default()));
        let len = start.len() + buffer.encode(rest)?;
        Some(&space[..len])
    }

    /// An empty description stands for no buffer.
    pub(crate) fn decode(bytes: &[u8]) -> Result<Option<Self>, String> {
        let Some((start, rest)) = bytes.split_at_checked(size_of::<SharedBlock>()) else {
            return Ok(None);
        };
        let block: SharedBlock = bytemuck::pod_read_unaligned(start);
        let buffer =
            RawBuffer::decode(rest).map_err(|error| format!("it sent a bad layout: {error}"))?;
        Ok(Some(Self { buffer, block: (block.address != 0).then_some(block) }))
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
