//! Packing and unpacking slices, with every bound checked.
#![allow(unsafe_code)]

use crate::{Datatype, ElementType, Error, Plain, RawBuffer};

/// Displacement 0 is the start of `data`. These calls fail with [`Error::OutOfBounds`] if the
/// layout reaches outside `data`, with [`Error::Padding`] if it touches padding of `T`, and with
/// [`Error::Elements`] if its elements are neither those of `T` nor bytes.
impl Datatype {
    /// Copies `count` copies of the layout from `data` into a new `Vec`, in the layout's order and
    /// without gaps.
    pub fn pack<T: Plain>(&self, data: &[T], count: usize) -> Result<Vec<u8>, Error> {
        let source = self.locate(data.as_ptr().cast_mut(), data.len(), count)?;
        let mut packed = Vec::with_capacity(source.len());
        // SAFETY: `locate` found only initialised bytes of `data`, and `pack` fills the capacity.
        unsafe {
            source.pack(0, packed.as_mut_ptr(), source.len());
            packed.set_len(source.len());
        }
        Ok(packed)
    }

    /// Packs `count` copies into the start of `packed`, and returns the number of bytes.
    pub fn pack_into<T: Plain>(
        &self,
        data: &[T],
        count: usize,
        packed: &mut [u8],
    ) -> Result<usize, Error> {
        let source = self.locate(data.as_ptr().cast_mut(), data.len(), count)?;
        check_room(source.len(), packed.len())?;
        // SAFETY: `locate` found only initialised bytes of `data`, and `packed` has room.
        unsafe { source.pack(0, packed.as_mut_ptr(), source.len()) };
        Ok(source.len())
    }

    /// Unpacks `count` copies from the start of `packed` into `data`, and returns the number of
    /// bytes read. The gaps keep their values. A layout that overlaps itself is an
    /// [`Error::Overlap`].
    pub fn unpack<T: Plain>(
        &self,
        packed: &[u8],
        data: &mut [T],
        count: usize,
    ) -> Result<usize, Error> {
        let target = self.locate(data.as_mut_ptr(), data.len(), count)?;
        check_room(target.len(), packed.len())?;
        if self.overlaps_itself(count) {
            return Err(Error::Overlap);
        }
        // SAFETY: the layout lies within `data`, any bytes make a `T`, and `packed` has enough.
        unsafe { target.unpack(0, packed.as_ptr(), target.len()) };
        Ok(target.len())
    }

    /// Packing computes nothing and gives bytes anyway, so a layout of bytes may pick from any field.
    fn locate<T: Plain>(&self, data: *mut T, len: usize, count: usize) -> Result<RawBuffer, Error> {
        match self.element_type() {
            ElementType::BYTES => RawBuffer::within_fields(data, len, 0, count, self),
            _ => RawBuffer::within(data, len, 0, count, self),
        }
    }
}

fn check_room(needed: usize, available: usize) -> Result<(), Error> {
    if needed > available {
        return Err(Error::ShortBuffer { needed, available });
    }
    Ok(())
}
