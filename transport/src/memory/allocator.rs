//! The allocator for users' buffers. It controls when their pages are freed, so their registrations
//! can be cached.

use std::io;
use std::sync::Arc;

use super::segment::Release;
use super::{Block, Mapping, PinGuard, PinnedSpans, Segment};

/// Shorter buffers get no cached registration, since no link sends them by zero-copy.
const SHORTEST_CACHED: usize = 16 << 10;
/// A process may have 65,530 mappings by default. Further buffers are private memory.
const MOST_SHARED_BLOCKS: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;

enum Pages {
    Shared { _block: Block },
    Private { _bytes: Vec<u8> },
    Huge { _mapping: Mapping },
}

/// Zeroed memory that is registered at most once.
pub struct Memory {
    /// Dropped first: a registration must not outlive its pages.
    _guard: PinGuard,
    _pages: Pages,
    start: usize,
}

impl Memory {
    pub(crate) fn new(
        spans: &Arc<PinnedSpans>,
        segment: &Arc<Segment>,
        len: usize,
    ) -> io::Result<Self> {
        if len < SHORTEST_CACHED || segment.blocks() >= MOST_SHARED_BLOCKS {
            return Self::private(spans, len, rustix::param::page_size());
        }
        let block = segment.allocate_with(len, Release::Reuse)?;
        let _guard = spans.insert(block.mapping.span(), Some(block.handle));
        let start = block.mapping.as_ptr().expose_provenance();
        Ok(Self { _guard, _pages: Pages::Shared { _block: block }, start })
    }

    pub(crate) fn private(
        spans: &Arc<PinnedSpans>,
        len: usize,
        alignment: usize,
    ) -> io::Result<Self> {
        // On an old kernel a forked child lacks registered pages, so they must hold nothing else.
        let cached = len >= SHORTEST_CACHED;
        let unit = if cached { rustix::param::page_size() } else { 1 };
        let alignment = alignment.max(unit);
        let room = len.checked_next_multiple_of(unit).and_then(|len| len.checked_add(alignment));
        let bytes = room.and_then(|room| bytemuck::allocation::try_zeroed_vec(room).ok());
        let mut _bytes: Vec<u8> = bytes.ok_or(io::ErrorKind::OutOfMemory)?;
        let start = _bytes.as_mut_ptr().expose_provenance().next_multiple_of(alignment);
        let _guard = if cached { spans.insert(start..start + len, None) } else { PinGuard::NONE };
        Ok(Self { _guard, _pages: Pages::Private { _bytes }, start })
    }

    /// Private memory on huge pages, unless those would more than double it. They are quicker to
    /// register, and an adapter needs fewer translations for them.
    pub(crate) fn huge(spans: &Arc<PinnedSpans>, len: usize) -> io::Result<Self> {
        if len < HUGE_PAGE / 2 {
            return Self::private(spans, len, rustix::param::page_size());
        }
        let room = (len.div_ceil(HUGE_PAGE) + 1).checked_mul(HUGE_PAGE);
        let _mapping = Mapping::private(room.ok_or(io::ErrorKind::OutOfMemory)?)?;
        _mapping.prefer_huge_pages();
        let start = _mapping.as_ptr().expose_provenance().next_multiple_of(HUGE_PAGE);
        let _guard = spans.insert(start..start + len, None);
        Ok(Self { _guard, _pages: Pages::Huge { _mapping }, start })
    }

    /// The first byte.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.start)
    }
}
