//! Cutting and moving a description. Files use these with offsets in the place of addresses.

use std::ops::Range;
use std::ptr;

use super::RawBuffer;
use crate::shape::{Repeat, Shape};

impl RawBuffer {
    /// A part of the stream. It takes time and memory for the lists in that part, not for its pieces.
    pub fn slice(&self, range: Range<usize>) -> RawBuffer {
        assert!(range.start <= range.end && range.end <= self.len, "a range outside the message");
        let len = range.len();
        let (offset, shape) = match &self.layout {
            _ if len == self.len => return self.clone(),
            None => (range.start as isize, Shape::Run(len)),
            Some(_) if len == 0 => (0, Shape::Run(0)),
            Some(layout) => layout.slice(range),
        };
        let layout = match shape {
            Shape::Run(_) => None,
            Shape::Repeat(node) => Some(node.form.clone()),
            inner @ Shape::List(_) => Some(Repeat { count: 1, stride: 0, inner }),
        };
        let start = ptr::with_exposed_provenance_mut(self.address().wrapping_add_signed(offset));
        RawBuffer { start, len, layout }
    }

    /// The same layout, moved so that what lay at address `from` lies at `to`.
    pub fn moved(&self, from: usize, to: *mut u8) -> RawBuffer {
        RawBuffer { start: to.wrapping_add(self.address().wrapping_sub(from)), ..self.clone() }
    }

    /// Whether each byte of the stream lies at a higher address than the one before.
    pub fn ascends(&self) -> bool {
        self.layout.as_ref().is_none_or(Repeat::ascends)
    }

    /// How many bytes of a stream that [ascends](Self::ascends) lie below `address`.
    pub fn bytes_below(&self, address: usize) -> usize {
        let offset = address.saturating_sub(self.address());
        self.layout.as_ref().map_or(offset.min(self.len), |layout| layout.bytes_below(offset))
    }
}
