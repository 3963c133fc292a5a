//! The address and the shape of a message, as the transport sees them.
#![allow(unsafe_code)]

mod checks;
mod encoding;
mod slicing;

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use crate::copy::{self, Kernels};
use crate::error::total;
use crate::shape::{Pieces, Repeat, Shape};
use crate::{Datatype, Error, Plain};

/// Where the bytes of a message lie. It keeps its plan alive, but never the memory.
///
/// Positions and ranges count bytes of the packed stream.
#[derive(Clone, Debug)]
pub struct RawBuffer {
    /// The address of the stream's first byte, which need not be the lowest.
    start: *mut u8,
    len: usize,
    /// `None` for one run, or none.
    layout: Option<Repeat>,
}

// SAFETY: it is only a description; the methods that touch the memory are unsafe.
unsafe impl Send for RawBuffer {}
// SAFETY: as above.
unsafe impl Sync for RawBuffer {}

impl RawBuffer {
    /// One run of bytes.
    #[inline]
    pub fn contiguous(start: *mut u8, bytes: usize) -> RawBuffer {
        RawBuffer { start, len: bytes, layout: None }
    }

    /// `count` copies whose displacement 0 is `base`, which may be null.
    #[inline]
    pub fn new(base: *mut u8, count: usize, datatype: &Datatype) -> Result<RawBuffer, Error> {
        if datatype.is_dense() {
            return Ok(RawBuffer::contiguous(base, total(count, datatype.size())?));
        }
        RawBuffer::scattered(base, count, datatype)
    }

    /// The items of a slice, without their padding.
    #[inline]
    pub fn of_slice<T: Plain>(start: *mut T, len: usize) -> RawBuffer {
        if T::DENSE {
            return RawBuffer::contiguous(start.cast(), len * size_of::<T>());
        }
        RawBuffer::scattered(start.cast(), len, &T::datatype()).expect("a slice fits in memory")
    }

    fn scattered(base: *mut u8, count: usize, datatype: &Datatype) -> Result<RawBuffer, Error> {
        let entry = datatype.0.entry();
        let len = total(count, entry.plan.shape.size())?;
        if len == 0 {
            return Ok(RawBuffer::contiguous(base, 0));
        }
        let reach = datatype.reach(count)?;
        let base = base.expose_provenance();
        for end in [reach.start, reach.end] {
            base.checked_add_signed(end).ok_or(Error::Overflow)?;
        }
        let layout = match &entry.plan.shape {
            &Shape::Run(run) if count == 1 || run as isize == entry.extent => None,
            shape => Some(Repeat { count, stride: entry.extent, inner: shape.clone() }),
        };
        // With a null base the displacements are addresses, of any objects.
        let start = ptr::with_exposed_provenance_mut(base.wrapping_add_signed(entry.plan.origin));
        Ok(RawBuffer { start, len, layout })
    }

    /// Packed bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its start, if it is one run.
    #[inline]
    pub fn as_contiguous(&self) -> Option<*mut u8> {
        self.layout.is_none().then_some(self.start)
    }

    /// From the lowest address that a part touches to past the highest.
    #[inline]
    pub fn span(&self, range: Range<usize>) -> Range<usize> {
        assert!(range.end <= self.len, "a range past the message's end");
        let offsets = match &self.layout {
            Some(_) if range.is_empty() => 0..0,
            Some(layout) => layout.span(range),
            None => range.start as isize..range.end as isize,
        };
        let start = self.address();
        start.wrapping_add_signed(offsets.start)..start.wrapping_add_signed(offsets.end)
    }

    /// A part as a scatter-gather list.
    #[inline]
    pub fn pieces(&self, range: Range<usize>) -> Pieces<'_> {
        assert!(range.end <= self.len, "a range past the message's end");
        Pieces::new(self.address(), self.layout.as_ref(), range)
    }

    /// The length of the whole scatter-gather list.
    #[inline]
    pub fn piece_count(&self) -> usize {
        self.layout.as_ref().map_or(usize::from(self.len > 0), Repeat::pieces)
    }

    /// Whether it is one run, or its pieces have `min_piece` bytes on average. If not, packing is
    /// cheaper than a scatter-gather list. The plan remembers its pieces, so none is visited.
    #[inline]
    pub fn gathers(&self, min_piece: usize) -> bool {
        self.layout.is_none() || self.piece_count().saturating_mul(min_piece) <= self.len
    }

    /// Copies bytes `at..at + len` of the stream to `out`.
    ///
    /// # Safety
    ///
    /// Those bytes are within the message and can be read. `out` can take them, and is elsewhere.
    #[inline]
    pub unsafe fn pack(&self, at: usize, out: *mut u8, len: usize) {
        debug_assert!(at + len <= self.len);
        // SAFETY: the caller's promise.
        unsafe {
            match &self.layout {
                None if len == 0 => {}
                None => ptr::copy_nonoverlapping(self.start.add(at), out, len),
                Some(layout) => copy::pack(Kernels::best(), layout, self.start, at, out, len),
            }
        }
    }

    /// Copies `data` to bytes `at..at + len` of the stream.
    ///
    /// # Safety
    ///
    /// Those bytes are within the message and can be written. `data` has as many, and is elsewhere.
    #[inline]
    pub unsafe fn unpack(&self, at: usize, data: *const u8, len: usize) {
        debug_assert!(at + len <= self.len);
        // SAFETY: the caller's promise.
        unsafe {
            match &self.layout {
                None if len == 0 => {}
                None => ptr::copy_nonoverlapping(data, self.start.add(at), len),
                Some(layout) => copy::unpack(Kernels::best(), layout, self.start, at, data, len),
            }
        }
    }

    /// Copies the first `len` bytes of the stream of `source` to those of this one.
    ///
    /// # Safety
    ///
    /// Both have as many. Those of `source` can be read, and these written. They have no byte in
    /// common, unless both are contiguous.
    #[inline]
    pub unsafe fn copy_from(&self, source: &RawBuffer, len: usize) {
        debug_assert!(len <= self.len && len <= source.len);
        // SAFETY: the caller's promise.
        unsafe {
            match (&self.layout, &source.layout) {
                _ if len == 0 => {}
                (None, None) => ptr::copy(source.start, self.start, len),
                (None, Some(_)) => source.pack(0, self.start, len),
                (Some(_), None) => self.unpack(0, source.start, len),
                (Some(_), Some(_)) => self.copy_scattered(source, len),
            }
        }
    }

    /// # Safety
    ///
    /// As for `copy_from`.
    unsafe fn copy_scattered(&self, source: &RawBuffer, len: usize) {
        /// From this length on, seeking once per piece costs less than a second copy.
        const LONG_PIECE: usize = 1024;
        /// Half of a small first-level cache.
        const STAGE: usize = 16 << 10;
        let mut at = 0;
        if source.gathers(LONG_PIECE) {
            for piece in source.pieces(0..len) {
                // SAFETY: the piece is the next part of the source.
                unsafe { self.unpack(at, source.start.with_addr(piece.address), piece.len) };
                at += piece.len;
            }
            return;
        }
        let mut stage = MaybeUninit::<[u8; STAGE]>::uninit();
        while at < len {
            let part = STAGE.min(len - at);
            // SAFETY: the part is within both streams, and fits the stage.
            unsafe {
                source.pack(at, stage.as_mut_ptr().cast(), part);
                self.unpack(at, stage.as_ptr().cast(), part);
            }
            at += part;
        }
    }

    #[inline]
    fn address(&self) -> usize {
        self.start.expose_provenance()
    }
}
