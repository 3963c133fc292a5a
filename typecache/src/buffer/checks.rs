//! What safe code must know before it hands memory to a transfer.

use std::any::type_name;

use super::RawBuffer;
use crate::error::{stepped, sum};
use crate::shape::{Footprint, Shape};
use crate::{Datatype, Error, Plain};

impl RawBuffer {
    /// `count` copies whose displacement 0 is item `origin` of a slice of `len` items. They lie
    /// within it, touch none of its padding, and have its elements.
    #[inline]
    pub fn within<T: Plain>(
        start: *mut T,
        len: usize,
        origin: usize,
        count: usize,
        datatype: &Datatype,
    ) -> Result<RawBuffer, Error> {
        let buffer = RawBuffer::within_fields(start, len, origin, count, datatype)?;
        if !buffer.is_empty() {
            datatype.check_elements::<T>(count)?;
        }
        Ok(buffer)
    }

    /// As [`within`](Self::within), whatever the elements.
    #[inline]
    pub(crate) fn within_fields<T: Plain>(
        start: *mut T,
        len: usize,
        origin: usize,
        count: usize,
        datatype: &Datatype,
    ) -> Result<RawBuffer, Error> {
        let origin = stepped(origin, size_of::<T>() as isize)?;
        let (reach, bytes) = (datatype.reach(count)?, len * size_of::<T>());
        if reach.is_empty() {
            return Ok(RawBuffer::contiguous(start.cast(), 0));
        }
        let reach = sum(origin, reach.start)?..sum(origin, reach.end)?;
        if reach.start < 0 || reach.end as usize > bytes {
            return Err(Error::OutOfBounds { reach, bytes });
        }
        let buffer = RawBuffer::new(start.cast::<u8>().wrapping_offset(origin), count, datatype)?;
        if !T::DENSE && buffer.touches_padding(start.addr(), len, &T::datatype()) {
            let type_name = type_name::<T>();
            return Err(Error::Padding { type_name });
        }
        Ok(buffer)
    }

    fn touches_padding(&self, start: usize, len: usize, item: &Datatype) -> bool {
        let padding = item.0.entry().padding();
        if self.is_empty() || padding.shape.size() == 0 {
            return false;
        }
        let first = start as i128 + padding.origin as i128;
        self.meets(&Footprint::new(first, len, item.extent(), &padding.shape))
    }

    /// Whether no address belongs to both.
    pub fn is_disjoint(&self, other: &RawBuffer) -> bool {
        let run = Shape::Run(other.len);
        self.is_empty() || other.is_empty() || !self.meets(&other.footprint(&run))
    }

    fn meets(&self, other: &Footprint) -> bool {
        self.footprint(&Shape::Run(self.len)).meets(other)
    }

    /// `run` is its shape if it has no layout.
    fn footprint<'a>(&'a self, run: &'a Shape) -> Footprint<'a> {
        let address = self.start.addr() as i128;
        match &self.layout {
            Some(layout) => Footprint::new(address, layout.count, layout.stride, &layout.inner),
            None => Footprint::new(address, 1, 0, run),
        }
    }
}
