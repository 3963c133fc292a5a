//! Memory for users' buffers. We decide when its pages go, so it can stay registered.

use std::io;
use std::sync::Arc;

use super::segment::Release;
use super::{Block, PinGuard, PinnedSpans, Segment};

/// No link copies a shorter message straight between the two buffers.
const SHORTEST_KEPT: usize = 16 << 10;
/// A process may have 65,530 mappings by default. Further buffers are private memory.
const MOST_SHARED_BLOCKS: usize = 4096;

enum Pages {
    Shared { _block: Block },
    Private { _bytes: Vec<u8> },
}

/// Zeroed memory that is registered at most once.
pub struct Memory {
    /// Dropped first: a registration must not outlive its pages.
    _hold: PinGuard,
    _pages: Pages,
    start: usize,
}

impl Memory {
    pub(crate) fn new(
        holds: &Arc<PinnedSpans>,
        segment: &Arc<Segment>,
        len: usize,
    ) -> io::Result<Self> {
        if len < SHORTEST_KEPT || segment.blocks() >= MOST_SHARED_BLOCKS {
            return Self::private(holds, len, rustix::param::page_size());
        }
        let block = segment.allocate_with(len, Release::Reuse)?;
        let _hold = holds.hold(block.mapping.span(), Some(block.handle));
        let start = block.mapping.as_ptr().expose_provenance();
        Ok(Self { _hold, _pages: Pages::Shared { _block: block }, start })
    }

    pub(crate) fn private(
        holds: &Arc<PinnedSpans>,
        len: usize,
        alignment: usize,
    ) -> io::Result<Self> {
        // An old kernel leaves registered pages out of a child, so they must hold nothing else.
        let kept = len >= SHORTEST_KEPT;
        let unit = if kept { rustix::param::page_size() } else { 1 };
        let alignment = alignment.max(unit);
        let room = len.checked_next_multiple_of(unit).and_then(|len| len.checked_add(alignment));
        let bytes = room.and_then(|room| bytemuck::allocation::try_zeroed_vec(room).ok());
        let mut _bytes: Vec<u8> = bytes.ok_or(io::ErrorKind::OutOfMemory)?;
        let start = _bytes.as_mut_ptr().expose_provenance().next_multiple_of(alignment);
        let _hold = if kept { holds.hold(start..start + len, None) } else { PinGuard::NONE };
        Ok(Self { _hold, _pages: Pages::Private { _bytes }, start })
    }

    /// The first byte.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.start)
    }
}
