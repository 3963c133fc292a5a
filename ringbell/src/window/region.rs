//! Where in a rank's part of a window an access goes.

use std::ptr;

use ringbell_collectives as collectives;
use ringbell_rma as rma;
use ringbell_typecache::RawBuffer;

use super::Window;
use crate::buffer::{BufferRef, Content};
use crate::{Datatype, Error, ErrorKind, LayoutError, Plain, Result};

/// The items that a layout selects from a window, as a [`View`](crate::View) selects them from a
/// slice.
///
/// ```
/// use ringbell::{Datatype, Plain, Region};
///
/// let world = ringbell::init()?;
/// let matrix = world.window::<i32>(6)?;
/// let column = Datatype::vector(2, 1, 3, &i32::datatype())?;
/// matrix.fence()?;
/// matrix.put(&[7, 8], 0, Region::new(&column).at(1))?;
/// matrix.fence()?;
/// assert_eq!(matrix.local().to_vec(), [0, 7, 0, 0, 8, 0]);
/// matrix.free()?;
/// # Ok::<(), ringbell::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Region<'a> {
    layout: &'a Datatype,
    origin: usize,
    count: usize,
}

impl<'a> Region<'a> {
    /// Makes a region of one copy of `layout`. The displacements count from the first item of the
    /// target's part.
    pub fn new(layout: &'a Datatype) -> Region<'a> {
        Region { layout, origin: 0, count: 1 }
    }

    /// Counts the displacements from the item at index `origin`.
    pub fn at(self, origin: usize) -> Region<'a> {
        Region { origin, ..self }
    }

    /// Selects `count` copies of the layout. Each copy starts one extent after the previous one.
    pub fn repeat(self, count: usize) -> Region<'a> {
        Region { count, ..self }
    }
}

/// The place of an access in the target's part. It is either a [`Region`], or the index of the
/// first of as many consecutive items as the buffer has.
pub trait Position: Copy + sealed::Locates {}
impl Position for usize {}
impl Position for Region<'_> {}

mod sealed {
    pub trait Locates {
        /// The index, and the count and layout if it has its own.
        fn parts(&self) -> (usize, Option<(usize, &crate::Datatype)>);
    }
}

impl sealed::Locates for usize {
    #[inline]
    fn parts(&self) -> (usize, Option<(usize, &Datatype)>) {
        (*self, None)
    }
}

impl sealed::Locates for Region<'_> {
    #[inline]
    fn parts(&self) -> (usize, Option<(usize, &Datatype)>) {
        (self.origin, Some((self.count, self.layout)))
    }
}

impl<T: Plain, M> Window<T, M> {
    /// Hands `access` the items of `rank` that `at` names for `buffer`.
    #[inline]
    pub(super) fn aim(
        &self,
        buffer: &BufferRef,
        rank: usize,
        at: impl Position,
        access: impl FnOnce(rma::Target) -> collectives::Result<()>,
    ) -> Result<()> {
        let item = T::datatype();
        let (displacement, layout) = at.parts();
        let (count, datatype) = match layout {
            Some(layout) => layout,
            None if buffer.laid_out => (whole_items(buffer, &item)?, &item),
            None => (buffer.count, &item),
        };
        if layout.is_some() {
            // `within` never reads through `start`. The window reports an access out of range.
            let (start, len) = (ptr::dangling_mut::<T>(), self.len_of(rank)?);
            if let Err(error @ (LayoutError::Padding { .. } | LayoutError::Elements { .. })) =
                RawBuffer::within(start, len, displacement, count, datatype)
            {
                return Err(error.into());
            }
        }
        if buffer.laid_out || layout.is_some() {
            buffer.check_same_elements(Content::of_layout::<T>(datatype).element_type)?;
        }
        Ok(access(rma::Target { rank, displacement, count, datatype })?)
    }
}

fn whole_items(buffer: &BufferRef, item: &Datatype) -> Result<usize> {
    let bytes = buffer.raw()?.len();
    if !bytes.is_multiple_of(item.size()) {
        let reason = "this view selects parts of items, so an index cannot give their place in the \
             window: pass a `Region`";
        return Err(Error::new(ErrorKind::Buffer, reason));
    }
    Ok(bytes.checked_div(item.size()).unwrap_or(0))
}
